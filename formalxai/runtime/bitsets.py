"""Families of feature sets, stored one set to a row of 64-bit words."""

import numpy as np

from formalxai.runtime.arrays import Array, Flags, Ints, WordMatrix, Words
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.deadlines import NEVER, Deadline
from formalxai.runtime.instructions import ONE, ZERO, bit, trailing_zeros

_SLICE = 20_000_000  # subset tests between looks at the clock


def pack(flags: Array) -> Array:
    """Boolean rows as bit sets."""
    packed = np.zeros((len(flags), max(1, -(-flags.shape[1] // 64)) * 8), np.uint8)
    packed[:, : -(-flags.shape[1] // 8)] = np.packbits(flags, axis=1, bitorder="little")
    return packed.view(np.uint64)


def unpack(sets: Array, width: int) -> Array:
    """Bit sets as Boolean rows."""
    return np.unpackbits(sets.view(np.uint8), axis=-1, count=width, bitorder="little").view(bool)


def sizes(sets: Array) -> Array:
    return np.asarray(np.bitwise_count(sets).sum(axis=1, dtype=np.int64))


def union(sets: Array, width: int) -> Array:
    """Which features are in some set."""
    return unpack(np.bitwise_or.reduce(sets, axis=0), width)


def minimal(sets: Array, *, capped: bool = False, deadline: Deadline = NEVER) -> Array:
    """The positions of the sets that contain no other, smallest first, without repeats.

    That is quadratic where most sets are minimal. With `capped` the work is linear, and some supersets may stay:
    they change neither which sets hit the family nor any Shapley value.
    """
    size = sizes(sets)
    order = np.argsort(size.astype(np.min_scalar_type(64 * sets.shape[1])), kind="stable")
    kept, positions = np.empty_like(sets), np.empty(len(sets), np.int64)
    start = count = 0
    rivals, work = len(sets), 500_000 + 16 * len(sets) if capped else _SLICE
    while start < len(sets):
        start, count = _keep_minimal(sets, order, kept, positions, start, count, rivals, work)
        if capped:
            rivals, work = 64, _SLICE
        elif start < len(sets):
            deadline.check()
    return positions[:count].copy()


def minimal_with(sets: Array, wanted: Array) -> Array:
    """For each wanted feature, the position of the first minimal set that has it; else -1. `sets` come smallest first.

    This is far quicker than `minimal`, since only the sets of features that have none yet are tested.
    """
    positions = np.full(len(wanted), -1)
    _find_minimal_with(sets, pack(wanted[None])[0], positions)
    return positions


def contain_any(sets: Array, others: Array) -> Array:
    """Which of the sets contain one of the others."""
    contains = np.empty(len(sets), bool)
    _mark_supersets(sets, others, contains)
    return contains


@compiled
def _mark_supersets(sets: WordMatrix, others: WordMatrix, contains: Flags) -> None:
    for row in range(len(sets)):
        contains[row] = _first_subset(sets, row, others, len(others)) < len(others)


@inline
def _first_subset(sets: Array, row: int, others: Array, count: int) -> int:
    """The first of so many others that a set contains, or else `count`."""
    for other in range(count):
        outside = ZERO
        for word in range(sets.shape[1]):
            outside |= others[other, word] & ~sets[row, word]
        if outside == ZERO:
            return other
    return count


@compiled
def _find_minimal_with(sets: WordMatrix, waiting: Words, positions: Ints) -> None:
    for row in range(len(sets)):
        shared = ZERO
        for word in range(len(waiting)):
            shared |= sets[row, word] & waiting[word]
        if shared == ZERO or _first_subset(sets, row, sets, row) < row:
            continue
        for j in range(len(positions)):
            if sets[row, j >> 6] & waiting[j >> 6] & bit(j):
                positions[j] = row
                waiting[j >> 6] &= ~bit(j)


@compiled
def _keep_minimal(
    sets: WordMatrix, order: Ints, kept: WordMatrix, positions: Ints, start: int, count: int, rivals: int, work: int
) -> tuple[int, int]:
    """Test sets against the first `rivals` of those kept, until `work` tests are spent."""
    words = sets.shape[1]
    while start < len(order) and work > 0:
        row = order[start]
        subset = _first_subset(sets, row, kept, min(count, rivals))
        work -= min(subset + 1, count, rivals)
        if subset == min(count, rivals):
            for word in range(words):
                kept[count, word] = sets[row, word]
            positions[count] = row
            count += 1
        start += 1
    return start, count


def by_feature(sets: Array, width: int) -> Array:
    """The same family transposed, as a table `lacking`: bit k of row j says that set k lacks feature j.

    The last row stands for no feature at all, so it marks the places in use.
    """
    return pack(np.vstack([~unpack(sets, width).T, np.ones(len(sets), bool)]))


class SetStore:
    """The newest sets of a growing family, as `by_feature` has them."""

    def __init__(self, n_features: int, capacity: int) -> None:
        self.lacking = np.zeros((n_features + 1, 1), np.uint64)
        self.added = 0
        self._capacity = capacity

    def add(self, members: Array) -> None:
        is_full = self.added == 64 * self.lacking.shape[1]
        if is_full and self.added < self._capacity:  # at its capacity, the oldest set gives way instead
            self.lacking = np.hstack([self.lacking, np.zeros_like(self.lacking)])
        _store(self.lacking, members, self.added % self._capacity)
        self.added += 1


@compiled
def _store(lacking: WordMatrix, members: Flags, place: int) -> None:
    for j in range(len(lacking)):
        if j < len(members) and members[j]:
            lacking[j, place >> 6] &= ~bit(place)
        else:
            lacking[j, place >> 6] |= bit(place)


@compiled
def any_avoids(lacking: WordMatrix, features: Flags) -> bool:
    """Whether some stored set has none of these features."""
    for word in range(lacking.shape[1]):
        left = lacking[-1, word]
        for j in range(len(features)):
            left &= lacking[j, word] | (np.uint64(features[j]) - ONE)  # all ones, unless j is one of the features
            if left == ZERO:
                break
        if left:
            return True
    return False


@inline
def _intersect(unhit: Array, row: Array) -> bool:
    left = ZERO
    for word in range(len(row)):
        unhit[word] &= row[word]
        left |= unhit[word]
    return bool(left)


@compiled
def trim_hitting_set(lacking: WordMatrix, chosen: Flags) -> None:
    """Drop the features that are not needed to hit every stored set."""
    for j in range(len(chosen)):
        if chosen[j]:
            chosen[j] = False
            chosen[j] = any_avoids(lacking, chosen)


@inner
def hitting_prefix(lacking: WordMatrix, order: Ints, unhit: Words) -> int:
    """The length of the shortest prefix that hits every set, or else of all the order. `unhit` is scratch space."""
    unhit[:] = ~ZERO
    length, alive = 0, _intersect(unhit, lacking[-1])
    while alive and length < len(order):
        alive, length = _intersect(unhit, lacking[order[length]]), length + 1
    return length


@inner
def first_unhit(lacking: WordMatrix, features: Ints, unhit: Words) -> int:
    """The first set that has none of the features that are listed, or -1. `unhit` is scratch space."""
    hitting_prefix(lacking, features, unhit)
    for word in range(lacking.shape[1]):
        if unhit[word]:
            return 64 * word + trailing_zeros(unhit[word])
    return -1
