"""Rows in bins around an instance, so that a box is a choice of bins and its precision a sum over a histogram."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from formalxai.core.boxes import Side, side_of, with_side
from formalxai.core.decimals import shortest_between
from formalxai.core.domains import Space
from formalxai.core.schema import Array

_CUTS_BY_ROWS, _CUTS_BY_VALUES = 24, 12  # on each side of the instance; the second kind serves rare values
HOME = _CUTS_BY_ROWS + _CUTS_BY_VALUES + 1  # the instance's bin, with as many below it as above
MISSING = 2 * HOME + 1
N_BINS = MISSING + 1


class Cuts(NamedTuple):
    """The bounds that a range may have, from the instance outward. The last of each is the edge of the space."""

    lows: Array
    highs: Array


class Bins:
    """`of_rows` has a bin for each row and feature. The bins of an `ordered` feature are ranges, in their order."""

    def __init__(self, points: Array, instance: Array, space: Space) -> None:
        self.space = space
        self.ordered = np.array([j not in space.listed for j in range(len(instance))])
        self.home = np.where(np.isnan(instance), MISSING, HOME)
        self.of_rows = np.empty(points.shape, np.int32, order="F")
        self._cuts: dict[int, Cuts] = {}
        self._of_values: dict[int, Array] = {}  # the bin of each listed value
        for j, own in enumerate(instance.tolist()):
            codes = points[:, j]
            bins = self._bin_numbers(j, codes, own) if self.ordered[j] else self._bin_values(j, codes, own)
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
        present = np.sort(codes[~np.isnan(codes)])
        if np.isnan(own):  # any range will do, so take those around the median
            own = float(present[len(present) // 2]) if len(present) else 0.0
        highs = _cuts_above(own, present[present > own], self.space.high[feature])
        lows = -_cuts_above(-own, -present[present < own][::-1], -self.space.low[feature])
        self._cuts[feature] = Cuts(lows, highs)
        return np.asarray(HOME + np.searchsorted(highs, codes) - np.searchsorted(-lows, -codes))

    def _bin_values(self, feature: int, codes: Array, own: float) -> Array:
        """The commonest values have a bin each, and the rest share one."""
        values = self.space.listed[feature]
        places = np.searchsorted(values, codes)
        counts = np.bincount(places, minlength=len(values) + 1)[:-1]
        ranks = np.minimum(np.argsort(np.argsort(-counts, kind="stable")), MISSING - 2)
        self._of_values[feature] = np.where(values == own, HOME, ranks + (ranks >= HOME))
        return np.asarray(np.append(self._of_values[feature], MISSING)[places])


def _cuts_above(own: float, beyond: Array, edge: float) -> Array:
    """Upper bounds of few digits: at the instance's value, among the sorted values `beyond` it, and at the edge."""
    if not len(beyond):
        return np.array([edge])
    marks = np.unique([own, *_evenly(beyond, _CUTS_BY_ROWS), *_evenly(np.unique(beyond), _CUTS_BY_VALUES)])
    cuts = [shortest_between(mark, mark / 2 + later / 2) for mark, later in pairwise(marks)]
    return np.array([*cuts, edge])


def _evenly(ordered: Array, count: int) -> Array:
    return np.asarray(ordered[np.linspace(0, len(ordered) - 1, count).astype(int)])
