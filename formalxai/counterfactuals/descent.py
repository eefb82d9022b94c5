"""Depth-first branch and bound for a point within the limits. It pauses and resumes, so Python keeps the clock."""

from typing import NamedTuple

import numpy as np

from formalxai.core.schema import Array
from formalxai.counterfactuals.boxes import (
    OPTIONS,
    SPLITS,
    TRAIL,
    Box,
    Remnant,
    afford,
    keep_side,
    list_options,
    prune_forest,
    reopen,
    special_goes_left,
)
from formalxai.counterfactuals.choices import Choices, Forest, leaf_below
from formalxai.counterfactuals.kernels import inner, outer
from formalxai.counterfactuals.tolls import Tolls, close_losers, relax

NONE, FOUND, CLOSE, PAUSED = range(4)
_WORK_BETWEEN_PAUSES = 400_000
_SAVED_TOLLS = 1 << 20


class Fork(NamedTuple):
    """By depth, the splits whose second side is still to search, and what is needed to come back to them."""

    node: Array
    left: Array  # whether that side is the left one
    mark: Array  # the length of the box's trail
    saved_at: Array  # where its tolls start in `saved_nodes` and `saved_tolls`
    saved_nodes: Array
    saved_tolls: Array
    saved_rates: Array
    depth: Array  # one number
    hint: Array  # by feature, the cell that the last relaxation chose
    gaps: Array
    stats: Array


def new_forks(choices: Choices, tolls: Tolls) -> Fork:
    deepest = len(choices.value) + 1  # each fork closes a cell
    return Fork(
        node=np.empty(deepest, np.int64),
        left=np.empty(deepest, bool),
        mark=np.empty(deepest, np.int64),
        saved_at=np.zeros(deepest + 1, np.int64),
        saved_nodes=np.empty(_SAVED_TOLLS, np.int64),
        saved_tolls=np.empty(_SAVED_TOLLS),
        saved_rates=np.empty((deepest, len(tolls.rates))),
        depth=np.zeros(1, np.int64),
        hint=np.full(len(choices.special), -1),
        gaps=np.empty((2, len(tolls.rates))),
        stats=np.zeros(4),
    )


@outer
def descend(
    forest: Forest,
    choices: Choices,
    box: Box,
    remnant: Remnant,
    tolls: Tolls,
    forks: Fork,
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
        split = -1
        if afford(choices, box, limits):
            status = _judge(forest, choices, box.cheapest, forks.gaps)
            if status == FOUND or (status == CLOSE and not spurious):
                return status
            if prune_forest(forest, choices, box, remnant) and box.counts[SPLITS] > 0:
                list_options(forest, choices, box, remnant)
                steps = int(tolls.tune[0] if forks.hint[0] >= 0 else tolls.tune[8])
                work += steps * (box.counts[SPLITS] + box.counts[OPTIONS])
                spare = relax(forest, box, remnant, tolls, steps)
                forks.stats[0] += 1
                forks.stats[1] += box.counts[SPLITS]
                forks.stats[2] += box.counts[OPTIONS]
                if spare >= 0:
                    close_losers(choices, box, remnant, tolls, spare)
                    for j, option in enumerate(tolls.chosen):
                        forks.hint[j] = remnant.option_cell[option]
                    split, left_first = _choose(forest, box, remnant, tolls)
                    _push(box, remnant, tolls, forks, remnant.split_node[split], not left_first)
                    keep_side(forest, choices, box, remnant.split_node[split], left_first)
        spurious = False
        if split < 0:
            if forks.depth[0] == 0:
                return NONE
            _pop(forest, choices, box, tolls, forks)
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
def _choose(forest: Forest, box: Box, remnant: Remnant, tolls: Tolls) -> tuple[int, bool]:
    """The split on whose test the relaxation wavers most, by the tolls at stake, and whether it leans to the left."""
    trees, share, stake = len(remnant.best_leaves), tolls.share, tolls.income
    for j in range(len(tolls.chosen)):
        for option in range(remnant.option_start[j] + 1, remnant.option_special[j]):
            share[option] += share[option - 1]
    for option in range(box.counts[OPTIONS] + 1):
        stake[option] = 0.0
    mode = tolls.tune[6]
    for split in range(box.counts[SPLITS]):
        edge = trees + 2 * split
        stake[remnant.split_cut[split]] += tolls.toll[edge] + tolls.toll[edge + 1]
    best, best_score, left_first = 0, -1.0, True
    for split in range(box.counts[SPLITS]):
        j, cut = remnant.split_feature[split], remnant.split_cut[split]
        first, special = remnant.option_start[j], remnant.option_special[j]
        left = share[cut - 1] if cut > first else 0.0
        right = (share[special - 1] if special > first else 0.0) - left
        for option in range(special, remnant.option_start[j + 1]):
            if special_goes_left(forest, remnant, split, option):
                left += share[option]
            else:
                right += share[option]
        edge = trees + 2 * split
        price = remnant.edge_extra[edge, 0] + remnant.edge_extra[edge + 1, 0]
        score = (left + 0.01) * (right + 0.01)
        if mode == 0:
            score *= stake[cut] + 1e-9
        elif mode == 1:
            score *= price + 1e-9
        elif mode == 2:
            score *= stake[cut] + tolls.tune[11] * price * tolls.rates[0] + 1e-9
        elif mode == 3:
            score *= (stake[cut] + 1e-9) * (price + 1e-9) ** tolls.tune[11]
        elif mode == 4:
            score = score ** tolls.tune[11] * (stake[cut] + 1e-9)
        if score > best_score:
            best, best_score, left_first = split, score, left > right
    return best, left_first


@inner
def _push(box: Box, remnant: Remnant, tolls: Tolls, forks: Fork, node: int, left: bool) -> None:
    """Tolls are saved only while there is room: any will do, and these are merely a good start."""
    depth, trees = forks.depth[0], len(remnant.best_leaves)
    forks.node[depth], forks.left[depth], forks.mark[depth] = node, left, box.counts[TRAIL]
    at = forks.saved_at[depth]
    for edge in range(trees, trees + min(2 * box.counts[SPLITS], len(forks.saved_nodes) - at)):
        forks.saved_nodes[at], forks.saved_tolls[at] = remnant.edge_node[edge], tolls.toll[edge]
        at += 1
    for k, rate in enumerate(tolls.rates):
        forks.saved_rates[depth, k] = rate
    forks.saved_at[depth + 1], forks.depth[0] = at, depth + 1


@inner
def _pop(forest: Forest, choices: Choices, box: Box, tolls: Tolls, forks: Fork) -> None:
    depth = forks.depth[0] = forks.depth[0] - 1
    reopen(box, forks.mark[depth])
    for at in range(forks.saved_at[depth], forks.saved_at[depth + 1]):
        tolls.by_node[forks.saved_nodes[at]] = forks.saved_tolls[at]
    for k in range(len(tolls.rates)):
        tolls.rates[k] = forks.saved_rates[depth, k]
    keep_side(forest, choices, box, forks.node[depth], forks.left[depth])
