"""Run the search for a nearest point, and put what it finds to the user's model."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.data.boxes import pinned
from formalxai.data.decimals import shortest_between
from formalxai.explanations.probability import nearest_with_probability
from formalxai.oracles.base import Oracle, Verdict
from formalxai.oracles.engine import ModelOracle, on_model
from formalxai.oracles.requests import Progress, Request, cost_of, requests_in
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, WorkLimit
from formalxai.runtime.errors import TimeLimitError, UndecidedError

# So that its end has fewer digits, a witness's move may grow by a share of its length, or of its feature's deviation.
_SHARES = (1e-5, 1e-8)
_WITNESS_MICROSECONDS = 200_000


def _nearest(oracle: ModelOracle[Any], request: Request, progress: Progress, deadline: Deadline) -> None:
    if request.target is not None and request.target.probability is not None:
        nearest_with_probability(oracle.engine, request, progress, deadline)
    else:
        oracle.engine.nearest(request, progress, deadline)


def search(oracle: ModelOracle[Any], request: Request, deadline: Deadline) -> Progress:
    """The nearest point or, if the search cannot end, the best so far. Without any, it raises."""
    progress = Progress()
    try:
        _nearest(oracle, request, progress, deadline)
        progress.is_complete = True
    except UndecidedError as error:
        if progress.point is None:
            raise
        progress.cut_short = isinstance(error, TimeLimitError)
    return progress


def may_have_point(oracle: ModelOracle[Any], request: Request, deadline: Deadline) -> bool:
    """False only if it is proven that no point meets a request. Where all are free, the first one ends the search."""
    nothing = np.zeros(oracle.n_features)
    try:
        free = replace(request, cost=replace(request.cost, per_unit=nothing, per_jump=nothing))
        return search(oracle, free, deadline).point is not None
    except UndecidedError:
        return True


def drawn_in(oracle: ModelOracle[Any], request: Request, point: Array, deadline: Deadline) -> Array:
    """Where a feature's price does not grow with its distance, as with L0, let it still go no further than it must."""
    cost = request.cost
    if cost.norm != "l0" and cost.per_unit.all():
        return point
    usual = cost_of(request.problem)
    is_loose = cost.changes(point) & ((cost.jumps & ~usual.jumps) | (cost.per_unit == 0))
    progress = Progress(point, usual.total(point))
    if is_loose.any():
        with suppress(UndecidedError):
            narrowed = replace(request, space=pinned(request.space, ~is_loose, point), cost=usual)
            _nearest(oracle, narrowed, progress, deadline)
    assert progress.point is not None
    return progress.point


def replay(request: Request, point: Array) -> Verdict:
    """What the user's model says of a point by itself, as the user would ask it."""
    predictions = request.problem.check.predict(point[None])
    has_probability = request.target is not None and request.target.probability is not None
    if not (request.accepts(point[None]) if has_probability else request.wants(predictions))[0]:
        raise UndecidedError(
            "The model's predict does not confirm a counterfactual. If it was refitted, import it again."
        )
    return Verdict(point, predictions[0])


def _in_short_numbers(request: Request, point: Array, in_cells: bool) -> Verdict | None:
    """A point just beyond this one that has fewer digits, if there is one that the user's model confirms."""
    for share in _SHARES:
        short = _shortened(request, point, share, in_cells)
        if np.array_equal(short, point, equal_nan=True):
            break
        if request.permits(short[None])[0]:
            with suppress(UndecidedError):
                return replay(request, short)
    return None


def nearest_witness(oracle: Oracle, free: Array, deadline: Deadline) -> Verdict:
    """A counterexample that changes these features, and moves them no further than it must, in short numbers.

    The work is capped, so where many features are free it may be merely a near one.
    """
    if (reasoner := on_model(oracle)) is not None:
        problem = reasoner.problem
        requests = requests_in(problem, problem.region(~free), cost_of(problem), None, len(free))
        for request in (requests.usual, requests.widest):
            progress = Progress()
            with suppress(UndecidedError):
                reasoner.engine.nearest(request, progress, WorkLimit(deadline, _WITNESS_MICROSECONDS))
            if progress.point is not None:
                short = _in_short_numbers(request, progress.point, has_cells(reasoner))
                return short or replay(request, progress.point)
    return oracle.witness(~free, deadline)


def has_cells(oracle: ModelOracle[Any]) -> bool:
    """Whether the model is made of trees, so that a number moves to a value of the data."""
    return oracle.engine.plateaus(0) is not None


def _shortened(request: Request, point: Array, share: float, in_cells: bool) -> Array:
    """Each real number that has moved, as the shortest decimal that moves at most this share further."""
    space, origin, short = request.space, request.cost.origin, point.copy()
    is_real = (request.values.steps.size == 0) & ~(request.values.limited & in_cells)
    for j in np.flatnonzero(request.cost.changes(point) & ~np.isnan(point) & is_real).tolist():
        if j not in space.listed:
            move = point[j] - np.nan_to_num(origin[j])
            further = point[j] + share * np.sign(move) * max(abs(move), request.problem.spread.deviation[j])
            short[j] = shortest_between(point[j], min(max(further, space.low[j]), space.high[j]))
    return request.problem.schema.rounded(short)
