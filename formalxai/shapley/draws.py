"""The random permutations of one game on an oracle, by number, with their pivots."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from formalxai.core.compiled import GOLDEN, below, compiled, mix
from formalxai.core.parallel import in_order
from formalxai.core.runtime import Deadline, WorkLimit
from formalxai.core.schema import Array
from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.oracles.pivots import PivotFinder
from formalxai.shapley.guarantee import PivotSampler
from formalxai.shapley.pivots_of_oracle import QueryPivots
from formalxai.shapley.runs import Run

_BATCH_MICROSECONDS = 20_000
_BATCH_CELLS = 1 << 19
FIRST_DRAWS = 8  # taken one at a time, to learn what a draw costs


class Batch(NamedTuple):
    """Draws in groups of one size. The pivot of each is guessed, and that of the first of each group is settled."""

    orders: Array
    guessed: Array  # by draw, its `n_free`
    settled: Array  # by group
    guess_microseconds: float
    settle_microseconds: float

    @property
    def group_size(self) -> int:
        return len(self.guessed) // len(self.settled)

    @property
    def pivots(self) -> Array:
        """The true ones."""
        return np.asarray(self.orders[:: self.group_size][np.arange(len(self.settled)), self.settled - 1])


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

    def batch(self, numbers: range, deadline: Deadline, group_size: int = 1) -> Batch:
        n_players = int(self.players.sum())
        features = np.argsort(~self.players, kind="stable")  # those that cannot matter stay at the end
        orders = shuffled(features, n_players, np.uint64(self.seed % 2**64), numbers.start, len(numbers))
        guessed, guessing, settling = np.full(len(orders), n_players), WorkLimit(deadline), WorkLimit(deadline)
        self.finder.guess(orders, guessed, guessing)
        settled = guessed[::group_size].copy()
        self.finder.settle(np.ascontiguousarray(orders[::group_size]), settled, settling)
        return Batch(orders, guessed, settled, guessing.spent, settling.spent)

    def batches(self, numbers: Iterable[range], run: Run) -> Generator[Batch]:
        return in_order(lambda some: self.batch(some, run.deadline), numbers, self.threads(run))

    def threads(self, run: Run) -> int:
        return run.threads if self.finder.is_shared else 1

    def batch_size(self, microseconds_each: float, most: float) -> int:
        """Batches are large enough to be worth a thread's while, and small enough to lose at the time limit."""
        return int(
            max(1, min(most, _BATCH_MICROSECONDS / max(microseconds_each, 0.1), _BATCH_CELLS / len(self.players)))
        )

    def tuned(self, batch: Batch, deadline: Deadline) -> "Draws":
        each = batch.settle_microseconds / len(batch.settled)
        return replace(self, finder=self.finder.tuned(batch.orders, batch.settled, each, deadline))


def joined(batches: list[Batch]) -> Batch:
    orders, guessed, settled, guessing, settling = zip(*batches, strict=True)
    return Batch(np.vstack(orders), np.concatenate(guessed), np.concatenate(settled), sum(guessing), sum(settling))


def split(numbers: range, size: int) -> list[range]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


class DrawSampler(PivotSampler):
    """Counts the pivots of draws that are all settled."""

    def __init__(self, draws: Draws, run: Run) -> None:
        super().__init__(draws.players)
        self._draws, self._run, self._microseconds = draws, run, 0.0

    def draw(self, count: int) -> None:
        stop = self.drawn + count
        while self.drawn < stop:
            # At most as many as have been drawn, so that what a draw costs is known well enough.
            numbers = range(self.drawn, min(stop, self.drawn + max(FIRST_DRAWS, min(8 * self.drawn, 1 << 20))))
            size = self._draws.batch_size(self._microseconds / max(self.drawn, 1), 8 * self.drawn)
            for batch in self._draws.batches(split(numbers, size), self._run):
                self.add(batch.pivots)
                self._microseconds += batch.guess_microseconds + batch.settle_microseconds


@compiled
def shuffled(features: Array, n_players: int, seed: np.uint64, first: int, count: int) -> Array:
    """For each draw, the first `n_players` features in a uniformly random order (Fisher–Yates), and then the rest."""
    orders = np.empty((count, len(features)), np.int64)
    for draw in range(count):
        order, state = orders[draw], mix(mix(seed) + np.uint64(first + draw) * GOLDEN)
        for place in range(len(features)):
            state += GOLDEN
            other = below(mix(state), place + 1) if place < n_players else np.uint64(place)
            order[place] = order[other]
            order[other] = features[place]
    return orders
