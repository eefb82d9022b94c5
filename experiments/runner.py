"""Run units of work, and keep each as it finishes, so that a run that is killed resumes."""

import hashlib
import shutil
import uuid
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
        described = repr((self.function.__module__, self.function.__name__, given, versions(), _code()))
        return f"{self.name}-{hashlib.sha256(described.encode()).hexdigest()[:16]}"


def run(units: Sequence[Unit], store: Path, *, n_jobs: int = 1, scheduler: str | None = None) -> list[Result]:
    """Each unit's result, always as it is read back from the store."""
    store.mkdir(parents=True, exist_ok=True)
    folders = [store / unit.key for unit in units]
    waiting = {folder: unit for folder, unit in zip(folders, units, strict=True) if not folder.is_dir()}
    finished = _finished(waiting, n_jobs, scheduler)
    label = f"{len(units) - len(waiting)} units kept, {len(waiting)} to run"
    for folder, result in track(finished, label, len(waiting), console=Console(stderr=True)):
        _save(result, folder)
    return [_load(folder) for folder in folders]


def need(module: str, extra: str) -> None:
    from importlib.util import find_spec

    if find_spec(module) is None:
        raise Unavailable(f'It needs {module}. Run: pip install ".[{extra}]"')


@cache
def versions() -> dict[str, str]:
    installed = {str(found.name).lower(): found.version for found in metadata.distributions()}
    return {"formalxai": fx.__version__} | {name: installed[name] for name in _LIBRARIES if name in installed}


@cache
def _code() -> list[str]:
    """A checksum of each source file that a result may depend on, so that a change to any makes it stale."""
    packages = (Path(fx.__file__).parent, Path(__file__).parent)
    return [checksum(path) for package in packages for path in sorted(package.rglob("*.py"))]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _finished(units: dict[Path, Unit], n_jobs: int, scheduler: str | None) -> Iterator[tuple[Path, Result]]:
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


def _compute(folder: Path, unit: Unit) -> tuple[Path, Result]:
    import sklearn.ensemble  # noqa: F401 (a limit reaches only the thread pools that are loaded)

    with threadpool_limits(1):
        return folder, unit.function(*unit.arguments)


def _save(result: Result, folder: Path) -> None:
    (scratch := folder.with_name(f".{uuid.uuid4().hex}")).mkdir()
    try:
        for name, part in result.items():
            if isinstance(part, fx.Attribution):
                part.save(scratch / f"{name}.json")
            else:
                part.to_csv(scratch / f"{name}.csv", index=False)
        if not folder.is_dir():  # another run may have finished it meanwhile
            scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _load(folder: Path) -> Result:
    tables = {path.stem: pd.read_csv(path) for path in folder.glob("*.csv")}
    return tables | {path.stem: fx.Attribution.load(path) for path in folder.glob("*.json")}
