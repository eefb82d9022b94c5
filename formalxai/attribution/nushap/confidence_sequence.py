"""A confidence sequence by betting: intervals for a mean that hold after every number of draws at once.

The source is Waudby-Smith and Ramdas, "Estimating means of bounded random variables by betting" (arXiv:2010.09686).
Let Y have mean μ. Choose a centre c and a bet λ (`lam`) before seeing it, with |λ(Y − c)| < 1. Then

    (1 + λ(Y − c)) · exp(−λ(μ − c))

is positive and has mean (1 + x)·exp(−x) ≤ 1, where x = λ(μ − c). So the product of such factors over independent
draws is a supermartingale, and by Ville's inequality it ever reaches 2/risk with probability at most risk/2. Otherwise

    μ ≥ (Σ [λc + log(1 + λ(Y − c))] − log(2/risk)) / Σ λ,

and −λ in place of λ gives an upper bound. Both hold at every moment, so a run may stop once they are narrow enough.
The draws of one batch share their λ and c, so their means may differ, as long as those average to μ.
"""

import math

import numpy as np

from formalxai.runtime.arrays import Array, FloatMatrix, Floats
from formalxai.runtime.compiling import compiled

SAFE = 0.9  # of the greatest λ that keeps every factor positive
_FACTORS_AT_ONCE = 256  # each is at least 1 − SAFE and below 2, so their product stays within the floats


def best_lambda(variance: float, epsilon: float, reach: float) -> float:
    """After n draws a bound is about log(2/risk)/(λn) + λ·variance/2 from the mean. This λ gets to ε soonest."""
    return min(epsilon / max(variance, 1e-12), SAFE / reach)


def draws_needed(variance: float, epsilon: float, reach: float, risk: float) -> float:
    """About how many it takes. No guarantee rests on this."""
    lam = best_lambda(variance, epsilon, reach)
    return math.log(2 / risk) / (lam * (epsilon - lam * variance / 2))


class ConfidenceSequence:
    """Bounds on each feature's mean, which lies in [0, 1]."""

    def __init__(self, n_features: int, risk: float) -> None:
        self._risk = risk
        # Over the draws so far: Σλ, and for each feature Σ λY, Σ λc + log(1 + λ(Y − c)) and Σ λc − log(1 − λ(Y − c)).
        self._sum_of_lambdas = 0.0
        self._sum, self._low_sum, self._high_sum = np.zeros((3, n_features))

    @property
    def means(self) -> Array:
        return np.asarray(self._sum / (self._sum_of_lambdas or 1))

    def add(self, numbers: Array, lam: float, ends: tuple[Array, Array] | None = None) -> None:
        """`lam` must be chosen before these numbers are looked at. Each must be within SAFE/λ of both 0 and 1.

        Where the true numbers are known only to lie between two `ends`, each bound takes the end that is worse for it.
        """
        centres = self.means.clip(0, 1)

        def sums_of(numbers: Array) -> Array:
            _add_up(numbers, centres, lam, sums := np.zeros((3, len(centres))), np.empty((2, len(centres))))
            return sums

        logs_up, logs_down, total = sums_of(numbers)
        if ends is not None:
            logs_up, logs_down = sums_of(ends[0])[0], sums_of(ends[1])[1]
        self._sum_of_lambdas += lam * len(numbers)
        self._low_sum += lam * len(numbers) * centres + logs_up
        self._high_sum += lam * len(numbers) * centres - logs_down
        self._sum += lam * total

    def bounds(self) -> tuple[Array, Array]:
        if self._sum_of_lambdas == 0:
            return np.zeros(len(self._sum)), np.ones(len(self._sum))
        price = math.log(2 / self._risk)
        lower, upper = (self._low_sum - price) / self._sum_of_lambdas, (self._high_sum + price) / self._sum_of_lambdas
        return lower.clip(0, 1), upper.clip(np.finfo(float).tiny, 1)  # an upper bound of 0 would claim a proof


@compiled
def _add_up(numbers: FloatMatrix, centres: Floats, lam: float, sums: FloatMatrix, products: FloatMatrix) -> None:
    """By column, the `sums` of log(1 + λ(Y − c)), of log(1 − λ(Y − c)) and of Y."""
    logs_up, logs_down, total, up, down = sums[0], sums[1], sums[2], products[0], products[1]
    for start in range(0, len(numbers), _FACTORS_AT_ONCE):
        for j in range(len(centres)):
            up[j] = down[j] = 1.0
        for row in range(start, min(start + _FACTORS_AT_ONCE, len(numbers))):
            for j in range(len(centres)):
                number = numbers[row, j]
                up[j] *= 1 + lam * (number - centres[j])
                down[j] *= 1 - lam * (number - centres[j])
                total[j] += number
        for j in range(len(centres)):
            logs_up[j] += np.log(up[j])
            logs_down[j] += np.log(down[j])
