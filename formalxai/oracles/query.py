"""The one question that every engine answers, and the driver that keeps its clock and settles its close calls.

    Is there a point in this box, within this budget, at which all these goals are met?

A set of features is sufficient, a rule holds, and a counterfactual is the nearest, exactly where some such queries have
no solution. An engine searches in its own arithmetic, and yields what it meets. Between its yields, `drive` checks the
clock and asks the user's model.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, TypeAlias

from formalxai.data.domains import Space
from formalxai.models.decisions import Goal
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.requests import Request
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import RefittedError, UndecidedError


class Budget(NamedTuple):
    """A point must be one that the request allows, and its prices may add up to at most `most`."""

    request: Request
    most: float


class Query(NamedTuple):
    box: Space  # a part of the feature space, which need not hold the instance
    goals: tuple[Goal, ...]
    budget: Budget | None = None


@dataclass(slots=True)
class Found:
    point: Array

    def decided(self) -> Array:
        return self.point


class Refuted:
    """It is proven that there is no such point."""

    def decided(self) -> None:
        return None


@dataclass(frozen=True, slots=True)
class Unknown:
    why: UndecidedError

    def decided(self) -> NoReturn:
        raise self.why


Answer: TypeAlias = Found | Refuted | Unknown

# What a search yields: a point that meets the goals for certain; points that only the library's rounding decides; a
# part that it had to give up; or None, after each slice of work. A search that ends has left no point out.
Search: TypeAlias = Iterator[Found | CloseCall | Unknown | None]


def judged(point: Array, margins: Array, goals: Sequence[Goal]) -> Found | CloseCall | None:
    """What a search yields for a point with these margins. None says that it misses a goal."""
    if any(goal.gap(margins) < goal.low for goal in goals):
        return None
    return Found(point) if all(goal.gap(margins) >= goal.high for goal in goals) else CloseCall(point[None])


def drive(
    search: Search, check: Callable[[CloseCall], Array | None], deadline: Deadline, *, stops_at_doubt: bool = False
) -> Answer:
    """Run a search up to its next point. `check` gives a point of a close call that is a solution, if there is one.

    Once something is in doubt, the answer can no longer be `Refuted`, but a later point may still settle it.
    """
    doubt: Unknown | None = None
    try:
        deadline.check()
        for step in search:
            if isinstance(step, CloseCall):
                try:
                    point = check(step)
                    step = None if point is None else Found(point)
                except CloseCallError as error:
                    step = Unknown(error)
            if isinstance(step, Found):
                return step
            doubt = doubt or step
            if doubt and stops_at_doubt:
                break
            deadline.check()
    except RefittedError:
        raise
    except UndecidedError as error:
        return Unknown(error)
    return doubt or Refuted()
