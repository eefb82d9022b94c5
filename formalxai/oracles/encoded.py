"""What the SAT and SMT oracles for trees share: a solver proposes a point, and the library has the last word."""

from abc import abstractmethod

import numpy as np

from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.formulas.integer_sums import WholeGoal, whole_goals
from formalxai.oracles.base import GridOracle
from formalxai.problems.problem import Problem


class EncodedOracle(GridOracle):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.goals = whole_goals(problem)

    @abstractmethod
    def propose(self, goal: int, fixed: Array, deadline: Deadline) -> Array | None:
        """The cells of a point whose leaves are worth enough for this goal."""

    @abstractmethod
    def block(self, goal: int, leaves: dict[int, list[int]]) -> None:
        """For this goal, rule out the points that reach one of the given leaves in every tree."""

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        model = self.grid.model
        for g, goal in enumerate(self.goals):
            while (chosen := self.propose(g, fixed, deadline)) is not None:
                if self._is_certain(goal, chosen):
                    return self._pull_home(goal, chosen, np.arange(len(fixed)) if order is None else order)
                if self.problem.settles(goal.goal, self.grid.point(chosen)):
                    return chosen
                kinds = goal.gaps.kind[self._leaves(chosen)]
                alike = (model.nodes.left < 0) & (goal.gaps.kind == kinds[model.tree_of])
                self.block(
                    g, {t: np.flatnonzero(alike & (model.tree_of == t)).tolist() for t in goal.gaps.trees.tolist()}
                )
        return None

    def _leaves(self, chosen: Array) -> Array:
        leaves: Array = self.grid.model.leaves(self.grid.cells.low[chosen][None])[0]
        return leaves

    def _is_certain(self, goal: WholeGoal, chosen: Array) -> bool:
        return bool(goal.gaps.base + goal.gaps.lower[self._leaves(chosen)].sum() >= goal.goal.high)

    def _pull_home(self, goal: WholeGoal, chosen: Array, order: Array) -> Array:
        """A solver moves features for no reason, and a counterexample says more the fewer it moves."""
        for j in order[(chosen != self.grid.home)[order]].tolist():
            cell, chosen[j] = chosen[j], self.grid.home[j]
            if not self._is_certain(goal, chosen):
                chosen[j] = cell
        return chosen
