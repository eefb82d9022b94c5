"""What the plain forms of all families have in common: the columns with their terms, and the decision rule.

In a certificate the highest margin wins, or a link gives a number. docs/certificates.md defines the form.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias, cast

import numpy as np

from formalxai.data.domains import LARGEST
from formalxai.data.schema import Schema
from formalxai.models.affine import AffineModel
from formalxai.models.decisions import Argmax, Cutoff, Regression, RoundedVote, Sign, Vote
from formalxai.models.imported import ImportedModel
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT
from formalxai.models.unwrapping import sklearn_name
from formalxai.models.validity import Validity
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.errors import UnsupportedModelError

PlainForm: TypeAlias = dict[str, Any]

_MEANS_OF_LEAVES = ("RandomForestRegressor", "ExtraTreesRegressor")  # they add leaves, divide, and do nothing else
_FAR = 1e29  # beyond every margin, and still a number that the checker takes for an intercept
_ROUND = 2.0**-10  # a multiple of this is a multiple of the step in which the checker takes votes to be exact


@dataclass(frozen=True)
class PlainRule:
    keys: PlainForm  # those of the plain form that say how it decides
    margins: list[int]  # for each margin of the plain form, the model's. `NO_MARGIN` is one to which nothing adds
    shifts: dict[str, float] = field(default_factory=dict)  # what the rule adds to the plain form's intercept

    def addends(self, values: Sequence[float], first: int = 0) -> dict[str, float]:
        """What is added to the model's margins from `first` on, as the plain form writes it."""
        own = dict(enumerate(values, first))
        return {str(k): own[margin] for k, margin in enumerate(self.margins) if own.get(margin)}

    def intercept(self, values: Sequence[float]) -> dict[str, float]:
        own = self.addends(values)
        return own | {margin: own.get(margin, 0.0) + shift for margin, shift in self.shifts.items()}


def label_of(value: Any) -> str | float:
    """A class or a category as JSON can hold it."""
    value = plain(value)
    return value if isinstance(value, str | int | float) else str(value)


def plain_rule(model: ImportedModel, n_margins: int) -> PlainRule:
    kind = type(model.decision)
    translate = _TRANSLATIONS.get((kind, " ".join(part.name for part in fields(kind))))
    if translate is None:
        raise UnsupportedModelError(f"A certificate cannot hold this model's decision rule, {kind.__name__}.")
    return translate(model, model.decision, list(range(n_margins)))


def inverse_at(model: ImportedModel, predictions: Sequence[float]) -> list[list[float]]:
    """The rows of a link's table: each prediction, and the least and the greatest margin that may give it."""
    ends = cast(Regression, model.decision).margins_of(np.array(predictions, float), model.unit)
    return list(np.column_stack([predictions, *np.clip(ends, -LARGEST, LARGEST)]).tolist())


def _of_classes(model: ImportedModel, decision: Sign | Argmax, margins: list[int]) -> PlainRule:
    return PlainRule({"classes": list(map(label_of, decision.classes.tolist()))}, margins)


def _of_vote(model: ImportedModel, decision: Vote, margins: list[int]) -> PlainRule:
    classes = list(map(label_of, decision.classes.tolist()))
    return PlainRule({"classes": classes, "divisor": decision.n_trees, "only_adds": True}, margins)


def _of_cutoff(model: ImportedModel, decision: Cutoff, margins: list[int]) -> PlainRule:
    """Each class gets one side of the gap for its margin, and the class below the cut starts with that much."""
    (low, high), above = np.clip(decision.cut[:2], -_FAR, _FAR).tolist(), decision.cut.above
    winner, loser = (label_of(decision.classes[k]) for k in (above, 1 - above))
    votes = round(high / _ROUND) * _ROUND
    if not (decision.exact_ties and abs(high - votes) <= 8 * math.ulp(votes)):
        slack = (high - low) / 2 + math.ulp(max(abs(low), abs(high)))
        return PlainRule(
            {"classes": [winner, loser], "slack": slack}, [decision.plus, decision.minus], {"1": (low + high) / 2}
        )
    # Votes can tie with such a cut. The class that gets the tie comes first.
    keys = {"divisor": cast(Vote, decision.inner).n_trees, "only_adds": True}
    if high <= votes:
        return PlainRule(keys | {"classes": [winner, loser]}, [decision.plus, decision.minus], {"1": votes})
    return PlainRule(keys | {"classes": [loser, winner]}, [decision.minus, decision.plus], {"0": votes})


def _of_regression(model: ImportedModel, decision: Regression, margins: list[int]) -> PlainRule:
    if decision.curves:
        # NaN is in no range, so one without an end still ends where a curve ceases to be defined.
        ends = np.column_stack(decision.margins_of(np.array([-np.inf, np.inf]), model.unit))
        defined = [None if np.isinf(end).all() else np.clip(end, -LARGEST, LARGEST).tolist() for end in ends]
        return PlainRule({"link": "table", "defined": defined}, margins)
    count = round(1 / decision.scale)
    keys = {
        "link": decision.link.name,
        "divisor": count if count and 1 / count == decision.scale else 1 / decision.scale,
        "only_adds": sklearn_name(model.black_box.unwrapped.final) in _MEANS_OF_LEAVES,
    }
    return PlainRule(keys, margins)


# Each rule with the fields that its translation knows of. One that has grown another is refused, not misread.
_TRANSLATIONS: dict[tuple[type, str], Callable[[ImportedModel, Any, list[int]], PlainRule]] = {
    (Sign, "classes"): _of_classes,
    (Argmax, "classes"): _of_classes,
    (RoundedVote, "classes is_hard"): _of_classes,
    (Vote, "classes n_trees is_hard"): _of_vote,
    (Cutoff, "classes inner plus minus cut is_calibrated"): _of_cutoff,
    (Regression, "link scale raw_scale curves"): _of_regression,
}


def form_without_terms(model: ImportedModel, schema: Schema, rule: PlainRule, intercept: Array) -> PlainForm:
    """A model with these columns that only has an intercept."""
    unit = FLOAT32_UNIT if model.unit >= FLOAT32_UNIT else FLOAT64_UNIT
    return {
        "format": "plain",
        "columns": [_column(model.validity, schema, j) for j in range(len(schema))],
        "margins": len(rule.margins),
        "intercept": rule.intercept(intercept.tolist()),
        "classes": None,
        "link": "identity",
        "inverse": [],
        "divisor": 1,
        "bits": round(-math.log2(unit)),
        "more_roundings": math.ceil(model.unit / unit) - 1,
        "only_adds": False,
        "slack": 0,
        "tests": [],
        "trees": [],
    } | rule.keys


def _column(validity: Validity, schema: Schema, j: int) -> dict[str, Any]:
    """A column with the values at which the import holds. Its categories are the schema's, and no others."""
    column, low, high = schema.columns[j], float(validity.low[j]), float(validity.high[j])
    takes_missing = bool(validity.takes_missing[j])
    if j in validity.whole_numbers:  # a number that its dtype cannot hold would turn the column into floats
        assert schema.form is not None
        least, greatest = schema.form.storages[j].limits
        low, high = max(low, float(least)), min(high, float(greatest))
        takes_missing = takes_missing and not schema.form.storages[j].is_plain
    return {
        "name": column.name if schema.named else None,
        "categories": None if column.categories is None else list(map(label_of, column.categories)),
        "takes_unknown": False,
        "whole": j in validity.whole_numbers,
        "takes_missing": takes_missing,
        "range": written_range(low, high) if column.categories is None else [None, None],
        "terms": [],
        "slack": 0,
    }


def with_terms(form: PlainForm, model: AffineModel, addends: Callable[[list[float]], dict[str, float]]) -> PlainForm:
    """The form, now with each column's terms and their slack. `addends` writes what a term adds to the model's sums.

    A bent column gets an empty table of `knots`, which `knots.py` fills for the claim at hand.
    """
    form["slack"] += model.slack_constant
    for j, column in enumerate(form["columns"]):
        slopes = addends(model.slope[j].tolist())
        terms = [[[written_range(low, high)], addends(row), slopes] for low, high, row in _pieces(model, j)]
        column["terms"] = [*terms, [[None], addends(model.missing_term[j].tolist()), {}]]
        column["slack"] = float(model.slack_slope[j])
        if j in model.bends:
            column["knots"] = []
    return form


def _pieces(model: AffineModel, feature: int) -> list[tuple[float, float, list[float]]]:
    """The ranges on which a feature adds a constant besides its slope, and those constants."""
    if (table := model.category_terms.get(feature)) is not None:
        lows, highs = np.arange(len(table)), np.append(np.arange(len(table) - 1), LARGEST)
    elif (stairs := model.stairs.get(feature)) is not None:
        lows, highs = np.append(-LARGEST, np.nextafter(stairs.ends, np.inf)), np.append(stairs.ends, LARGEST)
        table = stairs.terms
    else:
        return [(-LARGEST, LARGEST, [])]
    pieces = zip(lows.clip(-LARGEST).tolist(), highs.clip(None, LARGEST).tolist(), table.tolist(), strict=True)
    return [(low, high, row) for low, high, row in pieces if low <= high]


def written_range(low: float, high: float) -> Any:
    """A range as an item of a set. An end that is no bound is null."""
    if low == high:
        return low
    return [None if low <= -LARGEST else low, None if high >= LARGEST else high]


def written_codes(is_member: Array) -> list[Any]:
    """The marked categories as the items of a set. The last category stands for any that come after it."""
    edges = np.flatnonzero(np.diff(is_member, prepend=False, append=False)).tolist()
    return [
        written_range(low, LARGEST if stop == len(is_member) else stop - 1)
        for low, stop in zip(edges[::2], edges[1::2], strict=True)
    ]
