"""The adapter of linear models, in which each feature has a term of its own and so its own score."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from formalxai.data.domains import Space, measure
from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.linear.engine import ImpossibleBoxesEngine, LinearEngine
from formalxai.linear.model import LinearModel
from formalxai.models.folding import terms_behind, terms_over_groups
from formalxai.models.preprocessing import Preprocessing
from formalxai.models.tracing import NUMBERS
from formalxai.oracles.engine import Engine, ModelOracle
from formalxai.oracles.family import Family
from formalxai.oracles.plain_form import PlainForm, form_without_terms, plain_rule, with_terms
from formalxai.oracles.problem import Problem
from formalxai.oracles.scores import Scores, exact_scores
from formalxai.runtime.arrays import Array

if TYPE_CHECKING:
    from formalxai.linear.smt import LinearFormula


class LinearModels(Family[LinearModel], model=LinearModel):
    name = "linear model"
    adds_up = True
    has_pairs = True

    def engine(self, problem: Problem[LinearModel]) -> Engine[LinearModel]:
        return ImpossibleBoxesEngine(problem) if problem.impossible else LinearEngine(problem)

    def smt_oracle(self, problem: Problem[LinearModel], backend: str) -> ModelOracle[LinearModel]:
        from formalxai.oracles.smt_terms import AffineSmtOracle

        return AffineSmtOracle(problem, backend, self.formula_type())

    def behind(self, model: LinearModel, steps: Preprocessing) -> LinearModel:
        """If it then has bends, the importer hands it on to the family of additive models."""
        is_read_once = np.bincount(steps.sources, steps.in_state(*NUMBERS)).max() <= 1
        return replace(terms_behind(model, steps), monotone=model.monotone and bool(is_read_once))

    def over_groups(self, model: LinearModel, grouping: Grouping, schema: Schema) -> LinearModel:
        return terms_over_groups(model, grouping, schema)

    def smt_formula(self, problem: Problem[LinearModel]) -> "LinearFormula":
        return self.formula_type()(problem)

    def formula_type(self) -> type["LinearFormula"]:
        from formalxai.linear.smt import LinearFormula

        return LinearFormula

    def plain_form(self, model: LinearModel, schema: Schema, as_classes: bool) -> PlainForm:
        rule = plain_rule(model, len(model.intercept))
        return with_terms(form_without_terms(model, schema, rule, model.intercept), model, rule.addends)

    def telling_values(self, model: LinearModel, feature: int, space: Space, seen: Array) -> Array | None:
        return np.unique(model.pieces(feature, space))

    def pairwise(self, model: LinearModel, margin: int, rows: Array, references: Array) -> Scores:
        values = np.empty(rows.shape)
        for j in range(rows.shape[1]):
            values[:, j] = (model.terms_of(j, rows[:, j]) - model.terms_of(j, references[:, j]))[:, margin]
        return exact_scores(values, "linear", 0, model.margins(references)[:, margin])

    def expectation(
        self, model: LinearModel, output: str, column: int, point: Array, space: Space, schema: Schema
    ) -> Scores | None:
        if (additive := model.decision.additive(output, column)) is None:
            return None
        margin, factor = additive
        own, means = np.zeros((2, len(point)))
        for j in range(len(point)):
            if j in space.listed:
                values, counts = space.listed[j], np.ones(len(space.listed[j]))
            elif self.moves(model, j, margin) or space.missing[j]:
                values, counts = self.quadrature(model, j, space, schema.names[j])
            else:
                continue
            terms = factor * model.terms_of(j, np.append(values, np.nan))[:, margin]
            means[j] = np.average(terms, weights=np.append(counts, space.missing[j]))
            own[j] = factor * model.terms_of(j, point[j : j + 1])[0, margin]
        return exact_scores(own - means, "linear", len(point), float(factor * model.intercept[margin] + means.sum()))

    def moves(self, model: LinearModel, feature: int, margin: int) -> bool:
        """Whether a number has any say in a margin."""
        return bool(model.slope[feature, margin]) or feature in model.stairs

    def quadrature(self, model: LinearModel, feature: int, space: Space, name: str) -> tuple[Array, Array]:
        """Values and their weights, whose mean term is that of a number's range. A line's is that of its middle."""
        count = measure(space, feature, name)  # it refuses a domain that has no uniform distribution
        if feature in model.stairs and space.low[feature] < space.high[feature]:
            low, high = model.pieces(feature, space)
            return low / 2 + high / 2, high - low + space.integer[feature]
        return np.nan_to_num([space.low[feature] / 2 + space.high[feature] / 2]), np.array([count])
