"""Drive the compiled search for one goal: keep its clock, and put its close calls to the user's model."""

from typing import NamedTuple

import numpy as np

from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.rounding import slack_of_search
from formalxai.oracles.bounds import new_ledger
from formalxai.oracles.branching import (
    CLOSE,
    FOUND,
    FULL,
    NONE,
    START,
    Query,
    box_microseconds,
    new_stack,
    roots,
    search_up_to,
)
from formalxai.oracles.leaf_masks import KIND, LeafMasks
from formalxai.problems.grid import Grid
from formalxai.problems.referee import TooClose

SLICE = 10_000  # microseconds of work between looks at the deadline
_MOST_REJECTED = 10_000  # close calls that one search remembers

# A forest's tree has many best leaves, so a cut that takes one of them away shows no loss, though it brings one nearer.
# Counting it as two whole swings of a vote makes hard proofs two to five times shorter.
_NUDGE_OF_VOTES = 4.0


class Prepared(NamedTuple):
    """What a search reads, and never changes."""

    goal: Goal
    masks: LeafMasks
    query: Query


class Outcome(NamedTuple):
    is_decided: bool
    cells: Array | None = None  # of a counterexample


def prepare(grid: Grid, goal: Goal, masks: LeafMasks, base: float, if_free: Array, if_fixed: Array) -> Prepared:
    """`if_free` and `if_fixed` mark the cells that a feature may take in either state."""
    model, allowed = grid.model, np.array([if_free, if_fixed])
    noise = slack_of_search(model.slack, model.unit, len(grid.home))
    nudge = _NUDGE_OF_VOTES if model.decision.exact_ties else 0.0
    limits = np.array([goal.low - base, goal.high - base, noise, nudge])
    edges, reach = roots(masks, grid.cells.start, allowed)
    return Prepared(goal, masks, Query(allowed, edges, reach, grid.home, limits))


class GoalSearch:
    """It holds scratch space, and so belongs to one query."""

    def __init__(self, grid: Grid, prepared: Prepared) -> None:
        self._grid = grid
        self._goal, self._masks, self._query = prepared
        width = len(grid.home)
        self._ledger = new_ledger(len(self._masks.first_word) - 1, width)
        self._stack = new_stack(width + 16, self._masks.rows.shape[1], width)
        self._box_cost = box_microseconds(self._masks)
        self._rejected: set[bytes] = set()

    def run(self, fixed: Array, order: Array, deadline: Deadline, patience: float = np.inf) -> Outcome:
        """Search until it is decided, or until `patience` microseconds' worth of work is done.

        A close call that cannot be settled leaves the answer undecided only if no counterexample turns up after it.
        """
        doubt: TooClose | None = None
        most = 1 + int(min(patience, SLICE) / self._box_cost)
        status, top = NONE, START
        while patience > 0:
            deadline.check()
            status, top, boxes = search_up_to(
                self._masks, self._query, self._ledger, self._stack, fixed, order, top, status == CLOSE, most
            )
            deadline.spend(boxes * self._box_cost)
            patience -= boxes * self._box_cost
            if status == NONE:
                if doubt is not None:
                    raise doubt
                return Outcome(True)
            try:
                if status == FOUND or (status == CLOSE and self._is_confirmed()):
                    return Outcome(True, self._stack.chosen.copy())
            except TooClose as error:
                doubt = error
            if status == FULL:
                self._stack = self._stack.deeper()
        return Outcome(False)

    def _is_confirmed(self) -> bool:
        """The library's verdict on a close call. It depends only on the kinds of the leaves reached."""
        kinds = self._masks.gap[KIND, self._ledger.best].tobytes()
        if kinds in self._rejected:
            return False
        if self._grid.problem.referee.settles(self._goal, self._grid.point(self._stack.chosen)):
            return True
        if len(self._rejected) < _MOST_REJECTED:
            self._rejected.add(kinds)
        return False
