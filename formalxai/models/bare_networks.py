"""Networks that have no `predict`, such as a PyTorch module or an ONNX graph, behind scikit-learn's methods."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from formalxai.runtime.arrays import Array

SIGMOID, SOFTMAX, LOG_SOFTMAX = "sigmoid", "softmax", "log_softmax"  # the *heads* that a network may end in
TRIAL_ROWS = 7  # few widths have this factor, so a reshaping that mixes the rows of a batch shows in a trial


class NetworkFunction(ABC):
    """A network as a function of a table. If nothing tells how many outputs it has, that is all that it is."""

    library: ClassVar[str]

    def __init__(self, network: Any) -> None:
        self.network = network
        self.width: int | None = None
        self.n_outputs: int | None = None
        self.head: str | None = None
        self.classes: Array | None = None  # where it has names for them

    @abstractmethod
    def __call__(self, table: Any) -> Any:
        """Its outputs, with a row for each of the table's."""

    @abstractmethod
    def before_head(self, table: Any) -> Array:
        """What its head is handed."""

    @abstractmethod
    def checksum(self) -> object:
        """Of its weights, as they are now."""

    @abstractmethod
    def identity(self) -> list[Any]:
        """What its fingerprint is made of."""

    def settings(self) -> dict[str, Callable[[], str]]:
        """What else acts on its outputs: for each, words for it and a function that reads it."""
        return {}

    def as_model(self) -> "Self | NetworkEstimator":
        """Several sigmoids are several answers, and no scores of classes."""
        if self.n_outputs is None or (self.head == SIGMOID and self.n_outputs > 1):
            return self
        return NetworkEstimator(self)


class NetworkEstimator:
    """Several outputs are classes, of which the highest wins. One output is the probability of the second of two
    classes if it comes from a sigmoid, and else a regressor's prediction."""

    def __init__(self, function: NetworkFunction) -> None:
        assert function.n_outputs is not None
        self.function, self.n_features_in_ = function, function.width
        self.is_regressor = function.n_outputs == 1 and function.head != SIGMOID
        self.classes_ = function.classes
        if self.classes_ is None and not self.is_regressor:
            self.classes_ = np.arange(max(function.n_outputs, 2))

    def predict(self, table: Any) -> Array:
        scores = self._scores(table)
        return scores[:, 0] if self.classes_ is None else np.asarray(self.classes_[scores.argmax(axis=1)])

    def predict_proba(self, table: Any) -> Array:
        from scipy.special import softmax

        scores = self._scores(table)
        return scores if self.function.head in (SIGMOID, SOFTMAX) else np.asarray(softmax(scores, axis=1))

    def decision_function(self, table: Any) -> Array:
        margins = self.function(table) if self.function.head is None else self.function.before_head(table)
        return np.asarray(margins[:, 0] if margins.shape[1] == 1 else margins)

    def _scores(self, table: Any) -> Array:
        outputs: Array = self.function(table)
        if np.isnan(outputs).any():  # it would pass for the highest score
            raise ValueError("The network returns NaN, as it does for a missing value or a number that is too large.")
        return np.hstack([1 - outputs, outputs]) if self.function.head == SIGMOID else outputs

    # What scikit-learn's pipelines ask of their last step.

    def fit(self, table: Any, target: Any = None) -> Self:
        raise TypeError("A network is trained by its own library.")

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags("regressor" if self.is_regressor else "classifier", TargetTags(required=True))


def function_of(model: Any) -> NetworkFunction | None:
    """The network that a model is, if it is one of these."""
    function = model.function if isinstance(model, NetworkEstimator) else model
    return function if isinstance(function, NetworkFunction) else None


def is_torch_module(value: Any) -> bool:
    return any(
        (base.__module__, base.__name__) == ("torch.nn.modules.module", "Module") for base in type(value).__mro__
    )


def numbers_of(table: Any) -> Array:
    """A copy of a table of any kind, as an array of float64."""
    return np.array(table.toarray() if hasattr(table, "toarray") else table, float, order="C")
