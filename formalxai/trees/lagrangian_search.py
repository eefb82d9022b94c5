"""Depth-first branch and bound with the Lagrangian bound, for a point within a budget.

Each box is restricted (`budget_box.py`), bounded (`lagrangian_bound.py`), shrunk by reduced-cost fixing, and then split
at a test. The search pauses and resumes, so Python keeps the clock.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from formalxai.models.decisions import Goal
from formalxai.oracles.close_calls import CloseCall
from formalxai.oracles.query import Found, Search
from formalxai.runtime.arrays import Array, Flags, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.records import record
from formalxai.trees.branch_and_bound import CLOSE, FOUND, NONE, PAUSED
from formalxai.trees.budget_box import (
    OPTIONS,
    SPLITS,
    TESTS,
    Box,
    RestrictedEnsemble,
    afford,
    close_other_side,
    list_options,
    new_box,
    new_restricted_ensemble,
    option_goes_left,
    reopen,
    restrict_ensemble,
)
from formalxai.trees.budget_tables import Choices, Forest, leaf_below
from formalxai.trees.lagrangian_bound import (
    Multipliers,
    fix_by_reduced_costs,
    key_of,
    lagrangian_bound,
    new_multipliers,
)

BEFORE, AFFORDED = 0, 1
_WORK_BETWEEN_PAUSES = 400_000
SLICE_MICROSECONDS = 4_000  # about what that takes
_SAVED_MULTIPLIERS = 1 << 20
_LEAST_SHARE, _ONE_SIDED = 0.1, 0.01  # so that a cut has some score without wavering, or with λ on one side alone
_FIRST_STEPS, _STEPS = 100, 30  # of the relaxation: from multipliers of 0, and from those of the box before


@record
class Forks(NamedTuple):
    """By depth, the splits whose second side is still to search, and what is needed to come back to them."""

    node: Ints
    left: Flags  # whether that side is the left one
    mark: Ints  # the length of the box's trail
    saved_at: Ints  # where its multipliers start in `saved_keys` and `saved_of_side`
    saved_keys: Ints
    saved_of_side: Floats
    saved_of_constraint: FloatMatrix
    depth: Ints  # one number
    surplus: Floats  # one number: by how much the box in hand may exceed the goals, or NaN if it has no bound yet
    marks: Ints  # the length of its trail BEFORE, and once only the cells that can be AFFORDED were left
    hint: Ints  # by feature, the cell that the last relaxation chose
    upper: Floats  # by goal, scratch space for the sums of a point's leaves
    lower: Floats


def new_forks(choices: Choices, multipliers: Multipliers) -> Forks:
    deepest = len(choices.value) + 1  # each fork closes a cell
    return Forks(
        node=np.empty(deepest, np.int64),
        left=np.empty(deepest, bool),
        mark=np.empty(deepest, np.int64),
        saved_at=np.zeros(deepest + 1, np.int64),
        saved_keys=np.empty(_SAVED_MULTIPLIERS, np.int64),
        saved_of_side=np.empty(_SAVED_MULTIPLIERS),
        saved_of_constraint=np.empty((deepest, len(multipliers.of_constraint))),
        depth=np.zeros(1, np.int64),
        surplus=np.full(1, np.nan),
        marks=np.zeros(2, np.int64),
        hint=np.full(len(choices.special), -1),
        upper=np.empty(len(multipliers.of_constraint)),
        lower=np.empty(len(multipliers.of_constraint)),
    )


class LagrangianSearch:
    """It holds scratch space, and so belongs to one query. A close call stands for all with its margins of `goal`."""

    def __init__(self, forest: Forest, choices: Choices, goal: Goal | None = None) -> None:
        self.forest, self.choices, self._goal = forest, choices, goal
        self.box, self.restricted = new_box(forest, choices), new_restricted_ensemble(forest, choices)
        self.multipliers = new_multipliers(forest, choices)
        self.forks = new_forks(choices, self.multipliers)

    def run(
        self, limits: Callable[[], Array], deadline: Deadline, listener: Callable[[], None] | None = None
    ) -> Search:
        """Yield cells. The limits may fall on the way. A `listener` is called after every single box."""
        state = self.forest, self.choices, self.box, self.restricted, self.multipliers, self.forks
        status, most_work = NONE, 1 if listener else _WORK_BETWEEN_PAUSES
        while (status := search_within(*state, limits(), status == CLOSE, most_work)) != NONE:
            if status == FOUND:
                yield Found(self.box.cheapest.astype(np.int32))
            elif status == CLOSE:
                yield CloseCall(self.box.cheapest[None].astype(np.int32), self._goal)
            elif listener:
                listener()
                yield None
            else:
                deadline.spend(SLICE_MICROSECONDS)
                yield None


@compiled
def search_within(
    forest: Forest,
    choices: Choices,
    box: Box,
    restricted: RestrictedEnsemble,
    multipliers: Multipliers,
    forks: Forks,
    limits: Floats,
    spurious: bool,
    most_work: int,
) -> int:
    """Go on with the search. Each turn moves to the next box, by the bound of the last, and then bounds that one.

    FOUND and CLOSE leave a point in `box.cheapest`. After FOUND, lower the limit below its total. A CLOSE one is within
    the library's rounding: if the library rejects it, resume with `spurious`.
    """
    work = 0
    while work < most_work:
        if forks.surplus[0] >= 0:
            node, left_first = _choose(forest, restricted, multipliers)
            _push(box, restricted, multipliers, forks, node, not left_first)
            close_other_side(forest, choices, box, node, left_first)
        elif forks.surplus[0] < 0:
            if forks.depth[0] == 0:
                return NONE
            _pop(forest, choices, box, multipliers, forks)

        work += 2 * len(choices.value) + 10 * len(forest.roots)
        forks.surplus[0], forks.marks[BEFORE], surplus = np.nan, box.length[0], -np.inf
        if afford(choices, box, limits):
            forks.marks[AFFORDED] = box.length[0]
            status = _judge(forest, choices, box.cheapest, forks)
            if status == FOUND or (status == CLOSE and not spurious):
                return status
            if restrict_ensemble(forest, choices, box, restricted) and restricted.counts[SPLITS] > 0:
                list_options(forest, choices, box, restricted)
                steps = 0 if forest.is_plain else _STEPS if forks.hint[0] >= 0 else _FIRST_STEPS
                work += steps * (restricted.counts[SPLITS] + restricted.counts[OPTIONS])
                surplus = lagrangian_bound(forest, box, restricted, multipliers, steps)
        if surplus >= 0:
            fix_by_reduced_costs(forest, choices, box, restricted, multipliers, surplus)
            for j, option in enumerate(multipliers.chosen):
                forks.hint[j] = restricted.option_cell[option]
        forks.surplus[0], spurious = surplus, False
    return PAUSED


@inner
def _judge(forest: Forest, choices: Choices, chosen: Array, forks: Forks) -> int:
    """Whether a point completes the route: FOUND, CLOSE or NONE."""
    goals = len(forest.low)
    for goal in range(goals):
        forks.upper[goal] = forks.lower[goal] = 0.0
    for root in forest.roots:
        leaf = leaf_below(forest, choices.special, root, chosen)
        for goal in range(goals):
            forks.upper[goal] += forest.upper[leaf, goal]
            forks.lower[goal] += forest.lower[leaf, goal]
    status = FOUND
    for goal in range(goals):
        if forks.upper[goal] < forest.low[goal]:
            return NONE
        if forks.lower[goal] < forest.high[goal]:
            status = CLOSE
    return status


@inner
def _choose(forest: Forest, restricted: RestrictedEnsemble, multipliers: Multipliers) -> tuple[int, bool]:
    """The branching node, and whether the relaxation leans to its left.

    Each half of a cut takes from the trees the sides that lie in the other half. The best cut is one at which the
    relaxation wavers, and at which both halves take sides of much λ.
    """
    share, lefts_up_to, rights_from = multipliers.share, multipliers.at_stake[0], multipliers.at_stake[1]
    for option in range(restricted.counts[OPTIONS]):
        lefts_up_to[option] = rights_from[option] = 1e-9 * forest.span
    for test in range(restricted.counts[TESTS]):
        lefts_up_to[_place(restricted, test)] += multipliers.of_side[2 * test]
        rights_from[_place(restricted, test)] += multipliers.of_side[2 * test + 1]
    for j in range(len(multipliers.chosen)):
        first, special = restricted.option_start[j], restricted.option_special[j]
        for option in range(first + 1, special):
            share[option] += share[option - 1]
            lefts_up_to[option] += lefts_up_to[option - 1]
            rights_from[first + special - 1 - option] += rights_from[first + special - option]
    best, best_score, left_first = 0, -1.0, True
    for test in range(restricted.counts[TESTS]):
        j, cut = restricted.test_feature[test], restricted.test_cut[test]
        first, special = restricted.option_start[j], restricted.option_special[j]
        left = share[cut - 1] if cut > first else 0.0
        right = (share[special - 1] if special > first else 0.0) - left
        for option in range(special, restricted.option_start[j + 1]):
            if option_goes_left(forest, restricted, test, option):
                left += share[option]
            else:
                right += share[option]
        of_lefts, of_rights = lefts_up_to[_place(restricted, test)], rights_from[_place(restricted, test)]
        at_stake = np.sqrt((of_lefts + _ONE_SIDED * of_rights) * (of_rights + _ONE_SIDED * of_lefts))
        score = (left + _LEAST_SHARE) * (right + _LEAST_SHARE) * at_stake
        if score > best_score:
            best, best_score, left_first = test, score, left > right
    return restricted.test_node[best], left_first


@inline
def _place(restricted: RestrictedEnsemble, test: int) -> Any:
    """An option of a test's feature, which all the tests with its cut have in common."""
    return min(restricted.test_cut[test], restricted.option_start[restricted.test_feature[test] + 1] - 1)


@inner
def _push(
    box: Box, restricted: RestrictedEnsemble, multipliers: Multipliers, forks: Forks, node: int, left: bool
) -> None:
    """Multipliers are saved only while there is room: any will do, and these are merely a good start."""
    depth = forks.depth[0]
    forks.node[depth], forks.left[depth], forks.mark[depth] = node, left, box.length[0]
    at = forks.saved_at[depth]
    for side in range(min(2 * restricted.counts[TESTS], len(forks.saved_keys) - at)):
        forks.saved_keys[at], forks.saved_of_side[at] = key_of(restricted, side), multipliers.of_side[side]
        at += 1
    for k, multiplier in enumerate(multipliers.of_constraint):
        forks.saved_of_constraint[depth, k] = multiplier
    forks.saved_at[depth + 1], forks.depth[0] = at, depth + 1


@inner
def _pop(forest: Forest, choices: Choices, box: Box, multipliers: Multipliers, forks: Forks) -> None:
    depth = forks.depth[0] = forks.depth[0] - 1
    reopen(box, forks.mark[depth])
    for at in range(forks.saved_at[depth], forks.saved_at[depth + 1]):
        multipliers.kept[forks.saved_keys[at]] = forks.saved_of_side[at]
    for k in range(len(multipliers.of_constraint)):
        multipliers.of_constraint[k] = forks.saved_of_constraint[depth, k]
    close_other_side(forest, choices, box, forks.node[depth], forks.left[depth])
