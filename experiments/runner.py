"""Run units of work, and keep each as it finishes, so that a run that is killed resumes."""

import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from joblib import Parallel, delayed, parallel_config
from rich.console import Console
from rich.progress import track
from threadpoolctl import threadpool_limits

import formalxai as fx
from experiments.datasets import Unavailable

Result: TypeAlias = dict[str, Any]  # data frames and Attributions, by name

_LIBRARIES = ("numpy", "scipy", "pandas", "numba", "scikit-learn", "xgboost", "xgboost-cpu", "shap", "rdkit", "torch")


@dataclass(frozen=True)
class Settings:
    data: Path
    quick: bool = False
    seed: int = 0


@dataclass(frozen=True)
class Unit:
    """The arguments hold all that the result depends on: every setting, and every data file as a Path."""

    name: str
    function: Callable[..., Result]
    arguments: tuple[Any, ...]

    @property
    def key(self) -> str:
        given = [checksum(item) if isinstance(item, Path) else item for item in self.arguments]
        return repr((self.name, self.function.__module__, self.function.__name__, given, versions()))


def run(units: Sequence[Unit], store: Path, *, n_jobs: int = 1, scheduler: str | None = None) -> list[Result]:
    """Each unit's result, always as it is read back from the store."""
    checkpoint = fx.Checkpoint(store, code=[Path(__file__).parent])
    keys = [unit.key for unit in units]
    waiting = {key: unit for key, unit in zip(keys, units, strict=True) if checkpoint.load(key) is None}
    finished = _finished(waiting, n_jobs, scheduler)
    label = f"{len(units) - len(waiting)} units kept, {len(waiting)} to run"
    for key, result in track(finished, label, len(waiting), console=Console(stderr=True)):
        checkpoint.save(key, {name: _as_kept(part) for name, part in result.items()})
    return [_read_back(checkpoint.load(key)) for key in keys]


def need(module: str, extra: str) -> None:
    from importlib.util import find_spec

    if find_spec(module) is None:
        raise Unavailable(f'It needs {module}. Run: pip install ".[{extra}]"')


@cache
def versions() -> dict[str, str]:
    installed = {str(found.name).lower(): found.version for found in metadata.distributions()}
    return {"formalxai": fx.__version__} | {name: installed[name] for name in _LIBRARIES if name in installed}


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _finished(units: dict[str, Unit], n_jobs: int, scheduler: str | None) -> Iterator[tuple[str, Result]]:
    with ExitStack() as stack:
        if scheduler is not None:
            need("distributed", "dask")
            from distributed import Client

            try:
                stack.enter_context(Client(scheduler))
            except (OSError, ValueError) as error:
                raise Unavailable(f"Cannot reach a Dask scheduler at {scheduler}: {error}") from error
            stack.enter_context(parallel_config("dask"))
        parallel = Parallel(n_jobs if scheduler is None else -1, batch_size=1, return_as="generator_unordered")
        yield from parallel(delayed(_compute)(*item) for item in units.items())


def _compute(key: str, unit: Unit) -> tuple[str, Result]:
    import sklearn.ensemble  # noqa: F401 (a limit reaches only the thread pools that are loaded)

    with threadpool_limits(1):
        return key, unit.function(*unit.arguments)


def _as_kept(part: Any) -> Any:
    return part if isinstance(part, fx.Attribution) else part.to_csv(index=False)


def _read_back(parts: Result | None) -> Result:
    if parts is None:
        raise Unavailable("A finished unit has gone from the store. Run the experiments again.")
    return {name: pd.read_csv(io.StringIO(part)) if isinstance(part, str) else part for name, part in parts.items()}
