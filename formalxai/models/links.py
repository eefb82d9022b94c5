"""The increasing functions that take a regressor's margin to its prediction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from formalxai.core.schema import Array


class Link(NamedTuple):
    name: str
    inverse: Callable[[Array], Array]  # from predictions to margins, and to ±inf beyond the link's range


def _same(predictions: Array) -> Array:
    return predictions


def _log(predictions: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(predictions.clip(0)))


def _logit(predictions: Array) -> Array:
    from scipy.special import logit

    return np.asarray(logit(predictions.clip(0, 1)))


IDENTITY = Link("identity", _same)
EXP = Link("exp", _log)
LOGISTIC = Link("logistic", _logit)
