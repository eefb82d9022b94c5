"""The nearest point, by bisection on the budget of a query.

A query that is refuted raises the bound, and one that is answered lowers the total. Queries near the least cost are the
hard ones, so each gets a limit on its work, which grows once the easy ones are used up. At any moment there is thus a
good point, and a bound.
"""

import math
from collections.abc import Callable
from typing import Any

from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.engine import Engine
from formalxai.oracles.query import Answer, Budget, Found, Query, Refuted, Unknown
from formalxai.oracles.requests import TIE, Progress, Request
from formalxai.oracles.targets import Route, routes_to
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit

LONG_TIE = 1e-3  # totals within this share count as equal once a search is long
_TIE_OF_REALS = 1e-7  # and within this one before, where a number has no steps, or fine ones
_FIRST_WORK, _SHORT_WORK, _GROWTH = 20_000.0, 100_000.0, 4  # microseconds for a query
_MANY_STEPS = 10_000


def nearest_by_bisection(
    engine: Engine[Any],
    is_clear: Callable[[Array, Route], bool],
    request: Request,
    progress: Progress,
    deadline: Deadline,
) -> None:
    routes, space, steps = (
        routes_to(request.problem, request.target, request.problem.slack),
        request.space,
        request.values.steps,
    )
    is_counting = bool(request.cost.jumps.all() and (request.cost.per_jump % 1 == 0).all())
    is_fine = ((space.high - space.low) * steps.scale > _MANY_STEPS * steps.size) & ~request.cost.jumps
    is_fine[list(space.listed)] = False
    refuted = dict.fromkeys(routes, -math.inf)  # by route, the highest budget that has no point

    def ask(most: float, work: float) -> Answer:
        answer: Answer = Refuted()
        for route in (route for route in routes if refuted[route] < most):
            own = engine.solve(Query(space, route, Budget(request, most)), WorkLimit(deadline, work))
            if isinstance(own, Found):
                # A number that moves finely stops short of the close calls, so that its point has a certificate.
                is_in_doubt = (request.cost.changes(own.point) & is_fine).any() and not is_clear(own.point, route)
                if progress.point is None or not is_in_doubt:
                    progress.offer(own.point, request.cost.total(own.point))
                    return own
                own = Unknown(CloseCallError("The cheapest point is on the decision boundary, where rounding decides."))
            if isinstance(own, Refuted):
                refuted[route] = most
            elif isinstance(own.why, OutOfWorkError | CloseCallError):
                deadline.check()
                answer = answer if isinstance(answer, Unknown) and isinstance(answer.why, OutOfWorkError) else own
            else:
                own.decided()
        least = min(refuted.values(), default=math.inf)
        progress.bound = min(progress.total, max(progress.bound, least + is_counting))
        return answer

    if progress.point is None and ask(math.inf, math.inf).decided() is None:
        return
    tie, work = _TIE_OF_REALS if is_fine.any() else TIE, _FIRST_WORK
    while progress.total > 0:
        # Below `floor` the queries have been refuted, or left open. Above `ceiling` they have been left open too.
        floor, is_after_a_find, why = progress.bound, True, None
        while (
            floor < (aim := progress.total - 1 if is_counting else progress.total * (1 - tie))
            or floor == aim == 0
            or (is_counting and floor == aim)
        ):
            most = (floor + aim) / 2 if is_after_a_find and aim - floor > tie * aim else aim
            answer = ask(math.floor(most) if is_counting else most, work)
            is_after_a_find = isinstance(answer, Found)
            if isinstance(answer, Unknown):
                why = answer.why
                break
            if isinstance(answer, Refuted):
                floor = math.floor(most) + 1 if is_counting else math.nextafter(most, math.inf)
            if progress.total == 0:
                break
        if why is None:
            break
        _ = is_counting or _close_in(ask, progress, most, work)
        if isinstance(why, CloseCallError) and tie == LONG_TIE:
            if progress.bound >= progress.total * (1 - tie):
                return
            raise why
        work *= _GROWTH
        tie = LONG_TIE if work > _SHORT_WORK or isinstance(why, CloseCallError) else tie
    if tie == TIE or is_counting:
        progress.bound = progress.total


def _close_in(ask: Callable[[float, float], Answer], progress: Progress, left_open: float, work: float) -> None:
    """A budget has been left open. Look for points above it, and for proofs below it, while those come as cheaply."""
    while progress.total - left_open > LONG_TIE * progress.total:
        if not isinstance(ask((left_open + progress.total) / 2, work), Found):
            break
    ceiling = min(left_open, progress.total)
    while ceiling - progress.bound > LONG_TIE / 4 * progress.total:
        if isinstance(ask((progress.bound + ceiling) / 2, work), Unknown):
            break
        ceiling = min(ceiling, progress.total)
