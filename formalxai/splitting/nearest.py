"""The nearest point, by bisection on the budget of a query.

A query that is refuted raises the bound, and one that is answered lowers the total. Queries near the least cost are the
hard ones, so each gets a limit on its work, which grows once the easy ones are used up. At any moment there is thus a
good point, and a bound.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from formalxai.data.boxes import inside
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.engine import Engine
from formalxai.oracles.query import Answer, Budget, Found, Query, Refuted, Unknown
from formalxai.oracles.requests import FINE_TIE, LONG_TIE, TIE, Progress, Request
from formalxai.oracles.targets import Route, routes_to
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit
from formalxai.runtime.errors import UndecidedError

_FIRST_WORK, _SHORT_WORK, _GROWTH = 20_000.0, 100_000.0, 4  # microseconds for a query
_MANY_STEPS = 10_000


class BudgetBisection:
    """`is_clear` says whether a point completes a route with room to spare."""

    def __init__(
        self,
        engine: Engine[Any],
        is_clear: Callable[[Array, Route], bool],
        request: Request,
        progress: Progress,
        deadline: Deadline,
    ) -> None:
        self._engine, self._is_clear, self._deadline = engine, is_clear, deadline
        self._request, self._progress = request, progress
        cost, space, steps = request.cost, request.space, request.values.steps
        self._is_counting = bool(cost.jumps.all() and (cost.per_jump % 1 == 0).all())
        self._is_fine = ((space.high - space.low) * steps.scale > _MANY_STEPS * steps.size) & ~cost.jumps
        self._is_fine[list(space.listed)] = False
        self._tie, self._work = FINE_TIE if self._is_fine.any() else TIE, math.inf
        if self._is_fine[list(request.problem.model.bends)].any():  # each further digit would take finer cells
            self._tie = LONG_TIE
        # By route, the highest budget that has no point.
        self._refuted = dict.fromkeys(routes_to(request.problem, request.target, request.problem.slack), -math.inf)

    def run(self) -> None:
        progress = self._progress
        if progress.point is None and self._ask(math.inf).decided() is None:
            return
        self._work = _FIRST_WORK
        while (left_open := self._settle()) is not None:
            budget, why = left_open
            self._close_in(budget)
            if isinstance(why, CloseCallError) and self._tie == LONG_TIE and self._proven < self._aim:
                if self._is_across_close_calls():
                    return
                raise why
            self._work *= _GROWTH
            if self._work > _SHORT_WORK or isinstance(why, CloseCallError):
                self._tie = LONG_TIE
        if self._tie == TIE or self._is_counting:
            progress.bound = progress.total

    @property
    def _aim(self) -> float:
        """The highest total that is an improvement."""
        return self._progress.total - 1 if self._is_counting else self._progress.total * (1 - self._tie)

    @property
    def _proven(self) -> float:
        return min(self._refuted.values(), default=math.inf)

    def _is_across_close_calls(self) -> bool:
        """Whether the bound is as near as the library's rounding lets it come."""
        cost, total = self._request.cost, self._progress.total
        return bool(self._is_fine.any()) and self._proven >= cost.short_of_close_calls(total, self._is_fine)

    def _settle(self) -> tuple[float, UndecidedError] | None:
        """Halve the budget after each find, and else ask for any improvement. Stop at a budget that is left open."""
        halves = True
        while self._progress.total > 0 and self._proven < (aim := self._aim):
            floor = max(self._proven, 0)
            budget = (floor + aim) / 2 if halves and aim - floor > self._tie * aim else aim
            if isinstance(answer := self._ask(budget), Unknown):
                return budget, answer.why
            halves = isinstance(answer, Found)
        return None

    def _close_in(self, left_open: float) -> None:
        """Look for points above a budget that is left open, and for proofs below it, for as long as those come."""
        progress = self._progress
        while not self._is_counting and progress.total - left_open > LONG_TIE * progress.total:
            if not isinstance(self._ask((left_open + progress.total) / 2), Found):
                break
        while not self._is_counting and min(left_open, progress.total) - progress.bound > LONG_TIE / 4 * progress.total:
            if isinstance(self._ask((progress.bound + min(left_open, progress.total)) / 2), Unknown):
                break

    def _ask(self, budget: float) -> Answer:
        request, progress, answers = self._request, self._progress, list[Unknown]()
        budget = float(np.floor(budget)) if self._is_counting else budget
        for route in [route for route, refuted in self._refuted.items() if refuted < budget]:
            query = Query(request.space, route, Budget(request, budget))
            answer = self._engine.solve(query, WorkLimit(self._deadline, self._work))
            if isinstance(answer, Found) and (progress.point is None or not self._is_in_doubt(answer.point, route)):
                point = self._without_idle_changes(answer.point, route)
                progress.offer(point, request.cost.total(point))
                return answer
            if isinstance(answer, Refuted):
                self._refuted[route] = budget
                progress.bound = min(progress.total, max(progress.bound, self._proven + self._is_counting))
            elif isinstance(answer, Found):
                answers.append(Unknown(CloseCallError("The cheapest point is a close call, which rounding decides.")))
            elif isinstance(answer.why, OutOfWorkError | CloseCallError):
                self._deadline.check()  # it may have been the caller's own limit
                answers.append(answer)
            else:
                raise answer.why
        # More work may still help, unless all are close calls.
        return min(answers, key=lambda answer: isinstance(answer.why, CloseCallError)) if answers else Refuted()

    def _without_idle_changes(self, point: Array, route: Route) -> Array:
        """A bound on a bent number is too coarse to tell a tiny change from none."""
        cost = self._request.cost
        for j in [j for j in self._request.problem.model.bends if cost.changes(point)[j]]:
            trial = np.where(np.arange(len(point)) == j, cost.origin, point)
            is_allowed = inside(self._request.space, trial[None])[0] and self._request.permits(trial[None])[0]
            if is_allowed and self._is_clear(trial, route):
                point = trial
        return point

    def _is_in_doubt(self, point: Array, route: Route) -> bool:
        """A number that moves finely stops short of the close calls, so that its point has a certificate."""
        return bool((self._request.cost.changes(point) & self._is_fine).any()) and not self._is_clear(point, route)
