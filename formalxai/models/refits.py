"""Notice, in microseconds, that a model has been fitted again.

Fitting binds new objects to an estimator's attributes, so it is enough to keep the old ones and compare identities.
A warm start may grow a list or a booster in place instead, and `partial_fit` may overwrite an array.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from formalxai.core.errors import InputError, UndecidedError
from formalxai.models.anatomy import library_of

_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost", "imblearn")
_PRIVATE_STATE = ("_Booster", "_predictors", "_fit_X", "steps")
_SMALL_BYTES = 8_192  # an array up to this size is compared by its content too


class RefittedError(InputError, UndecidedError):
    """What is known of the model is out of date, so no query about it can be decided."""


class FitWatch:
    """The fitted state of a model and of all that it holds, as it was when the watch was made."""

    def __init__(self, model: Any, already_refitted: bool = False) -> None:
        self._model, self._already_refitted = model, already_refitted
        self._parts = [_PartWatch(part) for part in _fitted_parts(model, set())]

    def is_unchanged(self) -> bool:
        return not self._already_refitted and all(map(_PartWatch.is_unchanged, self._parts))

    def check(self) -> None:
        if not self.is_unchanged():
            raise RefittedError(
                "The model has been refitted or changed since it was handed over. "
                "Make the explainer or the oracle anew and, if you imported the model, import it again."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        """Identities do not survive pickling, so a copy takes along the verdict and starts watching anew."""
        return FitWatch, (self._model, not self.is_unchanged())


class _PartWatch:
    def __init__(self, part: Any) -> None:
        self._attributes = vars(part)
        self._names = [name for name, value in self._attributes.items() if _is_fitted_state(part, name, value)]
        self._values = [self._attributes[name] for name in self._names]
        self._probes = [*_booster_probes(part), *filter(None, map(_content_probe, self._values))]
        self._readings = [probe() for probe in self._probes]

    def is_unchanged(self) -> bool:
        same_objects = all(map(is_, map(self._attributes.get, self._names), self._values))
        return same_objects and [probe() for probe in self._probes] == self._readings


def _is_fitted_state(part: Any, name: str, value: Any) -> bool:
    if _is_model(value):
        return True
    if any(base.__module__.partition(".")[0] in _LIBRARIES and "fit" in vars(base) for base in type(part).__mro__):
        return name.endswith("_") or name in _PRIVATE_STATE
    # The user's own class may count its calls or log its inputs, which is no refit.
    return name.endswith("_") and isinstance(value, np.ndarray | float)


def _content_probe(value: Any) -> Callable[[], object] | None:
    """A reading that moves when the value is changed in place."""
    if isinstance(value, np.ndarray) and value.nbytes <= _SMALL_BYTES:
        return value.tobytes
    if isinstance(value, list):
        return partial(_length_and_ends, value) if not _is_named_steps(value) else partial(tuple, value)
    return None


def _length_and_ends(items: list[Any]) -> tuple[int, ...]:
    return (len(items), id(items[0]), id(items[-1])) if items else ()


def _booster_probes(part: Any) -> list[Callable[[], object]]:
    """Boosters keep their trees outside Python."""
    if library_of(part) == "catboost" and part.is_fitted():
        return [lambda: (part.tree_count_, part.get_metadata().get("model_guid"))]
    if _is_booster(part):
        return [part.num_boosted_rounds if library_of(part) == "xgboost" else part.current_iteration]
    return []


def _fitted_parts(model: Any, seen: set[int]) -> Iterator[Any]:
    """The estimators, transformers and boosters in a model, or those that a function refers to."""
    if id(model) in seen:
        return
    seen.add(id(model))
    if inspect.ismethod(model):
        inside = [model.__self__]
    elif isinstance(model, partial):
        inside = [model.func, *filter(_is_model, (*model.args, *model.keywords.values()))]
    elif inspect.isfunction(model):
        inside = list(filter(_is_model, referred_to(model).values()))
    elif hasattr(model, "__dict__"):
        yield model
        inside = [held for value in vars(model).values() for held in _held_models(value)]
    else:
        return
    for part in inside:
        yield from _fitted_parts(part, seen)


def _held_models(value: Any) -> list[Any]:
    if _is_named_steps(value):
        return [entry[1] for entry in value if _is_model(entry[1])]
    return [value] if _is_model(value) else []


def _is_named_steps(value: Any) -> bool:
    """Whether this is a list like a pipeline's: a name, an estimator and perhaps its columns, for each step."""
    return isinstance(value, list) and all(isinstance(entry, tuple) and len(entry) > 1 for entry in value)


def _is_model(value: Any) -> bool:
    return hasattr(type(value), "fit") or hasattr(type(value), "predict")


def _is_booster(part: Any) -> bool:
    return library_of(part) in ("xgboost", "lightgbm") and type(part).__name__ == "Booster"


def referred_to(function: Any) -> dict[str, Any]:
    """The global and enclosing variables that a function uses."""
    found = {name: function.__globals__[name] for name in function.__code__.co_names if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            found[name] = cell.cell_contents
    return found
