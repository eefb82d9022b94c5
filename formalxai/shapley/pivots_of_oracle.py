"""Sample the pivots of a game that only an oracle knows, learning AXps and CXps on the way.

The known CXps bound a permutation's pivot from below. If the prefix up to that bound holds a known AXp, the bound is
the pivot. Otherwise the oracle is asked about that prefix: a counterexample raises the bound, and a proof ends the
draw. So a draw needs at most one proof, and proofs are what cost. The pivots do not depend on what has been learned.
"""

import numpy as np

from formalxai.core.compiled import GOLDEN, ZERO, below, compiled_lean, inline, mix
from formalxai.core.schema import Array
from formalxai.explanations.cached_oracle import CachedOracle, hitting_prefix, intersect
from formalxai.oracles.linear import LinearOracle
from formalxai.shapley.guarantee import PivotSampler

_DRAWS_BETWEEN_PAUSES = 10_000
_SHRINKING_COST = 10  # about how many proofs it takes to shrink a prefix to an AXp
_TRIAL_AXPS = 16


class LearningSampler(PivotSampler):
    def __init__(self, cache: CachedOracle, seed: int) -> None:
        super().__init__(cache.candidates)
        self._cache, self._seed, self._done = cache, np.uint64(seed % 2**64), 0
        # Features that cannot matter stay at the end, out of the shuffle.
        self._features = np.argsort(~self.players, kind="stable")
        self._order, self._count = self._features.copy(), int(self.players.sum())
        self._spared = self._chances = 0  # draws that a known AXp settled, and pairs of a draw and an AXp

    def draw(self, count: int) -> None:
        stop, cache = self._done + count, self._cache
        while self._done < stop:
            cache.deadline.check()
            before, until = self._done, min(stop, self._done + _DRAWS_BETWEEN_PAUSES)
            self._done, length = self._settle(until)
            self._spared += self._done - before
            self._chances += (self._done - before) * cache.axps.added
            if self._done == until:
                continue
            fixed = np.zeros(len(self._order), bool)
            fixed[self._order[:length]] = True
            if cache.ask(fixed, self._order) is None:
                self.counts[self._order[length - 1]] += 1
                self._done, self._chances = self._done + 1, self._chances + cache.axps.added
                if self._worth_shrinking(stop):
                    cache.shrink_to_axp(fixed, self._order[: length - 1][::-1])

    def _settle(self, until: int) -> tuple[int, int]:
        cxps, axps = self._cache.cxps.lacking, self._cache.axps.lacking
        unhit = np.empty(max(cxps.shape[1], axps.shape[1]), np.uint64)
        return _settle_known(
            cxps, axps, unhit, self._features, self._count, self._seed, self._done, until, self._order, self.counts
        )

    def _worth_shrinking(self, stop: int) -> bool:
        """Whether one more AXp, if it serves as often as the others have, will spare more proofs than it costs."""
        if self._cache.axps.added < _TRIAL_AXPS:
            return True
        return (stop - self._done) * self._spared > 2 * _SHRINKING_COST * self._chances


class VotingSampler(LearningSampler):
    """A linear model's pivots follow from its weights. Only a draw that ends within the slack goes to the oracle."""

    def _settle(self, until: int) -> tuple[int, int]:
        oracle = self._cache.oracle
        assert isinstance(oracle, LinearOracle)
        game = oracle.weights, oracle.gaps, oracle.low, oracle.high
        while True:
            self._done = _settle_votes(
                *game, self._features, self._count, self._seed, self._done, until, self._order, self.counts
            )
            done, length = super()._settle(min(until, self._done + 1))
            if done in (self._done, until):
                return done, length
            self._done = done


@inline
def shuffle(features: Array, count: int, seed: np.uint64, draw: int, order: Array) -> None:
    """The permutation of one draw, which depends on nothing but the seed and the draw's number."""
    state = mix(mix(seed) + np.uint64(draw) * GOLDEN)
    for position in range(count):
        state += GOLDEN
        other = below(mix(state), position + 1)
        order[position] = order[other]
        order[other] = features[position]


@compiled_lean
def _settle_known(
    cxps: Array,
    axps: Array,
    unhit: Array,
    features: Array,
    count: int,
    seed: np.uint64,
    start: int,
    stop: int,
    order: Array,
    counts: Array,
) -> tuple[int, int]:
    """Count draws until the bounds of one do not meet. Return that draw, and the length of the prefix to ask about."""
    for draw in range(start, stop):
        shuffle(features, count, seed, draw, order)
        length = hitting_prefix(cxps, order, unhit)
        unhit[:] = ~ZERO
        position, alive = length, intersect(unhit, axps[-1])
        while alive and position < count:
            alive, position = intersect(unhit, axps[order[position]]), position + 1
        if not alive:
            return draw, length
        counts[order[length - 1]] += 1
    return stop, 0


@compiled_lean
def _settle_votes(
    weights: Array,
    gaps: Array,
    low: Array,
    high: Array,
    features: Array,
    count: int,
    seed: np.uint64,
    start: int,
    stop: int,
    order: Array,
    counts: Array,
) -> int:
    """Free features from the end of each permutation until a goal is met. Return the first draw that is too close."""
    for draw in range(start, stop):
        shuffle(features, count, seed, draw, order)
        pivot, certain = -1, False
        for goal in range(len(gaps)):
            position, gap = count, gaps[goal]
            while gap < low[goal] and position > max(pivot, 0):
                position -= 1
                gap += weights[goal, order[position]]
            if gap >= low[goal]:
                pivot, certain = position, gap >= high[goal] or (certain and position == pivot)
        if not certain:
            return draw
        counts[order[pivot]] += 1
    return stop
