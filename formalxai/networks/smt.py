"""A network in linear arithmetic: `relu<layer>_<neuron>` is max(z, 0), which a solver splits into its two cases."""

from operator import itemgetter
from typing import Any

from pysmt.typing import REAL

from formalxai.networks.model import Network
from formalxai.oracles.problem import Problem
from formalxai.oracles.smt_terms import AffineFormula
from formalxai.runtime.arrays import Array

_KNOTS = 33  # across the range of a bent number


class NetworkFormula(AffineFormula):
    def __init__(self, problem: Problem[Network], *, with_certain_goals: bool = False) -> None:
        super().__init__(problem)
        self.enclose_curves(_KNOTS)
        model, read = problem.model, [j for j in range(len(self.x)) if j not in problem.model.unread]
        sums = [
            [self.number(bias), *(self.term(j, itemgetter((..., i))) for j in read)]
            for i, bias in enumerate(model.intercept)
        ]
        for depth, layer in enumerate(model.layers):
            outputs = [self._relu(f"{depth}_{i}", terms) for i, terms in enumerate(sums)]
            sums = [self._weighted(outputs, *own) for own in zip(layer.weights.T, layer.bias, strict=True)]
        margins = [*(self.make.Plus(terms) for terms in sums), self.number(0)]
        for g, goal in enumerate(problem.goals):
            gap = [self.make.Minus(margins[goal.plus], margins[goal.minus])]
            self.add_goal(f"goal{g}", gap, goal.low)
            if with_certain_goals:
                self.add_goal(f"certain{g}", gap, goal.high)

    def _relu(self, name: str, terms: list[Any]) -> Any:
        make, zero = self.make, self.number(0)
        total, output = make.Symbol(f"sum{name}", REAL), make.Symbol(f"relu{name}", REAL)
        self.assertions.append(make.Equals(total, make.Plus(terms)))
        self.assertions.append(make.Equals(output, make.Ite(make.GE(total, zero), total, zero)))
        return output

    def _weighted(self, outputs: list[Any], weights: Array, bias: float) -> list[Any]:
        products = (
            self.make.Times(self.number(weight), own) for weight, own in zip(weights, outputs, strict=True) if weight
        )
        return [self.number(bias), *products]
