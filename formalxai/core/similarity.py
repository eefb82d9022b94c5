"""The similarity operators of the Explanation Game paper (section 2): when two values count as the same."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from formalxai.core.errors import InputError, Option, check_size
from formalxai.core.schema import Array, Column, Feature, Schema, plain, show
from formalxai.core.tables import to_float32


@dataclass(frozen=True)
class Relative:
    """Similar within `fraction` of the magnitude of the instance's value."""

    fraction: float

    def __post_init__(self) -> None:
        check_size("A relative tolerance", self.fraction)


@dataclass(frozen=True, init=False)
class Bins:
    """Similar in the same bin. A bin includes its lower edge, and the outermost two are unbounded."""

    edges: tuple[float, ...]

    def __init__(self, edges: Iterable[float]) -> None:
        values = np.array(list(edges) if isinstance(edges, Iterable) else [])
        if not values.size or values.ndim != 1 or values.dtype.kind not in "iuf" or not (np.diff(values) > 0).all():
            raise InputError(f"Bins takes the edges between the bins, as increasing numbers, not {edges!r}.")
        object.__setattr__(self, "edges", tuple(values.astype(float).tolist()))


Operator: TypeAlias = float | Relative | Bins | Callable[[Any, Any], bool] | None


@dataclass(frozen=True, kw_only=True)
class Similarity:
    """When a feature still counts as fixed, and when a prediction still counts as the same.

    An operator is None (equality), a number (an absolute tolerance), `Relative`, `Bins`, or a predicate
    `(value, instance_value) -> bool`. `features` is one operator, or a mapping from names or positions to operators;
    one tolerance for all features leaves those that are not numbers to equality. A missing value is similar to
    a missing value, and to nothing else.
    """

    features: Operator | Mapping[Feature, Operator] = None
    prediction: Operator = None

    def __post_init__(self) -> None:
        operators = self.features.values() if isinstance(self.features, Mapping) else [self.features]
        for operator in (*operators, self.prediction):
            if not (operator is None or isinstance(operator, Relative | Bins) or callable(operator)):
                check_size("A tolerance", operator)


_EQUALITY = Similarity()


def as_similarity(similarity: Similarity | None) -> Similarity:
    if similarity is not None and not isinstance(similarity, Similarity):
        raise InputError(f"similarity must be fx.Similarity(features=..., prediction=...), not {similarity!r}.")
    return similarity or _EQUALITY


def interval(operator: Operator, value: float) -> tuple[float, float]:
    """The closed range of the floats that are similar to `value`. Every scope takes its meaning from here."""
    assert not callable(operator)
    if isinstance(operator, Bins):
        edges = (-np.inf, *operator.edges, np.inf)
        index = int(np.searchsorted(operator.edges, value, side="right"))
        return edges[index], float(np.nextafter(edges[index + 1], -np.inf)) if index < len(operator.edges) else np.inf
    if operator is None or np.isinf(value):
        return value, value
    radius = operator.fraction * abs(value) if isinstance(operator, Relative) else float(operator)
    return value - radius, value + radius


def is_similar(operator: Operator, value: Any, reference: Any) -> bool:
    """The operator applied to two values, neither of them missing."""
    if callable(operator):
        return bool(operator(value, reference))
    if operator is None or value == reference:
        return bool(value == reference)
    if not (isinstance(value, Real) and isinstance(reference, Real)):
        raise InputError(f"A tolerance needs numbers, but was given {value!r} and {reference!r}. Use a predicate.")
    low, high = interval(operator, float(reference))
    return low <= float(value) <= high


def similar_predictions(operator: Operator, predictions: Array, prediction: Any) -> Array:
    """Which of the predictions count as the same as `prediction`."""
    numeric = predictions.dtype.kind in "iufb" and isinstance(prediction, Real | np.bool_)
    if not numeric or callable(operator):
        verdicts = {value: is_similar(operator, value, prediction) for value in set(predictions.tolist())}
        return np.array([verdicts[value] for value in predictions.tolist()], bool)
    if operator is None:
        return np.asarray(predictions == prediction)
    low, high = np.array(interval(operator, float(prediction)))
    if predictions.dtype == np.float32 or isinstance(prediction, np.float32):
        same = to_float32(predictions) == np.float32(prediction)
        return np.asarray(same | (predictions >= low) & (predictions <= high))
    return np.asarray((predictions >= low) & (predictions <= high))


def require_tolerance(similarity: Similarity) -> None:
    if similarity.prediction is None:
        raise InputError(
            "The predictions are real numbers, so say how far they may move and still count as the same: ",
            Option("tolerance", python="similarity=fx.Similarity(prediction=tolerance)"),
            ", where 0 demands equality.",
        )


def describe(name: str, operator: Operator, value: Any) -> str:
    """What being similar to `value` means, as a condition in a rule."""
    value = plain(value)
    if value != value:
        return f"{name} is missing"
    if callable(operator):
        return f"{name} ≈ {show(value)}"
    low, high = (value, value) if operator is None else interval(operator, float(value))
    if low == high:
        return f"{name} = {show(value)}"
    if isinstance(operator, Bins):
        return f"{show(low)} ≤ {name} < {show(np.inf if high == np.inf else np.nextafter(high, np.inf))}"
    return f"{low:.10g} ≤ {name} ≤ {high:.10g}"


class Neighbourhood:
    """The values that are similar to those of one instance, feature by feature."""

    def __init__(self, similarity: Similarity, schema: Schema, instance: Array, narrow: Array) -> None:
        self.similarity, self.schema, self.instance, self.narrow = similarity, schema, instance, narrow
        self.operators = _operators(similarity, schema)
        self.low, self.high = instance.copy(), instance.copy()
        self.listed: list[int] = []  # features whose similar values are no range of codes
        for j, operator in self.operators.items():
            if np.isnan(instance[j]):
                continue
            if callable(operator) or schema.columns[j].categories is not None:
                self.listed.append(j)
                if not self.holds(j, instance[j : j + 1])[0]:
                    raise InputError(f"The predicate for {schema.names[j]!r} finds a value dissimilar to itself.")
            else:
                self.low[j], self.high[j] = interval(operator, instance[j])

    def holds(self, feature: int, codes: Array) -> Array:
        """Which values of a listed feature are similar to the instance's."""
        column, operator = self.schema.columns[feature], self.operators[feature]
        reference = column.value(self.instance[feature])
        distinct, inverse = np.unique(codes, return_inverse=True)
        verdicts = [code == code and is_similar(operator, column.value(code), reference) for code in distinct.tolist()]
        return np.array(verdicts, bool)[inverse]

    def differences(self, points: Array) -> Array:
        """Where each point is not similar to the instance."""
        if self.operators:
            differs: Array = ~((points >= self.low) & (points <= self.high))
        else:
            differs = points != self.instance
        if (missing := np.isnan(self.instance)).any():
            differs[:, missing] = ~np.isnan(points[:, missing])
        for j in self.listed:
            differs[:, j] = ~self.holds(j, points[:, j])
        if self.narrow.any():
            differs &= ~(self.narrow & (to_float32(points) == to_float32(self.instance)))
        return differs

    def condition(self, feature: int) -> str:
        column = self.schema.columns[feature]
        return describe(column.name, self.operators.get(feature), column.value(self.instance[feature]))


def _operators(similarity: Similarity, schema: Schema) -> dict[int, Operator]:
    """The operator of each feature that is not compared by equality."""
    features = similarity.features
    if features is None:
        return {}
    if not isinstance(features, Mapping):
        return {j: features for j, column in enumerate(schema.columns) if callable(features) or _numeric(column)}
    operators = {schema.position(feature): operator for feature, operator in features.items() if operator is not None}
    for j, operator in operators.items():
        if not callable(operator) and not _numeric(schema.columns[j]):
            raise InputError(f"{schema.names[j]!r} does not hold numbers, so it takes a predicate, not a tolerance.")
    return dict(operators)


def _numeric(column: Column) -> bool:
    if column.categories is None:
        return getattr(column.dtype, "kind", "f") != "b"
    return all(isinstance(category, Real) for category in column.categories)
