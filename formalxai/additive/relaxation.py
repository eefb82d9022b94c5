"""The cheapest point of an additive model, as a multiple-choice knapsack problem over cells.

Each cell is taken to add the most that any of its values does, at the price of its nearest. Under any multipliers
y ≥ 0 of the goals, that gives the Lagrangian bound

    least price ≥ Σ_j min_cells (price − y · terms) + y · needs.

The multipliers come from the *inner* problem, in which a feature takes only the ends of its cells. Its linear
relaxation is solved by `linear/column_generation.py`, and no dividing of cells can raise the bound above its value. So
if that value is high enough, the cells that hold the bound down are *divided*. If not, its solution is a point, or else
a mean of values that may lie above a curve, and the search *cuts* between them.

That is spatial branch and bound on an adaptive grid. It needs no derivative, so it suits a curve without a formula.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from formalxai.additive.cells import MISSING, FeatureCells, cells_of, first_best
from formalxai.data.boxes import Sides
from formalxai.data.domains import LARGEST, Space
from formalxai.linear.column_generation import IN_RANGE, Part, Terms, solve_relaxation
from formalxai.linear.parts import CAP_NOISE
from formalxai.oracles.proof_log import ValueSet
from formalxai.oracles.requests import Request
from formalxai.oracles.targets import Route
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, OutOfWorkError

_FIRST_CUTS = np.outer([-1, 1], 4.0 ** np.arange(-2, 4)).ravel()  # in deviations from the instance
_COARSE = 0.9  # a bound below this share of the inner value
_MOST_PARTS, _MANY_PARTS = 16, 256  # at once: of a cell, and of the features that a solution mixes
_ANY_TOTAL = float(np.finfo(float).max)
_MOST_CELLS, _MOST_CELLS_OF_A_PROOF = 200_000, 40_000
_SOLVING, _DIVIDING, _ASKING = 1_000, 1_000, 5_000  # microseconds


class Node(NamedTuple):
    """By feature, the range in which its cells lie. Cells are only ever divided, so none comes to straddle an end."""

    low: Array
    high: Array

    def apart(self, feature: int, last: float) -> tuple["Node", "Node"]:
        """The node in which a feature is at most the end of one of its cells, and that in which it is more."""
        is_it = np.arange(len(self.low)) == feature
        above = np.where(is_it, np.nextafter(last, np.inf), self.low)
        return Node(self.low, np.where(is_it, last, self.high)), Node(above, self.high)

    def values(self, feature: int) -> ValueSet:
        low, high = max(float(self.low[feature]), -LARGEST), min(float(self.high[feature]), LARGEST)
        return ValueSet(feature, ((low, high),) if low <= high else (), bool(self.high[feature] == MISSING))


class CellTable(NamedTuple):
    """What the cells add to each *row*: the goals and, last, the cap on the changes, to which a change adds −1."""

    most: Array  # (cells, rows)
    hoped: Array  # (cells, 2, rows), as in `CellGaps`
    sure: Array
    prices: Array  # (cells, 2)
    is_flat: Array

    def take(self, which: Array) -> "CellTable":
        return CellTable(*(own[which] for own in self))


class Solution(NamedTuple):
    """That of the inner problem, which is a mean of some `points`. Its positions hold until cells are divided."""

    value: float  # infinite if there is none. The duals then say which mix of the rows is out of reach
    bound: float
    duals: Array
    points: Array
    among: Array  # the node's cells

    @property
    def care(self) -> float:
        """The multiplier of the cost."""
        return float(self.value < np.inf)

    def calls_for_cells(self, wanted: float) -> bool:
        """Whether finer cells could take the bound above a total, or the cells are too coarse to tell."""
        return self.value > wanted or self.bound < _COARSE * self.value


class CellRelaxation:
    """The cells of a region for one route, which all nodes of a search share."""

    def __init__(self, request: Request, route: Route, region: Space, *, by_knots: bool = False) -> None:
        self._request, self._route, self._by_knots, problem = request, route, by_knots, request.problem
        self._width = width = len(problem.instance)
        self._intercepts = np.array([goal.gap(problem.model.intercept) for goal in route])
        self.needs = self.needs_for(np.array([goal.low for goal in route]))
        self.whole = Node(np.full(width, -np.inf), np.full(width, np.inf))

        cost, cells = request.cost, cells_of(problem, region, self._inward, request.values.gaps)
        self.is_priced = ~cost.jumps & (cost.per_unit > 0) & ~np.isnan(cost.origin)
        deviation = cost.per_jump / np.where(self.is_priced, cost.per_unit, 1)
        firsts = np.where(self.is_priced[:, None], cost.origin[:, None] + np.outer(deviation, _FIRST_CUTS), np.inf)
        cells = cells.cut(firsts[cells.feature], self._inward)
        for j, side in (condition for box in problem.impossible.boxes for condition in box.items()):
            if j not in region.listed and not side.only_missing:
                low, high = np.transpose(side.ranges())
                edges = np.append(low, np.nextafter(high, np.inf))
                cells = cells.cut(np.where((cells.feature == j)[:, None], edges, np.inf), self._inward)
        self.cells, self._table = cells, self._table_of(cells)
        self.is_empty = not np.diff(cells.starts(width)).all()

    def needs_for(self, gaps: Array) -> Array:
        """What the rows must add up to, for the goals' gaps to be at least so large."""
        return np.append(gaps - self._intercepts, -self._request.max_changes - CAP_NOISE)

    def _inward(self, features: Array, low: Array, high: Array) -> tuple[Array, Array]:
        return self._request.values.steps.of(features).inward(low, high)

    def _table_of(self, cells: FeatureCells) -> CellTable:
        model, cost, ends = self._request.problem.model, self._request.cost, cells.ends
        gaps = model.gaps_in(self._route, cells.feature, *ends, by_knots=self._by_knots)
        changes = -1.0 * cost.changed(cells.feature, ends[0])
        hoped, sure = (np.stack([np.column_stack([end, changes]) for end in own], axis=1) for own in gaps[1:3])
        prices = cost.prices(cells.feature, ends).T
        return CellTable(np.column_stack([gaps.most, changes]), hoped, sure, prices, gaps.is_flat)

    def cells_in(self, node: Node) -> Array:
        cells = self.cells
        return np.flatnonzero((cells.low >= node.low[cells.feature]) & (cells.high <= node.high[cells.feature]))

    def _starts(self, among: Array) -> Array:
        return np.searchsorted(self.cells.feature[among], np.arange(self._width + 1))

    # Bounds

    def knapsack(self, among: Array, *, is_inner: bool = False) -> tuple[Terms, Part]:
        """Some cells, or else their ends, as the picks of a linear model. Each has its position for its value."""
        zeros, no_pieces, rows = np.zeros(self._width), np.zeros(0), len(self.needs)
        picks, prices = _ends_of(among) if is_inner else among, self._table.prices[among]
        terms = Terms(
            **dict.fromkeys(("origin", "per_unit", "flat", "size", "start"), zeros),
            scale=zeros + 1,
            bits=np.full(self._width, 64),
            power=1,
            slope=np.zeros((self._width, rows)),
            piece_start=np.zeros(self._width + 1, np.int64),
            piece_low=no_pieces,
            piece_high=no_pieces,
            piece_terms=np.zeros((0, rows)),
            pick_start=self._starts(among) * (1 + is_inner),
            pick_value=picks.astype(float),
            pick_price=prices.ravel() if is_inner else prices.min(axis=1),
            pick_terms=self._table.hoped[among].reshape(-1, rows) if is_inner else self._table.most[among],
            own_pick=np.full(self._width, IN_RANGE),
        )
        return terms, Part(zeros + np.inf, zeros - np.inf, np.ones(len(picks), bool))

    def solve(self, node: Node, deadline: Deadline, raised: Array | float = 0.0) -> Solution:
        deadline.spend(_SOLVING + len(among := self.cells_in(node)))
        found = solve_relaxation(*self.knapsack(among, is_inner=True), self.needs + raised, _ANY_TOTAL)
        used, duals = np.argsort(-found.shares)[: np.count_nonzero(found.shares)], found.duals[:-1].clip(0)
        nets = self._nets(among, duals, float(found.bound < np.inf))
        bound = float(np.minimum.reduceat(nets, self._starts(among)[:-1]).sum() + duals @ self.needs)
        if found.bound == np.inf:
            bound = np.inf if bound > 0 else 0.0
        return Solution(found.bound, bound, duals, _ends_of(among)[found.picks[used]], among)

    def _nets(self, among: Array, duals: Array, care: float = 1.0) -> Array:
        return np.asarray(care * np.minimum(*self._table.prices[among].T) - self._table.most[among] @ duals)

    def narrowed(self, node: Node, duals: Array, most: float) -> Node:
        """The node without the outer cells whose reduced cost takes the bound above `most`, if those are many."""
        among = self.cells_in(node)
        starts, features = self._starts(among), self.cells.feature[among]
        nets = self._nets(among, duals)
        least = np.minimum.reduceat(nets, starts[:-1])
        kept = among[nets - least[features] <= max(most - least.sum() - duals @ self.needs, 0)]
        first, last = kept[self._starts(kept)[:-1]], kept[self._starts(kept)[1:] - 1]
        if (last - first + 1).sum() > 0.75 * len(among):
            return node
        low = np.where(first > among[starts[:-1]], self.cells.low[first], node.low)
        return Node(low, np.where(last < among[starts[1:] - 1], self.cells.high[last], node.high))

    # Points. One is written as 2 · cell + end for each feature.

    def values_at(self, point: Array) -> Array:
        values = np.where(point % 2, self.cells.high[point // 2], self.cells.low[point // 2])
        return np.where(values == MISSING, np.nan, values)

    def point_at(self, values: Array) -> Array | None:
        """The point with these values, if each is the end of a cell."""
        features, ends = self.cells.feature.repeat(2), np.column_stack(self.cells[1:]).ravel()
        is_it = ends == np.nan_to_num(values, nan=MISSING)[features]
        point = first_best(is_it.astype(int), features, 2 * self.cells.starts(self._width))
        return point if is_it[point].all() else None

    def sure_at(self, point: Array) -> Array:
        return np.asarray(self._table.sure[point // 2, point % 2].sum(axis=0))

    def completed(self, starts: Array, among: Array, needs: Array, *, is_sure: bool) -> Iterator[Array]:
        """The values of points that meet some needs, by local search: one feature at a time moves to the cheapest end
        of a cell at which they are met."""
        ends = _ends_of(among)
        every, all_prices = (self._table.sure if is_sure else self._table.hoped), self._table.prices.ravel()
        every = every.reshape(len(all_prices), -1)
        rows, prices, features = np.ascontiguousarray(every[ends].T), all_prices[ends], self.cells.feature[ends // 2]
        for point in starts.copy():
            for _ in range(self._width + 1):
                own = every[point]
                short = needs - own.sum(axis=0)
                fits = (rows >= (own + short).T[:, features]).all(axis=0)
                extra = np.where(fits, prices - all_prices[point][features], np.inf)
                if not extra[best := extra.argmin()] < (np.inf if (short > 0).any() else 0):
                    break
                point[features[best]] = ends[best]
            if (every[point].sum(axis=0) >= needs).all():
                yield self.values_at(point)

    # Refining

    def divide(self, which: Array, deadline: Deadline, counts: Array | int = 8) -> bool:
        """Divide those of some cells in which the model tells values apart. Return whether there were any."""
        n_parts = np.zeros(len(self.cells.low), np.int64)
        n_parts[which] = counts
        if not (is_divided := (n_parts > 1) & ~self._table.is_flat).any():
            return False
        parts = self.cells.take(is_divided).divided(self._inward, n_parts[is_divided])
        if len(self.cells.low) + len(parts.low) > (_MOST_CELLS_OF_A_PROOF if self._by_knots else _MOST_CELLS):
            raise OutOfWorkError("The search has cut the model's curves into too many pieces. Narrow the request.")
        deadline.spend(_DIVIDING + (_ASKING + 100 * len(parts.low) if self._request.problem.model.bends else 0))
        table = CellTable(*map(np.concatenate, zip(self._table.take(~is_divided), self._table_of(parts), strict=True)))
        self.cells, order = self.cells.take(~is_divided).joined(parts)
        self._table = table.take(order)
        return True

    def tighten(self, solution: Solution, wanted: float, deadline: Deadline) -> bool:
        """Divide cells, so that the bound can rise to what is `wanted`, or nearer to the inner value.

        A cell promises more than its better end keeps. It may do so by as much as that end is worse than the best of
        its feature, and by a share of what the bound has to spare. Its promise is taken to shrink with its width.
        """
        table, among, duals = self._table, solution.among, solution.duals
        starts, features = self._starts(among)[:-1], self.cells.feature[among]
        promised = self._nets(among, duals, solution.care)
        kept = np.minimum(*(solution.care * table.prices[among] - table.hoped[among] @ duals).T)
        best = np.minimum.reduceat(kept, starts)
        looseness = best - np.minimum.reduceat(promised, starts)
        spare = best.sum() + duals @ self.needs - solution.care * wanted
        spare = max(0.7 * spare, looseness.sum() / _MOST_PARTS)
        allowed = kept - best[features] + spare / max(1, np.count_nonzero(looseness > spare / self._width))
        with np.errstate(divide="ignore", invalid="ignore"):
            counts = np.nan_to_num(np.ceil((kept - promised) / allowed)).clip(0, _MOST_PARTS)
        # Where a curve is nearly straight, a feature that the solution mixes is as good all along it. A cut costs less.
        is_mixed, added = np.ptp(solution.points, axis=0) > 0, (counts - 1).clip(0)
        if added[is_mixed[features]].sum() > max(_MANY_PARTS, added.sum() / 2):
            return False
        return self.divide(among, deadline, counts)

    def divide_between(self, solution: Solution, deadline: Deadline) -> bool:
        """Where a solution mixes only neighbouring ends, it lacks no more than a value between them."""
        first, last = solution.points.min(axis=0), solution.points.max(axis=0)
        is_mixed = first < last
        cells = np.append((first // 2 + first % 2)[is_mixed], ((last - 1) // 2)[is_mixed])
        return bool((last - first).max() <= 3) and self.divide(cells, deadline)

    def cut_of(self, solution: Solution) -> tuple[int, float] | None:
        """A feature whose cells the solution mixes, and the end of a cell between them. None if it mixes none."""
        points, duals = solution.points, solution.duals
        first, last = points.min(axis=0) // 2, points.max(axis=0) // 2
        if not (first < last).any():
            return None
        spread = np.ptp(self._table.hoped[points // 2, points % 2], axis=0) @ (duals if duals.any() else duals + 1)
        j = int(np.where(first < last, spread, -1).argmax())
        place = (first[j] + last[j]) // 2
        if duals[-1] > 0 or not self.is_priced[j]:  # what counts is whether it changes at all
            stays = np.flatnonzero(self._table.most[first[j] : last[j] + 1, -1] == 0)
            place = min(first[j] + stays[0], last[j] - 1) if len(stays) else place
        return j, float(self.cells.high[place])

    def cut_around(self, node: Node, point: Array, box: Sides | None) -> tuple[int, float] | None:
        """A cut that leaves a point's side fewer cells outside a box around it, or else fewer cells but its own."""
        among = self.cells_in(node)
        for j in range(self._width) if box is None else box:
            own, chosen = among[self.cells.feature[among] == j], point[j] // 2
            is_inside = own == chosen if box is None else box[j].allows(self.cells.take(own).ends[0])
            if len(edges := own[:-1][is_inside[:-1] != is_inside[1:]]):
                return j, float(self.cells.high[edges[np.abs(edges + 0.5 - chosen).argmin()]])
        return None


def _ends_of(cells: Array) -> Array:
    return np.column_stack([2 * cells, 2 * cells + 1]).ravel()
