"""A linear model's goals in linear arithmetic."""

from typing import Any

from formalxai.data.domains import Space
from formalxai.linear.model import LinearModel
from formalxai.models.decisions import Goal
from formalxai.oracles.problem import Problem
from formalxai.oracles.smt import LoadedFormula, fixing_flags
from formalxai.oracles.smt_terms import AffineFormula
from formalxai.oracles.solvers import SolverOracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline


class LinearFormula(AffineFormula):
    """`goal<g>` says that the prediction may change, and `certain<g>` that it does, whatever the rounding."""

    def __init__(self, problem: Problem[LinearModel], *, with_certain_goals: bool = False) -> None:
        super().__init__(problem)
        self.enclose_curves()
        for g, goal in enumerate(problem.goals):
            terms = [
                self.number(goal.gap(problem.model.intercept)),
                *(self.gap_of(j, goal) for j in range(len(self.x))),
            ]
            self.add_goal(f"goal{g}", terms, goal.low)
            if with_certain_goals:
                self.add_goal(f"certain{g}", terms, goal.high)

    def gap_of(self, j: int, goal: Goal) -> Any:
        return self.term(j, goal.gap)


class LinearSmtOracle(SolverOracle[LinearModel, LoadedFormula]):
    def __init__(self, problem: Problem[LinearModel], backend: str, formula_type: type[LinearFormula]) -> None:
        super().__init__(problem)
        self._backend, self._formula_type = backend, formula_type

    def new_solver(self, deadline: Deadline) -> LoadedFormula:
        return LoadedFormula(self._formula(), self._backend, deadline)

    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        with self.solver(deadline) as solver:
            return self._find(solver, [solver.flag_of(self._formula().inside(region))], region, deadline)

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        with self.solver(deadline) as solver:
            return self._find(solver, fixing_flags(fixed), self.problem.region(fixed), deadline)

    def _find(self, solver: LoadedFormula, assumed: list[str], region: Space, deadline: Deadline) -> Array | None:
        is_close = False
        for g, goal in enumerate(self.problem.goals):
            if solver.solver.is_satisfiable([f"goal{g}", *assumed], deadline):
                point = solver.find([f"certain{g}", *assumed], float, deadline)
                if point is not None and (not self._formula().curved() or self._meets(goal, point)):
                    return point
                is_close = True
        # Real arithmetic has nothing more to say within the library's rounding, nor between the knots of a curve.
        return self.engine.find_in(region, deadline) if is_close else None

    def _meets(self, goal: Goal, point: Array) -> bool:
        return bool(goal.gap(self.problem.model.margins(self.problem.schema.rounded(point[None])))[0] >= goal.high)

    def _formula(self) -> LinearFormula:
        return self.formulas.get("formula", lambda: self._formula_type(self.problem, with_certain_goals=True))
