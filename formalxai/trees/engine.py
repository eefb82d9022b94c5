"""The engine of tree ensembles: branch and bound over boxes of cells, with two bounds as its strategies.

- The conflict bound (`conflict_bound.py`) costs a few microseconds a box. It decides sufficiency, and so serves AXps,
  rules and nuSHAP.
- The Lagrangian bound (`lagrangian_bound.py`) costs hundreds, and is far tighter. It handles budgets and several goals
  at once, and takes over a query on very many boosted trees that stays open.

Either can write its proof as it goes (`proofs.py`). Beside a long search, annealing looks for a counterexample.
"""

import copy
import math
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
from formalxai.trees.annealing import annealed
from formalxai.trees.branch_and_bound import ConflictSearch, PreparedGoal, fill_root, free_up_to, prepare
from formalxai.trees.budget_tables import choices_of, forest_of, free_choices
from formalxai.trees.cells import GridOracle
from formalxai.trees.ensemble import TreeEnsemble
from formalxai.trees.lagrangian_search import LagrangianSearch, search_within
from formalxai.trees.leaf_masks import LeafMasks, gaps_for, masks_for, masks_of
from formalxai.trees.local_search import lower_by_local_search, settle_at_home
from formalxai.trees.nearest import gaps_in_cells, nearest_in_trees
from formalxai.trees.paths import leading_cells, leaf_of_entries, masses, paths_of
from formalxai.trees.pivots import TreePivots
from formalxai.trees.proofs import logged_conflict_search, logged_lagrangian
from formalxai.trees.restriction import restriction

# A search takes the tables of the whole ensemble, or builds those of the part that its region reaches.
SMALL_NODES = 50_000  # up to here, the whole for a while first
LARGE_NODES = 400_000  # up to here, for a moment; beyond it, only for a region that reaches much of it
HUGE_NODES = 2_000_000  # beyond this the whole takes too much memory, and such a region is halved instead
_WHILE, _MOMENT = 5_000, 300  # microseconds
_WITH_TABLES = 50_000  # a part of lookup tables is searched no faster than the whole, so it is seldom worth building
_FEW_LEAVES = 4_000  # a part that is quick to build
_MANY_LEAVES = 200_000


# On very many boosted trees, a search that is not done in so many microseconds gives way to one with a tighter bound.
# Not so on the trees of a pair, most of whose leaves are 0: there the cheap bound is some 30 times faster.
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
        compile_ahead(fill_root, settle_at_home, lower_by_local_search, free_up_to, search_within)  # in order of need
        model = self.grid.model
        is_boosted = not (model.decision.exact_ties or model.is_of_pairs)
        self._has_many_trees = is_boosted and len(model.tree_margin) >= MANY_TREES * len(model.base)
        self._column_order = np.arange(self.n_features)
        self._n_nodes = len(model.values)
        self._is_small = self._n_nodes <= SMALL_NODES and not self._has_many_trees
        self._patience = _WITH_TABLES if model.table_spread else _WHILE if self._is_small else _MOMENT
        self._prepared = Memo()
        self._own_searches: dict[Goal, ConflictSearch] | None = None
        self._last_sufficient: Array | None = None

    def for_query(self) -> Self:
        own = copy.copy(super().for_query())
        own._own_searches, own._last_sufficient = {}, None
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
        chosen = self.grid.decide(self._when_fixed(fixed, order, deadline), deadline)
        if chosen is None and self._own_searches is not None:
            self._last_sufficient = fixed.copy()
        return chosen

    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        return self.grid.decide(self._inside(self.problem.goals, allowed, deadline), deadline)

    def free_quickly(self, fixed: Array, features: list[int], deadline: Deadline) -> list[int]:
        if self._n_nodes > LARGE_NODES:
            return features
        searches, left = [self._whole_search(goal, deadline) for goal in self.problem.goals], np.array(features, int)
        while len(left) and searches:
            deadline.check()
            trial, some = fixed.copy(), left if len(searches) == 1 else left[:1]  # every goal has a say in a feature
            for search in searches:
                trial[some] = True
                if not (n_decided := search.free_in_turn(trial, some, self._patience, deadline)):
                    return list(left.tolist())
                if trial[some[0]]:
                    break
            fixed[:], left = trial, left[n_decided:]
        return list(left.tolist())

    def nearest(self, request: Request, progress: Progress, deadline: Deadline) -> None:
        nearest_in_trees(self.grid, request, progress, deadline)

    def certificate_gaps(self, request: Request, space: Space, point: Array, total: float, deadline: Deadline) -> Gaps:
        return gaps_in_cells(self.grid, request, space, point, total, deadline)

    def pivot_finder(self, deadline: Deadline) -> PivotFinder | None:
        shared = copy.copy(self)
        shared._own_searches = shared._last_sufficient = None
        searches = [self._prepare_whole(goal, deadline) for goal in self.problem.goals if self._n_nodes <= LARGE_NODES]
        return TreePivots.of(shared, searches, self._patience, deadline)

    def plateaus(self, feature: int) -> tuple[Array, Array]:
        cells = self.grid.cells
        numbers = slice(cells.start[feature], cells.start[feature + 1] - 1)  # the last cell is NaN's
        return np.sort(cells.low[numbers]), np.sort(cells.high[numbers])

    def _when_fixed(self, fixed: Array, order: Array, deadline: Deadline) -> Search:
        goals = self.problem.goals
        if self._n_nodes <= LARGE_NODES:
            goals = []
            for goal in self.problem.goals:
                if not (yield from self._whole_search(goal, deadline).run(fixed, order, deadline, self._patience)):
                    goals.append(goal)
        if goals:
            yield from self._in_restriction(goals, self._still_open(fixed, order), deadline)

    def _still_open(self, fixed: Array, order: Array) -> _Where:
        """If all but one of some sufficient features are fixed, a counterexample must move that one."""
        grid, region = self.grid, self.grid.cells_when(fixed)
        if self._last_sufficient is not None and (freed := self._last_sufficient & ~fixed).sum() == 1:
            is_own = freed[grid.cells.feature]
            if (is_away := is_own & region & ~grid.allowed.if_fixed).any():
                region = np.where(is_own, is_away, region)
                return _Where(region, np.where(is_own, is_away, grid.allowed.if_fixed), fixed | freed, order)
        return _Where(region, grid.allowed.if_fixed, fixed, order)

    def _inside(self, goals: Sequence[Goal], region: Array, deadline: Deadline) -> Search:
        """The region takes the place of what a fixed feature allows. Every feature is fixed, and none is sent home."""
        where = _Where(region, if_fixed=region, fixed=np.ones(self.n_features, bool), order=self._column_order[:0])
        left = []
        for goal in goals:
            if self._is_small:
                prepared = prepare(self.grid, goal, *masks_for(self.grid, goal, deadline), region, region)
                if (yield from ConflictSearch(prepared).run(where.fixed, where.order, deadline, self._patience)):
                    continue
            left.append(goal)
        yield from self._in_restriction(left, where, deadline)

    def _prepare_whole(self, goal: Goal, deadline: Deadline) -> PreparedGoal:
        def build() -> PreparedGoal:
            return prepare(self.grid, goal, *masks_for(self.grid, goal, deadline), *self.grid.allowed)

        return self._prepared.get(goal, build)

    def _whole_search(self, goal: Goal, deadline: Deadline) -> ConflictSearch:
        searches = {} if self._own_searches is None else self._own_searches
        if goal not in searches:
            searches[goal] = ConflictSearch(self._prepare_whole(goal, deadline))
        return searches[goal]

    def _in_restriction(self, goals: Sequence[Goal], where: _Where, deadline: Deadline) -> Search:
        """Search the part of the trees that the region reaches. Annealing gets a share of the work, and goes first
        where that part is costly to build, since so large a region mostly has a counterexample."""
        grid, model = self.grid, self.grid.model
        attempts = {goal: annealed(grid, goal, where.region, where.order, deadline) for goal in goals}
        most_leaves = min(self._n_nodes // 8, _MANY_LEAVES)  # a quarter of all leaves; beyond, a part saves little
        most_leaves = max(most_leaves, len(model.tree_margin))  # one point reaches so many, so halving comes to an end
        part = trees = None
        for goal in goals:
            gaps = gaps_for(grid, goal)
            if trees is None or not np.array_equal(trees, gaps.trees):
                trees = gaps.trees
                if (part := restriction(model, trees, where.region, min(_FEW_LEAVES, most_leaves), deadline)) is None:
                    yield from map(next, attempts.values())
                    part = restriction(model, trees, where.region, most_leaves, deadline)
            if part is None and self._n_nodes > HUGE_NODES:
                yield from self._in_halves(goals, where.region, deadline)
                return
            if part is None or part.best_sum(gaps.upper) >= goal.low - gaps.base:
                masks = masks_of(model.nodes, part, gaps, deadline) if part else masks_for(grid, goal, deadline)[0]
                for count, step in enumerate(self._proof(goal, masks, where, deadline), 1):
                    yield step
                    if math.isqrt(count) ** 2 == count:  # ever more seldom, as a counterexample grows less likely
                        yield next(attempts[goal])

    def _proof(self, goal: Goal, masks: LeafMasks, where: _Where, deadline: Deadline) -> Search:
        grid, patience = self.grid, _PATIENCE_WITH_MANY_TREES if self._has_many_trees else np.inf
        search = ConflictSearch(prepare(grid, goal, masks, gaps_for(grid, goal).base, where.region, where.if_fixed))
        if not (yield from search.run(where.fixed, where.order, deadline, patience)):
            # Very many small trees, such as CatBoost's, pull each feature both ways. The tighter bound then proves
            # in a fraction of a second what the other cannot in a minute.
            tighter = LagrangianSearch(forest_of(grid, (goal,), None), free_choices(grid, where.region), goal)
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

    def free_quickly(self, fixed: Array, features: list[int], deadline: Deadline) -> list[int]:
        return features  # its list answers as quickly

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
