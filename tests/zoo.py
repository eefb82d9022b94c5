"""Small random models of every family, each with its whole feature space as a table."""

import warnings
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, neural_network, svm, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, OrdinalEncoder, RobustScaler, StandardScaler
from xgboost import XGBClassifier, XGBRegressor, XGBRFClassifier, XGBRFRegressor

import formalxai as fx

COLOURS = ["red", "green", "blue", "grey"]
_TREE = tree.DecisionTreeClassifier, tree.DecisionTreeRegressor
_FOREST = ensemble.RandomForestClassifier, ensemble.RandomForestRegressor
_HIST = ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor
_XGB, _LGBM, _LOGISTIC = (
    (XGBClassifier, XGBRegressor),
    (LGBMClassifier, LGBMRegressor),
    (linear_model.LogisticRegression, linear_model.Ridge),
)
_SMALL = {"n_estimators": 4, "max_depth": 3}
_LIGHT = _SMALL | {
    "min_child_samples": 3,
    "verbose": -1,
    "n_jobs": 1,
    "learning_rate": 0.6,
    "min_data_per_group": 2,
    "cat_smooth": 1,
}
_NETWORK = neural_network.MLPClassifier, neural_network.MLPRegressor
_HISTOGRAM = {"max_iter": 4, "max_depth": 3, "min_samples_leaf": 3, "learning_rate": 0.6}


def _one_hot(**options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    return make_column_transformer(
        (numbers, ["a", "c"]), (OneHotEncoder(handle_unknown="ignore"), ["d"]), remainder="passthrough", **options
    )


def _ordinal():
    encoder = OrdinalEncoder(encoded_missing_value=-1)
    return make_column_transformer((encoder, ["d"]), (MinMaxScaler(), ["b", "a"]), (RobustScaler(), ["c"]))


# name: the classifier and the regressor, their options, the kind of table, and what stands in front
FAMILIES = {
    "tree": (_TREE, {"max_depth": 5}, "missing", None),
    "forest": (_FOREST, _SMALL, "missing", None),
    "forest-of-ties": (_FOREST, {"n_estimators": 4}, "plain", None),
    "extra-trees": ((ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor), _SMALL, "plain", None),
    "boosting": (
        (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor),
        _SMALL | {"learning_rate": 0.6},
        "plain",
        None,
    ),
    "histogram": (_HIST, _HISTOGRAM, "missing", None),
    "histogram-categories": (_HIST, _HISTOGRAM, "category", None),
    "xgboost": (_XGB, _SMALL, "missing", None),
    "xgboost-categories": (_XGB, _SMALL | {"enable_categorical": True, "max_cat_to_onehot": 1}, "category", None),
    "xgboost-dart": (_XGB, _SMALL | {"booster": "dart", "rate_drop": 0.5}, "plain", None),
    "xgboost-zero-missing": (_XGB, _SMALL | {"missing": 0}, "missing", None),
    "xgboost-forest": ((XGBRFClassifier, XGBRFRegressor), _SMALL, "plain", None),
    "lightgbm": (_LGBM, _LIGHT, "missing", None),
    "lightgbm-categories": (_LGBM, _LIGHT | {"max_cat_to_onehot": 1}, "category", None),
    "lightgbm-zero-missing": (_LGBM, _LIGHT | {"zero_as_missing": True}, "missing", None),
    "lightgbm-dart": (_LGBM, _LIGHT | {"boosting_type": "dart", "drop_rate": 0.5, "skip_drop": 0}, "plain", None),
    "lightgbm-forest": (_LGBM, _LIGHT | {"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1}, "plain", None),
    "logistic": (_LOGISTIC, {}, "plain", None),
    "ridge": ((linear_model.RidgeClassifier, linear_model.LinearRegression), {}, "plain", None),
    "linear-svm": ((svm.LinearSVC, svm.LinearSVR), {}, "plain", None),
    "one-hot-tree": (_TREE, {"max_depth": 5}, "text", _one_hot),
    "one-hot-forest": (_FOREST, _SMALL, "text", _one_hot),
    "one-hot-logistic": (_LOGISTIC, {}, "text", _one_hot),
    "one-hot-network": (_NETWORK, {"hidden_layer_sizes": (4,), "solver": "lbfgs", "max_iter": 30}, "text", _one_hot),
    "sparse-xgboost": (_XGB, _SMALL, "text", lambda: _one_hot(sparse_threshold=1)),
    "ordinal-lightgbm": (_LGBM, _LIGHT, "text", _ordinal),
    "ordinal-histogram": (_HIST, _HISTOGRAM, "text", _ordinal),
}
TASKS = ("binary", "multiclass", "regression")
LINEAR = {"logistic", "ridge", "linear-svm", "one-hot-logistic", "one-hot-network"}  # they have no CNF


@dataclass(frozen=True)
class Case:
    model: object
    imported: object
    space: pd.DataFrame
    domains: dict
    predictions: np.ndarray

    def differs(self, points, row, tolerances=None):
        def column(name):
            values, own = points[name].astype(object), self.space[name].iloc[row]
            if pd.isna(own):
                return values.notna()
            return (
                ~((values.astype(float) - own).abs() <= tolerances[name])
                if name in (tolerances or {})
                else values != own
            )

        return np.array([column(name) for name in self.space], bool).T

    def changed(self, predictions, row, tolerance=None):
        if tolerance is None:
            return predictions != self.predictions[row]
        return np.abs(predictions.astype(float) - float(self.predictions[row])) > tolerance


@cache
def case(family, task, seed):
    """`family` is one of `FAMILIES`, or of `wider_zoo.ENTRIES`."""
    if family not in FAMILIES:
        return _wider_case(family, task, seed)
    (classifier, regressor), options, kind, front = FAMILIES[family]
    space, domains, table, target = _task(family, task, seed, kind)
    if task != "regression" and "xgboost" not in family:
        target = np.array(["yes", "no", "maybe"])[target]
    model = (regressor if task == "regression" else classifier)(**options)
    model = model.set_params(random_state=seed) if "random_state" in model.get_params() else model
    with warnings.catch_warnings(action="ignore"):
        model = (model if front is None else make_pipeline(front(), model)).fit(table, target)
        return Case(model, fx.import_model(model), space, domains, model.predict(space))


def _wider_case(family, task, seed):
    from tests import wider_zoo

    entry = wider_zoo.ENTRIES[family]
    space, domains, table, target = _task(family, task, seed, entry.kind)
    target = np.exp(target / 4) if task == "regression" else target
    with warnings.catch_warnings(action="ignore"):
        model = entry.make(wider_zoo.Draft(task, seed, table, target))
        if seeds := {name: seed for name in model.get_params() if name.endswith("random_state")}:
            model.set_params(**seeds)
        model.fit(table, target)
        return Case(model, fx.import_model(model), space, domains, np.ravel(model.predict(space)))


def _task(family, task, seed, kind):
    """The feature space as a table and as domains, and some of its rows with their targets."""
    rng, gap = np.random.default_rng([seed, *family.encode(), *task.encode()]), [np.nan] * (kind != "plain")
    values = {"a": [0, 1, 2, 3, *gap], "b": [-1, 0, 1, 2], "c": [0, 0.1, 2.5, *gap], "d": [0, 1, 2]}
    domains = {
        "a": fx.Integer(0, 3, missing=bool(gap)),
        "b": fx.Integer(-1, 2),
        "c": fx.Categorical(values["c"]),
        "d": fx.Integer(0, 2),
    }
    if kind in ("category", "ordered", "text", "words"):  # words are text that is never missing
        values["d"] = COLOURS if kind == "words" else [*COLOURS, np.nan]
        domains["d"] = fx.Categorical(values["d"])
    space = pd.DataFrame(list(product(*values.values())), columns=list(values))
    if kind in ("category", "ordered"):
        space = space.astype({"d": pd.CategoricalDtype(COLOURS, ordered=kind == "ordered")})
    codes = [pd.factorize(space[name], use_na_sentinel=False)[0] for name in space]
    truth = sum(rng.normal(size=5)[code] for code in codes) + rng.normal(size=(5, 5))[codes[0], codes[3]]
    rows = rng.integers(len(space), size=150)
    target = truth[rows] + rng.normal(size=len(rows)) / 2
    if task != "regression":
        target = pd.qcut(target, [0, 0.35, 1] if task == "binary" else 3, labels=False)
    return space, domains, space.iloc[rows], target


def game_oracle(cxps):
    """A sample in which the rows that predict otherwise differ from the instance exactly on these sets."""
    cxps = np.asarray(cxps, bool)
    return fx.SampleOracle(cxps.astype(np.int8), np.ones(len(cxps), int), np.zeros(cxps.shape[1]), 0)


@cache
def hard_model():
    """A forest on noise. Few of its queries end within a second."""
    rng = np.random.default_rng(0)
    data = rng.normal(size=(3_000, 60))
    forest = ensemble.RandomForestClassifier(150, min_samples_leaf=2, random_state=0)
    return fx.import_model(forest.fit(data, data[:, :30].sum(axis=1) + rng.normal(size=len(data)) > 0)), data


def by_family_and_task(cases, turn, quick_every=1):
    """Parametrize a test by (family, task). It is marked thorough, except on one task of each family.

    That is a family's first, second or third, as `turn` is 0, 1 or 2, and the next one for the next family. So tests
    of different turns meet every task between them. It is slow, except for one family in `quick_every`.
    """
    tasks_of, params = {}, []
    for family, task in cases:
        tasks_of.setdefault(family, []).append(task)
    for k, (family, tasks) in enumerate(tasks_of.items(), turn):
        for task in tasks:
            if task != tasks[k % len(tasks)]:
                params.append(pytest.param(family, task, marks=pytest.mark.thorough))
            else:
                params.append(pytest.param(family, task, marks=pytest.mark.slow if k % quick_every else ()))
    return pytest.mark.parametrize(("family", "task"), params)
