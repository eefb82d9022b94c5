"""Likely rules over the feature space, like the probabilistic AXps of the literature.

Widen a box from the instance while few of the points drawn in it get another prediction. Then bound its precision on
fresh points. If that fails, try again with more caution; the attempts share alpha.
"""

import math
from bisect import bisect_left
from collections.abc import Collection

import numpy as np

from formalxai.data.boxes import box_of, side_of
from formalxai.data.domains import LARGEST, Space
from formalxai.explanations.rules.inflation import InflatingBox
from formalxai.explanations.rules.over_data import BinomialBound, Requirement, clopper_pearson
from formalxai.oracles.base import Oracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, Option

_MISSES_AT_THE_LIMIT = 50  # so many points are drawn that a box of just the required precision has this many misses
_FRESH_FACTOR = 20
_MOST_CELLS = 20_000_000
_SHARES_OF_THE_MISSES = (0.7, 0.4, 0.0)  # what each attempt may use of those that the requirement allows


class Uniform:
    """The uniform distribution on a space, where NaN is one more value of a finite domain.

    Beside a real range, NaN has no weight of its own, so it gets its share of the data.
    """

    def __init__(self, oracle: Oracle, space: Space, unread: Collection[int]) -> None:
        self.oracle, self.space, self.unread, data = oracle, space, unread, oracle.population.data
        self._missing_shares: dict[int, float] = {}
        for j, name in enumerate(oracle.feature_names):
            whole = side_of(space, j)
            if whole.values is not None or whole.low >= whole.high:
                continue
            needs_share = whole.missing and not space.integer[j]
            if max(-whole.low, whole.high) >= LARGEST or (needs_share and data is None):
                raise InputError(
                    f"The domain of {name!r} has no uniform distribution: it is unbounded, or real and can be missing. "
                    "Pass ",
                    Option("data"),
                    ", or bounded ",
                    Option("domains"),
                    ".",
                )
            if needs_share and data is not None:
                self._missing_shares[j] = float(np.isnan(data.values[:, j]).mean())

    def points(self, box: Space, chances: Array) -> Array:
        """A point of the box for each row of numbers from 0 to 1, unless that point is impossible."""
        points = np.empty(chances.shape, order="F")
        for j in range(chances.shape[1]):
            points[:, j] = self._values(box, j, chances[:, j])
        is_possible = self.oracle.are_possible(points)
        return points if is_possible.all() else points[is_possible]

    def _values(self, box: Space, feature: int, chances: Array) -> Array:
        side = side_of(box, feature)
        if side.only_missing:
            return np.full(len(chances), np.nan)
        if side.values is not None:
            values = np.append(side.values, np.nan) if side.missing else side.values
            return np.asarray(values[(chances * len(values)).astype(np.int64)])
        width = side.high - side.low + bool(box.integer[feature])
        # NaN takes a stretch of its own beyond the range.
        stretch = self._stretch_of_missing(feature) if side.missing else 0.0
        offsets = chances * (width + stretch)
        values = side.low + (np.floor(offsets) if box.integer[feature] else offsets)
        if width == 0 and side.missing and feature not in self._missing_shares:  # one number, and NaN
            return np.where(chances < 0.5, side.low, np.nan)
        return np.where((offsets >= width) & (stretch > 0), np.nan, np.minimum(values, side.high))

    def _stretch_of_missing(self, feature: int) -> float:
        if feature not in self._missing_shares:
            return 1.0
        share = min(self._missing_shares[feature], 1 - 1e-9)
        return float((self.space.high[feature] - self.space.low[feature]) * share / (1 - share))

    def confirmed_box(
        self, requirement: Requirement, avoided: list[int], rng: np.random.Generator, deadline: Deadline
    ) -> tuple[Space, BinomialBound] | None:
        n_features = self.oracle.n_features
        count = min(
            math.ceil(_MISSES_AT_THE_LIMIT / (1 - requirement.precision)), _MOST_CELLS // (_FRESH_FACTOR * n_features)
        )
        count = max(count, 200)
        for share in _SHARES_OF_THE_MISSES:
            box = self._grown(rng.random((count, n_features)), avoided, share * (1 - requirement.precision), deadline)
            fresh = self.points(box, rng.random((_FRESH_FACTOR * count, n_features)))
            measured = clopper_pearson(
                self.oracle.keeps_prediction_at(fresh), requirement.shared_by(len(_SHARES_OF_THE_MISSES)).alpha
            )
            if measured.bound >= requirement.precision:
                return box, measured
        return None

    def _grown(self, chances: Array, avoided: list[int], most_misses: float, deadline: Deadline) -> Space:
        """A range that is left with one number covers nothing of the space. Then start again, with that range first."""
        sampled = _SampledBox(self, chances, deadline)
        sampled.grow(avoided, [], most_misses)
        is_flat = (sampled.box.low == sampled.box.high) & (self.space.low < self.space.high) & ~self.space.integer
        if flat := [j for j in np.flatnonzero(is_flat).tolist() if j not in self.space.listed]:
            sampled = _SampledBox(self, chances, deadline)
            sampled.grow(avoided, flat, most_misses)
        return sampled.box


class _SampledBox(InflatingBox):
    """Every box is judged on the same `chances`, so that two differ by what they are, and not by luck."""

    footholds = 5

    def __init__(self, uniform: Uniform, chances: Array, deadline: Deadline) -> None:
        super().__init__(box_of(uniform.oracle.near.instance, uniform.space), uniform.space)
        self.free(uniform.unread)
        self._uniform, self._chances, self._deadline = uniform, chances, deadline
        self._most_misses = 0.0

    def grow(self, avoided: list[int], widened_first: list[int], most_misses: float) -> None:
        """Features that cost nothing go first, so that the share of misses that is allowed is not spent on them."""
        self._most_misses = most_misses
        for feature in avoided:
            self.drop(feature)
        for feature in widened_first:
            self.widen(feature)
        features = range(self._chances.shape[1])
        for share in (0, 0.2, 0.6):
            self._most_misses = max(share * most_misses, self._misses(self.box))
            for feature in features:
                self.drop(feature)
        for share in (0.6, 1):
            self._most_misses = max(share * most_misses, self._misses(self.box))
            for feature in features:
                if not self.drop(feature):
                    self.widen(feature)

    def digits(self, feature: int) -> int:
        return 2

    def _add_values(self, feature: int, values: Array) -> None:
        """Dates are taken in their order, outward from the instance's, so that they make one span of time."""
        column, own = self._uniform.oracle.near.schema.columns[feature], self._uniform.oracle.near.instance[[feature]]
        if column.time_kind is None:
            super()._add_values(feature, values)
            return
        for direction in (-1, 1):
            distances = direction * (column.quantities(values) - column.quantities(own))
            self._add_first(feature, values[distances > 0][np.argsort(distances[distances > 0])])

    def _add_first(self, feature: int, values: Array) -> None:
        """Bisect for the most values, from the first on, that are accepted."""
        side = side_of(self.box, feature)
        assert side.values is not None
        held = side.values

        def is_refused(last: int) -> bool:
            wider = side._replace(values=np.union1d(held, values[: last + 1]))
            return not self._extend(feature, wider, wider)

        bisect_left(range(len(values)), True, key=is_refused)

    def accepts(self, wider: Space, added: Space) -> bool:
        return self._misses(wider) <= self._most_misses

    def _misses(self, box: Space) -> float:
        self._deadline.check()
        points = self._uniform.points(box, self._chances)
        return float(1 - self._uniform.oracle.keeps_prediction_at(points).mean()) if len(points) else 1.0
