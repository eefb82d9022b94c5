"""One box of the search for a counterfactual: its cells, and the small forest that is left of the model inside it.

An *edge* leads from a split to one of its children, and is known by that child. Cells and edges are closed as the
search goes down, and opened again from a trail as it comes back.
"""

from typing import Any, NamedTuple

import numpy as np

from formalxai.core.compiled import inline
from formalxai.core.schema import Array
from formalxai.counterfactuals.choices import CHANGES, PRICE, Choices, Forest, cell_goes_left
from formalxai.counterfactuals.kernels import inner

TRAIL, SPLITS, OPTIONS = range(3)  # positions in `Box.counts`


class Box(NamedTuple):
    """What is open, and what follows from that."""

    is_open: Array  # by cell and then, after all cells, by edge
    trail: Array  # what has been closed, in order
    counts: Array
    cheapest: Array  # by feature, its cheapest open cell
    room: Array  # how much of each limit those cells leave
    extra_up_to: Array  # by ordered cell, the least extra price of the open cells up to it
    extra_from: Array


class Remnant(NamedTuple):
    """The splits that can still go either way, parents first, and the *options*: runs of cells that none tells apart.

    Edges are numbered afresh: first one into each tree, and then a left and a right one for each split.
    """

    edge_node: Array  # the child that the edge leads to in the model
    edge_leaf: Array  # the leaf that it ends in; or SPLIT; or CLOSED
    edge_tree: Array
    edge_spends: Array  # (edges, PRICE or CHANGES): what the path to it spends at least, beyond the cheapest cells
    edge_extra: Array  # the same shape: what its own test takes
    best_leaves: Array  # (trees, goals)
    split_node: Array
    split_edge: Array  # the edge that leads into the split
    split_feature: Array
    split_cut: Array  # the first ordered option that goes right
    option_start: Array  # by feature, with one more for the end
    option_special: Array  # by feature
    option_cell: Array  # its cheapest cell
    option_spends: Array  # (PRICE or CHANGES, options), beyond the feature's cheapest cell
    option_of: Array  # by open cell
    is_cut: Array  # by cell


SPLIT, CLOSED = -1, -2


def new_box(forest: Forest, choices: Choices) -> Box:
    cells, nodes = len(choices.value), len(forest.cut)
    return Box(
        np.append(np.isfinite(choices.spends[PRICE]), np.ones(nodes, bool)),
        np.empty(cells + nodes, np.int64),
        np.zeros(3, np.int64),
        np.empty(len(choices.special), np.int64),
        np.empty(2),
        np.empty(cells),
        np.empty(cells),
    )


def new_remnant(forest: Forest, choices: Choices) -> Remnant:
    cells, edges, features = len(choices.value), len(forest.cut), len(choices.special)

    def numbers(count: int) -> Array:
        return np.empty(count, np.int64)

    return Remnant(
        edge_node=numbers(edges),
        edge_leaf=numbers(edges),
        edge_tree=numbers(edges),
        edge_spends=np.empty((edges, 2)),
        edge_extra=np.empty((edges, 2)),
        best_leaves=np.empty((len(forest.roots), len(forest.low))),
        split_node=numbers(edges // 2),
        split_edge=numbers(edges // 2),
        split_feature=numbers(edges // 2),
        split_cut=numbers(edges // 2),
        option_start=numbers(features + 1),
        option_special=numbers(features),
        option_cell=numbers(cells),
        option_spends=np.empty((2, cells)),
        option_of=numbers(cells),
        is_cut=np.zeros(cells, bool),
    )


@inline
def close(box: Box, item: int) -> None:
    if box.is_open[item]:
        box.is_open[item] = False
        box.trail[box.counts[TRAIL]] = item
        box.counts[TRAIL] += 1


@inline
def reopen(box: Box, mark: int) -> None:
    """Undo all that was closed since the trail had this length."""
    for k in range(mark, box.counts[TRAIL]):
        box.is_open[box.trail[k]] = True
    box.counts[TRAIL] = mark


@inner
def keep_side(forest: Forest, choices: Choices, box: Box, node: int, left: bool) -> None:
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
    edge = splits = 0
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
            remnant.split_node[splits], remnant.split_edge[splits], remnant.split_feature[splits] = node, edge, j
            is_home = choices.spends[CHANGES, box.cheapest[j]] == 0
            stays_left = cell_goes_left(forest, choices.special[j], node, box.cheapest[j])
            _add_edge(box, remnant, trees + 2 * splits, forest.left[node], left, is_home and not stays_left)
            _add_edge(box, remnant, trees + 2 * splits + 1, forest.right[node], right, is_home and stays_left)
            splits += 1
        edge += 1
    box.counts[SPLITS] = splits
    for goal in range(len(forest.low)):
        bound = 0.0
        for tree in range(trees):
            bound += remnant.best_leaves[tree, goal]
        if bound < forest.low[goal]:
            return False
    return True


@inline
def _add_edge(box: Box, remnant: Remnant, edge: int, child: int, price: float, is_change: bool) -> None:
    """An edge is closed if its path spends too much. On each feature a path pays for its most demanding test."""
    trees = len(remnant.best_leaves)
    split = (edge - trees) >> 1
    parent = above = remnant.split_edge[split]
    more_price, more_changes = price, 1.0 if is_change else 0.0
    remnant.edge_extra[edge, PRICE], remnant.edge_extra[edge, CHANGES] = more_price, more_changes
    while above >= trees and more_price + more_changes > 0:
        if remnant.split_feature[(above - trees) >> 1] == remnant.split_feature[split]:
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
    """Merge the open cells that the remnant does not tell apart, and say where its splits send the options."""
    prices, changes, count = choices.spends[PRICE], choices.spends[CHANGES], 0
    for node in remnant.split_node[: box.counts[SPLITS]]:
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
    remnant.option_start[len(box.cheapest)] = box.counts[OPTIONS] = count
    for split in range(box.counts[SPLITS]):
        remnant.split_cut[split] = remnant.option_of[forest.cut[remnant.split_node[split]]]


@inline
def special_goes_left(forest: Forest, remnant: Remnant, split: int, option: int) -> Any:
    return forest.sides[forest.sides_at[remnant.split_node[split]] + remnant.option_cell[option]]
