"""One tree. It takes no arithmetic, so its answers are exact, under any similarity of predictions."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from formalxai.core.schema import Array, plain
from formalxai.core.similarity import Operator, similar_predictions
from formalxai.models.base import ImportedModel
from formalxai.models.decisions import NO_MARGIN, Decision, Goal
from formalxai.models.nodes import Nodes
from formalxai.models.trees import Gaps, TreeEnsemble


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SingleTree(TreeEnsemble):
    """Its one goal is a leaf with another prediction: such a leaf adds 1 to the gap, and any other adds 0."""

    outcomes: Array  # by node, the prediction itself

    is_exact = True

    def deciding(self, decision: Decision) -> ImportedModel:
        """Its `outcomes` no longer hold, so it becomes an ensemble of one."""
        parts = {part.name: getattr(self, part.name) for part in fields(TreeEnsemble) if part.init}
        return TreeEnsemble(**parts).deciding(decision)

    def with_nodes(self, nodes: Nodes, origin: Array) -> TreeEnsemble:
        return replace(self, nodes=nodes, values=self.values[origin], outcomes=self.outcomes[origin])

    def clear_prediction(self, point: Array, slack: float) -> Any:
        return plain(self.outcomes[self.leaves(point[None])[0, 0]])

    def contradicts(self, points: Array, predictions: Array) -> Array:
        return np.asarray(self.outcomes[self.leaves(points)[:, 0]] != predictions)

    def goals(self, prediction: Any, operator: Operator, slack: float) -> list[Goal]:
        return [Goal(0, NO_MARGIN, 1.0, 1.0)]

    def leaf_gaps(self, goal: Goal, prediction: Any, operator: Operator) -> Gaps:
        leaves = np.flatnonzero(self.nodes.left < 0)
        changes = np.zeros(len(self.outcomes))
        changes[leaves] = ~similar_predictions(operator, self.outcomes[leaves], prediction)
        return Gaps(trees=np.zeros(1, np.int64), upper=changes, lower=changes, kind=changes.astype(np.int64), base=0.0)
