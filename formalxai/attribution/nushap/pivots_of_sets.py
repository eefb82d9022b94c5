"""Sample the pivots of a game whose CXps are all known.

A permutation is shuffled only as far as its pivot. The 64 smallest sets come first, and nearly always decide it. The
others are checked a block at a time, for a whole batch of permutations, so that the table passes through the cache
once for each batch.
"""

from typing import Annotated, NamedTuple

import numpy as np

from formalxai.attribution.nushap.guarantee import PivotSampler
from formalxai.runtime.arrays import Array, Ints, Uint32s, WordMatrix, Words
from formalxai.runtime.bitsets import sizes, union
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.instructions import ALL, BLOCK_WORDS, GOLDEN, ONE, and_rows, below, bit, mix, trailing_zeros
from formalxai.runtime.records import record

_BLOCK = 64 * BLOCK_WORDS
_BATCH_BYTES, _BLOCKS_BETWEEN_PAUSES = 1 << 19, 500_000
_HALF = np.uint64(32)
_SURVIVORS = 0.05  # how many sets of a block are expected to be unhit after its usual number of features


@record
class _Batch(NamedTuple):
    orders: Annotated[Array, np.uint32, 2]  # a permutation of the players for each draw
    lengths: Ints  # how much of each has been shuffled, which is the least prefix that hits the sets so far
    unhit: Words
    randoms: Uint32s
    stream: Words  # the state of the generator


class HittingSampler(PivotSampler):
    """The pivot of a permutation is the feature that hits the last unhit set. `sets` come smallest first."""

    def __init__(self, sets: Array, n_features: int, seed: int, deadline: Deadline) -> None:
        super().__init__(union(sets, n_features))
        features, self._deadline = np.flatnonzero(self.players).astype(np.uint32), deadline
        self._head = _lacking(sets[:64], n_features, 1).ravel()
        self._blocks = _lacking(sets[64:], n_features, BLOCK_WORDS)
        # Each feature of a prefix leaves about this share of a block's sets unhit. It only decides when to look.
        lacks = (1 - sizes(sets[64::_BLOCK]) / len(features)).clip(1e-9)
        self._usual = np.ceil(np.log(_SURVIVORS / _BLOCK) / np.log(lacks)).astype(np.int64)
        batch = int(np.clip(_BATCH_BYTES // features.nbytes, 16, 1024)) if len(self._blocks) > 16 else 16
        self._batch = _Batch(
            orders=np.tile(features, (batch, 1)),
            lengths=np.empty(batch, np.int64),
            unhit=np.empty(BLOCK_WORDS, np.uint64),
            randoms=np.empty(1024 + 4 * len(features), np.uint32),
            stream=np.random.SeedSequence(seed).generate_state(1, np.uint64),
        )
        self._step = batch * (1 + _BLOCKS_BETWEEN_PAUSES // (batch * (len(self._blocks) + 8)))

    def draw(self, count: int) -> None:
        for done in range(0, count, self._step):
            self._deadline.check()
            size = min(self._step, count - done)
            _count_pivots(self._head, self._blocks, self._usual, self._batch, size, self.counts)
            self.drawn += size


def _lacking(sets: Array, n_features: int, words: int) -> Array:
    """For each block of so many words and each feature, a bit for each set that lacks it. Rows start cache lines."""
    size = -(-len(sets) // (64 * words)) * n_features * words
    memory = np.zeros(size + 7, np.uint64)
    first = -memory.ctypes.data % 64 // 8  # the words before the next line of 64 bytes
    table = memory[first : first + size].reshape(-1, n_features, words)
    _transpose(sets, table)
    return table


@compiled
def _transpose(sets: WordMatrix, table: Annotated[Array, np.uint64, 3]) -> None:
    for start in range(0, len(sets), 64):
        (block, place), count = divmod(start >> 6, table.shape[2]), min(64, len(sets) - start)
        for feature in range(table.shape[1]):
            table[block, feature, place] = ALL >> np.uint64(64 - count)
        for k in range(count):
            for word in range(sets.shape[1]):
                members = sets[start + k, word]
                while members:
                    table[block, 64 * word + trailing_zeros(members), place] &= ~bit(k)
                    members &= members - ONE


@inner
def _refill(randoms: Array, stream: Array) -> None:
    """Random numbers in bulk, two from each word, which compiles to vector instructions."""
    origin, half = stream[0], len(randoms) // 2
    for k in range(half):
        word = mix(origin + np.uint64(k) * GOLDEN)
        randoms[k], randoms[np.uint64(half + k)] = word >> _HALF, word & (ALL >> _HALF)
    stream[0] = origin + np.uint64(half) * GOLDEN


@inline
def _extend(order: Array, length: int, random: np.uint64) -> np.uint32:
    """One step of a Fisher–Yates shuffle, which is uniform from any arrangement."""
    place = np.uint64(length)
    other = place + below(random, len(order) - length)
    feature: np.uint32 = order[other]
    order[other], order[place] = order[place], feature
    return feature


@compiled
def _count_pivots(
    head: Words, blocks: Annotated[Array, np.uint64, 3], usual: Ints, batch: _Batch, draws: int, counts: Ints
) -> None:
    orders, lengths, unhit, randoms, stream = batch.orders, batch.lengths, batch.unhit, batch.randoms, batch.stream
    used, width = len(randoms), orders.shape[1]
    for done in range(0, draws, len(orders)):
        size = min(len(orders), draws - done)
        for draw in range(size):
            if used + width > len(randoms):
                _refill(randoms, stream)
                used = 0
            left, length, order = ALL, 0, orders[draw]
            while left:
                left &= head[_extend(order, length, np.uint64(randoms[np.uint64(used + length)]) << _HALF)]
                length += 1
            lengths[draw], used = length, used + length
        for b in range(len(blocks)):
            for draw in range(size):
                block, order, length = blocks[b], orders[draw], lengths[draw]
                early = min(usual[b], length)
                alive = and_rows(unhit, block, order, 0, early) and and_rows(unhit, block, order, early, length)
                while alive:
                    _extend(order, length, mix(stream[0]))
                    stream[0] += GOLDEN
                    alive, length = and_rows(unhit, block, order, length, length + 1), length + 1
                    lengths[draw] = length
        for draw in range(size):
            counts[orders[draw, np.uint64(lengths[draw] - 1)]] += 1
