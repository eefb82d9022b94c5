"""From the user's model, tables and options to explanation problems."""

from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.core.domains import Domains, Space
from formalxai.core.schema import Schema
from formalxai.core.similarity import Similarity, as_similarity, require_tolerance
from formalxai.core.tables import Table, only_row
from formalxai.importers.importing import import_model
from formalxai.models.base import ImportedModel
from formalxai.models.truth_table import TruthTable
from formalxai.problems.problem import Problem
from formalxai.problems.spread import Spread


class Setting:
    """The part of a problem that all instances share."""

    def __init__(self, model: Any, data: Any, domains: Domains | None, similarity: Similarity | None) -> None:
        self.model, self.similarity = import_model(model), as_similarity(similarity)
        self.schema, self.domains, self._space = self.model.schema, domains, self.model.whole
        if self.model.black_box.classes is None and not isinstance(self.model.black_box.source, TruthTable):
            require_tolerance(self.similarity)
        table = None if data is None else self.model.read(data, "data")
        self.spread = Spread(table, len(self.schema))
        if table is not None:
            self.schema, self._space = table.schema, _accepted_part(Space.observed(table), self.model, table.schema)

    def read(self, rows: Any, what: str) -> tuple[Table, Space]:
        """Some instances, and the feature space. Domains come last, since the instances may bring the names."""
        table = self.model.read(rows, what, self.schema)
        space, schema = self._space.declaring(self.domains, table.schema)
        self.model.check_accepts(table.points(), schema, what)
        for j in np.flatnonzero(space.declared).tolist():
            values = np.append(space.listed.get(j, []), [np.nan] * int(space.missing[j]))
            self.model.check_accepts(np.where(np.arange(len(schema)) == j, values[:, None], 0), schema, "domains")
        return replace(table, schema=schema), space

    def problem(self, instance: Any) -> Problem[Any]:
        table, space = self.read(instance, "The instance")
        return self.problem_of(only_row(table, "The instance"), space)

    def problem_of(self, row: Table, space: Space) -> Problem[Any]:
        """The problem of one row of what `read` gave."""
        return Problem(self.model, row, space, self.similarity, self.spread)


def _accepted_part(space: Space, model: ImportedModel, schema: Schema) -> Space:
    """Leave out of an inferred space what the model cannot be asked about."""
    listed = dict(space.listed)
    for j in model.schema.categorical:
        listed[j] = np.array([code for code in listed[j] if model.accepts_category(j, schema.columns[j].value(code))])
    return replace(space, missing=space.missing & model.takes_missing, listed=listed)
