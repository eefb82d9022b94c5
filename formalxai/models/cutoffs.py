"""The decision between two classes at a threshold other than the model's own."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.schema import Array, plain
from formalxai.models.anatomy import VOTES
from formalxai.models.curves import Curve
from formalxai.models.decisions import NO_MARGIN, Additive, ClassDecision, Goal
from formalxai.models.rounding import UNREACHABLE


class Cut(NamedTuple):
    """A test of one number. Class number `above` wins from `high` on, and the other class below `low`.
    In between only the library can tell, so a test that leaves no doubt has `low` equal to `high`."""

    low: float
    high: float
    above: int

    def mirrored(self) -> "Cut":
        """The same test, of the number's negative."""
        return Cut(math.nextafter(-self.high, math.inf), math.nextafter(-self.low, math.inf), 1 - self.above)

    def before(self, curve: Curve, unit: float) -> "Cut":
        """The same test, of the number that a curve is given."""
        low, high = curve.passing(np.array([self.low]), np.array([self.high]), unit)
        low, high = np.clip([low[0], high[0]], -UNREACHABLE, UNREACHABLE).tolist()
        return Cut(low, high, self.above)


@dataclass(frozen=True, eq=False)
class Cutoff(ClassDecision):
    """A `cut` of margin[plus] − margin[minus], in place of the rule `inner`, which still says what the margins are."""

    inner: ClassDecision
    plus: int
    minus: int
    cut: Cut
    is_calibrated: bool = False  # the probabilities are no longer those of `inner`

    @property
    def exact_ties(self) -> bool:
        return self.inner.exact_ties and self.cut.low == self.cut.high

    @property
    def checked_output(self) -> str:
        return VOTES if self.inner.checked_output == "probability" else self.inner.checked_output

    def goal_of(self, rival: int, holder: int, slack: float) -> Goal:
        low, high = self._close_calls(slack)
        if self.exact_ties:  # `slack` is the step of the votes: see `rounding.vote_step`
            low = high = math.ceil(self.cut.high / slack) * slack - slack / 2
        if rival == self.cut.above:
            return Goal(self.plus, self.minus, low, high, self._overtakes(rival))
        return Goal(self.minus, self.plus, -high, -low, self._overtakes(rival))

    def standings(self, margins: Array) -> Array:
        lead = self._gap(margins) - (self.cut.low + self.cut.high) / 2
        return np.column_stack([-lead, lead] if self.cut.above == 1 else [lead, -lead])

    def contradicts(self, margins: Array, slack: Array, unit: float, predictions: Array) -> Array:
        (low, high), gaps = self._close_calls(slack), self._gap(margins)
        return np.asarray(np.where(predictions == self.classes[self.cut.above], gaps < low, gaps >= high))

    def clear_prediction(self, margins: Array, slack: float) -> Any:
        (low, high), gap = self._close_calls(slack), self._gap(margins)
        if low <= gap <= high:
            return None
        return plain(self.classes[self.cut.above if gap > high else 1 - self.cut.above])

    def additive(self, output: str, column: int) -> Additive | None:
        return None if output == "probability" and self.is_calibrated else self.inner.additive(output, column)

    def _gap(self, margins: Array) -> Array:
        return Goal(self.plus, self.minus, self.cut.low, self.cut.high).gap(margins)

    def _close_calls(self, slack: Any) -> tuple[Any, Any]:
        """The range of gaps, in our arithmetic, in which the library decides."""
        error = slack if self.minus == NO_MARGIN else 2 * slack
        return self.cut.low - error, self.cut.high + error
