"""Call a SAT solver under a deadline."""

from collections.abc import Callable
from typing import Any, TypeVar

from formalxai.core.interrupts import interruptibly
from formalxai.core.runtime import NEVER, Deadline, WorkLimit

T = TypeVar("T")

_PROPAGATIONS_BETWEEN_PAUSES = 300_000


def new_solver() -> Any:
    """Glucose, which honours both assumptions and budgets."""
    from pysat.solvers import Glucose3

    return Glucose3()


def solve(solver: Any, assumptions: list[int], deadline: Deadline) -> bool:
    """Satisfiable or not. Running out of budget is neither, so it never leaves this function."""
    while True:
        deadline.check()
        solver.prop_budget(_PROPAGATIONS_BETWEEN_PAUSES)
        # With expect_interrupt the solver leaves Python's handler of Ctrl-C in place.
        if (answer := solver.solve_limited(assumptions, expect_interrupt=True)) is not None:
            return bool(answer)


def off_main_thread(work: Callable[[Deadline], T], deadline: Deadline) -> T:
    """On the main thread, python-sat's `propagate` and its totalizers take Ctrl-C for themselves."""
    own = WorkLimit(deadline)
    return interruptibly(lambda: work(own), own.call_off, NEVER)
