"""A problem on a tree ensemble, as a choice of one cell for each feature."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from formalxai.core.domains import Space
from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.trees import Gaps, TreeEnsemble
from formalxai.problems.cells import cells_of
from formalxai.problems.problem import Problem


class Allowed(NamedTuple):
    """By cell, whether its feature may take it."""

    if_free: Array  # the cells of the feature space
    if_fixed: Array


class Grid:
    """`home` holds the instance's cells. `model` has a fence for each impossible box, so no goal is met in one."""

    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        self.problem = problem
        self.model = problem.impossible.fenced(problem.model, problem.prediction)
        self.cells = cells_of(self.model)
        self._free, self._fixed = self.cells.ranges(problem.free), self.cells.ranges(problem.fixed)
        self.allowed = Allowed(self._free.allowed, self._fixed.allowed)
        self.home = self.locate(problem.instance)

    def locate(self, point: Array) -> Array:
        return self.cells.locate(np.arange(len(point)), point)

    def gaps(self, goal: Goal) -> Gaps:
        return self.model.leaf_gaps(goal, self.problem.prediction, self.problem.similarity.prediction)

    def cells_when(self, fixed: Array) -> Array:
        """The region, as a mark for each cell, that is left once these features are fixed."""
        return np.asarray(np.where(fixed[self.cells.feature], self.allowed.if_fixed, self.allowed.if_free))

    def cells_in(self, region: Space) -> Array:
        """The cells of the feature space that hold a point of a region."""
        return np.asarray(self.cells.ranges(region).allowed & self.allowed.if_free)

    def point(self, chosen: Array, region: Space | None = None) -> Array:
        """A point in these cells: the instance's values where they fit, and plain numbers near them elsewhere.

        It lies in `region` or, without one, is similar to the instance in every feature whose cell allows that.
        """
        point = self.problem.instance.copy()
        if region is not None:
            _, low, high = self.cells.ranges(region)
            outside = (chosen != self.home) | (point < low[chosen]) | (point > high[chosen])
            for j, values in region.listed.items():
                outside[j] |= point[j] not in values
        else:
            low = np.where(self.allowed.if_fixed, self._fixed.low, self._free.low)
            high = np.where(self.allowed.if_fixed, self._fixed.high, self._free.high)
            outside = chosen != self.home
        for j in np.flatnonzero(outside).tolist():
            point[j] = plain_number(float(low[chosen[j]]), float(high[chosen[j]]), float(point[j]))
        return self.problem.schema.rounded(point)  # a range ends at floats of its column, so this stays inside


def plain_number(low: float, high: float, near: float) -> float:
    """A number of few digits from `low` to `high`, at the end that is closer to `near`."""
    if not low < high:
        return low
    near = 0.0 if math.isnan(near) else near
    rounding: Callable[[float], int]
    if near <= low:
        edge, rounding = low, math.ceil
    elif near >= high:
        edge, rounding = high, math.floor
    else:
        edge, rounding = near, round
    # Start with two significant digits, or with none after the point near a whole number, and add one at a time.
    coarsest = 1 - math.floor(math.log10(max(abs(edge), abs(near), 1e-6)))
    for digits in range(min(coarsest, 0) if near.is_integer() else coarsest, coarsest + 16):
        if low <= (number := round(rounding(edge * 10.0**digits) / 10.0**digits, digits)) <= high:
            return number
    return edge
