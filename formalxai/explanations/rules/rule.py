"""A reason that covers many rows: ranges and sets of categories, and the prediction that they lead to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from formalxai.data.boxes import narrowed_features, side_of
from formalxai.data.decimals import with_commas
from formalxai.data.domains import Integer, Real
from formalxai.data.schema import printable
from formalxai.data.tables import Table
from formalxai.display.parts import Finding, Names, Standing
from formalxai.display.rendering import Displayed
from formalxai.explanations.feature_sets import clauses, outcome_of
from formalxai.explanations.rules.conditions import (
    NAME,
    AllExcept,
    Condition,
    TimeSpan,
    condition_of,
    share_in_words,
    side_in_words,
    span_in_words,
    span_of,
)
from formalxai.explanations.rules.coverage import CodedRows, Extent, Reach, keep_prediction, reach_of
from formalxai.explanations.rules.prim import common_values
from formalxai.oracles.base import Oracle
from formalxai.oracles.problem import Problem
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import counted, warn

_LONGEST_LINE = 100  # a longer rule gets a line for each condition


class RuleText(NamedTuple):
    conditions: dict[int, str]
    forms: list[str]  # the same, with `NAME` for each feature's name
    outcome: str
    standing: str  # how far the rule can be trusted, and over which space


@dataclass(frozen=True, eq=False)
class Origin:
    """What a rule was found with. It holds other people's rows, and so may the model, so a pickle leaves it behind."""

    data: Table | None = None
    problem: Problem[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Origin, ()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Rule(Displayed):
    """Conditions under which a model gives one prediction. `fx.find_rule` makes them.

    Attributes
    ----------
    conditions : dict
        From a feature's name to an `fx.Real`, `fx.Integer` or `fx.Categorical`. One that new values meet too is an
        `fx.AllExcept`, or for dates an `fx.TimeSpan`. The bounds are exact; a proven rule prints them rounded inward.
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
        real bound is found to 8 digits, and stops short of a counterexample where the library's rounding decides.
    cut_short : bool
        Whether the time limit came before a proven rule was as wide as it could be.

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
    maximal: bool = False
    cut_short: bool = False
    _n_rows: int  # of the data
    _instance: Mapping[int, Any]  # its value of each feature that has a condition
    _reach: Reach
    _text: RuleText
    _origin: Origin

    def covers(self, X: Any) -> Array:
        """Which rows the rule speaks of.

        A proven rule does not cover a row that its proof does not reach, such as one with a category, or a missing
        value, that is outside the feature space. A feature that the model never reads may have a new value.

        A model may compute otherwise on a table of another precision or container. Such rows are covered if they meet
        the rule and the model's `predict` confirms it. A rule from a pickle has no model: it warns, and omits them.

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
        return self._covers(self._reach.read(X, "X"))

    def _covers(self, rows: CodedRows) -> Array:
        covered = self._reach.holds(rows.table)
        in_doubt = np.flatnonzero(covered & rows.is_in_doubt)
        if not self.proven or not len(in_doubt):
            return covered
        if self._origin.problem is not None:
            covered[in_doubt] = keep_prediction(self._origin.problem, rows.contents, in_doubt)
        else:
            covered[in_doubt] = False
            warn(
                f"The rule leaves out {counted(len(in_doubt), 'row')} that it would cover in the container and the "
                "dtypes for which it was proven. A pickled rule has no model to ask about others. Convert the table."
            )
        return covered

    def _clauses(self) -> list[str]:
        if not self.conditions and not self.proven:
            return [f"MOSTLY {self._text.outcome}"]
        return clauses(list(self._text.conditions.values()), self._text.outcome)

    def __repr__(self) -> str:
        first, *others = self._clauses()
        lines = [" ".join([first, *others])]
        if len(lines[0]) > _LONGEST_LINE:
            lines = [first, *(f"  {clause}" for clause in others)]
        return "\n".join(map(printable, lines + self._text.standing.splitlines() + self._coverage_in_words()))

    def _coverage_in_words(self) -> list[str]:
        if self.coverage is None:
            return []
        count = round(self.coverage * self._n_rows)
        return [f"Covers {count:,} of the data's {self._n_rows:,} rows ({share_in_words(count, self._n_rows)})."]

    def _conditions_for_readers(self, names: Names) -> list[str]:
        return [
            (with_commas(form) if isinstance(condition, Real | Integer) else form).replace(NAME, names(name))
            for (name, condition), form in zip(self.conditions.items(), self._text.forms, strict=True)
        ]

    def _findings(self, names: Names) -> list[Finding]:
        standing = Standing.PROVEN if self.proven else Standing.LIKELY if self.precision < 1 else Standing.SEEN
        items, often = self._conditions_for_readers(names), "always" if self.proven else "mostly"
        where = {0: ".", 1: ", where:"}.get(len(items), ", where all of these hold:")
        text = f"The prediction is {often} {_as_predicate(self._text.outcome)}{where}"
        small_print = [" ".join(self._text.standing.splitlines() + self._coverage_in_words())]
        return [Finding(standing, text, items, small_print=small_print)]


def _as_predicate(outcome: str) -> str:
    """What `outcome_of` says, to follow "the prediction is"."""
    if ends := re.fullmatch(r"(\S+) ≤ prediction ([≤<]) (\S+)", outcome):
        return f"from {ends[1]} to {'below ' * (ends[2] == '<')}{ends[3]}"
    return re.sub("^prediction (= |is )?", "", outcome)


def rule_of(oracle: Oracle, extent: Extent, standing: str, *, precision: float = 1, proven: bool = False) -> Rule:
    schema, data = oracle.near.schema, oracle.population.data
    conditions = {j: _condition(oracle, extent, j, proven) for j in narrowed_features(extent.box, extent.space)}
    forms = {
        j: span_in_words(condition)
        if isinstance(condition, TimeSpan)
        else side_in_words(oracle, j, extent.box, extent.space, may_narrow=proven)
        for j, condition in conditions.items()
    }
    phrases = {j: form.replace(NAME, schema.names[j]) for j, form in forms.items()}
    limits = _limits(oracle, extent, conditions)
    reach = reach_of(oracle, limits, proven=proven, minds_impossible=extent.minds_impossible)
    return Rule(
        conditions={schema.names[j]: condition for j, condition in conditions.items()},
        prediction=oracle.prediction,
        coverage=None if data is None else float(reach.holds(data).mean()),
        precision=float(precision),
        proven=proven,
        _n_rows=0 if data is None else len(data),
        _instance={j: schema.columns[j].value(oracle.near.instance[j]) for j in conditions},
        _reach=reach,
        _text=RuleText(phrases, list(forms.values()), outcome_of(oracle), standing),
        _origin=Origin(data, oracle.model_problem()),
    )


def _condition(oracle: Oracle, extent: Extent, feature: int, proven: bool) -> Condition:
    column, data = oracle.near.schema.typed(feature), oracle.population.data
    side, whole = side_of(extent.box, feature), side_of(extent.space, feature)
    if feature in extent.unlimited and column.time_kind is not None and not side.only_missing:
        return span_of(column, side, whole)
    condition = condition_of(column, side, whole, is_integer=bool(extent.box.integer[feature]))
    if proven or data is None or not isinstance(condition, AllExcept):
        return condition
    common = common_values(data.values[:, feature])  # a rare category may name a person
    values = tuple(map(column.value, common[side.allows(common)].tolist()))
    # Where the data has no missing value, the print has no word on one, and "not in" reads as if it were covered.
    return replace(condition, values=values, missing=side.missing or not whole.missing)


def _limits(oracle: Oracle, extent: Extent, conditions: dict[int, Condition]) -> dict[int, Condition]:
    """What a covered row must meet, by feature."""
    limits: dict[int, Condition] = {}
    for j in range(oracle.n_features):
        if j not in extent.unlimited:
            column, side, whole = oracle.near.schema.typed(j), side_of(extent.reach, j), side_of(extent.space, j)
            limit = condition_of(column, side, whole, is_integer=bool(extent.reach.integer[j]))
            limits[j] = replace(limit, values=()) if isinstance(limit, AllExcept) else limit
        elif isinstance(condition := conditions.get(j), Integer):  # its print says nothing of whole numbers
            limits[j] = Real(condition.low, condition.high, missing=condition.missing)
        elif condition is not None:
            limits[j] = condition
    return limits
