"""Sampled nuSHAP on an oracle, with as few proofs as (ε, α) allows. docs/guarantees.md has the argument.

A score is the chance that its feature is the pivot of a random order (Castro, Gómez and Tejada's permutation sampling).
A pilot run fits a control variate (`control_variate.py`). The main run feeds fresh draws to a confidence sequence
(`confidence_sequence.py`), until some vector of scores is within ε of every value that its bounds allow.

An exact pivot needs a proof, while local search bounds one cheaply. So draws come in groups of k, as in two-level Monte
Carlo. With Y the estimate from a draw's exact pivot and Ỹ that from its bound, a group gives

    Y_1 + (Ỹ_1 + … + Ỹ_k)/k − Ỹ_1,

which has the mean of Y however wrong the bounds are, and takes one proof.
"""

import itertools
import math
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from formalxai.attribution.nushap.confidence_sequence import ConfidenceSequence, draws_needed
from formalxai.attribution.nushap.control_variate import (
    GREATEST_ESTIMATE,
    LEAST_ESTIMATE,
    PivotModel,
    controlled_estimates,
    fit_pivot_model,
)
from formalxai.attribution.nushap.guarantee import (
    CUT_SHORT,
    Accuracy,
    PivotCounts,
    PivotSampler,
    Run,
    check_reachable,
    cut_short,
    unfinished_scores,
    widest,
)
from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.oracles.pivots import PivotFinder
from formalxai.oracles.scores import Scores
from formalxai.runtime.arrays import (
    Array,
    IntMatrix,
    Ints,
    WordMatrix,
    Words,
)
from formalxai.runtime.bitsets import first_unhit, hitting_prefix
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline, WorkLimit
from formalxai.runtime.errors import TimeLimitError
from formalxai.runtime.instructions import GOLDEN, below, mix
from formalxai.runtime.workers import in_order

_BATCH_MICROSECONDS = 20_000
_BATCH_CELLS = 1 << 19
FIRST_DRAWS = 8  # taken one at a time, to learn what a draw costs
_TUNING_DRAWS = 256
_LOOKS = 32  # at the bounds, or more, in a main run: so it goes on little longer than it must
_GROUP_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_USUAL_VARIANCE = 0.03  # of an estimate, for planning before the pilot


class QueryPivots(PivotFinder):
    """The pivots of a game that only an oracle's answers reveal.

    The CXps that are known so far bound `n_free` from above. If the features that are fixed just before that hold a set
    that is known to be sufficient, the bound is the answer. Otherwise the oracle is asked: a counterexample lowers the
    bound, and a proof ends the draw. So a draw needs at most one proof. The pivots do not depend on what is known.
    """

    is_shared = False

    def __init__(self, cache: CachedOracle) -> None:
        self._cache = cache

    def exact_pivots(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        cache, backward, width = self._cache.under(deadline), orders[:, ::-1].copy(), orders.shape[1]
        deadline.spend(len(orders))
        draw = 0
        while True:
            deadline.check()
            cxps, axps = cache.cxps.lacking, cache.axps.lacking
            unhit = np.empty(max(cxps.shape[1], axps.shape[1]), np.uint64)
            draw = _pivots_from_known_sets(cxps, axps, unhit, orders, backward, n_free, draw)
            if draw == len(orders):
                return
            fixed = np.zeros(width, bool)
            fixed[orders[draw, n_free[draw] - 1 :]] = True
            if cache.ask(fixed, backward[draw]) is None:
                cache.axps.add(fixed & cache.candidates)
                draw += 1


@compiled
def _pivots_from_known_sets(
    cxps: WordMatrix, axps: WordMatrix, unhit: Words, orders: IntMatrix, backward: IntMatrix, n_free: Ints, first: int
) -> int:
    """Find the pivots of the draws from `first` on, and return the first one that needs the oracle."""
    for draw in range(first, len(orders)):
        n_fixed = hitting_prefix(cxps, backward[draw], unhit)  # from the end of the order, through the pivot
        n_free[draw] = min(n_free[draw], orders.shape[1] + 1 - n_fixed)
        if n_free[draw] > 1 and first_unhit(axps, orders[draw][: n_free[draw] - 1], unhit) < 0:
            return draw
    return len(orders)


class DrawBatch(NamedTuple):
    """Draws in groups of one size. The pivot of each is bounded, and that of the first of each group is proven."""

    orders: Array
    heuristic: Array  # by draw, the upper bound on its `n_free` that local search gives
    exact: Array  # by group, the true `n_free` of its first draw
    bound_microseconds: float
    exact_microseconds: float

    @property
    def group_size(self) -> int:
        return len(self.heuristic) // len(self.exact)

    @property
    def pivots(self) -> Array:
        """The true ones."""
        return np.asarray(self.orders[:: self.group_size][np.arange(len(self.exact)), self.exact - 1])


@dataclass(frozen=True)
class Draws:
    """A draw's permutation depends on nothing but the seed and its number. The prediction must be able to change, but
    not with every feature fixed."""

    players: Array  # the features that can be pivots
    finder: PivotFinder
    seed: int

    @classmethod
    def of(cls, cache: CachedOracle, seed: int) -> "Draws":
        return cls(cache.candidates, cache.oracle.pivot_finder(cache.deadline) or QueryPivots(cache), seed)

    def batch(self, numbers: range, deadline: Deadline, group_size: int = 1) -> DrawBatch:
        n_players = int(self.players.sum())
        features = np.argsort(~self.players, kind="stable")  # those that cannot matter stay at the end
        orders = np.empty((len(numbers), len(features)), np.int64)
        shuffle(features, n_players, np.uint64(self.seed % 2**64), numbers.start, orders)
        heuristic, bounding, proving = np.full(len(orders), n_players), WorkLimit(deadline), WorkLimit(deadline)
        self.finder.upper_bounds(orders, heuristic, bounding)
        exact = heuristic[::group_size].copy()
        self.finder.exact_pivots(np.ascontiguousarray(orders[::group_size]), exact, proving)
        return DrawBatch(orders, heuristic, exact, bounding.spent, proving.spent)

    def batches(self, numbers: Iterable[range], run: Run) -> Generator[DrawBatch]:
        return in_order(lambda some: self.batch(some, run.deadline), numbers, self.threads(run))

    def threads(self, run: Run) -> int:
        return run.threads if self.finder.is_shared else 1

    def batch_size(self, microseconds_each: float, most: float) -> int:
        """Batches are large enough to be worth a thread's while, and small enough to lose at the time limit."""
        return int(
            max(1, min(most, _BATCH_MICROSECONDS / max(microseconds_each, 0.1), _BATCH_CELLS / len(self.players)))
        )

    def tuned(self, batch: DrawBatch, deadline: Deadline) -> "Draws":
        each = batch.exact_microseconds / len(batch.exact)
        return replace(self, finder=self.finder.tuned(batch.orders, batch.exact, each, deadline))


def joined(batches: list[DrawBatch]) -> DrawBatch:
    orders, heuristic, exact, bounding, proving = zip(*batches, strict=True)
    return DrawBatch(np.vstack(orders), np.concatenate(heuristic), np.concatenate(exact), sum(bounding), sum(proving))


def in_parts(numbers: range, size: int) -> list[range]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


class DrawSampler(PivotSampler):
    """Counts the pivots of draws that are all proven."""

    def __init__(self, draws: Draws, run: Run) -> None:
        super().__init__(draws.players)
        self._draws, self._run, self._microseconds = draws, run, 0.0

    def draw(self, count: int) -> None:
        stop = self.drawn + count
        while self.drawn < stop:
            # At most as many as have been drawn, so that what a draw costs is known well enough.
            numbers = range(self.drawn, min(stop, self.drawn + max(FIRST_DRAWS, min(8 * self.drawn, 1 << 20))))
            size = self._draws.batch_size(self._microseconds / max(self.drawn, 1), 8 * self.drawn)
            for batch in self._draws.batches(in_parts(numbers, size), self._run):
                self.add(batch.pivots)
                self._microseconds += batch.bound_microseconds + batch.exact_microseconds


@compiled
def shuffle(features: Ints, n_players: int, seed: np.uint64, first: int, orders: IntMatrix) -> None:
    """For each draw, the first `n_players` features in a uniformly random order (Fisher–Yates), and then the rest."""
    for draw in range(len(orders)):
        order, state = orders[draw], mix(mix(seed) + np.uint64(first + draw) * GOLDEN)
        for place in range(len(features)):
            state += GOLDEN
            other = below(mix(state), place + 1) if place < n_players else np.uint64(place)
            order[place] = order[other]
            order[other] = features[place]


class _Plan(NamedTuple):
    pivot_model: PivotModel
    group_size: int
    microseconds: float  # for one group
    n_groups: float  # about how many it will take


class ControlledSampler:
    def __init__(self, draws: Draws, accuracy: Accuracy, run: Run) -> None:
        self._draws, self._epsilon, self._run = draws, accuracy.epsilon, run
        self._n_players = int(draws.players.sum())
        self._risk = accuracy.risk(self._n_players)
        check_reachable(self._epsilon, self._risk)
        self._counts = PivotCounts(draws.players)  # of the draws that were proven
        self._pilot: list[DrawBatch] = []
        self._sequence: ConfidenceSequence | None = None
        self._plan: _Plan | None = None
        self._drawn = 0

    def probe(self) -> float:
        """Take the first few draws, and return about how many microseconds all would take."""
        self._extend_pilot(FIRST_DRAWS)
        return self._microseconds_each() * self._needed(self._epsilon, _USUAL_VARIANCE, 1)

    def estimate(self) -> Scores:
        try:
            self._plan, self._sequence = self._run_pilot()
            return self._run_main(self._plan, self._sequence)
        except TimeLimitError:
            return self.cut_short()

    def cut_short(self) -> Scores:
        """The narrower of what the proven pivots show, and of what the confidence sequence does."""
        counted, players = cut_short(self._counts, self._risk), self._draws.players
        lower, upper, values = counted.lower, counted.upper, counted.values
        variance = min(0.25, float(np.nan_to_num(values).max())) or 0.25  # for the note alone; it bounds p(1 − p)
        group_size = 1
        if self._sequence is not None and self._plan is not None:
            low, high = self._sequence.bounds()
            means = self._sequence.means.clip(0) * (self._counts.counts > 0)
            values = means / means.sum() if means.any() else values
            lower = np.minimum(np.maximum(lower, low), values)
            upper = np.maximum(np.minimum(upper, high), values) * players
            variance, group_size = float(self._sequence.variances.max()), self._plan.group_size

        def is_within_reach(epsilon: float) -> bool:
            return _pilot_size(epsilon) + self._needed(epsilon, variance, group_size) <= self._counts.drawn

        return unfinished_scores(values, lower, upper, self._drawn, is_within_reach)

    def _run_pilot(self) -> tuple[_Plan, ConfidenceSequence]:
        """Make every choice: how hard to search locally, the control variate, the size of a group, and the first λ."""
        size, deadline = _pilot_size(self._epsilon), self._run.deadline
        self._extend_pilot(FIRST_DRAWS)
        self._extend_pilot(min(_TUNING_DRAWS, size // 2))
        self._draws = self._draws.tuned(joined(self._pilot), deadline)
        n_untuned = len(self._pilot)
        self._extend_pilot(size)
        pilot, tuned = joined(self._pilot), joined(self._pilot[n_untuned:])
        pivot_model = fit_pivot_model(pilot.orders, pilot.exact, deadline)

        # In a group, the mean estimate from the bounds stands in for the true one, and its first draw corrects that.
        true = controlled_estimates(pivot_model, pilot.orders, pilot.exact, self._n_players)
        errors = true[-len(tuned.orders) :] - controlled_estimates(
            pivot_model, tuned.orders, tuned.heuristic, self._n_players
        )
        plans = []
        for group_size in _GROUP_SIZES if tuned.bound_microseconds else (1,):
            variance = (true.var(axis=0) / group_size + errors.var(axis=0) * (1 - 1 / group_size)).max()
            microseconds = (group_size * tuned.bound_microseconds + tuned.exact_microseconds) / len(tuned.orders)
            plans.append(
                _Plan(pivot_model, group_size, microseconds, self._needed(self._epsilon, variance, group_size))
            )
        plan = min(plans, key=lambda plan: plan.microseconds * plan.n_groups)
        if plan.group_size > 1:  # the first λ should suit the numbers of such groups
            whole = len(tuned.orders) // plan.group_size * plan.group_size
            exact = tuned.exact[: whole : plan.group_size]
            regrouped = tuned._replace(orders=tuned.orders[:whole], heuristic=tuned.heuristic[:whole], exact=exact)
            true = self._group_estimates(pivot_model, regrouped)
        return plan, ConfidenceSequence(true, self._epsilon, _reach(plan.group_size), (1 - CUT_SHORT) * self._risk)

    def _extend_pilot(self, size: int) -> None:
        step = self._draws.batch_size(self._microseconds_each(), size / 8) if self._pilot else 1
        for batch in self._draws.batches(in_parts(range(self._drawn, size), step), self._run):
            self._pilot.append(batch)
            self._record(batch.pivots, len(batch.orders), 0.0)

    def _run_main(self, plan: _Plan, sequence: ConfidenceSequence) -> Scores:
        """Take fresh draws, a batch at a time, until the bounds are narrow enough."""
        groups = self._draws.batch_size(plan.microseconds, plan.n_groups / _LOOKS)
        step = groups * plan.group_size
        first = self._drawn

        def play(start: int) -> tuple[Array, Array]:
            batch = self._draws.batch(range(start, start + step), self._run.deadline, plan.group_size)
            return batch.pivots, self._group_estimates(plan.pivot_model, batch)

        with closing(in_order(play, itertools.count(first, step), self._draws.threads(self._run))) as results:
            while True:
                pivots, numbers = next(results)
                sequence.add(numbers)
                self._record(pivots, step, min(0.99, (self._drawn - first) / plan.group_size / plan.n_groups))
                lower, upper = sequence.bounds()
                upper = upper * self._draws.players
                if (values := self._scores_within(lower, upper, sequence)) is not None:
                    lower, upper = np.minimum(lower, values), np.maximum(upper, values)
                    return Scores(values, lower, upper, exact=False, method="sampling", work=self._drawn)

    def _group_estimates(self, pivot_model: PivotModel, batch: DrawBatch) -> Array:
        """For each group, a number for each feature whose mean is its score, however wrong the bounds are."""
        size = batch.group_size
        true = controlled_estimates(
            pivot_model, np.ascontiguousarray(batch.orders[::size]), batch.exact.copy(), self._n_players
        )
        if size == 1:
            return true
        heuristic = controlled_estimates(pivot_model, batch.orders, batch.heuristic, self._n_players).reshape(
            len(true), size, -1
        )
        return np.asarray(true + heuristic.mean(axis=1) - heuristic[:, 0])

    def _scores_within(self, lower: Array, upper: Array, sequence: ConfidenceSequence) -> Array | None:
        """Scores near the means that sum to 1, and are each within ε of both bounds. None if there are none yet."""
        least = np.maximum(upper - self._epsilon, 0)
        greatest = np.where(self._counts.counts > 0, lower + self._epsilon, 0)  # only a true pivot is surely relevant
        if (least > greatest).any() or not least.sum() <= 1 <= greatest.sum():
            return None
        # The means seldom sum to 1. Shift them until they do, the least certain the most.
        means = sequence.means
        freedom = sequence.variances + 1e-9
        down, up = -1e10, 1e10  # far enough for even the least freedom to reach its bound
        for _ in range(100):  # bisection
            shift = (down + up) / 2
            values = np.clip(means + shift * freedom, least, greatest)
            down, up = (shift, up) if values.sum() < 1 else (down, shift)
        return np.asarray(values)

    def _record(self, pivots: Array, n_draws: int, share_done: float) -> None:
        self._counts.add(pivots)
        self._drawn += n_draws
        self._run.report(share_done, self._accuracy_reached)

    def _accuracy_reached(self) -> str:
        return f"± {widest(self.cut_short()):.2g} so far"

    def _microseconds_each(self) -> float:
        return sum(batch.bound_microseconds + batch.exact_microseconds for batch in self._pilot) / self._drawn

    def _needed(self, epsilon: float, variance: float, group_size: int) -> float:
        return draws_needed(variance, epsilon, _reach(group_size), (1 - CUT_SHORT) * self._risk)


def _pilot_size(epsilon: float) -> int:
    """A small share of the main run, which grows with 1/ε². Any size keeps the guarantee."""
    return int(np.clip(math.ceil(4 / epsilon), 4 * FIRST_DRAWS, 10_000))


def _reach(group_size: int) -> float:
    """How far a group's number can be from a centre in [0, 1]: one estimate, plus the difference of two."""
    one = max(GREATEST_ESTIMATE, 1 - LEAST_ESTIMATE)
    return one + (GREATEST_ESTIMATE - LEAST_ESTIMATE) * (1 - 1 / group_size)
