"""The bound of the search for a counterfactual: a Lagrangian relaxation.

Each tree takes a path of its own, and each feature an option of its own. Each *side* of a test has a *toll*. A tree
pays it if its path goes that way, and the test's feature collects it if its option does. The feature also pays, at a
*rate*, for what its option spends, and the room under the limits is refunded. At a real point within the limits, the
features collect at least what the trees pay, since no path meets a test twice, and the refund covers what the features
pay. So whatever the tolls and rates, if none is negative, the sum of everyone's best choice bounds the gap. Several
goals are added up, with *weights*.

Subgradient steps then raise the toll where a tree goes one way and the feature the other, and lower it where the
feature collects and no tree pays. Any bound on the way is true, so the steps may stop at any time.
"""

from typing import Any, NamedTuple

import numpy as np

from formalxai.core.compiled import inline, inner
from formalxai.core.schema import Array
from formalxai.counterfactuals.boxes import Box, close
from formalxai.counterfactuals.choices import CHANGES, PRICE, Choices, Forest
from formalxai.counterfactuals.remnants import CLOSED, OPTIONS, SPLIT, SPLITS, TESTS, Remnant, option_goes_left
from formalxai.models.rounding import slack_of_relaxation

WEIGHTS = 2  # `rates` holds one for the price and one for the changes, and from here on the goals' weights

# These bear on the speed alone, and halving or doubling one changes little.
_MOMENTUM, _MEMORY = 0.6, 0.9  # how much is kept, at each step, of the direction and of the options' shares
_FIRST_LENGTH, _SHORTENING, _PATIENCE = 0.8, 0.7, 5  # steps shorten when so many in a row have not helped
_OVERSHOOT = 0.001  # a step aims this share of the forest's span below 0
_RATE_PACE, _WEIGHT_PACE = 2.0, 20.0  # how fast those move, beside the tolls

_NO_ROOM = 1e-150  # a rate grows as its room shrinks, and must not overflow where a move is a single float's step


class Tolls(NamedTuple):
    """The multipliers, and what the trees and the features choose under them."""

    kept: Array  # by `key_of` a side, the toll from which the next box starts
    toll: Array  # by side: twice the test's number for its left, and one more for its right
    rates: Array
    best_toll: Array
    best_rates: Array
    toll_step: Array
    rate_step: Array
    worth: Array  # by edge: the best that a tree can get beyond it
    loss: Array  # by edge: what a tree loses at least by taking it
    is_taken: Array  # by side, 1 on a tree's best path
    shortfall: Array  # by goal, what the leaves of those paths lack
    income: Array  # by option, with one more for the end
    chosen: Array  # by feature, its best option
    share: Array  # by option, how often it was the best of late
    rounding: float  # the error of the bound, as a share of the size of its sums


def new_tolls(forest: Forest, choices: Choices) -> Tolls:
    nodes, cells, goals = len(forest.cut), len(choices.value), len(forest.low)
    rates = np.append(np.zeros(WEIGHTS), np.full(goals, 1 / goals))
    return Tolls(
        kept=np.zeros(2 * nodes),
        toll=np.empty(nodes),
        rates=rates,
        best_toll=np.empty(nodes),
        best_rates=rates.copy(),
        toll_step=np.empty(nodes),
        rate_step=rates.copy(),
        worth=np.empty(nodes),
        loss=np.empty(nodes),
        is_taken=np.empty(nodes),
        shortfall=np.empty(goals),
        income=np.empty(cells + 1),
        chosen=np.empty(len(choices.special), np.int64),
        share=np.empty(cells),
        rounding=slack_of_relaxation(nodes + cells + goals),
    )


@inline
def key_of(remnant: Remnant, side: int) -> Any:
    return 2 * remnant.test_node[side >> 1] + (side & 1)


@inner
def relax(forest: Forest, box: Box, remnant: Remnant, tolls: Tolls, steps: int) -> float:
    """By how much the goals can be exceeded at most, under the best multipliers found. Below 0, the box is empty."""
    trees, sides = len(forest.roots), 2 * remnant.counts[TESTS]
    _clear(tolls.toll, sides)
    _clear(tolls.toll_step, sides)
    _clear(tolls.rate_step, len(tolls.rates))
    _clear(tolls.share, remnant.counts[OPTIONS])
    for edge in range(2 * remnant.counts[SPLITS]):
        if remnant.edge_leaf[trees + edge] != CLOSED:
            side = 2 * remnant.split_test[edge >> 1] + (edge & 1)
            tolls.toll[side] = tolls.kept[key_of(remnant, side)]
    best, length, stale = np.inf, _FIRST_LENGTH, 0
    for step in range(steps + 1):
        if step == steps:
            _copy(tolls.best_toll, tolls.toll, sides)
            _copy(tolls.best_rates, tolls.rates, len(tolls.rates))
        if step == 0 or len(forest.low) > 1:
            _weigh_leaves(forest, remnant, tolls)
        spare = _evaluate(forest, box, remnant, tolls)
        if spare < 0 or step == steps:
            break
        stale += 1
        if spare < best:
            best, stale = spare, 0
            _copy(tolls.toll, tolls.best_toll, sides)
            _copy(tolls.rates, tolls.best_rates, len(tolls.rates))
        if stale == _PATIENCE:
            length, stale = length * _SHORTENING, 0
        _step(forest, box, remnant, tolls, length * (spare + _OVERSHOOT * forest.span))
    for side in range(sides):
        tolls.kept[key_of(remnant, side)] = tolls.toll[side]
    return spare


@inner
def _weigh_leaves(forest: Forest, remnant: Remnant, tolls: Tolls) -> None:
    for edge in range(len(forest.roots) + 2 * remnant.counts[SPLITS]):
        leaf, worth = remnant.edge_leaf[edge], -np.inf
        if leaf >= 0:
            worth = 0.0
            for goal in range(len(forest.low)):
                worth += tolls.rates[WEIGHTS + goal] * forest.upper[leaf, goal]
        tolls.worth[edge] = worth


@inner
def _evaluate(forest: Forest, box: Box, remnant: Remnant, tolls: Tolls) -> float:
    """Let each tree and each feature choose. Return the bound less the goals, with room for our own rounding."""
    trees, toll, worth, income, one = len(forest.roots), tolls.toll, tolls.worth, tolls.income, np.uint64(1)
    for split in range(remnant.counts[SPLITS] - 1, -1, -1):
        edge, side = np.uint64(trees + 2 * split), np.uint64(2 * remnant.split_test[split])
        worth[np.uint64(remnant.split_edge[split])] = max(
            worth[edge] - toll[side], worth[edge + one] - toll[side + one]
        )

    _clear(income, remnant.counts[OPTIONS] + 1)
    size = 0.0
    for test in range(remnant.counts[TESTS]):
        left, right, j = toll[2 * test], toll[2 * test + 1], remnant.test_feature[test]
        first, cut, special = remnant.option_start[j], remnant.test_cut[test], remnant.option_special[j]
        size += left + right
        if first < special:  # an ordered option's income is held as the difference from the one before
            income[np.uint64(first)] += left
            if cut < special:
                income[np.uint64(cut)] += right - left
        for option in range(special, remnant.option_start[j + 1]):
            income[option] += left if option_goes_left(forest, remnant, test, option) else right

    for_price, for_changes, spends = tolls.rates[PRICE], tolls.rates[CHANGES], remnant.option_spends
    bound = refund = for_price * box.room[PRICE] + for_changes * box.room[CHANGES]
    for j in range(len(tolls.chosen)):
        collected, most, best = 0.0, -np.inf, 0
        for option in range(remnant.option_start[j], remnant.option_start[j + 1]):
            collected = income[option] + (collected if option < remnant.option_special[j] else 0.0)
            income[option] = collected - for_price * spends[PRICE, option] - for_changes * spends[CHANGES, option]
            if income[option] > most:
                most, best = income[option], option
        tolls.chosen[j] = best
        bound += most
    for tree in range(trees):
        bound += worth[tree]
    for goal in range(len(forest.low)):
        bound -= tolls.rates[WEIGHTS + goal] * forest.low[goal]
    return float(bound + tolls.rounding * (forest.size + size + refund))


@inner
def _step(forest: Forest, box: Box, remnant: Remnant, tolls: Tolls, drop: float) -> None:
    """Move against an average of the subgradients, as far as would lower the bound by `drop` (Polyak's step)."""
    toll, rates, square, weight_pace = tolls.toll, tolls.rates, 1e-9, _WEIGHT_PACE / forest.span
    _follow_paths(forest, remnant, tolls)
    for test in range(remnant.counts[TESTS]):
        goes_left = 1.0 * option_goes_left(forest, remnant, test, tolls.chosen[np.uint64(remnant.test_feature[test])])
        square += _aim(tolls.toll_step, toll, 2 * test, tolls.is_taken[2 * test] - goes_left)
        square += _aim(tolls.toll_step, toll, 2 * test + 1, tolls.is_taken[2 * test + 1] - (1.0 - goes_left))
    for limit in range(WEIGHTS):
        spent = 0.0
        for option in tolls.chosen:
            spent += remnant.option_spends[limit, option]
        excess = spent / box.room[limit] - 1 if box.room[limit] > _NO_ROOM else 0.0
        square += _aim(tolls.rate_step, rates, limit, _RATE_PACE * excess)
    mean = total = 0.0
    for goal, shortfall in enumerate(tolls.shortfall):
        mean += rates[WEIGHTS + goal] * shortfall
    for goal, shortfall in enumerate(tolls.shortfall):
        square += _aim(tolls.rate_step, rates, WEIGHTS + goal, weight_pace * (shortfall - mean))

    length = drop / square
    for side in range(2 * remnant.counts[TESTS]):
        toll[side] = max(0.0, toll[side] + length * tolls.toll_step[side])
    for limit in range(WEIGHTS):
        if box.room[limit] > _NO_ROOM:
            rates[limit] = max(0.0, rates[limit] + length * tolls.rate_step[limit] * _RATE_PACE / box.room[limit])
    for k in range(WEIGHTS, len(rates)):
        rates[k] = max(0.0, rates[k] + length * tolls.rate_step[k] * weight_pace)
        total += rates[k]
    for k in range(WEIGHTS, len(rates)):
        rates[k] = rates[k] / total if total > 0 else 1 / len(forest.low)
    for option in range(remnant.counts[OPTIONS]):
        tolls.share[option] *= _MEMORY
    for option in tolls.chosen:
        tolls.share[option] += 1 - _MEMORY


@inner
def _follow_paths(forest: Forest, remnant: Remnant, tolls: Tolls) -> None:
    """Mark the sides on each tree's best path, and add up the leaves."""
    trees, toll, worth = len(forest.roots), tolls.toll, tolls.worth
    _clear(tolls.is_taken, 2 * remnant.counts[TESTS])
    _copy(forest.low, tolls.shortfall, len(forest.low))
    for tree in range(trees):
        edge = tree
        while remnant.edge_leaf[edge] == SPLIT:
            left, side = trees + 2 * remnant.edge_split[edge], 2 * remnant.split_test[remnant.edge_split[edge]]
            is_right = worth[left + 1] - toll[side + 1] > worth[left] - toll[side]
            tolls.is_taken[side + is_right], edge = 1.0, left + is_right
        for goal in range(len(forest.low)):
            tolls.shortfall[goal] -= forest.upper[remnant.edge_leaf[edge], goal]


@inline
def _aim(steps: Array, multipliers: Array, k: int, excess: float) -> Any:
    """Add to one entry of the direction, and return its square. A multiplier of 0 can fall no further."""
    step = _MOMENTUM * steps[k] + excess
    steps[k] = step if multipliers[k] > 0 else max(step, 0.0)
    return steps[k] * steps[k]


@inner
def close_losers(choices: Choices, box: Box, remnant: Remnant, tolls: Tolls, spare: float) -> None:
    """Close each cell and each edge that would take more than `spare` off the bound."""
    for j, best in enumerate(tolls.chosen):
        for cell in range(choices.start[j], choices.start[j + 1]):
            if box.is_open[cell] and tolls.income[best] - tolls.income[remnant.option_of[cell]] > spare:
                close(box, cell)
    trees, loss = len(remnant.best_leaves), tolls.loss
    _clear(loss, trees)
    for k in range(2 * remnant.counts[SPLITS]):
        edge, parent, side = trees + k, remnant.split_edge[k >> 1], 2 * remnant.split_test[k >> 1] + (k & 1)
        loss[edge] = np.inf
        if loss[parent] <= spare:
            loss[edge] = loss[parent] + tolls.worth[parent] - (tolls.worth[edge] - tolls.toll[side])
            if loss[edge] > spare:
                close(box, len(choices.value) + remnant.edge_node[edge])


@inline
def _copy(source: Array, target: Array, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@inline
def _clear(array: Array, count: int) -> None:
    for k in range(count):
        array[k] = 0.0
