"""The exact lower bound on a share, after Clopper and Pearson."""

from typing import NamedTuple

import numpy as np

from formalxai.core.schema import Array


class Demand(NamedTuple):
    """The precision that a likely rule must have, and the chance `alpha` that it may fall short."""

    precision: float
    alpha: float

    def shared_by(self, n_tests: int) -> "Demand":
        """What each of several tests may risk, so that all their bounds hold at once."""
        return Demand(self.precision, self.alpha / n_tests)


class Evidence(NamedTuple):
    """Of `total` fresh points in a box, `hits` got the prediction, so its precision is at least `bound`."""

    hits: int
    total: int
    bound: float


def lower_bounds(hits: Array, misses: Array, alpha: float) -> Array:
    """The share below which so many hits, or more, have a chance of less than `alpha`."""
    from scipy.special import betaincinv

    return np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, alpha), 0.0)


def weigh(is_hit: Array, alpha: float) -> Evidence:
    hits, total = int(is_hit.sum()), len(is_hit)
    return Evidence(hits, total, float(lower_bounds(np.array(hits), np.array(total - hits), alpha)))
