"""Models in the plain form that a certificate holds. docs/certificates.md defines it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np

from formalxai.core.domains import LARGEST
from formalxai.core.errors import UnsupportedModelError
from formalxai.core.schema import Array, Schema, plain
from formalxai.models.base import ImportedModel
from formalxai.models.decisions import Argmax, Regression, Sign, Vote
from formalxai.models.linear import LinearModel
from formalxai.models.nodes import Nodes
from formalxai.models.rounding import FLOAT32_UNIT, FLOAT64_UNIT, slack_of_terms
from formalxai.models.single_tree import SingleTree
from formalxai.models.trees import TreeEnsemble

PlainForm: TypeAlias = dict[str, Any]

_MEANS_OF_LEAVES = ("RandomForestRegressor", "ExtraTreesRegressor")  # they add leaves, divide, and do nothing else


def label_of(value: Any) -> str | float:
    """A class or a category as JSON can hold it."""
    value = plain(value)
    return value if isinstance(value, str | int | float) else str(value)


def ensemble_form(model: TreeEnsemble, schema: Schema) -> PlainForm:
    leaves = [_addends(row, first) for row, first in zip(model.values.tolist(), _first_margins(model), strict=True)]
    return _common(model, schema, model.base) | _decision(model) | _trees(model, leaves)


def single_tree_form(model: SingleTree, schema: Schema, as_classes: bool) -> PlainForm:
    """A leaf is its prediction: a number or, with `as_classes` or where it is no number, one vote for a class."""
    outcomes, classes = model.outcomes.tolist(), model.black_box.classes
    if classes is None and not as_classes and model.outcomes.dtype.kind in "iuf":
        leaves, names = [{"0": outcome} for outcome in outcomes], None
    else:
        known = dict.fromkeys(model.outcomes[model.nodes.left < 0].tolist() if classes is None else classes.tolist())
        margins = {outcome: str(margin) for margin, outcome in enumerate(known)}
        leaves, names = [{margins.get(outcome, "0"): 1} for outcome in outcomes], list(map(label_of, known))
    form = _common(model, schema, np.zeros(1 if names is None else len(names)))
    return form | {"classes": names, "only_adds": True} | _trees(model, leaves)


def linear_form(model: LinearModel, schema: Schema) -> PlainForm:
    form, share = _common(model, schema, model.intercept), slack_of_terms(model.length, 1.0, model.unit)
    for j, column in enumerate(form["columns"]):
        terms = [[[[None, None]], {}, _addends(model.slope[j].tolist())]]
        if (table := model.category_terms.get(j)) is not None:
            codes = [*range(len(table) - 1), [len(table) - 1, None]]
            terms = [[[code], _addends(row), {}] for code, row in zip(codes, table.tolist(), strict=True)]
        column["terms"] = [*terms, [[None], _addends(model.missing_term[j].tolist()), {}]]
        column["slack"] = share * float(model.size_slope[j])
    return form | {"slack": share * model.size_constant} | _decision(model)


def _common(model: ImportedModel, schema: Schema, intercept: Array) -> PlainForm:
    """A model with these columns that only has an intercept."""
    unit = FLOAT32_UNIT if model.unit >= FLOAT32_UNIT else FLOAT64_UNIT
    columns = [
        {
            "name": column.name if schema.named else None,
            "categories": None if column.categories is None else list(map(label_of, column.categories)),
            "takes_unknown": j in model.open_ended or model.schema.columns[j].dtype is None,
            "whole": j in model.whole_numbers,
            "takes_missing": bool(model.takes_missing[j]),
            "terms": [],
            "slack": 0,
        }
        for j, column in enumerate(schema.columns)
    ]
    return {
        "format": "plain",
        "columns": columns,
        "margins": len(intercept),
        "intercept": _addends(intercept.tolist()),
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
    }


def _of_classes(model: ImportedModel, decision: Sign | Argmax) -> PlainForm:
    return {"classes": list(map(label_of, decision.classes.tolist()))}


def _of_vote(model: ImportedModel, decision: Vote) -> PlainForm:
    return {"classes": list(map(label_of, decision.classes.tolist())), "divisor": decision.n_trees, "only_adds": True}


def _of_regression(model: ImportedModel, decision: Regression) -> PlainForm:
    count = round(1 / decision.scale)
    return {
        "link": decision.link.name,
        "divisor": count if count and 1 / count == decision.scale else 1 / decision.scale,
        "only_adds": type(model.black_box.anatomy.final).__name__ in _MEANS_OF_LEAVES,
    }


# Each rule with the fields that its translation knows of. One that has grown another is refused, not misread.
_DECISIONS: dict[tuple[type, tuple[str, ...]], Callable[[ImportedModel, Any], PlainForm]] = {
    (Sign, ("classes",)): _of_classes,
    (Argmax, ("classes",)): _of_classes,
    (Vote, ("classes", "n_trees")): _of_vote,
    (Regression, ("link", "scale", "raw_scale")): _of_regression,
}


def _decision(model: ImportedModel) -> PlainForm:
    kind = type(model.decision)
    translate = _DECISIONS.get((kind, tuple(field.name for field in fields(kind))))
    if translate is None:
        raise UnsupportedModelError(f"A certificate cannot hold this model's decision rule, {kind.__name__}.")
    return translate(model, model.decision)


def _addends(values: Sequence[float], first: int = 0) -> dict[str, float]:
    return {str(margin): value for margin, value in enumerate(values, first) if value}


def _first_margins(model: TreeEnsemble) -> list[int]:
    return list(model.tree_margin[model.tree_of].tolist())


def _trees(model: TreeEnsemble, leaves: Sequence[dict[str, float]]) -> PlainForm:
    """The trees, given what each node adds if it is a leaf. Equal tests are written once."""
    nodes, inner = model.nodes, np.flatnonzero(model.nodes.left >= 0)
    parts = [nodes.feature, nodes.threshold, nodes.nan_left, nodes.band_left, nodes.members_at]
    keys = np.nan_to_num(np.column_stack(parts)[inner])
    _, first, test_of_inner = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    written: list[Any] = list(leaves)
    root = nodes.roots[model.tree_of[inner]]
    splits = np.column_stack([test_of_inner.ravel(), nodes.left[inner] - root, nodes.right[inner] - root])
    for node, split in zip(inner.tolist(), splits.tolist(), strict=True):
        written[node] = split
    ends = [*nodes.roots.tolist(), len(written)]
    return {
        "tests": [[int(nodes.feature[node]), _going_left(nodes, node)] for node in inner[first].tolist()],
        "trees": [written[ends[tree] : ends[tree + 1]] for tree in range(len(nodes.roots))],
    }


def _going_left(nodes: Nodes, node: int) -> list[Any]:
    feature, start = nodes.feature[node], nodes.members_at[node]
    if start >= 0:
        goes_left = nodes.members[start : start + nodes.n_categories[feature]]
        edges = np.flatnonzero(np.diff(goes_left, prepend=False, append=False)).tolist()
        ranges = [
            (low, LARGEST if stop == len(goes_left) else stop - 1)  # the last category stands for all unknown ones
            for low, stop in zip(edges[::2], edges[1::2], strict=True)
        ]
    else:
        threshold, (band_low, band_high) = min(float(nodes.threshold[node]), LARGEST), nodes.band[feature].tolist()
        ranges = [(-LARGEST, threshold)]
        if not math.isnan(band_low):
            below, above = math.nextafter(band_low, -math.inf), math.nextafter(band_high, math.inf)
            ranges = [(-LARGEST, min(threshold, below)), (above, threshold)]
            if nodes.band_left[node]:
                ranges.append((band_low, band_high))
    items: list[Any] = [written_range(low, high) for low, high in ranges if low <= high]
    return [*items, None] if nodes.nan_left[node] else items


def written_range(low: float, high: float) -> Any:
    """A range as an item of a set. An end that is no bound is null."""
    if low == high:
        return low
    return [None if low <= -LARGEST else low, None if high >= LARGEST else high]
