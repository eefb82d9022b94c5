"""The numbers on which the steps of a pipeline are defined, such as the positive ones before a logarithm."""

from dataclasses import dataclass, replace

import numpy as np

from formalxai.core.domains import LARGEST, Space
from formalxai.core.errors import InputError, Option
from formalxai.core.schema import Array, Schema, show


@dataclass(frozen=True, eq=False)
class Limits:
    """By feature, the closed range in which an import holds."""

    low: Array
    high: Array
    answers_beyond: Array  # the model takes the NaN that a step makes of other numbers, so they may not be left out

    @classmethod
    def none(cls, width: int) -> "Limits":
        return cls(np.full(width, -LARGEST), np.full(width, LARGEST), np.zeros(width, bool))

    @property
    def features(self) -> Array:
        """Whether each feature has a limit."""
        return np.asarray((self.low > -LARGEST) | (self.high < LARGEST))

    @property
    def ordinary(self) -> Array:
        """A point well inside: 0 wherever that is."""
        half = (self.high - self.low) / 2
        above = self.low + np.minimum(1 + np.abs(self.low), half)
        below = self.high - np.minimum(1 + np.abs(self.high), half)
        return np.where(self.low >= 0, above, np.where(self.high <= 0, below, 0.0))

    def exceeded(self, points: Array) -> Array:
        return np.asarray((points < self.low) | (points > self.high))

    def check(self, points: Array, schema: Schema, what: str) -> None:
        if (beyond := self.exceeded(points)).any():
            row, j = np.argwhere(beyond)[0]
            raise InputError(f"{what} has {schema.names[j]} = {show(points[row, j])}, but {self._rule(j)}.")

    def part_of(self, space: Space, schema: Schema) -> Space:
        """A domain without a bound ends at the limit, if the model ends there. No bound is ever moved."""
        for j in np.flatnonzero(self.features).tolist():
            ends = space.listed.get(j, np.array([space.low[j], space.high[j]]))
            if j not in space.listed and space.low[j] > space.high[j]:
                continue
            beyond = ends[(ends < self.low[j]) | (ends > self.high[j])]
            bounds = beyond[np.abs(beyond) < LARGEST]
            if len(bounds) or (len(beyond) and self.answers_beyond[j]):
                fault = f"reaches {show(bounds[0])}" if len(bounds) else "has no bound"
                raise InputError(
                    f"The domain of {schema.names[j]!r} {fault}, but {self._rule(j)}. Pass ",
                    Option("data"),
                    " or ",
                    Option("domains", python="domains such as fx.Real(low, high)"),
                    " within that range.",
                )
        return replace(space, low=np.maximum(space.low, self.low), high=np.minimum(space.high, self.high))

    def _rule(self, feature: int) -> str:
        return f"the pipeline's steps are defined only from {self.low[feature]:.7g} to {self.high[feature]:.7g}"
