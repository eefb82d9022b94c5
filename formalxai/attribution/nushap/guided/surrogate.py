"""The guide for a black box: active learning of a surrogate, which learns where the prediction of one instance changes.

The surrogate is a network with one hidden layer, to which each level adds a vector, its *effect*. Moving one feature
thus costs one addition, which makes a local search cheap. It only proposes points: nothing enters a sample unconfirmed.
"""

from collections.abc import Iterator
from typing import Annotated, NamedTuple

import numpy as np

from formalxai.attribution.nushap.guided.guide import DataValues, Guide, Known, Levels, Pool, pivot_counts
from formalxai.data.tables import Table
from formalxai.oracles.sample import SampleOracle
from formalxai.runtime.arrays import (
    Array,
    Flags,
    Float32Matrix,
    Float32s,
    Floats,
    IntMatrix,
    Ints,
)
from formalxai.runtime.compiling import F, compiled, inline, inner
from formalxai.runtime.deadlines import Deadline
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

# A donor is a row of the data that predicts otherwise. The values of the very nearest become levels.
_EXACT_DONORS, _NEAREST_DONORS, _RANDOM_DONORS = 2, 512, 512
_FIRST_ROUND, _GROWTH, _FULL_ROUNDS = 64, 0.25, 25  # a round grows by this share of all before it
_LARGEST_ROUND, _CELLS_OF_A_ROUND = 4096, 1 << 20
_CELLS_REMEMBERED = 1 << 25
_OPENING = 200  # the points that are asked before the surrogate has a say
_MIXED, _VARIED = 0.03, 0.12  # the shares of a later round that do without it
_SHRUNK, _MUTATED = 0.6, 0.12
_REPLAYS, _FEWEST_BATCHES = 20, 40  # how often training sees as many points as the round had
_CELLS_OF_A_SLICE = 1 << 16  # between looks at the deadline
_DRAWS_OF_ESTIMATE, _STAGES, _LAST_REPLAYS = 48_000, 12, 10
_NEARLY_COMPLETE = 0.02  # with less success than this, the pool needs no estimate
_TRUST = 0.95  # in the surrogate's pivots, beside the confirmed ones
_RARE = 0.1  # a pivot that is seen less than this share of an average one
_AIM_OF_ESTIMATE = -0.3  # the surrogate finds a little less than the model allows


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
class Scratch(NamedTuple):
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
        self._scratch = Scratch(np.zeros_like(steps), np.zeros(_UNITS, _F), np.zeros(len(levels.counts), np.int64))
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
    scratch: Scratch,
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
def _gradient(layout: Layout, effects: Array, scratch: Scratch, codes: Array, changed: Array, batch: Array) -> None:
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


class Learner(Guide):
    """It remembers the latest answers, and trains on them after each round."""

    def __init__(
        self, on_data: SampleOracle, data: Table, values: DataValues, budget: int, rng: np.random.Generator
    ) -> None:
        is_ordered = np.array([column.categories is None for column in data.schema.columns])
        nearest = data.points(on_data.sources[:_NEAREST_DONORS])
        self.levels = values.levels(on_data.near, nearest[:_EXACT_DONORS])
        self.pool = Pool(on_data.sets[:_NEAREST_DONORS], self.levels.nearest_codes(nearest, is_ordered))
        others = on_data.sources if len(on_data.sources) else np.arange(len(data))
        self._donors = self.levels.nearest_codes(data.points(rng.choice(others, _RANDOM_DONORS)), is_ordered)
        self._surrogate, self._rng = Surrogate(self.levels, is_ordered, rng), rng

        width = len(data.schema)
        self._full_round = max(_FIRST_ROUND, min(budget // _FULL_ROUNDS, _LARGEST_ROUND, _CELLS_OF_A_ROUND // width))
        remembered = min(budget, max(self._full_round, _CELLS_REMEMBERED // max(width, 128)))
        self._codes, self._changed = np.zeros((remembered, width), np.uint8), np.zeros(remembered, bool)
        self._asked = 0
        self._success = 0.0  # the share of the last round that lowered a known pivot

    def propose(self, most: int, deadline: Deadline) -> Array:
        count = min(most, self._full_round, max(_FIRST_ROUND, int(_GROWTH * self._asked)))
        n_mixed = count if self._asked < _OPENING or self.pool.is_empty else int(_MIXED * count)
        n_varied = min(int(_VARIED * count), count - n_mixed)
        ways = (self._mixed, n_mixed), (self._varied, n_varied), (self._hopeful, count - n_mixed - n_varied)
        parts = []
        for way, total in ways:
            for size in self._slices(total, deadline):
                known = self.pool.draw(size, self._rng)
                parts.append(way(known))
        return np.vstack(parts)

    def learn(self, codes: Array, changed: Array, deadline: Deadline) -> None:
        places = np.arange(self._asked, self._asked + len(codes)) % len(self._codes)
        self._codes[places], self._changed[places] = codes, changed
        self._asked += len(codes)
        self._success = float(changed.mean())
        self._train(max(_FEWEST_BATCHES, _REPLAYS * len(codes) // BATCH), deadline)

    def estimate(self, deadline: Deadline) -> Array | None:
        if self._success < _NEARLY_COMPLETE or self._asked <= _OPENING:
            return None
        # The surrogate goes on training between the stages, so that the errors of its passing states cancel.
        guessed, confirmed = np.zeros((2, len(self.levels.counts)))
        for _ in range(_STAGES):
            self._train(_LAST_REPLAYS * self._n_remembered // (_STAGES * BATCH), deadline)
            for size in self._slices(min(4 * self._asked, _DRAWS_OF_ESTIMATE) // _STAGES, deadline):
                known, aims = self.pool.draw(size, self._rng), np.full(size, _AIM_OF_ESTIMATE)
                climbs = self._surrogate.climb(known.orders, known.n_free, aims, np.zeros(size, bool))
                guessed += pivot_counts(known, climbs.n_free)
                confirmed += pivot_counts(known, known.n_free)
        return _TRUST * _above_floor(guessed, confirmed) + (1 - _TRUST) * confirmed

    @property
    def _n_remembered(self) -> int:
        return min(self._asked, len(self._codes))

    def _train(self, n_batches: int, deadline: Deadline) -> None:
        step = max(1, _CELLS_OF_A_SLICE // len(self.levels.values))
        for start in range(0, n_batches, step):
            deadline.check()
            batches = self._rng.integers(self._n_remembered, size=(min(step, n_batches - start), BATCH))
            self._surrogate.fit(self._codes, self._changed, batches)

    def _slices(self, total: int, deadline: Deadline) -> Iterator[int]:
        step = max(1, _CELLS_OF_A_SLICE // len(self.levels.counts))
        for start in range(0, total, step):
            deadline.check()
            yield min(step, total - start)

    def _mixed(self, known: Known) -> Array:
        """Some of the free features from a row that predicts otherwise, and a few at random."""
        donors = self._rng.choice(self._donors, len(known.orders))
        is_taken = self._some(known, 1.0) | (self._rng.random((len(donors), 1)) < 0.25)
        codes = np.where(self._some(known, 1.0 if self.pool.is_empty else 0.2), self._random(known), donors)
        return self._before_pivot(known, np.where(is_taken, codes, np.uint8(0)))

    def _varied(self, known: Known) -> Array:
        """The known counterexample without its pivot, and with some of the free features moved."""
        codes = np.where(self._rng.random((len(known.orders), 1)) < 0.5, self._climb(known).codes, known.codes)
        codes = np.where(known.codes != 0, known.codes, codes)
        codes = np.where(self._some(known, _MUTATED), self._random(known), codes)
        return self._before_pivot(known, codes)

    def _hopeful(self, known: Known) -> Array:
        """Points about as likely to change the prediction as not, which teach the most, with a few levels at random.

        They are the more hopeful half of twice as many, since many a known pivot cannot be bettered.
        """
        more = self.pool.draw(len(known.orders), self._rng)
        both = Known(*map(np.concatenate, zip(known, more, strict=True)))
        climbs = self._climb(both)
        best = np.argsort(climbs.shortfall, kind="stable")[: len(known.orders)]
        is_free = _first(both.orders[best], climbs.n_free[best])
        return np.where(is_free & self._some(known, _MUTATED), self._random(known), climbs.codes[best])

    def _climb(self, known: Known) -> Climbs:
        count = len(known.orders)
        aims, shrink = self._rng.standard_normal(count), self._rng.random(count) < _SHRUNK
        return self._surrogate.climb(known.orders, known.n_free - 1, aims, shrink)

    def _before_pivot(self, known: Known, codes: Array) -> Array:
        """Send the known pivot and all features after it back to the instance, unless they are similar to it."""
        may_stay = _first(known.orders, known.n_free - 1) | ~self.levels.differences(codes)
        return np.where(may_stay, codes, np.uint8(0))

    def _some(self, known: Known, most: float) -> Array:
        """For each order, a random share of the features, from none up to `most`."""
        shares = most * self._rng.random((len(known.orders), 1), np.float32)
        return np.asarray(self._rng.random(known.orders.shape, np.float32) < shares)

    def _random(self, known: Known) -> Array:
        return (self._rng.random(known.orders.shape) * self.levels.counts).astype(np.uint8)


def _above_floor(guessed: Array, confirmed: Array) -> Array:
    """The best of many noisy levels always seems to gain, so the surrogate makes even an unread feature a pivot now and
    then. The features that are seldom confirmed show how often, and that much is taken from all. It is never
    more than the weakest features get."""
    is_rare = confirmed < _RARE * confirmed.mean()
    if not is_rare.any():
        return guessed
    floor = np.clip(np.median((guessed - confirmed)[is_rare]), 0, np.quantile(guessed, _RARE))
    above = np.maximum(guessed - floor, 0)
    return np.asarray(above * guessed.sum() / above.sum()) if above.any() else guessed


def _first(orders: Array, counts: Array) -> Array:
    """For each order, which features are among so many of its first."""
    is_first = np.empty(orders.shape, bool)
    np.put_along_axis(is_first, orders, np.arange(orders.shape[1]) < counts[:, None], axis=1)
    return is_first
