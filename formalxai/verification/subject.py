"""A model that is to be verified, with its data and its feature space."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from formalxai.data.boxes import inside, side_of
from formalxai.data.constraints import Impossible, Narrowing
from formalxai.data.domains import LARGEST, Categorical, Domains, Real, Space
from formalxai.data.groups import grouped_space, grouped_table, read_groups, ungrouped
from formalxai.data.schema import loosely
from formalxai.data.similarity import Similarity
from formalxai.data.tables import Spread, Table
from formalxai.importers.importing import Model, as_black_box
from formalxai.importers.reordering import in_order
from formalxai.models.imported import ImportedModel
from formalxai.oracles.family import family_of
from formalxai.oracles.problem import Problem, Shared
from formalxai.oracles.setting import Setting
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, listing
from formalxai.runtime.memo import Memo

_FEW_VALUES, _TRIED_VALUES = 300, 48  # a finite domain of so many is tried whole, and any other at about so many
_ROWS_FOR_A_MEDIAN, _BEYOND_THE_USUAL = 1_000, 100


class Subject:
    """`model` is the import over the features, or None for a black box. `points` are the data's rows, in its codes."""

    def __init__(self, source: Model, data: Any, domains: Domains | None, narrowing: Narrowing) -> None:
        self.source, self._values = source, Memo()
        self.shared: Shared[Any] | None = None
        self.model: ImportedModel | None = None
        if isinstance(source, ImportedModel):
            setting = Setting(source, data, domains, Similarity(prediction=0), narrowing)
            self.table, space = setting.whole_data()
            self.shared, self.black_box = setting.shared(self.table.schema), source.black_box
            self.model, self.spread, self.impossible = self.shared.model, self.shared.spread, self.shared.impossible
            space = self.shared.model.validity.part_of(space, self.table.schema)
        else:
            self.table, space = _with_options(source.read(data, "data"), domains, narrowing)
            self.black_box, self.spread = source, Spread(self.table, len(self.table.schema))
            self.impossible, space = (
                Impossible(narrowing.impossible, self.table.schema),
                space.in_precision(self.table.schema.precision),
            )
        self.schema, self.points, self.narrowing = self.table.schema, self.table.points(), narrowing
        self.space = self.impossible.in_whole_numbers(space, self.spread.whole) if self.impossible else space
        self.is_inside = self.holds(self.points)

    def holds(self, points: Array) -> Array:
        """For each point, whether it is in the feature space."""
        return np.asarray(inside(self.space, points) & self.impossible.allows(points))

    @cached_property
    def starts(self) -> Array:
        """Points of the space: the rows that are in it, or else each row moved to the nearest allowed values."""
        if self.is_inside.any():
            return np.asarray(self.points[self.is_inside])
        moved = np.column_stack([self._nearest(j, column) for j, column in enumerate(self.points.T)])
        if not (is_inside := self.holds(moved)).any():
            raise InputError(
                "No row of ", Option("data"), " is near a point that the domains and ", Option("impossible"), " allow."
            )
        return np.asarray(moved[is_inside])

    def _nearest(self, feature: int, column: Array) -> Array:
        values = self.values(feature)[0]
        nearest = values[np.searchsorted(values, column).clip(max=len(values) - 1)]
        return np.where(side_of(self.space, feature).allows(column) & ~self.space.integer[feature], column, nearest)

    def problem(self, point: Array, tolerance: float = 0.0) -> Problem[Any]:
        """The question about one point of the space."""
        assert self.shared is not None
        shared = self.shared._replace(
            similarity=Similarity(prediction=tolerance or (0 if self.shared.model.needs_tolerance else None))
        )
        return Problem(shared, replace(self.table, values=point[None]), self.space)

    @cached_property
    def slack(self) -> float:
        """A bound on the library's rounding of a margin, anywhere in the space."""
        return 0.0 if self.model is None else float(self.model.slack_over(self.space, self.schema))

    def allowance_at(self, points: Array) -> Array:
        """How much of a difference in an exact margin is put down to rounding, at each of some points."""
        assert self.model is not None
        return np.asarray(self.model.stored_share * self.model.slack_at(points))

    @cached_property
    def allowances(self) -> tuple[float, float]:
        """The least at any row, and the one for a proof. That is the most in the space, unless a far-off value or a
        vast domain would make it pass over what is a plain difference at an ordinary row."""
        if self.model is None:
            return 0.0, 0.0
        of_rows = self.allowance_at(self.starts[:: 1 + len(self.starts) // _ROWS_FOR_A_MEDIAN])
        return float(of_rows.min()), min(
            self.model.stored_share * self.slack, _BEYOND_THE_USUAL * float(np.median(of_rows))
        )

    @property
    def has_margins(self) -> bool:
        """Whether our own arithmetic tells how near a prediction is to changing."""
        return self.model is not None and self.model.shows_margins and not self.model.is_exact

    def swept(self, points: Array, feature: int, values: Array) -> Array:
        """As `Family.swept`."""
        assert self.model is not None
        return family_of(self.model).swept(self.model, points, feature, values)

    def values(self, feature: int) -> tuple[Array, bool]:
        """The values of a feature that are worth trying, rising and with NaN last, and whether they are all of them.

        Otherwise they are all that tell, in the sense of `Family.telling_values`, if `tells` says so.
        """
        return self._values.get(feature, partial(self._find_values, feature))[:2]

    def tells(self, feature: int) -> bool:
        return self._values.get(feature, partial(self._find_values, feature))[2]

    def is_finite(self, feature: int) -> bool:
        """Whether its values are listed, or few."""
        width = self.space.high[feature] - self.space.low[feature]
        return bool(feature in self.space.listed or width <= 0 or (self.space.integer[feature] and width < _FEW_VALUES))

    def _find_values(self, j: int) -> tuple[Array, bool, bool]:
        space, model, low, high = self.space, self.model, self.space.low[j], self.space.high[j]
        if self.is_finite(j):
            values, are_all, tells = space.values(j, self.schema.names[j], "A verification"), True, True
        else:
            seen = self.spread.seen(j).values
            seen = seen[(low <= seen) & (seen <= high) & (~space.integer[j] | (seen % 1 == 0))]
            telling = None if model is None else family_of(model).telling_values(model, j, space, seen)
            tells = telling is not None
            are_all = tells and model is not None and family_of(model).is_stepwise
            values = np.concatenate(
                [[] if are_all else self._spread_out(j, seen), [] if telling is None else telling, self._edges(j)]
            )
            values = np.unique(values[(low <= values) & (values <= high)])
        return np.append(values, [np.nan] * bool(space.missing[j])), are_all, tells

    def _spread_out(self, feature: int, seen: Array) -> Array:
        """A black box may have no use for values that it has never met, so it gets those only where declared."""
        values = seen[np.linspace(0, len(seen) - 1, min(len(seen), _TRIED_VALUES)).astype(int)]
        ends = np.array([self.space.low[feature], self.space.high[feature]])
        if (self.model is None and not self.space.declared[feature]) or np.abs(ends).max() >= LARGEST:
            return np.asarray(values if len(values) else ends[np.abs(ends).argmin()][None])
        even = np.linspace(ends[0], ends[1], _TRIED_VALUES // 3 + 1)
        return np.append(values, self.space.inward(np.full(len(even), feature), even, even)[0])

    def _edges(self, feature: int) -> Array:
        """The numbers on both sides of each end of an impossible box."""
        sides = [box[feature] for box in self.impossible.boxes if feature in box]
        ends = np.array([end for side in sides for ends in side.ranges() + side.gaps() for end in ends])
        return np.concatenate(self.space.inward(np.full(len(ends), feature), ends, ends)) if len(ends) else ends


def _with_options(table: Table, domains: Domains | None, narrowing: Narrowing) -> tuple[Table, Space]:
    space = Space.observed(table)
    if narrowing.groups:
        grouping = read_groups(narrowing.groups, table.schema)
        table = grouped_table(table, grouping, "data")
        space = grouped_space(space, grouping, table)
    space, schema = space.declaring(domains, table.schema)
    return replace(table, schema=schema), space


def over_one_space(sources: list[Model], data: Any, domains: Domains | None, narrowing: Narrowing) -> list[Subject]:
    """Two models over the points that both take. A column that one of them takes for categories has only those."""
    labels = [as_black_box(source).labels for source in sources]
    if labels[0] and labels[1]:
        _check_columns(labels[0], labels[1], sorted)
    sources = [sources[0], in_order(sources[1], labels[0])]
    first, second = (Subject(source, data, domains, narrowing) for source in sources)
    _check_columns(ungrouped(first.schema).names, ungrouped(second.schema).names, list)
    common: dict[Any, Any] = {first.schema.position(feature): domain for feature, domain in (domains or {}).items()}
    changes = {j: domain for j in range(len(first.schema)) if (domain := _common_domain(first, second, j)) is not None}
    if not changes:
        return [first, second]
    named: dict[Any, Any] = {first.schema.names[j]: domain for j, domain in (common | changes).items()}
    return [Subject(source, data, named, narrowing) for source in sources]


def _check_columns(one: Sequence[Any], other: Sequence[Any], arranged: Callable[[Iterable[str]], list[str]]) -> None:
    if arranged(loosely(str(name)) for name in one) != arranged(loosely(str(name)) for name in other):
        raise InputError(
            f"The two models have different columns: {listing(one)}, and {listing(other)}. "
            "Put each behind a pipeline that takes the same ones."
        )


def _common_domain(first: Subject, second: Subject, j: int) -> Categorical | Real | None:
    """None where they have the same domain already."""
    one, other = side_of(first.space, j), side_of(second.space, j)
    missing = one.missing and other.missing
    if one.values is None and other.values is None:
        return None if one == other else Real(max(one.low, other.low), min(one.high, other.high), missing=missing)
    lists = [
        [own.schema.columns[j].value(code) for code in own.space.listed[j].tolist()]
        for own in (first, second)
        if j in own.space.listed
    ]
    if len(lists) == 2 and set(lists[0]) == set(lists[1]) and one.missing == other.missing:
        return None
    return Categorical([value for value in lists[0] if value in set(lists[-1])], missing=missing)
