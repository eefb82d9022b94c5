"""The *remnant*: the small forest that is left of the model inside a box, in flat arrays that are quick to sweep."""

from typing import Any, NamedTuple

import numpy as np

from formalxai.core.compiled import inline, inner
from formalxai.core.schema import Array
from formalxai.counterfactuals.boxes import Box
from formalxai.counterfactuals.choices import CHANGES, PRICE, Choices, Forest, cell_goes_left

SPLITS, TESTS, OPTIONS = range(3)  # positions in `Remnant.counts`
SPLIT, CLOSED = -1, -2  # in place of a leaf


class Remnant(NamedTuple):
    """The splits that can still go either way, parents first. Splits that are twins share one *test*. An *option* is a
    run of open cells that no test tells apart.

    Edges are numbered afresh: first one into each tree, and then a left and a right one for each split.
    """

    counts: Array
    edge_node: Array  # the child that the edge leads to in the model
    edge_leaf: Array  # the leaf that it ends in; or SPLIT; or CLOSED
    edge_split: Array  # the split that it ends in
    edge_tree: Array
    edge_spends: Array  # (edges, PRICE or CHANGES): what the path to it spends at least, beyond the cheapest cells
    edge_extra: Array  # the same shape: what its own test takes
    best_leaves: Array  # (trees, goals)
    split_edge: Array  # the edge that leads into the split
    split_test: Array
    test_node: Array
    test_feature: Array
    test_cut: Array  # the first ordered option that goes right
    test_of: Array  # by node, if that is a `test_node`
    option_start: Array  # by feature, with one more for the end
    option_special: Array  # by feature
    option_cell: Array  # its cheapest cell
    option_spends: Array  # (PRICE or CHANGES, options), beyond the feature's cheapest cell
    option_of: Array  # by open cell
    is_cut: Array  # by cell


def new_remnant(forest: Forest, choices: Choices) -> Remnant:
    cells, nodes, features = len(choices.value), len(forest.cut), len(choices.special)

    def numbers(count: int) -> Array:
        return np.empty(count, np.int64)

    return Remnant(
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
def prune_forest(forest: Forest, choices: Choices, box: Box, remnant: Remnant) -> bool:
    """List the remnant's splits. False if even the best leaf of every tree falls short of some goal."""
    trees, first_edge = len(forest.roots), len(choices.value)
    for tree in range(trees):
        remnant.edge_node[tree], remnant.edge_tree[tree], remnant.edge_leaf[tree] = forest.roots[tree], tree, SPLIT
        remnant.edge_spends[tree, PRICE] = remnant.edge_spends[tree, CHANGES] = 0.0
        for goal in range(len(forest.low)):
            remnant.best_leaves[tree, goal] = -np.inf
    edge = splits = remnant.counts[TESTS] = 0
    while edge < trees + 2 * splits:
        node, left, right = remnant.edge_node[edge], 0.0, 0.0
        is_open = remnant.edge_leaf[edge] != CLOSED and box.is_open[first_edge + node]
        while is_open and forest.left[node] >= 0:
            left, right = _extra_prices(forest, choices, box, node)
            if left < np.inf and right < np.inf:
                break
            node = forest.left[node] if left < np.inf else forest.right[node]
            is_open = box.is_open[first_edge + node]
        if not is_open:
            remnant.edge_leaf[edge] = CLOSED
        elif forest.left[node] < 0:
            remnant.edge_leaf[edge], tree = node, remnant.edge_tree[edge]
            for goal in range(len(forest.low)):
                remnant.best_leaves[tree, goal] = max(remnant.best_leaves[tree, goal], forest.upper[node, goal])
        else:
            j = forest.feature[node]
            remnant.edge_split[edge], remnant.split_edge[splits] = splits, edge
            remnant.split_test[splits] = _test_of(remnant, forest.twin[node], j)
            is_home = choices.spends[CHANGES, box.cheapest[j]] == 0
            stays_left = cell_goes_left(forest, choices.special[j], node, box.cheapest[j])
            _add_edge(box, remnant, trees + 2 * splits, forest.left[node], left, is_home and not stays_left)
            _add_edge(box, remnant, trees + 2 * splits + 1, forest.right[node], right, is_home and stays_left)
            splits += 1
        edge += 1
    remnant.counts[SPLITS] = splits
    for goal in range(len(forest.low)):
        bound = 0.0
        for tree in range(trees):
            bound += remnant.best_leaves[tree, goal]
        if bound < forest.low[goal]:
            return False
    return True


@inline
def _test_of(remnant: Remnant, node: int, feature: int) -> Any:
    """The number of a node's test, which is listed if it is new. What earlier boxes left in `test_of` does no harm."""
    count = remnant.counts[TESTS]
    if remnant.test_of[node] >= count or remnant.test_node[remnant.test_of[node]] != node:
        remnant.test_node[count], remnant.test_feature[count] = node, feature
        remnant.test_of[node], remnant.counts[TESTS] = count, count + 1
    return remnant.test_of[node]


@inline
def _add_edge(box: Box, remnant: Remnant, edge: int, child: int, price: float, is_change: bool) -> None:
    """An edge is closed if its path spends too much. On each feature a path pays for its most demanding test."""
    trees = len(remnant.best_leaves)
    split = (edge - trees) >> 1
    feature = remnant.test_feature[remnant.split_test[split]]
    parent = above = remnant.split_edge[split]
    more_price, more_changes = price, 1.0 if is_change else 0.0
    remnant.edge_extra[edge, PRICE], remnant.edge_extra[edge, CHANGES] = more_price, more_changes
    while above >= trees and more_price + more_changes > 0:
        if remnant.test_feature[remnant.split_test[(above - trees) >> 1]] == feature:
            more_price = min(more_price, max(0.0, price - remnant.edge_extra[above, PRICE]))
            more_changes = min(more_changes, 1.0 - remnant.edge_extra[above, CHANGES])
        above = remnant.split_edge[(above - trees) >> 1]
    spent_price = remnant.edge_spends[parent, PRICE] + more_price
    spent_changes = remnant.edge_spends[parent, CHANGES] + more_changes
    remnant.edge_spends[edge, PRICE], remnant.edge_spends[edge, CHANGES] = spent_price, spent_changes
    remnant.edge_node[edge], remnant.edge_tree[edge] = child, remnant.edge_tree[parent]
    remnant.edge_leaf[edge] = CLOSED if spent_price > box.room[PRICE] or spent_changes > box.room[CHANGES] else SPLIT


@inner
def list_options(forest: Forest, choices: Choices, box: Box, remnant: Remnant) -> None:
    """Merge the open cells that the remnant does not tell apart, and say where its tests send the options."""
    prices, changes, count = choices.spends[PRICE], choices.spends[CHANGES], 0
    for node in remnant.test_node[: remnant.counts[TESTS]]:
        remnant.is_cut[forest.cut[node]] = True
    for j, cheapest in enumerate(box.cheapest):
        remnant.option_start[j], is_new = count, True
        for cell in range(choices.start[j], choices.start[j + 1]):
            if cell == choices.special[j]:
                remnant.option_special[j] = count
            is_new |= remnant.is_cut[cell] or cell >= choices.special[j]
            remnant.is_cut[cell], remnant.option_of[cell] = False, count if is_new else count - 1
            if not box.is_open[cell]:
                continue
            count += is_new
            if is_new or cell == cheapest or prices[cell] < prices[remnant.option_cell[count - 1]]:
                remnant.option_cell[count - 1] = cell
                remnant.option_spends[PRICE, count - 1] = prices[cell] - prices[cheapest]
                remnant.option_spends[CHANGES, count - 1] = changes[cell] - changes[cheapest]
            is_new = False
    remnant.option_start[len(box.cheapest)] = remnant.counts[OPTIONS] = count
    for test in range(remnant.counts[TESTS]):
        remnant.test_cut[test] = remnant.option_of[forest.cut[remnant.test_node[test]]]


@inline
def option_goes_left(forest: Forest, remnant: Remnant, test: int, option: int) -> Any:
    if option < remnant.option_special[remnant.test_feature[test]]:
        return option < remnant.test_cut[test]
    return forest.sides[forest.sides_at[remnant.test_node[test]] + remnant.option_cell[option]]
