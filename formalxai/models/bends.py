"""A number that a pipeline takes through a monotone curve, such as a logarithm, a power or its quantiles.

No formula of the curve is used: the pipeline's own steps are asked, in the dtypes of the user's table. A call of them
takes milliseconds, so their answers are kept, and the columns of one model share their calls.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from formalxai.models.bins import beside
from formalxai.models.links import first_reaching
from formalxai.models.preprocessing import Preprocessing
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, first_line

_MOST_KEPT = 20_000  # answers of the pipeline, for one column
_CELLS_AT_ONCE = 2**21
_LIKE_ZERO = 2.0**-10


@dataclass(frozen=True, eq=False)
class Bend:
    """One input of the model as a function of the user's number. Its sign is turned where needed, so that it rises."""

    steps: Preprocessing
    input: int
    _values: dict[float, list[float]] = field(default_factory=dict)
    _bounds: dict[float, list[float]] = field(default_factory=dict)

    def at(self, numbers: Array) -> Array:
        """A missing value stays one."""
        return values_of_all({self: numbers})[self]

    def bounds(self, numbers: Array) -> Array:
        """Two rows: the least that the curve is from each number on, and the most that it is up to that number.

        NumPy's functions can fall from one float to the next, so these are taken over the floats nearby. A range from a
        to b is thus bent into one from the least of a to the most of b.
        """
        return bounds_of_all({self: numbers})[self]

    def asked(self, numbers: Array) -> Array:
        """As `at`, but nothing is kept, and no number may be missing."""
        return asked_of_all({self: numbers})[self]

    def first_reaching(self, levels: Array, low: float, high: float) -> Array:
        """For each level, the least number of a range that is bent to as much: -inf if all are, and inf if none is."""
        return first_reaching(lambda numbers: self.asked(numbers.clip(low, high)), levels)


def values_of_all(numbers: Mapping[Bend, Array]) -> dict[Bend, Array]:
    """`Bend.at` for several bends of one model."""
    found = _kept_or_asked(numbers, lambda bend: bend._values, asked_of_all, 1)
    return {bend: rows[0] for bend, rows in found.items()}


def bounds_of_all(numbers: Mapping[Bend, Array]) -> dict[Bend, Array]:
    """`Bend.bounds` for several bends of one model."""
    return _kept_or_asked(numbers, lambda bend: bend._bounds, _asked_for_bounds, 2)


def asked_of_all(numbers: Mapping[Bend, Array]) -> dict[Bend, Array]:
    """`Bend.asked` for several bends of one model. They are of different columns, so they share the rows of a table."""
    found = {bend: np.empty(len(own)) for bend, own in numbers.items()}
    if not found:
        return found
    steps, count = next(iter(numbers)).steps, max(map(len, numbers.values()))
    for start in range(0, count, size := 1 + _CELLS_AT_ONCE // max(len(steps.schema), len(steps.traces))):
        points, some = steps.ordinary_points(min(size, count - start)), slice(start, start + size)
        for bend, own in numbers.items():
            points[: len(own[some]), steps.sources[bend.input]] = own[some]
        inputs = _inputs_at(steps, points)
        for bend, own in found.items():
            own[some] = steps.traces[bend.input].sign * inputs[: len(own[some]), bend.input]
    return found


def _inputs_at(steps: Preprocessing, points: Array) -> Array:
    try:
        with np.errstate(over="ignore"):
            return steps.transform(steps.held(points))
    except ValueError as error:  # a step has overflowed, and the next takes no infinity
        raise InputError(
            f"The pipeline's steps fail at the ends of a domain: {first_line(error)} Pass ",
            Option("data"),
            ", or ",
            Option("domains", python="domains such as fx.Real(low, high)"),
            ".",
        ) from error


def _asked_for_bounds(numbers: Mapping[Bend, Array]) -> dict[Bend, Array]:
    nearby = {bend: _nearby(bend, own) for bend, own in numbers.items()}
    found = {}
    for bend, bent in asked_of_all({bend: rows.ravel() for bend, rows in nearby.items()}).items():
        before, after = np.hsplit(bent.reshape(nearby[bend].shape), 2)
        found[bend] = np.column_stack([np.minimum(after.min(axis=1), before[:, 0]), before.max(axis=1)])
        _keep(bend._values, dict(zip(numbers[bend].tolist(), before[:, :1].tolist(), strict=True)))
    return found


def _nearby(bend: Bend, numbers: Array) -> Array:
    """The floats beside 0 are so small that a scaler's shift swallows them all, so it takes another number's steps."""
    shift = np.where(numbers == 0, _LIKE_ZERO, 0.0)
    return np.asarray(beside(bend.steps, bend.steps.sources[bend.input], numbers + shift) - shift[:, None])


def _kept_or_asked(
    numbers: Mapping[Bend, Array],
    kept_by: Callable[[Bend], dict[float, list[float]]],
    ask: Callable[[Mapping[Bend, Array]], dict[Bend, Array]],
    width: int,
) -> dict[Bend, Array]:
    """By bend, a column of so many answers for each number. Another thread may drop what is kept at any moment."""
    listed, blank = {bend: own.tolist() for bend, own in numbers.items()}, [np.nan] * width
    known = {bend: {x: kept_by(bend).get(x) for x in own if x == x} for bend, own in listed.items()}
    new = {bend: [x for x, answer in own.items() if answer is None] for bend, own in known.items()}
    for bend, answers in ask({bend: np.array(own, float) for bend, own in new.items() if own}).items():
        found = dict(zip(new[bend], answers.reshape(-1, width).tolist(), strict=True))
        known[bend] |= found
        _keep(kept_by(bend), found)
    return {
        bend: np.array([known[bend].get(x, blank) for x in own], float).reshape(-1, width).T
        for bend, own in listed.items()
    }


def _keep(kept: dict[float, list[float]], found: dict[float, list[float]]) -> None:
    if len(found) <= _MOST_KEPT:
        if len(kept) + len(found) > _MOST_KEPT:
            kept.clear()
        kept.update(found)
