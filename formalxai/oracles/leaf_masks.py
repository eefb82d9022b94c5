"""The tables behind the search: for one goal, which leaves each range of cells can reach.

A mask has a bit, or slot, for each leaf. A tree takes whole words, and its leaves are sorted by what they add to
the gap, so that its best reachable leaf is its lowest bit.
"""

from typing import NamedTuple

import numpy as np

from formalxai.core.compiled import ALL, ZERO, bit, compiled, compiled_lean, inline
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.trees import Gaps, TreeEnsemble
from formalxai.problems.cells import cells_of
from formalxai.problems.grid import Grid
from formalxai.problems.paths import Paths, is_barred, paths_of

DENSE_BYTES = 64 << 20  # up to this size, every cell has masks of its own
UP_TO, FROM = 0, 1


class LeafMasks(NamedTuple):
    """The leaves that ordered cells up to c can reach, or from c on, are `rows[side[UP_TO or FROM, c, 0]]` less
    the slots `dropped[side[..., 1] : side[..., 2]]`. A large model keeps a row only once enough slots have been
    dropped since the last, so that its tables grow with its leaves, and not with their square."""

    rows: Array
    side: Array  # a special cell has its own mask, as UP_TO
    dropped: Array
    first_word: Array  # by tree, with one more for the end
    gap: Array  # (upper or lower or kind, slot)
    needs_at: Array  # by slot, with one more for the end
    needs: Array  # rows of (feature, first ordered cell, last ordered cell)
    special: Array


def masks_for(grid: Grid, goal: Goal, deadline: Deadline) -> tuple[LeafMasks, float]:
    """The tables, which all instances share, and the constant part of the gap."""

    def build() -> tuple[LeafMasks, float]:
        gaps = grid.gaps(goal)
        return _build(grid.model, gaps, deadline), gaps.base

    return grid.model.memo.get(("masks", goal.plus, goal.minus), build, lambda made: sum(a.nbytes for a in made[0]))


def _build(model: TreeEnsemble, gaps: Gaps, deadline: Deadline) -> LeafMasks:
    cells, paths = cells_of(model), paths_of(model)
    leaves = np.flatnonzero((model.nodes.left < 0) & np.isin(model.tree_of, gaps.trees))
    leaves = leaves[np.lexsort((-gaps.upper[leaves], model.tree_of[leaves]))]
    _, first_leaf, counts = np.unique(model.tree_of[leaves], return_index=True, return_counts=True)
    first_word = np.append(0, np.cumsum(-(-counts // 64)))
    slots, words = np.arange(len(leaves)) + np.repeat(64 * first_word[:-1] - first_leaf, counts), int(first_word[-1])
    gap, sizes, full = np.zeros((3, 64 * words)), np.zeros(64 * words, np.int64), np.zeros(64 * words, bool)
    gap[:, slots], full[slots] = (gaps.upper[leaves], gaps.lower[leaves], gaps.kind[leaves]), True
    sizes[slots] = np.diff(paths.start)[leaves]
    needs_at = np.append(0, np.cumsum(sizes))
    entries = np.arange(needs_at[-1]) + np.repeat(paths.start[leaves] - needs_at[slots], sizes[slots])
    needs = np.column_stack([paths.feature[entries], paths.low[entries], paths.high[entries]])
    slot_of = np.repeat(slots, sizes[slots]).astype(np.uint32)

    # Moving down, a leaf is lost below its first cell; moving up, above its last.
    lost_at = needs[:, 1] - 1, needs[:, 2] + 1
    real = lost_at[UP_TO] >= cells.start[needs[:, 0]], lost_at[FROM] < cells.special[needs[:, 0]]
    keys = np.concatenate([-1 - lost_at[UP_TO][real[UP_TO]], lost_at[FROM][real[FROM]]])
    order = np.argsort(keys, kind="stable")
    dropped = np.concatenate([slot_of[real[UP_TO]], slot_of[real[FROM]]])[order]
    stride = 0 if 16 * len(cells.feature) * words <= DENSE_BYTES else words
    n_special = int((cells.start[1:] - cells.special).sum())
    rows = np.empty((1 + n_special + min(2 * len(cells.feature), len(dropped) // (stride + 1)), words), np.uint64)
    rows[:] = np.packbits(full, bitorder="little").view(np.uint64)
    side = np.zeros((2, len(cells.feature), 3), np.uint32)
    _special_rows(rows, side, paths, entries, slot_of, cells.start, cells.special)
    used = _ordered_rows(
        rows, side, dropped, keys[order], cells.feature, cells.start, cells.special, 1 + n_special, stride
    )
    return LeafMasks(
        rows[:used].copy(),
        side,
        dropped,
        first_word.astype(np.uint32),
        gap,
        needs_at.astype(np.uint32),
        needs,
        cells.special,
    )


@compiled
def _special_rows(
    rows: Array, side: Array, paths: Paths, entries: Array, slot_of: Array, start: Array, special: Array
) -> None:
    row = 1
    for feature in range(len(special)):
        for cell in range(special[feature], start[feature + 1]):
            side[UP_TO, cell, 0], row = row, row + 1
    for k, entry in enumerate(entries):
        feature = paths.feature[entry]
        for cell in range(special[feature], start[feature + 1]):
            if is_barred(paths, entry, cell - special[feature]):
                rows[side[UP_TO, cell, 0], slot_of[k] >> 6] &= ~bit(slot_of[k])


@compiled
def _ordered_rows(
    rows: Array,
    side: Array,
    dropped: Array,
    keys: Array,
    owner: Array,
    start: Array,
    special: Array,
    used: int,
    stride: int,
) -> int:
    """Sweep all cells downward for UP_TO, then upward for FROM, which is the order of `keys`."""
    row = since = until = 0
    for key in range(-len(owner), len(owner)):
        direction, cell = (UP_TO, -1 - key) if key < 0 else (FROM, key)
        if cell >= special[owner[cell]]:
            continue
        if cell == (special[owner[cell]] - 1 if direction == UP_TO else start[owner[cell]]):
            row, since = 0, until
        while until < len(keys) and keys[until] == key:
            until += 1
        if until - since > stride:
            for word in range(rows.shape[1]):
                rows[used, word] = rows[row, word]
            for slot in dropped[since:until]:
                rows[used, slot >> 6] &= ~bit(slot)
            row, used, since = used, used + 1, until
        side[direction, cell, 0], side[direction, cell, 1], side[direction, cell, 2] = row, since, until
    return used


@inline
def keep_side(masks: LeafMasks, direction: int, cell: int, mask: Array) -> None:
    row = masks.rows[masks.side[direction, cell, 0]]
    for word in range(len(mask)):
        mask[word] &= row[word]
    for k in range(masks.side[direction, cell, 1], masks.side[direction, cell, 2]):
        mask[masks.dropped[k] >> 6] &= ~bit(masks.dropped[k])


@compiled_lean
def keep_range(masks: LeafMasks, feature: int, low: int, high: int, allowed: Array, mask: Array, spare: Array) -> None:
    """Keep in `mask` the leaves that the cells from `low` to `high` can reach. It is exact for one cell."""
    special = masks.special[feature]
    if high < special:
        keep_side(masks, FROM, low, mask)
        keep_side(masks, UP_TO, high, mask)
        return
    for word in range(len(mask)):
        spare[word] = ALL if low < special else ZERO
    if low < special:
        keep_side(masks, FROM, low, spare)
        keep_side(masks, UP_TO, special - 1, spare)
    for cell in range(max(low, special), high + 1):
        if allowed[cell]:
            row = masks.rows[masks.side[UP_TO, cell, 0]]
            for word in range(len(mask)):
                spare[word] |= row[word]
    for word in range(len(mask)):
        mask[word] &= spare[word]
