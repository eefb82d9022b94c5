"""Every model family through pysmt: one formula, asked by assumptions."""

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np
from pysmt.exceptions import SolverReturnedUnknownResultError
from pysmt.logics import QF_LIRA, QF_LRA

from formalxai.core.errors import UndecidedError, require
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.formulas.smt import SmtFormula, float_above
from formalxai.oracles.base import ModelOracle
from formalxai.oracles.encoded import EncodedOracle
from formalxai.oracles.linear import LinearOracle
from formalxai.problems.problem import Problem


class TreeSmtOracle(EncodedOracle):
    def __init__(self, problem: Problem, backend: str) -> None:
        super().__init__(problem)
        self._formula = SmtFormula(problem)
        self._flags = [self._formula.tree_goal(f"goal{g}", goal) for g, goal in enumerate(self.goals)]
        self._solver = _Solver(self._formula, backend)

    def propose(self, goal: int, fixed: Array, deadline: Deadline) -> Array | None:
        point = self._solver.find(self._flags[goal], fixed, deadline, float_above)
        return None if point is None else self.grid.locate(point)

    def block(self, goal: int, leaves: dict[int, list[int]]) -> None:
        make, reached = self._formula.make, self._formula.reached
        alike = (make.Or(reached(tree)[leaf] for leaf in leaves[tree]) for tree in leaves)
        self._solver.add(make.Not(make.And(self._flags[goal], *alike)))


class LinearSmtOracle(ModelOracle):
    def __init__(self, problem: Problem, backend: str) -> None:
        super().__init__(problem)
        formula = SmtFormula(problem)
        self._certain = [formula.linear_goal(f"certain{g}", goal, goal.high) for g, goal in enumerate(problem.goals)]
        self._possible = [formula.linear_goal(f"goal{g}", goal, goal.low) for g, goal in enumerate(problem.goals)]
        self._solver = _Solver(formula, backend)

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        point = self.find_point(fixed, deadline)
        return None if point is None else np.asarray(self.near.differences(point[None])[0])

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        close = False
        for possible, certain in zip(self._possible, self._certain, strict=True):
            if self._solver.holds(possible, fixed, deadline):
                if (point := self._solver.find(certain, fixed, deadline, float)) is not None:
                    return point
                close = True
        # Real arithmetic has nothing more to say within the library's rounding.
        return LinearOracle(self.problem).find_point(fixed, deadline) if close else None


class _Solver:
    def __init__(self, formula: SmtFormula, backend: str) -> None:
        self._formula, self._is_z3 = formula, backend == "smt"
        if self._is_z3:
            from pysmt.solvers.z3 import Z3Solver as Solver
        else:
            require("cvc5", "cvc5")
            from pysmt.solvers.cvcfive import CVC5Solver as Solver
        with formula.environment:
            self._solver = Solver(formula.environment, QF_LIRA if formula.problem.free.integer.any() else QF_LRA)
        self.add(formula.make.And(formula.assertions))

    def add(self, assertion: Any) -> None:
        with self._formula.environment:
            self._solver.add_assertion(assertion)

    def holds(self, goal: Any, fixed: Array, deadline: Deadline) -> bool:
        """Satisfiable or not. "Unknown" is neither, so it is retried or raised."""
        assumptions, seconds = [goal, *(self._formula.fixed[j] for j in np.flatnonzero(fixed))], 1.0
        while True:
            deadline.check()
            milliseconds = 1 + int(1000 * max(0, min(deadline.remaining, 1e6 if self._is_z3 else seconds)))
            if self._is_z3:
                self._solver.z3.set("timeout", milliseconds)
            else:  # cvc5 does not hear Ctrl-C, so it has to come up for air
                self._solver.cvc5.setOption("tlimit-per", str(milliseconds))
            slice_ = Deadline(milliseconds / 1100)
            try:
                with self._formula.environment:
                    return bool(self._solver.solve(assumptions))
            except SolverReturnedUnknownResultError as error:
                if slice_.remaining <= 0:
                    seconds *= 1.5
                elif self._is_z3 and self._solver.z3.reason_unknown() in ("canceled", "interrupted from keyboard"):
                    raise KeyboardInterrupt from None
                else:
                    raise UndecidedError("The SMT solver answered 'unknown'. Try another backend.") from error

    def find(self, goal: Any, fixed: Array, deadline: Deadline, rounded: Callable[[Fraction], float]) -> Array | None:
        if not self.holds(goal, fixed, deadline):
            return None
        formula, point = self._formula, np.empty(len(fixed))
        with formula.environment:
            value = (self._solver.get_model() if self._is_z3 else self._solver).get_py_value
            for j, (variable, missing) in enumerate(zip(formula.variables, formula.missing, strict=True)):
                point[j] = np.nan if missing.is_symbol() and value(missing) else rounded(Fraction(value(variable)))
        return point
