"""Depth-first branch and bound for a point within the limits. It pauses and resumes, so Python keeps the clock."""

from typing import Any, NamedTuple

import numpy as np

from formalxai.core.compiled import compiled_lean, inline, inner
from formalxai.core.schema import Array
from formalxai.counterfactuals.boxes import Box, afford, keep_side, reopen
from formalxai.counterfactuals.choices import Choices, Forest, leaf_below
from formalxai.counterfactuals.remnants import (
    OPTIONS,
    SPLITS,
    TESTS,
    Remnant,
    list_options,
    option_goes_left,
    prune_forest,
)
from formalxai.counterfactuals.tolls import Tolls, close_losers, key_of, relax

NONE, FOUND, CLOSE, PAUSED = range(4)
_WORK_BETWEEN_PAUSES = 400_000
SLICE_MICROSECONDS = 4_000  # about what that takes
_SAVED_TOLLS = 1 << 20
_FIRST_STEPS, _STEPS = 100, 30  # of the relaxation: from no tolls, and from those of the box before


class Forks(NamedTuple):
    """By depth, the splits whose second side is still to search, and what is needed to come back to them."""

    node: Array
    left: Array  # whether that side is the left one
    mark: Array  # the length of the box's trail
    saved_at: Array  # where its tolls start in `saved_keys` and `saved_tolls`
    saved_keys: Array
    saved_tolls: Array
    saved_rates: Array
    depth: Array  # one number
    hint: Array  # by feature, the cell that the last relaxation chose
    gaps: Array  # (upper or lower, goals): scratch space


def new_forks(choices: Choices, tolls: Tolls) -> Forks:
    deepest = len(choices.value) + 1  # each fork closes a cell
    return Forks(
        node=np.empty(deepest, np.int64),
        left=np.empty(deepest, bool),
        mark=np.empty(deepest, np.int64),
        saved_at=np.zeros(deepest + 1, np.int64),
        saved_keys=np.empty(_SAVED_TOLLS, np.int64),
        saved_tolls=np.empty(_SAVED_TOLLS),
        saved_rates=np.empty((deepest, len(tolls.rates))),
        depth=np.zeros(1, np.int64),
        hint=np.full(len(choices.special), -1),
        gaps=np.empty((2, len(tolls.rates))),
    )


@compiled_lean
def descend(
    forest: Forest,
    choices: Choices,
    box: Box,
    remnant: Remnant,
    tolls: Tolls,
    forks: Forks,
    limits: Array,
    spurious: bool,
) -> int:
    """Go on with the search. The limits may have fallen since the last call.

    FOUND and CLOSE leave a point in `box.cheapest`. After FOUND, lower the limit below its total. A CLOSE one is within
    the library's rounding: if the library rejects it, resume with `spurious`.
    """
    work = 0
    while work < _WORK_BETWEEN_PAUSES:
        work += 2 * len(choices.value) + 10 * len(forest.roots)
        spare = -1.0
        if afford(choices, box, limits):
            status = _judge(forest, choices, box.cheapest, forks.gaps)
            if status == FOUND or (status == CLOSE and not spurious):
                return status
            if prune_forest(forest, choices, box, remnant) and remnant.counts[SPLITS] > 0:
                list_options(forest, choices, box, remnant)
                steps = _STEPS if forks.hint[0] >= 0 else _FIRST_STEPS
                work += steps * (remnant.counts[SPLITS] + remnant.counts[OPTIONS])
                spare = relax(forest, box, remnant, tolls, steps)
        spurious = False
        if spare >= 0:
            close_losers(choices, box, remnant, tolls, spare)
            for j, option in enumerate(tolls.chosen):
                forks.hint[j] = remnant.option_cell[option]
            node, left_first = _choose(forest, remnant, tolls)
            _push(box, remnant, tolls, forks, node, not left_first)
            keep_side(forest, choices, box, node, left_first)
        elif forks.depth[0] > 0:
            _pop(forest, choices, box, tolls, forks)
        else:
            return NONE
    return PAUSED


@inner
def _judge(forest: Forest, choices: Choices, chosen: Array, gaps: Array) -> int:
    """Whether a point completes the route: FOUND, CLOSE or NONE."""
    goals = len(forest.low)
    for goal in range(goals):
        gaps[0, goal] = gaps[1, goal] = 0.0
    for root in forest.roots:
        leaf = leaf_below(forest, choices.special, root, chosen)
        for goal in range(goals):
            gaps[0, goal] += forest.upper[leaf, goal]
            gaps[1, goal] += forest.lower[leaf, goal]
    status = FOUND
    for goal in range(goals):
        if gaps[0, goal] < forest.low[goal]:
            return NONE
        if gaps[1, goal] < forest.high[goal]:
            status = CLOSE
    return status


@inner
def _choose(forest: Forest, remnant: Remnant, tolls: Tolls) -> tuple[int, bool]:
    """The node on whose test the relaxation wavers most, by the tolls at stake, and whether it leans to the left."""
    share, stake = tolls.share, tolls.income
    for j in range(len(tolls.chosen)):
        for option in range(remnant.option_start[j] + 1, remnant.option_special[j]):
            share[option] += share[option - 1]
    for option in range(remnant.counts[OPTIONS]):
        stake[option] = 1e-9 * forest.span
    for test in range(remnant.counts[TESTS]):
        stake[_place(remnant, test)] += tolls.toll[2 * test] + tolls.toll[2 * test + 1]
    best, best_score, left_first = 0, -1.0, True
    for test in range(remnant.counts[TESTS]):
        j, cut = remnant.test_feature[test], remnant.test_cut[test]
        first, special = remnant.option_start[j], remnant.option_special[j]
        left = share[cut - 1] if cut > first else 0.0
        right = (share[special - 1] if special > first else 0.0) - left
        for option in range(special, remnant.option_start[j + 1]):
            if option_goes_left(forest, remnant, test, option):
                left += share[option]
            else:
                right += share[option]
        score = (left + 0.01) * (right + 0.01) * stake[_place(remnant, test)]
        if score > best_score:
            best, best_score, left_first = test, score, left > right
    return remnant.test_node[best], left_first


@inline
def _place(remnant: Remnant, test: int) -> Any:
    """An option of a test's feature, which all the tests with its cut have in common."""
    return min(remnant.test_cut[test], remnant.option_start[remnant.test_feature[test] + 1] - 1)


@inner
def _push(box: Box, remnant: Remnant, tolls: Tolls, forks: Forks, node: int, left: bool) -> None:
    """Tolls are saved only while there is room: any will do, and these are merely a good start."""
    depth = forks.depth[0]
    forks.node[depth], forks.left[depth], forks.mark[depth] = node, left, box.length[0]
    at = forks.saved_at[depth]
    for side in range(min(2 * remnant.counts[TESTS], len(forks.saved_keys) - at)):
        forks.saved_keys[at], forks.saved_tolls[at] = key_of(remnant, side), tolls.toll[side]
        at += 1
    for k, rate in enumerate(tolls.rates):
        forks.saved_rates[depth, k] = rate
    forks.saved_at[depth + 1], forks.depth[0] = at, depth + 1


@inner
def _pop(forest: Forest, choices: Choices, box: Box, tolls: Tolls, forks: Forks) -> None:
    depth = forks.depth[0] = forks.depth[0] - 1
    reopen(box, forks.mark[depth])
    for at in range(forks.saved_at[depth], forks.saved_at[depth + 1]):
        tolls.kept[forks.saved_keys[at]] = forks.saved_tolls[at]
    for k in range(len(tolls.rates)):
        tolls.rates[k] = forks.saved_rates[depth, k]
    keep_side(forest, choices, box, forks.node[depth], forks.left[depth])
