"""Notice that a model has changed since it was handed over: by a fit, by an option, or by an edit in place.

We walk through all that the model holds, and keep a snapshot of it. Everything counts, except what is known not to act
on a prediction. The estimators of the libraries do not change while they predict. Other code may: it can count its
calls, log its inputs or fill a cache. So each of its variables has a snapshot of its own, and one that moves while the
model answers us is taken for such a scratch variable, and watched no further.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from formalxai.models.bare_networks import function_of
from formalxai.models.boosters import booster_library
from formalxai.models.fingerprints import INCIDENTAL, digest, fingerprint
from formalxai.models.own_code import enclosed, is_own, members_of, only_describes, referred_to
from formalxai.models.snapshots import Snapshot, acting, is_model, is_same
from formalxai.models.unwrapping import Unwrapped, library_of
from formalxai.runtime.errors import RefittedError

_LIBRARIES = ("sklearn", "xgboost", "lightgbm", "catboost", "imblearn", "interpret")
# Attributes of their estimators that are only for fitting, or only report on it.
_OF_A_SEARCH = ("pre_dispatch", "scorer_", "cv_results_", "best_params_")
_OF_AN_EBM = ("callback", "bagged_scores_", "standard_deviations_", "bin_weights_")
_INERT = INCIDENTAL | {"memory", "callbacks", "importance_type", *_OF_A_SEARCH, *_OF_AN_EBM}
_READ_AT_HANDOVER = ("classes_", "feature_names_in_")
_MOST_VARIABLES = 200  # a tree that is built of objects has far more. The rest are then watched as one
_CHANGED = "The model has been refitted or changed since it was handed over"
_OWN_OUTPUT = "_sklearn_output_config"  # the attribute that a transformer's `set_output` adds


class FitWatch:
    """The state of a model and of all that it holds, as it was when the watch was made. Threads may share it."""

    def __init__(self, model: Any) -> None:
        self._model, self._state = model, _State(model)
        self._output = _transform_output() if self._state.follows_configuration else None
        self._fingerprint: str | None = None
        self._scratch: set[str] = set()
        self._was_asked = False
        self._had_changed: str | None = None  # before this copy was made
        self._calls: list[None] = []  # an entry for each call of the model that is under way
        self._lock = threading.Lock()

    @property
    def fingerprint(self) -> str:
        """A digest of the model's content, and of the configuration where that acts on it."""
        if self._fingerprint is None:
            self.check()
            content = fingerprint(Unwrapped.of(self._model))
            self._fingerprint = content if self._output in (None, "default") else digest([content, self._output])
        return self._fingerprint

    def check(self) -> None:
        _refuse(self._change())

    @contextmanager
    def asking(self) -> Iterator[None]:
        """Around each call of the model. It learns which variables the model moves by itself."""
        if not self._state.variables:
            yield
            return
        with self._lock:
            is_first = not self._was_asked
            if is_first:
                self._catch_up()
            else:
                _refuse(self._changed_variable(contents=False))
            self._calls.append(None)
            self._was_asked = True
        try:
            yield
        finally:
            self._scratch.update([each.label for each in self._watched() if each.has_moved(contents=is_first)])
            self._calls.pop()

    def _catch_up(self) -> None:
        """Until the model has first answered, nothing rests on its variables but the fingerprint."""
        if any(variable.has_moved(contents=True) for variable in self._state.variables):
            self.check()
            self._state, self._fingerprint = _State(self._model), None

    def _change(self) -> str | None:
        """Words for what has changed, or None."""
        if self._had_changed is not None:
            return self._had_changed
        if self._output is not None and self._output != _transform_output():
            return f"scikit-learn's transform_output has changed from {self._output!r} since the model was handed over"
        if self._state.estimators.has_changed():
            return _CHANGED
        return self._changed_variable(contents=True)

    def _changed_variable(self, *, contents: bool) -> str | None:
        watched = [each for each in self._watched() if self._was_asked or each.is_relied_on]
        changed = [each for each in watched if each.has_changed(contents=contents)]
        if self._calls:  # in another thread, which may be what moves them
            return None
        label = next((each.label for each in changed if each.label not in self._scratch), None)
        return label and f"{_CHANGED}: {label} is different"

    def _watched(self) -> list["_Variable"]:
        return [variable for variable in self._state.variables if variable.label not in self._scratch]

    def __reduce__(self) -> tuple[Any, ...]:
        """Identities do not survive pickling, so a copy takes along what is known, and a new snapshot."""
        known = {name: vars(self)[name] for name in ("_output", "_fingerprint", "_was_asked")}
        return FitWatch, (self._model,), known | {"_scratch": set(self._scratch), "_had_changed": self._change()}


def _refuse(change: str | None) -> None:
    if change is not None:
        raise RefittedError(
            f"{change}. Make the explainer or the oracle anew and, if you imported the model, import it again."
        )


def _transform_output() -> str:
    sklearn = sys.modules.get("sklearn")
    return "default" if sklearn is None else str(sklearn.get_config()["transform_output"])


class _Variable:
    """A variable that a function uses, or an attribute of an object that is from none of the libraries."""

    def __init__(self, owner: str, name: str, read: Callable[[], Any]) -> None:
        self.label, self._read = f"{name} in {owner}", read
        self._keep(read())
        self.is_relied_on = is_model(self._value) or name in _READ_AT_HANDOVER

    def _keep(self, value: Any) -> None:
        snapshot = Snapshot(may_grow=True)
        snapshot.add([value])
        self._value, self.snapshot = value, snapshot

    def has_moved(self, *, contents: bool) -> bool:
        return not is_same(self._read(), self._value) or self.snapshot.has_moved(contents=contents)

    def has_changed(self, *, contents: bool) -> bool:
        """An equal list or array in its place is no change, as when a notebook's cell is run again."""
        if is_same(value := self._read(), self._value):
            return self.snapshot.has_changed(contents=contents)
        is_data = isinstance(value, list | tuple | set | dict | np.ndarray) and not self.snapshot.parts
        if not is_data or self.snapshot.has_changed() or digest(value) != digest(self._value):
            return True
        self._keep(value)
        return False


class _State:
    """One snapshot of the libraries' estimators in a model, and the variables of all its other parts."""

    def __init__(self, model: Any) -> None:
        self.estimators = Snapshot()
        self.variables: list[_Variable] = []
        self.follows_configuration = False
        self._rest: _Variable | None = None
        self.estimators.add([model])
        waiting, seen = self.estimators.parts, {}  # it grows as more is added
        while waiting:
            part = waiting.pop()
            if id(part) not in seen:
                seen[id(part)] = part
                self.follows_configuration |= part is not model and _follows_configuration(part)
                waiting.extend(self._take(part))

    def _take(self, part: Any) -> list[Any]:
        """Remember one part. Give the parts within it, unless `estimators` lists them."""
        if inspect.ismethod(part):
            self.estimators.add([part.__self__])
            return []
        if inspect.isfunction(part):
            return self._take_variables(part.__qualname__, _variables_of_function(part))
        if isinstance(part, partial):
            arguments = {f"argument {position}": value for position, value in enumerate(part.args, 1)} | part.keywords
            return [part.func, *self._take_variables("a partial function", _readers(arguments, arguments))]
        if booster_library(part) or not (hasattr(part, "__dict__") or is_own(type(part))):
            return []
        if (function := function_of(part)) is not None:
            self.estimators.add_reading(function.checksum)
            self.estimators.add([function.network])
            return self._take_variables("the network", function.settings())
        if library_of(part) == "formalxai":
            self.estimators.add(filter(is_model, vars(part).values()))
            return []
        if library_of(part) in _LIBRARIES:
            self.estimators.add_names(vars(part), partial(_acts_if_added, part), _INERT)
            self.estimators.add(_without_templates(acting(vars(part), _INERT)))
            return []
        if len(self.variables) >= _MOST_VARIABLES and hasattr(part, "__dict__"):
            return self._take_as_rest(part)
        methods = filter(inspect.isfunction, members_of(type(part)).values())
        return [*methods, *self._take_variables(type(part).__name__, _variables_of_object(part))]

    def _take_as_rest(self, part: Any) -> list[Any]:
        if self._rest is None:
            self._rest = _Variable("the model", "an inner part", lambda: None)
            self.variables.append(self._rest)
        snapshot = self._rest.snapshot
        known = len(snapshot.parts)
        snapshot.add_object(part)
        return snapshot.parts[known:]

    def _take_variables(self, owner: str, readers: dict[str, Callable[[], Any]]) -> list[Any]:
        variables = [_Variable(owner, name, read) for name, read in readers.items()]
        self.variables += variables
        return [part for variable in variables for part in variable.snapshot.parts]


def _variables_of_function(function: Any) -> dict[str, Callable[[], Any]]:
    """A data frame that is only named for its columns is left out. It is the data, which the user may yet edit."""

    def counts(name: str, value: Any) -> bool:
        if inspect.ismodule(value) or inspect.isclass(value):
            return False
        if type(value).__name__ == "DataFrame" and only_describes(function, name):
            return False
        return is_own(function) or is_model(value) or name in enclosed(function)

    names = [name for name, value in referred_to(function).items() if counts(name, value)]
    readers = {name: partial(_value_in, function, name) for name in names}
    defaults = {f"default {position}": value for position, value in enumerate(function.__defaults__ or (), 1)}
    defaults |= function.__kwdefaults__ or {}
    return readers | _readers(defaults, defaults) | {"the code": partial(getattr, function, "__code__")}


def _value_in(function: Any, name: str) -> Any:
    return (enclosed(function) if name in function.__code__.co_freevars else function.__globals__).get(name)


def _variables_of_object(part: Any) -> dict[str, Callable[[], Any]]:
    """Its attributes, and those that it may get in the place of its class's."""
    attributes, members = getattr(part, "__dict__", {}), members_of(type(part))
    shared_or_slots = [name for name, member in acting(members).items() if not inspect.isfunction(member)]
    readers = _readers(attributes, acting(members | attributes))
    return readers | {name: partial(getattr, part, name, None) for name in shared_or_slots}


def _readers(values: dict[str, Any], names: dict[str, Any]) -> dict[str, Callable[[], Any]]:
    return {name: partial(values.get, name) for name in names}


def _acts_if_added(estimator: Any, name: str) -> bool:
    """A new attribute is the user's own label, unless it is a fitted one or takes the place of a method."""
    return name.endswith("_") or name == _OWN_OUTPUT or inspect.isfunction(getattr(type(estimator), name, None))


def _without_templates(attributes: dict[str, Any]) -> list[Any]:
    """A wrapper that has fitted copies of the estimators that it was given leaves the user free to refit those."""
    holders = [name for name, value in attributes.items() if _holds_model(value)]
    if not any(name.endswith("_") for name in holders):
        return list(attributes.values())
    templates = {name for name in holders if not name.endswith("_") and not name.startswith("_")}
    if "estimators_" in attributes:
        templates.add("estimator_")  # scikit-learn's ensembles keep their template under this name too
    return [value for name, value in attributes.items() if name not in templates]


def _holds_model(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_model, value))
    if isinstance(value, dict):
        return any(map(_holds_model, value.values()))
    return hasattr(value, "fit") or hasattr(value, "predict_proba")


def _follows_configuration(part: Any) -> bool:
    """Whether this is a transformer that gives arrays or data frames, as scikit-learn's `transform_output` says."""
    is_transformer = hasattr(type(part), "set_output") and not hasattr(part, "steps") and hasattr(part, "set_output")
    return is_transformer and "transform" not in getattr(part, _OWN_OUTPUT, {})
