"""Follow each of the user's columns through the steps in front of a model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.errors import InputError, UnsupportedModelError
from formalxai.core.schema import Array, Column, Schema, schema_of
from formalxai.importers.front import Front
from formalxai.models.anatomy import Anatomy
from formalxai.models.base import ImportedModel, with_unknown
from formalxai.models.black_box import BlackBox

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")


class _Trace(NamedTuple):
    """Where a column between two steps comes from."""

    source: int
    state: str = "plain"  # or "scaled", "encoded", "indicator"


def encoded_column(column: Column, categories: Array) -> Column:
    """A column with the categories that an encoder has learned."""
    import pandas as pd

    missing = categories[pd.isna(categories)].tolist()
    if len(missing) > 1:
        raise UnsupportedModelError(f"The encoder of {column.name!r} takes None and NaN for two categories.")
    column = replace(column, blank=None) if None in missing else column
    dtype = categories.dtype if categories.dtype.kind in "iufb" else np.dtype(object)
    return replace(column, dtype=dtype).coded(categories[~pd.isna(categories)])[0]


def input_sources(anatomy: Anatomy) -> Array:
    """For each input of the final estimator, the user's column that it comes from. There must be steps in front."""
    return np.array([trace.source for trace in _trace(anatomy)[0]])


def _trace(anatomy: Anatomy) -> tuple[list[_Trace], list[Column], set[int]]:
    """The traces of the model's inputs, the user's columns with their categories, and those that a step reads."""
    if anatomy.width is None:
        raise UnsupportedModelError(f"The pipeline's step {type(anatomy.first).__name__} cannot be imported.")
    columns = list(schema_of(anatomy.width, anatomy.labels).columns)
    traces, read = [_Trace(j) for j in range(anatomy.width)], set[int]()
    for step in anatomy.steps:
        traces = _follow(step, traces, columns, read)
    return traces, columns, read


def read_front(black_box: BlackBox, inner: ImportedModel) -> Front:
    steps = black_box.anatomy.steps
    traces, columns, read = _trace(black_box.anatomy)
    width, schema = len(columns), schema_of(len(columns), black_box.labels)
    whole_codes = set()
    for j, (source, state) in enumerate(traces):
        native = inner.schema.columns[j]
        if state == "plain" and native.categories is not None and columns[source].categories is None:
            known = native.categories[: -1 if j in inner.open_ended else None]
            columns[source] = replace(native, name=columns[source].name, categories=known)
            whole_codes |= {source} if j in inner.whole_codes else set()
        elif state in ("plain", "scaled") and (columns[source].categories, native.categories) != (None, None):
            raise UnsupportedModelError(f"The pipeline uses {columns[source].name!r} as a number and as a category.")
    for unused in set(range(width)) - read - {trace.source for trace in traces}:
        columns[unused] = replace(columns[unused], dtype=None)

    schema = replace(schema, columns=tuple(columns))
    wider = replace(schema, columns=tuple(c if c.categories is None else with_unknown(c) for c in columns))
    unknown = {j: len(wider.columns[j].categories or ()) - 1 for j in schema.categorical if columns[j].dtype != bool}
    open_ended = accepted(black_box, wider, unknown)
    schema = replace(schema, columns=tuple(wider.columns[j] if j in open_ended else c for j, c in enumerate(columns)))
    return Front(
        anatomy=black_box.anatomy,
        schema=schema,
        asked=schema,
        inputs=inner.schema,
        sources=np.array([trace.source for trace in traces]),
        takes_missing=takes_missing(black_box, schema),
        open_ended=open_ended,
        whole_codes=frozenset(whole_codes),
        clips=any(getattr(part, "clip", False) is True for step in steps for part in _parts(step)),
    )


def takes_missing(black_box: BlackBox, schema: Schema) -> Array:
    """For each column, whether the model predicts where it is missing."""
    features = range(len(schema))
    return np.isin(features, list(accepted(black_box, schema, dict.fromkeys(features, np.nan))))


def _parts(model: Any) -> Iterator[Any]:
    """A model, and all that it holds in pipelines, column transformers and searches."""
    yield model
    for _, part, *_ in (*getattr(model, "steps", ()), *getattr(model, "transformers_", ())):
        yield from _parts(part)
    if hasattr(model, "best_estimator_"):
        yield from _parts(model.best_estimator_)


def learned_categories(model: Any) -> Iterator[Any]:
    """Those of every encoder in a model, whether it can be imported or not."""
    for part in _parts(model):
        for categories in getattr(part, "categories_", ()):
            yield from categories


def accepted(black_box: BlackBox, schema: Schema, values: dict[int, Any]) -> frozenset[int]:
    """The features for which the model predicts at all when given this value."""

    def accepts(features: list[int]) -> bool:
        point = np.zeros((1, len(schema)))
        point[0, features] = [values[j] for j in features]
        try:
            black_box.predict(point, schema)
        except InputError:
            return False
        return True

    return frozenset(values if accepts(list(values)) else (j for j in values if accepts([j])))


def _follow(step: Any, traces: list[_Trace], columns: list[Column], read: set[int]) -> list[_Trace]:
    """The traces of a step's output. Encoders record their categories in `columns`."""
    name = type(step).__name__
    if step in (None, "passthrough") or (name == "FunctionTransformer" and step.func is None):
        return traces
    if step == "drop" or not traces:
        return []
    if not type(step).__module__.startswith("sklearn."):
        raise UnsupportedModelError(f"The pipeline's step {name} cannot be imported.")
    if name == "Pipeline":
        for _, inner in step.steps:
            traces = _follow(inner, traces, columns, read)
        return traces
    if name == "ColumnTransformer":
        parts = (_follow_part(step, key, part, traces, columns, read) for key, part, _ in step.transformers_)
        return [trace for found in parts for trace in found]
    read.update(trace.source for trace in traces)
    if name in _SCALERS:
        return _scaled(traces)
    if hasattr(step, "get_support"):
        return [traces[j] for j in step.get_support(indices=True)]
    if name == "SimpleImputer":
        return _impute(step, traces, columns)
    if name in ("OneHotEncoder", "OrdinalEncoder"):
        for (source, state), categories in zip(traces, step.categories_, strict=True):
            if state == "scaled":
                raise UnsupportedModelError(f"The pipeline scales {columns[source].name!r} before it encodes it.")
            if state == "plain":
                columns[source] = encoded_column(columns[source], categories)
        counts = step._n_features_outs if name == "OneHotEncoder" else [1] * len(traces)
        return [
            _Trace(trace.source, "encoded") for trace, count in zip(traces, counts, strict=True) for _ in range(count)
        ]
    raise UnsupportedModelError(f"The pipeline's step {name} cannot be imported.")


def _follow_part(
    whole: Any, key: str, part: Any, traces: list[_Trace], columns: list[Column], read: set[int]
) -> list[_Trace]:
    """The traces of one part of a column transformer."""
    weight = (whole.transformer_weights or {}).get(key, 1)
    if np.any(np.less(weight, 0)):
        raise UnsupportedModelError("Negative transformer_weights reverse a column, and cannot be imported.")
    found = _follow(part, [traces[j] for j in whole._transformer_to_input_indices[key]], columns, read)
    return found if np.all(np.equal(weight, 1)) else _scaled(found)


def _scaled(traces: list[_Trace]) -> list[_Trace]:
    return [trace._replace(state="scaled") if trace.state == "plain" else trace for trace in traces]


def _impute(imputer: Any, traces: list[_Trace], columns: list[Column]) -> list[_Trace]:
    import pandas as pd

    if not pd.isna(imputer.missing_values):
        raise UnsupportedModelError(f"SimpleImputer(missing_values={imputer.missing_values!r}) cannot be imported.")
    if imputer.missing_values is None:
        for trace in traces:
            columns[trace.source] = replace(columns[trace.source], blank=None)
    kept = [trace for trace, fill in zip(traces, imputer.statistics_, strict=True) if not pd.isna(fill)]
    flagged = imputer.indicator_.features_ if imputer.add_indicator else []
    return kept + [_Trace(traces[j].source, "indicator") for j in flagged]
