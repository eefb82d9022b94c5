"""The Lagrangian bound: an upper bound on a sum of trees over a box and within a budget, by Lagrangian decomposition.

The hard part of max_x Σ_t tree_t(x) is that all trees must see the same x. So let each tree take a path of its own, and
each feature a value of its own, and give each tree t a multiplier λ_ts ≥ 0 for each *side* s, left or right, of each of
its own tests. With price(value) as what a feature's move to that value takes from the budget,

    L(λ, μ) =  Σ_t max_path  (leaf − Σ_{s on the path} λ_ts)
             + Σ_j max_value (Σ_{t, s that the value takes} λ_ts − μ · price(value))  +  μ · budget

At a real point within the budget, each side on a tree's path is taken by that point's value too. So the λ terms add up
to at least 0, as do the μ terms, and L(λ, μ) is at least the sum of the trees there, for all λ, μ ≥ 0. If L is below
the goal, the box is empty. See Guignard and Kim, "Lagrangean decomposition" (1987, doi:10.1007/BF02592954).

Subgradient steps lower L: they raise λ_ts where tree t takes side s and the feature does not, and lower it in the
reverse case. Any bound on the way is true, so the steps may stop at any time.

In the code, λ is `of_side`. `of_constraint` has one μ for the price and one for the number of changes, and then weights
that sum to 1, with which several goals are added into one. The *surplus* is L less the goal. `budget_box.py` defines
edges, tests and options.
"""

from typing import Any, NamedTuple

import numpy as np

from formalxai.models.rounding import slack_of_relaxation
from formalxai.runtime.arrays import Array, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import inline, inner
from formalxai.runtime.instructions import ONE
from formalxai.runtime.records import record
from formalxai.trees.budget_box import (
    CLOSED,
    OPTIONS,
    SPLIT,
    SPLITS,
    TESTS,
    Box,
    RestrictedEnsemble,
    close,
    option_goes_left,
)
from formalxai.trees.budget_tables import CHANGES, PRICE, Choices, Forest

WEIGHTS = 2  # in `of_constraint`, after the μ of the price and of the changes, come the goals' weights

# These bear on the speed alone. Polyak's steps diverge from a length of 2 on.
_MOMENTUM, _MEMORY = 0.7, 0.9  # how much is kept, at each step, of the direction and of the options' shares
_FIRST_LENGTH, _SHORTENING, _PATIENCE = 1.4, 0.7, 5  # steps shorten when so many in a row have not helped
_OVERSHOOT = 0.001  # a step aims this share of the forest's span below 0
_LIMIT_PACE, _WEIGHT_PACE = 2.0, 20.0  # how fast μ and the weights move, beside λ

_NO_ROOM = 1e-150  # μ grows as its room shrinks, and must not overflow where a move is a single float's step


@record
class Multipliers(NamedTuple):
    """The multipliers, and what the trees and the features choose under them."""

    kept: Floats  # by `key_of` a side, the multiplier from which the next box starts
    of_side: Floats  # by side: twice the test's number for its left, and one more for its right
    of_constraint: Floats
    best_of_side: Floats
    best_of_constraint: Floats
    side_step: Floats
    constraint_step: Floats
    worth: Floats  # by edge: the best that a tree can get beyond it
    loss: Floats  # by edge: what a tree loses at least by taking it
    is_taken: Floats  # by side, 1 on a tree's best path
    shortfall: Floats  # by goal, what the leaves of those paths lack
    feature_term: Floats  # by option, with one more for the end
    chosen: Ints  # by feature, its best option
    share: Floats  # by option, how often it was the best of late
    at_stake: FloatMatrix  # (left or right, options): scratch space for choosing a cut
    rounding: float  # the error of the bound, as a share of the size of its sums


def new_multipliers(forest: Forest, choices: Choices) -> Multipliers:
    nodes, cells, goals = len(forest.cut), len(choices.value), len(forest.low)
    of_constraint = np.append(np.zeros(WEIGHTS), np.full(goals, 1 / goals))
    return Multipliers(
        kept=np.zeros(2 * nodes),
        of_side=np.empty(nodes),
        of_constraint=of_constraint,
        best_of_side=np.empty(nodes),
        best_of_constraint=of_constraint.copy(),
        side_step=np.empty(nodes),
        constraint_step=of_constraint.copy(),
        worth=np.empty(nodes),
        loss=np.empty(nodes),
        is_taken=np.empty(nodes),
        shortfall=np.empty(goals),
        feature_term=np.empty(cells + 1),
        chosen=np.empty(len(choices.special), np.int64),
        share=np.empty(cells),
        at_stake=np.empty((2, cells)),
        rounding=slack_of_relaxation(nodes + cells + goals),
    )


@inline
def key_of(restricted: RestrictedEnsemble, side: int) -> Any:
    return 2 * restricted.test_node[side >> 1] + (side & 1)


@inner
def lagrangian_bound(
    forest: Forest, box: Box, restricted: RestrictedEnsemble, multipliers: Multipliers, steps: int
) -> float:
    """By how much the goals can be exceeded at most, under the best multipliers found. Below 0, the box is empty."""
    trees, sides = len(forest.roots), 2 * restricted.counts[TESTS]
    _clear(multipliers.of_side, sides)
    _clear(multipliers.side_step, sides)
    _clear(multipliers.constraint_step, len(multipliers.of_constraint))
    _clear(multipliers.share, restricted.counts[OPTIONS])
    for edge in range(2 * restricted.counts[SPLITS]):
        if restricted.edge_leaf[trees + edge] != CLOSED:
            side = 2 * restricted.split_test[edge >> 1] + (edge & 1)
            multipliers.of_side[side] = multipliers.kept[key_of(restricted, side)]
    best, length, stale = np.inf, _FIRST_LENGTH, 0
    for step in range(steps + 1):
        if step == steps > 0:
            _copy(multipliers.best_of_side, multipliers.of_side, sides)
            _copy(multipliers.best_of_constraint, multipliers.of_constraint, len(multipliers.of_constraint))
        if step == 0 or len(forest.low) > 1:
            _weigh_leaves(forest, restricted, multipliers)
        surplus = _evaluate(forest, box, restricted, multipliers)
        if surplus < 0 or step == steps:
            break
        stale += 1
        if surplus < best:
            best, stale = surplus, 0
            _copy(multipliers.of_side, multipliers.best_of_side, sides)
            _copy(multipliers.of_constraint, multipliers.best_of_constraint, len(multipliers.of_constraint))
        if stale == _PATIENCE:
            length, stale = length * _SHORTENING, 0
        _step(forest, box, restricted, multipliers, length * (surplus + _OVERSHOOT * forest.span))
    for side in range(sides):
        multipliers.kept[key_of(restricted, side)] = multipliers.of_side[side]
    return surplus


@inner
def _weigh_leaves(forest: Forest, restricted: RestrictedEnsemble, multipliers: Multipliers) -> None:
    """A leaf is worth the weighted sum of what it adds to each goal."""
    for edge in range(len(forest.roots) + 2 * restricted.counts[SPLITS]):
        leaf, worth = restricted.edge_leaf[edge], -np.inf
        if leaf >= 0:
            worth = 0.0
            for goal in range(len(forest.low)):
                worth += multipliers.of_constraint[WEIGHTS + goal] * forest.upper[leaf, goal]
        multipliers.worth[edge] = worth


@inner
def _evaluate(forest: Forest, box: Box, restricted: RestrictedEnsemble, multipliers: Multipliers) -> float:
    """Let each tree and each feature choose. Return the bound less the goals, with room for our own rounding."""
    of_side, worth, feature_term = multipliers.of_side, multipliers.worth, multipliers.feature_term
    trees = len(forest.roots)
    for split in range(restricted.counts[SPLITS] - 1, -1, -1):
        edge, side = np.uint64(trees + 2 * split), np.uint64(2 * restricted.split_test[split])
        left, right = worth[edge] - of_side[side], worth[edge + ONE] - of_side[side + ONE]
        worth[np.uint64(restricted.split_edge[split])] = max(left, right)

    _clear(feature_term, restricted.counts[OPTIONS] + 1)
    size = 0.0
    for test in range(restricted.counts[TESTS]):
        left, right, j = of_side[2 * test], of_side[2 * test + 1], restricted.test_feature[test]
        first, cut, special = restricted.option_start[j], restricted.test_cut[test], restricted.option_special[j]
        size += left + right
        if first < special:  # an ordered option's term is held as the difference from the one before
            feature_term[np.uint64(first)] += left
            if cut < special:
                feature_term[np.uint64(cut)] += right - left
        for option in range(special, restricted.option_start[j + 1]):
            feature_term[option] += left if option_goes_left(forest, restricted, test, option) else right

    for_price, for_changes, spends = (
        multipliers.of_constraint[PRICE],
        multipliers.of_constraint[CHANGES],
        restricted.option_spends,
    )
    bound = room_term = for_price * box.room[PRICE] + for_changes * box.room[CHANGES]
    for j in range(len(multipliers.chosen)):
        running, most, best = 0.0, -np.inf, 0
        for option in range(restricted.option_start[j], restricted.option_start[j + 1]):
            running = feature_term[option] + (running if option < restricted.option_special[j] else 0.0)
            feature_term[option] = running - for_price * spends[PRICE, option] - for_changes * spends[CHANGES, option]
            if feature_term[option] > most:
                most, best = feature_term[option], option
        multipliers.chosen[j] = best
        bound += most
    for tree in range(trees):
        bound += worth[tree]
    for goal in range(len(forest.low)):
        bound -= multipliers.of_constraint[WEIGHTS + goal] * forest.low[goal]
    return float(bound + multipliers.rounding * (forest.size + size + room_term))


@inner
def _step(forest: Forest, box: Box, restricted: RestrictedEnsemble, multipliers: Multipliers, drop: float) -> None:
    """Move against an average of the subgradients, as far as would lower the bound by `drop` (Polyak's step)."""
    of_side, of_constraint, square, weight_pace = (
        multipliers.of_side,
        multipliers.of_constraint,
        1e-9,
        _WEIGHT_PACE / forest.span,
    )
    side_step, constraint_step, is_taken = multipliers.side_step, multipliers.constraint_step, multipliers.is_taken
    _follow_paths(forest, restricted, multipliers)
    for test in range(restricted.counts[TESTS]):
        option = multipliers.chosen[np.uint64(restricted.test_feature[test])]
        goes_left = 1.0 * option_goes_left(forest, restricted, test, option)
        square += _aim(side_step, of_side, 2 * test, is_taken[2 * test] - goes_left)
        square += _aim(side_step, of_side, 2 * test + 1, is_taken[2 * test + 1] - (1.0 - goes_left))
    for limit in range(WEIGHTS):
        spent = 0.0
        for option in multipliers.chosen:
            spent += restricted.option_spends[limit, option]
        excess = spent / box.room[limit] - 1 if box.room[limit] > _NO_ROOM else 0.0
        square += _aim(constraint_step, of_constraint, limit, _LIMIT_PACE * excess)
    mean = total = 0.0
    for goal, shortfall in enumerate(multipliers.shortfall):
        mean += of_constraint[WEIGHTS + goal] * shortfall
    for goal, shortfall in enumerate(multipliers.shortfall):
        square += _aim(constraint_step, of_constraint, WEIGHTS + goal, weight_pace * (shortfall - mean))

    length = drop / square
    for side in range(2 * restricted.counts[TESTS]):
        of_side[side] = max(0.0, of_side[side] + length * side_step[side])
    for limit in range(WEIGHTS):
        if box.room[limit] > _NO_ROOM:
            of_constraint[limit] = max(
                0.0, of_constraint[limit] + length * constraint_step[limit] * _LIMIT_PACE / box.room[limit]
            )
    for k in range(WEIGHTS, len(of_constraint)):
        of_constraint[k] = max(0.0, of_constraint[k] + length * constraint_step[k] * weight_pace)
        total += of_constraint[k]
    for k in range(WEIGHTS, len(of_constraint)):
        of_constraint[k] = of_constraint[k] / total if total > 0 else 1 / len(forest.low)
    for option in range(restricted.counts[OPTIONS]):
        multipliers.share[option] *= _MEMORY
    for option in multipliers.chosen:
        multipliers.share[option] += 1 - _MEMORY


@inner
def _follow_paths(forest: Forest, restricted: RestrictedEnsemble, multipliers: Multipliers) -> None:
    """Mark the sides on each tree's best path, and add up the leaves."""
    trees, of_side, worth = len(forest.roots), multipliers.of_side, multipliers.worth
    _clear(multipliers.is_taken, 2 * restricted.counts[TESTS])
    _copy(forest.low, multipliers.shortfall, len(forest.low))
    for tree in range(trees):
        edge = tree
        while restricted.edge_leaf[edge] == SPLIT:
            left, side = trees + 2 * restricted.edge_split[edge], 2 * restricted.split_test[restricted.edge_split[edge]]
            is_right = worth[left + 1] - of_side[side + 1] > worth[left] - of_side[side]
            multipliers.is_taken[side + is_right], edge = 1.0, left + is_right
        for goal in range(len(forest.low)):
            multipliers.shortfall[goal] -= forest.upper[restricted.edge_leaf[edge], goal]


@inline
def _aim(steps: Array, multipliers: Array, k: int, excess: float) -> Any:
    """Add to one entry of the direction, and return its square. A multiplier of 0 can fall no further."""
    step = _MOMENTUM * steps[k] + excess
    steps[k] = step if multipliers[k] > 0 else max(step, 0.0)
    return steps[k] * steps[k]


@inner
def fix_by_reduced_costs(
    forest: Forest, choices: Choices, box: Box, restricted: RestrictedEnsemble, multipliers: Multipliers, surplus: float
) -> None:
    """Close each cell and each edge that would take more than `surplus` off the bound."""
    terms, worth = multipliers.feature_term, multipliers.worth
    for j, best in enumerate(multipliers.chosen):
        for cell in range(choices.start[j], choices.start[j + 1]):
            if box.is_open[cell] and terms[best] - terms[restricted.option_of[cell]] > surplus:
                close(box, cell)
    if not forest.closes_edges:
        return
    trees, loss = len(restricted.best_leaves), multipliers.loss
    _clear(loss, trees)
    for k in range(2 * restricted.counts[SPLITS]):
        edge, parent, side = trees + k, restricted.split_edge[k >> 1], 2 * restricted.split_test[k >> 1] + (k & 1)
        loss[edge] = np.inf
        if loss[parent] <= surplus:
            loss[edge] = loss[parent] + worth[parent] - (worth[edge] - multipliers.of_side[side])
            if loss[edge] > surplus:
                close(box, len(choices.value) + restricted.edge_node[edge])


@inline
def _copy(source: Array, target: Array, count: int) -> None:
    for k in range(count):
        target[k] = source[k]


@inline
def _clear(array: Array, count: int) -> None:
    for k in range(count):
        array[k] = 0.0
