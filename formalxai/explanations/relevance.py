"""Which features are in some explanation."""

from collections.abc import Iterator

import numpy as np

from formalxai.core.bitsets import minimal, union
from formalxai.core.schema import Array
from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.explanations.duality import explanations

_MOST_STALE_AXPS = 8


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
