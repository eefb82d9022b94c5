"""What each leaf asks of each feature on its path, in cells."""

from typing import NamedTuple

import numpy as np

from formalxai.runtime.arrays import Array, Floats, Int32s, Ints, Words
from formalxai.runtime.bitsets import unpack
from formalxai.runtime.compiling import compiled
from formalxai.runtime.instructions import bit
from formalxai.runtime.records import record
from formalxai.trees.cells import Cells, cells_of
from formalxai.trees.ensemble import TreeEnsemble
from formalxai.trees.nodes import Nodes, goes_left, parents_of


@record
class Paths(NamedTuple):
    """One entry for each leaf and each feature that is tested above it."""

    start: Ints  # by node, with one more for the end; an inner node has no entries
    feature: Int32s
    low: Int32s  # the first and the last ordered cell that lead to the leaf
    high: Int32s
    barred_at: Ints  # where the entry's bits in `barred` start
    barred: Words  # a bit for each special cell of the feature, set if it does not lead to the leaf


def paths_of(model: TreeEnsemble) -> Paths:
    def trace() -> Paths:
        cells, nodes = cells_of(model), model.nodes
        parent, n_special = parents_of(nodes), cells.start[1:] - cells.special
        start = np.zeros(len(parent) + 1, np.int64)
        n_bits = _count_entries(nodes, parent, n_special, start, np.full(len(n_special), -1))
        barred_at, barred = np.empty(start[-1], np.int64), np.zeros(n_bits // 64 + 1, np.uint64)
        features, lows, highs = np.empty((3, start[-1]), np.int32)
        paths = Paths(start, features, lows, highs, barred_at, barred)
        _trace(nodes, parent, cells.start, cells.special, cells.low, cells.cut, paths, np.full(len(n_special), -1))
        return paths

    return model.memo.get("paths", trace)


def masses(paths: Paths, cells: Cells, weights: Array) -> Array:
    """For each entry, the total weight of the cells that lead to its leaf."""
    weights, total = weights.astype(float), np.zeros(len(paths.feature))
    _weigh(paths, cells.start, cells.special, weights, np.append(0.0, np.cumsum(weights)), total)
    return total


def leaf_of_entries(paths: Paths) -> Array:
    return np.repeat(np.arange(len(paths.start) - 1), np.diff(paths.start))


def leading_cells(paths: Paths, cells: Cells, entry: int) -> Array:
    """For each cell of an entry's feature, whether it leads to the entry's leaf."""
    feature = paths.feature[entry]
    ordered = np.arange(cells.start[feature], cells.special[feature])
    word, first = divmod(paths.barred_at[entry], 64)
    bars = unpack(paths.barred[word:], first + cells.start[feature + 1] - cells.special[feature])[first:]
    return np.append((paths.low[entry] <= ordered) & (ordered <= paths.high[entry]), ~bars)


@compiled
def _weigh(paths: Paths, first: Ints, special: Ints, weights: Floats, before: Floats, total: Floats) -> None:
    for entry in range(len(total)):
        feature = paths.feature[entry]
        if paths.low[entry] <= paths.high[entry]:
            total[entry] = before[paths.high[entry] + 1] - before[paths.low[entry]]
        for cell in range(special[feature], first[feature + 1]):
            position = paths.barred_at[entry] + cell - special[feature]
            if not paths.barred[position >> 6] & bit(position):
                total[entry] += weights[cell]


@compiled
def _count_entries(nodes: Nodes, parent: Ints, n_special: Ints, start: Ints, seen_at: Ints) -> int:
    """Fill in `start`, and return the number of bits in `barred`."""
    bits = 0
    for leaf in range(len(parent)):
        start[leaf + 1], node = start[leaf], parent[leaf] if nodes.left[leaf] < 0 else -1
        while node >= 0:
            tested = nodes.feature[node]
            if seen_at[tested] != leaf:
                seen_at[tested], bits = leaf, bits + n_special[tested]
                start[leaf + 1] += 1
            node = parent[node]
    return bits


@compiled
def _trace(
    nodes: Nodes, parent: Ints, first: Ints, special: Ints, value: Floats, cut: Ints, paths: Paths, entry_of: Ints
) -> None:
    start, feature, low, high, barred_at = paths.start, paths.feature, paths.low, paths.high, paths.barred_at
    count = bits = 0
    for leaf in range(len(parent)):
        child = leaf
        while nodes.left[leaf] < 0 and parent[child] >= 0:
            node = parent[child]
            tested, left = nodes.feature[node], nodes.left[node] == child
            if entry_of[tested] < start[leaf]:
                entry_of[tested], feature[count], barred_at[count] = count, tested, bits
                low[count], high[count] = first[tested], special[tested] - 1
                count, bits = count + 1, bits + first[tested + 1] - special[tested]
            entry = entry_of[tested]
            if left:
                high[entry] = min(high[entry], cut[node] - 1)
            else:
                low[entry] = max(low[entry], cut[node])
            if low[entry] > high[entry]:  # no ordered cell gets here, so put the range beyond them all
                low[entry], high[entry] = special[tested], first[tested] - 1
            for cell in range(special[tested], first[tested + 1]):
                if goes_left(nodes, node, value[cell]) != left:
                    position = barred_at[entry] + cell - special[tested]
                    paths.barred[position >> 6] |= bit(position)
            child = node
