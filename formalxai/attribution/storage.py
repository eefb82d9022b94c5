"""The JSON form of a saved result. docs/python.md specifies it; a change needs a new version, and the old must open."""

import datetime
import json
import math
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import partial
from numbers import Real
from pathlib import Path
from types import UnionType
from typing import Any, NamedTuple

import numpy as np

from formalxai.data import domains
from formalxai.runtime.arrays import object_array, plain
from formalxai.runtime.errors import InputError, first_line, listing
from formalxai.runtime.files import PathLike, write_text

FORMAT, VERSION = "formalxai.attribution", 3
_MICROSECOND = datetime.timedelta(microseconds=1)


class _Field(NamedTuple):
    one_for_each: str  # "feature" (of each row), "row", "result", or "name" in a mapping
    kind: type | UnionType  # of each item
    nullable: bool = False
    since: int = 1  # the version that added it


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
    "n_rows": _Field("result", int, nullable=True, since=2),
    "row_label": _Field("row", object, nullable=True, since=2),
    "reference_label": _Field("row", object, nullable=True, since=2),
    "seconds": _Field("row", Real, nullable=True, since=2),
    "domains": _Field("name", domains.Domain, nullable=True, since=2),
    "fingerprint": _Field("result", str, nullable=True, since=2),
    "options": _Field("name", object, nullable=True, since=2),
    "versions": _Field("name", str, nullable=True, since=2),
    "cut_short": _Field("row", bool, since=3),
}


def fields_with_one_for_each(what: str) -> tuple[str, ...]:
    return tuple(name for name, field in _FIELDS.items() if field.one_for_each == what)


UNREADABLE = (OSError, ValueError, TypeError, AttributeError, ArithmeticError, RecursionError)


def document_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    if fields.get("domains"):  # a feature that may have any value is left out
        fields = {**fields, "domains": {name: each for name, each in fields["domains"].items() if each is not None}}
    return {"format": FORMAT, "version": VERSION} | {name: encode(value) for name, value in fields.items()}


def dumps(fields: Mapping[str, Any]) -> str:
    return json.dumps(document_of(fields), ensure_ascii=False, allow_nan=False) + "\n"


def save(fields: Mapping[str, Any], path: PathLike) -> None:
    write_text(path, dumps(fields))


def loads(content: bytes | str) -> Any:
    """What `encode` was given. It raises one of `UNREADABLE`."""
    return json.loads(content, object_hook=_decode)


def load(path: PathLike) -> dict[str, Any]:
    try:
        document = loads(Path(path).read_bytes())
    except UNREADABLE as error:
        raise InputError(f"Cannot read {path} as a saved Attribution: {first_line(error)}") from error
    return fields_of(document, path)


def version_of(document: Any, path: PathLike, name: str, newest: int) -> int:
    """Take the name of its format and its version out of a decoded document, and check them."""
    if not isinstance(document, dict) or str(document.pop("format", None)) != name:
        raise InputError(f"{path} is not a saved {name.partition('.')[2].capitalize()}.")
    version = document.pop("version", None)
    if not isinstance(version, int) or version < 1:
        raise InputError(f"{path} is damaged: it has no format version.")
    if version > newest:
        raise InputError(f"{path} has format version {version}, and this release reads {newest}. Upgrade formalxai.")
    return version


def fields_of(document: Any, path: PathLike) -> dict[str, Any]:
    """The fields of a decoded document, checked. Those that its version lacks are None."""
    version = version_of(document, path, FORMAT, VERSION)
    if flaw := next(_flaws(document, version), None):
        raise InputError(f"{path} is damaged: {flaw}.")
    if unknown := sorted(document.keys() - {*_FIELDS, "feature_names"}):
        raise InputError(f"{path} is damaged, or from a later release: it has the fields {listing(unknown)}.")
    if document.get("domains") is not None:
        document["domains"] = dict.fromkeys(document["feature_names"]) | document["domains"]
    if version < 3:  # the note was all that told of it
        document["cut_short"] = plain(np.vectorize(lambda note: "time limit" in note, [bool])(document["note"])[()])
    return _with_an_entry_for_each_row(dict.fromkeys(_FIELDS) | document)


def _with_an_entry_for_each_row(document: dict[str, Any]) -> dict[str, Any]:
    """A result that was built by hand may have one value for all its rows."""
    rows = document["values"].shape[:-1]
    for name, field in _FIELDS.items():
        value = document.get(name)
        if rows and field.one_for_each == "row" and not isinstance(value, np.ndarray | None):
            entry = np.array([value]) if isinstance(value, int | float) else object_array([value])
            document[name] = entry.repeat(rows[0])
    return document


def _flaws(document: dict[str, Any], version: int) -> Iterator[str]:
    """Whatever would make the result fail or mislead when it is used. Only the first flaw may be asked for."""
    for name, field in _FIELDS.items():
        if name not in document and field.since <= version:
            yield f"it lacks {name}"
    values = document["values"]
    names: Any = document.get("feature_names")
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        yield "feature_names is not a list of names"
    if not isinstance(values, np.ndarray) or values.ndim not in (1, 2):
        yield "values is not an array of scores"
    rows = values.shape[:-1]
    shapes = {"feature": (*rows, len(names)), "row": rows, "result": ()}
    for name, field in _FIELDS.items():
        value = document.get(name)
        if value is None and (field.nullable or field.since > version):
            continue
        if field.one_for_each == "name":
            if not isinstance(value, dict) or not all(isinstance(item, field.kind) for item in value.values()):
                yield f"{name} holds {value!r:.40}"
            continue
        shape, items = (value.shape, value.ravel().tolist()) if isinstance(value, np.ndarray) else ((), [value])
        if shape != shapes[field.one_for_each] and not (shape == () and field.one_for_each == "row"):
            yield f"{name} has the shape {shape}, where {shapes[field.one_for_each]} is expected"
        if odd := [item for item in items if not isinstance(item, field.kind) or isinstance(item, list | dict)]:
            yield f"{name} holds {odd[0]!r:.40}"


def encode(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype("M8[us]" if isinstance(value, np.datetime64) else "m8[us]").item()
    if isinstance(value, np.ndarray):
        dtype = "object" if value.dtype.kind == "U" else value.dtype.name
        return {"dtype": dtype, "shape": list(value.shape), "items": encode(value.ravel().tolist())}
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    if isinstance(value, Mapping):  # not as an object, where a feature's name could pass for one of these tags
        return {"pairs": [encode(list(pair)) for pair in value.items()]}
    if isinstance(value, domains.Categorical):
        return {"categorical": encode([list(value.values), value.missing])}
    if isinstance(value, domains.Real | domains.Integer):
        return {type(value).__name__.lower(): encode([value.low, value.high, value.missing])}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if isinstance(value, datetime.date) and value != value:  # the missing time of pandas
        return {"float": "nan"}
    if isinstance(value, Fraction):
        return {"fraction": str(value)}
    if isinstance(value, datetime.date):
        return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
    if isinstance(value, datetime.timedelta):
        return {"duration": value // _MICROSECOND}
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _decode(item: dict[str, Any]) -> Any:
    if item.keys() == {"dtype", "shape", "items"}:
        if np.dtype(item["dtype"]).kind not in "biufOMm":
            raise ValueError(f"no array has the dtype {item['dtype']!r}")
        return object_array(item["items"]).astype(item["dtype"]).reshape(item["shape"])
    if len(item) == 1 and (tag := next(iter(item))) in _READERS:
        return _READERS[tag](item[tag])
    return item


def _range(kind: Any, parts: list[Any]) -> Any:
    low, high, missing = parts
    return kind(low, high, missing=bool(missing))


def _categorical(parts: list[Any]) -> domains.Categorical:
    values, missing = parts
    return domains.Categorical([*values, None] if missing else values)


_READERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "fraction": lambda text: Fraction(*map(int, text.split("/"))),
    "datetime": datetime.datetime.fromisoformat,
    "date": datetime.date.fromisoformat,
    "duration": lambda count: count * _MICROSECOND,
    "tuple": tuple,
    "pairs": dict,
    "real": partial(_range, domains.Real),
    "integer": partial(_range, domains.Integer),
    "categorical": _categorical,
}
