"""Counterexamples in large trees, by simulated annealing (Kirkpatrick, Gelatt and Vecchi, Science 220, 1983).

A forest's votes tie nearly everywhere, so coordinate ascent (`local_search.py`) is soon stuck. Annealing moves one
feature at a time too, but to a random step of the gap, with

    P(step) ∝ exp(gap at that step / temperature),

which is Gibbs sampling. The temperature falls from sweep to sweep. That finds in a millisecond what takes branch and
bound a second. It proves nothing, but what it finds is real.

It needs no table of leaves. Only the trees whose present path tests a feature have a part in that feature's steps, and
each is walked from that test on.
"""

import itertools
from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from formalxai.models.decisions import Goal
from formalxai.oracles.query import Found
from formalxai.runtime.arrays import Array, Floats, Int32Matrix, Int32s, IntMatrix, Ints, Uint32s, WordMatrix, Words
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.instructions import GOLDEN, ONE, ZERO, below, bit, mix, signed, trailing_zeros
from formalxai.runtime.records import record
from formalxai.trees.cells import Grid
from formalxai.trees.leaf_masks import gaps_for
from formalxai.trees.local_search import HOPEFUL, SLICE
from formalxai.trees.nodes import Nodes, depths_of, goes_left

# A node in one cache line's quarter. A leaf has 0 for its children, since that node is a root.
_TEST = np.dtype([(name, np.uint32) for name in ("feature", "cut", "left", "right")], align=True)
_VISIT = np.dtype([(name, np.uint32) for name in ("node", "first", "stop")], align=True)  # and the cells that reach it
# The step at which the gap plus such noise is highest has just the chance that Gibbs sampling asks for.
_GUMBEL = np.random.default_rng(0).gumbel(size=4096)

# These bear on the speed alone.
_HOT, _COLD = 0.5, 0.12  # temperatures, as shares of what one tree usually gains or loses by a move
_SWEEPS_OF_A_COOLING = 16
_VISITS_IN_A_MICROSECOND = 130
_TALLY = np.dtype([("visits", np.int64), ("stream", np.uint64), ("sizes", float), ("squares", float)])


@record
class Annealing(NamedTuple):
    """The gap of one goal over some cells, and how hard to search them."""

    nodes: Nodes
    tests: Annotated[Array, _TEST, 1]  # by node
    roots: Ints  # of the trees that add to the gap
    worth: Floats  # by node
    high: float  # the sum of leaves from which the prediction certainly changes
    start: Ints  # these three are those of `Cells`
    special: Ints
    value: Floats
    next_allowed: Ints  # by cell, the first allowed one from there on
    home: Int32s  # by feature, its cell while it is not free
    depth: int  # of the deepest leaf
    noise: Floats
    n_sweeps: int  # before a set of free features is given up
    seed: int

    def lower(self, orders: Array, n_free: Array, cells: Array, deadline: Deadline) -> None:
        """As `LocalSearch.lower`."""
        n_trees, n_cells = len(self.roots), len(self.value)
        point = PointWithPaths(
            cells=np.empty_like(self.home),
            paths=np.empty((n_trees, self.depth + 1), np.uint32),
            depths=np.empty(n_trees, np.uint32),
            tested_in=np.empty((len(self.home), -(-n_trees // 64)), np.uint64),
            tally=np.zeros(1, _TALLY),
            rises=np.zeros(n_cells),
            is_edge=np.zeros(n_cells // 64 + 1, np.uint64),
            waiting=np.empty(self.depth + 1, _VISIT),
        )
        done = 0
        while done < len(orders):
            deadline.check()
            done = lower_by_annealing(self, point, orders, n_free, cells, done, SLICE * _VISITS_IN_A_MICROSECOND)
            deadline.spend(int(point.tally[0]["visits"]) / _VISITS_IN_A_MICROSECOND)

    def efforts(self, orders: Array, n_free: Array, deadline: Deadline) -> list["Annealing"]:
        """As `LocalSearch.efforts`."""
        return [self._replace(n_sweeps=count) for count in (1, 4, 16, 48, 144)]


@record
class PointWithPaths(NamedTuple):
    cells: Int32s  # by feature
    paths: Annotated[Array, np.uint32, 2]  # by tree, the nodes from its root to the point's leaf
    depths: Uint32s  # by tree, the place of that leaf
    tested_in: WordMatrix  # by feature, a bit for each tree whose path tests it, or has done so
    tally: Annotated[Array, _TALLY, 1]  # nodes visited; the random stream; and sums over the changes of single trees
    rises: Floats  # scratch space, by cell: by how much the gap rises there, or for a special cell what it gains
    is_edge: Words  # a bit for each cell at which it does
    waiting: Annotated[Array, _VISIT, 1]


def annealing_in(grid: Grid, goal: Goal, allowed: Array, home: Array, n_sweeps: int) -> Annealing:
    model, cells, gaps = grid.model, grid.cells, gaps_for(grid, goal)
    tests, depth = model.table("tests", lambda: _tests_of(grid))
    own_or_none = np.where(allowed, np.arange(len(allowed)), len(allowed))
    return Annealing(
        nodes=model.nodes,
        tests=tests,
        roots=model.nodes.roots[gaps.trees],
        worth=gaps.lower,
        high=float(goal.high - gaps.base),
        start=cells.start,
        special=cells.special,
        value=cells.low,
        next_allowed=np.minimum.accumulate(own_or_none[::-1])[::-1].copy(),
        home=home,
        depth=depth,
        noise=_GUMBEL,
        n_sweeps=n_sweeps,
        seed=0,
    )


def annealed(grid: Grid, goal: Goal, region: Array, order: Array, deadline: Deadline) -> Iterator[Found | None]:
    """Try to meet a goal in a region, again and again. The early features of `order` are the first to be left alone."""
    cells, allowed = grid.cells, np.flatnonzero(region)
    home = np.where(region[grid.home], grid.home, allowed[allowed.searchsorted(cells.start[:-1])]).astype(np.int32)
    can_move = np.add.reduceat(region, cells.start[:-1], dtype=int) > 1
    order = order if len(order) else np.arange(len(home))
    backward, chosen = order[can_move[order]][::-1][None].copy(), np.empty((1, len(home)), np.int32)
    annealing = annealing_in(grid, goal, region, home, 2 * _SWEEPS_OF_A_COOLING)
    for seed in itertools.count():
        n_free = np.array([backward.size + 1])
        annealing._replace(seed=seed).lower(backward, n_free, chosen, deadline)
        yield Found(chosen[0].copy()) if n_free[0] <= backward.size else None


def _tests_of(grid: Grid) -> tuple[Array, int]:
    """All nodes, and the depth of the deepest."""
    nodes, tests = grid.model.nodes, np.empty(len(grid.cells.cut), _TEST)
    tests["feature"], tests["cut"] = nodes.feature, grid.cells.cut
    tests["left"], tests["right"] = nodes.left.clip(0), nodes.right.clip(0)
    return tests, int(depths_of(nodes).max())


@compiled
def lower_by_annealing(
    land: Annealing, point: PointWithPaths, orders: IntMatrix, n_free: Ints, cells: Int32Matrix, first: int, most: int
) -> int:
    """From draw `first` on, until about `most` nodes are visited. Return the next draw."""
    tally = point.tally[0]
    tally["visits"] = 0
    for draw in range(first, len(orders)):
        if tally["visits"] >= most:
            return draw
        order, size = orders[draw], 0
        tally["stream"], tally["sizes"], tally["squares"] = np.uint64(land.seed), 0.0, 0.0
        for feature in order:  # so a draw's result depends on that draw alone
            tally["stream"] = tally["stream"] * GOLDEN + np.uint64(feature)
        gap = _go_home(land, point)
        hopeful = gap + HOPEFUL * (land.high - gap)

        # Free the features until the goal is met. Then send the last one home, while the others can make up for it.
        while gap < land.high and size < n_free[draw] - 1:
            gap, size = gap + _improve(land, point, order[size], 0.0), size + 1
        while size:
            gap = _anneal(land, point, order[:size], gap, hopeful)
            if gap < land.high or _gap_at(land, point) < land.high:
                break
            n_free[draw] = size
            for feature in range(len(point.cells) if len(cells) else 0):
                cells[draw, feature] = point.cells[feature]
            size -= 1
            gap += _move(land, point, order[size], land.home[order[size]])
    return len(orders)


@inner
def _anneal(land: Annealing, point: PointWithPaths, free: Array, gap: float, hopeful: float) -> float:
    """Sweep over the free features until the goal is met, and return the gap. Each cooling ends at a temperature of 0,
    and so does the first sweep. The search goes on from there only if the gap has become `hopeful`."""
    tally, length = point.tally[0], min(land.n_sweeps, _SWEEPS_OF_A_COOLING)
    for sweep in range(land.n_sweeps + 1):
        swing, left = tally["squares"] / max(tally["sizes"], 1e-300), -sweep % length
        temperature = swing * (_COLD + (_HOT - _COLD) * left / length) if left else 0.0
        for feature in free:
            if gap >= land.high:
                return gap
            gap += _improve(land, point, feature, temperature)
        if not left and gap < hopeful:
            break
    return gap


@inner
def _improve(land: Annealing, point: PointWithPaths, feature: int, temperature: float) -> float:
    """Move a feature to its best allowed cell, or at a temperature to a good one. Return what the gap gains."""
    own, first, special = signed(point.cells[feature]), land.start[feature], land.special[feature]
    for word in range(point.tested_in.shape[1]):
        trees = point.tested_in[feature, word]
        while trees:
            _add_steps(land, point, feature, 64 * word + trailing_zeros(trees))
            trees &= trees - ONE
    point.tally[0]["stream"] += GOLDEN
    random = mix(point.tally[0]["stream"])
    wish = first + signed(below(random, special - first)) if temperature > 0 else own  # where to be within a step

    best, best_gain, gain, k = own, -np.inf, 0.0, signed(random & np.uint64(0xFFFF))
    while first < land.start[feature + 1]:
        stop = first + 1 if first >= special else _next_edge(point.is_edge, first + 1, special)
        gain = point.rises[first] + (gain if first < special else 0.0)
        point.rises[first] = 0.0
        point.is_edge[first >> 6] &= ~bit(first)
        cell = land.next_allowed[min(max(wish, first), stop - 1)]
        cell = cell if cell < stop else land.next_allowed[first]
        noisy = gain + temperature * land.noise[k & (len(land.noise) - 1)] + 1e-12 * (cell == own)  # a tie stays
        if cell < stop and noisy > best_gain:
            best, best_gain = cell, noisy
        first, k = stop, k + 1
    return _move(land, point, feature, best)


@inline
def _add_steps(land: Annealing, point: PointWithPaths, feature: int, tree: int) -> None:
    """Add to `rises` what one tree gains in each cell of a feature."""
    tests, path, depth, waiting = land.tests, point.paths[tree], point.depths[tree], point.waiting
    top = 0
    while top < depth and tests[path[top]]["feature"] != feature:
        top += 1
    if top == depth:
        point.tested_in[feature, tree >> 6] &= ~bit(tree)
        return
    now, special, n_visits, n_waiting = land.worth[path[depth]], land.special[feature], 4, 1
    waiting[0]["node"], waiting[0]["first"], waiting[0]["stop"] = path[top], land.start[feature], special
    while n_waiting:
        n_waiting -= 1
        node, first, stop = waiting[n_waiting]["node"], waiting[n_waiting]["first"], waiting[n_waiting]["stop"]
        while tests[node]["left"] and first < stop:
            test, n_visits = tests[node], n_visits + 1
            if test["feature"] == feature:
                later = waiting[n_waiting]
                later["node"], later["first"], later["stop"] = test["right"], max(first, test["cut"]), stop
                node, stop, n_waiting = test["left"], min(stop, test["cut"]), n_waiting + 1
            else:
                node = _child(land, node, point.cells[test["feature"]])
        if first < stop and land.worth[node] != now:
            _add_rise(point, first, land.worth[node] - now)
            if stop < special:
                _add_rise(point, stop, now - land.worth[node])
    for cell in range(special, land.start[feature + 1]):  # these have no order, so each is tried
        if land.next_allowed[cell] == cell:
            node = path[top]
            while tests[node]["left"]:
                tested, n_visits = tests[node]["feature"], n_visits + 1
                node = _child(land, node, cell if tested == feature else point.cells[tested])
            point.rises[cell] += land.worth[node] - now
    point.tally[0]["visits"] += n_visits


@inline
def _add_rise(point: PointWithPaths, cell: np.uint32, rise: float) -> None:
    point.rises[cell] += rise
    point.is_edge[cell >> np.uint32(6)] |= bit(signed(cell))


@inline
def _next_edge(is_edge: Array, cell: int, stop: int) -> int:
    """The first marked cell from this one on, or else `stop`."""
    while cell < stop:
        later = is_edge[cell >> 6] >> np.uint64(cell & 63)
        if later != ZERO:
            return cell + trailing_zeros(later)
        cell = (cell | 63) + 1
    return stop


@inner
def _move(land: Annealing, point: PointWithPaths, feature: int, cell: int) -> float:
    """Put a feature in a cell, and return what the gap gains."""
    if cell == point.cells[feature]:
        return 0.0
    point.cells[feature], gain = cell, 0.0
    for word in range(point.tested_in.shape[1]):
        trees = point.tested_in[feature, word]
        while trees:
            tree, trees = 64 * word + trailing_zeros(trees), trees & (trees - ONE)
            path, depth = point.paths[tree], point.depths[tree]
            point.tally[0]["visits"] += 4
            for place in range(depth):
                if land.tests[path[place]]["feature"] == feature and _child(land, path[place], cell) != path[place + 1]:
                    before = land.worth[path[depth]]
                    swing = land.worth[_descend(land, point, tree, place)] - before
                    gain += swing
                    point.tally[0]["sizes"] += abs(swing)
                    point.tally[0]["squares"] += swing * swing
                    break
    return gain


@inline
def _descend(land: Annealing, point: PointWithPaths, tree: int, place: int) -> np.uint32:
    """Follow the point from this place in a tree's path, and return its leaf."""
    path, node, first = point.paths[tree], point.paths[tree, place], place
    while land.tests[node]["left"]:
        feature = land.tests[node]["feature"]
        point.tested_in[feature, np.uint32(tree >> 6)] |= bit(tree)
        node, place = _child(land, node, point.cells[feature]), place + 1
        path[np.uint32(place)] = node
    point.depths[tree] = place
    point.tally[0]["visits"] += place - first
    return np.uint32(node)


@inline
def _child(land: Annealing, node: np.uint32, cell: int) -> np.uint32:
    test = land.tests[node]
    is_left = cell < test["cut"]
    if cell >= land.special[test["feature"]]:
        is_left = _goes_left(land, signed(node), cell)
    return np.uint32(test["right"] ^ ((test["left"] ^ test["right"]) * np.uint32(is_left)))  # with no branch to guess


@inner
def _goes_left(land: Annealing, node: int, special_cell: int) -> bool:
    return goes_left(land.nodes, node, land.value[special_cell])


@inner
def _gap_at(land: Annealing, point: PointWithPaths) -> float:
    """Added up afresh, where a sum of gains would have gathered roundings."""
    gap = 0.0
    for tree in range(len(land.roots)):
        gap += land.worth[point.paths[tree, point.depths[tree]]]
    return gap


@inner
def _go_home(land: Annealing, point: PointWithPaths) -> float:
    """Put every feature at home, and return the gap there."""
    for feature in range(len(land.home)):
        point.cells[feature] = land.home[feature]
        for word in range(point.tested_in.shape[1]):
            point.tested_in[feature, word] = ZERO
    for tree in range(len(land.roots)):
        point.paths[tree, 0] = land.roots[tree]
        _descend(land, point, tree, 0)
    return _gap_at(land, point)
