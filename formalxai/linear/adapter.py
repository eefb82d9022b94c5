"""The adapter of linear models, in which each feature has a term of its own and so its own score."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from formalxai.data.domains import LARGEST, Space, measure
from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.linear.engine import ImpossibleBoxesEngine, LinearEngine
from formalxai.linear.model import LinearModel
from formalxai.models.folding import bent_inputs, terms_behind, terms_over_groups
from formalxai.models.preprocessing import Preprocessing
from formalxai.models.tracing import NUMBERS
from formalxai.oracles.engine import Engine, ModelOracle
from formalxai.oracles.family import Family
from formalxai.oracles.plain_form import PlainForm, form_without_terms, plain_rule, written_range
from formalxai.oracles.problem import Problem
from formalxai.oracles.scores import Scores, exact_scores
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError

if TYPE_CHECKING:
    from formalxai.oracles.smt_formula import SmtFormula


class LinearModels(Family[LinearModel], model=LinearModel):
    name = "linear model"
    adds_up = True

    def engine(self, problem: Problem[LinearModel]) -> Engine[LinearModel]:
        return ImpossibleBoxesEngine(problem) if problem.impossible else LinearEngine(problem)

    def smt_oracle(self, problem: Problem[LinearModel], backend: str) -> ModelOracle[LinearModel]:
        from formalxai.linear.smt import LinearSmtOracle

        return LinearSmtOracle(problem, backend)

    def behind(self, model: LinearModel, steps: Preprocessing) -> LinearModel:
        if bent_inputs(steps).any():
            raise UnsupportedModelError("A step makes this linear model non-linear, and is followed only before trees.")
        is_read_once = np.bincount(steps.sources, steps.in_state(*NUMBERS)).max() <= 1
        return replace(terms_behind(model, steps), monotone=model.monotone and bool(is_read_once))

    def over_groups(self, model: LinearModel, grouping: Grouping, schema: Schema) -> LinearModel:
        return terms_over_groups(model, grouping, schema)

    def smt_formula(self, problem: Problem[LinearModel]) -> "SmtFormula":
        from formalxai.linear.smt import LinearFormula

        return LinearFormula(problem)

    def plain_form(self, model: LinearModel, schema: Schema, as_classes: bool) -> PlainForm:
        return linear_form(model, schema)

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
            elif j in model.stairs and space.low[j] < space.high[j]:
                measure(space, j, schema.names[j])  # it refuses a domain that has no uniform distribution
                low, high = model.pieces(j, space)
                values, counts = low / 2 + high / 2, high - low + space.integer[j]
            elif model.slope[j, margin] or j in model.stairs or space.missing[j]:
                values = np.nan_to_num([space.low[j] / 2 + space.high[j] / 2])  # a range's mean term is its middle's
                counts = np.array([measure(space, j, schema.names[j])])
            else:
                continue
            terms = factor * model.terms_of(j, np.append(values, np.nan))[:, margin]
            means[j] = np.average(terms, weights=np.append(counts, space.missing[j]))
            own[j] = factor * model.terms_of(j, point[j : j + 1])[0, margin]
        return exact_scores(own - means, "linear", len(point), float(factor * model.intercept[margin] + means.sum()))


def linear_form(model: LinearModel, schema: Schema) -> PlainForm:
    rule = plain_rule(model, len(model.intercept))
    form = form_without_terms(model, schema, rule, model.intercept)
    form["slack"] += model.slack_constant
    for j, column in enumerate(form["columns"]):
        slopes = rule.addends(model.slope[j].tolist())
        terms = [[[written_range(low, high)], rule.addends(row), slopes] for low, high, row in _pieces(model, j)]
        column["terms"] = [*terms, [[None], rule.addends(model.missing_term[j].tolist()), {}]]
        column["slack"] = float(model.slack_slope[j])
    return form


def _pieces(model: LinearModel, feature: int) -> list[tuple[float, float, list[float]]]:
    """The ranges on which a feature adds a constant besides its slope, and those constants."""
    if (table := model.category_terms.get(feature)) is not None:
        lows, highs = np.arange(len(table)), np.append(np.arange(len(table) - 1), LARGEST)
    elif (stairs := model.stairs.get(feature)) is not None:
        lows, highs = np.append(-LARGEST, np.nextafter(stairs.ends, np.inf)), np.append(stairs.ends, LARGEST)
        table = stairs.terms
    else:
        return [(-LARGEST, LARGEST, [])]
    pieces = zip(lows.clip(-LARGEST).tolist(), highs.clip(None, LARGEST).tolist(), table.tolist(), strict=True)
    return [(low, high, row) for low, high, row in pieces if low <= high]
