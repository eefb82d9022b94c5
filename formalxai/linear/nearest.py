"""The nearest point for linear models, by branch and price: over categories, steps and which features change.

The bound of each part is that of `column_generation.py`. The part with the lowest is followed down to a point.
"""

import heapq
import itertools
import math
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from formalxai.data.boxes import Side, Sides, pieces_outside, with_side
from formalxai.data.domains import Space
from formalxai.linear.column_generation import FractionalPoint, Part, Terms, fractional_point, solve_relaxation
from formalxai.linear.knapsack import cheapest_point
from formalxai.linear.parts import CAP_NOISE, PART_MICROSECONDS, apart, branches, line_through, terms_of
from formalxai.models.decisions import NO_MARGIN, Cutoff, Goal
from formalxai.models.imported import ImportedModel
from formalxai.oracles.requests import TIE, Progress, Request
from formalxai.oracles.targets import Route, routes_to
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit
from formalxai.runtime.errors import UndecidedError

_RUNGS = 65  # points from the near side of the boundary's rounding to beyond the far side
_REJECTED_BEFORE_CLEAR, _MOST_REJECTED = 20, 2_000
_PARTS_OF_A_LONG_SEARCH, _PARTS_FOR_A_POINT = 300, 5_000
# Among many fine steps, ever more points come ever nearer to the bound. Totals within this share count as equal.
_TIE_OF_DECIMALS = 1e-7
_FOR_A_CLEAR_POINT = 1e-3  # the most of a total that a short search gives up for one
_UNITS_OF_A_TIE = 64  # twice those of `checker.Rounding.near_tie`
_ANY_TOTAL = float(np.finfo(float).max)
_CLEAR_MICROSECONDS = 200_000
ON_THE_BOUNDARY = (
    "The nearest points lie on the model's decision boundary, where its rounding decides, and too many are that close "
    "to try them all. Widen the target, or move a bound."
)


# What lies beyond the far ends of a linear model's one-sided domains.
#
# One goal never needs a point out there (`rounding.far_reach`). Several at once may: a class that has two rivals can
# win only where two features are both huge and nearly cancel. The slack grows with the numbers, so the rest of the
# space is searched in shells, each with a slack of its own that is small beside the shell's least numbers.


class FarRegion(NamedTuple):
    least_total: float
    region: Space


def far_regions(request: Request, routes: list[Route]) -> list[FarRegion]:
    """Regions that hold every point beyond the request's space, if one of those may be needed. The cheapest first."""
    if all(len(route) == 1 for route in routes) and not request.problem.model.ends_at_far_end.any():
        return []
    inner, free, whole = request.space, request.problem.free, request.problem.open_space
    can_move, growth = inner.low < inner.high, request.problem.model.coarsest_unit ** (-1 / 3)
    lowest = np.where(can_move & (inner.low == free.low), whole.low, inner.low)
    highest = np.where(can_move & (inner.high == free.high), whole.high, inner.high)
    lowest, highest = inner.inward(slice(None), lowest, highest)
    regions = []
    while (lowest < inner.low).any() or (inner.high < highest).any():
        low = np.maximum(lowest, -growth * np.maximum(np.abs(inner.low), 1))
        high = np.minimum(highest, growth * np.maximum(np.abs(inner.high), 1))
        low, high = inner.inward(slice(None), low, high)
        outer = replace(inner, low=low, high=high)
        for ends, further in ((inner.low, low), (inner.high, high)):
            for j in np.flatnonzero(ends != further).tolist():
                side = Side(min(ends[j], further[j]), max(ends[j], further[j]), missing=False)
                regions.append(FarRegion(float(request.cost.prices(j, ends[j])), with_side(outer, j, side)))
        inner = outer
    return sorted(regions, key=lambda far: far.least_total)


def far_routes(request: Request, region: Space) -> list[Route]:
    """The routes in a far region. A number whose weights in a goal's margins are 0 adds no rounding to that goal."""
    problem = request.problem
    near, far = (np.nan_to_num(np.maximum(-space.low, space.high), neginf=0) for space in (request.space, region))

    def slack_of(goal: Goal) -> float:
        margins = [margin for margin in (goal.plus, goal.minus) if margin != NO_MARGIN]
        counts = (far > near) & problem.model.slope[:, margins].any(axis=1)
        return problem.slack + float(problem.model.slack_at(np.where(counts, far, 0)[None])[0])

    def routes(slack: float) -> list[Route]:
        if request.target is not None:
            return routes_to(problem, request.target, slack)
        return [(goal,) for goal in problem.model.goals(problem.prediction, problem.similarity.prediction, slack)]

    return [
        tuple(routes(slack_of(goal))[r][g] for g, goal in enumerate(route))
        for r, route in enumerate(routes(problem.slack))
    ]


class _Way(NamedTuple):
    """A route within a region. A point may complete it if its rows reach `low`, and is sure to if they reach `high`."""

    route: Route
    region: Space
    terms: Terms
    low: Array
    high: Array
    clear: Array  # beyond this, a certificate's checker is sure of it too


class _Branch(NamedTuple):
    bound: float
    serial: int
    way: _Way
    part: Part


def nearest_in_linear(request: Request, progress: Progress, deadline: Deadline) -> None:
    """The bound allows for the library's rounding, so it ends a little below the total."""
    routes = routes_to(request.problem, request.target, request.problem.slack)
    ways = [_way(request, route, request.space) for route in routes]
    further = far_regions(request, routes)
    search, clear = _Search(request, progress), Progress()
    if search.tie > 0 and (crossing := _price_of_crossing(ways)) > 0:
        _find_clear_point(request, ways, progress, deadline)
        clear.point, clear.total = progress.point, progress.total
        search.crossing = crossing
    search.unsearched = min((far.least_total for far in further), default=math.inf)
    search.run(0.0, ways, deadline)
    for far in further:
        search.unsearched = far.least_total
        if far.least_total <= search.worth_finding():
            ways = [_way(request, route, far.region) for route in far_routes(request, far.region)]
            search.run(far.least_total, ways, deadline)
        else:
            search.drop(far.least_total)
    progress.bound = min(progress.total, search.settled, search.unsettled)
    is_proven = search.unsettled >= min(progress.to_beat, search.least_unsought())
    # As for real numbers, a point beyond the close calls goes before one among them that saves next to nothing.
    worth = max(search.allowance, min(2 * search.crossing, _FOR_A_CLEAR_POINT * clear.total))
    if clear.point is not None and clear.total - progress.total <= worth:
        progress.point, progress.total = clear.point, clear.total
    if not is_proven:
        raise UndecidedError(ON_THE_BOUNDARY)


def _price_of_crossing(ways: list[tuple[_Way, Part]]) -> float:
    """What it costs to cross the close calls, if that is more than a tie, as it is in float32. Else 0."""
    bounds = [
        [solve_relaxation(way.terms, part, needs, _ANY_TOTAL).bound for needs in (way.low, way.clear)]
        for way, part in ways
    ]
    near, clear = min(bounds, default=(0.0, 0.0))
    return clear - near if near * (1 + _TIE_OF_DECIMALS) < clear < math.inf else 0.0


def _find_clear_point(request: Request, ways: list[tuple[_Way, Part]], progress: Progress, deadline: Deadline) -> None:
    """Seek the best point that is no close call. That search has a bound of its own, which is not the request's."""
    among_clear = Progress(progress.point, progress.total)
    try:
        with suppress(OutOfWorkError):
            _Search(request, among_clear, only_clear=True).run(0.0, ways, WorkLimit(deadline, _CLEAR_MICROSECONDS))
    finally:
        progress.point, progress.total = among_clear.point, among_clear.total


class _Search:
    """It takes the branch with the lowest bound, and follows it down to a point."""

    def __init__(self, request: Request, progress: Progress, *, only_clear: bool = False) -> None:
        self._request, self._progress, self._only_clear = request, progress, only_clear
        self._serials, self._rejected, self._parts = itertools.count(), 0, 0
        self._is_counting = bool(request.cost.jumps.all() and (request.cost.per_jump % 1 == 0).all())
        self._has_decimals = request.values.steps.scale > 1
        self.tie = _TIE_OF_DECIMALS if (self._has_decimals & ~request.cost.jumps).any() else 0.0
        self.crossing = 0.0
        self.waiting: list[_Branch] = []
        self.settled = math.inf  # the least bound of the parts that are done with
        self.unsettled = math.inf  # of those where the library's rounding hid it
        self.unsearched = math.inf  # and of the regions that are still to come

    def run(self, bound: float, ways: list[tuple[_Way, Part]], deadline: Deadline) -> None:
        for way, part in ways:
            self.add(bound, way, part)
        while self.waiting and self.waiting[0].bound <= self.worth_finding():
            self._progress.bound = min(self.waiting[0].bound, self.settled, self.unsettled, self.unsearched)
            self.dive(heapq.heappop(self.waiting), deadline)
            if self._rejected > _MOST_REJECTED and self.unsettled < self.worth_finding() < _ANY_TOTAL:
                self.unsettled = self._progress.bound  # nothing more can be proven
                return
            if self._parts > _PARTS_OF_A_LONG_SEARCH and ways and self._progress.point is not None:
                for way, part in ways:
                    self._solve_as_knapsack(way, part, deadline)
                ways = []
            if self._parts > _PARTS_FOR_A_POINT and self._has_decimals.any() and self._progress.point is None:
                raise UndecidedError("No point was found among the steps of the data's resolution.")
        if self.waiting:
            self.drop(self.waiting[0].bound)

    def drop(self, bound: float) -> None:
        """A branch that is not worth searching may still be cheaper than the best point, by a tie or the allowance."""
        if self.tie > 0:
            self.settled = min(self.settled, bound)

    def _solve_as_knapsack(self, way: _Way, part: Part, deadline: Deadline) -> None:
        """Each goal alone gives a bound for the whole way, and a point that may meet the other goals too."""
        needs = way.clear if self._only_clear else way.low
        for row in range(len(way.route) if self.worth_finding() > 0 else 0):
            bound, point = cheapest_point(way.terms, part, row, needs[row], self.worth_finding(), deadline)
            if point is not None:
                self._offer_if_wanted(point)
            self.waiting = sorted(
                branch._replace(bound=max(branch.bound, bound)) if branch.way.route is way.route else branch
                for branch in self.waiting
            )

    def _offer_if_wanted(self, point: Array) -> None:
        if self._request.permits(point[None])[0] and self._request.accepts(point[None])[0]:
            self._progress.offer(point, self._request.cost.total(point))

    def worth_finding(self) -> float:
        """The highest total that is an improvement. Where totals are counts, that is one less than the best."""
        if self._progress.point is None:
            return _ANY_TOTAL
        if self._is_counting:
            return (self._progress.total - 1) * (1 + TIE) + TIE
        return min(self._progress.to_beat, self.least_unsought())

    @property
    def allowance(self) -> float:
        """Fine steps can put too many points among the close calls to try them all. A long search therefore gives up
        any saving that only crossing them would bring. The factor 4 leaves room for the steps themselves."""
        return 4 * self.crossing if self._parts > _PARTS_OF_A_LONG_SEARCH else 0.0

    def least_unsought(self) -> float:
        return self._progress.total * (1 - self.tie) - self.allowance

    def add(self, bound: float, way: _Way, part: Part) -> None:
        heapq.heappush(self.waiting, _Branch(bound, next(self._serials), way, part))

    def dive(self, branch: _Branch, deadline: Deadline) -> None:
        request, way, bound, parts = self._request, branch.way, branch.bound, [branch.part]
        while parts:
            self._parts += 1
            deadline.spend(PART_MICROSECONDS)
            deadline.check()
            part, *others = parts
            for other in others:
                self.add(bound, way, other)
            most = self.worth_finding()
            solution = solve_relaxation(way.terms, part, way.clear if self._only_clear else way.low, most)
            if (bound := max(bound, solution.bound)) > most:
                self.drop(bound)
                return
            mean = fractional_point(way.terms, solution, request.max_changes)
            if mean.branching >= 0:
                parts = branches(way.terms, part, mean)
            else:
                parts = self._try_point(bound, way, part, mean, deadline)

    def _try_point(self, bound: float, way: _Way, part: Part, mean: FractionalPoint, deadline: Deadline) -> list[Part]:
        """The cheapest point of a part is known, but for rounding. Return what is still to search of the part."""
        point = _across(self._request, way, part, mean)
        if (box := self._request.problem.impossible.box_of(mean.point if point is None else point)) is not None:
            self._go_around(bound, way, box)
        elif point is not None:
            self._progress.offer(point, self._request.cost.total(point))
            self.settled = min(self.settled, bound)
        else:
            self._rejected += 1
            if self._rejected == _REJECTED_BEFORE_CLEAR and not self._only_clear:
                _find_clear_point(self._request, [_way(self._request, way.route, way.region)], self._progress, deadline)
            is_sloped = self._request.problem.model.size_slope > 0  # else all numbers of a stair are one input
            if self._rejected <= _MOST_REJECTED and (parts := apart(way.terms, part, mean, is_sloped)):
                return parts
            if self._rejected > _MOST_REJECTED or ((part.low < part.high) & is_sloped).any():
                self.unsettled = min(self.unsettled, bound)
        return []

    def _go_around(self, bound: float, way: _Way, box: Sides) -> None:
        """Start this way afresh, in each piece of its region that lies outside an impossible box."""
        bound = min([bound, *(branch.bound for branch in self.waiting if branch.way is way)])
        self.waiting = sorted(branch for branch in self.waiting if branch.way is not way)
        for piece in pieces_outside(way.region, box):
            self.add(bound, *_way(self._request, way.route, piece))


def clear_for_a_checker(model: ImportedModel, low: Array, high: Array) -> Array:
    """The checker has a slack like ours, and for classes also doubts any lead that a softmax may round to a tie.
    A threshold's plain form has two margins, so there it counts that slack twice."""
    near_tie = 0.0 if model.black_box.classes is None else _UNITS_OF_A_TIE * model.unit
    return np.asarray(high + (high - low) * (1.0 if isinstance(model.decision, Cutoff) else 0.5) + near_tie)


def _way(request: Request, route: Route, region: Space) -> tuple[_Way, Part]:
    terms, part = terms_of(request, route, region)
    cap = -request.max_changes - CAP_NOISE
    intercepts = np.array([goal.gap(request.problem.model.intercept) for goal in route])
    low = np.append([goal.low for goal in route] - intercepts, cap)
    high = np.append([goal.high for goal in route] - intercepts, cap)
    clear = np.append(clear_for_a_checker(request.problem.model, low[:-1], high[:-1]), cap)
    # Far out, a goal's sums grow as its slack does. The simplex method needs rows of like size, so scale them back.
    widths = np.append(high[:-1] - low[:-1], 0)
    scale = 2.0 ** -np.frexp(np.nan_to_num(widths, posinf=0))[1].clip(0)
    terms = terms._replace(
        slope=terms.slope * scale, piece_terms=terms.piece_terms * scale, pick_terms=terms.pick_terms * scale
    )
    return _Way(route, region, terms, low * scale, high * scale, clear * scale), part


def _across(request: Request, way: _Way, part: Part, mean: FractionalPoint) -> Array | None:
    """A point that the user's model accepts, at a price that only rounding tells from that of `mean`.

    Real numbers move on until they are clear of the close calls. Where they cannot, `predict` is asked along the way.
    """
    line, points = line_through(way.terms, part, mean), request.problem.schema.rounded(mean.point[None])
    if (slides := line.low < line.high).any():
        for needs in (way.clear, way.high, (way.low + way.high) / 2):
            if (beyond := solve_relaxation(way.terms, line, needs, _ANY_TOTAL)).bound < np.inf:
                far = fractional_point(way.terms, beyond, request.max_changes).point
                points = mean.point + np.linspace(0, 1, _RUNGS)[:, None] * np.where(slides, far - mean.point, 0.0)
                break
        points = request.problem.schema.rounded(np.where(slides, points.clip(line.low, line.high), points))
    margins = request.problem.model.margins(points[-1:])
    if all(goal.gap(margins)[0] >= goal.high for goal in way.route):
        return np.asarray(points[-1])
    is_wanted = request.accepts(points) & request.cost.changes(points).any(axis=1)
    # A matrix product rounds in another way for one row than for many, so ask again alone.
    return next((point for point in points[is_wanted][::-1] if request.accepts(point[None])[0]), None)
