"""Boxes: parts of a `Space` that are a `Space` again, one domain for each feature."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formalxai.core.domains import Space
from formalxai.core.schema import Array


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
