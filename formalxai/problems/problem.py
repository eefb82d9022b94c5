"""An explanation problem: a model, its feature space, one instance, and what counts as similar."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from formalxai.core.domains import LARGEST, Domains, Space
from formalxai.core.errors import InputError, UndecidedError, UnsupportedModelError, listing
from formalxai.core.schema import Array, Schema, plain
from formalxai.core.similarity import Neighbourhood, Similarity, as_similarity, require_tolerance, similar_predictions
from formalxai.core.tables import Table, only_row
from formalxai.importers.importing import import_model
from formalxai.models.base import FLOAT64_ROUNDING, ImportedModel
from formalxai.models.linear import LinearModel
from formalxai.models.trees import TreeEnsemble
from formalxai.models.truth_table import TruthTable
from formalxai.problems.leaf_gaps import Gaps, Goal, class_goals, leaf_gaps, regression_goals


class Setting:
    """The part of a problem that all instances share."""

    def __init__(self, model: Any, data: Any, domains: Domains | None, similarity: Similarity | None) -> None:
        self.model, self.similarity = import_model(model), as_similarity(similarity)
        self.schema, self.domains, self._space = self.model.schema, domains, self.model.whole
        if self.model.black_box.classes is None and not isinstance(self.model.black_box.source, TruthTable):
            require_tolerance(self.similarity)
        if data is not None:
            table = self.model.read(data, "data")
            self.schema, self._space = table.schema, _accepted_part(Space.observed(table), self.model, table.schema)

    def read(self, rows: Any, what: str) -> tuple[Table, Space]:
        """Some instances, and the feature space. Domains come last, since the instances may bring the names."""
        table = self.model.read(rows, what, self.schema)
        space, schema = self._space.declaring(self.domains, table.schema)
        self.model.check_accepts(table.points(), schema, what)
        for j in np.flatnonzero(space.declared).tolist():
            values = np.append(space.listed.get(j, []), [np.nan] * int(space.missing[j]))
            self.model.check_accepts(np.where(np.arange(len(schema)) == j, values[:, None], 0), schema, "domains")
        if self.model.piped and table.narrow.any() and self.model.black_box.classes is not None:
            _check_precision(self.model, table)
        return replace(table, schema=schema), space

    def problem(self, instance: Any) -> "Problem":
        table, space = self.read(instance, "The instance")
        return Problem(self.model, only_row(table, "The instance"), space, self.similarity)


class Problem:
    """`free` is the feature space, and `fixed` what is left of each domain once that feature is fixed."""

    def __init__(self, model: ImportedModel, row: Table, space: Space, similarity: Similarity) -> None:
        self.model, self.schema, self.similarity = model, row.schema, similarity
        self.instance = row.points(0)
        self.near = Neighbourhood(similarity, self.schema, self.instance, np.zeros(len(self.schema), bool))
        self.free = space.holding(self.instance, self.schema, row.narrow)
        self.fixed = self.free.within(self.near)
        self.slack = model.slack(self._sizes() if isinstance(model, LinearModel) else self.instance)
        self.prediction = self._predict_instance()

    @cached_property
    def goals(self) -> list[Goal]:
        """The prediction changes exactly where one of these is met, the likeliest first."""
        model, classes, operator = self.model, self.model.black_box.classes, self.similarity.prediction
        if self.is_lone_tree:
            return [Goal(0, -1, 1.0, 1.0)]
        if classes is None:
            return regression_goals(model, self.prediction, operator, self.slack)
        if operator is not None and similar_predictions(operator, classes, self.prediction).sum() > 1:
            raise UnsupportedModelError(
                "Counting several classes as similar works with single trees, truth tables and scope='sample'."
            )
        goals = class_goals(model, classes.tolist().index(self.prediction), len(self._margins), self.slack)
        return sorted(goals, key=lambda goal: -float(goal.gap(self._margins))) if len(goals) > 1 else goals

    def gaps(self, goal: Goal) -> Gaps:
        assert isinstance(self.model, TreeEnsemble)
        if self.model.outcomes is None:
            return leaf_gaps(self.model, goal)
        leaves = np.flatnonzero(self.model.nodes.left < 0)
        changes = np.zeros(len(self.model.outcomes))
        changes[leaves] = ~similar_predictions(self.similarity.prediction, self.model.outcomes[leaves], self.prediction)
        return Gaps(np.zeros(1, np.int64), changes, changes, changes.astype(np.int64), 0.0)

    def predict(self, points: Array) -> Array:
        return self.model.black_box.predict(points, self.schema)

    def changes(self, points: Array) -> Array:
        """Where the user's own model gives a prediction that is not similar to the instance's."""
        predictions = self.predict(points)
        exact = predictions.astype(float) if predictions.dtype.kind == "f" else predictions
        return ~similar_predictions(self.similarity.prediction, exact, self.prediction)

    def settles(self, goal: Goal, point: Array) -> bool:
        """Whether a point within the slack of a goal changes the prediction. If not, neither does any other point
        whose leaves are of the same kinds."""
        if self.changes(point[None])[0]:
            return True
        if self.model.link == "margin" and min(goal.plus, goal.minus) >= 0:
            # Softmax can round two margins to one probability, depending on the other classes' margins.
            gap = abs(float(goal.gap(self.model.black_box.outputs(point[None], self.schema, "raw")[0])))
            if 0 < gap < 8 * max(self.model.unit, FLOAT64_ROUNDING):
                raise UndecidedError("Two classes are within one rounding of each other, so the answer is undecided.")
        return False

    @property
    def is_lone_tree(self) -> bool:
        return isinstance(self.model, TreeEnsemble) and self.model.outcomes is not None

    @cached_property
    def _margins(self) -> Array:
        margins: Array = self.model.margins(self.instance[None])[0]
        return margins

    def _predict_instance(self) -> Any:
        """From our margins where rounding cannot matter, which is far quicker than a call of the library."""
        model, classes = self.model, self.model.black_box.classes
        if isinstance(model, TreeEnsemble) and model.outcomes is not None:
            return plain(model.outcomes[model.leaves(self.instance[None])[0, 0]])
        if classes is not None and len(classes) > 1:
            margins = self._margins.tolist()
            margins = margins if len(margins) > 1 else [0, *margins]
            if (best := max(margins)) - sorted(margins)[-2] > 2 * self.slack:
                return plain(classes[margins.index(best)])
        return plain(self.predict(self.instance[None])[0])

    def _sizes(self) -> Array:
        """The largest magnitude of each feature of a linear model."""
        assert isinstance(self.model, LinearModel)
        sizes = np.maximum(np.abs(self.free.low), np.abs(self.free.high))
        for j, values in self.free.listed.items():
            sizes[j] = np.abs(values).max(initial=0)
        sizes[np.isinf(sizes) | (self.model.size_slope == 0)] = 0
        if unbounded := [self.schema.names[j] for j in np.flatnonzero(sizes >= LARGEST)]:
            raise InputError(
                f"A linear model needs bounds for {listing(unbounded)}: without them any feature changes the "
                "prediction. Pass data, or domains such as fx.Real(low, high)."
            )
        return np.asarray(sizes)


def _accepted_part(space: Space, model: ImportedModel, schema: Schema) -> Space:
    """Leave out of an inferred space what the model cannot be asked about."""
    listed = dict(space.listed)
    for j in model.schema.categorical:
        listed[j] = np.array([code for code in listed[j] if model.accepts_category(j, schema.columns[j].value(code))])
    return replace(space, missing=space.missing & model.takes_missing, listed=listed)


def _check_precision(model: ImportedModel, table: Table) -> None:
    """A scaler computes in the precision of its input, and the import describes it in float64."""
    columns = [
        replace(c, dtype=np.dtype(np.float32)) if n else c
        for c, n in zip(table.schema.columns, table.narrow, strict=True)
    ]
    narrow = model.black_box.predict(table.values, replace(table.schema, columns=tuple(columns)))
    if (differs := narrow != model.black_box.predict(table.values, table.schema)).any():
        raise InputError(f"Row {differs.argmax()} gets another class in float32 than in float64. Pass it as float64.")
