"""Counterexamples of a tree model with no promise to find them all, which is what a guided sample needs.

Orders and `n_free` are as in `pivots`. A counterexample is given as a cell for each feature.
"""

from abc import ABC, abstractmethod
from contextlib import suppress

import numpy as np

from formalxai.core.bitsets import pack, unpack
from formalxai.core.runtime import Deadline, OutOfWorkError, WorkLimit
from formalxai.core.schema import Array
from formalxai.oracles.on_model import GridOracle
from formalxai.oracles.pivots_of_trees import TreePivots

_DRAWS_TO_TUNE = 128
_RESTART_MICROSECONDS = 150  # what restarts may add to a draw
_PATIENCE = 100_000  # microseconds of one search


class Scout(ABC):
    """It belongs to one row, and reports its work to the deadline."""

    def __init__(self, oracle: GridOracle) -> None:
        self._oracle, self.grid = oracle, oracle.grid

    def every_counterexample(self, deadline: Deadline) -> Array | None:
        """One for each CXp, if those are known in advance."""
        if (sets := self._oracle.listed_cxps()) is None:
            return None
        cells = []
        for free in unpack(sets, self._oracle.n_features):
            deadline.check()
            cells.append(self._oracle.find_cells(~free, deadline, None))
        return np.array(cells, np.int64).reshape(len(sets), self._oracle.n_features)

    @abstractmethod
    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        """Lower `n_free` in place, and give the counterexample of each order for which it is lowered."""


class ClimbingScout(Scout):
    """By local search, which proves nothing and so stays quick where proofs are out of reach."""

    def __init__(self, finder: TreePivots) -> None:
        super().__init__(finder.oracle)
        self._finder = finder
        self._is_tuned = False

    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        cells = self._finder.counterexamples(orders, n_free, deadline)
        if not self._is_tuned and len(orders) >= _DRAWS_TO_TUNE:
            # Nothing is settled, so take every guess for a miss.
            hoped = np.maximum(n_free[:_DRAWS_TO_TUNE] - 1, 1)
            self._finder = self._finder.tuned(orders[:_DRAWS_TO_TUNE], hoped, _RESTART_MICROSECONDS, deadline)
            self._is_tuned = True
        return cells


class SearchingScout(Scout):
    """By the oracle's own search, which is given up when it takes long. It suits a forest too large to climb in."""

    def __init__(self, oracle: GridOracle) -> None:
        super().__init__(oracle)
        self._fruitless = pack(np.zeros((1, oracle.n_features), bool))  # free sets with which nothing was found

    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        cells = np.tile(self.grid.home, (len(orders), 1))
        for draw, order in enumerate(orders):
            while n_free[draw] > 1 and (found := self._find(order, n_free[draw] - 1, deadline)) is not None:
                cells[draw] = found
                n_free[draw] = 1 + np.flatnonzero(~self.grid.allowed[1][found[order]]).max(initial=-1)
        return cells

    def _find(self, order: Array, size: int, deadline: Deadline) -> Array | None:
        deadline.check()
        fixed = np.ones(len(order), bool)
        fixed[order[:size]] = False
        free = pack(~fixed[None])
        if not (free & ~self._fruitless).any(axis=1).all():
            return None
        with suppress(OutOfWorkError):
            cells = self._oracle.find_cells(fixed, WorkLimit(deadline, _PATIENCE), order[::-1].copy())
            if cells is not None:
                return cells
        self._fruitless = np.vstack([self._fruitless, free])
        return None
