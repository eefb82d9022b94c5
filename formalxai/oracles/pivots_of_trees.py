"""Pivots on a tree ensemble: local search finds the counterexample, and branch and bound proves the step before it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from formalxai.core.compiled import compiled_lean, signed
from formalxai.core.runtime import Deadline, WorkLimit
from formalxai.core.schema import Array
from formalxai.oracles.ascent import Ascent, ascent_from, lower_by_ascent, new_climber
from formalxai.oracles.bounds import Ledger, new_ledger
from formalxai.oracles.branching import (
    FOUND,
    NONE,
    START,
    Query,
    Stack,
    box_microseconds,
    boxes_in,
    new_stack,
    search_up_to,
)
from formalxai.oracles.goal_search import Prepared
from formalxai.oracles.leaf_masks import LeafMasks
from formalxai.oracles.moves import MOST_FEATURES_ON_A_PATH, steps_of
from formalxai.oracles.on_model import GridOracle
from formalxai.oracles.pivots import PivotFinder, settle_by_queries

_SLICE = 20_000  # microseconds between looks at the deadline
_SELDOM = 0.01  # a share of the draws that may be left to the search, for each goal
_MOST_RESTARTS = 12
_FEWEST_VOTES = 4


class _Climb(NamedTuple):
    masks: LeafMasks
    ascent: Ascent


@dataclass(frozen=True)
class TreePivots(PivotFinder):
    oracle: GridOracle
    searches: Sequence[Prepared]
    climbs: Sequence[_Climb]
    patience: float  # microseconds of one search, after which the oracle takes the draw over

    @classmethod
    def of(cls, oracle: GridOracle, searches: Sequence[Prepared], patience: float, deadline: Deadline) -> Self:
        grid, climbs = oracle.grid, []
        for goal, masks, query in searches:
            deadline.check()
            if np.diff(masks.needs_at).max() <= MOST_FEATURES_ON_A_PATH:
                build = partial(steps_of, masks, grid.cells.start)
                steps = grid.model.memo.get(("steps", goal.plus, goal.minus), build, lambda s: sum(a.nbytes for a in s))
                ascent = ascent_from(masks, steps, grid.allowed.if_free, grid.home, query.high)
                climbs.append(_Climb(masks, ascent))
        return cls(oracle, searches, climbs, patience)

    def guess(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        for climb in self.climbs:
            _ascend(climb, orders, n_free, None, deadline)

    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        """`guess`, which also gives the cells of each draw's counterexample; the instance's, if it found none."""
        cells = np.tile(self.oracle.grid.home, (len(orders), 1))
        for climb in self.climbs:
            _ascend(climb, orders, n_free, cells, deadline)
        return cells

    def settle(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        width = orders.shape[1]
        fixed, backward = np.empty(width, bool), np.empty(width, np.int64)
        is_hard = np.zeros(len(orders), bool)
        for _, masks, query in self.searches:
            ledger = new_ledger(len(masks.first_word) - 1, width)
            scratch = _Scratch(ledger, new_stack(width + 32, masks.rows.shape[1], width), fixed, backward)
            patience, most = boxes_in(masks, self.patience), boxes_in(masks, _SLICE)
            done = 0
            while done < len(orders):
                deadline.check()
                done, boxes = _lower_by_search(masks, query, scratch, orders, n_free, is_hard, done, patience, most)
                deadline.spend(boxes * box_microseconds(masks))
        for draw in np.flatnonzero(is_hard):
            n_free[draw] = settle_by_queries(self.oracle, orders[draw], int(n_free[draw]), deadline)

    def tuned(self, orders: Array, n_free: Array, settle_microseconds: float, deadline: Deadline) -> Self:
        """Climb first toward the goals that are met most often, and toward others only in draws that promise well.
        Start each feature in the cell that it usually ends in.
        Where proofs are dear and many guesses miss, guess harder, by restarting from good cells."""
        trials = [self._trial(climb, orders, n_free, deadline) for climb in self.climbs]
        kept: list[_Trial] = []
        is_found = np.zeros(len(orders), bool)
        for trial in sorted(trials, key=lambda trial: -trial.hits.sum()):
            if not kept or np.mean(trial.hits & ~is_found) >= _SELDOM:
                kept.append(trial)
                is_found |= trial.hits
        finder = replace(self, climbs=[trial.climb for trial in kept])
        meter = WorkLimit(deadline)
        finder.guess(orders, np.minimum(n_free + 2, orders.shape[1]), meter)

        # A restart costs about as much as the first ascent.
        lost_to_misses = np.mean(~is_found) * settle_microseconds * len(orders)
        count = min(_MOST_RESTARTS, int(lost_to_misses / max(meter.spent, 1)))
        return replace(self, climbs=[trial.with_restarts(count, self.oracle.grid.home) for trial in kept])

    def _trial(self, climb: _Climb, orders: Array, n_free: Array, deadline: Deadline) -> "_Trial":
        """Climb toward one goal, in each draw up to just past its true pivot."""
        start = np.minimum(n_free + 2, orders.shape[1])
        reached, cells = start.copy(), np.tile(self.oracle.grid.home, (len(orders), 1))
        _ascend(climb, orders, reached, cells, deadline)
        solo_sums = np.cumsum(climb.ascent.solo[orders], axis=1)[np.arange(len(orders)), reached - 1][reached < start]
        least = float(np.quantile(solo_sums, _SELDOM)) if len(solo_sums) and len(self.climbs) > 1 else -np.inf
        was_free = (np.argsort(orders, axis=1) < reached[:, None]) & (reached < start)[:, None]
        usual = np.array([_commonest(cells[was_free[:, j], j]) for j in range(orders.shape[1])], np.int32)
        ascent = climb.ascent._replace(least_solo=least, usual=usual)
        return _Trial(climb._replace(ascent=ascent), reached == n_free, cells)


class _Trial(NamedTuple):
    climb: _Climb
    hits: Array  # by draw, whether it found the true pivot
    cells: Array  # of its counterexamples

    def with_restarts(self, count: int, home: Array) -> _Climb:
        """From each feature's commonest cell in the counterexamples, and then from random ones among those."""
        starts, rng = np.tile(home, (count, 1)), np.random.default_rng(0)
        for feature in range(len(home) if count else 0):
            moved = self.cells[self.cells[:, feature] != home[feature], feature]
            if len(moved):
                starts[:, feature] = rng.choice(moved, count)
                starts[0, feature] = np.bincount(moved).argmax()
        firsts = np.unique(starts, axis=0, return_index=True)[1]
        return self.climb._replace(ascent=self.climb.ascent._replace(restarts=starts[np.sort(firsts)]))


def _commonest(cells: Array) -> int:
    """-1 if there are too few to tell."""
    return int(np.bincount(cells).argmax()) if len(cells) >= _FEWEST_VOTES else -1


def _ascend(climb: _Climb, orders: Array, n_free: Array, cells: Array | None, deadline: Deadline) -> None:
    masks, ascent = climb
    climber, cost = new_climber(ascent.home), ascent.move_microseconds
    cells = np.empty((0, orders.shape[1]), np.int32) if cells is None else cells
    done = 0
    while done < len(orders):
        deadline.check()
        done, moves = lower_by_ascent(masks, ascent, climber, orders, n_free, cells, done, int(_SLICE / cost))
        deadline.spend(moves * cost)


class _Scratch(NamedTuple):
    ledger: Ledger
    stack: Stack
    fixed: Array
    backward: Array


@compiled_lean
def _lower_by_search(
    masks: LeafMasks,
    query: Query,
    scratch: _Scratch,
    orders: Array,
    n_free: Array,
    is_hard: Array,
    first: int,
    patience: int,
    most: int,
) -> tuple[int, int]:
    """`settle_by_queries` for one goal, from draw `first` on, until `most` boxes are searched. A draw is hard if it
    has a close call, or a search of more than `patience` boxes. Return the next draw, and the number of boxes."""
    ledger, stack, fixed, backward = scratch
    total, width = 0, orders.shape[1]
    for draw in range(first, len(orders)):
        if total >= most:
            return draw, total
        order, status = orders[draw], FOUND
        while status == FOUND and n_free[draw] > 1 and not is_hard[draw]:
            for place in range(width):
                fixed[order[place]] = place >= n_free[draw] - 1
                backward[width - 1 - place] = order[place]
            status, _, boxes = search_up_to(masks, query, ledger, stack, fixed, backward, START, False, patience)
            total += boxes
            is_hard[draw] = status != FOUND and status != NONE
            if status == FOUND:  # the last feature that the counterexample moves is the next candidate for the pivot
                size = signed(n_free[draw]) - 1
                while query.allowed[1, stack.chosen[order[size - 1]]]:
                    size -= 1
                n_free[draw] = size
    return len(orders), total
