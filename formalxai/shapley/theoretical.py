"""Theoretical SHAP: the Shapley values of υe, with each feature uniform over its domain and all independent."""

import math
import numbers
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.core.attribution import Attribution
from formalxai.core.compiled import compiled
from formalxai.core.domains import LARGEST, Domains, Space
from formalxai.core.errors import InputError, LimitError
from formalxai.core.schema import Array, Schema
from formalxai.core.similarity import Similarity
from formalxai.core.tables import only_row
from formalxai.games.expectation import ExpectationGame
from formalxai.importers.importing import Model, as_black_box, imported_if_possible
from formalxai.models.base import ImportedModel
from formalxai.models.black_box import BlackBox
from formalxai.models.linear import LinearModel
from formalxai.models.trees import TreeEnsemble
from formalxai.problems.cells import cells_of
from formalxai.problems.paths import masses, paths_of
from formalxai.problems.problem import Setting
from formalxai.shapley.additive import score_of
from formalxai.shapley.circuit import gauss_legendre
from formalxai.shapley.generic import as_fractions, enumerated, only_game
from formalxai.shapley.guarantee import Scores, exact_scores

MAX_POINTS = 2**22


def theoretical_shap(
    model: Any,
    instance: Any,
    *,
    domains: Domains | None = None,
    data: Any = None,
    output: str = "prediction",
    target: Any = None,
    fractions: bool = False,
) -> Attribution:
    """The exact scores that the shap tool approximates. As in the paper, a class counts as a number by default.

    One tree, and outputs that add up over trees or features, take any bounded domains. Anything else, and
    `fractions`, enumerates the feature space, which must then be finite.
    """
    model = imported_if_possible(model)
    black_box, (point, schema, space) = as_black_box(model), _read(model, instance, data, domains)
    output = black_box.resolve(output)
    (column,), (label,) = black_box.targets(target, point[None], schema, output)
    leaves = None if fractions or not isinstance(model, TreeEnsemble) else _leaf_values(model, output, column)
    if isinstance(model, TreeEnsemble) and leaves is not None:
        scores = _of_trees(model, *leaves, point, space, schema)
    elif isinstance(model, LinearModel) and model.additive_factor(output) and not fractions:
        scores = _of_terms(model, *score_of(model, output, column), point, space, schema)
    else:
        scores = _of_grid(black_box, output, column, point, space, schema, fractions)
    return Attribution(
        **scores._asdict(),
        data=schema.values(point),
        target=label,
        feature_names=schema.names,
        game="expectation",
        scope="model",
        output=output,
    )


def _read(model: Model, instance: Any, data: Any, domains: Domains | None) -> tuple[Array, Schema, Space]:
    if isinstance(model, ImportedModel):
        row, space = Setting(model, data, domains, Similarity(prediction=0)).read(instance, "The instance")
        if data is None:  # the stand-in for unknown categories is no value of a distribution
            known = {j: space.listed[j][:-1] for j in model.open_ended if not space.declared[j]}
            space = replace(space, listed={**space.listed, **known})
        schema = row.schema
    else:
        table = None if data is None else model.read(data, "data")
        row = model.read(instance, "The instance", None if table is None else table.schema)
        space, schema = (Space.whole(row.schema) if table is None else Space.observed(table)).declaring(
            domains, row.schema
        )
        if table is None and (unknown := [schema.names[j] for j in schema.categorical if not space.declared[j]]):
            raise InputError(f"Theoretical SHAP needs the values of {unknown[0]!r}. Pass data, or fx.Categorical.")
    point = only_row(row, "The instance").points(0)
    return point, schema, space.holding(point, schema, row.narrow)


def _leaf_values(model: TreeEnsemble, output: str, column: int) -> tuple[Array, float] | None:
    """What each node adds to the output, and the output's constant part, if it is additive."""
    if output == "prediction" and model.outcomes is not None and model.outcomes.dtype.kind in "iufb":
        return model.outcomes.astype(float), 0.0
    if model.additive_factor(output) is None:
        return None
    score, factor = score_of(model, output, column)
    own = (
        model.values[:, score]
        if model.values.shape[1] > 1
        else model.values[:, 0] * (model.tree_margin == score)[model.tree_of]
    )
    return factor * own, factor * model.base[score]


def _measure(space: Space, j: int, name: str) -> float:
    """The number of a range's values or its length, leaving out NaN."""
    low, high = space.low[j], space.high[j]
    if max(-low, high) >= LARGEST:
        raise InputError(f"Theoretical SHAP needs a bounded domain for {name!r}. Pass data, or domains.")
    if space.integer[j] or low >= high:
        return float(max(0, high - low + 1))
    if space.missing[j]:
        raise InputError(f"{name!r} is real and can be missing, so it has no uniform distribution. Declare its domain.")
    return float(high - low)


def _of_trees(
    model: TreeEnsemble, values: Array, constant: float, point: Array, space: Space, schema: Schema
) -> Scores:
    cells, paths = cells_of(model), paths_of(model)
    allowed, low, high = cells.ranges(space)
    chances = np.zeros(len(allowed))
    for j in np.unique(paths.feature).tolist():
        own = slice(cells.start[j], cells.start[j + 1])
        if j in space.listed:
            np.add.at(chances, cells.locate(j, space.listed[j]), 1)
        elif _measure(space, j, schema.names[j]):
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


def _of_terms(model: LinearModel, score: int, factor: float, point: Array, space: Space, schema: Schema) -> Scores:
    own, means = np.zeros((2, len(point)))
    for j in range(len(point)):
        if j in space.listed:
            values, counts = space.listed[j], np.ones(len(space.listed[j]))
        elif model.slope[j, score] or space.missing[j]:
            values, counts = (
                np.nan_to_num([space.low[j] / 2 + space.high[j] / 2]),
                np.array([_measure(space, j, schema.names[j])]),
            )
        else:
            continue
        terms = factor * model.terms_of(j, np.append(values, [np.nan, point[j]]))[:, score]
        own[j], means[j] = terms[-1], np.average(terms[:-1], weights=np.append(counts, space.missing[j]))
    return exact_scores(own - means, "linear", len(point), float(factor * model.intercept[score] + means.sum()))


def _of_grid(
    black_box: BlackBox, output: str, column: int, point: Array, space: Space, schema: Schema, fractions: bool
) -> Scores:
    axes = [
        np.append(space.values(j, name, f"Theoretical SHAP of this model's {output}"), [np.nan] * int(space.missing[j]))
        for j, name in enumerate(schema.names)
    ]
    players = [j for j, axis in enumerate(axes) if len(axis) > 1] or [0]
    shape = [len(axes[j]) for j in players]
    if (count := math.prod(shape)) > MAX_POINTS:
        raise LimitError(f"The feature space has {count:,} points (limit: {MAX_POINTS:,}). Narrow the domains.")

    def predicted(numbered: Array) -> Array:
        points = np.tile(point, (len(numbered), 1))
        points[:, players] = np.transpose(
            [axes[j][at] for j, at in zip(players, np.unravel_index(numbered, shape), strict=True)]
        )
        if fractions and output == "prediction":
            answers = black_box.predict(points, schema)
            if all(isinstance(answer, numbers.Real) for answer in answers):  # they may be fractions themselves
                return answers
        return black_box.outputs(points, schema, output)[:, column]

    grid = np.concatenate([predicted(part) for part in np.array_split(np.arange(count), 1 + count // 65_536)]).reshape(
        shape
    )
    game = ExpectationGame(
        as_fractions(grid) if fractions else grid, [int(np.searchsorted(axes[j], point[j])) for j in players]
    )
    found = only_game(enumerated(lambda coalitions: game(coalitions)[:, None], len(players), fractions=fractions))
    scores = np.full(len(point), 0 * found.values[0])
    scores[players] = found.values
    return exact_scores(scores, "exact", count, found.base_values)
