"""An explanation problem: a model, its feature space, one instance, and what counts as similar."""

import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from formalxai.data.constraints import Impossible, Narrowing, within_radius
from formalxai.data.domains import LARGEST, Space
from formalxai.data.schema import show
from formalxai.data.similarity import Neighbourhood, Operator, Similarity
from formalxai.data.tables import Spread, Table
from formalxai.models.decisions import Goal
from formalxai.models.imported import ImportedModel, Landmarks
from formalxai.oracles.close_calls import PredictCheck
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.errors import InputError, Option

M = TypeVar("M", bound=ImportedModel, covariant=True)


class Shared(NamedTuple, Generic[M]):
    """What the problems of all rows of one schema have in common."""

    imported: M  # the model of the user's columns, in their dtypes
    model: M  # the model of the features, which is another only where columns are grouped
    similarity: Similarity
    spread: Spread
    impossible: Impossible
    narrowing: Narrowing


class Problem(Generic[M]):
    """The feature space is the box `free`, less what is `impossible`. `fixed` is what is left of each domain once that
    feature is fixed.

    Nothing changes after it is made, so threads may share it.
    """

    def __init__(self, shared: Shared[M], row: Table, space: Space) -> None:
        self.model = model = shared.model
        self.imported, self.schema = shared.imported, row.schema
        self.similarity = similarity = shared.similarity
        self.spread, self.impossible = shared.spread, shared.impossible
        self.narrowing, self.radius = shared.narrowing, shared.narrowing.radius
        self.data = self.spread.data  # the user's data, if any, in the codes of `schema`
        self.instance = row.points(0)
        self.near = Neighbourhood(similarity, self.schema, self.instance, np.zeros(len(self.schema), bool))
        space = model.validity.part_of(space, self.schema)
        space = self._narrowed(space.holding(self.instance, self.schema, row.narrow))
        self.prediction = model.clear_prediction(self.instance, float(model.slack_at(self.instance[None])[0]))
        if self.prediction is None:
            self.prediction = plain(model.black_box.predict(self.instance[None], self.schema)[0])
        self.open_space = space  # `free`, before a linear model gives its one-sided domains a far end
        self._close_ends(margin=0.0)
        self.check = PredictCheck(model, self.schema, self.prediction, similarity.prediction, self.impossible)

    def _close_ends(self, margin: float) -> None:
        landmarks = Landmarks(self.instance, self.impossible.boxes, self.prediction, self.similarity.prediction, margin)
        self.free = self.model.closed(self.open_space, landmarks)
        self.fixed = self.free.within(self.near)
        try:
            self.slack = self.model.slack_over(self.free, self.schema)
        except InputError:
            self._check_data_are_finite()
            raise

    def _check_data_are_finite(self) -> None:
        """Name a value of the data that has left the model without bounds."""
        if self.data is None:
            return
        is_unbounded = np.maximum(-self.free.low, self.free.high) >= LARGEST
        is_unbounded[list(self.model.unread)] = False
        rows, columns = np.nonzero((np.abs(self.data.values) >= LARGEST) & is_unbounded & ~self.free.declared)
        if len(rows):
            value = show(float(self.data.values[rows[0], columns[0]]))
            raise InputError(
                Option("data"),
                f" has {self.schema.names[columns[0]]} = {value} in row {rows[0]}, and the model needs finite "
                "bounds. Mend or drop that row, or give the column's range in ",
                Option("domains"),
                ".",
            ) from None

    def reaching(self, margin: float) -> Self:
        """The same problem, in which a feature with a one-sided domain can also carry the margin this far."""
        other = copy.copy(self)
        other._close_ends(margin)
        vars(other).pop("goals", None)  # they depend on the slack
        return other

    def with_model(self, model: ImportedModel) -> "Problem[Any]":
        """The same problem, for another representation of the same model."""
        other: Problem[Any] = copy.copy(self)
        other.model = model
        vars(other).pop("goals", None)
        return other

    def at(self, point: Array, space: Space, operator: Operator) -> "Problem[Any]":
        """The problem of another point, in a part of this space."""
        narrowing = copy.copy(self.narrowing)
        narrowing.radius = None  # it was around the instance, and the space has it
        shared = Shared(
            self.imported, self.model, Similarity(prediction=operator), self.spread, self.impossible, narrowing
        )
        return Problem(shared, Table(point[None], self.schema, *np.zeros((2, len(point)), bool)), space)

    def over_inputs(self, model: ImportedModel, instance: Array, space: Space) -> "Problem[Any]":
        """The same prediction, as a problem of the model that lies behind some steps."""
        schema, similarity = model.schema, Similarity(prediction=self.similarity.prediction)
        shared = Shared(model, model, similarity, Spread(None, len(schema)), Impossible((), schema), Narrowing())
        return Problem(shared, Table(instance[None], schema, *np.zeros((2, len(schema)), bool)), space)

    def _narrowed(self, space: Space) -> Space:
        if self.impossible:
            space = self.impossible.in_whole_numbers(space, self.is_whole())
        if self.radius is not None:
            space = within_radius(space, self.instance, self.radius * self.spread.deviation)
        return space

    def is_whole(self) -> Array:
        """By feature, whether the user has shown only whole numbers: in the data or, without any, by its dtype."""
        storages = (self.schema.form or self.schema.default_form).storages
        is_whole = np.array([storage.is_whole for storage in storages]) if self.data is None else self.spread.whole
        return np.asarray(is_whole & (np.nan_to_num(self.instance) % 1 == 0))

    @cached_property
    def goals(self) -> list[Goal]:
        """The prediction changes exactly where one of these is met. The nearest to being met come first."""
        goals = self.model.goals(self.prediction, self.similarity.prediction, self.slack)
        if len(goals) < 2 or self.model.black_box.classes is None:
            return goals
        margins = self.model.margins(self.instance[None])[0]
        return sorted(goals, key=lambda goal: -float(goal.gap(margins)))

    def region(self, fixed: Array) -> Space:
        """What is left of the feature space once these features are fixed."""
        listed = {j: values for j, values in self.free.listed.items() if not fixed[j]}
        listed |= {j: values for j, values in self.fixed.listed.items() if fixed[j]}
        return replace(
            self.free,
            low=np.where(fixed, self.fixed.low, self.free.low),
            high=np.where(fixed, self.fixed.high, self.free.high),
            missing=np.where(fixed, self.fixed.missing, self.free.missing),
            listed=listed,
        )
