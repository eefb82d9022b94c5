"""Compile kernels before they are called, in other processes. Those hand them over by way of the cache on disk."""

import atexit
import importlib
import multiprocessing
import os
import pkgutil
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from formalxai.runtime.compiling import KERNELS, Kernel
from formalxai.runtime.kernel_cache import KernelCache, code_behind
from formalxai.runtime.workers import Workers

_PACKAGE = Path(__file__).parents[1]


def compile_all(n_jobs: int) -> tuple[int, int]:
    """Compile the kernels that are not on disk. Return how many that was, and how many are still not."""
    kernels = all_kernels()
    by_module: dict[str, list[str]] = {}  # kernels of one module share inner ones
    for kernel in sorted(kernels, key=lambda kernel: -sum(map(len, code_behind(kernel, set())))):  # the largest first
        if not kernel.is_kept:
            by_module.setdefault(kernel.__module__, []).append(_name_of(kernel))
    Workers(n_jobs).map(compile_named, by_module.values(), len(by_module), "Compiling")
    return sum(map(len, by_module.values())), sum(not kernel.is_kept for kernel in kernels)


def all_kernels() -> list[Kernel]:
    for path in sorted(_PACKAGE.rglob("*.py")):
        if "formalxai.runtime.compiling import" in path.read_text("utf-8"):
            importlib.import_module(".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts))
    return [kernel for kernel in KERNELS if kernel.__module__.startswith("formalxai.")]


def compile_named(names: list[str]) -> None:
    for name in names:
        kernel = pkgutil.resolve_name(name)
        kernel.compile(kernel.declared)
        if KernelCache.last_save_worked is False:  # so the work is of no use to any other process
            return


@cache
def compile_ahead(*kernels: Any) -> None:
    """Where this process has had to compile, and has a core to spare, let another compile these in the meantime.

    Workers start none, since their siblings use the other cores. The helper ends with this process.
    """
    if not KernelCache.last_save_worked or multiprocessing.parent_process() or getattr(sys, "frozen", False):
        return
    if Workers(-1).threads < 2 or not (waiting := [kernel for kernel in kernels if not kernel.is_kept]):
        return
    command = [sys.executable, "-P", "-m", __name__, *map(_name_of, waiting)]
    path = os.pathsep.join(filter(None, [str(_PACKAGE.parent), *sys.path]))  # so that it imports what we have
    with suppress(OSError):
        nowhere = subprocess.DEVNULL
        helper = subprocess.Popen(
            command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=os.environ | {"PYTHONPATH": path}
        )
        atexit.register(_end, helper)
        for kernel in waiting:
            kernel.helper = helper


def _end(helper: "subprocess.Popen[bytes]") -> None:
    helper.kill()
    helper.wait()


def _name_of(kernel: Kernel) -> str:
    return f"{kernel.__module__}:{kernel.__name__}"


if __name__ == "__main__":
    compile_named(sys.argv[1:])
