"""A linear model's goals in linear arithmetic."""

from typing import Any

from formalxai.data.domains import Space
from formalxai.linear.model import LinearModel
from formalxai.models.affine import Stairs
from formalxai.models.decisions import Goal
from formalxai.oracles.problem import Problem
from formalxai.oracles.smt import LoadedFormula, fixing_flags
from formalxai.oracles.smt_formula import SmtFormula
from formalxai.oracles.solvers import SolverOracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline


class LinearFormula(SmtFormula):
    """`goal<g>` says that the prediction may change, and `certain<g>` that it does, whatever the rounding."""

    def __init__(self, problem: Problem[LinearModel], *, with_certain_goals: bool = False) -> None:
        super().__init__(problem)
        self.assertions += [self.outside(box) for box in problem.impossible.boxes]
        for j in problem.model.stairs.keys() - self.space.listed.keys():  # no float lies between two pieces
            pieces = zip(*problem.model.pieces(j, self.space), strict=True)
            in_a_piece = self.make.Or(self.between(j, *ends) for ends in pieces)
            self.assertions.append(self.unless_missing(j, in_a_piece, self.make.TRUE()))
        for g, goal in enumerate(problem.goals):
            terms = [self.number(goal.gap(problem.model.intercept))]
            terms += [self._term(problem.model, goal, j) for j in range(len(self.x))]
            self.add_goal(f"goal{g}", terms, goal.low)
            if with_certain_goals:
                self.add_goal(f"certain{g}", terms, goal.high)

    def _term(self, model: LinearModel, goal: Goal, j: int) -> Any:
        """What feature j adds to the gap."""
        if j in model.category_terms:
            codes, term = self.space.listed[j], self.number(0)
            for code, gap in zip(codes, goal.gap(model.terms_of(j, codes)), strict=True):
                term = self.make.Ite(self.among(j, [code]), self.number(gap), term)
        else:
            term = self.make.Times(self.number(goal.gap(model.slope[j])), self.x[j])
        if j in model.stairs:
            term = self.make.Plus(term, self._stair(model.stairs[j], goal, j))
        return self.unless_missing(j, term, self.number(goal.gap(model.missing_term[j])))

    def _stair(self, stairs: Stairs, goal: Goal, j: int) -> Any:
        *gaps, last = goal.gap(stairs.terms)
        term = self.number(last)
        for end, gap in zip(stairs.ends[::-1], gaps[::-1], strict=True):
            term = self.make.Ite(self.at_most(j, end), self.number(gap), term)
        return term


class LinearSmtOracle(SolverOracle[LinearModel, LoadedFormula]):
    def __init__(self, problem: Problem[LinearModel], backend: str) -> None:
        super().__init__(problem)
        self._backend = backend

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
        for g in range(len(self.problem.goals)):
            if solver.solver.is_satisfiable([f"goal{g}", *assumed], deadline):
                if (point := solver.find([f"certain{g}", *assumed], float, deadline)) is not None:
                    return point
                is_close = True
        # Real arithmetic has nothing more to say within the library's rounding.
        return self.engine.find_in(region, deadline) if is_close else None

    def _formula(self) -> LinearFormula:
        return self.formulas.get("formula", lambda: LinearFormula(self.problem, with_certain_goals=True))
