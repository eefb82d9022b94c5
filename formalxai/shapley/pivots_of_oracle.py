"""The pivots of a game that only an oracle's answers reveal.

The CXps that are known so far bound `n_free` from above. If the features that are fixed just before that hold a set
that is known to be sufficient, the bound is the answer. Otherwise the oracle is asked: a counterexample lowers the
bound, and a proof ends the draw. So a draw needs at most one proof. The pivots do not depend on what is known.
"""

import numpy as np

from formalxai.core.compiled import ZERO, compiled_lean
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.explanations.cached_oracle import CachedOracle, hitting_prefix, intersect
from formalxai.oracles.pivots import PivotFinder


class QueryPivots(PivotFinder):
    is_shared = False

    def __init__(self, cache: CachedOracle) -> None:
        self._cache = cache

    def settle(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        cache, backward, width = self._cache.under(deadline), orders[:, ::-1].copy(), orders.shape[1]
        deadline.spend(len(orders))
        draw = 0
        while True:
            deadline.check()
            cxps, axps = cache.cxps.lacking, cache.axps.lacking
            unhit = np.empty(max(cxps.shape[1], axps.shape[1]), np.uint64)
            draw = _settle_known(cxps, axps, unhit, orders, backward, n_free, draw)
            if draw == len(orders):
                return
            fixed = np.zeros(width, bool)
            fixed[orders[draw, n_free[draw] - 1 :]] = True
            if cache.ask(fixed, backward[draw]) is None:
                cache.axps.add(fixed & cache.candidates)
                draw += 1


@compiled_lean
def _settle_known(
    cxps: Array, axps: Array, unhit: Array, orders: Array, backward: Array, n_free: Array, first: int
) -> int:
    """Settle draws from `first` on, and return the first one that needs the oracle."""
    for draw in range(first, len(orders)):
        n_fixed = hitting_prefix(cxps, backward[draw], unhit)  # from the end of the order, through the pivot
        n_free[draw] = min(n_free[draw], orders.shape[1] + 1 - n_fixed)
        unhit[:] = ~ZERO
        is_known = intersect(unhit, axps[-1])
        for feature in orders[draw, : n_free[draw] - 1]:
            is_known = is_known and intersect(unhit, axps[feature])
        if not is_known and n_free[draw] > 1:
            return draw
    return len(orders)
