"""Linear models, as one term for each of the user's columns."""

from dataclasses import dataclass, field

import numpy as np

from formalxai.core.domains import LARGEST, Space
from formalxai.core.errors import InputError, Option, listing
from formalxai.core.schema import Array, Schema
from formalxai.models.base import ImportedModel
from formalxai.models.rounding import slack_of_terms


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LinearModel(ImportedModel):
    intercept: Array  # (margins,)
    slope: Array  # (features, margins); 0 for a categorical feature
    missing_term: Array  # (features, margins)
    category_terms: dict[int, Array] = field(default_factory=dict)  # (categories, margins)
    # The library's sum has `length` terms, whose magnitudes add up to at most size_slope · |x| + size_constant.
    size_slope: Array
    size_constant: float
    length: int
    monotone: bool = True  # the library's rounded margin moves one way with each number

    def terms_of(self, feature: int, values: Array) -> Array:
        """What each of some values of a feature adds to each margin."""
        missing, present = np.isnan(values), np.nan_to_num(values)
        if (table := self.category_terms.get(feature)) is None:
            terms = np.outer(present, self.slope[feature])
        else:
            terms = table[np.minimum(present, len(table) - 1).astype(np.int64)]
        return np.where(missing[:, None], self.missing_term[feature], terms)

    def margins(self, points: Array) -> Array:
        missing = np.isnan(points)
        margins = self.intercept + np.where(missing, 0, points) @ self.slope + missing @ self.missing_term
        for feature in self.category_terms:
            margins += self.terms_of(feature, points[:, feature]) * ~missing[:, feature, None]
        return np.asarray(margins)

    def slack_at(self, points: Array) -> Array:
        sizes = np.abs(np.nan_to_num(points)) @ self.size_slope + self.size_constant
        return np.asarray(sizes * slack_of_terms(self.length, 1.0, self.unit))

    def slack_over(self, space: Space, schema: Schema) -> float:
        largest = np.maximum(np.abs(space.low), np.abs(space.high))
        for j, values in space.listed.items():
            largest[j] = np.abs(values).max(initial=0)
        largest[np.isinf(largest) | (self.size_slope == 0)] = 0
        if unbounded := [schema.names[j] for j in np.flatnonzero(largest >= LARGEST)]:
            raise InputError(
                f"A linear model needs bounds for {listing(unbounded)}: without them any feature changes the "
                "prediction. Pass ",
                Option("data"),
                ", or ",
                Option("domains", python="domains such as fx.Real(low, high)"),
                ".",
            )
        return float(self.slack_at(largest[None])[0])
