"""Wrappers that leave a model's margins alone, and only move its decision.

Between the margins and the prediction they put a chain of monotone functions. A threshold on the outside is followed
inward through that chain, until it is a threshold on the margins.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from formalxai.models.affine import AffineModel
from formalxai.models.boosters import lightgbm_header
from formalxai.models.decisions import NO_MARGIN, ClassDecision, Cutoff, Regression, Threshold
from formalxai.models.guard import quietly
from formalxai.models.imported import ImportedModel
from formalxai.models.links import Curve
from formalxai.models.rounding import floor_of_quantiles, roundings_of_probability
from formalxai.models.tracing import SCALERS, full_name, range_of_function
from formalxai.models.unwrapping import CALIBRATION, Unwrapped, library_of, sklearn_name, transformers_in
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError

NAIVE_BAYES = ("GaussianNB", "MultinomialNB", "ComplementNB", "BernoulliNB", "CategoricalNB")

_PROBABILITY, _MARGIN = "predict_proba", "decision_function"
_POINTS_PER_SEGMENT = 256  # at which an isotonic calibration is looked at for noise
_NEAREST_TO_ONE = 2**10  # units, for a threshold on naive Bayes. There its slack is about 1% of the margins


def with_moved_decision(model: ImportedModel, unwrapped: Unwrapped) -> ImportedModel:
    """The import of `unwrapped.final`, with the decision that the wrappers around it make."""
    movers, rule = unwrapped.movers, model.decision
    if not movers:
        return model
    if isinstance(rule, Regression):
        return model.deciding(replace(rule, curves=_target_curves(model, rule, movers)))
    assert isinstance(rule, ClassDecision)
    if not model.shows_margins:
        raise UnsupportedModelError(f"This {type(movers[0]).__name__} has no margin to move. Explain the model inside.")
    if len(rule.classes) != 2:
        raise UnsupportedModelError(
            f"This {type(movers[0]).__name__} has {len(rule.classes)} classes, and a curve of its own for each, so no "
            "sum decides between them. Explain the model inside it."
        )
    return _with_cutoff(model, rule, unwrapped, *_outermost_test(movers[0], rule.classes))


# Classifiers


def deciding_at(model: ImportedModel, column: int, probability: float) -> ImportedModel:
    """The import that gives one class wherever that has this probability. There are two classes, or else votes."""
    rule = cast(ClassDecision, model.decision.inner if isinstance(model.decision, Cutoff) else model.decision)
    cut = Threshold(probability, probability, column)
    return _with_cutoff(model, rule, model.black_box.unwrapped, _PROBABILITY, cut)


def _with_cutoff(
    model: ImportedModel, rule: ClassDecision, unwrapped: Unwrapped, method: str, cut: Threshold
) -> ImportedModel:
    """At each stage, `cut` is a test of what `method` gives for class number `column`.

    Only the outermost wrapper's threshold counts, since each asks the next for scores and not for its prediction.
    """
    calibrations = [mover for mover in unwrapped.movers if sklearn_name(mover) == CALIBRATION]
    column = cut.above
    for calibration in calibrations:
        if column == 0:
            cut = cut.before(Curve(partial(np.add, 1.0), is_exact=True), model.unit).mirrored()  # 1 + (−p)
        cut, column = _before_calibration(calibration, cut, model.unit), 1
        method, cut = _calibrated_input(calibration.calibrated_classifiers_[0], cut, model.unit)
    cutoff = partial(Cutoff, rule.classes, rule, is_calibrated=bool(calibrations))

    if method == _PROBABILITY and (share := rule.additive("probability", column)):
        mean = Curve(partial(_divided, round(1 / share.factor)), is_exact=True)
        return model.deciding(cutoff(column, NO_MARGIN, cut.before(mean, model.unit)))
    has_two_margins = rule.additive("raw", 1) != (0, 1.0)
    if method == _PROBABILITY:
        if sklearn_name(unwrapped.final) in NAIVE_BAYES:
            model = _with_slack_of_logsumexp(cast(AffineModel, model), cut, unwrapped)
        cut = cut.before(_probability_curve(unwrapped.final, column), model.unit)
    elif has_two_margins:
        raise UnsupportedModelError(f"This {type(unwrapped.final).__name__} has two margins where one is expected.")
    cut = cut if column == 1 else cut.mirrored()
    return model.deciding(cutoff(1, 0, cut) if has_two_margins else cutoff(0, NO_MARGIN, cut))


def _with_slack_of_logsumexp(model: AffineModel, cut: Threshold, unwrapped: Unwrapped) -> AffineModel:
    """`cut` is a test of a probability, which no rounding takes below 0 or above 1."""
    if cut.low > 1 or cut.high <= 0:
        return model
    if cut.high > 1 - _NEAREST_TO_ONE * model.unit:
        raise UnsupportedModelError(
            f"This {type(unwrapped.source).__name__} decides at a probability of {min(cut.high, 1):.15g} of its "
            f"{type(unwrapped.final).__name__}. So near to 1, the rounding of that probability decides. "
            "Lower the threshold, or explain the model inside."
        )
    return replace(
        model, length=model.length + roundings_of_probability(cut.high), size_constant=model.size_constant + 1
    )


def _outermost_test(wrapper: Any, classes: Array) -> tuple[str, Threshold]:
    """The method of the wrapper whose answer decides, and the test of it."""
    if sklearn_name(wrapper) == CALIBRATION:
        over_half = math.nextafter(0.5, 1)  # the first class wins a tie
        return _PROBABILITY, Threshold(over_half, over_half, 1)
    method = wrapper.response_method
    if method == "auto":
        method = _PROBABILITY if hasattr(wrapper, _PROBABILITY) else _MARGIN
    if hasattr(wrapper, "best_threshold_"):
        threshold, positive = wrapper.best_threshold_, wrapper._curve_scorer._get_pos_label()
    else:
        threshold, positive = wrapper.threshold, wrapper.pos_label
    if threshold == "auto":
        threshold = 0.5 if method == _PROBABILITY else 0.0
    if positive is not None and positive not in classes.tolist():
        raise UnsupportedModelError(f"The pos_label {positive!r} of this {type(wrapper).__name__} is not a class.")
    above = 1 if positive is None else classes.tolist().index(positive)
    return method, Threshold(float(threshold), float(threshold), above)


def _before_calibration(calibration: Any, cut: Threshold, unit: float) -> Threshold:
    fold = calibration.calibrated_classifiers_[0]
    calibrator = fold.calibrators[0]
    if fold.method == "isotonic":
        return cut.before(Curve(calibrator.predict, is_exact=_crosses_once(calibrator, cut)), unit)
    if fold.method != "sigmoid":
        raise UnsupportedModelError(
            f"{CALIBRATION}(method={fold.method!r}) cannot be imported. Use 'sigmoid' or 'isotonic'."
        )
    if calibrator.a_ <= 0:
        return cut.before(Curve(calibrator.predict), unit)
    return cut.before(Curve(lambda negated: calibrator.predict(-negated)), unit).mirrored()


def _calibrated_input(fold: Any, cut: Threshold, unit: float) -> tuple[str, Threshold]:
    """The method whose answer a calibrator gets, and the test of that answer.

    Up to 1.9, scikit-learn prefers the margin. Later releases prefer the probability, and give a sigmoid its logit.
    """
    from sklearn import calibration

    to_logits = getattr(calibration, "_ensure_logits", None)
    if to_logits is None:
        return _MARGIN if hasattr(fold.estimator, _MARGIN) else _PROBABILITY, cut
    if not hasattr(fold.estimator, _PROBABILITY):
        return _MARGIN, cut
    if fold.method == "sigmoid":  # p / (1 − p) is rounded relative to 1, which its logarithm turns into a floor
        cut = cut.before(Curve(lambda chances: to_logits(chances, _PROBABILITY, "sigmoid").ravel(), floor=1.0), unit)
    return _PROBABILITY, cut


def _crosses_once(isotonic: Any, cut: Threshold) -> bool:
    """Whether interpolation is free of noise at a cut. That matters: a whole plateau is often at exactly one half."""
    knots = isotonic.X_thresholds_
    between = np.linspace(knots[:-1], knots[1:], _POINTS_PER_SEGMENT).astype(knots.dtype)
    points = np.concatenate([knots, np.nextafter(knots, -np.inf), np.nextafter(knots, np.inf), between.ravel()])
    chances = isotonic.predict(np.sort(points)).astype(float)
    return all(bool((np.diff((chances >= level).astype(int)) >= 0).all()) for level in (cut.low, cut.high))


def _probability_curve(final: Any, column: int) -> Curve:
    """From the lead of one class, in margins, to its probability. The first class gets what the second leaves."""
    from scipy.special import expit

    name, loss, steepness = type(final).__name__, getattr(final, "loss", None), 1.0
    if name in ("SVC", "NuSVC"):
        raise UnsupportedModelError(
            f"The probabilities of an {name} come from an iteration that cannot be followed. "
            "Set response_method='decision_function'."
        )
    if loss == "modified_huber":
        return Curve(lambda lead: (lead.clip(-1, 1) + 1) / 2, floor=1.0)
    if loss == "exponential" or getattr(final, "multi_class", None) == "multinomial":
        steepness = 2.0
    if library_of(final) == "lightgbm":
        header = lightgbm_header(final.booster_)
        options = dict(option.split(":") for option in header["objective"].split()[1:])
        steepness = float(options.get("sigmoid", 1))
        if "average_output" in header:
            steepness /= final.booster_.best_iteration or final.booster_.current_iteration()
    if library_of(final) == "catboost" and final.get_all_params().get("loss_function") == "MultiClassOneVsAll":
        raise UnsupportedModelError("A threshold on CatBoost's MultiClassOneVsAll cannot be imported. Use Logloss.")
    return Curve(lambda lead: expit(steepness * lead.astype(float)), floor=1.0 if column == 0 else 0.0)


def _divided(count: int, sums: Array) -> Array:
    return sums / count


# Regressors


def _target_curves(model: ImportedModel, rule: Regression, movers: list[Any]) -> tuple[Curve, ...]:
    """The functions that take the inner model's prediction back to the scale of the target, in the order they act."""
    curves: list[Curve] = []
    least = np.array([rule.least_prediction(model.least_margin())])
    for step in _inverse_steps(movers):
        curves.append(_inverse_curve(step, float(least[0]), model.unit))
        least = curves[-1].at(least) if np.isfinite(least[0]) else least
    return tuple(curves)


def _inverse_steps(movers: list[Any]) -> Iterator[Any]:
    for mover in reversed(movers):
        for step in reversed(list(transformers_in(mover.transformer_))):
            if sklearn_name(step) != "FunctionTransformer" or step.inverse_func is not None:
                yield step


def _inverse_curve(step: Any, least: float, unit: float) -> Curve:
    """`least` is a bound on the numbers that the step is given."""
    name = sklearn_name(step)
    if name == "FunctionTransformer":
        if step.inverse_func is not np.square or step.inv_kw_args:
            allowed = range_of_function(step.inverse_func, step.inv_kw_args, "The target's transformer")
            return Curve(step.inverse_func, inside=max(allowed.low, 0.0))
        if least < 0:
            raise UnsupportedModelError(
                "The target's transformer applies np.square, which falls where the model inside predicts below 0, "
                "as this one may. Use np.log1p and np.expm1, or a forest."
            )
        return Curve(_square_of_positive, is_exact=True)
    if name not in (*SCALERS, "PowerTransformer", "QuantileTransformer"):
        raise UnsupportedModelError(
            f"The target's transformer {full_name(step)} is not known to be increasing. "
            "Use a scaler, PowerTransformer, QuantileTransformer, or one of NumPy's own functions."
        )
    return Curve(partial(_inverse_transform, step), is_exact=name in SCALERS, floor=_floor(step, unit))


def _floor(step: Any, unit: float) -> float:
    """Yeo-Johnson takes 1 off a power."""
    if not hasattr(step, "quantiles_"):
        return 1.0
    return floor_of_quantiles(np.abs(step.quantiles_).max(), step.n_quantiles_, unit)


def _inverse_transform(step: Any, numbers: Array) -> Array:
    with quietly():  # it remarks on numbers beyond its range
        return np.ravel(step.inverse_transform(numbers[:, None]))


def _square_of_positive(numbers: Array) -> Array:
    return np.asarray(np.square(numbers.clip(0)))
