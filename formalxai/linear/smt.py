"""A linear model's goals in linear arithmetic."""

from typing import Any

from formalxai.linear.model import LinearModel
from formalxai.models.decisions import Goal
from formalxai.oracles.problem import Problem
from formalxai.oracles.smt_terms import AffineFormula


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
