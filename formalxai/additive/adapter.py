"""The adapter of additive models. Each feature has a term of its own, so most is as for linear models."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from formalxai.additive.engine import AdditiveEngine, AdditiveEngineWithBoxes
from formalxai.additive.folding import parabolas_behind, parabolas_over_groups
from formalxai.additive.model import AdditiveModel
from formalxai.data.domains import Space, measure
from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.linear.adapter import LinearModels
from formalxai.linear.model import LinearModel
from formalxai.models.preprocessing import Preprocessing
from formalxai.oracles.engine import Engine
from formalxai.oracles.plain_form import PlainForm, plain_rule
from formalxai.oracles.problem import Problem
from formalxai.oracles.scores import Scores
from formalxai.runtime.arrays import Array

if TYPE_CHECKING:
    from formalxai.linear.smt import LinearFormula


class AdditiveModels(LinearModels, model=AdditiveModel):
    name = "model with curves"

    def engine(self, problem: Problem[Any]) -> Engine[LinearModel]:
        return AdditiveEngineWithBoxes(problem) if problem.impossible else AdditiveEngine(problem)

    def behind(self, model: LinearModel, steps: Preprocessing) -> LinearModel:
        own = cast(AdditiveModel, model)
        return parabolas_behind(own, steps) if own.is_gaussian else super().behind(model, steps)

    def over_groups(self, model: LinearModel, grouping: Grouping, schema: Schema) -> LinearModel:
        return parabolas_over_groups(cast(AdditiveModel, model), grouping, schema)

    def formula_type(self) -> type["LinearFormula"]:
        from formalxai.additive.smt import AdditiveFormula

        return AdditiveFormula

    def plain_form(self, model: LinearModel, schema: Schema, as_classes: bool) -> PlainForm:
        form, own = super().plain_form(model, schema, as_classes), cast(AdditiveModel, model)
        rule = plain_rule(model, len(model.intercept))
        for j in np.flatnonzero(own.has_parabola).tolist():
            squares, centres = (rule.addends(part[j].tolist()) for part in (own.square, own.centre))
            for term in form["columns"][j]["terms"][:-1]:  # the last is for a missing value
                term.append({margin: [square, centres.get(margin, 0.0)] for margin, square in squares.items()})
        return form | {"share": own.share} if own.is_gaussian else form

    def telling_values(self, model: LinearModel, feature: int, space: Space, seen: Array) -> Array | None:
        is_curved = cast(AdditiveModel, model).has_parabola[feature]
        return None if is_curved else super().telling_values(model, feature, space, seen)

    def pairwise(self, model: LinearModel, margin: int, rows: Array, references: Array) -> Scores:
        """With the numbers bent once and for all, the steps are asked twice, and not twice for each feature."""
        straight = replace(model, bends={}, stairs={})
        scores = super().pairwise(straight, margin, model.bent(rows), model.bent(references))
        for j, stairs in model.stairs.items():
            own, theirs = (np.where(np.isnan(x), 0, stairs.at(x)[:, margin]) for x in (rows[:, j], references[:, j]))
            scores.values[:, j] += own - theirs
            scores.base_values[:] += theirs
        return scores

    def moves(self, model: LinearModel, feature: int, margin: int) -> bool:
        return super().moves(model, feature, margin) or bool(cast(AdditiveModel, model).has_parabola[feature])

    def quadrature(self, model: LinearModel, feature: int, space: Space, name: str) -> tuple[Array, Array]:
        """A parabola's mean is that of the two numbers one standard deviation from the middle (Gauss and Legendre).
        A bend has no formula to integrate, so all its values are taken."""
        if feature in model.bends:
            measure(space, feature, name)
            values = space.values(feature, name, "Theoretical SHAP behind a step that bends a number")
            return values, np.ones(len(values))
        middles, counts = super().quadrature(model, feature, space, name)
        if not space.low[feature] < space.high[feature]:
            return middles, counts
        deviations = np.sqrt((counts**2 - space.integer[feature]) / 12)
        return np.append(middles - deviations, middles + deviations), np.tile(counts / 2, 2)
