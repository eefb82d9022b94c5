"""Proven rules against enumeration through the library's own predict."""

import math
import pickle
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Perceptron
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import formalxai as fx
from tests import wider_zoo, zoo

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def meets(condition, column):
    if isinstance(condition, fx.Categorical):
        present = column.isin(condition.values)
    else:
        present = column.between(condition.low, condition.high)
    return (present | (column.isna() & condition.missing)).to_numpy()


def next_values(condition, column):
    """The values of a finite domain by any one of which a condition could be widened."""
    barred = column[~meets(condition, column)].drop_duplicates()
    if isinstance(condition, fx.Categorical):
        return barred
    return barred[barred.isna() | barred.isin([condition.low - 1, condition.high + 1])]


def check_rule(rule, space, changed):
    met = {name: meets(condition, space[name]) for name, condition in rule.conditions.items()}
    everywhere = np.ones(len(space), bool)
    covered = np.all([everywhere, *met.values()], axis=0)
    assert (rule.covers(space) == covered).all()
    assert not changed[covered].any()
    for name, condition in rule.conditions.items():
        others = np.all([everywhere, *(rows for other, rows in met.items() if other != name)], axis=0)
        assert changed[others].any(), f"{name} can be dropped"
        for value in next_values(condition, space[name]):
            added = space[name].isna() if pd.isna(value) else space[name] == value
            assert changed[others & added.to_numpy()].any(), f"{name} can also be {value}"
    return covered


def check_family(family, task, seed, backend, n_rows):
    case, rng = zoo.case(family, task, seed), np.random.default_rng([seed, *family.encode(), *task.encode()])
    row, data = rng.integers(len(case.space)), case.space.sample(n_rows, random_state=seed) if n_rows else None
    tolerance = float(np.std(case.predictions) * rng.uniform(0.3, 1.5)) if task == "regression" else None
    similarity = fx.Similarity(prediction=tolerance)
    rule = fx.find_rule(
        fx.model_oracle(
            case.imported,
            case.space.iloc[[row]],
            data=data,
            domains=case.domains,
            similarity=similarity,
            backend=backend,
        )
    )
    covered = check_rule(rule, case.space, case.changed(case.predictions, row, tolerance))
    assert covered[row]
    assert (rule.proven, rule.maximal, rule.precision) == (True, True, 1)
    assert rule.coverage == (None if data is None else covered[data.index].mean())


@zoo.by_family_and_task([*product(zoo.FAMILIES, zoo.TASKS), *dict(wider_zoo.CASES).items()], turn=0, quick_every=2)
def test_a_rule_holds_and_cannot_be_widened(family, task, seed):
    check_family(family, task, seed, "search", n_rows=12)


@pytest.mark.parametrize("task", zoo.TASKS)
@pytest.mark.parametrize(
    ("family", "backend"),
    [
        *product(["one-hot-tree", "forest", "lightgbm-categories"], ["sat", "smt", "cvc5"]),
        *product(["one-hot-logistic"], ["smt", "cvc5"]),
    ],
)
def test_the_solvers_give_such_rules_too(family, backend, task, seed):
    check_family(family, task, seed, backend, n_rows=4 if task == "binary" else 0)


@pytest.mark.parametrize("family", ["tree", "xgboost", "lightgbm-zero-missing", "logistic"])
def test_a_real_bound_cannot_move(family, seed):
    case = zoo.case(family, "multiclass", seed)
    data = case.space.astype(float).dropna()
    for row in np.random.default_rng(seed).choice(len(data), 3):
        instance = data.iloc[[row]]
        conditions = fx.find_rule(fx.model_oracle(case.imported, instance, data=data)).conditions

        def holds(domains, instance=instance):
            return fx.model_oracle(case.imported, instance, data=data, domains=domains).is_waxp([])

        assert holds(conditions)
        for name, condition in conditions.items():
            low, high, step = condition.low, condition.high, 1e-6
            assert low == data[name].min() or not holds(conditions | {name: fx.Real(low - step, high)})
            assert high == data[name].max() or not holds(conditions | {name: fx.Real(low, high + step)})


@pytest.mark.parametrize("family", ["forest", "one-hot-logistic"])
def test_features_are_avoided_wherever_a_reason_without_them_exists(family, seed):
    case = zoo.case(family, "binary", seed)
    for row in np.random.default_rng(seed).choice(len(case.space), 3):
        oracle = fx.model_oracle(case.imported, case.space.iloc[[row]], data=case.space[::40], domains=case.domains)
        axps = fx.enumerate_explanations(oracle).axps
        for avoid in (["a"], ["d"], ["c", "b"]):
            without = [axp for axp in axps if not set(avoid) & set(axp.names)]
            rule, smallest = fx.find_rule(oracle, avoid=avoid), fx.find_axp(oracle, avoid=avoid, smallest=True)
            check_rule(rule, case.space, case.changed(case.predictions, row))
            assert set(avoid).isdisjoint(rule.conditions) == bool(without)
            assert fx.find_axp(oracle, avoid=avoid) in (without or axps)
            assert smallest in (without or axps)
            assert all(len(smallest) <= len(axp) for axp in without)


def test_a_rule_covers_far_more_than_an_axp(cancer):
    model, data = cancer
    rule = fx.find_rule(fx.model_oracle(model, data[19:20], data=data))
    assert rule.coverage == rule.covers(data).mean() > 0.2
    assert (model.predict(data[rule.covers(data)]) == rule.prediction).all()
    assert str(pickle.loads(pickle.dumps(rule))) == str(rule)


def test_a_rule_covers_no_row_that_its_proof_does_not_reach():
    data = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["a", "b"])
    classes = 10 * data.a + data.b > 5.5
    beyond = pd.DataFrame({"b": [0.5, -100, np.nan], "a": 0.95})
    for model, expected in (
        (LogisticRegression(), [True, False, False]),
        (DecisionTreeClassifier(max_depth=1), [True, True, False]),
    ):
        rule = fx.find_rule(fx.model_oracle(model.fit(data, classes), beyond[:1], data=data))
        assert list(rule.conditions) == ["a"]
        assert rule.covers(beyond).tolist() == expected


def test_without_data_a_range_is_open():
    model = XGBClassifier(n_estimators=3).fit(np.arange(20.0)[:, None], np.arange(20) >= 10)
    rule = fx.find_rule(fx.model_oracle(model, [15]))
    assert (rule.conditions["x0"].high, rule.coverage) == (math.inf, None)
    assert str(rule) == "IF x0 ≥ 10 THEN prediction = 1\nProven for all values that are not missing."


def test_a_regression_rule_stays_within_the_tolerance():
    data = pd.DataFrame({"sqft": [1013, 1790, 2507, 4670]})
    model = LinearRegression().fit(data, 300 * data.sqft + 0.123)
    similarity = fx.Similarity(prediction=fx.Relative(0.1))
    rule = fx.find_rule(fx.model_oracle(model, data[2:3], data=data, similarity=similarity))
    assert str(rule).startswith("IF 2257 ≤ sqft ≤ 2757 THEN 676,800 ≤ prediction ≤ 827,400\n")


def test_at_the_time_limit_a_rule_is_still_proven():
    model, data = zoo.hard_model()
    with pytest.warns(fx.FormalXAIWarning, match="time limit"):
        rule = fx.find_rule(fx.model_oracle(model, data[0], data=data), time_limit=0.2)
    assert (rule.proven, rule.maximal, rule.covers(data)[0]) == (True, False, True)
    assert "perhaps not as wide" in str(rule)


@pytest.mark.parametrize("backend", ["search", "smt"])
@pytest.mark.parametrize("impossible", [[], [{"a": fx.Real(high=-0.5), "b": fx.Real(high=-0.5)}]])
def test_a_real_bound_stops_where_a_certificate_still_covers_it(backend, impossible):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32), columns=["a", "b"])
    model = LogisticRegression().fit(data, data.a + data.b > 0)
    oracle = fx.model_oracle(model, data[1:2], data=data, backend=backend, impossible=impossible)
    rule = fx.find_rule(oracle)
    assert rule.maximal
    assert fx.certify(oracle, rule).verdict.startswith("PROVEN")


def test_a_rule_that_a_tie_stops_is_not_called_maximal():
    data = pd.DataFrame({"flag": [False, False, True, True], "x": [0.0, 1.0, 0.5, 1.0]})
    model = Perceptron().fit(data, [0, 0, 2, 1])
    model.coef_, model.intercept_ = np.array([[0.0, 0], [1, 1], [0, 0]]), np.array([0.0, -2, -9])
    rule = fx.find_rule(fx.model_oracle(model, data[1:2], data=data))
    assert (list(rule.conditions), rule.proven, rule.maximal) == (["flag"], True, False)
    assert "perhaps not as wide" in str(rule)


def test_a_real_bound_that_no_counterexample_stops_is_not_called_maximal():
    data = pd.DataFrame({"x": [0.0, 0.25, 0.5, 1.0]})
    model = Perceptron().fit(data, [0, 0, 2, 1])
    model.coef_, model.intercept_ = np.array([[0.0], [1], [0]]), np.array([0.0, -1, -9])
    rule = fx.find_rule(fx.model_oracle(model, data[:1], data=data))
    assert (rule.conditions["x"].high, rule.maximal) == (pytest.approx(1), False)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_one_sided_domain_stays_open(sign, dtype):
    data = pd.DataFrame({"income": sign * np.array([0.0, 1, 2, 3] * 5)}, dtype=dtype)
    model = LogisticRegression().fit(data, sign * data.income > 1)
    domain = fx.Real(0) if sign > 0 else fx.Real(high=0)
    oracle = fx.model_oracle(model, data[3:4], data=data, domains={"income": domain})
    rule = fx.find_rule(oracle)
    near, far = (rule.conditions["income"].low, rule.conditions["income"].high)[::sign]
    boundary = -model.intercept_[0] / model.coef_[0, 0]
    assert (near, far) == (pytest.approx(boundary, abs=1e-7 if dtype == "float64" else 0.05), sign * math.inf)
    assert rule.maximal
    assert rule.covers(sign * np.array([[1], [1e6], [1e30]], dtype)).tolist() == [False, True, True]
    assert fx.certify(oracle, rule).verdict.startswith("PROVEN")
    with pytest.raises(fx.InputError, match="no uniform distribution"):
        fx.find_rule(oracle, precision=0.9, over="uniform")


def test_a_one_sided_domain_ends_where_rounding_could_swallow_the_lead():
    """Both classes gain alike, so far enough out the intercepts are lost, and the first class wins the tie."""
    data = pd.DataFrame({"x": [0.0, 1, 2]})
    model = Perceptron().fit(data, [0, 1, 2])
    model.coef_, model.intercept_ = np.array([[1.0], [1], [0]]), np.array([0.0, 1, -9])
    rule = fx.find_rule(fx.model_oracle(model, data[:1], data=data, domains={"x": fx.Real(0)}))
    far = pd.DataFrame({"x": [2, 1e20]})
    assert (model.predict(far) == 1).tolist() == rule.covers(far).tolist() == [True, False]
    assert (str(rule).startswith("IF x ≤ "), rule.maximal) == (True, False)


@pytest.mark.slow
def test_the_search_for_a_wide_rule_has_time_for_a_forest(cancer):
    model, data = cancer
    forest = RandomForestClassifier(random_state=0).fit(data, model.predict(data))
    assert fx.find_rule(fx.model_oracle(forest, data[19:20], data=data)).coverage > 0.2


@pytest.mark.parametrize(("row", "words"), [(0, "1 of the data's 4,000 rows (under 0.1%)"), (1, "(over 99.9%)")])
def test_a_share_is_not_rounded_to_none_or_all(row, words):
    data = np.arange(4_000)[:, None]
    model = DecisionTreeClassifier().fit(data, data[:, 0] == 0)
    assert words in str(fx.find_rule(fx.model_oracle(model, data[row], data=data)))
