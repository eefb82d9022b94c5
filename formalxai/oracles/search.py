"""Tree ensembles, by compiled branch and bound: one search for each way in which the prediction can change."""

import numpy as np

from formalxai.core.memo import Memo
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.rounding import slack_of_search
from formalxai.models.trees import TreeEnsemble
from formalxai.oracles.bounds import KIND, new_ledger
from formalxai.oracles.branching import CLOSE, FOUND, FULL, NONE, START, Query, new_stack, roots, search
from formalxai.oracles.leaf_masks import LeafMasks, masks_for
from formalxai.oracles.on_model import GridOracle
from formalxai.problems.problem import Problem

_MOST_REJECTED = 10_000  # close calls that one search remembers


class SearchOracle(GridOracle):
    """Each search has scratch space of its own, and the oracle keeps only tables that never change."""

    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        super().__init__(problem)
        self._goals = problem.goals
        self._column_order = np.arange(self.n_features)
        self._queries = Memo()

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        order = self._column_order if order is None else order
        for goal in self._goals:
            masks, query = self.prepared(goal, deadline)
            if (chosen := self._search(goal, masks, query, fixed, order, deadline)) is not None:
                return chosen
        return None

    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        # The region takes the place of what a fixed feature allows, and then every feature is fixed.
        both, every_feature = np.array([allowed, allowed]), np.ones(self.n_features, bool)
        for goal in self._goals:
            masks, query = self._prepare(goal, both, deadline)
            if (
                chosen := self._search(goal, masks, query, every_feature, self._column_order[:0], deadline)
            ) is not None:
                return chosen
        return None

    def prepared(self, goal: Goal, deadline: Deadline) -> tuple[LeafMasks, Query]:
        """The tables for one goal, and this instance's query of them."""
        return self._queries.get(goal, lambda: self._prepare(goal, self.grid.allowed, deadline))

    def _prepare(self, goal: Goal, allowed: Array, deadline: Deadline) -> tuple[LeafMasks, Query]:
        model = self.grid.model
        masks, base = masks_for(self.grid, goal, deadline)
        noise = slack_of_search(model.slack, model.unit, self.n_features)
        limits = np.array([goal.low - base, goal.high - base, noise])
        edges, reach = roots(masks, self.grid.cells.start, allowed)
        return masks, Query(allowed, edges, reach, self.grid.home, limits)

    def _search(
        self, goal: Goal, masks: LeafMasks, query: Query, fixed: Array, order: Array, deadline: Deadline
    ) -> Array | None:
        ledger = new_ledger(len(masks.first_word) - 1, self.n_features)
        stack = new_stack(self.n_features + 16, masks.rows.shape[1], self.n_features)
        rejected: set[bytes] = set()  # the library's verdict on a close call depends only on the kinds of its leaves
        status, top = NONE, START
        while True:
            deadline.check()
            status, top = search(masks, query, ledger, stack, fixed, order, top, status == CLOSE)
            if status == NONE:
                return None
            if status == FOUND:
                return stack.chosen
            if status == FULL:
                stack = stack.deeper()
            if status == CLOSE and (kinds := masks.gap[KIND, ledger.best].tobytes()) not in rejected:
                if self.problem.referee.settles(goal, self.grid.point(stack.chosen)):
                    return stack.chosen
                if len(rejected) < _MOST_REJECTED:
                    rejected.add(kinds)
