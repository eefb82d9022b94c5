"""A lookup table over a few features as one balanced tree, in which a block of equal cells is one leaf."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from formalxai.runtime.arrays import Array
from formalxai.trees.ensemble import Tree


def tree_of_table(table: Array, features: Sequence[int], ends: Sequence[Array]) -> Tree:
    """The table has an axis for each feature, and a last one for the margins.

    Along an axis, cell k has the numbers up to `ends[axis][k]`. The last end is infinite, and one more cell follows it,
    for a missing value. The tree grows level by level: a node has the cells from `low` to just before `high`, and
    halves the longest axis along which they differ.
    """
    axes, cuts = range(len(features)), np.zeros((len(features), max(table.shape)))
    for axis in axes:  # a slice that equals the one before it joins that one
        steps = np.flatnonzero(_changes(table, axis).any(axis=tuple(k for k in axes if k != axis)))
        table, cuts[axis, 1 : len(steps) + 1] = table.take(np.append(0, steps + 1), axis), ends[axis][steps]
    totals, unit = [_running_totals(_changes(table, axis)) for axis in axes], np.eye(len(axes), dtype=int)

    low, high, n_nodes, levels = np.zeros((1, len(axes)), int), np.array([table.shape[:-1]]), 0, []
    while len(low):
        differ = np.column_stack([_in_blocks(totals[axis], low, high - unit[axis]) > 0 for axis in axes])
        halved, is_inner, n_nodes = ((high - low) * differ).argmax(axis=1), differ.any(axis=1), n_nodes + len(low)
        middle = ((low + high) // 2)[np.arange(len(low)), halved]
        left = np.where(is_inner, n_nodes + 2 * (np.cumsum(is_inner) - 1), -1)
        levels.append((left, np.take(features, halved), cuts[halved, middle], table[tuple(low.T)]))
        low, high = low[is_inner].repeat(2, axis=0), high[is_inner].repeat(2, axis=0)
        lefts = np.arange(0, len(low), 2)
        high[lefts, halved[is_inner]] = low[lefts + 1, halved[is_inner]] = middle[is_inner]
    left, feature, threshold, values = map(np.concatenate, zip(*levels, strict=True))
    right, nan_left = np.where(left < 0, -1, left + 1), np.zeros(n_nodes, bool)
    return Tree(left=left, right=right, feature=feature, threshold=threshold, nan_left=nan_left, values=values)


def _changes(table: Array, axis: int) -> Array:
    """Whether each cell differs from the next one along an axis."""
    return np.asarray((np.diff(table, axis=axis) != 0).any(axis=-1))


def _running_totals(flags: Array) -> Array:
    """For each corner, how many are set in the block from the origin to just before it."""
    totals = np.pad(flags.astype(int), (1, 0))
    for axis in range(flags.ndim):
        totals = totals.cumsum(axis)
    return totals


def _in_blocks(totals: Array, low: Array, high: Array) -> Array:
    """How many are set in each block, by inclusion and exclusion of its corners."""
    corners = product((False, True), repeat=totals.ndim)
    return np.asarray(sum((-1) ** sum(is_low) * totals[tuple(np.where(is_low, low, high).T)] for is_low in corners))
