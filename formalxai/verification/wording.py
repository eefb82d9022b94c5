"""A property and its violations in words."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from formalxai.data.decimals import readable, with_commas
from formalxai.data.schema import show
from formalxai.data.tables import same_values
from formalxai.display.parts import Names
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import listing
from formalxai.verification.question import Question, Violation

_MOST_GROUPS = 7
_OUTPUTS = {"prediction": "the prediction", "raw": "the margin", "probability": "the probability"}


def output_of(question: Question) -> str:
    return _OUTPUTS[question.output]


def _beyond_tolerance(question: Question) -> str:
    return f" by more than {with_commas(show(question.tolerance))}" if question.tolerance else ""


def property_of(question: Question, holds: bool | None, called: Names = str) -> str:
    """The property itself if it holds, and else its negation."""
    output, by, names = output_of(question), _beyond_tolerance(question), list(map(called, question.schema.names))

    def does(verb: str) -> str:
        return f"never {verb}s" if holds else f"can {verb}"

    if question.kind == "equivalent":
        parts = [f"the two models {'never' if holds else 'can'} differ in {output}{by}"]
    elif question.kind == "invariant":
        moved = " and ".join(names[j] for j in question.moves[0].features)
        parts = [f"changing {moved} alone {does('change')} {output}{by}"]
    else:
        parts = [
            f"raising {' or '.join(own)} alone {does(verb)} {output}{by}"
            for direction, verb in ((1, "lower"), (-1, "raise"))
            if (own := [names[move.features[0]] for move in question.moves if move.direction == direction])
        ]
    order = f", in the order {listing(question.classes or ())}" * (question.is_ordered and not question.is_number)
    return "whether " * (holds is None) + (", and " if holds else ", or ").join(parts) + order


def outputs_at(question: Question, found: Violation) -> tuple[str, str, str]:
    """What differs, and what the user's models give for it at both points."""
    one, other = (question.outputs(k, point[None])[0] for k, point in enumerate(found[1:]))
    if not question.is_number:
        return output_of(question), show(question.label(one[0])), show(question.label(other[0]))
    k = int(np.abs(other - one).argmax())
    of_class = f" of {show(question.classes[question.columns[k]])}" if question.classes else ""
    digits = next(
        (n for n in range(4, 18) if abs(float(f"{one[k]:.{n}g}") - one[k]) < 0.05 * abs(other[k] - one[k])), 17
    )
    before, after = (show(float(f"{own[k]:.{digits}g}")) for own in (one, other))
    return output_of(question) + of_class, before, after


def _moved(found: Violation) -> list[int]:
    return list(np.flatnonzero(~same_values(found.first, found.second, np.zeros(len(found.first), bool))).tolist())


def violation_of(question: Question, found: Violation) -> str:
    (output, one, other), schema = outputs_at(question, found), question.schema
    if question.kind == "equivalent":
        return f"{output} is {one} in the first model, and {other} in the other"
    changes = (
        f"{schema.names[j]} from {schema.show(j, found.first[j])} to {schema.show(j, found.second[j])}"
        for j in _moved(found)
    )
    return f"changing {' and '.join(changes)} takes {output} from {one} to {other}"


def consequence(question: Question, seed: Violation) -> str:
    """What holds throughout a region that has grown from this violation."""
    (output, one, other), schema = outputs_at(question, seed), question.schema
    if question.kind == "equivalent":
        if not question.is_number:
            return f"the first model predicts {one}, and the other {other}"
        return f"the models differ in {output}{_beyond_tolerance(question)}"
    setting = " and ".join(f"{schema.names[j]} = {schema.show(j, seed.second[j])}" for j in seed.move.features)
    if not question.is_number:
        return f"{setting} would take {output} from {one} to {other}"
    return f"{setting} would {'raise' if float(other) > float(one) else 'lower'} {output}{_beyond_tolerance(question)}"


def values_of(question: Question, point: Array, features: Array) -> str:
    return ", ".join(
        f"{question.schema.names[j]} = {question.schema.show(j, point[j])}" for j in np.flatnonzero(features).tolist()
    )


def groups_of_rows(question: Question, called: Names) -> list[tuple[str, Array]]:
    """The data's rows in a few named groups: by the first feature that moves, or else by the first model's output."""
    subject, features = question.first, question.moves[0].features
    shown: Callable[[Any], str]
    if features:
        name, values = called(question.schema.names[features[0]]), subject.points[:, features[0]]
        is_number, shown = features[0] not in question.schema.categorical, partial(question.schema.show, features[0])
    else:
        name, values = output_of(question).removeprefix("the "), np.full(len(subject.points), np.nan)
        values[subject.is_inside] = question.outputs(0, subject.starts)[: subject.is_inside.sum(), -1]
        is_number, shown = question.is_number, readable if question.is_number else lambda k: show(question.label(k))
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    if len(distinct) <= _MOST_GROUPS:
        groups = [(f"{name} = {shown(value)}", values == value) for value in distinct.tolist()]
    elif is_number:
        ends = np.unique(np.nanquantile(values, np.linspace(0, 1, _MOST_GROUPS)[1:], method="inverted_cdf"))
        parts = [np.searchsorted(ends, values) == k for k in range(len(ends))]
        spans = (dict.fromkeys([shown(values[own].min()), shown(values[own].max())]) for own in parts)
        groups = [(f"{name} {' to '.join(span)}", own) for span, own in zip(spans, parts, strict=True)]
    else:
        common = distinct[np.argsort(-counts, kind="stable")[: _MOST_GROUPS - 1]]
        groups = [(f"{name} = {shown(value)}", values == value) for value in common.tolist()]
        groups.append((f"any other {name}", ~np.isin(values, common) & ~np.isnan(values)))
    return groups + [(f"{name} is missing", np.isnan(values))] * bool(features and np.isnan(values).any())
