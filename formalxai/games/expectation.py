"""υe: the mean prediction with a coalition fixed (equation 5 of the Explanation Game)."""

from collections.abc import Sequence

import numpy as np

from formalxai.core.domains import LARGEST, Space
from formalxai.core.errors import InputError, Option
from formalxai.core.schema import Array
from formalxai.games.base import Game


class ExpectationGame(Game):
    """`grid` has an axis for each player and holds the prediction at every point. `home` is the instance's place."""

    def __init__(self, grid: Array, home: Sequence[int]) -> None:
        super().__init__(grid.ndim)
        # Each axis shrinks to two entries: the mean over it, for a player who is absent, and the instance's own value.
        for axis, place in enumerate(home):
            mean = grid.sum(axis=axis, keepdims=True) / grid.shape[axis]
            grid = np.concatenate([mean, grid.take([place], axis)], axis)
        self._values = grid

    def value_function(self, coalitions: Array) -> Array:
        return np.asarray(self._values[tuple(coalitions.T.astype(np.int64))])


def measure(space: Space, j: int, name: str) -> float:
    """The number of a range's values or its length, leaving out NaN."""
    low, high = space.low[j], space.high[j]
    if max(-low, high) >= LARGEST:
        raise InputError(
            f"Theoretical SHAP needs a bounded domain for {name!r}. Pass ",
            Option("data"),
            ", or ",
            Option("domains"),
            ".",
        )
    if space.integer[j] or low >= high:
        return float(max(0, high - low + 1))
    if space.missing[j]:
        raise InputError(f"{name!r} is real and can be missing, so it has no uniform distribution. Declare its domain.")
    return float(high - low)
