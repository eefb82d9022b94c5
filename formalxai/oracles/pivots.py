"""What an oracle may offer to nuSHAP's sampler: the pivots of many permutations at once.

Here a permutation is an *order* in which features are freed, starting from the instance with every feature fixed. At
some point the prediction can change. The feature that is freed last is the *pivot*, and `n_free` counts the features
up to and including it. Read backward, it is the feature whose fixing makes a coalition sufficient.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline

Refute: TypeAlias = Callable[[Array, Deadline, Array], Array | None]  # as `Oracle.refute`


class Brackets(NamedTuple):
    """What is known of draws that may have been left open: the true `n_free` is from `least` to the one found."""

    least: Array
    is_close: Array  # more work would not close it, since the library's rounding decides


class PivotFinder(ABC):
    """Its methods lower `n_free` in place, from values at which the prediction is known to be able to change.

    They report their work to the deadline. Each draw's result depends on that draw alone.
    """

    is_shared: bool = True  # threads may use it at once
    has_bounds: bool = False  # its `upper_bounds` are mostly the true pivots

    def upper_bounds(self, orders: Array, n_free: Array, deadline: Deadline) -> None:  # noqa: B027
        """Lower `n_free` as far as is cheap."""

    @abstractmethod
    def exact_pivots(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        """Lower `n_free` to its true values, with proofs."""

    def brackets(self, orders: Array, n_free: Array, deadline: Deadline) -> Brackets:
        """The same for a sampler that can do without the proofs of a few draws."""
        self.exact_pivots(orders, n_free, deadline)
        return Brackets(n_free, np.zeros(len(orders), bool))

    def tuned(self, orders: Array, n_free: Array, exact_microseconds: float, deadline: Deadline) -> Self:
        """A finder with better or cheaper upper bounds, given some exact pivots and what one of them took."""
        return self


def pivot_by_queries(refute: Refute, order: Array, n_free: int, deadline: Deadline) -> int:
    """The plain way: ask whether one feature fewer can change the prediction, until it cannot."""
    fixed, backward = np.ones(len(order), bool), order[::-1].copy()
    while n_free > 1:
        fixed[order] = np.arange(len(order)) >= n_free - 1
        if (differs := refute(fixed, deadline, backward)) is None:
            break
        n_free = 1 + int(np.flatnonzero(differs[order])[-1])
    return n_free


class HeuristicPivotFinder(ABC):
    """Counterexamples with no promise to find them all, which is what a guided sample needs. It belongs to one row.

    A counterexample is given by one *level* of each feature, and levels are numbered feature by feature. Work is
    reported to the deadline, and only that count, never the clock, decides when to give up.
    """

    start: Array  # by feature, its first level, with one more for the end
    home: Array  # the instance's levels
    values: Array  # by level, in the codes of the problem
    is_similar: Array  # by level, whether a fixed feature may take it

    @abstractmethod
    def counterexamples(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        """Lower `n_free` in place, and give the counterexample of each order for which it is lowered."""

    def every_counterexample(self, deadline: Deadline) -> Array | None:
        """One for each CXp, if those are known in advance."""
        return None
