"""The oracle of a finished guided sample."""

import numpy as np

from formalxai.core.bitsets import minimal
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.explainers.guided.levels import Levels
from formalxai.explainers.guided.pool import Counterexamples
from formalxai.oracles.base import ListingOracle, Verdict
from formalxai.oracles.sample import SampleOracle


class GuidedOracle(ListingOracle):
    """Sufficiency on the data and on the counterexamples that were added to it."""

    scope = "sample"

    def __init__(self, on_data: SampleOracle, levels: Levels, added: Counterexamples) -> None:
        self.prediction, self.near, self.population = on_data.prediction, on_data.near, on_data.population
        self._on_data, self._levels = on_data, levels
        sets = np.vstack([on_data.sets, added.sets])
        kept = minimal(sets, capped=True)
        self.sets = sets[kept]
        self._is_added = kept >= len(on_data.sets)
        self._added = added.take(kept[self._is_added] - len(on_data.sets))

    def witness(self, fixed: Array, deadline: Deadline) -> Verdict:
        index = self.first_unhit(fixed)
        if index is None or not self._is_added[index]:
            return self._on_data.witness(fixed, deadline)
        place = self._is_added[:index].sum()
        return Verdict(self._levels.points(self._added.codes[place]), self._added.predictions[place])
