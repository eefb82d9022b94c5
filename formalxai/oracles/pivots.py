"""What an oracle may offer to nuSHAP's sampler: the pivots of many permutations at once.

Here a permutation is an *order* in which features are freed, starting from the instance with every feature fixed. At
some point the prediction can change. The feature that is freed last is the *pivot*, and `n_free` counts the features
up to and including it. Read backward, it is the feature whose fixing makes a coalition sufficient.
"""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.oracles.base import Oracle


class PivotFinder(ABC):
    """Both methods lower `n_free` in place, from values at which the prediction is known to be able to change.

    They report their work to the deadline. Each draw's result depends on that draw alone.
    """

    is_shared: bool = True  # threads may use it at once

    def guess(self, orders: Array, n_free: Array, deadline: Deadline) -> None:  # noqa: B027
        """Lower `n_free` as far as is cheap."""

    @abstractmethod
    def settle(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        """Lower `n_free` to its true values, with proofs."""

    def tuned(self, orders: Array, n_free: Array, settle_microseconds: float, deadline: Deadline) -> Self:
        """A finder that guesses better or more cheaply, given some settled draws and what one took to settle."""
        return self


def settle_by_queries(oracle: Oracle, order: Array, n_free: int, deadline: Deadline) -> int:
    """The plain way: ask whether one feature fewer can change the prediction, until it cannot."""
    fixed, backward = np.ones(len(order), bool), order[::-1].copy()
    while n_free > 1:
        fixed[order] = np.arange(len(order)) >= n_free - 1
        if (differs := oracle.refute(fixed, deadline, backward)) is None:
            break
        n_free = 1 + int(np.flatnonzero(differs[order])[-1])
    return n_free
