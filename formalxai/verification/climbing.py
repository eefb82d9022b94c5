"""Violations beyond the data, by local search, and the way back from one to the nearest row."""

import numpy as np

from formalxai.data.boxes import with_each
from formalxai.data.tables import same_values
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.verification.question import Move, Question, Violation

_MOST_PASSES, _MOST_VALUES = 6, 300
_CHORDS, _NEAREST_ROWS = 64, 4
_HALVINGS, _HALVINGS_OF_A_BLACK_BOX = 40, 12  # nothing is known of its rounding, so it keeps further from the boundary


def tried_values(question: Question, feature: int) -> Array:
    values = np.unique(np.concatenate([own[0] for own in _values_by_side(question, feature)]))
    return np.asarray(values[np.linspace(0, len(values) - 1, min(len(values), _MOST_VALUES)).astype(int)])


def _values_by_side(question: Question, feature: int) -> list[tuple[Array, bool]]:
    """The codes of a list are the first side's."""
    return [side.values(feature) for side in question.sides[: 1 if feature in question.first.space.listed else 2]]


def climbed(
    question: Question, move: Move, first: Array, second: Array, deadline: Deadline
) -> tuple[Array, Array, Array]:
    """Coordinate ascent on the `nearness` of some pairs at once. Return where they end, and how near they are there."""
    pair, every = [first.copy(), second.copy()], np.arange(len(first))
    steps = [(j, sides) for j in range(first.shape[1]) for sides in ([[0], [1]] if j in move.features else [[0, 1]])]
    best = question.change(move, *pair)
    for _ in range(_MOST_PASSES):
        before = best.copy()
        for j, sides in steps:
            deadline.check()
            values = tried_values(question, j)
            one, other = (question.measures(k, pair[k], *((j, values) if k in sides else ())) for k in (0, 1))
            if move.direction and j in move.features:
                forbidden = move.forbidden(*(values[None] if k in sides else pair[k][:, j, None] for k in (0, 1)))
            else:
                forbidden = question.forbidden(move, *pair)[:, None]
            nearness = question.nearness(one, other, forbidden)
            for k in sides if question.first.impossible else ():
                is_possible = question.first.impossible.allows(with_each(pair[k], j, values))
                nearness[~is_possible.reshape(nearness.shape)] = -np.inf
            chosen = nearness.argmax(axis=1)
            is_better = nearness[every, chosen] > best + question.slack
            for k in sides:
                pair[k][is_better, j] = values[chosen[is_better]]
            best = np.where(is_better, nearness[every, chosen], best)
        if np.array_equal(best, before):
            break
    return pair[0], pair[1], best


def largest(question: Question, move: Move, first: Array, second: Array, deadline: Deadline) -> Violation | None:
    """The largest violation to which some pairs climb, if there is one."""
    ends = climbed(question, move, first, second, deadline)
    first, second = np.vstack([first, ends[0]]), np.vstack([second, ends[1]])
    if not (is_real := question.violates(move, first, second)).any():
        return None
    best = np.flatnonzero(is_real)[question.change(move, first[is_real], second[is_real]).argmax()]
    return Violation(move, first[best], second[best])


def on_the_boundary(question: Question, deadline: Deadline) -> Array:
    """Points on both sides of where the class changes, by bisection between rows. There the least effect shows."""
    subject, rng = question.first, np.random.default_rng(0)
    rows = subject.starts[rng.integers(len(subject.starts), size=16 * _CHORDS)]
    classes = question.outputs(0, rows)[:, 0]
    chords = np.flatnonzero(classes[:-1] != classes[1:])[:_CHORDS]
    ends, is_range = [rows[chords], rows[chords + 1]], ~subject.schema.mask(subject.space.listed)
    for _ in range(0 if not len(chords) else _HALVINGS if subject.has_margins else _HALVINGS_OF_A_BLACK_BOX):
        deadline.check()
        middle = ends[0] / 2 + ends[1] / 2
        middle = subject.space.inward(slice(None), middle, middle)[0]
        is_whole = subject.spread.whole & (subject.model is None) & ~subject.space.declared
        middle = np.where(is_whole, np.round(middle), middle)
        either = np.where(rng.random(middle.shape) < 0.5, *ends)
        middle = np.where(is_range & ~np.isnan(middle), middle, either)
        middle = np.where(subject.holds(middle)[:, None], middle, ends[0])
        keeps = question.outputs(0, middle)[:, 0] == classes[chords]
        ends[0][keeps], ends[1][~keeps] = middle[keeps], middle[~keeps]
    return np.vstack(ends)


def near_a_row(question: Question, found: Violation, deadline: Deadline) -> Violation:
    """Bring each feature as near to that of a row as it can come, for a few of the nearest rows."""
    subject, (move, *pair) = question.first, found
    rows, best, least = subject.starts, found, np.inf
    for row in rows[np.argsort(_distances(question, rows, pair[0]).sum(axis=1), kind="stable")[:_NEAREST_ROWS]]:
        first, second = (point.copy() for point in pair)
        for j in np.argsort(-_distances(question, row[None], first)[0], kind="stable").tolist() * 2:
            deadline.check()
            if same_values(first[j : j + 1], row[j : j + 1], np.zeros(1, bool))[0]:
                continue
            values = np.append([row[j], first[j]], tried_values(question, j))
            firsts = with_each(first[None], j, values)
            seconds = np.tile(second, (len(values), 1)) if j in move.features else with_each(second[None], j, values)
            is_real = subject.holds(firsts) & subject.holds(seconds)
            is_real[is_real] = question.violates(move, firsts[is_real], seconds[is_real])
            chosen = np.where(is_real, _distances(question, firsts, row)[:, j], np.inf).argmin()
            if is_real[chosen]:
                first, second = firsts[chosen], seconds[chosen]
        if (distance := _distances(question, row[None], first).sum()) < least:
            best, least = Violation(move, first, second), distance
    return best


def with_least_move(question: Question, found: Violation) -> Violation:
    """For a class, bring each feature of the second point as near to the first as it can come."""
    move, first, second = found
    for j in () if question.is_number else move.features:
        seconds = with_each(second[None], j, np.append([second[j], first[j]], tried_values(question, j)))
        seconds = seconds[question.first.holds(seconds)]
        seconds = seconds[question.violates(move, np.tile(first, (len(seconds), 1)), seconds)]
        second = seconds[_distances(question, seconds, first)[:, j].argmin()] if len(seconds) else second
    return Violation(move, first, second)


def _distances(question: Question, points: Array, point: Array) -> Array:
    """By point and feature, in standard deviations. Another category counts 1, and so does a missing value."""
    subject = question.first
    lengths = np.abs(points - point) / np.where(subject.spread.deviation > 0, subject.spread.deviation, 1)
    jumps = subject.schema.mask(subject.schema.categorical) | np.isnan(lengths)
    return np.where(jumps, ~same_values(points, point, np.zeros(len(point), bool)), lengths)
