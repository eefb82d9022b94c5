"""The steps in front of a model, as a function from the user's points to the model's."""

from dataclasses import dataclass, replace

import numpy as np

from formalxai.core.forms import FLOAT64, largest, plain_storage
from formalxai.core.schema import Array, Schema
from formalxai.core.tables import Table, read_table
from formalxai.models.anatomy import Anatomy

_PROBES = 64


@dataclass(frozen=True)
class Front:
    """Preprocessing in which each input of the model depends on one column, and never falls as a number rises."""

    anatomy: Anatomy
    schema: Schema  # of the user's columns
    asked: Schema  # the same columns, in the form in which the steps are handed them
    inputs: Schema  # of the model's
    sources: Array  # for each input of the model, the user's column
    takes_missing: Array
    open_ended: frozenset[int]
    whole_codes: frozenset[int]
    clips: bool
    whole_numbers: frozenset[int] = frozenset()  # integer columns that cannot turn into floats unnoticed

    def output(self, points: Array) -> Table:
        """What the model is handed for these points, by the pipeline's own arithmetic."""
        table = self.anatomy.transform(self.asked.decode(self._without_unread(points)))
        return read_table(table, "The pipeline's output", like=self.inputs)

    def transform(self, points: Array) -> Array:
        return self.output(points).points()

    def is_sparse(self) -> bool:
        return hasattr(self.anatomy.transform(self.asked.decode(np.zeros((1, len(self.schema))))), "nnz")

    def inputs_at(self, feature: int, values: Array) -> Array:
        """The model's inputs for some values of one column."""
        points = np.zeros((len(values), len(self.schema)))
        points[:, feature] = values
        return self.transform(points)

    def held(self, points: Array) -> Array:
        """The nearest points that the form can hold."""
        form = self.asked.form
        if form is None:
            return points
        points = self._without_unread(points)
        points = self.asked.rounded(points.clip(-largest(form.precision), largest(form.precision)))
        for j in self.whole_numbers:
            whole = np.rint(points[:, j]).clip(*form.storages[j].limits)
            points[:, j] = np.nan_to_num(whole) if form.storages[j].is_plain else whole
        return points

    def in_float64(self) -> "Front":
        """The same steps, with float64 in place of any narrower floats."""
        form = self.asked.form
        if form is None:
            return self
        storages = tuple(plain_storage(FLOAT64) if storage.is_narrow else storage for storage in form.storages)
        return replace(self, asked=replace(self.asked, form=replace(form, storages=storages)))

    def integer_columns(self) -> frozenset[int]:
        """Those that the model reads as numbers."""
        storages = () if self.asked.form is None else self.asked.form.storages
        return frozenset(j for j in self._numbers() if storages and storages[j].is_whole)

    def probes(self) -> Array:
        """Points that the form holds as they are, with every category. Another precision shows at nearly any."""
        counts = {j: len(self.schema.columns[j].categories or ()) for j in self.schema.categorical}
        points = np.zeros((max([_PROBES, *counts.values()]), len(self.schema)))
        points[:, self._numbers()] = np.random.default_rng(0).uniform(0, 100, (len(points), len(self._numbers())))
        for j, count in counts.items():
            points[:, j] = np.arange(len(points)) % count
        return replace(self, whole_numbers=self.integer_columns()).held(points)

    def computes_like(self, other: "Front") -> bool:
        """Whether the steps give the same inputs, to the last bit, in the forms of both."""
        if not np.array_equal(self.takes_missing, other.takes_missing):
            return False
        tables = self.probes(), np.where(self.takes_missing, np.nan, 0)[None]
        return all(np.array_equal(self.transform(p), other.transform(p), equal_nan=True) for p in tables)

    def minds_fractions(self) -> bool:
        """Whether the inputs for whole numbers change once their columns hold floats."""
        if not (integers := sorted(self.integer_columns())):
            return False
        points = self.probes()
        fractional = np.vstack([points, points[:1]])
        fractional[-1, integers] = 0.5
        return not np.array_equal(self.transform(points), self.transform(fractional)[:-1], equal_nan=True)

    def _without_unread(self, points: Array) -> Array:
        """A column that no step reads may hold text or dates, so not every number is a code there. 0 always is."""
        return np.where([column.dtype is None for column in self.schema.columns], 0.0, points)

    def _numbers(self) -> list[int]:
        return [
            j for j, column in enumerate(self.schema.columns) if column.categories is None and column.dtype is not None
        ]
