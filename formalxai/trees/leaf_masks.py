"""The tables behind the conflict bound: for one goal, which leaves each range of cells can reach, as bit vectors.

A mask has a bit, or slot, for each leaf, and the mask of a box is the AND of those of its features. A tree takes whole
words, and its leaves are sorted by what they add to the gap, so that its best reachable leaf is its lowest bit.
"""

from typing import Annotated, NamedTuple

import numpy as np

from formalxai.models.decisions import Goal
from formalxai.runtime.arrays import Array, Floats, Ints, Uint32s, WordMatrix
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.instructions import ALL, ZERO, bit, signed
from formalxai.runtime.records import record
from formalxai.trees.cells import Grid
from formalxai.trees.ensemble import LeafGaps
from formalxai.trees.nodes import Nodes, goes_left
from formalxai.trees.restriction import NO_FORK, CellRegion, Places, Restriction, restriction

UP_TO, FROM = 0, 1
_SIDE = np.dtype([("row", np.uint32), ("start", np.uint32), ("stop", np.uint32)], align=True)
_NEED = np.dtype([("feature", np.int32), ("first", np.int32), ("last", np.int32)], align=True)
DENSE_BYTES = 64 << 20  # up to this size, every cell of a whole ensemble has masks of its own
_DENSE_BYTES_OF_A_PART = 1 << 20  # a part serves one search, so less is spent on it
_LEAVES_AT_ONCE = 100_000  # between looks at the deadline
_LEAF_MICROSECONDS = 0.4


@record
class LeafMasks(NamedTuple):
    """The leaves that ordered cells up to c can reach, or from c on, are those in the "row" of `side[UP_TO or FROM,
    c]`, less the slots in `dropped` from its "start" to its "stop". A large model keeps a row only once enough slots
    have been dropped since the last, so that its tables grow with its leaves, and not with their square."""

    rows: WordMatrix
    side: Annotated[Array, _SIDE, 2]  # a special cell has its own mask, as UP_TO
    dropped: Uint32s
    first_word: Uint32s  # by tree, with one more for the end
    upper: Floats  # by slot; these three are those of `LeafGaps`
    lower: Floats
    kind: Floats
    needs_at: Uint32s  # by slot, with one more for the end
    needs: Annotated[Array, _NEED, 1]  # for each feature on the path to a leaf, the ordered cells that lead there
    special: Ints


@inline
def keep_side(masks: LeafMasks, direction: int, cell: int, mask: Array) -> None:
    side, dropped = masks.side, masks.dropped
    row = masks.rows[side[direction, cell]["row"]]
    for word in range(len(mask)):
        mask[word] &= row[word]
    for k in range(side[direction, cell]["start"], side[direction, cell]["stop"]):
        mask[dropped[k] >> 6] &= ~bit(dropped[k])


@inner
def keep_range(
    masks: LeafMasks, feature: int, low: int, high: int, allowed: Array, mask: Array, scratch: Array
) -> None:
    """Keep in `mask` the leaves that the cells from `low` to `high` can reach. It is exact for one cell."""
    special = masks.special[feature]
    if high < special:
        keep_side(masks, FROM, low, mask)
        keep_side(masks, UP_TO, high, mask)
        return
    for word in range(len(mask)):
        scratch[word] = ALL if low < special else ZERO
    if low < special:
        keep_side(masks, FROM, low, scratch)
        keep_side(masks, UP_TO, special - 1, scratch)
    for cell in range(max(low, special), high + 1):
        if allowed[cell]:
            row = masks.rows[masks.side[UP_TO, cell]["row"]]
            for word in range(len(mask)):
                scratch[word] |= row[word]
    for word in range(len(mask)):
        mask[word] &= scratch[word]


@inline
def copy_mask(source: Array, target: Array) -> None:
    for word in range(len(target)):
        target[word] = source[word]


def gaps_for(grid: Grid, goal: Goal) -> LeafGaps:
    """What the leaves add to a goal's gap, which all instances share."""
    key = "gaps", goal.plus, goal.minus
    return grid.model.table(key, lambda: grid.gaps(goal), lambda gaps: 3 * gaps.upper.nbytes)


def masks_for(grid: Grid, goal: Goal, deadline: Deadline) -> tuple[LeafMasks, float]:
    """The tables of the whole ensemble, which all instances share, and the constant part of the gap."""

    def build() -> tuple[LeafMasks, float]:
        gaps, unmetered = grid.gaps(goal), deadline.unmetered()
        whole = restriction(grid.model, gaps.trees, np.ones(len(grid.cells.feature), bool), np.inf, unmetered)
        assert whole is not None
        return masks_of(grid.model.nodes, whole, gaps, unmetered, DENSE_BYTES), gaps.base

    return grid.model.memo.get(("masks", goal.plus, goal.minus), build, lambda made: sum(a.nbytes for a in made[0]))


def masks_of(
    nodes: Nodes, part: Restriction, gaps: LeafGaps, deadline: Deadline, dense_bytes: int = _DENSE_BYTES_OF_A_PART
) -> LeafMasks:
    """Tables that are right for the cells of the part's region."""
    region, n_trees = part.region, len(part.first_leaf) - 1
    first_word = np.append(0, np.cumsum(-(-np.diff(part.first_leaf) // 64))).astype(np.uint32)
    n_words = int(first_word[-1])
    # Row 0 has every leaf, and each allowed special cell gets a row after it.
    special_cells = np.flatnonzero(np.arange(len(region.allowed)) >= region.special.repeat(np.diff(region.start)))
    special_cells = special_cells[region.allowed[special_cells]]
    side, n_rows = np.zeros((2, len(region.allowed)), _SIDE), 1 + len(special_cells)
    side["row"][UP_TO, special_cells] = np.arange(1, n_rows)
    masks = LeafMasks(
        rows=np.zeros((n_rows, n_words), np.uint64),
        side=side,
        dropped=np.empty(0, np.uint32),
        first_word=first_word,
        upper=np.zeros(64 * n_words),
        lower=np.zeros(64 * n_words),
        kind=np.zeros(64 * n_words),
        needs_at=np.zeros(64 * n_words + 1, np.uint32),
        needs=np.empty(part.leaves["depth"].clip(0, len(region.special)).sum(), _NEED),
        special=region.special,
    )
    step, need_of = max(1, n_trees * _LEAVES_AT_ONCE // len(part.leaves)), np.full(len(region.special), -1)
    for tree in range(0, n_trees, step):
        deadline.check()
        leaves = _best_first(part, gaps.upper, tree, tree + step)
        _add_trees(nodes, part, leaves, gaps.upper, gaps.lower, gaps.kind, masks, need_of, tree)
    n_needs, n_dropped = int(masks.needs_at[-1]), 0
    masks = masks._replace(needs=masks.needs[:n_needs], dropped=np.empty(2 * n_needs, np.uint32))
    for direction in (UP_TO, FROM):
        deadline.check()
        n_dropped = _sort_dropped(region, masks, direction, n_dropped)
    deadline.check()
    masks = masks._replace(dropped=masks.dropped[:n_dropped].copy())
    n_cells = 2 * int((region.last + 1 - region.first).sum())
    row_bytes = 8 * n_words
    stride = 0 if n_cells * row_bytes <= dense_bytes else min(n_words, n_dropped * row_bytes // max(1, dense_bytes))
    rows = np.empty((n_rows + min(n_cells, n_dropped // (stride + 1)), n_words), np.uint64)
    rows[:n_rows] = masks.rows
    used = _ordered_rows(region, masks._replace(rows=rows), n_rows, stride)
    deadline.spend(len(part.leaves) * _LEAF_MICROSECONDS)
    return masks._replace(rows=rows[:used])


def _best_first(part: Restriction, upper: Array, first: int, stop: int) -> Array:
    """The leaves of some trees, each tree's best first. A forest's leaves tie all the time. Of those that do, the one
    below the fewest forks asks least, and so clashes least with other trees."""
    ends = part.first_leaf[first : stop + 1]
    leaves, trees = part.leaves[ends[0] : ends[-1]], np.arange(len(ends) - 1).repeat(np.diff(ends))
    return leaves.take(np.lexsort((leaves["depth"], -upper[leaves["node"]], trees)))


@compiled
def _add_trees(
    nodes: Nodes,
    part: Restriction,
    leaves: Places,
    upper: Floats,
    lower: Floats,
    kind: Ints,
    masks: LeafMasks,
    need_of: Ints,
    tree: int,
) -> None:
    """Give the leaves of some trees, from this one on, their slots, gaps and needs."""
    done = 0
    while done < len(leaves):
        stop = done + part.first_leaf[tree + 1] - part.first_leaf[tree]
        for slot in range(64 * signed(masks.first_word[tree]), 64 * signed(masks.first_word[tree + 1])):
            masks.needs_at[slot + 1] = masks.needs_at[slot]
            if done < stop:
                leaf = leaves[done]["node"]
                masks.upper[slot], masks.lower[slot], masks.kind[slot] = upper[leaf], lower[leaf], kind[leaf]
                for row in range(len(masks.rows)):
                    masks.rows[row, slot >> 6] |= bit(slot)
                _add_needs(nodes, part, masks, need_of, slot, leaves[done]["branch"])
                done += 1
        tree += 1


@inner
def _add_needs(nodes: Nodes, part: Restriction, masks: LeafMasks, need_of: Array, slot: int, branch: int) -> None:
    """Walk up from a leaf, and narrow what it needs of each feature at each fork."""
    region, needs = part.region, masks.needs
    while branch != NO_FORK:
        node, is_left = part.forks[branch >> 1]["node"], branch & 1 == 0
        feature = nodes.feature[node]
        if need_of[feature] < signed(masks.needs_at[slot]):
            need_of[feature] = new = signed(masks.needs_at[slot + 1])
            needs[new]["feature"] = feature
            needs[new]["first"], needs[new]["last"] = region.start[feature], region.special[feature] - 1
            masks.needs_at[slot + 1] += 1
        need = need_of[feature]
        if is_left:
            needs[need]["last"] = min(needs[need]["last"], region.cut[node] - 1)
        else:
            needs[need]["first"] = max(needs[need]["first"], region.cut[node])
        if needs[need]["first"] > needs[need]["last"]:  # no ordered cell gets here, so put the range beyond them all
            needs[need]["first"], needs[need]["last"] = region.special[feature], region.start[feature] - 1
        if region.has_special[feature]:
            for cell in range(region.special[feature], region.start[feature + 1]):
                if region.allowed[cell] and goes_left(nodes, node, region.value[cell]) != is_left:
                    masks.rows[masks.side[UP_TO, cell]["row"], slot >> 6] &= ~bit(slot)
        branch = signed(part.forks[branch >> 1]["branch"])


@compiled
def _sort_dropped(region: CellRegion, masks: LeafMasks, direction: int, total: int) -> int:
    """Add to the `total` in `dropped` the slots that a sweep loses, in order: downward for UP_TO, and upward for FROM.

    It is a counting sort. Afterwards `side[direction, cell]["stop"]` is where those that are lost by that cell end.
    """
    side = masks.side[direction]
    for need in range(len(masks.needs)):
        cell = _lost_at(region, masks.needs, need, direction)
        if cell >= 0:
            side[cell]["stop"] += 1
    for feature in range(len(region.special)):
        for k in range(region.last[feature] + 1 - region.first[feature]):
            cell = region.last[feature] - k if direction == UP_TO else region.first[feature] + k
            side[cell]["stop"], total = total, total + signed(side[cell]["stop"])
    for slot in range(len(masks.needs_at) - 1):
        for need in range(masks.needs_at[slot], masks.needs_at[slot + 1]):
            cell = _lost_at(region, masks.needs, need, direction)
            if cell >= 0:
                masks.dropped[side[cell]["stop"]] = slot
                side[cell]["stop"] += 1
    return total


@inline
def _lost_at(region: CellRegion, needs: Array, need: int, direction: int) -> int:
    """Moving down, a leaf is lost below its first cell; moving up, above its last. -1 if not within the region."""
    first, last = region.first[needs[need]["feature"]], region.last[needs[need]["feature"]]
    cell = min(needs[need]["first"] - 1, last) if direction == UP_TO else max(needs[need]["last"] + 1, first)
    return signed(cell) if first <= cell <= last else -1


@compiled
def _ordered_rows(region: CellRegion, masks: LeafMasks, used: int, stride: int) -> int:
    """Sweep as `_sort_dropped` did, and start a new row once more than `stride` slots have been lost since the last."""
    rows, until = masks.rows, 0
    for direction in (UP_TO, FROM):
        side = masks.side[direction]
        for feature in range(len(region.special)):
            row, since = 0, until
            for k in range(region.last[feature] + 1 - region.first[feature]):
                cell = region.last[feature] - k if direction == UP_TO else region.first[feature] + k
                until = signed(side[cell]["stop"])
                if until - since > stride:
                    for word in range(rows.shape[1]):
                        rows[used, word] = rows[row, word]
                    for slot in masks.dropped[since:until]:
                        rows[used, slot >> 6] &= ~bit(slot)
                    row, used, since = used, used + 1, until
                side[cell]["row"], side[cell]["start"] = row, since
    return used
