"""The ways in which a property can fail, each with its searches over pairs."""

import math
from fractions import Fraction

import numpy as np

from formalxai import checker
from formalxai.checker import NO_MARGIN, Gap, Need, exact
from formalxai.models.decisions import Regression
from formalxai.models.rounding import UNREACHABLE
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit
from formalxai.verification.pairs import Judge, Pairs, PairSearch
from formalxai.verification.question import Move
from formalxai.verification.statements import claim_of

_WORK_FOR_THE_DIFFERENCE = 2e6  # microseconds
_NARROW = 0.002  # of a change: a range of predictions that is halved no more


class Way:
    """Two classes, or one column of a number and the side on which it is higher."""

    def __init__(self, pairs: Pairs, move: Move, needs: list[Need]) -> None:
        self.question, self.move, self.needs = pairs.question, move, needs
        self.search = PairSearch(pairs, move, needs)

    def fails(self, judge: Judge, deadline: Deadline) -> bool:
        """Whether the judge accepts a pair. False proves that there is no violation of this way."""
        return self.search.finds(judge, deadline)


class WayOfClasses(Way):
    """Mostly the lead cannot move in the forbidden way at all, and that is a far smaller search."""

    def __init__(self, pairs: Pairs, move: Move, needs: list[Need]) -> None:
        super().__init__(pairs, move, needs)
        self._difference = PairSearch(pairs, move, needs[-1:]) if len(needs[-1].gaps) == 2 else None

    def fails(self, judge: Judge, deadline: Deadline) -> bool:
        return self.quickest(deadline) is self.search and super().fails(judge, deadline)

    def quickest(self, deadline: Deadline) -> PairSearch:
        """The search over the difference alone if that finds nothing, and else that over all needs."""
        if self._difference is not None:
            try:
                if not self._difference.may_be_met(WorkLimit(deadline, _WORK_FOR_THE_DIFFERENCE)):
                    return self._difference
            except OutOfWorkError:
                deadline.check()
            self._difference = None
        return self.search


class WayOfNumbers(Way):
    """The number is a multiple of a margin, so its change is the one need."""

    def exceeds(self, change: float, judge: Judge, deadline: Deadline) -> bool:
        """Whether the judge accepts a pair. False proves that none that it has not seen changes by so much."""
        return self.search.finds(judge, deadline, [exact(-Fraction(change) * self.per_unit)])

    def most(self, deadline: Deadline) -> float:
        """A bound on the change that takes no search."""
        return self.search.derived(deadline).most() / float(self.per_unit)

    @property
    def per_unit(self) -> Fraction:
        """What a change of 1 adds to the need."""
        assert self.question.additive is not None
        return self.needs[0].factors[0] / Fraction(self.question.additive[0][0].factor)


class WayThroughLinks(WayOfNumbers):
    """The prediction is a rising curve of the margin, so its change depends on where it starts.

    Let the lower prediction be in a range [a, b]. For a change of c, that side's margin must be at most that of b, and
    the other's at least that of a + c. A range in which those needs may be met is halved.
    """

    def __init__(self, pairs: Pairs, move: Move, needs: list[Need]) -> None:
        self._higher = 0 if needs[0].gaps[0].plus != NO_MARGIN else 1
        sides = [Need({self._higher: Gap(0, NO_MARGIN, 0)}), Need({1 - self._higher: Gap(NO_MARGIN, 0, 0)})]
        super().__init__(pairs, move, sides + needs * pairs.question.are_alike)
        self._difference = PairSearch(pairs, move, needs)

    def fails(self, judge: Judge, deadline: Deadline) -> bool:
        question = self.question
        return self.exceeds(question.tolerance + question.rounding, judge, deadline)

    def most(self, deadline: Deadline) -> float:
        return math.inf

    def exceeds(self, change: float, judge: Judge, deadline: Deadline) -> bool:
        question, waiting = self.question, [(-math.inf, math.inf)]
        if question.are_alike and not self._difference.may_be_met(deadline):
            return False
        usual = float(question.outputs(0, question.first.starts[:1])[0, 0])
        while waiting:
            low, high = waiting.pop()
            least, most = self._margins(self._higher, low + change)[0], self._margins(1 - self._higher, high)[1]
            apart = max(least - most - question.slack, question.allowance)
            offsets = [exact(-least), exact(most), exact(-apart)][: len(self.needs)]
            if high - low <= _NARROW * change or change <= question.rounding:
                if self.search.finds(judge, deadline, offsets):
                    return True
            elif self.search.may_be_met(deadline, offsets):
                far = max(abs(usual), change, *(abs(end) for end in (low, high) if math.isfinite(end)))
                middle = (
                    usual
                    if high - low == 2 * high == -2 * low == math.inf
                    else np.clip(low / 2 + high / 2, -2 * far, 2 * far)
                )
                waiting += (low, float(middle)), (float(middle), high)
        return False

    def _margins(self, side: int, prediction: float) -> list[float]:
        model = self.question.sides[side].model
        assert model is not None and isinstance(model.decision, Regression)
        if not math.isfinite(prediction):
            return [math.copysign(UNREACHABLE, prediction)] * 2
        ends = np.concatenate(model.decision.margins_of(np.array([prediction]), model.unit))
        return list(ends.clip(-UNREACHABLE, UNREACHABLE).tolist())


def ways_of(pairs: Pairs, claim: dict[str, object]) -> list[Way]:
    """In the checker's order."""
    question = pairs.question
    kind = WayOfClasses if not question.is_number else WayOfNumbers if question.additive else WayThroughLinks
    return [
        kind(pairs, move, needs)
        for move in question.moves
        for needs in checker.violations(pairs.sides, claim, move.direction)
    ]


def claim_that_it_holds(pairs: Pairs) -> dict[str, object]:
    question = pairs.question
    if question.is_number and question.additive is None:
        return claim_of(question, pairs.sides, 0.0, question.allowance)
    return claim_of(question, pairs.sides, question.tolerance, question.rounding)
