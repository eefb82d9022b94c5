"""Likely rules over the data: choose boxes on one part of the rows, and bound their precision on the other.

Of n fresh rows in a box, let k get the prediction. The Clopper–Pearson bound on its precision is the p at which
P(Binomial(n, p) ≥ k) = α. The boxes are tried by *fixed-sequence testing*: their order, from the safest to the widest,
is set before the fresh rows are looked at, and testing stops at the first that fails. A box that falls short is then
taken only if the first such box passes, and that has a chance of at most α. So α need not be shared among the tests.
"""

from typing import NamedTuple

import numpy as np

from formalxai.data.boxes import narrowed_features, side_of
from formalxai.data.domains import Space
from formalxai.explanations.rules.prim import BinnedRows, peels
from formalxai.explanations.rules.read_features import Trials, known_unread
from formalxai.oracles.base import Oracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline

_SHARE_THAT_CHOOSES = 0.4
# Rows are counted in the misses that the requirement allows among them, so that a higher precision gets more.
_MISSES_TO_CHOOSE_BY, _MISSES_TO_TEST_BY = 150, 125
_MORE_ROWS = 5  # times as many, where the first rows show no safe box
_SAFE_SHARE = 0.65  # a box is safe if its bound is expected to use no more of the misses that are allowed
_LEAST_GROWTH = 1.04  # from one box that is tested to the next
_MOST_HYBRIDS, _SHARE_MIXED, _WEIGHT_OF_HYBRIDS = 8, 0.3, 0.75


class Requirement(NamedTuple):
    """The precision that a likely rule must have, and the chance `alpha` that it may fall short."""

    precision: float
    alpha: float
    n_attempts: int = 1  # that share it, of which the first to succeed is reported

    def shared_by(self, n_tests: int) -> "Requirement":
        """What each of several tests may risk, so that all their bounds hold at once."""
        return Requirement(self.precision, self.alpha / (n_tests * self.n_attempts))


class BinomialBound(NamedTuple):
    """Of `total` fresh points in a box, `hits` got the prediction, so its precision is at least `bound`."""

    hits: int
    total: int
    bound: float


def lower_bounds(hits: Array, misses: Array, alpha: float) -> Array:
    """The share below which so many hits, or more, have a chance of less than `alpha`."""
    from scipy.special import betaincinv

    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, alpha), 0.0)


def clopper_pearson(is_hit: Array, alpha: float) -> BinomialBound:
    hits, total = int(is_hit.sum()), len(is_hit)
    return BinomialBound(hits, total, float(lower_bounds(np.array(hits), np.array(total - hits), alpha)))


class TestSequence(NamedTuple):
    """The boxes to test, in order."""

    boxes: list[Space]
    starts_safely: bool


class SplitData:
    """Some `rows` of the oracle's data, which lie in `space`, split at random. Each is predicted once at most."""

    def __init__(self, oracle: Oracle, space: Space, rows: Array, rng: np.random.Generator) -> None:
        assert oracle.population.data is not None
        self._oracle, self._space, self._data, self._rng = oracle, space, oracle.population.data, rng
        rows = rng.permutation(self._without_the_instance(rows))
        self._choosing, self._fresh = np.split(rows, [int(_SHARE_THAT_CHOOSES * len(rows))])
        self._is_asked, self._is_hit = np.zeros((2, len(self._data)), bool)
        self._unread = set(known_unread(oracle))
        self._trials: Trials | None = None

    def confirmed_box(
        self, requirement: Requirement, barred: list[int], deadline: Deadline
    ) -> tuple[Space, BinomialBound] | None:
        """The widest box that meets the requirement on fresh rows, with no condition on the `barred` features."""
        if not len(self._choosing):
            return None
        count = int(_MISSES_TO_CHOOSE_BY / (1 - requirement.precision))
        rows = self._choosing[:count]
        plan = self._plan(rows, self._hits(rows).astype(float), requirement, barred, deadline)
        if not plan.starts_safely:
            rows = self._choosing[: _MORE_ROWS * count]
            plan = self._plan(rows, self._smoothed_hits(rows, _MORE_ROWS * count), requirement, barred, deadline)
        confirmed = None
        for box in plan.boxes:
            deadline.check()
            if (measured := self._test(box, requirement)).bound < requirement.precision:
                break
            confirmed = box, measured
        return confirmed

    def _plan(
        self, rows: Array, weights: Array, requirement: Requirement, barred: list[int], deadline: Deadline
    ) -> TestSequence:
        """A column may go with the prediction and yet never be read. Start again until no box has a condition on it."""
        bins = BinnedRows(self._data.points(rows), self._oracle.near.instance, self._space, self._oracle.near.schema)
        while True:
            plan = self._peeled(bins, rows, weights, requirement, [*barred, *self._unread], deadline)
            used = {j for box in plan.boxes for j in narrowed_features(box, self._space)}
            if not (idle := self._idle_features(used, rows, deadline)):
                return plan
            self._unread |= idle

    def _idle_features(self, features: set[int], rows: Array, deadline: Deadline) -> set[int]:
        """Those that a black box is not seen to read. An import says which it reads, and a table cannot be asked."""
        if not features or self._oracle.model_problem() is not None or self._oracle.population.black_box is None:
            return set()
        if self._trials is None:
            self._trials = Trials(self._oracle, self._data.points(rows), self._hits(rows), self._rng)
        return {j for j in sorted(features) if not self._trials.reads(j, deadline)}

    def _peeled(
        self,
        bins: BinnedRows,
        rows: Array,
        weights: Array,
        requirement: Requirement,
        barred: list[int],
        deadline: Deadline,
    ) -> TestSequence:
        found = list(peels(bins, self._hits(rows), weights, barred, requirement.precision, deadline))
        hits, misses, n_conditions = np.array([(peel.hits, peel.misses, peel.n_conditions) for peel in found]).T
        misses += n_conditions  # a box is fitted to these rows, and each condition spares it about one miss
        scale = np.minimum(len(self._fresh) / len(rows), _most_tested(requirement) / np.maximum(1, hits + misses))
        expected = lower_bounds(scale * hits, scale * misses, requirement.alpha)
        is_safe = 1 - expected <= _SAFE_SHARE * (1 - requirement.precision)
        order = [int(expected.argmax())]
        if (is_wider := is_safe & (hits > _LEAST_GROWTH * hits[order[0]])).any():
            order.append(int(np.where(is_wider, hits, 0).argmax()))  # the safe boxes between need no test
        is_promising = hits >= requirement.precision * (hits + misses)
        while (is_wider := is_promising & (hits > _LEAST_GROWTH * hits[order[-1]])).any():
            order.append(int(np.where(is_wider, expected, -1).argmax()))
        return TestSequence([bins.box(found[index].chosen) for index in order], bool(is_safe.any()))

    def _smoothed_hits(self, rows: Array, budget: int) -> Array:
        """For each row, how surely it gets the prediction, as told by hybrids of it with other rows.

        A box that is fitted to these is less often one that only the luck of a few rows makes precise.
        """
        is_hit, n_hybrids = self._hits(rows), min(_MOST_HYBRIDS, budget // len(rows))
        if self._oracle.population.black_box is None or n_hybrids < 2:
            return is_hit.astype(float)
        points, shares = self._data.points(rows), np.zeros(len(rows))
        for _ in range(n_hybrids):
            hybrids = np.where(self._rng.random(points.shape) < _SHARE_MIXED, self._rng.permutation(points), points)
            shares += self._oracle.keeps_prediction_at(hybrids) / n_hybrids
        return _WEIGHT_OF_HYBRIDS * shares + (1 - _WEIGHT_OF_HYBRIDS) * is_hit

    def _test(self, box: Space, requirement: Requirement) -> BinomialBound:
        """On the first fresh rows that the box covers."""
        sides = {j: side_of(box, j) for j in narrowed_features(box, self._space)}
        most, covered = _most_tested(requirement), self._fresh[:0]
        for start in range(0, len(self._fresh), 2 * most):
            rows = self._fresh[start : start + 2 * most]
            for j, side in sides.items():
                rows = rows[side.allows(self._data.values[rows, j].astype(float))]
            covered = np.append(covered, rows)
            if len(covered) >= most:
                break
        return clopper_pearson(self._hits(covered[:most]), requirement.alpha)

    def _hits(self, rows: Array) -> Array:
        """Which rows of the data get a prediction like the instance's."""
        if (predictions := self._oracle.population.predictions) is not None:
            return self._oracle.keeps_prediction(predictions[rows])
        new = rows[~self._is_asked[rows]]
        self._is_hit[new], self._is_asked[new] = self._oracle.keeps_prediction_at(self._data.points(new)), True
        return np.asarray(self._is_hit[rows])

    def _without_the_instance(self, rows: Array) -> Array:
        """Every box holds the instance, so its own row is no evidence. A second row with the same values is."""
        places = np.arange(len(rows))
        for j, own in enumerate(self._oracle.near.instance.tolist()):
            codes = self._data.values[rows[places], j].astype(float)
            places = places[np.isnan(codes) if np.isnan(own) else codes == own]
        return np.delete(rows, places[:1])


def _most_tested(requirement: Requirement) -> int:
    return int(_MISSES_TO_TEST_BY / (1 - requirement.precision))
