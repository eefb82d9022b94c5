"""Remember Python values with all that they hold, and tell quickly whether any of it has changed.

Lists, sets, dictionaries and objects are compared by the identities of their items, and arrays byte for byte.
"""

import inspect
from collections import UserList, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from itertools import chain
from operator import is_, itemgetter, methodcaller
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import xxhash

from formalxai.models.boosters import native_reader
from formalxai.models.fingerprints import INCIDENTAL, digest, tensor_checksum
from formalxai.models.own_code import is_own
from formalxai.models.unwrapping import library_of
from formalxai.runtime.arrays import Array

_SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)
_LIBRARIES_OF_TABLES = ("pandas", "polars", "torch")
_MOST_BYTES_COPIED = 1 << 21  # of a larger array we keep a checksum, which is slower but takes no memory


class _Names(NamedTuple):
    """A dictionary, or the attributes of an object."""

    live: dict[Any, Any]
    before: dict[Any, Any]
    matters_if_new: Callable[[Any], bool]
    inert: Collection[str]


class Snapshot:
    """What has been added, as it was then. Models and functions in there are not entered, but listed in `parts`.

    With `may_grow`, a new key in a dictionary is no change, as in a cache.
    """

    def __init__(self, *, may_grow: bool = False) -> None:
        self.parts: list[Any] = []
        self._may_grow = may_grow
        self._seen: dict[int, Any] = {}  # it also keeps them alive, so that no identity is used again
        self._names: list[_Names] = []
        self._sequences: list[tuple[Collection[Any], list[Any]]] = []
        self._views: list[Collection[Any]] = []  # of both kinds, live, for one quick pass
        self._items: list[Any] = []  # what they showed
        self._arrays: list[Any] = []
        self._trees: list[Any] = []
        self._bytes_of_arrays: list[bytes] = []
        self._bytes_of_trees: list[bytes] = []
        self._readings: list[tuple[Callable[[], object], object]] = []

    def add(self, values: Iterable[Any]) -> None:
        """Remember these values, and all that they hold."""
        waiting = list(values)
        while waiting:
            value = waiting.pop()
            if not isinstance(value, _SCALARS) and id(value) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._take(value)

    def add_object(self, value: Any) -> None:
        """Enter an object, even if it is a model. A new attribute is no change."""
        self.add(self._take_attributes(value))

    def add_names(
        self, names: dict[Any, Any], matters_if_new: Callable[[Any], bool], inert: Collection[str] = INCIDENTAL
    ) -> None:
        """Remember which object each name stands for. What those hold is for `add`."""
        self._names.append(_Names(names, dict(names), matters_if_new, inert))
        self._add_view(names.values())

    def add_reading(self, read: Callable[[], object]) -> None:
        """Remember what a function gives. It counts among the contents."""
        self._readings.append((read, read()))

    def has_moved(self, *, contents: bool) -> bool:
        """Whether anything at all is different, even what cannot matter. Without `contents`, arrays are not read."""
        return not _are_identical(self._present_items(), self._items) or (contents and not self._has_same_contents())

    def has_changed(self, *, contents: bool = True) -> bool:
        """Whether something is different that may matter."""
        if self.has_moved(contents=False):
            if not all(map(_has_same_values, self._names)):
                return True
            if not all(len(live) == len(old) and all(map(is_same, list(live), old)) for live, old in self._sequences):
                return True
            if self._may_grow:  # so that `has_moved` tells of later growth alone
                self._items = self._present_items()
        return contents and not self._has_same_contents()

    def _present_items(self) -> list[Any]:
        return list(chain.from_iterable(self._views))

    def _has_same_contents(self) -> bool:
        # Unlike ==, `startswith` reads an array in place. No tree's nodes are the first few of another tree's.
        return (
            all(map(bytes.startswith, self._bytes_of_arrays, self._arrays))
            and all(map(bytes.startswith, self._bytes_of_trees, _arrays_of(self._trees)))
            and all(read() == reading for read, reading in self._readings)
        )

    def _take(self, value: Any) -> Iterable[Any]:
        """Remember one value, and give those that it holds."""
        if isinstance(value, tuple | frozenset):
            return value
        if isinstance(value, list | set | deque | UserList):
            live = value.data if isinstance(value, UserList) else value
            self._sequences.append((live, list(live)))
            self._add_view(live)
            return live
        if isinstance(value, dict):
            self.add_names(value, lambda key: not self._may_grow)
            self._add_view(value.keys())
            return acting(value).values()
        if isinstance(value, np.ndarray):
            return self._take_array(np.asarray(value))
        return self._take_object(value)

    def _take_array(self, array: Array) -> Iterable[Any]:
        if array.nbytes <= _MOST_BYTES_COPIED and array.flags.forc:
            self._arrays.append(memory := array.ravel("K"))
            self._bytes_of_arrays.append(_bytes_of(memory))
        else:
            self.add_reading(partial(_checksums, [array]))
        if array.dtype != object:
            return ()
        items: list[Any] = array.ravel().tolist()
        self._seen[id(items)] = items  # the array's bytes are their addresses
        return items

    def _take_tree(self, tree: Any) -> None:
        arrays = list(_arrays_of([tree]))
        if sum(array.nbytes for array in arrays) <= _MOST_BYTES_COPIED:
            self._trees.append(tree)
            self._bytes_of_trees += map(_bytes_of, arrays)
        else:
            self.add_reading(lambda: _checksums(_arrays_of([tree])))

    def _take_object(self, value: Any) -> Iterable[Any]:
        library = library_of(value)
        if library == "sklearn" and type(value).__name__ == "Tree":
            self._take_tree(value)
        elif (read := native_reader(value)) is not None:
            self.add_reading(read)
            return [getattr(value, "pandas_categorical", None)]
        elif library in _LIBRARIES_OF_TABLES and hasattr(type(value), "shape"):
            self.add_reading(partial(tensor_checksum if hasattr(value, "is_leaf") else digest, value))
        elif inspect.isclass(value) or inspect.ismodule(value):
            pass
        elif is_model(value) or callable(value) or (is_own(type(value)) and not hasattr(value, "__dict__")):
            self.parts.append(value)
        elif hasattr(value, "__dict__") and _is_mere_data(value):
            return self._take_attributes(value)
        return ()

    def _take_attributes(self, value: Any) -> Iterable[Any]:
        self.add_names(vars(value), lambda name: False)
        return acting(vars(value)).values()

    def _add_view(self, view: Collection[Any]) -> None:
        self._views.append(view)
        self._items += view


def acting(names: dict[Any, Any], inert: Collection[str] = INCIDENTAL) -> dict[Any, Any]:
    """The entries that may act on a prediction."""
    return {name: value for name, value in names.items() if name not in inert}


def is_model(value: Any) -> bool:
    return any(hasattr(type(value), method) for method in ("fit", "predict", "predict_proba", "transform"))


def is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and isinstance(one, _SCALARS) and bool(one == other))


def _is_mere_data(value: Any) -> bool:
    """Other objects, such as a logger or a connection, have a life of their own. Only their identity counts."""
    return isinstance(value, SimpleNamespace) or library_of(value) in ("sklearn", "scipy") or is_own(type(value))


def _are_identical(items: list[Any], others: list[Any]) -> bool:
    return len(items) == len(others) and all(map(is_, items, others))


def _has_same_values(names: _Names) -> bool:
    if _are_identical([*names.live, *names.live.values()], [*names.before, *names.before.values()]):
        return True
    now, before = acting(dict(names.live), names.inert), acting(names.before, names.inert)
    if any(map(names.matters_if_new, now.keys() - before.keys())) or before.keys() - now.keys():
        return False
    return all(is_same(now[name], old) or _is_bookkeeping(name, old, now[name]) for name, old in before.items())


def _is_bookkeeping(name: Any, old: Any, new: Any) -> bool:
    """While it predicts, a library may fill a private attribute that was None, or make one anew as it was."""
    return isinstance(name, str) and name.startswith("_") and (old is None or digest(old) == digest(new))


def _arrays_of(trees: list[Any]) -> Iterator[Any]:
    """The nodes and values of scikit-learn's trees. These views must not be kept, since a tree may free its memory."""
    return chain.from_iterable(map(itemgetter("nodes", "values"), map(methodcaller("__getstate__"), trees)))


def _checksums(arrays: Iterable[Any]) -> list[int]:
    return [xxhash.xxh3_64_intdigest(array.ravel("K")) for array in arrays]


def _bytes_of(array: Any) -> bytes:
    """Its memory as it lies. `tobytes` need not copy the padding in records."""
    return b"".join([array])
