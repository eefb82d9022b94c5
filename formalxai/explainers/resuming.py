"""Scores of rows that are computed in batches, and kept row by row."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from formalxai.core.runtime import CLOCK
from formalxai.core.schema import Array
from formalxai.explainers.records import KeptRows
from formalxai.shapley.scores import Scores, blank_scores

Done: TypeAlias = Callable[[Array, Scores], None]  # takes some rows' positions and scores, as soon as they are known


class TimedScores(NamedTuple):
    scores: Scores
    seconds: Array


def resumed(compute: Callable[[Array, Done], None], wanted: Array, n_features: int, kept: KeptRows) -> TimedScores:
    """Scores for the rows that are marked as wanted: those that were kept, and what `compute` makes of the others.

    `compute` gets the positions of the others, and reports each batch by positions among those.
    """
    scores, seconds = blank_scores(len(wanted), n_features), np.zeros(len(wanted))
    waiting = wanted.copy()
    for row, parts in kept.load().items():
        scores.fill(np.array(row), Scores(*(parts[name] for name in Scores._fields)))
        seconds[row], waiting[row] = parts["seconds"], False
    positions, last_report = np.flatnonzero(waiting), CLOCK.now()

    def done(batch: Array, found: Scores) -> None:
        nonlocal last_report
        rows = positions[batch]
        scores.fill(rows, found)
        seconds[rows] = (CLOCK.now() - last_report) / len(rows)
        for row in rows.tolist() if kept.keeps else ():
            parts = {name: field[row] for name, field in scores._asdict().items()}
            kept.save(row, parts | {"seconds": seconds[row]}, scores.note[row], seconds[row])
        last_report = CLOCK.now()

    if len(positions):
        compute(positions, done)
    return TimedScores(scores, seconds)
