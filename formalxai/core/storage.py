"""The JSON form of a saved result. docs/python.md specifies it; a change needs a new version and a migration."""

import datetime
import json
import math
from collections.abc import Iterator, Mapping
from fractions import Fraction
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.errors import InputError, first_line
from formalxai.core.files import PathLike, write_text
from formalxai.core.schema import object_array, plain

FORMAT, VERSION = "formalxai.attribution", 1


class _Field(NamedTuple):
    one_for_each: str  # "feature" (of each row), "row" or "result"
    kind: type  # of each item
    nullable: bool = False
    required: bool = True  # False for a field that the files of an earlier release lack


_FIELDS = {
    "values": _Field("feature", Real),
    "lower": _Field("feature", Real),
    "upper": _Field("feature", Real),
    "data": _Field("feature", object, nullable=True),
    "reference": _Field("feature", object, nullable=True),
    "base_values": _Field("row", Real),
    "exact": _Field("row", bool),
    "method": _Field("row", str),
    "target": _Field("row", object, nullable=True),
    "work": _Field("row", Real),
    "note": _Field("row", str),
    "reference_index": _Field("row", int, nullable=True),
    "distance": _Field("row", Real, nullable=True),
    "game": _Field("result", str),
    "scope": _Field("result", str, nullable=True),
    "output": _Field("result", str, nullable=True),
    "epsilon": _Field("result", Real, nullable=True),
    "alpha": _Field("result", Real, nullable=True),
    "joint": _Field("result", int),
    "seed": _Field("result", int, nullable=True),
    "n_rows": _Field("result", int, nullable=True, required=False),
}


def dumps(fields: Mapping[str, Any]) -> str:
    document = {"format": FORMAT, "version": VERSION} | {name: _encode(value) for name, value in fields.items()}
    return json.dumps(document, ensure_ascii=False, allow_nan=False) + "\n"


def save(fields: Mapping[str, Any], path: PathLike) -> None:
    write_text(path, dumps(fields))


def load(path: PathLike) -> dict[str, Any]:
    try:
        document = json.loads(Path(path).read_bytes(), object_hook=_decode)
    except (OSError, ValueError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as a saved Attribution: {first_line(error)}") from error
    if not isinstance(document, dict) or str(document.pop("format", None)) != FORMAT:
        raise InputError(f"{path} is not a saved Attribution.")
    version = document.pop("version", None)
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} is damaged: it has no format version.")
    if version > VERSION:
        raise InputError(f"{path} has format version {version}, and this release reads {VERSION}. Upgrade formalxai.")
    if flaw := next(_flaws(document), None):
        raise InputError(f"{path} is damaged: {flaw}.")
    return _with_an_entry_for_each_row(document)


def _with_an_entry_for_each_row(document: dict[str, Any]) -> dict[str, Any]:
    """A result that was built by hand may have one value for all its rows."""
    rows = document["values"].shape[:-1]
    for name, field in _FIELDS.items():
        value = document.get(name)
        if rows and field.one_for_each == "row" and value is not None and np.ndim(value) == 0:
            document[name] = np.full(rows, value, object if isinstance(value, str) else None)
    return document


def _flaws(document: dict[str, Any]) -> Iterator[str]:
    """Whatever would make the result fail or mislead when it is used. Only the first flaw may be asked for."""
    for name, field in _FIELDS.items():
        if name not in document and field.required:
            yield f"it lacks {name}"
    values, names = document["values"], document.get("feature_names")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        yield "feature_names is not a list of names"
    if not isinstance(values, np.ndarray) or values.ndim not in (1, 2):
        yield "values is not an array of scores"
    rows = values.shape[:-1]
    shapes = {"feature": (*rows, len(names)), "row": rows, "result": ()}
    for name, field in _FIELDS.items():
        value = document.get(name)
        if value is None and field.nullable:
            continue
        shape, items = (value.shape, value.ravel().tolist()) if isinstance(value, np.ndarray) else ((), [value])
        if shape != shapes[field.one_for_each] and not (shape == () and field.one_for_each == "row"):
            yield f"{name} has the shape {shape}, where {shapes[field.one_for_each]} is expected"
        if odd := [item for item in items if not isinstance(item, field.kind) or isinstance(item, list | dict)]:
            yield f"{name} holds {odd[0]!r:.40}"


def _encode(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, np.ndarray):
        dtype = "object" if value.dtype.kind == "U" else value.dtype.name
        return {"dtype": dtype, "shape": list(value.shape), "items": _encode(value.ravel().tolist())}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, Fraction):
        return {"fraction": str(value)}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _decode(item: dict[str, Any]) -> Any:
    if item.keys() == {"dtype", "shape", "items"}:
        if np.dtype(item["dtype"]).kind not in "biufOMm":
            raise ValueError(f"no array has the dtype {item['dtype']!r}")
        return object_array(item["items"]).astype(item["dtype"]).reshape(item["shape"])
    readers: dict[str, Any] = {
        "float": float,
        "fraction": lambda text: Fraction(*map(int, text.split("/"))),
        "datetime": datetime.datetime.fromisoformat,
        "date": datetime.date.fromisoformat,
    }
    if len(item) == 1 and (tag := next(iter(item))) in readers:
        return readers[tag](item[tag])
    return item
