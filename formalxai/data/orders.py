"""The order of a feature's values, where they have one: numbers, dates, and pandas' ordered categories."""

from numbers import Real

import numpy as np

from formalxai.data.domains import Space
from formalxai.data.groups import groups_of
from formalxai.data.schema import Schema
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError


def numbers_of(schema: Schema, space: Space, feature: int) -> Array | None:
    """By code, the numbers that a model takes for a feature's categories. None unless all in the space are numbers."""
    assert schema.form is not None
    labels = schema.columns[feature].categories or ()
    numbers = np.array([label if isinstance(label, Real) else np.nan for label in labels], float)
    is_label = schema.form.storages[feature].is_category or any(own.feature == feature for own in groups_of(schema))
    return None if is_label or np.isnan(numbers[space.listed[feature].astype(int)]).any() else numbers


def ranks_of(schema: Schema, space: Space, feature: int, way_out: str) -> Array | None:
    """By code, the place of each of a feature's categories in their order. None for a number."""
    column = schema.columns[feature]
    if column.categories is None:
        return None
    assert schema.form is not None
    if (storage := schema.form.storages[feature]).is_category and storage.dtype.ordered:
        order = {label: place for place, label in enumerate(storage.dtype.categories.tolist())}
        return np.array([order.get(label, np.nan) for label in column.categories], float)
    if column.time_kind is not None:
        return column.quantities(np.arange(len(column.categories), dtype=float))
    if (numbers := numbers_of(schema, space, feature)) is not None:
        return numbers
    raise InputError(
        f"{column.name!r} is a category without an order, so it can neither rise nor fall. Give it pandas' ordered "
        f"category dtype, or {way_out}."
    )
