"""What the SAT and SMT oracles share: a solver proposes a point, and the library has the last word."""

import copy
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Generic, Self, TypeVar

import numpy as np

from formalxai.core.errors import UndecidedError
from formalxai.core.memo import Memo
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.formulas.integer_sums import WholeGoal, whole_goals
from formalxai.models.trees import TreeEnsemble
from formalxai.oracles.on_model import GridOracle, ModelOracle
from formalxai.problems.problem import M, Problem

S = TypeVar("S")

_POLL_SECONDS = 0.02
_CALL_MICROSECONDS = 2_000  # solvers do not say how much work they did, so every call counts the same


class SolverSlot(Generic[S]):
    """A solver that is made on first use, and that one thread uses at a time."""

    def __init__(self) -> None:
        self._solver: S | None = None
        self._lock = threading.RLock()

    @contextmanager
    def hold(self, make: Callable[[Deadline], S], deadline: Deadline) -> Iterator[S]:
        """A solver that was interrupted at an unknown point is not used again."""
        try:
            while not self._lock.acquire(timeout=_POLL_SECONDS):
                deadline.check()
            solver, self._solver = self._solver, None
            solver = make(deadline) if solver is None else solver
            try:
                yield solver
            except UndecidedError:
                self._solver = solver
                raise
            self._solver = solver
        finally:
            with suppress(RuntimeError):  # it may not have been acquired
                self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        return SolverSlot, ()


class SolverOracle(ModelOracle[M], Generic[M, S]):
    """What a solver has learned changes which counterexample it finds, though not whether there is one. So calls of
    `is_waxp` share a solver, and any other query gets a new one. All share the `formulas`."""

    def __init__(self, problem: Problem[M]) -> None:
        super().__init__(problem)
        self.formulas = Memo()
        self._slot = SolverSlot[S]()

    @abstractmethod
    def new_solver(self, deadline: Deadline) -> S: ...

    def solver(self, deadline: Deadline) -> AbstractContextManager[S]:
        deadline.spend(_CALL_MICROSECONDS)
        return self._slot.hold(self.new_solver, deadline)

    def for_query(self) -> Self:
        own = copy.copy(super().for_query())
        own._slot = SolverSlot()
        return own


class TreeSolverOracle(SolverOracle[TreeEnsemble, S], GridOracle):
    def __init__(self, problem: Problem[TreeEnsemble]) -> None:
        super().__init__(problem)
        self.goals = whole_goals(self.grid)

    @abstractmethod
    def propose(self, solver: S, goal: int, fixed: Array, allowed: Array | None, deadline: Deadline) -> Array | None:
        """The cells of a point whose leaves are worth enough for a goal, with some features fixed, and among the
        `allowed` cells if those are given."""

    @abstractmethod
    def block(self, solver: S, goal: int, leaves: dict[int, list[int]]) -> None:
        """For this goal, rule out the points that reach one of the given leaves in every tree."""

    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None:
        return self._find(fixed, None, np.arange(len(fixed)) if order is None else order, deadline)

    def find_cells_in(self, allowed: Array, deadline: Deadline) -> Array | None:
        return self._find(np.zeros(self.n_features, bool), allowed, np.flatnonzero(allowed[self.grid.home]), deadline)

    def _find(self, fixed: Array, allowed: Array | None, order: Array, deadline: Deadline) -> Array | None:
        with self.solver(deadline) as solver:
            for g, goal in enumerate(self.goals):
                while (chosen := self.propose(solver, g, fixed, allowed, deadline)) is not None:
                    if self._is_certain(goal, chosen):
                        return self._pull_home(goal, chosen, order)
                    if self.problem.referee.settles(goal.goal, self.grid.point(chosen)):
                        return chosen
                    self.block(solver, g, self._leaves_alike(goal, chosen))
        return None

    def _leaves(self, chosen: Array) -> Array:
        leaves: Array = self.grid.model.leaves(self.grid.cells.low[chosen][None])[0]
        return leaves

    def _leaves_alike(self, goal: WholeGoal, chosen: Array) -> dict[int, list[int]]:
        """For each tree, the leaves that the library cannot tell from the one that these cells reach."""
        model, kind = self.grid.model, goal.gaps.kind
        alike = (model.nodes.left < 0) & (kind == kind[self._leaves(chosen)][model.tree_of])
        return {tree: np.flatnonzero(alike & (model.tree_of == tree)).tolist() for tree in goal.gaps.trees.tolist()}

    def _is_certain(self, goal: WholeGoal, chosen: Array) -> bool:
        return bool(goal.gaps.base + goal.gaps.lower[self._leaves(chosen)].sum() >= goal.goal.high)

    def _pull_home(self, goal: WholeGoal, chosen: Array, order: Array) -> Array:
        """A solver moves features for no reason, and a counterexample says more the fewer it moves."""
        for j in order[(chosen != self.grid.home)[order]].tolist():
            trial = chosen.copy()
            trial[j] = self.grid.home[j]
            if self._is_certain(goal, trial):
                chosen = trial
        return chosen
