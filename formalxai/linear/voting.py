"""Pivots on a linear model, where freeing a feature adds its weight to each goal's gap."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formalxai.oracles.base import Oracle
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.pivots import Brackets, PivotFinder, pivot_by_queries
from formalxai.runtime.arrays import Array, FlagMatrix, Flags, FloatMatrix, Floats, IntMatrix, Ints
from formalxai.runtime.compiling import compiled, inner
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.records import record

NO, YES, OPEN = 0, 1, 2  # OPEN is a close call, or a search that was given up
_MET, _HOPELESS = -1, -2
_MOST_STEPS = 5_000
_SLICE = 2_000  # microseconds between looks at the deadline


@record
class VotingGame(NamedTuple):
    weights: FloatMatrix  # (goals, features)
    gaps: Floats  # by goal, with every feature fixed
    low: Floats
    high: Floats


@dataclass(frozen=True)
class VotingPivots(PivotFinder):
    """`lower` is a kernel that lowers `n_free` to where a goal is certainly met. It marks the draws in which one may be
    met before that, and those are left to the oracle."""

    oracle: Oracle
    lower: Callable[[Array, Array, Array], None]
    microseconds: float  # for a draw

    def exact_pivots(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        for draw in self._left_open(orders, n_free, deadline):
            n_free[draw] = pivot_by_queries(self.oracle.refute, orders[draw], int(n_free[draw]), deadline)

    def brackets(self, orders: Array, n_free: Array, deadline: Deadline) -> Brackets:
        """A close call that cannot be settled is passed over, down to the first coalition that is proven sufficient."""
        open_draws = self._left_open(orders, n_free, deadline)
        least = n_free.copy()
        for draw in open_draws:
            places = np.argsort(orders[draw])
            while least[draw] > 1:
                with suppress(CloseCallError):
                    if self.oracle.refute(places >= least[draw] - 1, deadline) is None:
                        break
                    n_free[draw] = least[draw] - 1
                least[draw] -= 1
        return Brackets(least, least < n_free)

    def _left_open(self, orders: Array, n_free: Array, deadline: Deadline) -> Array:
        is_open, step = np.zeros(len(orders), bool), 1 + int(_SLICE / (self.microseconds + 0.01))
        for some in (slice(first, first + step) for first in range(0, len(orders), step)):
            deadline.check()
            self.lower(orders[some], n_free[some], is_open[some])
        deadline.spend(self.microseconds * len(orders))
        return np.flatnonzero(is_open)


@compiled
def lower_by_weights(game: VotingGame, orders: IntMatrix, n_free: Ints, is_close: Flags) -> None:
    for draw in range(len(orders)):
        for goal in range(len(game.gaps)):
            gap = game.gaps[goal]
            for place in range(n_free[draw] - 1):
                gap += game.weights[goal, orders[draw, place]]
                if gap >= game.high[goal]:
                    n_free[draw] = place + 1
                    break
                is_close[draw] |= gap >= game.low[goal]


# A linear model's voting game where some boxes are impossible, by compiled branch and bound.
#
# The boxes cut each domain into *parts*, and a point takes one part of each feature. Start from the best of each. If
# that choice lies in a box, one of the box's features must leave it: try each in turn. Boxes that share no feature cost
# at least the sum of their cheapest ways out, which bounds the search.


@record
class DomainParts(NamedTuple):
    """A *condition* is one side of one box."""

    game: VotingGame  # the game without the boxes
    intercepts: Floats  # by goal
    start: Ints  # the parts of a free feature j begin at entry 2j, and those of a fixed one at entry 2j + 1
    terms: FloatMatrix  # (goals, parts): the most that a value in the part adds to the gap
    first_condition: Ints  # by box, with one more for the end
    feature: Ints  # by condition
    meets: FlagMatrix  # (conditions, parts), for the parts of the condition's feature


@record
class Scratch(NamedTuple):
    bars: Ints  # by part, how many of the conditions on the path rule it out
    best: Ints  # by feature, its best part that has no bar
    is_counted: Flags  # by feature, whether a box of its own is in the bound
    box_at: Ints  # by depth, the box that the point must leave
    exit_at: Ints  # and the condition by which it does


@compiled
def fix_more(parts: DomainParts, scratch: Scratch, fixed: Flags, order: Ints) -> int:
    """Whether the prediction can change. If YES, fix in place every feature, in order, that lets that stay so."""
    answer = NO
    for goal in range(len(parts.intercepts)):
        found = _can_meet(parts, goal, fixed, scratch)
        if found == YES:
            for feature in order:
                if not fixed[feature]:
                    fixed[feature] = True
                    fixed[feature] = _reaches(parts, goal, fixed, parts.game.high[goal], scratch) == YES
            return YES
        answer = max(answer, found)
    return answer


def lower_outside_boxes(parts: DomainParts, orders: Array, n_free: Array, is_open: Array) -> None:
    _lower_outside_boxes(parts, new_scratch(parts), np.empty(orders.shape[1], bool), orders, n_free, is_open)


@compiled
def _lower_outside_boxes(
    parts: DomainParts, scratch: Scratch, fixed: Flags, orders: IntMatrix, n_free: Ints, is_open: Flags
) -> None:
    game = parts.game
    for draw in range(len(orders)):
        for goal in range(len(game.gaps)):
            gap, fixed[:] = game.gaps[goal], True
            for place in range(n_free[draw] - 1):
                gap += game.weights[goal, orders[draw, place]]
                fixed[orders[draw, place]] = False
                found = _can_meet(parts, goal, fixed, scratch) if gap >= game.low[goal] else NO
                if found == YES:
                    n_free[draw] = place + 1
                    break
                is_open[draw] |= found == OPEN


def new_scratch(parts: DomainParts) -> Scratch:
    n_features, n_boxes = len(parts.start) // 2, len(parts.first_condition) - 1
    bars, best = np.zeros(parts.terms.shape[1], np.int64), np.zeros(n_features, np.int64)
    box_at, exit_at = np.zeros(n_boxes, np.int64), np.zeros(n_boxes, np.int64)
    return Scratch(bars, best, np.zeros(n_features, bool), box_at, exit_at)


@inner
def _can_meet(parts: DomainParts, goal: int, fixed: Array, scratch: Scratch) -> int:
    if _reaches(parts, goal, fixed, parts.game.low[goal], scratch) == NO:
        return NO
    return YES if _reaches(parts, goal, fixed, parts.game.high[goal], scratch) == YES else OPEN


@inner
def _reaches(parts: DomainParts, goal: int, fixed: Array, least: float, scratch: Scratch) -> int:
    """Whether a possible point has a gap of at least `least`. A box that has been left is never met again below."""
    box_at, exit_at, depth = scratch.box_at, scratch.exit_at, 0
    for part in range(len(scratch.bars)):
        scratch.bars[part] = 0
    for _ in range(_MOST_STEPS):
        box = _box_to_leave(parts, goal, fixed, least, scratch)
        if box == _MET:
            return YES
        if box == _HOPELESS:
            while depth > 0 and exit_at[depth - 1] + 1 == parts.first_condition[box_at[depth - 1] + 1]:
                depth -= 1
                _bar(parts, exit_at[depth], -1, scratch)
            if depth == 0:
                return NO
            _bar(parts, exit_at[depth - 1], -1, scratch)
            exit_at[depth - 1] += 1
        else:
            box_at[depth], exit_at[depth] = box, parts.first_condition[box]
            depth += 1
        _bar(parts, exit_at[depth - 1], 1, scratch)
    return OPEN


@inner
def _box_to_leave(parts: DomainParts, goal: int, fixed: Array, least: float, scratch: Scratch) -> int:
    """A box that holds the best choice of the parts without a bar, or _MET if none does, unless it is _HOPELESS."""
    terms, bound, found = parts.terms[goal], parts.intercepts[goal], _MET
    for feature in range(len(fixed)):
        best = _best_part(parts, goal, feature, fixed, -1, scratch)
        if best < 0:
            return _HOPELESS
        scratch.best[feature], scratch.is_counted[feature] = best, False
        bound += terms[best]
    for box in range(len(parts.first_condition) - 1):
        first, stop = parts.first_condition[box], parts.first_condition[box + 1]
        is_inside, is_apart = True, True
        for condition in range(first, stop):
            is_inside &= parts.meets[condition, scratch.best[parts.feature[condition]]]
            is_apart &= not scratch.is_counted[parts.feature[condition]]
        if is_inside and is_apart:
            found, cheapest = box, np.inf
            for condition in range(first, stop):
                feature = parts.feature[condition]
                scratch.is_counted[feature] = True
                other = _best_part(parts, goal, feature, fixed, condition, scratch)
                if other >= 0:
                    cheapest = min(cheapest, terms[scratch.best[feature]] - terms[other])
            bound -= cheapest
    return found if bound >= least else _HOPELESS


@inner
def _best_part(parts: DomainParts, goal: int, feature: int, fixed: Array, unmet: int, scratch: Scratch) -> int:
    """Of a feature's parts that have no bar and fail the condition `unmet`, if that is not -1. Without any, -1."""
    best, entry = -1, 2 * feature + fixed[feature]
    for part in range(parts.start[entry], parts.start[entry + 1]):
        is_open = scratch.bars[part] == 0 and (unmet < 0 or not parts.meets[unmet, part])
        if is_open and (best < 0 or parts.terms[goal, part] > parts.terms[goal, best]):
            best = part
    return best


@inner
def _bar(parts: DomainParts, condition: int, count: int, scratch: Scratch) -> None:
    feature = parts.feature[condition]
    for part in range(parts.start[2 * feature], parts.start[2 * feature + 2]):
        scratch.bars[part] += count * parts.meets[condition, part]
