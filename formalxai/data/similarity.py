"""The similarity operators of the Explanation Game paper (section 2): when two values count as the same."""

import datetime
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from formalxai.data.forms import snapped
from formalxai.data.schema import Column, Feature, Schema, show
from formalxai.data.tables import to_float32
from formalxai.data.times import is_duration, microseconds, time_kind
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.errors import InputError, Option, check_size


@dataclass(frozen=True)
class Relative:
    """A similarity operator: within a fraction of the magnitude of the instance's value.

    Parameters
    ----------
    fraction : float
        0 or more. It applies to numbers and to durations.

    Examples
    --------
    >>> within_a_tenth = fx.Similarity(features=fx.Relative(0.1))
    >>> fx.SampleOracle([[105], [120]], ["a", "b"], [100], "a", similarity=within_a_tenth).is_waxp([0])
    True
    """

    fraction: float

    def __post_init__(self) -> None:
        check_size("A relative tolerance", self.fraction)


@dataclass(frozen=True, init=False)
class Bins:
    """A similarity operator: in the same bin. A bin includes its lower edge, and the outermost two are unbounded.

    Parameters
    ----------
    edges : iterable of numbers, of dates or of durations
        The edges between the bins, in increasing order.

    Examples
    --------
    >>> age_groups = fx.Similarity(features=fx.Bins([18, 65]))
    >>> fx.SampleOracle([[64]], ["b"], [30], "a", similarity=age_groups).is_waxp([0])
    False
    """

    edges: tuple[Any, ...]

    def __init__(self, edges: Iterable[Any]) -> None:
        given = list(edges) if isinstance(edges, Iterable) else []
        are_times = time_kind(given) is not None
        values = np.array([microseconds(edge) for edge in given] if are_times else given)
        if not values.size or values.ndim != 1 or values.dtype.kind not in "iuf" or not (np.diff(values) > 0).all():
            raise InputError(f"Bins takes the edges between the bins, as increasing numbers or dates, not {edges!r}.")
        object.__setattr__(self, "edges", tuple(given if are_times else values.astype(float).tolist()))


Tolerance: TypeAlias = float | datetime.timedelta | np.timedelta64 | Relative | Bins
Operator: TypeAlias = Tolerance | Callable[[Any, Any], bool] | None


@dataclass(frozen=True, kw_only=True)
class Similarity:
    """When a feature still counts as fixed, and when a prediction still counts as the same.

    These are the similarity operators of the Explanation Game (section 2). An operator is None (equality), a number
    or a duration (an absolute tolerance), `Relative`, `Bins`, or a predicate `(value, instance_value) -> bool`.
    A missing value is similar to a missing value, and to nothing else.

    Parameters
    ----------
    features : operator, or mapping from names or positions to operators
        One tolerance for all features applies to those that it suits, and leaves the others to equality: a number
        suits numbers, and a duration suits dates and durations.
    prediction : operator
        A regressor needs one.

    Examples
    --------
    >>> sales = pd.DataFrame({"sold": pd.to_datetime(["2024-01-01", "2024-01-20"])})
    >>> same_week = fx.Similarity(features={"sold": pd.Timedelta(days=7)}, prediction=5)
    >>> fx.SampleOracle(sales, [100.0, 120.0], sales[:1], 100.0, similarity=same_week).is_waxp(["sold"])
    True
    """

    features: Operator | Mapping[Feature, Operator] = None
    prediction: Operator = None

    def __post_init__(self) -> None:
        operators = self.features.values() if isinstance(self.features, Mapping) else [self.features]
        for operator in (*operators, self.prediction):
            if operator is not None and not callable(operator):
                check_tolerance(operator)
        if _for_times(self.prediction):
            raise InputError(f"A prediction is a number or a class, so its tolerance cannot be {self.prediction!r}.")


def check_tolerance(tolerance: object) -> None:
    if is_duration(tolerance):
        if not microseconds(tolerance) >= 0:
            raise InputError(f"A tolerance must be a duration of 0 or more, not {tolerance!r}.")
    elif not isinstance(tolerance, Relative | Bins):
        check_size("A tolerance", tolerance)


def check_suits(tolerance: Operator, column: Column) -> None:
    """Refuse a tolerance of another kind than the column's values."""
    if _suits(tolerance, column):
        return
    if column.time_kind is not None:
        raise InputError(
            f"{column.name!r} holds {column.time_kind}, so its tolerance is a duration such as pd.Timedelta(days=30), "
            f"or fx.Bins of {column.time_kind}, not {tolerance!r}."
        )
    if _numeric(column):
        raise InputError(f"{column.name!r} holds numbers, so its tolerance cannot be {tolerance!r}.")
    raise InputError(f"{column.name!r} does not hold numbers, so it takes a predicate, not a tolerance.")


def _suits(tolerance: Operator, column: Column) -> bool:
    if column.time_kind is None:
        return _numeric(column) and not _for_times(tolerance)
    if isinstance(tolerance, Bins):
        return time_kind(tolerance.edges) == column.time_kind
    return is_duration(tolerance) or (isinstance(tolerance, Relative) and column.time_kind == "durations")


def _for_times(operator: Operator) -> bool:
    return is_duration(operator) or (isinstance(operator, Bins) and time_kind(operator.edges) is not None)


_EQUALITY = Similarity()


def as_similarity(similarity: Similarity | None) -> Similarity:
    if similarity is not None and not isinstance(similarity, Similarity):
        raise InputError(f"similarity must be fx.Similarity(features=..., prediction=...), not {similarity!r}.")
    return similarity or _EQUALITY


def interval(operator: Operator, value: float) -> tuple[float, float]:
    """The closed range of the floats that are similar to `value`. Every scope takes its meaning from here.

    Dates and durations go in and come out as microseconds.
    """
    assert not callable(operator)
    if isinstance(operator, Bins):
        inner = [microseconds(edge) for edge in operator.edges] if _for_times(operator) else operator.edges
        edges, index = (-np.inf, *inner, np.inf), int(np.searchsorted(inner, value, side="right"))
        return edges[index], float(np.nextafter(edges[index + 1], -np.inf)) if index < len(inner) else np.inf
    if operator is None or np.isinf(value):
        return value, value
    if isinstance(operator, Relative):
        radius = operator.fraction * abs(value)
    else:
        radius = (
            microseconds(operator) if isinstance(operator, datetime.timedelta | np.timedelta64) else float(operator)
        )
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
        raise no_tolerance()


def no_tolerance() -> InputError:
    return InputError(
        "The predictions are real numbers, so say how far they may move and still count as the same: ",
        Option("tolerance", python="similarity=fx.Similarity(prediction=tolerance)"),
        ", where 0 demands equality.",
    )


def describe(name: str, operator: Operator, value: Any, text: str | None = None, bits: int = 64) -> str:
    """What being similar to `value`, which is written as `text`, means as a condition on floats of so many bits."""
    value, text = plain(value), text or show(value)
    if value != value:
        return f"{name} is missing"
    if callable(operator):
        return f"{name} ≈ {text}"
    if operator is not None and time_kind([value]) is not None:
        return _describe_time(name, operator, value)
    low, high = (value, value) if operator is None else interval(operator, float(value))
    if low == high:
        return f"{name} = {text}"

    def end(number: float, side: int) -> str:
        return show(snapped(np.array(number), bits, side).astype(f"float{bits}")[()])

    if isinstance(operator, Bins):
        return f"{end(low, 1)} ≤ {name} < {end(np.nextafter(high, np.inf), 1)}"
    return f"{end(low, 1)} ≤ {name} ≤ {end(high, -1)}"


def _describe_time(name: str, tolerance: Operator, value: Any) -> str:
    if isinstance(tolerance, Bins):
        earlier = [edge for edge in tolerance.edges if microseconds(edge) <= microseconds(value)]
        later = tolerance.edges[len(earlier) :]
        return (f"{earlier[-1]} ≤ " if earlier else "") + name + (f" < {later[0]}" if later else "")
    radius = tolerance.fraction * abs(value) if isinstance(tolerance, Relative) else tolerance
    return f"{name} is within {radius} of {value}"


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
        """Which values of a feature that has a tolerance are similar to the instance's."""
        if feature not in self.listed:
            return np.asarray((codes >= self.low[feature]) & (codes <= self.high[feature]))
        column, operator = self.schema.columns[feature], self.operators[feature]
        if column.time_kind is not None and not callable(operator):
            low, high = interval(operator, column.quantities(self.instance[feature : feature + 1])[0])
            times = column.quantities(codes)
            return np.asarray((times >= low) & (times <= high))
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
        column, code = self.schema.columns[feature], float(self.instance[feature])
        text, bits = self.schema.show(feature, code), self.schema.bits(feature)
        return describe(column.name, self.operators.get(feature), column.value(code), text, bits)


def _operators(similarity: Similarity, schema: Schema) -> dict[int, Operator]:
    """The operator of each feature that is not compared by equality."""
    features = similarity.features
    if features is None:
        return {}
    if not isinstance(features, Mapping):
        return {j: features for j, c in enumerate(schema.columns) if callable(features) or _suits(features, c)}
    operators = {schema.position(feature): operator for feature, operator in features.items() if operator is not None}
    for j, operator in operators.items():
        if not callable(operator):
            check_suits(operator, schema.columns[j])
    return dict(operators)


def _numeric(column: Column) -> bool:
    if column.categories is None:
        return getattr(column.dtype, "kind", "f") != "b"
    return column.time_kind is None and all(isinstance(category, Real) for category in column.categories)
