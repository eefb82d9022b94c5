"""The control variate of sampled nuSHAP: take off each draw the part that was down to luck.

The plain estimate of the score of feature j is the mean of X = [j is the pivot] over random orders. A *control
variate* is a number C of known mean 0 that moves with X. Then X − C has the same mean as X, and a smaller variance.
Ours is a martingale, as in Henderson and Glynn, "Approximating martingales for variance reduction in Markov process
simulation" (Mathematics of Operations Research 27, 2002).

Features are freed one at a time, each with equal chance among the m_t that are left at step t. Let h_t(j) be 0 once j
has been freed, and until then any number that is known before that step's feature is drawn: here, a model's chance that
freeing j would end the draw. It is lowered where needed so that the *compensator* Σ_t h_t(j)/m_t is at most 1. Then

    C = Σ_t h_t(j) · ([j is drawn at step t] − 1/m_t),    over the steps up to the pivot,

is a martingale, so it has mean 0 however wrong the model is. X − C is the *controlled estimate*. Where the model is
right, h is 1 just where j would be the pivot, and X − C = Σ_t h_t(j)/m_t: j gets its chance at each step, and it no
longer matters whether j was drawn. The model is logistic in the features that are free, and is fitted to a pilot run.
"""

from typing import NamedTuple

import numpy as np

from formalxai.runtime.arrays import (
    Array,
    FloatMatrix,
    Floats,
    IntMatrix,
    Ints,
)
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.records import record

# An estimate is [j is the pivot], less at most one h ≤ 1, plus a sum of h/m that is cut off at 1.
LEAST_ESTIMATE, GREATEST_ESTIMATE = -1.0, 2.0

# Of the fit, on which no guarantee rests.
_RIDGE = 0.01
_ITERATIONS = 50
_MOST_STEPS = 150_000  # features freed, over all the draws that it looks at
_MOST_LOG_ODDS = 30.0


@record
class PivotModel(NamedTuple):
    """With some features free, the odds against a change are `odds` times the product of their `factors`."""

    odds: float
    factors: Floats
    is_used: Floats  # by feature, 1 or 0. One that has never been a pivot may be irrelevant, and must keep its 0


def fit_pivot_model(orders: Array, n_free: Array, deadline: Deadline) -> PivotModel:
    from scipy.optimize import minimize

    width = orders.shape[1]
    is_used = np.bincount(orders[np.arange(len(orders)), n_free - 1], minlength=width) > 0
    count = 1 + int(np.searchsorted(np.cumsum(n_free), _MOST_STEPS))

    def loss(weights: Array) -> tuple[float, Array]:
        deadline.check()
        gradient = 2 * _RIDGE * weights
        value = _loss(orders[:count], n_free[:count], weights, gradient, np.empty(width))
        return value + _RIDGE * float(weights @ weights), gradient

    weights = minimize(loss, np.zeros(width + 1), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}).x
    factors = np.exp(-np.nan_to_num(weights).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))
    return PivotModel(float(factors[-1]), factors[:-1], is_used.astype(float))


@compiled
def _loss(orders: IntMatrix, n_free: Ints, weights: Floats, gradient: Floats, errors: Floats) -> float:
    """The negative log-likelihood of the draws' ends. It adds to the `gradient`. The last weight is the intercept."""
    loss = 0.0
    for draw in range(len(orders)):
        log_odds = weights[-1]
        for place in range(n_free[draw]):
            log_odds += weights[orders[draw, place]]
            sign = 1.0 if place == n_free[draw] - 1 else -1.0
            odds_against = np.exp(min(-sign * log_odds, _MOST_LOG_ODDS))  # against what happened
            loss += np.log1p(odds_against) + max(0.0, -sign * log_odds - _MOST_LOG_ODDS)
            errors[place] = -sign * odds_against / (1 + odds_against)
        later_errors = 0.0
        for place in range(n_free[draw] - 1, -1, -1):
            later_errors += errors[place]
            gradient[orders[draw, place]] += later_errors
        gradient[-1] += later_errors
    return loss


def controlled_estimates(pivot_model: PivotModel, orders: Array, n_free: Array, n_players: int) -> Array:
    """For each draw, the estimate of each feature."""
    found = np.zeros(orders.shape)
    _estimate(pivot_model, orders, n_free, n_players, found, np.empty((2, orders.shape[1])))
    return found


@compiled
def _estimate(
    pivot_model: PivotModel, orders: IntMatrix, n_free: Ints, n_players: int, found: FloatMatrix, scratch: FloatMatrix
) -> None:
    width, waiting, compensator = orders.shape[1], scratch[0], scratch[1]
    for draw in range(len(orders)):
        estimate, odds = found[draw], pivot_model.odds
        for j in range(width):
            waiting[j], compensator[j] = pivot_model.is_used[j], 0.0
        for place in range(n_free[draw]):
            n_left, drawn = n_players - place, orders[draw, place]
            # Where the compensator would pass 1, h is lowered in both terms alike, so their mean is still 0.
            estimate[drawn] -= min(
                waiting[drawn] / (1 + odds * pivot_model.factors[drawn]), (1 - compensator[drawn]) * n_left
            )
            for j in range(width):
                compensator[j] = min(1.0, compensator[j] + waiting[j] / (n_left * (1 + odds * pivot_model.factors[j])))
            waiting[drawn] = 0.0
            odds = min(odds * pivot_model.factors[drawn], 1e100)
        estimate[orders[draw, n_free[draw] - 1]] += 1
        for j in range(width):
            estimate[j] += compensator[j]
