"""The user's own model has the last word: on every counterexample that they see, and on every close call."""

from dataclasses import dataclass
from typing import Any

from formalxai.core.errors import UndecidedError
from formalxai.core.schema import Array, Schema
from formalxai.core.similarity import Operator, similar_predictions
from formalxai.models.base import ImportedModel
from formalxai.models.decisions import NO_MARGIN, Goal
from formalxai.problems.impossible import Impossible


class TooClose(UndecidedError):
    """A point keeps the prediction, but one with the same two margins might not, by the rounding of a softmax."""


@dataclass(frozen=True, eq=False)
class Referee:
    """It asks the user's `predict` whether points keep one `prediction`, to within `operator`."""

    model: ImportedModel
    schema: Schema
    prediction: Any
    operator: Operator
    impossible: Impossible

    def predict(self, points: Array) -> Array:
        return self.model.black_box.predict(points, self.schema)

    def changes(self, points: Array) -> Array:
        """For each point, whether its prediction is not similar to the instance's."""
        return self.are_others(self.predict(points))

    def replay(self, counterexample: Array) -> Any:
        """The prediction of a point that our own reasoning says has another one."""
        predictions = self.predict(counterexample[None])
        if not self.are_others(predictions)[0]:
            raise UndecidedError(
                "The model's predict does not confirm a counterexample. If it was refitted, import it again."
            )
        return predictions[0]

    def settles(self, goal: Goal, point: Array) -> bool:
        """Whether a close call changes the prediction. If not, neither does any point with the same two margins.

        An impossible point never does. Its fence keeps it out of the close calls, unless a flat link makes those wide.
        """
        if self.impossible.box_of(point) is not None:
            return False
        if self.changes(point[None])[0]:
            return True
        if NO_MARGIN not in (goal.plus, goal.minus):
            output = self.model.decision.checked_output
            gap = float(goal.gap(self.model.black_box.outputs(point[None], self.schema, output)[0]))
            if self.model.decision.hangs_on_other_margins(gap, self.model.unit):
                raise TooClose("Two classes are within one rounding of each other, so the answer is undecided.")
        return False

    def are_others(self, predictions: Array) -> Array:
        exact = predictions.astype(float) if predictions.dtype.kind == "f" else predictions
        return ~similar_predictions(self.operator, exact, self.prediction)
