"""The part of an ensemble that a region of cells can reach.

With most features fixed, a deep tree comes down to a few leaves, and to the few tests at which the region parts.
"""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from formalxai.runtime.arrays import Array, Flags, Floats, Ints
from formalxai.runtime.compiling import compiled, inline
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.records import record
from formalxai.trees.cells import cells_of
from formalxai.trees.ensemble import TreeEnsemble
from formalxai.trees.nodes import Nodes, goes_left

NO_FORK = -1
# A node, the branch above it, and the number of forks above it.
_PLACE = np.dtype([("node", np.int32), ("branch", np.int32), ("depth", np.int32)], align=True)
Places: TypeAlias = Annotated[Array, _PLACE, 1]
_FORK_MICROSECONDS = 0.1


@record
class CellRegion(NamedTuple):
    """Some cells, in the form that kernels take."""

    allowed: Flags  # by cell
    first: Ints  # by feature, its first allowed ordered cell
    last: Ints  # and its last, which is below the first if there is none
    has_special: Flags  # by feature, whether some special cell is allowed
    start: Ints  # these four are those of `Cells`
    special: Ints
    value: Floats
    cut: Ints


@record
class Restriction(NamedTuple):
    """A *fork* is a test that the region passes both ways. A *branch* is 2 × a fork, plus 1 on its right side."""

    region: CellRegion
    first_leaf: Ints  # by tree, with one more for the end
    leaves: Places  # their places
    forks: Places

    def best_sum(self, values: Array) -> float:
        """The sum of each tree's greatest value, of those that its leaves have here."""
        return float(np.maximum.reduceat(values[self.leaves["node"]], self.first_leaf[:-1]).sum())


def restriction(
    model: TreeEnsemble, trees: Array, allowed: Array, most: float, deadline: Deadline
) -> Restriction | None:
    """What the allowed cells reach of some trees, or None if that is more than `most` leaves."""
    cells = cells_of(model)
    ends = cells.start[:-1].copy(), cells.special - 1, np.zeros(len(cells.special), bool)
    region = CellRegion(allowed, *ends, cells.start, cells.special, cells.low, cells.cut)
    _move_ends_in(region)
    room = int(min(most, len(model.values))) + 2  # the descent needs two free rows beyond its last leaf
    part = Restriction(region, np.zeros(len(trees) + 1, np.int64), np.empty(room, _PLACE), np.empty(room, _PLACE))
    waiting, done = np.empty(room, _PLACE), 0
    while done < len(trees):
        deadline.check()
        done = _descend(model.nodes, model.nodes.roots[trees], part, waiting, done)
        if done < 0:
            deadline.spend(room * _FORK_MICROSECONDS)
            return None
    n_leaves = part.first_leaf[-1]
    deadline.spend(n_leaves * _FORK_MICROSECONDS)
    return part._replace(leaves=part.leaves[:n_leaves], forks=part.forks[: n_leaves - len(trees)])


@compiled
def _move_ends_in(region: CellRegion) -> None:
    allowed, first, last = region.allowed, region.first, region.last
    for feature in range(len(first)):
        while first[feature] <= last[feature] and not allowed[first[feature]]:
            first[feature] += 1
        while first[feature] <= last[feature] and not allowed[last[feature]]:
            last[feature] -= 1
        for cell in range(region.special[feature], region.start[feature + 1]):
            region.has_special[feature] |= allowed[cell]


@compiled
def _descend(nodes: Nodes, roots: Ints, part: Restriction, waiting: Places, first_tree: int) -> int:
    """Add trees, until a slice of work is done. Return the next tree, or -1 if there is no more room."""
    for tree in range(first_tree, len(roots)):
        n_leaves = part.first_leaf[tree]
        if n_leaves - part.first_leaf[first_tree] > 200_000:
            return tree
        n_forks, n_waiting = n_leaves - tree, 0  # a tree has one fork less than leaves
        node, branch, depth = roots[tree], NO_FORK, 0
        while True:
            if n_leaves + n_waiting + 1 >= len(part.leaves):
                return -1
            if nodes.left[node] >= 0:
                left, right = _ways(nodes, part.region, node)
                if left and right:
                    _note(part.forks, n_forks, node, branch, depth)
                    branch, depth = 2 * n_forks, depth + 1
                    _note(waiting, n_waiting, nodes.right[node], branch + 1, depth)
                    n_forks, n_waiting = n_forks + 1, n_waiting + 1
                node = nodes.left[node] if left else nodes.right[node]
                continue
            _note(part.leaves, n_leaves, node, branch, depth)
            n_leaves += 1
            if n_waiting == 0:
                break
            n_waiting -= 1
            node, branch, depth = waiting[n_waiting]["node"], waiting[n_waiting]["branch"], waiting[n_waiting]["depth"]
        part.first_leaf[tree + 1] = n_leaves
    return len(roots)


@inline
def _note(places: Array, k: int, node: int, branch: int, depth: int) -> None:
    places[k]["node"], places[k]["branch"], places[k]["depth"] = node, branch, depth


@inline
def _ways(nodes: Nodes, region: CellRegion, node: int) -> tuple[bool, bool]:
    """Whether some allowed cell goes left, and whether some goes right."""
    feature = nodes.feature[node]
    first, last = region.first[feature], region.last[feature]
    left = first <= last and first < region.cut[node]
    right = first <= last and last >= region.cut[node]
    if region.has_special[feature]:
        for cell in range(region.special[feature], region.start[feature + 1]):
            if region.allowed[cell]:
                is_left = goes_left(nodes, node, region.value[cell])
                left, right = left or is_left, right or not is_left
    return left, right
