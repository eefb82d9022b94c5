"""A reason that covers many rows: ranges and sets of categories, and the prediction that they lead to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from formalxai.core.boxes import Side, inside, narrowed_features, side_of
from formalxai.core.containers import open_table
from formalxai.core.domains import LARGEST, Categorical, Integer, Real, Space
from formalxai.core.groups import grouped_like, ungrouped
from formalxai.core.schema import Array, Column, Schema, printable
from formalxai.core.tables import Table, read_table
from formalxai.explanations.wording import clauses, outcome_of, rule_condition, span_condition, typed_column
from formalxai.models.guard import GuardedReader
from formalxai.oracles.base import Oracle
from formalxai.problems.impossible import Impossible

Condition = Real | Integer | Categorical

_LONGEST_LINE = 100  # a longer rule gets a line for each condition


@dataclass(frozen=True, eq=False)
class CodedRule:
    """A rule as the package itself works with it."""

    region: Space
    features: list[int]  # those that have a condition
    spans: dict[int, Side]  # conditions on dates, in microseconds, so that they take in dates that are new
    reach: Space | None  # the points of which the rule speaks; without it, all that meet the conditions
    schema: Schema
    instance: Array
    data: Table | None
    reader: GuardedReader | None  # a model has its own way with some tables, such as sparse ones
    impossible: Impossible | None  # what is left out of `reach`

    def read(self, source: Any, what: str) -> Table:
        """A table in the rule's codes. The model is not asked about it."""
        columns = ungrouped(self.schema)
        if self.reader is None:
            table = read_table(source, what, like=columns)
        else:
            table = self.reader.code(open_table(source, what), what, columns, conform=False).table
        return grouped_like(self.schema, table, what)

    def covers(self, table: Table) -> Array:
        points = table.points()
        covered = np.ones(len(points), bool) if self.reach is None else inside(self.reach, points)
        if self.impossible:
            covered &= self.impossible.allows(points)
        for j in self.features:
            if j in self.spans:
                covered &= self.spans[j].allows(table.schema.columns[j].quantities(points[:, j]))
            else:
                covered &= side_of(self.region, j).allows(points[:, j])
        return covered


class RuleText(NamedTuple):
    conditions: dict[int, str]
    outcome: str
    standing: str  # how far the rule can be trusted, and over which space


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rule:
    """Conditions under which a model gives one prediction. `fx.find_rule` makes them.

    Attributes
    ----------
    conditions : dict
        From a feature's name to an `fx.Real`, `fx.Integer` or `fx.Categorical`. The bounds are exact; the printed
        ones are rounded inward.
    prediction : object
        That of the instance. Every covered row gets a similar one, or a share of them if the rule is not `proven`.
    coverage : float or None
        The share of `data` that the rule covers, or None without data.
    precision : float
        1 for a proven rule. Else the bound that fresh points confirmed: at least this share of the covered points get
        the prediction.
    proven : bool
        Whether the rule holds at every point of the feature space that meets it.
    maximal : bool
        Whether it is also proven that no condition can be dropped or widened. Where the model is not made of trees, a
        real bound is found to 8 digits of the width of its domain, and stops where the library's rounding decides.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60], "debt": [5, 1, 5, 1]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> rule = fx.find_rule(fx.model_oracle(model, X[:1], data=X))
    >>> list(rule.conditions), rule.coverage, rule.covers(X).tolist()
    (['age'], 0.5, [True, True, False, False])
    """

    conditions: Mapping[str, Condition]
    prediction: Any
    coverage: float | None
    precision: float
    proven: bool
    maximal: bool
    _coded: CodedRule
    _text: RuleText

    @property
    def region(self) -> Space:
        """The conditions as a box, in codes."""
        return self._coded.region

    def covers(self, X: Any) -> Array:
        """Which rows the rule speaks of.

        A proven rule does not cover a row that its proof does not reach, such as one with a category, or a missing
        value, that is outside the feature space.

        Parameters
        ----------
        X : table
            Rows with the model's columns.

        Returns
        -------
        numpy.ndarray of bool

        Examples
        --------
        >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
        >>> fx.find_rule(fx.model_oracle(either, [1, 0])).covers([[1, 1], [0, 1]]).tolist()
        [True, False]
        """
        return self._coded.covers(self._coded.read(X, "X"))

    def __repr__(self) -> str:
        text, data = self._text, self._coded.data
        first, *others = clauses(list(text.conditions.values()), text.outcome)
        lines = [" ".join([first, *others])]
        if len(lines[0]) > _LONGEST_LINE:
            lines = [first, *(f"  {clause}" for clause in others)]
        lines += text.standing.splitlines()
        if self.coverage is not None and data is not None:
            count = round(self.coverage * len(data))
            lines.append(f"Covers {count:,} of the data's {len(data):,} rows ({self.coverage:.1%}).")
        return "\n".join(map(printable, lines))


def rule_of(
    oracle: Oracle,
    box: Space,
    space: Space,
    standing: str,
    *,
    reach: Space | None,
    precision: float = 1.0,
    proven: bool = False,
    maximal: bool = False,
) -> Rule:
    """The rule whose conditions are the sides on which a box is narrower than a space."""
    schema, data = oracle.near.schema, oracle.population.data
    features = narrowed_features(box, space)
    problem = oracle.model_problem()
    impossible = None if problem is None or reach is None else problem.impossible
    spans = _spans(schema, box, space, features) if reach is None else {}
    coded = CodedRule(box, features, spans, reach, schema, oracle.near.instance, data, _reader(oracle), impossible)
    phrases = {j: rule_condition(oracle, j, box, space, may_narrow=proven) for j in features}
    phrases |= {j: span_condition(schema.columns[j], side_of(box, j), span) for j, span in spans.items()}
    return Rule(
        conditions={
            schema.names[j]: _condition(typed_column(schema, j), side_of(box, j), bool(box.integer[j]))
            for j in features
        },
        prediction=oracle.prediction,
        coverage=None if data is None else float(coded.covers(data).mean()),
        precision=precision,
        proven=proven,
        maximal=maximal,
        _coded=coded,
        _text=RuleText(phrases, outcome_of(oracle), standing),
    )


def _spans(schema: Schema, box: Space, space: Space, features: list[int]) -> dict[int, Side]:
    """For each condition on dates, the time from the first to the last. It is open where the space's own dates end."""
    spans = {}
    for j in features:
        if schema.columns[j].time_kind is not None and len(box.listed[j]):
            times, every = (schema.columns[j].quantities(part.listed[j]) for part in (box, space))
            low = times.min() if times.min() > every.min() else -math.inf
            high = times.max() if times.max() < every.max() else math.inf
            spans[j] = Side(low, high, bool(box.missing[j]))
    return spans


def _reader(oracle: Oracle) -> GuardedReader | None:
    if (problem := oracle.model_problem()) is not None:
        return cast(GuardedReader, problem.imported)
    black_box = oracle.population.black_box
    return black_box if black_box is not None and black_box.is_estimator else None


def _condition(column: Column, side: Side, is_integer: bool) -> Condition:
    if side.only_missing:
        return Categorical([None])
    if side.values is not None:
        return Categorical([column.value(code) for code in side.values.tolist()], missing=side.missing)
    low, high = (_bound(end, is_integer) for end in (side.low, side.high))
    return (Integer if is_integer else Real)(low, high, missing=side.missing)


def _bound(end: float, is_integer: bool) -> float:
    if abs(end) >= LARGEST:
        return math.copysign(math.inf, end)
    return int(end) if is_integer else end
