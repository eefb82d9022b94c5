"""The one place that decides what a model is: its parts, its task, its columns and its margin.

Wrappers are looked through in any nesting. To add one, write a function that opens it, and list it in `_OPENERS`.
To add a library, give its margin a line in `_MARGIN_KEYWORDS`.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.errors import InputError

SEVERAL_OUTPUTS = "The model has several outputs. Pass a function that returns one of them."

VOTES = "votes"  # an output for our own checks: each class's share of the final estimator's votes

THRESHOLDS = ("FixedThresholdClassifier", "TunedThresholdClassifierCV")
CALIBRATION, TRANSFORMED_TARGET = "CalibratedClassifierCV", "TransformedTargetRegressor"

# What makes a library's `predict` return the margin.
_MARGIN_KEYWORDS: dict[str, dict[str, Any]] = {
    "xgboost": {"output_margin": True},
    "lightgbm": {"raw_score": True},
    "catboost": {"prediction_type": "RawFormulaVal"},
}
_MADE_UP_NAMES = ("{}", "Column_{}", "feature_{:04}")  # by pandas, LightGBM and interpret


class Opened(NamedTuple):
    """What a wrapper holds: the steps that transform a table, and the model that then gets it."""

    steps: list[Any]
    inner: Any


def _open_pipeline(model: Any) -> Opened | None:
    if not isinstance(getattr(model, "steps", None), list | tuple):
        return None
    *steps, last = (step for _, step in model.steps)
    return Opened([inner for step in steps for inner in transformers_in(step)], last)


def _open_search(model: Any) -> Opened | None:
    return Opened([], model.best_estimator_) if hasattr(model, "best_estimator_") else None


def _open_frozen(model: Any) -> Opened | None:
    return Opened([], model.estimator) if sklearn_name(model) == "FrozenEstimator" else None


def _open_threshold(model: Any) -> Opened | None:
    if sklearn_name(model) not in THRESHOLDS:
        return None
    return Opened([], getattr(model, "estimator_", model.estimator))  # around a fitted model it needs no fitting


def _open_calibration(model: Any) -> Opened | None:
    """One that averages several calibrated models is a model of its own."""
    if sklearn_name(model) != CALIBRATION or len(getattr(model, "calibrated_classifiers_", ())) != 1:
        return None
    return Opened([], model.calibrated_classifiers_[0].estimator)


def _open_transformed_target(model: Any) -> Opened | None:
    is_fitted = sklearn_name(model) == TRANSFORMED_TARGET and hasattr(model, "regressor_")
    return Opened([], model.regressor_) if is_fitted else None


_OPENERS: tuple[Callable[[Any], Opened | None], ...] = (
    _open_frozen,  # first, since it passes for whatever it holds
    _open_pipeline,
    _open_search,
    _open_threshold,
    _open_calibration,
    _open_transformed_target,
)


def transformers_in(step: Any) -> Iterator[Any]:
    """The parts of a step that act when the model predicts. A resampler acts only when it is fitted."""
    if step is None or isinstance(step, str) or hasattr(step, "fit_resample"):
        return
    if sklearn_name(step) == "FrozenEstimator":
        yield from transformers_in(step.estimator)
    elif library_of(step) in ("sklearn", "imblearn") and type(step).__name__ == "Pipeline":
        for _, inner in step.steps:
            yield from transformers_in(inner)
    else:
        yield step


@dataclass(frozen=True)
class Unwrapped:
    """A model, taken apart. A table passes through `steps` in turn, and `final` predicts on what comes out."""

    source: Any
    wrappers: tuple[Any, ...]  # the pipelines, searches and so on around `final`, outermost first
    steps: tuple[Any, ...]
    final: Any

    @classmethod
    def of(cls, source: Any) -> "Unwrapped":
        wrappers, steps, final = [], [], source
        while opened := next(filter(None, (opener(final) for opener in _OPENERS)), None):
            wrappers.append(final)
            steps += opened.steps
            final = opened.inner
        return cls(source, tuple(wrappers), tuple(steps), final)

    @property
    def first(self) -> Any:
        """The part that is handed the user's table."""
        return self.steps[0] if self.steps else self.final

    @property
    def movers(self) -> list[Any]:
        """The wrappers that make another prediction of what `final` answers, outermost first."""
        return [part for part in self.wrappers if sklearn_name(part) in (*THRESHOLDS, CALIBRATION, TRANSFORMED_TARGET)]

    @property
    def is_regressor(self) -> bool:
        """Known to be one: a function does not say."""
        from sklearn.base import RegressorMixin

        declared = getattr(self.final, "_estimator_type", None) == "regressor"
        return declared or isinstance(self.final, RegressorMixin) or getattr(self.final, "is_regressor", False) is True

    @property
    def predicts_labels(self) -> bool:
        """Whether `predict` is known to give the answer itself, so that several columns are several outputs."""
        if inspect.ismethod(self.source) and self.source.__name__ == "predict":
            return Unwrapped.of(self.source.__self__).predicts_labels
        return self.is_regressor or self.classes is not None

    @property
    def classes(self) -> Array | None:
        classes = getattr(self.source, "classes_", None)
        if classes is None or not len(classes):  # CatBoost's regressors have an empty array
            return None
        if np.ndim(classes[0]):
            raise InputError(SEVERAL_OUTPUTS)
        return np.asarray(classes)

    @property
    def width(self) -> int | None:
        """The number of columns that the model takes, if it says."""
        names = self._recorded_names()
        return len(names) if names else getattr(self.first, "n_features_in_", None) or None

    @property
    def labels(self) -> list[Any] | None:
        """The names of the columns that the model was fitted on, unless its library made them up."""
        names = self._recorded_names()
        is_made_up = any(names == [pattern.format(j) for j in range(len(names))] for pattern in _MADE_UP_NAMES)
        return None if is_made_up else names

    @property
    def is_numbered(self) -> bool:
        """Whether the model knows its columns as 0, 1, 2 and so on, as those of a frame without names are called."""
        names = self._recorded_names()
        return bool(names) and names == [str(j) for j in range(len(names))]

    @property
    def margin(self) -> Callable[[Any], Any] | None:
        """The function from a table to the model's margins, if it has any."""
        if library_of(self.final) in _MARGIN_KEYWORDS:
            return partial(self._ask_final, "predict", **_MARGIN_KEYWORDS[library_of(self.final)])
        if library_of(self.final) == "sklearn" and hasattr(self.final, "_linear_predictor"):
            return partial(self._ask_final, "_linear_predictor")
        if library_of(self.final) == "sklearn" and hasattr(self.final, "predict_joint_log_proba"):
            return partial(self._ask_final, "predict_joint_log_proba")  # naive Bayes: a column for each class
        if sklearn_name(self.final) in ("MLPClassifier", "MLPRegressor"):
            return self._last_layer
        if has_log_link(self.final):
            return self._log_of_prediction
        if self.movers and self.is_regressor:
            return partial(self._ask_final, "predict")
        if self.movers and hasattr(self.final, "decision_function"):
            return partial(self._ask_final, "decision_function")
        return getattr(self.source, "decision_function", None)

    def votes(self, table: Any) -> Any:
        """The output `VOTES`. No calibration has touched it, and a hard vote has it too."""
        if getattr(self.final, "voting", None) != "hard":
            return self._ask_final("predict_proba", table)
        ballots = np.eye(len(self.final.classes_))[self._ask_final("transform", table)]
        return np.average(ballots, axis=1, weights=self.final._weights_not_none)

    def transform(self, table: Any) -> Any:
        """What `final` is handed for this table."""
        for step in self.steps:
            table = step.transform(table)
        return table

    def check_fitted(self) -> None:
        if library_of(self.final) == "catboost":
            fitted = self.final.is_fitted()
        elif is_ebm(self.final):
            fitted = hasattr(self.final, "term_scores_")
        elif library_of(self.final) in ("sklearn", "imblearn", "xgboost", "lightgbm") and hasattr(self.final, "fit"):
            fitted = _is_fitted(self.final)
        else:
            return
        if not fitted:
            raise InputError(f"This {type(self.source).__name__} is not fitted. Call its fit method first.")

    def _ask_final(self, method: str, table: Any, **keywords: Any) -> Any:
        """A search would not pass keywords on, and a calibration has no margin to give."""
        return getattr(self.final, method)(self.transform(table), **keywords)

    def _last_layer(self, table: Any) -> Any:
        """The library's own pass through a perceptron, without the sigmoid or the softmax at its end."""
        bare = copy.copy(self.final)
        bare.out_activation_ = "identity"
        return bare._forward_pass_fast(self.transform(table))

    def _log_of_prediction(self, table: Any) -> Any:
        return np.log(self._ask_final("predict", table))

    def _recorded_names(self) -> list[Any]:
        attribute = "feature_names_" if library_of(self.first) == "catboost" else "feature_names_in_"
        names = getattr(self.first, attribute, None)
        if names is None:
            names = getattr(self.source, "feature_names_in_", None)
        return [] if names is None else [plain(name) for name in names]


def library_of(part: Any) -> str:
    """The package that an object's class comes from."""
    return type(part).__module__.partition(".")[0]


def sklearn_name(part: Any) -> str | None:
    """The name of an object's class, if that is one of scikit-learn's own. A subclass might do anything."""
    return type(part).__name__ if library_of(part) == "sklearn" else None


def is_ebm(part: Any) -> bool:
    """Whether this is one of interpret's Explainable Boosting Machines, with differential privacy or without."""
    return library_of(part) == "interpret" and type(part).__name__.removeprefix("DP").startswith("ExplainableBoosting")


def has_log_link(estimator: Any) -> bool:
    """Whether this is a regressor of scikit-learn's or interpret's that predicts the exponential of its margin."""
    if is_ebm(estimator):
        return bool(estimator.link_ == "log")
    if sklearn_name(estimator) in ("PoissonRegressor", "GammaRegressor", "TweedieRegressor"):
        return type(estimator._base_loss.link).__name__ == "LogLink"
    return library_of(estimator) == "sklearn" and getattr(estimator, "loss", None) in ("poisson", "gamma")


def _is_fitted(estimator: Any) -> bool:
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True
