"""Tree ensembles, by compiled branch and bound: one search for each way in which the prediction can change."""

from typing import NamedTuple

import numpy as np

from formalxai.core.memo import Memo
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.rounding import slack_of_search
from formalxai.models.trees import TreeEnsemble
from formalxai.oracles.bounds import new_ledger
from formalxai.oracles.branching import (
    CLOSE,
    FOUND,
    FULL,
    NONE,
    START,
    Query,
    box_microseconds,
    boxes_in,
    new_stack,
    roots,
    search_up_to,
)
from formalxai.oracles.leaf_masks import KIND, LeafMasks
from formalxai.oracles.mask_building import gaps_for, masks_for, masks_of
from formalxai.oracles.on_model import GridOracle
from formalxai.oracles.pivots import PivotFinder
from formalxai.oracles.pivots_of_trees import TreePivots
from formalxai.oracles.subforest import subforest
from formalxai.problems.problem import Problem

# A search takes the tables of the whole ensemble, or builds those of the part that its region reaches.
SMALL_NODES = 50_000  # up to here, always the whole
LARGE_NODES = 400_000  # up to here, the whole for a moment first; beyond it, only for a region that reaches much of it
_MOMENT = 1_000  # microseconds
_SLICE = 10_000  # microseconds between looks at the deadline
_FEW_LEAVES = 4_000  # a part that is quick to build
_MOST_REJECTED = 10_000  # close calls that one search remembers

# A forest's tree has many best leaves, so a cut that takes one of them away shows no loss, though it brings one nearer.
# Counting it as two whole swings of a vote makes hard proofs two to five times shorter.
_NUDGE_OF_VOTES = 4.0


class Outcome(NamedTuple):
    is_decided: bool
    cells: Array | None = None  # of a counterexample


class SearchOracle(GridOracle):
    """Each search has scratch space of its own, and the oracle keeps only tables that never change."""

    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        super().__init__(problem)
        self._goals = problem.goals
        self._column_order = np.arange(self.n_features)
        self._n_nodes = len(self.grid.model.values)
        self._queries = Memo()

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        order = self._column_order if order is None else order
        goals = self._goals
        if self._n_nodes <= LARGE_NODES:
            goals = []
            for goal in self._goals:
                patience = np.inf if self._n_nodes <= SMALL_NODES else _MOMENT
                outcome = self._search(goal, *self.prepared(goal, deadline), fixed, order, deadline, patience)
                if outcome.cells is not None:
                    return outcome.cells
                if not outcome.is_decided:
                    goals.append(goal)
        if not goals:
            return None
        if (chosen := self._find_nearby(goals, fixed, order, deadline)) is not None:
            return chosen
        return self._find_in_part(goals, self.grid.cells_when(fixed), self.grid.allowed[1], fixed, order, deadline)

    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        # The region takes the place of what a fixed feature allows, and then every feature is fixed.
        every_feature, no_order = np.ones(self.n_features, bool), self._column_order[:0]
        if self._n_nodes > SMALL_NODES:
            return self._find_in_part(self._goals, allowed, allowed, every_feature, no_order, deadline)
        for goal in self._goals:
            masks, base = masks_for(self.grid, goal, deadline)
            query = self._query(goal, masks, base, np.array([allowed, allowed]))
            if (chosen := self._search(goal, masks, query, every_feature, no_order, deadline).cells) is not None:
                return chosen
        return None

    def pivot_finder(self, deadline: Deadline) -> PivotFinder | None:
        if self._n_nodes > LARGE_NODES:
            return None
        searches = [self.prepared(goal, deadline) for goal in self._goals]
        patience = _SLICE if self._n_nodes <= SMALL_NODES else _MOMENT
        return TreePivots.of(self, self._goals, searches, patience)

    def prepared(self, goal: Goal, deadline: Deadline) -> tuple[LeafMasks, Query]:
        """The whole ensemble's tables for one goal, and this instance's query of them."""

        def prepare() -> tuple[LeafMasks, Query]:
            masks, base = masks_for(self.grid, goal, deadline)
            return masks, self._query(goal, masks, base, self.grid.allowed)

        return self._queries.get(goal, prepare)

    def _find_nearby(self, goals: list[Goal], fixed: Array, order: Array, deadline: Deadline) -> Array | None:
        """A region that reaches many leaves is costly to build and to search, and mostly has a counterexample that
        moves few features. So first free only the last few in `order`, and then ever more."""
        free = order[~fixed[order]]
        trees = gaps_for(self.grid, goals[0]).trees
        if subforest(self.grid.model, trees, self.grid.cells_when(fixed), _FEW_LEAVES, deadline) is not None:
            return None
        size = 2
        while size < 0.8 * len(free):
            more_fixed = fixed.copy()
            more_fixed[free[:-size]] = True
            region = self.grid.cells_when(more_fixed)
            chosen = self._find_in_part(goals, region, self.grid.allowed[1], more_fixed, order, deadline, _SLICE)
            if chosen is not None:
                return chosen
            size += (size + 1) // 2
        return None

    def _find_in_part(
        self,
        goals: list[Goal],
        region: Array,
        if_fixed: Array,
        fixed: Array,
        order: Array,
        deadline: Deadline,
        patience: float = np.inf,
    ) -> Array | None:
        """With a finite `patience`, None proves nothing."""
        model, part, trees = self.grid.model, None, None
        for goal in goals:
            gaps = gaps_for(self.grid, goal)
            if trees is None or not np.array_equal(trees, gaps.trees):
                trees = gaps.trees
                part = subforest(model, trees, region, self._n_nodes // 8, deadline)
            if part is None:
                masks = masks_for(self.grid, goal, deadline)[0]
            elif np.maximum.reduceat(gaps.upper[part.leaves[:, 0]], part.first_leaf[:-1]).sum() < goal.low - gaps.base:
                continue  # not even the best leaves are enough
            else:
                masks = masks_of(model.nodes, part, gaps, deadline)
            query = self._query(goal, masks, gaps.base, np.array([region, if_fixed]))
            if (chosen := self._search(goal, masks, query, fixed, order, deadline, patience).cells) is not None:
                return chosen
        return None

    def _query(self, goal: Goal, masks: LeafMasks, base: float, allowed: Array) -> Query:
        noise = slack_of_search(self.grid.model.slack, self.grid.model.unit, self.n_features)
        nudge = _NUDGE_OF_VOTES if self.grid.model.decision.exact_ties else 0.0
        limits = np.array([goal.low - base, goal.high - base, noise, nudge])
        edges, reach = roots(masks, self.grid.cells.start, allowed)
        return Query(allowed, edges, reach, self.grid.home, limits)

    def _search(
        self,
        goal: Goal,
        masks: LeafMasks,
        query: Query,
        fixed: Array,
        order: Array,
        deadline: Deadline,
        patience: float = np.inf,
    ) -> Outcome:
        """Search until it is decided, or until `patience` microseconds' worth of work is done."""
        ledger = new_ledger(len(masks.first_word) - 1, self.n_features)
        stack = new_stack(self.n_features + 16, masks.rows.shape[1], self.n_features)
        rejected: set[bytes] = set()  # the library's verdict on a close call depends only on the kinds of its leaves
        cost, most = box_microseconds(masks), boxes_in(masks, min(patience, _SLICE))
        status, top = NONE, START
        while patience > 0:
            deadline.check()
            status, top, boxes = search_up_to(masks, query, ledger, stack, fixed, order, top, status == CLOSE, most)
            if status in (NONE, FOUND):
                deadline.spend(boxes * cost)
                return Outcome(True, stack.chosen if status == FOUND else None)
            if status == FULL:
                stack = stack.deeper()
            if status == CLOSE and (kinds := masks.gap[KIND, ledger.best].tobytes()) not in rejected:
                if self.problem.referee.settles(goal, self.grid.point(stack.chosen)):
                    return Outcome(True, stack.chosen)
                if len(rejected) < _MOST_REJECTED:
                    rejected.add(kinds)
            deadline.spend(boxes * cost)
            patience -= boxes * cost
        return Outcome(False)
