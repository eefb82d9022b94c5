"""Depth-first branch and bound with the conflict bound, over boxes of cells.

A box is dropped if its bound (`conflict_bound.py`) is below the goal. If one point reaches the best leaf of every tree,
that is a solution or a close call. Otherwise the box is split where both halves lose most. The search pauses and
resumes, so Python keeps the clock.
"""

from collections.abc import Callable, Generator
from typing import Annotated, NamedTuple

import numpy as np

from formalxai.models.decisions import Goal
from formalxai.models.rounding import slack_of_search
from formalxai.oracles.close_calls import CloseCall
from formalxai.oracles.query import Found
from formalxai.runtime.arrays import Array, FlagMatrix, Flags, Int32s, Ints, WordMatrix, Words
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.instructions import bit, signed, trailing_zeros
from formalxai.runtime.records import record
from formalxai.trees.cells import Grid
from formalxai.trees.conflict_bound import (
    FIRST,
    LAST,
    LESS,
    MORE,
    ConflictTable,
    best_cut,
    best_sum,
    find_best,
    find_conflicts,
    forced_edge,
    new_conflict_table,
    shift_costs,
)
from formalxai.trees.leaf_masks import UP_TO, LeafMasks, copy_mask, keep_range

# How a call of the search ends: there is no such point; here is one; here is a close call; its work is used up; its
# stack is too small.
NONE, FOUND, CLOSE, PAUSED, FULL = range(5)
_SAME, _SMALLER, _EMPTY = range(3)
START = -1
FREE, FIXED = 0, 1  # the state of a feature

_SLICE = 2_000  # microseconds of work between looks at the deadline
_MOST_REJECTED = 10_000  # close calls that one search remembers
# A forest's tree has many best leaves, so a cut that takes one of them away shows no loss, though it brings one nearer.
# Counting it as two whole swings of a vote makes hard proofs two to five times shorter.
# In a lookup table the next cell is nearly as good as the best, with the same effect. There it counts as a table's
# usual deviation, which makes proofs about three times shorter.
_NUDGE_OF_VOTES = 4.0


@record
class Root(NamedTuple):
    """One instance and goal. The first axis of three of these is FREE or FIXED."""

    allowed: FlagMatrix  # (2, cells)
    edges: Annotated[Array, np.int32, 3]  # (2, first or last cell, features)
    reach: Annotated[Array, np.uint64, 3]  # (2, features, words)
    home: Int32s  # the instance's cells
    low: float  # the sum of leaves below which the goal is missed
    high: float  # and from which the prediction certainly changes
    noise: float  # a bound on the rounding of our own bookkeeping
    nudge: float  # for `best_cut`


@record
class Stack(NamedTuple):
    """The boxes still to search, and scratch space."""

    masks: WordMatrix  # (depth, words)
    boxes: Annotated[Array, np.int32, 3]  # (depth, first or last cell, features)
    scratch: Words  # two masks to work in
    trial: Words
    chosen: Int32s  # the cells of the point found

    def deeper(self) -> "Stack":
        return self._replace(masks=np.concatenate([self.masks] * 2), boxes=np.concatenate([self.boxes] * 2))


def new_stack(depth: int, words: int, features: int) -> Stack:
    return Stack(
        np.empty((depth, words), np.uint64),
        np.empty((depth, 2, features), np.int32),
        np.empty(words, np.uint64),
        np.empty(words, np.uint64),
        np.empty(features, np.int32),
    )


@compiled
def fill_root(masks: LeafMasks, root: Root, start: Ints, scratch: Words) -> None:
    """Work out its `edges` and `reach`."""
    for state in range(2):
        for j in range(len(root.home)):
            low, high = _tighten(root.allowed[state], start[j], start[j + 1] - 1)
            root.edges[state, FIRST, j], root.edges[state, LAST, j] = low, high
            copy_mask(masks.rows[0], root.reach[state, j])
            keep_range(masks, j, low, high, root.allowed[state], root.reach[state, j], scratch)


def box_microseconds(masks: LeafMasks) -> float:
    """About what one box of a search takes. Budgets count work in these terms, and never by the clock."""
    return (len(masks.first_word) + len(masks.special)) / 50 + len(masks.rows[0]) / 60


def boxes_in(masks: LeafMasks, microseconds: float) -> int:
    return 1 + int(microseconds / box_microseconds(masks))


@compiled
def search_up_to(
    masks: LeafMasks,
    root: Root,
    conflicts: ConflictTable,
    stack: Stack,
    fixed: Flags,
    order: Ints,
    top: int,
    spurious: bool,
    most: int,
) -> tuple[int, int, int]:
    """Look for a point that meets the goal, from START or from the `top` that the last call returned.

    Return a status, the top of the stack, and the number of boxes searched, which is at most `most`.

    FOUND and CLOSE leave a point in `stack.chosen`. A CLOSE one is within the library's rounding: if the library
    rejects it, resume with `spurious`.
    """
    if top == START:
        top = 0
        copy_mask(masks.rows[0], stack.masks[0])
        for j in range(len(fixed)):
            state = signed(fixed[j])
            stack.boxes[0, FIRST, j], stack.boxes[0, LAST, j] = root.edges[state, FIRST, j], root.edges[state, LAST, j]
            _keep(root.reach[state, j], stack.masks[0])
    for boxes in range(most):
        if top < 0:
            return NONE, top, boxes + 1
        if top + 1 == len(stack.masks):
            return FULL, top, boxes + 1
        mask, box = stack.masks[top], stack.boxes[top]

        # The plain bound: every tree at its best leaf.
        bound, n_open = find_best(masks, conflicts, mask)
        if bound < root.low:
            top -= 1
            continue
        # `surplus` is how much the trees may still lose. Best leaves that clash use some of it up.
        find_conflicts(masks, conflicts, box, n_open)
        surplus = bound - root.low + root.noise
        for j in range(len(fixed)):
            if conflicts.counts[MORE, j] and surplus >= 0:
                surplus -= shift_costs(masks, conflicts, mask, j)
        if surplus < 0:
            top -= 1
            continue
        narrowed = _narrow(masks, root, conflicts, stack, fixed, top, surplus)
        if narrowed == _EMPTY:
            top -= 1
        if narrowed != _SAME:
            continue

        # Where no conflict is left, one point reaches every best leaf.
        feature, cut, left_first = _choose(masks, root, conflicts, stack, fixed, top, bound)
        if feature < 0:
            if best_sum(masks, masks.lower, mask) >= root.high:
                _pull_home(masks, root, stack, order)
                return FOUND, top, boxes + 1
            if not spurious:
                return CLOSE, top, boxes + 1
            spurious = False
            feature, cut, left_first = _other_kind(masks, conflicts, stack, top, surplus)
            if feature < 0:
                top -= 1
                continue

        # Split the box at the cut. The half that is searched first goes on top.
        copy_mask(mask, stack.masks[top + 1])
        for j in range(len(fixed)):
            stack.boxes[top + 1, FIRST, j], stack.boxes[top + 1, LAST, j] = box[FIRST, j], box[LAST, j]
        allowed = root.allowed[signed(fixed[feature])]
        low, high = signed(box[FIRST, feature]), signed(box[LAST, feature])
        _restrict(masks, stack, top + left_first, feature, low, cut, allowed)
        _restrict(masks, stack, top + 1 - left_first, feature, cut + 1, high, allowed)
        top += 1
    return (PAUSED if top >= 0 else NONE), top, most


@compiled
def free_up_to(
    masks: LeafMasks, root: Root, conflicts: ConflictTable, stack: Stack, fixed: Flags, features: Ints, most: int
) -> tuple[int, int]:
    """The deletion loop of an AXp, until a search is left open or `most` boxes are searched. Return the number of
    features that it has decided, and that of boxes."""
    total = 0
    for k in range(len(features)):
        fixed[features[k]] = False
        status, _, boxes = search_up_to(masks, root, conflicts, stack, fixed, features[:0], START, False, most)
        fixed[features[k]], total = status != NONE, total + boxes
        if status != NONE and status != FOUND:
            return k, total
        if total >= most:
            return k + 1, total
    return len(features), total


@inner
def _narrow(
    masks: LeafMasks, root: Root, conflicts: ConflictTable, stack: Stack, fixed: Array, top: int, surplus: float
) -> int:
    """Drop the cells that lose too much, and say what has become of the box."""
    box, changed = stack.boxes[top], _SAME
    for j in range(len(fixed)):
        if conflicts.counts[MORE, j]:
            low, high = forced_edge(conflicts, j, MORE, surplus), forced_edge(conflicts, j, LESS, surplus)
            if low >= 0 or high >= 0:
                allowed = root.allowed[signed(fixed[j])]
                low, high = _tighten(allowed, max(low, box[FIRST, j]), box[LAST, j] if high < 0 else high)
                if low > high:
                    box[FIRST, j], box[LAST, j] = low, high
                    return _EMPTY
                _restrict(masks, stack, top, j, low, high, allowed)
                changed = _SMALLER
    return changed


@inner
def _choose(
    masks: LeafMasks, root: Root, conflicts: ConflictTable, stack: Stack, fixed: Array, top: int, bound: float
) -> tuple[int, int, int]:
    """The feature to branch on, its cut, and whether to go left first. If the best leaves agree on every feature,
    the feature is -1 and `stack.chosen` reaches them all."""
    box, feature, best, best_score, left_first = stack.boxes[top], -1, 0, -1.0, 0
    has_conflict = False
    for j in range(len(fixed)):
        has_conflict |= conflicts.counts[MORE, j] > 0
    for j in range(len(fixed)):
        low, high = signed(box[FIRST, j]), signed(box[LAST, j])
        if has_conflict and conflicts.counts[MORE, j] == 0 and high < masks.special[j]:
            continue  # no point is needed yet, and ordered cells without a conflict are no reason to branch
        if low == high:
            stack.chosen[j] = low
            continue
        if conflicts.counts[MORE, j]:
            cut, left, right = best_cut(conflicts, j, root.nudge)
        else:
            allowed = root.allowed[signed(fixed[j])]
            stack.chosen[j] = _agreed_cell(masks, conflicts, allowed, j, low, high, root.home[j])
            if stack.chosen[j] >= 0:
                continue
            special = masks.special[j]
            if high < special:  # the best leaves agree only on cells that are outside the domain
                cut = conflicts.floor[j] - 1
            elif low < special:  # part the ordered cells from the special ones
                cut = special - 1
            else:
                cut = (low + high) // 2
            left = bound - _bound_within(masks, stack, top, j, low, cut, allowed) + 1e-9
            right = bound - _bound_within(masks, stack, top, j, cut + 1, high, allowed) + 1e-9
            left, right = left + 0.1 * right, right + 0.1 * left  # one cut seldom isolates a category
        if left * right > best_score:
            feature, best, best_score, left_first = j, cut, left * right, int(left < right)
    return feature, best, left_first


@inner
def _agreed_cell(
    masks: LeafMasks, conflicts: ConflictTable, allowed: Array, feature: int, low: int, high: int, home: int
) -> int:
    """A cell that leads to every best leaf, as near the instance's as can be, or -1."""
    special = masks.special[feature]
    first, last = _tighten(allowed, conflicts.floor[feature], min(conflicts.ceiling[feature], special - 1))
    found = -1 if first > last else min(max(home, first), last)
    if found >= 0 and not allowed[found]:  # the region lists values on both sides of the instance's, but not its own
        found = first
    for cell in range(max(low, special), high + 1):
        if allowed[cell] and (found < 0 or cell == home):
            row, agreed = masks.rows[masks.side[UP_TO, cell]["row"]], True
            for slot in conflicts.best:
                if not row[slot >> 6] & bit(slot):
                    agreed = False
                    break
            if agreed:
                found = cell
    return found


@inner
def _other_kind(
    masks: LeafMasks, conflicts: ConflictTable, stack: Stack, top: int, surplus: float
) -> tuple[int, int, int]:
    """After a spurious point, a cut between it and a leaf that is nearly as good but of another kind."""
    mask, box = stack.masks[top], stack.boxes[top]
    for tree, best in enumerate(conflicts.best):
        for word in range(masks.first_word[tree], masks.first_word[tree + 1]):
            live = mask[word]
            while live:
                slot, live = 64 * signed(word) + trailing_zeros(live), live & (live - np.uint64(1))
                if masks.upper[best] - masks.upper[slot] > surplus or masks.kind[best] == masks.kind[slot]:
                    continue
                for k in range(masks.needs_at[slot], masks.needs_at[slot + 1]):
                    j, first, last = signed(masks.needs[k]["feature"]), masks.needs[k]["first"], masks.needs[k]["last"]
                    cell = signed(stack.chosen[j])
                    if cell >= masks.special[j]:
                        if not masks.rows[masks.side[UP_TO, cell]["row"], word] & bit(int(slot)):
                            return int(j), int(cell if cell < box[LAST, j] else cell - 1), 1
                    elif cell > last:
                        return int(j), last if last >= box[FIRST, j] else masks.special[j] - 1, 1
                    elif cell < first:
                        return int(j), min(first, box[LAST, j]) - 1, 1
    return -1, 0, 0


@inner
def _pull_home(masks: LeafMasks, root: Root, stack: Stack, order: Array) -> None:
    """Move the point's features back to the instance, in order, wherever it still meets the goal for certain."""
    chosen, later, done, trial = stack.chosen, stack.masks, stack.masks[0], stack.trial
    count = 1
    copy_mask(masks.rows[0], later[1])
    for j in order:
        if chosen[j] == root.home[j] and root.edges[FIXED, FIRST, j] == root.edges[FIXED, LAST, j]:
            _keep(root.reach[FIXED, j], later[1])
        elif root.allowed[FIXED, chosen[j]]:
            keep_range(masks, j, chosen[j], chosen[j], root.allowed[FREE], later[1], stack.scratch)
    for j in order[::-1]:  # later[k] is the mask of the settled features and of the last k - 1 others
        if not root.allowed[FIXED, chosen[j]]:
            copy_mask(later[count], later[count + 1])
            count += 1
            keep_range(masks, j, chosen[j], chosen[j], root.allowed[FREE], later[count], stack.scratch)
    copy_mask(masks.rows[0], done)
    for j in order:
        if not root.allowed[FIXED, chosen[j]]:
            count -= 1
            copy_mask(done, trial)
            _keep(later[count], trial)
            keep_range(masks, j, root.home[j], root.home[j], root.allowed[FREE], trial, stack.scratch)
            if best_sum(masks, masks.lower, trial) >= root.high:
                chosen[j] = root.home[j]
            keep_range(masks, j, chosen[j], chosen[j], root.allowed[FREE], done, stack.scratch)


@inline
def _bound_within(masks: LeafMasks, stack: Stack, top: int, feature: int, low: int, high: int, allowed: Array) -> float:
    low, high = _tighten(allowed, low, high)
    copy_mask(stack.masks[top], stack.trial)
    keep_range(masks, feature, low, high, allowed, stack.trial, stack.scratch)
    return best_sum(masks, masks.upper, stack.trial)


@inner
def _restrict(masks: LeafMasks, stack: Stack, level: int, feature: int, low: int, high: int, allowed: Array) -> None:
    low, high = _tighten(allowed, low, high)
    stack.boxes[level, FIRST, feature], stack.boxes[level, LAST, feature] = low, high
    keep_range(masks, feature, low, high, allowed, stack.masks[level], stack.scratch)


@inner
def _tighten(allowed: Array, low: int, high: int) -> tuple[int, int]:
    """The range without the cells at its ends that are outside the domain."""
    while low <= high and not allowed[low]:
        low += 1
    while low <= high and not allowed[high]:
        high -= 1
    return low, high


@inline
def _keep(source: Array, target: Array) -> None:
    for word in range(len(target)):
        target[word] &= source[word]


class PreparedGoal(NamedTuple):
    """What a search reads, and never changes."""

    goal: Goal
    masks: LeafMasks
    root: Root


def prepare(grid: Grid, goal: Goal, masks: LeafMasks, base: float, if_free: Array, if_fixed: Array) -> PreparedGoal:
    """`if_free` and `if_fixed` mark the cells that a feature may take in either state."""
    model, allowed = grid.model, np.array([if_free, if_fixed])
    noise = slack_of_search(model.slack, model.unit, len(grid.home))
    nudge = _NUDGE_OF_VOTES if model.decision.exact_ties else model.table_spread
    features, words = len(grid.home), masks.rows.shape[1]
    edges, reach = np.empty((2, 2, features), np.int32), np.empty((2, features, words), np.uint64)
    root = Root(allowed, edges, reach, grid.home, goal.low - base, goal.high - base, noise, nudge)
    fill_root(masks, root, grid.cells.start, np.empty(words, np.uint64))
    return PreparedGoal(goal, masks, root)


class ConflictSearch:
    """It holds scratch space, and so belongs to one query."""

    def __init__(self, prepared: PreparedGoal) -> None:
        self._goal, self._masks, self.root = prepared
        width = len(self.root.home)
        self.conflicts = new_conflict_table(len(self._masks.first_word) - 1, width)
        self.stack = new_stack(width + 16, self._masks.rows.shape[1], width)
        self._box_cost = box_microseconds(self._masks)

    def free_in_turn(self, fixed: Array, features: Array, patience: float, deadline: Deadline) -> int:
        """Free each feature, in place, if the goal stays out of reach. Return how many are decided in so much work."""
        most = 1 + int(patience / self._box_cost)
        n_decided, boxes = free_up_to(self._masks, self.root, self.conflicts, self.stack, fixed, features, most)
        deadline.spend(boxes * self._box_cost)
        return n_decided

    def run(
        self,
        fixed: Array,
        order: Array,
        deadline: Deadline,
        patience: float = np.inf,
        listener: Callable[[int], None] | None = None,
    ) -> Generator[Found | CloseCall | None, None, bool]:
        """Yield cells. Return whether the search has ended, before `patience` microseconds' worth of work was done.

        A `listener` is given the top of the stack after every single box.
        """
        most = 1 if listener else 1 + int(min(patience, _SLICE) / self._box_cost)
        status, top, asked = NONE, START, set[bytes]()
        while patience > 0:
            status, top, boxes = search_up_to(
                self._masks, self.root, self.conflicts, self.stack, fixed, order, top, status == CLOSE, most
            )
            deadline.spend(boxes * self._box_cost)
            patience -= boxes * self._box_cost
            if listener and status in (NONE, PAUSED):
                listener(top)
            if status == NONE:
                return True
            if status == FOUND:
                yield Found(self.stack.chosen.copy())
            elif status == FULL:
                self.stack = self.stack.deeper()
            elif status == CLOSE and (kinds := self._masks.kind[self.conflicts.best].tobytes()) not in asked:
                # The library's verdict depends only on the kinds of the leaves that a point reaches.
                yield CloseCall(self.stack.chosen[None].copy(), self._goal)
                asked.update([kinds] if len(asked) < _MOST_REJECTED else [])
            else:
                yield None
        return False
