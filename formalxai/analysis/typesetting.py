"""A data frame as people read it: columns of text with even digits, under headings that may be grouped."""

import math
from typing import Any, NamedTuple

import pandas as pd

from formalxai.data.schema import printable
from formalxai.runtime.arrays import plain

_USERS_OWN = ("value", "reference", "row", "row_label", "reference_label", "from", "to")  # these are never rounded
_DIGITS_OF_THE_LARGEST, _DIGITS_OF_THE_SMALLEST, _MOST_DECIMALS = 4, 2, 6
_DECIMALS_OF_AN_ESTIMATE = 2


class TextColumn(NamedTuple):
    heading: tuple[str, ...]  # the outermost group first. A level may be empty
    cells: list[str]
    is_number: bool
    intervals: list[str] | None = None


def text_columns(frame: pd.DataFrame, digits: int | None) -> list[TextColumn]:
    """Columns x, x_lower and x_upper in a row become one, with intervals."""
    headings = [tuple(map(as_text, own if frame.columns.nlevels > 1 else [own])) for own in frame.columns]
    columns, j = [], 0
    while j < len(headings):
        *groups, name = headings[j]
        ends = [(*groups, f"{name}_{end}") for end in ("lower", "upper")]
        part = frame.iloc[:, j : j + 3]
        if headings[j + 1 : j + 3] == ends and all(dtype.kind == "f" for dtype in part.dtypes):
            columns.append(_estimates(headings[j], part, digits))
            j += 3
        else:
            is_rounded = not any(level in _USERS_OWN for level in headings[j])
            column = frame.iloc[:, j].infer_objects() if is_rounded else frame.iloc[:, j]
            values = list(map(plain, column.tolist()))
            cells = _rounded(values, digits) if is_rounded else list(map(as_text, values))
            columns.append(TextColumn(headings[j], cells, column.dtype.kind in "iuf"))
            j += 1
    return columns


def rounded(frame: pd.DataFrame, digits: int) -> pd.DataFrame:
    """The same numbers, for a format that keeps them as numbers."""
    return frame.apply(lambda own: own.round(digits) if own.dtype.kind == "f" and own.name not in _USERS_OWN else own)


def as_text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, dict):
        return ", ".join(f"{as_text(name)} = {as_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value))
    if pd.isna(value) is True:
        return ""
    return str(value).removesuffix(".0") if isinstance(value, float) else printable(str(value))


def _estimates(heading: tuple[str, ...], part: pd.DataFrame, digits: int | None) -> TextColumn:
    values, lower, upper = (part.iloc[:, k].tolist() for k in range(3))
    if digits is None:  # an interval needs no more digits than show its width
        widths = [high - low for low, high in zip(lower, upper, strict=True) if 0 < high - low < math.inf]
        digits = min(max(_DECIMALS_OF_AN_ESTIMATE, -_place(min(widths, default=1))), _MOST_DECIMALS)
    ends = zip(_rounded(lower, digits), _rounded(upper, digits), strict=True)
    return TextColumn(heading, _rounded(values, digits), True, [f"[{a}, {b}]" if a or b else "" for a, b in ends])


def _rounded(values: list[Any], digits: int | None) -> list[str]:
    """All floats get the same decimals. Unless those are asked for, one that would read as 0 gets an exponent."""
    numbers = [value for value in values if isinstance(value, float) and math.isfinite(value)]
    decimals = _decimals(numbers) if digits is None else digits

    def text(value: Any) -> str:
        if not isinstance(value, float) or not math.isfinite(value):
            return as_text(value)
        return f"{value:.1e}" if digits is None and value and not round(value, decimals) else f"{value:z.{decimals}f}"

    return list(map(text, values))


def _decimals(numbers: list[float]) -> int:
    sizes = [abs(number) for number in numbers if abs(number) >= 10**-_MOST_DECIMALS] or [1.0]
    wanted = max(_DIGITS_OF_THE_LARGEST - 1 - _place(max(sizes)), _DIGITS_OF_THE_SMALLEST - 1 - _place(min(sizes)), 0)
    wanted = min(wanted, _MOST_DECIMALS)
    return next(n for n in range(wanted + 1) if all(round(own, n) == round(own, wanted) for own in numbers))


def _place(size: float) -> int:
    return math.floor(math.log10(size))
