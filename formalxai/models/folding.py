"""An affine model over the user's own features: behind a pipeline's steps, or over groups of dummy columns."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from formalxai.data.domains import LARGEST
from formalxai.data.groups import Grouping, dummy_codes
from formalxai.data.schema import Schema
from formalxai.models.affine import AffineModel, Stairs
from formalxai.models.bends import Bend
from formalxai.models.bins import bins_of, every_change
from formalxai.models.links import rank_of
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


def bends_of(inner: AffineModel, steps: Preprocessing, is_bent: Array) -> dict[int, Bend]:
    """By feature, the bend of each marked input. A feature has only one number for its slopes to meet."""
    n_numbers = np.bincount(steps.sources, steps.in_state(*NUMBERS))
    for trace in (steps.traces[k] for k in np.flatnonzero(is_bent & (n_numbers[steps.sources] > 1))):
        name = steps.schema.names[trace.source]
        bent_by = next((each.bent_by for each in steps.traces if each.source == trace.source and each.bent_by), "")
        raise UnsupportedModelError(
            f"This {inner.noun} gets {name!r} twice, and {bent_by or 'a step'} bends it. That is followed only before "
            "trees or bins. Hand the column on once, or pass the final estimator."
        )
    return {int(steps.sources[k]): Bend(steps, k) for k in np.flatnonzero(is_bent).tolist()}


def lines_of(steps: Preprocessing, is_sloped: Array) -> tuple[Array, Array]:
    """Each input at the ordinary point, and what a marked one gains for a unit of its number."""
    points = steps.ordinary_points(2)
    points[1, steps.sources[is_sloped]] = _FAR
    points[1, list(steps.schema.categorical)] = 0
    origin, far = steps.transform(points)
    return origin, np.where(is_sloped, (far - origin) / _FAR, 0.0)


def terms_behind(inner: A, steps: Preprocessing) -> A:
    if inner.stairs or inner.bends or inner.category_terms or inner.missing_term.any():
        if inner.size_slope.any():
            raise UnsupportedModelError(
                "Linear members with steps of their own cannot be followed behind further steps."
            )
        return tables_behind(inner, steps, np.zeros(len(steps.traces), bool))
    is_bent = bent_inputs(steps)
    bends, stairs = bends_of(inner, steps, is_bent), {}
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
    origin, gain = lines_of(steps, steps.in_state(*NUMBERS) & ~is_bent)
    origin, gain = np.where(is_bent, 0.0, origin), np.where(is_bent, steps.signs, gain)  # a slope meets a bend as it is
    missing = steps.inputs_if_missing()
    if narrow is not steps and narrow.is_coarse:  # a bend or a bin may make much of a small error in what is imputed
        missing = np.where(steps.in_state("bent", "binned"), narrow.inputs_if_missing(), missing)
    size = np.maximum(np.abs(origin), np.abs(missing))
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


def tables_behind(inner: A, steps: Preprocessing, is_curve: Array) -> A:
    """The terms that are constant on each category and on each piece of a number, however `inner` arrives at them.

    Each is a sum of that model's own terms, at the very inputs that the steps give. So the sizes stay as they are.
    The inputs that are marked count only where their feature is missing.
    """
    width, n_sums = len(steps.schema), len(inner.intercept)
    every: list[list[int]] = [[] for _ in range(width)]
    for k, source in enumerate(steps.sources.tolist()):
        every[source].append(k)
    tabled = [[k for k in own if not is_curve[k]] for own in every]

    def added(own: list[int], inputs: Array) -> Array:
        _require_known_codes(inner, steps, own, inputs)
        return sum((inner.terms_of(k, inputs[:, k]) for k in own), np.zeros((len(inputs), n_sums)))

    missing_term, if_missing = np.zeros((width, n_sums)), steps.inputs_if_missing()[None]
    for j in np.flatnonzero(steps.validity.takes_missing).tolist():
        missing_term[j] = added(every[j], if_missing)[0]
    codes = {j: np.arange(len(steps.schema.columns[j].categories or ())) for j in steps.schema.categorical}
    ends = _ends_of_pieces(inner, steps, {j: own for j, own in enumerate(tabled) if own and j not in codes})
    points = steps.ordinary_points(1 + max(map(len, ends.values()), default=0))
    for j, own in ends.items():
        points[: len(own) + 1, j] = np.append(own, np.nextafter(own[-1], np.inf)) if len(own) else points[0, j]
    inputs = steps.transform(steps.held(points))
    return replace(
        inner,
        slope=np.zeros((width, n_sums)),
        missing_term=missing_term,
        category_terms={j: added(tabled[j], steps.inputs_at(j, own)) for j, own in codes.items()},
        stairs={j: Stairs(own, added(tabled[j], inputs[: len(own) + 1])) for j, own in ends.items()},
        validity=steps.validity,
        size_slope=np.zeros(width),
        narrow_slope=0.0,
    )


def _ends_of_pieces(inner: AffineModel, steps: Preprocessing, inputs: dict[int, list[int]]) -> dict[int, Array]:
    """For some numbers, the last floats before any of their inputs enters another bin, or another of its stairs."""
    is_number = steps.in_state(*NUMBERS)
    climbing = {j: [k for k in own if is_number[k] and k in inner.stairs] for j, own in inputs.items()}

    def stairs_reached(feature: int, table: Array) -> Array:
        return np.column_stack([np.searchsorted(inner.stairs[k].ends, table[:, k]) for k in climbing[feature]])

    line = rank_of(np.array([-LARGEST, LARGEST]))
    crossings, bins = (
        every_change(steps, {j: line for j, own in climbing.items() if own}, stairs_reached),
        bins_of(steps),
    )
    return {j: np.union1d(crossings[j][0] if j in crossings else [], bins[j].ends if j in bins else []) for j in inputs}


def _require_known_codes(inner: AffineModel, steps: Preprocessing, own: list[int], inputs: Array) -> None:
    for k in own:
        is_closed = k in inner.category_terms and k not in inner.validity.open_ended
        if is_closed and (inputs[:, k] >= len(inner.known(k))).any():
            raise UnsupportedModelError(
                f"The steps turn a value of {steps.schema.names[steps.sources[k]]!r} into a code that this "
                f"{type(steps.unwrapped.final).__name__} has not learned. Hand it whole codes, and fit it with all."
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
