"""The conflict bound: how much of the trees' best leaves no single point can have at once, by cost shifting.

The plain bound is the sum of each tree's best reachable leaf, as in Veritas (Devos, Meert and Davis, arXiv:2010.13880).
If the best leaf of tree a needs a feature above a cut and that of tree b needs it below, one of the two must lose:

    max (tree_a + tree_b) ≤ best_a + best_b − min(loss_a, loss_b),

where a tree's loss is how far its best leaf on the other side of the cut falls short. A tree's loss is its largest over
all features, not their sum, so each tree keeps account of how much of it has been shifted into the bound. This is one
greedy pass of cost shifting (Cooper, de Givry and Schiex, "Optimal soft arc consistency"). The amounts that are shifted
are Lagrange multipliers, few of which are above 0.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from formalxai.runtime.arrays import Array, Floats, Int32Matrix, Int32s, Uint32s, Words
from formalxai.runtime.compiling import inline, inner
from formalxai.runtime.instructions import ZERO, bit, signed, trailing_zeros
from formalxai.runtime.records import record
from formalxai.trees.leaf_masks import FROM, UP_TO, LeafMasks

MORE, LESS = 0, 1
FIRST, LAST = 0, 1  # the ends of a range of cells
# A *literal* is a best leaf's need for at least some cell (MORE), or for at most some cell (LESS). Its key has the cell
# in the high half, negated for MORE so that the most extreme sorts first, and the tree in the low half. Its loss is
# what the tree loses at least where it is false. Only a proof reads, and clears, the cost that has been shifted on it.
_LITERAL = np.dtype([("key", np.int64), ("loss", np.float64), ("shifted", np.float64)], align=True)
_BLOCK, _HALF = 8, np.uint64(32)
_TREE = (1 << 32) - 1


@record
class ConflictTable(NamedTuple):
    """Scratch space for the bound at one node."""

    best: Uint32s  # by tree, the slot of its best reachable leaf
    open_trees: Uint32s  # the trees that can still reach several leaves
    shifted: Floats  # by tree, how much of its cost has been shifted
    floor: Int32s  # by feature, the highest first cell of the best leaves
    ceiling: Int32s  # and their lowest last cell
    counts: Int32Matrix  # (2, features): how many leaves want more than another allows, and how many less
    literals: Annotated[Array, _LITERAL, 3]  # (2, features, trees): those leaves, the most extreme first
    entries: Words  # the needs of the best leaves that some cell of the box does not meet


def new_conflict_table(trees: int, features: int) -> ConflictTable:
    return ConflictTable(
        np.empty(trees, np.uint32),
        np.empty(trees + 1, np.uint32),
        np.empty(trees),
        np.empty(features, np.int32),
        np.empty(features, np.int32),
        np.empty((2, features), np.int32),
        np.zeros((2, features, trees), _LITERAL),
        np.empty(trees * features + _BLOCK, np.uint64),
    )


def take_shifts(conflicts: ConflictTable) -> Iterator[tuple[int, int, int, int, float]]:
    """The cost shifts since the last call: the tree, the feature, the cell, which end that is, and the amount."""
    amounts = conflicts.literals["shifted"]
    which, features, _ = places = np.nonzero(amounts)
    keys, taken, amounts[places] = conflicts.literals["key"][places], amounts[places], 0
    columns = keys & _TREE, features, np.abs(keys >> 32), np.where(which == MORE, FIRST, LAST), taken
    return zip(*(column.tolist() for column in columns), strict=True)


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
def find_best(masks: LeafMasks, conflicts: ConflictTable, mask: Array) -> tuple[float, int]:
    """Record each tree's best leaf. Return the plain bound, and the number of open trees."""
    total, count, gaps, trees = 0.0, 0, masks.upper, len(conflicts.best)
    for tree in range(trees):
        if trees == len(mask):
            slot, several = 64 * tree + trailing_zeros(mask[tree]), mask[tree] & (mask[tree] - np.uint64(1)) != 0
        else:
            slot, several = best_slot(masks, tree, mask), True
        total += gaps[np.uint64(slot)]
        conflicts.best[tree], conflicts.shifted[tree], conflicts.open_trees[np.uint64(count)] = slot, 0.0, tree
        count += several
    return total, count


@inner
def find_conflicts(masks: LeafMasks, conflicts: ConflictTable, box: Array, n_open: int) -> None:
    """List the literals of the best leaves that clash on a feature whose cells are all ordered."""
    needs, needs_at, floor, ceiling = masks.needs, masks.needs_at, conflicts.floor, conflicts.ceiling
    for feature in range(len(floor)):
        floor[feature], ceiling[feature] = box[FIRST, feature], box[LAST, feature]
        conflicts.counts[MORE, feature] = conflicts.counts[LESS, feature] = 0
    # None of these loops has a branch that depends on the data: guessing those wrong would take most of the time.
    entries, n_entries = conflicts.entries, ZERO
    for tree in conflicts.open_trees[:n_open]:
        slot = conflicts.best[tree]
        first, count = np.uint64(needs_at[slot]), np.uint64(needs_at[slot + np.uint32(1)] - needs_at[slot])
        for k in range(_BLOCK):
            entries[n_entries + np.uint64(k)] = (first + np.uint64(k)) << _HALF | np.uint64(tree)
        for k in range(_BLOCK, signed(count)):
            entries[n_entries + np.uint64(k)] = (first + np.uint64(k)) << _HALF | np.uint64(tree)
        n_entries += count
    n_unmet = ZERO
    for entry in entries[:n_entries]:
        need = needs[entry >> _HALF]
        j = np.uint32(need["feature"])
        entries[n_unmet] = entry
        n_unmet += np.uint64((need["first"] > box[FIRST, j]) | (need["last"] < box[LAST, j]))
    for entry in entries[:n_unmet]:
        need = needs[entry >> _HALF]
        j = np.uint32(need["feature"])
        floor[j], ceiling[j] = max(floor[j], need["first"]), min(ceiling[j], need["last"])
    for entry in entries[:n_unmet]:
        need, tree = needs[entry >> _HALF], signed(entry) & _TREE
        j = np.uint32(need["feature"])
        is_ordered = box[LAST, j] < masks.special[j]
        conflicts.literals[MORE, j, np.uint32(conflicts.counts[MORE, j])]["key"] = -signed(need["first"]) << 32 | tree
        conflicts.literals[LESS, j, np.uint32(conflicts.counts[LESS, j])]["key"] = signed(need["last"]) << 32 | tree
        conflicts.counts[MORE, j] += (need["first"] > ceiling[j]) & is_ordered
        conflicts.counts[LESS, j] += (need["last"] < floor[j]) & is_ordered


@inline
def _sort(literals: Array, count: int) -> None:
    """An insertion sort that goes all the way down, with no branch."""
    for k in range(1, count):
        key = literals[np.uint64(k)]["key"]
        for position in range(k):
            other = literals[np.uint64(position)]["key"]
            literals[np.uint64(position)]["key"], key = min(key, other), max(key, other)
        literals[np.uint64(k)]["key"] = key


@inner
def shift_costs(masks: LeafMasks, conflicts: ConflictTable, mask: Array, feature: int) -> float:
    """Pair a feature's clashing literals, the most extreme first. Return what comes off the bound."""
    for which in range(2):
        _sort(conflicts.literals[which, feature], conflicts.counts[which, feature])
        for k in range(conflicts.counts[which, feature]):
            literal = conflicts.literals[which, feature, k]["key"]
            tree, cell = literal & _TREE, literal >> 32
            # Without its dropped slots a row reaches too many leaves, which can only understate the loss.
            side = masks.side[UP_TO, -cell - 1] if which == MORE else masks.side[FROM, cell + 1]
            row = masks.rows[side["row"]]
            best = np.int64(conflicts.best[tree])
            word = best >> 6
            live = mask[word] & row[word] & ~bit(int(best))
            while live == 0:
                word += 1
                live = mask[word] & row[word]
            next_best = 64 * word + trailing_zeros(live)
            conflicts.literals[which, feature, k]["loss"] = masks.upper[best] - masks.upper[next_best]
    more, less, shifted = conflicts.literals[MORE, feature], conflicts.literals[LESS, feature], conflicts.shifted
    total, i, k = 0.0, 0, 0
    n_more, n_less = conflicts.counts[MORE, feature], conflicts.counts[LESS, feature]
    while i < n_more and k < n_less and -(more[i]["key"] >> 32) > less[k]["key"] >> 32:
        first = more[i]["loss"] - shifted[more[i]["key"] & _TREE]
        second = less[k]["loss"] - shifted[less[k]["key"] & _TREE]
        amount = max(0.0, min(first, second))
        shifted[more[i]["key"] & _TREE] += amount
        shifted[less[k]["key"] & _TREE] += amount
        more[i]["shifted"] += amount
        less[k]["shifted"] += amount
        total += amount
        i, k = (i + 1, k) if first <= second else (i, k + 1)
    return total


@inner
def forced_edge(conflicts: ConflictTable, feature: int, which: int, surplus: float) -> int:
    """The first (or last) cell that a feature can take without losing over `surplus`, or -1 if there is no news."""
    lost = 0.0
    for k in range(conflicts.counts[which, feature]):
        literal = conflicts.literals[which, feature, k]["key"]
        lost += max(0.0, conflicts.literals[which, feature, k]["loss"] - conflicts.shifted[literal & _TREE])
        if lost > surplus:
            return int(abs(literal >> 32))
    return -1


@inner
def best_cut(conflicts: ConflictTable, feature: int, nudge: float) -> tuple[int, float, float]:
    """The cut whose two sides lose most, by their product: its last cell on the left, and both losses.

    Each leaf that a side cuts off counts as a loss of `nudge` more.
    """
    more, less = conflicts.literals[MORE, feature], conflicts.literals[LESS, feature]
    left = right = 1e-9
    i = conflicts.counts[MORE, feature]
    for k in range(i):
        left += more[k]["loss"] + nudge
    cut, best_left, best_right = less[0]["key"] >> 32, 0.0, 0.0
    for k in range(conflicts.counts[LESS, feature]):
        right += less[k]["loss"] + nudge
        while -(more[i - 1]["key"] >> 32) <= less[k]["key"] >> 32:
            i -= 1
            left -= more[i]["loss"] + nudge
        if left * right > best_left * best_right:
            cut, best_left, best_right = less[k]["key"] >> 32, left, right
    return cut, best_left, best_right
