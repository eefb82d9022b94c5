"""Hold an import against the library's own answers, at the points where imports go wrong."""

import numpy as np

from formalxai.core.errors import InputError, UnsupportedModelError
from formalxai.core.schema import Array, show
from formalxai.models.base import ImportedModel
from formalxai.models.black_box import final_step

_PROBES = 1_000


def check_import(model: ImportedModel) -> None:
    points, black_box, schema = _probes(model), model.black_box, model.schema
    name = type(final_step(black_box.source)).__name__
    output = model.decision.checked_output
    try:
        theirs, predictions = black_box.outputs(points, schema, output), black_box.predict(points, schema)
    except InputError as error:
        raise UnsupportedModelError(f"The import of this {name} cannot be checked. {error}") from error
    margins, slack = model.margins(points), model.slack_at(points)
    expected = 1 if black_box.classes is None else len(black_box.classes)
    if theirs.shape[1] != expected:
        raise UnsupportedModelError(f"This {name} gives {theirs.shape[1]} outputs where {expected} were read.")
    wrong = model.contradicts(points, predictions)
    for column in range(expected):
        additive = model.decision.additive(output, column)
        assert additive is not None, "the output that is checked adds up"
        wrong |= ~(np.abs(theirs[:, column] / additive.factor - margins[:, additive.margin]) <= slack)
    if wrong.any():
        values = ", ".join(show(value) for value in schema.values(points[wrong.argmax()])[:8])
        raise UnsupportedModelError(f"The import of this {name} disagrees with its predict, at ({values}) for one.")


def _probes(model: ImportedModel) -> Array:
    rng, width = np.random.default_rng(0), len(model.schema)
    points = rng.normal(size=(_PROBES, width)) * 10.0 ** rng.integers(-2, 5, size=(_PROBES, 1))
    points = model.sharpen_probes(points, rng)
    odd = rng.random(points.shape) < rng.choice([0, 0, 0.05, 0.5], size=(_PROBES, 1))
    points[odd] = 0
    for j in model.schema.categorical:
        points[:, j] = rng.integers(len(model.known(j)), size=_PROBES)
    points[odd & model.takes_missing & (rng.random(points.shape) < 0.5)] = np.nan
    return points
