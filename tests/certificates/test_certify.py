"""What `fx.certify` makes of what a file does not record, of ties and close calls, and of claims to refuse."""

import dataclasses
import itertools
import json
from fractions import Fraction

import joblib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from lightgbm import LGBMClassifier
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier

import formalxai as fx
from formalxai import checker
from formalxai.cli.main import main
from tests import zoo
from tests.certificates.reviewer import model_file

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(200, 3)).round(2), columns=["age", "net income", "debt"])
Y = (X["age"] + X["net income"] + RNG.normal(size=200) / 2 > 0).astype(int)
SMALL = {"n_estimators": 8, "max_depth": 2, "n_jobs": 1}


@pytest.fixture(scope="module")
def boosted():
    return XGBClassifier(**SMALL).fit(X, Y)


@pytest.fixture(scope="module")
def oracle(boosted):
    return fx.model_oracle(boosted, X[:1], data=X)


def axp_of(model, row=X[:1], **options):
    oracle = fx.model_oracle(model, row, **options)
    return fx.certify(oracle, fx.find_axp(oracle))


def test_early_stopping_is_the_estimators_or_the_boosters(tmp_path):
    model = XGBClassifier(early_stopping_rounds=3, learning_rate=1, n_jobs=1)
    model.fit(X[:100], Y[:100], eval_set=[(X[100:], Y[100:])], verbose=False)
    best, file = model.best_iteration + 1, model_file(model, tmp_path).read_bytes()
    assert f"as an estimator does ({best} trees)" in checker.check(axp_of(model).content, file)
    assert f"as a bare Booster does ({best + 3} trees)" in checker.check(axp_of(model.get_booster()).content, file)


def test_the_verdict_states_the_marker_and_the_labels(tmp_path):
    marked, named = zoo.case("xgboost-zero-missing", "binary", 0), zoo.case("lightgbm", "binary", 0)
    for case, words in ((marked, "run with missing=0.0"), (named, "class 0 is 'no', class 1 is 'yes'")):
        certificate = axp_of(case.imported, case.space[:1], domains=case.domains)
        assert words in checker.check(certificate.content, model_file(case.model, tmp_path).read_bytes())


def test_a_file_is_read_only_where_it_is_the_whole_model(boosted):
    search = GridSearchCV(make_pipeline(XGBClassifier(**SMALL)), {}, cv=2).fit(X, Y)
    scaled = make_pipeline(StandardScaler(), XGBClassifier(**SMALL)).fit(X, Y)
    moved = FixedThresholdClassifier(XGBClassifier(**SMALL), threshold=0.8).fit(X, Y)
    assert [axp_of(model).needs_model for model in (search, scaled, moved)] == [True, False, False]


@pytest.mark.parametrize("model", [XGBClassifier(**SMALL), RandomForestClassifier(**SMALL), LogisticRegression()])
def test_a_group_of_dummies_is_one_feature(model):
    jobs = pd.get_dummies(pd.cut(X["age"], [-9, -1, 0, 1, 9], labels=list("wxyz")), "job", drop_first=True, dtype=float)
    table = X[["net income"]].join(jobs).join(X["debt"])
    oracle = fx.model_oracle(model.fit(table, Y), table[:1], data=table, groups={"job": list(jobs)})
    for claim in (
        fx.nushap(oracle, method="exact"),
        fx.find_counterfactual(oracle, fixed=["net income"]) or ["net income"],
    ):
        certificate = fx.certify(oracle, claim)
        assert "'job' is 'job_x' or 'job_y' or 'job_z' or '<none>'" in certificate.verdict
        assert certificate.needs_model == isinstance(model, XGBClassifier)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "model", [LGBMClassifier(verbose=-1, **SMALL), make_pipeline(StandardScaler(), LogisticRegression())]
)
@pytest.mark.parametrize("cost", ["l1", "l2"])
def test_the_bound_on_real_numbers_is_just_below_the_cost(model, dtype, cost):
    table = (X + 50).astype(dtype)
    oracle = fx.model_oracle(model.fit(table, Y), table[:1], data=table)
    found = fx.find_counterfactual(oracle, cost=cost)
    bound = json.loads(fx.certify(oracle, found).content)["claim"]["bound"]
    assert found.cost * (1 - (1e-6 if dtype is np.float64 else 0.1)) < bound < found.cost


def tied_forest(kind):
    """Two trees on two yes-or-no features, of which each follows one."""
    rows = np.array([[0, 0], [1, 1]] * 4)
    forests = (
        kind(2, max_features=1, bootstrap=False, random_state=k).fit(rows, rows[:, 0]) for k in itertools.count()
    )
    return next(forest for forest in forests if forest[0].tree_.feature[0] != forest[1].tree_.feature[0])


def test_a_tie_in_a_forest_is_no_close_call():
    forest = tied_forest(RandomForestClassifier)
    assert "The features {'x1'} are sufficient" in axp_of(forest, [0, 0]).verdict
    assert "The features {'x0', 'x1'} are sufficient" in axp_of(forest, [1, 1]).verdict
    at_half = FixedThresholdClassifier(forest, threshold=0.5)
    assert "The features {'x1'} are sufficient" in axp_of(at_half, [1, 1]).verdict
    assert "The features {'x0', 'x1'} are sufficient" in axp_of(at_half, [0, 0]).verdict


def test_a_prediction_at_the_very_end_of_its_tolerance_is_no_close_call():
    mean = axp_of(tied_forest(RandomForestRegressor), [0, 0], similarity=fx.Similarity(prediction=0.5))
    assert "IF 'x1' is 0 THEN the prediction is from -0.5 to 0.5" in mean.verdict
    tree = DecisionTreeRegressor().fit([[0], [1], [2]], [0, 0.1, np.nextafter(0.1, 1) + 1e-3])
    for row, end in ((0, "0"), (1, "0.1")):
        assert f"is from {end} to {end}." in axp_of(tree, [row], similarity=fx.Similarity(prediction=0)).verdict


def test_a_single_tree_may_have_any_predictions_and_any_similarity():
    rows = list(itertools.product(["u", "v"], [0, 1]))
    table = fx.TruthTable(pd.DataFrame(rows), np.array([Fraction(1, 3), Fraction(1, 2), Fraction(1), Fraction(2)]))
    similarity = fx.Similarity(prediction=lambda value, own: (value < 1) == (own < 1))
    verdict = axp_of(table, pd.DataFrame(rows[:1]), similarity=similarity).verdict
    assert "is 'u' THEN the prediction is one of [" in verdict
    assert all(label in verdict for label in ("'1/3'", "'1/2'"))


def test_a_close_call_is_refused_though_the_search_settles_it():
    model = LogisticRegression().fit([[0, 0], [1, 1]], [0, 1])
    model.coef_[:], model.intercept_[:] = 1, -1
    oracle = fx.model_oracle(model, [0, 0], domains={0: fx.Integer(0, 1), 1: fx.Integer(0, 1)})
    assert oracle.is_waxp([0])
    with pytest.raises(fx.UndecidedError, match="close call"):
        fx.certify(oracle, [0])


def test_a_target_needs_no_tolerance():
    case = zoo.case("xgboost", "regression", 0)
    lowest, same = case.space.iloc[[case.predictions.argmin()]], fx.Similarity(prediction=0)
    oracle = fx.model_oracle(case.imported, lowest, domains=case.domains, similarity=same)
    assert "is from 0.5 to inf once" in fx.certify(oracle, fx.find_counterfactual(oracle, target=(0.5, None))).verdict
    with pytest.raises(fx.UndecidedError, match="wider tolerance"):
        fx.certify(oracle, list("abcd"))


def test_false_claims_are_refused(oracle):
    axp, scores = fx.find_axp(oracle), fx.nushap(oracle, method="exact")
    rule, found = fx.find_rule(oracle), fx.find_counterfactual(oracle)
    claims = [
        list(axp)[1:],
        fx.FeatureSet(range(3), kind="axp"),
        fx.FeatureSet(range(3), kind="cxp"),
        fx.FeatureSet([2], kind="cxp"),
        dataclasses.replace(scores, values=scores.values + np.array([1e-9, -1e-9, 0])),
        dataclasses.replace(rule, conditions={}),
        dataclasses.replace(found, cost=found.cost / 2),
        dataclasses.replace(found, lower_bound=found.cost * 2),
    ]
    for claim in claims:
        with pytest.raises(ValueError, match="The claim is false"):
            fx.certify(oracle, claim)


def test_what_is_no_proof_is_refused_by_name(oracle, boosted):
    other = fx.model_oracle(boosted, X[1:2], data=X)
    refusals = {
        "Sampled scores": fx.nushap(oracle, method="sampling", epsilon=0.2),
        "only a row's nuSHAP": fx.power_index(oracle, "banzhaf"),
        "about one row": fx.NuShapExplainer(boosted, X)(X[:2]),
        "not of this oracle's instance": fx.nushap(other, method="exact"),
        "counterfactual is not of this oracle": fx.find_counterfactual(other),
        "not proven to be the nearest": dataclasses.replace(fx.find_counterfactual(oracle), optimal=False),
        "A likely rule": dataclasses.replace(fx.find_rule(oracle), proven=False),
        "the relevant features": fx.relevant_features(oracle),
        "the necessary features": fx.necessary_features(oracle),
        "no certificate for Explanations": fx.enumerate_explanations(oracle),
        "no certificate for NoneType": None,
    }
    for words, claim in refusals.items():
        with pytest.raises(fx.FormalXAIError, match=words):
            fx.certify(oracle, claim)
    with pytest.raises(ValueError, match="only a sample"):
        fx.certify(zoo.game_oracle([[1, 0]]), [0])
    with pytest.raises(fx.UndecidedError, match="time limit"):
        fx.certify(oracle, [0, 1, 2], time_limit=1e-9)


def test_a_set_that_is_not_proven_minimal_is_only_called_sufficient(oracle):
    verdict = fx.certify(oracle, fx.FeatureSet(range(3), kind="axp", minimal=False)).verdict
    assert "are sufficient" in verdict
    assert "AXp" not in verdict


@pytest.fixture
def run(tmp_path, monkeypatch, boosted):
    monkeypatch.chdir(tmp_path)
    X.assign(name="n").to_csv("table.csv", index=False)
    model_file(boosted, tmp_path)
    return lambda line: CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("command", "words"),
    [("axp", "an AXp"), ("cxp", "a CXp"), ("explain", "nuSHAP"), ("rule", "This rule"), ("counterfactual", "costs")],
)
def test_a_command_saves_what_check_accepts(run, command, words):
    assert run(f"{command} table.csv --model model.json --rows 3 --certificate proof.json").exit_code == 0
    checked = run("check proof.json --model model.json")
    assert (checked.exit_code, words in checked.stdout) == (0, True)
    XGBClassifier(**SMALL).fit(X, 1 - Y).save_model("other.json")
    for line in ("check proof.json --model other.json", "check proof.json", "check table.csv --model model.json"):
        rejected = run(line)
        assert (rejected.exit_code, rejected.stdout, rejected.stderr.count("\n")) == (1, "", 1)


@pytest.mark.slow
def test_check_translates_any_other_file_afresh(run, boosted):
    for name, labels in (("forest", Y), ("other", 1 - Y)):
        front = make_column_transformer((StandardScaler(), list(X)))
        joblib.dump(
            make_pipeline(front, RandomForestClassifier(**SMALL)).fit(X.assign(name="n"), labels), f"{name}.pkl"
        )
    assert run("axp table.csv --model forest.pkl --allow-pickle --certificate proof.json").exit_code == 0
    assert "the certificate itself holds" in run("check proof.json").stdout
    assert "the model that was given" in run("check proof.json --model forest.pkl --allow-pickle").stdout
    assert run("check proof.json --model other.pkl --allow-pickle").stderr.startswith("REJECTED")
    assert "--allow-pickle" in run("check proof.json --model forest.pkl").stderr
    boosted.save_model("model.ubj")
    run("explain table.csv --model model.ubj --certificate proof.json")
    assert run("check proof.json --model model.ubj").exit_code == 0


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("axp table.csv --model model.json --rows 0-1", "about one row"),
        ("axp table.csv --model model.json --all", "about one explanation"),
        ("cxp table.csv --prediction name", "about a model"),
        ("explain table.csv --model model.json --scope sample", "Only exact scores"),
        ("explain table.csv --model model.json --method sampling", "Only exact scores"),
    ],
)
def test_a_command_refuses_early_what_has_no_certificate(run, line, words, tmp_path):
    result = run(f"{line} --certificate proof.json")
    assert (result.exit_code, result.stdout, words in result.stderr) == (2, "", True)
    assert not (tmp_path / "proof.json").exists()
