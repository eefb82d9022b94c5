"""Trees and ensembles through python-sat: one formula for each goal, asked by assumptions."""

from typing import NamedTuple

import numpy as np

from formalxai.core.runtime import NEVER, Deadline
from formalxai.core.schema import Array
from formalxai.formulas.cnf import TreeCnf
from formalxai.oracles.by_solver import TreeSolverOracle
from formalxai.oracles.maxsat import BudgetSolver
from formalxai.oracles.sat_solver import off_main_thread


class _Formula(NamedTuple):
    """A goal is within reach where the true literals among `weights` cost at most `budget`."""

    cnf: TreeCnf
    weights: dict[int, int]
    budget: int


class SatOracle(TreeSolverOracle[list[BudgetSolver]]):
    def new_solver(self, deadline: Deadline) -> list[BudgetSolver]:
        formulas = [self._formula(goal, deadline) for goal in range(len(self.goals))]
        return [BudgetSolver(cnf.clauses, cnf.top, weights, budget) for cnf, weights, budget in formulas]

    def propose(
        self, solver: list[BudgetSolver], goal: int, fixed: Array, allowed: Array | None, deadline: Deadline
    ) -> Array | None:
        cnf = self._formula(goal, deadline).cnf
        assumptions = (np.flatnonzero(fixed) + 1).tolist()
        if allowed is not None:
            assumptions += cnf.confining(allowed)
        assignment = off_main_thread(lambda own: solver[goal].solve(assumptions, own), deadline)
        return None if assignment is None else cnf.cells(assignment, allowed)

    def block(self, solver: list[BudgetSolver], goal: int, leaves: dict[int, list[int]]) -> None:
        cnf = self._formula(goal, NEVER).cnf
        others = {literal for tree in leaves for leaf, literal in cnf.leaves[tree].items() if leaf not in leaves[tree]}
        solver[goal].add(sorted(others) or [-cnf.true])

    def _formula(self, goal: int, deadline: Deadline) -> _Formula:
        def encode() -> _Formula:
            cnf = TreeCnf(self.grid, self.goals[goal].gaps.trees.tolist(), deadline)
            cnf.allow_regions()
            losses = cnf.losses(self.goals[goal])
            return _Formula(cnf, cnf.steps(losses, deadline), losses.budget)

        return self.formulas.get(goal, encode)
