"""Likely rules over the data: choose a few boxes on one part of the rows, and bound their precision on the rest.

The boxes are fixed before the other rows are looked at, and they share alpha. So all their bounds hold at once, and
whichever is then taken keeps its own.
"""

import numpy as np

from formalxai.core.boxes import inside
from formalxai.core.domains import Space
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.explanations.binning import Bins
from formalxai.explanations.binomial import Demand, Evidence, lower_bounds, weigh
from formalxai.explanations.peeling import Peel, peels
from formalxai.oracles.base import Oracle

_MOST_CHOOSING_ROWS, _MOST_FRESH_ROWS = 10_000, 100_000
_CAUTIONS = (0, 1, 2.5)  # in standard deviations, how many more misses the fresh rows are expected to show


class SplitData:
    """Some `rows` of the oracle's data, which lie in `space`, split at random."""

    def __init__(self, oracle: Oracle, space: Space, rows: Array, rng: np.random.Generator) -> None:
        assert oracle.population.data is not None
        self._oracle, self._data = oracle, oracle.population.data
        rows = rng.permutation(rows)
        choosing = rows[: min(len(rows) // 2, _MOST_CHOOSING_ROWS)]
        fresh = rows[len(choosing) :][:_MOST_FRESH_ROWS]
        points = self._data.points(fresh)
        # Every box holds the instance, so its own row is no evidence.
        instance = oracle.near.instance
        own = np.flatnonzero(((points == instance) | (np.isnan(points) & np.isnan(instance))).all(axis=1))[:1]
        self._fresh, self._fresh_points = np.delete(fresh, own), np.delete(points, own, axis=0)
        self._bins = Bins(self._data.points(choosing), instance, space)
        self._is_hit = self._hits(choosing)

    def confirmed_box(self, demand: Demand, barred: list[int], deadline: Deadline) -> tuple[Space, Evidence] | None:
        """The widest box that meets the demand on the fresh rows, with no condition on the `barred` features."""
        found = list(peels(self._bins, self._is_hit, barred, demand.precision, deadline))
        boxes = [self._bins.box(peel.chosen) for peel in self._promising(found, demand)]
        covered = [inside(box, self._fresh_points) for box in boxes]
        asked, is_hit = np.any(covered, axis=0), np.zeros(len(self._fresh), bool)
        is_hit[asked] = self._hits(self._fresh[asked])
        tested = [
            (box, weigh(is_hit[rows], demand.alpha / len(boxes))) for box, rows in zip(boxes, covered, strict=True)
        ]
        passed = [(box, evidence) for box, evidence in tested if evidence.bound >= demand.precision]
        return max(passed, key=lambda pair: pair[1].total, default=None)

    def _promising(self, found: list[Peel], demand: Demand) -> list[Peel]:
        """For each degree of caution, the widest box that is expected to pass or, failing that, the nearest to it."""
        hits, misses, n_conditions = np.array([(peel.hits, peel.misses, peel.n_conditions) for peel in found]).T
        scale = len(self._fresh) / max(1, len(self._is_hit))
        picks = set()
        for caution in _CAUTIONS:
            expected = misses + caution * np.sqrt(misses + n_conditions)  # each condition was fitted to these rows
            bounds = lower_bounds(scale * hits, scale * expected, demand.alpha / len(_CAUTIONS))
            passes = bounds >= demand.precision
            picks.add(int(np.where(passes, hits, 0).argmax() if passes.any() else bounds.argmax()))
        return [found[index] for index in sorted(picks)]

    def _hits(self, rows: Array) -> Array:
        """Which rows of the data get a prediction like the instance's."""
        if (predictions := self._oracle.population.predictions) is not None:
            return self._oracle.keeps_prediction(predictions[rows])
        return self._oracle.keeps_prediction_at(self._data.points(rows))
