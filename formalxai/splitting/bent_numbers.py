"""From a bent number that a search has found, back to one of the user's."""

from typing import Any

import numpy as np

from formalxai.models.links import first_reaching
from formalxai.oracles.problem import Problem
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.memo import Memo
from formalxai.splitting.boxes import HOME, Spot
from formalxai.splitting.pieces import CutBox

_GRID = 257
_INVERTING = 30_000  # microseconds


class BentNumbers:
    def __init__(self, problem: Problem[Any]) -> None:
        self._problem, self._grids = problem, Memo()

    def _cells(self, cut: CutBox, spot: Spot) -> list[tuple[int, float, float]]:
        """The bent features that lie in a cell of several values, with its ends."""
        pieces = [(j, spot.piece[j]) for j in self._problem.model.bends if spot.piece[j] != HOME]
        return [(j, cut.first[k], cut.last[k]) for j, k in pieces if cut.first[k] < cut.last[k]]

    def unbend(self, cut: CutBox, spot: Spot, point: Array) -> None:
        """A guess that seldom asks the pipeline: the nearest of a cell's ends, and of some values that are known."""
        for j, first, last in self._cells(cut, spot):
            values, bent = self._grids.get(j, lambda j=j: self._grid(j))  # type: ignore[misc]
            is_in = (first < values) & (values < last) & (cut.steps.of(j).beside(values, 1) == values)
            values = np.append([first, last], values[is_in])
            bent = np.append([cut.pieces.low[spot.piece[j]], cut.pieces.high[spot.piece[j]]], bent[is_in])
            point[j] = values[np.abs(bent - spot.number[j]).argmin()]

    def _grid(self, feature: int) -> tuple[Array, Array]:
        """Values all over the domain, and where the data have theirs."""
        space, seen = self._problem.free, self._problem.spread.seen(feature).values
        values = np.append(np.linspace(space.low[feature], space.high[feature], _GRID), seen[:: 1 + len(seen) // _GRID])
        values = np.unique(space.inward(np.full(len(values), feature), values, values)[0])
        values = values[(space.low[feature] <= values) & (values <= space.high[feature])]
        return values, self._problem.model.bends[feature].asked(values)

    def refine(self, cut: CutBox, spot: Spot, point: Array, knots: dict[int, Array], deadline: Deadline) -> bool:
        """Move the point to where each bend reaches the spot, and make that value a cell of its own.

        Return whether any number was further from the spot than rounding explains, or dearer than its cell.
        """
        is_refined, cost_is_flat = False, cut.pieces.most == np.inf
        for j, first, last in self._cells(cut, spot):
            bend, steps, k = self._problem.model.bends[j], cut.steps.of(j), spot.piece[j]
            if cost_is_flat and spot.number[j] in (cut.pieces.low[k], cut.pieces.high[k]):
                continue
            if bend.at(point[j : j + 1])[0] != spot.number[j]:
                deadline.spend(_INVERTING)
                reached = first_reaching(
                    lambda x, b=bend, ends=(first, last): b.asked(x.clip(*ends)), spot.number[j : j + 1]
                )  # type: ignore[misc]
                point[j] = steps.beside(reached.clip(first, last), 1)[0]
            thirds = [] if cost_is_flat else steps.beside(np.linspace(first, last, 5), 1)
            knots[j], is_refined = np.concatenate([knots.get(j, []), [point[j]], thirds]), True
        return is_refined
