"""Counterexamples of a tree model with no promise to find them all, which is what a guided sample needs.

Orders and `n_free` are as in `pivots`. A counterexample is given as a cell for each feature. Work is reported to
the deadline, and only that count, never the clock, decides when to give up.
"""

from contextlib import suppress

import numpy as np

from formalxai.core.bitsets import pack, unpack
from formalxai.core.runtime import Deadline, OutOfWorkError, WorkLimit
from formalxai.core.schema import Array
from formalxai.oracles.on_model import GridOracle
from formalxai.oracles.pivots_of_trees import TreePivots

_DRAWS_TO_TUNE = 128

# In microseconds of work:
_RESTARTS = 150  # what they may add to a draw
_PATIENCE, _PATIENCE_AFTER_CLIMBING = 100_000, 2_000  # with one search
_LEAST_SEARCHING = 10_000  # after each batch of climbs
_LOOK_UP, _SET_UP = 20, 100  # of a search


class Scout:
    """It asks the oracle's own search, and gives up where that takes long. It belongs to one row."""

    def __init__(self, oracle: GridOracle, patience: float = _PATIENCE) -> None:
        self._oracle, self.grid, self._patience = oracle, oracle.grid, patience
        self._fruitless = pack(np.zeros((1, oracle.n_features), bool))  # free sets with which nothing was found

    def every_counterexample(self, deadline: Deadline) -> Array | None:
        """One for each CXp, if those are known in advance."""
        if (sets := self._oracle.listed_cxps()) is None:
            return None
        cells = []
        for free in unpack(sets, self._oracle.n_features):
            deadline.check()
            cells.append(self._oracle.find_cells(~free, deadline, None))
        return np.array(cells, np.int64).reshape(len(sets), self._oracle.n_features)

    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        """Lower `n_free` in place, and give the counterexample of each order for which it is lowered."""
        cells = np.tile(self.grid.home, (len(orders), 1))
        self._search(orders, n_free, cells, np.inf, deadline)
        return cells

    def _search(self, orders: Array, n_free: Array, cells: Array, most_work: float, deadline: Deadline) -> None:
        meter = WorkLimit(deadline)
        for draw, order in enumerate(orders):
            if meter.spent > most_work:
                return
            while n_free[draw] > 1 and (found := self._find(order, n_free[draw] - 1, meter)) is not None:
                cells[draw] = found
                n_free[draw] = 1 + np.flatnonzero(~self.grid.allowed[1][found[order]]).max(initial=-1)

    def _find(self, order: Array, size: int, deadline: Deadline) -> Array | None:
        deadline.check()
        deadline.spend(_LOOK_UP)
        fixed = np.ones(len(order), bool)
        fixed[order[:size]] = False
        free = pack(~fixed[None])
        if not (free & ~self._fruitless).any(axis=1).all():
            return None
        deadline.spend(_SET_UP)
        with suppress(OutOfWorkError):
            cells = self._oracle.find_cells(fixed, WorkLimit(deadline, self._patience), order[::-1].copy())
            if cells is not None:
                return cells
        self._fruitless = np.vstack([self._fruitless, free])
        return None


class ClimbingScout(Scout):
    """Local search, which stays quick where proofs are out of reach. A little real search finds what it overlooks."""

    def __init__(self, finder: TreePivots) -> None:
        super().__init__(finder.oracle, _PATIENCE_AFTER_CLIMBING)
        self._finder = finder
        self._is_tuned = False

    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        climbing = WorkLimit(deadline)
        cells = self._finder.counterexamples(orders, n_free, climbing)
        self._search(orders, n_free, cells, max(climbing.spent / 8, _LEAST_SEARCHING), deadline)
        if not self._is_tuned and len(orders) >= _DRAWS_TO_TUNE:
            hoped = np.maximum(n_free[:_DRAWS_TO_TUNE] - 1, 1)  # nothing is settled, so take every guess for a miss
            self._finder = self._finder.tuned(orders[:_DRAWS_TO_TUNE], hoped, _RESTARTS, deadline)
            self._is_tuned = True
        return cells
