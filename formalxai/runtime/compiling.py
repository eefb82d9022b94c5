"""Kernels: functions that numba compiles, each once, for the types that its annotations give.

A kernel allocates nothing: Python hands it its results and its scratch space. So it counts no references, and none of
NumPy's functions has to be compiled with it.

Set NUMBA_DISABLE_JIT=1 to step through them as Python, or NUMBA_BOUNDSCHECK=1 to have every index checked.
"""

import gc
import inspect
import time
from collections.abc import Callable, Sequence
from functools import cache
from subprocess import Popen
from typing import Annotated, Any, TypeVar, cast, get_origin

import numba
import numpy as np
from numba import types
from numba.core import compiler, event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.targetconfig import ConfigStack
from numba.extending import intrinsic

from formalxai.runtime.deadlines import CLOCK
from formalxai.runtime.kernel_cache import KernelCache
from formalxai.runtime.records import RECORDS, Reference

F = TypeVar("F", bound=Callable[..., Any])

KERNELS: list["Kernel"] = []  # those of the modules that have been imported
_POLL_SECONDS = 0.05
_SCALARS = (bool, int, float, np.uint32, np.uint64, np.float32)


def compiled(function: F, **options: bool) -> F:
    """A kernel that Python calls. It is compiled on first use, is kept on disk, and releases the GIL."""
    if numba.config.DISABLE_JIT:
        return _as_python(function)
    common = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
    KERNELS.append(kernel := Kernel(function, targetoptions=common | options))
    kernel._cache = KernelCache(kernel)
    return cast(F, kernel)


def inner(function: F, *, always_inline: bool = False) -> F:
    """A kernel that only other kernels call. It becomes machine code only as a part of them."""
    if numba.config.DISABLE_JIT:
        return _as_python(function)

    @cache
    def translated(arguments: tuple[Any, ...], fastmath: bool) -> Any:
        flags, typing, target = compiler.Flags(), cpu_target.typing_context, cpu_target.target_context
        flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
        flags.nrt, flags.error_model, flags.fastmath, flags.forceinline = False, "numpy", fastmath, always_inline
        library = _Unfinished(target.codegen(), function.__name__)
        return compiler.compile_extra(typing, target, function, arguments, None, flags, {}, library)

    def call(_typing: Any, *arguments: Any) -> Any:
        callee = translated(_with_declared_scalars(function, arguments), bool(ConfigStack().top().fastmath))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.add_linking_libs([callee.library])
            return context.call_internal(builder, callee.fndesc, signature, values)

        return callee.signature, generate

    typing_context = inspect.Parameter("_typing", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    vars(call)["__signature__"] = inspect.Signature([typing_context, *inspect.signature(function).parameters.values()])
    call.__name__ = function.__name__
    kernel = intrinsic(call)
    kernel.py_func, kernel.targetoptions = function, {"forceinline": always_inline}  # for `code_behind`
    return cast(F, kernel)


def inline(function: F) -> F:
    """An inner kernel so small, or so hot, that it is copied into every place that calls it."""
    return inner(function, always_inline=True)


class Kernel(CPUDispatcher):  # type: ignore[misc]
    helper: "Popen[bytes] | None" = None  # a process that is compiling it ahead of its use

    @property
    def declared(self) -> tuple[Any, ...]:
        """The types of its arguments."""
        return tuple(map(_type_of, _annotations(self.py_func)))

    @property
    def is_kept(self) -> bool:
        """Whether it is on disk."""
        return bool(self._cache.has(self.declared, self.targetctx))

    @global_compiler_lock  # type: ignore[untyped-decorator]
    def compile(self, signature: Any) -> Any:
        while self.helper is not None and self.helper.poll() is None and not self.is_kept:
            time.sleep(_POLL_SECONDS)
        was_collecting = gc.isenabled()
        gc.disable()  # compiling makes millions of objects, and looking them over would take a tenth of the time
        try:
            return super().compile(signature)
        finally:
            if was_collecting:
                gc.enable()

    def get_call_template(self, arguments: Sequence[Any], keywords: Any) -> Any:
        """How another kernel calls it."""
        return super().get_call_template(_with_declared_scalars(self.py_func, arguments), keywords)


def _type_of(annotation: Any) -> Any:
    """numba's type for a number, an array of `arrays.py`, or a named tuple of such."""
    if annotation in _SCALARS:
        return numba.typeof(annotation())
    if get_origin(annotation) is Annotated:
        dtype, n_axes = annotation.__metadata__
        return types.Array(numba.from_dtype(np.dtype(dtype)), n_axes, "C")
    assert annotation in RECORDS, f"a kernel cannot take {annotation}"
    return Reference(annotation, [_type_of(field) for field in annotation.__annotations__.values()])


def _with_declared_scalars(function: Callable[..., Any], arguments: Sequence[Any]) -> tuple[Any, ...]:
    """Left to itself, numba compiles a function anew for each width of an integer, and even for each constant."""
    pairs = zip(_annotations(function), arguments, strict=True)
    return tuple(_type_of(declared) if declared in _SCALARS else given for declared, given in pairs)


def _annotations(function: Callable[..., Any]) -> list[Any]:
    return [parameter.annotation for parameter in inspect.signature(function).parameters.values()]


def _as_python(function: F) -> F:
    return np.errstate(all="ignore")(function)  # as in machine code, words wrap around and floats become infinite


class _Unfinished(JITCodeLibrary):  # type: ignore[misc]
    """The code of an inner kernel. numba would optimise it and turn it into machine code, only to do both again in each
    caller, and in each caller of those."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _StopTheClock(event.Listener):  # type: ignore[misc]
    """Compiling happens once, and is not a query's own work, so no time limit counts it."""

    def on_start(self, _event: Any) -> None:
        CLOCK.stop()

    def on_end(self, _event: Any) -> None:
        CLOCK.resume()


event.register("numba:compiler_lock", _StopTheClock())
