"""What every imported model has: the user's columns, and the user's model to settle close calls."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from formalxai.core.containers import Contents
from formalxai.core.domains import LARGEST, Space
from formalxai.core.errors import InputError, Option, UnsupportedModelError, listing
from formalxai.core.schema import Array, Column, Schema, show
from formalxai.core.similarity import Operator
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import Decision, Goal
from formalxai.models.guard import Answers, GuardedReader, Reading
from formalxai.models.limits import Limits
from formalxai.models.open_ends import Landmarks
from formalxai.models.rounding import FLOAT64_UNIT

AS_SAMPLE = Option("scope", "sample", python="fx.NuShapExplainer(..., scope='sample') or fx.SampleOracle")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ImportedModel(GuardedReader):
    """Margins that add up over trees or features, and a decision rule from the margins to the prediction.

    A subclass is one family's representation. What can be done with it is for that family's adapter to say.
    """

    black_box: BlackBox
    schema: Schema
    decision: Decision
    unit: float = FLOAT64_UNIT  # the relative rounding error of the library's arithmetic
    takes_missing: Array = field(default_factory=lambda: np.zeros(0, bool))
    open_ended: frozenset[int] = frozenset()  # features whose last category stands for every unknown one
    whole_codes: frozenset[int] = frozenset()  # features whose categories must be whole numbers
    piped: bool = False
    sparse_is_missing: bool = False
    whole_numbers: frozenset[int] = frozenset()  # integer columns for which the import holds on whole numbers alone
    # Where the library's arithmetic depends on the form of its table: (import, schema) → that form's import.
    specialise: Callable[[Any, Schema], Any] | None = None
    # Features whose categories only the user's table can name. With any, `specialise` depends on its categories too.
    unlisted: frozenset[int] = frozenset()
    limits: Limits | None = None
    passed: set[Hashable] = field(default_factory=set, init=False)
    _by_form: dict[Hashable, Any] = field(default_factory=dict, init=False)  # None where it is this import

    is_exact: ClassVar[bool] = False  # its goals leave no close calls

    @abstractmethod
    def margins(self, points: Array) -> Array:
        """The margins in our own arithmetic, with shape (points, margins)."""

    @abstractmethod
    def slack_at(self, points: Array) -> Array:
        """For each point, a bound on how far one of the library's margins is from ours."""

    @abstractmethod
    def slack_over(self, space: Space, schema: Schema) -> float:
        """The same bound for a whole feature space."""

    def goals(self, prediction: Any, operator: Operator, slack: float) -> list[Goal]:
        """A prediction stops being similar to this one exactly where one of these is met."""
        return self.decision.goals(prediction, operator, slack, self.unit)

    def clear_prediction(self, point: Array, slack: float) -> Any:
        """The prediction where rounding cannot matter, else None. It is far quicker than a call of the library."""
        return self.decision.clear_prediction(self.margins(point[None])[0], slack)

    def contradicts(self, points: Array, predictions: Array) -> Array:
        """For each point, whether no rounding of our margins can give this prediction."""
        return self.decision.contradicts(self.margins(points), self.slack_at(points), self.unit, predictions)

    def sharpen_probes(self, points: Array, rng: np.random.Generator) -> Array:
        """Random points, moved to where an import of this family is likeliest to be wrong."""
        return points

    def deciding(self, decision: Decision) -> "ImportedModel":
        """The same margins under another decision rule."""
        return replace(self, decision=decision)

    def is_within_limits(self, points: Array) -> bool:
        return self.limits is None or not self.limits.exceeded(points).any()

    def least_margin(self) -> float:
        """No point has a margin below this."""
        return -np.inf

    @cached_property
    def whole(self) -> Space:
        return Space.whole(self.schema)

    @property
    def fingerprint(self) -> str:
        return self.black_box.fingerprint

    def check_unchanged(self) -> None:
        self.black_box.check_unchanged()

    def following(self, schema: Schema) -> Self:
        """The import that follows the model on tables of this schema's form: their precision and missing values."""
        if self.specialise is None or schema.form is None:
            return self
        key = (schema.form.key, *(schema.columns[j].categories for j in self.unlisted))
        if key not in self._by_form:
            found = self.specialise(self, schema)
            self._by_form.setdefault(key, None if found is self else replace(found, specialise=None))
        return self._by_form[key] or self

    def part_of(self, space: Space, schema: Schema) -> Space:
        """The part of a space that a table of the schema's form can hold, and that the model then accepts.

        A column of integers keeps a domain of real numbers, which holds all its values and more, unless the model
        would compute differently on floats there.
        """
        if self.limits is not None:
            space = self.limits.part_of(space, schema)
        space = space.in_precision(schema.precision)
        if (space.missing & ~self.takes_missing).any():
            space = replace(space, missing=space.missing & self.takes_missing)
        if not self.whole_numbers:
            return space
        assert schema.form is not None
        low, high, integer, missing = (part.copy() for part in (space.low, space.high, space.integer, space.missing))
        listed = dict(space.listed)
        for j in self.whole_numbers:
            storage = schema.form.storages[j]
            if j in listed:
                listed[j] = listed[j][storage.holds(listed[j])]
            elif space.declared[j] and not integer[j]:
                raise not_whole(f"The domain of {schema.names[j]!r} has fractions", schema, j)
            low[j], high[j] = max(np.ceil(low[j]), storage.limits[0]), min(np.floor(high[j]), storage.limits[1])
            integer[j], missing[j] = True, missing[j] and not storage.is_plain
        return replace(space, low=low, high=high, integer=integer, missing=missing, listed=listed)

    def closed(self, space: Space, landmarks: Landmarks) -> Space:
        """The space with an end to each one-sided domain if the slack needs one, too far out to matter."""
        return space

    def disagrees(self, points: Array, answers: Answers) -> Array:
        """For each point, whether the library's answers are further from our margins than rounding explains."""
        wrong = self.contradicts(points, answers.predictions)
        if answers.outputs is None:
            return wrong
        margins, slack = self.margins(points), self.slack_at(points)
        for column, theirs in enumerate(answers.outputs.T):
            additive = self.decision.additive(self.decision.checked_output, column)
            assert additive is not None, "the output that is checked adds up"
            wrong |= ~(np.abs(theirs / additive.factor - margins[:, additive.margin]) <= slack)
        return wrong

    def code(self, contents: Contents, what: str, like: Schema | None, conform: bool) -> Reading:
        table, contents = self.black_box.code(contents, what, like or self.schema, conform)
        if not (self.sparse_is_missing and contents.container == "sparse"):
            return Reading(table, contents)
        if self.piped or self.schema.categorical:
            raise InputError(
                f"{what} is sparse, and XGBoost reads the absent entries of a sparse matrix as missing, not as 0. "
                "Pass a dense table with NaN in those places, or pass the model's predict function as a black box."
            )
        stored, places = np.zeros(table.values.shape, bool), contents.own.tocoo()
        stored[places.row, places.col] = True
        schema = table.schema
        if schema.form is not None and schema.form.container == "sparse":  # it could not hold a 0 beside a NaN
            schema = replace(schema, form=replace(schema.form, container="array", sparse_type=None))
        return Reading(replace(table, values=np.where(stored, table.values, np.nan), schema=schema), contents)

    def answers(self, table: Any, count: int) -> Answers:
        if self.is_exact and self.black_box.classes is None:  # the prediction is all that there is
            return Answers(self.black_box.predict_table(table, count), None)
        outputs = self.black_box.outputs_of_table(copy.deepcopy(table), count, self.decision.checked_output)
        return Answers(self.black_box.predict_table(table, count), outputs)

    def differ(self, points: Array, schema: Schema, first: Answers, second: Answers) -> Array:
        return self.black_box.differ(points, schema, first, second)

    def check_belief(self, points: Array, schema: Schema, answers: Answers, rows: Array, what: str) -> None:
        if (wrong := self.following(schema).disagrees(points, answers)).any():
            raise UnsupportedModelError(
                f"The import of this {type(self.black_box.anatomy.final).__name__} disagrees with its predict on row "
                f"{rows[wrong.argmax()]} of {what}, so nothing can be claimed from it. ",
                "To treat it as a black box, pass ",
                Option("function", python="its predict or predict_proba method as the model"),
                ".",
            )

    def is_plain(self, schema: Schema) -> bool:
        return super().is_plain(schema) and not (self.piped and schema.precision is not None)

    def askable(self, points: Array, schema: Schema) -> Array:
        rejected = (np.isnan(points) & ~self.takes_missing) | (np.abs(points) > LARGEST)
        if self.limits is not None:
            rejected |= self.limits.exceeded(points)
        for j in self.schema.categorical:
            rejected[:, j] |= np.isin(points[:, j], self._unknown_codes(points, schema, j))
        return np.asarray(~rejected.any(axis=1))

    def _unknown_codes(self, points: Array, schema: Schema, feature: int) -> list[float]:
        new = np.unique(points[points[:, feature] >= len(self.known(feature)), feature])
        return [code for code in new if not self.accepts_category(feature, schema.columns[feature].value(code))]

    def check_accepts(self, points: Array, schema: Schema, what: str) -> None:
        """Refuse values that the library itself would refuse, or that the import does not cover."""
        followed = self.following(schema)
        if (rejected := np.isnan(points).any(axis=0) & ~followed.takes_missing).any():
            name = schema.names[rejected.argmax()]
            raise InputError(f"{what} has a missing value for {name!r}, which the model does not accept.")
        if (huge := (np.abs(points) > LARGEST).any(axis=0)).any():
            raise InputError(f"{what} has a value for {schema.names[huge.argmax()]!r} that is infinite or above 3e38.")
        if followed.limits is not None:
            followed.limits.check(points, schema, what)
        for j in self.schema.categorical:
            if unknown := self._unknown_codes(points, schema, j):
                raise InputError(
                    f"{what} has {schema.names[j]} = {show(schema.columns[j].value(unknown[0]))}, which the model does "
                    f"not know. Its categories are {listing(self.known(j))}."
                )
        for j in followed.whole_numbers:
            assert schema.form is not None
            if not (held := schema.form.storages[j].holds(points[:, j])).all():
                raise not_whole(f"{what} has {schema.names[j]} = {show(points[held.argmin(), j])}", schema, j)

    def known(self, feature: int) -> tuple[Any, ...]:
        return self.schema.columns[feature].categories or ()

    def accepts_category(self, feature: int, value: Any) -> bool:
        whole = isinstance(value, int | float) and float(value).is_integer()
        return value in self.known(feature) or (
            feature in self.open_ended and (whole or feature not in self.whole_codes)
        )

    def __repr__(self) -> str:
        source = type(self.black_box.anatomy.final).__name__
        return f"<{type(self).__name__} of {len(self.schema)} features, from {source}>"


def not_whole(claim: str, schema: Schema, feature: int) -> InputError:
    """The error for a value that an integer column cannot hold, where floats in its place would change the model."""
    assert schema.form is not None
    return InputError(
        f"{claim}, which its dtype {schema.form.storages[feature].dtype} cannot hold, and the model computes in "
        "another precision where that column has floats. Convert the column to a float type."
    )


def with_unknown(column: Column) -> Column:
    """The column with one more category, which stands for all that the model has not seen."""
    known = column.categories or ()
    if all(isinstance(value, int | float) for value in known):
        return column.coded([int(max(known, default=-1)) + 1])[0]
    stand_in = "<other>"
    while stand_in in known:
        stand_in += "'"
    return column.coded([stand_in])[0]
