"""The nodes of a tree ensemble as flat arrays, and the walk from a root to a leaf."""

from typing import NamedTuple

import numpy as np

from formalxai.runtime.arrays import Array, FlagMatrix, Flags, FloatMatrix, Floats, IntMatrix, Ints
from formalxai.runtime.compiling import compiled, inline
from formalxai.runtime.records import record


@record
class Nodes(NamedTuple):
    """All nodes of all trees. A tree's nodes are consecutive, and its root comes first."""

    roots: Ints
    left: Ints  # -1 at a leaf
    right: Ints
    feature: Ints
    threshold: Floats  # a number goes left if it is at most this, in float64, whatever the library's own test is
    nan_left: Flags
    band_left: Flags  # where a number goes that is in its feature's band
    members_at: Ints  # for a categorical test, where its entries in `members` start; else -1
    members: Flags  # for each category of such a test, whether it goes left
    n_categories: Ints  # by feature
    band: FloatMatrix  # by feature, the closed range of numbers that the library takes for missing, or NaN


@inline
def goes_left(nodes: Nodes, node: int, value: float) -> bool:
    feature = nodes.feature[node]
    if value != value:
        return bool(nodes.nan_left[node])
    if nodes.members_at[node] >= 0:
        return bool(nodes.members[nodes.members_at[node] + min(int(value), nodes.n_categories[feature] - 1)])
    if nodes.band[feature, 0] <= value <= nodes.band[feature, 1]:
        return bool(nodes.band_left[node])
    return bool(value <= nodes.threshold[node])


def directions(nodes: Nodes, which: Array, values: Array) -> Array:
    """Whether each of some nodes sends each of some values left."""
    left = np.empty((len(which), len(values)), bool)
    _direct(nodes, which, np.array(values, float), left)
    return left


@compiled
def _direct(nodes: Nodes, which: Ints, values: Floats, left: FlagMatrix) -> None:
    for i in range(len(which)):
        for k in range(len(values)):
            left[i, k] = goes_left(nodes, which[i], values[k])


def reach_leaves(nodes: Nodes, points: Array) -> Array:
    leaves = np.empty((len(points), len(nodes.roots)), np.int64)
    _walk(nodes, np.array(points, float, order="C"), leaves)
    return leaves


@compiled
def _walk(nodes: Nodes, points: FloatMatrix, leaves: IntMatrix) -> None:
    for tree in range(len(nodes.roots)):
        for row in range(len(points)):
            node = nodes.roots[tree]
            while nodes.left[node] >= 0:
                left = goes_left(nodes, node, points[row, nodes.feature[node]])
                node = nodes.left[node] if left else nodes.right[node]
            leaves[row, tree] = node


@compiled
def add_leaves(leaves: IntMatrix, values: FloatMatrix, tree_margin: Ints, margins: FloatMatrix) -> None:
    for row in range(len(leaves)):
        for tree in range(len(tree_margin)):
            for column in range(values.shape[1]):
                margins[row, tree_margin[tree] + column] += values[leaves[row, tree], column]


def depths_of(nodes: Nodes) -> Array:
    depths, level, depth = np.zeros(len(nodes.left), np.int64), nodes.roots, 0
    while len(level := level[nodes.left[level] >= 0]):
        level, depth = np.append(nodes.left[level], nodes.right[level]), depth + 1
        depths[level] = depth
    return depths


def parents_of(nodes: Nodes) -> Array:
    parent, inner = np.full(len(nodes.left), -1), np.flatnonzero(nodes.left >= 0)
    parent[nodes.left[inner]] = parent[nodes.right[inner]] = inner
    return parent
