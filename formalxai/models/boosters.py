"""The bare boosters of XGBoost, LightGBM and CatBoost, behind scikit-learn's methods."""

import json
from typing import Any

import numpy as np

from formalxai.core.errors import InputError
from formalxai.core.schema import Array
from formalxai.models.anatomy import SEVERAL_OUTPUTS, library_of


class Booster:
    """A booster as an estimator. Like the libraries' own, it picks the class with the highest probability."""

    def __init__(self, booster: Any) -> None:
        self.booster, self.library = booster, library_of(booster)
        if self.library == "xgboost":
            learner = json.loads(booster.save_config())["learner"]
            objective, count = learner["objective"]["name"], int(learner["learner_model_param"]["num_class"])
            self.n_features_in_, self.feature_names_in_ = booster.num_features(), booster.feature_names
            binary = objective == "binary:logistic"
        elif self.library == "catboost":
            objective, count = "multi" if len(booster.classes_) else "regression", len(booster.classes_)
            self.n_features_in_, self.feature_names_in_ = len(booster.feature_names_), booster.feature_names_
            binary = False
        else:
            objective, count = lightgbm_header(booster).get("objective", "custom"), booster.num_model_per_iteration()
            self.n_features_in_, self.feature_names_in_ = booster.num_feature(), booster.feature_name()
            binary = objective.startswith("binary")
        self._is_binary = binary
        self._gives_labels = objective == "multi:softmax"
        self.classes_ = np.arange(max(count, 2)) if binary or objective.startswith("multi") else None
        self.is_regressor = self.classes_ is None

    def predict(self, table: Any) -> Array:
        if self.is_regressor:
            return self._ask(table, raw=False)
        if self._gives_labels:
            return self._ask(table, raw=False).astype(np.int64)
        return np.asarray(self.predict_proba(table).argmax(axis=1))

    def predict_proba(self, table: Any) -> Array:
        if self._gives_labels:
            from scipy.special import softmax

            return np.asarray(softmax(self.decision_function(table), axis=1))
        answers = self._ask(table, raw=False)
        if answers.ndim == 2 and self._is_binary:
            raise InputError(SEVERAL_OUTPUTS)
        return answers if answers.ndim == 2 else np.column_stack([1 - answers, answers])

    def decision_function(self, table: Any) -> Array:
        return self._ask(table, raw=True)

    def _ask(self, table: Any, *, raw: bool) -> Array:
        if self.library == "lightgbm":
            return np.asarray(self.booster.predict(table, raw_score=raw))
        if self.library == "catboost":
            kind = "RawFormulaVal" if raw or self.is_regressor else "Probability"
            return np.asarray(self.booster.predict(table, prediction_type=kind))
        import xgboost

        rows = xgboost.DMatrix(table, enable_categorical=True)
        has_names = rows.feature_names is not None
        return np.asarray(self.booster.predict(rows, output_margin=raw, validate_features=has_names))


def is_bare(model: Any) -> bool:
    """Whether this is a library's own fitted booster, which lacks an estimator's methods."""
    if library_of(model) == "catboost":
        return type(model).__name__ == "CatBoost" and bool(model.is_fitted())
    return library_of(model) in ("xgboost", "lightgbm") and type(model).__name__ == "Booster"


def lightgbm_header(booster: Any) -> dict[str, str]:
    return lightgbm_fields(booster.model_to_string(num_iteration=1).partition("\nTree=")[0])


def lightgbm_fields(block: str) -> dict[str, str]:
    return {key: value for key, _, value in (line.partition("=") for line in block.split("\n"))}
