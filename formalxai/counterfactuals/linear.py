"""The nearest point for linear models: branch and bound over categories, whole steps and which features change."""

import heapq
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.boxes import Sides, allowed_values, pieces_outside
from formalxai.core.domains import Space
from formalxai.core.errors import UndecidedError
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.counterfactuals.mixtures import IN_RANGE, Blend, Part, Terms, blend, cheapest_mixture
from formalxai.oracles.on_model import ModelOracle
from formalxai.problems.request import TIE, Progress, Request, pinned
from formalxai.problems.targets import Route, routes_to

_RUNGS = 65  # points from the near side of the boundary's rounding to beyond the far side
_MOST_REJECTED = 2_000
_PART_MICROSECONDS = 100


class _Way(NamedTuple):
    """A route within a region. A point may complete it if its rows reach `low`, and is sure to if they reach `high`."""

    route: Route
    region: Space
    terms: Terms
    low: Array
    high: Array


class _Branch(NamedTuple):
    bound: float
    serial: int
    way: _Way
    part: Part


def nearest_in_linear(oracle: ModelOracle[Any], request: Request, progress: Progress, deadline: Deadline) -> None:
    """The bound allows for the library's rounding, so it ends a little below the total."""
    search = _Search(request, progress)
    for route in routes_to(request.problem, request.target, request.problem.slack):
        search.add(0.0, *_tables(request, route, request.space))
    while search.waiting and search.waiting[0].bound <= _worth_finding(request, progress):
        progress.bound = min(search.waiting[0].bound, search.settled, search.unsettled)
        search.dive(heapq.heappop(search.waiting), deadline)
    progress.bound = min(progress.total, search.settled, search.unsettled)
    if search.unsettled < progress.to_beat:
        raise UndecidedError(
            "The nearest points lie on the model's decision boundary, where its rounding decides, and too many are "
            "that close to try them all. Widen the target, or move a bound."
        )


class _Search:
    """It takes the branch with the lowest bound, and follows it down to a point."""

    def __init__(self, request: Request, progress: Progress) -> None:
        self._request, self._progress = request, progress
        self._serials, self._rejected = itertools.count(), 0
        self.waiting: list[_Branch] = []
        self.settled = math.inf  # the least bound of the parts whose nearest point was found
        self.unsettled = math.inf  # and of those where the library's rounding hid it

    def add(self, bound: float, way: _Way, part: Part) -> None:
        heapq.heappush(self.waiting, _Branch(bound, next(self._serials), way, part))

    def dive(self, branch: _Branch, deadline: Deadline) -> None:
        request, way, bound, parts = self._request, branch.way, branch.bound, [branch.part]
        while parts:
            deadline.spend(_PART_MICROSECONDS)
            deadline.check()
            part, *others = parts
            for other in others:
                self.add(bound, way, other)
            most = _worth_finding(request, self._progress)
            mixture = cheapest_mixture(way.terms, part, way.low, most)
            if (bound := max(bound, mixture.bound)) > most:
                return
            mean = blend(way.terms, mixture, request.max_changes)
            parts = _mended(way.terms, part, mean) if mean.flaw >= 0 else self._try_point(bound, way, part, mean)

    def _try_point(self, bound: float, way: _Way, part: Part, mean: Blend) -> list[Part]:
        """The cheapest point of a part is known, but for rounding. Return what is still to search of the part."""
        point = _across(self._request, way, part, mean)
        if (box := self._request.problem.impossible.box_of(mean.point if point is None else point)) is not None:
            self._go_around(bound, way, box)
        elif point is not None:
            self._progress.offer(point, self._request.cost.total(point))
            self.settled = min(self.settled, bound)
        else:
            self._rejected += 1
            if self._rejected <= _MOST_REJECTED and (parts := _apart(way.terms, part, mean)):
                return parts
            if self._rejected > _MOST_REJECTED or (part.low < part.high).any():
                self.unsettled = min(self.unsettled, bound)
        return []

    def _go_around(self, bound: float, way: _Way, box: Sides) -> None:
        """Start this way afresh, in each piece of its region that lies outside an impossible box."""
        bound = min([bound, *(branch.bound for branch in self.waiting if branch.way is way)])
        self.waiting = sorted(branch for branch in self.waiting if branch.way is not way)
        for piece in pieces_outside(way.region, box):
            self.add(bound, *_tables(self._request, way.route, piece))


def _worth_finding(request: Request, progress: Progress) -> float:
    """The highest total that is an improvement. Where totals are counts, that is one less than the best."""
    if progress.point is None:
        return float(np.finfo(float).max)
    if request.cost.jumps.all() and (request.cost.per_jump % 1 == 0).all():
        return (progress.total - 1) * (1 + TIE) + TIE
    return progress.to_beat


def _tables(request: Request, route: Route, region: Space) -> tuple[_Way, Part]:
    model, cost = request.problem.model, request.cost
    origin, features = cost.origin, np.arange(len(cost.origin))
    is_at_home = allowed_values(region, origin[None])[0]
    is_ignored = (model.size_slope == 0) & ~model.missing_term.any(axis=1) & ~np.isin(features, [*model.category_terms])
    is_ignored[[j for box in request.problem.impossible.boxes for j in box]] = False
    space = pinned(region, is_ignored & is_at_home, origin)
    low, high = space.inward(features, space.low, space.high)
    has_range = ~np.isin(features, [*space.listed]) & ~((low == origin) & (high == origin))
    has_own = is_at_home & ~np.isnan(origin) & ~np.isin(features, [*space.listed])

    def rows(margins: Array, changes: Array) -> Array:
        return np.column_stack([*(goal.gap(margins) for goal in route), -1.0 * changes])

    picks = [np.array(space.listed.get(j, origin[j : j + 1] if has_own[j] else [])) for j in features.tolist()]
    picks = [np.append(values, np.nan) if space.missing[j] else values for j, values in enumerate(picks)]
    counts, values = [len(values) for values in picks], np.concatenate(picks)
    owners, starts = np.repeat(features, counts), np.append(0, np.cumsum(counts))
    margins = np.concatenate([model.terms_of(j, values) for j, values in enumerate(picks)])
    is_flat = cost.jumps | np.isnan(origin)
    terms = Terms(
        origin=np.nan_to_num(origin),
        per_unit=np.where(is_flat, 0.0, cost.per_unit),
        flat=np.where(is_flat, cost.per_jump**cost.power, 0.0),
        whole=np.array(space.integer),
        power=cost.power,
        slope=rows(model.slope, np.zeros(len(features))),
        pick_start=starts,
        pick_value=values,
        pick_price=cost.prices(owners, values),
        pick_terms=rows(margins, cost.changed(owners, values)),
        own_pick=np.where(has_own, starts[:-1], IN_RANGE),
    )
    cap = -request.max_changes - 1e-6  # a mixture of points that just keep the cap may round to above it
    needs_low = np.array([*(goal.low - goal.gap(model.intercept) for goal in route), cap])
    needs_high = np.array([*(goal.high - goal.gap(model.intercept) for goal in route), cap])
    whole_space = Part(np.where(has_range, low, np.inf), np.where(has_range, high, -np.inf), np.ones(len(values), bool))
    return _Way(route, region, terms, needs_low, needs_high), whole_space


def _across(request: Request, way: _Way, part: Part, mean: Blend) -> Array | None:
    """The first point that the user's model accepts, on the line from one that may complete the route to one that is
    sure to. Only the real numbers that have changed move along it."""
    terms, points = way.terms, mean.point[None]
    is_ranged = mean.picks == IN_RANGE
    slides = is_ranged & ~terms.whole
    if slides.any():
        stuck = np.where(is_ranged, mean.point, np.nan)  # NaN leaves a range empty
        is_open = np.isin(np.arange(len(part.is_open)), mean.picks)
        line = Part(np.where(slides, part.low, stuck), np.where(slides, part.high, stuck), is_open)
        beyond = cheapest_mixture(terms, line, way.high + (way.high - way.low) / 2, np.finfo(float).max)
        if beyond.bound < np.inf:
            far = blend(terms, beyond, request.max_changes).point
            points = mean.point + np.linspace(0, 1, _RUNGS)[:, None] * np.where(slides, far - mean.point, 0.0)
        points = np.where(slides, request.problem.schema.rounded(points).clip(part.low, part.high), points)
    # Where the line is short, the library has nothing to add to our own arithmetic.
    margins = request.problem.model.margins(points[-1:])
    is_sure = all(goal.gap(margins)[0] >= goal.high for goal in way.route)
    if is_sure and request.cost.total(points[-1]) <= request.cost.total(points[0]) * (1 + TIE):
        return np.asarray(points[-1])
    is_wanted = request.accepts(points) & request.cost.changes(points).any(axis=1)
    # A matrix product rounds in another way for one row than for many, so keep a rung to spare, and ask again alone.
    wanted = points[is_wanted]
    return next((point for point in [*wanted[1:], *wanted[:1]] if request.accepts(point[None])[0]), None)


def _mended(terms: Terms, part: Part, mean: Blend) -> list[Part]:
    """Parts that hold every point of this one, and not its flawed mixture. The likelier to hold a point comes first."""
    j = mean.flaw
    if mean.picks[j] != IN_RANGE:
        with_pick, without = _by_pick(terms, part, j, mean.picks[j])
        return [without, with_pick] if terms.pick_terms[mean.picks[j], -1] == 0 else [with_pick, without]
    down, up = _by_number(terms, part, j, math.floor(mean.point[j]))
    return [up, down] if mean.point[j] > terms.origin[j] else [down, up]


def _apart(terms: Terms, part: Part, mean: Blend) -> list[Part]:
    """Parts that hold every point of this one, and each leave a rejected point less room. There are none once only
    real numbers are left to choose."""
    for j, own in enumerate(_picks_by_feature(terms)):
        open_picks = own.start + np.flatnonzero(part.is_open[own])
        if len(open_picks) + (part.low[j] <= part.high[j]) > 1:
            return list(_by_pick(terms, part, j, open_picks[0] if mean.picks[j] == IN_RANGE else mean.picks[j]))
        if terms.whole[j] and part.low[j] < part.high[j]:
            return list(_by_number(terms, part, j, min(mean.point[j], part.high[j] - 1)))
    return []


def _picks_by_feature(terms: Terms) -> Iterator[slice]:
    return itertools.starmap(slice, itertools.pairwise(terms.pick_start.tolist()))


def _by_pick(terms: Terms, part: Part, j: int, pick: int) -> tuple[Part, Part]:
    """The part in which a feature takes a pick, and that in which it does not."""
    with_pick, without = _copy(part), _copy(part)
    with_pick.low[j], with_pick.high[j] = np.inf, -np.inf
    with_pick.is_open[terms.pick_start[j] : terms.pick_start[j + 1]] = False
    with_pick.is_open[pick], without.is_open[pick] = True, False
    return with_pick, without


def _by_number(terms: Terms, part: Part, j: int, last: float) -> tuple[Part, Part]:
    """The part in which a feature is a whole number up to `last`, and that in which it is greater or missing."""
    down, up, own = _copy(part), _copy(part), slice(terms.pick_start[j], terms.pick_start[j + 1])
    down.high[j], up.low[j] = last, last + 1
    down.is_open[own] &= terms.pick_value[own] <= last
    up.is_open[own] &= ~down.is_open[own]
    return down, up


def _copy(part: Part) -> Part:
    return Part(part.low.copy(), part.high.copy(), part.is_open.copy())
