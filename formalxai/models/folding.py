"""An affine model over the user's own features: behind a pipeline's steps, or over groups of dummy columns."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from formalxai.data.groups import Grouping, dummy_codes
from formalxai.data.schema import Schema
from formalxai.models.affine import AffineModel, Stairs
from formalxai.models.bends import Bend
from formalxai.models.bins import bins_of
from formalxai.models.preprocessing import Preprocessing
from formalxai.models.rounding import FLOAT32_UNIT
from formalxai.models.tracing import NUMBERS
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError

A = TypeVar("A", bound=AffineModel)

_FAR = 2.0**80  # far enough from 0 that a scaler's shift is lost in rounding, which leaves its slope


def bent_inputs(steps: Preprocessing) -> Array:
    """Those that are no straight line in their number. One whose number has a limited range is taken to be none."""
    return np.asarray(steps.in_state("bent") | (steps.in_state(*NUMBERS) & steps.validity.is_limited[steps.sources]))


def terms_behind(inner: A, steps: Preprocessing) -> A:
    is_bent, n_numbers = bent_inputs(steps), np.bincount(steps.sources, steps.in_state(*NUMBERS))
    for trace in (steps.traces[k] for k in np.flatnonzero(is_bent & (n_numbers[steps.sources] > 1))):
        raise UnsupportedModelError(
            f"This {inner.noun} gets {steps.schema.names[trace.source]!r} twice, and {trace.bent_by or 'a step'} bends "
            "it. That is followed only before trees or bins. Hand the column on once, or pass the final estimator."
        )
    # Narrow floats only add roundings, which the slack covers. The terms themselves are read in float64.
    narrow, steps, is_narrow = steps, steps.in_float64(), np.zeros(len(steps.traces), bool)
    if narrow.asked.precision is not None and not narrow.computes_like(steps):
        if (narrow.asked.precision == 16).any():
            raise UnsupportedModelError(f"In float16 the steps round too coarsely for a {inner.noun} to be followed.")
        # No step narrows a number of 64 bits. Anything else may be computed beside float32, and so in it.
        is_narrow = (narrow.asked.precision[steps.sources] < 64) | ~steps.in_state(*NUMBERS)
        is_narrow &= inner.coarsest_unit < FLOAT32_UNIT  # the slack of a sum in float32 has room for such steps
    width, categorical = len(steps.schema), list(steps.schema.categorical)
    owns = steps.sources == np.arange(width)[:, None]
    is_sloped, points = steps.in_state(*NUMBERS) & ~is_bent, steps.ordinary_points(2)
    points[1, steps.sources[is_sloped]] = _FAR
    points[1, categorical] = 0
    (origin, far), missing = steps.transform(points), steps.inputs_if_missing()
    origin = np.where(is_bent, 0.0, origin)  # the slope meets such an input as it is
    gain = np.select([is_sloped, is_bent], [(far - origin) / _FAR, steps.signs])
    size = np.maximum(np.abs(origin), np.abs(missing))
    if inner.stairs or inner.bends or inner.category_terms or inner.missing_term.any():
        raise UnsupportedModelError("Linear members with steps of their own cannot be followed behind further steps.")
    bends, stairs = {int(steps.sources[k]): Bend(narrow, k) for k in np.flatnonzero(is_bent).tolist()}, {}
    for feature, bins in bins_of(narrow).items():
        stairs[feature] = Stairs(bins.ends, (bins.values - origin[bins.inputs]) @ inner.slope[bins.inputs])
        size[bins.inputs] = np.maximum(size[bins.inputs], np.abs(bins.values).max(axis=0))
    terms = {}
    for feature in categorical:
        # In the table's own dtype, which may round a category such as 0.1 to one that the encoder does not know.
        codes = np.arange(len(steps.schema.columns[feature].categories or ()))
        inputs = np.where(owns[feature], narrow.inputs_at(feature, codes), origin)
        terms[feature], size = (inputs - origin) @ inner.slope, np.maximum(size, np.abs(inputs).max(axis=0))
    return replace(
        inner,
        unit=inner.coarsest_unit,
        intercept=inner.intercept + origin @ inner.slope,
        slope=(owns * gain) @ inner.slope,
        missing_term=(owns * (missing - origin)) @ inner.slope,
        category_terms=terms,
        stairs=stairs,
        bends=bends,
        validity=narrow.validity if stairs or bends else replace(narrow.validity, whole_numbers=frozenset()),
        size_slope=(owns * np.abs(gain)) @ inner.size_slope,
        size_constant=inner.size_constant + 2 * float(size @ inner.size_slope),
        narrow_slope=(owns * np.abs(gain)) @ (is_narrow * inner.size_slope),
        narrow_constant=2 * float(size @ (is_narrow * inner.size_slope)),
    )


def terms_over_groups(model: A, grouping: Grouping, schema: Schema) -> A:
    """Each value of a group adds the terms of all its dummies."""
    slope, size_slope, missing_term = map(grouping.of_features, (model.slope, model.size_slope, model.missing_term))
    category_terms, size_constant = grouping.renumbered(model.category_terms), model.size_constant
    narrow_sizes, narrow_constant = np.broadcast_to(model.narrow_slope, len(model.slope)), model.narrow_constant
    narrow_slope = grouping.of_features(narrow_sizes)
    for group in grouping.groups:
        columns, codes = list(group.columns), dummy_codes(group, schema).T
        category_terms[group.feature] = sum(map(model.terms_of, columns, codes))
        missing_term[group.feature] = model.missing_term[columns].sum(axis=0)
        slope[group.feature] = size_slope[group.feature] = narrow_slope[group.feature] = 0
        largest = [
            np.abs(model.bends[j].at(own)).max() if j in model.bends else 1
            for j, own in zip(columns, codes, strict=True)
        ]
        size_constant += float(model.size_slope[columns] @ largest)
        narrow_constant += float(narrow_sizes[columns] @ largest)
    return replace(
        model,
        slope=slope,
        missing_term=missing_term,
        category_terms=category_terms,
        stairs=grouping.renumbered(model.stairs),
        bends=grouping.renumbered(model.bends),
        size_slope=size_slope,
        size_constant=size_constant,
        narrow_slope=narrow_slope,
        narrow_constant=narrow_constant,
    )
