"""From a chain of operations on a tensor, as PyTorch and ONNX have them, to the layers of a network.

All that lies between two ReLUs is affine, and becomes one `Layer`. Each operation states its *sizes* and its
*roundings* so that they hold whether the library computes it by itself or fuses it with a neighbour: either way the
result is a sum of the same products, and `Layer.then` charges every product with the roundings of both.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from scipy.sparse import diags_array, issparse

from formalxai.data.schema import schema_of
from formalxai.importers.layers import network_of
from formalxai.models.bare_networks import LOG_SOFTMAX, SIGMOID
from formalxai.models.black_box import BlackBox
from formalxai.models.imported import ImportedModel
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT, LINK_ROUNDINGS, UNDERFLOW
from formalxai.networks.model import Layer
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError

_UNITS = {"float32": FLOAT32_UNIT, "float64": FLOAT64_UNIT}

# A cast rounds once. The table's float64 is cast to the network's own type before anything else.
_CAST_ROUNDINGS = 1
# x · c, x / c or x + c: the constant may be cast, a division may go by its reciprocal, and the result is rounded.
_CONSTANT_ROUNDINGS = 3
# α · (h · W) + β · C: a product is multiplied by α, or the bias by β. One more is for our own product α · W.
_FACTOR_ROUNDINGS = 2
# BatchNorm is (x − mean) · a + bias, or x · a + (bias − mean · a), with a = weight / √(variance + ε). Fused, a is
# multiplied into a neighbour's weights instead of x. In each form the products are x · a, mean · a and the bias. The
# cast of ε and its sum with the variance, which cancels nothing, take 2 roundings. A vectorised root or reciprocal may
# be an estimate with one step of Newton's, which errs by up to 3 last places, or 6 units: 12 for both. The product
# with the weight takes 1, that with x or the mean 1, and the two additions 2.
_BATCH_NORM_ROUNDINGS = 18
# A result or a fused weight that underflows errs by up to UNDERFLOW, and later weights multiply that. So every size
# gets as much more as one rounding turns into that error.
_LEAST_SIZE = UNDERFLOW / FLOAT64_UNIT
# A log-softmax takes a number of up to log(classes) off every margin, so two that are within 2 · log(classes) units
# may come out equal. The slack of a gap has 2 · LINK_ROUNDINGS units for that.
_MOST_CLASSES_OF_LOG_SOFTMAX = int(math.exp(LINK_ROUNDINGS))


class OperationChain:
    """Is told the operations in turn, and after each what it gave in a trial on `n_rows` rows."""

    def __init__(self, noun: str, n_rows: int, width: int, dtype: str) -> None:
        self._noun, self._n_rows, self._n_features = noun, n_rows, width
        self.width, self.unit = width, FLOAT64_UNIT
        self._layers: list[Layer] = []
        self._open: list[Layer] = []  # the operations since the last ReLU
        self._head: str | None = None
        self._dtype, self._shape = "float64", tuple[int, ...]()
        self.gave(dtype, (n_rows, width))

    def refusal(self, fault: str) -> UnsupportedModelError:
        return UnsupportedModelError(f"This {self._noun} {fault}.")

    def gave(self, dtype: str, shape: tuple[int, ...]) -> None:
        """A reshaping or a cast needs nothing but this: the first keeps the numbers in their order."""
        if dtype not in _UNITS:
            raise self.refusal(f"computes in {dtype}, which cannot be followed. Convert it to float32")
        if math.prod(shape) != self._n_rows * self.width:
            raise self.refusal("mixes the rows of a batch")
        if dtype != self._dtype and self._head is None:
            self._open.append(self._by_column(1.0, 0.0, 0.0, _CAST_ROUNDINGS))
        self._dtype, self._shape, self.unit = dtype, shape, max(self.unit, _UNITS[dtype])

    def dense(self, weights: Array, bias: Array | float, alpha: float = 1.0, beta: float = 1.0) -> None:
        """α · (h · weights) + β · bias."""
        self._check_rows()
        if weights.ndim != 2 or len(weights) != self.width:
            raise self.refusal(f"multiplies rows of {self.width} numbers by weights of the shape {weights.shape}")
        self.width = weights.shape[1]
        layer = Layer.dense(alpha * weights.astype(float), beta * self._row(bias))
        self._open.append(layer._replace(roundings=layer.roundings + _FACTOR_ROUNDINGS * ((alpha, beta) != (1, 1))))

    def arithmetic(self, operation: str, constant: Array | float, *, is_constant_first: bool = False) -> None:
        """One of "add", "sub", "mul" and "div", with one number for all columns or one for each."""
        self._check_rows()
        row = self._row(constant)
        if operation == "div" and (is_constant_first or (np.abs(row) < UNDERFLOW).any()):
            raise self.refusal("divides by 0 or by a value that it computes, which has no exact form here")
        if operation in ("mul", "div"):
            self._open.append(self._by_column(row if operation == "mul" else 1 / row, 0.0, 0.0, _CONSTANT_ROUNDINGS))
            return
        sign, shift = (1.0, row) if operation == "add" else (-1.0, row) if is_constant_first else (1.0, -row)
        self._open.append(self._by_column(sign, shift, np.abs(shift), _CONSTANT_ROUNDINGS))

    def batch_norm(self, weight: Any, bias: Any, mean: Array, variance: Array, epsilon: float) -> None:
        self._check_rows()
        weight, bias, mean, variance = map(self._row, (weight, bias, mean, variance))
        if not ((variance >= 0) & (epsilon >= 0) & (variance + epsilon > UNDERFLOW / FLOAT32_UNIT)).all():
            raise self.refusal("has a BatchNorm whose variance is not positive")
        factor = weight / np.sqrt(variance + epsilon)
        size = np.abs(bias) + np.abs(mean * factor)
        self._open.append(self._by_column(factor, bias - mean * factor, size, _BATCH_NORM_ROUNDINGS))

    def relu(self) -> None:
        self._check_rows()
        if self._open or not self._layers:  # a second one in a row changes nothing
            self._close_layer()

    def head(self, name: str, axis: int = -1) -> None:
        self._check_rows()
        if name == SIGMOID and self.width > 1:
            raise self.refusal(
                f"applies a Sigmoid to {self.width} values. Only the one output of a binary classifier may have that"
            )
        if name != SIGMOID and (self.width == 1 or axis not in (-1, len(self._shape) - 1)):
            raise self.refusal("takes a Softmax that is not over several classes. Take it over the last axis")
        if name == LOG_SOFTMAX and self.width > _MOST_CLASSES_OF_LOG_SOFTMAX:
            raise self.refusal("has too many classes for its LogSoftmax to be followed. Leave that out")
        self._head = name

    def model(self, black_box: BlackBox) -> ImportedModel:
        self._close_layer()
        return network_of(black_box, schema_of(self._n_features), self._layers, self.unit)

    def _check_rows(self) -> None:
        """An operation must get the rows as rows. A single row or a single column may have lost its axis."""
        if self._head is not None:
            raise self.refusal("goes on after a Sigmoid or a Softmax, which has an exact form only at the end")
        is_flat = len(self._shape) == 1 and 1 in (self._n_rows, self.width)
        if self._shape != (self._n_rows, self.width) and not is_flat:
            raise self.refusal(f"computes on rows of {self.width} numbers in the shape {self._shape[1:]}, not as rows")

    def _row(self, constant: Any) -> Array:
        if np.shape(constant) not in ((), (1,), (1, 1), (self.width,), (1, self.width)):
            raise self.refusal(f"has a constant of the shape {np.shape(constant)} for rows of {self.width} numbers")
        return np.broadcast_to(np.asarray(constant, float).ravel(), self.width)

    def _by_column(self, factor: Any, shift: Any, size: Any, roundings: int) -> Layer:
        """h · factor + shift. Its matrices are sparse, since a table may be wide."""
        weights = diags_array(self._row(factor), format="csr")
        return Layer(weights, self._row(shift), abs(weights), self._row(size), roundings)

    def _close_layer(self) -> None:
        parts = self._open or [self._by_column(1.0, 0.0, 0.0, 1)]
        with np.errstate(invalid="ignore", over="ignore"):  # `network_of` refuses weights that are not finite
            whole = reduce(Layer.then, (part._replace(size_bias=part.size_bias + _LEAST_SIZE) for part in parts))
        weights, sizes = (
            np.ascontiguousarray(matrix.toarray() if issparse(matrix) else matrix)  # type: ignore[attr-defined]
            for matrix in (whole.weights, whole.size_weights)
        )
        sizes = sizes + _LEAST_SIZE * (sizes > 0)
        self._layers.append(whole._replace(weights=weights, bias=np.array(whole.bias), size_weights=sizes))
        self._open = []
