"""scikit-learn's naive Bayes classifiers. Their margins are the joint log-likelihoods, of which the highest wins:

    margin_k(x) = log P(k) + Σ_j log P(x_j | k).

A feature's term is a parabola for a Gaussian, a line for counts, a stair for a binarized number, and a table for
categories. All but the first are linear models.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.data.forms import rounded_to
from formalxai.data.schema import Schema, show
from formalxai.linear.model import LinearModel
from formalxai.models.affine import Stairs
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import Argmax
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT
from formalxai.models.tracing import encoded_column
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError

_ROOMY = 1e37  # a sum or a square up to this does not overflow float32


def _gaussian(black_box: BlackBox, schema: Schema) -> LinearModel:
    """log P(x | k) = −(x − mean)² / (2 · variance) − log(2π · variance) / 2."""
    from formalxai.additive.model import AdditiveModel  # a family is imported only by those who use it

    model = black_box.source
    with np.errstate(divide="ignore"):
        parts = _with_priors(black_box, schema, np.log(np.asarray(model.class_prior_, float)))
    kinds = (
        np.result_type(np.asarray(own).dtype, np.float16) for own in (model.theta_, model.var_, model.class_prior_)
    )
    floats = np.finfo(min(kinds))
    if floats.bits < 32:
        raise UnsupportedModelError("This GaussianNB computes in float16, too coarsely to be followed.")
    variances = np.array(model.var_, float).T
    if (is_odd := ~((variances > 1 / _ROOMY) & (variances < _ROOMY) & np.isfinite(model.theta_.T))).any():
        j, k = np.argwhere(is_odd)[0]
        raise UnsupportedModelError(
            f"This GaussianNB has a variance of {variances[j, k]:g} for its input {schema.names[j]!r} in the class "
            f"{show(model.classes_[k])}, at which its likelihood is not finite. "
            "Scale the numbers, and fit it with var_smoothing above 0."
        )
    unit, logs = FLOAT32_UNIT if floats.bits == 32 else FLOAT64_UNIT, np.log(2 * np.pi * variances) / 2
    # A logarithm errs relative to 1 too, as its argument is rounded. A square may underflow by the least float.
    sizes = np.abs(parts["intercept"]) + (np.abs(logs) + 1 + float(floats.tiny) / unit / variances).sum(axis=0)
    parts |= {"intercept": parts["intercept"] - logs.sum(axis=0), "size_constant": float(sizes.max())}
    return AdditiveModel(
        **parts,
        unit=unit,
        square=-0.5 / variances,
        centre=np.array(model.theta_, float).T,
        is_gaussian=True,
        room=_ROOMY / max(1, 2 * variances.max()) if floats.bits == 32 else _ROOMY,
    )


def _multinomial(black_box: BlackBox, schema: Schema) -> LinearModel:
    """Only `fit` rejects a negative count. `predict` takes any number."""
    parts = _with_priors(black_box, schema, black_box.source.class_log_prior_)
    return _with_slopes(parts, _finite(black_box, schema, black_box.source.feature_log_prob_))


def _complement(black_box: BlackBox, schema: Schema) -> LinearModel:
    """It leaves the priors out."""
    parts = _with_priors(black_box, schema, np.zeros(len(black_box.source.classes_)))
    return _with_slopes(parts, _finite(black_box, schema, black_box.source.feature_log_prob_))


def _bernoulli(black_box: BlackBox, schema: Schema) -> LinearModel:
    """x · log p + (1 − x) · log(1 − p). The second logarithm is taken just as the library takes it, since 1 − p may
    lose many digits."""
    model = black_box.source
    parts, present = _with_priors(black_box, schema, model.class_log_prior_), model.feature_log_prob_
    with np.errstate(divide="ignore", invalid="ignore"):
        absent = _finite(black_box, schema, np.log(1 - np.exp(present)))
    weights = _finite(black_box, schema, present) - absent
    parts["intercept"] += absent.sum(axis=0)
    parts["size_constant"] += float(np.abs(absent).sum(axis=0).max())
    if model.binarize is None:
        return _with_slopes(parts, weights)
    threshold = float(model.binarize)
    parts["size_constant"] += float(np.abs(weights).sum(axis=0).max())
    stairs = {j: Stairs(np.array([threshold]), np.array([np.zeros_like(own), own])) for j, own in enumerate(weights)}
    is_in_every_float = rounded_to(np.array(threshold), np.float16) == threshold
    return LinearModel(**parts, stairs=stairs, specialise=None if is_in_every_float else _binarized_in_form)


def _binarized_in_form(model: LinearModel, schema: Schema) -> LinearModel:
    """In a table of narrow floats, the library may compare with the threshold as such a float. It is asked."""
    if schema.precision is None:
        return model
    estimator, stairs = model.black_box.unwrapped.final, dict(model.stairs)
    nearest = [rounded_to(np.array(float(estimator.binarize)), kind) for kind in (np.float32, np.float16)]
    for number in sorted(float(each) for each in nearest if float(estimator.binarize) < each < np.inf):
        for j, is_held in enumerate(schema.rounded(np.full(len(schema), number)) == number):
            point = np.eye(1, len(schema), j) * number
            if is_held and not estimator._check_X(schema.decode(point)).sum():
                stairs[j] = stairs[j]._replace(ends=np.array([number]))
    return replace(model, stairs=stairs, validity=replace(model.validity, precision=schema.precision))


def _categorical(black_box: BlackBox, schema: Schema) -> LinearModel:
    """Its columns are categories, with the codes that it has learned. The library rejects a negative code and a larger
    one. It cuts a fraction off, but that is no category, and the import does not hold there."""
    model = black_box.source
    parts = _with_priors(black_box, schema, model.class_log_prior_)
    tables = {j: _finite(black_box, schema, own, j) for j, own in enumerate(model.feature_log_prob_)}
    columns = (encoded_column(column, np.arange(len(tables[j]))) for j, column in enumerate(schema.columns))
    parts["schema"] = replace(schema, columns=tuple(columns))
    parts["size_constant"] += float(sum(np.abs(table).max() for table in tables.values()))
    return LinearModel(**parts, category_terms=tables)


def _with_priors(black_box: BlackBox, schema: Schema, log_priors: Array) -> dict[str, Any]:
    """The fields of a model that has only these for its intercept."""
    name, classes, intercept = type(black_box.source).__name__, black_box.classes, np.array(log_priors, float)
    if classes is None or len(classes) < 2:
        raise UnsupportedModelError(f"This {name} has only one class.")
    if not np.isfinite(intercept).all():
        raise UnsupportedModelError(
            f"This {name} gives the class {show(classes[np.isfinite(intercept).argmin()])} a prior of 0, so that "
            "its margin is infinite. Fit it without that class."
        )
    return {
        "black_box": black_box,
        "schema": schema,
        "decision": Argmax(classes),
        "intercept": intercept,
        "slope": np.zeros((len(schema), len(classes))),
        "missing_term": np.zeros((len(schema), len(classes))),
        "size_slope": np.zeros(len(schema)),
        "size_constant": float(np.abs(intercept).max()),
        "length": len(schema) + 2,  # at most two sums over the features, side by side, and the prior
    }


def _with_slopes(parts: dict[str, Any], slope: Array) -> LinearModel:
    parts.update(slope=slope, size_slope=np.abs(slope).max(axis=1))
    return LinearModel(**parts)


def _finite(black_box: BlackBox, schema: Schema, logs: Array, feature: int | None = None) -> Array:
    """Log-probabilities with a column for each class. Their rows are the features, or else the codes of one.

    The library keeps them in float64, whatever it was fitted on, and so adds them up in it.
    """
    name = type(black_box.source).__name__
    if logs.dtype != np.float64:
        raise UnsupportedModelError(f"This {name} has log-probabilities of the dtype {logs.dtype}. Fit it again.")
    if not np.isfinite(logs).all():
        j = int(np.isfinite(logs).all(axis=0).argmin()) if feature is None else feature
        raise UnsupportedModelError(
            f"This {name} gives a value of its input {schema.names[j]!r} a probability of 0 or less, so that a margin "
            "is not finite. Fit it with alpha above 0, and on values that suit its distribution."
        )
    return np.array(logs.T, order="C")


IMPORTERS: dict[str, Callable[[BlackBox, Schema], LinearModel]] = {
    "GaussianNB": _gaussian,
    "MultinomialNB": _multinomial,
    "ComplementNB": _complement,
    "BernoulliNB": _bernoulli,
    "CategoricalNB": _categorical,
}
