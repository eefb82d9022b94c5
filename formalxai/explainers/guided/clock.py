"""Each row's own time, when rows are worked on in turns."""

from collections.abc import Iterator
from contextlib import contextmanager

from formalxai.core.runtime import CLOCK, Deadline


class _PartlyUsed(Deadline):
    def __init__(self, seconds: float, used: float) -> None:
        super().__init__(seconds)
        self._end -= used


class RowClock:
    """The seconds of one row. They pass only while it is worked on, and for its share of a call of the model."""

    def __init__(self, time_limit: float | None) -> None:
        self._time_limit = time_limit
        self.used = 0.0

    def deadline(self, share: float = 1.0) -> Deadline:
        """When so much of the row's time will be used, if it is worked on from now."""
        if self._time_limit is None:
            return Deadline()
        return _PartlyUsed(self._time_limit, self.used + (1 - share) * self._time_limit)

    @contextmanager
    def running(self, share: float = 1.0) -> Iterator[Deadline]:
        start = CLOCK.now()
        try:
            yield self.deadline(share)
        finally:
            self.used += CLOCK.now() - start


def seconds_since(start: float) -> float:
    """Never 0, which the clock gives while another thread has stopped it."""
    return max(CLOCK.now() - start, 1e-6)
