"""The nearest point at which a class is predicted with some probability.

Of two classes, and of votes, the probability rises with one gap of the margins, so it is one more goal.

A softmax of several classes is not. With g_k as the lead of the class over its rival k,

    probability ≥ p   exactly where   Σ_k exp(−g_k) ≤ 1/p − 1.

That set is a union of *orthants* g ≥ t, and an orthant is a route that every engine can search. If the nearest point of
one has leads g that fall short, raise them all alike until they suffice, to g + δ. Every wanted point has at least one
lead that high, so the orthant gives way to one for each rival. This is the polyblock method (Tuy, "Monotonic
optimization: problems and solution approaches", SIAM Journal on Optimization 11, 2000).
"""

import heapq
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from formalxai.data.boxes import inside
from formalxai.importers.wrappers import deciding_at
from formalxai.models.affine import AffineModel
from formalxai.models.decisions import Argmax, ClassDecision, Cutoff, Goal
from formalxai.models.imported import ImportedModel
from formalxai.models.rounding import UNREACHABLE
from formalxai.oracles.engine import Engine
from formalxai.oracles.problem import Problem
from formalxai.oracles.requests import LONG_TIE, TIE, Progress, Request
from formalxai.oracles.targets import Route, Target
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import UnsupportedModelError

_PROBES, _AGREEMENT = 200, 1e-4  # rows at which our formula is held against predict_proba, and how near it must be
_TELLING = 0.75  # a probability at which a curve that is too steep or too flat shows
_ROUNDINGS = 16  # of a softmax, for each class: a difference, an exponential within a few units, a sum and a quotient
_ORTHANTS_OF_A_LONG_SEARCH = 60


def has_formula(problem: Problem[Any], probability: float) -> bool:
    """Whether we know how the probabilities follow from the margins, and `predict_proba` confirms that."""
    model = problem.model
    if not model.shows_margins:
        return False
    rows = np.vstack([problem.instance, *([] if problem.data is None else [problem.data.points(slice(_PROBES))])])
    rows = rows[inside(problem.free, rows)]
    margins, theirs = model.margins(rows), model.black_box.outputs(rows, problem.schema, "probability")
    if _needs_softmax(model):
        from scipy.special import softmax

        return isinstance(model.decision, Argmax) and np.allclose(softmax(margins, axis=1), theirs, 0, _AGREEMENT)
    row = int(np.abs(theirs[:, 1] - _TELLING).argmin())
    chance, slack = float(theirs[row, 1]), _slack(model, float(model.slack_at(rows[[row]])[0]))
    try:
        deciding_at(model, 1, probability)
        (reached,), (missed,) = (_cutoff(model, 1, chance + step)(slack) for step in (-_AGREEMENT, _AGREEMENT))
    except UnsupportedModelError:
        return False
    return bool(reached.low <= reached.gap(margins[row]) <= missed.high)


def nearest_with_probability(engine: Engine[Any], request: Request, progress: Progress, deadline: Deadline) -> None:
    """As `Engine.nearest`, for each class of the target in turn."""
    target, model, bounds = request.target, request.problem.model, []
    assert target is not None and target.probability is not None
    for label in target.labels:
        own, aim = Progress(progress.point, progress.total), replace(target, labels=(label,))
        try:
            if _needs_softmax(model):
                _by_orthants(engine, replace(request, target=aim), own, deadline)
            else:
                aim = replace(aim, further=_cutoff(model, _column(model, label), target.probability))
                engine.nearest(replace(request, target=aim), own, deadline)
        finally:
            bounds.append(own.bound)
            progress.point, progress.total = own.point, own.total
            progress.bound = min(bounds) if len(bounds) == len(target.labels) else 0.0


def sure_route(problem: Problem[Any], probability: float) -> tuple[Route, bool]:
    """Goals under which the instance's class keeps a probability that it has, and whether it needs them for that."""
    model = problem.model
    column, slack = _column(model, problem.prediction), _slack(model, problem.slack)
    if not _needs_softmax(model):
        return _cutoff(model, column, probability)(slack), True
    leads = _leads(model, column, problem.instance)
    return _orthant(column, leads + _shortfall(leads, probability + _rounding(model)), slack), False


def _slack(model: ImportedModel, usual: float) -> float:
    """What the model gives its decision rule."""
    return float(getattr(model, "goal_slack", usual))


def _column(model: ImportedModel, label: Any) -> int:
    return int(cast(ClassDecision, model.decision).classes.tolist().index(label))


def _needs_softmax(model: ImportedModel) -> bool:
    rule = cast(ClassDecision, model.decision)
    return len(rule.classes) > 2 and rule.additive("probability", 0) is None


def _cutoff(model: ImportedModel, column: int, probability: float) -> Callable[[float], Route]:
    """From an engine's slack to the one goal."""
    moved, growth = deciding_at(model, column, probability), 1.0
    rule = cast(Cutoff, moved.decision)
    if rule.exact_ties and not model.decision.exact_ties:  # then the leaves do not carry the slack
        rule = replace(rule, cut=rule.cut._replace(low=math.nextafter(rule.cut.low, -math.inf)))
    if isinstance(model, AffineModel) and isinstance(moved, AffineModel) and moved.length > model.length:
        growth = 2 * moved.length / model.length  # naive Bayes rounds its probabilities more often than its margins
    return lambda slack: (rule.goal_of(column, 1 - column, growth * slack),)


# A softmax


def _rounding(model: ImportedModel) -> float:
    return _ROUNDINGS * model.unit * len(cast(ClassDecision, model.decision).classes)


def _leads(model: ImportedModel, column: int, point: Array) -> Array:
    margins = model.margins(point[None])[0]
    return np.asarray(margins[column] - np.delete(margins, column))


def _shortfall(leads: Array, probability: float) -> float:
    """δ: by how much all leads must rise for this probability."""
    return float(np.logaddexp.reduce(-leads) - math.log(1 / probability - 1)) if probability < 1 else UNREACHABLE


def _orthant(column: int, least: Array, slack: float) -> Route:
    rivals = (k for k in range(len(least) + 1) if k != column)
    return tuple(Goal(column, k, t - 2 * slack, t + 2 * slack) for k, t in zip(rivals, least.tolist(), strict=True))


def _by_orthants(engine: Engine[Any], request: Request, progress: Progress, deadline: Deadline) -> None:
    target, model = request.target, request.problem.model
    assert target is not None and target.probability is not None
    column, rounding = _column(model, target.labels[0]), _rounding(model)
    least, most = max(target.probability - rounding, target.probability / 2), target.probability + rounding

    def nearest_in(corner: Array) -> Progress | None:
        """None if nothing in the orthant is cheaper than the best point."""
        found = Progress(progress.point, progress.total)
        aim = Target(target.labels, further=partial(_orthant, column, corner))
        engine.nearest(replace(request, target=aim), found, deadline)
        if found.point is None or found.point is progress.point:
            return None
        if request.accepts(found.point[None])[0]:
            progress.offer(found.point, found.total)
        return found

    first = math.log(least / (1 - least))  # each lead must be at least this by itself
    waiting, settled, tie, searched = [(0.0, (first,) * (len(model.labels) - 1))], math.inf, TIE, 0
    while waiting and waiting[0][0] < progress.total * (1 - tie):
        progress.bound, searched = min(waiting[0][0], settled), searched + 1
        tie = LONG_TIE if searched > _ORTHANTS_OF_A_LONG_SEARCH else TIE
        bound, corner = heapq.heappop(waiting)
        if (found := nearest_in(np.array(corner))) is None or found.point is None:
            continue
        bound = max(bound, found.bound)
        if found.point is progress.point:
            settled = min(settled, bound)
            continue
        leads = _leads(model, column, found.point)
        room = 8 * float(model.slack_at(found.point[None])[0]) + 4 * rounding
        if (shortfall := _shortfall(leads, least)) < room:  # a close call: what lies within rounding of it is given up
            shortfall, settled = room, min(settled, bound)
        nearest_in(np.maximum(corner, leads + _shortfall(leads, most) + room))
        for k, lead in enumerate(leads.tolist()):
            child = (*corner[:k], max(lead + shortfall, corner[k] + room), *corner[k + 1 :])
            if not any(np.less_equal(other, child).all() for _, other in waiting):
                heapq.heappush(waiting, (bound, child))
    progress.bound = min(progress.total, settled, waiting[0][0] if waiting else math.inf)
