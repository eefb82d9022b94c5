"""The engine of tree ensembles: branch and bound over boxes of cells, with two bounds as its strategies.

- The conflict bound (`conflict_bound.py`) costs a few microseconds a box. It decides sufficiency, and so serves AXps,
  rules and nuSHAP.
- The Lagrangian bound (`lagrangian_bound.py`) costs hundreds, and is far tighter. It handles budgets and several goals
  at once, and takes over a query on very many boosted trees that stays open.

Either can write its proof as it goes (`proofs.py`).
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from formalxai.data.domains import Space
from formalxai.models.decisions import Goal
from formalxai.oracles.base import ListingOracle
from formalxai.oracles.close_calls import CloseCall
from formalxai.oracles.engine import Engine
from formalxai.oracles.pivots import PivotFinder
from formalxai.oracles.problem import Problem
from formalxai.oracles.proof_log import ProofLog
from formalxai.oracles.query import Found, Query, Search
from formalxai.oracles.requests import Gaps, Progress, Request
from formalxai.runtime.arrays import Array
from formalxai.runtime.bitsets import minimal
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.memo import Memo
from formalxai.runtime.precompiling import compile_ahead
from formalxai.trees.branch_and_bound import SLICE, ConflictSearch, PreparedGoal, prepare
from formalxai.trees.budget_tables import choices_of, forest_of, free_choices
from formalxai.trees.cells import GridOracle
from formalxai.trees.ensemble import TreeEnsemble
from formalxai.trees.lagrangian_search import LagrangianSearch, search_within
from formalxai.trees.leaf_masks import gaps_for, masks_for, masks_of
from formalxai.trees.local_search import lower_by_local_search, settle_at_home
from formalxai.trees.nearest import gaps_in_cells, nearest_in_trees
from formalxai.trees.paths import leading_cells, leaf_of_entries, masses, paths_of
from formalxai.trees.pivots import TreePivots
from formalxai.trees.proofs import logged_conflict_search, logged_lagrangian
from formalxai.trees.restriction import restriction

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


class _Where(NamedTuple):
    """Where a search looks."""

    region: Array  # by cell
    if_fixed: Array  # by cell, whether a fixed feature may take it
    fixed: Array  # by feature
    order: Array  # the features that a counterexample tries to send home, in turn


class TreeEngine(GridOracle, Engine[TreeEnsemble]):
    """A shared engine keeps only tables that never change. One that belongs to a query keeps its scratch space too.

    Its searches yield cells, and keep out of impossible boxes by the grid's penalty trees.
    """

    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        super().__init__(problem)
        compile_ahead(settle_at_home, lower_by_local_search, search_within)  # they come after the first search
        model = self.grid.model
        self._has_many_trees = len(model.tree_margin) >= MANY_TREES * len(model.base) and not model.decision.exact_ties
        self._column_order = np.arange(self.n_features)
        self._n_nodes = len(model.values)
        self._is_small = self._n_nodes <= SMALL_NODES and not self._has_many_trees
        self._prepared = Memo()
        self._own_searches: dict[Goal, ConflictSearch] | None = None

    def for_query(self) -> Self:
        own = copy.copy(super().for_query())
        own._own_searches = {}
        return own

    def search(self, query: Query, deadline: Deadline, log: ProofLog | None) -> Search:
        grid, (box, goals, budget) = self.grid, query
        if budget is None:
            region = grid.cells_in(box)
            choices, limits = free_choices(grid, region), np.full(2, self.n_features + 1.0)
        else:
            choices = choices_of(grid, replace(budget.request, space=box))
            limits = np.array([budget.most, budget.request.max_changes])
        if budget is None and len(goals) == 1:
            search = (
                logged_conflict_search(grid, region, deadline, log) if log else self._inside(goals, region, deadline)
            )
        elif log:
            search = logged_lagrangian(grid, choices, limits, deadline, log)
        else:
            forest = forest_of(grid, goals, budget.request.target if budget else None)
            search = LagrangianSearch(forest, choices).run(lambda: limits, deadline)

        def point(cells: Array) -> Array:
            return grid.point(cells, box) if budget is None else np.asarray(choices.value[cells])

        for step in search:
            if isinstance(step, CloseCall):
                yield step._replace(points=point(step.points[0])[None])
            else:
                yield Found(point(step.point)) if isinstance(step, Found) else step

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        order = self._column_order if order is None else order
        return self.grid.decide(self._when_fixed(fixed, order, deadline), deadline)

    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        return self.grid.decide(self._inside(self.problem.goals, allowed, deadline), deadline)

    def nearest(self, request: Request, progress: Progress, deadline: Deadline) -> None:
        nearest_in_trees(self.grid, request, progress, deadline)

    def certificate_gaps(self, request: Request, space: Space, point: Array, total: float, deadline: Deadline) -> Gaps:
        return gaps_in_cells(self.grid, request, space, point, total, deadline)

    def pivot_finder(self, deadline: Deadline) -> PivotFinder | None:
        if self._n_nodes > LARGE_NODES:
            return None
        shared = copy.copy(self)
        shared._own_searches = None
        searches = [self._prepare_whole(goal, deadline) for goal in self.problem.goals]
        return TreePivots.of(shared, searches, SLICE if self._is_small else _MOMENT, deadline)

    def plateaus(self, feature: int) -> tuple[Array, Array]:
        cells = self.grid.cells
        numbers = slice(cells.start[feature], cells.start[feature + 1] - 1)  # the last cell is NaN's
        return np.sort(cells.low[numbers]), np.sort(cells.high[numbers])

    def _when_fixed(self, fixed: Array, order: Array, deadline: Deadline) -> Search:
        goals = self.problem.goals
        if self._n_nodes <= LARGE_NODES:
            goals, patience = [], np.inf if self._is_small else _MOMENT
            for goal in self.problem.goals:
                if not (yield from self._whole_search(goal, deadline).run(fixed, order, deadline, patience)):
                    goals.append(goal)
        if goals:
            yield from self._nearby(goals, fixed, order, deadline)
            yield from self._in_restriction(goals, self._fixing(fixed, order), deadline)

    def _inside(self, goals: Sequence[Goal], region: Array, deadline: Deadline) -> Search:
        """The region takes the place of what a fixed feature allows. Every feature is fixed, and none is sent home."""
        where = _Where(region, if_fixed=region, fixed=np.ones(self.n_features, bool), order=self._column_order[:0])
        if not self._is_small:
            yield from self._in_restriction(goals, where, deadline)
            return
        for goal in goals:
            search = ConflictSearch(prepare(self.grid, goal, *masks_for(self.grid, goal, deadline), region, region))
            yield from search.run(where.fixed, where.order, deadline)

    def _fixing(self, fixed: Array, order: Array) -> _Where:
        return _Where(self.grid.cells_when(fixed), self.grid.allowed.if_fixed, fixed, order)

    def _prepare_whole(self, goal: Goal, deadline: Deadline) -> PreparedGoal:
        def build() -> PreparedGoal:
            return prepare(self.grid, goal, *masks_for(self.grid, goal, deadline), *self.grid.allowed)

        return self._prepared.get(goal, build)

    def _whole_search(self, goal: Goal, deadline: Deadline) -> ConflictSearch:
        searches = {} if self._own_searches is None else self._own_searches
        if goal not in searches:
            searches[goal] = ConflictSearch(self._prepare_whole(goal, deadline))
        return searches[goal]

    def _nearby(self, goals: list[Goal], fixed: Array, order: Array, deadline: Deadline) -> Search:
        """A region that reaches many leaves is costly to build and to search, and mostly has a counterexample that
        moves few features. So first free only the last few in `order`, and then ever more."""
        free = order[~fixed[order]]
        trees = gaps_for(self.grid, goals[0]).trees
        if restriction(self.grid.model, trees, self.grid.cells_when(fixed), _FEW_LEAVES, deadline) is not None:
            return
        size = 2
        while size < _NEARLY_ALL * len(free):
            more_fixed = fixed.copy()
            more_fixed[free[:-size]] = True
            yield from self._in_restriction(goals, self._fixing(more_fixed, order), deadline, patience=SLICE)
            size += (size + 1) // 2

    def _in_restriction(
        self, goals: Sequence[Goal], where: _Where, deadline: Deadline, patience: float = np.inf
    ) -> Search:
        """Search the part of the trees that the region reaches. With a finite `patience`, points may be left out."""
        grid, model = self.grid, self.grid.model
        region, if_fixed, fixed, order = where
        most_leaves = min(self._n_nodes // 8, _MANY_LEAVES)  # a quarter of all leaves; beyond, a part saves little
        most_leaves = max(most_leaves, len(model.tree_margin))  # one point reaches so many, so halving comes to an end
        part = trees = None
        for goal in goals:
            gaps = gaps_for(grid, goal)
            if trees is None or not np.array_equal(trees, gaps.trees):
                trees = gaps.trees
                part = restriction(model, trees, region, most_leaves, deadline)
            if part is None and self._n_nodes > HUGE_NODES:
                yield from self._in_halves(goals, region, deadline) if patience == np.inf else ()
                return
            if part is None:
                masks = masks_for(grid, goal, deadline)[0]
            elif part.best_sum(gaps.upper) < goal.low - gaps.base:
                continue  # not even the best leaves are enough
            else:
                masks = masks_of(model.nodes, part, gaps, deadline)
            search = ConflictSearch(prepare(grid, goal, masks, gaps.base, region, if_fixed))
            if not self._has_many_trees or patience < np.inf:
                yield from search.run(fixed, order, deadline, patience)
            elif not (yield from search.run(fixed, order, deadline, _PATIENCE_WITH_MANY_TREES)):
                # Very many small trees, such as CatBoost's, pull each feature both ways. The tighter bound then proves
                # in a fraction of a second what the other cannot in a minute.
                tighter = LagrangianSearch(forest_of(grid, (goal,), None), free_choices(grid, region), goal)
                yield from tighter.run(lambda: np.full(2, self.n_features + 1.0), deadline)

    def _in_halves(self, goals: Sequence[Goal], region: Array, deadline: Deadline) -> Search:
        """Halve the cells of the feature that is tested most, among those that have several."""
        cells = self.grid.cells
        n_tests = np.array([len(tests) for tests in self.grid.model.tests_by_feature])
        feature = np.where(np.add.reduceat(region, cells.start[:-1], dtype=int) > 1, n_tests, -1).argmax()
        for left_out in np.array_split(np.flatnonzero(region & (cells.feature == feature)), 2):
            half = region.copy()
            half[left_out] = False
            yield from self._inside(goals, half, deadline)


class SingleTreeEngine(ListingOracle, TreeEngine):
    """One tree needs no search: its CXps are the minimal difference sets of the paths to other predictions."""

    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        super().__init__(problem)
        self._paths = paths_of(self.grid.model)
        self._leaf_of_entry = leaf_of_entries(self._paths)
        self._changes = self.grid.gaps(problem.goals[0]).upper > 0  # by node
        free, fixed = self.grid.allowed
        wanted = self._wanted_leaves(free)

        # A leaf's set holds the features on its path that must leave the instance's cells to get there.
        leaves = np.flatnonzero(wanted)
        must_move = wanted[self._leaf_of_entry] & (masses(self._paths, self.grid.cells, fixed) == 0)
        rows = np.searchsorted(leaves, self._leaf_of_entry[must_move])
        features = self._paths.feature[must_move].astype(np.uint64)
        sets = np.zeros((len(leaves), -(-self.n_features // 64)), np.uint64)
        np.bitwise_or.at(sets, (rows, features // 64), np.uint64(1) << features % 64)
        kept = minimal(sets, capped=True)
        self.sets, self._leaves = sets[kept], leaves[kept]

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        index = self.first_unhit(fixed)
        return None if index is None else self._cells_to(self._leaves[index], self.grid.allowed.if_free)

    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        wanted = self._wanted_leaves(allowed)
        return self._cells_to(int(wanted.argmax()), allowed) if wanted.any() else None

    def pivot_finder(self, deadline: Deadline) -> None:
        """Pivots are counted on the listed CXps."""

    def _wanted_leaves(self, allowed: Array) -> Array:
        """By node, whether it is a leaf with another prediction that these cells can reach."""
        wanted = self._changes.copy()
        wanted[self._leaf_of_entry[masses(self._paths, self.grid.cells, allowed) == 0]] = False
        return wanted

    def _cells_to(self, leaf: int, allowed: Array) -> Array:
        """Allowed cells that lead to a leaf: ones that are similar to the instance if possible, and near it."""
        grid, paths = self.grid, self._paths
        leading = allowed.copy()
        for entry in range(paths.start[leaf], paths.start[leaf + 1]):
            feature = paths.feature[entry]
            own = slice(grid.cells.start[feature], grid.cells.start[feature + 1])
            leading[own] &= leading_cells(paths, grid.cells, entry)
        chosen = grid.home.copy()
        for feature in np.flatnonzero(~leading[grid.home]).tolist():
            cells = np.flatnonzero(leading & (grid.cells.feature == feature))
            distance = np.abs(cells - grid.home[feature])
            chosen[feature] = cells[np.lexsort((distance, ~grid.allowed.if_fixed[cells]))[0]]
        return chosen
