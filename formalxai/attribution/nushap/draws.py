"""Random orders of the features, and their pivots on an oracle: bounded by local search, or proven."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from formalxai.attribution.nushap.guarantee import PivotSampler, Run
from formalxai.attribution.nushap.query_pivots import LearningPivots, QueryPivots
from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.oracles.pivots import PivotFinder
from formalxai.runtime.arrays import Array, IntMatrix, Ints
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline, WorkLimit
from formalxai.runtime.instructions import GOLDEN, below, mix
from formalxai.runtime.workers import in_order

_BATCH_MICROSECONDS = 20_000
_BATCH_CELLS = 1 << 19
FIRST_DRAWS = 8  # taken one at a time, to learn what a draw costs


class DrawBatch(NamedTuple):
    """Draws in groups of one size. The pivot of each is bounded, and that of the first of each group is proven."""

    orders: Array
    heuristic: Array  # by draw, the upper bound on its `n_free` that local search gives
    exact: Array  # by group, the true `n_free` of its first draw, or the most that it can be if that is left open
    least: Array  # and the least
    is_close: Array  # whether it is left open by a close call
    bound_microseconds: float
    exact_microseconds: float
    group_size: int

    @property
    def pivots(self) -> Array:
        """The true ones, of the draws that are not left open."""
        return np.asarray(pivots_of(self.orders[:: self.group_size], self.exact)[self.least == self.exact])

    def suspects(self, *, only_close: bool = False) -> Array:
        """For each draw that is left open, which features may be its pivot."""
        is_open = (self.least < self.exact) & (self.is_close | (not only_close))
        places = 1 + np.argsort(self.orders[:: self.group_size][is_open], axis=1)
        return np.asarray((self.least[is_open, None] <= places) & (places <= self.exact[is_open, None]))


def pivots_of(orders: Array, n_free: Array) -> Array:
    return np.asarray(orders[np.arange(len(n_free)), n_free - 1])


@dataclass(frozen=True)
class Draws:
    """A draw's permutation depends on nothing but the seed and its number. The prediction must be able to change, but
    not with every feature fixed."""

    players: Array  # the features that can be pivots
    finder: PivotFinder
    seed: int

    @classmethod
    def of(cls, cache: CachedOracle, seed: int) -> "Draws":
        by_queries = LearningPivots if cache.oracle.has_hard_sets else QueryPivots
        return cls(cache.candidates, cache.oracle.pivot_finder(cache.deadline) or by_queries(cache), seed)

    def bounded(self, numbers: range, deadline: Deadline) -> DrawBatch:
        """Some draws, of which none is proven."""
        n_players = int(self.players.sum())
        features = np.argsort(~self.players, kind="stable")  # those that cannot matter stay at the end
        orders = np.empty((len(numbers), len(features)), np.int64)
        shuffle(features, n_players, np.uint64(self.seed % 2**64), numbers.start, orders)
        heuristic, meter = np.full(len(orders), n_players), WorkLimit(deadline)
        self.finder.upper_bounds(orders, heuristic, meter)
        return DrawBatch(orders, heuristic, heuristic[:0], heuristic[:0], np.zeros(0, bool), meter.spent, 0.0, 1)

    def batch(
        self, numbers: range, deadline: Deadline, group_size: int = 1, *, may_leave_open: bool = False
    ) -> DrawBatch:
        batch, meter = self.bounded(numbers, deadline), WorkLimit(deadline)
        orders, exact = np.ascontiguousarray(batch.orders[::group_size]), batch.heuristic[::group_size].copy()
        prove = type(self.finder).brackets if may_leave_open else PivotFinder.brackets
        least, is_close = prove(self.finder, orders, exact, meter)
        return batch._replace(
            exact=exact, least=least, is_close=is_close, exact_microseconds=meter.spent, group_size=group_size
        )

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
    *arrays, bounding, proving, sizes = zip(*batches, strict=True)
    return DrawBatch._make([*map(np.concatenate, arrays), sum(bounding), sum(proving), sizes[0]])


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
