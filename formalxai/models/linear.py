"""Linear models, as one term for each of the user's columns."""

from dataclasses import dataclass, field

import numpy as np

from formalxai.core.schema import Array
from formalxai.models.base import ImportedModel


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

    def slack(self, sizes: Array) -> float:
        return float(2 * (self.length + 16) * self.unit * (self.size_slope @ sizes + self.size_constant))

    def additive_factor(self, output: str) -> float | None:
        return 1.0 if output == "raw" or (output, self.link) == ("prediction", "identity") else None
