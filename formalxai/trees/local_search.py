"""Counterexamples by local search, as coordinate ascent: move one free feature at a time to its best cell.

It proves nothing, but what it finds is real, and it finds nearly all that there is at a fraction of a search's cost.

For each leaf we count the features that bar the point from it. The point reaches the leaves whose count is 0, and by
moving one feature it can reach only those that nothing else bars. The counts are kept in binary, a word for each
digit of 64 leaves, so that a move updates 64 of them at once.

With every other feature in one cell, the gap is a step function of the one that moves. It steps where a leaf is left
and another is entered, so one pass over that feature's *steps* gives the gap in all of its cells.
"""

from typing import NamedTuple

import numpy as np

from formalxai.runtime.arrays import (
    Array,
    Flags,
    Floats,
    Int32Matrix,
    Int32s,
    IntMatrix,
    Ints,
    Uint32s,
    WordMatrix,
    Words,
)
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.instructions import ONE, ZERO, signed, trailing_zeros
from formalxai.runtime.records import record
from formalxai.trees.leaf_masks import FROM, UP_TO, LeafMasks, copy_mask, keep_side

_SEVERAL, _ONES = 0, 1  # in a word's counts: the leaves whose count is 2 or more, and then its digits from the lowest
SLICE = 20_000  # microseconds between looks at the deadline
SELDOM = 0.01  # a share of the draws that may be left to the proofs, for each goal
_MOST_SWEEPS = 4
_RESTARTS = (0, 1, 4, 12)
_FEWEST_VOTES = 4  # for a feature's usual cell
HOPEFUL = 0.65  # the share of the way from the instance to the goal after which a point is worth more work


@record
class StepFunctions(NamedTuple):
    """For each feature, in the order of its cells, the leaves of one word that are left and entered at a cell."""

    start: Uint32s  # by feature, with one more for the end
    cell: Int32s
    word: Uint32s
    left: Words
    entered: Words
    words_start: Uint32s  # by feature, with one more for the end
    words: Uint32s  # those that hold a leaf below a test of the feature
    worth: Floats  # by word, the gap of each slot, and then a 0, which is where an empty word points
    first_cell: Ints  # by feature, with one more for the end
    n_digits: int  # of the most features that are on one path
    masks: LeafMasks


@record
class Point(NamedTuple):
    cells: Ints  # by feature
    barred: WordMatrix  # (features, words): the leaves that the feature's cell bars
    counts: WordMatrix  # (words, _SEVERAL and digits)
    scratch: Words  # a mask


def steps_of(masks: LeafMasks, first_cell: Array) -> StepFunctions:
    n_words, n_features = masks.rows.shape[1], len(masks.special)
    slot = np.arange(64 * n_words).repeat(np.diff(masks.needs_at))
    feature, low, high = (masks.needs[name].astype(np.int64) for name in ("feature", "first", "last"))
    # A leaf is entered at its first cell, and left after its last. A step that changes nothing opens each feature.
    enters, leaves = (first_cell[feature] < low) & (low <= high), (low <= high) & (high < masks.special[feature] - 1)
    entries, exits = (low * n_words + slot // 64)[enters], ((high + 1) * n_words + slot // 64)[leaves]
    keys = np.unique(np.concatenate([first_cell[:-1] * n_words, entries, exits]))
    entered, left = np.zeros((2, len(keys)), np.uint64)
    bits = ONE << (slot % 64).astype(np.uint64)
    np.bitwise_or.at(entered, keys.searchsorted(entries), bits[enters])
    np.bitwise_or.at(left, keys.searchsorted(exits), bits[leaves])
    touches = np.zeros((n_features, n_words), bool)
    touches[feature, slot // 64] = True
    return StepFunctions(
        start=keys.searchsorted(first_cell * n_words).astype(np.uint32),
        cell=(keys // n_words).astype(np.int32),
        word=(keys % n_words).astype(np.uint32),
        left=left,
        entered=entered,
        words_start=np.append(0, touches.sum(axis=1).cumsum()).astype(np.uint32),
        words=touches.nonzero()[1].astype(np.uint32),
        worth=np.pad(masks.lower.reshape(n_words, 64), ((0, 0), (0, 1))).ravel(),
        first_cell=first_cell,
        n_digits=max(1, int(np.diff(masks.needs_at).max()).bit_length()),
        masks=masks,
    )


@inner
def _find_landings(steps: StepFunctions, allowed: Array, home: Array, landing: Array) -> None:
    """By step, the allowed cell nearest to home that has the gap after it."""
    for feature in range(len(home)):
        for step in range(steps.start[feature], steps.start[feature + 1]):
            is_last = step + 1 == steps.start[feature + 1]
            for cell in range(steps.cell[step], steps.masks.special[feature] if is_last else steps.cell[step + 1]):
                if allowed[cell] and (landing[step] < 0 or cell <= home[feature]):
                    landing[step] = cell


def _nowhere(steps: StepFunctions) -> Point:
    """A point that has no cells yet, and so bars no leaf."""
    n_features, n_words = len(steps.masks.special), steps.masks.rows.shape[1]
    barred, counts = np.zeros((n_features, n_words), np.uint64), np.zeros((n_words, _ONES + steps.n_digits), np.uint64)
    return Point(np.full(n_features, -1), barred, counts, np.empty(n_words, np.uint64))


@inner
def copy_point(source: Point, target: Point, features: Array) -> None:
    """Where the two differ in these features at most."""
    for feature in features:
        if target.cells[feature] != source.cells[feature]:
            target.cells[feature] = source.cells[feature]
            copy_mask(source.barred[feature], target.barred[feature])
    for k in range(target.counts.size):
        target.counts.flat[k] = source.counts.flat[k]


@inner
def move(steps: StepFunctions, point: Point, feature: int, cell: int) -> float:
    """Put a feature in a cell, and return what the gap gains."""
    gain = 0.0
    if cell != point.cells[feature]:
        point.cells[feature] = cell
        reach = point.scratch
        _find_reach(steps.masks, feature, cell, reach)
        for k in range(steps.words_start[feature], steps.words_start[feature + 1]):
            word = steps.words[np.uint64(k)]
            within_reach = _within_reach(point, feature, word) & steps.masks.rows[0, word]
            gain += _worth(steps, word, within_reach & reach[word])
            gain -= _worth(steps, word, within_reach & ~point.barred[feature, word])
            _bar(point, feature, word, ~reach[word])
    return gain


@inner
def best_cell(steps: StepFunctions, landing: Array, allowed: Array, point: Point, feature: int) -> int:
    """The allowed cell of a feature in which the gap is greatest, with all other features where they are."""
    best, best_gap, gap = -1, -np.inf, 0.0
    for k in range(steps.start[feature], steps.start[feature + 1]):
        step = np.uint64(k)
        word = steps.word[step]
        leaves = _within_reach(point, feature, word)
        gap += _worth(steps, word, leaves & steps.entered[step]) - _worth(steps, word, leaves & steps.left[step])
        here = gap + 1e-12 * (landing[step] == point.cells[feature])  # a tie is no reason to move
        here = here if landing[step] >= 0 else -np.inf
        best = signed(landing[step]) if here > best_gap else best
        best_gap = max(here, best_gap)

    # Categories and missing values have no order to step through, so each is tried.
    best_gap = -np.inf
    for cell in range(steps.masks.special[feature], steps.first_cell[feature + 1]):
        if allowed[cell]:
            if best >= 0 and best_gap == -np.inf:
                best_gap = _gap_in(steps, point, feature, best)
            gap = _gap_in(steps, point, feature, cell)
            if gap > best_gap:
                best, best_gap = cell, gap
    return best


@inner
def gap_at(steps: StepFunctions, point: Point) -> float:
    """Added up afresh, where a sum of gains would have gathered roundings."""
    gap = 0.0
    for k in range(len(point.counts)):
        word = np.uint32(k)
        gap += _worth(
            steps, word, steps.masks.rows[0, word] & ~(point.counts[word, _ONES] | point.counts[word, _SEVERAL])
        )
    return gap


@inner
def _gap_in(steps: StepFunctions, point: Point, feature: int, cell: int) -> float:
    """The gap with a feature in a cell, less a part that is the same for all of its cells."""
    gap, reach = 0.0, point.scratch
    _find_reach(steps.masks, feature, cell, reach)
    for k in range(steps.words_start[feature], steps.words_start[feature + 1]):
        word = steps.words[np.uint64(k)]
        gap += _worth(steps, word, _within_reach(point, feature, word) & reach[word])
    return gap


@inline
def _find_reach(masks: LeafMasks, feature: int, cell: int, reach: Array) -> None:
    """The leaves that a cell can reach."""
    copy_mask(masks.rows[masks.side[UP_TO, cell]["row"] if cell >= masks.special[feature] else 0], reach)
    if cell < masks.special[feature]:
        keep_side(masks, FROM, cell, reach)
        keep_side(masks, UP_TO, cell, reach)


@inline
def _within_reach(point: Point, feature: int, word: np.uint32) -> np.uint64:
    """The leaves that no other feature bars."""
    leaves: np.uint64 = ~point.counts[word, _SEVERAL] & (
        ~point.counts[word, _ONES] | point.barred[np.uint64(feature), word]
    )
    return leaves


@inline
def _worth(steps: StepFunctions, word: np.uint32, leaf: np.uint64) -> float:
    return float(steps.worth[np.uint64(65 * signed(word) + trailing_zeros(leaf))])


@inline
def _bar(point: Point, feature: int, word: np.uint32, barred: np.uint64) -> None:
    """Count the leaves that a feature newly bars up, and those that it frees down."""
    before = point.barred[np.uint64(feature), word]
    point.barred[np.uint64(feature), word] = barred
    counts, changed, freed, several = point.counts[word], before ^ barred, before & ~barred, ZERO
    carry = changed & (counts[_ONES] ^ freed)
    counts[_ONES] ^= changed
    for digit in range(_ONES + 1, len(counts)):
        counts[digit], carry = counts[digit] ^ carry, carry & (counts[digit] ^ freed)
        several |= counts[digit]
    counts[_SEVERAL] = several


@record
class LocalSearch(NamedTuple):
    """One instance and goal."""

    steps: StepFunctions
    landing: Int32s  # by step
    allowed: Flags  # by cell
    home: Point
    gap_at_home: float
    hopeful: float
    high: float  # the gap from which the prediction certainly changes
    solo: Floats  # by feature, what it gains when it moves alone
    has_rivals: bool  # other goals, which are met in many draws before this one could be
    least_solo: float  # a draw is skipped if the `solo` of its free features add up to less
    usual: Int32s  # by feature, the cell to put it in when it is freed, or -1 for its best at that moment
    restarts: Int32Matrix  # (restarts, features): cells to try when the ascent is stuck
    move_microseconds: float

    def lower(self, orders: Array, n_free: Array, cells: Array, deadline: Deadline) -> None:
        """For each order, lower `n_free` to as few of its first features as are found to change the prediction.

        If `cells` has rows, each counterexample goes there.
        """
        climber, done = Point(*(array.copy() for array in self.home)), 0  # it is back at home after each draw
        while done < len(orders):
            deadline.check()
            most = int(SLICE / self.move_microseconds)
            done, moves = lower_by_local_search(self, climber, orders, n_free, cells, done, most)
            deadline.spend(moves * self.move_microseconds)

    def efforts(self, orders: Array, n_free: Array, deadline: Deadline) -> list["LocalSearch"]:
        """Ever more thorough searches, tuned on some draws with their true pivots.

        Each feature starts in the cell that it usually ends in. Restarts come from the cells of the counterexamples.
        """
        home, start = self.home.cells.astype(np.int32), np.minimum(n_free + 2, orders.shape[1])
        reached, cells = start.copy(), np.tile(home, (len(orders), 1))
        self.lower(orders, reached, cells, deadline)
        was_free = (np.argsort(orders, axis=1) < reached[:, None]) & (reached < start)[:, None]
        usual, restarts, rng = self.usual.copy(), np.tile(home, (_RESTARTS[-1], 1)), np.random.default_rng(0)
        for feature in np.flatnonzero(was_free.sum(axis=0) >= _FEWEST_VOTES).tolist():
            own = cells[was_free[:, feature], feature]
            usual[feature] = np.bincount(own).argmax()
            if len(moved := own[own != home[feature]]):
                restarts[:, feature] = moved[rng.integers(len(moved), size=len(restarts))]
                restarts[0, feature] = np.bincount(moved).argmax()
        promises = np.cumsum(self.solo[orders], axis=1)[np.arange(len(orders)), reached - 1][reached < start]
        least = float(np.quantile(promises, SELDOM)) if len(promises) and self.has_rivals else -np.inf
        return [self._replace(usual=usual, least_solo=least, restarts=restarts[:count]) for count in _RESTARTS]


def local_search_from(steps: StepFunctions, allowed: Array, home: Array, high: float, has_rivals: bool) -> LocalSearch:
    point, climber = _nowhere(steps), _nowhere(steps)
    local = LocalSearch(
        steps=steps,
        landing=np.full(len(steps.cell), -1, np.int32),
        allowed=allowed,
        home=point,
        gap_at_home=np.nan,
        hopeful=np.nan,
        high=float(high),
        solo=np.zeros(len(home)),
        has_rivals=has_rivals,
        least_solo=-np.inf,
        usual=np.full(len(home), -1, np.int32),
        restarts=np.empty((0, len(home)), np.int32),
        move_microseconds=0.12 + len(steps.cell) / len(home) / 200,
    )
    gap = settle_at_home(local, home, climber)
    return local._replace(gap_at_home=gap, hopeful=gap + HOPEFUL * (high - gap))


@compiled
def settle_at_home(local: LocalSearch, home: Int32s, climber: Point) -> float:
    """Put both points in the instance's cells, fill in `landing` and `solo`, and return the gap there."""
    _find_landings(local.steps, local.allowed, home, local.landing)
    for point in (local.home, climber):
        for feature in range(len(home)):
            move(local.steps, point, feature, home[feature])
    for feature in range(len(home)):
        local.solo[feature] = _improve(local, climber, feature)
        move(local.steps, climber, feature, home[feature])
    return gap_at(local.steps, local.home)


@compiled
def lower_by_local_search(
    local: LocalSearch,
    point: Point,
    orders: IntMatrix,
    n_free: Ints,
    cells: Int32Matrix,
    first: int,
    most: int,
) -> tuple[int, int]:
    """From draw `first` on, for about `most` moves. Return the next draw, and the number of moves."""
    moves = 0
    for draw in range(first, len(orders)):
        if moves >= most:
            return draw, moves

        order, promise = orders[draw], 0.0
        for feature in order[: n_free[draw] - 1]:
            promise += local.solo[feature]
        if promise < local.least_solo:
            continue

        # Give each feature a good cell as it is freed, until the goal is met.
        size, gap = 0, local.gap_at_home
        while gap < local.high and size < n_free[draw] - 1:
            if local.usual[order[size]] < 0:
                gap += _improve(local, point, order[size])
            else:
                gap += move(local.steps, point, order[size], local.usual[order[size]])
            size += 1
        moved = order[:size]
        moves += size + 1

        # Then send the last one home, for as long as the others can make up for it.
        while size:
            if local.hopeful <= gap < local.high:
                gap, more = _climb(local, point, order[:size], gap)
                moves += more
            if gap < local.high or gap_at(local.steps, point) < local.high:
                break
            n_free[draw] = size
            if len(cells):
                for feature in range(len(order)):
                    cells[draw, feature] = point.cells[feature]
            size -= 1
            gap += move(local.steps, point, order[size], local.home.cells[order[size]])
        copy_point(local.home, point, moved)
    return len(orders), moves


@inner
def _climb(local: LocalSearch, point: Point, free: Array, gap: float) -> tuple[float, int]:
    """Improve the free features in turn until none gains, from here and then from each restart, until the goal is met.

    Return the gap, and the number of moves.
    """
    moves = 0
    for restart in range(-1, len(local.restarts)):
        if restart >= 0:
            for feature in free:
                gap += move(local.steps, point, feature, local.restarts[restart, feature])
            moves += len(free)
        since_gain = turn = 0
        while gap < local.high and since_gain < len(free) and turn < _MOST_SWEEPS * len(free):
            gain = _improve(local, point, free[turn % len(free)])
            gap += gain
            since_gain = 1 if gain > 0 else since_gain + 1
            turn += 1
        moves += turn
        if gap >= local.high:
            break
    return gap, moves


@inline
def _improve(local: LocalSearch, point: Point, feature: int) -> float:
    """Move a feature to its best cell, and return the gain."""
    cell = best_cell(local.steps, local.landing, local.allowed, point, feature)
    return move(local.steps, point, feature, cell) if cell != point.cells[feature] else 0.0
