"""MARCO enumeration and implicit hitting sets: all AXps and CXps, and the smallest ones.

    S is an AXp  ⇔  S is a minimal hitting set of the CXps,    and the same with the two exchanged.

A SAT solver proposes a set that hits all that is known of one kind. The oracle either confirms it, or gives one more of
that kind. See Saikko, Wallner and Järvisalo, "Implicit hitting set algorithms for reasoning beyond NP" (KR 2016).
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.oracles.sat import new_solver, off_main_thread, solve
from formalxai.runtime.arrays import Array
from formalxai.runtime.bitsets import SetStore, minimal, trim_hitting_set, union
from formalxai.runtime.deadlines import Deadline

_MOST_STALE_AXPS = 8


class HittingSets:
    """Sets of features that hit some sets and contain none of some others."""

    def __init__(self, n_features: int) -> None:
        self._solver, self._width = new_solver(), n_features
        self._solver.set_phases(range(-n_features, 0))  # variable j + 1 chooses feature j, and false is tried first
        self._counter: Any = None
        self._size = 0

    def hit(self, members: Array) -> None:
        self._solver.add_clause((np.flatnonzero(members) + 1).tolist())

    def avoid(self, members: Array) -> None:
        self._solver.add_clause((-np.flatnonzero(members) - 1).tolist())

    def any(self, deadline: Deadline, assumptions: list[int] | None = None) -> Array | None:
        if not solve(self._solver, assumptions or [], deadline):
            return None
        chosen, model = np.zeros(self._width, bool), self._solver.get_model()[: self._width]
        chosen[: len(model)] = np.array(model) > 0
        return chosen

    def smallest(self, deadline: Deadline) -> Array | None:
        """Constraints are only ever added, so the least size never falls between calls."""
        return off_main_thread(self._smallest, deadline)

    def _smallest(self, deadline: Deadline) -> Array | None:
        from pysat.card import ITotalizer

        if self._counter is None:
            self._counter = ITotalizer(list(range(1, self._width + 1)), ubound=0, top_id=self._width)
            self._solver.append_formula(self._counter.cnf.clauses)
        while self._size < self._width:
            at_most_size = -self._counter.rhs[self._size]
            if (chosen := self.any(deadline, [at_most_size])) is not None:
                return chosen
            self._size += 1
            known = len(self._counter.cnf.clauses)
            self._counter.increase(ubound=self._size)
            self._solver.append_formula(self._counter.cnf.clauses[known:])
        return self.any(deadline)


class Unexplored:
    """The sets that an enumeration has still to look at. With these, one that was given up can go on."""

    def __init__(self, n_features: int) -> None:
        self.seeds = HittingSets(n_features)
        self.cxps = SetStore(n_features, capacity=sys.maxsize)  # trimming must see all, or a seed repeats


def explanations(
    cache: CachedOracle, *, minimal_cxps: bool = True, left: Unexplored | None = None
) -> Iterator[tuple[bool, Array]]:
    """Every AXp and every CXp, each with whether it is an AXp.

    A minimal hitting set of the CXps found so far is either an AXp, with no shrinking to do, or misses another CXp.
    Without `minimal_cxps`, supersets of CXps come too, which spares the proofs of their minimality.
    """
    left = left or Unexplored(cache.oracle.n_features)
    seeds, every = left.seeds, left.cxps
    while (fixed := seeds.any(cache.deadline)) is not None:
        trim_hitting_set(every.lacking, fixed)
        if (differs := cache.ask(fixed)) is None:
            cache.axps.add(fixed)
            seeds.avoid(fixed)
            yield True, fixed
        else:
            differs = cache.shrink_to_cxp(differs.copy()) if minimal_cxps else differs
            seeds.hit(differs)
            every.add(differs)
            yield False, differs


def smallest_axp(cache: CachedOracle, barred: Sequence[int] = ()) -> Array:
    """A smallest AXp among those without the `barred` features, of which there must be one."""
    seeds = HittingSets(cache.oracle.n_features)
    for feature in barred:
        seeds.avoid(np.arange(cache.oracle.n_features) == feature)
    while True:
        fixed = seeds.smallest(cache.deadline)
        assert fixed is not None, "the features that are not barred are sufficient"
        if (differs := cache.ask(fixed)) is None:
            return fixed
        while differs is not None:  # disjoint CXps raise the lower bound fastest
            cxp = cache.shrink_to_cxp(differs.copy())
            seeds.hit(cxp)
            fixed = fixed | cxp
            differs = cache.ask(fixed)


def smallest_cxp(cache: CachedOracle) -> Array:
    """A smallest hitting set of the AXps found so far either is a CXp, or leaves another AXp fixed."""
    seeds = HittingSets(cache.oracle.n_features)
    while True:
        free = seeds.smallest(cache.deadline)
        assert free is not None, "some point changes the prediction"
        if cache.ask(~free) is not None:
            return free
        seeds.hit(cache.shrink_to_axp(~free & cache.candidates, np.arange(len(free))))


def mark_relevant(cache: CachedOracle, relevant: Array, wanted: Array | None = None) -> None:
    """Mark in place the relevant features, or at least those of them that are `wanted`.

    Some may be marked already. If the time limit strikes, what is marked by then is proven.
    """
    if (sets := cache.oracle.listed_cxps()) is not None:
        relevant |= union(sets[minimal(sets, deadline=cache.deadline)], cache.oracle.n_features)
        return
    settled = relevant | ~cache.candidates
    if wanted is not None:
        settled |= ~wanted
    if settled.all():
        return
    for members in _evidence(cache, settled):
        relevant |= members
        settled |= members
        if settled.all():
            return


def _evidence(cache: CachedOracle, settled: Array) -> Iterator[Array]:
    """Explanations: first AXps that lean toward the features that are not yet settled, then all of them."""
    rng, stale = np.random.default_rng(0), 0
    while stale < _MOST_STALE_AXPS:
        order = np.argsort(rng.random(len(settled)) - settled)
        axp = cache.shrink_to_axp(cache.candidates.copy(), order)
        stale = 0 if (axp > settled).any() else stale + 1
        yield axp
    yield from (members for _, members in explanations(cache))
