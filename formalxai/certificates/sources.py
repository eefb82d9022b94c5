"""The models that the checker reads from their libraries' own files, and what those files leave out."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple, cast

import numpy as np

from formalxai import checker
from formalxai.data.forms import Form, Storage, plain_storage
from formalxai.data.schema import Column, Schema
from formalxai.models.affine import AffineModel
from formalxai.models.black_box import BlackBox
from formalxai.models.boosters import Booster
from formalxai.models.decisions import Cutoff
from formalxai.models.imported import ImportedModel
from formalxai.models.unwrapping import library_of
from formalxai.oracles.family import family_of
from formalxai.oracles.knots import knots_at
from formalxai.oracles.plain_form import PlainForm, label_of, written_codes
from formalxai.runtime.errors import require

ANY_DTYPE = "any"  # that of a column of labels which the model drops

_CONTAINERS = {"array": "numpy.ndarray", "pandas": "pandas.DataFrame", "polars": "polars.DataFrame"}
_SPARSE = re.compile(r"scipy\.sparse\.([a-z]{3}_(?:matrix|array))")
_NUMPY_NUMBERS = [np.dtype(code).type for code in "bBhHiIlLefd"]
_SCALARS = {kind.__name__: kind for kind in (*_NUMPY_NUMBERS, bool, int, float, Decimal)}  # in a column of objects
_BLANKS = ("NaN", "None", "NA", "NaT")
_POLARS_DTYPES = re.compile(r"(U?Int|Float)\d+|Boolean|String|Categorical|Date|Datetime|Duration")


class OwnFile(NamedTuple):
    content: bytes  # as the library saves the model
    assumed: dict[str, Any]  # the certificate's `model` section


def is_read_alike(model: ImportedModel, schema: Schema) -> bool:
    """Whether the library predicts on this form of table as on an array of floats, which is how the checker reads it.

    LightGBM casts an array of integers to float32, and has other rules for tiny numbers in other containers.
    """
    final = model.black_box.unwrapped.final
    if (final.library if isinstance(final, Booster) else library_of(final)) != "lightgbm" or schema.form is None:
        return True
    return schema.form.container in ("array", "pandas") and not model.validity.whole_numbers


def own_file(black_box: BlackBox) -> OwnFile | None:
    """None unless the file alone makes the predictions. It knows of no step in front, and of no wrapper's decision."""
    unwrapped = black_box.unwrapped
    if unwrapped.steps or unwrapped.movers:
        return None
    final, is_bare = unwrapped.final, isinstance(unwrapped.final, Booster)
    library = final.library if is_bare else library_of(final)
    classes = None if black_box.classes is None else list(map(label_of, black_box.classes.tolist()))
    assumed = {"format": library, "classes": classes}
    if library == "lightgbm":
        return OwnFile((final.booster if is_bare else final.booster_).model_to_string().encode(), assumed)
    if library == "xgboost":
        has_marker = not is_bare and final.missing is not None and not math.isnan(final.missing)
        assumed |= {"missing": float(final.missing) if has_marker else None, "stops_early": not is_bare}
        return OwnFile(bytes((final.booster if is_bare else final.get_booster()).save_raw("json")), assumed)
    return None


# The plain form of a model for the space of one certificate.
#
# It is made in the same way for the certificate's author and for its reviewer, so a proof that suits one suits the
# other.


def translation(
    model: ImportedModel,
    schema: Schema,
    features: list[dict[str, Any]],
    knots: Mapping[int, Collection[float]],
    as_classes: bool,
) -> PlainForm:
    """`model` follows `schema`, which is that of the user's columns. `features` are the certificate's.

    The form lists only the categories that those have: the others are from the data, or from the model's training.
    Of a column that may have any value, it keeps only the name. `knots` says where a bent column is to have them.
    """
    form = family_of(model).plain_form(model, schema, as_classes)
    for j in model.unread:
        form["columns"][j]["terms"] = []
        form["columns"][j].pop("knots", None)
    bent = [j for j, column in enumerate(form["columns"]) if "knots" in column]
    for j, rows in knots_at(model, {j: knots.get(j, ()) for j in bent}).items():
        form["columns"][j]["knots"] = rows
    for feature in features:
        if "dummies" in feature:
            for j in (j for _, j in feature["dummies"] if j is not None):
                _keep_categories(form, j, [0, 1])
                if j in bent:  # it has no other numbers, so its knots can be exact
                    off, on = cast(AffineModel, model).bends[j].at(np.array([0.0, 1.0])).tolist()
                    form["columns"][j] |= {"whole": True, "range": [0, 1], "knots": [[0, off, off], [1, on, on]]}
        elif feature.get("any") is not True:
            _keep_categories(form, feature["column"], feature["values"])
        elif feature["column"] in model.unread:  # if not, the checker is to see that it is read
            form["columns"][feature["column"]] |= {"categories": None, "range": [None, None]}
    return form | {"table": written_table(model, schema)}


def with_bare_margins(model: ImportedModel) -> ImportedModel:
    """For a claim about a classifier's margins: without a wrapper's cut, and with a single tree's probabilities."""
    if model.black_box.classes is None:
        return model
    return model.deciding(model.decision.inner if isinstance(model.decision, Cutoff) else model.decision)


def _keep_categories(form: PlainForm, j: int, labels: list[Any]) -> None:
    """Leave a column just these of its categories, and renumber the sets in its tests and terms."""
    column = form["columns"][j]
    if column["categories"] is None:
        return
    wanted = set(labels)
    codes = np.flatnonzero([label in wanted for label in column["categories"]])
    column["categories"] = [column["categories"][code] for code in codes]

    def renumbered(items: list[Any]) -> list[Any]:
        is_member = np.zeros(len(codes), bool)
        for low, high in checker.read_set(items):
            is_member[np.searchsorted(codes, low) : np.searchsorted(codes, high, side="right")] = True
        return written_codes(is_member) + [None] * (None in items)

    for test in form["tests"]:
        if test[0] == j:
            test[1] = renumbered(test[1])
    terms = [[renumbered(values), *addends] for values, *addends in column["terms"]]
    column["terms"] = [term for term in terms if term[0]]


def written_table(model: ImportedModel, schema: Schema) -> dict[str, Any]:
    """The `table` of a certificate, for the schema of the user's columns."""
    form = schema.form or schema.default_form
    container = _CONTAINERS.get(form.container) or f"scipy.sparse.{form.sparse_type.__name__}"
    columns = []
    for j, (column, storage) in enumerate(zip(schema.columns, form.storages, strict=True)):
        stored: dict[str, Any] = {"bits": 64 if schema.precision is None else int(schema.precision[j])}
        if is_dropped(model, j) and column.categories is not None:
            stored["dtype"] = ANY_DTYPE
        elif storage.is_category and column.categories is None:  # the model takes its values for plain numbers
            stored["dtype"] = "float64"
        else:
            stored["dtype"] = storage.dtype.base_type().__name__ if storage.is_polars else str(storage.dtype)
            stored |= {} if storage.blank == "NaN" else {"missing": storage.blank}
            stored |= {} if storage.scalar is None else {"scalar": storage.scalar.__name__}
        columns.append(stored)
    return {"container": container, "columns": columns}


def is_dropped(model: ImportedModel, column: int) -> bool:
    """Whether no step of a pipeline takes this column, so that it may hold anything."""
    return model.schema.columns[column].dtype is None and column not in model.validity.unlisted


def read_form(table: dict[str, Any], schema: Schema, labels: Sequence[Sequence[Any]]) -> Form:
    """The form that a certificate's `table` states, for a model's schema. `labels` has those of each column."""
    import scipy.sparse

    sparse = _SPARSE.fullmatch(table["container"])
    container = "sparse" if sparse else {name: own for own, name in _CONTAINERS.items()}[table["container"]]
    storages = tuple(
        _storage(stored, column, listed, container)
        for stored, column, listed in zip(table["columns"], schema.columns, labels, strict=True)
    )
    header = {"pandas": schema.default_form.header, "polars": list(schema.names)}.get(container)
    return Form(container, storages, header, getattr(scipy.sparse, sparse[1]) if sparse else None)


def _storage(stored: dict[str, Any], column: Column, labels: Sequence[Any], container: str) -> Storage:
    """A dtype that is unknown or does not suit the column gives way to the model's own. The verdict names that."""
    name, blank = stored["dtype"], _BLANKS[_BLANKS.index(stored.get("missing", "NaN"))]
    if name == ANY_DTYPE:
        dtype = np.dtype(object)
    else:
        dtype = _polars_dtype(name, labels) if container == "polars" else _pandas_dtype(name, column, labels)
    storage = Storage(dtype, blank, scalar=_SCALARS.get(stored.get("scalar", "")))
    if dtype is None or not _suits(storage, column, labels):
        return column.storage
    return plain_storage(dtype) if storage.is_plain else storage


def _suits(storage: Storage, column: Column, labels: Sequence[Any]) -> bool:
    """Whether a dtype is of the kind that holds a column's numbers, or its labels."""
    if storage.is_object or (storage.is_category and column.categories is not None):
        return True
    has_numbers = column.categories is None or any(isinstance(label, Real) for label in labels)
    return has_numbers == (storage.number_type is not None) or (column.categories is not None and not labels)


def _polars_dtype(name: str, labels: Sequence[Any]) -> Any:
    polars = require("polars", "polars")
    if name == "Enum":
        return polars.Enum(list(labels))
    return getattr(polars, name)() if _POLARS_DTYPES.fullmatch(name) else None


def _pandas_dtype(name: str, column: Column, labels: Sequence[Any]) -> Any:
    import pandas as pd

    if name == "category":  # XGBoost takes whole labels only in the type that it was fitted on
        return column.dtype if column.storage.is_category else pd.CategoricalDtype(list(labels))
    with suppress(TypeError, ValueError, NotImplementedError, ImportError):
        dtype = pd.api.types.pandas_dtype(name)
        return dtype if not isinstance(dtype, np.dtype) or dtype.kind in "iufbOUMm" else None
    return None
