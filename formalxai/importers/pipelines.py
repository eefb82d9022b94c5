"""Rewrite a model of a pipeline's output as a model of the user's own columns, and find which values it accepts."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from formalxai.data.domains import LARGEST
from formalxai.data.schema import Schema, schema_of
from formalxai.linear.model import LinearModel
from formalxai.models.black_box import BlackBox
from formalxai.models.guard import quietly
from formalxai.models.imported import ImportedModel, with_unknown
from formalxai.models.preprocessing import Preprocessing
from formalxai.models.tracing import NUMBERS, Tracing
from formalxai.models.unwrapping import Unwrapped
from formalxai.oracles.encoded import encoded_by_steps
from formalxai.oracles.family import family_of
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, UnsupportedModelError, first_line


def input_sources(unwrapped: Unwrapped) -> Array:
    """For each input of the final estimator, the user's column that it comes from. There must be steps in front."""
    return np.array([trace.source for trace in Tracing(unwrapped).traces])


def read_preprocessing(black_box: BlackBox, inner: ImportedModel) -> Preprocessing:
    tracing = Tracing(black_box.unwrapped)
    traces, columns, ordinary = tracing.traces, tracing.columns, tracing.validity.ordinary
    whole_codes, unlisted, closed = set(), set(), set()
    for j, (source, state, *_) in enumerate(traces):
        native = inner.schema.columns[j]
        if j in inner.validity.unlisted and native.dtype is None:
            raise UnsupportedModelError(
                f"The {type(black_box.unwrapped.final).__name__} does not record which of its inputs are categories. "
                "Behind a pipeline, fit it with unordered category columns."
            )
        if state == "plain" and native.categories is not None and columns[source].categories is None:
            has_stand_in = j in inner.validity.open_ended - inner.validity.unlisted
            known = native.categories[:-1] if has_stand_in else native.categories
            columns[source] = replace(native, name=columns[source].name, categories=known)
            whole_codes |= {source} if j in inner.validity.whole_codes else set()
            unlisted |= {source} if j in inner.validity.unlisted else set()
            closed |= set() if has_stand_in else {source}  # XGBoost takes some unseen labels for known ones
        elif state in NUMBERS and (columns[source].categories, native.categories) != (None, None):
            raise _number_and_category(columns[source].name)
    for binned in tracing.bin_edges:
        if columns[binned].categories is not None:
            raise _number_and_category(columns[binned].name)
    for unused in set(range(len(columns))) - tracing.read - {trace.source for trace in traces}:
        columns[unused] = replace(columns[unused], dtype=None)

    schema = replace(schema_of(len(columns), black_box.labels), columns=tuple(columns))
    wider = replace(schema, columns=tuple(c if c.categories is None else with_unknown(c) for c in columns))
    listed = [j for j in schema.categorical if columns[j].dtype != bool and j not in unlisted | closed]
    unknown = {j: len(wider.columns[j].categories or ()) - 1 for j in listed}
    open_ended = accepted(black_box, wider, unknown, ordinary)
    schema = replace(schema, columns=tuple(wider.columns[j] if j in open_ended else c for j, c in enumerate(columns)))
    return Preprocessing(
        unwrapped=black_box.unwrapped,
        schema=schema,
        asked=schema,
        inputs=inner.schema,
        traces=tuple(trace._replace(functions=()) for trace in traces),
        bin_edges=tracing.bin_edges,
        validity=replace(
            tracing.validity,
            answers_beyond=_answers_beyond(black_box, schema, tracing),
            takes_missing=takes_missing(black_box, schema, ordinary),
            open_ended=open_ended | unlisted,
            whole_codes=frozenset(whole_codes),
            unlisted=frozenset(unlisted),
        ),
    )


def _number_and_category(name: str) -> UnsupportedModelError:
    return UnsupportedModelError(f"The pipeline uses {name!r} as a number and as a category.")


def _answers_beyond(black_box: BlackBox, schema: Schema, tracing: Tracing) -> Array:
    """For each column, whether the model takes a number that a step turns into NaN."""
    limits = tracing.validity
    below, above = limits.low - 1 - np.abs(limits.low), limits.high + 1 + np.abs(limits.high)
    answered: set[int] = set()
    for beyond in (below, above):
        values = {j: beyond[j] for j in tracing.gives_nan if abs(beyond[j]) < LARGEST}
        answered |= accepted(black_box, schema, values, limits.ordinary)
    return np.isin(range(len(schema)), list(answered))


def takes_missing(black_box: BlackBox, schema: Schema, ordinary: Array) -> Array:
    """For each column, whether the model predicts where it is missing."""
    features = range(len(schema))
    return np.isin(features, list(accepted(black_box, schema, dict.fromkeys(features, np.nan), ordinary)))


def accepted(
    black_box: BlackBox, schema: Schema, values: dict[int, Any], ordinary: Array | float = 0
) -> frozenset[int]:
    """The features for which the model predicts at all when given this value, among `ordinary` others."""

    def accepts(features: list[int]) -> bool:
        point = np.zeros((1, len(schema))) + ordinary
        point[0, features] = [values[j] for j in features]
        try:
            black_box.predict(point, schema)
        except InputError:
            return False
        return True

    return frozenset(values if not values or accepts(list(values)) else (j for j in values if accepts([j])))


def fold_pipeline(black_box: BlackBox, inner: ImportedModel) -> ImportedModel:
    """The import for tables of float64, which makes that of any other form when it is asked to."""
    steps = read_preprocessing(black_box, inner)
    return replace(_folded(black_box, inner, steps), specialise=partial(_for_form, inner, steps))


def _for_form(inner: ImportedModel, usual: Preprocessing, model: ImportedModel, schema: Schema) -> ImportedModel:
    """A scaler computes in the precision of its input, and an imputer or an encoder may tell None from NaN."""
    assert schema.form is not None
    unlisted = usual.validity.unlisted
    if schema.form.key == model.schema.default_form.key and not unlisted:
        return model
    if unlisted:  # now their categories are known
        columns = (schema.columns[j] if j in unlisted else own for j, own in enumerate(usual.schema.columns))
        named = replace(usual.schema, columns=tuple(columns))
        closed = replace(usual.validity, open_ended=usual.validity.open_ended - unlisted)
        usual = replace(usual, schema=named, validity=closed)
    try:
        with quietly():
            missing = takes_missing(model.black_box, schema, usual.validity.ordinary)
            precision = usual.validity.precision if schema.precision is None else schema.precision
            steps = replace(
                usual, asked=schema, validity=replace(usual.validity, takes_missing=missing, precision=precision)
            )
            if schema.form.container == "sparse":
                steps = steps.for_sparse_tables()
            if schema.precision is not None:
                steps = steps.with_reachable_limits()
            if steps.minds_fractions():
                steps = steps.on_whole_numbers()
            elif _changes_nothing(inner, steps, usual):
                return model
            return _folded(model.black_box, inner, steps)
    except UnsupportedModelError:
        raise
    except (ValueError, TypeError) as error:
        dtypes = ", ".join(dict.fromkeys(str(storage.dtype) for storage in schema.form.storages))
        raise UnsupportedModelError(
            f"This pipeline cannot be followed on a table of {dtypes}: {first_line(error)} "
            "Convert the numbers to float64."
        ) from error


def _changes_nothing(inner: ImportedModel, steps: Preprocessing, usual: Preprocessing) -> bool:
    if inner.validity.unlisted or (steps.is_coarse and steps.asked.precision is not None):
        return False
    if not np.array_equal(steps.validity.low, usual.validity.low):
        return False
    return steps.computes_like(usual) and _behind(inner, steps) is _behind(inner, usual)


def _behind(inner: ImportedModel, steps: Preprocessing) -> ImportedModel:
    """The inner import, for the form in which the steps hand it their output."""
    return inner.following(steps.output(steps.probes()[:1]).schema)


def _folded(black_box: BlackBox, inner: ImportedModel, steps: Preprocessing) -> ImportedModel:
    if inner.validity.unlisted:
        steps = steps.naming_inputs()
    steps.check_rises_through_zero()
    inner = _behind(inner, steps)
    if inner.validity.is_limited.any():
        raise UnsupportedModelError(
            "Steps with a limited range cannot be followed inside a member. Move them in front."
        )
    if inner.validity.whole_numbers:  # the steps hand on integers as they are
        steps = steps.on_whole_numbers()
    folded = family_of(inner).behind(inner, steps) or encoded_by_steps(inner, steps)
    if type(folded) is LinearModel and folded.bends:
        from formalxai.additive.model import AdditiveModel  # a family is imported only by those who use it

        folded = AdditiveModel.of(folded)
    return replace(folded, black_box=black_box, schema=steps.schema, piped=True, settle=None)
