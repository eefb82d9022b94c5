"""The predictions that a counterfactual may have, and the goals that lead to them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real as Number
from typing import Any, TypeAlias, cast

import numpy as np

from formalxai.data.domains import Integer, Real
from formalxai.data.schema import Schema
from formalxai.data.similarity import Operator, interval
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import NO_MARGIN, ClassDecision, Goal, Regression
from formalxai.models.rounding import UNREACHABLE
from formalxai.oracles.problem import Problem
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.errors import InputError, Option, UndecidedError, listing

_LEAD_OF_CERTAINTY = 1e3  # of one margin over another: beyond any at which a probability can still rise

Route: TypeAlias = tuple[Goal, ...]  # one way to a wanted prediction: all of these goals at once


@dataclass(frozen=True)
class Target:
    """Some `labels` or, if there are none, the numbers from `low` to `high`, both included.

    The predicted label must also have the `probability`, if there is one. An engine knows nothing of that: it is given
    one label, and a function from its slack to the `further` goals that lead there.
    """

    labels: tuple[Any, ...] = ()
    low: float = -math.inf
    high: float = math.inf
    probability: float | None = None
    further: Callable[[float], Route] | None = None

    def is_reached(self, black_box: BlackBox, points: Array, schema: Schema) -> Array:
        """For each point, whether the user's own model says so."""
        is_reached = self.holds(predictions := black_box.predict(points, schema))
        if self.probability is not None and is_reached.any():
            chances = chances_of(black_box, points[is_reached], schema, predictions[is_reached])
            is_reached[is_reached.copy()] = chances >= self.probability
        return is_reached

    def holds(self, predictions: Array) -> Array:
        if self.labels:
            return np.array([prediction in self.labels for prediction in predictions.tolist()], bool)
        numbers = predictions.astype(float)
        return np.asarray((self.low <= numbers) & (numbers <= self.high))


def chances_of(black_box: BlackBox, points: Array, schema: Schema, labels: Array) -> Array:
    """For each point, the model's probability of one class."""
    columns = labels.tolist() if black_box.classes is None else list(map(black_box.classes.tolist().index, labels))
    return np.asarray(black_box.outputs(points, schema, "probability")[np.arange(len(points)), columns])


def _joined(goals: Route) -> Route:
    """Of the goals for one gap, only the strictest counts."""
    by_gap: dict[tuple[int, int], Goal] = {}
    for goal in goals:
        own = by_gap.get(goal[:2], goal)
        by_gap[goal[:2]] = own._replace(low=max(own.low, goal.low), high=max(own.high, goal.high))
    return tuple(by_gap.values())


def routes_to(problem: Problem[Any], target: Target | None, slack: float) -> list[Route]:
    """A point gets a wanted prediction exactly where it completes one of these. Without a target, any other will do.

    A class must overtake every rival at once, and a number must pass both ends of its range. `slack` is what the model
    gives its decision rule.
    """
    if target is None or problem.model.is_exact:
        return [(goal,) for goal in problem.goals]
    if target.labels:
        rule = cast(ClassDecision, problem.model.decision)
        classes = rule.classes.tolist()
        routes = [
            tuple(rule.goal_of(wanted, rival, slack) for rival in range(len(classes)) if rival != wanted)
            for wanted in map(classes.index, target.labels)
        ]
        return routes if target.further is None else [_joined(route + target.further(slack)) for route in routes]
    ends = np.array([target.low, target.high])
    least, greatest = cast(Regression, problem.model.decision).margins_of(ends, problem.model.unit)
    high_enough = Goal(0, NO_MARGIN, least[0] - slack, greatest[0] + slack, "the prediction is high enough")
    low_enough = Goal(NO_MARGIN, 0, -greatest[1] - slack, -least[1] + slack, "the prediction is low enough")
    route = tuple(goal for goal in (high_enough, low_enough) if goal.low > -np.inf)
    if not route:
        raise UndecidedError("The prediction misses ", Option("target"), " only by the model's rounding. Widen it.")
    return [route] if all(goal.low < np.inf for goal in route) else []


def within_reach(problem: Problem[Any], target: Target | None) -> Problem[Any]:
    """The problem in which the far end of a linear model's one-sided domain lies beyond the target too."""
    if target is None or target.labels:
        return problem if target is None or target.probability is None else problem.reaching(_LEAD_OF_CERTAINTY)
    bounds = np.abs([goal.low for route in routes_to(problem, target, 0.0) for goal in route])
    return problem.reaching(float(bounds[bounds < UNREACHABLE].max(initial=0)))


def is_range(given: Any) -> bool:
    """Whether a regressor's target says all that is wanted. One number, or none, leaves the rest to a tolerance."""
    return given is not None and not isinstance(plain(given), Number)


def read_target(given: Any, known: list[Any] | None, operator: Operator) -> Target | None:
    """What the user calls a target: one or several of the `known` classes, or else a range or a number."""
    if given is None:
        return None
    is_several = isinstance(given, list | tuple | set | frozenset | np.ndarray)
    values = [plain(value) for value in given] if is_several else [plain(given)]
    if known is None:
        return _range(operator, given, values)
    if not values or any(value not in known for value in values):
        raise InputError(Option("target"), f" must be one or more of the classes {listing(known)}, not {given!r}.")
    return Target(tuple(label for label in known if label in values))


def labels_of(problem: Problem[Any]) -> list[Any] | None:
    """The model's classes, or None if it predicts numbers."""
    if problem.model.black_box.classes is None and isinstance(problem.prediction, Number):
        return None
    return list(dict.fromkeys(map(plain, problem.model.labels)))


def _range(operator: Operator, given: Any, values: list[Any]) -> Target:
    if isinstance(given, Real | Integer):
        values = [given.low, given.high]
    elif isinstance(given, Number) and not callable(operator):
        values = list(interval(operator, float(given)))
    elif len(values) == 2:
        values = [-math.inf if values[0] is None else values[0], math.inf if values[1] is None else values[1]]
    if len(values) != 2 or not all(isinstance(end, Number) for end in values) or not values[0] <= values[1]:
        raise InputError(
            "The predictions are numbers, so ",
            Option("target"),
            f" must be a range from low to high, or a number to reach within the tolerance, not {given!r}.",
        )
    return Target(low=float(values[0]), high=float(values[1]))
