"""A region as a list of *cells*: ranges of one feature within one of its stairs, and single values.

The list is sorted by feature and then by value. So that it can be, a missing value is written as infinity.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from formalxai.data.boxes import allowed_values
from formalxai.data.domains import Space
from formalxai.linear.parts import between_gaps
from formalxai.oracles.problem import Problem
from formalxai.oracles.requests import Gaps
from formalxai.runtime.arrays import Array

MISSING = np.inf
Inward: TypeAlias = Callable[[Array, Array, Array], tuple[Array, Array]]  # as `Space.inward`


class FeatureCells(NamedTuple):
    feature: Array
    low: Array
    high: Array

    @property
    def ends(self) -> Array:
        """Two rows of values, in which a missing one is NaN."""
        return np.where(self.low == MISSING, np.nan, [self.low, self.high])

    def starts(self, width: int) -> Array:
        """Where each feature's cells begin, and where the last end."""
        return np.searchsorted(self.feature, np.arange(width + 1))

    def take(self, which: Array) -> "FeatureCells":
        return FeatureCells(self.feature[which], self.low[which], self.high[which])

    def add_ends_to(self, knots: dict[int, set[float]], features: Iterable[int]) -> None:
        for j in features:
            is_own = (self.feature == j) & (self.low < MISSING)
            knots[j].update(self.low[is_own].tolist(), self.high[is_own].tolist())

    def joined(self, *others: "FeatureCells") -> tuple["FeatureCells", Array]:
        """All in order, and where each was among the lists in turn."""
        every = FeatureCells(*map(np.concatenate, zip(self, *others, strict=True)))
        return every.take(order := np.lexsort((every.low, every.feature))), order

    def cut(self, firsts: Array, inward: Inward) -> "FeatureCells":
        """Each cell in parts, which begin at its row of `firsts`. A cell of one value stays as it is."""
        firsts = np.sort(firsts, axis=1)
        low = np.maximum(np.column_stack([self.low, firsts]), self.low[:, None])
        high = np.minimum(np.column_stack([np.nextafter(firsts, -np.inf), self.high]), self.high[:, None])
        whole, part = np.nonzero((low <= high) & (self.low < self.high)[:, None])
        parts = FeatureCells(self.feature[whole], *inward(self.feature[whole], low[whole, part], high[whole, part]))
        return self.take(self.low == self.high).joined(parts.take(parts.low <= parts.high))[0]

    def divided(self, inward: Inward, counts: Array) -> "FeatureCells":
        """Each cell in so many parts of equal width, at least two of which have values if it has two."""
        shares = np.arange(1, counts.max()) / counts[:, None]
        firsts = np.where(shares < 1, self.low[:, None] + (self.high - self.low)[:, None] * shares, np.inf)
        return self.cut(np.maximum(firsts, np.nextafter(self.low, np.inf)[:, None]), inward)


def cells_of(problem: Problem[Any], region: Space, inward: Inward, gaps: Gaps | None = None) -> FeatureCells:
    """As few cells as there can be, if the instance's value is one of its own. That need not lie on the steps.

    A feature that the model never reads, and that no impossible box names, keeps that value if it can.
    """
    model, own, gaps = problem.model, problem.instance, gaps or {}
    is_at_home = allowed_values(region, own[None])[0]
    moves = ~(is_at_home & problem.schema.mask(model.unread.difference(*problem.impossible.boxes)))
    is_special = problem.schema.mask([*region.listed, *model.stairs, *gaps])
    plain = np.flatnonzero(moves & ~is_special)
    ranges, values = [FeatureCells(plain, region.low[plain], region.high[plain])], []
    for j in np.flatnonzero(moves & is_special).tolist():
        if j in region.listed:
            values.append(_single(np.full(len(region.listed[j]), j), region.listed[j]))
        else:
            low, high = between_gaps(gaps[j], *model.pieces(j, region)) if gaps.get(j) else model.pieces(j, region)
            ranges.append(FeatureCells(np.full(len(low), j), low, high))
    feature, low, high = map(np.concatenate, zip(*ranges, strict=True))
    below, above = np.nextafter(np.nan_to_num(own, nan=np.inf, posinf=np.inf)[feature], [[-np.inf], [np.inf]])
    low, high = np.append(low, np.maximum(low, above)), np.append(np.minimum(high, below), high)
    parts = FeatureCells(np.tile(feature, 2), low, high).take(low <= high)
    parts = FeatureCells(parts.feature, *inward(*parts))
    at_home = np.flatnonzero(is_at_home & ~np.isnan(own) & ~(moves & problem.schema.mask(region.listed)))
    missing = np.flatnonzero(np.where(moves, region.missing, np.isnan(own)))
    singles = _single(at_home, own[at_home]), _single(missing, np.full(len(missing), MISSING))
    return parts.take(parts.low <= parts.high).joined(*values, *singles)[0]


def _single(features: Array, values: Array) -> FeatureCells:
    return FeatureCells(features, values, values)


def first_best(scores: Array, features: Array, starts: Array) -> Array:
    """For each feature, the first position at which its scores are highest."""
    best = np.flatnonzero(scores == np.maximum.reduceat(scores, starts[:-1])[features])
    return best[np.searchsorted(best, starts[:-1])]
