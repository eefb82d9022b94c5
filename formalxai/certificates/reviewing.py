"""Checking a certificate against any model's file, by bringing the model into a form that the checker reads.

The certificate says which form of table and which labels it speaks of. All else comes from the model.
"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from formalxai import checker
from formalxai.certificates.sources import (
    ANY_DTYPE,
    is_dropped,
    own_file,
    read_form,
    translation,
    with_bare_margins,
    written_table,
)
from formalxai.data.containers import open_table
from formalxai.data.schema import Column, Schema
from formalxai.importers.files import ubjson
from formalxai.importers.importing import import_model
from formalxai.importers.reordering import in_order
from formalxai.models.guard import quietly
from formalxai.models.imported import ImportedModel
from formalxai.oracles.plain_form import PlainForm, inverse_at, label_of
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import FormalXAIError, InputError

_WHAT = "The certificate's space"
_WHOSE_LISTS = "Assumed, since the model does not record it: it was fitted with these columns in the category dtype."
_UBJSON = b"{L"  # how XGBoost's binary files begin


def check_against(certificate: bytes, model: ImportedModel, other: ImportedModel | None = None) -> str:
    """The checker's verdict on models that are loaded. Each is read in the way for which the proof was written."""
    with checker.rejecting_malformed():
        document = checker.parsed(certificate)
        second = None if other is None else _given(document | {"model": document["other"]}, other)
    return checker.check(certificate, *_given(document, model), other=second)


def given_file(document: dict[str, Any], path: Path, *, allow_pickle: bool) -> checker.Given:
    """Any model's file as the checker takes it, for a certificate's `model`."""
    content, model = path.read_bytes(), import_model(path, allow_pickle=allow_pickle)
    with checker.rejecting_malformed():
        library = document["model"]["format"]
    if content.startswith(_UBJSON) and library == "xgboost":
        return checker.Given(json.dumps(ubjson.loads(content), default=np.ndarray.tolist).encode())
    return _given(document, model, has_labels=checker.library_of(checker.decoded(content)) != "lightgbm")


def _given(document: dict[str, Any], model: ImportedModel, *, has_labels: bool = True) -> checker.Given:
    """Without `has_labels`, the model knows its classes by number alone."""
    with checker.rejecting_malformed():
        section = document["model"]
        file = None if section["format"] == "plain" else own_file(model.black_box)
        if file is not None:
            return checker.Given(file.content, file.assumed)
        if "other" in document:  # the second model of an equivalence takes its columns as the first does
            model = import_model(in_order(model, [column["name"] for column in section.get("columns", ())]))
        form = _fresh_form(model, document)
        if not has_labels and form["classes"] is not None:
            form["classes"] = section["classes"]
            form["assumed"].append(checker.assumed_labels(section["classes"]))
    return checker.Given(json.dumps(form).encode())


def _fresh_form(model: ImportedModel, document: dict[str, Any]) -> PlainForm:
    features, section = document["space"]["features"], document["model"]
    try:
        with quietly():
            schema, points = _stated_schema(model, document)
            _confirm(model, schema, points)
    except FormalXAIError as error:
        raise checker.Rejected(ascii(str(error))[1:-1]) from error
    followed = model.following(schema)
    followed = with_bare_margins(followed) if "columns" in document["claim"] else followed
    # The certificate says where it needs knots, and the model what the curves are there.
    columns = enumerate(section.get("columns", ()))
    knots = {j: [checker.number(x) for x, _, _ in column.get("knots", ())] for j, column in columns}
    try:
        with quietly():
            form = translation(followed, schema, features, knots, as_classes=section.get("classes") is not None)
    except InputError as error:
        raise checker.Rejected(ascii(str(error))[1:-1]) from error
    is_open = model.settle or any(model.schema.columns[j].dtype is None for j in model.validity.unlisted)
    form["assumed"] = [_WHOSE_LISTS] if is_open else []
    if form["link"] == "table":
        events = [document["claim"].get(key) or {"between": []} for key in ("prediction", "target")]
        form["inverse"] = inverse_at(followed, [end for event in events for end in event["between"] if end is not None])
    return form


def _stated_schema(model: ImportedModel, document: dict[str, Any]) -> tuple[Schema, Array]:
    """The model's columns with the certificate's labels and form, and points in which each of those labels occurs."""
    values = _values_by_column(document, len(model.schema))
    stated = document["model"].get("table")
    table = stated or _table_of_version_1(model, document["model"], values)
    columns, labels = list(_settled(model, stated, values).columns), []
    for j, stored in enumerate(table["columns"]):
        if columns[j].dtype is None and columns[j].categories is None and stored["dtype"] in (ANY_DTYPE, "category"):
            columns[j] = replace(columns[j], categories=() if values[j] else ("",))
        labels.append([] if columns[j].categories is None else _labels(columns[j], values[j], stored["dtype"]))

    points = np.tile(model.validity.ordinary, (max(1, *map(len, labels)), 1))
    for j, listed in enumerate(labels):
        if listed:
            columns[j], codes = columns[j].coded(listed)
            points[:, j] = np.resize(codes, len(points))
        elif values[j] and columns[j].categories is None:
            points[:, j] = np.nan if values[j][-1] is None else checker.number(values[j][-1])
    schema = replace(model.schema, columns=tuple(columns))
    schema = replace(schema, form=read_form(table, schema, labels))
    return schema, schema.rounded(points)


def _values_by_column(document: dict[str, Any], width: int) -> list[list[Any]]:
    """The domain and then the instance's value, as the certificate writes them. A column of any value has none."""
    own_columns = document["model"].get("columns")
    values: list[list[Any]] = [[] for _ in range(width)]
    for feature in document["space"]["features"]:
        for j in (j for _, j in feature.get("dummies", ()) if j is not None):
            spelled = own_columns and own_columns[j]["categories"]  # to CatBoost, True is not 1
            values[checker.position(j, width)] = spelled if spelled in ([0, 1], [1, 0]) else [0, 1]
        if "dummies" not in feature and feature.get("any") is not True:
            values[checker.position(feature["column"], width)] = [*feature["values"], feature["instance"]]
    return values


def _settled(model: ImportedModel, table: dict[str, Any] | None, values: list[list[Any]]) -> Schema:
    """The model's columns. Where it does not record which are categories, it is shown the instance, as a user would."""
    import pandas as pd

    if model.settle is None:
        return model.schema
    row = pd.DataFrame([[own[-1] if own else None for own in values]], columns=list(model.schema.names))
    dtypes = zip(row, table["columns"], strict=True) if table else ()
    row = row.astype({name: "category" for name, stored in dtypes if stored["dtype"] == "category"})
    return model.settle(open_table(row, _WHAT)) or model.schema


def _table_of_version_1(model: ImportedModel, section: dict[str, Any], values: list[list[Any]]) -> dict[str, Any]:
    """That version states no form. It is the model's usual one, in which a column that the model leaves open holds
    labels if the certificate gives it some."""
    table = written_table(model, model.schema)
    for j, column in enumerate(model.schema.columns):
        has_labels = any(isinstance(item, str) for item in values[j])
        if column.dtype is None and (has_labels or ("columns" in section and section["columns"][j]["categories"])):
            table["columns"][j]["dtype"] = ANY_DTYPE if is_dropped(model, j) else "category"
            table["container"] = "pandas.DataFrame"
    return table


def _labels(column: Column, items: list[Any], dtype: str) -> list[Any]:
    """The categories that a certificate writes in this way."""
    import pandas as pd

    known = {label_of(category): category for category in column.categories or ()}
    written = checker.labels(dict.fromkeys(item for item in items if item is not None))
    if dtype.lower().startswith(("date", "timedelta", "duration")):
        read = pd.Timestamp if dtype.lower().startswith("date") else pd.Timedelta
        return [known[label] if label in known else read(label) for label in written]
    return [known.get(label, label) for label in written]


def _confirm(model: ImportedModel, schema: Schema, points: Array) -> None:
    """Raise unless the import holds in this form for these labels, as the model's own `predict` confirms."""
    assert schema.form is not None
    reads_otherwise = model.sparse_is_missing and schema.form.container == "sparse"
    checker.require(not reads_otherwise, "XGBoost takes the zeros of a sparse matrix for missing values.")
    model.check_accepts(points, schema, _WHAT)
    answers = model.answers(schema.decode(points.copy()), len(points))
    model.check_belief(points, schema, answers, np.arange(len(points)), "the certificate's labels")
