"""Boxes that trade coverage for precision, found on a sample in the manner of PRIM's peeling and pasting.

A box is worth its hits less `price` times its misses. With the other conditions held, the best condition on a feature
can be read from a histogram. So take the best such change until none helps, raise the price, and go on.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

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

    The search goes by `weights`, which say from 0 to 1 how much of a hit each row is.
    """
    search = _Search(bins, is_hit, weights, barred)
    yield search.peel
    prices, price = [], _LEAST_PRICE
    while price < 10 / (1 - precision) and search.peel.misses > 0.1 * (1 - precision) * search.peel.hits:
        yield from search.improve(price, deadline)
        prices.append(price)
        price *= _PRICE_STEP
    for price in reversed(prices):
        if search.peel.misses > 2 * (1 - precision) * search.peel.hits:
            return
        yield from search.improve(price, deadline)


class _Search:
    """`_counts[0 or 1, feature, bin]` weighs the misses or hits that meet the conditions on all other features."""

    def __init__(self, bins: Bins, is_hit: Array, weights: Array, barred: list[int]) -> None:
        self._bins, self._is_hit, self._barred = bins, is_hit, barred
        self._weights = np.round(weights * 1024) / 1024  # so that their sums are exact
        n_rows, n_features = bins.of_rows.shape
        self._chosen = np.ones((n_features, N_BINS), bool)
        self._places = np.ascontiguousarray(bins.of_rows + N_BINS * np.arange(n_features))
        self._fails = np.zeros((n_rows, n_features), bool)
        self._n_fails = np.zeros(n_rows, np.int32)
        self._counts = self._histogram(np.arange(n_rows))
        self.peel = self._current()

    def improve(self, price: float, deadline: Deadline) -> Iterator[Peel]:
        for _ in range(_MOST_CHANGES_AT_A_PRICE):
            deadline.check()
            worth = self._counts[1] - price * self._counts[0]
            cost = _HITS_FOR_A_CONDITION * self.peel.hits + _MISSES_FOR_A_CONDITION * price
            best = self._best_conditions(worth)
            best[_net_worth(best, worth, cost) <= worth.sum(axis=1)] = True
            gains = _net_worth(best, worth, cost) - _net_worth(self._chosen, worth, cost)
            gains[self._barred] = 0
            if gains.max() < 1e-9:
                return
            feature = int(gains.argmax())
            self._change(feature, best[feature])
            yield self.peel

    def _best_conditions(self, worth: Array) -> Array:
        """For each feature, the bins of the greatest worth that hold the instance. Ties go to the wider."""
        best = worth >= 0
        best[np.arange(len(best)), self._bins.home] = True
        ranges = np.ones((len(best), MISSING), bool)
        ranges[:, HOME + 1 :] = _best_start(worth[:, HOME + 1 : MISSING])
        ranges[:, :HOME] = _best_start(worth[:, HOME - 1 :: -1])[:, ::-1]
        ranges[(self._bins.home == MISSING) & ((worth[:, :MISSING] * ranges).sum(axis=1) < 0)] = False
        best[self._bins.ordered, :MISSING] = ranges[self._bins.ordered]
        # A category that no row here has goes with the majority, which keeps the condition short.
        is_seen = self._counts.any(axis=0)
        for j in np.flatnonzero(~self._bins.ordered & (2 * (best & is_seen).sum(axis=1) <= is_seen.sum(axis=1))):
            best[j] &= is_seen[j] | (np.arange(N_BINS) == self._bins.home[j])
        return np.asarray(best)

    def _change(self, feature: int, chosen: Array) -> None:
        fails = ~chosen[self._bins.of_rows[:, feature]]
        rows = np.flatnonzero(fails != self._fails[:, feature])
        self._counts -= self._histogram(rows)
        self._chosen[feature] = chosen
        self._fails[rows, feature] = fails[rows]
        self._n_fails[rows] += np.where(fails[rows], 1, -1)
        self._counts += self._histogram(rows)
        self.peel = self._current()

    def _histogram(self, rows: Array) -> Array:
        """A row that fails no condition counts for every feature, and one that fails just one counts for that one."""
        rows = rows[self._n_fails[rows] <= 1]
        is_counted = self._fails[rows] == self._n_fails[rows, None]
        places, weights = self._places[rows][is_counted], np.repeat(self._weights[rows], is_counted.sum(axis=1))
        hits = np.bincount(places, weights, self._chosen.size)
        return np.reshape([np.bincount(places, minlength=self._chosen.size) - hits, hits], (2, *self._chosen.shape))

    def _current(self) -> Peel:
        is_hit = self._is_hit[self._n_fails == 0]
        return Peel(self._chosen.copy(), int(is_hit.sum()), int((~is_hit).sum()))


def _net_worth(chosen: Array, worth: Array, cost: float) -> Array:
    """By feature, the worth of its chosen bins, less the cost of having a condition."""
    return np.asarray((worth * chosen).sum(axis=1) - np.where(chosen.all(axis=1), 0, cost))


def _best_start(worth: Array) -> Array:
    """For each row, the longest start of it with the greatest sum."""
    sums = np.hstack([np.zeros((len(worth), 1)), worth.cumsum(axis=1)])
    lengths = worth.shape[1] - sums[:, ::-1].argmax(axis=1)
    return np.asarray(np.arange(worth.shape[1]) < lengths[:, None])
