"""M3, a regression model of two real features from −1/2 to 3/2. The paper defines it, and prints no scores.

Each feature's range has two halves, and the model is linear on each of the four pieces. So its mean on a piece is its
value at the middle, and it is constant there if it is so at the middle and one step along each axis.

Run: python -m paper_examples.m3
"""

from collections.abc import Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

import formalxai as fx
from paper_examples.printing import braces, show, show_explanations, show_scores, subsets

INSTANCE = (1, 1)
_HALF, _STEP = Fraction(1, 2), Fraction(1, 4)
_MIDDLES = (Fraction(0), Fraction(1))


def predict(x1: Fraction, x2: Fraction) -> Fraction:
    return x1 if x1 >= _HALF else x2 + 1 if x2 >= _HALF else x2 - 2


def expected_value(fixed: Sequence[int]) -> Fraction:
    points = list(product(*([Fraction(INSTANCE[j])] if j in fixed else _MIDDLES for j in range(2))))
    return sum((predict(*point) for point in points), Fraction(0)) / len(points)


class Expectation(fx.Game):
    def value_function(self, coalitions: Any) -> Any:
        return np.array([expected_value(np.flatnonzero(members).tolist()) for members in coalitions])


def deciding_points() -> tuple[Any, list[float]]:
    """Points that decide sufficiency over the whole feature space, and their predictions."""
    points = list(product([middle + step for middle in _MIDDLES for step in (0, _STEP)], repeat=2))
    return np.array(points, float), [float(predict(*point)) for point in points]


def oracle() -> fx.SampleOracle:
    return fx.SampleOracle(*deciding_points(), INSTANCE, 1, similarity=fx.Similarity(prediction=0))


def scores() -> tuple[fx.Attribution, fx.Attribution]:
    return fx.shapley(Expectation(2), method="exact", fractions=True), fx.nushap(
        oracle(), method="exact", fractions=True
    )


def main() -> None:
    show("Expected values", ["S", "υe(S)"], [(braces(s), expected_value(s)) for s in subsets(2)])
    show_explanations(oracle())
    show_scores("Scores", *scores())


if __name__ == "__main__":
    main()
