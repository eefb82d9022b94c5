"""Follow each of the user's columns through the steps in front of a model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.errors import InputError, UnsupportedModelError
from formalxai.core.schema import Array, Column, Schema, schema_of
from formalxai.core.tables import read_table
from formalxai.models.base import ImportedModel, with_unknown
from formalxai.models.black_box import BlackBox

_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")


class _Trace(NamedTuple):
    """Where a column between two steps comes from."""

    source: int
    state: str = "plain"  # or "scaled", "encoded", "indicator"


@dataclass(frozen=True)
class Front:
    """Preprocessing in which each input of the model depends on one column, and never falls as a number rises."""

    schema: Schema
    sources: Array  # for each input of the model, the user's column
    takes_missing: Array
    open_ended: frozenset[int]
    whole_codes: frozenset[int]
    transform: Callable[[Array], Array]  # from the user's points to the model's, by the pipeline's own arithmetic
    sparse: bool
    clips: bool

    def inputs_at(self, feature: int, values: Array) -> Array:
        """The model's inputs for some values of one column."""
        points = np.zeros((len(values), len(self.schema)))
        points[:, feature] = values
        return self.transform(points)


def encoded_column(column: Column, categories: Array) -> Column:
    """A column with the categories that an encoder has learned."""
    import pandas as pd

    missing = categories[pd.isna(categories)].tolist()
    if len(missing) > 1:
        raise UnsupportedModelError(f"The encoder of {column.name!r} takes None and NaN for two categories.")
    column = replace(column, blank=None) if None in missing else column
    dtype = categories.dtype if categories.dtype.kind in "iufb" else np.dtype(object)
    return replace(column, dtype=dtype).coded(categories[~pd.isna(categories)])[0]


def read_front(black_box: BlackBox, inner: ImportedModel) -> Front:
    steps = [step for step in flatten(black_box.source)[:-1] if step not in (None, "passthrough")]
    width = steps[0].n_features_in_ if steps else len(inner.schema)
    schema = schema_of(width, black_box.labels if steps else inner.black_box.labels)
    columns, traces = list(schema.columns), [_Trace(j) for j in range(width)]
    read: set[int] = set()
    for step in steps:
        traces = _follow(step, traces, columns, read)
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

    def apply(points: Array, schema: Schema) -> Any:
        table = schema.decode(points.copy())
        for step in steps:
            table = step.transform(table)
        return table

    schema = replace(schema, columns=tuple(columns))
    wider = replace(schema, columns=tuple(c if c.categories is None else with_unknown(c) for c in columns))
    unknown = {j: len(wider.columns[j].categories or ()) - 1 for j in schema.categorical if columns[j].dtype != bool}
    open_ended = accepted(black_box, wider, unknown)
    schema = replace(schema, columns=tuple(wider.columns[j] if j in open_ended else c for j, c in enumerate(columns)))
    return Front(
        schema=schema,
        sources=np.array([trace.source for trace in traces]),
        takes_missing=np.isin(np.arange(width), list(accepted(black_box, schema, dict.fromkeys(range(width), np.nan)))),
        open_ended=open_ended,
        whole_codes=frozenset(whole_codes),
        transform=lambda points: read_table(apply(points, schema), "The pipeline's output", like=inner.schema).points(),
        sparse=hasattr(apply(np.zeros((1, width)), schema), "nnz"),
        clips=any(name.endswith("clip") and value is True for name, value in black_box.source.get_params().items()),
    )


def flatten(model: Any) -> list[Any]:
    """The steps of a pipeline, with those of nested pipelines in their place."""
    if type(model).__name__ == "Pipeline" and type(model).__module__.startswith("sklearn."):
        return [inner for _, step in model.steps for inner in flatten(step)]
    return [model]


def learned_categories(model: Any) -> Iterator[Any]:
    """Those of every encoder in a model, whether it can be imported or not."""
    for categories in getattr(model, "categories_", ()):
        yield from categories
    for _, part, *_ in (*getattr(model, "steps", ()), *getattr(model, "transformers_", ())):
        yield from learned_categories(part)
    if hasattr(model, "best_estimator_"):
        yield from learned_categories(model.best_estimator_)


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
        for inner in flatten(step):
            traces = _follow(inner, traces, columns, read)
        return traces
    if name == "ColumnTransformer":
        if any(np.any(np.less(weight, 0)) for weight in (step.transformer_weights or {}).values()):
            raise UnsupportedModelError("Negative transformer_weights reverse a column, and cannot be imported.")
        parts = (
            (part, [traces[j] for j in step._transformer_to_input_indices[key]]) for key, part, _ in step.transformers_
        )
        return [trace for part, inputs in parts for trace in _follow(part, inputs, columns, read)]
    read.update(trace.source for trace in traces)
    if name in _SCALERS:
        return [trace._replace(state="scaled") if trace.state == "plain" else trace for trace in traces]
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
