"""Pivots from an oracle's answers, with a store of the sets that it has decided."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import numpy as np

from formalxai.explanations.cached_oracle import ANSWER_MICROSECONDS, CachedOracle
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.pivots import Brackets, PivotFinder
from formalxai.runtime.arrays import Array, IntMatrix, Ints, WordMatrix, Words
from formalxai.runtime.bitsets import first_unhit, hitting_prefix
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit

# No guarantee rests on these.
_GLANCE = 100.0  # microseconds, in which most counterexamples show
_WORTH_A_GLANCE = 700.0  # those of an exact pivot
_MOST_BLIND = 8  # glances in a row that have seen nothing
_LEAST_PATIENCE, _SHARE_OF_THE_WORK = 30_000.0, 0.02


class QueryPivots(PivotFinder):
    """The pivots of a game that only an oracle's answers reveal.

    The CXps that are known so far bound `n_free` from above. If the features that are fixed just before that hold a set
    that is known to be sufficient, the bound is the answer. Otherwise the oracle is asked: a counterexample lowers the
    bound, and a proof ends the draw. So a draw needs at most one proof. The pivots do not depend on what is known.
    """

    is_shared = False

    def __init__(self, cache: CachedOracle) -> None:
        self._cache = cache

    def exact_pivots(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        cache = self._cache.under(deadline)
        for _, fixed, backward in self._questions(orders, n_free, deadline):
            if cache.ask(fixed, backward) is None:
                cache.axps.add(fixed & cache.candidates)

    def _questions(
        self, orders: Array, n_free: Array, deadline: Deadline, is_done: Array | None = None
    ) -> Iterator[tuple[int, Array, Array]]:
        """A draw, the features that are fixed just before its bound, and its order backward.

        A draw comes again until the store settles it, or it `is_done`.
        """
        cache, backward, draw = self._cache, orders[:, ::-1].copy(), 0
        deadline.spend(len(orders))
        while draw < len(orders):
            deadline.check()
            cxps, axps = cache.cxps.lacking, cache.axps.lacking
            unhit = np.empty(max(cxps.shape[1], axps.shape[1]), np.uint64)
            draw = _pivots_from_known_sets(cxps, axps, unhit, orders, backward, n_free, draw)
            if draw < len(orders):
                yield draw, _fixed_after(orders[draw], n_free[draw] - 1), backward[draw]
                draw += is_done is not None and int(is_done[draw])


class LearningPivots(QueryPivots):
    """For an oracle whose proofs are mostly quick, and now and then out of reach.

    The store is its local search: small CXps recur, so it soon bounds most pivots rightly. Where proofs are dear, the
    oracle also gets a glance at each draw. What it sees is stored only after the batch, so that all draws of a batch
    are bounded alike.

    No proof may take more than a share of the work so far. A draw whose proof does, or meets a close call that cannot
    be settled, is left as a bracket.
    """

    has_bounds = True

    def __init__(self, cache: CachedOracle) -> None:
        super().__init__(cache)
        self._glances, self._n_blind, self._spent = True, 0, 0.0

    def tuned(self, orders: Array, n_free: Array, exact_microseconds: float, deadline: Deadline) -> Self:
        self._glances = exact_microseconds > _WORTH_A_GLANCE
        return self

    def upper_bounds(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        cache, is_done = self._cache, np.zeros(len(orders), bool)
        cxps, axps = list[Array](), list[Array]()
        if not self._glances:
            deadline.spend(len(orders) * (1 + cache.cxps.lacking.size / 5_000))
            _bounds_from_known_sets(
                cache.cxps.lacking, np.empty_like(cache.cxps.lacking[0]), orders[:, ::-1].copy(), n_free
            )
            return
        for draw, fixed, backward in self._questions(orders, n_free, deadline, is_done):
            try:
                deadline.spend(ANSWER_MICROSECONDS)
                differs = cache.oracle.refute(fixed, WorkLimit(deadline, _GLANCE), backward)
            except (OutOfWorkError, CloseCallError):
                is_done[draw] = True
                continue
            if differs is None:
                is_done[draw] = True
                axps.append(fixed & cache.candidates)
            else:
                n_free[draw] = 1 + np.flatnonzero(differs[orders[draw]])[-1]
                cxps.append(differs)
        self._n_blind = 0 if cxps or axps else self._n_blind + int(is_done.sum())
        self._glances = self._n_blind < _MOST_BLIND
        for store, sets in ((cache.cxps, cxps), (cache.axps, axps)):
            for members in sets:
                store.add(members)

    def brackets(self, orders: Array, n_free: Array, deadline: Deadline) -> Brackets:
        meter, found = WorkLimit(deadline), Brackets(n_free.copy(), np.zeros(len(orders), bool))
        is_open, patience = np.zeros(len(orders), bool), max(_LEAST_PATIENCE, _SHARE_OF_THE_WORK * self._spent)

        def is_sufficient(fixed: Array, backward: Array) -> bool:
            if is_proven := self._cache.under(WorkLimit(meter, patience)).ask(fixed, backward) is None:
                self._cache.axps.add(fixed & self._cache.candidates)
            return is_proven

        for draw, fixed, backward in self._questions(orders, n_free, meter, is_open):
            try:
                is_sufficient(fixed, backward)
            except (OutOfWorkError, CloseCallError) as error:
                # Go up from the easy end, to a counterexample or to the first set that is left open.
                found.is_close[draw], is_open[draw] = isinstance(error, CloseCallError), True
                with suppress(OutOfWorkError, CloseCallError):
                    for count in range(1, n_free[draw]):
                        found.least[draw] = count
                        if count < n_free[draw] - 1 and not is_sufficient(_fixed_after(orders[draw], count), backward):
                            n_free[draw] = count
                            break
        self._spent += meter.spent
        return found._replace(least=np.where(is_open, found.least, n_free))


def _fixed_after(order: Array, n_free: int) -> Array:
    fixed = np.zeros(len(order), bool)
    fixed[order[n_free:]] = True
    return fixed


@compiled
def _bounds_from_known_sets(cxps: WordMatrix, unhit: Words, backward: IntMatrix, n_free: Ints) -> None:
    for draw in range(len(backward)):
        n_free[draw] = min(n_free[draw], backward.shape[1] + 1 - hitting_prefix(cxps, backward[draw], unhit))


@compiled
def _pivots_from_known_sets(
    cxps: WordMatrix, axps: WordMatrix, unhit: Words, orders: IntMatrix, backward: IntMatrix, n_free: Ints, first: int
) -> int:
    """Find the pivots of the draws from `first` on, and return the first one that needs the oracle."""
    for draw in range(first, len(orders)):
        n_fixed = hitting_prefix(cxps, backward[draw], unhit)  # from the end of the order, through the pivot
        n_free[draw] = min(n_free[draw], orders.shape[1] + 1 - n_fixed)
        if n_free[draw] > 1 and first_unhit(axps, orders[draw][: n_free[draw] - 1], unhit) < 0:
            return draw
    return len(orders)
