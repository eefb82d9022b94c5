"""A request for the nearest point with a wanted prediction, and how far the search for it has come."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from formalxai.data.decimals import Steps, resolution, steps_from
from formalxai.data.domains import Space
from formalxai.data.forms import snapped
from formalxai.data.schema import Feature, Schema
from formalxai.data.tables import Spread
from formalxai.oracles.problem import Problem
from formalxai.oracles.targets import Target
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, check_choice

_ROUND_DIGITS = 4  # of a column's deviation, in a round number of a column that has no resolution
_SHORT_DIGITS, _ALL_DIGITS = 6, 17
_FINEST_SCALE = 1e22  # the greatest power of ten that a float64 holds exactly


Gaps: TypeAlias = dict[int, list[tuple[float, float]]]  # open ranges by feature, sorted and disjoint

NORMS = ("l1", "l2", "l0")
TIE = 1e-9  # totals that differ by less than this share count as equal. It is far above the rounding of their sums
# No bound on a curved boundary ever reaches the cost. There the share is the first, or in a long search the second.
FINE_TIE, LONG_TIE = 1e-7, 1e-3
# The most that such a search gives up to cross the close calls: a share of the cost, and of a standard deviation.
_CROSSING, _HAIR = 1e-2, 1e-3


# The values to which a counterfactual may move a number.
#
# Of all floats, the nearest point lies on a threshold of the model, and asks for changes such as "from 1 to 0.9999999".
# So a number whose domain is not declared moves only to values such as its column has:
#
# - In a tree model, to a value of the data or, in a cell that has none, to a round number.
# - In any other model, to a multiple of the data's resolution.
# - In both, a column of whole numbers takes no fractions, and one of a few levels takes only those.


@dataclass(frozen=True, eq=False)
class Values:
    """Within a space, the values that the `limited` features may take besides the instance's own.

    A feature that `is_stepped` moves by the user's own steps, in every family.
    """

    spread: Spread
    limited: Array
    is_stepped: Array
    steps: Steps  # for a model without cells. They include the whole steps of the space
    rounds: Steps  # for a cell without a value of the data
    most_digits: int  # that a number with further decimals may have, in a cell that has no round number either
    gaps: Gaps = field(default_factory=dict)  # that a certificate leaves out

    def on_steps(self, features: Array, low: Array, high: Array, near: Array) -> Array:
        """For each of some cells, its step that is nearest to a number. NaN if it has none."""
        steps, edge = self.steps.of(features), np.clip(near, low, high)
        return _nearer(steps.beside(edge, -1), steps.beside(edge, 1), low, high, near)

    def in_cells(self, features: Array, low: Array, high: Array, near: Array) -> Array:
        """For each of some cells, in the order of their features, its value nearest to a number. NaN if it has none."""
        edge = np.clip(near, low, high)
        below, above = np.full((2, len(edge)), np.nan)
        starts = np.searchsorted(features, np.arange(len(self.limited) + 1)).tolist()
        for j in np.flatnonzero(np.diff(starts)).tolist():
            if len(seen := self.spread.seen(j).values):
                own = slice(starts[j], starts[j + 1])
                seen = seen if self.rounds.bits[j] == 64 else snapped(seen, self.rounds.bits[j])
                below[own] = seen.take(seen.searchsorted(edge[own], "right") - 1, mode="clip")
                above[own] = seen.take(seen.searchsorted(edge[own]), mode="clip")
        values = _nearer(below, above, low, high, near)

        left = np.flatnonzero(np.isnan(values))
        steps, most = self.rounds.of(features[left]), np.inf
        while len(left):
            found = _nearer(
                steps.beside(edge[left], -1), steps.beside(edge[left], 1), low[left], high[left], near[left]
            )
            values[left] = np.where(np.abs(found) * steps.scale < most, found, np.nan)
            # The next power of ten below the step.
            steps = steps._replace(size=np.ones(len(left)), scale=steps.scale * np.where(steps.size > 1, 1, 10))
            goes_on = np.isnan(found) & (steps.scale <= _FINEST_SCALE) & (self.most_digits > 0)
            left, steps, most = left[goes_on], steps.of(goes_on), 10.0**self.most_digits
        return np.where(np.isnan(values), edge, values) if self.most_digits == _ALL_DIGITS else values


def _nearer(one: Array, other: Array, low: Array, high: Array, near: Array) -> Array:
    """Of two numbers, the nearer one that is in a range, or NaN."""
    one, other = (np.where((low <= number) & (number <= high), number, np.nan) for number in (one, other))
    return np.where(np.isnan(one) | (np.abs(other - near) < np.abs(one - near)), other, one)


def usual_values(problem: Problem[Any], space: Space, strides: Mapping[int, float]) -> tuple[Space, Values]:
    """The values such as the columns have, and the part of a space that holds them. Without data, the row stands in."""
    is_stepped, spread, own = problem.schema.mask(strides), problem.spread, np.nan_to_num(problem.instance)
    limited = _undeclared(space) & ~is_stepped
    is_whole = limited & problem.is_whole()
    stepped = replace(space, integer=space.integer | is_whole)
    low, high = stepped.inward(slice(None), space.low, space.high)
    size, scale, bits, start = Steps.whole(stepped.integer, stepped.precision)
    listed, magnitudes = dict(space.listed), np.where(spread.deviation > 0, spread.deviation, np.abs(own))
    for j in np.flatnonzero(limited).tolist():
        seen = spread.seen(j)
        size[j], scale[j] = (seen.size, seen.scale) if len(seen.values) else resolution(own[j : j + 1], bits[j])
        if stepped.integer[j] and (size[j] == 0 or scale[j] > 1):
            size[j] = scale[j] = 1
        if seen.are_levels:
            levels = np.union1d(snapped(seen.values, bits[j]), problem.instance[j])
            listed[j], limited[j], size[j] = levels[(low[j] <= levels) & (levels <= high[j])], False, 0

    # A column without a resolution is round at the place that leaves its deviation a few digits.
    place = np.floor(np.log10(np.where(magnitudes > 0, magnitudes, 1))) + 1 - _ROUND_DIGITS
    rounds = Steps(
        size=np.where(size > 0, size, 10 ** np.maximum(place, 0)),
        scale=np.where(size > 0, scale, 10 ** np.clip(-place, 0, np.log10(_FINEST_SCALE))),
        bits=bits,
        start=np.zeros(len(bits)),
    )
    size[(bits == 16) & (scale > 1)] = 0  # a float16 is coarse enough as it is
    for j, stride in strides.items():
        size[j], scale[j], start[j] = steps_from(own[j], stride, bits[j])
    values = Values(
        spread,
        limited,
        is_stepped,
        Steps(size, scale, bits, start),
        rounds,
        _SHORT_DIGITS if problem.data is None else 0,
    )
    return replace(stepped, low=low, high=high, listed=listed), values


def finer_values(values: Values, space: Space) -> Values:
    """Values with as many digits as it takes. Every cell of the space has one, and without cells any float does."""
    pairs = zip(values.steps, Steps.whole(space.integer, space.precision), strict=True)
    steps = Steps(*(np.where(values.is_stepped, own, whole) for own, whole in pairs))
    return replace(values, limited=_undeclared(space) & ~values.is_stepped, steps=steps, most_digits=_ALL_DIGITS)


def all_values(values: Values, space: Space, gaps: Gaps) -> Values:
    """Every value of a space outside some gaps."""
    none = np.zeros(len(space.low), bool)
    return replace(values, limited=none, is_stepped=none, steps=Steps.whole(space.integer, space.precision), gaps=gaps)


def _undeclared(space: Space) -> Array:
    """The numbers that can move, and whose values the user has not declared."""
    undeclared = ~space.declared & (space.low < space.high)
    undeclared[list(space.listed)] = False
    return np.asarray(undeclared)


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

    def short_of_close_calls(self, total: float, moving: Array) -> float:
        """The least total that counts as equal to this one, where only close calls lie between them."""
        return float(max(self.of_total(total) * (1 - _CROSSING) - _HAIR * self.per_jump[moving].min(), 0) ** self.power)

    def of_total(self, total: float) -> float:
        """The cost that users see."""
        return float(max(total, 0.0) ** (1 / self.power))


class Surroundings(Protocol):
    """What a cost needs of a problem. A black box has this much too."""

    @property
    def schema(self) -> Schema: ...
    @property
    def free(self) -> Space: ...
    @property
    def spread(self) -> Spread: ...
    @property
    def instance(self) -> Array: ...


def cost_of(problem: Surroundings, norm: str = "l1", weights: Mapping[Feature, float] | None = None) -> Cost:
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


def _by_position(problem: Surroundings, weights: Any) -> dict[int, float]:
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


@dataclass(frozen=True, eq=False)
class Request:
    """Of the points of `space` that change at most `max_changes` features and get a wanted prediction, the cheapest.

    Everything is in codes. `space` lies within the problem's feature space: a fixed feature has one value in it, and
    one that moves in whole steps is `integer`. Within it, a number moves only to the `values`. Without a `target`, any
    prediction that is not similar is wanted.
    """

    problem: Problem[Any]
    space: Space
    values: Values
    cost: Cost
    target: Target | None
    max_changes: int

    def wants(self, predictions: Array) -> Array:
        if self.target is None:
            return self.problem.check.are_others(predictions)
        return self.target.holds(predictions)

    def accepts(self, points: Array) -> Array:
        """For each point, whether the user's own model gives it a wanted prediction."""
        if self.target is None:
            return self.wants(self.problem.check.predict(points))
        return self.target.is_reached(self.problem.model.black_box, points, self.problem.schema)

    def permits(self, points: Array) -> Array:
        """For each point of the space, whether it is possible and changes few enough features."""
        is_sparse = self.cost.changes(points).sum(axis=1) <= self.max_changes
        return np.asarray(is_sparse & self.problem.impossible.allows(points))

    def over(self, space: Space, gaps: Gaps) -> "Request":
        """The same request, in which a number may take every value of a space outside some gaps."""
        return replace(self, space=space, values=all_values(self.values, space, gaps))


class Requests(NamedTuple):
    """One question over more and more values. Each is the one before it, if it would add none."""

    usual: Request  # values such as the columns have
    finer: Request  # with more digits, though columns of whole numbers or of a few levels keep to those
    widest: Request  # it has a point wherever the region has one


def requests_in(
    problem: Problem[Any],
    region: Space,
    cost: Cost,
    target: Target | None,
    max_changes: int,
    strides: Mapping[int, float] | None = None,
) -> Requests:
    """`strides` are the user's steps, by feature."""
    space, values = usual_values(problem, region, strides or {})
    usual = finer = widest = Request(problem, space, values, cost, target, max_changes)
    if (values.limited & (~space.integer | (values.steps.size > 1))).any():
        finer = widest = replace(usual, values=finer_values(values, space))
    if (space.integer & ~region.integer).any() or len(space.listed) > len(region.listed):
        widest = replace(usual, space=region, values=finer_values(values, region))
    return Requests(usual, widest if problem.data is None else finer, widest)  # a dtype alone rules out no fraction


@dataclass
class Progress:
    """The best point so far, and a total below which there is none. A search fills it in as it goes, so it is still
    true when a time limit ends that search."""

    point: Array | None = None
    total: float = math.inf
    bound: float = 0.0
    is_complete: bool = False
    cut_short: bool = False  # by the time limit

    @property
    def to_beat(self) -> float:
        """The highest total that would be an improvement."""
        return min(self.total * (1 - TIE), math.nextafter(self.total, -math.inf))

    def offer(self, point: Array, total: float) -> None:
        if total < self.total:
            self.point, self.total = point, total


def request_without_cost(problem: Problem[Any], space: Space) -> Request:
    """Every point of a space, for nothing."""
    cost, width = cost_of(problem), len(problem.schema)
    free = replace(cost, per_unit=np.zeros(width), per_jump=np.zeros(width))
    return requests_in(problem, space, free, None, width).usual.over(space, {})
