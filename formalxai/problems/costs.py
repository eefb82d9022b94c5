"""What it costs to move from the instance to another point."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from formalxai.core.errors import InputError, Option, check_choice
from formalxai.core.schema import Array, Feature
from formalxai.problems.problem import Problem

NORMS = ("l1", "l2", "l0")


@dataclass(frozen=True)
class Cost:
    """Each feature has a *price*, which is 0 where it keeps its value, and a point's *total* is the sum of them.

    A number that moves by d has the price (per_unit × |d|) ** power. Any other change is a *jump*, of the price
    per_jump ** power: one to or from a missing value, and every change of a feature that `jumps`. The cost that users
    see is the total or, for L2, its square root.
    """

    norm: str
    origin: Array  # the instance, in codes
    per_unit: Array
    per_jump: Array
    jumps: Array  # the categorical features or, for L0, all

    @property
    def power(self) -> int:
        return 2 if self.norm == "l2" else 1

    def changed(self, features: Any, values: Array) -> Array:
        """Whether each value differs from the instance's value of its feature."""
        own = self.origin[features]
        return np.asarray((values != own) & ~(np.isnan(values) & np.isnan(own)))

    def prices(self, features: Any, values: Array) -> Array:
        """The price of each value. `features` indexes the features, in step with the last axis of `values`."""
        distances = np.abs(values - self.origin[features])
        is_jump = self.jumps[features] | np.isnan(distances)
        lengths = np.where(is_jump, self.per_jump[features], self.per_unit[features] * distances)
        return np.where(self.changed(features, values), lengths**self.power, 0.0)

    def changes(self, points: Array) -> Array:
        """For each feature of a point, or of several, whether it has changed."""
        return self.changed(slice(None), points)

    def total(self, point: Array) -> float:
        return float(self.prices(slice(None), point).sum())

    def of_total(self, total: float) -> float:
        """The cost that users see."""
        return float(max(total, 0.0) ** (1 / self.power))


def cost_of(problem: Problem[Any], norm: str = "l1", weights: Mapping[Feature, float] | None = None) -> Cost:
    """Without weights a standard deviation of the data costs 1, or a unit where there is none, and so does a jump."""
    check_choice("cost", norm, NORMS)
    width = len(problem.schema)
    jumps = np.full(width, norm == "l0")
    jumps[list(problem.free.listed)] = True
    deviation = problem.spread.deviation
    scale = np.where(jumps | ~(deviation > 0), 1.0, deviation)
    per_unit, per_jump = 1 / scale, np.ones(width)
    for j, weight in _by_position(problem, weights).items():
        per_unit[j], per_jump[j] = weight, weight * scale[j]
    return Cost(norm, problem.instance, per_unit, per_jump, jumps)


def _by_position(problem: Problem[Any], weights: Any) -> dict[int, float]:
    if weights is None:
        return {}
    if not hasattr(weights, "items"):
        raise InputError(Option("weights"), f" must map features to numbers, not be a {type(weights).__name__}.")
    positions = {}
    for feature, weight in weights.items():
        j = problem.schema.position(feature)
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise InputError(
                f"The weight of {problem.schema.names[j]!r} must be a finite number, 0 or more, not {weight!r}. ",
                "To keep a feature from changing, use ",
                Option("fixed"),
                ".",
            )
        positions[j] = float(weight)
    return positions
