"""Trees as clauses. encodings/cnf.md specifies them.

Variable j + 1 says that feature j is fixed. A feature's cells, in order, are a ladder of "at most this cell" variables,
and each node has a literal that is true where the point reaches it. Any assignment is a point of the feature space.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from formalxai.core.errors import UnsupportedModelError
from formalxai.core.schema import Array, show
from formalxai.formulas.clauses import Clauses
from formalxai.formulas.integer_sums import WholeGoal
from formalxai.models.trees import TreeEnsemble, directions
from formalxai.problems.cells import tests_by_feature
from formalxai.problems.grid import Grid
from formalxai.problems.problem import Problem


class Losses(NamedTuple):
    """What each leaf is worth less than its tree's best. A goal is within reach where these sum to at most `budget`."""

    by_tree: list[dict[int, int]]  # from the literal of a leaf to its loss
    budget: int


class TreeCnf(Clauses):
    def __init__(self, grid: Grid, trees: Iterable[int]) -> None:
        names = grid.problem.schema.names
        super().__init__(len(names))
        self.legend |= {j + 1: f"{name} is fixed: {grid.problem.near.condition(j)}" for j, name in enumerate(names)}
        self._grid, self._tests = grid, np.zeros(len(grid.model.values), np.int64)
        self._ladders: dict[int, tuple[list[int], list[int]]] = {}
        self.leaves: dict[int, dict[int, int]] = {}  # by tree, from each reachable leaf to its literal
        trees = list(trees)
        for feature, nodes in enumerate(tests_by_feature(grid.model)):
            if len(nodes := nodes[np.isin(grid.model.tree_of[nodes], trees)]):
                self._add_ladder(feature)
                self._add_tests(feature, nodes)
        for tree in trees:
            self._add_tree(tree)

    def cells(self, assignment: Array) -> Array:
        """The point that an assignment, with a truth value at each variable's position, stands for."""
        chosen = self._grid.home.copy()
        for feature, (cells, rungs) in self._ladders.items():
            chosen[feature] = cells[assignment[rungs].argmax()]
        return chosen

    def losses(self, goal: WholeGoal) -> Losses:
        by_tree, budget = [], -goal.least
        for tree in goal.gaps.trees.tolist():
            worth = goal.worth[list(self.leaves[tree])]
            by_tree.append(dict(zip(self.leaves[tree].values(), (worth.max() - worth).tolist(), strict=True)))
            budget += int(worth.max())
        return Losses(by_tree, budget)

    def steps(self, losses: Losses) -> dict[int, int]:
        """The same losses as weights on "this tree loses at least so much", which propagates far better."""
        weights: dict[int, int] = {}
        for tree in losses.by_tree:
            levels = sorted(set(tree.values()))
            steps = [self.true, *(self.variable() for _ in levels[1:]), -self.true]
            leaves: dict[int, list[int]] = {level: [] for level in levels}
            for literal, loss in tree.items():
                leaves[loss].append(literal)
            for level, (step, following) in zip(levels, pairwise(steps), strict=True):
                self.add(-following, step)
                self.add(-step, following, *leaves[level])
                for literal in leaves[level]:
                    self.add(-literal, step)
                    self.add(-literal, -following)
            weights |= {step: high - low for step, (low, high) in zip(steps[1:], pairwise(levels), strict=False)}
        return weights

    def _add_ladder(self, feature: int) -> None:
        grid, (start, stop) = self._grid, self._grid.cells.start[feature : feature + 2]
        cells = (start + np.flatnonzero(grid.allowed[0, start:stop])).tolist()
        rungs = [*(self.variable(self._meaning(feature, cell)) for cell in cells[:-1]), self.true]
        for cell, (lower, rung) in zip(cells, pairwise([-self.true, *rungs]), strict=True):
            self.add(-lower, rung)
            if not grid.allowed[1, cell]:
                self.add(-feature - 1, -rung, lower)
        self._ladders[feature] = cells, rungs

    def _meaning(self, feature: int, cell: int) -> str:
        cells, column = self._grid.cells, self._grid.problem.schema.columns[feature]
        if cell < cells.special[feature]:
            return f"{column.name} <= {float(cells.high[cell])!r}"
        if column.categories is None:
            return f"{column.name} is not NaN"
        return f"{column.name} is {show(column.value(cells.low[cell]))} or an earlier category"

    def _add_tests(self, feature: int, nodes: Array) -> None:
        grid, (cells, rungs) = self._grid, self._ladders[feature]
        below = [-self.true, *rungs]
        special = range(bisect_left(cells, grid.cells.special[feature]), len(cells))
        is_cell = np.array([self.all_of([rungs[k], -below[k]]) for k in special], np.int64)
        left = directions(grid.model.nodes, nodes, grid.cells.low[cells[special.start :]])
        for node, flags in zip(nodes.tolist(), left, strict=True):
            self._tests[node] = self.any_of([below[bisect_left(cells, grid.cells.cut[node])], *is_cell[flags].tolist()])

    def _add_tree(self, tree: int) -> None:
        nodes, self.leaves[tree] = self._grid.model.nodes, {}
        root = int(nodes.roots[tree])
        reached = [(root, frozenset[int]())]
        for node, path in reached:
            if nodes.left[node] < 0:
                self.leaves[tree][node] = self.all_of(path, f"tree {tree} reaches its node {node - root}")
                continue
            for child, test in ((nodes.left[node], self._tests[node]), (nodes.right[node], -self._tests[node])):
                if test != -self.true and -test not in path:
                    reached.append((int(child), path | {int(test)}))
        self.add(*self.leaves[tree].values())


def require_trees(problem: Problem) -> None:
    if not isinstance(problem.model, TreeEnsemble):
        raise UnsupportedModelError("A linear model has no CNF. Use backend='smt' or 'auto', or export SMT-LIB.")
