"""A request on a tree ensemble as tables: a price for each cell, and what each leaf adds to each goal of a route."""

from typing import Any, NamedTuple

import numpy as np

from formalxai.models.decisions import NO_MARGIN, Goal
from formalxai.oracles.requests import Request
from formalxai.oracles.targets import Route, Target
from formalxai.runtime.arrays import Array, Flags, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import inline, inner
from formalxai.runtime.records import record
from formalxai.trees.cells import Grid
from formalxai.trees.ensemble import LeafGaps
from formalxai.trees.nodes import Nodes, depths_of, directions

PRICE, CHANGES = 0, 1  # the two things that a point spends, each of which has a limit


@record
class Choices(NamedTuple):
    """The cells. Within one the trees see no difference, so it stands for its nearest allowed value."""

    start: Ints  # by feature, with one more for the end
    special: Ints  # by feature
    value: Floats
    spends: FloatMatrix  # (PRICE or CHANGES, cells); the price is infinite outside the request's space


@record
class Forest(NamedTuple):
    """The trees that bear on one route. A point may complete it if its sums of `upper` reach `low`, and is sure to if
    its sums of `lower` reach `high`."""

    roots: Ints
    left: Ints  # by node, as in the model
    right: Ints
    feature: Ints
    cut: Ints  # the first ordered cell that goes right
    sides_at: Ints  # add a special cell of the node's feature to this, to look it up in `sides`
    sides: Flags  # whether that cell goes left
    twin: Ints  # the first node of the same tree and depth that has the same test
    upper: FloatMatrix  # (nodes, goals)
    lower: FloatMatrix
    low: Floats  # by goal
    high: Floats
    size: float  # a bound on the summed magnitudes of the leaves of any point that meets a goal
    span: float  # about how far the trees can move a gap
    closes_edges: bool  # a certificate has no step for that, so a search that writes one does without
    is_plain: bool  # every multiplier stays 0


def choices_of(grid: Grid, request: Request) -> Choices:
    cells, cost = grid.cells, request.cost
    allowed, low, high = cells.ranges(request.space)
    near = np.nan_to_num(cost.origin)[cells.feature]
    values = np.clip(near, low, high)
    if request.values.limited.any():
        is_moved = (values != cost.origin[cells.feature]) & ~np.isnan(values)
        moves = np.flatnonzero(allowed & is_moved & request.values.limited[cells.feature])
        values[moves] = request.values.in_cells(cells.feature[moves], low[moves], high[moves], near[moves])
        allowed[moves] = ~np.isnan(values[moves])
    if request.values.is_stepped.any():
        moves = np.flatnonzero(allowed & request.values.is_stepped[cells.feature] & ~np.isnan(values))
        values[moves] = request.values.on_steps(cells.feature[moves], low[moves], high[moves], near[moves])
        allowed[moves] = ~np.isnan(values[moves])
    for j, gaps in request.values.gaps.items():
        for start, end in gaps:
            is_inside = (cells.feature == j) & (start < values) & (values < end)
            values[is_inside] = np.where(values > near, end, start)[is_inside]
            allowed &= ~is_inside | ((low <= values) & (values <= high))
    for j, listed in request.space.listed.items():
        farthest_first = listed[np.argsort(-np.abs(listed - np.nan_to_num(cost.origin[j])), kind="stable")]
        values[cells.locate(j, farthest_first)] = farthest_first  # of several in one cell, the last stays
    prices = np.where(allowed, cost.prices(cells.feature, values), np.inf)
    return Choices(cells.start, cells.special, values, np.array([prices, cost.changed(cells.feature, values)]))


def free_choices(grid: Grid, region: Array) -> Choices:
    """For a search without a budget. Leaving home costs 1, which keeps the point near the instance."""
    cells = grid.cells
    is_away = (np.arange(len(region)) != grid.home[cells.feature]).astype(float)
    return Choices(cells.start, cells.special, cells.low, np.array([np.where(region, is_away, np.inf), is_away]))


class _Leaves(NamedTuple):
    """The part of a forest that does not depend on where the goals lie."""

    roots: Array
    upper: Array
    lower: Array
    bases: Array
    gain: Array  # by goal, the sum of the trees' highest leaves, where those are positive
    span: float


def forest_of(grid: Grid, route: Route, target: Target | None) -> Forest:
    model, nodes = grid.model, grid.model.nodes
    if model.is_exact:
        leaves = _leaves(nodes, [_gaps_of_one_tree(grid, route[0], target)])
    else:
        leaves = model.memo.get(
            ("route", *((goal.plus, goal.minus) for goal in route)),
            lambda: _leaves(nodes, [grid.gaps(goal) for goal in route]),
            size=lambda made: 2 * made.upper.nbytes,
        )
    return _forest(grid, route, leaves)


def forest_for_proof(grid: Grid, gaps: list[LeafGaps], *, is_plain: bool) -> Forest:
    """The forest in which each of these gaps must reach 0, and no point is sure to."""
    route = tuple(Goal(0, NO_MARGIN, 0.0, np.inf) for _ in gaps)
    return _forest(grid, route, _leaves(grid.model.nodes, gaps))._replace(closes_edges=False, is_plain=is_plain)


def _forest(grid: Grid, route: Route, leaves: _Leaves) -> Forest:
    model, nodes = grid.model, grid.model.nodes
    low = np.array([goal.low for goal in route]) - leaves.bases
    high = np.array([goal.high for goal in route]) - leaves.bases
    # Where a goal is met, the leaves that are negative cannot outweigh the goal and those that are positive.
    size = float(2 * (leaves.gain + np.abs(low)).max())
    sides_at, sides = model.memo.get("sides", lambda: _sides(grid))
    return Forest(
        roots=leaves.roots,
        left=nodes.left,
        right=nodes.right,
        feature=nodes.feature,
        cut=grid.cells.cut,
        sides_at=sides_at,
        sides=sides,
        twin=model.memo.get("twins", lambda: _twins(grid)),
        upper=leaves.upper,
        lower=leaves.lower,
        low=low,
        high=high,
        size=size,
        span=leaves.span,
        closes_edges=True,
        is_plain=False,
    )


def _gaps_of_one_tree(grid: Grid, goal: Goal, target: Target | None) -> LeafGaps:
    """A single tree's goal is a leaf that is not similar, so call similar whatever misses the target."""
    if target is None:
        return grid.gaps(goal)
    return grid.model.leaf_gaps(goal, None, lambda outcome, _: not target.holds(np.array([outcome]))[0])


def _leaves(nodes: Nodes, gaps: list[LeafGaps]) -> _Leaves:
    trees = np.unique(np.concatenate([gap.trees for gap in gaps]))
    upper, lower = np.column_stack([gap.upper for gap in gaps]), np.column_stack([gap.lower for gap in gaps])
    of_leaves = np.where(nodes.left[:, None] < 0, upper, np.nan)
    highest, lowest = (extreme.reduceat(of_leaves, nodes.roots)[trees] for extreme in (np.fmax, np.fmin))
    spans = (highest - lowest).max(axis=1)
    typical = np.quantile(spans[spans > 0], 0.5, method="lower") if spans.any() else 1.0
    bases = np.array([gap.base for gap in gaps])
    return _Leaves(nodes.roots[trees], upper, lower, bases, highest.clip(0).sum(axis=0), float(typical * len(trees)))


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


def _twins(grid: Grid) -> Array:
    """A forest's `twin`. In one of CatBoost's symmetric trees, all nodes of a depth are twins."""
    import pandas as pd

    nodes = grid.model.nodes
    kinds = 2 * grid.model.tree_of + (nodes.left < 0)
    for part in (depths_of(nodes), grid.cells.cut, 4 * (nodes.members_at + 1) + 2 * nodes.nan_left + nodes.band_left):
        kinds = pd.factorize(kinds * (part.max() + 1) + part)[0]
    return np.asarray(np.unique(kinds, return_index=True)[1][kinds])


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
