"""A surrogate of a black box, which learns where the prediction of one instance changes.

It is a network with one hidden layer, to which each level adds a vector, its *effect*. Moving one feature thus costs
one addition, which makes a local search cheap. It only proposes points, to `active_learning.py`.
"""

from typing import Annotated, NamedTuple

import numpy as np

from formalxai.attribution.nushap.guided.guide import Levels
from formalxai.runtime.arrays import Array, Flags, Float32Matrix, Float32s, Floats, IntMatrix, Ints
from formalxai.runtime.compiling import F, compiled, inline, inner
from formalxai.runtime.records import record

_F = np.float32
_UNITS = 32
BATCH = 256
_RATE, _DECAY = _F(0.018), _F(0.999)
_PACE_OF_SQUARES, _DAMPING = _F(0.02), _F(0.3)  # of RMSProp
_PACE_OF_MEAN = _F(0.03)
_TINY = _F(1e-10)  # keeps unused weights from decaying into subnormal numbers, which are slow
_FURTHER_STEP = 0.5  # what a step counts for once a feature has left the instance
_WITHIN_REACH = 3.0  # the shortfall, in log-odds, at which features that are already free are tried again
_MOST_RETRIED = 12
_FAR = 1e9

# A table of weights has a row for each level, and then these three.
BIAS, OUTPUT, OFFSET = -3, -2, -1


def _kernel(function: F) -> F:
    """Nothing rests on the network's rounding, so its sums may be reordered into vector instructions."""
    return compiled(function, fastmath=True)


@record
class Layout(NamedTuple):
    """A level's effect is that of its neighbour towards the instance, plus a step. So near values learn together."""

    start: Ints
    differs: Flags
    neighbour: Ints
    share: Float32s  # what the step counts for; 0 at the instance's own level, which has no effect
    loose: Ints  # the features that can move while they are fixed


@record
class Weights(NamedTuple):
    steps: Float32Matrix
    squares: Float32Matrix  # the running mean of the squared gradient
    mean: Float32Matrix  # the running mean of `steps`, which is the steadier guide


@record
class Backpropagation(NamedTuple):
    gradient: Float32Matrix
    hidden: Float32s
    moved: Ints  # the levels of a point that are not the instance's


@record
class Climbs(NamedTuple):
    codes: Annotated[Array, np.uint8, 2]
    n_free: Ints
    shortfall: Floats  # by how much the output misses its aim


class Surrogate:
    """Its output is the log-odds that a point changes the prediction."""

    def __init__(self, levels: Levels, is_ordered: Array, rng: np.random.Generator) -> None:
        self._layout = _layout(levels, is_ordered)
        steps = 0.03 * rng.standard_normal((len(levels.values) + 3, _UNITS), _F)
        steps[BIAS] = rng.normal(0.3, 0.3, _UNITS)
        steps[OUTPUT] = np.resize([0.3, -0.3], _UNITS)
        steps[OFFSET] = -3
        self._weights = Weights(steps, np.full_like(steps, 0.01), steps.copy())
        self._effects = np.zeros_like(steps)
        self._scratch = Backpropagation(
            np.zeros_like(steps), np.zeros(_UNITS, _F), np.zeros(len(levels.counts), np.int64)
        )
        _add_up(self._layout, steps, self._effects)

    def fit(self, codes: Array, changed: Array, batches: Array) -> None:
        """Take a step of gradient descent for each row of `batches`, which lists some of the points."""
        _descend(self._layout, self._weights, self._effects, self._scratch, codes, changed, batches)
        _add_up(self._layout, self._weights.mean, self._effects)

    def climb(self, orders: Array, most_free: Array, aims: Array, shrink: Array) -> Climbs:
        """Free each order's features, each to its best level, until the output reaches its aim or `most_free` are free.

        Where `shrink` is set, features then go back as far as the aim allows.
        """
        climbs = Climbs(np.zeros(orders.shape, np.uint8), np.zeros(len(orders), np.int64), np.zeros(len(orders)))
        _climb(self._layout, self._effects, self._scratch.hidden, orders, most_free, aims, shrink, climbs)
        return climbs


def _layout(levels: Levels, is_ordered: Array) -> Layout:
    first = np.repeat(levels.start[:-1], levels.counts)
    with np.errstate(invalid="ignore"):
        side = np.sign(levels.values - levels.values[first])
    follows = np.repeat(is_ordered, levels.counts) & (side != 0) & (side == np.roll(side, 1))
    neighbour = np.where(follows, np.arange(len(first)) - 1, first)
    share = np.where(follows, _FURTHER_STEP, 1).astype(_F)
    share[levels.start[:-1]] = 0
    n_similar = np.add.reduceat(~levels.differs, levels.start[:-1], dtype=np.int64)
    return Layout(levels.start, levels.differs, neighbour, share, np.flatnonzero(n_similar > 1))


@_kernel
def _add_up(layout: Layout, steps: Float32Matrix, effects: Float32Matrix) -> None:
    for level in range(len(layout.share)):
        own, before, step, share = effects[level], effects[layout.neighbour[level]], steps[level], layout.share[level]
        for unit in range(len(own)):
            own[unit] = before[unit] + share * step[unit]
    for row in (BIAS, OUTPUT, OFFSET):
        _copy(effects[row], steps[row])


@inline
def _copy(target: Array, source: Array) -> None:
    for unit in range(len(target)):
        target[unit] = source[unit]


@inline
def _add(total: Array, part: Array) -> None:
    for unit in range(len(total)):
        total[unit] += part[unit]


@inline
def _subtract(total: Array, part: Array) -> None:
    for unit in range(len(total)):
        total[unit] -= part[unit]


@inline
def _output(effects: Array, hidden: Array, level: int) -> float:
    """The output once a level's effect is added to `hidden`."""
    effect, weights, total = effects[level], effects[OUTPUT], effects[OFFSET, 0]
    for unit in range(len(hidden)):
        total += weights[unit] * max(hidden[unit] + effect[unit], _F(0))
    return total  # type: ignore[no-any-return]


@_kernel
def _descend(
    layout: Layout,
    weights: Weights,
    effects: Float32Matrix,
    scratch: Backpropagation,
    codes: Annotated[Array, np.uint8, 2],
    changed: Flags,
    batches: IntMatrix,
) -> None:
    for batch in batches:
        _add_up(layout, weights.steps, effects)
        _gradient(layout, effects, scratch, codes, changed, batch)
        for row in range(len(effects)):
            decay = _DECAY if row < len(layout.share) else _F(1)
            _step(weights.steps[row], weights.squares[row], weights.mean[row], scratch.gradient[row], decay)


@inline
def _step(steps: Array, squares: Array, mean: Array, slopes: Array, decay: np.float32) -> None:
    """One step of RMSProp. It leaves `slopes` at 0, ready for the next batch."""
    for unit in range(len(steps)):
        slope = slopes[unit] + _TINY
        squares[unit] += _PACE_OF_SQUARES * (slope * slope - squares[unit])
        steps[unit] = decay * steps[unit] + _RATE * slope / (np.sqrt(squares[unit]) + _DAMPING)
        mean[unit] += _PACE_OF_MEAN * (steps[unit] - mean[unit])
        slopes[unit] = 0


@inner
def _gradient(
    layout: Layout, effects: Array, scratch: Backpropagation, codes: Array, changed: Array, batch: Array
) -> None:
    """The gradient of a batch's log-likelihood with respect to the steps."""
    gradient, hidden, moved = scratch.gradient, scratch.hidden, scratch.moved
    weights, slopes_of_weights = effects[OUTPUT], gradient[OUTPUT]
    for point in batch:
        n_moved = 0
        for feature, code in enumerate(codes[point]):
            moved[n_moved] = layout.start[feature] + code
            n_moved += code != 0
        _copy(hidden, effects[BIAS])
        for level in moved[:n_moved]:
            _add(hidden, effects[level])
        error = _F(changed[point] - 1 / (1 + np.exp(min(-_output(effects, hidden, 0), 15.0))))
        gradient[OFFSET, 0] += error
        for unit in range(len(hidden)):
            slopes_of_weights[unit] += error * max(hidden[unit], _F(0))
            hidden[unit] = error * weights[unit] * _F(hidden[unit] > 0)
        _add(gradient[BIAS], hidden)
        for level in moved[:n_moved]:
            _add(gradient[level], hidden)
    for level in range(len(layout.share) - 1, -1, -1):
        own, share = gradient[level], layout.share[level]
        _add(gradient[layout.neighbour[level]], own)
        for unit in range(len(own)):
            own[unit] *= share


@inline
def _move(layout: Layout, effects: Array, hidden: Array, point: Array, feature: int, is_free: bool) -> float:
    """Put a feature on its best level, or if it is not free on the best that is similar. Return the output."""
    first = layout.start[feature]
    _subtract(hidden, effects[first + point[feature]])
    best, best_output = first, _output(effects, hidden, first)
    for level in range(first + 1, layout.start[feature + 1]):
        if is_free or not layout.differs[level]:
            output = _output(effects, hidden, level)
            if output > best_output:
                best, best_output = level, output
    _add(hidden, effects[best])
    point[feature] = best - first
    return best_output


@_kernel
def _climb(
    layout: Layout,
    effects: Float32Matrix,
    hidden: Float32s,
    orders: IntMatrix,
    most_free: Ints,
    aims: Floats,
    shrink: Flags,
    climbs: Climbs,
) -> None:
    for draw in range(len(orders)):
        order, point, aim, size, turn = orders[draw], climbs.codes[draw], aims[draw], 0, 0
        _copy(hidden, effects[BIAS])
        for feature in layout.loose:
            _move(layout, effects, hidden, point, feature, False)
        output = -_FAR
        while output < aim and size < most_free[draw]:
            output = _move(layout, effects, hidden, point, order[size], True)
            if point[order[size]] and output > aim - _WITHIN_REACH:
                for _ in range(min(size, _MOST_RETRIED)):
                    if output >= aim:
                        break
                    turn = (turn + 1) % size
                    output = _move(layout, effects, hidden, point, order[turn], True)
            size += 1
        climbs.n_free[draw], climbs.shortfall[draw] = size, max(aim - output, 0)

        for place in range(size - 2 if shrink[draw] else -1, -1, -1):
            feature = order[place]
            if point[feature] and _move(layout, effects, hidden, point, feature, False) < aim:
                _move(layout, effects, hidden, point, feature, True)
