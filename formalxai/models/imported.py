"""What every imported model has: the user's columns, and the user's model to settle close calls."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from formalxai.data.boxes import Sides
from formalxai.data.containers import Contents
from formalxai.data.domains import Space
from formalxai.data.schema import Column, Schema, show
from formalxai.data.similarity import Operator
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import Decision, Goal, Regression
from formalxai.models.guard import Answers, GuardedReader, Reading
from formalxai.models.rounding import FLOAT64_UNIT
from formalxai.models.validity import Validity
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, UnsupportedModelError, listing

AS_SAMPLE = Option("scope", "sample", python="fx.NuShapExplainer(..., scope='sample') or fx.SampleOracle")
UNNAMED_CATEGORY = "<other>"  # stands for categories that are not listed
_UNSTATED = Validity.everywhere(0)


class Landmarks(NamedTuple):
    """What the far ends must lie beyond."""

    instance: Array
    boxes: Sequence[Sides]  # the impossible ones
    prediction: Any
    operator: Operator  # these two give the goals
    margin: float = 0.0  # one more that must be within reach, such as that of a counterfactual's target


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ImportedModel(GuardedReader):
    """Margins that add up over trees or features, and a decision rule from the margins to the prediction.

    A subclass is one family's representation. What can be done with it is for that family's adapter to say.
    """

    black_box: BlackBox
    schema: Schema
    decision: Decision
    unit: float = FLOAT64_UNIT  # the relative rounding error of the library's arithmetic
    validity: Validity = _UNSTATED  # by default, every number and every known category
    piped: bool = False
    sparse_is_missing: bool = False
    # Where the library's arithmetic depends on the form of its table: (import, schema) → that form's import. With
    # unlisted categories, it depends on the table's categories too.
    specialise: Callable[[Any, Schema], Any] | None = None
    # Where the model's record leaves open what its columns are: the user's first table → other columns, or None.
    settle: Callable[[Contents], Schema | None] | None = None
    passed: set[Hashable] = field(default_factory=set, init=False)
    _by_form: dict[Hashable, Any] = field(default_factory=dict, init=False)  # None where it is this import

    is_exact: ClassVar[bool] = False  # its goals leave no close calls
    shows_margins: ClassVar[bool] = True  # some output of the user's model has them, so they can be compared

    def __post_init__(self) -> None:
        if self.validity is _UNSTATED:
            object.__setattr__(self, "validity", Validity.everywhere(len(self.schema)))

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

    def telling_probes(self, space: Space, background: Callable[[int], Array], rng: np.random.Generator) -> Array:
        """Points of a space that try each part of the model in turn. `background` gives so many to start from."""
        return background(0)

    def overflows(self, points: Array) -> Array:
        """For each point, whether the library may have no finite prediction."""
        if not isinstance(self.decision, Regression):
            return np.zeros(len(points), bool)
        return self.decision.overflows(self.margins(points))

    def deciding(self, decision: Decision) -> "ImportedModel":
        """The same margins under another decision rule."""
        return replace(self, decision=decision)

    @property
    def unread(self) -> frozenset[int]:
        """Features on which no margin depends."""
        return frozenset()

    @property
    def size(self) -> int:
        """The number of its nodes, if it has trees."""
        return 0

    @property
    def stored_share(self) -> float:
        """The share of the slack that the rounding of the model's own numbers can explain."""
        return 1.0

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
        if self.specialise is None:
            return self
        if schema.form is None:
            schema = replace(schema, form=schema.default_form)
        assert schema.form is not None
        key = (schema.form.key, *(schema.columns[j].categories for j in self.validity.unlisted))
        if key not in self._by_form:
            found = self.specialise(self, schema)
            self._by_form.setdefault(key, None if found is self else replace(found, specialise=None))
        return self._by_form[key] or self

    def closed(self, space: Space, landmarks: Landmarks) -> Space:
        """The space with an end to each one-sided domain if the slack needs one, too far out to matter."""
        return space

    @property
    def ends_at_far_end(self) -> Array:
        """By feature, whether something new can happen beyond the end that `closed` gives it."""
        return np.zeros(len(self.schema), bool)

    @property
    def labels(self) -> Array | None:
        """All that the model can predict, if that is a finite set."""
        return self.black_box.classes

    @property
    def needs_tolerance(self) -> bool:
        """Whether the user must say which predictions count as the same."""
        return self.black_box.classes is None

    def disagrees(self, points: Array, answers: Answers) -> Array:
        """For each point, whether the library's answers are further from our margins than rounding explains."""
        wrong = self.contradicts(points, answers.predictions)
        return wrong if answers.outputs is None else wrong | self.misses(points, answers.outputs)

    def misses(self, points: Array, outputs: Array) -> Array:
        """The same, for the output that shows the library's margins alone."""
        margins, slack, wrong = self.margins(points), self.slack_at(points), np.zeros(len(points), bool)
        for column, theirs in enumerate(outputs.T):
            additive = self.decision.additive(self.decision.checked_output, column)
            assert additive is not None, "the output that is checked adds up"
            wrong |= ~(np.abs(theirs / additive.factor - margins[:, additive.margin]) <= slack)
        return wrong

    def code(self, contents: Contents, what: str, like: Schema | None, conform: bool) -> Reading:
        if self.settle is not None and (like is None or like.form is None) and (settled := self.settle(contents)):
            if like is not None:  # it stands for a feature space, which would be of the wrong columns
                raise InputError("The model does not record which columns are categories. Pass ", Option("data"), ".")
            like = settled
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
        if not self.shows_margins or (self.is_exact and self.black_box.classes is None):
            return Answers(self.black_box.predict_table(table, count), None)
        outputs = self.black_box.outputs_of_table(copy.deepcopy(table), count, self.decision.checked_output)
        return Answers(self.black_box.predict_table(table, count), outputs)

    def differ(self, points: Array, schema: Schema, first: Answers, second: Answers) -> Array:
        return self.black_box.differ(points, schema, first, second)

    def check_belief(self, points: Array, schema: Schema, answers: Answers, rows: Array, what: str) -> None:
        if (wrong := self.following(schema).disagrees(points, answers)).any():
            raise UnsupportedModelError(
                f"The import of this {type(self.black_box.unwrapped.final).__name__} disagrees with its predict on row "
                f"{rows[wrong.argmax()]} of {what}, so nothing can be claimed from it. ",
                "To treat it as a black box, pass ",
                Option("function", python="its predict or predict_proba method as the model"),
                ".",
            )

    def is_plain(self, schema: Schema) -> bool:
        return super().is_plain(schema) and not (self.piped and schema.precision is not None)

    def askable(self, points: Array, schema: Schema) -> Array:
        holds = self.validity.holds(points, schema)
        for j in self.schema.categorical:
            holds[:, j] &= ~np.isin(points[:, j], self._unknown_codes(points, schema, j))
        return np.asarray(holds.all(axis=1))

    def _unknown_codes(self, points: Array, schema: Schema, feature: int) -> list[float]:
        new = np.unique(points[points[:, feature] >= len(self.known(feature)), feature])
        return [code for code in new if not self.accepts_category(feature, schema.columns[feature].value(code))]

    def check_accepts(self, points: Array, schema: Schema, what: str) -> None:
        """Refuse values that the library itself would refuse, or that the import does not cover."""
        self.following(schema).validity.check(points, schema, what)
        for j in self.schema.categorical:
            if unknown := self._unknown_codes(points, schema, j):
                raise InputError(
                    f"{what} has {schema.names[j]} = {show(schema.columns[j].value(unknown[0]))}, which the model does "
                    f"not know. Its categories are {listing(self.known(j))}."
                )

    def known(self, feature: int) -> tuple[Any, ...]:
        return self.schema.columns[feature].categories or ()

    def accepts_category(self, feature: int, value: Any) -> bool:
        whole = isinstance(value, int | float) and float(value).is_integer()
        return value in self.known(feature) or (
            feature in self.validity.open_ended and (whole or feature not in self.validity.whole_codes)
        )

    def __repr__(self) -> str:
        source = type(self.black_box.unwrapped.final).__name__
        return f"<{type(self).__name__} of {len(self.schema)} features, from {source}>"


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ModelWithoutMargins(ImportedModel):
    """A classifier that only names a class, as nearest neighbours do. Its `decision` is a `NamedClass`.

    So that goals can speak of it, the class that it names counts as 1, and every other as 0. Nothing is rounded.
    """

    shows_margins = False

    @abstractmethod
    def class_at(self, points: Array) -> Array:
        """For each point, the position of its class."""

    def margins(self, points: Array) -> Array:
        assert self.black_box.classes is not None
        return np.asarray(np.eye(len(self.black_box.classes))[self.class_at(points)])

    def slack_at(self, points: Array) -> Array:
        return np.zeros(len(points))

    def slack_over(self, space: Space, schema: Schema) -> float:
        return 0.0


def with_unknown(column: Column) -> Column:
    """The column with one more category, which stands for all that the model has not seen."""
    known = column.categories or ()
    if all(isinstance(value, int | float) for value in known):
        return column.coded([int(max(known, default=-1)) + 1])[0]
    stand_in = UNNAMED_CATEGORY
    while stand_in in known:
        stand_in += "'"
    return column.coded([stand_in])[0]
