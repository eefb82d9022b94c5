"""What every imported model has: the user's columns, and the user's model to settle close calls."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from formalxai.core.domains import LARGEST, Space
from formalxai.core.errors import InputError, listing
from formalxai.core.schema import Array, Column, Schema, show
from formalxai.core.tables import Table, read_table
from formalxai.models.black_box import BlackBox, final_step

FLOAT32_ROUNDING, FLOAT64_ROUNDING = 2.0**-24, 2.0**-53


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ImportedModel(ABC):
    """Margins that add up over trees or features, and a link from margins to the prediction.

    With one margin, a classifier gives its second class above 0; with several, the class that margins highest.
    """

    black_box: BlackBox
    schema: Schema
    link: str  # "vote" or "margin" for a classifier; "identity", "exp" or "logistic" for a regressor
    scale: float = 1.0  # the link is applied to scale × margin
    unit: float = FLOAT64_ROUNDING  # the relative rounding error of the library's arithmetic
    takes_missing: Array = field(default_factory=lambda: np.zeros(0, bool))
    open_ended: frozenset[int] = frozenset()  # features whose last category stands for every unknown one
    whole_codes: frozenset[int] = frozenset()  # features whose categories must be whole numbers
    piped: bool = False
    sparse_is_missing: bool = False

    @abstractmethod
    def margins(self, points: Array) -> Array:
        """The margins in our own arithmetic, with shape (points, margins)."""

    @abstractmethod
    def slack(self, sizes: Array) -> float:
        """A bound on how far one of the library's margins is from ours, for features up to these magnitudes."""

    @abstractmethod
    def additive_factor(self, output: str) -> float | None:
        """The factor from margins to this output, if it is a multiple of them."""

    @cached_property
    def n_margins(self) -> int:
        return int(self.margins(np.zeros((1, len(self.schema)))).size)

    @cached_property
    def whole(self) -> Space:
        return Space.whole(self.schema)

    def read(self, source: Any, what: str, like: Schema | None = None) -> Table:
        table = read_table(source, what, like=like or self.schema)
        if not (self.sparse_is_missing and hasattr(source, "nnz")):
            return table
        if self.piped or self.schema.categorical:
            raise InputError(
                f"{what} is sparse, and XGBoost reads the absent entries of a sparse matrix as missing, not as 0. "
                "Pass a dense table with NaN in those places, or pass the model's predict function as a black box."
            )
        stored, places = np.zeros(table.values.shape, bool), source.tocoo()
        stored[places.row, places.col] = True
        return replace(table, values=np.where(stored, table.values, np.nan))

    def check_accepts(self, points: Array, schema: Schema, what: str) -> None:
        """Refuse values that the library itself would refuse, or that the import does not cover."""
        if (rejected := np.isnan(points).any(axis=0) & ~self.takes_missing).any():
            name = schema.names[rejected.argmax()]
            raise InputError(f"{what} has a missing value for {name!r}, which the model does not accept.")
        if (huge := (np.abs(points) > LARGEST).any(axis=0)).any():
            raise InputError(f"{what} has a value for {schema.names[huge.argmax()]!r} that is infinite or above 3e38.")
        for j in self.schema.categorical:
            for code in np.unique(points[points[:, j] >= len(self.known(j)), j]):
                if not self.accepts_category(j, schema.columns[j].value(code)):
                    raise InputError(
                        f"{what} has {schema.names[j]} = {show(schema.columns[j].value(code))}, which the model does "
                        f"not know. Its categories are {listing(self.known(j))}."
                    )

    def known(self, feature: int) -> tuple[Any, ...]:
        return self.schema.columns[feature].categories or ()

    def accepts_category(self, feature: int, value: Any) -> bool:
        whole = isinstance(value, int | float) and float(value).is_integer()
        return value in self.known(feature) or (
            feature in self.open_ended and (whole or feature not in self.whole_codes)
        )

    def __repr__(self) -> str:
        source = type(final_step(self.black_box.source)).__name__
        return f"<{type(self).__name__} of {len(self.schema)} features, from {source}>"


def with_unknown(column: Column) -> Column:
    """The column with one more category, which stands for all that the model has not seen."""
    known = column.categories or ()
    if all(isinstance(value, int | float) for value in known):
        return column.coded([int(max(known, default=-1)) + 1])[0]
    stand_in = "<other>"
    while stand_in in known:
        stand_in += "'"
    return column.coded([stand_in])[0]
