"""Tree ensembles, by compiled branch and bound: one search for each way in which the prediction can change."""

import copy
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from formalxai.core.memo import Memo
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.trees import TreeEnsemble
from formalxai.oracles.goal_search import SLICE, GoalSearch, Prepared, prepare
from formalxai.oracles.mask_building import gaps_for, masks_for, masks_of
from formalxai.oracles.on_model import GridOracle
from formalxai.oracles.pivots import PivotFinder
from formalxai.oracles.pivots_of_trees import TreePivots
from formalxai.oracles.subforest import subforest
from formalxai.problems.grid import Grid
from formalxai.problems.problem import Problem

# A search takes the tables of the whole ensemble, or builds those of the part that its region reaches.
SMALL_NODES = 50_000  # up to here, always the whole
LARGE_NODES = 400_000  # up to here, the whole for a moment first; beyond it, only for a region that reaches much of it
HUGE_NODES = 2_000_000  # beyond this the whole takes too much memory, and such a region is halved instead
_MOMENT = 1_000  # microseconds
_FEW_LEAVES = 4_000  # a part that is quick to build
_MANY_LEAVES = 200_000
_NEARLY_ALL = 0.8  # of the free features: with so many, the region itself is hardly dearer


# On very many boosted trees, a search that is not done in so many microseconds gives way to one with a tighter bound.
MANY_TREES, _PATIENCE_WITH_MANY_TREES = 300, 15_000

TighterSearch: TypeAlias = Callable[[Grid, Goal, Array, Deadline], Array | None]  # from a region to a counterexample


class _Question(NamedTuple):
    """Where a search looks."""

    region: Array  # by cell
    if_fixed: Array  # by cell, whether a fixed feature may take it
    fixed: Array  # by feature
    order: Array  # the features that a counterexample tries to send home, in turn


class SearchOracle(GridOracle):
    """A shared oracle keeps only tables that never change. One that belongs to a query keeps its scratch space too."""

    def __init__(self, problem: Problem[TreeEnsemble], tighter: TighterSearch) -> None:
        super().__init__(problem)
        model = self.grid.model
        has_many_trees = len(model.tree_margin) >= MANY_TREES * len(model.base) and not model.decision.exact_ties
        self._tighter = tighter if has_many_trees else None
        self._goals = problem.goals
        self._column_order = np.arange(self.n_features)
        self._n_nodes = len(self.grid.model.values)
        self._is_small = self._n_nodes <= SMALL_NODES and not has_many_trees
        self._prepared = Memo()
        self._own_searches: dict[Goal, GoalSearch] | None = None

    def for_query(self) -> Self:
        own = copy.copy(super().for_query())
        own._own_searches = {}
        return own

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        order = self._column_order if order is None else order
        goals = self._goals
        if self._n_nodes <= LARGE_NODES:
            goals = []
            for goal in self._goals:
                patience = np.inf if self._is_small else _MOMENT
                outcome = self._whole_search(goal, deadline).run(fixed, order, deadline, patience)
                if outcome.cells is not None:
                    return outcome.cells
                if not outcome.is_decided:
                    goals.append(goal)
        if not goals:
            return None
        if (chosen := self._find_nearby(goals, fixed, order, deadline)) is not None:
            return chosen
        return self._find_in_part(goals, self._fixing(fixed, order), deadline)

    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        question = self._inside(allowed)
        if not self._is_small:
            return self._find_in_part(self._goals, question, deadline)
        for goal in self._goals:
            masks, base = masks_for(self.grid, goal, deadline)
            search = GoalSearch(self.grid, prepare(self.grid, goal, masks, base, allowed, allowed))
            if (chosen := search.run(question.fixed, question.order, deadline).cells) is not None:
                return chosen
        return None

    def pivot_finder(self, deadline: Deadline) -> PivotFinder | None:
        if self._n_nodes > LARGE_NODES:
            return None
        shared = copy.copy(self)
        shared._own_searches = None
        patience = SLICE if self._is_small else _MOMENT
        return TreePivots.of(shared, [self._prepare_whole(goal, deadline) for goal in self._goals], patience, deadline)

    def _fixing(self, fixed: Array, order: Array) -> _Question:
        return _Question(self.grid.cells_when(fixed), self.grid.allowed.if_fixed, fixed, order)

    def _inside(self, region: Array) -> _Question:
        """The region takes the place of what a fixed feature allows. Every feature is fixed, and none is sent home."""
        return _Question(region, if_fixed=region, fixed=np.ones(self.n_features, bool), order=self._column_order[:0])

    def _prepare_whole(self, goal: Goal, deadline: Deadline) -> Prepared:
        def build() -> Prepared:
            return prepare(self.grid, goal, *masks_for(self.grid, goal, deadline), *self.grid.allowed)

        return self._prepared.get(goal, build)

    def _whole_search(self, goal: Goal, deadline: Deadline) -> GoalSearch:
        searches = {} if self._own_searches is None else self._own_searches
        if goal not in searches:
            searches[goal] = GoalSearch(self.grid, self._prepare_whole(goal, deadline))
        return searches[goal]

    def _find_nearby(self, goals: list[Goal], fixed: Array, order: Array, deadline: Deadline) -> Array | None:
        """A region that reaches many leaves is costly to build and to search, and mostly has a counterexample that
        moves few features. So first free only the last few in `order`, and then ever more."""
        free = order[~fixed[order]]
        trees = gaps_for(self.grid, goals[0]).trees
        if subforest(self.grid.model, trees, self.grid.cells_when(fixed), _FEW_LEAVES, deadline) is not None:
            return None
        size = 2
        while size < _NEARLY_ALL * len(free):
            more_fixed = fixed.copy()
            more_fixed[free[:-size]] = True
            chosen = self._find_in_part(goals, self._fixing(more_fixed, order), deadline, patience=SLICE)
            if chosen is not None:
                return chosen
            size += (size + 1) // 2
        return None

    def _find_in_part(
        self, goals: list[Goal], question: _Question, deadline: Deadline, patience: float = np.inf
    ) -> Array | None:
        """Search the subforest that the region reaches, which gives each of its points the whole ensemble's gap.

        With a finite `patience`, None proves nothing.
        """
        model = self.grid.model
        region, if_fixed, fixed, order = question
        most_leaves = min(self._n_nodes // 8, _MANY_LEAVES)  # a quarter of all leaves; beyond, a part saves little
        most_leaves = max(most_leaves, len(model.tree_margin))  # one point reaches so many, so halving comes to an end
        part = trees = None
        for goal in goals:
            gaps = gaps_for(self.grid, goal)
            if trees is None or not np.array_equal(trees, gaps.trees):
                trees = gaps.trees
                part = subforest(model, trees, region, most_leaves, deadline)
            if part is None and self._n_nodes > HUGE_NODES:
                return None if patience < np.inf else self._find_in_halves(goals, region, deadline)
            if part is None:
                masks = masks_for(self.grid, goal, deadline)[0]
            elif np.maximum.reduceat(gaps.upper[part.leaves[:, 0]], part.first_leaf[:-1]).sum() < goal.low - gaps.base:
                continue  # not even the best leaves are enough
            else:
                masks = masks_of(model.nodes, part, gaps, deadline)
            search = GoalSearch(self.grid, prepare(self.grid, goal, masks, gaps.base, region, if_fixed))
            if self._tighter is None or patience < np.inf:
                chosen = search.run(fixed, order, deadline, patience).cells
            else:
                outcome = search.run(fixed, order, deadline, _PATIENCE_WITH_MANY_TREES)
                chosen = outcome.cells if outcome.is_decided else self._tighter(self.grid, goal, region, deadline)
            if chosen is not None:
                return chosen
        return None

    def _find_in_halves(self, goals: list[Goal], region: Array, deadline: Deadline) -> Array | None:
        """Halve the cells of the feature that is tested most, among those that have several."""
        cells = self.grid.cells
        n_tests = np.array([len(tests) for tests in self.grid.model.tests_by_feature])
        feature = np.where(np.add.reduceat(region, cells.start[:-1], dtype=int) > 1, n_tests, -1).argmax()
        for left_out in np.array_split(np.flatnonzero(region & (cells.feature == feature)), 2):
            half = region.copy()
            half[left_out] = False
            chosen = self._find_in_part(goals, self._inside(half), deadline)
            if chosen is not None:
                return chosen
        return None
