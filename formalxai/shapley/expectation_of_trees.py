"""Theoretical SHAP of an output that adds up over trees, in time linear in the leaves."""

import numpy as np

from formalxai.core.compiled import compiled
from formalxai.core.domains import Space
from formalxai.core.schema import Array, Schema
from formalxai.games.expectation import measure
from formalxai.models.trees import TreeEnsemble
from formalxai.problems.cells import cells_of
from formalxai.problems.paths import masses, paths_of
from formalxai.shapley.circuit import gauss_legendre
from formalxai.shapley.scores import Scores, exact_scores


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
    rule = gauss_legendre(int(np.diff(paths.start).max()))
    leaves, scores = np.flatnonzero(model.nodes.left < 0), np.zeros(len(point))
    mean = _integrate(
        leaves,
        values,
        paths.start,
        paths.feature,
        masses(paths, cells, chances),
        masses(paths, cells, home),
        *rule,
        scores,
    )
    return exact_scores(scores, "tree", len(leaves), constant + mean)


@compiled
def _integrate(
    leaves: Array,
    values: Array,
    start: Array,
    feature: Array,
    free: Array,
    fixed: Array,
    points: Array,
    weights: Array,
    scores: Array,
) -> float:
    """A leaf's part in υe is a product: for each feature on its path, the chance of passing when fixed or when free.
    Integrate each derivative along the diagonal of the multilinear extension, and return υe of the empty set."""
    mean = 0.0
    for leaf in leaves:
        first, last = start[leaf], start[leaf + 1]
        mean += values[leaf] * free[first:last].prod()
        for k, chance in enumerate(points):
            product = weights[k] * values[leaf]
            for entry in range(first, last):
                product *= chance * fixed[entry] + (1 - chance) * free[entry]
            for entry in range(first, last if product else first):
                scores[feature[entry]] += (
                    product * (fixed[entry] - free[entry]) / (chance * fixed[entry] + (1 - chance) * free[entry])
                )
    return mean
