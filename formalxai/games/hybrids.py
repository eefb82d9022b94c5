"""Games that predict on hybrids: a row's values for the coalition, and those of other rows elsewhere.

Each plays for several rows at once, so that one call of the model serves them all. Its values have a column for each.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from formalxai.core.schema import Array
from formalxai.games.base import Game

Output: TypeAlias = Callable[[Array], Array]  # from points to the number that is explained

_BANDWIDTH, _WEIGHT_KEPT = 0.1, 0.95  # the defaults of Aas, Jullum and Løland


class ReplacementGame(Game):
    """v(S) is the weighted mean of f(x on S, a reference elsewhere), with `references` as (rows, count, features).

    With one reference this is the pairwise game (equation 4 of Pairwise Shapley), and with a background it is marginal
    removal (equation 2). `players` holds, for each row, the features on which some reference differs from it.
    """

    def __init__(self, rows: Array, references: Array, weights: Array, output: Output, players: Array) -> None:
        super().__init__(players.shape[1])
        self._rows, self._references, self._weights = rows, references, weights
        self._output, self._players = output, players

    def value_function(self, coalitions: Array) -> Array:
        own = np.ones((len(coalitions), *self._rows.shape), bool)
        own[:, np.arange(len(self._rows))[:, None], self._players] = coalitions[:, None]
        hybrids = np.where(own[:, :, None], self._rows[:, None], self._references)
        return np.asarray(self._output(hybrids.reshape(-1, own.shape[2])).reshape(hybrids.shape[:3]) @ self._weights)


class ConditionalGame(Game):
    """The empirical conditional mean (equation 3): background rows weigh by a Gaussian kernel of their scaled
    Mahalanobis distance from the row, on the coalition's features.

    `offsets` are those differences as vectors, with shape (rows, background, dimensions), and `owners` gives each
    dimension's feature.
    """

    def __init__(
        self, output: Output, rows: Array, background: Array, offsets: Array, owners: Array, covariance: Array
    ) -> None:
        super().__init__(rows.shape[1])
        self._output, self._rows, self._background = output, rows, background
        self._offsets, self._owners, self._covariance = offsets, owners, covariance

    def value_function(self, coalitions: Array) -> Array:
        weights = np.array([self._weights(coalition) for coalition in coalitions])
        coalition, row, other = np.nonzero(weights)
        weights[coalition, row, other] *= self._output(
            np.where(coalitions[coalition], self._rows[row], self._background[other])
        )
        return np.asarray(weights.sum(axis=2))

    def _weights(self, coalition: Array) -> Array:
        known = coalition[self._owners]
        offsets = self._offsets[:, :, known]
        precision = np.linalg.pinv(self._covariance[np.ix_(known, known)], rcond=1e-10, hermitian=True)
        distance = ((offsets @ precision) * offsets).sum(axis=2) / max(1, coalition.sum())
        weights = np.exp((distance.min(axis=1, keepdims=True) - distance) / (2 * _BANDWIDTH**2))
        # Keep the heaviest rows, until they have _WEIGHT_KEPT of the whole.
        ranked = -np.sort(-weights, axis=1)
        last = (ranked.cumsum(axis=1) >= _WEIGHT_KEPT * ranked.sum(axis=1, keepdims=True)).argmax(axis=1)
        weights[weights < ranked[np.arange(len(last)), last, None] * (1 - 1e-9)] = 0  # rows that tie stay together
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))
