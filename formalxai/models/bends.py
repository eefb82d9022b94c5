"""A number that a pipeline takes through a monotone curve, such as a logarithm, a power or its quantiles.

No formula of the curve is used: the pipeline's own steps are asked, in the dtypes of the user's table.
"""

from dataclasses import dataclass, field

import numpy as np

from formalxai.models.bins import beside
from formalxai.models.preprocessing import Preprocessing
from formalxai.runtime.arrays import Array

_MOST_KEPT = 50_000  # answers of the pipeline, for one column


@dataclass(frozen=True, eq=False)
class Bend:
    """One input of the model as a function of the user's number. Its sign is turned where needed, so that it rises."""

    steps: Preprocessing
    input: int
    _values: dict[float, float] = field(default_factory=dict)
    _bounds: dict[float, tuple[float, float]] = field(default_factory=dict)

    def at(self, numbers: Array) -> Array:
        """A missing value stays one. A call of the steps takes milliseconds, so their answers are kept."""
        present = numbers[~np.isnan(numbers)].tolist()
        if new := list(set(present) - self._values.keys()):
            found = dict(zip(new, self.asked(np.array(new)).tolist(), strict=True))
            if len(self._values) + len(found) <= _MOST_KEPT:
                self._values.update(found)
        bent = np.full(len(numbers), np.nan)
        bent[~np.isnan(numbers)] = [found[x] if new and x in found else self._values[x] for x in present]
        return bent

    def bounds(self, numbers: Array) -> Array:
        """Two rows: the least that the curve is from each number on, and the most that it is up to that number.

        NumPy's functions can fall from one float to the next, so these are taken over the floats nearby. A range from a
        to b is thus bent into one from the least of a to the most of b.
        """
        found = {x: self._bounds.get(x) for x in numbers.tolist()}
        if new := [x for x, bounds in found.items() if bounds is None]:
            nearby = beside(self.steps, self.steps.sources[self.input], np.array(new))
            before, after = np.hsplit(self.asked(nearby.ravel()).reshape(nearby.shape), 2)
            least, most = np.minimum(after.min(axis=1), before[:, 0]), before.max(axis=1)
            found |= zip(new, zip(least.tolist(), most.tolist(), strict=True), strict=True)
            if len(self._bounds) + len(new) <= _MOST_KEPT:
                self._bounds.update({x: bounds for x, bounds in found.items() if bounds})
        return np.array([found[x] for x in numbers.tolist()], float).reshape(-1, 2).T

    def asked(self, numbers: Array) -> Array:
        """As `at`, but nothing is kept, and no number may be missing."""
        steps, trace = self.steps, self.steps.traces[self.input]
        points = steps.ordinary_points(len(numbers))
        points[:, trace.source] = numbers
        return np.asarray(trace.sign * steps.transform(steps.held(points))[:, self.input])
