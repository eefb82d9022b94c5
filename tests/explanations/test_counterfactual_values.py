"""By default a number moves only to values such as its column has. The cost is the least over exactly those."""

import json
import pickle
import re
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import formalxai as fx
from formalxai import checker
from formalxai.data.decimals import resolution
from formalxai.linear import nearest as linear

# Every value at each column's resolution. The data have only some of them, and the flag has no others.
STEPS = {
    "debt": np.arange(-10, 21) / 100,
    "count": np.arange(12.0),
    "price": np.arange(4, 20) * 250.0,
    "flag": np.array([-0.8, 1.2]),
}
TREES = {
    "xgboost": lambda: XGBClassifier(n_estimators=8, max_depth=3),
    "lightgbm": lambda: LGBMClassifier(n_estimators=8, num_leaves=6, min_child_samples=5, verbose=-1),
    "extra trees": lambda: ExtraTreesClassifier(3, max_depth=4, random_state=0),
}
LINEAR = {
    "logistic": lambda: make_pipeline(StandardScaler(), LogisticRegression()),
    "binned": lambda: make_pipeline(
        make_column_transformer(
            (KBinsDiscretizer(4, strategy="uniform"), ["debt", "price"]), (StandardScaler(), ["count", "flag"])
        ),
        LogisticRegression(),
    ),
}


@cache
def fitted(name, dtype):
    rng = np.random.default_rng(0)
    seen = {
        column: np.delete(values, [2, 3, 9] if len(values) > 12 else []) for column, values in STEPS.items()
    }  # holes, which only a linear model and a cell without data may use
    data = pd.DataFrame({column: rng.choice(values, 300) for column, values in seen.items()}).astype(dtype)
    standings = ((data - data.mean()) / data.std()).to_numpy() @ rng.normal(size=(4, 3)) + rng.normal(size=(300, 3))
    model = (TREES | LINEAR)[name]().fit(data, standings.argmax(axis=1))
    return model, fx.import_model(model), data


def allowed(name, oracle, data, row):
    """Each column's values, by the definition."""
    for j, column in enumerate(data):
        steps, seen = STEPS[column].astype(data[column].dtype), data[column].unique()
        if name in TREES:
            cell_of = oracle.plateaus(j)[1].searchsorted
            steps = np.union1d(seen, steps[~np.isin(cell_of(steps.astype(float)), cell_of(seen.astype(float)))])
        yield np.union1d(steps, row[column])


def requests(name, dtype, seed):
    """Random requests, each with its answer, the allowed points that meet it, and their costs."""
    (model, imported, data), rng = fitted(name, dtype), np.random.default_rng(seed)
    for norm in ["l1", "l2", "l0"]:
        row = data.iloc[[rng.integers(len(data))]]
        if rng.random() < 0.3:
            row = row.assign(debt=np.array([0.0625], dtype))  # finer than its column
        oracle = fx.model_oracle(imported, row, data=data)
        points = pd.DataFrame(product(*allowed(name, oracle, data, row)), columns=data.columns).astype(dtype)
        lengths = np.abs(points.to_numpy(float) - row.to_numpy(float)) / data.to_numpy(float).std(axis=0)
        target, most = [None, 0, 1, 2][rng.integers(4)], int(rng.choice([2, 4, 4]))
        predictions = model.predict(points)
        wanted = predictions != oracle.prediction if target is None else predictions == target
        wanted &= (lengths > 0).sum(axis=1) <= most
        costs = np.linalg.norm(lengths[wanted], {"l0": 0, "l1": 1, "l2": 2}[norm], axis=1)
        if wanted.any():
            yield oracle, {"target": target, "cost": norm, "max_changes": most}, points, wanted, costs


@pytest.mark.parametrize("dtype", ["float64", pytest.param("float32", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TREES | LINEAR)
def test_the_cost_is_the_least_over_the_allowed_values(name, dtype, seed):
    for oracle, options, points, wanted, costs in requests(name, dtype, seed):
        found = fx.find_counterfactual(oracle, **options)
        (at,) = np.flatnonzero((points[wanted] == found.point).all(axis=1))
        assert found.optimal and found.cost == pytest.approx(costs[at])
        assert found.lower_bound <= costs.min() * (1 + 1e-12)
        assert found.cost == pytest.approx(costs.min(), rel=1e-3 if (name in LINEAR and dtype == "float32") else 1e-7)


@pytest.mark.parametrize("way", ["knapsack", pytest.param("regions", marks=pytest.mark.slow)])
def test_the_other_searches_in_steps_agree(way, seed, monkeypatch):
    monkeypatch.setattr(linear, "_PARTS_OF_A_LONG_SEARCH", 0)
    for oracle, options, _, _, costs in requests("logistic", "float64", seed):
        if way == "regions":
            oracle.nearest_search = None
        assert fx.find_counterfactual(oracle, **options).cost == pytest.approx(costs.min())


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("xgboost", "float32"),
        ("lightgbm", "float64"),
        ("logistic", "float64"),
        *(
            pytest.param(name, dtype, marks=pytest.mark.slow)
            for name, dtype in [("extra trees", "float64"), ("binned", "float64"), ("logistic", "float32")]
        ),
    ],
)
def test_the_certificate_has_the_printed_point_and_a_space_that_holds_every_allowed_value(name, dtype, seed):
    for oracle, options, points, _, costs in requests(name, dtype, seed):
        found = fx.find_counterfactual(oracle, **options)
        certificate = fx.certify(oracle, pickle.loads(pickle.dumps(found)))
        written = json.loads(certificate.content)
        assert written["claim"]["point"] == [[list(STEPS).index(name), new] for name, (_, new) in found.changes.items()]
        phrases = str(found).split("THEN")[0].replace(",", "")
        for column, old, *ends in re.findall(r"(\w+) changes from (\S+) to (?:[a-z]+ )*(\S+)(?: and (\S+))?", phrases):
            number = min(filter(None, ends), key=lambda end: abs(float(end) - float(old)))
            assert np.array(float(number), dtype) == found.point[column]
            assert re.search(rf"'{column}' is (a whole number )?{re.escape(number)}\b", certificate.verdict)
        if costs.min() > 0:
            share = 1e-2 if name in LINEAR and dtype == "float32" else 1e-6
            assert costs.min() * (1 - share) < written["claim"]["bound"] < costs.min()
        for feature in written["space"]["features"]:
            values = checker.read_set(feature["values"]) if "values" in feature else checker.EVERYTHING
            assert all(checker.overlap(values, ((x, x),)) for x in points[feature["name"]].unique().tolist())


@pytest.mark.parametrize(
    ("numbers", "bits", "step"),
    [
        ([0.25, 1.5], 64, (1, 100)),
        (np.arange(12) / 4, 64, (25, 100)),
        (np.arange(-3, 12) * 500.0, 64, (500, 1)),
        ([0, 500], 64, (1, 1)),
        (np.arange(12) * 0.1, 64, (1, 10)),
        (np.float32([0.1, 20.35]), 32, (1, 100)),
        (np.float32([0.1, 20.35]), 64, (0, 1)),
        ([1 / 3, 1], 64, (0, 1)),
        ([1e30, 3], 64, (1, 1)),
    ],
)
def test_the_resolution_of_some_numbers(numbers, bits, step):
    assert resolution(np.array(numbers, float), bits) == step


@pytest.mark.parametrize("has_data", [True, False])
def test_a_zero_or_a_count_does_not_move_by_a_hair(has_data):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"share": (rng.random(300) * (rng.random(300) < 0.3)).round(2), "count": rng.poisson(1, 300)})
    options = {"data": data} if has_data else {}
    row = pd.DataFrame({"share": [0.0], "count": [1]})
    spam = LGBMClassifier(n_estimators=10, verbose=-1).fit(data, data.share > 0)
    least = data.share[data.share > 0].min() if has_data else 0.1
    assert fx.find_counterfactual(fx.model_oracle(spam, row, **options)).changes == {"share": (0, least)}
    assert fx.find_cxp(fx.model_oracle(spam, row, **options)).witness["share"] == least
    counts = XGBClassifier(n_estimators=5).fit(data, data["count"] > 0)
    assert fx.find_counterfactual(fx.model_oracle(counts, row, **options)).changes == {"count": (1, 0)}


def test_finer_values_are_taken_only_where_no_usual_one_will_do():
    band = DecisionTreeClassifier().fit([[0.31], [0.34], [0.37]], [0, 1, 0])
    found = fx.find_counterfactual(oracle := fx.model_oracle(band, [0.1], data=[[0.1], [0.9]]))
    assert found.changes == {"x0": (0.1, 0.33)} and "since none was found with numbers kept to" in str(found)
    assert "'x0' is 0.33" in fx.certify(oracle, found).verdict
    line = LinearRegression().fit([[0.1], [0.9]], [1, 9])
    found = fx.find_counterfactual(fx.model_oracle(line, [0.1], data=[[0.1], [0.9]]), target=(3.2, 3.3))
    assert found.optimal and found.point[0] == pytest.approx(0.32) and "with any decimals" in str(found)


@pytest.mark.parametrize("values", [[0, 1], [-0.8, 1.2] * 10])
def test_none_says_so_where_it_is_not_about_the_whole_space(values):
    band, data = DecisionTreeClassifier().fit([[0.1], [0.5], [0.9]], [0, 1, 0]), np.array(values, float)[:, None]
    with pytest.warns(fx.FormalXAIWarning, match="whole numbers or levels that the data have for 'x0'"):
        assert fx.find_counterfactual(fx.model_oracle(band, data[0], data=data)) is None
    assert fx.find_counterfactual(fx.model_oracle(band, data[0], data=data, domains={0: fx.Real(-1, 2)})).optimal


@pytest.mark.parametrize("norm", ["l1", "l2"])
def test_steps_that_can_stand_in_for_each_other(norm):
    data = np.random.default_rng(0).normal(size=(200, 12)).round(2)
    oracle = fx.model_oracle(LinearRegression().fit(data, data.sum(axis=1)), data[0], data=data)
    found = fx.find_counterfactual(oracle, target=(data[0].sum() + 1.0004, None), cost=norm, time_limit=20)
    assert found.optimal and (found.point - data[0]).sum() == pytest.approx(1.01)
    assert (found.point == found.point.round(2)).all()
