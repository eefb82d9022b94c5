"""The check by `predict`: the user's own model has the last word on close calls, and on every point that is shown.

A library adds in floating point, so its margins differ from exact ones by up to a slack (`models/rounding.py`). A
*close call* is a point whose gap g to a goal lies within that slack: low ≤ g < high. Searches count it as a possible
solution, so that a refutation holds however the library rounds, and `query.drive` brings it here. If `predict` rejects
it, the search goes on. This is counterexample-guided refinement, with `predict` as the concrete model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formalxai.data.constraints import Impossible
from formalxai.data.schema import Schema
from formalxai.data.similarity import Operator, similar_predictions
from formalxai.models.decisions import NO_MARGIN, Goal
from formalxai.models.imported import ImportedModel
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UndecidedError


class CloseCall(NamedTuple):
    points: Array
    goal: Goal | None = (
        None  # if given, the search skips all points at which this goal's two margins are as at this one
    )


class CloseCallError(UndecidedError):
    """A close call cannot be settled. `point` is the call, where there is just one."""

    point: Array | None = None


@dataclass(frozen=True, eq=False)
class PredictCheck:
    """It asks the user's `predict` whether points keep one `prediction`, to within `operator`."""

    model: ImportedModel
    schema: Schema
    prediction: Any
    operator: Operator
    impossible: Impossible

    def predict(self, points: Array) -> Array:
        return self.model.black_box.predict(points, self.schema)

    def replay(self, counterexample: Array) -> Any:
        """The prediction of a point that our own reasoning says has another one."""
        predictions = self.predict(counterexample[None])
        if not self.are_others(predictions)[0]:
            raise UndecidedError(
                "The model's predict does not confirm a counterexample. If it was refitted, import it again."
            )
        return predictions[0]

    def confirmed(self, call: CloseCall, accepts: Callable[[Array], Array] | None = None) -> Array | None:
        """A possible point of a close call that is accepted. By default any with another prediction is.

        One point stands for all with the same two margins only if no third can matter. In a softmax a third can round
        two probabilities to a tie, where the margins are that near, and then CloseCallError is raised.
        """
        if not len(points := call.points[self.impossible.allows(call.points)]):
            return None
        if (is_wanted := accepts(points) if accepts else self.are_others(self.predict(points))).any():
            return np.asarray(points[is_wanted.argmax()])
        if call.goal is not None and NO_MARGIN not in (call.goal.plus, call.goal.minus):
            outputs = self.model.black_box.outputs(points, self.schema, self.model.decision.checked_output)
            if self.model.decision.hangs_on_other_margins(float(call.goal.gap(outputs[0])), self.model.unit):
                raise CloseCallError("Two classes are within one rounding of each other, so the answer is undecided.")
        return None

    def are_others(self, predictions: Array) -> Array:
        exact = predictions.astype(float) if predictions.dtype.kind == "f" else predictions
        return ~similar_predictions(self.operator, exact, self.prediction)
