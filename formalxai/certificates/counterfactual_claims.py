"""The claim of a counterfactual: its point reaches the target, and no cheaper point does."""

import copy
import itertools
import math
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from formalxai import checker
from formalxai.certificates.evidence import CounterexampleError, Evidence
from formalxai.data.boxes import hull
from formalxai.data.domains import Space
from formalxai.explanations.counterfactual import Counterfactual, identity_of
from formalxai.explanations.nearest import has_cells
from formalxai.oracles.base import Oracle, without_tolerance
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.problem import Problem
from formalxai.oracles.query import Budget
from formalxai.oracles.requests import Gaps, Request
from formalxai.oracles.targets import Target
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import OutOfWorkError, WorkLimit
from formalxai.runtime.errors import InputError, Option, UndecidedError, UnsupportedModelError

# The shares by which a proven bound may stay below the claimed one: the first that can be proven is taken.
_SHORTFALLS = (1e-8, 1e-6, 1e-4)
# The same where a linear model has steps, since a proof that goes through very many of them takes too long.
_SHORTFALLS_WITH_STEPS = (1e-8, 1e-4, 1e-3, 1e-2, 1e-1)
# And where a real number is bent, since a bound within a share s of the cost takes about 1/√s knots.
_SHORTFALLS_WITH_KNOTS = (1e-4, 1e-3, 1e-2, 1e-1)
_MICROSECONDS_FOR_A_SHORTFALL = 100_000
_BEYOND_THE_BOUND = 1e-9  # the engine rules out this share more than is claimed, which covers its rounding of prices


def oracle_of_claim(oracle: Oracle, claim: Any) -> Oracle:
    """The oracle on which a claim is proven. One about a target needs no tolerance."""
    return without_tolerance(oracle) if isinstance(claim, Counterfactual) and has_target(claim) else oracle


def has_target(claim: Counterfactual) -> bool:
    return claim._question.target is not None


def space_searched(problem: Problem[Any], claim: Counterfactual) -> Space:
    """The certificate's space, before its gaps are left out. It lists no column's levels."""
    if claim.scope != "model":
        raise UndecidedError("This counterfactual comes from trial and error, which proves nothing.")
    if claim.probability is not None:
        raise UnsupportedModelError(
            "A certificate speaks of predictions, and not of probabilities. Leave out ", Option("probability"), "."
        )
    if not claim.optimal:
        raise UndecidedError("This counterfactual is not proven to be the nearest. Raise ", Option("time_limit"), ".")
    if claim._identity != identity_of(problem, claim._codes):
        raise InputError("This counterfactual is not of this oracle. Pass the oracle that it was found with.")
    space = _request(problem, claim).space
    listed = {j: space.listed[j] for j in problem.free.listed}
    return hull(replace(space, listed=listed), claim._codes)  # the point may lie beyond a far end


def _request(problem: Problem[Any], claim: Counterfactual) -> Request:
    requests = claim._question.requests(problem)
    return requests.finer if claim._question.is_finer else requests.usual


def counterfactual(evidence: Evidence, claim: Counterfactual) -> dict[str, Any]:
    request, cost, statement = _request(evidence.oracle.problem, claim), claim._question.cost, evidence.statement
    if not math.isclose(claim.cost, cost.of_total(cost.total(claim._codes)), rel_tol=1e-9):
        raise InputError(f"The claim is false: the counterfactual does not cost {claim.cost}.")
    wanted = _target(evidence, request.target)
    target = evidence.kept.negated() if wanted is None else evidence.event(wanted)
    rates = zip(cost.jumps.tolist(), cost.per_unit.tolist(), cost.per_jump.tolist(), strict=True)
    written = {
        "kind": "counterfactual",
        "target": wanted,
        "point": statement.changes(claim._codes),
        "rates": [[None if jumps else per_unit, per_jump] for jumps, per_unit, per_jump in rates],
        "power": cost.power,
        "most_changes": request.max_changes,
    }
    if not statement.read.is_certain(target, statement.read.space.read_point(written["point"])):
        raise CloseCallError
    try:
        return written | _least_cost(evidence, claim, request, target.negated())
    except CounterexampleError as found:
        raise InputError(f"The claim is false: it is cheaper {evidence.where(found.point)}.") from None


def _least_cost(evidence: Evidence, claim: Counterfactual, request: Request, missed: checker.Event) -> dict[str, Any]:
    """A bound with its proof: below that cost the target is `missed`. Lower and lower bounds are tried."""
    engine, space = evidence.oracle.engine, space_searched(evidence.oracle.problem, claim)
    gaps = engine.certificate_gaps(
        request, space, claim._codes, claim.lower_bound**request.cost.power, evidence.deadline
    )
    doubt = max(0.0, claim.cost - claim.lower_bound)  # the search's allowance for rounding; the checker's is larger
    least, has_steps = claim.lower_bound, False
    if not has_cells(engine):
        least -= _between_floats(request, claim.cost)
        has_steps = bool((request.values.steps.size > request.space.integer * request.values.steps.scale).any())
    limited = copy.copy(evidence)

    def proof(bound: float, work: float) -> list[dict[str, Any]]:
        """A point that refutes the bound from between the steps gets the gaps around it left out, ever more of them."""
        limited.deadline = WorkLimit(evidence.deadline, work)
        most = bound**request.cost.power * (1 + _BEYOND_THE_BOUND) if bound > 0 else bound
        for count in itertools.count(1):
            evidence.statement.leave_out(gaps)
            budget, box = Budget(request.over(space, gaps), most), evidence.statement.read.space.whole
            try:
                return (limited if gaps else evidence).always(missed, space, box, budget)
            except (CounterexampleError, CloseCallError) as error:
                if error.point is None or has_cells(engine):
                    raise
                if (wider := _with_gaps_near(gaps, request, error.point, count)) == gaps:
                    raise
                gaps.update(wider)
        raise AssertionError("the count has no end")

    shortfalls: tuple[float, ...] = _SHORTFALLS_WITH_STEPS if has_steps else _SHORTFALLS
    is_bent = np.array([feature.column.knots is not None for feature in evidence.statement.read.features])
    if (is_bent & ~request.cost.jumps & ~space.integer & (space.low < space.high)).any():
        shortfalls = _SHORTFALLS_WITH_KNOTS
    for tries, shortfall in enumerate(shortfalls[:-1], 1):
        bound = _rounded_down(least * (1 - shortfall) - tries * doubt)
        with suppress(CounterexampleError, CloseCallError, OutOfWorkError):
            return {
                "bound": bound,
                "proof": proof(bound, tries * _MICROSECONDS_FOR_A_SHORTFALL if has_steps else math.inf),
            }
    bound = _rounded_down(least * (1 - shortfalls[-1]) - len(shortfalls) * doubt)
    return {"bound": bound, "proof": proof(bound, math.inf)}


def _with_gaps_near(gaps: Gaps, request: Request, point: Array, count: int) -> Gaps:
    """Where a point lies between steps or levels, add the gaps around it, so many on each side."""
    gaps = dict(gaps)
    for j in np.flatnonzero(request.cost.changes(point) & ~np.isnan(point)).tolist():
        steps, own = request.values.steps.of(j), request.cost.origin[j]
        if j in request.space.listed:
            ends = np.union1d(request.space.listed[j], [-np.inf, np.inf])
        elif steps.size > 0:
            reach = (count + 0.5) * steps.size / steps.scale
            ends = steps.between(point[j] - reach, point[j] + reach)
        else:
            continue
        if point[j] not in ends:
            ends = np.union1d(ends, own) if ends.min() < own < ends.max() else ends
            gaps[j] = sorted({*gaps.get(j, ()), *pairwise(ends.tolist())})
    return gaps


def _target(evidence: Evidence, target: Target | None) -> dict[str, Any] | None:
    if target is None:
        return None
    if evidence.statement.read.model.classes is not None:
        return evidence.statement.among(target.holds)
    if target.labels:
        raise InputError("A certificate cannot hold a target of labels for a model that predicts numbers.")
    return evidence.statement.between(target.low, target.high)


def _between_floats(request: Request, spent: float) -> float:
    """What a point can save by lying between two floats of a narrow column, which a bound on linear terms allows."""
    if (precision := request.space.precision) is None:
        return 0.0
    steps = np.array([np.finfo(f"float{bits}").eps if bits < 64 else 0 for bits in precision.tolist()], float)
    sizes = request.cost.per_unit * np.abs(np.nan_to_num(request.cost.origin)) + spent
    return float((steps * sizes)[~request.cost.jumps].sum())


def _rounded_down(bound: float) -> float:
    """A bound of ten digits. Nothing costs less than 0, so the bound on a change that is free is below 0."""
    return float(f"{bound * (1 - 1e-9):.10g}") if bound > 0 else -1.0
