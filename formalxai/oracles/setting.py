"""From the user's model, tables and options to explanation problems."""

from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.data.constraints import Impossible, Narrowing
from formalxai.data.domains import Domains, Space
from formalxai.data.groups import (
    Grouping,
    check_group_values,
    grouped_space,
    grouped_table,
    grouping_of,
    in_columns,
    read_groups,
    ungrouped,
)
from formalxai.data.schema import Schema
from formalxai.data.similarity import Similarity, as_similarity, require_tolerance
from formalxai.data.tables import Spread, Table, only_row
from formalxai.models.imported import ImportedModel
from formalxai.oracles.encoded import over_groups
from formalxai.oracles.problem import Problem, Shared
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, listing
from formalxai.runtime.memo import Memo

_MOST_SCHEMAS = 4  # for which derived models are kept; rows with new categories or dtypes bring a new one


class Setting:
    """The part of a problem that all instances share. `model` and `schema` are over the user's own columns."""

    def __init__(
        self,
        model: ImportedModel,
        data: Any,
        domains: Domains | None,
        similarity: Similarity | None,
        narrowing: Narrowing | None = None,
    ) -> None:
        self.model = model
        self.similarity = as_similarity(similarity)
        self.domains = domains
        self.schema, self._space = self.model.schema, self.model.whole
        self.narrowing = narrowing or Narrowing()
        if model.needs_tolerance:
            require_tolerance(self.similarity)
        if data is None and self.narrowing.radius is not None:
            raise InputError(Option("radius"), " counts standard deviations of the data. Pass ", Option("data"), ".")
        self._data = table = None if data is None else self.model.read(data, "data")
        if table is not None:
            self.schema, self._space = table.schema, _accepted_part(Space.observed(table), self.model, table.schema)
        self._derived = Memo(_MOST_SCHEMAS)

    def read(self, rows: Any, what: str) -> tuple[Table, Space]:
        """Some instances, and the feature space. The options come last, since the instances may bring the names."""
        table, space = self._with_options(self.model.read(rows, what, self.schema), what)
        self._check_accepts(table.points(), table.schema, what)
        self._check_domains(space, table.schema, table.points(0))
        if self.narrowing.impossible:
            self.shared(table.schema).impossible.check_possible(table.points(), what)
        return table, space

    def whole_data(self) -> tuple[Table, Space]:
        """The same for all rows of the data, of which some may be outside the space."""
        assert self._data is not None
        accepted = self.model.following(self.schema).askable(self._data.points(), self.schema)
        table, space = self._with_options(self._data, "data")
        self._check_accepts(point := table.points([accepted.argmax()]), table.schema, "data")
        self._check_domains(space, table.schema, point[0])
        return table, space

    def _with_options(self, table: Table, what: str) -> tuple[Table, Space]:
        space = self._space
        if self.narrowing.groups:
            grouping = read_groups(self.narrowing.groups, table.schema)
            space = grouped_space(space, grouping, self._spread(grouping).data)
            table = grouped_table(table, grouping, what)
        space, schema = space.declaring(self.domains, table.schema)
        check_group_values(schema)
        return replace(table, schema=schema), space

    def _check_domains(self, space: Space, schema: Schema, point: Array) -> None:
        for j in np.flatnonzero(space.declared).tolist():
            values = space.listed.get(j, np.zeros(0))
            if space.missing[j]:
                values = np.append(values, np.nan)
            if not len(values):
                continue
            varied = np.tile(point, (len(values), 1))  # a row, with each declared value in turn
            varied[:, j] = values
            self._check_accepts(varied, schema, "domains")
        if self._data is None:
            self._check_categories_are_known(space, schema)

    def problem(self, instance: Any) -> Problem[Any]:
        table, space = self.read(instance, "The instance")
        return self.problem_of(only_row(table, "The instance"), space)

    def problem_of(self, row: Table, space: Space) -> Problem[Any]:
        """The problem of one row of what `read` gave."""
        return Problem(self.shared(row.schema), row, space)

    def _check_accepts(self, points: Array, schema: Schema, what: str) -> None:
        self.model.check_accepts(in_columns(points, schema), ungrouped(schema), what)

    def _check_categories_are_known(self, space: Space, schema: Schema) -> None:
        """Where a model does not record a column's categories, only data or a domain can say which there are."""
        unlisted = {ungrouped(schema).names[j] for j in self.model.validity.unlisted}
        if unknown := [
            schema.names[j] for j in schema.categorical if schema.names[j] in unlisted and not space.declared[j]
        ]:
            raise InputError(
                f"The model does not record the categories of {listing(unknown)}. Pass ",
                Option("data"),
                ", or list them in ",
                Option("domains", python="domains with fx.Categorical"),
                ".",
            )

    def shared(self, schema: Schema) -> Shared[Any]:
        """A model that is derived for groups or impossible boxes is made once, since the searches keep tables on it."""

        def derive() -> Shared[Any]:
            imported, grouping = self.model.following(ungrouped(schema)), grouping_of(schema)
            return Shared(
                imported=imported,
                model=imported if grouping is None else over_groups(imported, grouping, ungrouped(schema)),
                similarity=self.similarity,
                spread=self._spread(grouping),
                impossible=Impossible(self.narrowing.impossible, schema),
                narrowing=self.narrowing,
            )

        if not (self.narrowing.groups or self.narrowing.impossible):
            return derive()
        form = ungrouped(schema).form
        assert form is not None
        key = schema.names, tuple(column.categories for column in schema.columns), form.key
        return self._derived.get(key, derive, size=lambda _: 1)

    def _spread(self, grouping: Grouping | None) -> Spread:
        def measure() -> Spread:
            if grouping is None:
                return Spread(self._data, len(self.schema))
            data = None if self._data is None else grouped_table(self._data, grouping, "data")
            return Spread(data, len(grouping.first_columns))

        return self._derived.get(("spread", grouping), measure)


def _accepted_part(space: Space, model: ImportedModel, schema: Schema) -> Space:
    """Leave out of an inferred space what the model cannot be asked about."""
    listed = dict(space.listed)
    for j in model.schema.categorical:
        listed[j] = np.array([code for code in listed[j] if model.accepts_category(j, schema.columns[j].value(code))])
    return replace(space, missing=space.missing & model.validity.takes_missing, listed=listed)
