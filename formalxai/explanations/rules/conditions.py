"""The conditions of a rule, in the user's own values. They need no table of codes, which would list other rows'."""

import math
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from formalxai.data.boxes import Side, side_of, with_side
from formalxai.data.decimals import as_typed, exactly, shortest_between
from formalxai.data.domains import LARGEST, Categorical, Integer, Real, Space
from formalxai.data.schema import Column, Schema
from formalxai.data.times import microseconds
from formalxai.oracles.base import Oracle
from formalxai.runtime.arrays import Array

NAME = "\0"  # in a condition's words, the place of its feature's name. No printed value has this character
OTHER = math.inf  # among a feature's listed codes, it stands for all values that are not listed
_SHARE_GIVEN_UP = 0.01  # of a range, so that its bound has fewer digits


@dataclass(frozen=True, kw_only=True)
class AllExcept(Categorical):
    """A rule's condition that every category meets but a few, also one that has never been seen.

    Attributes
    ----------
    barred : tuple
        The categories that do not meet it.
    values : tuple
        Some that do: those that the model knows or, in a likely rule, the common ones.
    missing : bool
        Whether a missing value meets it.

    Examples
    --------
    >>> X = pd.DataFrame({"job": ["chef", "clerk", "pilot", "none"] * 100})
    >>> rule = fx.find_rule(fx.SampleOracle(X, X.job != "none", X[:1], True), precision=0.9)
    >>> rule.conditions["job"].barred, rule.covers({"job": ["none", "judge"]}).tolist()
    (('none',), [False, True])
    """

    barred: tuple[Any, ...]


@dataclass(frozen=True)
class TimeSpan:
    """A likely rule's condition on dates or durations.

    Attributes
    ----------
    first, last : object
        The ends, both included. An open end is None.
    missing : bool
        Whether a missing value meets it.

    Examples
    --------
    >>> X = pd.DataFrame({"sold": pd.date_range("2024-01-01", periods=900)})
    >>> rule = fx.find_rule(fx.SampleOracle(X, X.sold.dt.year > 2024, X[-1:], True), precision=0.9)
    >>> rule.conditions["sold"].last is None
    True
    """

    first: Any
    last: Any
    missing: bool = False


Condition: TypeAlias = Real | Integer | Categorical | TimeSpan


def with_other(space: Space, feature: int) -> Space:
    """The space in which a listed feature can also take any value that is not listed."""
    side = side_of(space, feature)
    assert side.values is not None
    return with_side(space, feature, side._replace(values=np.union1d(side.values, OTHER)))


def condition_of(column: Column, side: Side, whole: Side, *, is_integer: bool = False) -> Condition:
    """What a box allows of a feature whose domain is `whole`."""
    if side.only_missing:
        return Categorical([None])
    if side.values is None:
        low, high = (_bound(end, is_integer) for end in (side.low, side.high))
        return (Integer if is_integer else Real)(low, high, missing=side.missing)
    values = tuple(column.value(code) for code in side.values.tolist() if code != OTHER)
    if OTHER not in side.values:
        return Categorical(values, missing=side.missing)
    assert whole.values is not None
    barred = tuple(map(column.value, np.setdiff1d(whole.values, side.values).tolist()))
    return AllExcept(values, side.missing, barred=barred)


def _bound(end: float, is_integer: bool) -> float:
    if abs(end) >= LARGEST:
        return math.copysign(math.inf, end)
    return int(end) if is_integer else end


def span_of(column: Column, side: Side, whole: Side) -> TimeSpan:
    """The time from the first date of a side to its last. It is open where the dates of the `whole` domain end."""
    assert side.values is not None and whole.values is not None
    times, every = column.quantities(side.values), column.quantities(whole.values)
    first = column.value(side.values[times.argmin()]) if times.min() > every.min() else None
    last = column.value(side.values[times.argmax()]) if times.max() < every.max() else None
    return TimeSpan(first, last, side.missing)


def meets(condition: Condition, column: Column, codes: Array) -> Array:
    """Which values of a column, given by their codes, meet a condition."""
    if isinstance(condition, AllExcept):
        is_met = ~_is_among(condition.barred, column, codes)
    elif isinstance(condition, Categorical):
        is_met = _is_among(condition.values, column, codes)
    elif isinstance(condition, TimeSpan):
        first = -math.inf if condition.first is None else microseconds(condition.first)
        last = math.inf if condition.last is None else microseconds(condition.last)
        is_met = (column.quantities(codes) >= first) & (column.quantities(codes) <= last)
    else:
        is_met = (codes >= max(condition.low, -LARGEST)) & (codes <= min(condition.high, LARGEST))
        if isinstance(condition, Integer):
            is_met &= codes == np.floor(codes)
    return np.where(np.isnan(codes), condition.missing, is_met)


def _is_among(values: tuple[Any, ...], column: Column, codes: Array) -> Array:
    return np.isin(codes, np.array(values, float) if column.categories is None else column.coded(values)[1])


def named_values(condition: Condition) -> tuple[Any, ...]:
    """The categories that tell whether a value meets a condition."""
    if isinstance(condition, AllExcept):
        return condition.barred
    if isinstance(condition, TimeSpan):
        return tuple(end for end in (condition.first, condition.last) if end is not None)
    return condition.values if isinstance(condition, Categorical) else ()


def side_in_words(oracle: Oracle, feature: int, box: Space, space: Space, *, may_narrow: bool) -> str:
    """One side of a box, with `NAME` for its feature. A bound at the edge of the space goes without saying.

    What is proven of a box holds in a narrower one, which may have shorter bounds. A share of a box does not.
    """
    schema, name = oracle.near.schema, NAME
    side, whole = side_of(box, feature), side_of(space, feature)
    if side.only_missing:
        return f"{name} is missing"
    if side.contains(whole._replace(missing=False)):
        return f"{name} is not missing"
    if side.values is None:
        bits = 64 if schema.precision is None else int(schema.precision[feature])
        low, high = as_typed(side.low, bits), as_typed(side.high, bits)
        if may_narrow:
            low, high = shortened(oracle, feature, side, is_integer=bool(space.integer[feature]))
        if low == high:
            present = f"{name} = {exactly(low)}"
        else:
            has_low, has_high = side.low > whole.low, side.high < whole.high
            present = _range(name, exactly(low) if has_low else None, exactly(high) if has_high else None)
    else:
        assert whole.values is not None
        barred = np.setdiff1d(whole.values, side.values)
        # "Not in" reads as if any other value met it. Only in a closed domain is the shorter list a matter of taste.
        names_the_barred = OTHER in side.values if OTHER in whole.values else len(barred) < len(side.values)
        if names_the_barred:
            absent = _membership(schema, feature, barred, "≠", "not in")  # which a missing value would seem to meet
            return absent if side.missing or not whole.missing else f"({absent} and not missing)"
        present = _membership(schema, feature, side.values, "=", "in")
    return f"({present} or missing)" if side.missing else present


def span_in_words(span: TimeSpan) -> str:
    name = NAME
    if span.first is None and span.last is None:
        return f"{name} is not missing"
    first, last = (None if end is None else str(end).removesuffix(" 00:00:00") for end in (span.first, span.last))
    present = f"{name} = {first}" if first == last else _range(name, first, last)
    return f"({present} or missing)" if span.missing else present


def share_in_words(count: int, total: int) -> str:
    """A percentage with one decimal. Only none of the rows is 0.0%, and only all of them are 100.0%."""
    text = f"{count / total:.1%}"
    if text == "0.0%" and count > 0:
        return "under 0.1%"
    return "over 99.9%" if text == "100.0%" and count < total else text


def _membership(schema: Schema, feature: int, codes: Array, for_one: str, for_several: str) -> str:
    name, values = NAME, [schema.show(feature, code) for code in codes.tolist()]
    if len(values) == 1:
        return f"{name} {for_one} {values[0]}"
    return f"{name} {for_several} {{{', '.join(values)}}}"


def _range(name: str, low: str | None, high: str | None) -> str:
    if low is None:
        return f"{name} ≤ {high}"
    return f"{name} ≥ {low}" if high is None else f"{low} ≤ {name} ≤ {high}"


def _values_at_hand(oracle: Oracle, feature: int) -> Array:
    """The instance's value, and those in the data."""
    own, data = oracle.near.instance[feature : feature + 1], oracle.population.data
    values = own if data is None else np.append(own, data.values[:, feature])
    return np.asarray(values[np.isfinite(values)], float)


def shortened(oracle: Oracle, feature: int, side: Side, *, is_integer: bool) -> tuple[float, float]:
    """Each bound as the shortest decimal inside the range that gives up little of it, and no value at hand."""
    at_hand, bits = _values_at_hand(oracle, feature), oracle.near.schema.bits(feature)
    kept = at_hand[side.allows(at_hand)]
    if is_integer or (len(at_hand) > 1 and len(kept) > 0 and (at_hand == np.floor(at_hand)).all()):
        return float(np.ceil(side.low)), float(np.floor(side.high))
    highest_low = kept.min(initial=side.low + _spare(side, side.low, kept))
    lowest_high = kept.max(initial=side.high - _spare(side, side.high, kept))
    low = shortest_between(as_typed(side.low, bits), as_typed(highest_low, bits))
    return low, shortest_between(as_typed(side.high, bits), as_typed(lowest_high, bits))


def _spare(side: Side, bound: float, kept: Array) -> float:
    """How far a bound may move inward."""
    if math.isinf(bound):
        return 0.0
    if max(-side.low, side.high) < LARGEST:
        return _SHARE_GIVEN_UP * (side.high - side.low)
    # The range has no width to go by. LightGBM puts its threshold for 0 at 1e-35.
    return _SHARE_GIVEN_UP * max(abs(bound), float(np.abs(kept - bound).max(initial=0)), 1e-30)
