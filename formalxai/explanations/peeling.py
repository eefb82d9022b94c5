"""Boxes that trade coverage for precision, found on a sample in the manner of PRIM's peeling and pasting.

A box is worth its hits less `price` times its misses. With the other conditions held, the best condition on a feature
can be read from a histogram. So take the best such change until none helps, raise the price, and go on.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from formalxai.core.compiled import compiled, inline
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.explanations.binning import HOME, MISSING, N_BINS, Bins

_LEAST_PRICE, _PRICE_STEP = 0.1, 1.4
_HITS_FOR_A_CONDITION, _MISSES_FOR_A_CONDITION = 0.01, 0.5  # what it costs: a share of the hits, and a number of misses
_MOST_CHANGES_AT_A_PRICE = 20


class Peel(NamedTuple):
    """A choice of bins, and how it does on the sample."""

    chosen: Array
    hits: int
    misses: int

    @property
    def n_conditions(self) -> int:
        return int((~self.chosen.all(axis=1)).sum())


def peels(
    bins: Bins, is_hit: Array, weights: Array, barred: list[int], precision: float, deadline: Deadline
) -> Iterator[Peel]:
    """Ever more precise boxes until one has next to no misses, and then ever wider ones from there.

    That path may pass by a rare condition that is precise by itself, so a second starts at a high price. The search
    goes by `weights`, which say from 0 to 1 how much of a hit each row is.
    """
    allowed = 1 - precision
    gradual = _Search(bins, is_hit, weights, barred)
    sudden = _Search(bins, is_hit, weights, barred)
    yield gradual.peel
    price = _LEAST_PRICE
    while price < 10 / allowed and gradual.peel.misses > 0.1 * allowed * gradual.peel.hits:
        yield from gradual.improve(price, deadline)
        price *= _PRICE_STEP
    yield from _relaxed(gradual, price / _PRICE_STEP**2, allowed, deadline)
    yield from _relaxed(sudden, 0.25 / allowed, allowed, deadline)


def _relaxed(search: "_Search", price: float, allowed: float, deadline: Deadline) -> Iterator[Peel]:
    """Lower the price until the box has far more misses than are allowed."""
    while price >= _LEAST_PRICE:
        yield from search.improve(price, deadline)
        if search.peel.misses > 1.5 * allowed * search.peel.hits:
            return
        price /= _PRICE_STEP


class _Tally(NamedTuple):
    """`counts[feature, bin, 0 or 1]` weighs the misses or the hits that meet the conditions on all other features."""

    bins: Array  # by row and feature
    weights: Array
    chosen: Array
    n_fails: Array  # by row, the conditions that it does not meet
    counts: Array


class _Search:
    def __init__(self, bins: Bins, is_hit: Array, weights: Array, barred: list[int]) -> None:
        self._bins, self._is_hit = bins, is_hit
        n_rows, n_features = bins.of_rows.shape
        self._features = np.setdiff1d(np.arange(n_features), barred).astype(np.int64)
        weights = np.round(weights * 1024) / 1024  # so that their sums are exact
        chosen, counts = np.ones((n_features, N_BINS), bool), np.zeros((n_features, N_BINS, 2))
        self._tally = _Tally(bins.of_rows, weights, chosen, np.zeros(n_rows, np.int32), counts)
        _count_all(self._tally)
        self.peel = self._current()

    def improve(self, price: float, deadline: Deadline) -> Iterator[Peel]:
        for _ in range(_MOST_CHANGES_AT_A_PRICE):
            deadline.check()
            cost = _HITS_FOR_A_CONDITION * self.peel.hits + _MISSES_FOR_A_CONDITION * price
            feature, chosen = _best_change(
                self._tally, self._features, self._bins.home, self._bins.ordered, price, cost
            )
            if feature < 0:
                return
            _change(self._tally, feature, chosen)
            self.peel = self._current()
            yield self.peel

    def _current(self) -> Peel:
        is_covered = self._tally.n_fails == 0
        hits = int(np.count_nonzero(is_covered & self._is_hit))
        return Peel(self._tally.chosen.copy(), hits, int(np.count_nonzero(is_covered)) - hits)


@compiled
def _best_change(
    tally: _Tally, features: Array, home: Array, ordered: Array, price: float, cost: float
) -> tuple[int, Array]:
    """The feature whose condition gains most by a change, or -1, and the bins that it should then allow."""
    best_feature, best_gain = -1, 1e-9
    best, chosen, worth = np.empty(N_BINS, np.bool_), np.empty(N_BINS, np.bool_), np.empty(N_BINS)
    for j in features:
        for k in range(N_BINS):
            worth[k] = tally.counts[j, k, 1] - price * tally.counts[j, k, 0]
            chosen[k] = worth[k] >= 0 or k == home[j]
        if ordered[j]:
            _choose_range(worth, home[j], chosen)
        else:
            _follow_the_majority(tally.counts[j], home[j], chosen)
        if _net_worth(chosen, worth, cost) <= worth.sum():
            chosen[:] = True
        gain = _net_worth(chosen, worth, cost) - _net_worth(tally.chosen[j], worth, cost)
        if gain > best_gain:
            best_feature, best_gain, best, chosen = j, gain, chosen, best
    return best_feature, best


@inline
def _choose_range(worth: Array, home: int, chosen: Array) -> None:
    """The range around the middle bin that is worth most. Ties go to the wider."""
    chosen[HOME], total = True, worth[HOME]
    for direction in (-1, 1):
        running, most, length = 0.0, 0.0, 0
        for step in range(1, HOME + 1):
            running += worth[HOME + direction * step]
            if running >= most:
                most, length = running, step
        for step in range(1, HOME + 1):
            chosen[HOME + direction * step] = step <= length
        total += most
    if home == MISSING and total < 0:
        chosen[:MISSING] = False


@inline
def _follow_the_majority(counts: Array, home: int, chosen: Array) -> None:
    """A category that no row here has goes the way of most others, which keeps the condition short."""
    lead = 0
    for k in range(N_BINS):
        if counts[k, 0] + counts[k, 1] > 0:
            lead += 1 if chosen[k] else -1
    for k in range(N_BINS):
        if counts[k, 0] + counts[k, 1] == 0 and k != home:
            chosen[k] = lead > 0


@inline
def _net_worth(chosen: Array, worth: Array, cost: float) -> float:
    """The worth of the chosen bins, less the cost of a condition if they make one."""
    total, charge = 0.0, 0.0
    for k in range(N_BINS):
        if chosen[k]:
            total += worth[k]
        else:
            charge = cost
    return total - charge


@compiled
def _change(tally: _Tally, feature: int, chosen: Array) -> None:
    """Give a feature another condition. Only the rows that it moves in or out are counted again."""
    step = tally.chosen[feature].astype(np.int32) - chosen.astype(np.int32)  # by bin, the change in failed conditions
    rows: Array = np.flatnonzero(step[tally.bins[:, feature]])
    for row in rows:
        _count(tally, row, -1.0)
    for k in range(N_BINS):
        tally.chosen[feature, k] = chosen[k]
    for row in rows:
        tally.n_fails[row] += step[tally.bins[row, feature]]
        _count(tally, row, 1.0)


@compiled
def _count_all(tally: _Tally) -> None:
    for row in range(len(tally.weights)):
        _count(tally, row, 1.0)


@inline
def _count(tally: _Tally, row: int, sign: float) -> None:
    """A row that fails no condition counts for every feature, and one that fails just one counts for that one."""
    if tally.n_fails[row] <= 1:
        for j, k in enumerate(tally.bins[row]):
            if tally.n_fails[row] == 0 or not tally.chosen[j, k]:
                tally.counts[j, k, 0] += sign * (1 - tally.weights[row])
                tally.counts[j, k, 1] += sign * tally.weights[row]
