"""Rules in which a property fails for certain: every point that meets one is part of a violation.

A rule starts as one violation, and is inflated (`explanations/rules/inflation.py`). The features that move keep their
values at the second point, and all others are shared by both.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from formalxai.checker import NO_MARGIN, Gap, Need
from formalxai.data.boxes import box_of, inside, pinned, side_of, sides_apart, with_side
from formalxai.data.domains import Space
from formalxai.explanations.rules.coverage import Extent, dropped_features
from formalxai.explanations.rules.inflation import InflatingBox
from formalxai.explanations.rules.proven import by_rows_barred
from formalxai.explanations.rules.rule import Rule, rule_of
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.family import family_of
from formalxai.oracles.space_words import space_in_words
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit
from formalxai.verification.inquiry import Inquiry
from formalxai.verification.pairs import PairSearch, can_pair
from formalxai.verification.question import Question, Violation
from formalxai.verification.rows import beyond
from formalxai.verification.wording import consequence

_MOST_RULES, _SEEDS = 3, 6
_WORK_FOR_A_BOX = 30_000.0  # microseconds
_DIGITS, _STEPS = 3, 24
_ROOM = 0.49  # of what a change has to spare: the share by which each side's prediction may move


class FailingBox(InflatingBox):
    """The box of first points."""

    footholds = 5

    def __init__(self, question: Question, seed: Violation, deadline: Deadline, tolerance: float = 0.0) -> None:
        space, self.question, self.seed, self._deadline = question.first.space, question, seed, deadline
        self._moved = question.schema.mask(seed.move.features)
        super().__init__(box_of(seed.first, space), space)
        if seed.move.direction:  # the first point stays on its side of the second
            (j,) = seed.move.features
            way = int(np.sign(seed.move.rank(seed.first[j]) - seed.move.rank(seed.second[j])))
            self.space = with_side(space, j, beyond(seed.move, space, seed.second[j], way))
        points = (question.in_codes(k, point[None])[0] for k, point in enumerate(seed[1:]))
        problems = [side.problem(point, tolerance) for side, point in zip(question.sides, points, strict=True)]
        self.engines = [family_of(problem.model).engine(problem) for problem in problems]

    def digits(self, feature: int) -> int:
        return _DIGITS

    def plateaus(self, feature: int) -> tuple[Array, Array] | None:
        return self.engines[0].plateaus(feature) if self.question.first is self.question.second else None

    def accepts(self, wider: Space, added: Space) -> bool:
        second = pinned(added, self._moved, self.seed.second)
        for box in self.question.first.impossible.boxes:
            if self._moved[list(box)].any() and all(sides_apart(second, j, side)[1] for j, side in box.items()):
                return False
        try:
            return self.fails_throughout(added, second, WorkLimit(self._deadline, _WORK_FOR_A_BOX))
        except (OutOfWorkError, CloseCallError):
            return False

    @abstractmethod
    def fails_throughout(self, first: Space, second: Space, deadline: Deadline) -> bool: ...


class KeptPredictions(FailingBox):
    """Each side keeps the prediction that it has at the seed."""

    def fails_throughout(self, first: Space, second: Space, deadline: Deadline) -> bool:
        question, listed = self.question, self.question.second.space.listed
        codes = {
            j: np.sort(question.values_in_codes(1, j, values)) for j, values in second.listed.items() if j in listed
        }
        boxes = first, replace(second, listed=codes)
        return all(engine.find_in(box, deadline) is None for engine, box in zip(self.engines, boxes, strict=True))


class KeptDifference(FailingBox):
    """No pair of the box has a change that the tolerance allows."""

    def __init__(self, inquiry: Inquiry, seed: Violation, deadline: Deadline) -> None:
        question = inquiry.question
        super().__init__(question, seed, deadline)
        rises = (question.measures(1, seed.second[None]) - question.measures(0, seed.first[None]))[0, 0]
        column, pairs = int(np.abs(rises).argmax()), inquiry.pairs
        ways = [way for way in inquiry.ways if way.move is seed.move]
        need = ways[column * len(ways) // len(rises)].needs[0]
        # The need of a way that is met where one side is higher, turned round: that side is not higher by enough.
        is_first_higher = need.gaps[0].minus == NO_MARGIN
        keeps = is_first_higher != (rises[column] < 0)
        gaps = {k: gap if keeps else Gap(gap.minus, gap.plus, 0) for k, gap in need.gaps.items()}
        cuts = {j: _cuts(question, j, seed) for j in range(len(seed.first)) if j not in question.first.space.listed}
        move = seed.move._replace(direction=0)
        self._search = PairSearch(pairs, move, [Need(gaps, need.factors, -need.offset)])
        self._search.cuts = {j: own for j, own in cuts.items() if self._search.has_term[j]}
        self._search.derived(deadline)

    def fails_throughout(self, first: Space, second: Space, deadline: Deadline) -> bool:
        return not self._search.may_be_met(deadline, box=self._search.derived(deadline).cells_of(first, second))


def _cuts(question: Question, feature: int, seed: Violation) -> set[float]:
    """Steps all over a range, and a cell of its own for each value of the seed."""
    own, space = np.array([seed.first[feature], seed.second[feature]]), question.first.space
    steps = np.linspace(space.low[feature], space.high[feature], _STEPS * int(space.low[feature] < space.high[feature]))
    cuts = np.concatenate([steps, own, np.nextafter(own, np.inf)])
    return set(cuts[~np.isnan(cuts)].tolist())


def regions_of(inquiry: Inquiry, deadline: Deadline) -> Iterator[list[Rule]]:
    """The best few so far, after each seed. Seeds are rows that no rule covers yet, spread evenly over those."""
    question, scan, rng = inquiry.question, inquiry.scan, np.random.default_rng(0)
    is_left, found = scan.is_affected.copy(), list[tuple[Rule, Array]]()
    for turn in range(_SEEDS):
        if not is_left.any() and turn:
            return
        rows = np.flatnonzero(is_left)
        surest = rows[np.argsort(-scan.nearness[rows], kind="stable")[: 1 + len(rows) // 4]]
        seed = scan.violation(row := rng.choice(surest)) if len(rows) else inquiry.found
        if seed is None or (box := _failing_box(inquiry, seed, deadline)) is None:
            return
        for j in by_rows_barred(box.box, scan.points[scan.is_affected]):
            if side_of(box.space, j).contains(side_of(question.first.space, j)):
                box.drop(j)
        for j in by_rows_barred(box.box, scan.points[scan.is_affected]):
            box.widen(j)
        is_left &= ~(covered := inside(box.box, scan.points))
        is_left[[row] if len(rows) else []] = False
        found.append((_rule(box), covered))
        yield _widest(found)


def _failing_box(inquiry: Inquiry, seed: Violation, deadline: Deadline) -> FailingBox | None:
    question = inquiry.question
    if not question.is_number:
        return KeptPredictions(question, seed, deadline)
    if question.additive is not None and can_pair(question):
        return KeptDifference(inquiry, seed, deadline)
    if question.output != "prediction":
        return None
    spare = question.change(seed.move, seed.first[None], seed.second[None])[0] - question.tolerance - question.rounding
    return KeptPredictions(question, seed, deadline, _ROOM * float(spare))


def _widest(found: list[tuple[Rule, Array]]) -> list[Rule]:
    """A rule that adds no row to wider ones is left out."""
    rules, covered = list[Rule](), np.zeros_like(found[0][1])
    for rule, own in sorted(found, key=lambda each: -each[1].sum()):
        if not rules or (own & ~covered).any():
            rules, covered = [*rules, rule], covered | own
    return rules[:_MOST_RULES]


def _rule(box: FailingBox) -> Rule:
    oracle, space = box.engines[0], box.question.first.space
    dropped = set.intersection(*(dropped_features(engine.problem) for engine in box.engines))
    extent = Extent(box.box, space, box.box, [j for j in dropped if not space.declared[j]])
    rule = rule_of(oracle, extent, f"Proven {space_in_words(oracle.problem)}.", proven=True)
    text = rule._text._replace(outcome=consequence(box.question, box.seed))
    return replace(rule, _text=text, _origin=replace(rule._origin, problem=None))
