"""A new family in one file, with nothing else touched: models that count the yes-or-no features that are on."""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

import formalxai as fx
from formalxai.core.schema import schema_of
from formalxai.families.base import Family
from formalxai.importers.importing import IMPORTERS
from formalxai.models.base import ImportedModel
from formalxai.models.decisions import Sign
from formalxai.oracles.on_model import ModelOracle
from formalxai.shapley.scores import exact_scores
from tests import brute


class Quorum:
    """The user's model: yes if at least `needed` of the `members` are above 0."""

    classes_ = np.array(["no", "yes"])

    def __init__(self, members, needed):
        self.members, self.needed, self.n_features_in_ = np.array(members), needed, len(members)

    def decision_function(self, rows):
        return (np.asarray(rows) > 0) @ self.members.astype(float) - self.needed + 0.5

    def predict(self, rows):
        return self.classes_[(self.decision_function(rows) > 0) * 1]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Count(ImportedModel):
    """Its representation. Sums of halves are exact, so there is no slack."""

    members: np.ndarray
    needed: int

    def terms(self, points):
        return (points > 0) * self.members * 1.0

    def margins(self, points):
        return self.terms(points).sum(axis=1, keepdims=True) - self.needed + 0.5

    def slack_at(self, points):
        return np.zeros(len(points))

    def slack_over(self, space, schema):
        return 0.0


def convert(black_box):
    source = black_box.source
    return Count(
        black_box=black_box,
        schema=schema_of(len(source.members)),
        decision=Sign(source.classes_),
        members=source.members,
        needed=source.needed,
    )


class CountOracle(ModelOracle):
    def find_in(self, region, deadline):
        (goal,) = self.problem.goals
        corners = np.array([region.low, region.high])
        gaps = goal.gap(self.problem.model.margins(corners))
        return corners[gaps.argmax()] if gaps.max() >= goal.high else None


class Counts(Family, model=Count):
    name = "count"
    adds_up = True

    def oracle(self, problem):
        return CountOracle(problem)

    def pairwise(self, model, margin, rows, references):
        return exact_scores(model.terms(rows) - model.terms(references), "count", 0, model.margins(references)[:, 0])


MODEL = Quorum([True, True, False, True], 2)
SPACE = np.array(list(itertools.product([0.0, 1.0], repeat=4)))


@pytest.fixture(autouse=True)
def importer(monkeypatch):
    monkeypatch.setitem(IMPORTERS, __name__.partition(".")[0], convert)


@pytest.mark.parametrize("row", [0, 5, 14, 15])
def test_it_has_axps_and_nushap(row):
    predictions = MODEL.predict(SPACE)
    sufficient = brute.sufficient_sets(SPACE[row] != SPACE, predictions != predictions[row])
    oracle = fx.model_oracle(MODEL, SPACE[row], data=SPACE)
    assert set(fx.enumerate_explanations(oracle).axps) == brute.minimal(sufficient)
    expected = np.array(brute.nushap(sufficient, 4), float)
    np.testing.assert_allclose(fx.NuShapExplainer(MODEL, SPACE)(SPACE[row]).values[0], expected, atol=1e-12)
    np.testing.assert_allclose(
        fx.nushap(oracle, method="sampling", epsilon=0.02, alpha=1e-6).values, expected, atol=0.02
    )


def test_it_has_pairwise_values_by_its_own_route():
    found = fx.PairwiseExplainer(MODEL, output="raw")(SPACE[14], SPACE[3])[0]
    expected = brute.pairwise(MODEL.decision_function, pd.DataFrame(SPACE[14:15]), pd.DataFrame(SPACE[3:4]))
    assert found.method == "count"
    np.testing.assert_allclose(found.values, expected)


@pytest.mark.parametrize("backend", ["sat", "smt"])
def test_what_its_adapter_lacks_is_refused(backend):
    with pytest.raises(fx.UnsupportedModelError, match="A count has no"):
        fx.model_oracle(MODEL, SPACE[0], data=SPACE, backend=backend)
