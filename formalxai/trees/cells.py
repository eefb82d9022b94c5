"""Each feature's values, grouped into the cells that no tree of an ensemble tells apart."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formalxai.data.domains import LARGEST, Space
from formalxai.models.decisions import Goal
from formalxai.oracles.close_calls import CloseCall
from formalxai.oracles.engine import ModelOracle
from formalxai.oracles.problem import Problem
from formalxai.oracles.query import Search, drive
from formalxai.runtime.arrays import Array, Floats, Int32s, Ints
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline
from formalxai.trees.ensemble import LeafGaps, TreeEnsemble
from formalxai.trees.penalty_trees import with_penalty_trees

_MOST_DECIMALS = 8


class Ranges(NamedTuple):
    """By cell, whether it holds a value of some space, and a least and a greatest such value."""

    allowed: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Cells:
    """Cells are numbered feature by feature.

    A feature's ordered cells come first: closed ranges of floats, which a threshold divides into a left and a right
    run. Its special cells follow: the band that counts as missing, or the categories; and last of all NaN.
    """

    start: Array  # by feature, with one more entry for the end
    special: Array  # by feature, its first special cell
    feature: Array
    low: Array
    high: Array
    cut: Array  # by node, the first ordered cell that goes right

    def locate(self, features: Array | int, values: Array) -> Array:
        """The cells of some values, each of its own feature or all of one."""
        owners = np.full(len(values), features) if isinstance(features, int) else features
        cells = np.empty(len(values), np.int32)
        _locate(self.start, self.special, self.low, self.high, owners, np.array(values, float), cells)
        return cells

    def ranges(self, space: Space) -> Ranges:
        low, high = np.maximum(self.low, space.low[self.feature]), np.minimum(self.high, space.high[self.feature])
        low, high = space.inward(self.feature, low, high)
        allowed = low <= high
        for feature, values in space.listed.items():
            cells, first = np.unique(self.locate(feature, values), return_index=True)
            allowed[self.start[feature] : self.start[feature + 1] - 1] = False
            allowed[cells], low[cells], high[cells] = True, values[first], values[first]
        allowed[self.start[1:] - 1] = space.missing
        return Ranges(allowed, low, high)


def cells_of(model: TreeEnsemble) -> Cells:
    return model.table("cells", lambda: _partition(model))


def _partition(model: TreeEnsemble) -> Cells:
    nodes, cut = model.nodes, np.zeros(len(model.values), np.int64)
    start, special, lows, highs = [0], [], [], []
    for feature, tests in enumerate(model.tests_by_feature):
        band_low, band_high = nodes.band[feature]
        if count := nodes.n_categories[feature]:
            low = high = np.zeros(0)
            extra_low = extra_high = list(range(count))
        else:
            # An ordered cell ends at each threshold, and just before the band. None ends inside the band.
            high = np.append(nodes.threshold[tests], [np.nextafter(band_low, -np.inf), LARGEST])
            high = np.unique(high[(np.abs(high) <= LARGEST) & ~((high >= band_low) & (high <= band_high))])
            low = np.append(-LARGEST, np.nextafter(high[:-1], np.inf))
            low[low == band_low] = np.nextafter(band_high, np.inf)
            extra_low, extra_high = ([], []) if np.isnan(band_low) else ([band_low], [band_high])
        cut[tests] = start[-1] + np.searchsorted(high, nodes.threshold[tests], side="right")
        special.append(start[-1] + len(high))
        lows.append(np.concatenate([low, extra_low, [np.nan]]))
        highs.append(np.concatenate([high, extra_high, [np.nan]]))
        start.append(start[-1] + len(lows[-1]))
    owner = np.repeat(np.arange(len(special)), np.diff(start))
    return Cells(
        start=np.array(start),
        special=np.array(special),
        feature=owner,
        low=np.concatenate(lows),
        high=np.concatenate(highs),
        cut=cut,
    )


@compiled
def _locate(
    start: Ints, special: Ints, low: Floats, high: Floats, features: Ints, values: Floats, cells: Int32s
) -> None:
    for k in range(len(values)):
        j, value = features[k], values[k]
        if value != value:
            cells[k] = start[j + 1] - 1
        elif start[j] == special[j]:
            cells[k] = min(start[j] + int(value), start[j + 1] - 2)
        elif low[special[j]] <= value <= high[special[j]]:
            cells[k] = special[j]
        else:  # bisect for the first ordered cell that does not end below the value
            first, stop = start[j], special[j]
            while first < stop:
                middle = (first + stop) // 2
                first, stop = (middle + 1, stop) if high[middle] < value else (first, middle)
            cells[k] = first


class Allowed(NamedTuple):
    """By cell, whether its feature may take it."""

    if_free: Array  # the cells of the feature space
    if_fixed: Array


class Grid:
    """`home` holds the instance's cells. `model` has a penalty tree for each impossible box, where no goal is met."""

    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        self.problem = problem
        self.model = with_penalty_trees(problem)
        self.cells = cells_of(self.model)
        self._free, self._fixed = self.cells.ranges(problem.free), self.cells.ranges(problem.fixed)
        self.allowed = Allowed(self._free.allowed, self._fixed.allowed)
        self.home = self.locate(problem.instance)

    def locate(self, point: Array) -> Array:
        return self.cells.locate(np.arange(len(point)), point)

    def gaps(self, goal: Goal) -> LeafGaps:
        return self.model.leaf_gaps(goal, self.problem.prediction, self.problem.similarity.prediction)

    def cells_when(self, fixed: Array) -> Array:
        """The region, as a mark for each cell, that is left once these features are fixed."""
        return np.asarray(np.where(fixed[self.cells.feature], self.allowed.if_fixed, self.allowed.if_free))

    def cells_in(self, region: Space) -> Array:
        """The cells of the feature space that hold a point of a region."""
        return np.asarray(self.cells.ranges(region).allowed & self.allowed.if_free)

    def plain_values(self) -> Array:
        """By cell, a number of few decimals. It is similar to the instance's wherever the cell allows that."""
        is_open, low, high = np.where(self.allowed.if_fixed, self._fixed, self._free)
        numbers = low
        with np.errstate(invalid="ignore"):
            for decimals in range(_MOST_DECIMALS, -1, -1):
                rounded = np.round(low / 2 + high / 2, decimals)
                numbers = np.where((low <= rounded) & (rounded <= high), rounded, numbers)
        return np.where(is_open, numbers, self.problem.instance[self.cells.feature])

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

    def decide(self, search: Search, deadline: Deadline, *, stops_at_doubt: bool = False) -> Array | None:
        """Drive a search that yields cells in place of points, and give the cells of the first solution."""
        return drive(search, self._confirmed, deadline, stops_at_doubt=stops_at_doubt).decided()

    def _confirmed(self, call: CloseCall) -> Array | None:
        point = self.problem.check.confirmed(call._replace(points=self.point(call.points[0])[None]))
        return None if point is None else np.asarray(call.points[0])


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


def value_in_each_cell(model: TreeEnsemble, feature: int, space: Space, seen: Array) -> Array:
    """For each cell in a number's range, a value that was `seen`, or else a plain one. `seen` rises within it."""
    cells = cells_of(model)
    allowed, low, high = cells.ranges(space)
    known, first = np.unique(cells.locate(feature, seen), return_index=True)
    others = np.setdiff1d(np.flatnonzero(allowed & (cells.feature == feature) & ~np.isnan(cells.low)), known)
    numbers = np.array([plain_number(own, other, own) for own, other in zip(low[others], high[others], strict=True)])
    numbers = space.inward(np.full(len(others), feature), numbers, numbers)[0]
    return np.union1d(seen[first], numbers)


class GridOracle(ModelOracle[TreeEnsemble]):
    """An oracle for trees, for which a region is a set of cells, and a counterexample is one cell of each feature."""

    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        super().__init__(problem)
        self.grid = Grid(problem)

    @abstractmethod
    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        """The cells of a counterexample among those that are marked. Every feature has some."""

    @abstractmethod
    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        """The same among `grid.cells_when(fixed)`, which is asked so often that it has a quicker way."""

    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        chosen = self.find_cells_in(self.grid.cells_in(region), deadline)
        return None if chosen is None else self.grid.point(chosen, region)

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        chosen = self.find_cells(fixed, deadline, None)
        return None if chosen is None else self.grid.point(chosen)

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        chosen = self.find_cells(fixed, deadline, order)
        return None if chosen is None else ~self.grid.allowed.if_fixed[chosen]

    def candidates(self) -> Array:
        is_tested = np.array([len(tests) > 0 for tests in self.grid.model.tests_by_feature])
        free, fixed = self.grid.allowed
        can_move = np.logical_or.reduceat(free & ~fixed, self.grid.cells.start[:-1])
        return np.asarray(is_tested & can_move)
