"""A bar on a terminal or in a notebook, once the work has turned out to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, TypeAlias

Report: TypeAlias = Callable[[float, Callable[[], str]], None]  # the share that is done, and a remark made on demand

_QUIET_SECONDS = 1.0


def unwatched(share: float, remark: Callable[[], str]) -> None:
    """The report where nobody is looking."""


def is_watched() -> bool:
    """Whether this runs on a terminal or in a notebook."""
    return bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules


@contextmanager
def progress(label: str) -> Iterator[Report]:
    if not is_watched():
        yield unwatched
        return
    from rich.console import Console

    console = Console(stderr=True)
    display = _Line(label) if console.is_jupyter and not _has_widgets() else _Bar(label, console)
    timer = threading.Timer(_QUIET_SECONDS, display.start)
    timer.start()
    try:
        yield display.report
    finally:
        timer.cancel()
        timer.join()
        display.stop()


def _has_widgets() -> bool:
    return sys.modules.get("ipywidgets") is not None or find_spec("ipywidgets") is not None


class _Bar:
    def __init__(self, label: str, console: Any) -> None:
        from rich.progress import Progress, TextColumn

        columns = *Progress.get_default_columns(), TextColumn("{task.fields[remark]}", markup=False)
        self._bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, get_time=time.monotonic)
        self._task = self._bar.add_task(label, total=1, remark="")

    def start(self) -> None:
        self._bar.start()

    def report(self, share: float, remark: Callable[[], str]) -> None:
        self._bar.update(self._task, completed=share, remark=remark() if self._bar.live.is_started else "")

    def stop(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


class _Line:
    """One line of text that is written over. In a notebook, rich can draw its bar only with ipywidgets."""

    def __init__(self, label: str) -> None:
        self._label, self._text, self._width = label, f"{label}: 0%", 0
        self._written_at: float | None = None

    def start(self) -> None:
        self._write()

    def report(self, share: float, remark: Callable[[], str]) -> None:
        is_due = self._written_at is not None and time.monotonic() - self._written_at >= _QUIET_SECONDS
        self._text = f"{self._label}: {share:.0%}" + (f", {remark()}" if is_due else "")
        if is_due:
            self._write()

    def stop(self) -> None:
        if self._written_at is not None:
            self._write(end="\n")

    def _write(self, end: str = "") -> None:
        self._written_at, self._width = time.monotonic(), max(self._width, len(self._text))
        print(f"\r{self._text:{self._width}}", end=end, file=sys.stderr, flush=True)
