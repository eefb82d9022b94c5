"""The bound for linear models: a linear relaxation, solved by Dantzig–Wolfe column generation.

The *master problem* seeks the cheapest convex combination of points that meets the goals on average. The simplex method
solves it, and each point is made when it is needed. Under any multipliers y ≥ 0 of the goals, the best point takes the
best value of each feature on its own, and gives the Lagrangian bound

    least price ≥ Σ_j min_v (price_j(v) − y · terms_j(v)) + y · needs.

That holds for any y, so the bound is true however the simplex steps round.
"""

from typing import NamedTuple

import numpy as np

from formalxai.data.steps import multiple_beside
from formalxai.runtime.arrays import Array, Flags, FloatMatrix, Floats, IntMatrix, Ints
from formalxai.runtime.compiling import compiled, inner
from formalxai.runtime.records import record

IN_RANGE = -1  # in place of a pick
_SHORTFALL, _SURPLUS, _POINT = range(3)  # the kinds of the simplex method's variables
_MOST_PIVOTS = 5_000
_CONVERGED = 1e-11


@record
class Terms(NamedTuple):
    """A feature takes a number from its range, or a *pick*: a category, a missing value, or the instance's own value.

    A range is in *pieces*, on each of which the terms are linear; only a binned number has several.
    The *rows* are the route's goals and, last, the cap on the changes, to which every change adds -1.
    """

    origin: Floats  # by feature; 0 where the instance has no number
    per_unit: Floats
    flat: Floats  # the price of any number from the range, besides that of its distance
    size: Floats  # with `scale`, `bits` and `start`, the steps of the range, as in `Steps`
    scale: Floats
    bits: Ints
    start: Floats
    power: int
    slope: FloatMatrix  # (features, rows)
    piece_start: Ints  # by feature, with one more for the end
    piece_low: Floats
    piece_high: Floats
    piece_terms: FloatMatrix  # (pieces, rows): what a number in it adds, besides the slope's part
    pick_start: Ints
    pick_value: Floats
    pick_price: Floats
    pick_terms: FloatMatrix  # (picks, rows)
    own_pick: Ints  # by feature, the pick of the instance's number if that is on the steps, or IN_RANGE


@record
class Part(NamedTuple):
    """A part of the request's space."""

    low: Floats
    high: Floats
    is_open: Flags  # by pick


@record
class LpSolution(NamedTuple):
    """Its points have `values`, which are `picks` or lie IN_RANGE."""

    bound: float
    shares: Floats
    values: FloatMatrix  # (points, features)
    picks: IntMatrix
    duals: Floats  # the multipliers of the rows, which give the bound if that is above `enough`


@record
class _Simplex(NamedTuple):
    """The state of the revised simplex method. Its last row says that the points' shares add up to 1."""

    inverse: FloatMatrix  # of the basis
    kinds: Ints  # of the basic variables
    prices: Floats
    column: Floats  # that enters
    rates: Floats


def solve_relaxation(terms: Terms, part: Part, needs: Array, enough: float) -> LpSolution:
    """The bound is infinite if no combination meets the `needs`. The work stops once the bound is above `enough`."""
    size, shape = len(needs) + 1, (len(needs) + 2, len(terms.origin))  # the last point is a spare
    solution = LpSolution(np.nan, np.zeros(size + 1), np.zeros(shape), np.zeros(shape, np.int64), np.zeros(size))
    simplex = _Simplex(np.zeros((size, size)), np.full(size, _SURPLUS), *np.zeros((3, size)))
    return solution._replace(bound=_generate_columns(terms, part, needs, enough, simplex, solution))


@compiled
def _generate_columns(
    terms: Terms, part: Part, needs: Floats, enough: float, simplex: _Simplex, solution: LpSolution
) -> float:
    """A first phase drives out a shortfall that is common to all rows, and a second lowers the price."""
    inverse, kinds, prices, rows = simplex.inverse, simplex.kinds, simplex.prices, len(needs)
    column, rates, values, picks, duals = simplex.column, simplex.rates, solution.values, solution.picks, solution.duals
    bound = prices[rows] = _best_point(terms, part, needs, duals, 1.0, values[rows], picks[rows], column)
    kinds[rows], worst = _POINT, 0
    for row in range(rows + 1):
        inverse[row, row], inverse[row, rows] = -1.0, column[row]
        if row < rows and column[row] < column[worst]:
            worst = row
    is_short = column[worst] < 0 and bound <= enough and bound < np.inf
    if is_short:
        for row in range(rows + 1):
            rates[row] = -1.0 if row < rows else 0.0
        _pivot(inverse, rates, worst)
        kinds[worst] = _SHORTFALL

    for _ in range(_MOST_PIVOTS if is_short else 0):
        lowest = 0
        for row in range(rows + 1):
            duals[row] = column[row] = 0.0
            for k in range(rows + 1):
                duals[row] += inverse[k, row] * (1.0 * (kinds[k] == _SHORTFALL) if is_short else prices[k])
            if row < rows and duals[row] < duals[lowest]:
                lowest = row
        kind, price = _SURPLUS, 0.0
        if duals[lowest] < -1e-13:
            column[lowest] = -1.0
        else:
            kind = _POINT
            price = _best_point(terms, part, needs, duals, 0.0 if is_short else 1.0, values[-1], picks[-1], column)
            least = 0.0 if is_short else price
            for row in range(rows):
                least -= max(duals[row], 0.0) * column[row]
            if is_short and least > 0:
                bound = np.inf
            elif not is_short:
                bound = max(bound, least)
            if bound > enough or duals[rows] - (least if is_short else bound) <= _CONVERGED * abs(duals[rows]):
                break
        leaving = _leaving(inverse, column, rates)
        if leaving < 0:
            break
        _pivot(inverse, rates, leaving)
        is_short &= kinds[leaving] != _SHORTFALL
        kinds[leaving], prices[leaving] = kind, price
        for j in range(len(terms.origin)):
            values[leaving, j], picks[leaving, j] = values[-1, j], picks[-1, j]

    for k in range(rows + 1):
        solution.shares[k] = max(inverse[k, rows], 0.0) if kinds[k] == _POINT else 0.0
    return bound


@inner
def _best_point(
    terms: Terms, part: Part, needs: Array, duals: Array, care: float, values: Array, picks: Array, column: Array
) -> float:
    """The point with the least price times `care`, less what the duals pay for its rows. Return its price, and leave
    in `column` by how much it exceeds each need, and then a 1."""
    rows, total = len(needs), 0.0
    for row in range(rows):
        column[row] = -needs[row]
    column[rows] = 1.0
    for j in range(len(values)):
        least, price = np.inf, np.inf
        for pick in range(terms.pick_start[j], terms.pick_start[j + 1]):
            if part.is_open[pick]:
                net = care * terms.pick_price[pick]
                for row in range(rows):
                    net -= max(duals[row], 0.0) * terms.pick_terms[pick, row]
                if net < least:
                    least, price, values[j], picks[j] = net, terms.pick_price[pick], terms.pick_value[pick], pick
        best_piece = IN_RANGE
        for piece in range(terms.piece_start[j], terms.piece_start[j + 1]):
            low, high = max(part.low[j], terms.piece_low[piece]), min(part.high[j], terms.piece_high[piece])
            if low <= high:
                pull = paid = 0.0
                for row in range(rows):
                    pull += max(duals[row], 0.0) * terms.slope[j, row]
                    paid += max(duals[row], 0.0) * terms.piece_terms[piece, row]
                number = _best_number(terms, j, low, high, pull, care)
                its_price = terms.flat[j] + (terms.per_unit[j] * abs(number - terms.origin[j])) ** terms.power
                net = care * its_price - pull * number - paid
                if net < least:
                    least, price, values[j], picks[j], best_piece = net, its_price, number, IN_RANGE, piece
        total += price
        for row in range(rows if price < np.inf else 0):
            if picks[j] == IN_RANGE:
                column[row] += terms.slope[j, row] * values[j] + terms.piece_terms[best_piece, row]
            else:
                column[row] += terms.pick_terms[picks[j], row]
    return total


@inner
def _best_number(terms: Terms, j: int, low: float, high: float, pull: float, care: float) -> float:
    """The number of a range with the least price times `care`, less `pull` for each unit."""
    resistance, number = care * terms.per_unit[j] ** terms.power, terms.origin[j]
    if terms.power == 2 and resistance > 0:
        number += pull / (2 * resistance)
    elif abs(pull) > resistance:
        number = high if pull > 0 else low
    if low < number < high:
        number = multiple_beside(number, 0, terms.size[j], terms.scale[j], terms.bits[j], terms.start[j])
    return float(min(max(number, low), high))


@inner
def _leaving(inverse: Array, column: Array, rates: Array) -> int:
    """The variable that reaches 0 first as a column enters. `rates` is left with how fast each falls."""
    last, leaving, least = len(column) - 1, -1, np.inf
    for k in range(last + 1):
        rates[k] = size = 0.0
        for row in range(last + 1):
            rates[k] += inverse[k, row] * column[row]
            size += abs(inverse[k, row] * column[row])
        if rates[k] > 1e-11 * size and max(inverse[k, last], 0.0) / rates[k] < least:
            leaving, least = k, max(inverse[k, last], 0.0) / rates[k]
    return leaving


@inner
def _pivot(inverse: Array, rates: Array, leaving: int) -> None:
    for row in range(len(rates)):
        inverse[leaving, row] /= rates[leaving]
        for k in range(len(rates)):
            if k != leaving:
                inverse[k, row] -= rates[k] * inverse[leaving, row]


@record
class FractionalPoint(NamedTuple):
    """The mean of an LP solution. It is a point of the space, and no dearer than that solution, unless a `branching`
    feature mixes its entry in `picks` with others, or is IN_RANGE and mixes numbers that it cannot lie between."""

    point: Floats
    picks: Ints
    branching: int
    cuts: Floats  # for such a feature, a number that parts the lower ones from the higher


def fractional_point(terms: Terms, solution: LpSolution, max_changes: int) -> FractionalPoint:
    features = len(terms.origin)
    mean = FractionalPoint(np.empty(features), np.full(features, IN_RANGE), -1, np.empty(features))
    branching = _average(terms, solution, max_changes, mean, np.full(features, -1.0), np.zeros(features, bool))
    return mean._replace(branching=branching)


@compiled
def _average(
    terms: Terms, solution: LpSolution, max_changes: int, found: FractionalPoint, priority: Floats, stays_in_part: Flags
) -> int:
    """Return the branching variable: of several fractional features, the one that involves the highest price."""
    features, shares, changes = len(terms.origin), solution.shares, 0
    point, picks, cuts = found.point, found.picks, found.cuts
    for j in range(features):
        heaviest, is_pure, is_numeric, low, high, mean = -1, True, True, np.inf, -np.inf, 0.0
        for k in range(len(shares)):
            if shares[k] > 0 and solution.picks[k, j] >= 0 and (heaviest < 0 or shares[k] > shares[heaviest]):
                heaviest = k
        pick = IN_RANGE if heaviest < 0 else solution.picks[heaviest, j]
        for k in range(len(shares)):
            if shares[k] > 0:
                value = solution.values[k, j]
                is_pure &= solution.picks[k, j] == pick
                is_numeric &= solution.picks[k, j] == IN_RANGE or solution.picks[k, j] == terms.own_pick[j]
                low, high, mean = min(low, value), max(high, value), mean + shares[k] * (value - terms.origin[j])
        changes += not is_pure or pick == IN_RANGE or terms.pick_terms[pick, -1] != 0
        if pick >= 0 and (is_pure or not is_numeric or terms.flat[j] > 0):
            point[j], picks[j] = terms.pick_value[pick], pick
            priority[j] = -1.0 if is_pure else 1.0 + terms.flat[j] + terms.pick_price[pick]
            continue
        point[j], stays_in_part[j] = min(max(terms.origin[j] + mean, low), high), pick >= 0
        if terms.size[j] > 0 and low < high:
            step = terms.size[j] / terms.scale[j]
            nearest = multiple_beside(point[j], 0, terms.size[j], terms.scale[j], terms.bits[j], terms.start[j])
            if abs(point[j] - nearest) > 1e-9 * step:
                priority[j], cuts[j] = terms.per_unit[j] * step, point[j]
            else:
                point[j] = nearest
        for end in terms.piece_high[terms.piece_start[j] : terms.piece_start[j + 1]]:
            if low <= end < high:
                priority[j], cuts[j] = 1.0 + terms.per_unit[j] * (high - low), end
    branching = 0
    for j in range(features):
        if changes > max_changes and stays_in_part[j]:
            picks[j], priority[j] = terms.own_pick[j], 1.0 + terms.per_unit[j] * abs(point[j] - terms.origin[j])
        if priority[j] > priority[branching]:
            branching = j
    return branching if priority[branching] >= 0 else -1
