"""Data frames as CSV, JSON, LaTeX and Markdown. Whatever text they hold stays text."""

import csv
import html
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from tabulate import tabulate

from formalxai.analysis.latex import latex_table
from formalxai.analysis.typesetting import TextColumn, as_text, rounded, text_columns
from formalxai.explanations.counterfactual import Counterfactual
from formalxai.explanations.feature_sets import FeatureSet
from formalxai.explanations.queries import Explanations
from formalxai.runtime.errors import InputError, Option, check_count
from formalxai.runtime.files import PathLike, write_text

FORMAT_OF_ENDING = {".csv": "csv", ".json": "json", ".tex": "latex", ".md": "markdown"}

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|~$&]")


def save_table(
    table: Any, path: PathLike, *, digits: int | None = None, caption: str | None = None, label: str | None = None
) -> None:
    """Write a table for a paper, a page or a spreadsheet, with its text escaped for that use.

    Parameters
    ----------
    table : pandas.DataFrame, or a result
        A frame's index is written too, unless that merely counts the lines. A result gives its `to_frame()`. A list
        of AXps, CXps or counterfactuals, and `fx.Explanations`, give theirs one after the other, with a number.
    path : str or path
        Its ending gives the format: .tex for LaTeX (with booktabs), .md, .csv or .json. The first two are for people:
        they round each column of computed numbers alike, and put an estimate together with its `_lower` and `_upper`.
    digits : int, optional
        The decimals of computed numbers. By default LaTeX and Markdown show about four digits, and the others all.
    caption, label : str, optional
        Either makes a LaTeX table float. The caption is plain text. In Markdown it stands above the table.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fx.save_table(pd.DataFrame({"feature": ["R&D_%"], "score": [2 / 3]}), f"{folder}/scores.tex")
    ...     print(pathlib.Path(folder, "scores.tex").read_text().splitlines()[4].split()[:3])
    ['R\\\\&D\\\\_\\\\%', '&', '0.6667']
    """
    if (form := FORMAT_OF_ENDING.get(Path(path).suffix.lower())) is None:
        raise InputError(f"{path} has no ending that is known. Use {', '.join(FORMAT_OF_ENDING)}.")
    if digits is not None:
        check_count("digits", digits, least=0)
    for name, given in (("caption", caption), ("label", label)):
        if given is not None and not (isinstance(given, str) and form in ("latex", "markdown")):
            raise InputError(Option(name), " is a text for a .tex or an .md file.")
    frame = _frame_of(table)
    if frame.index.names != [None] or not frame.index.equals(pd.RangeIndex(len(frame))):
        n_keys, frame = frame.index.nlevels, frame.reset_index(allow_duplicates=True)
        for j in range(n_keys):  # a key is no computed number, so it keeps its digits
            if frame.iloc[:, j].dtype.kind == "f" and (digits is not None or form in ("latex", "markdown")):
                frame.isetitem(j, frame.iloc[:, j].map(as_text))
    write_table(path, table_as_text(frame, form, digits, caption, label), form)


def _frame_of(table: Any) -> pd.DataFrame:
    if isinstance(table, pd.DataFrame):
        return table
    if hasattr(table, "to_frame"):
        return table.to_frame()
    several = [*table.axps, *table.cxps] if isinstance(table, Explanations) else table
    if isinstance(several, list | tuple) and all(
        isinstance(one, FeatureSet | Counterfactual | None) for one in several
    ):
        frames = list(map(_lines_of, several))
        if not frames:
            return pd.DataFrame(columns=["number", "feature"])
        return pd.concat(dict(enumerate(frames, 1)), names=["number"]).droplevel(1).reset_index()
    raise InputError(f"save_table takes a pandas data frame or a result, not {type(table).__name__}.")


def _lines_of(found: FeatureSet | Counterfactual | None) -> pd.DataFrame:
    """At least one, even without a feature."""
    frame = pd.DataFrame(columns=["feature"], dtype=object) if found is None else found.to_frame()
    frame = frame.reindex(range(max(1, len(frame))))
    if isinstance(found, Counterfactual):
        return frame.assign(prediction=found.prediction, cost=found.cost, optimal=found.optimal)
    return frame if found is None else frame.assign(kind=found.kind)


def write_table(path: PathLike, text: str, form: str) -> None:
    needs_mark = form == "csv" and not text.isascii()  # without it, a spreadsheet does not take the file for UTF-8
    write_text(path, "\ufeff" + text if needs_mark else text)


def table_as_text(
    frame: pd.DataFrame, form: str, digits: int | None = None, caption: str | None = None, label: str | None = None
) -> str:
    """The columns of a frame, without its index, in one of the formats."""
    if form == "latex":
        return latex_table(text_columns(frame, digits), caption, label)
    if form == "markdown":
        return _markdown(text_columns(frame, digits), caption, label)
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([_joined(map(as_text, levels)) for levels in frame.columns], axis=1)
    return (_csv if form == "csv" else _json)(frame if digits is None else rounded(frame, digits))


def _joined(levels: Iterable[str]) -> str:
    """A heading of several levels as one. Beneath the name of an index, pandas leaves the levels empty."""
    return ", ".join(filter(None, levels))


def _csv(frame: pd.DataFrame) -> str:
    """Text is quoted, and where a spreadsheet would run it as a formula, it gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        value = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value

    cells = frame.map(cell).rename(columns=cell)
    return str(cells.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"))


def _json(frame: pd.DataFrame) -> str:
    if (names := frame.columns.map(str)).has_duplicates:
        raise InputError(f"JSON cannot hold two columns named {names[names.duplicated()][0]!r}. Rename one.")
    records = frame.astype(object).where(frame.notna(), None).rename(columns=str).to_dict("records")
    return json.dumps(records, ensure_ascii=False, default=str, indent=1) + "\n"


def _markdown(columns: list[TextColumn], caption: str | None, label: str | None) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", text)

    cells = [map(" ".join, zip(own.cells, *filter(None, [own.intervals]), strict=True)) for own in columns]
    lines = [[escaped(cell) for cell in line] for line in zip(*cells, strict=True)]
    sides = ["right" if own.is_number else "left" for own in columns] if lines else None
    headings = [escaped(_joined(own.heading)) for own in columns]
    table = tabulate(lines, headings, tablefmt="pipe", disable_numparse=True, colalign=sides)
    above = [f'<a id="{html.escape(label)}"></a>'] if label else []
    above += [f"Table: {escaped(as_text(caption))}"] if caption else []
    return "\n\n".join([*above, table]) + "\n"
