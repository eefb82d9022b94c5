"""Results as a readable table, JSON, CSV or a picture."""

import csv
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import pandas as pd

from formalxai.core import storage
from formalxai.core.attribution import Attribution, render
from formalxai.core.errors import InputError
from formalxai.core.files import replacing, write_text


@dataclass(frozen=True)
class Outputs:
    """Everything is checked when this is made, so that no work is lost to a mistyped path."""

    out: Path | None = None
    form: str | None = None
    plot: Path | None = None

    def __post_init__(self) -> None:
        if self.plot is not None and self.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"--plot takes a file that ends in .png, .svg or .pdf, not {self.plot}.")
        if self.out is not None and self.out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".pq", ".gz"):
            raise InputError(f"--out writes text, so {self.out} would be misnamed. Use .csv, .json or .txt.")

    def write(self, text: str) -> None:
        """Text for programs to read, which is UTF-8 wherever it goes."""
        if self.out is None:
            click.echo(text.encode(errors="backslashreplace"), nl=False)
        elif self._form == "csv" and not text.isascii():
            write_text(self.out, "\ufeff" + text)  # a spreadsheet needs the mark to know UTF-8
        else:
            write_text(self.out, text)

    def records(self, frame: pd.DataFrame, readable: str) -> None:
        if self._form == "json":
            records = frame.astype(object).where(frame.notna(), None).to_dict("records")
            self.write(json.dumps(records, ensure_ascii=False, default=str, indent=1) + "\n")
        elif self._form == "csv":
            self.write(as_csv(frame))
        elif self.out is None:
            click.echo(readable)  # for people, so in the console's own encoding
        else:
            self.write(readable + "\n")

    def scores(self, result: Attribution, positions: Sequence[int], top: int) -> None:
        if self._form == "json":
            self.write(storage.dumps(vars(result)))
            return
        frame = result.to_frame()
        for name in ("target", "base_values", "exact", "reference_index", "distance", "note"):
            if (values := getattr(result, name)) is not None:
                frame[name] = values[frame["row"]]
        frame["row"] = [positions[row] for row in frame["row"]]
        self.records(frame, render(result, rows=len(result), features=top, labels=positions))

    def draw(self, plot: Callable[[], Any]) -> None:
        if self.plot is not None:
            import matplotlib

            matplotlib.use("agg")
            with replacing(self.plot) as scratch:
                plot().figure.savefig(scratch, dpi=150)

    @property
    def _form(self) -> str:
        return self.form or {".csv": "csv", ".json": "json"}.get(self.out.suffix.lower() if self.out else "", "table")


def as_csv(frame: pd.DataFrame) -> str:
    """Text is quoted, and where a spreadsheet would run it as a formula, it gets an apostrophe in front."""

    def cell(value: Any) -> Any:
        value = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else value
        return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r")) else value

    return str(frame.map(cell).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n"))
