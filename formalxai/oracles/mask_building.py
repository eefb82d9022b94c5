"""Build the search's tables, for a whole ensemble or for the part of it that a region reaches."""

import numpy as np

from formalxai.core.compiled import bit, compiled, compiled_lean, inline, inner, signed
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.nodes import Nodes, goes_left
from formalxai.models.trees import Gaps
from formalxai.oracles.leaf_masks import FROM, KIND, LOWER, UP_TO, UPPER, LeafMasks
from formalxai.oracles.subforest import NO_FORK, Region, Subforest, subforest
from formalxai.problems.grid import Grid

DENSE_BYTES = 64 << 20  # up to this size, every cell of a whole ensemble has masks of its own
_DENSE_BYTES_OF_A_PART = 1 << 20  # a part serves one search, so less is spent on it
_LEAVES_AT_ONCE = 100_000  # between looks at the deadline
_LEAF_MICROSECONDS = 0.4


def gaps_for(grid: Grid, goal: Goal) -> Gaps:
    """What the leaves add to a goal's gap, which all instances share."""
    key = "gaps", goal.plus, goal.minus
    return grid.model.memo.get(key, lambda: grid.gaps(goal), lambda gaps: 3 * gaps.upper.nbytes)


def masks_for(grid: Grid, goal: Goal, deadline: Deadline) -> tuple[LeafMasks, float]:
    """The tables of the whole ensemble, which all instances share, and the constant part of the gap."""

    def build() -> tuple[LeafMasks, float]:
        gaps, unmetered = grid.gaps(goal), deadline.unmetered()
        whole = subforest(grid.model, gaps.trees, np.ones(len(grid.cells.feature), bool), np.inf, unmetered)
        assert whole is not None
        return masks_of(grid.model.nodes, whole, gaps, unmetered, DENSE_BYTES), gaps.base

    return grid.model.memo.get(("masks", goal.plus, goal.minus), build, lambda made: sum(a.nbytes for a in made[0]))


def masks_of(
    nodes: Nodes, part: Subforest, gaps: Gaps, deadline: Deadline, dense_bytes: int = _DENSE_BYTES_OF_A_PART
) -> LeafMasks:
    """Tables that are right for the cells of the part's region."""
    region, n_trees = part.region, len(part.first_leaf) - 1
    first_word = np.append(0, np.cumsum(-(-np.diff(part.first_leaf) // 64))).astype(np.uint32)
    n_words = int(first_word[-1])
    side = np.zeros((2, len(region.allowed), 3), np.uint32)
    n_rows = _number_special_rows(region, side)
    masks = LeafMasks(
        rows=np.zeros((n_rows, n_words), np.uint64),
        side=side,
        dropped=np.empty(0, np.uint32),
        first_word=first_word,
        gap=np.zeros((3, 64 * n_words)),
        needs_at=np.zeros(64 * n_words + 1, np.uint32),
        needs=np.empty((part.leaves[:, 2].clip(0, len(region.special)).sum(), 3), np.int32),
        special=region.special,
    )
    step = max(1, n_trees * _LEAVES_AT_ONCE // len(part.leaves))
    for tree in range(0, n_trees, step):
        deadline.check()
        _add_trees(nodes, part, gaps.upper, gaps.lower, gaps.kind, masks, tree, min(tree + step, n_trees))
    masks = masks._replace(needs=masks.needs[: masks.needs_at[-1]])

    dropped, n_dropped = [], 0
    for direction in (UP_TO, FROM):
        deadline.check()
        dropped.append(_sort_dropped(region, masks, direction, n_dropped))
        n_dropped += len(dropped[-1])
    deadline.check()
    masks = masks._replace(dropped=np.concatenate(dropped))
    n_cells = 2 * int((region.last + 1 - region.first).sum())
    row_bytes = 8 * n_words
    stride = 0 if n_cells * row_bytes <= dense_bytes else min(n_words, n_dropped * row_bytes // max(1, dense_bytes))
    rows = np.empty((n_rows + min(n_cells, n_dropped // (stride + 1)), n_words), np.uint64)
    rows[:n_rows] = masks.rows
    used = _ordered_rows(region, masks._replace(rows=rows), n_rows, stride)
    deadline.spend(len(part.leaves) * _LEAF_MICROSECONDS)
    return masks._replace(rows=rows[:used])


@compiled_lean
def _number_special_rows(region: Region, side: Array) -> int:
    """Row 0 has every leaf, and each allowed special cell gets a row after it."""
    n_rows = 1
    for feature in range(len(region.special)):
        for cell in range(region.special[feature], region.start[feature + 1]):
            if region.allowed[cell]:
                side[UP_TO, cell, 0] = n_rows
                n_rows += 1
    return n_rows


@compiled
def _add_trees(
    nodes: Nodes, part: Subforest, upper: Array, lower: Array, kind: Array, masks: LeafMasks, first: int, stop: int
) -> None:
    """Give the leaves of some trees their slots, gaps and needs."""
    need_of = np.full(len(masks.special), -1)
    for tree in range(first, stop):
        leaves = part.leaves[part.first_leaf[tree] : part.first_leaf[tree + 1]]
        ranked = _best_first(leaves, upper)
        first_slot = 64 * signed(masks.first_word[tree])
        for slot in range(first_slot, 64 * signed(masks.first_word[tree + 1])):
            masks.needs_at[slot + 1] = masks.needs_at[slot]
            if slot - first_slot < len(leaves):
                leaf, branch = leaves[ranked[slot - first_slot], 0], leaves[ranked[slot - first_slot], 1]
                masks.gap[UPPER, slot], masks.gap[LOWER, slot] = upper[leaf], lower[leaf]
                masks.gap[KIND, slot] = kind[leaf]
                for row in range(len(masks.rows)):
                    masks.rows[row, slot >> 6] |= bit(slot)
                _add_needs(nodes, part, masks, need_of, slot, signed(branch))


@compiled
def _best_first(leaves: Array, upper: Array) -> Array:
    """A forest's leaves tie all the time. Of those that do, the one below the fewest forks asks least, and so clashes
    least with other trees."""
    by_depth = np.argsort(leaves[:, 2].astype(np.float64), kind="mergesort")
    losses = np.empty(len(leaves))
    for k in range(len(leaves)):
        losses[k] = -upper[leaves[by_depth[k], 0]]
    ranked = np.argsort(losses, kind="mergesort")
    for k in range(len(leaves)):
        ranked[k] = by_depth[ranked[k]]
    return ranked


@inner
def _add_needs(nodes: Nodes, part: Subforest, masks: LeafMasks, need_of: Array, slot: int, branch: int) -> None:
    """Walk up from a leaf, and narrow what it needs of each feature at each fork."""
    region, needs = part.region, masks.needs
    while branch != NO_FORK:
        node, is_left = part.forks[branch >> 1, 0], branch & 1 == 0
        feature = nodes.feature[node]
        if need_of[feature] < signed(masks.needs_at[slot]):
            need_of[feature] = new = signed(masks.needs_at[slot + 1])
            needs[new, 0], needs[new, 1], needs[new, 2] = feature, region.start[feature], region.special[feature] - 1
            masks.needs_at[slot + 1] += 1
        need = need_of[feature]
        if is_left:
            needs[need, 2] = min(needs[need, 2], region.cut[node] - 1)
        else:
            needs[need, 1] = max(needs[need, 1], region.cut[node])
        if needs[need, 1] > needs[need, 2]:  # no ordered cell gets here, so put the range beyond them all
            needs[need, 1], needs[need, 2] = region.special[feature], region.start[feature] - 1
        if region.has_special[feature]:
            for cell in range(region.special[feature], region.start[feature + 1]):
                if region.allowed[cell] and goes_left(nodes, node, region.value[cell]) != is_left:
                    masks.rows[masks.side[UP_TO, cell, 0], slot >> 6] &= ~bit(slot)
        branch = signed(part.forks[branch >> 1, 1])


@compiled
def _sort_dropped(region: Region, masks: LeafMasks, direction: int, offset: int) -> Array:
    """The slots in the order in which a sweep loses them: downward for UP_TO, and upward for FROM.

    It is a counting sort. Afterwards `side[direction, cell, 2]` is where those that are lost by that cell end.
    """
    side, total = masks.side[direction], 0
    for need in range(len(masks.needs)):
        cell = _lost_at(region, masks.needs, need, direction)
        if cell >= 0:
            side[cell, 2] += 1
    for feature in range(len(region.special)):
        for k in range(region.last[feature] + 1 - region.first[feature]):
            cell = region.last[feature] - k if direction == UP_TO else region.first[feature] + k
            side[cell, 2], total = offset + total, total + signed(side[cell, 2])
    dropped = np.empty(total, np.uint32)
    for slot in range(len(masks.needs_at) - 1):
        for need in range(masks.needs_at[slot], masks.needs_at[slot + 1]):
            cell = _lost_at(region, masks.needs, signed(need), direction)
            if cell >= 0:
                dropped[signed(side[cell, 2]) - offset] = slot
                side[cell, 2] += 1
    return dropped


@inline
def _lost_at(region: Region, needs: Array, need: int, direction: int) -> int:
    """Moving down, a leaf is lost below its first cell; moving up, above its last. -1 if not within the region."""
    first, last = region.first[needs[need, 0]], region.last[needs[need, 0]]
    cell = min(needs[need, 1] - 1, last) if direction == UP_TO else max(needs[need, 2] + 1, first)
    return signed(cell) if first <= cell <= last else -1


@compiled_lean
def _ordered_rows(region: Region, masks: LeafMasks, used: int, stride: int) -> int:
    """Sweep as `_sort_dropped` did, and start a new row once more than `stride` slots have been lost since the last."""
    rows, until = masks.rows, 0
    for direction in (UP_TO, FROM):
        side = masks.side[direction]
        for feature in range(len(region.special)):
            row, since = 0, until
            for k in range(region.last[feature] + 1 - region.first[feature]):
                cell = region.last[feature] - k if direction == UP_TO else region.first[feature] + k
                until = signed(side[cell, 2])
                if until - since > stride:
                    for word in range(rows.shape[1]):
                        rows[used, word] = rows[row, word]
                    for slot in masks.dropped[since:until]:
                        rows[used, slot >> 6] &= ~bit(slot)
                    row, used, since = used, used + 1, until
                side[cell, 0], side[cell, 1] = row, since
    return used
