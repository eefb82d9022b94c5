"""The two kinds of evidence of which every claim is made: a proof over a box, and a witness."""

import math
from collections.abc import Iterable, Iterator
from functools import partial, reduce
from typing import Any, Protocol

import numpy as np

from formalxai import checker
from formalxai.certificates.statement import Statement
from formalxai.checker import Box, Event
from formalxai.data.domains import Space
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.engine import ModelOracle
from formalxai.oracles.knots import wanted_knots
from formalxai.oracles.proof_log import Bound, Cut, ProofLog, Switch, ValueSet
from formalxai.oracles.query import Budget, Query
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, UndecidedError
from formalxai.runtime.memo import Memo

_WHOLE_WEIGHT = 1e18  # more than the digits of a float, and within the checker's 64 bits
_LEAST_ROOM = 1e-300


class CounterexampleError(Exception):
    """A point is certain to refute the claim."""

    def __init__(self, point: Array) -> None:
        self.point = point


class Evidence:
    """The oracle says what is true, with the user's own model to ask. Its engine then writes the proof."""

    def __init__(self, oracle: ModelOracle[Any], statement: Statement, deadline: Deadline, may_widen: bool) -> None:
        self.oracle, self.statement, self.deadline = oracle, statement, deadline
        self._memo = Memo()
        for prediction in self._predictions(may_widen):
            self.prediction, self.kept = prediction, self.event(prediction)
            if statement.read.is_certain(self.kept, statement.read.space.instance):
                return
        raise CloseCallError

    def _predictions(self, may_widen: bool) -> Iterator[dict[str, Any]]:
        """The event that the prediction is similar. Where that only describes the instance, a wider one will do."""
        yield self.statement.similar_predictions()
        if may_widen and self.statement.read.model.classes is None:
            own = float(self.oracle.prediction)
            for size in (1e-9 * (1 + abs(own)), 1e-4 * (1 + abs(own)), np.inf):
                yield self.statement.between(own - size, own + size)

    def event(self, entry: dict[str, Any]) -> Event:
        return checker.read_event(entry, self.statement.read.rounding)

    def always(self, event: Event, region: Space, box: Box, budget: Budget | None = None) -> list[dict[str, Any]]:
        """Proofs that an event holds throughout a region, which the checker reads as `box`.

        A clear counterexample goes before a close call.
        """
        read, proofs, close_call = self.statement.read, [], None
        for outcome in event.outside:
            chosen = _gaps_against(event, outcome, read.model)
            log = ProofLog(read, [outcome[k] for k in chosen], partial(self._refutes, event, budget), self._memo)
            if budget is not None and budget.most < 0:
                log.steps.append(Bound(weights=[0] * len(chosen), prices=[1, 0]))
            else:
                try:
                    answer = self.oracle.engine.solve(Query(region, log.goals, budget), self.deadline, log)
                    if (point := answer.decided()) is not None:
                        raise CounterexampleError(point)
                except CloseCallError as error:
                    close_call = close_call or error
                    continue
            proofs.append({"gaps": chosen, "steps": list(written_steps(log, box, self.statement))})
        if close_call is not None:
            raise close_call
        self.statement.add_knots(wanted_knots(self._memo))
        return proofs

    def _refutes(self, event: Event, budget: Budget | None, point: Array) -> bool:
        """Whether a point is in the space and within the budget, and is certain to be outside the event."""
        read, problem = self.statement.read, self.oracle.problem
        if budget is not None:
            is_cheap = budget.request.cost.total(point) <= budget.most and budget.request.permits(point[None])[0]
            if not is_cheap:
                return False
        try:
            if not read.is_certain(event.negated(), read.space.read_point(self.statement.changes(point))):
                return False
        except checker.Rejected:  # it is outside the space
            return False
        # Nothing is called false on the word of the import alone.
        if problem.model.contradicts(point[None], problem.check.predict(point[None]))[0]:
            raise UndecidedError("The model's predict does not confirm a counterexample to the claim.")
        return True

    def require_sufficient(self, fixed: Array, otherwise: str) -> None:
        if not self.oracle.witness(fixed, self.deadline).holds:
            raise InputError(f"The claim is false: {otherwise}.")

    def proof(self, fixed: Array) -> list[dict[str, Any]]:
        """For features that the oracle has found sufficient."""
        return self.always(self.kept, self.oracle.problem.region(fixed), self._box(fixed))

    def witness(self, fixed: Array, otherwise: str) -> list[list[Any]]:
        """A point that keeps these features, and is certain to get another prediction."""
        if (point := self.oracle.find_point(fixed, self.deadline)) is None:
            raise InputError(f"The claim is false: {otherwise}.")
        changes, read = self.statement.changes(point), self.statement.read
        if read.is_certain(self.kept.negated(), read.space.read_point(changes)):
            return changes
        try:  # the oracle may stop at a point that only the library can decide, where a clearer one exists
            self.proof(fixed)
        except CounterexampleError as found:
            return self.statement.changes(found.point)
        raise CloseCallError

    def names(self, features: Array) -> str:
        return self.statement.read.space.names(positions(features))

    def where(self, point: Array) -> str:
        space = self.statement.read.space
        changed = space.read_point(self.statement.changes(point))
        return f"once the instance is changed so that {space.conditions(changed, space.instance)}"

    def _box(self, fixed: Array) -> Box:
        return self.statement.read.space.fixing(positions(fixed))


def positions(features: Array) -> list[int]:
    return list(np.flatnonzero(features).tolist())


def _gaps_against(event: Event, outcome: checker.Outcome, model: checker.Model) -> list[int]:
    """The gaps of an outcome that matter to an event. Of classes, it must lose to one of the event's."""
    every: Iterable[int] = range(len(outcome))
    if model.classes is None:
        return list(every)
    return [k for k in every if any(own[k].plus == own[k].minus for own in event.inside)]


class Sets(Protocol):
    """What gives a proof's sets of values their names."""

    read: checker.Problem

    def name_set(self, values: ValueSet) -> int: ...

    def values_of(self, values: ValueSet) -> checker.Values: ...


def written_steps(log: ProofLog, box: Box, statement: Sets) -> Iterator[int | dict[str, Any]]:
    """A log in the certificate's notation. The checker skips a part that is empty, so its steps are left out."""

    def within(part: Box | None, values: ValueSet, inside: bool = True) -> Box | None:
        j, feature, own = values.feature, statement.read.features[values.feature], statement.values_of(values)
        rest = part and checker.both(part[j], own if inside else feature.held(checker.others(own)), feature.whole)
        return [*part[:j], rest, *part[j + 1 :]] if part and rest else None

    waiting: list[Box | None] = [box]
    for step in log.steps:
        part = waiting.pop()
        if isinstance(step, Cut):
            waiting += within(part, step.values, inside=False), within(part, step.values)
        elif isinstance(step, Switch):
            waiting += part, part
        elif isinstance(step, Bound) and step.keep:
            # A feature that may have any value has only the instance's there, which no bound ever cuts off.
            keep = [values for values in step.keep if not statement.read.features[values.feature].is_any]
            waiting.append(reduce(within, keep, part))
            step, part = step._replace(keep=keep), part if keep else None
        if part is None:
            continue
        if isinstance(step, Bound):
            yield _written_bound(step, statement)
        elif isinstance(step, Switch):
            yield {"switch": step.neuron}
        else:
            yield statement.name_set(step.values) if isinstance(step, Cut) else {"impossible": step.box}


def _written_bound(step: Bound, statement: Sets) -> dict[str, Any]:
    """Only the sign of a bound counts, so all multipliers are scaled alike, until the weights are whole numbers."""
    scale = 1 / (max(step.weights, default=0) or 1)
    if any(0 < weight < max(step.weights) for weight in step.weights):
        scale *= _WHOLE_WEIGHT
    written: dict[str, Any] = {}
    if (weights := [round(weight * scale) for weight in step.weights]) != [1]:
        written["weights"] = weights
    if any(step.prices):
        written["prices"] = [price * scale for price in step.prices]
    if step.multipliers:
        # Rounding a multiplier moves the bound by no more than twice as far, so few digits do.
        digits = math.ceil(-math.log10(max(step.room * scale / len(step.multipliers), _LEAST_ROOM)))
        rounded = ((tree, values, round(amount * scale, digits)) for tree, values, amount in step.multipliers)
        written["tolls"] = [
            [tree, statement.name_set(values), amount] for tree, values, amount in rounded if amount > 0
        ]
    if step.slopes:
        written["slopes"] = list(map(list, step.slopes))
    if step.keep:
        written["keep"] = list(map(statement.name_set, step.keep))
    return written
