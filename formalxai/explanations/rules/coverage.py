"""Which rows of a table a rule covers.

A `Reach` is all that a rule needs for that. It holds no model and no row, and names only the categories that its
conditions name, so it can be pickled and handed on.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from formalxai.data.boxes import Side, allowed_values, narrowed_features, side_of, with_side
from formalxai.data.containers import Contents, open_table
from formalxai.data.domains import LARGEST, Space
from formalxai.data.forms import FLOAT64, Form, Storage, snapped
from formalxai.data.groups import Grouping, grouped_table, grouping_of, ungrouped
from formalxai.data.schema import Column, Schema
from formalxai.data.tables import Table, code_table
from formalxai.explanations.rules.conditions import Condition, condition_of, meets, named_values, with_other
from formalxai.explanations.rules.read_features import known_unread
from formalxai.models.guard import RejectedError, quietly
from formalxai.models.imported import ImportedModel
from formalxai.oracles.any_values import any_valued
from formalxai.oracles.base import Oracle
from formalxai.oracles.engine import ModelOracle
from formalxai.oracles.problem import Problem
from formalxai.runtime.arrays import Array

_EXACT_IN_FLOAT32 = 2**24  # whole numbers up to this survive a library's cast to either float
_DENSE = ("array", "pandas")
_WIDE = ("int64", "float64")
Conditions = Mapping[int, Condition]  # by feature


class _Kind(NamedTuple):
    """A column's storage, less its categories."""

    name: str  # of the NumPy type of its numbers, or "text", or "category" for pandas' categories of numbers
    spelling: str  # of its dtype and its missing values

    @classmethod
    def of(cls, storage: Storage) -> "_Kind":
        if storage.is_category:
            return cls("category" if storage.dtype.categories.dtype.kind in "iufb" else "text", "category")
        dtype = type(storage.dtype).__name__ if storage.is_polars else str(storage.dtype)  # an Enum lists its values
        name = "text" if storage.number_type is None else storage.number_type.name
        if name not in ("text", *_WIDE) and not storage.is_plain:
            name = f"{name} as {dtype}"  # a library may make wider numbers of a nullable column
        return cls(name, f"{dtype}, {storage.blank}")


@dataclass(frozen=True)
class FormOutline:
    """The form that an import follows, without any of its table's values.

    On a float32 table a scaler rounds otherwise, and a library may read integers, a sparse matrix or None in a way of
    its own. So whatever form is not known to be alike is in doubt.
    """

    container: str
    kinds: dict[int, _Kind]  # of the columns that matter
    is_strict: bool  # the import holds on integers alone, so that no other dtype is alike
    only_cast: frozenset[int]  # the columns of numbers on which no step computes

    @classmethod
    def of(cls, model: ImportedModel, form: Form, columns: list[int]) -> "FormOutline":
        return cls(
            container=form.sparse_type.__name__ if form.container == "sparse" else form.container,
            kinds={j: _Kind.of(form.storages[j]) for j in columns},
            is_strict=bool(model.validity.whole_numbers),
            only_cast=frozenset(() if model.piped else set(columns) - set(model.schema.categorical)),
        )

    def doubts(self, contents: Contents, points: Array) -> Array:
        """For each row of a table, whether the model may compute on it otherwise than in this form."""
        container = type(contents.own).__name__ if contents.container == "sparse" else contents.container
        is_moved, all_rows = container != self.container, np.ones(len(points), bool)
        if is_moved and not (container in _DENSE and self.container in _DENSE):
            return all_rows
        doubts, storages = ~all_rows, contents.storages()
        for j, kind in self.kinds.items():
            given, is_missing = _Kind.of(storages[j]), np.isnan(points[:, j])
            if self.is_strict and (given != kind or is_moved):
                return all_rows
            if given.name != kind.name or (is_moved and storages[j].is_whole):
                is_only_cast = j in self.only_cast and storages[j].number_type is not None
                if not is_only_cast and not (given.name in _WIDE and kind.name in _WIDE):
                    return all_rows
                doubts |= np.abs(points[:, j]) > _EXACT_IN_FLOAT32
            if given.name == "text" and is_missing.any():  # scikit-learn's steps tell None from NaN
                has_several_blanks = contents.series(j)[is_missing].map(type).nunique() > 1
                doubts |= is_missing & (given.spelling != kind.spelling or has_several_blanks)
        return doubts


class CodedRows(NamedTuple):
    """A table over the features of a rule, beside its cells in the model's columns."""

    table: Table
    contents: Contents
    is_in_doubt: Array  # by row, whether the model may compute on it otherwise than it did for the proof


@dataclass(frozen=True, eq=False, kw_only=True)
class Reach:
    """A row is covered if it meets all `conditions`, and not all those of any `impossible` box."""

    conditions: Conditions  # the rule's own, and the limits of its feature space
    impossible: Sequence[Conditions]
    whole_codes: frozenset[int]  # the features whose categories must be whole numbers
    columns: Schema  # the user's
    grouping: Grouping | None
    precision: Array | None  # of the table that the rule was found for, by column
    form: FormOutline | None  # of that table, if the proof holds for no other
    is_numbered: bool  # the model knows its columns as 0, 1, 2 and so on
    sparse_is_missing: bool

    def read(self, source: Any, what: str) -> CodedRows:
        contents = open_table(source, what)
        table, contents = code_table(contents.by_number() if self.is_numbered else contents, what, like=self.columns)
        points = table.points()
        if self.sparse_is_missing and contents.container == "sparse":
            is_stored, places = np.zeros(points.shape, bool), contents.own.tocoo()
            is_stored[places.row, places.col] = True
            points[~is_stored] = np.nan
        is_in_doubt = np.zeros(len(points), bool) if self.form is None else self.form.doubts(contents, points)
        if self.precision is not None:  # float64's 0.1 meets a float32 column's "at most 0.1", but no proof spoke of it
            given, points = points, snapped(points, self.precision)
            is_in_doubt |= ((given != points) & ~np.isnan(points)).any(axis=1)
        table = replace(table, values=points)
        return CodedRows(
            table if self.grouping is None else grouped_table(table, self.grouping, what), contents, is_in_doubt
        )

    def holds(self, table: Table) -> Array:
        covered = _meet_all(self.conditions, table)
        for box in self.impossible:
            covered &= ~_meet_all(box, table)
        for j in self.whole_codes:
            categories = enumerate(table.schema.columns[j].categories or ())
            covered &= ~np.isin(table.values[:, j], [code for code, value in categories if not _is_whole(value)])
        return covered


def _meet_all(conditions: Conditions, table: Table) -> Array:
    is_met = np.ones(len(table), bool)
    for j, condition in conditions.items():
        is_met &= meets(condition, table.schema.columns[j], table.values[:, j].astype(float))
    return is_met


def _is_whole(value: Any) -> bool:
    return isinstance(value, int | float) and float(value).is_integer()


def reach_of(oracle: Oracle, conditions: Conditions, *, proven: bool, minds_impossible: bool) -> Reach:
    """The rows that meet some conditions. A feature without one may hold anything."""
    schema, problem, black_box = oracle.near.schema, oracle.model_problem(), oracle.population.black_box
    impossible = _impossible(problem) if problem is not None and minds_impossible else []
    columns = _bare_columns(schema, [conditions, *impossible])
    read = [j for j, column in enumerate(columns.columns) if column.dtype is not None]
    precision = ungrouped(schema).precision
    model = None if problem is None else problem.imported
    return Reach(
        conditions=conditions,
        impossible=impossible,
        whole_codes=problem.model.validity.whole_codes if problem is not None and proven else frozenset(),
        columns=columns,
        grouping=grouping_of(schema),
        precision=None if precision is None else np.where(np.isin(range(len(columns)), read), precision, 64),
        form=_form_of_proof(problem, read) if problem is not None and proven else None,
        is_numbered=black_box is not None and black_box.unwrapped.is_numbered,
        sparse_is_missing=model is not None and model.sparse_is_missing and not model.piped,
    )


def _impossible(problem: Problem[Any]) -> list[Conditions]:
    boxes = [
        box
        for box in problem.impossible.boxes
        if not any(side.only_missing and not side.missing for side in box.values())  # which no value meets
    ]
    return [{j: condition_of(problem.schema.typed(j), side, side) for j, side in box.items()} for box in boxes]


def _form_of_proof(problem: Problem[Any], read: list[int]) -> FormOutline | None:
    """A library may take the numbers of an array for the codes of its categories, so those mind the form too."""
    model, form = problem.imported, ungrouped(problem.schema).form
    if form is None or not (model.validity.minds_form or model.schema.categorical):
        return None
    return FormOutline.of(model, form, read)


def _bare_columns(schema: Schema, boxes: Collection[Conditions]) -> Schema:
    """The user's columns, with no categories but those that the conditions name. A dtype would list them too."""
    source, grouping = ungrouped(schema), grouping_of(schema)
    features = range(len(source)) if grouping is None else grouping.feature_of_columns().tolist()
    groups = set() if grouping is None else {group.feature for group in grouping.groups}
    columns = []
    for column, j in zip(source.columns, features, strict=True):
        conditions = [box[j] for box in boxes if j in box]
        if not conditions and j not in groups:
            columns.append(Column(column.name, dtype=None))
        elif column.categories is None:
            columns.append(Column(column.name, FLOAT64))
        else:
            named = (0, 1) if j in groups else [value for each in conditions for value in named_values(each)]
            columns.append(Column(column.name, np.dtype(object)).coded(named)[0])
    return Schema(tuple(columns), source.named, source.container, source.labels)


def keep_prediction(problem: Problem[Any], contents: Contents, rows: Array) -> Array:
    """Whether some rows get the instance's prediction from the user's model, in the very form that they have."""
    model = problem.imported
    model.check_unchanged()
    own = contents if contents.own is not None else replace(contents, own=contents.body)
    if own.container == "pandas" and isinstance(own.own, np.ndarray):
        own = replace(own, container="array")
    try:
        with quietly("X does not have valid feature names"), quietly("X has feature names"):
            predictions = model.black_box.predict_table(own.untouched(rows), len(rows))
    except RejectedError:  # then, as everywhere, they are asked about in the form that the model takes
        table = model.black_box.code(contents, "X", ungrouped(problem.schema), conform=True).table
        predictions = model.black_box.predict(table.points(rows), table.schema)
    return np.asarray(~problem.check.are_others(predictions))


class Extent(NamedTuple):
    """A rule in codes. Its conditions are the sides on which the `box` is narrower than the `space`."""

    box: Space
    space: Space
    reach: Space  # the points that it covers
    unlimited: Collection[int]  # the features that must only meet their condition, if they have one
    minds_impossible: bool = True


def extent_of_proof(oracle: ModelOracle[Any], box: Space) -> tuple[Extent, bool]:
    """All that follows from the proof of a box, and whether it has a bound only because the proof ends there."""
    problem = oracle.problem
    box, reach, ends_early = past_far_ends(oracle, box)
    space, ignored, unlimited = problem.open_space, any_valued(problem), []
    for j, stand_in in _stand_ins(problem).items():
        space = with_other(space, j)
        if stand_in in box.listed[j]:
            box, reach = with_other(box, j), with_other(reach, j)
    conditioned, dropped = narrowed_features(box, space), dropped_features(problem)
    observed = space if problem.data is None else Space.observed(problem.data)
    for j in np.flatnonzero(~space.declared).tolist():
        is_open = bool(space.low[j] <= observed.low[j]), bool(observed.high[j] <= space.high[j])  # or cut by a radius
        is_whole = all(is_open) or j in space.listed
        if j in dropped and is_whole:
            unlimited.append(j)
        elif j in ignored:
            reach = _with_any_value(problem, reach, j, is_open)
        elif j not in conditioned and j not in space.listed:
            reach = _along_plateaus(oracle, reach, j, is_open)
    return Extent(box, space, reach, unlimited), ends_early


def dropped_features(problem: Problem[Any]) -> set[int]:
    """Those that a pipeline drops, and that may have any value. A list of those values could name people."""
    return {j for j in any_valued(problem) if problem.model.schema.columns[j].dtype is None}


def past_far_ends(oracle: ModelOracle[Any], box: Space) -> tuple[Space, Space, bool]:
    """A linear model is proven up to a far end of each one-sided domain. Open the sides of a box that get there."""
    closed, whole = oracle.problem.free, oracle.problem.open_space
    low, high, horizons, ends_early = box.low.copy(), box.high.copy(), np.full(len(box.low), np.inf), False
    for direction, ends, far_ends, edges in ((-1, low, closed.low, whole.low), (1, high, closed.high, whole.high)):
        for j in np.flatnonzero((ends == far_ends) & (far_ends != edges)).tolist():
            if (horizon := oracle.engine.horizon(j, direction)) is None:
                ends_early = True
            else:
                ends[j], horizons[j] = edges[j], max(horizon, abs(far_ends[j]))
    reach = replace(box, low=np.maximum(low, -horizons), high=np.minimum(high, horizons))
    return replace(box, low=low, high=high), reach, ends_early


def _stand_ins(problem: Problem[Any]) -> dict[int, int]:
    """By feature, the category that stands for all unknown ones, where the space has it beside every known one."""
    model, space, stand_ins = problem.model, problem.free, {}
    for j in model.validity.open_ended - model.validity.unlisted.union(*problem.impossible.boxes):
        count = len(model.known(j))
        if not space.declared[j] and np.isin(np.arange(count), space.listed[j]).all():
            stand_ins[j] = count - 1
    return stand_ins


def _with_any_value(problem: Problem[Any], reach: Space, feature: int, is_open: tuple[bool, bool]) -> Space:
    """A feature that no margin depends on may have any number or category for which the import holds."""
    validity, side = problem.model.validity, side_of(reach, feature)
    if feature in problem.schema.categorical:
        is_closed = (
            feature in problem.model.schema.categorical and feature not in validity.open_ended | validity.unlisted
        )
        return reach if is_closed else with_other(reach, feature)
    low = validity.low[feature] if is_open[0] else side.low
    high = validity.high[feature] if is_open[1] else side.high
    listed = {j: values for j, values in reach.listed.items() if j != feature}
    return with_side(replace(reach, listed=listed), feature, Side(low, high, side.missing))


def _along_plateaus(oracle: ModelOracle[Any], reach: Space, feature: int, is_open: tuple[bool, bool]) -> Space:
    """Go on past the data's range for as long as the model stays constant, and the import holds."""
    side, validity = side_of(reach, feature), oracle.problem.model.validity
    if side.only_missing or (plateaus := oracle.engine.plateaus(feature)) is None:
        return reach
    firsts, lasts = plateaus
    if is_open[0]:
        side = side._replace(low=max(firsts[firsts <= side.low][-1], validity.low[feature]))
    if is_open[1]:
        side = side._replace(high=min(lasts[lasts >= side.high][0], validity.high[feature]))
    return with_side(reach, feature, side)


def space_of_new_rows(oracle: Oracle, space: Space, points: Array, *, is_narrowed: bool) -> tuple[Space, list[int]]:
    """The space of a rule about rows like the data's, and the features that it does not limit.

    A new row may have a number beyond the data's range, or a category that the data lacks. The bound on the precision
    counts every fresh row that meets the conditions, so it holds only if those are covered too. If the space leaves
    some of the data's `points` out, it is part of the claim, but for the categories that were only read off the data.
    """
    unlimited = list(range(oracle.n_features))
    if is_narrowed:
        keeps_all = allowed_values(space, points).all(axis=0) & ~space.declared
        unlimited = [j for j in sorted({*space.listed, *known_unread(oracle)}) if keeps_all[j]]
    for j in unlimited:
        if j not in space.listed:
            space = with_side(space, j, side_of(space, j)._replace(low=-LARGEST, high=LARGEST))
        elif oracle.near.schema.columns[j].time_kind is None:
            space = with_other(space, j)
    return space, unlimited
