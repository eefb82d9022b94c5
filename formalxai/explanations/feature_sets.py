"""A set of features that explains a prediction."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from formalxai.data.decimals import as_typed, exactly, grouped, readable, shortest_between
from formalxai.data.forms import snapped
from formalxai.data.schema import printable, show
from formalxai.data.similarity import Bins, Neighbourhood, describe, interval
from formalxai.display.parts import Finding, Names, Standing
from formalxai.display.rendering import Displayed
from formalxai.explanations.nearest import nearest_witness
from formalxai.oracles.base import Oracle
from formalxai.oracles.space_words import space_in_words
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.deadlines import Deadline

if TYPE_CHECKING:
    import pandas as pd

_SHARE_ADDED = 0.001  # to the range of a prediction, so that its ends have fewer digits
_MEANINGS = {
    "axp": ["These values settle the prediction, whatever the other features are."],
    "cxp": ["Changing these features alone can overturn the prediction."],
}


class SetText(NamedTuple):
    rule: str
    conditions: Sequence[str] = ()  # by feature
    scope: str | None = None


class FeatureSet(tuple[int, ...], Displayed):
    """Column positions, counted from 0, that print as a rule.

    Attributes
    ----------
    names : tuple of str
        The features' names.
    minimal, cut_short : bool
        Whether it is proven that no feature can be dropped, or else the time limit came first.
    witness : pandas.Series, numpy.ndarray or None
        For a CXp, a point that changes just these features and gets another prediction.
    kind : {"axp", "cxp", "relevant", "necessary"} or None
        What is claimed of the features.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> axp = fx.find_axp(fx.model_oracle(either, [1, 0]))
    >>> tuple(axp), axp.names, axp.kind
    ((0,), ('x0',), 'axp')
    """

    names: tuple[str, ...]
    minimal: bool
    cut_short: bool
    witness: Any
    kind: str | None
    _words: Callable[[], SetText]

    def __new__(
        cls,
        positions: Iterable[int],
        names: Iterable[str] = (),
        rule: str | Callable[[], SetText] = "",
        minimal: bool = True,
        witness: Any = None,
        kind: str | None = None,
    ) -> Self:
        self = super().__new__(cls, positions)
        vars(self).update(names=tuple(names), minimal=minimal, cut_short=not minimal)
        vars(self).update(witness=witness, kind=kind, _words=rule if callable(rule) else lambda: SetText(rule))
        return self

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A FeatureSet cannot be changed.")

    @cached_property
    def _text(self) -> SetText:
        """It is worded only once it is shown, since that can take as long as finding it."""
        return self._words()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the words, and not the schema that they come from, which lists the categories of the data."""
        return {name: value for name, value in vars(self).items() if name != "_words"} | {"_text": self._text}

    def __repr__(self) -> str:
        return self._text.rule + ("" if self.minimal else " (not proven minimal)")

    def to_frame(self) -> "pd.DataFrame":
        """A line for each feature, with its `condition` in an AXp, or its change in a CXp.

        Examples
        --------
        >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
        >>> fx.find_axp(fx.model_oracle(either, [1, 0])).to_frame().values.tolist()
        [['x0', 'x0 = 1']]
        """
        import pandas as pd

        conditions = {"condition": self._text.conditions} if self.kind in ("axp", "cxp") else {}
        return pd.DataFrame({"feature": self.names} | conditions, dtype=object)

    def _findings(self, names: Names) -> list[Finding]:
        return [Finding(Standing.of(self._text.scope), repr(self), small_print=_MEANINGS.get(self.kind or "", ()))]


def space_of(oracle: Oracle) -> str:
    """Over which points the oracle's answers hold. Every explanation ends with these words."""
    problem = oracle.model_problem()
    return "within the sample" if problem is None else space_in_words(problem)


def implication(conditions: list[str], outcome: str) -> str:
    return " ".join(clauses(conditions, outcome))


def clauses(conditions: list[str], outcome: str) -> list[str]:
    if not conditions:
        return [f"ALWAYS {outcome}"]
    return [f"IF {conditions[0]}", *(f"AND {condition}" for condition in conditions[1:]), f"THEN {outcome}"]


def outcome_of(oracle: Oracle) -> str:
    """What is guaranteed. A range is rounded outward here, since a narrower one would promise too much."""
    operator, prediction = oracle.near.similarity.prediction, plain(oracle.prediction)
    if operator is None or isinstance(operator, Bins):
        return describe("prediction", operator, prediction)
    if callable(operator):
        return f"prediction ≈ {readable(prediction)}"
    low, high = interval(operator, float(prediction))
    if low == high:
        text = readable(prediction)
        is_exact = text.replace(",", "") == show(prediction)
        return f"prediction = {text}" if is_exact else f"prediction is unchanged, at about {text}"
    below, above = (_SHARE_ADDED * min(high - low, abs(bound) or high - low) for bound in (low, high))
    return (
        f"{grouped(shortest_between(low, low - below))} ≤ prediction ≤ {grouped(shortest_between(high, high + above))}"
    )


def fixed_condition(near: Neighbourhood, feature: int) -> str:
    """What it means that a feature is fixed. The range of a tolerance is rounded inward."""
    low, own, high = float(near.low[feature]), float(near.instance[feature]), float(near.high[feature])
    if not low < high or isinstance(near.operators[feature], Bins):
        return near.condition(feature)
    # Only the noise of adding the tolerance is given up, as in 0.30000000000000004.
    room = 1e-6 * (high - low)
    bits = near.schema.bits(feature)
    low, high = float(snapped(np.array(low), bits, 1)), float(snapped(np.array(high), bits, -1))
    low, own, high = (as_typed(number, bits) for number in (low, own, high))
    low, high = shortest_between(low, min(low + room, own)), shortest_between(high, max(high - room, own))
    return f"{exactly(low)} ≤ {near.schema.names[feature]} ≤ {exactly(high)}"


def as_axp(oracle: Oracle, fixed: Array, *, minimal: bool = True) -> FeatureSet:
    positions, near, outcome = np.flatnonzero(fixed).tolist(), oracle.near, outcome_of(oracle)

    def words() -> tuple[str, list[str]]:
        conditions = [fixed_condition(near, j) for j in positions]
        return implication(conditions, outcome), conditions

    return _feature_set(oracle, fixed, "axp", words, minimal=minimal)


def as_cxp(oracle: Oracle, free: Array, deadline: Deadline) -> FeatureSet:
    point, prediction = nearest_witness(oracle, free, deadline)
    assert point is not None, "a CXp has a counterexample"
    schema, instance = oracle.near.schema, oracle.near.instance
    changes = [
        f"{schema.names[j]} changes from {schema.show(j, instance[j])} to {schema.show(j, point[j])}"
        for j in np.flatnonzero(free).tolist()
    ]
    before, after = readable(oracle.prediction, unlike=prediction), readable(prediction, unlike=oracle.prediction)
    text = implication(changes, f"prediction can change from {before} to {after}")
    return _feature_set(oracle, free, "cxp", lambda: (text, changes), witness=schema.row(point))


def as_list(oracle: Oracle, members: Array, kind: str) -> FeatureSet:
    names = ", ".join(oracle.feature_names[j] for j in np.flatnonzero(members))
    return _feature_set(oracle, members, kind, lambda: (f"{kind.capitalize()}: {names or 'none'}", []))


def _feature_set(
    oracle: Oracle,
    members: Array,
    kind: str,
    words: Callable[[], tuple[str, list[str]]],
    *,
    minimal: bool = True,
    witness: Any = None,
) -> FeatureSet:
    """The set must not keep the oracle alive, with all its tables. So `words` does without it."""
    positions, space = np.flatnonzero(members).tolist(), space_of(oracle)
    names = [oracle.feature_names[j] for j in positions]
    scope = oracle.scope

    def text() -> SetText:
        rule, conditions = words()
        return SetText(printable(f"{rule} ({space})"), conditions, scope)

    return FeatureSet(positions, names, text, minimal, witness, kind)
