"""The nearest change that gets another prediction, as the user reads it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formalxai.data.boxes import pinned
from formalxai.data.decimals import exactly, readable, shortest_between
from formalxai.data.schema import printable, show
from formalxai.explanations.feature_sets import implication, space_of
from formalxai.explanations.nearest import has_cells, replay
from formalxai.oracles.base import Oracle, without_tolerance
from formalxai.oracles.engine import ModelOracle
from formalxai.oracles.problem import Problem
from formalxai.oracles.requests import Cost, Progress, Request, Requests, cost_of, requests_in
from formalxai.oracles.targets import Target, within_reach
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.errors import listing


class Asked(NamedTuple):
    """What was asked, in codes. A result keeps this and not its request, which holds the data and the model."""

    cost: Cost
    target: Target | None
    fixed: Array
    max_changes: int
    is_finer: bool = False  # no point was found in the usual values

    def requests(self, problem: Problem[Any]) -> Requests:
        problem = within_reach(problem, self.target)
        region = pinned(problem.free, self.fixed, problem.instance)
        return requests_in(problem, region, self.cost, self.target, self.max_changes)


def identity_of(problem: Problem[Any], point: Array) -> str:
    """A digest of the model, the instance, the ranges of the space, and the categories that a point's codes name."""
    schema, labels = problem.schema, []
    for j in schema.categorical:
        categories = schema.columns[j].categories or ()
        labels += [categories[int(code)] for code in (problem.instance[j], point[j]) if code < len(categories)]
    numbers = np.concatenate([problem.instance, problem.free.low, problem.free.high])
    words = repr((problem.model.fingerprint, schema.names, labels))
    return hashlib.sha256(words.encode() + numbers.tobytes()).hexdigest()


class CounterfactualText(NamedTuple):
    """The parts of what is printed."""

    changes: Mapping[str, tuple[str, str]]
    predictions: tuple[str, str]  # before and after
    standing: str  # the cost, and whether it is the least
    space: str  # over which points


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counterfactual:
    """A point near the instance that gets another prediction. `fx.find_counterfactual` makes them.

    Its `point`, its `changes`, its print, its plot and its certificate have the same numbers.

    Attributes
    ----------
    point : pandas.Series or numpy.ndarray
        A Series where the columns have names.
    changes : dict
        From the name of each feature that changes, to its value before and its value after.
    prediction : object
        What the model's own `predict` says of the point.
    cost : float
        The distance from the instance.
    lower_bound : float
        No point of allowed values that meets the request is cheaper. For a linear model this allows for the library's
        rounding, and so stays a little below even an optimal cost.
    optimal : bool
        Whether the search has ended, which proves that the cost is the least over the allowed values.
    cut_short : bool
        Whether the time limit ended the search: for this one or, in a list, for the next.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> found = fx.find_counterfactual(fx.model_oracle(either, [1, 0]))
    >>> found.changes, found.prediction, found.cost, found.optimal
    ({'x0': (1, 0)}, 0, 1.0, True)
    """

    point: Any
    changes: Mapping[str, tuple[Any, Any]]
    prediction: Any
    cost: float
    lower_bound: float
    optimal: bool
    cut_short: bool
    # The rest is in codes, and for the package's own use.
    _question: Asked
    _codes: Array
    _identity: str
    _text: CounterfactualText

    def __repr__(self) -> str:
        text = self._text
        before, after = text.predictions
        if not text.changes:
            return printable(f"Nothing need change: the prediction is {before} already.")
        phrases = [f"{name} changes from {old} to {new}" for name, (old, new) in text.changes.items()]
        lines = [
            implication(phrases, f"prediction changes from {before} to {after}"),
            f"{text.standing} ({text.space}).",
        ]
        return "\n".join(map(printable, lines))


def counterfactual_of(
    oracle: ModelOracle[Any], question: Asked, request: Request, progress: Progress
) -> Counterfactual:
    schema, cost, point = request.problem.schema, request.cost, progress.point
    assert point is not None
    prediction = replay(request, point).prediction
    moved = np.flatnonzero(cost.changes(point)).tolist()
    text = CounterfactualText(
        changes={schema.names[j]: (schema.show(j, cost.origin[j]), schema.show(j, point[j])) for j in moved},
        predictions=(readable(oracle.prediction, prediction), readable(prediction, oracle.prediction)),
        standing=_standing(request, progress),
        space="; ".join([space_of(oracle), *_limits(question, request), *_values(oracle, question, request)]),
    )
    return Counterfactual(
        point=schema.row(point),
        changes={schema.names[j]: (schema.value(j, cost.origin[j]), schema.value(j, point[j])) for j in moved},
        prediction=plain(prediction),
        cost=cost.of_total(progress.total),
        lower_bound=cost.of_total(min(progress.bound, progress.total)),
        optimal=progress.is_complete,
        cut_short=progress.cut_short,
        _question=question,
        _codes=point,
        _identity=identity_of(oracle.problem, point),
        _text=text,
    )


def _standing(request: Request, progress: Progress) -> str:
    cost = request.cost
    spent = f"{cost.norm.upper()} cost {cost.of_total(progress.total):.4g}"
    if progress.is_complete:
        return f"{spent}, proven to be the least"
    bound = cost.of_total(progress.bound)
    least = exactly(shortest_between(bound, 0.99 * bound))
    return f"{spent}, not proven to be the least. Nothing costs less than {least}"


def _limits(question: Asked, request: Request) -> list[str]:
    """What narrows the choice, besides the feature space."""
    problem, target, fixed, limits = request.problem, request.target, question.fixed, []
    if target is not None and target.labels:
        limits.append(f"to {' or '.join(map(show, target.labels))}")
    elif target is not None:
        above, below = f"{exactly(target.low)} ≤ ", f" ≤ {exactly(target.high)}"
        limits.append(f"to {above if target.low > -np.inf else ''}prediction{below if target.high < np.inf else ''}")
    if fixed.any():
        limits.append(f"with {listing([problem.schema.names[j] for j in np.flatnonzero(fixed)])} fixed")
    if request.max_changes < len(fixed):
        limits.append(f"with at most {request.max_changes} {'change' if request.max_changes == 1 else 'changes'}")
    if problem.data is None and not request.cost.jumps.all():
        limits.append("in the columns' own units, for want of data")
    return limits


def space_of_none(oracle: Oracle) -> str:
    """Over which points it is proven that there is no counterfactual, even where that came with a warning."""
    problem = (oracle := without_tolerance(oracle)).model_problem()
    assert problem is not None
    _, finer, widest = requests_in(problem, problem.free, cost_of(problem), None, oracle.n_features)
    kept = "" if finer is widest else "; with columns of whole numbers or of a few levels kept to those"
    return space_of(oracle) + kept


def _values(oracle: ModelOracle[Any], question: Asked, request: Request) -> list[str]:
    """To which values the numbers were allowed to move, unless that is all of the space."""
    values, free, has_data = request.values, request.problem.free, request.problem.data is not None
    has_levels = len(request.space.listed) > len(free.listed)
    is_whole = request.space.integer & ~free.integer
    if has_cells(oracle):
        is_limited = values.limited.any() or has_levels
        kind = "the data's values, or round ones where two thresholds have none between them"
        kind = kind if has_data else "round values"
    else:
        is_limited = (values.limited & (values.steps.size > free.integer * values.steps.scale)).any()
        is_limited |= has_levels or is_whole.any()
        kind = "the data's resolution" if has_data else "the row's resolution"
    numbers = "undeclared numbers" if free.declared.any() else "numbers"
    if not question.is_finer:
        return [f"with {numbers} kept to {kind}"] if is_limited else []
    kept = ", except in columns of whole numbers or of a few levels" if has_levels or is_whole.any() else ""
    finer = "the shortest decimals between thresholds too" if has_cells(oracle) else "any decimals"
    return [f"with {finer}{kept}, since none was found with {numbers} kept to {kind}"]
