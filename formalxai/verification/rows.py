"""Which points are part of a violation.

Each point is first *swept*: the move's features take every value that is worth trying. Where those are not all that
tell, the family's engine then decides each point that is left.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from formalxai.data.boxes import Side, box_of, pieces_outside, side_of, with_each, with_side
from formalxai.data.domains import Space
from formalxai.models.decisions import NO_MARGIN, ClassDecision, Goal, Regression
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.family import family_of
from formalxai.oracles.query import Found, Query, Unknown, drive
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit
from formalxai.verification.question import Move, Question, Violation

_FIRST_ROWS, _CELLS_AT_ONCE = 128, 1 << 21
_MOST_SWEEPS = 64  # for each point. Beyond that the other features of a move take a random choice of their values
_COARSE = 256  # values of a first sweep
_WORK_FOR_A_POINT, _GROWTH = 20_000.0, 10  # microseconds


class Scan:
    """`partners` has the second point for each that `is_affected`, and `moves` the position of its move.

    Its methods go on from where a time limit has stopped them. A scan that `is_thorough` looks for each point's largest
    violation, and any other for just one.
    """

    def __init__(self, question: Question, points: Array, *, is_thorough: bool = False) -> None:
        self._is_thorough, self.n_swept = is_thorough, 0
        self.question, self.points, self.partners = question, points, points.copy()
        self.is_affected, self.moves = np.zeros(len(points), bool), np.zeros(len(points), int)
        self.nearness = np.full(len(points), -np.inf)  # of each point's partner, be it a violation or not
        self._is_open = np.ones((len(question.moves), len(points)), bool)
        self._turns = self._in_turn()

    @property
    def is_complete(self) -> bool:
        return not (self._is_open & (~self.is_affected | self._is_thorough)).any()

    def violation(self, row: int) -> Violation:
        return Violation(self.question.moves[self.moves[row]], self.points[row], self.partners[row])

    def nearest(self, k: int, count: int) -> tuple[Array, Array]:
        """The first and the second points of the pairs that are nearest to a violation by one move."""
        rows = np.flatnonzero((self.moves == k) & (self.nearness > -np.inf))
        rows = rows[np.argsort(-self.nearness[rows], kind="stable")[:count]]
        return self.points[rows], self.partners[rows]

    def sweep(self, deadline: Deadline, *, to_the_first: bool = False, most: float = math.inf) -> None:
        """Until the first violation if that is asked for, and until at least `most` points have been swept."""
        while not (to_the_first and self.is_affected.any()) and self.n_swept < most:
            deadline.check()
            if not next(self._turns, False):
                return

    def _in_turn(self) -> Iterator[bool]:
        """A few rows come first, and a few values before very many."""
        question, subject = self.question, self.question.first
        plans = [_plan(question, move) for move in question.moves]
        passes = [[(k, *plan) for k, plan in enumerate(plans)]]
        if coarse := [
            (k, j, own[:: len(own) // _COARSE], rest, False)
            for k, j, own, rest, _ in passes[0]
            if len(own) > 4 * _COARSE
        ]:
            passes.insert(0, coarse)
        width = (
            1
            if question.first.model and family_of(question.first.model).is_stepwise and subject.has_margins
            else len(subject.schema)
        )
        for sweeps in passes:
            most = 1 + _CELLS_AT_ONCE // (
                max(len(each[2]) for each in sweeps) * max(width, len(question.classes or ()), 16)
            )
            start, size = 0, min(_FIRST_ROWS, most)
            while start < len(self.points):
                some = np.arange(start, min(start + size, len(self.points)))
                own = question.measures(0, self.points[some])
                for k, feature, values, rest, is_whole in sweeps:
                    for others in rest:
                        if len(rows := some[~self.is_affected[some] | self._is_thorough]):
                            self._sweep(k, rows, own[rows - start], feature, values, others)
                            yield True
                    self._is_open[k, some] &= not is_whole
                self.n_swept = max(self.n_swept, int(some[-1]) + 1)
                yield True
                start, size = start + size, min(4 * size, most)

    def _sweep(
        self, k: int, rows: Array, one: Array, feature: int | None, values: Array, others: dict[int, float]
    ) -> None:
        """`one` has the measures of the rows themselves."""
        question, move, points = self.question, self.question.moves[k], self.points[rows]
        moved = points.copy()
        moved[:, list(others)] = list(others.values())
        other = question.measures(1, moved, feature, values)
        forbidden = move.forbidden(points[:, feature, None], values) if move.direction else np.zeros((1, 1))
        nearness = question.nearness(one, other, forbidden)
        if feature is not None and question.first.impossible:
            is_possible = question.first.impossible.allows(with_each(moved, feature, values))
            nearness[~is_possible.reshape(nearness.shape)] = -np.inf

        def partners(at: Array, which: Array) -> Array:
            found = moved[at]
            if feature is not None:
                found[:, feature] = values[which]
            return np.asarray(found)

        every, best = np.arange(len(rows)), nearness.argmax(axis=1)
        better = np.flatnonzero(nearness[every, best] > self.nearness[rows])
        self.nearness[rows[better]], self.moves[rows[better]] = nearness[better, best[better]], k
        self.partners[rows[better]] = partners(better, best[better])

        may = question.may_violate(one, other, nearness)
        at = np.flatnonzero(may.any(axis=1))
        which = np.where(may[at], nearness[at], -np.inf).argmax(axis=1)
        while len(at):  # the best partner of each point, and then all that are left: those are close calls
            is_real = question.violates(move, points[at], second := partners(at, which))
            found = rows[at[is_real]]
            self.is_affected[found], self.moves[found], self.partners[found] = True, k, second[is_real]
            may[at[is_real]] = may[at, which] = False
            at, which = np.nonzero(may)

    def settle(self, deadline: Deadline, *, to_the_first: bool = False) -> None:
        """Let the engine decide what the sweeps have left open. Hard points wait until the easy ones are done."""
        self.sweep(deadline)
        work, is_hard = _WORK_FOR_A_POINT, self._is_open & (self.question.first.model is not None)
        while len(waiting := np.argwhere(is_hard & ~self.is_affected)):
            for k, row in waiting.tolist():
                try:
                    partner = _partner(
                        self.question, self.question.moves[k], self.points[row], WorkLimit(deadline, work)
                    )
                except (OutOfWorkError, CloseCallError) as error:
                    is_hard[k, row] = isinstance(error, OutOfWorkError)
                    continue
                is_hard[k, row] = self._is_open[k, row] = False
                if partner is not None:
                    self.is_affected[row], self.moves[row], self.partners[row] = True, k, partner
                    if to_the_first:
                        return
            work *= _GROWTH


def _plan(question: Question, move: Move) -> tuple[int | None, Array, list[dict[int, float]], bool]:
    """The feature that is swept, its values, those that the others take in turn, and whether that leaves nothing out.

    A class's region is convex in a linear model, so a point that can leave it can at an end. It need not reach a
    certain other class there.
    """
    subject = question.first
    if not move.features:
        return None, np.zeros(1), [{}], True
    *others, feature = sorted(move.features, key=lambda j: len(subject.values(j)[0]))
    lists, needs_all = (
        [subject.values(j)[0].tolist() for j in others],
        move.direction and len(question.classes or ()) > 2,
    )
    is_whole = all(subject.values(j)[1] if needs_all else subject.tells(j) for j in move.features)
    if math.prod(map(len, lists)) <= _MOST_SWEEPS:
        rest = list(itertools.product(*lists))
    else:
        rng, is_whole = np.random.default_rng(0), False
        rest = list(zip(*(rng.permutation(np.resize(own, _MOST_SWEEPS)).tolist() for own in lists), strict=True))
    return feature, subject.values(feature)[0], [dict(zip(others, own, strict=True)) for own in rest], is_whole


def _partner(question: Question, move: Move, point: Array, deadline: Deadline) -> Array | None:
    """A second point that makes a violation with this one, or None if it is proven that there is none."""
    subject = question.first
    problem, doubt = subject.problem(point), None
    engine = family_of(problem.model).engine(problem)

    def confirmed(call: CloseCall) -> Array | None:
        is_real = question.violates(move, np.tile(point, (len(call.points), 1)), call.points)
        return call.points[is_real.argmax()] if is_real.any() else None

    for region, forbidden in _regions(question, move, point):
        for goals in _routes(question, point, problem.prediction, forbidden):
            answer = drive(engine.search(Query(region, goals), deadline, None), confirmed, deadline)
            if isinstance(answer, Found) and confirmed(CloseCall(answer.point[None])) is not None:
                return answer.point
            if isinstance(answer, Found | Unknown):
                doubt = answer.why if isinstance(answer, Unknown) else doubt or CloseCallError()
    if doubt is not None:
        raise doubt
    return None


def _regions(question: Question, move: Move, point: Array) -> Iterator[tuple[Space, int]]:
    """The possible points that a move reaches, with the way in which the output must not change there."""
    space, region = question.first.space, box_of(point, question.first.space)
    for j in move.features:
        region = with_side(region, j, side_of(space, j))
    parts = [(region, 0)]
    if move.direction:
        (j,) = move.features
        sides = {way: beyond(move, space, point[j], way) for way in (-1, 1)}
        parts = [
            (with_side(region, j, side), -move.direction * way) for way, side in sides.items() if not side.only_missing
        ]
    for part, forbidden in parts:
        pieces = [part]
        for box in question.first.impossible.boxes:
            pieces = [piece for whole in pieces for piece in pieces_outside(whole, box)]
        yield from ((piece, forbidden) for piece in pieces)


def beyond(move: Move, space: Space, value: float, way: int) -> Side:
    """The values of an ordered move's feature that are above one value (`way` 1), or below it."""
    (j,) = move.features
    side = side_of(space, j)._replace(missing=False)
    if side.values is not None:
        return side._replace(values=side.values[way * (move.rank(side.values) - move.rank(np.array(value))) > 0])
    if np.isnan(value):
        return Side(np.inf, -np.inf, False)
    ends = (np.nextafter(value, np.inf), side.high) if way > 0 else (side.low, np.nextafter(value, -np.inf))
    low, high = space.inward(np.array([j]), *np.array(ends)[:, None])
    return side._replace(low=float(low[0]), high=float(high[0]))


def _routes(question: Question, point: Array, prediction: object, forbidden: int) -> Iterator[tuple[Goal, ...]]:
    """Goals that a second point must all meet, for each way in which it can make a violation."""
    model, slack = question.first.model, question.first.slack
    assert model is not None
    decision, signs = model.decision, [forbidden] if forbidden else [1, -1]
    if not question.is_number:
        assert isinstance(decision, ClassDecision) and question.classes is not None
        own, count = question.classes.index(prediction), len(question.classes)
        for rival in (k for k in range(count) if np.sign(k - own) in signs):
            losers = [own, *(k for k in range(count) if forbidden and k not in (own, rival))]
            yield tuple(decision.goal_of(rival, k, getattr(model, "goal_slack", slack)) for k in losers)
        return
    allowed = question.tolerance + question.rounding
    for sign, k in itertools.product(signs, range(len(question.columns))):
        if question.additive is not None:
            margin, factor = question.additive[0][k]
            level = sign * model.margins(point[None])[0, margin] + allowed / factor
        else:
            assert isinstance(decision, Regression)
            ends = decision.margins_of(question.outputs(0, point[None])[0] + sign * allowed, model.unit)
            margin, level = 0, float(sign * ends[sign < 0][0])
        if level < np.inf:
            plus, minus = (margin, NO_MARGIN)[::sign]
            yield (Goal(plus, minus, level - slack, level + 2 * slack),)
