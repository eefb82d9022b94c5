"""The engine of a family that splits inputs. The family brings a kernel that bounds a box; the rest is here."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from formalxai.data.domains import Space
from formalxai.models.affine import AffineModel
from formalxai.models.decisions import Goal
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.engine import Engine
from formalxai.oracles.problem import Problem
from formalxai.oracles.proof_log import ProofLog
from formalxai.oracles.query import Found, Query, Search, Unknown
from formalxai.oracles.requests import Progress, Request
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.splitting.bent_numbers import BentNumbers
from formalxai.splitting.boxes import CERTAIN, EMPTY, FULL, HOME, PAUSED, Boxes, begin, with_more_room
from formalxai.splitting.nearest import BudgetBisection
from formalxai.splitting.pieces import Constants, CutBox, SumTables, cut_into_pieces, sum_tables

A = TypeVar("A", bound=AffineModel)

_SLICE = 2_000.0  # microseconds between looks at the deadline
_SETTING_UP, _ASKING = 300, 500  # microseconds, for the pieces of a box and for a close call
_MOST_CLOSE_CALLS, _MOST_AFTER_DOUBT = 65_536, 20
_ON_THE_BOUNDARY = (
    "The worst case lies on the model's decision boundary, where its rounding or a tie decides, and too many points "
    "are that close to try them all. Declare domains of whole numbers, or move a bound."
)
_CONSTANTS: WeakKeyDictionary[AffineModel, Constants] = WeakKeyDictionary()


class Splitter(ABC):
    """A family's search through the boxes of some pieces, for a point that meets all of some goals."""

    boxes: Boxes
    first_notes: Array

    def __init__(self, sums: SumTables, cut: CutBox) -> None:
        self.sums, self.cut = sums, cut

    @abstractmethod
    def run(self, microseconds: float) -> int:
        """Call the kernel, which works for about so long, and on one box at least."""

    @abstractmethod
    def bring_home(self, order: Array) -> None:
        """Put each of these features of a certain candidate at its home, if it is still certain then."""

    @abstractmethod
    def give_up_proving(self) -> None:
        """From now on, pass over the boxes that have nothing better than close calls."""

    def begin(self, is_second: Array) -> None:
        begin(self.sums, self.cut.pieces, self.boxes, is_second, self.first_notes)

    def advance(self, deadline: Deadline) -> int:
        status = self.run(min(_SLICE, deadline.work_left))
        deadline.spend(self.boxes.work[0])
        if status == FULL:
            self.boxes = with_more_room(self.boxes)
        return PAUSED if status == FULL else status

    def finish(self, deadline: Deadline) -> int:
        """Advance until there is a candidate, or no box."""
        while (status := self.advance(deadline)) == PAUSED:
            deadline.check()
        return status

    def is_finite(self) -> bool:
        """Whether the box in hand has no range of real numbers."""
        return not ((self.boxes.low < self.boxes.high) & (self.cut.pieces.size[self.cut.feature] == 0)).any()


class SplittingEngine(Engine[A]):
    has_hard_sets = True

    def __init__(self, problem: Problem[A]) -> None:
        super().__init__(problem)
        if (constants := _CONSTANTS.get(problem.model)) is None:
            constants = _CONSTANTS[problem.model] = Constants.of(problem.model)
        self._constants, self.sums = constants, sum_tables(problem.model, constants, problem.instance)
        self._free_and_fixed = cut_into_pieces(problem, constants, [problem.free, problem.fixed], None, {})
        self._bent = BentNumbers(problem)
        self._knots = WeakKeyDictionary[Request, dict[int, Array]]()  # the queries of a request share them
        self._idle: list[list[Splitter]] = []  # scratch space for `refute`, which a thread takes out and puts back

    @abstractmethod
    def splitter(self, cut: CutBox, goals: Sequence[Goal], log: ProofLog | None) -> Splitter: ...

    def splitters_of_a_change(self, cut: CutBox, *, wary: bool = False) -> list[Splitter]:
        """Searches that together find every change of the prediction. `wary` ones leave room for the checker."""
        return [self.splitter(cut, (goal,), None) for goal in self.problem.goals]

    @abstractmethod
    def judged(self, point: Array, goals: Sequence[Goal]) -> Found | CloseCall | None:
        """As `query.judged`."""

    def is_clear(self, point: Array, goals: Sequence[Goal]) -> bool:
        """Whether a point meets some goals with room to spare."""
        return isinstance(self.judged(point, goals), Found)

    def doubt_about(self, points: Array) -> CloseCallError | None:
        """Why one answer of `predict` does not settle some close calls, if it does not."""
        return None

    def candidates(self) -> Array:
        ruled = [feature for box in self.problem.impossible.boxes for feature in box]
        return np.asarray(~self.near.schema.mask(self.problem.model.unread) | self.near.schema.mask(ruled))

    def nearest(self, request: Request, progress: Progress, deadline: Deadline) -> None:
        BudgetBisection(self, self.is_clear, request, progress, deadline).run()

    def comes_close(self, region: Space, deadline: Deadline) -> bool | None:
        deadline.spend(_SETTING_UP)
        if (cut := cut_into_pieces(self.problem, self._constants, [region], None, {})).is_empty:
            return False
        for splitter in self.splitters_of_a_change(cut, wary=True):
            splitter.begin(np.zeros(self.n_features, bool))
            if splitter.finish(deadline) != EMPTY:
                return bool(self.problem.impossible.allows(self._point(splitter)[None])[0]) or None
        return False

    def search(self, query: Query, deadline: Deadline, log: ProofLog | None) -> Search:
        knots = {} if query.budget is None else self._knots.setdefault(query.budget.request, {})
        n_steps, is_done = len(log.steps) if log else 0, False
        while not is_done:
            deadline.spend(_SETTING_UP)
            if log:
                del log.steps[n_steps:]
            if (cut := cut_into_pieces(self.problem, self._constants, [query.box], query.budget, knots)).is_empty:
                return
            is_done = yield from self._solutions(self.splitter(cut, query.goals, log), query, knots, deadline, log)

    def _solutions(
        self, splitter: Splitter, query: Query, knots: dict[int, Array], deadline: Deadline, log: ProofLog | None
    ) -> Generator[Found | CloseCall | Unknown | None, None, bool]:
        """Return False where cells of bent numbers have got more `knots`, so that the search must begin again."""
        splitter.begin(np.zeros(self.n_features, bool))
        asked, waiting, n_left, is_proving = set[bytes](), list[Array](), _MOST_CLOSE_CALLS, True
        while (status := splitter.advance(deadline)) != EMPTY:
            if status == PAUSED:
                yield None
                continue
            point, spot = self._point(splitter), splitter.boxes.candidate
            if self._bent.is_in_a_cell(splitter.cut, spot):
                deadline.spend(_ASKING)
                yield self._real_one(point, query, log)
                if query.budget is not None:
                    yield self._real_one(self._bent.at_near_ends(splitter.cut, spot, point), query, log)
                if self._bent.refine(splitter.cut, spot, point, knots, deadline):
                    yield self._real_one(point, query, log)
                    return False
            elif status == CERTAIN:
                yield Found(point)
                continue
            waiting += [] if point.tobytes() in asked else [point]
            asked.add(point.tobytes())
            # Among real numbers, a close call has neighbours without end. Only a clear point can settle the query.
            is_hopeless = (n_left := n_left - 1) < 0 or log is not None
            is_in_doubt = is_hopeless or (is_proving and not splitter.is_finite())
            if is_in_doubt or 2 * len(waiting) > len(asked):  # a call of `predict` costs more than its rows do
                yield from self._close_calls(waiting, deadline)
            if is_in_doubt:
                yield Unknown(CloseCallError(_ON_THE_BOUNDARY))
                if is_hopeless:
                    break
                splitter.give_up_proving()
                n_left, is_proving = _MOST_AFTER_DOUBT, False
        yield from self._close_calls(waiting, deadline)
        return True

    def _close_calls(self, waiting: list[Array], deadline: Deadline) -> Search:
        if waiting:
            points, waiting[:] = np.array(waiting), []
            deadline.spend(_ASKING + len(points) * len(self.sums.at_home) / 200)
            yield CloseCall(points)
            if (doubt := self.doubt_about(points)) is not None:
                yield Unknown(doubt)

    def _real_one(self, point: Array, query: Query, log: ProofLog | None) -> Found | CloseCall | None:
        """A point whose bent numbers stand for those of a candidate, if it is a solution for certain."""
        if query.budget is not None and query.budget.request.cost.total(point) > query.budget.most:
            return None
        if log is not None:
            return CloseCall(point[None]) if log.refutes(point) else None
        return found if isinstance(found := self.judged(point, query.goals), Found) else None

    def _point(self, splitter: Splitter) -> Array:
        """The candidate, in the user's own values."""
        spot, cut, point = splitter.boxes.candidate, splitter.cut, self.problem.instance.copy()
        moved = np.flatnonzero(spot.piece != HOME)
        first, last = cut.first[spot.piece[moved]], cut.last[spot.piece[moved]]
        point[moved] = np.where(first < last, spot.number[moved], first)
        self._bent.unbend(cut, spot, point)
        return np.asarray(point)

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        """The kernels alone settle nearly every set. Close calls and impossible points take the usual way."""
        try:
            splitters = self._idle.pop()
        except IndexError:
            splitters = self.splitters_of_a_change(self._free_and_fixed)
        try:
            for splitter in splitters:
                splitter.begin(fixed)
                if (status := splitter.finish(deadline)) == EMPTY:
                    continue
                if status == CERTAIN and (differs := self._brought_home(splitter, fixed, order)) is not None:
                    return differs
                return super().refute(fixed, deadline)
            return None
        finally:
            self._idle.append(splitters)

    def _brought_home(self, splitter: Splitter, fixed: Array, order: Array | None) -> Array | None:
        """The free features that a candidate needs, unless it is no real point of the feature space."""
        problem, spot = self.problem, splitter.boxes.candidate
        order = np.arange(len(fixed)) if order is None else order
        as_found = spot.piece.copy()
        splitter.bring_home(order[~fixed[order]])
        for pieces in (spot.piece.copy(), as_found):
            spot.piece[:] = pieces
            if not (problem.impossible or problem.model.bends) or self._is_counterexample(self._point(splitter)):
                return np.asarray((pieces != HOME) & ~fixed)
        return None

    def _is_counterexample(self, point: Array) -> bool:
        is_possible = self.problem.impossible.allows(point[None])[0]
        return is_possible and any(isinstance(self.judged(point, (goal,)), Found) for goal in self.problem.goals)

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the scratch arrays would no longer be views of each other."""
        return vars(self) | {"_idle": [], "_knots": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _knots=WeakKeyDictionary())
