"""Pivots on a tree ensemble: local search finds the counterexample, and branch and bound proves the step before it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from formalxai.oracles.pivots import HeuristicPivotFinder, PivotFinder, pivot_by_queries
from formalxai.runtime.arrays import Array, Flags, IntMatrix, Ints
from formalxai.runtime.bitsets import pack, unpack
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit
from formalxai.runtime.instructions import signed
from formalxai.runtime.records import record
from formalxai.trees.annealing import Annealing, annealing_in
from formalxai.trees.branch_and_bound import (
    FIXED,
    FOUND,
    NONE,
    START,
    PreparedGoal,
    Root,
    Stack,
    box_microseconds,
    boxes_in,
    new_stack,
    search_up_to,
)
from formalxai.trees.cells import GridOracle
from formalxai.trees.conflict_bound import ConflictTable, new_conflict_table
from formalxai.trees.leaf_masks import LeafMasks
from formalxai.trees.local_search import SELDOM, SLICE, LocalSearch, local_search_from, steps_of

_MOST_WORDS_OF_A_TREE = 2.5  # on average. With more, walking a tree is quicker than going over all its leaves
_VARIANCE_OF_A_MISS = 5.0  # about what a miss of local search adds to a score's variance, in draws
_DRAWS_TO_TUNE = 128
_NO_CELLS = np.empty((0, 0), np.int32)

# In microseconds of work:
_WORTH_OF_A_HIT = 1_000  # to a guided sample, in place of what a proof takes
_PATIENCE, _PATIENCE_AFTER_CLIMBING = 100_000, 2_000  # with one search
_LEAST_SEARCHING = 10_000  # after each batch of climbs
_LOOK_UP, _SET_UP = 20, 100  # of a search


@dataclass(frozen=True)
class TreePivots(PivotFinder):
    oracle: GridOracle
    searches: Sequence[PreparedGoal]  # on the whole ensemble. Without them, the oracle takes every draw
    climbs: Sequence[LocalSearch | Annealing]
    patience: float  # microseconds of one search, after which the oracle takes the draw over

    has_bounds = True

    @classmethod
    def of(cls, oracle: GridOracle, searches: Sequence[PreparedGoal], patience: float, deadline: Deadline) -> Self:
        grid, goals, climbs = oracle.grid, oracle.problem.goals, list[LocalSearch | Annealing]()
        if not searches or not all(_is_shallow(search.masks) for search in searches):
            n_sweeps = 4 if searches else 1  # until it is tuned. In the largest models, a first estimate needs speed
            climbs += [annealing_in(grid, goal, grid.allowed.if_free, grid.home, n_sweeps) for goal in goals]
        for goal, masks, root in [] if climbs else searches:
            deadline.check()
            build = partial(steps_of, masks, grid.cells.start)
            steps = grid.model.memo.get(("steps", goal.plus, goal.minus), build, lambda made: 6 * made.left.nbytes)
            climbs.append(local_search_from(steps, grid.allowed.if_free, grid.home, root.high, len(goals) > 1))
        return cls(oracle, searches, climbs, patience)

    def upper_bounds(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        for climb in self.climbs:
            climb.lower(orders, n_free, _NO_CELLS, deadline)

    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        """`upper_bounds`, with the cells of each draw's counterexample; the instance's, if it found none."""
        cells = np.tile(self.oracle.grid.home, (len(orders), 1))
        for climb in self.climbs:
            climb.lower(orders, n_free, cells, deadline)
        return cells

    def exact_pivots(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        width = orders.shape[1]
        fixed, backward = np.empty(width, bool), np.empty(width, np.int64)
        is_hard = np.full(len(orders), not self.searches)
        for _, masks, root in self.searches:
            conflicts = new_conflict_table(len(masks.first_word) - 1, width)
            scratch = _Scratch(conflicts, new_stack(width + 32, masks.rows.shape[1], width), fixed, backward)
            patience, most = boxes_in(masks, self.patience), boxes_in(masks, SLICE)
            done = 0
            while done < len(orders):
                deadline.check()
                done, boxes = _lower_by_search(masks, root, scratch, orders, n_free, is_hard, done, patience, most)
                deadline.spend(boxes * box_microseconds(masks))
        for draw in np.flatnonzero(is_hard):
            n_free[draw] = pivot_by_queries(self.oracle.refute, orders[draw], int(n_free[draw]), deadline)

    def tuned(self, orders: Array, n_free: Array, exact_microseconds: float, deadline: Deadline) -> Self:
        """Climb first toward the goals that are met most often, and not at all toward those that seldom are.

        Then search as hard as pays. Where a draw's bound costs b and its proof p, and a share m of the bounds miss,
        two-level Monte Carlo takes time in proportion to (√b + √(m · v · (b + p)))², with v the variance of a miss.
        """
        climbs = self._commonest_first(orders, n_free, deadline)
        best, least = self, np.inf
        for efforts in zip(*(climb.efforts(orders, n_free, deadline) for climb in climbs), strict=True):
            finder, meter, bounds = (
                replace(self, climbs=efforts),
                WorkLimit(deadline),
                np.full(len(orders), orders.shape[1]),
            )
            finder.upper_bounds(orders, bounds, meter)
            each, misses = meter.spent / len(orders), np.mean(bounds > n_free)
            if (cost := np.sqrt(each) + np.sqrt(misses * _VARIANCE_OF_A_MISS * (each + exact_microseconds))) >= least:
                break
            best, least = finder, cost
        return best

    def _commonest_first(self, orders: Array, n_free: Array, deadline: Deadline) -> list[LocalSearch | Annealing]:
        if len(self.climbs) == 1:
            return list(self.climbs)
        hits = []
        for climb in self.climbs:
            reached = np.minimum(n_free + 1, orders.shape[1])
            climb.lower(orders, reached, _NO_CELLS, deadline)
            hits.append(reached == n_free)
        kept, is_found = list[LocalSearch | Annealing](), np.zeros(len(orders), bool)
        for k in np.argsort(-np.sum(hits, axis=1), kind="stable").tolist():
            if not kept or np.mean(hits[k] & ~is_found) >= SELDOM:
                kept.append(self.climbs[k])
                is_found |= hits[k]
        return kept


def _is_shallow(masks: LeafMasks) -> bool:
    return bool(masks.first_word[-1] <= _MOST_WORDS_OF_A_TREE * (len(masks.first_word) - 1))


@record
class _Scratch(NamedTuple):
    conflicts: ConflictTable
    stack: Stack
    fixed: Flags
    backward: Ints


@compiled
def _lower_by_search(
    masks: LeafMasks,
    root: Root,
    scratch: _Scratch,
    orders: IntMatrix,
    n_free: Ints,
    is_hard: Flags,
    first: int,
    patience: int,
    most: int,
) -> tuple[int, int]:
    """`pivot_by_queries` for one goal, from draw `first` on, until `most` boxes are searched. A draw is hard if it
    has a close call, or a search of more than `patience` boxes. Return the next draw, and the number of boxes."""
    conflicts, stack, fixed, backward = scratch.conflicts, scratch.stack, scratch.fixed, scratch.backward
    total, width = 0, orders.shape[1]
    for draw in range(first, len(orders)):
        if total >= most:
            return draw, total
        order, status = orders[draw], FOUND
        while status == FOUND and n_free[draw] > 1 and not is_hard[draw]:
            for place in range(width):
                fixed[order[place]] = place >= n_free[draw] - 1
                backward[width - 1 - place] = order[place]
            status, _, boxes = search_up_to(masks, root, conflicts, stack, fixed, backward, START, False, patience)
            total += boxes
            is_hard[draw] = status != FOUND and status != NONE
            if status == FOUND:  # the last feature that the counterexample moves is the next candidate for the pivot
                size = signed(n_free[draw]) - 1
                while root.allowed[FIXED, stack.chosen[order[size - 1]]]:
                    size -= 1
                n_free[draw] = size
    return len(orders), total


class SearchingFinder(HeuristicPivotFinder):
    """It asks the oracle's own search, and gives up where that takes long. It belongs to one row."""

    def __init__(self, oracle: GridOracle, patience: float = _PATIENCE) -> None:
        self._oracle, self._patience, grid = oracle, patience, oracle.grid
        self.start, self.home, self.is_similar = grid.cells.start, grid.home, grid.allowed.if_fixed
        self.values = grid.plain_values()
        self._fruitless = pack(np.zeros((1, oracle.n_features), bool))  # free sets with which nothing was found

    def every_counterexample(self, deadline: Deadline) -> Array | None:
        if (sets := self._oracle.listed_cxps()) is None:
            return None
        cells = []
        for free in unpack(sets, self._oracle.n_features):
            deadline.check()
            cells.append(self._oracle.find_cells(~free, deadline, None))
        return np.array(cells, np.int64).reshape(len(sets), self._oracle.n_features)

    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        cells = np.tile(self.home, (len(orders), 1))
        self._search(orders, n_free, cells, np.inf, deadline)
        return cells

    def _search(self, orders: Array, n_free: Array, cells: Array, most_work: float, deadline: Deadline) -> None:
        meter = WorkLimit(deadline)
        for draw, order in enumerate(orders):
            if meter.spent > most_work:
                return
            while n_free[draw] > 1 and (found := self._find(order, n_free[draw] - 1, meter)) is not None:
                cells[draw] = found
                n_free[draw] = 1 + np.flatnonzero(~self.is_similar[found[order]]).max(initial=-1)

    def _find(self, order: Array, size: int, deadline: Deadline) -> Array | None:
        deadline.check()
        deadline.spend(_LOOK_UP)
        fixed = np.ones(len(order), bool)
        fixed[order[:size]] = False
        free = pack(~fixed[None])
        if not (free & ~self._fruitless).any(axis=1).all():
            return None
        deadline.spend(_SET_UP)
        with suppress(OutOfWorkError):
            cells = self._oracle.find_cells(fixed, WorkLimit(deadline, self._patience), order[::-1].copy())
            if cells is not None:
                return cells
        self._fruitless = np.vstack([self._fruitless, free])
        return None


class LocalSearchFinder(SearchingFinder):
    """Local search, which stays quick where proofs are out of reach. A little real search finds what it overlooks."""

    def __init__(self, finder: TreePivots) -> None:
        super().__init__(finder.oracle, _PATIENCE_AFTER_CLIMBING)
        self._finder = finder
        self._is_tuned = False

    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        climbing = WorkLimit(deadline)
        cells = self._finder.counterexamples(orders, n_free, climbing)
        self._search(orders, n_free, cells, max(climbing.spent / 8, _LEAST_SEARCHING), deadline)
        if not self._is_tuned and len(orders) >= _DRAWS_TO_TUNE:
            hoped = np.maximum(n_free[:_DRAWS_TO_TUNE] - 1, 1)  # nothing is proven, so take every bound for a miss
            self._finder = self._finder.tuned(orders[:_DRAWS_TO_TUNE], hoped, _WORTH_OF_A_HIT, deadline)
            self._is_tuned = True
        return cells
