"""Which scores cannot be told apart."""

import numpy as np

from formalxai.runtime.arrays import Array

_TIE = 1e-12


def tie_groups(scores: Array, lower: Array | None = None, upper: Array | None = None) -> list[list[int]]:
    """Features from the highest score down, in groups that cannot be told apart.

    A feature ties with its group's best if they differ by rounding alone, or if their intervals each hold the other's
    score. Comparing with the best, not with the neighbour, keeps a long slope from becoming one tie.
    """
    noise = _TIE * np.abs(np.nan_to_num(scores)).max(initial=0)
    groups: list[list[int]] = []
    for j in np.argsort(-scores, kind="stable").tolist():
        best = groups[-1][0] if groups else j
        close = lower is not None and upper is not None and lower[best] <= scores[j] and scores[best] <= upper[j]
        if groups and (close or scores[best] - scores[j] <= noise):
            groups[-1].append(j)
        else:
            groups.append([j])
    return [sorted(group) for group in groups]
