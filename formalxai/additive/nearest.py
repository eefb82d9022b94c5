"""The nearest point for additive models, and the proof that none is nearer, by branch and bound over `relaxation.py`.

A point is *hoped* for if it may meet the goals, by the library's rounding, and *clear* if it does by a checker's too.
"""

import heapq
import itertools
import math
from typing import NamedTuple

import numpy as np

from formalxai.additive.relaxation import CellRelaxation, Node, Solution
from formalxai.data.domains import Space
from formalxai.linear.knapsack import cheapest_point
from formalxai.linear.nearest import ON_THE_BOUNDARY, clear_for_a_checker
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.knots import wanted_knots
from formalxai.oracles.proof_log import Bound, Cut, ProofLog
from formalxai.oracles.query import Budget, Search, Unknown
from formalxai.oracles.requests import FINE_TIE, LONG_TIE, TIE, Progress, Request
from formalxai.oracles.targets import Route
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, WorkLimit
from formalxai.runtime.errors import Option, UndecidedError, listing

_ANY_TOTAL = float(np.finfo(float).max)
_LONG_SEARCH = 150_000  # microseconds
_MOST_REJECTED, _ROUNDS_TO_DRAW_IN = 500, 20
_SLACKS_TO_CLEAR = 8  # twice the width of the close calls between two margins


class _Way(NamedTuple):
    relaxation: CellRelaxation
    clear: Array  # what its rows need for a clear point


class _Branch(NamedTuple):
    bound: float
    serial: int  # it falls, so that of equal bounds the deepest comes first
    way: _Way
    node: Node


def nearest_in_additive(request: Request, routes: list[Route], progress: Progress, deadline: Deadline) -> None:
    ways = []
    for route in routes:
        relaxation, ends = CellRelaxation(request, route, request.space), np.array([goal[2:4] for goal in route]).T
        ways.append(_Way(relaxation, relaxation.needs_for(clear_for_a_checker(request.problem.model, *ends))))
    _NearestSearch(request, [way for way in ways if not way.relaxation.is_empty], progress, deadline).run()
    _check_far_ends(request, routes, progress)


def _check_far_ends(request: Request, routes: list[Route], progress: Progress) -> None:
    """Another prediction never needs a point beyond a far end (`AdditiveModel.closed`). Any other target may."""
    problem, space = request.problem, request.space
    if request.target is None or (request.target.labels and all(len(route) == 1 for route in routes)):
        return
    ends, far, whole = (np.array([each.low, each.high]) for each in (space, problem.free, problem.open_space))
    is_far = (space.low < space.high) & (far != whole) & ~problem.schema.mask(space.listed)
    prices = np.where(is_far, request.cost.prices(slice(None), np.where(is_far, ends, 0)), np.inf).min(axis=0)
    if prices.min() < progress.to_beat and request.max_changes > 0:
        progress.bound = min(progress.bound, float(prices.min()))
        names = [problem.schema.names[j] for j in np.flatnonzero(prices < progress.to_beat)]
        raise UndecidedError(
            f"The target may be met far out in {listing(names)}, where the model's curves are not searched. ",
            "Give both bounds in ",
            Option("domains"),
            ".",
        )


class _NearestSearch:
    """Best first. A step divides the cells of one node, or cuts it in two."""

    def __init__(self, request: Request, ways: list[_Way], progress: Progress, deadline: Deadline) -> None:
        self._request, self._ways, self._progress, self._work = request, ways, progress, WorkLimit(deadline)
        cost, space, steps = request.cost, request.space, request.values.steps
        self._is_counting = bool(cost.jumps.all() and (cost.per_jump % 1 == 0).all())
        is_range = ~cost.jumps & (cost.per_unit > 0) & ~np.isnan(cost.origin) & (space.low < space.high)
        is_range &= ~request.problem.schema.mask([*space.listed, *request.problem.model.unread])
        self._is_real = is_range & ~request.problem.free.integer  # even if the data keep it to whole numbers
        self._slides = is_range & ((steps.size == 0) | (steps.scale > 1))
        self._hoped, self._rejected, self._drawn_in = Progress(), set[bytes](), math.inf
        self._serials, self._waiting = itertools.count(0, -1), list[_Branch]()

    def run(self) -> None:
        progress, has_tried_knapsack = self._progress, False
        for way in self._ways:
            self._add(0.0, way, way.relaxation.whole)
            self._complete_from(way, self._request.cost.origin)
        while self._waiting and self._waiting[0].bound <= self._worth_seeking():
            progress.bound = min(self._waiting[0].bound, progress.total)
            self._work.check()
            self._step(heapq.heappop(self._waiting))
            if self._is_long and not self._is_real.any() and progress.point is not None and not has_tried_knapsack:
                has_tried_knapsack = True
                self._solve_as_knapsacks()
        is_open = bool(self._waiting) and self._waiting[0].bound <= self._worth_finding()
        progress.bound = self._waiting[0].bound if is_open else progress.total
        if self._hoped.total < progress.to_beat:
            self._draw_in()

    @property
    def _is_long(self) -> bool:
        return self._work.spent > _LONG_SEARCH

    @property
    def _can_slide(self) -> Array:
        return self._is_real if self._is_long else self._slides

    def _worth_finding(self) -> float:
        """The highest total that is an improvement. Where totals are counts, that is one less than the best."""
        if self._progress.point is None:
            return _ANY_TOTAL
        return (self._progress.total - 1) * (1 + TIE) + TIE if self._is_counting else self._progress.to_beat

    @property
    def _tie(self) -> float:
        """As a share of a total."""
        tie = LONG_TIE if self._is_long else FINE_TIE
        return 1 - (1 - tie) ** self._request.cost.power if self._can_slide.any() else 0.0

    def _worth_seeking(self) -> float:
        """On real ranges no bound ever reaches the cost, nor passes that of a point among the close calls."""
        if self._progress.point is None or not self._can_slide.any():
            return self._worth_finding()
        least = self._request.cost.short_of_close_calls(self._progress.total, self._can_slide)
        total = self._hoped.total if least <= self._hoped.total else math.inf
        total = min(total, self._progress.total)
        return math.nextafter(total * (1 - self._tie), -math.inf)

    def _add(self, bound: float, way: _Way, *nodes: Node) -> None:
        for node in nodes:
            heapq.heappush(self._waiting, _Branch(bound, next(self._serials), way, node))

    def _step(self, branch: _Branch) -> None:
        way, relaxation = branch.way, branch.way.relaxation
        node = relaxation.narrowed(branch.node, np.zeros(len(way.clear)), self._worth_finding())
        solution = relaxation.solve(node, self._work)
        if solution.value < self._progress.total:
            self._seek_points(way, node, solution)
        if (bound := max(branch.bound, solution.bound)) > (most := self._worth_finding()):
            return
        point = solution.points[0]
        box = self._request.problem.impossible.box_of(relaxation.values_at(point))
        if box is not None and solution.value <= most:
            cut = relaxation.cut_around(node, point, box)
            self._add(bound, way, *(node.apart(*cut) if cut else ()))
            return
        narrow, wanted = relaxation.narrowed(node, solution.care * solution.duals, most), self._worth_seeking()
        is_loose = solution.calls_for_cells(min(wanted * (1 + self._tie / 2), _ANY_TOTAL))
        is_tighter = bound > wanted or (is_loose and relaxation.tighten(solution, wanted, self._work))
        if is_tighter or relaxation.divide_between(solution, self._work):
            self._add(bound, way, narrow)
        elif (cut := relaxation.cut_of(solution)) is not None:
            self._add(bound, way, *(half for half in narrow.apart(*cut) if (half.low <= half.high).all()))
        else:
            self._add(bound, way, *self._settle(way, node, point))

    def _seek_points(self, way: _Way, node: Node, solution: Solution) -> None:
        """With several goals, no one feature may make up for what a point lacks. So more is asked for."""
        relaxation, total = way.relaxation, self._progress.total
        self._complete(way, solution.points, solution.among)
        if len(way.clear) > 2 and self._progress.total == total:
            short = np.append((way.clear - relaxation.sure_at(solution.points[0]))[:-1].clip(0), 0)
            if (raised := relaxation.solve(node, self._work, 2 * short)).value < total:
                self._complete(way, raised.points, solution.among)

    def _complete_from(self, way: _Way, values: Array) -> None:
        if (point := way.relaxation.point_at(values)) is not None:
            self._complete(way, point[None], way.relaxation.cells_in(way.relaxation.whole))

    def _complete(self, way: _Way, starts: Array, among: Array) -> None:
        relaxation, request = way.relaxation, self._request
        for point in relaxation.completed(starts, among, way.clear, is_sure=True):
            if request.permits(point[None])[0]:
                self._progress.offer(point, request.cost.total(point))
        for point in (
            relaxation.completed(starts, among, relaxation.needs, is_sure=False) if self._can_slide.any() else ()
        ):
            moved = request.cost.changes(point)  # a tie among categories is for `predict` to decide
            if request.permits(point[None])[0] and (
                (moved & ~np.isnan(point))[self._can_slide].any() or not moved.any()
            ):
                self._hoped.offer(point, request.cost.total(point))

    def _settle(self, way: _Way, node: Node, point: Array) -> list[Node]:
        """The cheapest of a node's ends is impossible, or a close call. Return what is still to search of the node."""
        relaxation, total = way.relaxation, self._progress.total
        if (box := self._request.problem.impossible.box_of(values := relaxation.values_at(point))) is None:
            n_cells = len(relaxation.cells.low)
            self._draw_in()
            if len(relaxation.cells.low) > n_cells or self._progress.total < total or self._ask(values):
                return [node]
            if relaxation.divide(point // 2, self._work):
                return [node]
        cut = relaxation.cut_around(node, point, box)
        return [] if cut is None else list(node.apart(*cut))

    def _ask(self, point: Array) -> bool:
        """Whether a close call is an improvement that the user's model accepts."""
        if point.tobytes() in self._rejected or self._request.cost.total(point) >= self._progress.total:
            return False
        if self._request.accepts(point[None])[0]:
            self._progress.offer(point, self._request.cost.total(point))
            return True
        self._rejected.add(point.tobytes())
        if len(self._rejected) > _MOST_REJECTED:
            raise UndecidedError(ON_THE_BOUNDARY)
        return False

    def _draw_in(self) -> None:
        """Move the best point up to the close calls, through ever finer cells beside its values."""
        for way in self._ways if self._can_slide.any() and self._progress.total < self._drawn_in else ():
            relaxation, stalled = way.relaxation, 0
            for _ in range(_ROUNDS_TO_DRAW_IN):
                best, total = self._progress.point, self._progress.total
                if best is None or stalled == 2 or (point := relaxation.point_at(best)) is None:
                    break
                if not (relaxation.sure_at(point) >= way.clear).all():
                    break
                origin = self._request.cost.origin
                moved = (np.abs(best - origin) > 0) & self._can_slide
                inner = (point - np.sign(np.where(moved, best - origin, 0)).astype(int))[moved] // 2
                if not relaxation.divide(np.append(inner, point[moved] // 2), self._work):
                    break
                self._complete_from(way, best)
                stalled = stalled + 1 if self._progress.total > total * (1 - FINE_TIE) else 0
        self._drawn_in = self._progress.total

    def _solve_as_knapsacks(self) -> None:
        """In a finite space, each goal alone gives a bound by dynamic programming, and perhaps the best point."""
        for way in self._ways:
            relaxation, bound = way.relaxation, 0.0
            for row in range(len(way.clear) - 1):
                while (most := self._worth_finding()) > 0:
                    among = relaxation.cells_in(relaxation.whole)
                    own, cells = cheapest_point(
                        *relaxation.knapsack(among), row, relaxation.needs[row], most, self._work
                    )
                    bound = max(bound, own)
                    if cells is None:
                        break
                    chosen = cells.astype(np.int64)
                    self._complete(way, np.array([2 * chosen, 2 * chosen + 1]), among)
                    if not relaxation.divide(np.add.outer(chosen, [-1, 0, 1]).clip(0, among[-1]), self._work):
                        break
            raised = (
                each._replace(bound=max(each.bound, bound)) if each.way is way else each for each in self._waiting
            )
            self._waiting = sorted(raised)


def search_by_cells(budget: Budget, route: Route, box: Space, deadline: Deadline, log: ProofLog | None) -> Search:
    """Depth-first branch and bound. Its duals are the multipliers of the proof, and its cells give the knots."""
    request, most, steps = budget.request, budget.most, log.steps if log else []
    relaxation = CellRelaxation(request, route, box, by_knots=log is not None)
    slack = request.problem.model.slack_besides_share(request.problem.free, request.problem.schema)
    beyond = relaxation.needs_for(np.array([goal.low + _SLACKS_TO_CLEAR * slack for goal in route]))

    def narrowed(node: Node, duals: Array) -> Node:
        if (narrow := relaxation.narrowed(node, duals, most)) is not node:
            moved = np.flatnonzero((narrow.low != node.low) | (narrow.high != node.high)).tolist()
            steps.append(_bound(duals, 1.0)._replace(keep=list(map(narrow.values, moved))))
        return narrow

    waiting = [] if relaxation.is_empty else [relaxation.whole]
    while waiting:
        yield None
        node = narrowed(waiting.pop(), np.zeros(len(beyond)))
        solution = relaxation.solve(node, deadline)
        if solution.bound > most:
            steps.append(_bound(solution.duals, solution.care))
            continue
        if solution.calls_for_cells(most) and relaxation.tighten(solution, most, deadline):
            waiting.append(narrowed(node, solution.care * solution.duals))
            continue
        starts = solution.points
        points = [*relaxation.completed(starts, solution.among, relaxation.needs, is_sure=False)]
        if not (points := [point for point in points if request.cost.total(point) <= most]):
            if relaxation.divide_between(solution, deadline):
                waiting.append(node)
                continue
            if (cut := relaxation.cut_of(solution)) is not None:
                inside, outside = node.apart(*cut)
                steps.append(Cut(inside.values(cut[0])))
                waiting += outside, inside
                continue
        clear = relaxation.completed(starts, solution.among, beyond, is_sure=True)
        points = [*(point for point in clear if request.cost.total(point) <= most), *points]
        yield CloseCall(np.array(points or [relaxation.values_at(starts[0])]))
        yield Unknown(CloseCallError("The cheapest point is on the decision boundary, where rounding decides."))
        if log:
            return
    if log:
        relaxation.cells.add_ends_to(wanted_knots(log.memo), request.problem.model.bends)


def _bound(duals: Array, of_cost: float) -> Bound:
    """Where no point meets the goals at all, its cost plays no part."""
    *weights, of_changes = duals.tolist()
    return Bound(weights=weights, prices=[of_cost, of_changes])
