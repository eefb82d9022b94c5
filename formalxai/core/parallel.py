"""Run one function over many items: here, in threads, in worker processes, or on a Dask cluster."""

import threading
import uuid
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from formalxai.core.errors import InputError, Option, first_line, require
from formalxai.core.progress import progress
from formalxai.core.runtime import NEVER, THIS_THREAD
from formalxai.core.schema import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

_POLL_SECONDS = 0.05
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

    @property
    def threads(self) -> int:
        """How many threads may work here."""
        if self.n_jobs is None or self.scheduler is not None:
            return 1
        from joblib import effective_n_jobs

        return int(effective_n_jobs(self.n_jobs))

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        count: int,
        label: str,
        *,
        in_threads: bool = False,
    ) -> list[Result]:
        """The results in the items' order. The function, with the model that it holds, reaches each worker once."""
        results: Generator[Result]
        if self.scheduler is not None:
            results = _on_cluster(function, items, self.scheduler)
        elif in_threads or self.threads == 1 or count < 2:
            results = map_in_threads(function, items, min(self.threads, count))
        else:
            results = _in_processes(function, items, self.n_jobs)
        done: list[Result] = []
        with closing(results), progress(label) as report:
            for result in results:
                done.append(result)
                report(len(done) / count, lambda: f"{len(done):,} of {count:,}")
        return done


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Generator[Result]:
    """The results in the items' order. When this ends early, the threads stop at their next look at a deadline."""
    if threads <= 1:
        yield from map(function, items)
        return
    cancelled = threading.Event()
    pool = ThreadPoolExecutor(threads, initializer=setattr, initargs=(THIS_THREAD, "cancelled", cancelled))
    try:
        for future in [pool.submit(function, item) for item in items]:
            while wait([future], _POLL_SECONDS).not_done:
                NEVER.check()
            yield future.result()
    finally:
        cancelled.set()
        pool.shutdown(cancel_futures=True)


def _in_processes(function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None) -> Generator[Result]:
    import cloudpickle
    from joblib import Parallel, delayed

    # As an array, a large pickle is written to shared memory once, not sent with every item.
    run, pickled = uuid.uuid4().hex, np.frombuffer(cloudpickle.dumps(function), np.uint8)
    yield from Parallel(n_jobs, return_as="generator")(delayed(_call)(run, pickled, item) for item in items)


def _on_cluster(function: Callable[[Item], Result], items: Iterable[Item], scheduler: str) -> Generator[Result]:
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
