"""The increasing functions that take a regressor's margin to its prediction."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formalxai.data.domains import LARGEST
from formalxai.models.rounding import FLOAT32_UNIT, slack_of_curve
from formalxai.runtime.arrays import Array

_WAYS = 16  # `first_reaching` cuts a range into this many, to save calls of the function


class Link(NamedTuple):
    name: str
    inverse: Callable[[Array], Array]  # from predictions to margins, and to ±inf beyond the link's range


def _same(predictions: Array) -> Array:
    return predictions


def _log(predictions: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(predictions.clip(0)))


def _logit(predictions: Array) -> Array:
    from scipy.special import logit

    return np.asarray(logit(predictions.clip(0, 1)))


IDENTITY = Link("identity", _same)
EXP = Link("exp", _log)
LOGISTIC = Link("logistic", _logit)


# Functions that never fall, inverted by bisection over the floats themselves.
#
# That follows a library's own arithmetic to the last bit, where inverting its formula would be off by a few roundings,
# and it needs no formula at all.


def rank_of(numbers: Array | float) -> Array:
    """Floats as whole numbers, in the same order and without gaps."""
    numbers = np.asarray(numbers, np.float64)
    return np.asarray(np.sign(numbers).astype(np.int64) * np.abs(numbers).view(np.int64))


def float_of(ranks: Array) -> Array:
    return np.asarray(np.sign(ranks) * np.abs(ranks).view(np.float64))


def halfway(low: Array, high: Array) -> Array:
    """Between two ranks, whose sum might overflow."""
    return np.asarray((low >> 1) + (high >> 1) + (low & high & 1))


def cuts_between(low: Array, high: Array, ways: int) -> Array:
    """For each two ranks, a row of them and of those that halve the stretch until it has at least so many parts."""
    cuts = np.column_stack([low, high])
    while cuts.shape[1] <= ways:
        cuts = np.sort(np.hstack([cuts, halfway(cuts[:, :-1], cuts[:, 1:])]), axis=1)
    return cuts


def narrowed(cuts: Array, is_reached: Array) -> tuple[Array, Array]:
    """For each row of cuts, the first that has reached its level, and the one before. The last has, the first not."""
    first = ((is_reached & (cuts > cuts[:, :1])) | (cuts == cuts[:, -1:])).argmax(axis=1)
    rows = np.arange(len(cuts))
    return cuts[rows, first - 1], cuts[rows, first]


def first_reaching(function: Callable[[Array], Array], levels: Array) -> Array:
    """For each level, the least float at which a function is that high: -inf if all are, and inf if none is."""
    top = int(rank_of(LARGEST))
    low, high = np.full(len(levels), -top - 1), np.full(len(levels), top + 1)
    while (low + 1 < high).any():
        cuts = cuts_between(low, high, _WAYS)
        values = function(float_of(cuts.clip(-top, top)).ravel()).reshape(cuts.shape)
        low, high = narrowed(cuts, values >= levels[:, None])
    return np.where(high == -top, -np.inf, np.where(high > top, np.inf, float_of(high)))


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of one number, as a library computes it, that never falls by more than its rounding."""

    function: Callable[[Array], Array]
    is_exact: bool = False  # it never falls at all, like any chain of correctly rounded sums and products
    floor: float = 0.0  # its rounding is relative to this much more than its value, as that of exp(x) − 1 is
    inside: float = 0.0  # a number at which it is defined

    def at(self, numbers: Array, float_type: type = np.float64) -> Array:
        """Where the function is not defined, it counts as infinite on that side."""
        with np.errstate(all="ignore"):
            values = np.asarray(self.function(numbers.astype(float_type)), float)
        return np.where(np.isnan(values), np.copysign(np.inf, numbers - self.inside), values)

    def passing(self, low: Array, high: Array, unit: float) -> tuple[Array, Array]:
        """The function is below `low` at any number below the first result, and at least `high` from the second on.

        NaN is in no range, so an infinite level is passed where the function ceases to be defined.
        A model that rounds to float32 may hand it numbers of either precision.
        """
        if not self.is_exact:
            low, high = low - slack_of_curve(low, self.floor, unit), high + slack_of_curve(high, self.floor, unit)
        float_types = (np.float64, np.float32) if unit >= FLOAT32_UNIT else (np.float64,)
        found = np.array([self._reaching(np.append(low, high), float_type) for float_type in float_types])
        return found[:, : len(low)].min(axis=0), found[:, len(low) :].max(axis=0)

    def _reaching(self, levels: Array, float_type: type) -> Array:
        found = first_reaching(lambda numbers: self.at(numbers, float_type), levels)
        if np.isinf(levels).any():
            first, beyond = self._defined(float_type)
            found = np.select([levels == -np.inf, levels == np.inf], [first, beyond], found)
        return found

    def _defined(self, float_type: type) -> Array:
        """The first number at which the function is not NaN, and the first beyond those. Either may be infinite."""

        def side(numbers: Array) -> Array:
            with np.errstate(all="ignore"):
                return np.asarray(np.isnan(self.function(numbers.astype(float_type))) * np.sign(numbers - self.inside))

        return first_reaching(side, np.array([0.0, 1.0]))
