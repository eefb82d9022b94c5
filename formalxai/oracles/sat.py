"""Trees and ensembles through python-sat: one formula for each goal, asked by assumptions."""

import numpy as np

from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.formulas.cnf import TreeCnf, require_trees
from formalxai.oracles.encoded import EncodedOracle
from formalxai.oracles.maxsat import BudgetSolver
from formalxai.problems.problem import Problem


class SatOracle(EncodedOracle):
    def __init__(self, problem: Problem) -> None:
        require_trees(problem)
        super().__init__(problem)
        self._formulas = [TreeCnf(self.grid, goal.gaps.trees.tolist()) for goal in self.goals]
        self._solvers = []
        for cnf, goal in zip(self._formulas, self.goals, strict=True):
            weights = cnf.steps(losses := cnf.losses(goal))
            self._solvers.append(BudgetSolver(cnf.clauses, cnf.top, weights, losses.budget))

    def propose(self, goal: int, fixed: Array, deadline: Deadline) -> Array | None:
        assignment = self._solvers[goal].solve((np.flatnonzero(fixed) + 1).tolist(), deadline)
        return None if assignment is None else self._formulas[goal].cells(assignment)

    def block(self, goal: int, leaves: dict[int, list[int]]) -> None:
        cnf = self._formulas[goal]
        others = {literal for tree in leaves for leaf, literal in cnf.leaves[tree].items() if leaf not in leaves[tree]}
        self._solvers[goal].add(sorted(others) or [-cnf.true])
