"""Hear Ctrl-C and the time limit while a solver runs.

Python handles a signal only between its own instructions, and solvers that are called from the main thread put
handlers of their own in its place. So a solver runs in a thread, and the caller waits where it can be interrupted.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from formalxai.core.runtime import Deadline

T = TypeVar("T")

_POLL_SECONDS = 0.02


def interruptibly(work: Callable[[], T], stop: Callable[[], None], deadline: Deadline) -> T:
    """The result of `work`. At the deadline or at Ctrl-C, `stop` is called until the work has ended."""
    result: Future[T] = Future()
    finished = threading.Lock()  # a bare lock stays sound wherever a KeyboardInterrupt strikes
    finished.acquire()
    abandoned = threading.Event()

    def run() -> None:
        try:
            if not abandoned.is_set():
                result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        finally:
            finished.release()

    thread = threading.Thread(target=run, daemon=True)
    try:
        thread.start()
        while not finished.acquire(timeout=_POLL_SECONDS):
            deadline.check()
    except BaseException:
        abandoned.set()
        while thread.is_alive():
            stop()
            thread.join(_POLL_SECONDS)
        raise
    return result.result()
