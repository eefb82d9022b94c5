"""What counts as a violation of a property, and how near two points are to being one.

A *violation* is two points of the feature space: the first goes to the first model, and the second to the other model
or to the same one. They differ only by a *move*, and their outputs differ in a way that the property forbids, by more
than the library's rounding. The user's own `predict` has the last word on that.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from formalxai.data.boxes import with_each
from formalxai.models.decisions import NO_MARGIN, Additive, ClassDecision, Cutoff, Decision, Regression, Vote
from formalxai.models.rounding import FLOAT32_UNIT, slack_of_layout
from formalxai.runtime.arrays import Array
from formalxai.runtime.errors import InputError, Option, check_choice, check_size, listing
from formalxai.verification.subject import Subject

OUTPUTS = ("prediction", "raw", "probability")
_SOME_ROWS = 1_000


class Move(NamedTuple):
    """Features that change together. With a `direction` of 1 or −1 it is one, and the output may only follow it, or
    only go against it. `ranks` then has the place of each of its categories in their order."""

    features: tuple[int, ...]
    direction: int = 0
    ranks: Array | None = None

    def rank(self, values: Array) -> Array:
        """NaN has none."""
        return (
            values if self.ranks is None else np.append(self.ranks, np.nan)[np.nan_to_num(values, nan=-1).astype(int)]
        )

    def forbidden(self, first: Array, second: Array) -> Array:
        """For two values of its feature: 1 if the output must not rise, −1 if it must not fall, and NaN if it may."""
        way = np.sign(self.rank(second) - self.rank(first))
        return np.where(way == 0, np.nan, -self.direction * way)


class Question:
    """All points are in the codes of the first subject."""

    def __init__(self, kind: str, sides: list[Subject], moves: list[Move], output: str, tolerance: float) -> None:
        check_choice("output", output, OUTPUTS)
        check_size("tolerance", tolerance)
        self.kind, self.moves, self.output, self.tolerance = kind, moves, output, float(tolerance)
        self.first, self.second = self.sides = sides[0], sides[-1]
        self.schema, self.is_ordered = self.first.schema, kind == "monotone"
        self._labels: dict[Any, int] = {}
        self.classes = self._common_classes()
        self.is_number = self.classes is None or output != "prediction"
        if not self.is_number and tolerance:
            raise InputError(
                "A class has no ", Option("tolerance"), ". Pass ", Option("output", "raw"), " for its margin."
            )
        self._check_output()
        self.columns = self._columns()
        self._columns_by_side = [self._columns_of(side) for side in self.sides]
        self._has_margins = all(side.has_margins for side in self.sides)
        # Where they are multiples of margins, by side, which those are.
        self.additive = self._additive() if self.is_number and all(side.model for side in self.sides) else None
        if output == "probability" and self.additive is None and all(side.model for side in self.sides):
            raise InputError(
                "Only the probabilities of trees and forests add up, so nothing can be proven of others. Pass ",
                Option("function", python="predict_proba as a black box"),
                ". Where each model has a margin, there is ",
                Option("output", "raw"),
                ".",
            )

    def _check_output(self) -> None:
        for side, which in zip(self.sides, ("first", "other"), strict=True) if self.output != "prediction" else ():
            try:
                side.black_box.resolve(self.output)
            except InputError as error:
                if self.first is self.second:
                    raise
                cause = f"The {which} model has no {'margin' if self.output == 'raw' else 'probability'}. "
                raise InputError(
                    cause, "Pass ", Option("output", "prediction"), ", or two functions as black boxes."
                ) from error

    def _columns_of(self, side: Subject) -> list[int]:
        """A side may have the classes in another order."""
        own = side.black_box.classes
        if not (self.is_number and self.classes) or own is None:
            return self.columns
        return [own.tolist().index(self.classes[column]) for column in self.columns]

    def _common_classes(self) -> list[Any] | None:
        found = []
        for side in self.sides:
            classes, is_text = side.black_box.classes, False
            if classes is None and self.output == "prediction" and (side.model is None or side.model.is_exact):
                answers = side.black_box.predict(side.starts[:1000], side.schema)
                is_text = answers.dtype.kind not in "iufb"
                if not is_text and side.model is None:  # a column of scores for each class
                    width = side.black_box.outputs(side.starts[:1], side.schema, "prediction").shape[1]
                    classes = np.arange(width) if width > 1 else None
            if is_text and self.is_ordered:
                raise InputError("A function's labels have no order. Let it return numbers, or pass the estimator.")
            found.append([] if is_text else None if classes is None else classes.tolist())
        known = [own for own in found if own]
        is_function = any(side.model is None and not side.black_box.is_estimator for side in self.sides)
        if (known and set(known[0]) != set(known[-1])) or (found.count(None) == 1 and not is_function):
            one, other = ("numbers" if own is None else f"the classes {listing(own)}" for own in found)
            raise InputError(f"The two models predict different things: {one}, and {other}.")
        self._labels = {label: k for k, label in enumerate(known[0] if known else ())}
        return list(self._labels) if found != [None, None] else None

    def _columns(self) -> list[int]:
        """Those of the output that are compared. Of two classes the second says it all."""
        if not self.is_number:
            return [0]
        if self.classes is not None:
            count = len(self.classes)
        else:
            widths = (1 if side.model else self._asked(side, side.starts[:1]).shape[1] for side in self.sides)
            count = max(widths)
        if count > 2 and self.is_ordered:
            raise InputError(
                "The outputs of several classes cannot all rise. Pass ", Option("output", "prediction"), "."
            )
        return [1] if count == 2 and (self.classes or self.is_ordered) else list(range(count))

    def _additive(self) -> list[list[Additive]] | None:
        found = [
            [side.model.decision.additive(self.output, column) for column in columns]
            for side, columns in zip(self.sides, self._columns_by_side, strict=True)
            if side.model is not None and side.model.shows_margins
        ]
        return found if len(found) == 2 and None not in found[0] + found[1] else None  # type: ignore[return-value]

    @cached_property
    def are_alike(self) -> bool:
        """Whether both sides turn their margins into predictions in the same way, so that margins can be compared."""
        one, other = self.first.model, self.second.model
        if one is None or other is None:
            return False
        return self.first is self.second or (self._has_margins and _decide_alike(one.decision, other.decision))

    @cached_property
    def slack(self) -> float:
        """How far a margin of the first point and one of the second may differ by rounding alone."""
        return self.first.slack + self.second.slack

    @cached_property
    def allowance(self) -> float:
        """By how much a proof lets them differ in exact arithmetic, as no more than rounding."""
        return self.first.allowances[1] + self.second.allowances[1]

    @cached_property
    def rounding(self) -> float:
        """The allowance in what is compared: a number, or the lead of one class over another."""
        return float(self._compared(*(side.allowances[1] for side in self.sides)))

    @cached_property
    def error(self) -> float:
        """The same for the slack: how far a change by `predict` may be from the exact one."""
        return float(self._compared(self.first.slack, self.second.slack))

    @cached_property
    def _least_rounding(self) -> float:
        return float(self._compared(*(side.allowances[0] for side in self.sides)))

    def _compared(self, one: Any, other: Any) -> Any:
        """From an amount in each side's margins."""
        if self.additive is not None:
            return one * abs(self.additive[0][0].factor) + other * abs(self.additive[1][0].factor)
        if self.is_number:
            return self._share_of_an_answer * self._usual_answer
        model = self.first.model
        if (
            model is None
            or not (self.are_alike and model.shows_margins)
            or not isinstance(model.decision, ClassDecision)
        ):
            return 0.0
        return (one + other) * sum(margin != NO_MARGIN for margin in model.decision.goal_of(0, 1, self.slack)[:2])

    def _rounding_at(self, first: Array, second: Array, outputs: Array) -> Array:
        """A pair is judged by its own numbers, however large others in the space may be."""
        if self.is_number and self.additive is None:
            return np.asarray(self._share_of_an_answer * np.abs(outputs).max(axis=1, initial=self._usual_answer))
        return np.asarray(
            self._compared(self.first.allowance_at(first), self.second.allowance_at(self.in_codes(1, second)))
        )

    @cached_property
    def _usual_answer(self) -> float:
        return float(np.median(np.abs([self.outputs(k, self.first.starts[:_SOME_ROWS]) for k in (0, 1)]).max(axis=2)))

    @cached_property
    def _share_of_an_answer(self) -> float:
        """Where no margin tells."""
        is_narrow = self.schema.precision is not None or any(
            (side.model and side.model.unit >= FLOAT32_UNIT)
            or side.black_box.predict(self.in_codes(k, self.first.starts[:1]), side.schema).dtype == np.float32
            for k, side in enumerate(self.sides)
        )
        return slack_of_layout(np.ones(1), is_narrow=is_narrow)

    # Codes

    def in_codes(self, side: int, points: Array) -> Array:
        """Points in the codes of a side."""
        if side == 0 or not self._recoded:
            return points
        points = points.copy()
        for j in self._recoded:
            points[:, j] = self.values_in_codes(side, j, points[:, j])
        return points

    def values_in_codes(self, side: int, feature: int, values: Array) -> Array:
        if side == 0 or feature not in self._recoded:
            return values
        codes = np.append(self._recoded[feature], np.nan)
        return np.asarray(codes[np.searchsorted(self.first.space.listed[feature], values)])

    @cached_property
    def _recoded(self) -> dict[int, Array]:
        """By feature, the second side's code for each value that the first lists, where those differ."""
        found = {}
        for j, codes in self.first.space.listed.items():
            labels, column = map(self.schema.columns[j].value, codes.tolist()), self.second.schema.columns[j]
            own = np.array(list(labels), float) if column.categories is None else column.coded(labels)[1]
            found[j] = own
        return {j: own for j, own in found.items() if not np.array_equal(own, self.first.space.listed[j])}

    # The library's word

    def outputs(self, side: int, points: Array) -> Array:
        """By point and column, the number, or the class's place in their order."""
        subject, points = self.sides[side], self.in_codes(side, points)
        if self.is_number:
            return self._asked(subject, points)[:, self._columns_by_side[side]]
        import pandas as pd

        codes, labels = pd.factorize(subject.black_box.predict(points, subject.schema), use_na_sentinel=False)
        places = [self._labels.setdefault(label, len(self._labels)) for label in labels.tolist()]
        return np.asarray(np.array(places, float)[codes, None])

    def _asked(self, subject: Subject, points: Array) -> Array:
        if self.output == "prediction":
            return subject.black_box.predict(points, subject.schema).astype(float)[:, None]
        return subject.black_box.outputs(points, subject.schema, self.output)

    def label(self, place: float) -> Any:
        return list(self._labels)[int(place)]

    def violates(self, move: Move, first: Array, second: Array) -> Array:
        """For each two points of the space that differ by this move, whether they are a violation."""
        if not len(first):
            return np.zeros(0, bool)
        one, other = self.outputs(0, first), self.outputs(1, second)
        forbidden = self.forbidden(move, first, second)
        change = _in_forbidden_way(other - one, forbidden)
        if self.is_number:
            measured = self.change(move, first, second) if self._has_margins and self.additive else change
            return np.asarray(
                (change > self.tolerance)
                & (measured > self.tolerance + self._rounding_at(first, second, np.hstack([one, other])))
            )
        if self.rounding and self._has_margins:
            moved = self._lead_moved(first, second, one[:, 0].astype(int), other[:, 0].astype(int))
            change[moved <= self._rounding_at(first, second, one)] = 0
        return np.asarray(change > 0)

    def _lead_moved(self, first: Array, second: Array, one: Array, other: Array) -> Array:
        """By how much the lead of the first point's class over the second's is less at the second."""
        models = self.first.model, self.second.model
        assert models[0] is not None and models[1] is not None and isinstance(models[0].decision, ClassDecision)
        fall, moved = models[0].margins(first) - models[1].margins(self.in_codes(1, second)), np.zeros(len(first))
        for a, b in np.unique(np.column_stack([one, other])[one != other], axis=0).tolist():
            moved = np.where((one == a) & (other == b), models[0].decision.goal_of(a, b, self.slack).gap(fall), moved)
        return moved

    def forbidden(self, move: Move, first: Array, second: Array) -> Array:
        """As `Move.forbidden`, for points. It is 0 where every change is."""
        if not move.direction:
            return np.zeros(len(first))
        return move.forbidden(first[:, move.features[0]], second[:, move.features[0]])

    # Our own measure, which guides the searches

    @cached_property
    def has_leads(self) -> bool:
        return self._has_margins and not self.is_number

    def measures(self, side: int, points: Array, feature: int | None = None, values: Array | None = None) -> Array:
        """By point and by value of a feature, each class's lead over all others, or else the outputs."""
        subject, uses_margins = self.sides[side], self.has_leads or (self._has_margins and self.additive is not None)
        if feature is None or values is None:
            if not uses_margins:
                return self.outputs(side, points)[:, None]
            assert subject.model is not None
            return self._of_margins(side, subject.model.margins(self.in_codes(side, points))[:, None])
        if not uses_margins:
            return self.outputs(side, with_each(points, feature, values)).reshape(len(points), len(values), -1)
        order = np.argsort(own := self.values_in_codes(side, feature, values))
        margins = subject.swept(self.in_codes(side, points), feature, own[order])
        return self._of_margins(side, margins if own is values else margins[:, np.argsort(order)])

    def _of_margins(self, side: int, margins: Array) -> Array:
        if self.additive is not None:
            return np.stack([factor * margins[..., margin] for margin, factor in self.additive[side]], axis=-1)
        model = self.sides[side].model
        assert model is not None and isinstance(model.decision, ClassDecision) and self.classes is not None
        standings = model.decision.standings(margins.reshape(-1, margins.shape[-1])).reshape(*margins.shape[:2], -1)
        if len(self.classes) == 2:
            leads = standings - standings[..., ::-1]
        else:
            second, best = np.moveaxis(np.partition(standings, -2)[..., -2:], -1, 0)[..., None]
            leads = standings - np.where(standings == best, second, best)
        order = list(map(model.decision.classes.tolist().index, self.classes))
        return np.asarray(leads if order == sorted(order) else leads[..., order])

    def nearness(self, one: Array, other: Array, forbidden: Array) -> Array:
        """From the measures of first and second points: the greater, the nearer to a violation, or the larger it is."""
        if not self.has_leads:
            return _in_forbidden_way(other - one, forbidden)
        nearest = np.full((2, *np.broadcast_shapes(one.shape, other.shape)[:-1]), -np.inf)
        for k in range(1, one.shape[-1]):  # the class rises to k, or falls from k
            np.maximum(nearest[0], np.minimum(one[..., :k].max(axis=-1), other[..., k]), out=nearest[0])
            np.maximum(nearest[1], np.minimum(one[..., k], other[..., :k].max(axis=-1)), out=nearest[1])
        return np.maximum(np.where(forbidden >= 0, nearest[0], -np.inf), np.where(forbidden <= 0, nearest[1], -np.inf))

    def may_violate(self, one: Array, other: Array, nearness: Array) -> Array:
        """Whether it is worth asking the library."""
        if not self.has_leads:
            return np.asarray(nearness > self.tolerance + self._least_rounding * self.is_number)
        has_moved = np.abs(other - one).max(axis=-1) > self._least_rounding / 2 if self.first is self.second else True
        return np.asarray((nearness >= -self._doubt) & has_moved)

    @cached_property
    def _doubt(self) -> float:
        """A class whose lead is below minus this is not predicted. Standings may be twice the margins."""
        decisions = [side.model.decision for side in self.sides if side.model is not None]
        return 4 * self.slack + sum(own.cut.high - own.cut.low for own in decisions if isinstance(own, Cutoff))

    def change(self, move: Move, first: Array, second: Array) -> Array:
        """`nearness` for each two points. For a number, that is the size of the change."""
        forbidden = self.forbidden(move, first, second)[:, None]
        return self.nearness(self.measures(0, first), self.measures(1, second), forbidden)[:, 0]


def _in_forbidden_way(rises: Array, forbidden: Array) -> Array:
    """The largest change of any column, or −∞ where any is allowed."""
    sizes = np.where(forbidden[..., None] == 0, np.abs(rises), forbidden[..., None] * rises).max(axis=-1)
    return np.where(np.isnan(forbidden), -np.inf, sizes)


def _decide_alike(one: Decision, other: Decision) -> bool:
    if type(one) is not type(other):
        return False
    if isinstance(one, Regression):
        assert isinstance(other, Regression)
        return not (one.curves or other.curves) and (one.link, one.scale) == (other.link, other.scale)
    assert isinstance(one, ClassDecision) and isinstance(other, ClassDecision)
    if isinstance(one, Cutoff) and isinstance(other, Cutoff):
        return (one.plus, one.minus, one.cut) == (other.plus, other.minus, other.cut) and _decide_alike(
            one.inner, other.inner
        )
    has_same_votes = not (isinstance(one, Vote) and isinstance(other, Vote)) or one.n_trees == other.n_trees
    return has_same_votes and one.classes.tolist() == other.classes.tolist()


class Violation(NamedTuple):
    move: Move
    first: Array
    second: Array
