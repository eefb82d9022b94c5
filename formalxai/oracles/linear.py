"""Linear models: a weighted voting game for each goal, in which a feature weighs the margin lost at its worst value."""

import itertools
import math

import numpy as np

from formalxai.core.errors import UndecidedError
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.models.linear import LinearModel
from formalxai.oracles.base import ModelOracle
from formalxai.problems.problem import Problem

_MOST_CLOSE_CALLS = 65_536


class LinearOracle(ModelOracle):
    """Freeing a feature adds its `weights` to the goals' gaps, which are `gaps` with every feature fixed."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        assert isinstance(problem.model, LinearModel)
        self._model, goals = problem.model, problem.goals
        self._worst, terms = np.empty((2, 2, len(goals), self.n_features))  # free or fixed, goal, feature
        for state, j in itertools.product(range(2), range(self.n_features)):
            values = self._extremes(state, j)
            values = np.append(problem.instance[j], values)  # first, so that it wins ties
            for g, goal in enumerate(goals):
                gaps = goal.gap(self._model.terms_of(j, values))
                self._worst[state, g, j], terms[state, g, j] = values[gaps.argmax()], gaps.max()
        self.weights = terms[0] - terms[1]
        self.gaps = terms[1].sum(axis=1) + [goal.gap(self._model.intercept) for goal in goals]
        self.low, self.high = np.array([goal.low for goal in goals]), np.array([goal.high for goal in goals])

    def candidates(self) -> Array:
        return np.asarray((self._model.size_slope > 0) | (self.weights > 0).any(axis=0))

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        deadline.check()
        gaps = self.gaps + self.weights @ ~fixed
        if (gaps < self.low).all():
            return None
        if (gaps < self.high).all():
            point = self.close_call(fixed)
            return None if point is None else np.asarray(self.near.differences(point[None])[0])
        g = int((gaps - self.high).argmax())
        spare, moved, weights = gaps[g] - self.high[g], ~fixed, self.weights[g].tolist()
        for j in (np.argsort(self.weights[g]) if order is None else order).tolist():
            if moved[j] and weights[j] <= spare:
                spare, moved[j] = spare - weights[j], False
        return np.asarray(moved)

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        gaps = self.gaps + self.weights @ ~fixed
        if (gaps < self.high).all():
            return self.close_call(fixed)
        g = int((gaps - self.high).argmax())
        return np.asarray(np.where(fixed | (self.weights[g] == 0), self._worst[1, g], self._worst[0, g]))

    def close_call(self, fixed: Array) -> Array | None:
        """Where no gap clears its slack, put every point that reaches the slack to the model's own predict."""
        gaps, doubtful = self.gaps + self.weights @ ~fixed, False
        for g in np.flatnonzero(gaps >= self.low).tolist():
            choices = [self._contenders(g, int(fixed[j]), j, gaps[g] - self.low[g]) for j in range(self.n_features)]
            values = [values for values, _ in choices]
            doubtful |= not all(complete for _, complete in choices)
            if math.prod(map(len, values)) > _MOST_CLOSE_CALLS:
                values, doubtful = [part[:1] for part in values], True
            points = np.array(list(itertools.product(*values)))
            if (changes := self.problem.changes(points)).any():
                return np.asarray(points[changes.argmax()])
        if doubtful:
            raise UndecidedError(
                "The worst case lies on the model's decision boundary, where its rounding decides, and too many "
                "points are that close to try them all. Declare fx.Integer or fx.Categorical domains, or move a bound."
            )
        return None

    def _extremes(self, state: int, j: int) -> Array:
        space = self.problem.fixed if state else self.problem.free
        values = space.listed.get(j, [space.low[j], space.high[j]] if space.low[j] <= space.high[j] else [])
        return np.append(values, [np.nan] * int(space.missing[j]))

    def _contenders(self, g: int, state: int, j: int, spare: float) -> tuple[Array, bool]:
        """The values of a feature that may be the worst in the library's arithmetic, and whether those are all."""
        goal, worst, model = self.problem.goals[g], self._worst[state, g, j : j + 1], self._model
        space = self.problem.fixed if state else self.problem.free
        values, complete = np.append(worst, self._extremes(state, j)), True
        # With one score that is monotone in each number, the ends of a range are its only contenders.
        ends_suffice = model.size_slope[j] == 0 or (model.monotone and len(model.intercept) == 1)
        if j not in space.listed and space.low[j] < space.high[j] and not ends_suffice:
            reach = spare / max(abs(float(goal.gap(model.slope[j]))), 1e-300)
            complete = bool(space.integer[j]) and min(reach, space.high[j] - space.low[j]) <= 256
            if complete:
                steps = np.arange(min(reach, space.high[j] - space.low[j]) // 1 + 1)
                values = np.concatenate([values, space.low[j] + steps, space.high[j] - steps])
        terms = model.terms_of(j, values)
        close = np.flatnonzero(goal.gap(terms) >= goal.gap(terms[0]) - spare)
        if not terms[close].any() and model.size_slope[j] == 0:
            return worst, True
        return values[close[np.sort(np.unique(values[close], return_index=True)[1])]], complete
