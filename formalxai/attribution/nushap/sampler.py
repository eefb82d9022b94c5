"""Sampled nuSHAP on an oracle, with as few proofs as (ε, α) allows. docs/guarantees.md has the argument.

A score is the chance that its feature is the pivot of a random order (Castro, Gómez and Tejada's permutation sampling).
A pilot run fits a control variate (`control_variate.py`). The main run feeds fresh draws to a confidence sequence
(`confidence_sequence.py`), until some vector of scores is within ε of every value that its bounds allow.

An exact pivot needs a proof, while local search bounds one cheaply. So draws come in groups of k, as in two-level Monte
Carlo. Each gives Ỹ, the controlled estimate from the pivot that local search finds. The first of a group is also
proven, which gives the true estimate Y, and that draw's number is

    Ỹ + k · D,    with the correction D = Y − Ỹ.

So the mean of a group's numbers has the expectation of Y, however wrong local search is, and takes one proof.

A proof that is out of reach leaves its draw *open*: its pivot is one of a few features. The lower bounds then take the
least Y that those give, and the upper bounds the greatest.
"""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from formalxai.attribution.nushap.confidence_sequence import SAFE, ConfidenceSequence, best_lambda, draws_needed
from formalxai.attribution.nushap.control_variate import REACH, ControlFitter, ControlVariate
from formalxai.attribution.nushap.draws import FIRST_DRAWS, DrawBatch, Draws, in_parts, joined, pivots_of
from formalxai.attribution.nushap.guarantee import (
    CUT_SHORT,
    Accuracy,
    PivotCounts,
    Run,
    check_reachable,
    cut_short,
    shifted,
    unfinished_scores,
    widest,
)
from formalxai.oracles.scores import Scores
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import NEVER, Deadline
from formalxai.runtime.errors import TimeLimitError
from formalxai.runtime.workers import in_order

# No guarantee rests on any of these.
_PILOT_DRAWS_OF_A_PLAYER, _FEWEST_PILOT_DRAWS, _MOST_PILOT_DRAWS = 20, 256, 2_048
_TUNING_DRAWS = 128
_LOOKS = 32  # at the bounds, or more, in a main run: so it goes on little longer than it must
_GROUP_SIZES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
_USUAL_VARIANCE, _USUAL_GROUP = 0.03, 3  # of an estimate, and its draws: for what is chosen before those are known
_USUAL_MISSES = 0.3  # what a feature's sum of D² starts from, so that few proofs do not pass for no misses
_DRAW_MICROSECONDS = 1.0  # besides its pivot
_LEARNING_DRAWS, _LEARNING_CELLS = 32_000, 1 << 21  # of the main run in all, and of one round
_PROOFS_TO_TRUST = 300  # with so many, a run that is cut short takes half of the mean of D
_CLOSE_CALLS = (
    "For some sets of features a tie or the library's rounding decides, which no proof covers. "
    "So go by the intervals and not by epsilon."
)


class _Plan(NamedTuple):
    """For one round of the main run."""

    control: ControlVariate
    group_size: int
    lam: float
    variance: float  # of a draw's number, for the feature that has the most
    n_draws: float  # about how many the whole run would take
    microseconds: float  # for one draw


@dataclass
class _Forecast:
    """What the draws so far say of those to come."""

    variances: Array  # by feature, of Ỹ
    misses: Array  # by feature, the sum of D² over the proofs
    n_proofs: int
    proving: float  # microseconds, for all of those
    bounding: float  # and for the local search of one draw

    def variance(self, group_size: int) -> float:
        return float((self.variances + (group_size - 1) * self.misses / self.n_proofs).max())

    def microseconds(self, group_size: int) -> float:
        return _DRAW_MICROSECONDS + self.bounding + self.proving / self.n_proofs / group_size


class _Played(NamedTuple):
    batch: DrawBatch
    n_free: Array  # by draw, what its estimate rests on: the true value if all are proven, and else the bound
    numbers: Array
    ends: tuple[Array, Array] | None  # between which the true numbers lie, if some draw is left open
    sums: Array  # by feature, those of Ỹ, of Ỹ², of D and of D²


class ControlledSampler:
    def __init__(self, draws: Draws, accuracy: Accuracy, run: Run) -> None:
        self._draws, self._epsilon, self._run = draws, accuracy.epsilon, run
        self._n_players = int(draws.players.sum())
        self._risk = accuracy.risk(self._n_players)
        check_reachable(self._epsilon, self._risk)
        self._counts = PivotCounts(draws.players)  # of the draws that were proven
        self._sequence = ConfidenceSequence(len(draws.players), (1 - CUT_SHORT) * self._risk)
        self._bounded: list[DrawBatch] = []  # the pilot's draws
        self._proven: list[DrawBatch] = []  # and the first of those again, with proofs
        self._plan: _Plan | None = None
        self._sums = np.zeros((4, len(draws.players)))  # as in `_Played`, over the main run
        self._n_main = self._n_corrections = 0
        self._close_calls = np.zeros(len(draws.players))  # how often one has left it open that a feature is the pivot
        self._share_done = 0.0

    def probe(self) -> float:
        """Take the pilot's bounds and its first few proofs, and return about how many microseconds all would take.

        The bounds come first, so that a run has an estimate even if its first proof outlasts the time limit.
        """
        if self._draws.finder.has_bounds:
            self._extend(self._bounded, self._pilot_size(self._epsilon), self._draws.bounded)
        self._extend(self._proven, FIRST_DRAWS, self._prove)
        return _microseconds_each(self._proven) * self._needed(self._epsilon, _USUAL_VARIANCE, REACH)

    @property
    def n_pivots_seen(self) -> int:
        return len(np.unique(pivots_of(*self._pilot)))

    def estimate(self) -> Scores:
        try:
            return self._run_main(*self._run_pilot())
        except TimeLimitError:
            return self.cut_short()

    def cut_short(self) -> Scores:
        """The best estimate that lies inside the intervals."""
        values, lower, upper = self._earned()[:3]
        if (best := self._best_estimate()) is not None:
            values = shifted(best, best, np.minimum(lower, upper), upper)
        lower, upper = np.fmin(lower, values), np.fmax(upper, values)
        variance, size = (self._plan.variance, self._plan.group_size) if self._plan else (_USUAL_VARIANCE, 1)

        def is_within_reach(epsilon: float) -> bool:
            n_proofs = self._needed(epsilon, variance, REACH * size) / size
            return n_proofs + min(_TUNING_DRAWS, self._pilot_size(epsilon)) <= self._counts.drawn

        return unfinished_scores(values, lower, upper, self._drawn, is_within_reach)

    def _earned(self) -> Scores:
        """The narrower of the intervals of the proven pivots and of the main run. A lower bound above 0 is taken for a
        proof of relevance, so only a true pivot gets one."""
        counted, (low, high) = cut_short(self._counts, self._risk), self._sequence.bounds()
        lower = np.maximum(counted.lower, low) * (self._counts.counts > 0)
        return counted._replace(lower=lower, upper=np.minimum(counted.upper, high))

    def _best_estimate(self) -> Array | None:
        """The mean of Ỹ. That of D takes its bias off, but is mostly noise until there are many proofs."""
        total, _, corrections, _ = self._sums
        if not self._drawn:
            return None
        if self._n_main < (n_pilot := self._drawn - self._n_main):
            orders, n_free = self._pilot
            control = ControlFitter(orders, n_free, self._n_players, NEVER).control
            total = total + control.estimates(orders, n_free).sum(axis=0)
        means = total / (self._n_main + n_pilot * (self._n_main < n_pilot))
        return np.asarray((means + corrections / (self._n_corrections + _PROOFS_TO_TRUST)).clip(0))

    def _run_pilot(self) -> tuple[ControlFitter, _Forecast]:
        """Choose how hard to search locally, and a first control variate."""
        size, deadline, has_bounds = self._pilot_size(self._epsilon), self._run.deadline, self._draws.finder.has_bounds
        self.probe()
        self._extend(self._proven, min(size, _TUNING_DRAWS) if has_bounds else size, self._prove)
        proven = joined(self._proven)
        if has_bounds:
            self._draws = self._draws.tuned(proven, deadline)
            again = self._draws.bounded(range(len(proven.orders)), deadline)
            proven = proven._replace(heuristic=again.heuristic, bound_microseconds=again.bound_microseconds)
        fitter = ControlFitter(*self._pilot, self._n_players, deadline)
        return fitter, _Forecast(
            variances=fitter.control.estimates(*self._pilot).var(axis=0),
            misses=_USUAL_MISSES + np.square(self._corrections(fitter.control, proven)).sum(axis=0),
            n_proofs=len(proven.exact),
            proving=proven.exact_microseconds,
            bounding=proven.bound_microseconds / len(proven.orders),
        )

    def _run_main(self, fitter: ControlFitter, forecast: _Forecast) -> Scores:
        """Take fresh draws until the bounds are narrow enough. Each round is as long as all before it together, and is
        planned from those alone."""
        # The regression widens the range of the numbers. It gets the room that would not hold λ down anyway.
        room = SAFE * forecast.variance(_USUAL_GROUP) / 2 / self._epsilon / _USUAL_GROUP - REACH
        while True:
            self._plan = plan = self._planned(fitter.control.within(room), forecast)
            is_learning = self._n_main < min(_LEARNING_DRAWS, plan.n_draws / 2)
            sums, n_draws, lessons = np.zeros_like(self._sums), 0, list[tuple[Array, Array]]()
            with closing(self._round(plan)) as batches:
                for played in batches:
                    if (scores := self._take(played, plan)) is not None:
                        return scores
                    sums, n_draws = sums + played.sums, n_draws + len(played.numbers)
                    forecast.n_proofs += len(played.batch.exact)
                    forecast.proving += played.batch.exact_microseconds
                    if is_learning and len(lessons) * played.numbers.size < _LEARNING_CELLS:
                        lessons.append((played.batch.orders, played.n_free))
            forecast.variances = sums[1] / n_draws - (sums[0] / n_draws) ** 2
            forecast.misses += sums[3]
            if lessons:
                fitter.learn(*map(np.concatenate, zip(*lessons, strict=True)))

    def _planned(self, control: ControlVariate, forecast: _Forecast) -> _Plan:
        """With the size of a group that ends the run soonest."""
        plans = []
        for size in _GROUP_SIZES if self._draws.finder.has_bounds else (1,):
            variance, reach = forecast.variance(size), size * (REACH + control.spread)  # that of Y + (k − 1) · D
            lam, n_draws = best_lambda(variance, self._epsilon, reach), self._needed(self._epsilon, variance, reach)
            if self._n_main > 2 * n_draws:  # the numbers are more skewed than their variance shows
                lam /= 2
            plans.append(_Plan(control, size, lam, variance, n_draws, forecast.microseconds(size)))
        return min(plans, key=lambda plan: plan.microseconds * plan.n_draws)

    def _round(self, plan: _Plan) -> Generator[_Played]:
        size, first = plan.group_size, self._drawn
        step = size * self._draws.batch_size(plan.microseconds * size, min(first, plan.n_draws / _LOOKS) / size)
        parts = in_parts(range(first, first + step * math.ceil(first / step)), step)
        return in_order(partial(self._play, plan), parts, self._draws.threads(self._run))

    def _corrections(self, control: ControlVariate, batch: DrawBatch) -> Array:
        """D, for each draw that is proven. It is 0 wherever local search has found the true pivot."""
        orders, heuristic = batch.orders[:: batch.group_size], batch.heuristic[:: batch.group_size]
        corrections, missed = np.zeros(orders.shape), (batch.exact < heuristic) & self._draws.finder.has_bounds
        true, guessed = (control.estimates(orders[missed], n_free[missed]) for n_free in (batch.exact, heuristic))
        corrections[missed] = true - guessed
        return corrections

    def _play(self, plan: _Plan, numbers: range) -> _Played:
        batch = self._prove(numbers, self._run.deadline, plan.group_size)
        n_free = batch.exact if plan.group_size == 1 else batch.heuristic
        estimates, sums = plan.control.estimates(batch.orders, n_free), np.zeros_like(self._sums)
        sums[0], sums[1] = estimates.sum(axis=0), np.einsum("ij,ij->j", estimates, estimates)
        corrections = self._corrections(plan.control, batch)
        sums[3] = np.einsum("ij,ij->j", corrections, corrections)
        if plan.group_size > 1:
            estimates[:: plan.group_size] += plan.group_size * corrections
            sums[2] = corrections.sum(axis=0)
        return _Played(batch, n_free, estimates, _ends(plan.control, batch, estimates), sums)

    def _prove(self, numbers: range, deadline: Deadline, group_size: int = 1) -> DrawBatch:
        return self._draws.batch(numbers, deadline, group_size, may_leave_open=True)

    def _count(self, batch: DrawBatch) -> None:
        self._counts.add(batch.pivots)
        if (batch.least < batch.exact).any():
            self._counts.add_open(batch.suspects())
            self._close_calls += batch.suspects(only_close=True).sum(axis=0)

    def _take(self, played: _Played, plan: _Plan) -> Scores | None:
        """Add a batch to the main run. Return the scores, if that has earned them."""
        self._sequence.add(played.numbers, plan.lam, played.ends)
        self._count(played.batch)
        self._sums += played.sums
        self._n_main += len(played.numbers)
        self._n_corrections += len(played.batch.exact)
        self._report(min(0.99, self._n_main / plan.n_draws))

        # Scores must sum to 1, and each be within ε of both its bounds. Only a true pivot is surely relevant.
        lower, upper = self._sequence.bounds()
        upper = upper * self._draws.players
        least = np.maximum(upper - self._epsilon, 0)
        greatest = np.where(self._counts.counts > 0, lower + self._epsilon, 0)
        if (least > greatest).any() or not least.sum() <= 1 <= greatest.sum():
            is_stuck = self._close_calls.max() > self._epsilon * self._counts.drawn and self._n_main > 2 * plan.n_draws
            return self.cut_short()._replace(note=_CLOSE_CALLS, cut_short=False) if is_stuck else None
        values = shifted(self._sequence.means, self._sums[1] / self._n_main + 1e-9, least, greatest)
        lower, upper = np.minimum(lower, values), np.maximum(upper, values)
        return Scores(values, lower, upper, exact=False, method="sampling", work=self._drawn)

    def _extend(self, batches: list[DrawBatch], size: int, draw: Callable[[range, Deadline], DrawBatch]) -> None:
        """Add to a part of the pilot, until it has so many draws."""
        while (done := _n_draws(batches)) < size:
            step = self._draws.batch_size(_microseconds_each(batches), 8 * done) if done else 1
            parts = in_parts(range(done, min(size, max(FIRST_DRAWS, 9 * done))), step)
            for batch in in_order(
                lambda numbers: draw(numbers, self._run.deadline), parts, self._draws.threads(self._run)
            ):
                batches.append(batch)
                self._count(batch)
                self._report(0.0)

    @property
    def _pilot(self) -> tuple[Array, Array]:
        """Its orders, and the least `n_free` that is known of each."""
        pilot = joined(self._bounded or self._proven)
        n_free = pilot.heuristic
        n_free[: _n_draws(self._proven)] = np.concatenate([n_free[:0], *(batch.exact for batch in self._proven)])
        return pilot.orders, n_free

    @property
    def _drawn(self) -> int:
        return _n_draws(self._bounded or self._proven) + self._n_main

    def _pilot_size(self, epsilon: float) -> int:
        """A small share of the main run, which grows with 1/ε². Any size keeps the guarantee."""
        wanted = np.clip(_PILOT_DRAWS_OF_A_PLAYER * self._n_players, _FEWEST_PILOT_DRAWS, _MOST_PILOT_DRAWS)
        affordable = (16 if self._draws.finder.has_bounds else 4) / epsilon
        return int(max(4 * FIRST_DRAWS, min(wanted, affordable)))

    def _report(self, share_done: float) -> None:
        self._share_done = max(self._share_done, share_done)
        self._run.report(self._share_done, lambda: f"± {widest(self._earned()):.2g} so far")

    def _needed(self, epsilon: float, variance: float, reach: float) -> float:
        return draws_needed(variance, epsilon, reach, (1 - CUT_SHORT) * self._risk)


def _ends(control: ControlVariate, batch: DrawBatch, numbers: Array) -> tuple[Array, Array] | None:
    """The least and the greatest that the numbers can be, whichever pivot each open draw has."""
    if not len(left_open := np.flatnonzero(batch.least < batch.exact)):
        return None
    least, greatest = numbers.copy(), numbers.copy()
    for group, draw in zip(left_open, left_open * batch.group_size, strict=True):
        n_free = np.arange(batch.least[group], batch.exact[group] + 1)
        estimates = control.estimates(np.tile(batch.orders[draw], (len(n_free), 1)), n_free)
        least[draw] += batch.group_size * (estimates.min(axis=0) - estimates[-1])
        greatest[draw] += batch.group_size * (estimates.max(axis=0) - estimates[-1])
    return least, greatest


def _n_draws(batches: list[DrawBatch]) -> int:
    return sum(len(batch.orders) for batch in batches)


def _microseconds_each(batches: list[DrawBatch]) -> float:
    return sum(batch.bound_microseconds + batch.exact_microseconds for batch in batches) / _n_draws(batches)
