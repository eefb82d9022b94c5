"""Keep compiled kernels on disk under a digest of all the code behind them.

numba alone looks only at the file that defines a kernel, and so would serve stale machine code after a change to a
helper or a constant in another file.
"""

import hashlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile


class KernelCache(FunctionCache):  # type: ignore[misc]
    """A file for each kernel, signature and digest. The files of older code are never opened."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._function = function
        if numba.config.CACHE_DIR:  # the names are unique, so several checkouts can share the user's folder
            self._cache_path = str(Path(numba.config.CACHE_DIR, "formalxai"))
            Path(self._cache_path).mkdir(exist_ok=True)

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._open(signature)
        return super().load_overload(signature, context)

    def save_overload(self, signature: Any, data: Any) -> None:
        self._open(signature)
        super().save_overload(signature, data)

    def _open(self, signature: Any) -> None:
        parts = [sys.version, numba.__version__, str(signature), *code_behind(self._function, set())]
        digest = hashlib.sha256("\n".join(parts).encode()).hexdigest()[:24]
        self._cache_file = IndexDataCacheFile(self._cache_path, f"{self._function.__name__}-{digest}", digest)


def code_behind(thing: Any, seen: set[int]) -> Iterator[str]:
    """A function's code, and that of every function and constant that it names, and so on."""
    if isinstance(thing, bool | int | float | str | tuple | np.generic):
        yield repr(thing)
    elif id(thing) not in seen:
        seen.add(id(thing))
        yield repr(getattr(thing, "_fields", ""))  # of a named tuple
        yield repr(sorted(getattr(thing, "targetoptions", {}).items()))  # of a kernel
        function = getattr(thing, "py_func", None) or getattr(thing, "_defn", thing)  # a kernel's, or an intrinsic's
        if isinstance(function, FunctionType):
            yield function.__module__
            for code in _nested(function.__code__):
                yield repr([code.co_code, code.co_names, [c for c in code.co_consts if not isinstance(c, CodeType)]])
                for name in code.co_names:
                    yield from code_behind(function.__globals__.get(name), seen)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
