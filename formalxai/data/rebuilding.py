"""From coded points back to a table of the user's own form.

A column keeps its dtype whenever that can hold the values. Where it cannot, as with 2.5 among integers or a new
category, it takes the least wider one. Floats are rounded to their column's precision.
"""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from formalxai.data.forms import EXACT_INTEGERS, Form, Storage
from formalxai.runtime.arrays import Array


def rebuild(form: Form, points: Array, categories: Sequence[Array | None]) -> Any:
    """The table of these points. `categories` has the values behind each column's codes, or None for numbers."""
    points = np.asarray(points, float)
    if form.container == "polars":
        import polars as pl

        columns = zip(points.T, categories, form.storages, form.float_types, strict=True)
        return pl.DataFrame({name: _polars_column(*column) for name, column in zip(form.header, columns, strict=True)})
    block = _block(form, points) if all(values is None for values in categories) else None
    if form.container == "pandas":
        return _frame(form, points, categories, block)
    array = _array(form, points, categories) if block is None else block
    return array if form.container == "array" else form.sparse_type(array)


def _block(form: Form, points: Array) -> Array | None:
    """The points as one array, if all columns have one plain dtype and can keep it. This is the quick way."""
    storage, *others = set(form.storages)
    if others or not storage.is_plain:
        return None
    if not storage.is_whole or storage.holds(points).all():
        return _cast(points, storage.dtype)
    return None if form.container == "pandas" else points


def _frame(form: Form, points: Array, categories: Sequence[Array | None], block: Array | None = None) -> Any:
    import pandas as pd

    if block is None:
        columns = zip(points.T, categories, form.storages, form.float_types, strict=True)
        frame = pd.DataFrame({j: _pandas_column(*column) for j, column in enumerate(columns)})
    else:
        frame = pd.DataFrame(block)
    frame.columns = pd.RangeIndex(frame.shape[1]) if form.header is None else form.header
    return frame


def _array(form: Form, points: Array, categories: Sequence[Array | None]) -> Array:
    array: Array = _frame(form, points, categories).to_numpy(copy=True)
    is_text = all(getattr(storage.dtype, "kind", "") == "U" for storage in form.storages)
    return array.astype(str) if is_text and not np.isnan(points).any() else array


def _pandas_column(codes: Array, categories: Array | None, storage: Storage, float_type: Any) -> Any:
    import pandas as pd

    if categories is None and not storage.is_category:
        return _pandas_numbers(codes, storage, float_type)
    values, positions = _distinct(codes, categories)
    if storage.is_category:
        places = storage.dtype.categories.get_indexer(pd.Index(values.tolist(), tupleize_cols=False))
        if (places >= 0).all():
            return pd.Categorical.from_codes(np.append(places, -1)[positions], dtype=storage.dtype)
        if categories is None:
            return codes
        wider = pd.CategoricalDtype(_extended(storage.dtype.categories, values[places < 0]), storage.dtype.ordered)
        return _pandas_column(codes, categories, Storage(wider), float_type)
    if storage.number_type is not None and _are_numbers(values):
        return _pandas_numbers(np.append(values.astype(float), np.nan)[positions], storage, float_type)
    if (positions < 0).any():
        values = np.append(values, np.array([_blank(storage)], object))
    return _converted(pd.Series(values, dtype=object), storage).take(positions).reset_index(drop=True)


def _pandas_numbers(numbers: Array, storage: Storage, float_type: Any) -> Any:
    import pandas as pd

    if storage.is_whole and not storage.holds(numbers).all():
        return _cast(numbers, float_type)
    if storage.is_plain:
        return _cast(numbers, storage.dtype)
    if isinstance(storage.dtype, pd.SparseDtype):
        missing_fits = not storage.is_whole or not np.isnan(numbers).any()
        return pd.arrays.SparseArray(numbers, dtype=storage.dtype) if missing_fits else numbers
    if storage.is_object or storage.number_type is None:
        objects = [_blank(storage) if number != number else _scalar(number, storage) for number in numbers.tolist()]
        return _converted(pd.Series(objects, dtype=object), storage)
    missing = np.isnan(numbers)
    return pd.Series(_cast(np.where(missing, 0, numbers), storage.number_type)).astype(storage.dtype).mask(missing)


def _polars_column(codes: Array, categories: Array | None, storage: Storage, float_type: Any) -> Any:
    import polars as pl

    dtype = storage.dtype if storage.is_polars else None
    if categories is None:
        if storage.is_whole and not storage.holds(codes).all():
            dtype = None
        numbers = pl.Series(np.ascontiguousarray(_cast(codes, float_type)))
        numbers = numbers if storage.blank == "NaN" else numbers.fill_nan(None)
        return numbers if dtype is None else numbers.cast(dtype)
    values, positions = _distinct(codes, categories)
    if storage.number_type is not None and _are_numbers(values):
        return _polars_column(np.append(values.astype(float), np.nan)[positions], None, storage, float_type)
    if isinstance(dtype, pl.Enum):
        dtype = pl.Enum(list(dict.fromkeys([*dtype.categories, *values])))
    if isinstance(dtype, pl.Datetime | pl.Duration):
        distinct = _polars_times(values, dtype)
    else:
        distinct = pl.Series(values.tolist(), dtype=dtype)
    return distinct.extend_constant(None, 1).gather(positions % (len(values) + 1))


def _polars_times(values: Array, dtype: Any) -> Any:
    """Through whole numbers of the column's unit, since Python's own times stop at microseconds."""
    import pandas as pd
    import polars as pl

    times = pd.DatetimeIndex(values) if isinstance(dtype, pl.Datetime) else pd.TimedeltaIndex(values)
    return pl.Series(times.as_unit(dtype.time_unit).asi8).cast(dtype)


def _distinct(codes: Array, categories: Array | None) -> tuple[Array, Array]:
    """The values that occur, and the position of each row's among them, which is -1 if it is missing."""
    present, positions = ~np.isnan(codes), np.full(len(codes), -1)
    used, positions[present] = np.unique(codes[present], return_inverse=True)
    return used if categories is None else categories[used.astype(np.int64)], positions


def _extended(known: Any, new: Array) -> Any:
    """Categories with more at their end, in their own dtype if it holds them."""
    import pandas as pd

    joined = pd.Series([*known, *new], dtype=object)
    return pd.Index(_converted(joined, Storage(known.dtype)))


def _converted(objects: Any, storage: Storage) -> Any:
    """A Series of objects in the column's dtype, if that changes none of them."""
    if storage.is_object or (getattr(storage.dtype, "kind", "") in "US" and isinstance(storage.dtype, np.dtype)):
        return objects
    present = objects.notna()
    try:
        converted = objects.where(present, None).astype(storage.dtype)
        kept = converted.notna().equals(present) and converted[present].tolist() == objects[present].tolist()
    except (TypeError, ValueError, OverflowError):
        kept = False
    return converted if kept else objects.infer_objects()


def _are_numbers(values: Array) -> bool:
    return all(isinstance(value, Real) and abs(float(value)) < EXACT_INTEGERS for value in values.tolist())


def _scalar(number: float, storage: Storage) -> Any:
    return Decimal(repr(number)) if storage.scalar is Decimal else (storage.scalar or float)(number)


def _blank(storage: Storage) -> Any:
    import pandas as pd

    return {"NaN": np.nan, "None": None, "NA": pd.NA, "NaT": pd.NaT}[storage.blank]


def _cast(numbers: Array, dtype: Any) -> Array:
    with np.errstate(over="ignore"):
        return numbers.astype(dtype, copy=False)


def with_own_categories(table: Any) -> Any:
    """A table to hand on. pandas' category dtype would list the values of all other rows."""
    if type(table).__module__.partition(".")[0] != "pandas":
        return table
    return table.apply(lambda column: column.cat.remove_unused_categories() if column.dtype == "category" else column)
