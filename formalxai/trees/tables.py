"""A lookup table over a few features as one tree, in which neighbouring cells that are equal share a leaf."""

from collections.abc import Sequence

import numpy as np

from formalxai.runtime.arrays import Array
from formalxai.trees.ensemble import Tree


def tree_of_table(table: Array, features: Sequence[int], ends: Sequence[Array]) -> Tree:
    """The table has an axis for each feature, and a last one for the margins.

    Along an axis, cell k has the numbers up to `ends[axis][k]`. The last end is infinite, and one more cell follows it,
    for a missing value.
    """
    links: list[list[int]] = []  # by node: its children, and its feature
    thresholds, values = list[float](), list[Array]()
    changes = [(np.diff(table, axis=axis) != 0).any(axis=-1) for axis in range(len(features))]

    def grow(low: tuple[int, ...], high: tuple[int, ...]) -> int:
        """The subtree for the cells from `low` to just before `high`. It halves the axis that has the most changes."""
        node, cuts = len(links), [_cuts(own, axis, low, high) for axis, own in enumerate(changes)]
        axis = max(range(len(cuts)), key=lambda axis: len(cuts[axis]))
        links.append([-1, -1, features[axis]])
        values.append(table[low])
        if not len(cuts[axis]):
            thresholds.append(0.0)
            return node
        cut = int(cuts[axis][len(cuts[axis]) // 2])
        thresholds.append(ends[axis][cut - 1])
        links[node][:2] = grow(low, _with(high, axis, cut)), grow(_with(low, axis, cut), high)
        return node

    grow((0,) * len(features), table.shape[:-1])
    left, right, feature = np.transpose(links)
    return Tree(
        left=left,
        right=right,
        feature=feature,
        threshold=np.array(thresholds),
        nan_left=np.zeros(len(links), bool),
        values=np.array(values),
    )


def _cuts(changes: Array, axis: int, low: tuple[int, ...], high: tuple[int, ...]) -> Array:
    """The places along an axis at which a block of cells differs from the place before."""
    block = changes[tuple(map(slice, low, _with(high, axis, high[axis] - 1)))]
    return np.flatnonzero(block.any(axis=tuple(k for k in range(len(low)) if k != axis))) + low[axis] + 1


def _with(corner: tuple[int, ...], axis: int, place: int) -> tuple[int, ...]:
    return (*corner[:axis], place, *corner[axis + 1 :])
