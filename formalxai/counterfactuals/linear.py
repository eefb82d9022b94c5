"""The nearest point for linear models: branch and bound over categories, whole steps and which features change."""

import heapq
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.boxes import Sides, pieces_outside
from formalxai.core.domains import Space
from formalxai.core.errors import UndecidedError
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.counterfactuals.mixtures import Blend, Part, Terms, blend, cheapest_mixture
from formalxai.counterfactuals.parts import apart, line_through, mended, terms_of
from formalxai.oracles.on_model import ModelOracle
from formalxai.problems.request import TIE, Progress, Request
from formalxai.problems.targets import Route, routes_to

_RUNGS = 65  # points from the near side of the boundary's rounding to beyond the far side
_MOST_REJECTED = 2_000
_ANY_TOTAL = float(np.finfo(float).max)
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
        search.add(0.0, *_way(request, route, request.space))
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
            parts = mended(way.terms, part, mean) if mean.flaw >= 0 else self._try_point(bound, way, part, mean)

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
            if self._rejected <= _MOST_REJECTED and (parts := apart(way.terms, part, mean)):
                return parts
            if self._rejected > _MOST_REJECTED or (part.low < part.high).any():
                self.unsettled = min(self.unsettled, bound)
        return []

    def _go_around(self, bound: float, way: _Way, box: Sides) -> None:
        """Start this way afresh, in each piece of its region that lies outside an impossible box."""
        bound = min([bound, *(branch.bound for branch in self.waiting if branch.way is way)])
        self.waiting = sorted(branch for branch in self.waiting if branch.way is not way)
        for piece in pieces_outside(way.region, box):
            self.add(bound, *_way(self._request, way.route, piece))


def _worth_finding(request: Request, progress: Progress) -> float:
    """The highest total that is an improvement. Where totals are counts, that is one less than the best."""
    if progress.point is None:
        return _ANY_TOTAL
    if request.cost.jumps.all() and (request.cost.per_jump % 1 == 0).all():
        return (progress.total - 1) * (1 + TIE) + TIE
    return progress.to_beat


def _way(request: Request, route: Route, region: Space) -> tuple[_Way, Part]:
    terms, part = terms_of(request, route, region)
    cap = -request.max_changes - 1e-6  # a mixture of points that just keep the cap may round to above it
    intercepts = np.array([goal.gap(request.problem.model.intercept) for goal in route])
    low = np.append([goal.low for goal in route] - intercepts, cap)
    high = np.append([goal.high for goal in route] - intercepts, cap)
    return _Way(route, region, terms, low, high), part


def _across(request: Request, way: _Way, part: Part, mean: Blend) -> Array | None:
    """A point that the user's model accepts, early on the line from one that may complete the route to one that is
    sure to."""
    line, points = line_through(way.terms, part, mean), mean.point[None]
    if (slides := line.low < line.high).any():
        beyond = cheapest_mixture(way.terms, line, way.high + (way.high - way.low) / 2, _ANY_TOTAL)
        if beyond.bound < np.inf:
            far = blend(way.terms, beyond, request.max_changes).point
            points = mean.point + np.linspace(0, 1, _RUNGS)[:, None] * np.where(slides, far - mean.point, 0.0)
        points = np.where(slides, request.problem.schema.rounded(points).clip(line.low, line.high), points)
    # Where the line is short, the library has nothing to add to our own arithmetic.
    margins = request.problem.model.margins(points[-1:])
    is_sure = all(goal.gap(margins)[0] >= goal.high for goal in way.route)
    if is_sure and request.cost.total(points[-1]) <= request.cost.total(points[0]) * (1 + TIE):
        return np.asarray(points[-1])
    is_wanted = request.accepts(points) & request.cost.changes(points).any(axis=1)
    # A matrix product rounds in another way for one row than for many, so keep a rung to spare, and ask again alone.
    wanted = points[is_wanted]
    return next((point for point in [*wanted[1:], *wanted[:1]] if request.accepts(point[None])[0]), None)
