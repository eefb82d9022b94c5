"""PRIM, the patient rule induction method of Friedman and Fisher (1999): boxes that trade coverage for precision.

    worth(box) = hits − price · misses − cost · conditions

With the other conditions held, the best condition on a feature can be read from a histogram. It may shrink the box
(*peeling*) or enlarge it (*pasting*). So take the best such change until none helps, raise the price, and go on.
The introduction of arXiv:1409.8630 describes the original method.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from formalxai.data.boxes import Side, side_of, with_side
from formalxai.data.decimals import as_typed, shortest_between
from formalxai.data.domains import Space
from formalxai.data.forms import snapped
from formalxai.data.schema import Schema
from formalxai.runtime.arrays import Array, FlagMatrix, Flags, Floats, Int32Matrix, Int32s, Ints
from formalxai.runtime.compiling import compiled, inline
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.records import record

_CUTS_BY_ROWS, _CUTS_BY_VALUES = 24, 12  # on each side of the instance; the second kind serves rare values
HOME = _CUTS_BY_ROWS + _CUTS_BY_VALUES + 1  # the instance's bin, with as many below it as above
MISSING = 2 * HOME + 1
N_BINS = MISSING + 1
_LEAST_COMMON = 5  # a category is rare if fewer rows than these have it
_LEAST_PRICE, _PRICE_STEP = 0.1, 1.4
_HITS_FOR_A_CONDITION, _MISSES_FOR_A_CONDITION = 0.01, 0.5  # what it costs: a share of the hits, and a number of misses
_MOST_CHANGES_AT_A_PRICE = 20


class Cuts(NamedTuple):
    """The bounds that a range may have, from the instance outward. The last of each is the edge of the space."""

    lows: Array
    highs: Array

    def bins(self, numbers: Array) -> Array:
        return np.asarray(HOME + np.searchsorted(self.highs, numbers) - np.searchsorted(-self.lows, -numbers))


class BinnedRows:
    """`of_rows` has a bin for each row and feature. The bins of an `ordered` feature are ranges, in their order."""

    def __init__(self, points: Array, instance: Array, space: Space, schema: Schema) -> None:
        self.space, self._schema = space, schema
        is_time = [column.time_kind is not None for column in schema.columns]
        self.ordered = np.array([j not in space.listed or is_time[j] for j in range(len(instance))])
        self.home = np.where(np.isnan(instance), MISSING, HOME)
        self.of_rows: Array = np.empty(points.shape, np.int32)
        self._cuts: dict[int, Cuts] = {}
        self._of_values: dict[int, Array] = {}  # the bin of each listed value
        for j, own in enumerate(instance.tolist()):
            codes = points[:, j]
            if j not in space.listed:
                bins = self._bin_numbers(j, codes, own)
            else:
                self._of_values[j] = self._bin_times(j, codes, own) if is_time[j] else self._bin_values(j, codes, own)
                bins = np.append(self._of_values[j], MISSING)[np.searchsorted(space.listed[j], codes)]
            self.of_rows[:, j] = np.where(np.isnan(codes), MISSING, bins)

    def box(self, chosen: Array) -> Space:
        """The box that allows the chosen bins of each feature."""
        box = self.space
        for j in np.flatnonzero(~chosen.all(axis=1)).tolist():
            whole = side_of(self.space, j)
            side = whole._replace(missing=whole.missing and bool(chosen[j, MISSING]))
            if whole.values is not None:
                side = side._replace(values=whole.values[chosen[j, self._of_values[j]]])
            elif not chosen[j, HOME]:
                side = Side(np.inf, -np.inf, True)
            else:
                lows, highs = self._cuts[j]
                below, above = int(chosen[j, :HOME].sum()), int(chosen[j, HOME + 1 : MISSING].sum())
                side = side._replace(low=lows[min(below, len(lows) - 1)], high=highs[min(above, len(highs) - 1)])
            box = with_side(box, j, side)
        return box

    def _bin_numbers(self, feature: int, codes: Array, own: float) -> Array:
        bits = 64 if self._schema.precision is None else int(self._schema.precision[feature])
        self._cuts[feature] = _cuts_around(own, codes, self.space.low[feature], self.space.high[feature], bits)
        return self._cuts[feature].bins(codes)

    def _bin_times(self, feature: int, codes: Array, own: float) -> Array:
        """Dates are coded as categories, but their bins are spans of time."""
        times = self._schema.columns[feature].quantities
        cuts = _cuts_around(times(np.array([own]))[0], times(codes), -np.inf, np.inf, 64)
        return cuts.bins(times(self.space.listed[feature]))

    def _bin_values(self, feature: int, codes: Array, own: float) -> Array:
        """The commonest values have a bin each. The rest share one, with those that these rows do not have at all.

        So a rule treats a new category as it does the rare ones, which are all that there is to judge it by.
        """
        values = self.space.listed[feature]
        counts = np.bincount(np.searchsorted(values, codes), minlength=len(values) + 1)[:-1]
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        ranks = np.where(counts < _LEAST_COMMON, MISSING - 2, np.minimum(ranks, MISSING - 2))
        return np.where(values == own, HOME, ranks + (ranks >= HOME))


def common_values(codes: Array) -> Array:
    """The values of a column that are not rare."""
    values, counts = np.unique(codes[~np.isnan(codes)], return_counts=True)
    return np.asarray(values[counts >= _LEAST_COMMON], float)


def _cuts_around(own: float, numbers: Array, low: float, high: float, bits: int) -> Cuts:
    present = np.sort(numbers[~np.isnan(numbers)])
    if np.isnan(own):  # any range will do, so take those around the median
        own = float(present[len(present) // 2]) if len(present) else 0.0
    lows = -_cuts_above(-own, -present[present < own][::-1], -low, bits)
    return Cuts(lows, _cuts_above(own, present[present > own], high, bits))


def _cuts_above(own: float, beyond: Array, edge: float, bits: int) -> Array:
    """Upper bounds of few digits: at the instance's value, among the sorted values `beyond` it, and at the edge."""
    if not len(beyond):
        return np.array([edge])
    marks = np.unique([own, *_evenly(beyond, _CUTS_BY_ROWS), *_evenly(np.unique(beyond), _CUTS_BY_VALUES)])
    typed = marks[:-1].tolist() if bits == 64 else [as_typed(mark, bits) for mark in marks[:-1]]
    cuts = list(map(shortest_between, typed, (marks[:-1] / 2 + marks[1:] / 2).tolist()))
    return np.append(snapped(np.array(cuts), bits), edge)  # a float32 column's 0.1 must meet "at most 0.1"


def _evenly(ordered: Array, count: int) -> Array:
    return np.asarray(ordered[np.linspace(0, len(ordered) - 1, count).astype(int)])


class Peel(NamedTuple):
    """A choice of bins, and how it does on the sample."""

    chosen: Array
    hits: int
    misses: int

    @property
    def n_conditions(self) -> int:
        return int((~self.chosen.all(axis=1)).sum())


def peels(
    bins: BinnedRows, is_hit: Array, weights: Array, barred: list[int], precision: float, deadline: Deadline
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


@record
class _Tally(NamedTuple):
    """`counts[feature, bin, 0 or 1]` weighs the misses or the hits that meet the conditions on all other features."""

    bins: Int32Matrix  # by row and feature
    weights: Floats
    chosen: FlagMatrix
    n_fails: Int32s  # by row, the conditions that it does not meet
    counts: Annotated[Array, np.float64, 3]
    worth: Floats  # by bin, scratch space


class _Search:
    def __init__(self, bins: BinnedRows, is_hit: Array, weights: Array, barred: list[int]) -> None:
        self._bins, self._is_hit = bins, is_hit
        n_rows, n_features = bins.of_rows.shape
        self._features = np.setdiff1d(np.arange(n_features), barred).astype(np.int64)
        weights = np.round(weights * 1024) / 1024  # so that their sums are exact
        chosen, counts = np.ones((n_features, N_BINS), bool), np.zeros((n_features, N_BINS, 2))
        self._tally = _Tally(bins.of_rows, weights, chosen, np.zeros(n_rows, np.int32), counts, np.empty(N_BINS))
        _count_all(self._tally)
        self.peel = self._current()

    def improve(self, price: float, deadline: Deadline) -> Iterator[Peel]:
        for _ in range(_MOST_CHANGES_AT_A_PRICE):
            deadline.check()
            cost = _HITS_FOR_A_CONDITION * self.peel.hits + _MISSES_FOR_A_CONDITION * price
            chosen, trial = np.empty((2, N_BINS), bool)
            home, ordered = self._bins.home, self._bins.ordered
            feature = _best_change(self._tally, self._features, home, ordered, price, cost, chosen, trial)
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
    tally: _Tally, features: Ints, home: Ints, ordered: Flags, price: float, cost: float, best: Flags, chosen: Flags
) -> int:
    """The feature whose condition gains most by a change, or -1. `best` gets the bins that it should then allow."""
    best_feature, best_gain, worth = -1, 1e-9, tally.worth
    for j in features:
        without_condition = 0.0
        for k in range(N_BINS):
            worth[k] = tally.counts[j, k, 1] - price * tally.counts[j, k, 0]
            chosen[k] = worth[k] >= 0 or k == home[j]
            without_condition += worth[k]
        if ordered[j]:
            _choose_range(worth, home[j], chosen)
        else:
            _follow_the_majority(tally.counts[j], home[j], chosen)
        if _net_worth(chosen, worth, cost) <= without_condition:
            chosen[:] = True
        gain = _net_worth(chosen, worth, cost) - _net_worth(tally.chosen[j], worth, cost)
        if gain > best_gain:
            best_feature, best_gain = j, gain
            for k in range(N_BINS):
                best[k] = chosen[k]
    return best_feature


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
def _change(tally: _Tally, feature: int, chosen: Flags) -> None:
    """Give a feature another condition. Only the rows that it moves in or out are counted again."""
    before = tally.chosen[feature]
    for row in range(len(tally.weights)):
        k = tally.bins[row, feature]
        if before[k] != chosen[k]:
            _count(tally, row, -1.0)
            tally.n_fails[row] += 1 if before[k] else -1
            before[k] = chosen[k]  # for this row's count alone, since the other rows of the bin are still to come
            _count(tally, row, 1.0)
            before[k] = not chosen[k]
    for k in range(N_BINS):
        before[k] = chosen[k]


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
