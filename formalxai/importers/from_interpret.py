"""Import interpret's Explainable Boosting Machines. Each of their tables becomes a tree.

Along each axis of a table, bin 0 is for a missing value and the last bin for an unseen one. A number's bins lie
between cuts, each of which belongs to the bin above it. A category is looked up by its text, so 1, 1.0, True and "1"
are one. Where that text may stand for something else than itself, the categories come from the user's table, and the
library itself is asked how it spells them.
"""

import copy
import re
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from formalxai.data.schema import Schema, schema_of
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import Regression, by_margins
from formalxai.models.imported import UNNAMED_CATEGORY, with_unknown
from formalxai.models.links import EXP, IDENTITY
from formalxai.models.unwrapping import is_ebm
from formalxai.models.validity import Validity
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, UnsupportedModelError, first_line, listing
from formalxai.trees.ensemble import Tree, TreeEnsemble, assemble, membership
from formalxai.trees.tables import tree_of_table

_LINKS = {"identity": IDENTITY, "log": EXP}
_LINKS_OF_CLASSIFIERS = ("logit", "mlogit")
_TYPES = {"continuous", "nominal", "ordinal"}
# The text of a number, a truth value, a date, a duration or an interval.
_NO_WORD = re.compile(r"-?(inf|\d[\d.]*(e[-+]\d+)?)|True|False|\d+-\d\d-\d\d.*|-?\d+ \w+s\b.*|[(\[].*, .*[)\]]")


def convert(black_box: BlackBox) -> TreeEnsemble:
    ebm = black_box.source
    _check(ebm, black_box.classes)
    texts, schema = texts_of(ebm), schema_of(len(ebm.bins_), black_box.labels)
    unlisted = frozenset(j for j in texts if any(map(_NO_WORD.fullmatch, texts[j])))
    base = np.array(ebm.intercept_, float, ndmin=1)
    trees = [_tree(ebm, texts, *term) for term in zip(ebm.term_features_, ebm.term_scores_, strict=True)]
    of_places = TreeEnsemble(  # here a category is a number: the place of its text
        black_box=black_box,
        schema=schema,
        decision=by_margins(black_box.classes, len(base), Regression(_LINKS.get(ebm.link_, IDENTITY))),
        base=base,
        table_spread=float(np.median([np.std(scores) for scores in ebm.term_scores_] or [0])),
        **assemble(trees or [Tree.leaf(np.zeros_like(base))], schema),
    )
    columns, places = list(schema.columns), {}
    for j, own in texts.items():
        column = replace(columns[j], dtype=np.dtype(object), categories=(UNNAMED_CATEGORY,))
        columns[j] = column if j in unlisted else with_unknown(replace(column, categories=tuple(own)))
        places[j] = np.array([len(own)]) if j in unlisted else np.arange(len(own) + 1)
    everywhere = Validity.everywhere(len(schema))
    validity = replace(
        everywhere, takes_missing=~everywhere.takes_missing, open_ended=frozenset(texts), unlisted=unlisted
    )
    model = _with_categories(of_places, replace(schema, columns=tuple(columns)), places, validity)
    return replace(model, specialise=partial(_for_table, of_places, places)) if unlisted else model


def texts_of(ebm: Any) -> dict[int, list[str]]:
    """The categories that each nominal or ordinal feature has learned."""
    return {
        j: list(dict.fromkeys(str(text) for level in levels for text in level))
        for j, levels in enumerate(ebm.bins_)
        if ebm.feature_types_in_[j] in ("nominal", "ordinal")
    }


def _check(ebm: Any, classes: Array | None) -> None:
    name = type(ebm).__name__
    if not is_ebm(ebm):
        raise UnsupportedModelError(
            f"Of interpret's models only Explainable Boosting Machines can be imported, not {name}."
        )
    if classes is not None and len(classes) < 2:
        raise UnsupportedModelError(f"This {name} has only one class.")
    if ebm.link_ not in (_LINKS if classes is None else _LINKS_OF_CLASSIFIERS):
        raise UnsupportedModelError(f"This {name} has the link {ebm.link_!r}, which cannot be imported.")
    if others := set(ebm.feature_types_in_) - _TYPES:
        raise UnsupportedModelError(f"This {name} has features of the type {listing(sorted(others))}.")
    if not all(np.isfinite(scores).all() for scores in (ebm.intercept_, *ebm.term_scores_)):
        raise UnsupportedModelError(f"This {name} has scores that are not finite.")


def _tree(ebm: Any, texts: dict[int, list[str]], features: tuple[int, ...], scores: Array) -> Tree:
    """A feature may have other bins in pairs than alone. No number gets to its bin for what is unseen."""
    bins, ends = [], []
    for j in features:
        level = ebm.bins_[j][min(len(ebm.bins_[j]), len(features)) - 1]
        if j in texts:
            bins.append([*(level.get(text, -1) for text in texts[j]), -1, 0])
            ends.append(np.append(np.arange(len(texts[j])), np.inf))
        else:
            bins.append([*range(1, len(level) + 2), 0])
            ends.append(np.append(np.nextafter(level, -np.inf), np.inf))
    table = np.asarray(scores, float)[np.ix_(*bins)]
    return tree_of_table(table.reshape(*map(len, bins), -1), features, ends)


def _with_categories(
    of_places: TreeEnsemble, schema: Schema, places: dict[int, Array], validity: Validity
) -> TreeEnsemble:
    """`places` has, for each category of the schema, the place of its text. That after the last is for unseen ones."""
    tests = {node: left for j, own in places.items() for node, left in of_places.sides(j, own).items()}
    members_at, members, n_categories = membership(tests, len(of_places.values), schema)
    nodes = of_places.nodes._replace(members_at=members_at, members=members, n_categories=n_categories)
    return replace(of_places, schema=schema, nodes=nodes, validity=validity)


def _for_table(of_places: TreeEnsemble, places: dict[int, Array], model: TreeEnsemble, schema: Schema) -> TreeEnsemble:
    """The import for the user's categories, which are asked about in the dtypes of their table."""
    unlisted, columns, places = model.validity.unlisted, list(model.schema.columns), dict(places)
    for j in unlisted:
        columns[j] = schema.columns[j]
        places[j] = np.append(places[j], _places_of_categories(of_places.black_box.source, schema, j))
    closed = replace(model.validity, open_ended=model.validity.open_ended - unlisted)
    named = _with_categories(of_places, replace(model.schema, columns=tuple(columns)), places, closed)
    return replace(model, schema=named.schema, nodes=named.nodes, validity=closed)


def _places_of_categories(ebm: Any, schema: Schema, feature: int) -> Array:
    """For each category after the unnamed one. The library is given a model whose one table holds those places."""
    texts, codes = texts_of(ebm)[feature], np.arange(1, len(schema.columns[feature].categories or ()))
    if not len(codes):
        return codes
    asked = copy.copy(ebm)
    asked.bins_ = [*ebm.bins_[:feature], [{text: k + 1 for k, text in enumerate(texts)}], *ebm.bins_[feature + 1 :]]
    asked.intercept_, asked.term_features_, asked.term_scores_ = 0.0, [(feature,)], [np.arange(-1.0, len(texts) + 1)]
    points = np.zeros((len(codes), len(schema)))
    points[:, feature] = codes
    try:
        return np.asarray(asked.eval_terms(schema.decode(points))[:, 0])
    except (TypeError, ValueError) as error:
        raise InputError(f"The model rejects the values of {schema.names[feature]!r}: {first_line(error)}") from error
