"""A digest of what a model holds, which is the same in every process.

A pickle would not do: its bytes depend on which objects are shared, on the order of sets and on the padding in records.
"""

import hashlib
import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from formalxai.models.anatomy import Anatomy, library_of
from formalxai.models.refits import referred_to

_INCIDENTAL = frozenset({"n_jobs", "verbose", "verbosity", "_sklearn_version"})  # they bear on no prediction
_MOVING = ("threshold", "best_threshold_", "pos_label", "response_method", "_curve_scorer", "transformer_")
_DEEPEST = 40


def fingerprint(anatomy: Anatomy) -> str:
    """For a function it covers the code and the variables that it refers to, but not the code of other modules."""
    # A search also records how long each trial took, so only the model that it chose counts.
    wrappers = [wrapper for wrapper in anatomy.wrappers if library_of(wrapper) != "sklearn"]
    return digest([*anatomy.steps, anatomy.final, *map(type, wrappers), *map(_own_state, anatomy.movers)])


def _own_state(mover: Any) -> list[Any]:
    """What a wrapper does to the answers of the model inside."""
    calibrators = [fold.calibrators for fold in getattr(mover, "calibrated_classifiers_", ())]
    return [calibrators, *(getattr(mover, name, None) for name in _MOVING)]


def digest(value: Any) -> str:
    """32 hexadecimal digits that stand for the content of any object."""
    hashed = hashlib.sha256()
    for piece in _pieces(value, ()):
        hashed.update(len(piece).to_bytes(8, "little") + piece)
    return hashed.hexdigest()[:32]


def _pieces(value: Any, within: tuple[int, ...]) -> Iterator[bytes]:
    """The content of a value. `within` holds the identities of the values around it, to stop at cycles."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if value is None or isinstance(value, str | int | float | complex | np.generic | np.dtype):
        yield repr(value).encode()
    elif isinstance(value, bytes | bytearray):
        yield bytes(value)
    elif isinstance(value, np.ndarray) and value.dtype.kind not in "OVT":
        yield f"{value.dtype}{value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_pieces(item, within)) for item in value)
    elif id(value) not in within and len(within) < _DEEPEST:
        parts = _parts(value)
        yield f"{type(value).__name__}{len(parts)}".encode()
        for part in parts:
            yield from _pieces(part, (*within, id(value)))


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value[name] for name in value.dtype.names] if value.dtype.names else _in_bulk(value.ravel().tolist())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return [[key, value[key]] for key in sorted(value, key=str) if key not in _INCIDENTAL]
    if inspect.ismodule(value) or inspect.isclass(value):
        return [value.__name__]
    if inspect.ismethod(value):
        return [value.__name__, value.__self__]
    if inspect.isfunction(value):
        return _function_parts(value)
    if inspect.iscode(value):
        return [value.co_code, value.co_consts, value.co_names]
    return _booster_parts(value) or _object_parts(value)


def _in_bulk(items: list[Any]) -> list[Any]:
    """A column of text or numbers as one part, which is far quicker than a part for each cell."""
    return [repr(items)] if set(map(type, items)) <= {str, int, float, bool, type(None)} else items


def _function_parts(function: Any) -> list[Any]:
    def is_foreign(value: Any) -> bool:
        return inspect.isfunction(value) and value.__module__ != function.__module__

    variables = {name: value.__name__ if is_foreign(value) else value for name, value in referred_to(function).items()}
    return [function.__code__, function.__defaults__, function.__kwdefaults__, variables]


def _booster_parts(value: Any) -> list[Any]:
    """The trees alone, without the settings of the machine that they were fitted or loaded on."""
    library, is_booster = library_of(value), type(value).__name__ == "Booster"
    if library == "xgboost" and is_booster:
        return [json.dumps(json.loads(value.save_raw("json"))["learner"], sort_keys=True)]
    if library == "lightgbm" and is_booster:
        return [value.model_to_string().partition("\nend of trees")[0], value.pandas_categorical]
    if library == "catboost" and hasattr(value, "get_leaf_values"):
        trees = [value.get_leaf_values(), value.get_tree_leaf_counts(), value.get_borders(), value.get_scale_and_bias()]
        return [*trees, value.feature_names_, value.classes_]
    return []


def _object_parts(value: Any) -> list[Any]:
    if library_of(value) == "pandas" and hasattr(value, "axes"):
        columns = [value] if value.ndim == 1 else [column for _, column in value.items()]
        return [part.to_numpy() for part in (*columns, *value.axes)]
    if library_of(value) == "torch" and hasattr(value, "numpy"):
        return [value.detach().cpu().double().numpy()]
    if library_of(value) == "sklearn" and hasattr(value, "get_n_calls"):  # a search tree counts its queries
        return [np.asarray(value.data)]
    try:
        recipe = value.__reduce_ex__(4)
    except Exception:  # a lock, an open file or a connection: its type stands for it
        return []
    if isinstance(recipe, str):
        return [recipe]
    return [list(part) if isinstance(part, Iterator) else part for part in recipe[1:]]
