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
longer matters whether j was drawn. For each j the model is logistic in the features that are free.

Some luck is left: j has more chances in a draw in which it comes late, or its rivals do. So a second martingale,

    R = Σ_t g_t · (β(the feature drawn at step t, j) − the mean of β(i, j) over the m_t features i that are left),

is taken off too. β is fitted by regression. g_t is 1 until Σ_t g_t/m_t has reached 1, and then 0. So each feature i
adds at most |β(i, j)| to R in either direction, over any stretch of steps.
"""

from typing import NamedTuple

import numpy as np

from formalxai.runtime.arrays import Array, FloatMatrix, Floats, IntMatrix, Ints
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.records import record

# X − C is [j is the pivot], less at most one h ≤ 1, plus a sum of h/m that is cut off at 1. So it lies in [−1, 2],
# which is within 2 of every centre in [0, 1]. With a later pivot in the same order, it changes by −1 to 2.
REACH = 2.0

# Of the fit, on which no guarantee rests.
_RIDGE = 0.01
_ITERATIONS = 50
_LEAST_SCORE = 0.003  # a feature that is the pivot more seldom has little variance as it is
_PACE = 1.7  # of AdaGrad, for a draw that frees one feature
_MOST_STEPS = 40_000  # features freed, over all the draws that it looks at
_MOST_REGRESSED = 4_000  # draws
_MOST_LOG_ODDS = 30.0


@record
class ControlVariate(NamedTuple):
    """With some features free, the odds against j ending the draw are its `odds` times the product of their `factors`.

    A feature that has never been a pivot may be irrelevant, and must keep its 0. So it is not among the `features`.
    """

    features: Ints  # those whose estimates are controlled. The last axis of the next three follows these
    odds: Floats
    factors: FloatMatrix  # by feature that is free
    slopes: FloatMatrix  # β, by feature that is drawn. It is 0 for one that is no player
    n_players: int

    @property
    def spread(self) -> float:
        """A bound on |R|."""
        return float(np.abs(self.slopes).sum(axis=0).max(initial=0))

    def within(self, spread: float) -> "ControlVariate":
        """The same, with each feature's slopes scaled down until |R| is at most so much."""
        return self._replace(slopes=self.slopes * np.clip(spread / (np.abs(self.slopes).sum(axis=0) + 1e-300), 0, 1))

    def estimates(self, orders: Array, n_free: Array) -> Array:
        """For each draw, the estimate of each feature."""
        found, column = np.zeros(orders.shape), np.full(orders.shape[1], -1)
        column[self.features] = np.arange(len(self.features))
        _estimate(self, column, self.slopes.sum(axis=0), orders, n_free, found, np.empty((5, len(self.features))))
        return found


class ControlFitter:
    """It starts with one logistic model for all features, and then lets each have weights of its own."""

    def __init__(self, orders: Array, n_free: Array, n_players: int, deadline: Deadline) -> None:
        counts = np.bincount(orders[np.arange(len(orders)), n_free - 1], minlength=orders.shape[1])
        features, shared = (
            np.flatnonzero(counts > _LEAST_SCORE * len(orders)),
            _shared_weights(orders, n_free, deadline),
        )
        self._weights = np.tile(shared[:, None], len(features))  # the log-odds that each adds, and then the intercept
        self._weights[-1] += shared[features]
        self._squares = np.ones(len(features))  # of AdaGrad
        self._column = np.full(orders.shape[1], -1)
        self._column[features] = np.arange(len(features))
        self.control = self._control(features, n_players)

    def learn(self, orders: Array, n_free: Array) -> None:
        _ascend(self._weights, self._squares, self._column, orders, n_free, _PACE / np.sqrt(n_free.mean()))
        control = self._control(self.control.features, self.control.n_players)
        self.control = control._replace(slopes=_slopes(control, orders[-_MOST_REGRESSED:], n_free[-_MOST_REGRESSED:]))

    def _control(self, features: Array, n_players: int) -> ControlVariate:
        factors = np.exp(-self._weights.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))
        return ControlVariate(features, factors[-1], factors[:-1], np.zeros_like(factors[:-1]), n_players)


def _slopes(control: ControlVariate, orders: Array, n_free: Array) -> Array:
    """Regress X − C on each feature's own martingale, Σ_t g_t · ([it is drawn at step t] − 1/m_t).

    Those are nearly uncorrelated, so each slope is found by itself. It is then shrunk by its standard error.
    """
    n_players = control.n_players
    chances = np.minimum(np.cumsum(1 / np.arange(n_players, 0, -1)), 1)  # Σ g/m, up to each step
    weights, steps = np.diff(chances, prepend=0) * np.arange(n_players, 0, -1), np.arange(n_players)
    by_step = np.where(steps < n_free[:, None], weights - chances, -chances[n_free - 1, None])
    martingales = np.zeros(orders.shape)
    np.put_along_axis(martingales, orders[:, :n_players], by_step, axis=1)
    estimates = control.estimates(orders, n_free)[:, control.features]
    squares = np.einsum("ij,ij->j", martingales, martingales)[:, None] + 1
    slopes, players = martingales.T @ (estimates - estimates.mean(axis=0)) / squares, orders[0, :n_players]
    slopes[players] -= np.median(slopes[players], axis=0)  # the martingales sum to 0, so this changes only the bound
    return np.asarray(np.sign(slopes) * (np.abs(slopes) - estimates.std(axis=0) / np.sqrt(squares)).clip(0))


@compiled
def _ascend(weights: FloatMatrix, squares: Floats, column: Ints, orders: IntMatrix, n_free: Ints, pace: float) -> None:
    """One pass of AdaGrad up the log-likelihood. Each step of a draw teaches the model of the feature that it frees."""
    for draw in range(len(orders)):
        for place in range(n_free[draw]):
            k = column[orders[draw, place]]
            if k >= 0:
                log_odds = weights[-1, k]
                for before in range(place):
                    log_odds += weights[orders[draw, before], k]
                error = (place == n_free[draw] - 1) - 1 / (1 + np.exp(-log_odds))
                squares[k] += error * error
                step = pace * error / np.sqrt(squares[k])
                weights[-1, k] += step
                for before in range(place):
                    weights[orders[draw, before], k] += step


def _shared_weights(orders: Array, n_free: Array, deadline: Deadline) -> Array:
    """What each free feature adds to the log-odds that a draw ends, and then the intercept."""
    from scipy.optimize import minimize

    width = orders.shape[1]
    count = 1 + int(np.searchsorted(np.cumsum(n_free), _MOST_STEPS))

    def loss(weights: Array) -> tuple[float, Array]:
        deadline.check()
        gradient = 2 * _RIDGE * weights
        value = _loss(orders[:count], n_free[:count], weights, gradient, np.empty(width))
        return value + _RIDGE * float(weights @ weights), gradient

    weights = minimize(loss, np.zeros(width + 1), jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS}).x
    return np.asarray(np.nan_to_num(weights))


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


@compiled
def _estimate(
    control: ControlVariate,
    column: Ints,
    all_slopes: Floats,
    orders: IntMatrix,
    n_free: Ints,
    found: FloatMatrix,
    scratch: FloatMatrix,
) -> None:
    waiting, compensator, odds, slopes_left, regression = scratch[0], scratch[1], scratch[2], scratch[3], scratch[4]
    for draw in range(len(orders)):
        estimate, chances = found[draw], 0.0
        for k in range(len(odds)):
            waiting[k], compensator[k], odds[k], slopes_left[k], regression[k] = 1, 0, control.odds[k], all_slopes[k], 0
        for place in range(n_free[draw]):
            n_left, drawn = control.n_players - place, orders[draw, place]
            own, chance = column[drawn], 1 / n_left
            if own >= 0:  # where the compensator would pass 1, h is lowered in both terms alike, so their mean is 0
                estimate[drawn] -= min(1 / (1 + odds[own]), (1 - compensator[own]) * n_left)
            weight, factors, slopes = min(1.0, (1 - chances) * n_left), control.factors[drawn], control.slopes[drawn]
            for k in range(len(odds)):
                compensator[k] = min(1.0, compensator[k] + waiting[k] * chance / (1 + odds[k]))
                odds[k] = min(odds[k] * factors[k], 1e100)
            for k in range(len(odds)):
                regression[k] += weight * (slopes[k] - slopes_left[k] * chance)
                slopes_left[k] -= slopes[k]
            chances += weight * chance
            if own >= 0:
                waiting[own] = 0.0
        estimate[orders[draw, n_free[draw] - 1]] += 1
        for k in range(len(odds)):
            estimate[control.features[k]] += compensator[k] - regression[k]
