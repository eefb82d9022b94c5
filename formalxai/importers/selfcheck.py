"""Hold an import against the library's own answers, at the points where imports go wrong."""

import numpy as np

from formalxai.core.errors import InputError, UnsupportedModelError
from formalxai.core.schema import Array, show
from formalxai.models.base import ImportedModel
from formalxai.models.black_box import final_step
from formalxai.models.trees import TreeEnsemble
from formalxai.problems.cells import cells_of
from formalxai.problems.leaf_gaps import link_range

_PROBES = 1_000
_MODEST = 1e30  # a scaler may take a value beyond this past what the library accepts


def check_import(model: ImportedModel) -> None:
    points, black_box, schema = _probes(model), model.black_box, model.schema
    name = type(final_step(black_box.source)).__name__
    output = "probability" if model.link == "vote" else "raw"
    try:
        theirs, predictions = black_box.outputs(points, schema, output), black_box.predict(points, schema)
    except InputError as error:
        raise UnsupportedModelError(f"The import of this {name} cannot be checked. {error}") from error
    margins = model.margins(points)
    slack = np.array([model.slack(size) for size in np.abs(np.nan_to_num(points))])
    by_class = np.hstack([-margins, margins]) if black_box.classes is not None and margins.shape[1] == 1 else margins
    if theirs.shape != by_class.shape:
        raise UnsupportedModelError(f"This {name} gives {theirs.shape[1]} outputs where {by_class.shape[1]} were read.")
    wrong = ~(np.abs(theirs / (model.additive_factor(output) or 1) - by_class).max(axis=1) <= slack)
    if black_box.classes is None:
        low, high = link_range(model, predictions.astype(float))
        wrong |= (margins[:, 0] < low - slack) | (margins[:, 0] > high + slack)
    else:
        runner_up, best = np.sort(by_class, axis=1)[:, -2:].T if len(black_box.classes) > 1 else (-slack * 3, slack)
        clear = best - runner_up > 2 * slack
        if isinstance(model, TreeEnsemble) and model.link == "vote":  # whole votes tie exactly: the first class wins
            clear |= (model.values == np.round(model.values)).all(axis=1)[model.leaves(points)].all(axis=1)
        wrong |= clear & (black_box.classes[by_class.argmax(axis=1)] != predictions)
    if wrong.any():
        values = ", ".join(show(value) for value in schema.values(points[wrong.argmax()])[:8])
        raise UnsupportedModelError(f"The import of this {name} disagrees with its predict, at ({values}) for one.")


def _probes(model: ImportedModel) -> Array:
    rng, width = np.random.default_rng(0), len(model.schema)
    points = rng.normal(size=(_PROBES, width)) * 10.0 ** rng.integers(-2, 5, size=(_PROBES, 1))
    if isinstance(model, TreeEnsemble):
        cells = cells_of(model)
        picks = rng.integers(cells.start[:-1], cells.start[1:] - 1, size=points.shape)
        edges = np.where(rng.random(points.shape) < 0.5, cells.low[picks], cells.high[picks])
        points = np.where(np.abs(edges) < _MODEST, edges, points)
        _follow_paths(model, points, rng)
    odd = rng.random(points.shape) < rng.choice([0, 0, 0.05, 0.5], size=(_PROBES, 1))
    points[odd] = 0
    for j in model.schema.categorical:
        points[:, j] = rng.integers(len(model.known(j)), size=_PROBES)
    points[odd & model.takes_missing & (rng.random(points.shape) < 0.5)] = np.nan
    return points


def _follow_paths(model: TreeEnsemble, points: Array, rng: np.random.Generator) -> None:
    """Lead each point down a random path, at or just beyond each threshold, so that deep nodes are tried too."""
    nodes, rows = model.nodes, np.arange(len(points))
    at = rng.choice(nodes.roots, size=len(points))
    while (inner := nodes.left[at] >= 0).any():
        rows, at = rows[inner], at[inner]
        left, threshold = rng.random(len(at)) < 0.5, nodes.threshold[at]
        usable = np.abs(threshold) < _MODEST
        points[rows[usable], nodes.feature[at[usable]]] = np.where(left, threshold, np.nextafter(threshold, np.inf))[
            usable
        ]
        at = np.where(left, nodes.left[at], nodes.right[at])
