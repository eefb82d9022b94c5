"""Rows of mixed and missing values as vectors, for distances, clusters and covariances."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from formalxai.core.errors import InputError
from formalxai.core.schema import Array, Schema
from formalxai.core.tables import Table
from formalxai.core.times import DAY

_DENSE_CELLS = 50_000_000


class Embedding:
    """A number is one dimension, standardised if `scale`. A missing one sits at the mean, and one step away in a
    dimension of its own. Two different categories are one step apart. A date or a duration is a number of days.
    A weight multiplies a squared distance."""

    def __init__(self, data: Table, *, scale: bool, weights: Array | None = None) -> None:
        weights = np.ones(len(data.schema)) if weights is None else weights
        self._gain, self._mean, self._scale = np.sqrt(weights), np.zeros(len(weights)), scale
        self._numeric = [j for j in np.flatnonzero(weights).tolist() if j not in data.schema.unordered]
        self._categorical = [j for j in data.schema.unordered if weights[j]]
        self._spread, self._schema = np.ones(len(weights)), data.schema
        self._counts = [len(data.schema.columns[j].categories or ()) + 2 for j in self._categorical]  # new, missing
        self._gappy = []
        for j in self._numeric:
            numbers = self._numbers(data.values, [j])[:, 0]
            present = numbers[~np.isnan(numbers)]
            self._check_finite(present[:, None], [j])
            if len(present) < len(data):
                self._gappy.append(j)
            if len(present):
                self._mean[j] = present.mean()
                self._spread[j] = present.std() if scale and np.ptp(present) else 1
        self.owners = np.array(
            [*self._numeric, *self._gappy, *np.repeat(self._categorical, self._counts).tolist()], np.int64
        )
        self.is_sparse = len(data) * sum(self._counts) > _DENSE_CELLS

    def knowing(self, schema: Schema) -> "Embedding":
        """The same embedding, for rows that were read after the data and may have dates that it lacks."""
        other = copy.copy(self)
        other._schema = schema
        return other

    def __call__(self, points: Array) -> Any:
        from scipy import sparse

        numbers = self._numbers(points, self._numeric)
        self._check_finite(numbers, self._numeric)
        np.copyto(numbers, self._mean[self._numeric], where=np.isnan(numbers))
        numbers -= self._mean[self._numeric] * self._scale
        numbers *= (self._gain / self._spread)[self._numeric]
        blocks = [numbers, np.isnan(points[:, self._gappy]) * self._gain[self._gappy]]
        for j, count in zip(self._categorical, self._counts, strict=True):
            codes = np.nan_to_num(np.minimum(points[:, j], count - 2), nan=count - 1).astype(np.int64)
            entries = np.full(len(codes), self._gain[j] / 2**0.5), codes, np.arange(len(codes) + 1)
            block = sparse.csr_matrix(entries, (len(codes), count))
            blocks.append(block if self.is_sparse else block.toarray())
        if self.is_sparse:
            return sparse.hstack([sparse.csr_matrix(block) for block in blocks], "csr")
        return numbers if len(self.owners) == len(self._numeric) else np.hstack(blocks)

    def _numbers(self, points: Array, features: Sequence[int]) -> Array:
        numbers = np.array(points[:, features], float, order="C")
        for place, j in enumerate(features):
            if self._schema.columns[j].time_kind is not None:
                numbers[:, place] = self._schema.columns[j].quantities(numbers[:, place]) / DAY
        return numbers

    def _check_finite(self, numbers: Array, features: Sequence[int]) -> None:
        if (infinite := np.isinf(numbers).any(axis=0)).any():
            name = self._schema.names[features[int(infinite.argmax())]]
            raise InputError(f"{name!r} has an infinite value, so it has no distance.")
