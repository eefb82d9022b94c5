"""Rewrite a model of a pipeline's output as a model of the user's own columns."""

from dataclasses import replace
from functools import partial, singledispatch

import numpy as np

from formalxai.core.domains import LARGEST
from formalxai.core.errors import UnsupportedModelError, first_line
from formalxai.core.schema import Array, Schema
from formalxai.importers.front import Front
from formalxai.importers.pipeline_steps import read_front, takes_missing
from formalxai.importers.selfcheck import check_import
from formalxai.models.base import ImportedModel
from formalxai.models.black_box import BlackBox
from formalxai.models.guard import quietly
from formalxai.models.linear import LinearModel
from formalxai.models.nodes import Nodes, directions
from formalxai.models.rounding import FLOAT32_UNIT
from formalxai.models.trees import TreeEnsemble, membership

_BEYOND = 1e100  # no scaler takes a number that a tree library accepts this far
_FAR = 2.0**80  # far enough from 0 that a scaler's shift is lost in rounding, which leaves its slope


def fold_pipeline(black_box: BlackBox, inner: ImportedModel) -> ImportedModel:
    """The import for tables of float64, which makes that of any other form when it is asked to."""
    front = read_front(black_box, inner)
    return replace(_folded(black_box, inner, front), specialise=partial(_for_form, inner, front))


def _for_form(inner: ImportedModel, usual: Front, model: ImportedModel, schema: Schema) -> ImportedModel:
    """A scaler computes in the precision of its input, and an imputer or an encoder may tell None from NaN."""
    assert schema.form is not None
    if schema.form.key == model.schema.default_form.key:
        return model
    try:
        with quietly():
            front = replace(usual, asked=schema, takes_missing=takes_missing(model.black_box, schema))
            if front.minds_fractions():
                front = replace(front, whole_numbers=front.integer_columns())
            elif front.computes_like(usual) and _behind(inner, front) is _behind(inner, usual):
                return model
            found = _folded(model.black_box, inner, front)
            check_import(found, schema, partial(_without_overflow, replace(front, whole_numbers=found.whole_numbers)))
    except (ValueError, TypeError) as error:
        dtypes = ", ".join(dict.fromkeys(str(storage.dtype) for storage in schema.form.storages))
        raise UnsupportedModelError(
            f"This pipeline cannot be followed on a table of {dtypes}: {first_line(error)} "
            "Convert the numbers to float64."
        ) from error
    return found


def _behind(inner: ImportedModel, front: Front) -> ImportedModel:
    """The inner import, for the form in which the steps hand it their output."""
    return inner.following(front.output(front.probes()[:1]).schema)


def _without_overflow(front: Front, points: Array) -> Array:
    points = front.held(points)
    return np.asarray(points[~np.isinf(front.transform(points)).any(axis=1)])


def _folded(black_box: BlackBox, inner: ImportedModel, front: Front) -> ImportedModel:
    inner = _behind(inner, front)
    if inner.whole_numbers:  # the steps hand on integers as they are
        front = replace(front, whole_numbers=front.integer_columns())
    return replace(
        _fold(inner, front),
        black_box=black_box,
        schema=front.schema,
        takes_missing=front.takes_missing,
        open_ended=front.open_ended,
        whole_codes=front.whole_codes,
        piped=True,
    )


@singledispatch
def _fold(inner: ImportedModel, front: Front) -> ImportedModel:
    raise UnsupportedModelError(f"A {type(inner).__name__} cannot be imported behind preprocessing.")


@_fold.register
def _trees(inner: TreeEnsemble, front: Front) -> TreeEnsemble:
    return replace(inner, nodes=_nodes(inner, front), whole_numbers=front.whole_numbers)


@_fold.register
def _linear(inner: LinearModel, front: Front) -> LinearModel:
    if front.clips:
        raise UnsupportedModelError("A scaler with clip=True makes a linear model non-linear.")
    # Narrow floats only add roundings, which the slack covers. The terms themselves are read in float64.
    narrow, front, unit = front, front.in_float64(), inner.unit
    if narrow.asked.precision is not None and not narrow.computes_like(front):
        if (narrow.asked.precision == 16).any():
            raise UnsupportedModelError("In float16 the steps round too coarsely for a linear model to be followed.")
        unit = max(unit, FLOAT32_UNIT)
    width, categorical = len(front.schema), list(front.schema.categorical)
    owns = front.sources == np.arange(width)[:, None]
    points = np.array([np.zeros(width), np.full(width, _FAR), np.where(front.takes_missing, np.nan, 0)])
    points[1, categorical] = 0
    origin, far, missing = front.transform(points)
    gain, size = (far - origin) / _FAR, np.maximum(np.abs(origin), np.abs(missing))
    terms = {}
    for feature in categorical:
        inputs = front.inputs_at(feature, np.arange(len(front.schema.columns[feature].categories or ())))
        terms[feature], size = (inputs - origin) @ inner.slope, np.maximum(size, np.abs(inputs).max(axis=0))
    return replace(
        inner,
        unit=unit,
        intercept=inner.intercept + origin @ inner.slope,
        slope=(owns * gain) @ inner.slope,
        missing_term=(owns * (missing - origin)) @ inner.slope,
        category_terms=terms,
        size_slope=(owns * np.abs(gain)) @ inner.size_slope,
        size_constant=inner.size_constant + 2 * float(size @ inner.size_slope),
        monotone=inner.monotone and bool(((owns * gain != 0).sum(axis=1) <= 1).all()),
    )


def _nodes(inner: TreeEnsemble, front: Front) -> Nodes:
    nodes, tests = inner.nodes, inner.tests_by_feature
    if inner.sparse_is_missing and front.is_sparse():
        if not np.isnan(nodes.band).all():
            raise UnsupportedModelError("This XGBoost model has both a sparse input and a missing marker.")
        nodes = nodes._replace(band=np.zeros_like(nodes.band))  # a sparse matrix leaves out its zeros
    nan_left, members = nodes.nan_left.copy(), dict[int, Array]()
    at_nan = front.transform(np.where(front.takes_missing, np.nan, 0)[None])[0]
    for j, which in enumerate(tests):
        nan_left[which] = directions(nodes, which, at_nan[j : j + 1])[:, 0]
    for feature in front.schema.categorical:
        inputs = front.inputs_at(feature, np.arange(len(front.schema.columns[feature].categories or ())))
        for j in np.flatnonzero(front.sources == feature).tolist():
            members |= dict(zip(tests[j].tolist(), directions(nodes, tests[j], inputs[:, j].copy()), strict=True))

    numeric = [j for j, which in enumerate(tests) if len(which) and front.sources[j] not in front.schema.categorical]
    edges = {
        j: np.append(nodes.threshold[tests[j]], [np.nextafter(nodes.band[j, 0], -np.inf), nodes.band[j, 1]])
        for j in numeric
    }
    threshold, band_left, band = nodes.threshold.copy(), nodes.band_left.copy(), np.full((len(front.schema), 2), np.nan)
    unbanded = []
    for j, pulled in _last_at_most(front, edges).items():
        which, feature, (before, last) = tests[j], front.sources[j], pulled[-2:]
        threshold[which] = pulled[:-2]
        if before == -np.inf and last == np.inf:  # an input that is always in its band
            threshold[which] = np.where(band_left[which], np.inf, -np.inf)
        elif before < last:
            own = max(np.nextafter(before, np.inf), -LARGEST), min(last, LARGEST)
            if not np.isnan(band[feature, 0]) and tuple(band[feature]) != own:
                raise UnsupportedModelError(
                    f"Two different values of {front.schema.names[feature]!r} count as missing."
                )
            band[feature] = own
            continue
        unbanded.append(j)
    for j in unbanded:
        band_left[tests[j]] = band[front.sources[j], 0] <= threshold[tests[j]]
    categories = membership(members, len(threshold), front.schema)
    return Nodes(*nodes[:3], front.sources[nodes.feature], threshold, nan_left, band_left, *categories, band)


def _last_at_most(front: Front, edges: dict[int, Array]) -> dict[int, Array]:
    """For each input and edge, the largest float that the pipeline turns into at most that edge.

    Bisection over the floats themselves makes this exact, where inverting a scaler's formula would be off by a few
    roundings. Edges of different columns share a row, so each step is one call of the pipeline.
    """
    if not edges:
        return {}
    distinct = {j: np.unique(values, return_inverse=True) for j, values in edges.items()}
    filled, rows = np.zeros(len(front.schema), np.int64), []
    for j, (values, _) in distinct.items():
        rows.append(filled[front.sources[j]] + np.arange(len(values)))
        filled[front.sources[j]] += len(values)
    counts = [len(part) for part in rows]
    row, inputs = np.concatenate(rows), np.repeat(list(distinct), counts)
    edge = np.concatenate([values for values, _ in distinct.values()])

    def as_float(rank: Array) -> Array:
        return np.asarray(np.sign(rank) * np.abs(rank).view(np.float64))

    top = int(np.float64(LARGEST).view(np.int64))
    low, high, points = np.full(len(edge), -top - 1), np.full(len(edge), top + 1), np.zeros((filled.max(), len(filled)))
    low[edge >= _BEYOND] = top  # these need no search, which would take narrow floats to where they overflow
    high[~(edge > -_BEYOND)] = -top
    while (open_ := low + 1 < high).any():
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        points[row, front.sources[inputs]] = np.where(open_, as_float(middle), 0)
        under = front.transform(front.held(points))[row, inputs] <= edge
        low, high = np.where(open_ & under, middle, low), np.where(open_ & ~under, middle, high)
    found = np.where(low < -top, -np.inf, np.where(low == top, np.inf, as_float(low)))
    parts = np.split(found, np.cumsum(counts)[:-1])
    return {j: part[inverse] for (j, (_, inverse)), part in zip(distinct.items(), parts, strict=True)}
