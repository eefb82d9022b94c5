"""The engine of additive models. As in a linear model, each feature takes its worst value on its own:

    max gap = intercept + Σ_j max term_j(x_j),

so sufficiency is the same weighted voting game. A bend is monotone and a parabola turns once, so the worst value lies
at an end of a range or next to a vertex.

The rounding of a term is part of its weight here, since a Gaussian's terms can be huge at values that never matter.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from formalxai.additive.cells import FeatureCells, cells_of, first_best
from formalxai.additive.model import AdditiveModel, CellGaps
from formalxai.additive.nearest import nearest_in_additive, search_by_cells
from formalxai.data.domains import Space
from formalxai.linear.engine import (
    MOST_CLOSE_CALLS,
    TOO_MANY_CLOSE_CALLS,
    ImpossibleBoxesEngine,
    LinearEngine,
    WorstCase,
)
from formalxai.linear.voting import VotingGame, VotingPivots, lower_by_weights
from formalxai.models.decisions import Goal
from formalxai.models.rounding import slack_of_terms
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.knots import wanted_knots
from formalxai.oracles.pivots import PivotFinder
from formalxai.oracles.problem import Problem
from formalxai.oracles.proof_log import Bound, ProofLog
from formalxai.oracles.query import Budget, Found, Query, Search, Unknown
from formalxai.oracles.requests import Progress, Request, request_without_cost
from formalxai.oracles.targets import Route, routes_to
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline

_MOST_CONTENDERS, _PARTS = 2_000, 8  # cells, and how many one is divided into


class AdditiveEngine(LinearEngine):
    """Its weights are upper bounds. Those of the `sure_game` are what the worst values add, however they round."""

    problem: Problem[AdditiveModel]

    def __init__(self, problem: Problem[AdditiveModel]) -> None:
        model = problem.model
        self._slack = model.slack_besides_share(problem.free, problem.schema)
        tight = {goal[:2]: goal for goal in model.goals(problem.prediction, problem.similarity.prediction, self._slack)}
        self._tight = {goal: tight[goal[:2]] for goal in problem.goals}  # without the share, which is in the terms
        self._turns = model.turns(problem.goals)
        super().__init__(problem)

        self.weights[:] = self.weights.clip(0)
        low, high = self._tight_ends = np.reshape([goal[2:4] for goal in self._tight.values()], (-1, 2)).T
        sizes = np.abs(self._fixed.terms).sum(axis=1) + self.weights.sum(axis=1)
        of_sums = slack_of_terms(self.n_features, 1.0, 0.0) * sizes if model.is_gaussian else 0.0  # the game's own
        self.low[:], self.high[:] = low - of_sums, high + of_sums
        free, fixed = (self._sure_at(worst.values, problem.goals) for worst in (self._free, self._fixed))
        weights, gaps = np.ascontiguousarray((free - fixed).clip(0)), fixed.sum(axis=1) + self._intercepts
        self.sure_game = VotingGame(weights, gaps, self.high.copy(), self.high.copy())

    def pivot_finder(self, deadline: Deadline) -> PivotFinder:
        hoped = self.game._replace(high=np.full(len(self.high), np.inf))

        def lower(orders: Array, n_free: Array, is_close: Array) -> None:
            for game in (self.sure_game, hoped):
                lower_by_weights(game, orders, n_free, is_close)

        return VotingPivots(self, lower, self.weights.size / 100)

    def _shortfall_of(self, worst: WorstCase) -> Array:
        return np.asarray((worst.terms - self._sure_at(worst.values, self.problem.goals)).clip(0))

    def _close_calls_of(self, worst: WorstCase) -> tuple[Array, Array]:
        low, high = self._tight_ends
        return low, high + self._shortfall_of(worst).sum(axis=1)

    def _sure_at(self, points: Array, goals: Sequence[Goal]) -> Array:
        """By goal and feature, the least that the value in that goal's point adds."""
        values, features = points.T.ravel(), np.repeat(np.arange(self.n_features), len(goals))
        sure = self.problem.model.gaps_in(goals, features, values, values).sure[0]
        return np.asarray(sure.reshape(self.n_features, len(goals), len(goals)).diagonal(axis1=1, axis2=2).T)

    def candidates(self) -> Array:
        return np.asarray(super().candidates() | self.problem.model.has_parabola)

    def search(self, query: Query, deadline: Deadline, log: ProofLog | None) -> Search:
        if log is None and query.budget is None and len(query.goals) == 1:
            yield from self._solutions(query.box, query.goals, self._worst_case(query.box, query.goals))
            return
        goals = self._checkers_goals(log, self._slack) if log else self._tightened(query.goals)
        if log is None or query.budget is not None or len(goals) > 1:
            budget = query.budget or Budget(request_without_cost(self.problem, query.box), 0.0)
            yield from search_by_cells(budget, goals, query.box, deadline, log)
            return
        cells, gaps = self._cells(query.box, goals, by_knots=True)
        most = np.maximum.reduceat(gaps.most[:, 0], cells.starts(self.n_features)[:-1]).sum()
        if most + goals[0].gap(self.problem.model.intercept) < goals[0].low:
            cells.add_ends_to(wanted_knots(log.memo), self.problem.model.bends)
            log.steps.append(Bound())
        else:
            yield CloseCall(self._worst_case(query.box, goals).values)

    def nearest(self, request: Request, progress: Progress, deadline: Deadline) -> None:
        slack = request.problem.model.slack_besides_share(request.problem.free, request.problem.schema)
        routes = list(map(self._tightened, routes_to(request.problem, request.target, slack)))
        nearest_in_additive(request, routes, progress, deadline)

    def horizon(self, feature: int, direction: int) -> float | None:
        """A curve may turn beyond its far end, so a rule ends there."""
        return None

    def _tightened(self, goals: Sequence[Goal]) -> Route:
        return tuple(self._tight.get(goal, goal) for goal in goals)

    def _cells(self, region: Space, goals: Sequence[Goal], *, by_knots: bool = False) -> tuple[FeatureCells, CellGaps]:
        """No gap turns within one of these."""
        cells = cells_of(self.problem, region, region.inward)
        if self.problem.model.has_parabola.any():
            cells = cells.cut(self._turns[cells.feature], region.inward)
        return cells, self.problem.model.gaps_in(goals, cells.feature, *cells.ends, by_knots=by_knots)

    def _worst_case(self, region: Space, goals: Sequence[Goal]) -> WorstCase:
        cells, gaps = self._cells(region, goals)
        starts, values, features = cells.starts(self.n_features), cells.ends.T.ravel(), cells.feature.repeat(2)
        own = self.problem.instance[features]
        order = np.lexsort(((values != own) & ~(np.isnan(values) & np.isnan(own)), features))  # the instance wins ties
        worst = [values[order[first_best(sure.ravel()[order], features, 2 * starts)]] for sure in gaps.sure.T]
        terms = np.ascontiguousarray(np.maximum.reduceat(gaps.most, starts[:-1]).T)
        return WorstCase(np.reshape(worst, terms.shape), terms)

    def _solutions(self, region: Space, goals: Sequence[Goal], worst: WorstCase) -> Search:
        goals = self._tightened(goals)
        intercepts = np.array([goal.gap(self.problem.model.intercept) for goal in goals])
        surpluses = worst.terms.sum(axis=1) + intercepts - [goal.low for goal in goals]
        if (surpluses < 0).all():
            return
        leads = self._sure_at(worst.values, goals).sum(axis=1) + intercepts - [goal.high for goal in goals]
        if (leads >= 0).any():
            yield Found(worst.values[leads.argmax()])
        for g in np.flatnonzero(surpluses >= 0).tolist():
            yield CloseCall(worst.values[g][None])
            yield from self._contending_points(region, goals[g], intercepts[g])

    def _contending_points(self, region: Space, goal: Goal, intercept: float) -> Search:
        """Every point that may meet a goal. Cells are dropped and divided until the model takes each for one value."""
        cells, gaps = self._cells(region, [goal])
        while True:
            best = np.maximum.reduceat(gaps.most[:, 0], cells.starts(self.n_features)[:-1])
            if (surplus := best.sum() + intercept - goal.low) < 0:
                return
            least = best[cells.feature] - surplus
            is_close = gaps.most[:, 0] >= least
            flat, wide = cells.take(is_close & gaps.is_flat), cells.take(is_close & ~gaps.is_flat)
            is_stretch = (gaps.hoped[..., 0] >= least).all(axis=0) & ~gaps.is_flat & ~region.integer[cells.feature]
            if is_stretch.any() or not 0 < len(wide.low) <= _MOST_CONTENDERS:  # real numbers cannot be listed
                break
            yield None
            cells, _ = flat.joined(wide.divided(region.inward, np.full(len(wide.low), _PARTS)))
            gaps = self.problem.model.gaps_in([goal], cells.feature, *cells.ends)
        choices, bends = (
            [],
            {j: bend for j, bend in self.problem.model.bends.items() if j not in self.problem.model.stairs},
        )
        for j, values in enumerate(np.split(flat.ends[0], flat.starts(self.n_features)[1:-1])):
            if j in bends:  # one value stands for a whole plateau
                values = values[np.unique(bends[j].at(values), return_index=True)[1]]
            choices.append(values)
        if len(wide.low) or math.prod(map(len, choices)) > MOST_CLOSE_CALLS:
            yield Unknown(CloseCallError(TOO_MANY_CLOSE_CALLS))
        else:
            yield CloseCall(np.array(list(itertools.product(*choices))))


class AdditiveEngineWithBoxes(ImpossibleBoxesEngine, AdditiveEngine):
    """Its kernels have one term for each part of a domain. So what the parts may fall short of that raises `high`."""

    def __init__(self, problem: Problem[AdditiveModel]) -> None:
        super().__init__(problem)
        shortfalls = np.zeros_like(self.weights)
        for space in (problem.free, problem.fixed):
            for _, region in self._regions_of_parts(space):
                shortfalls = np.maximum(shortfalls, self._shortfall_of(self._worst_case(region, problem.goals)))
        self.high += shortfalls.sum(axis=1)
