"""The engine of linear models. Each feature has a term of its own, so the worst case in a box needs no search:

    max gap = intercept + Σ_j max term_j(x_j).

Sufficiency is thus a *weighted voting game* for each goal, in which a feature weighs the margin that is lost at its
worst value (Marques-Silva, Gerspacher, Cooper, Ignatiev and Narodytska, arXiv:2008.05803).
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from formalxai import checker
from formalxai.data.boxes import Side, allowed_values, pieces_outside, side_of, sides_apart, with_side
from formalxai.data.domains import LARGEST, Space
from formalxai.linear.model import LinearModel
from formalxai.linear.nearest import nearest_in_linear
from formalxai.linear.parts import search_within_budget
from formalxai.linear.voting import (
    NO,
    YES,
    DomainParts,
    VotingGame,
    VotingPivots,
    fix_more,
    lower_by_weights,
    lower_outside_boxes,
    new_scratch,
)
from formalxai.models.decisions import NO_MARGIN, Goal
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT, slack_of_terms
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.engine import Engine
from formalxai.oracles.pivots import PivotFinder
from formalxai.oracles.plain_form import plain_rule
from formalxai.oracles.problem import Problem
from formalxai.oracles.proof_log import Bound, ProofLog
from formalxai.oracles.query import Budget, Found, Query, Search, Unknown, drive
from formalxai.oracles.requests import Progress, Request, request_without_cost
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline

MOST_CLOSE_CALLS = 65_536
_CLOSE_FOR_A_CHECKER = 2  # it derives a slack of its own, so close calls count as this much wider on each side
_MOST_STEPS = 256  # whole numbers that are tried from each end of a range
TOO_MANY_CLOSE_CALLS = (
    "The worst case lies on the model's decision boundary, where its rounding decides, and too many points are that "
    "close to try them all. Declare domains of whole numbers, or move a bound."
)


class WorstCase(NamedTuple):
    """For each goal and feature, the value in a region that brings the goal nearest, and what it adds to the gap."""

    values: Array
    terms: Array


class Contenders(NamedTuple):
    """The values of a feature that may be the worst in the library's arithmetic."""

    values: Array
    are_all: bool


class LinearEngine(Engine[LinearModel]):
    """Freeing a feature adds its `weights` to the goals' gaps, which are `gaps` with every feature fixed.

    Where a subclass has only upper bounds for those, its `sure_game` has gaps that some point attains.
    """

    def __init__(self, problem: Problem[LinearModel]) -> None:
        super().__init__(problem)
        self._intercepts = np.array([goal.gap(problem.model.intercept) for goal in problem.goals])
        self.low = np.array([goal.low for goal in problem.goals])
        self.high = np.array([goal.high for goal in problem.goals])
        self._free, self._fixed = (self._worst_case(space, problem.goals) for space in (problem.free, problem.fixed))
        self.weights = self._free.terms - self._fixed.terms
        self.gaps = self._fixed.terms.sum(axis=1) + self._intercepts
        self.game = self.sure_game = VotingGame(self.weights, self.gaps, self.low, self.high)

    def candidates(self) -> Array:
        model, candidates = self.problem.model, (self.problem.model.size_slope > 0) | (self.weights > 0).any(axis=0)
        if len(model.intercept) == 1 or model.size_slope.any():
            return np.asarray(candidates)
        # Tables of counts tie often. A value as bad as the instance's adds nothing to a gap, but may round otherwise.
        for j in (j for j in (*model.category_terms, *model.stairs) if not candidates[j]):
            terms = np.unique(model.terms_of(j, model.extremes(j, self.problem.free)), axis=0)
            least = self._free.terms[:, j] - (self.high - self.low)
            candidates[j] = any(
                (goal.gap(terms) >= own).sum() > 1 for goal, own in zip(self.problem.goals, least, strict=True)
            )
        return np.asarray(candidates)

    def pivot_finder(self, deadline: Deadline) -> PivotFinder:
        return VotingPivots(self, partial(lower_by_weights, self.game), self.weights.size / 200)

    def search(self, query: Query, deadline: Deadline, log: ProofLog | None) -> Search:
        box, goals = query.box, self._checkers_goals(log, self.problem.slack) if log else query.goals
        if query.budget is not None or len(goals) > 1:
            budget = query.budget or Budget(request_without_cost(self.problem, box), 0.0)
            yield from search_within_budget(budget, goals, box, deadline, log)
            return
        worst = self._worst_case(box, goals)
        if log is None:
            yield from self._solutions(box, goals, worst)
        elif worst.terms.sum() + goals[0].gap(self.problem.model.intercept) < goals[0].low:
            log.steps.append(Bound())
        else:
            yield CloseCall(worst.values)

    def nearest(self, request: Request, progress: Progress, deadline: Deadline) -> None:
        nearest_in_linear(request, progress, deadline)

    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        return self._decide(region, self._worst_case(region, self.problem.goals), deadline)

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        stays = fixed | (self.weights == 0)
        values = np.where(stays, self._fixed.values, self._free.values)
        terms = np.where(stays, self._fixed.terms, self._free.terms)
        return self._decide(self.problem.region(fixed), WorstCase(values, terms), deadline)

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        deadline.check()
        gaps = self.gaps + self.weights @ ~fixed
        if (gaps < self.low).all():
            return None
        if (sure := self.sure_game) is not self.game:
            gaps = sure.gaps + sure.weights @ ~fixed
        if (gaps < sure.high).all():
            return super().refute(fixed, deadline)
        # Of the free features, move only as many as it takes.
        g = int((gaps - sure.high).argmax())
        surplus, moved, weights = gaps[g] - sure.high[g], ~fixed, sure.weights[g].tolist()
        for j in (np.argsort(sure.weights[g]) if order is None else order).tolist():
            if moved[j] and weights[j] <= surplus:
                surplus -= weights[j]
                moved[j] = False
        return np.asarray(moved)

    def comes_close(self, region: Space, deadline: Deadline) -> bool | None:
        """Where the worst case is impossible, its box is cut out, and the pieces are looked at."""
        worst = self._worst_case(region, self.problem.goals)
        low, high = self._close_calls_of(worst)
        is_close = worst.terms.sum(axis=1) + self._intercepts >= low - _CLOSE_FOR_A_CHECKER * (high - low)
        if not is_close.any():
            return None
        box = self.problem.impossible.box_of(worst.values[is_close.argmax()])
        return box is None or any(self.comes_close(piece, deadline) for piece in pieces_outside(region, box)) or None

    def _close_calls_of(self, worst: WorstCase) -> tuple[Array, Array]:
        """By goal, the range of gaps in which a worst case is a close call."""
        return self.low, self.high

    def horizon(self, feature: int, direction: int) -> float | None:
        """`rounding.far_reach` shows that no gap reaches its goal beyond the far end, in exact arithmetic. The slack
        grows out there, so each gap must also fall faster than that, unless neither of its margins moves at all.

        The library's sum must not overflow either. It does not while each of its terms stays below an equal share of
        half the greatest float.
        """
        model = self.problem.model
        slopes, size = model.slope[feature], float(model.size_slope[feature])
        growth_of_slack = 2 * slack_of_terms(model.length, size, model.unit)  # that of both margins
        for goal in self.problem.goals:
            moves = any(slopes[margin] for margin in (goal.plus, goal.minus) if margin != NO_MARGIN)
            if moves and direction * goal.gap(slopes) > -growth_of_slack:
                return None
        return LARGEST if model.unit < FLOAT32_UNIT else LARGEST / max(1, 2 * self.n_features * size)

    def _worst_case(self, region: Space, goals: Sequence[Goal]) -> WorstCase:
        model, is_at_home = self.problem.model, allowed_values(region, self.problem.instance[None])[0]
        worst = WorstCase(*np.empty((2, len(goals), self.n_features)))
        for j, own in enumerate(self.problem.instance):
            values = model.extremes(j, region)
            if is_at_home[j]:
                values = np.append(own, values)  # first, so that it wins ties
            terms = model.terms_of(j, values)
            for g, goal in enumerate(goals):
                gaps = goal.gap(terms)
                worst.values[g, j], worst.terms[g, j] = values[gaps.argmax()], gaps.max()
        return worst

    def _checkers_goals(self, log: ProofLog, slack: float) -> tuple[Goal, ...]:
        """The log's gaps, over the model's own margins, and with room for the rounding of our own sums."""
        model, goals = self.problem.model, []
        margins = [*plain_rule(model, len(model.intercept)).margins, NO_MARGIN]
        for gap in log.gaps:
            goal = Goal(margins[gap.plus], margins[gap.minus], 0.0, math.inf)
            low = float(goal.gap(model.intercept)) - log.constant(gap) / checker.ONE
            goals.append(goal._replace(low=low - slack * FLOAT64_UNIT / model.unit))
        return tuple(goals)

    def _decide(self, region: Space, worst: WorstCase, deadline: Deadline) -> Array | None:
        solutions = self._solutions(region, self.problem.goals, worst)
        return drive(solutions, self.problem.check.confirmed, deadline).decided()

    def _solutions(self, region: Space, goals: Sequence[Goal], worst: WorstCase) -> Search:
        """The points that meet any one of some goals."""
        gaps = worst.terms.sum(axis=1) + [goal.gap(self.problem.model.intercept) for goal in goals]
        if ((leads := gaps - [goal.high for goal in goals]) >= 0).any():
            yield Found(worst.values[leads.argmax()])
        for goal, gap, values in zip(goals, gaps, worst.values, strict=True):
            if gap < goal.low:
                continue
            # The gap does not clear its slack, so every point that reaches the slack is a close call.
            choices = [self._contenders(goal, region, j, value, gap - goal.low) for j, value in enumerate(values)]
            are_few = math.prod(len(choice.values) for choice in choices) <= MOST_CLOSE_CALLS
            points = itertools.product(*(choice.values for choice in choices)) if are_few else [values]
            yield CloseCall(np.array(list(points)))
            if not (are_few and all(choice.are_all for choice in choices)):
                yield Unknown(CloseCallError(TOO_MANY_CLOSE_CALLS))

    def _contenders(self, goal: Goal, region: Space, j: int, worst: float, surplus: float) -> Contenders:
        """The values that lose at most `surplus` against the `worst`."""
        model, low, high = self.problem.model, region.low[j], region.high[j]
        values, are_all = np.append(worst, model.extremes(j, region)), True
        # With one margin that is monotone in each number, the ends of a range are its only contenders.
        ends_suffice = model.size_slope[j] == 0 or (model.monotone and len(model.intercept) == 1)
        if j not in region.listed and low < high and not ends_suffice:
            slope = abs(float(goal.gap(model.slope[j])))
            reach = high - low if slope == 0 or j in model.stairs else min(surplus / slope, high - low)
            are_all = bool(region.integer[j]) and reach <= _MOST_STEPS
            if are_all:
                steps = np.arange(math.floor(reach) + 1)
                values = np.concatenate([values, low + steps, high - steps])
        terms = model.terms_of(j, values)
        close = np.flatnonzero(goal.gap(terms) >= goal.gap(terms[0]) - surplus)
        if not terms[close].any() and model.size_slope[j] == 0:
            return Contenders(values[:1], True)
        first_of_each = np.sort(np.unique(values[close], return_index=True)[1])
        return Contenders(values[close[first_of_each]], are_all)


class ImpossibleBoxesEngine(LinearEngine):
    """`find_in` is the plain way, for any region. `refute` is compiled, and falls back on it for close calls."""

    def candidates(self) -> Array:
        """A feature without a weight still matters if it decides what others can do."""
        candidates = super().candidates().copy()
        candidates[[feature for box in self.problem.impossible.boxes for feature in box]] = True
        return candidates

    def pivot_finder(self, deadline: Deadline) -> PivotFinder:
        return VotingPivots(self, partial(lower_outside_boxes, self._parts), self._parts.terms.size / 20)

    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        return Engine.find_in(self, region, deadline)

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        return self.find_in(self.problem.region(fixed), deadline)

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        deadline.check()
        stays = fixed.copy()
        order = np.arange(len(fixed)) if order is None else order.astype(np.int64)
        answer = fix_more(self._parts, new_scratch(self._parts), stays, order)
        if answer in (NO, YES):
            return ~stays if answer == YES else None
        return Engine.refute(self, fixed, deadline)

    @cached_property
    def _parts(self) -> DomainParts:
        boxes, features = self.problem.impossible.boxes, range(self.n_features)
        conditions = [(feature, barred) for box in boxes for feature, barred in box.items()]
        free, fixed = (self._cut(space) for space in (self.problem.free, self.problem.fixed))
        domains = [parts[j] for j in features for parts in (free, fixed)]
        values, terms = map(np.array, zip(*itertools.chain(*domains), strict=True))
        return DomainParts(
            game=self.game,
            intercepts=self._intercepts,
            start=np.cumsum([0, *map(len, domains)]),
            terms=np.ascontiguousarray(terms.T),
            first_condition=np.cumsum([0, *map(len, boxes)]),
            feature=np.array([feature for feature, _ in conditions]),
            meets=np.array([barred.allows(values) for _, barred in conditions]),
        )

    def _cut(self, space: Space) -> list[list[tuple[float, Array]]]:
        """For each feature, the parts that no condition divides: a value of each, and its worst term for each goal."""
        parts: list[list[tuple[float, Array]]] = [[] for _ in range(self.n_features)]
        for features, region in self._regions_of_parts(space):
            worst = self._worst_case(region, self.problem.goals)
            for j in features:
                parts[j].append((_value_in(side_of(region, j)), worst.terms[:, j]))
        return parts

    def _regions_of_parts(self, space: Space) -> Iterator[tuple[list[int], Space]]:
        """Region number k has part k of every feature that has so many, and comes with those features."""
        sides = [[side_of(space, j)] for j in range(self.n_features)]
        for j, barred in (condition for box in self.problem.impossible.boxes for condition in box.items()):
            halves = (sides_apart(with_side(space, j, side), j, barred) for side in sides[j])
            sides[j] = [side for outside, inside in halves for side in (*outside, *inside)]
        for k in range(max(map(len, sides))):
            region, features = space, [j for j, own in enumerate(sides) if k < len(own)]
            for j in features:
                region = with_side(region, j, sides[j][k])
            yield features, region


def _value_in(side: Side) -> float:
    return np.nan if side.only_missing else side.ranges()[0][0]
