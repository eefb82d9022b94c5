"""The mean nuSHAP scores of many rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from formalxai.core.attribution import Attribution
from formalxai.core.parallel import Workers
from formalxai.core.progress import progress
from formalxai.core.runtime import CLOCK, Deadline
from formalxai.explainers.records import KeptRows
from formalxai.explainers.row_runs import RowRun, batch_size
from formalxai.explainers.row_scores import RowScorer, Scope
from formalxai.oracles.base import Oracle
from formalxai.shapley.mean_of_rows import mean_nushap
from formalxai.shapley.runs import Run


def mean_scores(run: RowRun, rows: Sequence[Any], kept: KeptRows) -> Attribution:
    """A checkpoint keeps the finished mean."""
    kept, start = kept.as_one(), CLOCK.now()
    if found := kept.load():
        mean: Attribution = found[0]["scores"]
        return mean
    mean = _mean_scores(run.scope, rows, run.scorer, run.time_limit, run.workers)
    mean = replace(mean, seconds=CLOCK.now() - start)
    kept.save(0, {"scores": mean}, mean.note, mean.seconds)
    return mean


def _mean_scores(
    scope: Scope, rows: Sequence[Any], scorer: RowScorer, time_limit: float | None, workers: Workers
) -> Attribution:
    prepare = partial(_oracles, scope, scorer.seed, time_limit)
    if scope.samples_each_row:
        size = batch_size(scope, len(rows), workers)
        batches = [rows[start : start + size] for start in range(0, len(rows), size)]
        prepared = [row for batch in workers.map(prepare, batches, len(batches), "Samples") for row in batch]
        notes = [note for _, note in prepared]

        def oracle_of(row: int) -> Oracle:
            return prepared[row][0]
    else:
        notes = []

        def oracle_of(row: int) -> Oracle:
            return prepare(rows[row : row + 1])[0][0]

    with progress("Mean nuSHAP") as report:
        run = Run(scorer.seed, Deadline(time_limit), workers.threads, report)
        scores, n_rows = mean_nushap(oracle_of, len(rows), scorer.recipe, run)
    first = oracle_of(0)
    return Attribution(
        **scores._replace(note=" ".join(filter(None, dict.fromkeys([*notes, scores.note]))))._asdict(),
        **vars(scorer.recipe.accuracy),
        feature_names=first.feature_names,
        game="sufficiency",
        scope=first.scope,
        seed=scorer.seed,
        n_rows=n_rows,
    )


def _oracles(scope: Scope, seed: int, time_limit: float | None, rows: Sequence[Any]) -> list[tuple[Oracle, str]]:
    return [(row.oracle, row.note) for row in scope.prepare(rows, seed, time_limit)]
