"""A digest of what a model holds, which is the same in every process.

A pickle would not do: its bytes depend on which objects are shared, on the order of sets and on the padding in records.
"""

import hashlib
import inspect
import json
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import xxhash

from formalxai.models.bare_networks import function_of, is_torch_module
from formalxai.models.boosters import booster_library, lightgbm_trees
from formalxai.models.own_code import enclosed, is_own, members_of, names_in, referred_to
from formalxai.models.unwrapping import Unwrapped, library_of
from formalxai.runtime.arrays import plain

_WORKERS = ("n_jobs", "nthread", "num_threads", "thread_count")
_SKLEARN_NOTES = ("_sklearn_version", "_stop_words_id", "_transformers_feature_names_out")
INCIDENTAL = frozenset({*_WORKERS, "verbose", "verbosity", *_SKLEARN_NOTES})  # they bear on no prediction
# Of all that CatBoost notes about a model and its training, `predict` reads these.
_CATBOOST_NOTES = ("class_params", "multiclass_params", "binclass_probability_threshold")
_MOVING = ("threshold", "best_threshold_", "pos_label", "response_method", "_curve_scorer", "transformer_")
_DEEPEST = 40


def fingerprint(unwrapped: Unwrapped) -> str:
    """For a function it covers the code and the variables that it refers to, but not the code of other modules."""
    # A search also records how long each trial took, so only the model that it chose counts.
    wrappers = [wrapper for wrapper in unwrapped.wrappers if library_of(wrapper) != "sklearn"]
    return digest([*unwrapped.steps, unwrapped.final, *map(type, wrappers), *map(_own_state, unwrapped.movers)])


def _own_state(mover: Any) -> list[Any]:
    """What a wrapper does to the answers of the model inside."""
    calibrators = [fold.calibrators for fold in getattr(mover, "calibrated_classifiers_", ())]
    return [calibrators, *(getattr(mover, name, None) for name in _MOVING)]


def digest(value: Any) -> str:
    """32 hexadecimal digits that stand for the content of any object."""
    hashed = hashlib.sha256()
    for piece in _all_pieces(value):
        hashed.update(len(piece).to_bytes(8, "little") + piece)
    return hashed.hexdigest()[:32]


def _all_pieces(value: Any) -> Iterator[bytes]:
    """The content of a value, and then the user's own classes that occur in it, each once."""
    kinds: set[type] = set()
    yield from _pieces(value, (), kinds)
    for kind in sorted(filter(is_own, kinds), key=lambda kind: kind.__qualname__):
        yield from _pieces(_class_parts(kind), (), set())


def _pieces(value: Any, within: tuple[int, ...], kinds: set[type]) -> Iterator[bytes]:
    """`within` holds the identities of the values around this one, to stop at cycles. `kinds` gathers the classes."""
    value = value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value
    if value is None or isinstance(value, str | int | float | complex | np.generic | np.dtype):
        yield repr(value).encode()
    elif isinstance(value, bytes | bytearray):
        yield bytes(value)
    elif isinstance(value, np.ndarray) and value.dtype.kind not in "OVT":
        yield f"{value.dtype}{value.shape}".encode()
        yield value.tobytes()
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_pieces(item, within, kinds)) for item in value)
    elif id(value) not in within and len(within) < _DEEPEST:
        parts = _parts(value)
        kinds.add(type(value))
        yield f"{type(value).__name__}{len(parts)}".encode()
        for part in parts:
            yield from _pieces(part, (*within, id(value)), kinds)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value[name] for name in value.dtype.names] if value.dtype.names else _in_bulk(value.ravel().tolist())
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, Mapping):
        return [[key, value[key]] for key in sorted(value, key=str) if key not in INCIDENTAL]
    if inspect.ismodule(value) or inspect.isclass(value):
        return [value.__name__]
    if inspect.ismethod(value):
        return [value.__name__, value.__self__]
    if inspect.isfunction(value):
        return _function_parts(value)
    if inspect.iscode(value):
        return [value.co_code, value.co_consts, value.co_names]
    if (function := function_of(value)) is not None:
        return function.identity()
    return _module_parts(value) if is_torch_module(value) else _booster_parts(value) or _object_parts(value)


def _in_bulk(items: list[Any]) -> list[Any]:
    """A column of text or numbers as one part, which is far quicker than a part for each cell."""
    return [repr(items)] if set(map(type, items)) <= {str, int, float, bool, type(None)} else items


def _function_parts(function: Any) -> list[Any]:
    def covered(value: Any) -> Any:
        if not inspect.isfunction(value) or value.__module__ == function.__module__:
            return value
        return [value.__code__, value.__defaults__, enclosed(value)] if is_own(value) else value.__name__

    variables = {name: covered(value) for name, value in referred_to(function).items()}
    return [function.__code__, function.__defaults__, function.__kwdefaults__, variables]


def _class_parts(kind: type) -> list[Any]:
    """The code of a class of the user's, and the constants that it uses: not its counters, logs and caches."""
    members = members_of(kind)
    methods = {name: member for name, member in members.items() if inspect.isfunction(member)}
    variables = {name: value for method in methods.values() for name, value in referred_to(method).items()}
    variables |= {name: member for name, member in members.items() if name not in methods}
    stores = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF")
    assigned = {name for method in methods.values() for name in names_in(method.__code__, *stores)}
    constants = {name: value for name, value in variables.items() if name not in assigned and _is_constant(value)}
    code = {name: [method.__code__, method.__defaults__] for name, method in methods.items()}
    return [code, constants]


def _is_constant(value: Any) -> bool:
    kinds = (str, int, float, tuple, frozenset, np.generic, np.ndarray)
    return isinstance(value, kinds) or hasattr(type(value), "predict") or (inspect.isfunction(value) and is_own(value))


def _booster_parts(value: Any) -> list[Any]:
    """The trees alone, without the settings of the machine that they were fitted or loaded on."""
    if booster_library(value) == "xgboost":
        return [json.dumps(json.loads(value.save_raw("json"))["learner"], sort_keys=True)]
    if booster_library(value) == "lightgbm":
        return [lightgbm_trees(value), value.pandas_categorical]
    if library_of(value) == "catboost" and hasattr(value, "get_leaf_values"):
        return _catboost_parts(value) if value.is_fitted() else ["not fitted"]
    return []


def _catboost_parts(model: Any) -> list[Any]:
    """Its saved form, without the notes on when and where it was trained."""
    bare = model.copy()
    notes = bare.get_metadata()
    kept = {name: notes.get(name) for name in _CATBOOST_NOTES}
    for name in list(notes):
        del notes[name]
    return [bytes(bare._object._serialize_model()), kept, model._object._get_loss_function_name()]


def _module_parts(module: Any) -> list[Any]:
    """The order of its layers counts. The keys of its hooks do not, since PyTorch numbers those through a process."""
    hooks = {
        name: list(held.values())
        for name, held in vars(module).items()
        if isinstance(held, Mapping) and "_hooks" in name
    }
    return [vars(module) | hooks, list(module._modules.keys())]


def tensor_checksum(tensor: Any) -> object:
    """It tells quickly whether a tensor has changed. PyTorch's own count of changes misses those to its `data`."""
    try:
        numbers = tensor.numpy(force=True)
    except (TypeError, RuntimeError):  # NumPy lacks its dtype or its layout
        return digest(tensor)
    return numbers.dtype, numbers.shape, xxhash.xxh3_64_intdigest(numbers.ravel())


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


def described(option: Any) -> Any:
    """An option as a plain value or as text, which is the same in every process."""
    option = plain(option)
    return option if isinstance(option, str | int | float | None) else _text(option)


def _text(value: Any) -> str:
    value = plain(value)
    if isinstance(value, str | int | float | None):
        return repr(value)
    if isinstance(value, Mapping):
        return "{" + ", ".join(sorted(f"{_text(key)}: {_text(item)}" for key, item in value.items())) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_text, value)) + "]"
    if is_dataclass(value) and type(value).__module__.startswith("formalxai."):
        given = (f"{field.name}={_text(getattr(value, field.name))}" for field in fields(value))
        return f"{type(value).__name__}({', '.join(given)})"
    if isinstance(value, Iterator):  # what it held cannot be seen any more, so it equals nothing else
        return f"iterator #{uuid.uuid4().hex}"
    return f"{getattr(value, '__name__', type(value).__name__)} #{digest(value)}"
