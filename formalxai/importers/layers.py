"""From the layers that an importer has read to a network, and the importer of scikit-learn's own."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from formalxai.data.schema import Schema
from formalxai.linear.model import LinearModel
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import Regression, by_margins
from formalxai.models.imported import ImportedModel
from formalxai.models.links import EXP, IDENTITY
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT
from formalxai.models.unwrapping import has_log_link
from formalxai.networks.model import Layer, Network
from formalxai.runtime.errors import LimitError, UnsupportedModelError

_MOST_ROUNDINGS = 2**22  # the bounds on rounding need n·u ≤ 1/2, in float32 too


def network_of(
    black_box: BlackBox, schema: Schema, layers: Sequence[Layer], unit: float, regression: Regression | None = None
) -> ImportedModel:
    """A ReLU stands between each two layers. With only one layer, this is a linear model."""
    first, *rest = layers
    if not all(np.isfinite(layer.size_weights).all() and np.isfinite(layer.size_bias).all() for layer in layers):
        raise UnsupportedModelError("This network has weights that are not finite. Its training has diverged.")
    if max(layer.roundings for layer in layers) > _MOST_ROUNDINGS:
        raise LimitError(f"A layer of this network has too many inputs (limit: {_MOST_ROUNDINGS:,}).")
    parts: dict[str, Any] = {
        "black_box": black_box,
        "schema": schema,
        "decision": by_margins(black_box.classes, len(layers[-1].bias), regression),
        "unit": unit,
        "intercept": first.bias,
        "slope": first.weights,
        "missing_term": np.zeros_like(first.weights),
        "size_slope": first.size_weights.max(axis=1),
        "size_constant": float(first.size_bias.max()),
        "length": first.roundings,
    }
    if rest:
        return Network(layers=tuple(rest), **parts)
    parts["size_constant"] += 1  # a sigmoid or a softmax errs relative to a probability, as in `slack_of_trees`
    return LinearModel(monotone=False, **parts)


def perceptron(black_box: BlackBox, schema: Schema) -> ImportedModel:
    """`MLPClassifier` and `MLPRegressor`. With the activation "identity", their layers fold into one."""
    model, name = black_box.source, type(black_box.source).__name__
    if model.activation not in ("relu", "identity") and len(model.coefs_) > 1:
        raise UnsupportedModelError(
            f"This {name} has the activation {model.activation!r}, which has no exact form here. "
            "Fit it with activation='relu'."
        )
    if model.n_outputs_ > 1 and model.out_activation_ != "softmax":
        raise UnsupportedModelError(f"This {name} has several outputs.")
    if black_box.classes is not None and len(black_box.classes) < 2:
        raise UnsupportedModelError(f"This {name} has only one class.")
    layers = list(map(Layer.dense, model.coefs_, model.intercepts_))
    layers = layers if model.activation == "relu" else [reduce(Layer.then, layers)]
    is_narrow = any(array.dtype == np.float32 for array in (*model.coefs_, *model.intercepts_))
    link = Regression(EXP if has_log_link(model) else IDENTITY)
    return network_of(black_box, schema, layers, FLOAT32_UNIT if is_narrow else FLOAT64_UNIT, link)
