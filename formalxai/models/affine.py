"""Models that begin with sums, to each of which every feature adds a term of its own:

    sum_i(x) = intercept_i + Σ_j term_ij(x_j).

They are the margins of a linear model, the first layer of a network, and the nearness of each training row for nearest
neighbours. A pipeline's steps act on one column at a time, so `folding.py` can fold them into the terms.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from formalxai.data.domains import LARGEST, Space
from formalxai.data.schema import Schema
from formalxai.models.bends import Bend, bounds_of_all, values_of_all
from formalxai.models.imported import ImportedModel
from formalxai.models.rounding import FLOAT32_UNIT, UNDERFLOW, slack_of_terms
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, listing


class Stairs(NamedTuple):
    """What a binned number adds to the sums, besides its slope: a constant on each piece of the line."""

    ends: Array  # the last float of each piece but the last
    terms: Array  # (pieces, sums)

    def at(self, values: Array) -> Array:
        return np.asarray(self.terms[np.searchsorted(self.ends, values)])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AffineModel(ImportedModel):
    """A number's term is slope × number, plus its stairs if it is binned. If it is bent, the number is the bend's."""

    noun: ClassVar[str] = "linear model"

    intercept: Array  # (sums,)
    slope: Array  # (features, sums); 0 for a categorical feature
    missing_term: Array  # (features, sums)
    category_terms: dict[int, Array] = field(default_factory=dict)  # (categories, sums)
    stairs: dict[int, Stairs] = field(default_factory=dict)
    bends: dict[int, Bend] = field(default_factory=dict)
    # The library's sum has `length` terms, whose magnitudes add up to at most size_slope · |x| + size_constant.
    size_slope: Array
    size_constant: float
    length: int
    # The part of those magnitudes that passes through steps in float32, on its way to a sum that may be in float64.
    narrow_slope: Array | float = 0.0
    narrow_constant: float = 0.0

    @cached_property
    def unread(self) -> frozenset[int]:
        is_read = self.slope.any(axis=1) | self.missing_term.any(axis=1) | (self.size_slope > 0)
        for j, terms in (*self.category_terms.items(), *((j, stairs.terms) for j, stairs in self.stairs.items())):
            is_read[j] |= terms.any()
        return frozenset(np.flatnonzero(~is_read).tolist())

    @property
    def coarsest_unit(self) -> float:
        """The unit of the sum, or of the steps if that is larger."""
        return max(self.unit, FLOAT32_UNIT) if np.any(self.narrow_slope) or self.narrow_constant else self.unit

    @cached_property
    def slack_slope(self) -> Array:
        """The slack of a sum at a point is slack_slope · |x| + slack_constant."""
        return np.asarray(self._slack_of(self.size_slope, self.narrow_slope))

    @cached_property
    def slack_constant(self) -> float:
        return float(self._slack_of(self.size_constant, self.narrow_constant))

    def _slack_of(self, size: Array | float, narrow_size: Array | float) -> Array | float:
        """The steps come before the sum, so they round a term however few others there are."""
        return size * slack_of_terms(self.length, 1.0, self.unit) + narrow_size * slack_of_terms(0, 1.0, FLOAT32_UNIT)

    def terms_of(self, feature: int, values: Array) -> Array:
        """What each of some values of a feature adds to each sum."""
        missing, present = np.isnan(values), np.nan_to_num(values)
        if (table := self.category_terms.get(feature)) is None:
            numbers = np.nan_to_num(self.bends[feature].at(values)) if feature in self.bends else present
            terms = np.outer(numbers, self.slope[feature])
            if feature in self.stairs:
                terms += self.stairs[feature].at(present)
        else:
            terms = table[np.minimum(present, len(table) - 1).astype(np.int64)]
        return np.where(missing[:, None], self.missing_term[feature], terms)

    def pieces(self, feature: int, space: Space) -> tuple[Array, Array]:
        """The ends of the ranges, within a number's domain, on each of which its terms are linear."""
        ends = self.stairs[feature].ends if feature in self.stairs else np.zeros(0)
        low = np.maximum(np.append(-np.inf, np.nextafter(ends, np.inf)), space.low[feature])
        high = np.minimum(np.append(ends, np.inf), space.high[feature])
        if len(ends):
            low, high = space.inward(np.full(len(low), feature), low, high)
        return low[low <= high], high[low <= high]

    def bent(self, points: Array) -> Array:
        """The points with each number as its slope meets it."""
        if not self.bends:
            return points
        points, bent = points.copy(), values_of_all({bend: points[:, j] for j, bend in self.bends.items()})
        for feature, bend in self.bends.items():
            points[:, feature] = bent[bend]
        return points

    def bent_ranges(self, space: Space) -> dict[int, Array]:
        """By bent feature that has numbers in a space, the least and the most that they are bent to."""
        ends = {j: space.listed.get(j, np.array([space.low[j], space.high[j]])) for j in self.bends}
        ends = {j: own[[0, -1]] for j, own in ends.items() if len(own) and own[0] <= own[-1]}
        bounds = bounds_of_all({self.bends[j]: own for j, own in ends.items()})
        return {j: bounds[self.bends[j]].diagonal() for j in ends}

    def sums(self, points: Array) -> Array:
        missing = np.isnan(points)
        sums = self.intercept + np.where(missing, 0, self.bent(points)) @ self.slope
        if missing.any():
            sums += missing @ self.missing_term
        for feature in self.category_terms:
            sums += self.terms_of(feature, points[:, feature]) * ~missing[:, feature, None]
        for feature, stairs in self.stairs.items():
            sums += np.where(missing[:, feature, None], 0, stairs.at(points[:, feature]))
        return np.asarray(sums)

    def margins(self, points: Array) -> Array:
        return self.sums(points)

    def sums_over(self, space: Space) -> tuple[Array, Array]:
        """The least and the greatest that each sum is in a space."""
        is_plain = ~space.missing
        is_plain[[*space.listed, *self.stairs, *self.bends]] = False
        low, high = np.where(is_plain, [space.low, space.high], 0)
        middle, radius = self.intercept + (low + high) / 2 @ self.slope, (high - low) / 2 @ np.abs(self.slope)
        least, greatest = middle - radius, middle + radius
        bent = self.bent_ranges(space)
        for j in np.flatnonzero(~is_plain).tolist():
            terms = self.terms_of(j, self.extremes(j, space))
            if j in bent and j not in space.listed:  # within a range, a bend may pass what it is at the ends
                levels = self.stairs[j].at(self.pieces(j, space)[0]) if j in self.stairs else 0.0
                terms = np.vstack([terms, *(number * self.slope[j] + levels for number in bent[j])])
            least, greatest = least + terms.min(axis=0), greatest + terms.max(axis=0)
        return least, greatest

    def extremes(self, feature: int, space: Space) -> Array:
        """The values among which a term has its extremes: the ends of its pieces or all that are listed, and NaN."""
        low, high = space.low[feature], space.high[feature]
        ends = [low, high] if low <= high else []
        if feature in self.stairs:
            ends = np.concatenate(self.pieces(feature, space)).tolist()
        values = np.asarray(space.listed.get(feature, ends), float)
        return np.append(values, np.nan) if space.missing[feature] else values

    def slack_of_sums(self, magnitudes: Array) -> Array:
        """How far one of the library's sums may be from ours, where the bent numbers are at most so large."""
        # Never 0, so that the tie of a model whose weights are all 0 is a close call.
        return np.asarray(magnitudes @ self.slack_slope + self.slack_constant + UNDERFLOW)

    def slack_at(self, points: Array) -> Array:
        return self.slack_of_sums(np.abs(np.nan_to_num(self.bent(points))))

    def slack_over(self, space: Space, schema: Schema) -> float:
        return float(self.slack_of_sums(self.magnitudes_in(space, schema)))

    def magnitudes_in(self, space: Space, schema: Schema) -> Array:
        """By feature, the most that its bent number can be in size."""
        largest = np.maximum(np.abs(space.low), np.abs(space.high))
        for j, values in space.listed.items():
            largest[j] = np.abs(values).max(initial=0)
        for j, ends in self.bent_ranges(space).items():
            largest[j] = min(np.abs(ends).max(), LARGEST)
        largest[np.isinf(largest) | (self.size_slope == 0)] = 0
        self.require_bounds(largest >= LARGEST, schema)
        return np.asarray(largest)

    def require_bounds(self, is_unbounded: Array, schema: Schema) -> None:
        if unbounded := [schema.names[j] for j in np.flatnonzero(is_unbounded)]:
            raise InputError(
                f"A {self.noun} needs bounds for {listing(unbounded)}: without them any feature changes the "
                "prediction. Pass ",
                Option("data"),
                ", or ",
                Option("domains", python="domains such as fx.Real(low, high), with both ends"),
                ".",
            )

    def telling_probes(self, space: Space, background: Callable[[int], Array], rng: np.random.Generator) -> Array:
        """Both sides of the end of every stair."""
        pieces = {j: self.pieces(j, space) for j in self.stairs}
        sides = {j: np.append(high[:-1], low[1:]) for j, (low, high) in pieces.items()}
        points = background(max(map(len, sides.values()), default=0))
        for j, own in sides.items():
            points[: len(own), j] = own
        return points
