"""The margins of many points while one feature takes each of some values.

A walk from the root serves all the values up to the next threshold on its way, so a tree costs one walk for each leaf
that the point can reach. Each leaf is added where its run of values begins, and taken off again where that ends.
"""

from typing import Annotated

import numpy as np

from formalxai.runtime.arrays import Array, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import compiled
from formalxai.trees.ensemble import TreeEnsemble
from formalxai.trees.nodes import Nodes, goes_left


def swept_margins(model: TreeEnsemble, points: Array, feature: int, values: Array) -> Array:
    """By point and value. The values rise, and NaN comes last."""
    nodes, tests = model.nodes, model.tests_by_feature[feature]
    has_order = not nodes.n_categories[feature] and np.isnan(nodes.band[feature, 0])
    n_ordered, cuts = int((~np.isnan(values)).sum()) if has_order else 0, np.empty(len(nodes.left), np.int64)
    cuts[tests] = np.searchsorted(values[:n_ordered], nodes.threshold[tests], side="right")
    steps = np.zeros((len(points), len(values) + 1, len(model.base)))
    steps[:, 0] = model.base
    points, values = np.array(points, float, order="C"), np.array(values, float)
    _add_steps(nodes, model.values, model.tree_margin, points, feature, values, cuts, n_ordered, steps)
    return np.asarray(steps[:, :-1].cumsum(axis=1))


@compiled
def _add_steps(
    nodes: Nodes,
    leaves: FloatMatrix,
    tree_margin: Ints,
    points: FloatMatrix,
    feature: int,
    values: Floats,
    cuts: Ints,
    n_ordered: int,
    steps: Annotated[Array, np.float64, 3],
) -> None:
    for tree in range(len(nodes.roots)):
        for row in range(len(points)):
            start, fork = 0, nodes.roots[tree]  # the first test of the feature, above which all walks are alike
            while start < len(values):
                node, stop, has_forked = fork, len(values), False
                while nodes.left[node] >= 0:
                    value = points[row, nodes.feature[node]]
                    if nodes.feature[node] == feature:
                        value, fork, has_forked = values[start], fork if has_forked else node, True
                        stop = min(
                            stop, start + 1 if start >= n_ordered else cuts[node] if start < cuts[node] else n_ordered
                        )
                    node = nodes.left[node] if goes_left(nodes, node, value) else nodes.right[node]
                for column in range(leaves.shape[1]):
                    steps[row, start, tree_margin[tree] + column] += leaves[node, column]
                    steps[row, stop, tree_margin[tree] + column] -= leaves[node, column]
                start = stop
