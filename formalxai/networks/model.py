"""A ReLU network over the user's own columns:

z₁ = sums(x),    z_{k+1} = relu(z_k) · W_k + b_k,    and the last z is the margins.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formalxai.data.domains import LARGEST, Space
from formalxai.data.schema import Schema
from formalxai.models.affine import AffineModel
from formalxai.models.rounding import slack_of_layer, slack_of_softmax
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option


class Layer(NamedTuple):
    """All that a library does between two ReLUs, as one map h ↦ h · weights + bias.

    It computes a sum of products, whose magnitudes add up to at most |h| · size_weights + size_bias, and none of which
    is rounded more often than `roundings`. `rounding.slack_of_layer` turns those into a bound.
    """

    weights: Array  # (inputs, outputs)
    bias: Array
    size_weights: Array
    size_bias: Array
    roundings: int

    @classmethod
    def dense(cls, weights: Array, bias: Array) -> "Layer":
        """A product is rounded once, and then at each addition: of the other products, and of the bias."""
        weights, bias = np.array(weights, float, order="C"), np.array(bias, float)
        return cls(weights, bias, np.abs(weights), np.abs(bias), len(weights) + 1)

    def then(self, other: "Layer") -> "Layer":
        """This map and another in turn, be they computed apart or folded into one."""
        return Layer(
            weights=self.weights @ other.weights,
            bias=self.bias @ other.weights + other.bias,
            size_weights=self.size_weights @ other.size_weights,
            size_bias=self.size_bias @ other.size_weights + other.size_bias,
            roundings=self.roundings + other.roundings,
        )

    def share(self, unit: float) -> float:
        """How much of the size its error can be."""
        return float(slack_of_layer(self.roundings, np.ones(1), unit)[0])

    def slack(self, magnitudes: Array, unit: float) -> Array:
        """By output, how far the library's result may be from the exact one, for inputs of at most this size."""
        return slack_of_layer(self.roundings, magnitudes @ self.size_weights + self.size_bias, unit)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Network(AffineModel):
    """Its sums are the first hidden layer, and a ReLU stands before each of the other `layers`."""

    layers: tuple[Layer, ...]

    noun = "network"

    def margins(self, points: Array) -> Array:
        values = self.sums(points)
        for layer in self.layers:
            values = np.maximum(values, 0) @ layer.weights + layer.bias
        return values

    def slack_at(self, points: Array) -> Array:
        sums = self.sums(points)
        return self._slack_between(sums, sums, super().slack_at(points))

    def slack_over(self, space: Space, schema: Schema) -> float:
        size = largest = self.magnitudes_in(space, schema) @ self.size_slope + self.size_constant
        for layer in self.layers:
            size = (size * layer.size_weights.sum(axis=0) + layer.size_bias).max()
            largest = max(largest, size)
        if largest > LARGEST / 2:
            raise InputError(
                "The domains are so wide that the network may overflow. Narrow them with ", Option("domains"), "."
            )
        error = np.array([super().slack_over(space, schema)])
        low, high = self.sums_over(space)
        return float(self._slack_between(low[None], high[None], error)[0])

    def _slack_between(self, low: Array, high: Array, of_sums: Array) -> Array:
        """The slack where the sums lie between two rows, by interval arithmetic.

        A ReLU passes an error on no larger, and none at all where the neuron is off even so. Each layer multiplies the
        errors that it gets by its weights, and adds its own.
        """
        errors = of_sums[:, None]
        for layer in self.layers:
            most = np.maximum(high + errors, 0)
            errors = np.minimum(errors, most) @ np.abs(layer.weights) + layer.slack(most, self.unit)
            low, high = np.maximum(low, 0), np.maximum(high, 0)
            middle, radius = (low + high) / 2 @ layer.weights + layer.bias, (high - low) / 2 @ np.abs(layer.weights)
            low, high = middle - radius, middle + radius
        return np.asarray(errors.max(axis=1) + slack_of_softmax(self.unit))
