"""The mean nuSHAP scores of many rows: each feature's chance of being the pivot, where the row is drawn too."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from formalxai.attribution.checkpoint import Keep, KeptRows
from formalxai.attribution.nushap.guarantee import (
    Accuracy,
    PivotCounts,
    PivotSampler,
    Recipe,
    Run,
    estimate,
    permutations_needed,
    shifted,
)
from formalxai.attribution.nushap.rows import Prepared, RowRun, batch_size
from formalxai.attribution.nushap.scores import attribution, cheap_exact_scores, counted_pivots, score, unproven_pivots
from formalxai.attribution.result import Attribution
from formalxai.oracles.base import Oracle
from formalxai.oracles.scores import Scores, exact_scores
from formalxai.runtime.deadlines import CLOCK, Deadline, OutOfWorkError, WorkLimit
from formalxai.runtime.errors import NoExplanationError, TimeLimitError
from formalxai.runtime.progress import progress
from formalxai.runtime.workers import in_order

_ROW_MICROSECONDS = 1_000  # to make a row's oracle
_EXACT_MICROSECONDS = 2_000_000  # what "auto" may spend on exact scores for all rows
_FIRST_ROUND = 16
_PREVIEW_ROWS, _PREVIEW_DRAWS = 64, 32  # and of each of those
_PREVIEW_SHARE = 1 / 16  # of the draws that the run itself may need


def mean_nushap(oracle_of: Callable[[int], Oracle], n_rows: int, recipe: Recipe, run: Run) -> tuple[Scores, int]:
    """The mean, and how many rows are in it. Those that have no sufficient set are not."""
    rows = _Rows(oracle_of, n_rows, run)
    scores = rows.exact(recipe) if recipe.method in ("auto", "exact") else None
    if scores is None:
        preview = _preview(oracle_of, n_rows, recipe.accuracy, run)
        scores = estimate(rows, recipe.accuracy, "cgt" if recipe.method == "cgt" else "sampling", run.report)
        if rows.seen.all():  # only then is an upper bound of 0 a proof
            scores = scores._replace(upper=scores.upper * rows.possible)
        if scores.cut_short and preview.drawn > rows.drawn:
            means = (preview.counts + rows.counts) / (preview.drawn + rows.drawn)
            scores = scores._replace(values=shifted(means, means, scores.lower, scores.upper, means.sum()))
    notes = [scores.note]
    if rows.constant:
        notes.append(f"Nothing changes the prediction of {len(rows.constant):,} of the rows, so they count as zeros.")
    if rows.left_out:
        notes.append(f"No set of features is sufficient for {len(rows.left_out):,} of the rows, which are left out.")
    return scores._replace(note=" ".join(filter(None, notes))), n_rows - len(rows.left_out)


def _preview(oracle_of: Callable[[int], Oracle], n_rows: int, accuracy: Accuracy, run: Run) -> PivotCounts:
    """Pivots from local search alone: a better estimate than the proven ones, if the time limit leaves few of those.

    It takes at most half of the time. It has so few of the run's draws that one which needs that much could not finish.
    """
    found, rng = PivotCounts(np.ones(oracle_of(0).n_features, bool)), np.random.default_rng([run.seed, 1])
    if not 0 < (seconds := run.deadline.remaining / 2) < np.inf:
        return found
    n_draws = _PREVIEW_SHARE * permutations_needed(0.25, accuracy.epsilon, accuracy.alpha)
    deadline, n_visits = Deadline(seconds), min(_PREVIEW_ROWS, int(n_draws / _PREVIEW_DRAWS))
    with suppress(TimeLimitError):
        for row in np.resize(rng.permutation(n_rows), n_visits).tolist():
            with suppress(NoExplanationError):
                pivots = unproven_pivots(oracle_of(row), _PREVIEW_DRAWS, Run(int(rng.integers(2**63)), deadline))
                if pivots is None:
                    break
                found.add(pivots)
                found.drawn += _PREVIEW_DRAWS - len(pivots)  # a constant row counts as zeros
    return found


class _Rows(PivotSampler):
    """Draws come in rounds, each twice as large as the last. A round's draws are dealt to the rows at random, and each
    row takes all of its share at once. Only whole rounds count, since a part of one would favour the first rows."""

    def __init__(self, oracle_of: Callable[[int], Oracle], n_rows: int, run: Run) -> None:
        super().__init__(np.ones(oracle_of(0).n_features, bool))
        self._oracle_of, self._run = oracle_of, run
        self._rng = np.random.default_rng(run.seed)
        self.seen = np.zeros(n_rows, bool)
        self.possible = np.zeros(len(self.players), bool)  # the features that can be pivots in the rows seen
        self.constant: set[int] = set()
        self.left_out: set[int] = set()

    def exact(self, recipe: Recipe) -> Scores | None:
        """For "auto", only while the rows so far promise that all will be cheap."""
        n_rows, found = len(self.seen), []
        meter = WorkLimit(self._run.deadline, np.inf if recipe.method == "exact" else _EXACT_MICROSECONDS)
        for row in range(n_rows):
            meter.spend(_ROW_MICROSECONDS)
            scores: Scores | None
            try:
                if recipe.method == "exact":
                    result = score(self._oracle_of(row), recipe, self._run)
                    scores = exact_scores(result.values, "exact", result.work)
                elif meter.spent * n_rows > _EXACT_MICROSECONDS * (row + 1):  # over their share so far
                    return None
                else:
                    scores = cheap_exact_scores(self._oracle_of(row), recipe.accuracy, meter)
            except NoExplanationError as error:
                self._leave_out(row, error)
                continue
            except (OutOfWorkError, TimeLimitError):
                if recipe.method == "exact":
                    raise
                return None
            if scores is None:
                return None
            found.append(scores)
            if not scores.values.any():
                self.constant.add(row)
        return exact_scores(np.mean([each.values for each in found], axis=0), "exact", sum(each.work for each in found))

    def draw(self, count: int) -> None:
        stop = self.drawn + count
        while self.drawn < stop:
            size = min(stop - self.drawn, max(_FIRST_ROUND, self.drawn))
            shares = self._rng.multinomial(size, np.full(len(self.seen), 1 / len(self.seen)))
            rows = np.flatnonzero(shares).tolist()
            jobs = zip(rows, shares[rows].tolist(), self._rng.integers(2**63, size=len(rows)).tolist(), strict=True)
            counts, drawn = np.zeros_like(self.counts), 0
            for row, found in zip(rows, in_order(self._sampled, jobs, self._run.threads), strict=True):
                self.seen[row] = True
                if isinstance(found, NoExplanationError):
                    self._leave_out(row, found)
                    continue
                drawn += shares[row]
                if found is None:
                    self.constant.add(row)
                else:
                    counts += found.counts
                    self.possible |= found.players
            self.counts, self.drawn = self.counts + counts, self.drawn + int(drawn)

    def _sampled(self, job: tuple[int, int, int]) -> PivotCounts | NoExplanationError | None:
        row, count, seed = job
        self._run.deadline.check()
        changes = bool(self.seen[row]) and row not in self.constant and row not in self.left_out
        try:
            return counted_pivots(
                self._oracle_of(row), count, Run(seed, self._run.deadline), is_known_to_change=changes
            )
        except NoExplanationError as error:
            return error

    def _leave_out(self, row: int, error: NoExplanationError) -> None:
        self.left_out.add(row)
        if len(self.left_out) == len(self.seen):
            raise error


def mean_scores(run: RowRun, rows: Sequence[Any], kept: KeptRows) -> Attribution:
    """A checkpoint keeps the finished mean, as a single entry."""

    def compute(_waiting: list[int], keep: Keep) -> None:
        mean = _mean_scores(run, rows)
        keep(0, {"scores": mean, "seconds": mean.seconds, "cut_short": mean.cut_short})

    mean: Attribution = replace(kept, keys=["\n".join(kept.keys)]).resume([0], compute)[0]["scores"]
    return mean


def _mean_scores(run: RowRun, rows: Sequence[Any]) -> Attribution:
    """Guided samples are made beforehand, and kept. Any other oracle is quick to make whenever it is needed."""
    start, scorer, samples = CLOCK.now(), run.scorer, list[Prepared]()
    if run.scope.samples_each_row:
        size = batch_size(run.scope, len(rows), run.workers)
        batches = [rows[first : first + size] for first in range(0, len(rows), size)]
        samples = list(chain.from_iterable(run.workers.map(partial(_prepared, run), batches, len(batches), "Samples")))

    def oracle_of(row: int) -> Oracle:
        return (samples[row] if samples else run.prepared(rows, row)).oracle

    with progress("Mean nuSHAP") as report:
        circumstances = Run(scorer.seed, Deadline(run.time_limit), run.workers.threads, report)
        scores, n_rows = mean_nushap(oracle_of, len(rows), scorer.recipe, circumstances)
    if unfinished := [sample for sample in samples if sample.cut_short]:
        scores = scores._replace(note=f"{unfinished[0].note} {scores.note}".strip(), cut_short=True)
    mean = attribution(oracle_of(0), scores, "sufficiency", scorer.recipe.accuracy, scorer.seed)
    return replace(mean, data=None, target=None, n_rows=n_rows, seconds=CLOCK.now() - start)


def _prepared(run: RowRun, rows: Sequence[Any]) -> list[Prepared]:
    return list(run.scope.prepare(rows, run.scorer.seed, run.time_limit))
