"""One tree: its CXps are the minimal difference sets of the paths to other predictions."""

import numpy as np

from formalxai.core.bitsets import minimal
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.trees import TreeEnsemble
from formalxai.oracles.base import ListingOracle
from formalxai.oracles.on_model import GridOracle
from formalxai.problems.paths import leading_cells, leaf_of_entries, masses, paths_of
from formalxai.problems.problem import Problem


class TreeOracle(ListingOracle, GridOracle):
    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        super().__init__(problem)
        self._paths = paths_of(self.grid.model)
        self._leaf_of_entry = leaf_of_entries(self._paths)
        self._changes = self.grid.gaps(problem.goals[0]).upper > 0  # by node
        free, fixed = self.grid.allowed
        wanted = self._wanted_leaves(free)

        # A leaf's set holds the features on its path that must leave the instance's cells to get there.
        leaves = np.flatnonzero(wanted)
        must_move = wanted[self._leaf_of_entry] & (masses(self._paths, self.grid.cells, fixed) == 0)
        rows = np.searchsorted(leaves, self._leaf_of_entry[must_move])
        features = self._paths.feature[must_move].astype(np.uint64)
        sets = np.zeros((len(leaves), -(-self.n_features // 64)), np.uint64)
        np.bitwise_or.at(sets, (rows, features // 64), np.uint64(1) << features % 64)
        kept = minimal(sets, capped=True)
        self.sets, self._leaves = sets[kept], leaves[kept]

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        index = self.first_unhit(fixed)
        return None if index is None else self._cells_to(self._leaves[index], self.grid.allowed.if_free)

    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        wanted = self._wanted_leaves(allowed)
        return self._cells_to(int(wanted.argmax()), allowed) if wanted.any() else None

    def _wanted_leaves(self, allowed: Array) -> Array:
        """By node, whether it is a leaf with another prediction that these cells can reach."""
        wanted = self._changes.copy()
        wanted[self._leaf_of_entry[masses(self._paths, self.grid.cells, allowed) == 0]] = False
        return wanted

    def _cells_to(self, leaf: int, allowed: Array) -> Array:
        """Allowed cells that lead to a leaf: ones that are similar to the instance if possible, and near it."""
        grid, paths = self.grid, self._paths
        leading = allowed.copy()
        for entry in range(paths.start[leaf], paths.start[leaf + 1]):
            feature = paths.feature[entry]
            own = slice(grid.cells.start[feature], grid.cells.start[feature + 1])
            leading[own] &= leading_cells(paths, grid.cells, entry)
        chosen = grid.home.copy()
        for feature in np.flatnonzero(~leading[grid.home]).tolist():
            cells = np.flatnonzero(leading & (grid.cells.feature == feature))
            distance = np.abs(cells - grid.home[feature])
            chosen[feature] = cells[np.lexsort((distance, ~grid.allowed.if_fixed[cells]))[0]]
        return chosen
