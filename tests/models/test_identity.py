"""A refitted model is noticed, and a model's fingerprint follows its content."""

import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
import xgboost
from catboost import CatBoostClassifier
from sklearn.ensemble import (
    BaggingClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import formalxai as fx
from formalxai.importers.importing import as_black_box

X = np.random.default_rng(0).normal(size=(60, 2))
Y, OTHER = (X[:, 0] > 0) * 1, (X[:, 1] > 0) * 1


def refit(model):
    model.fit(X, OTHER)


def grow(option):
    return lambda model: model.set_params(**{option: 5}).fit(X, Y)


def scaled_tree():
    return make_pipeline(StandardScaler(), DecisionTreeClassifier(random_state=0))


CHANGES = {
    "tree": (lambda: DecisionTreeClassifier(random_state=0), refit),
    "neighbours": (KNeighborsClassifier, refit),
    "xgboost": (lambda: xgboost.XGBClassifier(n_estimators=2), refit),
    "lightgbm": (lambda: lightgbm.LGBMClassifier(n_estimators=2, verbose=-1), refit),
    "catboost": (lambda: CatBoostClassifier(2, verbose=0, thread_count=1, allow_writing_files=False), refit),
    "search": (lambda: GridSearchCV(DecisionTreeClassifier(random_state=0), {"max_depth": [1]}, cv=2), refit),
    "warm forest": (lambda: RandomForestClassifier(2, warm_start=True, random_state=0), grow("n_estimators")),
    "warm boosting": (
        lambda: GradientBoostingClassifier(n_estimators=2, warm_start=True, random_state=0),
        grow("n_estimators"),
    ),
    "warm histogram": (
        lambda: HistGradientBoostingClassifier(max_iter=2, warm_start=True, random_state=0),
        grow("max_iter"),
    ),
    "partial fit": (lambda: SGDClassifier(random_state=0), lambda model: model.partial_fit(X, OTHER)),
    "edited in place": (lambda: SGDClassifier(random_state=0), lambda model: model.coef_.fill(1)),
    "first step": (scaled_tree, lambda model: model[0].fit(X + 1)),
    "last step": (scaled_tree, lambda model: refit(model[-1])),
    "replaced step": (scaled_tree, lambda model: model.set_params(standardscaler=StandardScaler().fit(X + 1))),
}


@pytest.mark.parametrize("kind", CHANGES)
def test_a_change_is_noticed_here_and_in_a_worker_and_alters_the_fingerprint(kind):
    make, change = CHANGES[kind]
    black_box = as_black_box(model := make().fit(X, Y))
    model.predict(X)
    copy = pickle.loads(pickle.dumps(black_box))
    before = black_box.fingerprint
    assert before == copy.fingerprint == as_black_box(make().fit(X, Y)).fingerprint
    change(model)
    for stale in (black_box, pickle.loads(pickle.dumps(black_box))):
        with pytest.raises(fx.FormalXAIError, match="refitted"):
            stale.read(X, "X")
    copy.check_unchanged()
    assert as_black_box(model).fingerprint != before


def test_a_booster_that_trains_on_is_noticed():
    rows = xgboost.DMatrix(X, Y)
    black_box = as_black_box(booster := xgboost.train({}, rows, 1))
    booster.update(rows, 1)
    with pytest.raises(fx.FormalXAIError, match="refitted"):
        black_box.check_unchanged()


def test_a_model_behind_a_function_is_watched_too():
    model = DecisionTreeClassifier().fit(X, Y)
    explainers = [fx.NuShapExplainer(f, X, sample="data") for f in (model.predict, lambda rows: model.predict(rows))]
    refit(model)
    for explainer in explainers:
        with pytest.raises(fx.FormalXAIError, match="refitted"):
            explainer(X[:1])


def test_a_function_whose_model_is_replaced_is_noticed():
    model = DecisionTreeClassifier().fit(X, Y)
    black_box = as_black_box(lambda rows: model.predict(rows))
    model = DecisionTreeClassifier().fit(X, OTHER)
    with pytest.raises(fx.FormalXAIError, match="refitted"):
        black_box.check_unchanged()


@pytest.mark.parametrize(
    "wrap", [lambda tree: GridSearchCV(tree, {}, cv=2), BaggingClassifier, lambda tree: VotingClassifier([("a", tree)])]
)
def test_refitting_what_a_wrapper_has_copied_is_no_change(wrap):
    template = DecisionTreeClassifier().fit(X, Y)
    explainer = fx.PairwiseExplainer(wrap(template).fit(X, Y), X, output="prediction")
    before = explainer(X[:1]).values
    refit(template)
    assert np.array_equal(explainer(X[:1]).values, before)


def test_functions_differ_by_their_code_and_their_variables():
    def above(limit):
        return lambda rows: rows[:, 0] > limit

    prints = [as_black_box(f).fingerprint for f in (above(0), above(0), above(1), lambda rows: rows[:, 1] > 0)]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 3


@pytest.mark.slow
def test_the_fingerprint_is_the_same_in_another_process(tmp_path):
    model = make_pipeline(StandardScaler(), RandomForestClassifier(3)).fit(X, Y)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(model))
    code = "import sys, formalxai as fx; print(fx.import_model(sys.argv[1], allow_pickle=True).black_box.fingerprint)"
    printed = subprocess.check_output([sys.executable, "-c", code, tmp_path / "model.pkl"], text=True)
    assert printed.strip() == as_black_box(model).fingerprint
