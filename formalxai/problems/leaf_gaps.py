"""The ways in which a prediction can change, each as a bound on a difference of margins."""

from typing import Any, NamedTuple

import numpy as np

from formalxai.core.errors import UnsupportedModelError
from formalxai.core.schema import Array
from formalxai.core.similarity import Operator, interval
from formalxai.models.base import ImportedModel
from formalxai.models.trees import TreeEnsemble

_DYADIC = 2.0**20  # sums of multiples of its inverse are exact in any order
_DOUBT = 64  # a rounded vote is widened by this many slacks, which leaves room for the oracles' own sums


class Goal(NamedTuple):
    """A rival class, or one side of a tolerance. Its gap is margin[plus] − margin[minus], where margin[-1] is 0.

    The prediction changes if the gap is at least `high`, and does not change on this account if it is below `low`.
    In between, the library's rounding and tie rule decide, and only its own `predict` can tell.
    """

    plus: int
    minus: int
    low: float
    high: float

    def gap(self, margins: Array) -> Array:
        return np.asarray(
            (margins[..., self.plus] if self.plus >= 0 else 0) - (margins[..., self.minus] if self.minus >= 0 else 0)
        )


class Gaps(NamedTuple):
    """What the leaves of an ensemble add to a goal's gap. The sum of `upper` is held against the goal's `low`,
    and that of `lower` against its `high`, in both cases after adding `base`."""

    trees: Array
    upper: Array  # by node
    lower: Array
    kind: Array  # by node; the library cannot tell leaves of one kind apart
    base: float


def class_goals(model: ImportedModel, index: int, count: int, slack: float) -> list[Goal]:
    """One goal for each rival of class number `index`, in a model with `count` margins."""
    if model.link == "vote":  # the slack is in the leaves, so a tie of whole votes is exact: the first class wins
        return [
            Goal(rival, index, *[0.0 if rival < index else _DOUBT * slack / 2] * 2)
            for rival in range(count)
            if rival != index
        ]
    if count == 1:
        return [Goal(-1, 0, -slack, slack) if index else Goal(0, -1, -slack, slack)]
    return [Goal(rival, index, -2 * slack, 2 * slack) for rival in range(count) if rival != index]


def regression_goals(model: ImportedModel, prediction: Any, operator: Operator, slack: float) -> list[Goal]:
    """A goal for predictions above the tolerance, and one for those below it."""
    if callable(operator):
        raise UnsupportedModelError(
            "A predicate on the prediction works with single trees, truth tables and scope='sample'. "
            "For this model give a number, fx.Relative or fx.Bins."
        )
    low, high = link_range(model, np.array(interval(operator, float(prediction))))
    goals = [Goal(0, -1, low[1] - slack, high[1] + slack), Goal(-1, 0, -high[0] - slack, -low[0] + slack)]
    return [goal for goal in goals if goal.low < np.inf]


def link_range(model: ImportedModel, predictions: Array) -> tuple[Array, Array]:
    """The margins between which the library's rounded link may give each prediction."""
    from scipy.special import logit

    def margin(value: Array) -> Array:
        with np.errstate(divide="ignore"):
            if model.link == "exp":
                value = np.log(value.clip(0))
            elif model.link == "logistic":
                value = logit(value.clip(0, 1))
        return value / model.scale

    error = 8 * model.unit * np.abs(np.nan_to_num(predictions, posinf=0, neginf=0)) + 1e-37 * (model.link != "identity")
    return margin(predictions - error), margin(predictions + error)


def leaf_gaps(model: TreeEnsemble, goal: Goal) -> Gaps:
    if model.link == "vote":
        plus, minus = model.values[:, goal.plus], model.values[:, goal.minus]
        rounded = (plus * _DYADIC % 1 != 0) | (minus * _DYADIC % 1 != 0)
        doubt = _DOUBT * model.rounding * rounded
        kind = np.unique(plus + 1j * minus, return_inverse=True)[1]
        return Gaps(np.arange(len(model.tree_margin)), plus - minus + doubt, plus - minus - doubt, kind, 0.0)
    sign = (model.tree_margin == goal.plus).astype(float) - (model.tree_margin == goal.minus)
    gaps = sign[model.tree_of] * model.values[:, 0]
    return Gaps(np.flatnonzero(sign), gaps, gaps, np.unique(gaps, return_inverse=True)[1], float(goal.gap(model.base)))
