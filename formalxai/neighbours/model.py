"""k nearest neighbours over the user's own columns.

    |z − p|² = |z|² − (2 p·z − |p|²),

and |z|² is the same for every training row p. So the k nearest rows are those with the highest *nearness* 2 p·z − |p|²,
which is a sum over the features. They vote, and of classes that tie in the vote the first wins.

Rows whose nearness differs by less than the library's rounding are *tied*. Which of those it takes depends on its
algorithm, so only its own `predict` can tell.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from formalxai.data.domains import Space
from formalxai.data.schema import Schema
from formalxai.models.affine import AffineModel
from formalxai.models.imported import ModelWithoutMargins
from formalxai.models.rounding import slack_of_distances
from formalxai.runtime.arrays import Array, plain

_CELLS_AT_ONCE = 1 << 21


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class NearestRows(ModelWithoutMargins, AffineModel):
    """Its sums are the nearness of each row. Its sizes bound |z|₁ plus the greatest |p|₂, whatever the row."""

    row_class: Array
    row_reach: Array  # the most by which a row's nearness moves with one of the model's inputs
    k: int

    noun = "model of nearest neighbours"

    def class_at(self, points: Array) -> Array:
        return np.asarray(self.may_win(points).argmax(axis=1))

    def may_win(self, points: Array) -> Array:
        """For each point and class, whether some way to break the ties makes it the prediction."""
        step = max(1, _CELLS_AT_ONCE // len(self.row_class))
        return np.concatenate([self._may_win(points[at : at + step]) for at in range(0, max(len(points), 1), step)])

    def _may_win(self, points: Array) -> Array:
        magnitudes, nearness, k = np.abs(np.nan_to_num(self.bent(points))), self.sums(points), self.k
        errors = np.outer(self.slack_of_sums(magnitudes), self.row_reach) + self.slack_of_squares(magnitudes)[:, None]
        least, most = nearness - errors, np.column_stack([nearness + errors, np.full(len(points), -np.inf)])
        # A row is surely in if at most k rows, itself among them, can be as near. It is out if k are surely nearer.
        is_sure = least > -np.partition(-most, k, axis=1)[:, k, None]
        may_be_in = most[:, :-1] >= -np.partition(-least, k - 1, axis=1)[:, k - 1, None]
        is_of = np.equal.outer(self.row_class, np.arange(len(self.labels)))
        fewest, votes = is_sure @ is_of.astype(float), may_be_in @ is_of.astype(float)
        # A class takes as many places as it can. The others must share the rest, and each stay behind it.
        own = np.minimum(votes, k - (fewest.sum(axis=1, keepdims=True) - fewest))
        caps = own[:, :, None] - np.tri(is_of.shape[1], k=-1)
        shares = np.minimum(votes[:, None, :], caps).sum(axis=2)
        return np.asarray((fewest[:, None, :] <= caps).all(axis=2) & (shares >= k))

    def slack_of_squares(self, magnitudes: Array) -> Array:
        """How far the library's squared distances may be from the exact ones of the inputs that it gets."""
        return slack_of_distances(self.length, magnitudes @ self.size_slope + self.size_constant, self.unit)

    def slack_over(self, space: Space, schema: Schema) -> float:
        self.magnitudes_in(space, schema)  # it refuses a space without bounds
        return 0.0

    def clear_prediction(self, point: Array, slack: float) -> Any:
        winners = self.labels[self.may_win(point[None])[0]]
        return plain(winners[0]) if len(winners) == 1 else None

    def contradicts(self, points: Array, predictions: Array) -> Array:
        return np.asarray(~(self.may_win(points) & (self.labels == predictions[:, None])).any(axis=1))

    @property
    def labels(self) -> Array:
        assert self.black_box.classes is not None
        return self.black_box.classes
