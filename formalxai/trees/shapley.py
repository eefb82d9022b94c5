"""Exact Shapley values of outputs that add up over trees: against one reference, and over a uniform feature space.

The first is interventional TreeSHAP (Laberge and Pequignot, arXiv:2209.15123). A leaf that takes a features from the
row and b from the reference gives each of the first (a − 1)! b! / (a + b)! of its value, and takes a! (b − 1)! /
(a + b)! of it from each of the others.
"""

from typing import Annotated, NamedTuple

import numpy as np

from formalxai.data.domains import Space, measure
from formalxai.data.schema import Schema
from formalxai.oracles.scores import Scores, exact_scores, gauss_legendre
from formalxai.runtime.arrays import Array, FlagMatrix, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import compiled
from formalxai.runtime.instructions import signed
from formalxai.runtime.records import record
from formalxai.trees.cells import cells_of
from formalxai.trees.ensemble import TreeEnsemble
from formalxai.trees.nodes import Nodes, goes_left
from formalxai.trees.paths import Paths, masses, paths_of

_ROW, _REFERENCE = 1, 2
# Its feature, the reference's child, the share above it, and the running sum at which its present side began.
_FORK = np.dtype([("feature", np.uint32), ("child", np.uint32), ("share", float), ("start", float)], align=True)


@record
class _Forks(NamedTuple):
    """Scratch space for the forks above a node."""

    source: Annotated[Array, np.uint8, 1]  # by feature, the side that it has been decided for, or 0
    above: Annotated[Array, _FORK, 1]  # a `_FORK` for each
    inverse: Floats  # 1/k


@record
class _Found(NamedTuple):
    scores: FloatMatrix
    base: Floats
    parted: FlagMatrix


def pairwise_scores(model: TreeEnsemble, margin: int, rows: Array, references: Array) -> Scores:
    """For each pair, the Shapley values of one of the model's margins, and that margin at the reference."""
    column = margin if model.values.shape[1] > 1 else 0
    found = _walk(model, column, model.nodes.roots[model.trees_of(margin)], rows, references)
    return exact_scores(found.scores, "tree", 0, found.base + model.base[margin])


def parting_features(model: TreeEnsemble, rows: Array, references: Array) -> Array:
    """For each pair, the features on which it parts in some tree. Any other changes no leaf, and so no output."""
    return _walk(model, 0, model.nodes.roots, rows, references).parted


def _walk(model: TreeEnsemble, column: int, roots: Array, rows: Array, references: Array) -> _Found:
    width, found = rows.shape[1], _Found(np.zeros(rows.shape), np.zeros(len(rows)), np.zeros(rows.shape, bool))
    inverse = 1 / np.arange(width + 1).clip(1)
    forks = _Forks(np.zeros(width, np.uint8), np.empty(width, _FORK), inverse)
    pairs = np.ascontiguousarray(np.stack([rows, references], axis=2))
    plain = np.isnan(model.nodes.band).all() and not model.schema.categorical and not np.isnan(pairs).any()
    _descend(model.nodes, bool(plain), model.values, column, roots, pairs, forks, found)
    return found


@compiled
def _descend(
    nodes: Nodes,
    plain: bool,
    values: FloatMatrix,
    column: int,
    roots: Ints,
    pairs: Annotated[Array, np.float64, 3],
    forks: _Forks,
    found: _Found,
) -> None:
    """Walk each tree once, forking only where the row and its reference part on a feature not yet decided.

    A leaf that takes a features from the row and b from the reference is reached in a!b!/(a + b)! of all permutations
    of those features at the moment when the row's are in. That share of its value goes to the former in equal parts,
    and comes off the latter. A fork's feature gets what the leaves below it add to the running sums of both parts.
    With `plain`, every test is a comparison with a threshold.
    """
    source, above, inverse = forks.source, forks.above, forks.inverse
    for root in roots:
        for pair in range(len(pairs)):
            both, own = pairs[pair], found.scores[pair]
            node, depth, taken, share, gains, losses = np.uint32(root), 0, 0, 1.0, 0.0, 0.0
            while True:
                while nodes.left[node] >= 0:
                    j = np.uint32(nodes.feature[node])
                    if plain:
                        first, second = both[j, 0] <= nodes.threshold[node], both[j, 1] <= nodes.threshold[node]
                    else:
                        at = signed(node)
                        first, second = goes_left(nodes, at, both[j, 0]), goes_left(nodes, at, both[j, 1])
                    left, right = nodes.left[node], nodes.right[node]
                    goes = second if source[j] == _REFERENCE else first
                    node = np.uint32(right + (left - right) * goes)
                    if (source[j] == 0) & (first != second):
                        above[depth]["feature"], above[depth]["child"] = j, left + right - node
                        above[depth]["share"], above[depth]["start"] = share, gains
                        source[j], depth, taken = _ROW, depth + 1, taken + 1
                        share *= taken * inverse[depth]
                value = values[node, column] * share
                gains, losses = gains + value * inverse[taken], losses + value * inverse[depth - taken]
                while depth and source[above[depth - 1]["feature"]] == _REFERENCE:
                    depth -= 1
                    own[above[depth]["feature"]] -= losses - above[depth]["start"]
                    source[above[depth]["feature"]] = 0
                if depth == 0:
                    found.base[pair] += values[node, column]  # the last leaf is the reference's own
                    break
                j, node = above[depth - 1]["feature"], above[depth - 1]["child"]
                own[j] += gains - above[depth - 1]["start"]
                source[j], taken, above[depth - 1]["start"] = _REFERENCE, taken - 1, losses
                found.parted[pair, j] = True
                share = above[depth - 1]["share"] * (depth - taken) * inverse[depth]


def expectation_of_leaves(
    model: TreeEnsemble, values: Array, constant: float, point: Array, space: Space, schema: Schema
) -> Scores:
    """The output is `constant` plus the `values` of the leaves reached."""
    cells, paths = cells_of(model), paths_of(model)
    allowed, low, high = cells.ranges(space)
    chances = np.zeros(len(allowed))
    for j in np.unique(paths.feature).tolist():
        own = slice(cells.start[j], cells.start[j + 1])
        if j in space.listed:
            np.add.at(chances, cells.locate(j, space.listed[j]), 1)
        elif measure(space, j, schema.names[j]):
            counted = space.integer[j] or space.low[j] == space.high[j]
            chances[own] = np.where(allowed[own], high[own] - low[own] + counted, 0)
        chances[own.stop - 1] = space.missing[j]
        chances[own] /= chances[own].sum()
    home = np.bincount(cells.locate(np.arange(len(point)), point), minlength=len(chances))
    points, weights = gauss_legendre(int(np.diff(paths.start).max()))
    leaves, scores = np.flatnonzero(model.nodes.left < 0), np.zeros(len(point))
    free, fixed = masses(paths, cells, chances), masses(paths, cells, home)
    mean = _integrate(leaves, values, paths, free, fixed, points, weights, scores)
    return exact_scores(scores, "tree", len(leaves), constant + mean)


@compiled
def _integrate(
    leaves: Ints,
    values: Floats,
    paths: Paths,
    free: Floats,
    fixed: Floats,
    points: Floats,
    weights: Floats,
    scores: Floats,
) -> float:
    """A leaf's part in υe is a product: for each feature on its path, the chance of passing when fixed or when free.
    Integrate each derivative along the diagonal of the multilinear extension, and return υe of the empty set."""
    mean = 0.0
    for leaf in leaves:
        first, last = paths.start[leaf], paths.start[leaf + 1]
        reached = 1.0
        for entry in range(first, last):
            reached *= free[entry]
        mean += values[leaf] * reached
        for k, chance in enumerate(points):
            product = weights[k] * values[leaf]
            for entry in range(first, last):
                product *= chance * fixed[entry] + (1 - chance) * free[entry]
            for entry in range(first, last if product else first):
                factor = chance * fixed[entry] + (1 - chance) * free[entry]
                scores[paths.feature[entry]] += product * (fixed[entry] - free[entry]) / factor
    return mean
