"""What every imported model has: the user's columns, and the user's model to settle close calls."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from formalxai.core.domains import LARGEST, Space
from formalxai.core.errors import InputError, listing
from formalxai.core.schema import Array, Column, Schema, show
from formalxai.core.similarity import Operator
from formalxai.core.tables import Table, read_table
from formalxai.models.black_box import BlackBox, final_step
from formalxai.models.decisions import Decision, Goal
from formalxai.models.rounding import FLOAT64_UNIT


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ImportedModel(ABC):
    """Margins that add up over trees or features, and a decision rule from the margins to the prediction.

    A subclass is one family's representation. What can be done with it is for that family's adapter to say.
    """

    black_box: BlackBox
    schema: Schema
    decision: Decision
    unit: float = FLOAT64_UNIT  # the relative rounding error of the library's arithmetic
    takes_missing: Array = field(default_factory=lambda: np.zeros(0, bool))
    open_ended: frozenset[int] = frozenset()  # features whose last category stands for every unknown one
    whole_codes: frozenset[int] = frozenset()  # features whose categories must be whole numbers
    piped: bool = False
    sparse_is_missing: bool = False

    is_exact: ClassVar[bool] = False  # its goals leave no close calls

    @abstractmethod
    def margins(self, points: Array) -> Array:
        """The margins in our own arithmetic, with shape (points, margins)."""

    @abstractmethod
    def slack_at(self, points: Array) -> Array:
        """For each point, a bound on how far one of the library's margins is from ours."""

    @abstractmethod
    def slack_over(self, space: Space, schema: Schema) -> float:
        """The same bound for a whole feature space."""

    def goals(self, prediction: Any, operator: Operator, slack: float) -> list[Goal]:
        """A prediction stops being similar to this one exactly where one of these is met."""
        return self.decision.goals(prediction, operator, slack, self.unit)

    def clear_prediction(self, point: Array, slack: float) -> Any:
        """The prediction where rounding cannot matter, else None. It is far quicker than a call of the library."""
        return self.decision.clear_prediction(self.margins(point[None])[0], slack)

    def contradicts(self, points: Array, predictions: Array) -> Array:
        """For each point, whether no rounding of our margins can give this prediction."""
        return self.decision.contradicts(self.margins(points), self.slack_at(points), self.unit, predictions)

    def sharpen_probes(self, points: Array, rng: np.random.Generator) -> Array:
        """Random points, moved to where an import of this family is likeliest to be wrong."""
        return points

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
