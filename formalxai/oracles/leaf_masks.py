"""The tables behind the search: for one goal, which leaves each range of cells can reach.

A mask has a bit, or slot, for each leaf. A tree takes whole words, and its leaves are sorted by what they add to
the gap, so that its best reachable leaf is its lowest bit.
"""

from typing import NamedTuple

from formalxai.core.compiled import ALL, ZERO, bit, inline, inner
from formalxai.core.schema import Array

UP_TO, FROM = 0, 1
UPPER, LOWER, KIND = 0, 1, 2  # the rows of `gap`, which are those of `Gaps`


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


@inline
def keep_side(masks: LeafMasks, direction: int, cell: int, mask: Array) -> None:
    row = masks.rows[masks.side[direction, cell, 0]]
    for word in range(len(mask)):
        mask[word] &= row[word]
    for k in range(masks.side[direction, cell, 1], masks.side[direction, cell, 2]):
        mask[masks.dropped[k] >> 6] &= ~bit(masks.dropped[k])


@inner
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


@inline
def copy_mask(source: Array, target: Array) -> None:
    for word in range(len(target)):
        target[word] = source[word]
