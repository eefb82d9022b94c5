"""A bar on a terminal or in a notebook, once the work has turned out to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Report: TypeAlias = Callable[[float, Callable[[], str]], None]  # the share that is done, and a remark made on demand

_QUIET_SECONDS = 1.0


def unwatched(share: float, remark: Callable[[], str]) -> None:
    """The report where nobody is looking."""


@contextmanager
def progress(label: str) -> Iterator[Report]:
    if not (sys.stderr and sys.stderr.isatty()) and "ipykernel" not in sys.modules:
        yield unwatched
        return
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    columns = *Progress.get_default_columns(), TextColumn("{task.fields[remark]}", markup=False)
    bar = Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, get_time=time.monotonic
    )
    task = bar.add_task(label, total=1, remark="")

    def report(share: float, remark: Callable[[], str]) -> None:
        bar.update(task, completed=share, remark=remark() if bar.live.is_started else "")

    timer = threading.Timer(_QUIET_SECONDS, bar.start)
    timer.start()
    try:
        yield report
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
