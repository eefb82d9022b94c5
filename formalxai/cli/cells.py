"""Give types to cells of text. Where a spelling has two meanings, ask."""

import re
import warnings
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from formalxai.core.errors import FormalXAIWarning, InputError, listing
from formalxai.core.schema import Array, loosely, show

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?"}
_TRUTH = {"true": True, "false": False}
_SPACES = " \u00a0\u202f'\u2019"
_NUMBERS = {
    point: re.compile(
        rf"[-+−]?(([1-9]\d{{0,2}}([{group}{_SPACES}]\d{{3}})+|\d+)([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?|[-+]?[iI]nf(inity)?"
    )
    for point, group in (".,", ",.")
}
_ACCOUNTING = re.compile(r"\([\d.,]+\)|[\d.,]+-")
_PLAIN = {point: re.compile(rf"[-+0-9eE\t{point}]*") for point in ".,"}


def typed(
    frame: pd.DataFrame,
    where: str,
    decimal: str | None,
    semicolons: bool,
    text: Collection[Any],
    known: Mapping[Any, tuple[Any, ...]],
) -> pd.DataFrame:
    """Columns in `text` stay as they are, and those in `known` take the model's own categories."""
    columns = []
    for name, column in frame.items():
        is_text = name in text or any(isinstance(value, str) for value in known.get(name, ()))
        columns.append(_Cells(column, is_text))
    point = decimal or _decimal_point(where, semicolons, [cells for cells in columns if cells.numbers])
    return pd.concat([_typed(cells, point, known, where) for cells in columns], axis=1)


class _Cells:
    """A column's distinct cells, so that each is read once."""

    def __init__(self, column: pd.Series, is_text: bool) -> None:
        self.column, self.is_text = column, is_text
        self.codes, self.distinct = pd.factorize(column.to_numpy())
        self.is_present = np.array([cell.casefold() not in _MISSING for cell in self.distinct], bool)
        self.present: list[str] = self.distinct[self.is_present].tolist()
        readings = {} if is_text else {point: numbers_in(self.present, point) for point in _NUMBERS}
        self.numbers = {point: numbers for point, numbers in readings.items() if numbers is not None}

    def meaning(self, values: list[Any], kept: Array) -> pd.Series:
        """The column, given the values of the distinct cells that are kept. The others are missing."""
        meanings = pd.Series(values, np.flatnonzero(kept), dtype=None if values else float)
        return meanings.reindex(self.codes).set_axis(self.column.index).rename(self.column.name)


def _typed(cells: _Cells, point: str, known: Mapping[Any, tuple[Any, ...]], where: str) -> pd.Series:
    blank = {""}
    if point in cells.numbers:
        return cells.meaning(cells.numbers[point], cells.is_present)
    if not cells.is_text:
        if all(cell.casefold() in _TRUTH for cell in cells.present):
            return cells.meaning([_TRUTH[cell.casefold()] for cell in cells.present], cells.is_present)
        _refuse_stray_text(cells.column, cells.present, point, where)
    elif cells.column.name in known:
        blank = _MISSING - {str(value).casefold() for value in known[cells.column.name]}
    kept = np.array([cell.casefold() not in blank for cell in cells.distinct], bool)
    return cells.meaning(cells.distinct[kept].tolist(), kept)


def numbers_in(cells: list[str], point: str) -> list[float] | None:
    """The cells' values, if all are numbers with this decimal mark."""
    if cells and not _NUMBERS[point].fullmatch(cells[0]):
        return None
    joined = "\t".join(cells)
    if _PLAIN[point].fullmatch(joined) and joined.count("\t") == len(cells) - 1:
        with suppress(ValueError):  # Python reads these as they are, many times faster than the pattern does
            is_whole = not any(mark in joined for mark in (point, "e", "E"))
            return list(map(int if is_whole else float, joined.replace(",", ".").split("\t")))
    if all(map(_NUMBERS[point].fullmatch, cells)):
        return [_number(cell, point) for cell in cells]
    return None


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def respelled(column: pd.Series, categories: Collection[Any], where: str) -> pd.Series:
    """Text as the model has learned it. A model that ignores unknown categories would take a near miss for one."""
    if column.dtype.kind != "O" or not categories:
        return column
    learned: dict[str, list[str]] = {}
    for category in {category for category in categories if isinstance(category, str)}:
        learned.setdefault(loosely(category), []).append(category)
    meanings = {}
    for cell in (cell for cell in column.unique() if isinstance(cell, str) and loosely(cell) in learned):
        near = sorted(learned[loosely(cell)])
        same = [each for each in near if normalize("NFC", each.strip()) == normalize("NFC", cell)]
        if len(same) > 1:
            raise InputError(f"{cell!r} in {where} may be any of the model's {listing(same)}. Save it as Parquet.")
        if same:
            meanings[cell] = same[0]
        else:
            warnings.warn(f"{where} has {cell!r}, and the model knows only {near[0]!r}.", FormalXAIWarning, 2)
    return column.replace(meanings)


def as_dates(column: pd.Series, where: str) -> pd.Series:
    """Only ISO 8601 is read, since 01/02/2024 has two meanings."""
    cells = column.map(lambda cell: None if pd.isna(cell) or is_missing(str(cell)) else str(cell))
    try:
        dates = pd.to_datetime(cells, format="ISO8601", errors="coerce")
    except ValueError as error:
        raise InputError(f"Column {show(column.name)} of {where} mixes time zones. Use one for all.") from error
    if len(odd := cells[dates.isna() & cells.notna()]):
        raise InputError(
            f"Line {odd.index[0]} of {where} has {odd.iloc[0]!r} among the dates of column {show(column.name)}. "
            "Write dates as in 2024-01-31 or 2024-01-31 14:30."
        )
    return dates


def padded_codes(frame: pd.DataFrame) -> list[Any]:
    """The columns with cells such as 01234, which a number would not keep."""
    return [name for name, column in frame.items() if re.search(r"\n0\d+\n", "\n".join(["", *column.tolist(), ""]))]


def _decimal_point(where: str, semicolons: bool, columns: list[_Cells]) -> str:
    certain = {point for cells in columns if len(cells.numbers) == 1 for point in cells.numbers}
    either_way = [cell for cells in columns if len(cells.numbers) == 2 for cell in cells.present]
    doubtful = [cell for cell in either_way if "," in cell or (semicolons and "." in cell)]
    if len(certain) == 2:
        raise InputError(f"{where} has columns with decimal points, and columns with decimal commas. Use one for all.")
    if doubtful and not certain:
        raise InputError(
            f"In {where}, {doubtful[0]} may have a decimal mark or a thousands one. Pass --decimal , or --decimal ."
        )
    return next(iter(certain), ".")


def _number(cell: str, point: str) -> float | int:
    plain = re.sub(f"[{',' if point == '.' else '.'}{_SPACES}]", "", cell).replace(",", ".").replace("−", "-")
    return int(plain) if plain.lstrip("+-").isdigit() else float(plain)


def _refuse_stray_text(column: pd.Series, cells: list[str], point: str, where: str) -> None:
    """A column of numbers with a slip in it must not pass for a column of categories."""
    stray = [cell for cell in cells if not _NUMBERS[point].fullmatch(cell)]
    if all(map(_ACCOUNTING.fullmatch, stray)):
        raise InputError(
            f"Line {column.index[column == stray[0]][0]} of {where} has {stray[0]!r}, which may be a negative number. "
            f"Write those with a minus in front, or if column {show(column.name)} is text, name it in --text."
        )
    if 2 * len(stray) < len(cells) or all(_NUMBERS["," if point == "." else "."].fullmatch(cell) for cell in stray):
        raise InputError(
            f"Line {column.index[column == stray[0]][0]} of {where} has {stray[0]!r} among the numbers of column "
            f"{show(column.name)}. Mend it, or if the column is text, name it in --text."
        )
