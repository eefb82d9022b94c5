"""A confidence sequence by betting: intervals for a mean that hold after every number of draws at once.

The source is Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting" (arXiv:2010.09686).
Let Y have mean μ. Choose a centre c and a bet λ (`lam`) before seeing it, with |λ(Y − c)| < 1. Then

    (1 + λ(Y − c)) · exp(−λ(μ − c))

is positive and has mean (1 + x)·exp(−x) ≤ 1, where x = λ(μ − c). So the product of such factors over independent
draws is a supermartingale, and by Ville's inequality it ever reaches 2/risk with probability at most risk/2. Otherwise

    μ ≥ (Σ [λc + log(1 + λ(Y − c))] − log(2/risk)) / Σ λ,

and −λ in place of λ gives an upper bound. Both hold at every moment, so a run may stop once they are narrow enough.
"""

import math

import numpy as np

from formalxai.runtime.arrays import (
    Array,
    FloatMatrix,
    Floats,
)
from formalxai.runtime.compiling import compiled

_SAFE = 0.9  # of the greatest λ that keeps every factor positive
_FACTORS_AT_ONCE = 256  # each is at least 1 − _SAFE and below 2, so their product stays within the floats


def best_lambda(variance: float, epsilon: float, reach: float) -> float:
    """After n draws a bound is about log(2/risk)/(λn) + λ·variance/2 from the mean. This λ gets to ε soonest."""
    return min(epsilon / max(variance, 1e-12), _SAFE / reach)


def draws_needed(variance: float, epsilon: float, reach: float, risk: float) -> float:
    """About how many it takes. No guarantee rests on this."""
    lam = best_lambda(variance, epsilon, reach)
    return math.log(2 / risk) / (lam * (epsilon - lam * variance / 2))


class ConfidenceSequence:
    """Bounds on each feature's mean, which lies in [0, 1]. Every number must be within `reach` of both 0 and 1, and so
    of any centre. The `earlier` numbers only choose the first centres and λ."""

    def __init__(self, earlier: Array, epsilon: float, reach: float, risk: float) -> None:
        self._epsilon, self._reach, self._risk = epsilon, reach, risk
        self._count = len(earlier)
        self._sum, self._squares = earlier.sum(axis=0), (earlier**2).sum(axis=0)
        # Over the draws so far: Σλ, and for each feature Σ λc + log(1 + λ(Y − c)) and Σ λc − log(1 − λ(Y − c)).
        self._sum_of_lambdas = 0.0
        self._low_sum, self._high_sum = np.zeros((2, earlier.shape[1]))

    @property
    def means(self) -> Array:
        return np.asarray(self._sum / self._count)

    @property
    def variances(self) -> Array:
        return np.asarray(np.maximum(self._squares / self._count - self.means**2, 0))

    def add(self, numbers: Array) -> None:
        # Both are chosen before these numbers are looked at, which the guarantee needs.
        lam = best_lambda(self.variances.max(), self._epsilon, self._reach)
        centres = self.means.clip(0, 1)
        logs_up, logs_down, total, squares = sums = np.zeros((4, len(centres)))
        _add_up(numbers, centres, lam, sums, np.empty((2, len(centres))))
        self._sum_of_lambdas += lam * len(numbers)
        self._low_sum += lam * len(numbers) * centres + logs_up
        self._high_sum += lam * len(numbers) * centres - logs_down
        self._count += len(numbers)
        self._sum += total
        self._squares += squares

    def bounds(self) -> tuple[Array, Array]:
        if self._sum_of_lambdas == 0:
            return np.zeros(len(self._sum)), np.ones(len(self._sum))
        price = math.log(2 / self._risk)
        lower, upper = (self._low_sum - price) / self._sum_of_lambdas, (self._high_sum + price) / self._sum_of_lambdas
        return lower.clip(0, 1), upper.clip(np.finfo(float).tiny, 1)  # an upper bound of 0 would claim a proof


@compiled
def _add_up(numbers: FloatMatrix, centres: Floats, lam: float, sums: FloatMatrix, products: FloatMatrix) -> None:
    """By column, the `sums` of log(1 + λ(Y − c)), of log(1 − λ(Y − c)), of Y and of Y²."""
    logs_up, logs_down, total, squares, up, down = sums[0], sums[1], sums[2], sums[3], products[0], products[1]
    for start in range(0, len(numbers), _FACTORS_AT_ONCE):
        for j in range(len(centres)):
            up[j] = down[j] = 1.0
        for row in range(start, min(start + _FACTORS_AT_ONCE, len(numbers))):
            for j in range(len(centres)):
                number = numbers[row, j]
                up[j] *= 1 + lam * (number - centres[j])
                down[j] *= 1 - lam * (number - centres[j])
                total[j] += number
                squares[j] += number * number
        for j in range(len(centres)):
            logs_up[j] += np.log(up[j])
            logs_down[j] += np.log(down[j])
