"""How far each change of a counterfactual may go: a proven box around its point, in which all else is held.

Each change is inflated away from the row's own value (`rules/inflation.py`), in the order of the columns.
"""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formalxai.data.boxes import Side, box_of, pinned, side_of, sides_apart, with_side
from formalxai.data.decimals import exactly, grouped, readable, shortest_between, with_commas
from formalxai.data.domains import LARGEST, Space
from formalxai.data.schema import Schema
from formalxai.data.similarity import Bins, Operator, interval
from formalxai.explanations.probability import sure_route
from formalxai.explanations.rules.conditions import Condition, condition_of, shortened
from formalxai.explanations.rules.coverage import past_far_ends
from formalxai.explanations.rules.proven import ProvenBox
from formalxai.models.decisions import Goal
from formalxai.oracles.close_calls import CloseCall
from formalxai.oracles.engine import Engine
from formalxai.oracles.family import family_of
from formalxai.oracles.problem import Problem
from formalxai.oracles.query import Query, Refuted, drive
from formalxai.oracles.targets import Target
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, WorkLimit
from formalxai.runtime.errors import UndecidedError

_WORK_FOR_A_FEATURE, _WORK_FOR_ALL = 500_000, 3_000_000  # microseconds
_DIGITS_LESS = 4  # than a rule's bounds have
_SHARE_GIVEN_UP = 0.002  # of a tolerance
_SHARE_BEYOND = 0.0001  # of a change, by which its print may go further to save digits
_MOST_OTHERS = 3  # categories that are named beside the chosen one


class Leeway(NamedTuple):
    domain: Condition
    words: str  # what the feature changes to


def only_the_point(schema: Schema, space: Space, point: Array, changed: Array) -> dict[str, Leeway]:
    box, features = box_of(point, space), np.flatnonzero(changed).tolist()
    return {schema.names[j]: Leeway(_domain(schema, j, box), value_in_words(schema, j, point[j])) for j in features}


def leeways(
    problem: Problem[Any], region: Space, target: Target | None, point: Array, prediction: Any, changed: Array
) -> dict[str, Leeway]:
    """By name, for each change. `region` is what is open to the row, before it has far ends."""
    engine = engine_at(problem, target, point, prediction, _beyond(problem, region, point, changed))
    proven, effort = _AdviceBox(engine, target), WorkLimit(Deadline(), _WORK_FOR_ALL)
    schema, features = problem.schema, np.flatnonzero(changed).tolist()
    for j in features:
        proven.deadline = WorkLimit(effort, _WORK_FOR_A_FEATURE)
        with suppress(UndecidedError):
            proven.widen(j)
    box = proven.box if target and target.probability else past_far_ends(engine, proven.box)[0]
    return {
        schema.names[j]: Leeway(_domain(schema, j, box), _words(engine, j, side_of(box, j), problem)) for j in features
    }


def engine_at(problem: Problem[Any], target: Target | None, point: Array, prediction: Any, space: Space) -> Engine[Any]:
    """The oracle of a counterfactual's point, to which all predictions are the same that are as good as its own."""
    moved = problem.at(point, space, _as_good(problem, target, prediction))
    return family_of(moved.model).engine(moved).for_query()


def value_in_words(schema: Schema, j: int, code: float) -> str:
    return schema.show(j, code) if j in schema.categorical else with_commas(schema.show(j, code))


def outcome_in_words(problem: Problem[Any], target: Target | None, prediction: Any) -> str:
    """What the prediction changes to anywhere in the ranges. A tolerance's end is rounded to promise less."""
    nearest, operator = readable(prediction, problem.prediction), _as_good(problem, target, prediction)
    if not isinstance(operator, Bins):
        return nearest
    low, high = interval(operator, float(prediction))
    if target is None:
        edge = low if math.isfinite(low) else high
        low = high = shortest_between(edge, edge + _SHARE_GIVEN_UP * (float(problem.prediction) - edge))
        words = f"{'at least' if prediction > problem.prediction else 'at most'} {grouped(low)}"
    elif math.isfinite(low) and math.isfinite(high):
        words = f"between {grouped(low)} and {grouped(high)}"
    else:
        words = f"at least {grouped(low)}" if math.isfinite(low) else f"at most {grouped(high)}"
    return f"{words} ({nearest} at the nearest point)"


def _as_good(problem: Problem[Any], target: Target | None, prediction: Any) -> Operator:
    """Its class, or all of the target's range, or else all that are beyond the tolerance on the same side."""
    operator = problem.similarity.prediction
    if problem.model.black_box.classes is not None or isinstance(prediction, str):
        return None
    if callable(operator) if target is None else target.labels:
        return 0
    if target is not None:
        edges = [target.low, math.nextafter(target.high, math.inf)]
    else:
        least, most = interval(operator, float(problem.prediction))
        edges = [least, math.nextafter(most, math.inf)]
    return Bins(list(filter(math.isfinite, edges)) or [-LARGEST])


def _beyond(problem: Problem[Any], region: Space, point: Array, changed: Array) -> Space:
    """The values that go at least as far from the row as the point's. Whole numbers stay whole."""
    is_whole = problem.is_whole() & ~region.declared & (point == np.floor(point)) & ~problem.schema.mask(region.listed)
    space = pinned(replace(region, integer=region.integer | is_whole), ~changed | np.isnan(point), point)
    for j in np.flatnonzero(changed & ~np.isnan(point)).tolist():
        side, own = side_of(space, j)._replace(missing=False), problem.instance[j]
        low, high = point[j] if point[j] > own else -np.inf, point[j] if point[j] < own else np.inf
        if side.values is None:
            side = side._replace(low=max(side.low, low), high=min(side.high, high))
        else:
            is_further = (low <= side.values) & (side.values <= high)
            side = side._replace(
                values=side.values[side.values != own if j in problem.schema.categorical else is_further]
            )
        space = with_side(space, j, side)
    low, high = space.inward(slice(None), space.low, space.high)
    return replace(space, low=low, high=high)


class _AdviceBox(ProvenBox):
    """It keeps the probability too, and holds no impossible point."""

    def __init__(self, engine: Engine[Any], target: Target | None) -> None:
        super().__init__(engine, Deadline())
        self._target, self._falls, self._can_ask = target, list[Goal](), False
        if target is not None and target.probability is not None:
            route, is_needed = sure_route(engine.problem, target.probability)
            self._falls = [Goal(goal.minus, goal.plus, -goal.high, -goal.low) for goal in route]
            # A close call stands for all with the same gap, so the model is asked only where that gap decides alone.
            self._can_ask = is_needed and self.plateaus(0) is not None

    def digits(self, feature: int) -> int:
        return super().digits(feature) - _DIGITS_LESS

    def accepts(self, wider: Space, added: Space) -> bool:
        for box in self.oracle.problem.impossible.boxes:
            if all(sides_apart(added, j, side)[1] for j, side in box.items()):
                return False
        searches = (self.oracle.engine.search(Query(added, (goal,)), self.deadline, None) for goal in self._falls)
        is_sure = all(isinstance(drive(own, self._falls_short, self.deadline), Refuted) for own in searches)
        return is_sure and super().accepts(wider, added)

    def _falls_short(self, call: CloseCall) -> Array | None:
        problem, target = self.oracle.problem, self._target
        is_fine = (
            self._can_ask and target and target.is_reached(problem.model.black_box, call.points, problem.schema).all()
        )
        return None if is_fine else np.asarray(call.points[0])


def _domain(schema: Schema, j: int, box: Space) -> Condition:
    return condition_of(schema.typed(j), side_of(box, j), side_of(box, j), is_integer=bool(box.integer[j]))


def _with_fewer_digits(text: str, chosen: float, own: float, side: Side) -> str:
    """A number that uses all its digits gives way to a shorter one of the proven range, a little further on."""
    if not re.fullmatch(r"-?[\d,]*\.\d{7,}", text):
        return text
    further = np.clip(chosen + _SHARE_BEYOND * (chosen - own), (side.low + chosen) / 2, (side.high + chosen) / 2)
    return with_commas(exactly(shortest_between(chosen, float(further))))


def _words(engine: Engine[Any], j: int, side: Side, of_row: Problem[Any]) -> str:
    """It says "at least" only where the proof reaches the end of the feature's range, and not that of a radius."""
    problem, own = engine.problem, of_row.instance[j]
    schema, whole, chosen = problem.schema, side_of(problem.open_space, j), problem.instance[j]
    first = value_in_words(schema, j, chosen)
    if side.values is not None:
        others = [value_in_words(schema, j, code) for code in side.values.tolist() if code != chosen]
        more = f", and {len(others) - _MOST_OTHERS} more" * (len(others) > _MOST_OTHERS)
        return f"{first} (or {', '.join(others[:_MOST_OTHERS])}{more})" if others else first
    if not side.low < side.high:
        return first
    if j not in schema.categorical and not (np.isnan(own) or problem.free.integer[j]):
        first = _with_fewer_digits(first, chosen, own, side)
    if side.contains(whole) and not np.isnan(own) and of_row.radius is None:
        return f"at least {first}" if chosen > own else f"at most {first}"
    low, high = shortened(engine, j, side, is_integer=bool(problem.free.integer[j]))
    start, end = (
        first if old == chosen else with_commas(exactly(new)) for old, new in ((side.low, low), (side.high, high))
    )
    if start == end or not low < high:
        return first
    return f"{first} (or anything from {start} to {end})" if np.isnan(own) else f"between {start} and {end}"
