"""The verdict on a property, and the largest change: real rows first, then local search, and then a proof."""

import math
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from formalxai.data.boxes import with_each
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.family import family_of
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit
from formalxai.verification.climbing import climbed, largest, near_a_row, on_the_boundary, with_least_move
from formalxai.verification.pairs import Pairs, can_pair
from formalxai.verification.question import Move, Question, Violation
from formalxai.verification.rows import Scan
from formalxai.verification.ways import Way, WayOfNumbers, claim_that_it_holds, ways_of

CLOSE_ENOUGH = 1.0099  # the ratio of the bounds on the largest change
_PROGRESS, _LAST_STEP = 1.001, 1.1  # ratios: of a lower bound that counts as better, and of bounds that one step joins
_FIRST_ROWS, _STARTS = 600, 16
_FIRST_WORK, _GROWTH = 3e6, 4  # microseconds
_MOST_POINTS = 100_000  # of a space that is gone through point by point


class Inquiry:
    """What is known so far. Each method adds to that until it is done, or its deadline raises."""

    def __init__(self, question: Question) -> None:
        self.question, self.scan = question, Scan(question, question.first.starts)
        self.is_proven = False
        self._found: Violation | None = None
        self.lower, self.upper = 0.0, 1.0 if question.output == "probability" else math.inf  # of the largest change

    @property
    def found(self) -> Violation | None:
        if self._found is None and self.scan.is_affected.any():
            self._found = self.scan.violation(
                int(np.where(self.scan.is_affected, self.scan.nearness, -np.inf).argmax())
            )
        return self._found

    @property
    def is_of_black_box(self) -> bool:
        return any(side.model is None for side in self.question.sides)

    @cached_property
    def pairs(self) -> Pairs:
        return Pairs(self.question)

    @cached_property
    def ways(self) -> list[Way]:
        return ways_of(self.pairs, claim_that_it_holds(self.pairs))

    # The verdict

    def decide(self, deadline: Deadline) -> None:
        if self._is_idle():
            self.is_proven = True
            return
        for step in (self._first_rows, self._climb, self._boundary, self._short_proof, self._all_rows, self._prove):
            step(deadline)
            if self.found or self.is_proven:
                return

    def _is_idle(self) -> bool:
        """Whether the one model never reads the features that move."""
        question, model = self.question, self.question.first.model
        moved = {j for move in question.moves for j in move.features}
        return model is not None and question.first is question.second and moved <= model.unread

    def _first_rows(self, deadline: Deadline) -> None:
        self.scan.sweep(deadline, to_the_first=True, most=_FIRST_ROWS)

    def _all_rows(self, deadline: Deadline) -> None:
        self.scan.sweep(deadline, to_the_first=True)

    def _climb(self, deadline: Deadline) -> None:
        for k, move in enumerate(self.question.moves):
            if len((starts := self.scan.nearest(k, _STARTS))[0]) and self._accepts(move, *starts, deadline):
                return

    def _boundary(self, deadline: Deadline) -> None:
        if not self.question.is_number and len(points := on_the_boundary(self.question, deadline)):
            (scan := Scan(self.question, points)).sweep(deadline, to_the_first=True)
            self._found = scan.violation(int(scan.is_affected.argmax())) if scan.is_affected.any() else None

    def _accepts(self, move: Move, first: Array, second: Array, deadline: Deadline) -> bool:
        """Whether some pairs are a violation, or climb to one."""
        if len(first):
            self._found = self.found or largest(self.question, move, first, second, deadline)
        return self._found is not None

    def _short_proof(self, deadline: Deadline) -> None:
        if can_pair(self.question):
            with suppress(OutOfWorkError):
                self._prove(WorkLimit(deadline, _FIRST_WORK))

    def _prove(self, deadline: Deadline) -> None:
        question = self.question
        if self.is_of_black_box:
            return
        if (
            question.kind == "equivalent"
            and question.first.black_box.fingerprint == question.second.black_box.fingerprint
        ):
            self.is_proven = True
        elif can_pair(question):
            while self._unproven and not self._fails(self._unproven[0], deadline):
                del self._unproven[0]
            self.is_proven = not self._unproven
        elif (scan := self._scan_of_all_points(deadline)) is not None:
            self._found = scan.violation(int(scan.is_affected.argmax())) if scan.is_affected.any() else None
            self.is_proven = self._found is None and scan.is_complete
        else:
            self._search_without_pairs(deadline)

    @cached_property
    def _unproven(self) -> list[Way]:
        return self.ways.copy()

    def _fails(self, way: Way, deadline: Deadline) -> bool:
        n_asked = 0

        def judge(first: Array, second: Array) -> bool:
            """Climbing is dear, so it gets ever fewer of the candidates."""
            nonlocal n_asked
            is_real, n_asked = self.question.violates(way.move, first, second), n_asked + 1
            is_taken = is_real if is_real.any() or n_asked.bit_count() > 1 else ~is_real
            return self._accepts(way.move, first[is_taken], second[is_taken], deadline)

        return way.fails(judge, deadline)

    def _scan_of_all_points(self, deadline: Deadline) -> Scan | None:
        """None unless the space is finite and small."""
        question, features = self.question, range(len(self.question.schema))
        if not all(side.values(j)[1] for side in question.sides for j in features):
            return None
        if question.first is not question.second and not all(map(question.first.is_finite, features)):
            return None  # the cells of one model's trees are not the other's
        lists = [question.first.values(j)[0] for j in features]
        if math.prod(map(len, lists)) > _MOST_POINTS:
            return None
        points = question.first.starts[:1]
        for j, values in enumerate(lists):
            points = with_each(points, j, values)
        scan = Scan(question, points[question.first.holds(points)], is_thorough=question.is_number)
        scan.settle(deadline)
        return scan

    def _search_without_pairs(self, deadline: Deadline) -> None:
        """Each side's own engine can prove that the class never changes at all, and find a row's partner."""
        question = self.question
        if not question.is_number:
            with suppress(OutOfWorkError, CloseCallError):
                problems = [
                    side.problem(question.in_codes(k, question.first.starts[:1])[0])
                    for k, side in enumerate(question.sides)
                ]
                engines, limit = (
                    (family_of(problem.model).engine(problem) for problem in problems),
                    WorkLimit(deadline, _FIRST_WORK),
                )
                self.is_proven = problems[0].prediction == problems[1].prediction and all(
                    engine.find_in(engine.problem.free, limit) is None for engine in engines
                )
        if not self.is_proven:
            self.scan.settle(deadline, to_the_first=True)

    def witness(self, deadline: Deadline) -> Violation:
        """One of a real row if there is any, and else one near a row."""
        assert self.found is not None
        if not self.scan.is_affected.any():
            self.scan.sweep(deadline, to_the_first=True)
        if not self.scan.is_affected.any():
            self._found = near_a_row(self.question, self.found, deadline)
        elif not (self.scan.points == self.found.first).all(axis=1, where=~np.isnan(self.found.first)).any():
            self._found = self.scan.violation(int(self.scan.is_affected.argmax()))
        self._found = with_least_move(self.question, self.found)
        return self._found

    # The largest change of a number

    def bound_the_change(self, deadline: Deadline) -> None:
        question = self.question
        if self.is_proven:
            self.upper = 0.0 if not question.tolerance or self._is_idle() else question.tolerance + question.rounding
            if not self.upper:
                return
        self._climb_from_rows(deadline, _FIRST_ROWS)
        if can_pair(question):
            self._bound_by_pairs([way for way in self.ways if isinstance(way, WayOfNumbers)], deadline)
        elif not self.is_of_black_box and (scan := self._scan_of_all_points(deadline)) is not None and scan.is_complete:
            self.lower = self.upper = max(self.lower, float(scan.nearness.max()))
        else:
            self._climb_from_rows(deadline, math.inf)

    def _climb_from_rows(self, deadline: Deadline, count: float) -> None:
        try:
            self.scan.sweep(deadline, most=count)
        finally:
            if (most := float(self.scan.nearness.max())) > self.question.rounding:
                self.lower = max(self.lower, most)
        for k, move in enumerate(self.question.moves):
            self._improves(move, *self.scan.nearest(k, _STARTS), deadline)

    def _improves(self, move: Move, first: Array, second: Array, deadline: Deadline) -> bool:
        if not len(first):
            return False
        before, (first, second, changes) = self.lower, climbed(self.question, move, first, second, deadline)
        best = [changes.argmax()]
        if changes[best[0]] > max(self.lower, self.question.rounding):
            self.lower = float(changes[best[0]])
            if self.found is None and self.question.violates(move, first[best], second[best])[0]:
                self._found = Violation(move, first[best[0]], second[best[0]])
        return self.lower > _PROGRESS * before

    def _bound_by_pairs(self, ways: list[WayOfNumbers], deadline: Deadline) -> None:
        """Ask each way for a change just beyond the largest so far. Where that is hard, prove looser bounds first."""
        question = self.question
        uppers, work = [min(self.upper, way.most(deadline)) for way in ways], _FIRST_WORK

        def aim() -> float:
            """The library's error is added to the bound afterwards, so there is room left for it if it is small."""
            return max(CLOSE_ENOUGH * self.lower - question.error, _PROGRESS**2 * self.lower, question.rounding)

        def bounds(k: int, change: float) -> bool:
            """Whether the way's search at this change has ended within its work."""
            with suppress(OutOfWorkError):
                move, limit = ways[k].move, WorkLimit(deadline, work)
                if not ways[k].exceeds(change, partial(self._improves, move, deadline=deadline), limit):
                    uppers[k] = change
                return True
            return False

        hard = set[int]()
        while (most := max(uppers)) > aim():
            self.upper, k = most, uppers.index(most)
            is_direct = k not in hard or most <= _LAST_STEP * aim()
            if not bounds(k, aim() if is_direct else min(math.sqrt(aim() * most), _GROWTH * aim())):
                work *= _GROWTH if k in hard else 1
                hard.add(k)
        self.upper = max(most, self.lower) if self.lower else 0.0
        self.is_proven |= self.found is None and most <= question.tolerance + question.rounding
