"""What the user's data say of each column, besides its range."""

from functools import cached_property

import numpy as np

from formalxai.core.schema import Array
from formalxai.core.tables import Table


class Spread:
    """Each figure is worked out on first use, and leaves missing values out. It means nothing for a category."""

    def __init__(self, data: Table | None, width: int) -> None:
        self.data = data
        self._width = width

    @cached_property
    def deviation(self) -> Array:
        """By column, the standard deviation, with n in its denominator. It is 0 where there are no data."""
        columns = map(self._numbers, range(self._width))
        return np.array([numbers.std() if len(numbers) and np.ptp(numbers) else 0.0 for numbers in columns])

    @cached_property
    def whole(self) -> Array:
        """By column, whether there are data, and all are whole numbers."""
        columns = map(self._numbers, range(self._width))
        return np.array([len(numbers) > 0 and (numbers == np.floor(numbers)).all() for numbers in columns])

    def _numbers(self, column: int) -> Array:
        values = np.zeros(0) if self.data is None else self.data.values[:, column].astype(float)
        return np.asarray(values[np.isfinite(values)])
