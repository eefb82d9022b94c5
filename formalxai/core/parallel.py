"""Run one function over many items: here, in worker processes, or on a Dask cluster."""

import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from formalxai.core.errors import InputError, Option, first_line, require
from formalxai.core.schema import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

_QUIET_SECONDS = 1.0
_loaded: dict[str, Callable[[Any], Any]] = {}  # in a worker: the function of the current run
_loading = threading.Lock()


@dataclass(frozen=True)
class Workers:
    """Where work runs: in `n_jobs` threads or processes, or on the Dask cluster whose address is `scheduler`."""

    n_jobs: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise InputError(
                Option("n_jobs"), f" must be None, a number of workers, or -1 for all cores, not {self.n_jobs!r}."
            )

    def map(self, function: Callable[[Item], Result], items: Iterable[Item], count: int, label: str) -> list[Result]:
        """The results in the items' order. The function, with the model that it holds, reaches each worker once."""
        results: Iterable[Result]
        if self.scheduler is not None:
            results = _on_cluster(function, items, self.scheduler)
        elif self.n_jobs in (None, 1) or count < 2:
            results = map(function, items)
        else:
            results = _in_processes(function, items, self.n_jobs)
        return list(_with_progress(results, count, label))


def _in_processes(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> Iterator[Result]:
    import cloudpickle
    from joblib import Parallel, delayed

    # As an array, a large pickle is written to shared memory once, not sent with every item.
    run, pickled = uuid.uuid4().hex, np.frombuffer(cloudpickle.dumps(function), np.uint8)
    yield from Parallel(n_jobs, return_as="generator")(delayed(_call)(run, pickled, item) for item in items)


def _on_cluster(function: Callable[[Item], Result], items: Iterable[Item], scheduler: str) -> Iterator[Result]:
    import cloudpickle

    try:
        client = require("distributed", "dask").Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {scheduler}: {first_line(error)}") from error
    with client:
        # A task, unlike scattered data, is computed again if the only worker that holds it dies.
        run, pickled = uuid.uuid4().hex, client.submit(bytes, cloudpickle.dumps(function), pure=False)
        for future in [client.submit(_call, run, pickled, item, pure=False) for item in items]:
            yield future.result()


def _call(run: str, pickled: Array | bytes, item: Any) -> Any:
    import cloudpickle

    with _loading:
        if (function := _loaded.get(run)) is None:
            _loaded.clear()
            function = _loaded[run] = cloudpickle.loads(bytes(pickled))
    return function(item)


def _with_progress(results: Iterable[Result], total: int, label: str) -> Iterator[Result]:
    """Show a bar on a terminal or in a notebook, once the work has turned out to be long."""
    if not (sys.stderr and sys.stderr.isatty()) and "ipykernel" not in sys.modules:
        yield from results
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    bar = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        get_time=time.monotonic,
    )
    task, timer = bar.add_task(label, total=total), threading.Timer(_QUIET_SECONDS, bar.start)
    timer.start()
    try:
        for result in results:
            bar.advance(task)
            yield result
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
