"""Scores as bars, with their intervals, their proven zeros, and a caption that says what is uncertain."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from formalxai.attribution.result import Attribution
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, counted

_FAINT = "#555555"


@dataclass(frozen=True)
class Bars:
    """One row's scores, or the mean absolute scores of several, with the ends of their intervals."""

    rows: list[Attribution]  # those that have scores
    values: Array
    lower: Array
    upper: Array
    zeros: Array  # for each feature, the rows in which it is shown to be irrelevant

    @classmethod
    def of(cls, rows: list[Attribution]) -> "Bars":
        values, lower, upper = (
            np.array([getattr(row, name) for row in rows], float) for name in ("values", "lower", "upper")
        )
        is_about_sufficiency = rows[0].scope is not None and rows[0].game != "expectation"
        zeros = ((upper == 0) & is_about_sufficiency).sum(axis=0)
        if len(rows) > 1:
            nearest_zero, farthest = np.abs(np.clip(0, lower, upper)), np.maximum(-lower, upper)
            values, lower, upper = np.abs(values), nearest_zero, farthest
        return cls(rows, values.mean(axis=0), lower.mean(axis=0), upper.mean(axis=0), zeros)

    @property
    def has_intervals(self) -> bool:
        return bool((self.lower < self.upper).any())

    @property
    def hatch(self) -> str | None:
        return "///" if any(row.cut_short for row in self.rows) else None

    @property
    def certainty(self) -> str:
        """What the whiskers are, or why there are none."""
        if not self.has_intervals:
            return "exact" if all(row.exact for row in self.rows) else "no intervals are known"
        first = self.rows[0]
        intervals = "intervals" if first.alpha is None else f"{100 * (1 - first.alpha):g}% intervals"
        if any(row.method in ("cgt", "kernel") for row in self.rows):
            intervals = f"asymptotic {intervals}"
        return intervals if len(self.rows) == 1 else f"mean of the rows' {intervals}"

    def draw_intervals(self, ax: Axes, features: Array, lines: Array) -> None:
        if self.has_intervals:
            whiskers(ax, self.lower[features], self.upper[features], lines)

    def mark_zeros(self, ax: Axes, features: Array, lines: Array) -> None:
        """A score of 0 may only be too small for the draws to find. One that is certain says so."""
        words = "proven 0" if self.rows[0].scope == "model" else "0 on the sample"
        for j, line in zip(features, lines, strict=True):
            if not self.zeros[j]:
                continue
            where = "every row" if self.zeros[j] == len(self.rows) else counted(self.zeros[j], "row")
            text, place = words if len(self.rows) == 1 else f"{words} in {where}", (self.upper[j], line)
            ax.annotate(text, place, (6, 0), textcoords="offset points", va="center", size="x-small", color=_FAINT)

    def room_for_marks(self, features: Array) -> float:
        """How far the axis must reach, lest a mark leave it."""
        return float(1.3 * self.upper[features][self.zeros[features] > 0].max(initial=0))


def whiskers(ax: Axes, lower: Array, upper: Array, lines: Array) -> None:
    middle, reach = (lower + upper) / 2, (upper - lower) / 2
    ax.errorbar(middle, lines, xerr=reach, fmt="none", ecolor="black", capsize=3, linewidth=1)


def scored_rows(result: Attribution) -> list[Attribution]:
    if not isinstance(result, Attribution):
        raise InputError(f"This plot takes an Attribution, not {type(result).__name__}.")
    if not (rows := [row for row in result if has_scores(row)]):
        raise InputError("No row has scores, so there is nothing to plot. The result's note says why.")
    return rows


def has_scores(row: Attribution) -> bool:
    return not np.isnan(row.values.astype(float)).any()


def caption(label: str, shown: list[Attribution], left_out: int = 0) -> str:
    """An axis's label, and beneath it all that keeps the figure from being taken at face value."""
    lines = [label]
    cut = [row for row in shown if row.cut_short]
    if cut and len(shown) > 1:
        lines.append(f"The time limit cut {len(cut):,} of the {len(shown):,} rows short.")
    elif cut:
        draws = "" if cut[0].exact else f", after {counted(int(cut[0].work), 'permutation')}"
        lines.append(f"The time limit cut the run short{draws}.")
    if noted := sum(bool(row.note) for row in shown) - len(cut):
        lines.append("Read the result's note." if len(shown) == 1 else f"Read the notes of {counted(noted, 'row')}.")
    if left_out:
        lines.append(f"Left out: {counted(left_out, 'row')} without scores.")
    return "\n".join(lines)
