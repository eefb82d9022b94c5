"""One box of the search with the Lagrangian bound: the cells, and the edges of the trees, that are still open.

An *edge* leads from a split to one of its children, and is known by that child. Cells and edges are closed as the
search goes down, and opened again from a trail as it comes back.
"""

from typing import Any, NamedTuple

import numpy as np

from formalxai.runtime.arrays import Array, Flags, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import inline, inner
from formalxai.runtime.records import record
from formalxai.trees.budget_tables import CHANGES, PRICE, Choices, Forest, cell_goes_left

SPLITS, TESTS, OPTIONS = range(3)  # positions in `RestrictedEnsemble.counts`
SPLIT, CLOSED = -1, -2  # in place of a leaf


@record
class Box(NamedTuple):
    """What is open, and what follows from that."""

    is_open: Flags  # by cell and then, after all cells, by edge
    trail: Ints  # what has been closed, in order
    length: Ints  # one number: that of the trail
    cheapest: Ints  # by feature, its cheapest open cell
    room: Floats  # how much of each limit those cells leave
    extra_up_to: Floats  # by ordered cell, the least extra price of the open cells up to it
    extra_from: Floats


def new_box(forest: Forest, choices: Choices) -> Box:
    cells, nodes = len(choices.value), len(forest.cut)
    return Box(
        np.append(np.isfinite(choices.spends[PRICE]), np.ones(nodes, bool)),
        np.empty(cells + nodes, np.int64),
        np.zeros(1, np.int64),
        np.empty(len(choices.special), np.int64),
        np.empty(2),
        np.empty(cells),
        np.empty(cells),
    )


@inline
def close(box: Box, item: int) -> None:
    if box.is_open[item]:
        box.is_open[item] = False
        box.trail[box.length[0]] = item
        box.length[0] += 1


@inline
def reopen(box: Box, mark: int) -> None:
    """Undo all that was closed since the trail had this length."""
    for k in range(mark, box.length[0]):
        box.is_open[box.trail[k]] = True
    box.length[0] = mark


@inner
def close_other_side(forest: Forest, choices: Choices, box: Box, node: int, left: bool) -> None:
    """Close the cells that go the other way at a node."""
    j = forest.feature[node]
    for cell in range(choices.start[j], choices.start[j + 1]):
        if box.is_open[cell] and cell_goes_left(forest, choices.special[j], node, cell) != left:
            close(box, cell)


@inner
def afford(choices: Choices, box: Box, limits: Array) -> bool:
    """Find the cheapest point, and close the cells that the limits leave no room for. False if nothing is left."""
    prices, changes = choices.spends[PRICE], choices.spends[CHANGES]
    box.room[PRICE], box.room[CHANGES] = limits[PRICE], limits[CHANGES]
    for j in range(len(box.cheapest)):
        best = -1
        for cell in range(choices.start[j], choices.start[j + 1]):
            if box.is_open[cell] and (best < 0 or prices[cell] < prices[best] or changes[cell] == 0):
                best = cell
        if best < 0:
            return False
        box.cheapest[j] = best
        box.room[PRICE] -= prices[best]
        box.room[CHANGES] -= changes[best]
    if box.room[PRICE] < 0 or box.room[CHANGES] < 0:
        return False
    for j, best in enumerate(box.cheapest):
        for cell in range(choices.start[j], choices.start[j + 1]):
            if prices[cell] - prices[best] > box.room[PRICE] or changes[cell] - changes[best] > box.room[CHANGES]:
                close(box, cell)
        up_to = onward = np.inf
        for cell in range(choices.start[j], choices.special[j]):
            mirrored = choices.start[j] + choices.special[j] - 1 - cell
            if box.is_open[cell]:
                up_to = min(up_to, prices[cell] - prices[best])
            if box.is_open[mirrored]:
                onward = min(onward, prices[mirrored] - prices[best])
            box.extra_up_to[cell], box.extra_from[mirrored] = up_to, onward
    return True


@record
class RestrictedEnsemble(NamedTuple):
    """The splits that can still go either way, parents first. Splits that are twins share one *test*. An *option* is a
    run of open cells that no test tells apart.

    Edges are numbered afresh: first one into each tree, and then a left and a right one for each split.
    """

    counts: Ints
    edge_node: Ints  # the child that the edge leads to in the model
    edge_leaf: Ints  # the leaf that it ends in; or SPLIT; or CLOSED
    edge_split: Ints  # the split that it ends in
    edge_tree: Ints
    edge_spends: (
        FloatMatrix  # (edges, PRICE or CHANGES): what the path to it spends at least, beyond the cheapest cells
    )
    edge_extra: FloatMatrix  # the same shape: what its own test takes
    best_leaves: FloatMatrix  # (trees, goals)
    split_edge: Ints  # the edge that leads into the split
    split_test: Ints
    test_node: Ints
    test_feature: Ints
    test_cut: Ints  # the first ordered option that goes right
    test_of: Ints  # by node, if that is a `test_node`
    option_start: Ints  # by feature, with one more for the end
    option_special: Ints  # by feature
    option_cell: Ints  # its cheapest cell
    option_spends: FloatMatrix  # (PRICE or CHANGES, options), beyond the feature's cheapest cell
    option_of: Ints  # by open cell
    is_cut: Flags  # by cell


def new_restricted_ensemble(forest: Forest, choices: Choices) -> RestrictedEnsemble:
    cells, nodes, features = len(choices.value), len(forest.cut), len(choices.special)

    def numbers(count: int) -> Array:
        return np.empty(count, np.int64)

    return RestrictedEnsemble(
        counts=numbers(3),
        edge_node=numbers(nodes),
        edge_leaf=numbers(nodes),
        edge_split=numbers(nodes),
        edge_tree=numbers(nodes),
        edge_spends=np.empty((nodes, 2)),
        edge_extra=np.empty((nodes, 2)),
        best_leaves=np.empty((len(forest.roots), len(forest.low))),
        split_edge=numbers(nodes // 2),
        split_test=numbers(nodes // 2),
        test_node=numbers(nodes // 2),
        test_feature=numbers(nodes // 2),
        test_cut=numbers(nodes // 2),
        test_of=np.zeros(nodes, np.int64),
        option_start=numbers(features + 1),
        option_special=numbers(features),
        option_cell=numbers(cells),
        option_spends=np.empty((2, cells)),
        option_of=numbers(cells),
        is_cut=np.zeros(cells, bool),
    )


@inline
def _extra_prices(forest: Forest, choices: Choices, box: Box, node: int) -> tuple[float, float]:
    """The least extra price of going left at a node, and of going right. It is infinite where no open cell does."""
    j, cut, prices = forest.feature[node], forest.cut[node], choices.spends[PRICE]
    left = box.extra_up_to[cut - 1] if cut > choices.start[j] else np.inf
    right = box.extra_from[cut] if cut < choices.special[j] else np.inf
    for cell in range(choices.special[j], choices.start[j + 1]):
        if box.is_open[cell]:
            if cell_goes_left(forest, choices.special[j], node, cell):
                left = min(left, prices[cell] - prices[box.cheapest[j]])
            else:
                right = min(right, prices[cell] - prices[box.cheapest[j]])
    return left, right


@inner
def restrict_ensemble(forest: Forest, choices: Choices, box: Box, restricted: RestrictedEnsemble) -> bool:
    """List the splits that are left. False if even the best leaf of every tree falls short of some goal."""
    trees, first_edge = len(forest.roots), len(choices.value)
    for tree in range(trees):
        restricted.edge_node[tree], restricted.edge_tree[tree] = forest.roots[tree], tree
        restricted.edge_leaf[tree] = SPLIT
        restricted.edge_spends[tree, PRICE] = restricted.edge_spends[tree, CHANGES] = 0.0
        for goal in range(len(forest.low)):
            restricted.best_leaves[tree, goal] = -np.inf
    edge = splits = restricted.counts[TESTS] = 0
    while edge < trees + 2 * splits:
        node, left, right = restricted.edge_node[edge], 0.0, 0.0
        is_open = restricted.edge_leaf[edge] != CLOSED and box.is_open[first_edge + node]
        while is_open and forest.left[node] >= 0:
            left, right = _extra_prices(forest, choices, box, node)
            if left < np.inf and right < np.inf:
                break
            node = forest.left[node] if left < np.inf else forest.right[node]
            is_open = box.is_open[first_edge + node]
        if not is_open:
            restricted.edge_leaf[edge] = CLOSED
        elif forest.left[node] < 0:
            restricted.edge_leaf[edge], tree = node, restricted.edge_tree[edge]
            for goal in range(len(forest.low)):
                restricted.best_leaves[tree, goal] = max(restricted.best_leaves[tree, goal], forest.upper[node, goal])
        else:
            j = forest.feature[node]
            restricted.edge_split[edge], restricted.split_edge[splits] = splits, edge
            restricted.split_test[splits] = _test_of(restricted, forest.twin[node], j)
            is_home = choices.spends[CHANGES, box.cheapest[j]] == 0
            stays_left = cell_goes_left(forest, choices.special[j], node, box.cheapest[j])
            to_left = trees + 2 * splits
            _add_edge(forest, box, restricted, to_left, forest.left[node], left, is_home and not stays_left)
            _add_edge(forest, box, restricted, to_left + 1, forest.right[node], right, is_home and stays_left)
            splits += 1
        edge += 1
    restricted.counts[SPLITS] = splits
    for goal in range(len(forest.low)):
        bound = 0.0
        for tree in range(trees):
            bound += restricted.best_leaves[tree, goal]
        if bound < forest.low[goal]:
            return False
    return True


@inline
def _test_of(restricted: RestrictedEnsemble, node: int, feature: int) -> Any:
    """The number of a node's test, which is listed if it is new. What earlier boxes left in `test_of` does no harm."""
    count = restricted.counts[TESTS]
    if restricted.test_of[node] >= count or restricted.test_node[restricted.test_of[node]] != node:
        restricted.test_node[count], restricted.test_feature[count] = node, feature
        restricted.test_of[node], restricted.counts[TESTS] = count, count + 1
    return restricted.test_of[node]


@inline
def _add_edge(
    forest: Forest, box: Box, restricted: RestrictedEnsemble, edge: int, child: int, price: float, is_change: bool
) -> None:
    """An edge is closed if its path spends too much. On each feature a path pays for its most demanding test."""
    trees = len(restricted.best_leaves)
    split = (edge - trees) >> 1
    feature = restricted.test_feature[restricted.split_test[split]]
    parent = above = restricted.split_edge[split]
    more_price, more_changes = price, 1.0 if is_change else 0.0
    restricted.edge_extra[edge, PRICE], restricted.edge_extra[edge, CHANGES] = more_price, more_changes
    while above >= trees and more_price + more_changes > 0:
        if restricted.test_feature[restricted.split_test[(above - trees) >> 1]] == feature:
            more_price = min(more_price, max(0.0, price - restricted.edge_extra[above, PRICE]))
            more_changes = min(more_changes, 1.0 - restricted.edge_extra[above, CHANGES])
        above = restricted.split_edge[(above - trees) >> 1]
    spent_price = restricted.edge_spends[parent, PRICE] + more_price
    spent_changes = restricted.edge_spends[parent, CHANGES] + more_changes
    restricted.edge_spends[edge, PRICE], restricted.edge_spends[edge, CHANGES] = spent_price, spent_changes
    restricted.edge_node[edge], restricted.edge_tree[edge] = child, restricted.edge_tree[parent]
    is_too_dear = spent_price > box.room[PRICE] or spent_changes > box.room[CHANGES]
    restricted.edge_leaf[edge] = CLOSED if is_too_dear and forest.closes_edges else SPLIT


@inner
def list_options(forest: Forest, choices: Choices, box: Box, restricted: RestrictedEnsemble) -> None:
    """Merge the open cells that no test that is left tells apart, and say where the tests send the options."""
    prices, changes, count = choices.spends[PRICE], choices.spends[CHANGES], 0
    for node in restricted.test_node[: restricted.counts[TESTS]]:
        restricted.is_cut[forest.cut[node]] = True
    for j, cheapest in enumerate(box.cheapest):
        restricted.option_start[j], is_new = count, True
        for cell in range(choices.start[j], choices.start[j + 1]):
            if cell == choices.special[j]:
                restricted.option_special[j] = count
            is_new |= restricted.is_cut[cell] or cell >= choices.special[j]
            restricted.is_cut[cell], restricted.option_of[cell] = False, count if is_new else count - 1
            if not box.is_open[cell]:
                continue
            count += is_new
            if is_new or cell == cheapest or prices[cell] < prices[restricted.option_cell[count - 1]]:
                restricted.option_cell[count - 1] = cell
                restricted.option_spends[PRICE, count - 1] = prices[cell] - prices[cheapest]
                restricted.option_spends[CHANGES, count - 1] = changes[cell] - changes[cheapest]
            is_new = False
    restricted.option_start[len(box.cheapest)] = restricted.counts[OPTIONS] = count
    for test in range(restricted.counts[TESTS]):
        restricted.test_cut[test] = restricted.option_of[forest.cut[restricted.test_node[test]]]


@inline
def option_goes_left(forest: Forest, restricted: RestrictedEnsemble, test: int, option: int) -> Any:
    if option < restricted.option_special[restricted.test_feature[test]]:
        return option < restricted.test_cut[test]
    return forest.sides[forest.sides_at[restricted.test_node[test]] + restricted.option_cell[option]]
