"""The bound of the search for a counterfactual: a Lagrangian relaxation (Fisher, Management Science 27, 1981).

Each tree takes a path of its own, and each feature an option of its own. A tree pays a *toll* for every edge on its
path, and a feature collects the tolls of all the edges that its option passes. The feature also pays, at a *rate*, for
what its option spends, and the unspent room is refunded. At a real point within the limits, the features collect at
least what the trees pay, and the refund covers what the features pay. So whatever the tolls and rates, if none is
negative, the sum of everyone's best choice bounds the gap. Several goals are added up, with *weights*.

Subgradient steps then raise the toll where a tree takes an edge that the feature does not pass, and lower it where
the feature collects and no tree pays. The best bound is that of the linear program of Kantchelian, Tygar and Joseph
(ICML 2016), but any is true, so the steps may stop at any time.
"""

from typing import NamedTuple

import numpy as np

from formalxai.core.compiled import inline
from formalxai.core.schema import Array
from formalxai.counterfactuals.boxes import CLOSED, OPTIONS, SPLITS, Box, Remnant, close, special_goes_left
from formalxai.counterfactuals.choices import CHANGES, PRICE, Choices, Forest
from formalxai.counterfactuals.kernels import inner
from formalxai.models.rounding import slack_of_relaxation

WEIGHTS = 2  # `rates` holds one for the price and one for the changes, and from here on the goals' weights


class Tolls(NamedTuple):
    """The multipliers, and what the trees and the features choose under them."""

    by_node: Array  # the tolls from which the next box starts
    toll: Array  # by edge of the remnant
    rates: Array
    best_toll: Array
    best_rates: Array
    toll_step: Array
    rate_step: Array
    worth: Array  # by edge: the best that a tree can get beyond it
    taken: Array  # by edge, 1 on a tree's best path
    income: Array  # by option, with one more for the end
    chosen: Array  # by feature, its best option
    share: Array  # by option, how often it was the best of late
    traffic: Array  # by edge, how often it was taken of late
    rounding: float  # the error of the bound, as a share of the size of its sums
    tune: Array


TUNE = np.array([30, 0.6, 0.8, 2.0, 0.001, 0.9, 0, 20, 100, 5, 0.7, 0.0, 30_000, 40_000])


def new_tolls(forest: Forest, choices: Choices) -> Tolls:
    edges, cells, goals = len(forest.cut), len(choices.value), len(forest.low)
    rates = np.append(np.zeros(WEIGHTS), np.full(goals, 1 / goals))
    return Tolls(
        by_node=np.zeros(edges),
        toll=np.empty(edges),
        rates=rates,
        best_toll=np.empty(edges),
        best_rates=rates.copy(),
        toll_step=np.empty(edges),
        rate_step=rates.copy(),
        worth=np.empty(edges),
        taken=np.empty(edges),
        income=np.empty(cells + 1),
        chosen=np.empty(len(choices.special), np.int64),
        share=np.empty(cells),
        traffic=np.empty(edges),
        rounding=slack_of_relaxation(edges + cells + goals),
        tune=TUNE,
    )


@inner
def relax(forest: Forest, box: Box, remnant: Remnant, tolls: Tolls, steps: int) -> float:
    """By how much the goals can be exceeded at most, under the best multipliers found. Below 0, the box is empty."""
    trees = len(forest.roots)
    edges = trees + 2 * box.counts[SPLITS]
    for edge in range(edges):
        is_charged = edge >= trees and remnant.edge_leaf[edge] != CLOSED
        tolls.toll[edge] = tolls.by_node[remnant.edge_node[edge]] if is_charged else 0.0
        tolls.toll_step[edge] = tolls.traffic[edge] = 0.0
    for k in range(len(tolls.rates)):
        tolls.rate_step[k] = 0.0
    for option in range(box.counts[OPTIONS]):
        tolls.share[option] = 0.0
    best, length, stale = np.inf, tolls.tune[2], 0
    for step in range(steps):
        if step == 0 or len(forest.low) > 1:
            _weigh_leaves(forest, remnant, tolls, edges)
        spare = _evaluate(forest, box, remnant, tolls)
        stale += 1
        if spare < best:
            best, stale = spare, 0
            _copy(tolls.toll, tolls.best_toll, edges)
            _copy(tolls.rates, tolls.best_rates, len(tolls.rates))
            if spare < 0:
                break
        if stale >= tolls.tune[9] > 0:
            length, stale = length * tolls.tune[10], 0
        _step(forest, box, remnant, tolls, length * (spare + tolls.tune[4] * forest.span))
    _copy(tolls.best_toll, tolls.toll, edges)
    _copy(tolls.best_rates, tolls.rates, len(tolls.rates))
    for edge in range(trees, edges):
        tolls.by_node[remnant.edge_node[edge]] = tolls.toll[edge]
    if best < 0:
        return best
    _weigh_leaves(forest, remnant, tolls, edges)
    return _evaluate(forest, box, remnant, tolls)


@inner
def _weigh_leaves(forest: Forest, remnant: Remnant, tolls: Tolls, edges: int) -> None:
    for edge in range(edges):
        leaf, worth = remnant.edge_leaf[edge], -np.inf
        if leaf >= 0:
            worth = 0.0
            for goal in range(len(forest.low)):
                worth += tolls.rates[WEIGHTS + goal] * forest.upper[leaf, goal]
        tolls.worth[edge] = worth


@inner
def _evaluate(forest: Forest, box: Box, remnant: Remnant, tolls: Tolls) -> float:
    """Let each tree and each feature choose. Return the bound less the goals, with room for our own rounding."""
    trees, toll, worth, income = len(forest.roots), tolls.toll, tolls.worth, tolls.income
    for option in range(box.counts[OPTIONS] + 1):
        income[option] = 0.0
    size = 0.0
    for split in range(box.counts[SPLITS] - 1, -1, -1):
        edge = np.uint64(trees + 2 * split)
        left, right = toll[edge], toll[edge + np.uint64(1)]
        worth[np.uint64(remnant.split_edge[split])] = max(worth[edge] - left, worth[edge + np.uint64(1)] - right)
        size += left + right
        j, cut = np.uint64(remnant.split_feature[split]), remnant.split_cut[split]
        first, special = remnant.option_start[j], remnant.option_special[j]
        if first < special:  # an ordered option's income is held as the difference from the one before
            income[np.uint64(first)] += left
            if cut < special:
                income[np.uint64(cut)] += right - left
        for option in range(special, remnant.option_start[j + np.uint64(1)]):
            income[option] += left if special_goes_left(forest, remnant, split, option) else right

    for_price, for_changes = tolls.rates[PRICE], tolls.rates[CHANGES]
    refund = for_price * box.room[PRICE] + for_changes * box.room[CHANGES]
    bound = refund
    for j in range(len(tolls.chosen)):
        collected, most, best = 0.0, -np.inf, 0
        for option in range(remnant.option_start[j], remnant.option_start[j + 1]):
            collected = income[option] + (collected if option < remnant.option_special[j] else 0.0)
            paid = (
                for_price * remnant.option_spends[PRICE, option] + for_changes * remnant.option_spends[CHANGES, option]
            )
            income[option] = collected - paid
            if collected - paid > most:
                most, best = collected - paid, option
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
    trees, toll, worth, taken, steps = len(forest.roots), tolls.toll, tolls.worth, tolls.taken, tolls.toll_step
    momentum, memory, square = tolls.tune[1], tolls.tune[5], 1e-9
    for tree in range(trees):
        taken[tree] = 1.0
    for split in range(box.counts[SPLITS]):
        left, j = np.uint64(trees + 2 * split), np.uint64(remnant.split_feature[split])
        right, option = left + np.uint64(1), tolls.chosen[j]
        passes_right = 1.0 * (option >= remnant.split_cut[split])
        if option >= remnant.option_special[j]:
            passes_right = 1.0 - special_goes_left(forest, remnant, split, option)
        arrives = taken[np.uint64(remnant.split_edge[split])]
        taken[right] = arrives * (worth[right] - toll[right] > worth[left] - toll[left])
        taken[left] = arrives - taken[right]
        square += _aim(steps, toll, left, taken[left] - (1.0 - passes_right), momentum)
        square += _aim(steps, toll, right, taken[right] - passes_right, momentum)
    for option in range(box.counts[OPTIONS]):
        tolls.share[option] *= memory
    for option in tolls.chosen:
        tolls.share[option] += 1 - memory

    for limit in range(WEIGHTS):
        spent = 0.0
        for option in tolls.chosen:
            spent += remnant.option_spends[limit, option]
        excess = tolls.tune[3] * (spent / box.room[limit] - 1) if box.room[limit] > 0 else -1.0
        square += _aim(tolls.rate_step, tolls.rates, np.uint64(limit), excess, momentum)
    if len(forest.low) > 1:
        square += _aim_weights(forest, remnant, tolls, trees + 2 * box.counts[SPLITS], momentum)

    length = drop / square
    for edge in range(trees + 2 * box.counts[SPLITS]):
        toll[edge] = max(0.0, toll[edge] + length * steps[edge])
        tolls.traffic[edge] = memory * tolls.traffic[edge] + (1 - memory) * taken[edge]
    for limit in range(WEIGHTS):
        if box.room[limit] > 0:
            change = length * tolls.rate_step[limit] * tolls.tune[3] / box.room[limit]
            tolls.rates[limit] = max(0.0, tolls.rates[limit] + change)
    if len(forest.low) > 1:
        total = 0.0
        for k in range(WEIGHTS, len(tolls.rates)):
            tolls.rates[k] = max(1e-12, tolls.rates[k] + length * tolls.rate_step[k] * tolls.tune[7] / forest.span)
            total += tolls.rates[k]
        for k in range(WEIGHTS, len(tolls.rates)):
            tolls.rates[k] /= total


@inline
def _aim(steps: Array, multipliers: Array, k: np.uint64, excess: float, momentum: float) -> float:
    """Add to one entry of the direction, and return its square. A multiplier of 0 can fall no further."""
    step = momentum * steps[k] + excess
    steps[k] = step if multipliers[k] > 1e-12 else max(step, 0.0)
    return float(steps[k] * steps[k])


@inner
def _aim_weights(forest: Forest, remnant: Remnant, tolls: Tolls, edges: int, momentum: float) -> float:
    """Shift weight to the goals that the chosen leaves miss by more than the weighted mean."""
    mean, square = 0.0, 0.0
    for k in range(2):
        for goal in range(len(forest.low)):
            short = forest.low[goal]
            for edge in range(edges):
                if tolls.taken[edge] > 0 and remnant.edge_leaf[edge] >= 0:
                    short -= forest.upper[remnant.edge_leaf[edge], goal]
            if k == 0:
                mean += tolls.rates[WEIGHTS + goal] * short
            else:
                excess = (short - mean) * tolls.tune[7] / forest.span
                square += _aim(tolls.rate_step, tolls.rates, np.uint64(WEIGHTS + goal), excess, momentum)
    return square


@inner
def close_losers(choices: Choices, box: Box, remnant: Remnant, tolls: Tolls, spare: float) -> None:
    """Close each cell and each edge that would take more than `spare` off the bound."""
    for j, best in enumerate(tolls.chosen):
        for cell in range(choices.start[j], choices.start[j + 1]):
            if box.is_open[cell] and tolls.income[best] - tolls.income[remnant.option_of[cell]] > spare:
                close(box, cell)
    trees, loss = len(remnant.best_leaves), tolls.taken
    for tree in range(trees):
        loss[tree] = 0.0
    for edge in range(trees, trees + 2 * box.counts[SPLITS]):
        parent = remnant.split_edge[(edge - trees) >> 1]
        loss[edge] = np.inf
        if loss[parent] <= spare:
            loss[edge] = loss[parent] + tolls.worth[parent] - (tolls.worth[edge] - tolls.toll[edge])
            if loss[edge] > spare:
                close(box, len(choices.value) + remnant.edge_node[edge])


@inline
def _copy(source: Array, target: Array, count: int) -> None:
    for k in range(count):
        target[k] = source[k]
