"""Find the table in a file as people save it: CSV and its kin, gzip, Parquet and xlsx."""

import gzip
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from formalxai.cli import delimited
from formalxai.cli.delimited import Lines
from formalxai.cli.totals import without_totals
from formalxai.core.errors import FormalXAIError, InputError, LimitError, first_line, listing, require

MAX_TEXT_BYTES = 1 << 30
_NUMBER = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?")


class Cells(NamedTuple):
    frame: pd.DataFrame
    untyped: bool = True  # its cells are text that has yet to be given types, and it is indexed by line
    semicolons: bool = False  # as where the comma is the decimal mark


def read_cells(path: Path, names: Collection[str], sheet: str | None, also: Collection[str] = ()) -> Cells:
    """The table in a file.

    `names` are the model's columns, which tells a header of numbers from a first row of data. `also` are other columns
    that the table must have.
    """
    try:
        if path.suffix.lower() in (".parquet", ".pq"):
            require("pyarrow", "files")
            frame = pd.read_parquet(path)
            return Cells(frame.reset_index(drop=not set(frame.index.names) & set(names)), untyped=False)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            lines, separator = _sheet(path, sheet), ""
        else:
            lines, separator = delimited.split(_text(path), [*names, *also], str(path))
        return Cells(_frame(path, lines, names), semicolons=separator == ";")
    except FormalXAIError:
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        raise InputError(
            f"Cannot read {path} as a table: {getattr(error, 'strerror', None) or first_line(error)}"
        ) from error


def _text(path: Path) -> str:
    import chardet

    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise LimitError(f"{path} has more than 1 GiB of text. Save it as Parquet.")
    return content.decode(chardet.detect(content, max_bytes=len(content) + 1)["encoding"] or "utf-8")


def _sheet(path: Path, name: str | None) -> Lines:
    require("openpyxl", "files")
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    filled = [title for title, cells in sheets.items() if cells.size]
    if name not in (None, *filled) or (name is None and len(filled) > 1):
        raise InputError(f"{path} has the sheets {listing(filled)}. Choose one with --sheet.")
    rows = sheets[name or filled[0]].to_numpy() if filled else ()
    lines = {number: tuple(str(cell).strip() for cell in row) for number, row in enumerate(rows, 1)}
    return {number: cells for number, cells in lines.items() if any(cells)}


def _frame(path: Path, lines: Lines, names: Collection[str]) -> pd.DataFrame:
    if not lines:
        raise InputError(f"{path} is empty.")
    first = _first_line_of_table(lines)
    header = lines[first]
    filled = [cell for cell in header if cell]
    numbered = filled == [str(position) for position in range(len(filled))]
    has_header = (
        numbered or not all(_NUMBER.fullmatch(cell) for cell in filled) or (len(names) and set(names) <= set(filled))
    )
    body = {number: cells for number, cells in lines.items() if number >= first + bool(has_header)}
    if not body:
        raise InputError(f"{path} has a header, but no rows.")
    used = max(position for position, cell in enumerate(header, 1) if cell)
    for number, cells in body.items():
        if len(cells) < used or any(cells[len(header) :]):
            raise InputError(f"Line {number} of {path} has {len(cells)} cells, and line {first} has {len(header)}.")
        if len(cells) != len(header):
            body[number] = (cells + ("",) * len(header))[: len(header)]
    frame = without_totals(pd.DataFrame(list(body.values()), list(body), dtype=object), str(path))
    if numbered and not names and all(header) and all(_could_hold(frame[j], j) for j in frame):
        raise InputError(f"Line {first} of {path} may be a header or a row. Give the table a header of names.")
    if not has_header:
        return frame.loc[:, (frame != "").any()].pipe(lambda kept: kept.set_axis(range(kept.shape[1]), axis=1))
    kept: dict[int, Any] = {}
    for position, name in enumerate(header):
        is_index = position < len(header) - 1 and not kept and (not name or re.fullmatch(r"Unnamed: 0(\.\d+)?", name))
        if name in names or (not is_index and (name or frame[position].any())):
            kept[position] = name or f"column {position + 1}"
    return frame[list(kept)].set_axis(range(len(kept)) if numbered and not names else list(kept.values()), axis=1)


def _could_hold(column: pd.Series, number: int) -> bool:
    return bool(column.str.fullmatch(r"-?\d+").all() and column.map(int).min() <= number <= column.map(int).max())


def _first_line_of_table(lines: Lines) -> int:
    """Pass over titles: lines of text that fill at most half as many cells as the lines below them."""
    counts = {number: sum(map(bool, cells)) for number, cells in islice(lines.items(), 100)}
    widest = max(counts.values())
    return next(
        number
        for number, count in counts.items()
        if 2 * count > widest or all(_NUMBER.fullmatch(cell) for cell in lines[number] if cell)
    )
