"""What proposes the points of a guided sample: the values that it may try, and the counterexamples that it has found.

A point is stored as a small code for each feature. Orders, their pivots and `n_free` are as in `oracles/pivots.py`:
features are freed, until the prediction can change.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from formalxai.data.similarity import Neighbourhood
from formalxai.data.tables import Table
from formalxai.runtime.arrays import Array, IntMatrix, Ints, WordMatrix, Words
from formalxai.runtime.bitsets import by_feature, first_unhit, hitting_prefix, minimal
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline

_LEVELS_IN_ALL = 1000  # about as many as the default budget can tell apart
_FEWEST_LEVELS, _MOST_LEVELS = 8, 64  # of a numeric feature that has so many values
_MOST_CATEGORIES = 200
FRONT = 2048  # the smallest sets, which give nearly every known pivot
_MOST_POINTS, _MOST_CELLS = 1 << 16, 1 << 25


@dataclass(frozen=True)
class Levels:
    """Levels are numbered feature by feature, and a *code* counts them from the feature's first."""

    values: Array
    start: Array  # by feature, with one more entry for the end
    differs: Array  # by level, whether it is not similar to the instance

    @classmethod
    def of(cls, values: list[Array], near: Neighbourhood) -> "Levels":
        """From the values of each feature."""
        differences = near.differences(points_of_values(values, near.instance))
        differs = [differences[: len(own), j] for j, own in enumerate(values)]
        return cls(np.concatenate(values), np.cumsum([0, *map(len, values)]), np.concatenate(differs))

    @cached_property
    def counts(self) -> Array:
        return np.diff(self.start)

    def points(self, codes: Array) -> Array:
        return np.asarray(self.values[self.start[:-1] + codes])

    def differences(self, codes: Array) -> Array:
        return np.asarray(self.differs[self.start[:-1] + codes])

    def nearest_codes(self, points: Array, is_ordered: Array) -> Array:
        """The codes of the levels that are nearest to some points. A category without a level gets the instance's."""
        codes = np.empty(points.shape, np.min_scalar_type(self.counts.max()))
        for j, own in enumerate(np.split(self.values, self.start[1:-1])):
            wanted = points[:, j, None]
            with np.errstate(invalid="ignore"):
                distances = np.nan_to_num(np.abs(wanted - own), nan=np.inf)
            if not is_ordered[j]:
                distances[:] = 0
            distances[(wanted == own) | (np.isnan(wanted) & np.isnan(own))] = -1
            codes[:, j] = distances.argmin(axis=1)
        return codes


class DataValues:
    """What the data offers to the levels of every row. A black box is asked about no other values."""

    def __init__(self, data: Table) -> None:
        count = int(np.clip(_LEVELS_IN_ALL // len(data.schema), _FEWEST_LEVELS, _MOST_LEVELS))
        self._distinct, self._spread = [], []
        for j, column in enumerate(data.schema.columns):
            distinct, counts = np.unique(data.values[:, j].astype(float), return_counts=True)
            self._distinct.append(distinct)
            if column.categories is None:
                self._spread.append(_spread_over(distinct, counts, count))
            else:
                self._spread.append(distinct[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]])

    def levels(self, near: Neighbourhood, rows: Array) -> Levels:
        """The levels for an instance, with every value of a few rows among them.

        Code 0 is the instance's own value. Then come those above it, those below it, each from the nearest on, and NaN.
        """
        values = []
        for j, (own, distinct) in enumerate(zip(near.instance, self._distinct, strict=True)):
            similar = distinct[near.holds(j, distinct)] if j in near.operators else distinct[:0]
            offered = np.unique(np.concatenate([self._spread[j], rows[:, j], similar[:1], similar[-1:]]))
            if np.isnan(own):
                values.append(np.append(own, offered[~np.isnan(offered)]))
            else:
                above, below = offered[offered > own], offered[offered < own]
                values.append(np.concatenate([[own], above, below[::-1], offered[np.isnan(offered)]]))
        return Levels.of(values, near)


def _spread_over(distinct: Array, counts: Array, count: int) -> Array:
    """So many of a column's values, with both extremes and any NaN. The root keeps a common value from taking all."""
    is_number = ~np.isnan(distinct)
    if is_number.sum() <= count:
        return distinct
    weights = np.cumsum(np.sqrt(counts[is_number]))
    shares = (1 - np.cos(np.linspace(0, np.pi, count))) / 2  # closer together in the tails, where models are roughest
    chosen = np.searchsorted(weights, np.interp(shares, [0, 1], weights[[0, -1]]))
    return np.append(distinct[chosen], distinct[~is_number])


def points_of_values(values: list[Array], instance: Array) -> Array:
    """Points that hold the values of each feature from the first row on, and the instance's own below them."""
    points = np.tile(instance, (max(map(len, values)), 1))
    for j, own in enumerate(values):
        points[: len(own), j] = own
    return points


class Counterexamples(NamedTuple):
    codes: Array
    predictions: Array
    sets: Array  # the features on which each differs from the instance

    def take(self, which: Array) -> "Counterexamples":
        return Counterexamples(self.codes[which], self.predictions[which], self.sets[which])


class Known(NamedTuple):
    """Some orders, with what is known of each."""

    orders: Array
    n_free: Array  # one more than there are features, where no counterexample is known
    codes: Array  # a point at or near the counterexample that gives it


class Pool:
    """It starts from the data's counterexamples, smallest first, with the codes of the points nearest to them."""

    def __init__(self, data_sets: Array, data_codes: Array) -> None:
        self._front_sets, self._front_codes = data_sets, data_codes
        self._parts: list[Counterexamples] = []
        self._width = data_codes.shape[1]
        self._room = min(_MOST_POINTS, _MOST_CELLS // self._width)
        self._lacking = by_feature(self._front_sets, self._width)

    @property
    def is_empty(self) -> bool:
        return not len(self._front_sets)

    @property
    def has_empty_set(self) -> bool:
        """Then no set of features is sufficient, and no further point can change that."""
        return not self.is_empty and not self._front_sets[0].any()

    @property
    def is_closed(self) -> bool:
        return self._room <= 0 or self.has_empty_set

    def add(self, found: Counterexamples) -> None:
        found = found.take(_distinct(found.sets))
        self._parts.append(found)
        self._room -= len(found.sets)
        sets, codes = np.vstack([found.sets, self._front_sets]), np.vstack([found.codes, self._front_codes])
        smallest = minimal(sets, capped=True)[:FRONT]
        self._front_sets, self._front_codes = sets[smallest], codes[smallest]
        self._lacking = by_feature(self._front_sets, self._width)

    def counterexamples(self) -> Counterexamples | None:
        """All that were added, with one point for each set."""
        if not self._parts:
            return None
        found = Counterexamples(*map(np.concatenate, zip(*self._parts, strict=True)))
        return found.take(_distinct(found.sets))

    def draw(self, count: int, rng: np.random.Generator) -> Known:
        """So many random orders."""
        orders = rng.permuted(np.tile(np.arange(self._width), (count, 1)), axis=1)
        if self.is_empty:
            return Known(orders, np.full(count, self._width + 1), np.zeros(orders.shape, self._front_codes.dtype))
        n_fixed, which = np.empty((2, count), np.int64)
        _last_unhit(self._lacking, orders[:, ::-1].copy(), n_fixed, which, np.empty_like(self._lacking[0]))
        return Known(orders, self._width + 1 - n_fixed, self._front_codes[which])


def _distinct(sets: Array) -> Array:
    """The position of the first of each distinct set."""
    whole_rows = np.ascontiguousarray(sets).view(np.dtype((np.void, 8 * sets.shape[1]))).ravel()
    return np.sort(np.unique(whole_rows, return_index=True)[1])


@compiled
def _last_unhit(lacking: WordMatrix, backward: IntMatrix, n_fixed: Ints, which: Ints, unhit: Words) -> None:
    """Fix each order's features from its end until every set is hit. Give how many, and a set that was hit last."""
    for draw in range(len(backward)):
        n_fixed[draw] = hitting_prefix(lacking, backward[draw], unhit)
        which[draw] = first_unhit(lacking, backward[draw][: n_fixed[draw] - 1], unhit)


class Guide(ABC):
    """It belongs to one row. A poor guide makes a poor sample, but never a false one."""

    levels: Levels
    pool: Pool

    @abstractmethod
    def propose(self, most: int, deadline: Deadline) -> Array | None:
        """The codes of up to so many points that may lower a known n_free, or None once the guide has finished."""

    @abstractmethod
    def learn(self, codes: Array, changed: Array, deadline: Deadline) -> None:
        """Hear which of the last proposals change the prediction."""

    @abstractmethod
    def estimate(self, deadline: Deadline) -> Array | None:
        """How often each feature is the model's pivot in some random orders, or None if the pool is nearly complete."""


def pivot_counts(known: Known, n_free: Array) -> Array:
    """How often each feature is the pivot, by the lower of the known n_free and the guide's."""
    n_free = np.minimum(known.n_free, n_free)
    width = known.orders.shape[1]
    draws = np.flatnonzero((n_free >= 1) & (n_free <= width))
    return np.bincount(known.orders[draws, n_free[draws] - 1], minlength=width)
