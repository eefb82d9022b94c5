"""Bounds on linear functions of the sums, over the points of a box that are within a budget.

Each feature adds to such a function by itself, so its maximum over a box is the sum of the features' maxima. A budget
ties them together. For one function that is a multiple-choice knapsack, whose Lagrangian bound is

    max f ≤ μ · most + κ · most_changes + Σ_j max [f_j(x_j) − μ · price_j(x_j) − κ · changed_j(x_j)],    μ, κ ≥ 0.

For many functions at once, Hölder's inequality gives a looser bound that needs no multipliers.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from formalxai.runtime.arrays import FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.records import record
from formalxai.splitting.boxes import Boxes, Spot, beside, copy, new_spot
from formalxai.splitting.pieces import Pieces, SumTables

_MOST_PRICES = 24  # values of μ that are tried
_LEAST_CLIP = 0.02  # of a range


@partial(compiled, fastmath=True)
def dot(one: Floats, other: Floats) -> float:
    """Over the length of the first, in whatever order is quickest."""
    total = 0.0
    for i in range(len(one)):
        total += one[i] * other[i]
    return total


@partial(compiled, fastmath=True)
def total_of(numbers: Floats) -> float:
    total = 0.0
    for i in range(len(numbers)):
        total += numbers[i]
    return total


@record
class Relaxation(NamedTuple):
    """For the box in hand. Its *corners* are the ends of the pieces, but for each feature's cheapest."""

    cheapest: Spot
    first_corner: Ints  # by mover, with one more for the end
    corner_piece: Ints
    corner_number: Floats
    extra: FloatMatrix  # by corner, how much longer it is than the cheapest, and whether it is one more change
    spare: Floats  # what the cheapest point leaves of the budget's cost, and of its changes
    # One linear function, and its Lagrangian bound.
    slopes: Floats  # by feature
    levels: Floats  # by piece
    prices: Floats  # μ and κ
    peaks: Floats  # by feature, its maximum in the bound
    gains: Floats  # and what it gains by changing
    within: (
        Spot  # two points that attain the bound. A `share` of the way from this one to the next, the budget is spent
    )
    beyond: Spot
    share: Floats
    trial: Spot
    rows: FloatMatrix  # scratch space for `add_rises`


def new_relaxation(pieces: Pieces, n_functions: int) -> Relaxation:
    width, n_corners = len(pieces.size), most_corners(pieces)
    slopes, peaks, gains = np.zeros((3, width))
    return Relaxation(
        cheapest=new_spot(width),
        first_corner=np.zeros(width + 1, np.int64),
        corner_piece=np.zeros(n_corners, np.int64),
        corner_number=np.zeros(n_corners),
        extra=np.zeros((2, n_corners)),
        spare=np.zeros(2),
        slopes=slopes,
        levels=np.zeros(len(pieces.row)),
        prices=np.zeros(2),
        peaks=peaks,
        gains=gains,
        within=new_spot(width),
        beyond=new_spot(width),
        share=np.zeros(1),
        trial=new_spot(width),
        rows=np.empty((5, n_functions)),
    )


def most_corners(pieces: Pieces) -> int:
    return len(pieces.row) + int((pieces.low < pieces.high).sum())


@inline
def has_budget(pieces: Pieces) -> bool:
    return bool(pieces.most < np.inf or pieces.most_changes < len(pieces.size))


@inline
def _length(sums: SumTables, pieces: Pieces, feature: int, piece: int, number: float) -> float:
    return float(pieces.flat[piece] + pieces.per_unit[piece] * abs(number - sums.home_number[feature]))


@inline
def _price(sums: SumTables, pieces: Pieces, feature: int, piece: int, number: float) -> float:
    length = _length(sums, pieces, feature, piece, number)
    return length * length if pieces.power == 2 else length


@inner
def _spent(sums: SumTables, pieces: Pieces, boxes: Boxes, spot: Spot) -> tuple[float, int]:
    """A point's total, and its changes."""
    total, changes = 0.0, 0
    for j in boxes.movers[: boxes.n_movers[0]]:
        total += _price(sums, pieces, j, spot.piece[j], spot.number[j])
        changes += pieces.is_change[spot.piece[j]]
    return total, changes


@inner
def is_affordable(sums: SumTables, pieces: Pieces, boxes: Boxes, spot: Spot) -> bool:
    total, changes = _spent(sums, pieces, boxes, spot)
    return bool(total <= pieces.most and changes <= pieces.most_changes)


@inline
def copy_spot(source: Spot, target: Spot) -> None:
    copy(source.piece, target.piece)
    copy(source.number, target.number)


# Many functions at once


@inner
def find_corners(sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation) -> int:
    """Return their number."""
    cheapest, count = relaxed.cheapest, 0
    for m, j in enumerate(boxes.movers[: boxes.n_movers[0]]):
        least, first = np.inf, count
        for k in range(boxes.first[j], boxes.stop[j]):
            n_ends = np.int64(boxes.low[k] <= boxes.high[k]) + np.int64(boxes.low[k] < boxes.high[k])
            for end in range(n_ends):
                number = boxes.high[k] if end else boxes.low[k]
                length = _length(sums, pieces, j, k, number)
                relaxed.corner_piece[count], relaxed.corner_number[count] = k, number
                relaxed.extra[0, count], relaxed.extra[1, count] = length, pieces.is_change[k]
                if length < least or (length == least and pieces.is_change[k] < relaxed.extra[1, first]):
                    least, first = length, count
                count += 1
        cheapest.piece[j], cheapest.number[j] = relaxed.corner_piece[first], relaxed.corner_number[first]
        count -= 1
        relaxed.corner_piece[first], relaxed.corner_number[first] = (
            relaxed.corner_piece[count],
            relaxed.corner_number[count],
        )
        relaxed.extra[0, first], relaxed.extra[1, first] = relaxed.extra[0, count], relaxed.extra[1, count]
        for corner in range(relaxed.first_corner[m], count):
            relaxed.extra[0, corner] -= least
            relaxed.extra[1, corner] -= pieces.is_change[cheapest.piece[j]]
        relaxed.first_corner[m + 1] = count
    total, changes = _spent(sums, pieces, boxes, cheapest)
    relaxed.spare[0] = max(pieces.most - total, 0.0)
    relaxed.spare[1] = max(pieces.most_changes - changes, 0) if pieces.most_changes < len(pieces.size) else np.inf
    return count


@inner
def add_rises(
    pieces: Pieces,
    boxes: Boxes,
    relaxed: Relaxation,
    columns: FloatMatrix,
    first: int,
    sign: float,
    shifts: Floats,
    totals: Floats,
) -> None:
    """Add to each total the most by which a function can rise from the cheapest point.

    Function i rises by g = sign · columns[corner, first + i] − shifts[corner] at each corner. Let r_j be the highest g
    for each unit of extra length in feature j. Moves of the lengths d_j then gain at most Σ r_j d_j, and cost at least
    Σ d_j^p. By Hölder's inequality the gain is at most spare · max r_j for p = 1, and √(spare · Σ r_j²) for p = 2.
    Corners of no extra length are free, and count in full.
    """
    count = len(totals)
    rise, free, rate, rates, least = relaxed.rows[0], relaxed.rows[1], relaxed.rows[2], relaxed.rows[3], relaxed.rows[4]
    for limit in range(-1, 2):  # none, the cost, and the changes
        if limit >= 0 and relaxed.spare[limit] == np.inf:
            continue
        is_squared = limit == 0 and pieces.power == 2
        rise[:count] = 0.0
        if limit >= 0:
            rates[:count] = 0.0
        for m in range(boxes.n_movers[0]):
            start, stop = relaxed.first_corner[m], relaxed.first_corner[m + 1]
            if limit < 0 and stop == start + 1:
                column, shift = columns[start, first:], shifts[start]
                for i in range(count):
                    rise[i] += max(sign * column[i] - shift, 0.0)
                continue
            free[:count] = 0.0
            rate[:count] = 0.0
            for corner in range(start, stop):
                column, shift, extra = columns[corner, first:], shifts[corner], relaxed.extra[max(limit, 0), corner]
                most, factor = (rate, 1 / extra) if limit >= 0 and extra > 0 else (free, 1.0)
                for i in range(count):
                    most[i] = max(most[i], (sign * column[i] - shift) * factor)
            for i in range(count):
                rise[i] += free[i]
                rates[i] = rates[i] + rate[i] * rate[i] if is_squared else max(rates[i], rate[i])
        if limit < 0:
            copy(rise[:count], least)
            continue
        for i in range(count):
            paid = relaxed.spare[limit] * rates[i]
            least[i] = min(least[i], rise[i] + (np.sqrt(paid) if is_squared else paid))
    for i in range(count):
        totals[i] += least[i]


# One function, which is given by its `slopes` and `levels`


@inner
def _peak(
    sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation, feature: int, piece: int, price: float
) -> tuple[float, float]:
    """The most of the function, less `price` times the price, on one piece, and the number that attains it."""
    low, high, slope, home = boxes.low[piece], boxes.high[piece], relaxed.slopes[feature], sums.home_number[feature]
    rate = price * pieces.per_unit[piece]
    if pieces.power == 2 and rate > 0:
        number = min(max(home + slope / (2 * rate * pieces.per_unit[piece]), low), high)
    else:
        number = high if slope > (rate if low >= home else -rate) else low
    return relaxed.levels[piece] + slope * number - price * _price(sums, pieces, feature, piece, number), number


@inner
def _bound_at(
    sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation, price: float, of_change: float, spot: Spot
) -> float:
    """The Lagrangian bound under μ = `price` and κ = `of_change`, with the point that attains it."""
    bound = (price * pieces.most if price else 0.0) + of_change * pieces.most_changes
    for j in boxes.movers[: boxes.n_movers[0]]:
        best, staying = -np.inf, -np.inf
        for k in range(boxes.first[j], boxes.stop[j]):
            if boxes.low[k] <= boxes.high[k]:
                value, number = _peak(sums, pieces, boxes, relaxed, j, k, price)
                value, staying = (value - of_change, staying) if pieces.is_change[k] else (value, value)
                if value > best or (value == best and not pieces.is_change[k]):
                    best, spot.piece[j], spot.number[j] = value, k, number
        relaxed.peaks[j], relaxed.gains[j] = best, best - staying
        bound += best
    relaxed.prices[0], relaxed.prices[1] = price, of_change
    return bound


@inner
def _bound_under(sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation, price: float, spot: Spot) -> float:
    """The same with the best κ: the highest gain of a change for which the cap leaves no room."""
    bound = _bound_at(sums, pieces, boxes, relaxed, price, 0.0, spot)
    if pieces.most_changes >= boxes.n_movers[0]:
        return bound
    gain, movers = 0.0, boxes.movers[: boxes.n_movers[0]]
    for _ in range(pieces.most_changes + 1):
        best = movers[0]
        for j in movers:
            best = j if relaxed.gains[j] > relaxed.gains[best] else best
        gain, relaxed.gains[best] = relaxed.gains[best], -1.0
    return _bound_at(sums, pieces, boxes, relaxed, price, gain * (1 + 1e-12), spot) if gain > 0 else bound


@inner
def lagrangian_bound(sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation) -> float:
    """The least bound. As a function of μ it is convex, so two tangents close in on its minimum (Kelley's method)."""
    within, beyond, trial, relaxed.share[0] = relaxed.within, relaxed.beyond, relaxed.trial, 0.0
    best = over = _bound_under(sums, pieces, boxes, relaxed, 0.0, within)
    excess = _spent(sums, pieces, boxes, within)[0] - pieces.most
    if excess <= 0:
        return best
    copy_spot(within, beyond)
    copy_spot(relaxed.cheapest, within)
    under, left, best_price = 0.0, relaxed.spare[0], 0.0  # the tangents are over − μ · excess and under + μ · left
    for j in boxes.movers[: boxes.n_movers[0]]:
        under += relaxed.levels[within.piece[j]] + relaxed.slopes[j] * within.number[j]
    near_enough = 1e-9 * (over - under)
    for _ in range(_MOST_PRICES):
        price = max((over - under) / (excess + left), 0.0)
        bound = _bound_under(sums, pieces, boxes, relaxed, price, trial)
        best, best_price = (bound, price) if bound < best else (best, best_price)
        if best <= under + price * left + near_enough:
            break
        surplus = pieces.most - _spent(sums, pieces, boxes, trial)[0]
        if surplus >= 0:
            under, left = bound - price * surplus, surplus
            copy_spot(trial, within)
        else:
            over, excess = bound - price * surplus, -surplus
            copy_spot(trial, beyond)
    relaxed.share[0] = left / (left + excess)
    boxes.work[0] += boxes.n_movers[0] / 4
    return best if best_price == relaxed.prices[0] else _bound_under(sums, pieces, boxes, relaxed, best_price, trial)


@inner
def round_off(sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation) -> None:
    """Make the candidate a point within the budget near where the bound is attained. Each feature scores what the
    function loses by that."""
    within, beyond, spot, share = relaxed.within, relaxed.beyond, boxes.candidate, relaxed.share[0]
    for may_mix in (True, False):
        for j in boxes.movers[: boxes.n_movers[0]]:
            piece, near, boxes.scores[j] = within.piece[j], within.number[j], 0.0
            other, far = (beyond.piece[j], beyond.number[j]) if share else (piece, near)
            mixed = near + share * (far - near)
            number = beside(pieces, j, mixed if may_mix else near, -1 if mixed > sums.home_number[j] else 1)
            if may_mix and pieces.per_unit[other] and boxes.low[other] <= number <= boxes.high[other]:
                spot.piece[j], spot.number[j] = other, number
            else:
                spot.piece[j], spot.number[j] = piece, min(max(number, boxes.low[piece]), boxes.high[piece])
            level = relaxed.levels[piece] + share * (relaxed.levels[other] - relaxed.levels[piece])
            boxes.scores[j] = abs(level - relaxed.levels[spot.piece[j]] + relaxed.slopes[j] * (mixed - spot.number[j]))
        if not has_budget(pieces) or is_affordable(sums, pieces, boxes, spot):
            return
    for j in boxes.movers[: boxes.n_movers[0]]:
        spot.piece[j], spot.number[j] = relaxed.cheapest.piece[j], relaxed.cheapest.number[j]


@inner
def clip(sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation, room: float) -> float:
    """Cut off the values at which the last bound would be more than `room` lower, as in reduced-cost fixing.

    Return the greatest share that a piece has lost. A feature keeps the value of its peak, or one beside that.
    """
    price, of_change, lost = relaxed.prices[0], relaxed.prices[1], 0.0
    for j in boxes.movers[: boxes.n_movers[0]]:
        for k in range(boxes.first[j], boxes.stop[j]):
            low, high, toll = boxes.low[k], boxes.high[k], of_change * pieces.is_change[k]
            if low > high:
                continue
            peak, summit = _peak(sums, pieces, boxes, relaxed, j, k, price)
            if peak - toll < relaxed.peaks[j] - room:
                boxes.low[k], boxes.high[k], lost = 1.0, 0.0, 1.0
                continue
            for end in (low, high):
                distance = _way_up(sums, pieces, relaxed, j, k, end, summit, relaxed.peaks[j] - room + toll)
                if distance > _LEAST_CLIP * (high - low):
                    lost = max(lost, distance / (high - low))
                    if end == low:
                        boxes.low[k] = min(beside(pieces, j, low + distance, 1), high)
                    else:
                        boxes.high[k] = max(beside(pieces, j, high - distance, -1), boxes.low[k])
    return lost


@inner
def _way_up(
    sums: SumTables,
    pieces: Pieces,
    relaxed: Relaxation,
    feature: int,
    piece: int,
    end: float,
    summit: float,
    needed: float,
) -> float:
    """How far from the end of a piece toward its summit the function stays below what is needed, or a little less."""
    price, slope, home = relaxed.prices[0], relaxed.slopes[feature], sums.home_number[feature]
    deficit = needed - (relaxed.levels[piece] + slope * end - price * _price(sums, pieces, feature, piece, end))
    if deficit <= 0 or end == summit:
        return 0.0
    # At a distance d from the end, it has gained rate · d − curvature · d².
    curvature, pull = 0.0, price * pieces.per_unit[piece] * np.sign(end + summit - 2 * home)
    if pieces.power == 2:
        curvature = price * pieces.per_unit[piece] ** 2
        pull = 2 * curvature * (end - home)
    rate = abs(slope - pull)
    distance = 2 * deficit / (rate + np.sqrt(max(rate * rate - 4 * curvature * deficit, 0.0)))
    return float(min(distance * (1 - 1e-6), abs(summit - end)))


@inner
def clip_to_budget(sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation) -> int:
    """Cut off what the cost rules out, or else what the cap on the changes does. Return 1 if there was some, and -1 if
    it is all of the box."""
    relaxed.slopes[:] = 0.0
    relaxed.levels[:] = 0.0
    for of_change in (0.0, 1.0):
        if (pieces.most_changes < len(pieces.size)) if of_change else (pieces.most < np.inf):
            room = _bound_at(sums, pieces, boxes, relaxed, 1 - of_change, of_change, relaxed.trial)
            if room < 0:
                return -1
            if clip(sums, pieces, boxes, relaxed, room):
                return 1
    return 0
