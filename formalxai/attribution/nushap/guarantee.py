"""What is asked of sampled nuSHAP, how many permutations earn it, and what a shorter run has earned.

A feature's count of pivots in n random orders is binomial. Stein's two-stage scheme chooses n: a pilot bounds the
variance, and then n is the least that keeps both tails within α. docs/guarantees.md has the argument.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, betaln, ndtri, xlog1py, xlogy

from formalxai.oracles.scores import Scores
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, LimitError, Option, TimeLimitError, check_choice, check_fraction
from formalxai.runtime.progress import Report, unwatched

METHODS = ("auto", "exact", "sampling", "cgt")

# The shares of α: for the pilot's bounds, for the main run, and for a run that the time limit ends.
PILOT, MAIN, CUT_SHORT = 0.05, 0.9, 0.05
MAX_PERMUTATIONS = 10**12
_DRAWS_BETWEEN_REPORTS = 1 << 17
_BISECTIONS = 50
# What a note may recommend: 1e-6, 1.5e-6, 2e-6 and so on, up to 0.2.
_ROUND_EPSILONS = [round(digits * 10.0**power, 9) for power in range(-6, 0) for digits in (1, 1.5, 2, 3, 5, 7)][:-3]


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
        """The chance of a miss that each score is allowed."""
        return self.alpha / max(players, 1) if self.joint else self.alpha


@dataclass(frozen=True)
class Recipe:
    """How scores are to be computed, and how well."""

    method: str
    accuracy: Accuracy
    fractions: bool = False

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        if self.fractions and self.method != "exact":
            raise InputError("Only exact scores are fractions: pass ", Option("method", "exact"), " as well.")


class Run(NamedTuple):
    """The circumstances of one computation. Only the seed changes a result, unless the deadline comes."""

    seed: int
    deadline: Deadline
    threads: int = 1
    report: Report = unwatched


class PivotCounts:
    """The pivots of a fixed sequence of independent random permutations, in order and with none skipped."""

    def __init__(self, players: Array) -> None:
        self.players = players  # the features that can be pivots
        self.counts = np.zeros(len(players), np.int64)
        self.suspected = np.zeros(len(players), np.int64)  # how often each may be the pivot of a draw that is left open
        self.drawn = 0

    def add(self, pivots: Array) -> None:
        self.counts += np.bincount(pivots, minlength=len(self.counts))
        self.drawn += len(pivots)

    def add_open(self, suspects: Array) -> None:
        self.suspected += suspects.sum(axis=0)
        self.drawn += len(suspects)


class PivotSampler(PivotCounts, ABC):
    @abstractmethod
    def draw(self, count: int) -> None:
        """Add the next `count` draws. It may raise TimeLimitError part of the way."""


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
    # Bisect from the frequency, which is plausible, toward 0 in the first row and toward 1 in the second.
    inside = np.tile(counts / max(draws, 1), (2, 1))
    outside = np.array([np.zeros(len(counts)), np.ones(len(counts))])
    for _ in range(_BISECTIONS):
        middle = (inside + outside) / 2
        plausible = xlogy(counts, middle) + xlog1py(draws - counts, -middle) > floor
        inside, outside = np.where(plausible, middle, inside), np.where(plausible, outside, middle)
    return outside[0], outside[1]


def check_reachable(epsilon: float, risk: float) -> None:
    if (worst := permutations_needed(0.25, epsilon, MAIN * risk)) > MAX_PERMUTATIONS:
        problem = f" could need {worst:.1e} permutations (limit: 1e12). Use "
        raise LimitError(Option("epsilon", epsilon), problem, Option("method", "exact"), ".")


def pilot_size(epsilon: float, risk: float) -> int:
    """A longer pilot bounds the variance more tightly. The total is least near this power of the worst case."""
    return math.ceil(1.5 * math.cbrt(permutations_needed(0.25, epsilon, MAIN * risk)) ** 2)


def estimate(sampler: PivotSampler, accuracy: Accuracy, method: str, report: Report = unwatched) -> Scores:
    """Pivot frequencies, with a pilot that bounds their variance; or, for "cgt", with Castro's sample size."""
    epsilon, risk = accuracy.epsilon, accuracy.risk(int(sampler.players.sum()))
    check_reachable(epsilon, risk)
    try:
        if method == "cgt":
            before = sampler.counts.copy()
            draws = castro_permutations(marginal_range=1, epsilon=epsilon, risk=risk)
        else:
            sampler.draw(pilot_size(epsilon, risk))
            before = sampler.counts.copy()
            variance = variance_bound(before[sampler.players], sampler.drawn, epsilon, PILOT * risk)
            draws = permutations_needed(variance, epsilon, MAIN * risk)
        for done in range(0, draws, _DRAWS_BETWEEN_REPORTS):
            report(done / draws, lambda: f"± {widest(cut_short(sampler, risk)):.2g} so far")
            sampler.draw(min(_DRAWS_BETWEEN_REPORTS, draws - done))
    except TimeLimitError:
        return cut_short(sampler, risk)
    values = (sampler.counts - before) / draws  # without the pilot, which chose how many there are
    upper = np.minimum(values + epsilon, 1) * sampler.players
    return Scores(values, np.maximum(values - epsilon, 0), upper, exact=False, method=method, work=sampler.drawn)


def cut_short(found: PivotCounts, risk: float) -> Scores:
    lower, upper = confidence_sequence(found.counts, found.drawn, CUT_SHORT * risk)
    if found.suspected.any():  # both bounds rise with the count
        upper = confidence_sequence(found.counts + found.suspected, found.drawn, CUT_SHORT * risk)[1]
    values = found.counts / found.drawn if found.drawn else np.where(found.players, np.nan, 0.0)
    variance = float((values * (1 - values)).max()) if found.drawn else 0.25

    def is_within_reach(epsilon: float) -> bool:
        needed = permutations_needed(min(0.25, variance + 2 * epsilon), epsilon, MAIN * risk)
        return pilot_size(epsilon, risk) + needed <= found.drawn

    return unfinished_scores(values, lower, upper * found.players, found.drawn, is_within_reach)


def shifted(means: Array, variances: Array, least: Array, greatest: Array, total: float = 1) -> Array:
    """Means seldom have the right sum. Shift them within their bounds until they do, the least certain the most."""
    down, up = -1e10, 1e10  # far enough for even the least variance to reach its bound
    for _ in range(100):  # bisection
        shift = (down + up) / 2
        values = np.minimum(np.maximum(means + shift * variances, least), greatest)
        down, up = (shift, up) if values.sum() < total else (down, shift)
    return np.asarray(values)


def widest(scores: Scores) -> float:
    """Half of the widest interval."""
    return float((scores.upper - scores.lower).max() / 2)


def unfinished_scores(
    values: Array, lower: Array, upper: Array, drawn: int, is_within_reach: Callable[[float], bool]
) -> Scores:
    """Those of a run that the time limit has ended, with a note on the ε that it could have reached."""
    if (epsilon := next(filter(is_within_reach, _ROUND_EPSILONS), None)) is None:
        advice = "No useful epsilon is within reach: raise the time limit, or decide on a sample."
    else:
        advice = f"An epsilon of about {epsilon:g} is within reach; or raise the time limit."
    note = f"The time limit ended the run, so go by the intervals and not by epsilon. {advice}"
    return Scores(values, lower, upper, exact=False, method="sampling", work=drawn, note=note, cut_short=True)
