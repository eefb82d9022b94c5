"""How many permutations earn (ε, α), and what a shorter run has earned. docs/guarantees.md has the argument."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv, betaln, ndtri, xlog1py, xlogy

from formalxai.core.errors import LimitError, TimeLimitError, check_fraction
from formalxai.core.schema import Array
from formalxai.shapley.scores import Scores

# The shares of α: for the pilot's bounds, for the main run, and for a run that the time limit ends.
PILOT, MAIN, CUT_SHORT = 0.05, 0.9, 0.05
MAX_PERMUTATIONS = 10**12


@dataclass(frozen=True)
class Accuracy:
    """Each score is within `epsilon` with probability 1 − `alpha`; if `joint`, all of them at once."""

    epsilon: float
    alpha: float
    joint: bool = False

    def __post_init__(self) -> None:
        check_fraction("epsilon", self.epsilon)
        check_fraction("alpha", self.alpha)

    def risk(self, players: int) -> float:
        return self.alpha / max(players, 1) if self.joint else self.alpha


class PivotSampler(ABC):
    """Counts the pivots of a fixed sequence of independent random permutations, in order and with none skipped."""

    def __init__(self, players: Array) -> None:
        self.players = players  # the features that can be pivots
        self.counts = np.zeros(len(players), np.int64)

    @abstractmethod
    def draw(self, count: int) -> None:
        """Add the next `count` pivots to `counts`. It may raise TimeLimitError part of the way."""


def permutations_needed(variance: float, epsilon: float, risk: float) -> int:
    """The least n with (ε − 1/n)·√n ≥ z·√variance, which bounds both binomial tails (Zubkov and Serov)."""
    spread = -float(ndtri(risk / 2)) * math.sqrt(variance)
    return math.ceil(((spread + math.sqrt(spread**2 + 4 * epsilon)) / (2 * epsilon)) ** 2)


def castro_permutations(marginal_range: float, epsilon: float, risk: float) -> int:
    """Castro et al.'s sample size. It rests on the normal approximation, so it is asymptotic."""
    return max(1, math.ceil((float(ndtri(risk / 2)) * marginal_range / (2 * epsilon)) ** 2))


def variance_bound(counts: Array, draws: int, epsilon: float, risk: float) -> float:
    """The largest r(1 − r) within ε of any feature's Clopper–Pearson interval."""
    counts = np.unique(counts)
    low = np.nan_to_num(betaincinv(counts, draws - counts + 1, risk / 2), nan=0) - epsilon
    high = np.nan_to_num(betaincinv(counts + 1, draws - counts, 1 - risk / 2), nan=1) + epsilon
    nearest_half = np.clip(0.5, low, high)
    return float((nearest_half * (1 - nearest_half)).max())


def confidence_sequence(counts: Array, draws: int, risk: float) -> tuple[Array, Array]:
    """Intervals that hold at every number of draws at once: where the Beta(½, ½) mixture martingale is below 1/risk."""
    floor = betaln(counts + 0.5, draws - counts + 0.5) - betaln(0.5, 0.5) + math.log(risk)
    inside, outside = np.tile(counts / max(draws, 1), (2, 1)), np.array([0.0, 1.0])[:, None] * np.ones(len(counts))
    for _ in range(50):
        middle = (inside + outside) / 2
        plausible = xlogy(counts, middle) + xlog1py(draws - counts, -middle) > floor
        inside, outside = np.where(plausible, middle, inside), np.where(plausible, outside, middle)
    return outside[0], outside[1]


def estimate(sampler: PivotSampler, accuracy: Accuracy, method: str) -> Scores:
    """Pivot frequencies, with a pilot that bounds their variance; or, for "cgt", with Castro's sample size."""
    epsilon, risk = accuracy.epsilon, accuracy.risk(int(sampler.players.sum()))
    worst = permutations_needed(0.25, epsilon, MAIN * risk)
    if worst > MAX_PERMUTATIONS:
        raise LimitError(f"epsilon={epsilon:g} could need {worst:.1e} permutations (limit: 1e12). Use method='exact'.")
    try:
        if method == "cgt":
            before, draws = 0 * sampler.counts, castro_permutations(1, epsilon, risk)
        else:
            sampler.draw(pilot := math.ceil(1.5 * worst ** (2 / 3)))
            before = sampler.counts.copy()
            variance = variance_bound(before[sampler.players], pilot, epsilon, PILOT * risk)
            draws = permutations_needed(variance, epsilon, MAIN * risk)
        sampler.draw(draws)
    except TimeLimitError:
        return cut_short(sampler, risk)
    values = (sampler.counts - before) / draws
    upper = np.minimum(values + epsilon, 1) * sampler.players
    return Scores(values, np.maximum(values - epsilon, 0), upper, False, method, int(sampler.counts.sum()))


def cut_short(sampler: PivotSampler, risk: float) -> Scores:
    draws = int(sampler.counts.sum())
    lower, upper = confidence_sequence(sampler.counts, draws, CUT_SHORT * risk)
    values = sampler.counts / draws if draws else np.where(sampler.players, np.nan, 0.0)
    note = "The time limit ended the run, so go by the intervals and not by epsilon. Raise time_limit or epsilon."
    return Scores(values, lower, upper * sampler.players, False, "sampling", draws, note=note)
