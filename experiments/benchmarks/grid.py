"""Ten data sets and four libraries, each model at its library's defaults."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import formalxai as fx
from experiments.datasets import classified, homes, locate

DATA_SETS = (
    "breast_cancer",
    "digits",
    "adult",
    "spambase",
    "spectf",
    "connect_4",
    "coil2000",
    "dna",
    "clean1",
    "home",
)
BOOSTED, FOREST, CATBOOST = ("XGBoost", "LightGBM"), "RandomForest", "CatBoost"
_ROWS = 5


class Study(NamedTuple):
    model: Any  # imported
    data: Any
    rows: Any  # a random order of the data's
    similarity: Any

    def explainer(self, **options: Any) -> Any:
        return fx.NuShapExplainer(self.model, self.data, similarity=self.similarity, **options)

    @property
    def chosen(self) -> Any:
        return self.rows[:_ROWS]


def study(root: Path, name: str, library: str) -> Study:
    data, target = _table(root, name)
    is_regression = name == "home"
    fitted = _default_model(library, is_regression).fit(data, target)
    similarity = fx.Similarity(prediction=fx.Relative(0.1)) if is_regression else None
    return Study(fx.import_model(fitted), data, np.random.default_rng(0).permutation(data), similarity)


def warm_up() -> None:
    """Load the compiled kernels, and silence the warnings of rows that are cut short, which the tables show."""
    from sklearn.ensemble import RandomForestClassifier

    warnings.simplefilter("ignore", fx.FormalXAIWarning)
    data, classes = classified(None)
    forest = RandomForestClassifier(5, random_state=0).fit(data, classes)
    for method in ("auto", "sampling"):
        fx.NuShapExplainer(forest, data, epsilon=0.05, method=method)(data[:1])


def _table(root: Path, name: str) -> tuple[Any, Any]:
    if name == "digits":
        from sklearn.datasets import load_digits

        data, classes = load_digits(return_X_y=True)
        return data, classes
    if name == "home":
        split = homes(locate(root, name))
        return split[0].to_numpy(), split[2]
    features, classes = classified(None if name == "breast_cancer" else locate(root, name))
    return features.to_numpy(), classes


def _default_model(library: str, is_regression: bool) -> Any:
    from lightgbm import LGBMClassifier, LGBMRegressor
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
    from xgboost import XGBClassifier, XGBRegressor

    if library == CATBOOST:
        from catboost import CatBoostClassifier

        return CatBoostClassifier(verbose=False, allow_writing_files=False)
    if library == "XGBoost":
        return (XGBRegressor if is_regression else XGBClassifier)(n_jobs=1)
    if library == "LightGBM":
        return (LGBMRegressor if is_regression else LGBMClassifier)(n_jobs=1, verbose=-1)
    return (RandomForestRegressor if is_regression else RandomForestClassifier)(random_state=0)
