"""Results as a readable table, JSON, CSV, LaTeX, Markdown or a picture."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import pandas as pd

from formalxai.analysis.tables import FORMAT_OF_ENDING, table_as_text, write_table
from formalxai.attribution import storage
from formalxai.attribution.printing import render
from formalxai.attribution.result import Attribution
from formalxai.runtime.arrays import object_array
from formalxai.runtime.errors import InputError
from formalxai.runtime.files import replacing

if TYPE_CHECKING:
    from formalxai.oracles.base import Oracle

_FORMATS = FORMAT_OF_ENDING | {".txt": "table", "": "table"}
_ENDINGS = ", ".join(filter(None, _FORMATS))


@dataclass(frozen=True)
class Outputs:
    """Everything is checked when this is made, so that no work is lost to a mistyped path."""

    out: Path | None = None
    form: str | None = None
    plot: Path | None = None
    certificate: Path | None = None

    def __post_init__(self) -> None:
        if self.plot is not None and self.plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"A picture needs a file that ends in .png, .svg or .pdf, not {self.plot}.")
        if self.out is not None and self.out.suffix.lower() in (".xlsx", ".xls", ".parquet", ".pq", ".gz"):
            raise InputError(f"--out writes text, so {self.out} would be misnamed. Use {_ENDINGS}.")

    def check_ending(self) -> None:
        if self.form is None and self._ending not in _FORMATS:
            raise InputError(
                f"The ending of {self.out} is not known. Use {_ENDINGS}, or name the format with --format."
            )

    def write(self, text: str) -> None:
        """Text for programs to read, which is UTF-8 wherever it goes."""
        if self.out is None:
            takes_bytes = hasattr(sys.stdout, "buffer")  # a notebook's output does not, nor a StringIO
            click.echo(text.encode(errors="backslashreplace") if takes_bytes else text, nl=False)
        else:
            write_table(self.out, text, self._form)

    def records(self, frame: pd.DataFrame, readable: str) -> None:
        if self._form != "table":
            self.write(table_as_text(frame, self._form))
        elif self.out is None:
            click.echo(readable)  # for people, so in the console's own encoding
        else:
            self.write(readable + "\n")

    def scores(self, result: Attribution, positions: Sequence[int], top: int) -> None:
        has_rows = result.n_rows is None  # a mean over rows has none
        if has_rows:
            result = replace(result, row_label=object_array(positions))
        if self._form == "json":
            self.write(storage.dumps(vars(result)))
            return
        frame = result.to_frame().drop(columns="reference_label", errors="ignore")
        if has_rows:
            frame["row"] = frame.pop("row_label")
        self.records(frame, render(result, rows=len(result), features=top))

    def certify(self, oracle: "Oracle", claim: Any, time_limit: float) -> None:
        """It comes after the result is written, so a claim that has no certificate still reaches the user."""
        if self.certificate is not None:
            from formalxai.certificates.certify import certify

            certify(oracle, claim, time_limit=time_limit).save(self.certificate)

    def draw(self, plot: Callable[[], Any]) -> None:
        if self.plot is not None:
            import matplotlib

            matplotlib.use("agg")
            with replacing(self.plot) as scratch:
                plot().figure.savefig(scratch, dpi=150)

    @property
    def _ending(self) -> str:
        return self.out.suffix.lower() if self.out else ""

    @property
    def _form(self) -> str:
        return self.form or _FORMATS.get(self._ending, "table")
