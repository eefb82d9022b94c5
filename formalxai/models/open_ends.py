"""One-sided domains of a linear model, such as "can only grow". Over an open range its slack would be infinite."""

from dataclasses import replace

import numpy as np

from formalxai.core.domains import LARGEST, Space
from formalxai.core.schema import Array

_FAR = -1 / 4  # as a power of the unit: about 10,000 times in float64 and 64 in float32, which keeps the slack small


def with_far_ends(space: Space, slope: Array, size_slope: Array, size_constant: float, unit: float) -> Space:
    """Close each declared one-sided domain where its feature alone outweighs all else many times over.

    The arguments are a `LinearModel`'s. Every class that the feature can bring about has come long before that end.
    """
    opens_down, opens_up = space.low <= -LARGEST, space.high >= LARGEST
    is_one_sided = space.declared & (opens_down != opens_up) & (size_slope > 0)
    is_one_sided[list(space.listed)] = False
    if not is_one_sided.any():
        return space
    magnitudes = np.abs([space.low, space.high])
    largest = np.where(magnitudes < LARGEST, magnitudes, 0.0).max(axis=0)
    for j, values in space.listed.items():
        largest[j] = np.abs(values).max(initial=0)
    size = float(largest @ size_slope + size_constant) or 1.0
    slopes = np.column_stack([slope, np.zeros(len(slope))])
    differences = np.abs(slopes[:, :, None] - slopes[:, None, :])
    reach = unit**_FAR * size / np.where(differences > 0, differences, np.inf).min(axis=(1, 2))
    low = np.where(is_one_sided & opens_down, np.maximum(space.high - reach, -LARGEST), space.low)
    high = np.where(is_one_sided & opens_up, np.minimum(space.low + reach, LARGEST), space.high)
    low, high = space.inward(slice(None), low, high)
    return replace(space, low=low, high=high)
