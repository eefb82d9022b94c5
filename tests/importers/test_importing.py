import pickle
from dataclasses import replace
from itertools import product

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import formalxai as fx
from formalxai.importers import from_sklearn
from formalxai.trees import ensemble
from tests import brute, zoo

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
X = np.indices((4, 4)).reshape(2, -1).T.repeat(5, axis=0).astype(float)
Y = (X.sum(axis=1) > 3) * 1
REVERSED = ColumnTransformer([("both", "passthrough", [0, 1])], transformer_weights={"both": -1})


def predictions(model, case):
    return [
        fx.model_oracle(model, case.space.iloc[[row]], data=case.space).prediction
        for row in range(0, len(case.space), 23)
    ]


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (KNeighborsClassifier(metric="manhattan"), "KNeighborsClassifier.*manhattan"),
        (SVC(), "kernel 'rbf'"),
        (make_pipeline(PCA(), LogisticRegression()), "PCA"),
        (make_pipeline(FunctionTransformer(np.sin), LogisticRegression()), "FunctionTransformer"),
        (make_pipeline(REVERSED, DecisionTreeClassifier()), "transformer_weights"),
        (xgboost.XGBClassifier(booster="gblinear"), "gblinear"),
        (lightgbm.LGBMRegressor(n_estimators=3, linear_tree=True, min_child_samples=2, verbose=-1), "linear trees"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(model, named):
    with pytest.raises(fx.UnsupportedModelError, match=f"{named}.*scope='sample'"):
        fx.NuShapExplainer(model.fit(X, Y), X, similarity=fx.Similarity(prediction=0))


def test_other_refusals(monkeypatch):
    with pytest.raises(fx.FormalXAIError, match="not fitted"):
        fx.import_model(RandomForestClassifier())
    with pytest.raises(fx.UnsupportedModelError, match="several outputs"):
        fx.import_model(RandomForestRegressor(2).fit(X, X))
    monkeypatch.setattr(ensemble, "MAX_LEAVES", 3)
    with pytest.raises(fx.FormalXAIError, match=r"leaves \(limit: 3\)"):
        fx.import_model(DecisionTreeClassifier().fit(X, Y))


def test_the_self_check_catches_a_threshold_that_is_off_by_one_rounding(monkeypatch):
    read = from_sklearn._tree
    monkeypatch.setattr(from_sklearn, "_tree", lambda tree: replace(read(tree), threshold=tree.tree_.threshold))
    with pytest.raises(fx.UnsupportedModelError, match="disagrees with its predict"):
        fx.import_model(RandomForestClassifier(5, random_state=0).fit(X / 10, Y))


@pytest.mark.parametrize(
    "model",
    [
        xgboost.XGBRegressor(n_estimators=5, objective="count:poisson"),
        xgboost.XGBRegressor(n_estimators=5, objective="reg:logistic"),
        lightgbm.LGBMRegressor(n_estimators=9, objective="poisson", min_child_samples=2, verbose=-1),
        HistGradientBoostingRegressor(loss="poisson", max_iter=9, min_samples_leaf=2),
        GridSearchCV(RandomForestRegressor(3, random_state=0), {"max_depth": [1, 3]}),
    ],
)
def test_links_and_searches(model):
    answers = model.fit(X, X.sum(axis=1) / 7).predict(X)
    for row, tolerance in ((0, 0.13), (37, 0.07), (79, 0.21)):
        oracle = fx.model_oracle(model, X[row], data=X, similarity=fx.Similarity(prediction=tolerance))
        expected = brute.sufficient_sets(X[row] != X, np.abs(answers - answers[row]) > tolerance)
        assert {fixed for fixed in brute.subsets(2) if oracle.is_waxp(fixed)} == expected


@zoo.by_family_and_task(
    product(["xgboost", "xgboost-categories", "lightgbm", "lightgbm-categories"], ["binary", "multiclass"]), turn=1
)
def test_boosters_and_their_own_files(tmp_path, family, task):
    case = zoo.case(family, task, 0)
    booster = case.model.booster_ if "lightgbm" in family else case.model.get_booster()
    expected = np.searchsorted(case.model.classes_, case.predictions[::23]).tolist()
    assert predictions(fx.import_model(booster), case) == expected
    for saver, name in [(booster, "m.txt")] if "lightgbm" in family else [(booster, "m.json"), (case.model, "m.ubj")]:
        saver.save_model(tmp_path / name)
        assert predictions(fx.import_model(tmp_path / name), case) == expected
        content = (tmp_path / name).read_bytes()
        for share in (0.1, 0.5, 0.9):
            (tmp_path / name).write_bytes(content[: int(share * len(content))])
            with pytest.raises(fx.FormalXAIError, match=r"damaged|cut short|not a model"):
                fx.import_model(tmp_path / name)


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=[pytest.mark.slow] * (k % 3 > 0)) for k, name in enumerate(zoo.FAMILIES)]
)
def test_skops_files_load_as_they_are(tmp_path, family):
    case = zoo.case(family, "binary", 0)
    skops.io.dump(case.model, tmp_path / "model.skops")
    assert predictions(fx.import_model(tmp_path / "model.skops"), case) == case.predictions[::23].tolist()


def test_a_skops_file_with_foreign_code_needs_the_flag(tmp_path):
    skops.io.dump(make_pipeline(FunctionTransformer(brute.minimal), LogisticRegression()), tmp_path / "model.skops")
    with pytest.raises(fx.FormalXAIError, match=r"tests.brute.minimal.*allow_pickle"):
        fx.import_model(tmp_path / "model.skops")


@pytest.mark.parametrize(
    "dump", [lambda m, p: p.write_bytes(pickle.dumps(m)), lambda m, p: joblib.dump(m, p, compress=3)]
)
@pytest.mark.slow
def test_pickles_need_the_flag(tmp_path, dump):
    case = zoo.case("forest", "binary", 0)
    dump(case.model, path := tmp_path / "model.joblib")
    with pytest.raises(fx.FormalXAIError, match="allow_pickle=True"):
        fx.import_model(path)
    assert predictions(fx.import_model(path, allow_pickle=True), case) == case.predictions[::23].tolist()


def test_categories_beyond_ascii_are_right_or_refused():
    frame = pd.DataFrame({"c": pd.Categorical(["Köln", "Kiel", "Zürich", "Łódź"] * 20)})
    model = xgboost.XGBClassifier(enable_categorical=True).fit(frame, [1, 0, 0, 1] * 20)
    try:
        found = [fx.model_oracle(model, frame.iloc[[row]]).prediction for row in range(4)]
    except fx.UnsupportedModelError as error:
        found = "beyond ASCII" in str(error)
    assert found in (True, [1, 0, 0, 1])


@pytest.mark.parametrize(
    ("rows", "answers", "message"),
    [
        ([[0, 0], [0, 1], [1, 0]], [0, 1, 1], "3 of the 4 combinations"),
        ([[0], [1], [1]], [0, 1, 0], "Rows 1 and 2 are equal"),
    ],
)
def test_a_truth_table_is_complete_and_consistent(rows, answers, message):
    with pytest.raises(fx.FormalXAIError, match=message):
        fx.TruthTable(rows, answers)


@pytest.mark.parametrize("backend", ["search", "sat", "smt"])
def test_random_truth_tables(backend, seed):
    rng = np.random.default_rng(seed)
    rows = pd.MultiIndex.from_product([["x", "y", "z"], [False, True], [1, 5, 7]], names=list("pqr")).to_frame(
        index=False
    )
    answers = rng.choice(["up", "down"], len(rows), p=[0.8, 0.2])
    table = fx.TruthTable(rows[::-1], answers[::-1])
    for row in range(0, len(rows), 3):
        oracle = fx.model_oracle(table, rows.iloc[row], backend=backend)
        expected = brute.sufficient_sets((rows != rows.iloc[row]).to_numpy(), answers != answers[row])
        assert {fixed for fixed in brute.subsets(3) if oracle.is_waxp(fixed)} == expected
