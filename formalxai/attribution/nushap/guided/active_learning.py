"""The guide for a black box: active learning of a surrogate, which learns where the prediction of one instance changes.

Each round asks the model about points that the surrogate proposes, and trains it on the answers. Nothing enters a
sample unconfirmed.
"""

from collections.abc import Iterator

import numpy as np

from formalxai.attribution.nushap.guided.guide import DataValues, Guide, Known, Pool, pivot_counts
from formalxai.attribution.nushap.guided.surrogate import BATCH, Climbs, Surrogate
from formalxai.data.tables import Table
from formalxai.oracles.sample import SampleOracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline

# A donor is a row of the data that predicts otherwise. The values of the very nearest become levels.
_EXACT_DONORS, _NEAREST_DONORS, _RANDOM_DONORS = 2, 512, 512
_FIRST_ROUND, _GROWTH, _FULL_ROUNDS = 64, 0.25, 25  # a round grows by this share of all before it
_LARGEST_ROUND, _CELLS_OF_A_ROUND = 4096, 1 << 20
_CELLS_REMEMBERED = 1 << 25
_OPENING = 200  # the points that are asked before the surrogate has a say
_MIXED, _VARIED = 0.03, 0.12  # the shares of a later round that do without it
_SHRUNK, _MUTATED = 0.6, 0.12
_REPLAYS, _FEWEST_BATCHES = 20, 40  # how often training sees as many points as the round had
_CELLS_OF_A_SLICE = 1 << 16  # between looks at the deadline
_DRAWS_OF_ESTIMATE, _STAGES, _LAST_REPLAYS = 48_000, 12, 10
_NEARLY_COMPLETE = 0.02  # with less success than this, the pool needs no estimate
_TRUST = 0.95  # in the surrogate's pivots, beside the confirmed ones
_RARE = 0.1  # a pivot that is seen less than this share of an average one
_AIM_OF_ESTIMATE = -0.3  # the surrogate finds a little less than the model allows


class ActiveLearner(Guide):
    """It remembers the latest answers, and trains on them after each round."""

    def __init__(
        self, on_data: SampleOracle, data: Table, values: DataValues, budget: int, rng: np.random.Generator
    ) -> None:
        is_ordered = np.array([column.categories is None for column in data.schema.columns])
        nearest = data.points(on_data.sources[:_NEAREST_DONORS])
        self.levels = values.levels(on_data.near, nearest[:_EXACT_DONORS])
        self.pool = Pool(on_data.sets[:_NEAREST_DONORS], self.levels.nearest_codes(nearest, is_ordered))
        others = on_data.sources if len(on_data.sources) else np.arange(len(data))
        self._donors = self.levels.nearest_codes(data.points(rng.choice(others, _RANDOM_DONORS)), is_ordered)
        self._surrogate, self._rng = Surrogate(self.levels, is_ordered, rng), rng

        width = len(data.schema)
        self._full_round = max(_FIRST_ROUND, min(budget // _FULL_ROUNDS, _LARGEST_ROUND, _CELLS_OF_A_ROUND // width))
        remembered = min(budget, max(self._full_round, _CELLS_REMEMBERED // max(width, 128)))
        self._codes, self._changed = np.zeros((remembered, width), np.uint8), np.zeros(remembered, bool)
        self._asked = 0
        self._success = 0.0  # the share of the last round that lowered a known pivot

    def propose(self, most: int, deadline: Deadline) -> Array:
        count = min(most, self._full_round, max(_FIRST_ROUND, int(_GROWTH * self._asked)))
        n_mixed = count if self._asked < _OPENING or self.pool.is_empty else int(_MIXED * count)
        n_varied = min(int(_VARIED * count), count - n_mixed)
        ways = (self._mixed, n_mixed), (self._varied, n_varied), (self._hopeful, count - n_mixed - n_varied)
        parts = []
        for way, total in ways:
            for size in self._slices(total, deadline):
                known = self.pool.draw(size, self._rng)
                parts.append(way(known))
        return np.vstack(parts)

    def learn(self, codes: Array, changed: Array, deadline: Deadline) -> None:
        places = np.arange(self._asked, self._asked + len(codes)) % len(self._codes)
        self._codes[places], self._changed[places] = codes, changed
        self._asked += len(codes)
        self._success = float(changed.mean())
        self._train(max(_FEWEST_BATCHES, _REPLAYS * len(codes) // BATCH), deadline)

    def estimate(self, deadline: Deadline) -> Array | None:
        if self._success < _NEARLY_COMPLETE or self._asked <= _OPENING:
            return None
        # The surrogate goes on training between the stages, so that the errors of its passing states cancel.
        guessed, confirmed = np.zeros((2, len(self.levels.counts)))
        for _ in range(_STAGES):
            self._train(_LAST_REPLAYS * self._n_remembered // (_STAGES * BATCH), deadline)
            for size in self._slices(min(4 * self._asked, _DRAWS_OF_ESTIMATE) // _STAGES, deadline):
                known, aims = self.pool.draw(size, self._rng), np.full(size, _AIM_OF_ESTIMATE)
                climbs = self._surrogate.climb(known.orders, known.n_free, aims, np.zeros(size, bool))
                guessed += pivot_counts(known, climbs.n_free)
                confirmed += pivot_counts(known, known.n_free)
        return _TRUST * _above_floor(guessed, confirmed) + (1 - _TRUST) * confirmed

    @property
    def _n_remembered(self) -> int:
        return min(self._asked, len(self._codes))

    def _train(self, n_batches: int, deadline: Deadline) -> None:
        step = max(1, _CELLS_OF_A_SLICE // len(self.levels.values))
        for start in range(0, n_batches, step):
            deadline.check()
            batches = self._rng.integers(self._n_remembered, size=(min(step, n_batches - start), BATCH))
            self._surrogate.fit(self._codes, self._changed, batches)

    def _slices(self, total: int, deadline: Deadline) -> Iterator[int]:
        step = max(1, _CELLS_OF_A_SLICE // len(self.levels.counts))
        for start in range(0, total, step):
            deadline.check()
            yield min(step, total - start)

    def _mixed(self, known: Known) -> Array:
        """Some of the free features from a row that predicts otherwise, and a few at random."""
        donors = self._rng.choice(self._donors, len(known.orders))
        is_taken = self._some(known, 1.0) | (self._rng.random((len(donors), 1)) < 0.25)
        codes = np.where(self._some(known, 1.0 if self.pool.is_empty else 0.2), self._random(known), donors)
        return self._before_pivot(known, np.where(is_taken, codes, np.uint8(0)))

    def _varied(self, known: Known) -> Array:
        """The known counterexample without its pivot, and with some of the free features moved."""
        codes = np.where(self._rng.random((len(known.orders), 1)) < 0.5, self._climb(known).codes, known.codes)
        codes = np.where(known.codes != 0, known.codes, codes)
        codes = np.where(self._some(known, _MUTATED), self._random(known), codes)
        return self._before_pivot(known, codes)

    def _hopeful(self, known: Known) -> Array:
        """Points about as likely to change the prediction as not, which teach the most, with a few levels at random.

        They are the more hopeful half of twice as many, since many a known pivot cannot be bettered.
        """
        more = self.pool.draw(len(known.orders), self._rng)
        both = Known(*map(np.concatenate, zip(known, more, strict=True)))
        climbs = self._climb(both)
        best = np.argsort(climbs.shortfall, kind="stable")[: len(known.orders)]
        is_free = _first(both.orders[best], climbs.n_free[best])
        return np.where(is_free & self._some(known, _MUTATED), self._random(known), climbs.codes[best])

    def _climb(self, known: Known) -> Climbs:
        count = len(known.orders)
        aims, shrink = self._rng.standard_normal(count), self._rng.random(count) < _SHRUNK
        return self._surrogate.climb(known.orders, known.n_free - 1, aims, shrink)

    def _before_pivot(self, known: Known, codes: Array) -> Array:
        """Send the known pivot and all features after it back to the instance, unless they are similar to it."""
        may_stay = _first(known.orders, known.n_free - 1) | ~self.levels.differences(codes)
        return np.where(may_stay, codes, np.uint8(0))

    def _some(self, known: Known, most: float) -> Array:
        """For each order, a random share of the features, from none up to `most`."""
        shares = most * self._rng.random((len(known.orders), 1), np.float32)
        return np.asarray(self._rng.random(known.orders.shape, np.float32) < shares)

    def _random(self, known: Known) -> Array:
        return (self._rng.random(known.orders.shape) * self.levels.counts).astype(np.uint8)


def _above_floor(guessed: Array, confirmed: Array) -> Array:
    """The best of many noisy levels always seems to gain, so the surrogate makes even an unread feature a pivot now and
    then. The features that are seldom confirmed show how often, and that much is taken from all. It is never
    more than the weakest features get."""
    is_rare = confirmed < _RARE * confirmed.mean()
    if not is_rare.any():
        return guessed
    floor = np.clip(np.median((guessed - confirmed)[is_rare]), 0, np.quantile(guessed, _RARE))
    above = np.maximum(guessed - floor, 0)
    return np.asarray(above * guessed.sum() / above.sum()) if above.any() else guessed


def _first(orders: Array, counts: Array) -> Array:
    """For each order, which features are among so many of its first."""
    is_first = np.empty(orders.shape, bool)
    np.put_along_axis(is_first, orders, np.arange(orders.shape[1]) < counts[:, None], axis=1)
    return is_first
