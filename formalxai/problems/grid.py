"""A problem on a tree ensemble, as a choice of one cell for each feature."""

import math

import numpy as np

from formalxai.core.domains import Space
from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.trees import Gaps, TreeEnsemble
from formalxai.problems.cells import cells_of
from formalxai.problems.problem import Problem


class Grid:
    """`allowed[0]` marks the cells of the feature space, `allowed[1]` those open to a fixed feature, and `home` holds
    the instance's own. `model` has a fence for each impossible box, so no goal is met in one."""

    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        self.problem, self.model = problem, problem.impossible.fenced(problem.model, problem.prediction)
        self.cells = cells_of(self.model)
        self._free, self._fixed = self.cells.ranges(problem.free), self.cells.ranges(problem.fixed)
        self.allowed = np.array([self._free[0], self._fixed[0]])
        self.home = self.locate(problem.instance)

    def locate(self, point: Array) -> Array:
        return self.cells.locate(np.arange(len(point)), point)

    def gaps(self, goal: Goal) -> Gaps:
        return self.model.leaf_gaps(goal, self.problem.prediction, self.problem.similarity.prediction)

    def cells_when(self, fixed: Array) -> Array:
        """The region, as a mark for each cell, that is left once these features are fixed."""
        return np.asarray(np.where(fixed[self.cells.feature], self.allowed[1], self.allowed[0]))

    def cells_in(self, region: Space) -> Array:
        """The cells of the feature space that hold a point of a region."""
        return np.asarray(self.cells.ranges(region)[0] & self.allowed[0])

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
            low = np.where(self.allowed[1], self._fixed[1], self._free[1])
            high = np.where(self.allowed[1], self._fixed[2], self._free[2])
            outside = chosen != self.home
        for j in np.flatnonzero(outside).tolist():
            point[j] = plain_number(float(low[chosen[j]]), float(high[chosen[j]]), float(point[j]))
        return self.problem.schema.rounded(point)  # a range ends at floats of its column, so this stays inside


def plain_number(low: float, high: float, near: float) -> float:
    """A number of few digits from `low` to `high`, at the end that is closer to `near`."""
    if not low < high:
        return low
    near = 0.0 if math.isnan(near) else near
    edge, rounding = (low, math.ceil) if near <= low else (high, math.floor) if near >= high else (near, round)
    coarsest = 1 - math.floor(math.log10(max(abs(edge), abs(near), 1e-6)))
    for digits in range(min(coarsest, 0) if near.is_integer() else coarsest, coarsest + 16):
        if low <= (number := round(rounding(edge * 10.0**digits) / 10.0**digits, digits)) <= high:
            return number
    return edge
