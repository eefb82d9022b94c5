"""The JSON form of a comparison. docs/studies.md specifies it; a change needs a new version, and the old must open."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from formalxai.analysis.irrelevance import Relevance
from formalxai.attribution import storage
from formalxai.attribution.result import Attribution
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, first_line
from formalxai.runtime.files import PathLike, write_text

FORMAT, VERSION = "formalxai.comparison", 1
ARRAYS = (
    *("rbo", "rbo_lowest", "rbo_highest", "rbo_abs", "rbo_abs_lowest", "rbo_abs_highest", "rbo_ceiling"),
    *("n_samples", "shap_seconds", "predict_seconds", "nushap_seconds"),
)
_OF_A_ROW = {"relevant": list, "irrelevant": list, "scope": str, "note": str, "cut_short": bool}


def save(
    path: PathLike, nushap: Attribution, shap: Attribution, arrays: Mapping[str, Array], relevance: Sequence[Relevance]
) -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "nushap": storage.document_of(vars(nushap)),
        "shap": storage.document_of(vars(shap)),
        **{name: storage.encode(array) for name, array in arrays.items()},
        "relevance": list(map(_written, relevance)),
    }
    write_text(path, json.dumps(document, ensure_ascii=False, allow_nan=False) + "\n")


def load(path: PathLike) -> dict[str, Any]:
    """The fields of a comparison, checked."""
    try:
        document = storage.loads(Path(path).read_bytes())
    except storage.UNREADABLE as error:
        raise InputError(f"Cannot read {path} as a saved Comparison: {first_line(error)}") from error
    storage.version_of(document, path, FORMAT, VERSION)
    if odd := sorted(document.keys() ^ {"nushap", "shap", *ARRAYS, "relevance"}):
        raise InputError(f"{path} is damaged: it {'has a field' if odd[0] in document else 'lacks'} {odd[0]!r}.")
    nushap, shap = (
        Attribution(**storage.fields_of(document[name], f"{name} in {path}")) for name in ("nushap", "shap")
    )
    if shap.values.ndim != 2 or nushap.values.shape != shap.values.shape:
        raise InputError(f"{path} is damaged: nushap and shap are not scores of the same rows.")
    for name in ARRAYS:
        array = document[name]
        if not isinstance(array, np.ndarray) or array.shape != (len(shap),) or array.dtype.kind not in "iuf":
            raise InputError(f"{path} is damaged: {name} does not have a number for each row.")
    entries, width = document.pop("relevance"), len(shap.feature_names)
    if not isinstance(entries, list) or len(entries) != len(shap) or not all(_is_whole(own, width) for own in entries):
        raise InputError(f"{path} is damaged: relevance does not have its entry for each row.")
    return dict(document) | {"nushap": nushap, "shap": shap, "_decided": [_read(entry, width) for entry in entries]}


def _written(known: Relevance) -> dict[str, Any]:
    marked = {name: np.flatnonzero(getattr(known, name)).tolist() for name in ("relevant", "irrelevant")}
    return marked | {"scope": known.scope, "note": known.note, "cut_short": bool(known.cut_short)}


def _is_whole(entry: Any, width: int) -> bool:
    if not isinstance(entry, dict) or {name: type(value) for name, value in entry.items()} != _OF_A_ROW:
        return False
    positions = entry["relevant"] + entry["irrelevant"]
    are_features = all(type(j) is int and 0 <= j < width for j in positions)
    return are_features and len(set(positions)) == len(positions) and entry["scope"] in ("model", "sample")


def _read(entry: dict[str, Any], width: int) -> Relevance:
    relevant, irrelevant = (np.isin(range(width), entry[name]) for name in ("relevant", "irrelevant"))
    return Relevance(relevant, irrelevant, entry["scope"], entry["note"], entry["cut_short"])
