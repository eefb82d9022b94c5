"""Where the inputs that a pipeline makes of a number change, to the last bit: at bins' edges, or at thresholds."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from formalxai.data.forms import snapped
from formalxai.models.links import float_of, halfway, rank_of
from formalxai.models.preprocessing import Preprocessing
from formalxai.runtime.arrays import Array

# How many floats from a crossing we look for another. These functions err by at most 4 units, so one of them alone
# falls within 16 floats. After an earlier step that maps a run of floats to one, a fall spans such runs instead, and
# distances that grow by half meet the second run and the third, however long they are.
_DISTANCES = np.unique([*range(17), *(16 * 1.5 ** np.arange(36)).astype(np.int64)])
_SPARE_BITS = {64: 0, 32: 29, 16: 42}  # of a float64's mantissa, that a narrower float lacks
Labels = Callable[[int, Array], Array]  # a feature and the model's inputs → a row for each point


def changes_between(steps: Preprocessing, ranks: dict[int, Array], labels: Labels) -> dict[int, tuple[Array, Array]]:
    """Where the labels of each feature change between some of its numbers, to the last bit, by bisection.

    The result has the last float of each piece but the last, and the labels of every piece. The numbers are given as
    sorted ranks. Features share the rows of a table, so that each step is one call of the pipeline.
    """
    ranks, found = dict(ranks), {}
    while ranks:
        points = steps.ordinary_points(max(map(len, ranks.values())))
        for j, own in ranks.items():
            points[: len(own), j] = float_of(own)
        inputs = steps.transform(steps.held(points))
        for j, own in list(ranks.items()):
            values = labels(j, inputs[: len(own)])
            changes = np.flatnonzero(~are_equal(values[:-1], values[1:]))
            before, after = own[changes], own[changes + 1]
            ranks[j] = np.unique([before, halfway(before, after), after])
            if (before + 1 == after).all():
                found[j] = float_of(before), values[np.append(0, changes + 1)]
                del ranks[j]
    return found


def every_change(steps: Preprocessing, ranks: dict[int, Array], labels: Labels) -> dict[int, tuple[Array, Array]]:
    """As `changes_between`, with a second look around each change: a function may cross an edge more than once."""
    found = changes_between(steps, ranks, labels)
    nearby = {j: around(steps, j, ends) for j, (ends, _) in found.items() if len(ends)}
    return found | changes_between(steps, nearby, labels)


def around(steps: Preprocessing, feature: int, crossings: Array) -> Array:
    """The ranks of the numbers near some crossings, at which another crossing would show."""
    return np.unique(rank_of(beside(steps, feature, crossings)))


def beside(steps: Preprocessing, feature: int, numbers: Array) -> Array:
    """A row for each number: itself and floats ever further below it, and then as many above it."""
    bits = int(steps.validity.precision[feature])
    distances = _DISTANCES[2 ** (52 - _SPARE_BITS[bits]) > _DISTANCES]
    offsets = np.concatenate([-distances, 1 + distances]) << _SPARE_BITS[bits]
    return float_of(rank_of(snapped(numbers, bits))[:, None] + offsets)


def are_equal(first: Array, second: Array) -> Array:
    """By row, with NaN equal to itself."""
    return np.asarray(((first == second) | (np.isnan(first) & np.isnan(second))).all(axis=1))


class BinnedColumn(NamedTuple):
    """The pieces of one of the user's columns."""

    inputs: Array  # those of the model that come from its bins
    ends: Array  # the last float of each piece but the last
    values: Array  # (pieces, inputs)


def bins_of(steps: Preprocessing) -> dict[int, BinnedColumn]:
    """The steps' own edges say roughly where the inputs change. Bisection between numbers with other inputs then finds
    each change to the last bit, in the form of the user's table."""
    is_binned = steps.in_state("binned")
    inputs = {j: np.flatnonzero(is_binned & (steps.sources == j)) for j in steps.bin_edges}
    ranks = {j: rank_of(_landmarks(np.array(steps.bin_edges[j]))) for j in inputs if len(inputs[j])}

    def binned(feature: int, table: Array) -> Array:
        return table[:, inputs[feature]]

    found = every_change(steps, ranks, binned)
    return {j: BinnedColumn(inputs[j], ends, values) for j, (ends, values) in found.items()}


def _landmarks(edges: Array) -> Array:
    """A number in every bin, and those at which the bisection will most often end."""
    edges = np.unique(edges) if len(edges) else np.zeros(1)
    outer = [edges[0] - 1 - abs(edges[0]), edges[-1] + 1 + abs(edges[-1])]
    beside = np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)
    return np.unique(np.concatenate([outer, *beside, edges, edges[:-1] / 2 + edges[1:] / 2]))
