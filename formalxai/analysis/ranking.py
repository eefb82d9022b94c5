"""Rank-biased overlap (Webber, Moffat and Zobel, 2010), truncated at a depth D, and with ties.

RBO = (1 − p) · Σ_{k ≤ D} p^(k − 1) · |the top k of one ∩ the top k of the other| / k
"""

from typing import Any, Self

import numpy as np

from formalxai.attribution.result import Attribution
from formalxai.attribution.ties import tie_groups
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, check_count, check_fraction


class Overlap(float):
    """The expected RBO over all ways to break ties, with the `lowest` and `highest` that any way gives, and the
    `ceiling` that identical rankings without ties reach."""

    lowest: float
    highest: float
    ceiling: float

    def __new__(cls, expected: float, lowest: float = np.nan, highest: float = np.nan, ceiling: float = np.nan) -> Self:
        self = super().__new__(cls, expected)
        self.lowest, self.highest, self.ceiling = lowest, highest, ceiling
        return self


def rbo(scores_a: Any, scores_b: Any, *, p: float = 0.5, depth: int = 5) -> Overlap:
    """How well two vectors of scores agree on the top features: truncated RBO (Webber, Moffat and Zobel).

    Scores tie if they differ by rounding alone. In an Attribution, estimated scores also tie if each lies in the
    other's interval.

    Parameters
    ----------
    scores_a, scores_b : array or Attribution
        Each feature's score, for one row.
    p : float
        Each rank weighs this much of the one before.
    depth : int
        How many ranks count.

    Returns
    -------
    Overlap
        A float: the expectation over all ways to break ties. It has `lowest`, `highest` and `ceiling`.

    Examples
    --------
    >>> found = fx.rbo([3, 2, 1], [5, 5, 0])
    >>> found.lowest, float(found), found.highest
    (0.375, 0.625, 0.875)
    """
    check_fraction("p", p)
    check_count("depth", depth)
    first, second = _ranks(scores_a), _ranks(scores_b)
    if len(first) != len(second):
        raise InputError(f"One ranking has {len(first)} features and the other {len(second)}.")
    depths = np.arange(1, min(depth, len(first)) + 1)[:, None]
    weights = ((1 - p) * p ** (depths - 1) / depths).ravel()

    def expected(a: Array, b: Array) -> float:
        within = (np.clip((depths - ranks) / np.bincount(ranks)[ranks], 0, 1) for ranks in (a, b))
        return float(weights @ (next(within) * next(within)).sum(axis=1))

    def broken(ranks: Array, *keys: Array) -> Array:
        return np.argsort(np.lexsort((*reversed(keys), ranks)))

    # Breaking each side's ties by the other side, or against it, is extreme at every depth at once.
    positions = np.arange(len(first))
    highest = expected(broken(first, second, positions), broken(second, first, positions))
    lowest = expected(broken(first, -second, positions), broken(second, -first, -positions))
    return Overlap(expected(first, second), lowest, highest, 1 - p ** len(depths))


def _ranks(scores: Any) -> Array:
    """For each feature, how many come before its tie."""
    parts = (scores.values, scores.lower, scores.upper) if isinstance(scores, Attribution) else (scores,)
    try:
        arrays = [np.atleast_1d(np.squeeze(np.asarray(part, float))) for part in parts]
    except (TypeError, ValueError) as error:
        raise InputError("rbo takes each feature's score, not a list of features.") from error
    if arrays[0].ndim != 1 or not arrays[0].size or not np.isfinite(arrays[0]).all():
        raise InputError("rbo takes the finite scores of one row. Index a result first, as in result[0].")
    ranks, before = np.empty(len(arrays[0]), np.int64), 0
    for tie in tie_groups(*arrays):
        ranks[tie], before = before, before + len(tie)
    return ranks
