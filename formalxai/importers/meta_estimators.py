"""Bagging and Voting. Where each member's say is a multiple of its margins, the members add up to one model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, singledispatch
from typing import Any, NamedTuple, cast

import numpy as np

from formalxai.data.schema import Column, Schema, schema_of
from formalxai.data.tables import read_table
from formalxai.linear.model import LinearModel
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import Decision, Regression, RoundedVote, Vote
from formalxai.models.imported import ImportedModel, with_unknown
from formalxai.models.validity import Validity
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import UnsupportedModelError
from formalxai.trees.ensemble import SingleTree, Tree, TreeEnsemble, assemble

NAMES = (
    *("BaggingClassifier", "BaggingRegressor", "BalancedBaggingClassifier"),
    *("VotingClassifier", "VotingRegressor"),
)


class _Member(NamedTuple):
    model: ImportedModel
    features: Array  # for each of its columns, the meta-estimator's
    factor: float  # its margins, times this, add to the meta-estimator's
    margins: Array  # for each of its margins, the meta-estimator's
    is_hard: bool  # it gives all to the class that it predicts


def convert(black_box: BlackBox, import_member: Callable[[BlackBox], ImportedModel]) -> ImportedModel:
    source, classes = black_box.source, black_box.classes
    count, is_hard = len(source.estimators_), getattr(source, "voting", None) == "hard"
    weights = getattr(source, "_weights_not_none", None)
    weights = np.ones(count) if weights is None else np.array(weights, float)
    if (weights < 0).any():
        raise UnsupportedModelError(f"This {type(source).__name__} has negative weights.")
    models = [_member(source, BlackBox(estimator, black_box), import_member) for estimator in source.estimators_]
    factors = weights * [_factor(source, model, is_hard) for model in models]

    decision: Decision
    if classes is None:
        decision, factors = Regression(), factors / weights.sum()
    elif all(model.is_exact for model in models) and (weights % 1 == 0).all():
        decision = Vote(classes, int(weights.sum()), is_hard)
    else:
        decision, factors = RoundedVote(classes, is_hard), factors / weights.sum()
    subsets = getattr(source, "estimators_features_", [np.arange(source.n_features_in_) for _ in models])
    members = [
        _Member(
            model, features, factor, np.zeros(1, int) if classes is None else _class_numbers(source, model), is_hard
        )
        for model, features, factor in zip(models, subsets, factors, strict=True)
    ]
    merged = _merged(black_box, decision, members)
    if all(model.specialise is None for model in models):
        return merged
    return replace(merged, specialise=partial(_for_form, black_box, members))


def _member(source: Any, member: BlackBox, import_member: Callable[[BlackBox], ImportedModel]) -> ImportedModel:
    try:
        model = import_member(member)
    except UnsupportedModelError as error:
        raise UnsupportedModelError(f"A member of this {type(source).__name__} is at fault: ", *error.args) from error
    if model.validity.unlisted:
        raise UnsupportedModelError(
            f"The {_name(model)} in this {type(source).__name__} does not record its categories. Encode them before it."
        )
    return model


def _name(model: ImportedModel) -> str:
    return type(model.black_box.unwrapped.final).__name__


def _class_numbers(source: Any, model: ImportedModel) -> Array:
    """Voting takes a member's probabilities by their position. Bagging fits it on the numbers of the classes, of which
    it may have seen only some."""
    classes = np.asarray(model.black_box.classes)
    if len(classes) == len(source.classes_):
        return np.arange(len(classes))
    if classes.dtype.kind not in "iu" or not np.isin(classes, range(len(source.classes_))).all():
        raise UnsupportedModelError(f"The {_name(model)} in this {type(source).__name__} has other classes than it.")
    return classes.astype(np.int64)


def _factor(source: Any, model: ImportedModel, is_hard: bool) -> float:
    """The multiple of a member's margins that is its say."""
    whose = f"the {_name(model)} in this {type(source).__name__}"
    if is_hard:
        if not np.isin(np.asarray(model.black_box.classes), range(len(source.classes_))).all():
            raise UnsupportedModelError(f"The classes of {whose} are not the numbers 0, 1 and so on, which it counts.")
        if not model.is_exact:
            raise UnsupportedModelError(
                f"The hard vote of {whose} does not add up, as only a single tree's does. "
                "With voting='soft', those of forests do."
            )
        return 1.0
    if model.black_box.classes is not None and not hasattr(model.black_box.source, "predict_proba"):
        raise UnsupportedModelError(f"The hard vote of {whose} does not add up, as only a single tree's does.")
    output = "prediction" if model.black_box.classes is None else "probability"
    if (additive := model.decision.additive(output, 0)) is None:
        raise UnsupportedModelError(
            f"The {output} of {whose} is a curve of a sum, so the members do not add up. Explain each member by itself."
        )
    return additive.factor


def _for_form(black_box: BlackBox, members: list[_Member], model: ImportedModel, schema: Schema) -> ImportedModel:
    """Voting hands each member the user's table, and Bagging some columns of it as an array."""

    def seen_by(member: _Member) -> Schema:
        if not hasattr(black_box.source, "estimators_features_"):
            return replace(member.model.schema, form=schema.form)
        row = schema.decode(np.zeros((1, len(schema))))
        row = row.tocsr() if hasattr(row, "tocsr") else np.asarray(row)
        return read_table(row[:, member.features], "A member's table", like=member.model.schema).schema

    followed = [member._replace(model=member.model.following(seen_by(member))) for member in members]
    if all(new.model is old.model for new, old in zip(followed, members, strict=True)):
        return model
    return replace(_merged(black_box, model.decision, followed), black_box=model.black_box)


def _merged(black_box: BlackBox, decision: Decision, members: list[_Member]) -> ImportedModel:
    models = [member.model for member in members]
    if len({_added.dispatch(type(model)) for model in models}) > 1:
        raise UnsupportedModelError(
            f"This {type(black_box.source).__name__} has both trees and linear models as members, and no one form "
            "holds both. Explain each member by itself."
        )

    schema, open_ended = _schema(black_box, members)
    common = {
        "black_box": black_box,
        "schema": schema,
        "decision": decision,
        "unit": max(model.unit for model in models),
        "validity": replace(_validity(members, len(schema)), open_ended=open_ended),
        "piped": any(model.piped for model in models) or len({model.sparse_is_missing for model in models}) > 1,
        "sparse_is_missing": any(model.sparse_is_missing for model in models),
    }
    return _added(models[0], members, common)


def _validity(members: list[_Member], width: int) -> Validity:
    """Where the imports of all members hold."""
    common = replace(Validity.everywhere(width), takes_missing=np.ones(width, bool))
    whole_codes, whole_numbers = set[int](), set[int]()
    for model, features, *_ in members:
        own = model.validity
        np.maximum.at(common.low, features, own.low)
        np.minimum.at(common.high, features, own.high)
        np.logical_or.at(common.answers_beyond, features, own.answers_beyond)
        np.logical_and.at(common.takes_missing, features, own.takes_missing)
        np.minimum.at(common.precision, features, own.precision)
        whole_codes.update(features[list(own.whole_codes)].tolist())
        whole_numbers.update(features[list(own.whole_numbers)].tolist())
    return replace(common, whole_codes=frozenset(whole_codes), whole_numbers=frozenset(whole_numbers))


def _schema(black_box: BlackBox, members: list[_Member]) -> tuple[Schema, frozenset[int]]:
    """Each column with the categories that all members accept, and those that are open to unknown ones."""
    schema = schema_of(black_box.source.n_features_in_, black_box.labels)
    views: list[list[tuple[Column, bool]]] = [[] for _ in schema.columns]
    for model, features, *_ in members:
        for k, j in enumerate(features.tolist()):
            views[j].append((model.schema.columns[k], k in model.validity.open_ended))
    columns, open_ended = list(schema.columns), set()
    for j, all_views in enumerate(views):
        read = [(column, is_open) for column, is_open in all_views if column.dtype is not None]
        if all(column.categories is None for column, _ in read):
            columns[j] = replace(columns[j], dtype=None) if all_views and not read else columns[j]
            continue
        if any(column.categories is None for column, _ in read):
            raise UnsupportedModelError(f"The members use {schema.names[j]!r} as a number and as a category.")
        known = [(column.categories or ())[: -1 if is_open else None] for column, is_open in read]
        closed = [set(values) for values, (_, is_open) in zip(known, read, strict=True) if not is_open]
        kept = [value for values in known for value in values if all(value in allowed for allowed in closed)]
        typed = next((column for column, _ in read if column.storage.is_category), read[0][0])
        columns[j] = replace(typed, name=schema.names[j], categories=()).coded(kept)[0]
        if not closed:
            columns[j] = with_unknown(columns[j])
            open_ended.add(j)
    return replace(schema, columns=tuple(columns)), frozenset(open_ended)


def _own_codes(member: _Member, k: int, schema: Schema) -> Array:
    """For each category of the whole, its code in a member's column number k. An unknown one is the last."""
    own = member.model.schema.columns[k]
    return np.minimum(own.coded(schema.columns[member.features[k]].categories or ())[1], len(own.categories or ()) - 1)


@singledispatch
def _added(first: ImportedModel, members: list[_Member], common: dict[str, Any]) -> ImportedModel:
    raise UnsupportedModelError(f"A {type(first).__name__} cannot be a member of a meta-estimator.")


@_added.register
def _trees(first: TreeEnsemble, members: list[_Member], common: dict[str, Any]) -> ImportedModel:
    schema, classes = common["schema"], common["black_box"].classes
    n_margins, trees = 1 if classes is None else len(classes), []
    for member in members:
        model = cast(TreeEnsemble, member.model)
        if not np.isnan(model.nodes.band).all():
            raise UnsupportedModelError(f"The member {_name(model)} takes a number for a missing value. Use NaN.")
        values = np.zeros((len(model.values), n_margins))
        if member.is_hard:
            values[np.arange(len(values)), cast(SingleTree, model).outcomes] = member.factor
        else:
            values[:, member.margins] = member.factor * model.values
        tests: dict[int, Array] = {}
        for k in model.schema.categorical:
            tests |= model.sides(k, _own_codes(member, k, schema))
        trees += _trees_of(model, member.features, values, tests)
        if model.base.any():  # as a tree of its own, so that the slack counts it even where two intercepts cancel
            trees.append(Tree.leaf(member.factor * model.base))
    return TreeEnsemble(base=np.zeros(n_margins), **assemble(trees, schema), **common)


def _trees_of(model: TreeEnsemble, features: Array, values: Array, tests: dict[int, Array]) -> list[Tree]:
    nodes, starts = model.nodes, model.nodes.roots.tolist()
    members: list[dict[int, Array]] = [{} for _ in starts]
    for node, flags in tests.items():
        members[model.tree_of[node]][node - starts[model.tree_of[node]]] = flags
    return [
        Tree(
            left=np.maximum(nodes.left[start:stop] - start, -1),
            right=nodes.right[start:stop] - start,
            feature=features[nodes.feature[start:stop]],
            threshold=nodes.threshold[start:stop],
            nan_left=nodes.nan_left[start:stop],
            values=values[start:stop],
            members=own,
        )
        for start, stop, own in zip(starts, [*starts[1:], len(values)], members, strict=True)
    ]


@_added.register
def _linear(first: LinearModel, members: list[_Member], common: dict[str, Any]) -> ImportedModel:
    """Only regressors get here, since no linear classifier's probabilities add up."""
    schema = common["schema"]
    (slope, missing_term), size_slope = np.zeros((2, len(schema), 1)), np.zeros(len(schema))
    terms = {j: np.zeros((len(schema.columns[j].categories), 1)) for j in schema.categorical}
    models = [cast(LinearModel, member.model) for member in members]
    for member, model in zip(members, models, strict=True):
        if model.stairs or model.bends:
            kind = "bins" if model.stairs else "a step that bends a number"
            raise UnsupportedModelError(f"The member {_name(model)} has {kind}. Put that before the meta-estimator.")
        np.add.at(slope, member.features, member.factor * model.slope)
        np.add.at(missing_term, member.features, member.factor * model.missing_term)
        np.add.at(size_slope, member.features, member.factor * model.size_slope)
        for k in model.schema.categorical:
            terms[member.features[k]] += member.factor * model.terms_of(k, _own_codes(member, k, schema))
    factors = np.array([member.factor for member in members])
    common["unit"] = max(model.coarsest_unit for model in models)
    return LinearModel(
        intercept=factors @ [model.intercept for model in models],
        slope=slope,
        missing_term=missing_term,
        category_terms=terms,
        size_slope=size_slope,
        size_constant=float(factors @ [model.size_constant for model in models]),
        length=max(model.length for model in models) + len(members) + 2,  # a weight, the members' sum, a division
        monotone=False,  # two members may pull opposite ways
        **common,
    )
