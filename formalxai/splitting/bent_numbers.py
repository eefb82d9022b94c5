"""From a bent number that a search has found, back to one of the user's."""

from functools import partial
from typing import Any

import numpy as np

from formalxai.oracles.problem import Problem
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.memo import Memo
from formalxai.splitting.boxes import HOME, Spot
from formalxai.splitting.pieces import CutBox

_GRID = 257
_FINER = np.arange(-24, 28) / 4  # a cell is cut in four, and so are its neighbours, which would come next
_INVERTING = 30_000  # microseconds


class BentNumbers:
    def __init__(self, problem: Problem[Any]) -> None:
        self._problem, self._grids = problem, Memo()

    def _cells(self, cut: CutBox, spot: Spot) -> list[tuple[int, float, float]]:
        """The bent features that lie in a cell of several values, with its ends."""
        pieces = [(j, spot.piece[j]) for j in self._problem.model.bends if spot.piece[j] != HOME]
        return [(j, cut.first[k], cut.last[k]) for j, k in pieces if cut.first[k] < cut.last[k]]

    def is_in_a_cell(self, cut: CutBox, spot: Spot) -> bool:
        """Whether a spot may be no real point."""
        return bool(self._cells(cut, spot))

    def unbend(self, cut: CutBox, spot: Spot, point: Array) -> None:
        """A guess that seldom asks the pipeline: the nearest of a cell's ends, and of some values that are known."""
        for j, first, last in self._cells(cut, spot):
            values, bent = self._grids.get(j, partial(self._grid, j))
            is_in = (first < values) & (values < last) & (cut.steps.of(j).beside(values, 1) == values)
            values = np.append([first, last], values[is_in])
            bent = np.append([cut.pieces.low[spot.piece[j]], cut.pieces.high[spot.piece[j]]], bent[is_in])
            point[j] = values[np.abs(bent - spot.number[j]).argmin()]

    def at_near_ends(self, cut: CutBox, spot: Spot, point: Array) -> Array:
        """The point at which each cell has its price, and which is thus within the budget."""
        near = point.copy()
        for j, first, last in self._cells(cut, spot):
            near[j] = np.clip(np.nan_to_num(self._problem.instance[j]), first, last)
        return near

    def _grid(self, feature: int) -> tuple[Array, Array]:
        """Values all over the domain, and where the data have theirs."""
        space, seen = self._problem.free, self._problem.spread.seen(feature).values
        values = np.append(np.linspace(space.low[feature], space.high[feature], _GRID), seen[:: 1 + len(seen) // _GRID])
        values = np.unique(space.inward(np.full(len(values), feature), values, values)[0])
        values = values[(space.low[feature] <= values) & (values <= space.high[feature])]
        return values, self._problem.model.bends[feature].asked(values)

    def refine(self, cut: CutBox, spot: Spot, point: Array, knots: dict[int, Array], deadline: Deadline) -> bool:
        """Cut the cells of a spot that is no real point, or a cheaper one than any real. Return whether there are any.

        Without a budget, the point is moved to where the bend reaches the spot, and that value becomes a cell.
        """
        is_refined = False
        for j, first, last in self._cells(cut, spot):
            bend, steps, k = self._problem.model.bends[j], cut.steps.of(j), spot.piece[j]
            if cut.pieces.most < np.inf:
                new = first + (last - first) * _FINER
            elif spot.number[j] in (cut.pieces.low[k], cut.pieces.high[k], bend.at(point[j : j + 1])[0]):
                continue
            else:
                deadline.spend(_INVERTING)
                point[j] = steps.beside(bend.first_reaching(spot.number[j : j + 1], first, last).clip(first, last), 1)[
                    0
                ]
                new = np.array([np.nextafter(point[j], -np.inf), point[j]])
            knots[j], is_refined = np.append(knots.get(j, []), new), True
        return is_refined
