"""The usual way to explain a ReLU network: a big-M MILP for each question, here in HiGHS through SciPy.

See Ignatiev, Narodytska and Marques-Silva (arXiv:1811.10656). The big-Ms come from interval arithmetic over each
question's own box, and a neuron that this decides gets no binary variable.
"""

from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp

Array = np.ndarray[Any, Any]


def can_reach(
    layers: list[tuple[Array, Array]], low: Array, high: Array, gap: Array, least: float, seconds: float = np.inf
) -> bool | None:
    """Whether gap · outputs ≥ least at some input between `low` and `high`, or None if the time runs out."""
    count = len(low) + 2 * sum(len(bias) for _, bias in layers[:-1])
    lower, upper, is_binary = np.zeros((3, count))
    lower[: len(low)], upper[: len(low)] = low, high
    unit, used, constraints = np.eye(count), len(low), []
    values = unit[:used]
    for weights, bias in layers[:-1]:
        middle, radius = (low + high) / 2 @ weights + bias, (high - low) / 2 @ np.abs(weights)
        low, high, sums = middle - radius, middle + radius, weights.T @ values
        own, switches = used + np.arange(len(bias)), used + len(bias) + np.arange(len(bias))
        values, is_on, used = unit[own], unit[switches], used + 2 * len(bias)
        constraints += [
            LinearConstraint(values - sums, lb=bias),  # h ≥ z
            LinearConstraint(values - sums - np.minimum(low, 0)[:, None] * is_on, ub=bias - np.minimum(low, 0)),
            LinearConstraint(values - np.maximum(high, 0)[:, None] * is_on, ub=0),
        ]
        lower[switches], upper[switches], is_binary[switches] = low >= 0, (high > 0) | (low >= 0), 1
        lower[own], upper[own] = low, high = np.maximum(low, 0), np.maximum(high, 0)
    weights, bias = layers[-1]
    constraints.append(LinearConstraint(weights @ gap @ values, lb=least - bias @ gap))
    options = {"time_limit": seconds}
    found = milp(
        np.zeros(count), constraints=constraints, integrality=is_binary, bounds=Bounds(lower, upper), options=options
    )
    return {0: True, 2: False}.get(found.status)


def axp_by_milp(pipeline: Any, data: Array, row: Array, seconds: float) -> tuple[int, ...] | None:
    """The deletion loop on a scaler and a binary MLPClassifier. None if a question takes more than so long."""
    scaler, network = pipeline
    low, high, own = scaler.transform([data.min(axis=0), data.max(axis=0), row])
    layers = list(zip(network.coefs_, network.intercepts_, strict=True))
    gap, fixed = np.array([-1.0 if pipeline.predict([row])[0] == network.classes_[1] else 1.0]), np.ones(len(row), bool)
    for j in range(len(row)):
        fixed[j] = False
        if (
            changes := can_reach(layers, np.where(fixed, own, low), np.where(fixed, own, high), gap, 0, seconds)
        ) is None:
            return None
        fixed[j] = changes
    return tuple(np.flatnonzero(fixed).tolist())
