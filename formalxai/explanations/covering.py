"""Choose rows of the data whose hull is proven, and as many as can be found.

*Peel*: start from all rows that share the prediction. While their hull has a counterexample, cut it off where that
takes the most from its gap for each row that is lost. *Grow*: then take the nearest rows back in, one at a time.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.boxes import allowed_values, hull, inside
from formalxai.core.domains import Space
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.oracles.on_model import ModelOracle

_MOST_CELLS = 1_000_000
_NOISE = 0.4  # how far each attempt at peeling but the first strays from the best cuts
_DEPTHS = np.array([0, 0.005, 0.015, 0.04, 0.08, 0.16, 0.32])  # shares of the rows that a cut may take besides
_FEW_ROWS, _LEAST_DEPTH = 400, 0.04  # among more rows than these, every cut takes this share
_MOST_FAILURES = 40


class Cut(NamedTuple):
    """The rows are limited to `value` in a `direction`; with direction 0, they lose the counterexample's own value."""

    feature: int
    direction: int
    value: float
    n_lost: int


class Covering:
    """Every box holds `base`, which is proven. `points` are the rows of the feature space."""

    def __init__(self, oracle: ModelOracle[Any], base: Space, points: Array, deadline: Deadline) -> None:
        self._oracle, self._base, self._deadline = oracle, base, deadline
        self._own, self._rng = oracle.problem.instance, np.random.default_rng(0)
        if points.size > _MOST_CELLS:
            points = self._rng.choice(points, 1 + _MOST_CELLS // oracle.n_features, replace=False)
        self._rows = points[oracle.keeps_prediction_at(points)]
        self._ranks = _ranks(np.vstack([self._rows, self._own]))

    def boxes(self, n_peelings: int) -> Iterator[Space]:
        """Proven boxes, each with more rows than the last."""
        most = 0
        for start in self._starts(n_peelings):
            for box, count in self._grown(start):
                if count > most:
                    most = count
                    yield box
            if most == len(self._rows):
                return

    def _starts(self, n_peelings: int) -> Iterator[Space]:
        """The base comes first, since the proofs of small boxes are the easiest."""
        yield self._base
        for attempt in range(n_peelings):
            yield self._peeled(_NOISE if attempt else 0)

    def _peeled(self, noise: float) -> Space:
        rows = self._rows
        while (point := self._oracle.find_in(box := hull(self._base, rows), self._deadline)) is not None:
            self._deadline.check()
            cuts = list(self._cuts(rows, point))
            moved = np.tile(point, (len(cuts), 1))
            moved[np.arange(len(cuts)), [cut.feature for cut in cuts]] = [cut.value for cut in cuts]
            gaps = self._gaps(np.vstack([point, moved]))
            merits = (np.maximum(gaps[0] - gaps[1:], 0) + 1e-12) / [cut.n_lost for cut in cuts]
            luck = self._rng.lognormal(0, noise, len(point))[[cut.feature for cut in cuts]]
            cut = cuts[int((merits * luck).argmax())]
            rows = rows[~self._lost(cut, rows[:, cut.feature], point[cut.feature])]
        return box

    def _cuts(self, rows: Array, point: Array) -> Iterator[Cut]:
        """Ways to lose some rows, so that their hull no longer holds a point."""
        depths = _DEPTHS if len(rows) <= _FEW_ROWS else _DEPTHS[_DEPTHS >= _LEAST_DEPTH]
        extra = np.unique((depths * len(rows)).astype(int))
        for j in np.flatnonzero(~allowed_values(self._base, point[None])[0]).tolist():
            own, codes = float(self._own[j]), rows[:, j]
            if j in self._base.listed or np.isnan(point[j]) or np.isnan(own):
                cut = Cut(j, 0, own, 0)
                yield cut._replace(n_lost=int(self._lost(cut, codes, point[j]).sum()))
                continue
            direction = 1 if point[j] > own else -1
            # With the signs turned, the outermost rows come first, and the instance last.
            inward = np.sort(-direction * np.append(codes[direction * codes > direction * own], own))
            least = np.searchsorted(inward, -direction * point[j], side="right")
            for limit in set(inward[np.minimum(least + extra, len(inward) - 1)].tolist()):
                yield Cut(j, direction, -direction * limit, int(np.searchsorted(inward, limit)))

    def _lost(self, cut: Cut, codes: Array, refuted: float) -> Array:
        if cut.direction:
            return np.asarray(cut.direction * codes > cut.direction * cut.value)
        if np.isnan(refuted):
            return np.asarray(np.isnan(codes))
        return np.asarray(codes == refuted if cut.feature in self._base.listed else ~np.isnan(codes))

    def _gaps(self, points: Array) -> Array:
        """How far each point is beyond the nearest way of changing the prediction."""
        problem = self._oracle.problem
        margins = problem.model.margins(points)
        return np.asarray(np.max([goal.gap(margins) - np.nan_to_num(goal.low) for goal in problem.goals], axis=0))

    def _grown(self, box: Space) -> Iterator[tuple[Space, int]]:
        """A proven box and the larger ones that follow it, each with its number of rows."""
        is_untried, failures = np.ones(len(self._rows), bool), 0
        while True:
            is_in = inside(box, self._rows)
            yield box, int(is_in.sum())
            is_untried &= ~is_in
            for row in self._nearest(is_in, np.flatnonzero(is_untried)):
                self._deadline.check()
                is_untried[row] = False
                if self._oracle.find_in(wider := hull(box, self._rows[row]), self._deadline) is None:
                    box = wider
                    break
                if (failures := failures + 1) == _MOST_FAILURES:
                    return
            else:
                return

    def _nearest(self, is_in: Array, others: Array) -> Array:
        """Some other rows, by how far the hull's bounds must move for them, in ranks."""
        held, ranks = self._ranks[np.append(is_in, True)], self._ranks[others]
        beyond = np.maximum(held.min(axis=0) - ranks, ranks - held.max(axis=0)).clip(0)
        return np.asarray(others[np.argsort(beyond.sum(axis=1), kind="stable")])


def _ranks(points: Array) -> Array:
    """For each value, how many in its column are smaller. NaN is the largest."""
    ranks = np.empty(points.shape, np.int32)
    for j, codes in enumerate(points.T):
        ranks[:, j] = np.searchsorted(np.sort(codes), codes)
    return ranks
