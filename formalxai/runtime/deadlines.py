"""Deadlines and seeds."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from numbers import Real
from typing import TypeAlias, TypeVar

import numpy as np

from formalxai.runtime.errors import InputError, Option, TimeLimitError, UndecidedError, check_count

RandomState: TypeAlias = int | np.random.RandomState | np.random.Generator | None
T = TypeVar("T")

_POLL_SECONDS = 0.02


class Clock:
    """Seconds that pass, except while some thread has stopped them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._stops = 0
        self._state: tuple[float, float | None] = (0.0, None)  # the seconds left out, and when it was stopped

    def now(self) -> float:
        left_out, stopped_at = self._state
        return (time.monotonic() if stopped_at is None else stopped_at) - left_out

    def stop(self) -> None:
        with self._lock:
            self._stops += 1
            if self._stops == 1:
                self._state = (self._state[0], time.monotonic())

    def resume(self) -> None:
        with self._lock:
            self._stops -= 1
            if self._stops == 0:
                self._state = (time.monotonic() - self.now(), None)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.resume()


CLOCK = Clock()


class _ThisThread(threading.local):
    """A worker thread cannot hear Ctrl-C, so the thread that waits for it tells it through `cancelled`."""

    cancelled = threading.Event()


THIS_THREAD = _ThisThread()


class Deadline:
    """The moment at which work must stop. Without a limit it never comes."""

    def __init__(self, seconds: float | None = None) -> None:
        if seconds is not None and not (isinstance(seconds, Real) and seconds > 0):
            raise InputError(Option("time_limit"), f" must be a positive number of seconds, or None, not {seconds!r}.")
        self.seconds = math.inf if seconds is None else float(seconds)
        self._end = CLOCK.now() + self.seconds

    @property
    def remaining(self) -> float:
        return self._end - CLOCK.now()

    def check(self) -> None:
        """Raise once it has come. Long work calls this after each slice."""
        if THIS_THREAD.cancelled.is_set():
            raise CancelledError
        if CLOCK.now() >= self._end:
            raise TimeLimitError(
                f"No answer within the time limit of {self.seconds:g} s. Raise ", Option("time_limit"), "."
            )

    def at_least(self, seconds: float) -> "Deadline":
        """This deadline, or a later one if it leaves less than so long."""
        return self if self.remaining >= seconds else Deadline(seconds)

    def spend(self, microseconds: float) -> None:
        """Report work. It is counted in steps that take about so long, and is the same on every machine."""

    @property
    def work_left(self) -> float:
        return math.inf

    def unmetered(self) -> "Deadline":
        """For work that is done once and then kept, and so must not count against whichever query comes first."""
        return self


class OutOfWorkError(UndecidedError):
    """An attempt has used up its `WorkLimit`, or has been called off."""


class WorkLimit(Deadline):
    """A deadline that counts the work that is reported to it, and also comes when that is `most`."""

    def __init__(self, outer: Deadline, most: float = math.inf) -> None:
        self.seconds, self._end = outer.seconds, outer._end
        self.spent = 0.0
        self._outer, self._most = outer, most

    def call_off(self) -> None:
        """From any thread, make the next check raise."""
        self._most = -math.inf

    def check(self) -> None:
        self._outer.check()
        if self.spent > self._most:
            raise OutOfWorkError("The attempt ended without an answer.")

    def spend(self, microseconds: float) -> None:
        self.spent += microseconds
        self._outer.spend(microseconds)

    @property
    def work_left(self) -> float:
        return max(0.0, min(self._most - self.spent, self._outer.work_left))

    def unmetered(self) -> Deadline:
        return self._outer.unmetered()


NEVER = Deadline()


def to_seed(random_state: RandomState) -> int:
    """A whole number that reproduces the run, from anything that scikit-learn takes as `random_state`."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    check_count("random_state", random_state, least=0)
    return int(random_state)


# Hear Ctrl-C and the time limit while a solver runs.
#
# Python handles a signal only between its own instructions, and solvers that are called from the main thread put
# handlers of their own in its place. So a solver runs in a thread, and the caller waits where it can be interrupted.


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
