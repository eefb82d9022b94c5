"""A new family in one file, with nothing else touched: models that name a class by how many features are above 0.

They have no margins, and their engine knows nothing of pipelines, groups, radii or impossible boxes.
"""

import itertools
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, OneHotEncoder, StandardScaler

import formalxai as fx
from formalxai.data.boxes import side_of
from formalxai.data.schema import schema_of
from formalxai.importers.importing import IMPORTERS
from formalxai.models.decisions import NamedClass
from formalxai.models.imported import ModelWithoutMargins
from formalxai.oracles.engine import Engine
from formalxai.oracles.family import Family
from formalxai.oracles.query import Found
from tests import brute


class Tally(ClassifierMixin, BaseEstimator):
    """The user's model. The inputs above 0 cast their votes, and the total, modulo 3, is the class."""

    def __init__(self, votes=()):
        self.votes = votes

    def fit(self, rows, labels=None):
        self.classes_, self.n_features_in_ = np.array(["low", "middle", "high"]), len(self.votes)
        return self

    def predict(self, rows):
        return self.classes_[(np.asarray(rows, float) > 0) @ np.array(self.votes) // 2 % 3]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Count(ModelWithoutMargins):
    """Its representation."""

    votes: np.ndarray

    def class_at(self, points):
        return (points > 0) @ self.votes // 2 % 3


def convert(black_box):
    source = black_box.source
    schema = schema_of(len(source.votes), black_box.labels)
    return Count(black_box=black_box, schema=schema, decision=NamedClass(source.classes_), votes=np.array(source.votes))


class CountEngine(Engine):
    def search(self, query, deadline, log):
        """Only signs count, so the corners of a box stand for all its points."""
        ends = [np.ravel(side_of(query.box, j).ranges()) for j in range(self.n_features)]
        corners = np.array(list(itertools.product(*({own.min(), own.max()} for own in ends))))
        for corner in corners[self.problem.model.class_at(corners) == query.goals[0].plus]:
            yield Found(corner)


class Counts(Family, model=Count):
    name = "count"

    def engine(self, problem):
        return CountEngine(problem)


@pytest.fixture(autouse=True)
def importer(monkeypatch):
    monkeypatch.setitem(IMPORTERS, __name__.partition(".")[0], convert)


JOBS = ["chef", "clerk", "pilot"]
PEOPLE = pd.DataFrame(itertools.product(range(4), range(-1, 2), JOBS), columns=["age", "debt", "job"])
DUMMIES = pd.get_dummies(PEOPLE, dtype=int, prefix="", prefix_sep="")
WHOLE = {"age": fx.Integer(0, 3), "debt": fx.Integer(-1, 1)}
VOTES = (1, 1, 0, 1, 2)


def piped(numbers, votes=VOTES):
    steps = make_column_transformer((numbers, ["age", "debt"]), (OneHotEncoder(sparse_output=False), ["job"]))
    return make_pipeline(steps, Tally(votes)).fit(PEOPLE), PEOPLE, {}


SETTINGS = {
    "scaled": lambda: piped(StandardScaler()),
    "binned": lambda: piped(KBinsDiscretizer(2, encode="onehot-dense", strategy="uniform"), (0, 1, 1, 0, 0, 1, 2)),
    "grouped": lambda: (Tally(VOTES).fit(DUMMIES), DUMMIES, {"groups": {"job": JOBS}}),
    "grouped and scaled": lambda: (
        make_pipeline(StandardScaler(), Tally(VOTES)).fit(DUMMIES),
        DUMMIES,
        {"groups": {"job": JOBS}},
    ),
}
YOUNG_PILOT = {"age": fx.Integer(0, 1), "job": fx.Categorical(["pilot"])}


@cache
def imported(name):
    model, table, options = SETTINGS[name]()
    return fx.import_model(model), table, options, model.predict(table)


CASES = [
    pytest.param(own, marks=pytest.mark.thorough if (k + k // 2) % 2 else ())  # each setting gets one of the rows
    for k, own in enumerate(itertools.product(SETTINGS, ["plain", "radius", "impossible"], [4, 30]))
]


@pytest.fixture(params=CASES, ids=str)
def case(request):
    """An oracle, its options, and the truth: the points of its space, where each differs, and which change."""
    name, narrowing, row = request.param
    model, table, options, predictions = imported(name)
    options, is_in = options | {"domains": WHOLE}, np.ones(len(PEOPLE), bool)
    if narrowing == "radius":
        numbers, options["radius"] = PEOPLE[["age", "debt"]], 1.3
        is_in = ((numbers - numbers.iloc[row]).abs() <= 1.3 * numbers.std(ddof=0)).all(axis=1).to_numpy()
    elif narrowing == "impossible":
        is_in, options["impossible"] = ((PEOPLE.age > 1) | (PEOPLE.job != "pilot")).to_numpy(), [YOUNG_PILOT]
    oracle = fx.model_oracle(model, table[row : row + 1], data=table, **options)
    truth = PEOPLE[is_in].assign(prediction=predictions[is_in], changes=predictions[is_in] != predictions[row])
    return oracle, (model, table, options, row), truth


def test_it_has_axps_and_nushap(case):
    oracle, (model, table, options, row), truth = case
    differs = (truth[PEOPLE.columns] != PEOPLE.iloc[row]).to_numpy()
    sufficient = brute.sufficient_sets(differs, truth.changes.to_numpy())
    assert set(fx.enumerate_explanations(oracle).axps) == brute.minimal(sufficient)
    expected = np.array(brute.nushap(sufficient, 3), float)
    scores = fx.NuShapExplainer(model, table, **options)(table[row : row + 1])
    np.testing.assert_allclose(scores.values[0], expected, atol=1e-12)
    sampled = fx.nushap(oracle, method="sampling", epsilon=0.05, alpha=1e-6)
    np.testing.assert_allclose(sampled.values, expected, atol=0.05)


def test_it_has_rules(case):
    oracle, (_, table, _, row), truth = case
    rule = fx.find_rule(oracle)
    covered = rule.covers(table)
    assert rule.proven
    assert rule.maximal
    assert covered[row]
    assert covered.sum() == covered[truth.index].sum() == rule.coverage * len(table)
    assert not truth.changes[covered[truth.index]].any()


@pytest.mark.parametrize("target", [None, "middle"])
def test_it_has_the_nearest_counterfactuals(case, target):
    oracle, (_, _, _, row), truth = case
    wanted = truth[truth.changes if target is None else truth.prediction == target]
    numbers = (wanted[["age", "debt"]] - PEOPLE.iloc[row][["age", "debt"]]).abs() / PEOPLE[["age", "debt"]].std(ddof=0)
    costs = numbers.sum(axis=1) + (wanted.job != PEOPLE.job[row])
    found = fx.find_counterfactual(oracle, target=target)
    assert found.optimal
    assert found.cost == pytest.approx(costs.min())


@pytest.mark.parametrize("votes", [(1, 1), (2, 0)])
def test_it_is_followed_behind_a_scaler_over_real_numbers(votes):
    numbers = PEOPLE[["age", "debt"]].astype(float)
    model = make_pipeline(StandardScaler(), Tally(votes)).fit(numbers)
    for data in (numbers, None):
        oracle = fx.model_oracle(model, numbers[-1:], data=data)
        assert fx.find_axp(oracle).names == ("age", "debt")[: np.count_nonzero(votes)]
    assert fx.find_rule(fx.model_oracle(model, numbers[-1:], data=numbers)).conditions["age"].low == pytest.approx(1.5)


def test_what_its_adapter_lacks_is_refused():
    model = Tally(VOTES).fit(DUMMIES)
    for backend in ("sat", "smt"):
        with pytest.raises(fx.UnsupportedModelError, match="A count has no"):
            fx.model_oracle(model, DUMMIES[:1], data=DUMMIES, backend=backend)
    with pytest.raises(fx.UnsupportedModelError, match="A count has no certificates"):
        fx.certify(fx.model_oracle(model, DUMMIES[:1], data=DUMMIES), range(5))
    with pytest.raises(fx.UnsupportedModelError, match="not followed before a count"):
        fx.import_model(make_pipeline(FunctionTransformer(np.tanh), Tally(VOTES)).fit(DUMMIES))
