"""One tree: its CXps are the minimal difference sets of the paths to other predictions."""

import numpy as np

from formalxai.core.bitsets import minimal
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.oracles.base import GridOracle, ListingOracle
from formalxai.problems.paths import leaf_of_entries, masses, paths_of
from formalxai.problems.problem import Problem


class TreeOracle(ListingOracle, GridOracle):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._paths = paths = paths_of(self.grid.model)
        leaf = leaf_of_entries(paths)
        free, near = (masses(paths, self.grid.cells, allowed) for allowed in self.grid.allowed)
        wanted = problem.gaps(problem.goals[0]).upper > 0
        wanted[leaf[free == 0]] = False
        leaves, away = np.flatnonzero(wanted), wanted[leaf] & (near == 0)
        features = paths.feature[away].astype(np.uint64)
        sets = np.zeros((len(leaves), -(-self.n_features // 64)), np.uint64)
        np.bitwise_or.at(sets, (np.searchsorted(leaves, leaf[away]), features // 64), np.uint64(1) << features % 64)
        kept = minimal(sets, capped=True)
        self.sets, self._leaves = sets[kept], leaves[kept]

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        if (index := self.first_unhit(fixed)) is None:
            return None
        paths, cells, chosen, leaf = self._paths, self.grid.cells, self.grid.home.copy(), self._leaves[index]
        for entry in range(paths.start[leaf], paths.start[leaf + 1]):
            j = paths.feature[entry]
            special = np.arange(cells.special[j], cells.start[j + 1])
            bits = (paths.barred_at[entry] + special - special[0]).astype(np.uint64)
            leading = np.append(
                np.arange(paths.low[entry], paths.high[entry] + 1),
                special[paths.barred[bits // 64] >> bits % 64 & 1 == 0],
            )
            leading = leading[self.grid.allowed[0, leading]]
            chosen[j] = leading[np.lexsort((np.abs(leading - chosen[j]), self._far[leading]))[0]]
        return chosen
