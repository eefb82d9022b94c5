"""What a result says, apart from how that looks. All text here is plain, and is escaped where it is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, TypeAlias

Names: TypeAlias = Callable[[str], str]  # from a feature's name to what a reader calls it


class Standing(Enum):
    """How far a statement can be trusted: its label, and what that means."""

    PROVEN = (
        "Proven",
        "It is certain. The model itself was examined over the stated ranges, and not only tried on some rows.",
    )
    EXACT = "Exact", "It was computed in full, with no sampling."
    LIKELY = "Likely", "It is an estimate with a stated confidence, and no proof."
    SEEN = "Only seen on a sample", "It held for the points that were tried. Others may behave otherwise."
    OPEN = "No answer", "This part could not be worked out. That says nothing either way."

    @classmethod
    def of(cls, scope: str | None) -> "Standing":
        """That of an answer which an oracle has decided."""
        return cls.PROVEN if scope == "model" else cls.SEEN


class Bar(NamedTuple):
    """A score and its interval, on an axis that runs from 0 to 1 and has the score 0 at `zero`."""

    zero: float
    end: float
    lower: float
    upper: float


class Tabular(NamedTuple):
    """A table. The first cell of a line names it."""

    headings: Sequence[str]
    lines: Sequence[Sequence[str | Bar]]
    numbers: Sequence[int] = ()  # the columns that are set to the right


class Download(NamedTuple):
    words: str
    name: str
    content: bytes


@dataclass(frozen=True)
class Finding:
    """One statement. Without a `standing` it is a plain fact, such as what the model predicts."""

    standing: Standing | None
    text: str
    items: Sequence[str] = ()
    grid: Tabular | None = None
    small_print: Sequence[str] = ()
    downloads: Sequence[Download] = ()


class Section(NamedTuple):
    heading: str
    findings: Sequence[Finding] = ()
    sections: Sequence["Section"] = ()
