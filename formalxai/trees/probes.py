"""Points that put each test of a tree ensemble to work, for holding an import against `predict`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from formalxai.data.domains import Space
from formalxai.runtime.arrays import Array, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import compiled, inline
from formalxai.trees.nodes import Nodes, goes_left, parents_of

_MODEST = 1e30  # a scaler may take a value beyond this past what the library accepts
_MOST_SIDES = 10_000  # of thresholds. Only a large forest has more, and a random choice then stands for them
_MOST_CROSSED = 1_000  # pairs of a test and a special value, besides those of each feature's first test


class Probes(NamedTuple):
    """Values, each for the feature of one test."""

    tests: Array
    values: Array

    def at_most(self, count: int, rng: np.random.Generator) -> "Probes":
        chosen = rng.permutation(len(self.tests))[:count]
        return Probes(self.tests[chosen], self.values[chosen])


def at_thresholds(nodes: Nodes, tests_by_feature: list[Array], points: Array, rng: np.random.Generator) -> Array:
    """The points, with each value at or just beyond one of its feature's thresholds, or an end of its band."""
    points = points.copy()
    for feature, tests in enumerate(tests_by_feature):
        band_low, band_high = nodes.band[feature]
        edges = np.append(nodes.threshold[tests], [np.nextafter(band_low, -np.inf), band_high])
        edges = edges[np.abs(edges) < _MODEST]
        if len(edges):
            chosen = rng.choice(edges, len(points))
            points[:, feature] = np.where(rng.random(len(points)) < 0.5, chosen, np.nextafter(chosen, np.inf))
    return points


def at_every_test(
    nodes: Nodes,
    tests_by_feature: list[Array],
    space: Space,
    background: Callable[[int], Array],
    rng: np.random.Generator,
) -> Array:
    """Points that reach a test with a telling value: the nearest number on either side of its threshold, a category,
    0, or a missing one. Of equal tests, one stands for all.

    `space` has the values that each feature can take, and `background` gives so many points to start from.
    """
    threshold = np.where(np.abs(nodes.threshold) < _MODEST, nodes.threshold, np.nan)
    above, below = space.inward(nodes.feature, np.nextafter(threshold, np.inf), threshold)
    sides, firsts, crossed = list[Probes](), list[Probes](), list[Probes]()
    for feature, tests in enumerate(tests_by_feature):
        if not len(tests):
            continue
        special = _special_values(nodes, space, feature)
        firsts.append(Probes(np.full(len(special), tests[0]), special))
        keys = nodes.members_at[tests] if nodes.n_categories[feature] else nodes.threshold[tests]
        distinct = tests[np.unique(keys, return_index=True)[1]]
        pairs = rng.choice(n_pairs := len(distinct) * len(special), min(n_pairs, _MOST_CROSSED), replace=False)
        crossed.append(Probes(distinct[pairs // len(special)], special[pairs % len(special)]))
        if not nodes.n_categories[feature]:
            sides += [Probes(distinct, below[distinct]), Probes(distinct, above[distinct])]

    probes = _joined([*firsts, _joined(sides).at_most(_MOST_SIDES, rng), _joined(crossed).at_most(_MOST_CROSSED, rng)])
    points = background(len(probes.tests))
    points[np.arange(len(points)), nodes.feature[probes.tests]] = probes.values
    _lead(nodes, parents_of(nodes), below, above, probes.tests, points)
    return points


def _special_values(nodes: Nodes, space: Space, feature: int) -> Array:
    """Those that a test may send otherwise than their neighbours."""
    missing = [np.nan] if space.missing[feature] else []
    if feature in space.listed:
        return np.append(space.listed[feature], missing)
    low, high = nodes.band[feature]
    band = [] if np.isnan(low) else [np.nextafter(low, -np.inf), low, high, np.nextafter(high, np.inf)]
    return np.array([0.0, *missing, *band])


def _joined(parts: list[Probes]) -> Probes:
    tests = np.concatenate([np.zeros(0, np.int64), *(part.tests for part in parts)])
    return Probes(tests, np.concatenate([np.zeros(0), *(part.values for part in parts)]))


@inline
def _reaches(nodes: Nodes, parent: Array, target: int, feature: int, value: float) -> bool:
    """Whether the tests of one feature, on the way from the root, let a value through to a node."""
    child = target
    while parent[child] >= 0:
        node = parent[child]
        if nodes.feature[node] == feature and goes_left(nodes, node, value) != (child == nodes.left[node]):
            return False
        child = node
    return True


@compiled
def _lead(nodes: Nodes, parent: Ints, below: Floats, above: Floats, targets: Ints, points: FloatMatrix) -> None:
    """Change each point so that it reaches its target, but not in the feature that the target tests."""
    for row in range(len(points)):
        target = child = targets[row]
        while parent[child] >= 0:
            node = parent[child]
            feature, count = nodes.feature[node], nodes.n_categories[nodes.feature[node]]
            # In turn: the value that it has, the nearest one on the right side, every category, and a missing one.
            for attempt in range(count + 3 if feature != nodes.feature[target] else 0):
                if attempt == 0:
                    value = points[row, feature]
                elif attempt == count + 2:
                    value = np.nan
                elif count:
                    value = float((row + attempt) % count)
                else:
                    value = below[node] if child == nodes.left[node] else above[node]
                if _reaches(nodes, parent, target, feature, value):
                    points[row, feature] = value
                    break
            child = node
