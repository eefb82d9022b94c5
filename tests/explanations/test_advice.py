"""Directions, steps, probabilities and ranges, against brute force over the model's own answers."""

import itertools
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingRegressor, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, PowerTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import formalxai as fx

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SIZES = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)
VALUES = {"a": np.arange(13.0), "b": [*np.arange(9.0), np.nan], "size": list(SIZES.categories)}
SPACE = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES)).astype({"size": SIZES})
DOMAINS = {"a": fx.Integer(0, 12), "b": fx.Integer(0, 8, missing=True)}
WEIGHTS = {"a": 0.3, "b": 0.47, "size": 1.1}
FINALS = {
    "xgboost": lambda: XGBClassifier(n_estimators=8, max_depth=3),
    "forest": lambda: RandomForestClassifier(10, random_state=0),
    "tree": lambda: DecisionTreeClassifier(max_depth=4, random_state=0),
    "logistic": LogisticRegression,
    "bent": lambda: make_pipeline(PowerTransformer(), LogisticRegression()),
    "bayes": GaussianNB,
    "network": lambda: MLPClassifier((6,), solver="lbfgs", max_iter=30, random_state=0),
    "neighbours": KNeighborsClassifier,
    "adaboost": lambda: AdaBoostClassifier(n_estimators=6, random_state=0),
    "one-against-rest": lambda: SGDClassifier(loss="log_loss", alpha=0.05, random_state=0),
}
WRAPPERS = {
    "calibrated": lambda model: CalibratedClassifierCV(model, cv=2, ensemble=False),
    "threshold": lambda model: FixedThresholdClassifier(model, threshold=0.6),
}


def codes(table):
    return np.column_stack([table.a, table.b, table["size"].cat.codes]).astype(float)


def fitted(final, n_classes, seed, wrapper=lambda model: model):
    rng = np.random.default_rng(seed)
    a, b, size = np.nan_to_num(codes(SPACE), nan=3).T
    score = a / 3 - b / 2 + size + np.sin(a) + rng.normal(size=len(a))
    target = score if n_classes is None else pd.qcut(score, n_classes, labels=False)
    front = make_column_transformer((SimpleImputer(), ["a", "b"]), (OrdinalEncoder(), ["size"]))
    rows = rng.choice(len(SPACE), 300)
    return wrapper(make_pipeline(front, StandardScaler(), final)).fit(SPACE.iloc[rows], target[rows])


def allowed_and_costs(row, options):
    moves = codes(SPACE) - (own := codes(SPACE)[row])
    is_same = (moves == 0) | (np.isnan(codes(SPACE)) & np.isnan(own))
    allowed = np.ones(len(SPACE), bool)
    for j, name in enumerate(SPACE):
        for key, is_open in (("increase", moves[:, j] > 0), ("decrease", moves[:, j] < 0)):
            allowed &= is_same[:, j] | is_open | (name not in options[key])
        if name in options["steps"]:
            allowed &= is_same[:, j] | (moves[:, j] % options["steps"][name] == 0)
    lengths = np.where(np.isnan(moves), SPACE.b.std(ddof=0), np.abs(moves))
    lengths[:, 2] = lengths[:, 2] > 0
    lengths = np.where(is_same, 0, lengths * list(WEIGHTS.values()))
    return allowed, {"l1": lengths.sum(axis=1), "l2": np.hypot.reduce(lengths, axis=1)}[options["cost"]]


def random_options(rng):
    ways = rng.choice(["increase", "decrease", "free", "free"], 3)
    options = {
        key: [name for name, way in zip(SPACE, ways, strict=True) if way == key] for key in ("increase", "decrease")
    }
    steps = {name: rng.choice([1.5, 2, 3]) for name in "ab" if rng.random() < 0.4}
    return options | {"steps": steps, "cost": str(rng.choice(["l1", "l2"]))}


def in_ranges(found):
    """Which points of the space are in the product, with the rest held."""
    inside = np.ones(len(SPACE), bool)
    for name in SPACE:
        domain = found.ranges.get(name, fx.Categorical([found.point[name]]))
        values = (
            SPACE[name].isin(domain.values)
            if isinstance(domain, fx.Categorical)
            else SPACE[name].between(domain.low, domain.high)
        )
        inside &= values | (SPACE[name].isna() & domain.missing)
    return inside


def assert_agrees(model, rng, n_questions=6):
    imported, predictions, chances = fx.import_model(model), model.predict(SPACE), model.predict_proba(SPACE)
    for row in rng.choice(len(SPACE), n_questions):
        options, least = random_options(rng), rng.choice([None, 0.6, 0.7, 0.9])
        target = rng.choice([None, *model.classes_])
        wanted = predictions != predictions[row] if target is None else predictions == target
        wanted &= chances[np.arange(len(SPACE)), predictions] >= (least or 0)
        allowed, costs = allowed_and_costs(row, options)
        oracle = fx.model_oracle(imported, SPACE.iloc[[row]], data=SPACE, domains=DOMAINS)
        try:
            found = fx.find_counterfactual(oracle, target=target, probability=least, weights=WEIGHTS, **options)
        except fx.UndecidedError as error:
            assert "no proof" in str(error)
            found = None
        if not (wanted & allowed).any():
            assert found is None
            continue
        assert found.cost == pytest.approx(costs[wanted & allowed].min())
        assert found.optimal == (found.scope == "model")
        assert least or found.optimal
        at = int(
            np.flatnonzero(
                (np.nan_to_num(codes(SPACE), nan=-1) == np.nan_to_num(codes(found.row), nan=-1)).all(axis=1)
            )[0]
        )
        assert (wanted & allowed & in_ranges(found))[at]
        assert found.ranges.keys() == found.changes.keys()
        assert (wanted & (predictions == found.prediction))[in_ranges(found)].all()
        if not least and "Neighbors" not in str(model) and found.changes:
            assert fx.certify(oracle, found).verdict.startswith("PROVEN")


@pytest.mark.parametrize(
    ("name", "n_classes"),
    [
        pytest.param(name, n, marks=[pytest.mark.thorough] * ((k + n) % 2))
        for k, name in enumerate(FINALS)
        for n in (2, 3)
    ],
)
def test_the_cost_is_the_least_and_the_ranges_hold(name, n_classes, seed):
    assert_agrees(fitted(FINALS[name](), n_classes, seed), np.random.default_rng([seed, n_classes, *name.encode()]))


@pytest.mark.parametrize(
    ("wrapper", "name"), [("calibrated", "xgboost"), ("threshold", "forest"), ("threshold", "logistic")]
)
def test_the_probability_is_the_wrappers(wrapper, name, seed):
    assert_agrees(fitted(FINALS[name](), 2, seed, WRAPPERS[wrapper]), np.random.default_rng(seed), 4)


@pytest.mark.parametrize(
    ("name", "n_classes"), [("xgboost", 2), ("xgboost", 3), ("forest", 3), ("tree", 3), ("bayes", 2)]
)
def test_a_probability_with_a_formula_is_proven(name, n_classes):
    oracle = fx.model_oracle(fitted(FINALS[name](), n_classes, 0), SPACE[8:9], data=SPACE)
    found = fx.find_counterfactual(oracle, probability=0.7)
    assert (found.scope, found.optimal, found.probability >= 0.7) == ("model", True, True)
    with pytest.raises(fx.UnsupportedModelError, match="not of probabilities"):
        fx.certify(oracle, found)


@pytest.mark.parametrize(
    "final", [LinearRegression(), GradientBoostingRegressor(n_estimators=10)], ids=["linear", "trees"]
)
def test_a_regressors_ranges_stay_in_the_target_or_beyond_the_tolerance(final, seed):
    model, rng = fitted(final, None, seed), np.random.default_rng(seed)
    predictions = model.predict(SPACE)
    for row, target in zip(rng.choice(len(SPACE), 4), [None, None, (1, 2.5), (2, None)], strict=True):
        options = random_options(rng)
        allowed, costs = allowed_and_costs(row, options)
        oracle = fx.model_oracle(
            model, SPACE.iloc[[row]], data=SPACE, domains=DOMAINS, similarity=fx.Similarity(prediction=0.5)
        )
        found = fx.find_counterfactual(oracle, target=target, weights=WEIGHTS, **options)
        wanted = (
            np.abs(predictions - predictions[row]) > 0.5
            if target is None
            else (target[0] <= predictions) & (predictions <= (target[1] or np.inf))
        )
        assert (np.inf if found is None else found.cost) == pytest.approx(costs[wanted & allowed].min(initial=np.inf))
        assert found is None or wanted[in_ranges(found)].all()


RNG = np.random.default_rng(0)
LOANS = pd.DataFrame({"income": RNG.integers(20_000, 120_000, 400), "debt": RNG.random(400)})
APPLICANT = pd.DataFrame({"income": [30_351], "debt": [1 / 3]})


def advice(model, **options):
    return fx.find_counterfactual(fx.model_oracle(model, APPLICANT, data=LOANS), **options)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_number_is_printed_shorter_on_the_proven_side(sign):
    model = DecisionTreeClassifier().fit(LOANS, sign * (LOANS.debt - 1 / 3) > 0.2)
    found = advice(model)
    printed = re.search(r"debt changes from \S+ to at (?:least|most) (\S+)", str(found))[1]
    assert len(printed) <= 8
    assert 0 <= sign * (float(printed) - found.point["debt"]) <= 1e-4
    assert model.predict(APPLICANT.assign(debt=float(printed))).all()


def test_at_least_is_printed_only_where_it_is_proven():
    rich, middling = (DecisionTreeClassifier().fit(LOANS, LOANS.income.between(80_000, most)) for most in (1e9, 99_000))
    least = LOANS.income[LOANS.income >= 80_000].min()
    assert f"income changes from 30,351 to at least {least:,} THEN" in str(advice(rich))
    assert advice(rich).ranges == {"income": fx.Integer(least, LOANS.income.max())}
    near = fx.model_oracle(middling, APPLICANT, data=LOANS, radius=2)
    assert "to between" in str(fx.find_counterfactual(near))
    found = advice(middling)
    assert f"to between {least:,} and {found.ranges['income'].high:,} THEN" in str(found)
    assert middling.predict(found.row.assign(income=found.ranges["income"].high))[0]
    assert not middling.predict(found.row.assign(income=found.ranges["income"].high + 1))[0]


@pytest.mark.parametrize("name", ["xgboost", "logistic", "bent", "network"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_steps_start_from_the_rows_own_value(name, dtype):
    data, row = LOANS.astype(dtype), APPLICANT.astype(dtype)
    model = make_pipeline(StandardScaler(), FINALS[name]()).fit(data, data.income / 1e5 - data.debt > 0.2)
    oracle = fx.model_oracle(model, row, data=data)
    found = fx.find_counterfactual(oracle, steps={"income": 500, "debt": 0.1})
    grid = pd.DataFrame(
        itertools.product(30_351 + 500 * np.arange(-20, 179), 1 / 3 + np.arange(-3, 7) / 10), columns=list(data)
    )
    costs = ((grid - APPLICANT.iloc[0]).abs() / data.std(ddof=0)).sum(axis=1)
    assert found.cost == pytest.approx(costs[model.predict(grid.astype(dtype)) == 1].min(), rel=1e-5)
    assert (found.row.income[0] - 30_351) % 500 == 0
    assert model.predict(found.row)[0]


def test_a_softmax_over_real_numbers_is_solved_to_a_thousandth():
    from scipy.optimize import minimize

    data = pd.DataFrame(RNG.normal(size=(300, 3)), columns=list("abc"))
    model = LogisticRegression().fit(data, (data.to_numpy() + RNG.normal(size=data.shape)).argmax(axis=1))
    row = data[:1] * 0
    found = fx.find_counterfactual(fx.model_oracle(model, row, data=data), target=2, probability=0.8, cost="l2")

    def to_spare(point):
        return model.predict_proba(pd.DataFrame([point], columns=list(data)))[0, 2] - 0.8

    best = minimize(
        lambda point: ((point / data.std(ddof=0)) ** 2).sum(),
        [0, 0, 1],
        constraints={"type": "ineq", "fun": to_spare},
        tol=1e-12,
    )
    assert found.lower_bound <= best.fun**0.5 <= found.cost <= 1.001 * best.fun**0.5
    ends = itertools.product(*((own.low, own.high) for own in found.ranges.values()))
    assert all(
        model.predict_proba(found.row.assign(**dict(zip(found.ranges, end, strict=True))))[0, 2] >= 0.8 for end in ends
    )


def test_the_ranges_hold_no_impossible_point():
    model = DecisionTreeClassifier().fit(LOANS, LOANS.income > 80_000)
    oracle = fx.model_oracle(
        model, APPLICANT, data=LOANS, impossible=[{"income": fx.Integer(100_000), "debt": fx.Real(0.2)}]
    )
    assert fx.find_counterfactual(oracle).ranges["income"].high == 99_999


@pytest.mark.parametrize("as_function", [False, True])
def test_a_black_box_gets_a_near_change_that_is_no_proof(as_function):
    model = fitted(SVC(), 2, 0)
    explainer = fx.NuShapExplainer(model.predict if as_function else model, SPACE, scope="sample", sample="data")
    predictions, rng = model.predict(SPACE), np.random.default_rng(0)
    for row in (8, 100, 381):
        options, oracle = random_options(rng), explainer.oracle(SPACE.iloc[[row]])
        allowed, costs = allowed_and_costs(row, options)
        if not (wanted := allowed & (predictions != predictions[row])).any():
            with pytest.raises(fx.UndecidedError, match="no proof that there is none"):
                fx.find_counterfactual(oracle, **options)
            continue
        found = fx.find_counterfactual(oracle, weights=WEIGHTS, **options)
        assert (found.scope, found.optimal, found.lower_bound) == ("sample", False, 0)
        assert found.cost == pytest.approx(costs[wanted].min())
        assert model.predict(found.row)[0] == found.prediction != predictions[row]
        assert "no proof" in str(found)
        assert not re.search("at least|at most|between", str(found))
        with pytest.raises(fx.FormalXAIError):
            fx.certify(oracle, found)


def test_a_pickle_has_the_ranges_and_the_row_without_other_categories():
    data = LOANS.assign(town=pd.Categorical(RNG.choice(["Kent", "Renton", "Tacoma"], len(LOANS))))
    model = XGBClassifier(n_estimators=3, enable_categorical=True).fit(data, data.income > 80_000)
    found = fx.find_counterfactual(fx.model_oracle(model, data[data.town == "Kent"][:1], data=data))
    again = pickle.loads(content := pickle.dumps(found))
    assert (again.ranges, str(again), model.predict(again.row)[0]) == (found.ranges, str(found), found.prediction)
    assert b"Tacoma" not in content


def test_after_a_refit_the_ranges_are_the_point():
    found = advice(model := DecisionTreeClassifier().fit(LOANS, LOANS.income > 80_000))
    model.fit(LOANS, LOANS.debt > 0.5)
    assert found.ranges["income"].low == found.ranges["income"].high == found.point["income"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"increase": ["a"], "decrease": "a"}, "'a' cannot be in both"),
        ({"increase": ["c"]}, "no column 'c'"),
        ({"steps": {"size": 1}}, "'size' is no number"),
        ({"steps": {"a": 0}}, "above 0"),
        ({"steps": 2}, "must map"),
        ({"probability": 70}, "between 0 and 1"),
    ],
)
def test_advice_that_makes_no_sense_is_refused(options, words):
    oracle = fx.model_oracle(fitted(LogisticRegression(), 2, 0), SPACE[:1], data=SPACE)
    with pytest.raises(fx.InputError, match=words):
        fx.find_counterfactual(oracle, **options)


def test_a_probability_needs_a_model_that_has_one():
    for model in (SVC(kernel="linear").fit(LOANS / 1e5, LOANS.debt > 0.5), LinearRegression().fit(LOANS, LOANS.debt)):
        with pytest.raises(fx.InputError, match="no probabilities"):
            advice(model, probability=0.7, target=None if isinstance(model, SVC) else (0, 1))
