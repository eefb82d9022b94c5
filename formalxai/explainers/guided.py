"""Build a sample for a black box where it matters: at the pivots that the counterexamples so far would give."""

import numpy as np

from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.core.similarity import similar_predictions
from formalxai.core.tables import Table
from formalxai.explanations.cached_oracle import SetStore, hitting_prefix
from formalxai.models.black_box import BlackBox
from formalxai.oracles.sample import SampleOracle

_ROUNDS, _OVERLAYS, _RECENCY = 100, 2, 4


class GuidedSample:
    """Counterexamples that the model itself has confirmed, starting from those in the data."""

    def __init__(self, black_box: BlackBox, data: Table, predictions: Array, start: SampleOracle, seed: int) -> None:
        self._black_box, self._data, self._near, self._prediction = black_box, data, start.near, start.prediction
        self._rng, self._known = np.random.default_rng(seed), SetStore(start.n_features)
        others = np.flatnonzero(~similar_predictions(self._near.similarity.prediction, predictions, start.prediction))
        self._donors = others if len(others) else np.arange(len(data))
        self.points, self.predictions = data.points(start.sources), predictions[start.sources]
        self._from_data, self.spent = len(self.points), 0

    def grow(self, budget: int, deadline: Deadline) -> None:
        """Spend up to `budget` predictions."""
        width = len(self._near.instance)
        size = max(16, budget // (_ROUNDS * 4))
        while self.spent < budget and deadline.remaining > 0:
            orders = self._rng.permuted(np.tile(np.arange(width), (min(size, budget - self.spent), 1)), axis=1)
            points = self._propose(orders)
            predictions, changed = self._ask(points)
            most = max(1, min(budget // _ROUNDS, budget - self.spent) * 2 // width)
            kept = np.flatnonzero(changed)[:most]
            points, predictions = points[kept], predictions[kept]
            self._shrink(points, predictions, orders[kept], budget, deadline)
            self.points, self.predictions = np.vstack([self.points, points]), np.append(self.predictions, predictions)
            differences = self._near.differences(points)
            if not differences.any(axis=1).all():
                return  # no set of features is sufficient, and no further point can change that
            for differs in differences:
                self._known.add(differs)

    def _propose(self, orders: Array) -> Array:
        """Fix each order up to its known pivot, and fill the rest from data rows and earlier counterexamples."""
        rng, instance, (count, width) = self._rng, self._near.instance, orders.shape
        unhit = np.empty(self._known.lacking.shape[1], np.uint64)
        lengths = np.array([hitting_prefix(self._known.lacking, order, unhit) for order in orders])
        fixed = np.argsort(orders, axis=1) < lengths[:, None]
        points = self._data.points(rng.choice(self._donors, count))
        if not len(self.points):  # no row predicts otherwise, but a mixture of rows may
            points = np.take_along_axis(points, rng.integers(count, size=points.shape), axis=0)
        if len(found := self.points[self._from_data :]):
            # A shrunk counterexample moves only what it must, so its values are good ones, the newest most of all.
            moved, borrowed = self._near.differences(found), rng.random((count, width)) > rng.random((count, 1))
            for j in np.flatnonzero(moved.any(axis=0)):
                values, rows = found[moved[:, j], j], np.flatnonzero(borrowed[:, j])
                points[rows, j] = values[(rng.power(_RECENCY, len(rows)) * (len(values) - 1e-9)).astype(np.int64)]
            for overlay in rng.integers(len(found), size=(_OVERLAYS, count)):
                points = np.where(moved[overlay], found[overlay], points)
        return np.where(fixed, instance, points)

    def _shrink(self, points: Array, predictions: Array, orders: Array, budget: int, deadline: Deadline) -> None:
        """Move each point's features back to the instance, in its own order, wherever the prediction stays changed."""
        untried = np.take_along_axis(self._near.differences(points), orders, axis=1)
        while len(rows := np.flatnonzero(untried.any(axis=1))[: budget - self.spent]) and deadline.remaining > 0:
            places = untried[rows].argmax(axis=1)
            untried[rows, places], features, trials = False, orders[rows, places], points[rows]
            trials[np.arange(len(rows)), features] = self._near.instance[features]
            answers, changed = self._ask(trials)
            points[rows[changed]], predictions[rows[changed]] = trials[changed], answers[changed]

    def _ask(self, points: Array) -> tuple[Array, Array]:
        self.spent += len(points)
        answers = self._black_box.predict(points, self._near.schema)
        answers = answers.astype(object) if answers.dtype.kind in "US" else answers
        return answers, ~similar_predictions(self._near.similarity.prediction, answers, self._prediction)
