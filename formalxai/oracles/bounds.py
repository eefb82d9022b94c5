"""The bound of the search: how much of the trees' best leaves no single point can have at once.

The plain bound is the sum of each tree's best reachable leaf. If one of those leaves needs a feature above a cut and
another needs it below, one of the two trees loses something, so the lesser loss comes off the bound. A tree's loss is
its largest over all features, not their sum, so each tree keeps account of how much of it has been charged.
"""

from typing import NamedTuple

import numpy as np

from formalxai.core.compiled import bit, inline, inner, trailing_zeros
from formalxai.core.schema import Array
from formalxai.oracles.leaf_masks import FROM, UP_TO, UPPER, LeafMasks

# A *demand* is a best leaf's need for at least some cell (MORE), or for at most some cell (LESS). It is one word, with
# the cell in the high half, negated for MORE so that the most demanding sorts first, and the tree in the low half.
MORE, LESS = 0, 1
_TREE = (1 << 32) - 1


class Ledger(NamedTuple):
    """Scratch space for the bound at one node."""

    best: Array  # by tree, the slot of its best reachable leaf
    open_trees: Array  # the trees that can still reach several leaves
    charged: Array  # by tree
    wanted: Array  # (2, features): the highest first cell, and the lowest last cell, of the best leaves
    counts: Array  # (2, features): how many leaves want more than another allows, and how many less
    demands: Array  # (2, features, trees): those leaves, the most demanding first
    losses: Array  # the same shape: what each tree loses at least if its demand is not met


def new_ledger(trees: int, features: int) -> Ledger:
    return Ledger(
        np.empty(trees, np.uint32),
        np.empty(trees + 1, np.uint32),
        np.empty(trees),
        np.empty((2, features), np.int32),
        np.empty((2, features), np.int32),
        np.empty((2, features, trees), np.int64),
        np.empty((2, features, trees)),
    )


@inline
def best_slot(masks: LeafMasks, tree: int, mask: Array) -> int:
    word = np.int64(masks.first_word[tree])
    while mask[word] == 0:
        word += 1
    return 64 * int(word) + trailing_zeros(mask[word])


@inner
def best_sum(masks: LeafMasks, gaps: Array, mask: Array) -> float:
    total, trees = 0.0, len(masks.first_word) - 1
    if trees == len(mask):
        for tree in range(trees):
            total += gaps[np.uint64(64 * tree + trailing_zeros(mask[tree]))]
    else:
        for tree in range(trees):
            total += gaps[best_slot(masks, tree, mask)]
    return total


@inner
def find_best(masks: LeafMasks, ledger: Ledger, mask: Array) -> tuple[float, int]:
    """Record each tree's best leaf. Return the plain bound, and the number of open trees."""
    total, count, gaps, trees = 0.0, 0, masks.gap[UPPER], len(ledger.best)
    for tree in range(trees):
        if trees == len(mask):
            slot, several = 64 * tree + trailing_zeros(mask[tree]), mask[tree] & (mask[tree] - np.uint64(1)) != 0
        else:
            slot, several = best_slot(masks, tree, mask), True
        total += gaps[np.uint64(slot)]
        ledger.best[tree], ledger.charged[tree], ledger.open_trees[np.uint64(count)] = slot, 0.0, tree
        count += several
    return total, count


@inner
def find_conflicts(masks: LeafMasks, ledger: Ledger, box: Array, n_open: int) -> None:
    """List the demands of the best leaves that clash on a feature whose cells are all ordered."""
    needs, needs_at, floor, ceiling = masks.needs, masks.needs_at, ledger.wanted[0], ledger.wanted[1]
    for feature in range(len(floor)):
        floor[feature], ceiling[feature] = box[0, feature], box[1, feature]
        ledger.counts[MORE, feature] = ledger.counts[LESS, feature] = 0
    for tree in ledger.open_trees[:n_open]:
        slot = ledger.best[tree]
        for k in range(needs_at[slot], needs_at[slot + np.uint32(1)]):
            j = np.uint32(needs[k, 0])
            floor[j], ceiling[j] = max(floor[j], needs[k, 1]), min(ceiling[j], needs[k, 2])
    for tree in ledger.open_trees[:n_open]:
        slot = ledger.best[tree]
        for k in range(needs_at[slot], needs_at[slot + np.uint32(1)]):
            j = np.uint32(needs[k, 0])
            if (needs[k, 1] > ceiling[j]) | (needs[k, 2] < floor[j]) and box[1, j] < masks.special[j]:
                if needs[k, 1] > ceiling[j]:
                    _insert(ledger, MORE, j, -np.int64(needs[k, 1]) << 32 | np.int64(tree))
                if needs[k, 2] < floor[j]:
                    _insert(ledger, LESS, j, np.int64(needs[k, 2]) << 32 | np.int64(tree))


@inline
def _insert(ledger: Ledger, which: int, feature: np.uint32, demand: np.int64) -> None:
    demands, position = ledger.demands[which, feature], np.uint64(ledger.counts[which, feature])
    ledger.counts[which, feature] += 1
    while position > 0 and demands[position - np.uint64(1)] > demand:
        demands[position] = demands[position - np.uint64(1)]
        position -= np.uint64(1)
    demands[position] = demand


@inner
def charge(masks: LeafMasks, ledger: Ledger, mask: Array, feature: int) -> float:
    """Pair a feature's clashing demands, the most extreme first. Return what comes off the bound."""
    for which in range(2):
        for k in range(ledger.counts[which, feature]):
            demand = ledger.demands[which, feature, k]
            tree, cell = demand & _TREE, demand >> 32
            # Without its dropped slots a row reaches too many leaves, which can only understate the loss.
            row = masks.rows[masks.side[UP_TO, -cell - 1, 0] if which == MORE else masks.side[FROM, cell + 1, 0]]
            best = np.int64(ledger.best[tree])
            word = best >> 6
            live = mask[word] & row[word] & ~bit(int(best))
            while live == 0:
                word += 1
                live = mask[word] & row[word]
            ledger.losses[which, feature, k] = (
                masks.gap[UPPER, best] - masks.gap[UPPER, 64 * word + trailing_zeros(live)]
            )
    more, less, charged = ledger.demands[MORE, feature], ledger.demands[LESS, feature], ledger.charged
    total, i, k = 0.0, 0, 0
    while i < ledger.counts[MORE, feature] and k < ledger.counts[LESS, feature] and -(more[i] >> 32) > less[k] >> 32:
        first = ledger.losses[MORE, feature, i] - charged[more[i] & _TREE]
        second = ledger.losses[LESS, feature, k] - charged[less[k] & _TREE]
        amount = max(0.0, min(first, second))
        charged[more[i] & _TREE] += amount
        charged[less[k] & _TREE] += amount
        total += amount
        i, k = (i + 1, k) if first <= second else (i, k + 1)
    return total


@inner
def forced_edge(ledger: Ledger, feature: int, which: int, spare: float) -> int:
    """The first (or last) cell that a feature can take without losing more than `spare`, or -1 if there is no news."""
    lost = 0.0
    for k in range(ledger.counts[which, feature]):
        demand = ledger.demands[which, feature, k]
        lost += max(0.0, ledger.losses[which, feature, k] - ledger.charged[demand & _TREE])
        if lost > spare:
            return int(abs(demand >> 32))
    return -1


@inner
def best_cut(ledger: Ledger, feature: int, nudge: float) -> tuple[int, float, float]:
    """The cut whose two sides lose most, by their product: its last cell on the left, and both losses.

    Each leaf that a side cuts off counts as a loss of `nudge` more.
    """
    more, less = ledger.demands[MORE, feature], ledger.demands[LESS, feature]
    left = right = 1e-9
    i = ledger.counts[MORE, feature]
    for k in range(i):
        left += ledger.losses[MORE, feature, k] + nudge
    cut, best_left, best_right = less[0] >> 32, 0.0, 0.0
    for k in range(ledger.counts[LESS, feature]):
        right += ledger.losses[LESS, feature, k] + nudge
        while -(more[i - 1] >> 32) <= less[k] >> 32:
            i -= 1
            left -= ledger.losses[MORE, feature, i] + nudge
        if left * right > best_left * best_right:
            cut, best_left, best_right = less[k] >> 32, left, right
    return cut, best_left, best_right
