"""Tree ensembles, by compiled branch and bound: one search for each way in which the prediction can change."""

import numpy as np

from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.base import FLOAT64_ROUNDING
from formalxai.oracles.base import GridOracle
from formalxai.oracles.bounds import KIND, new_ledger
from formalxai.oracles.branching import CLOSE, FOUND, FULL, NONE, START, Query, new_stack, roots, search
from formalxai.oracles.leaf_masks import masks_for
from formalxai.problems.grid import Grid
from formalxai.problems.leaf_gaps import Goal
from formalxai.problems.problem import Problem

_MOST_VERDICTS = 10_000


class SearchOracle(GridOracle):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._searches = [_GoalSearch(self.grid, goal) for goal in problem.goals]
        self._order = np.arange(self.n_features)

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        for index, goal_search in enumerate(self._searches):
            if (chosen := goal_search.run(fixed, self._order if order is None else order, deadline)) is not None:
                if index:  # the rival that won last is the likeliest to win next
                    self._searches.insert(0, self._searches.pop(index))
                return chosen
        return None


class _GoalSearch:
    def __init__(self, grid: Grid, goal: Goal) -> None:
        self._grid, self._goal = grid, goal
        self._masks, base = masks_for(grid.model, goal)
        noise = 16 * grid.model.rounding * FLOAT64_ROUNDING / grid.model.unit
        limits = np.array([goal.low - base, goal.high - base, noise])
        self._query = Query(grid.allowed, *roots(self._masks, grid.cells.start, grid.allowed), grid.home, limits)
        self._ledger = new_ledger(len(self._masks.first_word) - 1, len(grid.home))
        self._stack = new_stack(len(grid.home) + 16, self._masks.rows.shape[1], len(grid.home))
        self._rejected: set[bytes] = set()
        # An empty search, so that the first use compiles here and not under a time limit.
        search(self._masks, self._query, self._ledger, self._stack, grid.home < 0, np.arange(0), START - 1, False)

    def run(self, fixed: Array, order: Array, deadline: Deadline) -> Array | None:
        top, spurious = START, False
        while True:
            deadline.check()
            status, top = search(self._masks, self._query, self._ledger, self._stack, fixed, order, top, spurious)
            if status == NONE:
                return None
            if status == FOUND or (status == CLOSE and self._confirmed()):
                return self._stack.chosen.copy()
            spurious = status == CLOSE
            if status == FULL:
                masks, boxes = (np.concatenate([array, array]) for array in (self._stack.masks, self._stack.boxes))
                self._stack = self._stack._replace(masks=masks, boxes=boxes)

    def _confirmed(self) -> bool:
        """The library's verdict on a close call. It depends only on the kinds of the leaves reached."""
        kinds = self._masks.gap[KIND, self._ledger.best].tobytes()
        if kinds in self._rejected:
            return False
        if self._grid.problem.settles(self._goal, self._grid.point(self._stack.chosen)):
            return True
        if len(self._rejected) == _MOST_VERDICTS:
            self._rejected.clear()
        self._rejected.add(kinds)
        return False
