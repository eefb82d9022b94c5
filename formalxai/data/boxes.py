"""Boxes: parts of a `Space` that are a `Space` again, one domain for each feature."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from formalxai.data.domains import Space
from formalxai.runtime.arrays import Array


class Side(NamedTuple):
    """What a box allows of one feature, in codes: the `values` if there are any, else the range, and perhaps NaN."""

    low: float
    high: float
    missing: bool
    values: Array | None = None

    @property
    def only_missing(self) -> bool:
        return self.low > self.high if self.values is None else len(self.values) == 0

    def allows(self, codes: Array) -> Array:
        present = (codes >= self.low) & (codes <= self.high) if self.values is None else np.isin(codes, self.values)
        return np.asarray(present | (np.isnan(codes) & self.missing))

    def contains(self, other: "Side") -> bool:
        if other.missing and not self.missing:
            return False
        if other.only_missing:
            return True
        if other.values is not None:
            return bool(self.allows(other.values).all())
        return self.low <= other.low and other.high <= self.high

    def ranges(self) -> list[tuple[float, float]]:
        """The numbers that it allows, as closed ranges in increasing order."""
        if self.values is not None:
            return [(value, value) for value in self.values.tolist()]
        return [] if self.only_missing else [(self.low, self.high)]

    def gaps(self) -> list[tuple[float, float]]:
        """The same for all other floats."""
        lows = [-math.inf, *(math.nextafter(high, math.inf) for _, high in self.ranges())]
        highs = [*(math.nextafter(low, -math.inf) for low, _ in self.ranges()), math.inf]
        return list(zip(lows, highs, strict=True))


Sides: TypeAlias = Mapping[int, Side]  # a box by the features of which it says anything


def side_of(box: Space, feature: int) -> Side:
    return Side(float(box.low[feature]), float(box.high[feature]), bool(box.missing[feature]), box.listed.get(feature))


def with_side(box: Space, feature: int, side: Side) -> Space:
    low, high, missing = box.low.copy(), box.high.copy(), box.missing.copy()
    low[feature], high[feature], missing[feature] = side.low, side.high, side.missing
    listed = box.listed if side.values is None else {**box.listed, feature: side.values}
    return replace(box, low=low, high=high, missing=missing, listed=listed)


def box_of(point: Array, space: Space) -> Space:
    """The box that holds one point of a space, and no other."""
    nothing = replace(
        space,
        low=np.full(len(point), np.inf),
        high=np.full(len(point), -np.inf),
        missing=np.zeros(len(point), bool),
        listed={feature: np.zeros(0) for feature in space.listed},
    )
    return hull(nothing, point)


def hull(box: Space, points: Array) -> Space:
    """The smallest box that holds this one, and a point or some points."""
    points = np.atleast_2d(points)
    is_missing = np.isnan(points)
    listed = {j: np.union1d(values, points[~is_missing[:, j], j]) for j, values in box.listed.items()}
    low = np.fmin(box.low, np.fmin.reduce(points, initial=np.inf))
    high = np.fmax(box.high, np.fmax.reduce(points, initial=-np.inf))
    return replace(box, low=low, high=high, missing=box.missing | is_missing.any(axis=0), listed=listed)


def allowed_values(box: Space, points: Array) -> Array:
    """For each point and feature, whether the box allows that value."""
    allowed = (points >= box.low) & (points <= box.high)
    if box.integer.any():
        allowed &= ~box.integer | (points == np.floor(points))
    for feature, values in box.listed.items():
        allowed[:, feature] = np.isin(points[:, feature], values)
    return np.asarray(allowed | (np.isnan(points) & box.missing))


def inside(box: Space, points: Array) -> Array:
    """For each point, whether it lies in the box."""
    return np.asarray(allowed_values(box, points).all(axis=1))


def narrowed_features(box: Space, space: Space) -> list[int]:
    """The features of which the box allows less than the space does."""
    return [j for j in range(len(box.low)) if not side_of(box, j).contains(side_of(space, j))]


def pieces_outside(region: Space, box: Sides) -> list[Space]:
    """Disjoint regions, none of them empty, that hold just the points of a region which are not in a box."""
    if not box:
        return []
    (feature, barred), *rest = box.items()
    outside, inside = sides_apart(region, feature, barred)
    pieces = [with_side(region, feature, side) for side in outside]
    for side in inside:
        pieces += pieces_outside(with_side(region, feature, side), dict(rest))
    return pieces


def sides_apart(region: Space, feature: int, barred: Side) -> tuple[list[Side], list[Side]]:
    """A region's side in parts: those outside the `barred` one, and those inside it."""
    own = side_of(region, feature)
    if own.values is not None:
        is_barred = barred.allows(own.values)
        outside = [own._replace(values=own.values[~is_barred], missing=False)]
        inside = [own._replace(values=own.values[is_barred], missing=False)]
    else:
        outside, inside = (_clipped(region, feature, ranges) for ranges in (barred.gaps(), barred.ranges()))
    outside, inside = ([side for side in sides if not side.only_missing] for sides in (outside, inside))
    if own.missing:
        no_values = None if own.values is None else np.zeros(0)
        (inside if barred.missing else outside).append(Side(math.inf, -math.inf, True, no_values))
    return outside, inside


def _clipped(region: Space, feature: int, ranges: list[tuple[float, float]]) -> list[Side]:
    """The part of each range that a feature can take in a region."""
    lows, highs = np.reshape(ranges, (-1, 2)).T
    lows, highs = np.maximum(lows, region.low[feature]), np.minimum(highs, region.high[feature])
    lows, highs = region.inward(np.full(len(ranges), feature), lows, highs)
    return [Side(low, high, False) for low, high in zip(lows.tolist(), highs.tolist(), strict=True)]


def pinned(space: Space, features: Array, point: Array) -> Space:
    """The space in which the marked features have just the values of a point."""
    absent = np.isnan(point)
    listed = {j: point[j : j + 1][~absent[j : j + 1]] if features[j] else values for j, values in space.listed.items()}
    return replace(
        space,
        low=np.where(features, np.where(absent, np.inf, point), space.low),
        high=np.where(features, np.where(absent, -np.inf, point), space.high),
        missing=np.where(features, absent, space.missing),
        listed=listed,
    )


def with_each(points: Array, feature: int, values: Array) -> Array:
    """Each point in turn, with one feature at each of some values."""
    varied = points.repeat(len(values), axis=0)
    varied[:, feature] = np.tile(values, len(points))
    return varied
