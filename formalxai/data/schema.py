"""What the columns of a table are, and how to give points back in the user's own form.

Inside formalxai a point is a vector of floats: a number stands for itself, any other value is its position among
its column's categories, and NaN is a missing value.
"""

import re
import unicodedata
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np

from formalxai.data.forms import FLOAT64, Form, Storage, plain_storage, snapped
from formalxai.data.rebuilding import rebuild
from formalxai.data.times import microseconds, time_kind
from formalxai.runtime.arrays import Array, object_array, plain
from formalxai.runtime.errors import InputError, listing, warn

Feature: TypeAlias = str | int | tuple[Any, ...]  # a name, a position, or a label of several levels


@dataclass(frozen=True)
class Column:
    """What a column means. Its `dtype` and `blank` serve to ask a model until the user has brought a table."""

    name: str
    dtype: Any = FLOAT64  # None for a column that a model ignores, and that may hold anything
    categories: tuple[Any, ...] | None = None
    blank: float | None = np.nan  # scikit-learn's encoders tell None from NaN

    def value(self, code: float) -> Any:
        """What the user calls this code. A missing value is NaN."""
        if code != code:
            return np.nan
        if self.categories is not None:
            return self.categories[int(code)]
        kind = getattr(self.dtype, "kind", "f")
        if kind == "b" and code in (0, 1):
            return bool(code)
        return int(code) if kind in "iu" and float(code).is_integer() else float(code)

    def coded(self, values: Iterable[Any]) -> tuple["Column", Array]:
        """The codes of some values, and this column with those among them that are new."""
        codes = {value: code for code, value in enumerate(self.categories or ())}
        found = [codes.setdefault(plain(value), len(codes)) for value in values]
        return replace(self, categories=tuple(codes)), np.array(found, float)

    @cached_property
    def category_array(self) -> Array | None:
        return None if self.categories is None else object_array(self.categories)

    @cached_property
    def time_kind(self) -> str | None:
        """Whether the column holds "dates" or "durations", which are coded as categories but have an order."""
        return time_kind(self.categories or ())

    def quantities(self, codes: Array) -> Array:
        """Where the values behind some codes lie on a line: a number is itself, and a time its microseconds."""
        if self.time_kind is None:
            return codes
        return np.asarray(self._microseconds[np.nan_to_num(codes, nan=-1).astype(np.int64)])

    @cached_property
    def _microseconds(self) -> Array:
        return np.array([*map(microseconds, self.categories or ()), np.nan])

    @property
    def storage(self) -> Storage:
        dtype = FLOAT64 if self.dtype is None else self.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "iufb":
            return plain_storage(dtype)
        return Storage(dtype, "None" if self.blank is None else "NaN")


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    named: bool = False  # the names are the user's, so tables are matched by them
    container: str = "array"  # what a model is handed until there is a `form`: "array" or "pandas"
    labels: tuple[Any, ...] | None = None  # the column labels of such a frame
    form: Form | None = field(default=None, compare=False)  # that of the user's table, once one has been read

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @cached_property
    def categorical(self) -> tuple[int, ...]:
        return tuple(j for j, column in enumerate(self.columns) if column.categories is not None)

    @cached_property
    def unordered(self) -> tuple[int, ...]:
        """The categorical columns that hold no dates or durations."""
        return tuple(j for j in self.categorical if self.columns[j].time_kind is None)

    def position(self, feature: Feature) -> int:
        """The column that an option names."""
        position = position_of(feature, self.names)
        if isinstance(feature, Integral) and str(feature) in self.names and self.names[position] != str(feature):
            message = (
                f"The feature {feature} is taken for a position, which is the column {self.names[position]!r}. "
                f"Write '{feature}' for the column of that name, or {self.names[position]!r} for this one."
            )
            warn(message)
        return position

    def mask(self, features: Iterable[Feature] | Feature) -> Array:
        """Names or positions as a Boolean vector."""
        mask = np.zeros(len(self), bool)
        for feature in features if isinstance(features, Iterable) and not isinstance(features, str) else [features]:
            is_position = isinstance(feature, Integral)  # as in an AXp, and so without a doubt about its meaning
            mask[position_of(feature, self.names) if is_position else self.position(feature)] = True
        return mask

    def typed(self, feature: int) -> Column:
        """A column whose values are of the kind that the user's table has: 62 and True, where a model sees floats."""
        column, form = self.columns[feature], self.form
        if form is None or len(form.storages) != len(self) or form.storages[feature].number_type is None:
            return column
        return Column(column.name, form.storages[feature].number_type, column.categories, column.blank)

    def value(self, feature: int, code: float) -> Any:
        """What the user's table would hold for a code. scikit-learn's steps tell None from NaN."""
        is_none = feature in self.categorical and self.form is not None and self.form.storages[feature].blank == "None"
        return None if is_none and np.isnan(code) else self.typed(feature).value(code)

    def show(self, feature: int, code: float) -> str:
        """The shortest text that reads back, in the dtype of the user's column, as the value of this code."""
        value = self.value(feature, code)
        if isinstance(value, float) and self.form is not None:
            storage = self.form.storages[feature]
            if storage.is_narrow and storage.holds(np.array(value)):
                value = np.array(value, storage.number_type)[()]
        return show(value)

    def values(self, points: Array) -> Array:
        """Points as the user's values: floats if every column is numeric, else objects."""
        if not self.categorical:
            values = np.array(points, float)
            if self.form is None or not self.form.is_narrow:
                return values
            narrow = values.astype(np.result_type(*self.form.float_types))  # a model computes on it as on the table
            return narrow if np.array_equal(narrow, values, equal_nan=True) else values
        values = np.empty(points.shape, object)
        for j, column in enumerate(self.columns):
            values[..., j] = object_array([column.value(c) for c in points[..., j].ravel()]).reshape(points.shape[:-1])
        return values

    def row(self, point: Array) -> Any:
        """One point for the user: a Series where the columns have names, else an array."""
        import pandas as pd

        values = self.values(point)
        for j in self.categorical:
            if np.isnan(point[j]):
                values[j] = self.value(j, point[j])
        return pd.Series(values, index=list(self.names), dtype=values.dtype) if self.named else values

    def decode(self, points: Array) -> Any:
        """Points as a table of the user's own form."""
        return rebuild(self.form or self.default_form, points, [column.category_array for column in self.columns])

    @cached_property
    def default_form(self) -> Form:
        import pandas as pd

        header = None if self.labels is None else pd.Index(list(self.labels))
        return Form(self.container, tuple(column.storage for column in self.columns), header)

    @cached_property
    def precision(self) -> Array | None:
        """The bits of each column's floats, or None if all have 64. The codes of categories count as 64."""
        if self.form is None or not self.form.is_narrow:
            return None
        return np.where(self.mask(self.categorical), 64, self.form.precision)

    def bits(self, feature: int) -> int:
        return 64 if self.precision is None else int(self.precision[feature])

    def asked_like(self, other: "Schema") -> "Schema":
        """This schema, which was read after `other` and may have more categories, with the numbers of that one."""
        assert self.form is not None and other.form is not None
        storages = (
            theirs if column.categories is None else own
            for column, own, theirs in zip(self.columns, self.form.storages, other.form.storages, strict=True)
        )
        return self if self.form is other.form else replace(self, form=replace(other.form, storages=tuple(storages)))

    def rounded(self, points: Array) -> Array:
        """Points as the model gets them, with each number rounded to its column's precision."""
        return points if self.precision is None else snapped(points, self.precision)


def schema_of(width: int, labels: Sequence[Any] | None = None, dtype: Any = FLOAT64) -> Schema:
    """Numeric columns, with these labels or with none."""
    if labels is None:
        return Schema(tuple(Column(f"x{j}", dtype) for j in range(width)))
    return Schema(tuple(Column(str(label), dtype) for label in labels), True, "pandas", tuple(map(plain, labels)))


def position_of(feature: object, names: Sequence[str]) -> int:
    """The column that a name or a position stands for."""
    if isinstance(feature, str):
        return match_names([feature], names, "The table")[0]
    if isinstance(feature, Integral) and not isinstance(feature, bool) and 0 <= int(feature) < len(names):
        return int(feature)
    if isinstance(feature, tuple):
        for spelling in (str(feature), " ".join(map(str, feature))):  # XGBoost joins the levels with spaces
            if spelling in names:
                return names.index(spelling)
    way_out = f" Write '{feature}' for the column of that name." if str(feature) in names else ""
    raise InputError(f"A feature is a name or a position from 0 to {len(names) - 1}, not {feature!r}.{way_out}")


def match_names(wanted: Sequence[str], present: Sequence[str], what: str) -> list[int]:
    """Find each wanted name as it is written or, failing that, apart from letter case and spacing."""
    exact: dict[str, list[int]] = {}
    for position, name in enumerate(present):
        exact.setdefault(name, []).append(position)
    found = [exact.get(name, []) for name in wanted]
    if not all(found):
        loose: dict[str, list[int]] = {}
        taken = set(wanted)
        for position, name in enumerate(present):
            if name not in taken:
                loose.setdefault(loosely(name), []).append(position)
        found = [hits or loose.pop(loosely(name), []) for name, hits in zip(wanted, found, strict=True)]
    if absent := [name for name, hits in zip(wanted, found, strict=True) if not hits]:
        raise InputError(f"{what} has no column {listing(absent)}. Its columns are {listing(present)}.")
    if twice := [name for name, hits in zip(wanted, found, strict=True) if len(hits) > 1]:
        raise InputError(f"{what} has more than one column for {listing(twice)}. Rename or drop one.")
    return [hits[0] for hits in found]


def loosely(name: str) -> str:
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def show(value: Any) -> str:
    """A value as it appears in a rule or a label. A float gets the digits that tell it from all others of its type."""
    if isinstance(value, np.float32 | np.float16) and not float(value).is_integer():
        value = float(str(value))
    value = plain(value)
    if value is None or value != value:
        return "missing"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return repr(value) if isinstance(value, str) else str(value)


def printable(text: str) -> str:
    """Text with line breaks and terminal control codes spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def row_seed(seed: int, row: Array, schema: Schema) -> int:
    """A seed that depends on a row's values, so that neither its position nor `n_jobs` changes its scores.

    A category counts by its name, since the code of an unseen one depends on the rows that were read with it.
    """
    categorical = list(schema.categorical)
    numbers = np.where(np.isnan(row), np.inf, row).astype(np.float64)
    numbers[categorical] = 0
    names = ",".join(show(schema.columns[j].value(row[j])) for j in categorical)
    return (seed << 32 ^ seed >> 31 ^ zlib.crc32(numbers.tobytes() + names.encode())) % 2**63
