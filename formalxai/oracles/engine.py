"""Oracles that reason over a model, and the engine that each family has for that.

Their primitive is a region: can the prediction change inside this box? A region is a `Space` within the problem's
feature space, with no empty domain. Fixing a set of features leaves one kind of region; a rule is another.
"""

from abc import abstractmethod
from typing import Any, Generic, Self, cast

import numpy as np

from formalxai.data.boxes import Sides, sides_apart, with_side
from formalxai.data.domains import Space
from formalxai.oracles.base import Oracle, Population, Verdict
from formalxai.oracles.close_calls import CloseCall
from formalxai.oracles.halving import nearest_by_halving
from formalxai.oracles.problem import M, Problem
from formalxai.oracles.proof_log import Cut, ProofLog, RuledOut, ValueSet
from formalxai.oracles.query import Answer, Found, Query, Refuted, Search, Unknown, drive
from formalxai.oracles.requests import Gaps, Progress, Request
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline


class ModelOracle(Oracle, Generic[M]):
    """A subclass needs only `find_in`. It may override `find_point` and `refute` with quicker ways."""

    scope = "model"
    engine: "Engine[M]"  # the family's own, which serves counterfactuals and certificates whatever the back end

    def __init__(self, problem: Problem[M]) -> None:
        self.problem = problem
        self.prediction = problem.prediction
        self.near = problem.near
        self.population = Population(problem.data, None, problem.model.black_box)

    @abstractmethod
    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        """A point of the region that changes the prediction, by this oracle's own reasoning, or None if none does."""

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        """The same in the region that fixing some features leaves."""
        return self.find_in(self.problem.region(fixed), deadline)

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        point = self.find_point(fixed, deadline)
        return None if point is None else np.asarray(self.near.differences(point[None])[0])

    def decide(self, region: Space, deadline: Deadline) -> Verdict:
        """Whether the prediction can change in a region. A counterexample is replayed through the user's model."""
        return self._replayed(self.find_in(region, deadline))

    def witness(self, fixed: Array, deadline: Deadline) -> Verdict:
        return self._replayed(self.find_point(fixed, deadline))

    def check_unchanged(self) -> None:
        self.problem.model.check_unchanged()

    def model_problem(self) -> Problem[M]:
        return self.problem

    def _replayed(self, point: Array | None) -> Verdict:
        return Verdict() if point is None else Verdict(point, self.problem.check.replay(point))


class Engine(ModelOracle[M]):
    """A family's search. A subclass needs only `search`: every query is built on it, and keeps out of impossible boxes.

    It may override the other methods with quicker ways.
    """

    @abstractmethod
    def search(self, query: Query, deadline: Deadline, log: ProofLog | None) -> Search:
        """Yield the solutions of a query. It reports its work to the deadline, and may ignore impossible boxes.

        A query has a budget only if the family overrides `nearest`, and a log only if it has a plain form.
        """

    @property
    def engine(self) -> Self:  # type: ignore[override]
        return self

    def solve(self, query: Query, deadline: Deadline, log: ProofLog | None = None) -> Answer:
        """Where the point that is found is impossible, its box is cut out, and the rest is searched."""
        impossible, accepts = self.problem.impossible, query.budget.request.accepts if query.budget else None

        def check(call: CloseCall) -> Array | None:
            if not (is_possible := impossible.allows(call.points)).all():
                return np.asarray(call.points[is_possible.argmin()])
            return log.confirmed(call) if log else self.problem.check.confirmed(call, accepts)

        n_steps = len(log.steps) if log else 0
        answer = drive(self.search(query, deadline, log), check, deadline)
        if not isinstance(answer, Found) or (box := impossible.box_of(answer.point)) is None:
            return answer
        if log:
            del log.steps[n_steps:]
        return self._solve_outside(query, box, list(box), deadline, log)

    def _solve_outside(
        self, query: Query, box: Sides, features: list[int], deadline: Deadline, log: ProofLog | None
    ) -> Answer:
        """The query's box lies in an impossible one, but for these features. Cut it at each of them in turn."""
        if not features:
            if log:
                log.steps.append(RuledOut([each is box for each in self.problem.impossible.boxes].index(True)))
            return Refuted()
        j, answer = features[0], cast(Answer, Refuted())
        outside, inside = sides_apart(query.box, j, box[j])
        for count, side in enumerate(sides := outside + inside, 1):
            if log and count < len(sides):
                log.steps.append(Cut(ValueSet.of(j, side)))
            piece = query._replace(box=with_side(query.box, j, side))
            if count <= len(outside):
                own = self.solve(piece, deadline, log)
            else:
                own = self._solve_outside(piece, box, features[1:], deadline, log)
            if isinstance(own, Found):
                return own
            answer = own if isinstance(own, Unknown) else answer
        return answer

    def find_in(self, region: Space, deadline: Deadline) -> Array | None:
        answer: Answer = Refuted()
        for goal in self.problem.goals:
            if isinstance(own := self.solve(Query(region, (goal,)), deadline), Found):
                return own.point
            answer = own if isinstance(own, Unknown) else answer
        return answer.decided()

    def nearest(self, request: Request, progress: Progress, deadline: Deadline) -> None:
        """Fill in `progress` with ever cheaper points that meet a request, and with the bound that is proven."""
        nearest_by_halving(self.find_in, request, progress, deadline)

    def certificate_gaps(self, request: Request, space: Space, point: Array, total: float, deadline: Deadline) -> Gaps:
        """Ranges without an allowed value that a certificate must leave out of a space, so that nothing in it is
        cheaper than a total. Any that are lacking are added one at a time, where the proof fails for want of them."""
        return {}

    def plateaus(self, feature: int) -> tuple[Array, Array] | None:
        """Where the model is constant on stretches of a numeric feature: their first and their last values, sorted."""
        return None

    def comes_close(self, region: Space, deadline: Deadline) -> bool | None:
        """Whether a point of a region changes the prediction, or is too close to that for a certificate.

        False is a proof that none does, and None says nothing.
        """
        return None

    def horizon(self, feature: int, direction: int) -> float | None:
        """For a proven box that reaches the far end of a one-sided domain: the magnitude up to which it holds too."""
        return None


def on_model(oracle: Oracle) -> ModelOracle[Any] | None:
    """The oracle itself if it decides regions, and None if it has only a sample."""
    return None if oracle.model_problem() is None else cast(ModelOracle[Any], oracle)
