"""A request on a tree ensemble as tables: a price for each cell, and what each leaf adds to each goal of a route."""

from typing import Any, NamedTuple

import numpy as np

from formalxai.core.compiled import inline
from formalxai.core.schema import Array
from formalxai.counterfactuals.kernels import inner
from formalxai.models.nodes import directions
from formalxai.models.trees import Gaps
from formalxai.problems.grid import Grid
from formalxai.problems.request import Request
from formalxai.problems.targets import Route

PRICE, CHANGES = 0, 1  # the two things that a point spends, each of which has a limit


class Choices(NamedTuple):
    """The cells. Within one the trees see no difference, so it stands for its value nearest to the instance."""

    start: Array  # by feature, with one more for the end
    special: Array  # by feature
    value: Array
    spends: Array  # (PRICE or CHANGES, cells); the price is infinite outside the request's space


class Forest(NamedTuple):
    """The trees that bear on one route. A point may complete it if its sums of `upper` reach `low`, and is sure to if
    its sums of `lower` reach `high`."""

    roots: Array
    left: Array  # by node, as in the model
    right: Array
    feature: Array
    cut: Array  # the first ordered cell that goes right
    sides_at: Array  # add a special cell of the node's feature to this, to look it up in `sides`
    sides: Array  # whether that cell goes left
    upper: Array  # (nodes, goals)
    lower: Array
    low: Array  # by goal
    high: Array


def choices_of(grid: Grid, request: Request) -> Choices:
    cells, cost = grid.cells, request.cost
    allowed, low, high = cells.ranges(request.space)
    values = np.clip(np.nan_to_num(cost.origin)[cells.feature], low, high)
    for j, listed in request.space.listed.items():
        if cost.origin[j] in listed:  # its cell may hold other listed values
            values[grid.home[j]] = cost.origin[j]
    prices = np.where(allowed, cost.prices(cells.feature, values), np.inf)
    return Choices(cells.start, cells.special, values, np.array([prices, cost.changed(cells.feature, values)]))


def forest_of(grid: Grid, route: Route, gaps: list[Gaps]) -> Forest:
    nodes, bases = grid.model.nodes, np.array([gap.base for gap in gaps])
    return Forest(
        nodes.roots[np.unique(np.concatenate([gap.trees for gap in gaps]))],
        nodes.left,
        nodes.right,
        nodes.feature,
        grid.cells.cut,
        *grid.model.memo.get("sides", lambda: _sides(grid)),
        np.column_stack([gap.upper for gap in gaps]),
        np.column_stack([gap.lower for gap in gaps]),
        np.array([goal.low for goal in route]) - bases,
        np.array([goal.high for goal in route]) - bases,
    )


def _sides(grid: Grid) -> tuple[Array, Array]:
    """A forest's `sides_at` and `sides`, which all requests share."""
    model, cells = grid.model, grid.cells
    sides_at, sides, count = np.zeros(len(cells.cut), np.int64), [], 0
    for j, tests in enumerate(model.tests_by_feature):
        values = cells.low[cells.special[j] : cells.start[j + 1]]
        sides_at[tests] = count + len(values) * np.arange(len(tests)) - cells.special[j]
        sides.append(directions(model.nodes, tests, values).ravel())
        count += len(sides[-1])
    return sides_at, np.concatenate(sides)


@inline
def cell_goes_left(forest: Forest, special: int, node: int, cell: int) -> Any:
    """`special` is the first special cell of the node's feature."""
    return cell < forest.cut[node] if cell < special else forest.sides[forest.sides_at[node] + cell]


@inline
def child(forest: Forest, special: Array, node: int, chosen: Array) -> Any:
    """Where a node sends a point that has one cell of each feature."""
    j = forest.feature[node]
    return forest.left[node] if cell_goes_left(forest, special[j], node, chosen[j]) else forest.right[node]


@inner
def leaf_below(forest: Forest, special: Array, node: int, chosen: Array) -> int:
    while forest.left[node] >= 0:
        node = child(forest, special, node, chosen)
    return node
