"""Gaussian naive Bayes over the user's own features: behind a pipeline's steps, or over groups of dummy columns."""

from dataclasses import replace

import numpy as np

from formalxai.additive.model import AdditiveModel
from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.models.affine import Stairs
from formalxai.models.folding import bends_of, bent_inputs, lines_of, tables_behind, terms_over_groups
from formalxai.models.preprocessing import Preprocessing
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT, drift_of_parabola
from formalxai.models.tracing import NUMBERS

_MOST_DRIFT = 1e-4  # a scaler that may round a term by more than this share is asked, as a bend is, and not folded
_UNITS = {16: 2.0**-11, 32: FLOAT32_UNIT, 64: FLOAT64_UNIT}


def parabolas_behind(inner: AdditiveModel, steps: Preprocessing) -> AdditiveModel:
    """For an input g·x + o, square · (g·x + o − centre)² is square · g² · (x − (centre − o) / g)²."""
    is_number = steps.in_state(*NUMBERS)
    is_scaled = steps.in_state("scaled") & ~bent_inputs(steps)
    origin, gain = lines_of(steps.in_float64(), is_scaled)
    # A scaler's shifts are means and extremes of its data, of which the classes' own tell the size.
    reach = np.abs(origin) + (np.abs(inner.centre) + np.sqrt(-0.5 / inner.square)).max(axis=1)
    units = np.array([_UNITS[steps.asked.bits(source)] for source in steps.sources.tolist()])
    drift = drift_of_parabola(reach * np.sqrt(-inner.square).max(axis=1), units)
    is_bent = bent_inputs(steps) | (is_scaled & ((drift > _MOST_DRIFT) | (gain == 0)))
    is_scaled &= ~is_bent
    origin, gain = np.where(is_scaled, origin, 0.0), np.where(is_scaled, gain, steps.signs)

    bends, tables = bends_of(inner, steps, is_bent), tables_behind(inner, steps, is_number)
    squares, centres = inner.square * gain[:, None] ** 2, (inner.centre - origin[:, None]) / gain[:, None]
    square, centre = np.zeros((2, *tables.slope.shape))
    own_drift, stairs = np.zeros(len(square)), dict(tables.stairs)
    for j in np.unique(steps.sources[is_number]).tolist():
        own = np.flatnonzero(is_number & (steps.sources == j))
        square[j], centre[j], own_drift[j] = squares[own].sum(axis=0), centres[own[0]], drift[own] @ is_scaled[own]
        if len(own) > 1:  # a sum of parabolas is one parabola around their weighted mean, and a constant
            centre[j] += (squares[own] * (centres[own] - centre[j])).sum(axis=0) / square[j]
            ends, levels = stairs.get(j, (np.zeros(0), np.zeros((1, len(inner.intercept)))))
            stairs[j] = Stairs(ends, levels + (squares[own] * (centres[own] - centre[j]) ** 2).sum(axis=0))
            own_drift[j] += drift_of_parabola(np.abs(centres[own]).max() * np.sqrt(-square[j]).max(), FLOAT64_UNIT)
    return replace(tables, square=square, centre=centre, drift=own_drift, stairs=stairs, bends=bends)


def parabolas_over_groups(model: AdditiveModel, grouping: Grouping, schema: Schema) -> AdditiveModel:
    """The parabolas of a group's dummies become its table."""
    square = grouping.of_features(model.square)
    square[[group.feature for group in grouping.groups]] = 0
    drift = np.bincount(grouping.feature_of_columns(), np.broadcast_to(model.drift, len(model.square)))
    tables = terms_over_groups(model, grouping, schema)
    return replace(tables, square=square, centre=grouping.of_features(model.centre), drift=drift)
