"""Numbers with as few digits as a statement can bear."""

import math
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any, NamedTuple

import numpy as np

from formalxai.data.forms import snapped
from formalxai.data.schema import show
from formalxai.runtime.arrays import Array, plain

_MOST_DIGITS = 17  # these tell any two floats apart
_READABLE_DIGITS = 4
# By the bits of a float: so many significant digits leave it several to spare, so a decimal that fits is no accident.
_SAFE_DIGITS = {16: 2, 32: 6, 64: 12}
_SCALES = 10.0 ** np.arange(23)  # the powers of ten that a float64 holds exactly
_NOISE = 4 * np.finfo(float).eps  # as in 3 × 0.1 = 0.30000000000000004
_ENOUGH_FOR_A_DIVISOR = 10  # so many distinct numbers are all even, by chance, once in a thousand times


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


def with_commas(text: str) -> str:
    """A text of numbers, in which those of five or more digits are grouped. A year stays as it is."""
    return re.sub(r"(?<![\w.])\d{5,}", lambda found: f"{int(found[0]):,}", text)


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


class Steps(NamedTuple):
    """Each entry stands for the *multiples* (start + count × size) / scale, as floats of so many bits, or for every
    float if size is 0.

    For decimals, the start and the size are whole and the scale is a power of ten. So a multiple rounds only once, to
    the float that one gets by typing it.
    """

    size: Array
    scale: Array
    bits: Array
    start: Array

    @classmethod
    def whole(cls, is_whole: Array, bits: Array | None) -> "Steps":
        """Whole numbers for some features, and every float for the others."""
        width = len(is_whole)
        return cls(
            is_whole.astype(float), np.ones(width), np.full(width, 64) if bits is None else bits, np.zeros(width)
        )

    def of(self, features: Any) -> "Steps":
        return Steps(*(part[features] for part in self))

    def beside(self, numbers: Array, side: int) -> Array:
        """The nearest multiples at or above the numbers if `side` is 1, and at or below them if it is -1."""
        size = np.where(self.size > 0, self.size, np.nan)
        counts = np.rint((numbers * self.scale - self.start) / size)
        multiples, floats = (self.start + np.array([counts, counts + side]) * size) / self.scale, numbers
        if self.bits.min(initial=64) < 64:
            multiples, floats = snapped(multiples, self.bits), snapped(numbers, self.bits, side)
        are_beside = side * multiples >= side * numbers
        # Where the floats are coarser than the steps, each float is a multiple.
        return np.where(are_beside[0], multiples[0], np.where(are_beside[1], multiples[1], floats)) + 0.0

    def between(self, low: float, high: float) -> Array:
        """For one feature, all multiples in a range."""
        first, last = np.rint((np.array([low, high]) * self.scale - self.start) / self.size)
        multiples = snapped((self.start + np.arange(first, last + 1) * self.size) / self.scale, self.bits) + 0.0
        return np.unique(multiples[(low <= multiples) & (multiples <= high)])

    def inward(self, low: Array, high: Array) -> tuple[Array, Array]:
        return self.beside(low, 1), self.beside(high, -1)


def steps_from(own: float, step: float, bits: int) -> tuple[float, float, float]:
    """The size, scale and start of the numbers that are whole steps from one's own, which is exactly one of them."""
    numbers = [Decimal(exactly(number)) for number in (step, as_typed(own, bits))]
    scale = 10 ** max(0, *(-int(number.as_tuple().exponent) for number in numbers))
    if scale > _SCALES[-1] or max(map(abs, numbers)) * scale >= 10 ** _SAFE_DIGITS[64]:
        return step, 1.0, own
    return float(numbers[0] * scale), float(scale), float(numbers[1] * scale)


def resolution(distinct: Array, bits: int) -> tuple[float, float]:
    """The size and scale of the coarsest steps that hold some numbers. The size is 0 if they use all their digits."""
    if not len(distinct):
        return 0.0, 1.0
    scales = _SCALES[(np.abs(distinct).max() * _SCALES < 10 ** _SAFE_DIGITS[bits]) | (_SCALES == 1)]
    few = distinct[:: 1 + len(distinct) // 16]  # they rule out most scales quickly
    for scale in scales[_are_multiples(few, scales[:, None], bits).all(axis=1)].tolist():
        if _are_multiples(distinct, scale, bits).all():
            counts = np.rint(distinct * scale)
            has_divisor = len(counts) >= _ENOUGH_FOR_A_DIVISOR and np.abs(counts).max() < 2**53
            return float(np.gcd.reduce(counts.astype(np.int64))) if has_divisor else 1.0, scale
    return 0.0, 1.0


def _are_multiples(numbers: Array, scale: Array | float, bits: int) -> Array:
    nearest = (np.rint(numbers * scale) / scale).astype(f"float{bits}", copy=False)
    return np.asarray(np.abs(nearest - numbers) <= _NOISE * np.abs(numbers))
