"""What an oracle has said so far, kept so that it is not asked twice, and deletion-based extraction of AXps and CXps.

Sufficiency is monotone. So one pass that drops each feature that can be dropped ends at a minimal set.
"""

import copy

import numpy as np

from formalxai.oracles.base import Oracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.bitsets import SetStore, any_avoids
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import NoExplanationError

MAX_KNOWN_SETS = 65_536
ANSWER_MICROSECONDS = 100  # besides the work that the oracle reports


class CachedOracle:
    """An oracle with a memory, for one query. The sets that it keeps need not be minimal: `cxps` has the features on
    which each counterexample differs from the instance, and `axps` has sufficient sets."""

    def __init__(self, oracle: Oracle, deadline: Deadline) -> None:
        self.oracle, self.deadline = oracle.for_query(), deadline
        self.cxps, self.axps = (SetStore(oracle.n_features, MAX_KNOWN_SETS) for _ in range(2))
        self.candidates = oracle.candidates()

    def under(self, deadline: Deadline) -> "CachedOracle":
        """The same oracle and memory, under another deadline."""
        other = copy.copy(self)
        other.deadline = deadline
        return other

    def ask(self, fixed: Array, order: Array | None = None) -> Array | None:
        """The oracle's `refute`: where a counterexample differs, or None if the fixed features are sufficient."""
        self.deadline.check()
        self.deadline.spend(ANSWER_MICROSECONDS)
        if (differs := self.oracle.refute(fixed, self.deadline, order)) is not None:
            self.cxps.add(differs)
        return differs

    def require_waxp(self) -> None:
        if self.ask(np.ones(self.oracle.n_features, bool)) is not None:
            raise no_explanation(self.oracle)

    def shrink_to_axp(self, fixed: Array, order: Array) -> Array:
        """Free features in this order, in place, wherever the rest still suffice."""
        for j in self.oracle.free_quickly(fixed, order[fixed[order]].tolist(), self.deadline):
            trial = fixed.copy()  # so that `fixed` is still sufficient if the time limit ends the query
            trial[j] = False
            if not any_avoids(self.cxps.lacking, trial) and self.ask(trial) is None:
                fixed[j] = False
        self.axps.add(fixed)
        return fixed

    def shrink_to_cxp(self, free: Array) -> Array:
        """Fix features, in place, wherever the rest can still change the prediction."""
        for j in np.flatnonzero(free).tolist():
            if free[j]:
                trial = free.copy()
                trial[j] = False
                if not any_avoids(self.axps.lacking, trial) and (differs := self.ask(~trial)) is not None:
                    free &= differs
        return free


def no_explanation(oracle: Oracle) -> NoExplanationError:
    cause = "Use tighter tolerances for the features, or a wider one for the prediction."
    if oracle.scope == "sample":
        cause += " If there are none, the sample gives one point two predictions, or lacks a feature."
    return NoExplanationError(
        f"A point that is similar to the instance in every feature gets another prediction, so no set of features is "
        f"sufficient. {cause}"
    )
