"""Rows' oracles on a sample: the data, or the data and what a guided search adds."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.runtime import Deadline, row_seed
from formalxai.core.similarity import Similarity, require_tolerance
from formalxai.core.tables import Table
from formalxai.explainers.guided import GuidedSample
from formalxai.explainers.row_scores import Prepared
from formalxai.models.black_box import BlackBox
from formalxai.oracles.sample import SampleOracle


class SampleRow(NamedTuple):
    table: Table
    prediction: Any


class SampleScope:
    batch_size = 1
    releases_the_gil = False

    def __init__(self, black_box: BlackBox, data: Any, similarity: Similarity, budget: int) -> None:
        if black_box.is_regressor:
            require_tolerance(similarity)
        self._black_box, self._similarity, self._budget = black_box, similarity, budget
        self.samples_each_row = budget > 0
        self._data = black_box.read(data, "data")
        self._predictions = black_box.predict(self._data.values, self._data.schema)

    def read(self, rows: Any, what: str) -> list[SampleRow]:
        table = self._black_box.read(rows, what, self._data.schema)
        predictions = self._black_box.predict(table.values, table.schema)
        return [SampleRow(table.take([row]), predictions[row]) for row in range(len(table))]

    def prepare(self, rows: Sequence[SampleRow], seed: int, time_limit: float | None) -> Iterator[Prepared]:
        return (self._prepare(row.table, row.prediction, seed, Deadline(time_limit)) for row in rows)

    def _prepare(self, row: Table, prediction: Any, seed: int, deadline: Deadline) -> Prepared:
        oracle = SampleOracle(self._data, self._predictions, row, prediction, similarity=self._similarity)
        if not self._budget:
            return Prepared(oracle, deadline)
        sample = GuidedSample(self._black_box, self._data, self._predictions, oracle, row_seed(seed + 1, row.points(0)))
        sample.grow(self._budget, sampling := Deadline(0.8 * deadline.seconds))
        note = "The time limit cut the guided sample short. Raise the time limit." if sampling.remaining <= 0 else ""
        rows = replace(self._data, values=np.vstack([row.values, sample.points]))
        predictions = np.append(prediction, sample.predictions)
        return Prepared(SampleOracle(rows, predictions, row, prediction, similarity=self._similarity), deadline, note)
