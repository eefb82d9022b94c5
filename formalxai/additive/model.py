"""An additive model whose terms are curves:

    margin_k(x) = intercept_k + Σ_j [ constant_jk(x_j) + slope_jk · b_j + square_jk · (b_j − centre_jk)² ].

Here b_j is the number x_j, or what a pipeline bends it to. A linear model behind a logarithm has slopes, and Gaussian
naive Bayes has squares. The constants are those of categories, bins and missing values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from formalxai.data.domains import Space
from formalxai.data.schema import Schema
from formalxai.linear.model import LinearModel, largest_named
from formalxai.models.bends import asked_of_all, bounds_of_all, values_of_all
from formalxai.models.decisions import Goal
from formalxai.models.imported import Landmarks
from formalxai.models.links import first_reaching
from formalxai.models.rounding import FLOAT32_UNIT, UNREACHABLE, slack_of_terms, slack_of_vertex
from formalxai.runtime.arrays import Array
from formalxai.runtime.memo import Memo

_LADDER = 2.0 ** np.arange(1, 65)  # multiples of the largest number that is named, among which a far end is sought
_ROOMY = 1e30  # a scaler does not overflow float32 up to here. A turn that is missed leaves bounds true, if not tight
_LEAST_RUNG = 3  # a far end leaves counterfactuals at least this much room
_SWAMPING = 1e-2  # of the size of the margins
_SIZES_TO_DECIDE = 4  # `rounding.far_reach` shows that 3 are enough


class CellGaps(NamedTuple):
    """What some *cells* add to some gaps. A cell is a range of one feature within one of its stairs, or one value."""

    most: Array  # (cells, goals): no value in the cell adds more, however the library rounds its term
    hoped: Array  # (2, cells, goals): the same for the cell's first value alone, and for its last
    sure: Array  # those two add at least this, by the library's rounding and by a checker's
    is_flat: Array  # the model cannot tell the cell's values apart


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AdditiveModel(LinearModel):
    """The terms of a Gaussian are never positive, and may differ in size by many orders. So its slack is `share` of
    their sum, and a far smaller constant."""

    noun: ClassVar[str] = "model with curves"

    square: Array  # (features, margins)
    centre: Array
    is_gaussian: bool = False
    drift: Array | float = 0.0  # by feature, as in `rounding.drift_of_parabola`
    room: float = np.inf  # where the terms add up to more than this in size, the library may overflow
    monotone: bool = False
    _turns: Memo = field(default_factory=Memo, init=False)

    @classmethod
    def of(cls, model: LinearModel) -> "AdditiveModel":
        """A linear model that has bends."""
        parts = {part.name: getattr(model, part.name) for part in fields(model) if part.init}
        del parts["monotone"]  # a bend may fall in its last bits
        return cls(**parts, square=np.zeros_like(model.slope), centre=np.zeros_like(model.slope))

    @cached_property
    def has_parabola(self) -> Array:
        return np.asarray(self.square.any(axis=1))

    @cached_property
    def unread(self) -> frozenset[int]:
        return super().unread.difference(np.flatnonzero(self.has_parabola).tolist())

    def terms_of(self, feature: int, values: Array) -> Array:
        terms = super().terms_of(feature, values)
        if not self.has_parabola[feature]:
            return terms
        numbers = self.bends[feature].at(values) if feature in self.bends else values
        parabolas = self.square[feature] * (numbers[:, None] - self.centre[feature]) ** 2
        return np.where(np.isnan(values)[:, None], terms, terms + parabolas)

    def sums(self, points: Array) -> Array:
        sums = super().sums(points)
        if self.has_parabola.any():
            numbers = self.bent(points)
            for k, (square, centre) in enumerate(zip(self.square.T, self.centre.T, strict=True)):
                sums[:, k] += np.where(np.isnan(numbers), 0, (numbers - centre) ** 2) @ square
        return sums

    # Rounding

    @cached_property
    def share(self) -> float:
        return slack_of_terms(self.length, 1.0, self.unit) + float(np.max(self.drift)) if self.is_gaussian else 0.0

    @cached_property
    def slack_constant(self) -> float:
        distances = np.abs(self.centre).max(axis=1) * np.sqrt(np.abs(self.square).max(axis=1))
        return super().slack_constant + float(np.sum(self.drift) + slack_of_vertex(distances).sum())

    def slack_at(self, points: Array) -> Array:
        return np.asarray(super().slack_at(points) + (self.share * self._sizes_at(points) if self.is_gaussian else 0))

    def slack_over(self, space: Space, schema: Schema) -> float:
        slack = self.slack_besides_share(space, schema)
        if not self.is_gaussian:
            return slack
        sizes = self.sizes_in(space)
        self.require_bounds(~(sizes.max(axis=1) <= self.room / len(sizes)), schema)
        return slack + self.share * float(sizes.sum(axis=0).max())

    def slack_besides_share(self, space: Space, schema: Schema) -> float:
        return super().slack_over(space, schema)

    def overflows(self, points: Array) -> Array:
        return ~(self._sizes_at(points) <= self.room) if self.is_gaussian else super().overflows(points)

    def _sizes_at(self, points: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(np.abs(self.sums(points) - self.intercept).max(axis=1))

    def sizes_in(self, space: Space) -> Array:
        """By feature and margin, the greatest size of a term. A parabola's lies at an end of its range."""
        self.bent_ranges(space)  # one call of the steps, for all the ends
        with np.errstate(over="ignore", invalid="ignore"):
            terms = (self.terms_of(j, self.extremes(j, space)) for j in range(len(self.slope)))
            return np.array([np.abs(own).max(axis=0, initial=0) for own in terms])

    # Gaps

    def gaps_in(
        self, goals: Sequence[Goal], features: Array, low: Array, high: Array, *, by_knots: bool = False
    ) -> CellGaps:
        """The cells come in the order of their features, and a missing value is NaN at both ends.

        On a cell, a gap is a line or a parabola in b, so it is greatest at an end or at the vertex. `by_knots` asks
        for bounds that the knots at the cells' ends prove, even where a cell has one value.
        """
        ends, enclosure = self._bent_cells(features, low, high, by_knots)
        is_number, levels = ~np.isnan(low), self._levels(features, low)
        slope, square = (np.where(is_number[:, None], _padded(own)[features], 0) for own in (self.slope, self.square))
        centre, sides = _padded(self.centre)[features], _sides(goals)

        # A checker takes the whole share for the library, so our own sums need more.
        share = self.share + (slack_of_terms(self.length, 1.0, 0.0) if by_knots and self.is_gaussian else 0)

        def gap_and_doubt(numbers: Array) -> tuple[Array, Array]:
            plus, minus = (
                levels[:, k] + slope[:, k] * numbers + (square[:, k] * (numbers - centre[:, k]) ** 2 if curved else 0)
                for k in sides
            )
            return plus - minus, share * (np.abs(plus) + np.abs(minus))

        curved, places = self.has_parabola.any(), np.broadcast_to(enclosure[:, :, None], (2, len(low), len(goals)))
        if curved:
            places = np.concatenate([places, self.vertices(goals)[features].clip(*places)[None]])
        gaps, doubts = gap_and_doubt(ends[:, :, None])
        is_flat = (enclosure[0] == enclosure[1]) | ~(low < high) | ~self._has_number[features]
        return CellGaps(np.add(*gap_and_doubt(places)).max(axis=0), gaps + doubts, gaps - 2 * doubts, is_flat)

    @cached_property
    def _has_number(self) -> Array:
        return np.asarray((self.size_slope > 0) | self.has_parabola)

    def _bent_cells(self, features: Array, low: Array, high: Array, by_knots: bool) -> tuple[Array, Array]:
        """The b of both ends of each cell, and the least and the most that b is in it."""
        ends = np.nan_to_num([low, high])
        enclosure, starts = ends.copy(), np.searchsorted(features, np.arange(len(self.slope) + 1)).tolist()
        is_wide = ~np.isnan(low) if by_knots else low < high
        places = {bend: np.arange(starts[j], starts[j + 1]) for j, bend in self.bends.items() if self._has_number[j]}
        places = {bend: own[~np.isnan(low[own])] for bend, own in places.items() if len(own)}
        wide = {bend: own[is_wide[own]] for bend, own in places.items()}
        bounds = bounds_of_all({bend: ends[:, own].ravel() for bend, own in wide.items()})
        values = values_of_all({bend: ends[:, own].ravel() for bend, own in places.items()})
        for bend, own in places.items():
            enclosure[:, own] = ends[:, own] = values[bend].reshape(2, -1)
            enclosure[:, wide[bend]] = bounds[bend].reshape(2, 2, -1).diagonal().T
        return ends, enclosure

    def _levels(self, features: Array, values: Array) -> Array:
        """The constant that each value adds to each margin."""
        levels, present = np.zeros((len(values), len(self.intercept))), np.nan_to_num(values)
        starts = np.searchsorted(features, np.arange(len(self.slope) + 1)).tolist()
        for j, table in self.category_terms.items():
            own = slice(starts[j], starts[j + 1])
            levels[own] = table[np.minimum(present[own], len(table) - 1).astype(np.int64)]
        for j, stairs in self.stairs.items():
            levels[starts[j] : starts[j + 1]] = stairs.at(present[starts[j] : starts[j + 1]])
        return _padded(np.where(np.isnan(values)[:, None], self.missing_term[features], levels))

    def vertices(self, goals: Sequence[Goal]) -> Array:
        """By feature and goal, the b at which p·(b − c)² − m·(b − d)² peaks: c + (c − d)·m / (p − m), if p < m.

        Any other has no peak, and gets infinity. The squares p and m are those that rounding may leave at best.
        """
        (p, m), (c, d) = (_padded(own).T[_sides(goals)] for own in (self.square, self.centre))
        p, m = p * (1 - self.share), m * (1 + self.share)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            return np.where(p < m, c + (c - d) * (m / (p - m)), np.inf).T

    def turns(self, goals: Sequence[Goal]) -> Array:
        """The first of the user's numbers at which each vertex is reached. A bend is inverted by bisection."""
        turns, bent = self.vertices(goals), [j for j in self.bends if self.has_parabola[j]]
        if not bent or not goals:
            return turns
        pairs = sorted(set(map(tuple, _sides(goals).T.tolist())))

        def bend(numbers: Array) -> Array:
            rows = zip(bent, numbers.clip(-_ROOMY, _ROOMY).reshape(len(bent), -1), strict=True)
            return np.concatenate(list(asked_of_all({self.bends[j]: own for j, own in rows}).values()))

        def inverted() -> Array:
            levels = self.vertices([Goal(plus, minus, 0, 0) for plus, minus in pairs])[bent]
            return first_reaching(bend, levels.ravel()).reshape(levels.shape)

        turns[bent] = self._turns.get(tuple(pairs), inverted)[:, [pairs.index(goal[:2]) for goal in goals]]
        return turns

    # Domains without a bound

    def closed(self, space: Space, landmarks: Landmarks) -> Space:
        """Each open side ends where, for every goal, the feature alone has met it, or has nothing more to gain.

        That is the argument of `rounding.far_reach`. No slope tells where that is, so numbers are tried.
        """
        lowest, highest = space.inward(slice(None), self.validity.low, self.validity.high)
        is_range = self._has_number & (space.low < space.high) & ~self.schema.mask(space.listed) & ~self.ends_at_far_end
        is_open = is_range & np.array([space.low <= lowest, space.high >= highest])
        goals = self.goals(landmarks.prediction, landmarks.operator, 0.0) if is_open.any() else []
        if not goals:
            return space
        if self.is_gaussian and self.unit >= FLOAT32_UNIT:
            self.slack_over(space, self.schema)  # it refuses: where squares overflow, every class ties at −∞
        largest = largest_named(_with_ends(space, is_open, [[-np.inf], [np.inf]]), landmarks)
        for j, stairs in self.stairs.items():
            largest[j] = max(largest[j], np.abs(stairs.ends).max(initial=0))
        largest = np.maximum(largest, space.integer | (largest == 0))
        rungs = (np.multiply.outer([-1, 1], largest)[..., None] * _LADDER).clip(space.low[:, None], space.high[:, None])
        for rung in range(len(_LADDER)):
            rungs[..., rung] = space.inward(slice(None), *rungs[..., rung])
        bounds = np.abs([landmarks.margin, *(goal.low for goal in goals), *(goal.high for goal in goals)])
        size = 2 * self.sizes_in(_with_ends(space, is_open, rungs[..., 0])).max(axis=1).sum()
        size += 2 * np.abs(self.intercept).max() + bounds[bounds < UNREACHABLE].max(initial=0) + 1

        far = np.array([space.low, space.high])
        for side, is_own in enumerate(is_open):
            near, features = rungs[side, is_own], np.repeat(np.flatnonzero(is_own), len(_LADDER))
            with np.errstate(over="ignore", invalid="ignore"):
                beyond = self.gaps_in(goals, features, *np.sort([near.ravel(), far[side, features]], axis=0))
            sure, most = (own.reshape(*near.shape, len(goals)) for own in (beyond.sure[1 - side], beyond.most))
            reached = np.maximum.accumulate(sure, axis=1)
            is_far = ((reached >= _SIZES_TO_DECIDE * size) | (most <= reached)).all(axis=2)
            is_far[:, :_LEAST_RUNG] = False
            found = near[np.arange(len(near)), is_far.argmax(axis=1)]
            far[side, is_own] = np.where(is_far.any(axis=1), found, far[side, is_own])
        closed = _with_ends(space, is_open, far)
        # A steep curve may be so high out there that the slack would swamp the margins near the instance.
        size_at_home = np.abs(np.nan_to_num(self.bent(landmarks.instance[None])[0])) @ self.size_slope
        slacks = self.magnitudes_in(closed, self.schema) * self.slack_slope
        self.require_bounds(
            is_open.any(axis=0) & (slacks > _SWAMPING * (size_at_home + self.size_constant)), self.schema
        )
        return closed


def _with_ends(space: Space, where: Array, ends: Array | list[list[float]]) -> Space:
    low, high = np.where(where, ends, [space.low, space.high])
    return replace(space, low=low, high=high)


def _sides(goals: Sequence[Goal]) -> Array:
    return np.array([[goal.plus for goal in goals], [goal.minus for goal in goals]], np.int64)


def _padded(by_margin: Array) -> Array:
    """With a last column of zeros, which `NO_MARGIN` indexes."""
    return np.column_stack([by_margin, np.zeros(len(by_margin))])
