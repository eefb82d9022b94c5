"""Choose among confirmed counterexamples, so that the sample's scores come close to those that its guide expects.

A wide model has far more CXps than a sample can hold. A sample that kept all it found would have most of the small
ones and few of the large ones, and so would overrate the strong features, of which the small ones are made. No budget
within reach mends that. Leaving out some counterexamples of the overrated features does.
"""

import numpy as np

from formalxai.core.bitsets import sizes, unpack
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.shapley.pivots_of_sets import HittingSampler

_ROUNDS, _DRAWS = 36, 6000
_STEP, _SMALL_SCORE = 1.0, 0.02
_SETTLE_FROM, _SETTLE_GROWTH = 12, 1.3


def balanced(given: Array, found: Array, expected: Array, rng: np.random.Generator, deadline: Deadline) -> Array:
    """Which of the sets `found` to keep, beside all that are `given`."""
    width = len(expected)
    sets = np.vstack([given, found])
    order = np.argsort(sizes(sets), kind="stable")
    sets = sets[order]
    members = unpack(sets, width).astype(np.float32)
    allowance = np.where(order < len(given), np.inf, rng.exponential(size=len(sets)))
    prices, is_kept = np.zeros(width, np.float32), np.ones(len(sets), bool)
    best, least = is_kept, np.inf
    for turn in range(_ROUNDS):
        sampler = HittingSampler(sets[is_kept], width, int(rng.integers(2**31)), deadline)
        sampler.draw(_DRAWS)
        scores = sampler.counts / _DRAWS
        distance = np.abs(scores - expected).sum() / 2
        if distance < least:
            best, least = is_kept, distance
        prices += _STEP * (scores - expected) / (scores + expected + _SMALL_SCORE)
        settled = int(_SETTLE_GROWTH ** (turn - _SETTLE_FROM))
        is_kept = np.append(is_kept[:settled], (members @ prices < allowance)[settled:])
    chosen = order[best]
    return chosen[chosen >= len(given)] - len(given)
