"""The table in docs/models.md says what the code imports, and the rest is refused by name."""

import re
from pathlib import Path

import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PowerTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import all_estimators

import formalxai as fx
from formalxai.importers import from_sklearn, importing, meta_estimators
from formalxai.models import tracing, unwrapping

pytestmark = pytest.mark.filterwarnings("ignore")
X = np.random.default_rng(0).integers(1, 4, size=(60, 3)).astype(float)
Y = (X[:, 0] == X[:, 1]) + 1
OF_SKLEARN = ("Trees", "Boosted", "Linear", "Naive", "Networks", "Neighbours")
QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}


def listed(*kinds):
    """The names in those rows of the table."""
    page = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
    table = page.partition("| Kind | Supported | Where |\n")[2].partition("\n\n")[0]
    rows = [line.split("|") for line in table.splitlines()]
    names = [name for row in rows if row[1].strip().startswith(kinds) for name in re.findall("`(.+?)`", row[2])]
    return {name.replace("…", task) for name in names for task in ("Classifier", "Regressor")}


def test_the_table_lists_what_the_code_imports():
    assert listed(*OF_SKLEARN) == set(from_sklearn._IMPORTERS)
    assert listed("Boosting", "Additive") == set(importing.IMPORTERS) - {"sklearn", "imblearn"}
    assert listed("Committees") == set(meta_estimators.NAMES)
    movers = {*unwrapping.THRESHOLDS, unwrapping.CALIBRATION, unwrapping.TRANSFORMED_TARGET}
    assert listed("Wrappers") == movers | {"FrozenEstimator", "Pipeline"}
    assert listed("Steps") == {*tracing.BY_COLUMN, "SimpleImputer", "ColumnTransformer"}
    assert listed("Functions") == {f"np.{function.__name__}" for function in (*tracing._RISING, np.negative)}


def test_every_listed_model_of_scikit_learn_imports():
    small = {"n_estimators": 3, "max_iter": 3, "kernel": "linear", "cv": 2, "max_subpopulation": 20, "Cs": 2}
    for name, kind in all_estimators():
        if name in listed(*OF_SKLEARN):
            model = kind()
            model.set_params(**{key: value for key, value in small.items() if key in model.get_params()})
            oracle = fx.model_oracle(model.fit(X, Y), X[0], data=X, similarity=fx.Similarity(prediction=0))
            assert oracle.prediction == pytest.approx(model.predict(X[:1])[0]), name


def test_every_listed_function_is_followed():
    table = X / 4
    for function in (*tracing._RISING, np.negative):
        rows = table + 1 if function is np.arccosh else table
        model = make_pipeline(FunctionTransformer(function), DecisionTreeClassifier(max_depth=2)).fit(rows, Y)
        assert fx.model_oracle(model, rows[0], data=rows).prediction == model.predict(rows[:1])[0]


def vote(kind, *members, **options):
    return kind([(f"member{k}", member) for k, member in enumerate(members)], **options)


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (ensemble.AdaBoostRegressor(n_estimators=2), "AdaBoostRegressor.*median"),
        (ensemble.AdaBoostClassifier(LogisticRegression(), n_estimators=2), "LogisticRegression.*DecisionTree"),
        (ensemble.BaggingRegressor(KNeighborsRegressor(), 2), "member.*KNeighborsRegressor"),
        (vote(ensemble.VotingClassifier, ensemble.RandomForestClassifier(2)), "RandomForestClassifier.*voting='soft'"),
        (vote(ensemble.VotingClassifier, LogisticRegression(), voting="soft"), "LogisticRegression.*do not add up"),
        (vote(ensemble.VotingRegressor, LinearRegression(), DecisionTreeRegressor()), "both trees and linear"),
        (CalibratedClassifierCV(LogisticRegression(), cv=2), "ensemble=False"),
        (FixedThresholdClassifier(SVC(kernel="linear", probability=True)), "SVC.*decision_function"),
        (TransformedTargetRegressor(func=np.log, inverse_func=lambda y: np.exp(y)), "'<lambda>'.*np.log1p"),
        (TransformedTargetRegressor(func=np.sqrt, inverse_func=np.square), "np.square.*below 0"),
        (make_pipeline(FunctionTransformer(lambda x: x), DecisionTreeClassifier()), "'<lambda>'.*np.log1p"),
        (make_pipeline(FunctionTransformer(np.square), DecisionTreeClassifier()), "'square'"),
        (
            make_pipeline(
                make_column_transformer((PowerTransformer(), [0]), ("passthrough", [0])), LogisticRegression()
            ),
            "'x0' twice, and PowerTransformer bends",
        ),
        (CatBoostRegressor(2, loss_function="RMSEWithUncertainty", **QUIET), "several outputs"),
    ],
)
def test_what_has_no_exact_form_is_refused_by_name(model, named):
    with pytest.raises(fx.UnsupportedModelError, match=f"{named}.*scope='sample'"):
        fx.import_model(model.fit(X, Y))


def test_combinations_of_categories_are_refused_with_the_option_that_avoids_them():
    def fitted(**options):
        return CatBoostClassifier(10, depth=3, cat_features=[0, 1], **QUIET, **options).fit(X.astype(int), Y)

    with pytest.raises(fx.UnsupportedModelError, match=r"combination of 'x0'.* 'x\d'.*max_ctr_complexity=1"):
        fx.import_model(fitted(max_ctr_complexity=2))
    fx.import_model(fitted(max_ctr_complexity=1))


def test_a_bag_of_boosted_models_is_refused_by_name():
    balanced = pytest.importorskip("imblearn.ensemble")
    with pytest.raises(fx.UnsupportedModelError, match=r"EasyEnsembleClassifier.*do not add up.*scope='sample'"):
        fx.import_model(balanced.EasyEnsembleClassifier(1).fit(X, Y))
