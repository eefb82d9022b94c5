"""Compiled kernels on disk. Whatever is wrong with the disk costs time, and never the answer."""

import hashlib
import multiprocessing
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, ClassVar

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps
from numba.misc.appdirs import user_cache_dir

from formalxai.runtime.progress import is_watched

_SEAL_BYTES = hashlib.sha256().digest_size
_MACHINERY = ("compiling.py", "records.py")  # the files that say how any kernel is compiled


class KernelCache(NullCache):  # type: ignore[misc]
    """A file for each kernel, named by a digest of all the code behind it. Those of older code are never opened.

    numba's own cache looks only at the file that defines a kernel, and so would serve stale machine code after a change
    to a helper in another file. It also passes over a folder that is read-only, and fails on a damaged file.
    """

    last_save_worked: ClassVar[bool | None] = None  # None while this process has compiled nothing

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel

    def has(self, signature: Any, context: Any) -> bool:
        return self._read(signature, context) is not None

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        if (content := self._read(signature, context)) is not None:
            return CompileResult._rebuild(context, *pickle.loads(content))
        if is_watched() and multiprocessing.parent_process() is None:
            _say_once("formalxai is compiling its kernels. That happens once, and later runs start without it.")
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        name, content = self._file_name(signature, result.target_context), _sealed(dumps(result._reduce()))
        for folder in cache_folders():
            scratch = folder / f"{uuid.uuid4().hex}.tmp"
            try:
                folder.mkdir(parents=True, exist_ok=True)
                scratch.write_bytes(content)
                scratch.replace(folder / name)
                KernelCache.last_save_worked = True
                return
            except OSError:
                with suppress(OSError):
                    scratch.unlink()
        KernelCache.last_save_worked = False
        _say_once(
            "formalxai cannot keep the kernels that it compiles, so each run compiles them again. "
            "Set NUMBA_CACHE_DIR to a folder that it can write to."
        )

    def _read(self, signature: Any, context: Any) -> bytes | None:
        """From the first folder that has the kernel undamaged."""
        name = self._file_name(signature, context)
        for folder in cache_folders():
            with suppress(OSError):
                content = (folder / name).read_bytes()
                if content == _sealed(content[_SEAL_BYTES:]):
                    return content[_SEAL_BYTES:]
        return None

    def _file_name(self, signature: Any, context: Any) -> str:
        machine = [sys.version, numba.__version__, numba.config.BOUNDSCHECK, context.codegen().magic_tuple()]
        parts = [repr(machine), _machinery(), str(signature), *code_behind(self._kernel, set())]
        return f"{self._kernel.__name__}-{hashlib.sha256(repr(parts).encode()).hexdigest()[:24]}.nbc"


def cache_folders() -> list[Path]:
    """A kernel is read from the first that has it, and written to the first that takes it."""
    if numba.config.CACHE_DIR:  # the names are unique, so several checkouts can share the user's folder
        return [Path(numba.config.CACHE_DIR, "formalxai")]
    return [Path(__file__).parents[1] / "__pycache__", Path(user_cache_dir("formalxai", appauthor=False))]


def code_behind(thing: Any, seen: set[int]) -> Iterator[str]:
    """A function's code, and that of every function and constant that it names, and so on."""
    if isinstance(thing, bool | int | float | str | tuple | np.generic | np.dtype):
        yield repr(thing)
    elif id(thing) not in seen:
        seen.add(id(thing))
        yield repr(getattr(thing, "_fields", ""))  # of a named tuple
        yield repr(sorted(getattr(thing, "targetoptions", {}).items()))  # of a kernel
        function = getattr(thing, "py_func", None) or getattr(thing, "_defn", thing)  # a kernel's, or an intrinsic's
        if isinstance(function, FunctionType):
            yield repr([function.__module__, function.__annotations__])
            for code in _nested(function.__code__):
                yield repr([code.co_code, code.co_names, [c for c in code.co_consts if not isinstance(c, CodeType)]])
                for name in code.co_names:
                    yield from code_behind(function.__globals__.get(name), seen)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@cache
def _machinery() -> str:
    return hashlib.sha256(b"".join(Path(__file__).with_name(name).read_bytes() for name in _MACHINERY)).hexdigest()


def _sealed(content: bytes) -> bytes:
    """Damaged machine code might still run, so a file starts with a digest of the rest."""
    return hashlib.sha256(content).digest() + content


@cache
def _say_once(line: str) -> None:
    """Not as a warning, which a filter may turn into an error."""
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)
