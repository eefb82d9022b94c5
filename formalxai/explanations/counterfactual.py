"""The nearest change that gets another prediction, as the user reads it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.decimals import exactly, readable, shortest_between
from formalxai.core.errors import listing
from formalxai.core.schema import Array, plain, printable, show
from formalxai.explanations.nearest import in_short_numbers, replay
from formalxai.explanations.wording import implication, space_of, typed_column
from formalxai.oracles.base import Oracle
from formalxai.problems.request import Progress, Request


class CounterfactualText(NamedTuple):
    """The parts of what is printed."""

    changes: Mapping[str, tuple[str, str]]
    predictions: tuple[str, str]  # before and after
    standing: str  # the cost, and whether it is the least
    space: str  # over which points


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counterfactual:
    """A point near the instance that gets another prediction. `fx.find_counterfactual` makes them.

    The point lies exactly at the model's threshold. It prints with shorter numbers, which go further by up to a
    thousandth of the move or of a standard deviation, and which the model has confirmed too.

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
        No point that meets the request is cheaper. For a linear model this allows for the library's rounding, and so
        stays a little below even an optimal cost.
    optimal : bool
        Whether the search has ended, which proves that the cost is the least.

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
    # The rest is in codes, and for the package's own use.
    _request: Request
    _progress: Progress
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


def counterfactual_of(oracle: Oracle, request: Request, fixed: Array, progress: Progress) -> Counterfactual:
    schema, cost, point = request.problem.schema, request.cost, progress.point
    assert point is not None
    exact = replay(request, point)
    short = in_short_numbers(request, point) or exact
    assert short.point is not None

    def changes_to(end: Array) -> dict[str, tuple[Any, Any]]:
        moved = [(j, typed_column(schema, j)) for j in np.flatnonzero(cost.changes(end)).tolist()]
        return {column.name: (column.value(cost.origin[j]), column.value(end[j])) for j, column in moved}

    text = CounterfactualText(
        changes={name: (show(old), show(new)) for name, (old, new) in changes_to(short.point).items()},
        predictions=(readable(oracle.prediction, short.prediction), readable(short.prediction, oracle.prediction)),
        standing=_standing(request, progress),
        space="; ".join([space_of(oracle), *_limits(request, fixed)]),
    )
    return Counterfactual(
        point=schema.row(point),
        changes=changes_to(point),
        prediction=plain(exact.prediction),
        cost=cost.of_total(progress.total),
        lower_bound=cost.of_total(min(progress.bound, progress.total)),
        optimal=progress.is_complete,
        _request=request,
        _progress=progress,
        _text=text,
    )


def _standing(request: Request, progress: Progress) -> str:
    cost = request.cost
    spent = f"{cost.norm.upper()} cost {cost.of_total(progress.total):.4g}"
    if progress.is_complete:
        return f"{spent}, proven to be the least"
    bound = cost.of_total(progress.bound)
    return (
        f"{spent}, not proven to be the least. Nothing costs less than {exactly(shortest_between(bound, 0.99 * bound))}"
    )


def _limits(request: Request, fixed: Array) -> list[str]:
    """What narrows the choice, besides the feature space."""
    problem, target, limits = request.problem, request.target, []
    if target is not None and target.labels:
        limits.append(f"to {' or '.join(map(show, target.labels))}")
    elif target is not None:
        above, below = f"{exactly(target.low)} ≤ ", f" ≤ {exactly(target.high)}"
        limits.append(f"to {above if target.low > -np.inf else ''}prediction{below if target.high < np.inf else ''}")
    if fixed.any():
        limits.append(f"with {listing([problem.schema.names[j] for j in np.flatnonzero(fixed)])} fixed")
    if request.max_changes < len(fixed):
        limits.append(f"with at most {request.max_changes} {'change' if request.max_changes == 1 else 'changes'}")
    is_stepped = request.space.integer & ~problem.free.integer & ~fixed
    if any(j not in request.space.listed for j in np.flatnonzero(is_stepped).tolist()):
        limits.append("in whole steps where the data are whole")
    if problem.data is None and not request.cost.jumps.all():
        limits.append("in the columns' own units, for want of data")
    return limits
