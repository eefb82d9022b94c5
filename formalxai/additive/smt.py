"""An additive model's goals, still in linear arithmetic.

A gap is linear in a number b and its square s. So `square<j>` stands for s, held above the tangents at some knots and
below the chords between them. A concave gap is then bounded by its tangent at the vertex, and a convex one by its
values at the ends, which loses nothing at the worst case.
"""

from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np
from pysmt.typing import REAL

from formalxai.additive.model import AdditiveModel
from formalxai.data.domains import Space
from formalxai.linear.smt import LinearFormula
from formalxai.models.decisions import Goal
from formalxai.oracles.knots import knots_at
from formalxai.runtime.arrays import Array


class AdditiveFormula(LinearFormula):
    model: AdditiveModel

    def curved(self) -> list[int]:
        return sorted({*super().curved(), *np.flatnonzero(self.model.has_parabola).tolist()})

    def places(self, j: int, space: Space, firsts: Array | None = None) -> list[float]:
        return super().places(j, space, self.model.turns(self.problem.goals)[j])

    def gap_of(self, j: int, goal: Goal) -> Any:
        """Each parabola is multiplied out in exact arithmetic."""
        term, make = super().gap_of(j, goal), self.make
        if not self.model.has_parabola[j]:
            return term
        sides = [
            (Fraction(sign * self.model.square[j, k]), Fraction(self.model.centre[j, k]))
            for sign, k in ((1, goal.plus), (-1, goal.minus))
        ]
        parabola = make.Plus(
            make.Times(make.Real(sum(square for square, _ in sides)), self._square(j)),
            make.Times(make.Real(sum(-2 * square * centre for square, centre in sides)), self.numbers[j]),
            make.Real(sum(square * centre**2 for square, centre in sides)),
        )
        return make.Plus(term, self.unless_missing(j, parabola, self.number(0)))

    def _square(self, j: int) -> Any:
        return self.make.Symbol(f"square{j}", REAL)

    def enclosures(self, places: dict[int, list[float]]) -> Iterator[Any]:
        yield from super().enclosures(places)
        make, knots = self.make, knots_at(self.model, places)
        for j in (j for j in places if self.model.has_parabola[j]):
            numbers = [bent for _, *bounds in knots[j] for bent in bounds] if j in knots else places[j]
            ends, b = sorted(set(map(Fraction, numbers))), self.numbers[j]

            def line(low: Fraction, high: Fraction, b: Any = b) -> Any:
                """Through the square at two numbers, or touching it at one."""
                return make.Plus(make.Times(make.Real(low + high), b), make.Real(-low * high))

            yield from (make.GE(self._square(j), line(end, end)) for end in ends)
            for low, high in [*pairwise(ends), *zip(ends[:1], ends[-1:], strict=True)]:
                is_between = make.And(make.LE(make.Real(low), b), make.LE(b, make.Real(high)))
                yield make.Implies(is_between, make.LE(self._square(j), line(low, high)))
