"""One box of the search for a counterfactual: the cells, and the edges of the trees, that are still open.

An *edge* leads from a split to one of its children, and is known by that child. Cells and edges are closed as the
search goes down, and opened again from a trail as it comes back.
"""

from typing import NamedTuple

import numpy as np

from formalxai.core.compiled import inline, inner
from formalxai.core.schema import Array
from formalxai.counterfactuals.choices import CHANGES, PRICE, Choices, Forest, cell_goes_left


class Box(NamedTuple):
    """What is open, and what follows from that."""

    is_open: Array  # by cell and then, after all cells, by edge
    trail: Array  # what has been closed, in order
    length: Array  # one number: that of the trail
    cheapest: Array  # by feature, its cheapest open cell
    room: Array  # how much of each limit those cells leave
    extra_up_to: Array  # by ordered cell, the least extra price of the open cells up to it
    extra_from: Array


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
