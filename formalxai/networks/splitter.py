"""The tables and the scratch space that the kernels of a network take."""

from typing import Any

import numpy as np

from formalxai.models.rounding import slack_of_softmax, slack_of_splitting
from formalxai.networks.bounds import UNTUNED, Aims, Neurons, Wiring
from formalxai.networks.branch_and_bound import bring_home, search_network
from formalxai.networks.model import Network
from formalxai.oracles.problem import Problem
from formalxai.runtime.arrays import Array
from formalxai.splitting.boxes import new_boxes
from formalxai.splitting.engine import Splitter
from formalxai.splitting.linear_bounds import most_corners, new_relaxation
from formalxai.splitting.pieces import CutBox, SumTables

CLEAR = 4  # slacks of a point, which leaves room for the checker's


class NetworkSplitter(Splitter):
    def __init__(self, sums: SumTables, cut: CutBox, wiring: Wiring, aims: Aims, *, depth_first: bool = False) -> None:
        super().__init__(sums, cut)
        count, n_hidden, n_goals = len(wiring.bias), int(wiring.start[-2]), len(aims.low)
        self.wiring, self.aims, n_corners = wiring, aims, most_corners(cut.pieces)
        self.first_notes = np.repeat([UNTUNED, 0, 1 / n_goals], [n_hidden, n_hidden, n_goals])
        self.boxes = new_boxes(cut.pieces, int(wiring.start[1]), len(self.first_notes), depth_first=depth_first)
        self.relaxed = new_relaxation(cut.pieces, n_hidden)
        lower, upper, error, width, centre, radius, multiplier, worth, value = np.zeros((9, count))
        tuning, switch, weight = np.split(self.boxes.notes, [n_hidden, 2 * n_hidden])
        self.neurons = Neurons(
            lower=lower,
            upper=upper,
            error=error,
            width=width,
            centre=centre,
            radius=radius,
            columns=np.empty((n_corners, n_hidden)),
            multiplier=multiplier,
            worth=worth,
            value=value,
            rows=np.zeros((3, count + n_goals)),
            zeros=np.zeros(n_corners),
            is_bounded=np.zeros(1, bool),
            tuning=tuning,
            switch=switch,
            weight=weight,
        )

    def run(self, microseconds: float) -> int:
        return search_network(
            self.sums, self.cut.pieces, self.boxes, self.relaxed, self.wiring, self.aims, self.neurons, microseconds
        )

    def bring_home(self, order: Array) -> None:
        bring_home(self.sums, self.cut.pieces, self.boxes, self.wiring, self.aims, self.neurons, order)

    def give_up_proving(self) -> None:
        rounding = np.abs(self.neurons.multiplier) @ self.neurons.error
        self.aims = self.aims._replace(low=self.aims.low + CLEAR * rounding)


def wiring_of(problem: Problem[Any], caution: float = 1.0) -> Wiring:
    """Our own rounding counts `caution` times."""
    model: Network = problem.model
    layers, widest = model.layers, max(len(layer.weights) for layer in model.layers)
    start = np.cumsum([0, len(model.intercept), *(len(layer.bias) for layer in layers)])
    sizes = [
        np.full(start[1], model.magnitudes_in(problem.free, problem.schema) @ model.size_slope + model.size_constant)
    ]
    for layer in layers:
        sizes.append(sizes[-1] @ layer.size_weights + layer.size_bias)
    slack_bias = np.concatenate(
        [np.zeros(start[1]), *(layer.slack(np.zeros(len(layer.weights)), model.unit) for layer in layers)]
    )
    slack_bias += caution * slack_of_splitting(int(start[-1]) + len(problem.instance), np.concatenate(sizes))
    slack_bias[start[-2] :] += slack_of_softmax(model.unit)

    def rows(matrices: list[Array]) -> Array:
        return np.ascontiguousarray(np.vstack([np.pad(own.T, ((0, 0), (0, widest - len(own)))) for own in matrices]))

    weights = rows([layer.weights for layer in layers])
    return Wiring(
        start=start,
        weights=weights,
        magnitudes=np.abs(weights),
        slack_weights=rows([layer.size_weights * layer.share(model.unit) for layer in layers]),
        bias=np.concatenate([np.zeros(start[1]), *(layer.bias for layer in layers)]),
        slack_bias=slack_bias,
    )
