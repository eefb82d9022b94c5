"""υa: a coalition wins if fixing it guarantees the prediction (equation 9 of the Explanation Game)."""

import numpy as np

from formalxai.core.runtime import NEVER
from formalxai.core.schema import Array
from formalxai.games.base import Game
from formalxai.oracles.base import Oracle


class SufficiencyGame(Game):
    """One query for each distinct coalition: the plain twin of all that `fx.nushap` does."""

    def __init__(self, oracle: Oracle) -> None:
        super().__init__(oracle.n_features, names=oracle.feature_names)
        self._oracle = oracle.for_query()

    def value_function(self, coalitions: Array) -> Array:
        distinct, inverse = np.unique(coalitions, axis=0, return_inverse=True)
        return np.array([self._oracle.refute(fixed, NEVER) is None for fixed in distinct], np.int64)[inverse.ravel()]
