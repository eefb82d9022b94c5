"""The values that each feature may take."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from formalxai.data.forms import largest, snapped
from formalxai.data.schema import Column, Feature, Schema, show
from formalxai.data.similarity import Neighbourhood
from formalxai.data.tables import Table, to_float32
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.errors import InputError, LimitError, Option

LARGEST = float(np.finfo(np.float32).max)  # the tree libraries reject anything beyond it
_ROWS_AT_ONCE = 32
MAX_LISTED_VALUES = 1_000_000


@dataclass(frozen=True)
class _Range:
    low: float = -math.inf
    high: float = math.inf
    _: KW_ONLY
    missing: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.low, numbers.Real) and isinstance(self.high, numbers.Real) and self.low <= self.high):
            raise InputError(f"A range needs numbers with low ≤ high, not {self.low!r} and {self.high!r}.")


class Real(_Range):
    """A domain: every number from `low` to `high`, both included.

    Parameters
    ----------
    low, high : float
        The bounds. By default there are none.
    missing : bool
        Whether the feature can be missing too.

    Examples
    --------
    >>> fx.Real(0, 120, missing=True).high
    120
    """


class Integer(_Range):
    """A domain: every whole number from `low` to `high`, both included.

    Parameters
    ----------
    low, high : float
        The bounds. By default there are none.
    missing : bool
        Whether the feature can be missing too.

    Examples
    --------
    >>> fx.Integer(0, 120, missing=True).high
    120
    """


@dataclass(frozen=True, init=False)
class Categorical:
    """A domain: the listed values.

    Parameters
    ----------
    values : iterable
        Categories, or numbers. None or NaN among them stands for a missing value.
    missing : bool
        Whether the feature can be missing too.

    Examples
    --------
    >>> fx.Categorical(["clerk", "chef", None])
    Categorical(values=('clerk', 'chef'), missing=True)
    """

    values: tuple[Any, ...]
    missing: bool

    def __init__(self, values: Iterable[Any], *, missing: bool = False) -> None:
        import pandas as pd

        is_listing = isinstance(values, Iterable) and not isinstance(values, str)
        given = list(islice(values, MAX_LISTED_VALUES + 1)) if is_listing else []
        if not given:
            raise InputError(f"Categorical takes a list of one or more values, not {values!r}.")
        if len(given) > MAX_LISTED_VALUES:
            raise LimitError(
                f"Categorical lists too many values (limit: {MAX_LISTED_VALUES:,}). For a range, use fx.Integer."
            )
        present = [plain(value) for value in given if not pd.isna(value)]
        object.__setattr__(self, "values", tuple(dict.fromkeys(present)))
        object.__setattr__(self, "missing", missing or len(present) < len(given))


Domain: TypeAlias = Real | Integer | Categorical
Domains: TypeAlias = Mapping[Feature, Domain]


@dataclass(frozen=True)
class Space:
    """A product of domains, in codes. A feature in `listed` takes those values; any other takes its range."""

    low: Array
    high: Array
    integer: Array
    missing: Array
    listed: Mapping[int, Array]
    declared: Array
    precision: Array | None = None  # the bits of each feature's floats, where some have fewer than 64

    @classmethod
    def whole(cls, schema: Schema) -> "Space":
        """Every number, and every category of the schema."""
        width = len(schema)
        listed = {j: np.arange(len(schema.columns[j].categories or ()), dtype=float) for j in schema.categorical}
        no = np.zeros(width, bool)
        return cls(np.full(width, -LARGEST), np.full(width, LARGEST), no, no, listed, no)

    @classmethod
    def observed(cls, data: Table) -> "Space":
        """The range of each numeric column, and the values seen in any other."""
        values, no = data.values, np.zeros(len(data.schema), bool)
        low, high = _by_column(np.minimum, values), _by_column(np.maximum, values)
        if (missing := np.isnan(low)).any():
            low, high = _by_column(np.fmin, values), _by_column(np.fmax, values)
        listed = {}
        for j in {*data.schema.categorical, *np.flatnonzero(data.flags).tolist()}:
            seen = np.unique(values[:, j]).astype(float)
            listed[j] = seen[~np.isnan(seen)]
        is_empty = np.isnan(low)
        low, high = np.where(is_empty, np.inf, _finite(low)), np.where(is_empty, -np.inf, _finite(high))
        return cls(low, high, no, missing, listed, no)

    def declaring(self, domains: Domains | None, schema: Schema) -> tuple["Space", Schema]:
        """This space with the user's domains in place, and the schema with any categories that they add."""
        if domains is None:
            return self, schema
        if not isinstance(domains, Mapping):
            raise InputError("domains must map features to fx.Real, fx.Integer or fx.Categorical.")
        low, high, integer, missing, declared = (
            array.copy() for array in (self.low, self.high, self.integer, self.missing, self.declared)
        )
        listed, columns = dict(self.listed), list(schema.columns)
        for feature, domain in domains.items():
            j = schema.position(feature)
            if domain is None:  # as a result has it for a feature that the model does not read
                continue
            if not isinstance(domain, _Range | Categorical):
                raise InputError(f"The domain of {feature!r} must be fx.Real, fx.Integer or fx.Categorical.")
            missing[j], declared[j], integer[j] = domain.missing, True, isinstance(domain, Integer)
            listed.pop(j, None)
            if isinstance(domain, Categorical) or columns[j].categories is not None:
                columns[j], listed[j] = _listed(domain, columns[j])
            else:
                low[j], high[j] = max(domain.low, -LARGEST), min(domain.high, LARGEST)
        low, high = _rounded(low, high, integer)
        space = replace(self, low=low, high=high, integer=integer, missing=missing, listed=listed, declared=declared)
        return space, replace(schema, columns=tuple(columns))

    def in_precision(self, precision: Array | None) -> "Space":
        """The space of floats with so many bits. A bound or a listed value stands for the float that it rounds to."""
        if precision is None:
            return self
        is_empty, most = self.low > self.high, largest(precision)
        low = np.where(is_empty, self.low, snapped(self.low.clip(-most, most), precision))
        high = np.where(is_empty, self.high, snapped(self.high.clip(-most, most), precision))
        listed = {j: np.unique(snapped(values, precision[j])) for j, values in self.listed.items()}
        return replace(self, low=low, high=high, listed=listed, precision=precision)

    def inward(self, features: Array | slice, low: Array, high: Array) -> tuple[Array, Array]:
        """Ranges of these features, with each end moved in to the nearest number of its feature's kind."""
        if self.integer.any():
            low, high = _rounded(low, high, self.integer[features])
        if self.precision is None:
            return low, high
        return snapped(low, self.precision[features], 1), snapped(high, self.precision[features], -1)

    def holding(self, instance: Array, schema: Schema, narrow: Array) -> "Space":
        """Widen inferred domains to hold the instance. Without that, fixing a feature could lose sufficiency."""
        absent = np.isnan(instance)
        inside = (instance >= self.low) & (instance <= self.high) & (~self.integer | (instance == np.floor(instance)))
        for j, values in self.listed.items():
            inside[j] = instance[j] in values
        outside = np.flatnonzero(~np.where(absent, self.missing, inside))
        if not len(outside):
            return self
        listed = dict(self.listed)
        for j in outside.tolist():
            edges = listed.get(j, np.array([self.low[j], self.high[j]]))
            if self.declared[j] and not (narrow[j] and instance[j] in to_float32(edges)):
                raise InputError(
                    f"The instance has {schema.names[j]} = {show(schema.columns[j].value(instance[j]))}, "
                    "which is outside the declared domain. Widen the domain."
                )
            if j in listed and not absent[j]:
                listed[j] = np.union1d(listed[j], instance[j])
        low, high = np.fmin(self.low, instance), np.fmax(self.high, instance)
        return replace(self, low=low, high=high, missing=self.missing | absent, listed=listed)

    def within(self, near: Neighbourhood) -> "Space":
        """The part of each domain that a fixed feature still ranges over."""
        absent = np.isnan(near.instance)
        low = np.where(absent, np.inf, np.maximum(self.low, near.low))
        high = np.where(absent, -np.inf, np.minimum(self.high, near.high))
        listed = {j: values[(values >= near.low[j]) & (values <= near.high[j])] for j, values in self.listed.items()}
        for j in near.listed:
            values = self.values(j, near.schema.names[j], "A predicate")
            listed[j] = values[near.holds(j, values)]
        low, high = self.inward(slice(None), low, high)
        return replace(self, low=low, high=high, missing=absent, listed=listed)

    def values(self, feature: int, name: str, purpose: str) -> Array:
        """The values of a finite domain, leaving out NaN."""
        if feature in self.listed:
            return self.listed[feature]
        low, high = self.low[feature], self.high[feature]
        if low >= high:
            return np.array([low] if low == high else [])
        if not self.integer[feature]:
            raise InputError(
                f"{purpose} needs a finite domain for {name!r}. Declare one with ",
                Option("domains", python="fx.Integer or fx.Categorical in domains"),
                ".",
            )
        return _whole_numbers(low, high, name)


def _by_column(extreme: np.ufunc, values: Array) -> Array:
    """NumPy is slow along short rows, so many rows are taken for a long one first."""
    if values.flags.c_contiguous and (n_whole := len(values) // _ROWS_AT_ONCE * _ROWS_AT_ONCE):
        long_row = extreme.reduce(values[:n_whole].reshape(-1, _ROWS_AT_ONCE * values.shape[1]), axis=0)
        values = np.vstack([long_row.reshape(_ROWS_AT_ONCE, -1), values[n_whole:]])
    return np.asarray(extreme.reduce(values, axis=0), float)


def _finite(numbers: Array) -> Array:
    return np.asarray(np.maximum(np.minimum(numbers, LARGEST), -LARGEST))


def _rounded(low: Array, high: Array, integer: Array) -> tuple[Array, Array]:
    return np.where(integer, np.ceil(low), low), np.where(integer, np.floor(high), high)


def _whole_numbers(low: float, high: float, name: str) -> Array:
    if high - low >= MAX_LISTED_VALUES:
        raise LimitError(f"The domain of {name!r} has too many values to list (limit: {MAX_LISTED_VALUES:,}).")
    return np.arange(math.ceil(low), math.floor(high) + 1, dtype=float)


def _listed(domain: _Range | Categorical, column: Column) -> tuple[Column, Array]:
    if isinstance(domain, Categorical):
        values = list(domain.values)
    elif isinstance(domain, Integer):
        values = _whole_numbers(domain.low, domain.high, column.name).astype(int).tolist()
    else:
        raise InputError(
            f"{column.name!r} is categorical, so its domain must list its values. Give them with ",
            Option("domains", python="fx.Categorical or fx.Integer"),
            ".",
        )
    if column.categories is not None:
        column, codes = column.coded(values)
        return column, np.sort(codes)
    if not all(isinstance(value, numbers.Real) and abs(float(value)) <= LARGEST for value in values):
        raise InputError(f"{column.name!r} is numeric, so its domain must list finite numbers.")
    return column, np.sort(np.array(values, float))


def measure(space: Space, j: int, name: str) -> float:
    """The number of a range's values or its length, leaving out NaN."""
    low, high = space.low[j], space.high[j]
    if max(-low, high) >= LARGEST:
        raise InputError(
            f"Theoretical SHAP needs a bounded domain for {name!r}. Pass ",
            Option("data"),
            ", or ",
            Option("domains"),
            ".",
        )
    if space.integer[j] or low >= high:
        return float(max(0, high - low + 1))
    if space.missing[j]:
        raise InputError(f"{name!r} is real and can be missing, so it has no uniform distribution. Declare its domain.")
    return float(high - low)
