"""A near change of a black box, by trial and error. It proves nothing: a nearer one may exist.

Single changes come first, and then moves toward rows of the data. After that it is local search: the best point is
drawn back toward the row one feature at a time, and varied at random among cheaper points.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from formalxai.data.boxes import hull, side_of
from formalxai.data.domains import LARGEST, Space
from formalxai.data.schema import Schema
from formalxai.data.tables import Spread
from formalxai.explanations.freedom import steps_of
from formalxai.oracles.base import Oracle
from formalxai.oracles.requests import Cost, Surroundings
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import TimeLimitError, UndecidedError

_ALONG_A_FEATURE, _BATCH, _AT_ONCE = 24, 1_000, 400  # points
_PATIENCE = 10  # batches without a better point
_MOST_STEPS = 10_000  # on each side of the row's value
_WITHOUT_DATA = 201  # values that are spread over a declared range


@dataclass(frozen=True)
class Observed:
    """The surroundings of a row where there is no import: what the data and the row show."""

    schema: Schema
    free: Space
    spread: Spread
    instance: Array

    @classmethod
    def of(cls, oracle: Oracle) -> "Observed":
        data, near = oracle.population.data, oracle.near
        assert data is not None
        return cls(
            near.schema, hull(Space.observed(data), near.instance), Spread(data, len(near.schema)), near.instance
        )


class TrialSearch:
    """A point is written as the place of each value among its feature's `options`, which are the data's own values."""

    def __init__(
        self,
        around: Surroundings,
        region: Space,
        strides: dict[int, float],
        cost: Cost,
        max_changes: int,
        accepts: Callable[[Array], Array],
    ) -> None:
        self._data, self._cost, self._max_changes, self._accepts = around.spread.data, cost, max_changes, accepts
        self._options = [_options(around, region, j, strides.get(j)) for j in range(len(cost.origin))]
        self._counts = np.array(list(map(len, self._options)))
        self._home = self._places(cost.origin[None])[0]
        self._is_ordered = ~around.schema.mask(around.schema.categorical) & ~np.isnan(cost.origin)
        self._rng, self._asked = np.random.default_rng(0), 0
        self._best: Array | None = None
        self._rank = np.inf, np.inf

    def run(self, budget: int, deadline: Deadline) -> tuple[Array, bool]:
        """The best point, and whether the time limit ended the search."""
        idle, cut_short, self._deadline = 0, False, deadline
        try:
            self._try(np.vstack([self._along(self._home, j, 0, count - 1) for j, count in enumerate(self._counts)]))
            self._try(self._from_rows())
            while self._asked < budget and idle < _PATIENCE and (self._counts > 1).any():
                idle = 0 if self._step() else idle + 1
            while self._best is not None and self._draw_in(self._best):
                pass
        except TimeLimitError:
            if self._best is None:
                raise
            cut_short = True
        if self._best is None:
            raise UndecidedError(f"No change was found in {self._asked:,} tries. That is no proof that there is none.")
        return self._points(self._best[None])[0], cut_short

    def _step(self) -> bool:
        if self._best is None:
            return self._try(self._at_random())
        return self._draw_in(self._best) or self._try(self._varied(self._best))

    def _points(self, places: Array) -> Array:
        return np.column_stack([own[column] for own, column in zip(self._options, places.T, strict=True)])

    def _places(self, points: Array) -> Array:
        """Those of the values themselves, or of the next above. NaN sorts last."""
        return np.column_stack(list(map(np.searchsorted, self._options, points.T))).clip(max=self._counts - 1)

    def _try(self, places: Array) -> bool:
        """Whether any is better than the best so far. Of equal costs, the fewer places from home are better."""
        places = np.unique(places[(places != self._home).sum(axis=1) <= self._max_changes], axis=0)
        points = self._points(places)
        totals = self._cost.prices(slice(None), points).sum(axis=1)
        lengths = np.where(self._is_ordered, np.abs(places - self._home), places != self._home).sum(axis=1)
        hopeful = np.flatnonzero((totals < self._rank[0]) | ((totals == self._rank[0]) & (lengths < self._rank[1])))
        hopeful = hopeful[np.lexsort((lengths[hopeful], totals[hopeful]))]
        for start in range(0, len(hopeful), _AT_ONCE):
            self._deadline.check()
            self._asked += len(some := hopeful[start : start + _AT_ONCE])
            for k in some[self._accepts(points[some])].tolist():
                if self._accepts(points[[k]])[0]:  # a model may round otherwise for one row than for many
                    self._best, self._rank = places[k], (totals[k], lengths[k])
                    return True
        return False

    def _along(self, point: Array, j: int, start: int, end: int) -> Array:
        own = np.unique(np.rint(np.linspace(start, end, _ALONG_A_FEATURE if self._is_ordered[j] else _BATCH)))
        return np.where(np.arange(len(point)) == j, own.astype(int)[:, None], point)

    def _draw_in(self, point: Array) -> bool:
        changed = np.flatnonzero(point != self._home).tolist()
        return bool(changed) and self._try(np.vstack([self._along(point, j, self._home[j], point[j]) for j in changed]))

    def _from_rows(self) -> Array:
        """Rows, as far as this one can follow them, whole and in parts."""
        if self._data is None:
            return self._at_random()
        places = self._places(self._data.points(self._rng.integers(len(self._data), size=_BATCH)))
        return np.vstack([places, self._thinned(places)])

    def _at_random(self) -> Array:
        """Half of the numbers are extremes."""
        shares = self._rng.uniform(-0.5, 1.5, (_BATCH, len(self._home))).clip(0, 1)
        shares = np.where(self._is_ordered, shares, self._rng.random(shares.shape))
        return self._thinned(np.minimum(shares * self._counts, self._counts - 1).astype(int))

    def _thinned(self, places: Array) -> Array:
        """Each with only a random number of its changes."""
        turns = (self._rng.random(places.shape) + (places == self._home)).argsort(axis=1).argsort(axis=1)
        most = max(1, min(self._max_changes, int((self._counts > 1).sum())))
        return np.where(turns <= self._rng.integers(most, size=(len(places), 1)), places, self._home)

    def _varied(self, point: Array) -> Array:
        """Each change is kept, dropped or scaled, and one feature makes a move of its own."""
        rng, shape = self._rng, (_BATCH, len(point))
        scales = np.choose(rng.choice(3, shape, p=[0.4, 0.15, 0.45]), [1.0, 0.0, rng.uniform(0, 1.6, shape)])
        moves = np.rint((point - self._home) * np.where(self._is_ordered, scales, scales > 0)).astype(int)
        rows, j = np.arange(_BATCH), rng.choice(np.flatnonzero(self._counts > 1), _BATCH)
        near = rng.choice([-1, 1], _BATCH) * np.rint(self._counts[j] ** rng.random(_BATCH))  # on every scale alike
        anywhere = rng.integers(self._counts[j]) - self._home[j]
        moves[rows, j] = np.where(self._is_ordered[j], moves[rows, j] + near, anywhere)
        return np.asarray((self._home + moves).clip(0, self._counts - 1))


def _options(around: Surroundings, region: Space, j: int, stride: float | None) -> Array:
    """In rising order, with the row's own value among them."""
    side, own, values = side_of(region, j), around.instance[j], around.spread.seen(j).values
    if side.values is not None:
        values = side.values
    elif stride is not None:
        steps, reach = steps_of(own, stride, around.schema.bits(j)), _MOST_STEPS * stride
        values = np.append(
            steps.between(max(side.low, own - reach), min(side.high, own + reach)), steps.beside(values, 1)
        )
    elif region.declared[j] and not side.only_missing and max(-side.low, side.high) < LARGEST:
        values = np.append(values, np.linspace(side.low, side.high, _WITHOUT_DATA))
        values = region.inward(np.full(len(values), j), values, values)[0]
    elif region.integer[j]:
        values = np.ceil(values)
    return np.unique(np.concatenate([values[side.allows(values)], [own], [np.nan] * side.missing]))
