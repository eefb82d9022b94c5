"""Numbers with as few digits as a statement can bear."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

import numpy as np

from formalxai.core.schema import plain, show

_MOST_DIGITS = 17  # these tell any two floats apart
_READABLE_DIGITS = 4


def shortest_between(edge: float, limit: float) -> float:
    """The number of fewest digits from `edge` to `limit`, both included, and of those the nearest to `edge`."""
    low, high = min(edge, limit), max(edge, limit)
    if low <= 0 <= high:
        return 0.0
    if math.isinf(edge):
        return edge
    exact = Decimal(repr(float(edge)))
    rounding = ROUND_CEILING if edge < limit else ROUND_FLOOR
    for digits in range(1, _MOST_DIGITS):
        last_place = Decimal(1).scaleb(exact.adjusted() + 1 - digits)
        if low <= (number := float(exact.quantize(last_place, rounding))) <= high:
            return number
    return edge


def as_typed(number: float, bits: int) -> float:
    """The shortest decimal that is stored as the same float of so many bits: 0.1 for float32's 0.10000000149."""
    kind = np.dtype(f"float{bits}").type
    return float(str(kind(number))) if abs(number) <= float(np.finfo(kind).max) else float(number)


def exactly(number: float) -> str:
    """The shortest text that reads back as this very number."""
    return repr(float(number) + 0.0).removesuffix(".0")


def grouped(number: float) -> str:
    """The same, with commas between the thousands."""
    return f"{float(number):,}".removesuffix(".0")


def readable(prediction: Any, unlike: Any = None) -> str:
    """A prediction as people write it: 1,560,315 or 0.7312. It gets more digits where `unlike` would read the same."""
    prediction, unlike = plain(prediction), plain(unlike)
    if not isinstance(prediction, float) or not math.isfinite(prediction):
        return show(prediction)
    for digits in range(_READABLE_DIGITS, _MOST_DIGITS):
        rounded = _rounded(prediction, digits)
        if not isinstance(unlike, float) or unlike == prediction or rounded != _rounded(unlike, digits):
            return grouped(rounded)
    return grouped(prediction)


def _rounded(number: float, digits: int) -> float:
    """To so many significant digits, but never more coarsely than to a whole number."""
    return round(number, max(0, digits - 1 - Decimal(number).adjusted()))
