"""The cheapest point that meets one goal of a linear model, where every number moves in steps.

That is a multiple-choice knapsack problem. Branch and bound is slow on it where the steps of several features add
nearly the same, since they can stand in for each other in countless ways. Dynamic programming is not: of the partial
points, it keeps only those that no other beats in both price and gain (Nemhauser and Ullmann, Management Science 15,
1969). It also drops any whose reduced cost, under a Lagrange multiplier of the goal, is too high for the best total.
"""

from typing import NamedTuple

import numpy as np

from formalxai.data.decimals import Steps
from formalxai.linear.column_generation import Part, Terms
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline

_MOST_VALUES, _MOST_SUMS = 200_000, 2_000_000  # of one feature, and of one stage
_SHARES_OF_THE_ROOM = 4.0 ** np.arange(-4, 1)
_MULTIPLIERS = 50  # rounds of bisection. The bound is true under any multiplier
_NOISE = 1e-12  # of a reduced cost, as a share of the size of its sums


class _Options(NamedTuple):
    """The values of a feature that no other beats, in rising order of price and of gain."""

    value: Array
    price: Array
    gain: Array  # what it adds to the goal's gap


def cheapest_point(
    terms: Terms, part: Part, row: int, need: float, most: float, deadline: Deadline
) -> tuple[float, Array | None]:
    """A bound on the total at which a row reaches `need`, and the point that attains it, if that is at most `most`.

    Under a multiplier λ, a total is at least λ · need + Σ min(price − λ · gain), plus the point's reduced costs. So a
    point that is within some room of that bound has reduced costs within that room. The room starts small.
    """
    options = [found for j in range(len(terms.origin)) if (found := _options(terms, part, j, row, most)) is not None]
    if len(options) < len(terms.origin):
        return 0.0, None
    multiplier = _multiplier(options, need)
    nets = [option.price - multiplier * option.gain for option in options]
    floor = multiplier * need + sum(net.min() for net in nets)
    noise = _NOISE * (most + sum(np.abs(net).max() for net in nets))
    reduced, bound = [net - net.min() for net in nets], 0.0
    for share in _SHARES_OF_THE_ROOM:
        room = share * max(most - floor, 0)
        if (best := _cheapest_within(options, reduced, need, room + noise, deadline)) is None:
            break
        total, point = best
        if total <= min(floor + room + noise / 2, most):
            return total, point
        bound = min(floor + room, most) if share < 1 else np.nextafter(most, np.inf)
    return bound, None


def _cheapest_within(
    options: list[_Options], reduced: list[Array], need: float, room: float, deadline: Deadline
) -> tuple[float, Array | None] | None:
    """The least total of the points whose reduced costs add up to at most `room`. None if they are too many."""
    kept = [np.flatnonzero(costs <= room) for costs in reduced]
    *order, last = np.argsort([len(indices) for indices in kept], kind="stable").tolist()
    price, gain, used, chosen = np.zeros(1), np.zeros(1), np.zeros(1), np.zeros((1, 0))
    for j in order:
        deadline.check()
        if len(price) * len(kept[j]) > _MOST_SUMS:
            return None
        old, new = np.nonzero(used[:, None] + reduced[j][kept[j]] <= room)
        new = kept[j][new]
        best = _undominated(price[old] + options[j].price[new], gain[old] + options[j].gain[new])
        old, new = old[best], new[best]
        price, gain = price[old] + options[j].price[new], gain[old] + options[j].gain[new]
        used, chosen = used[old] + reduced[j][new], np.column_stack([chosen[old], options[j].value[new]])

    # The feature with the most values takes, for each partial point, the cheapest that completes it.
    places = np.searchsorted(options[last].gain, need - gain)
    totals = price + np.append(options[last].price, np.inf)[places]
    if np.isinf(totals[winner := totals.argmin()]):
        return np.inf, None
    point = np.empty(len(options))
    point[order], point[last] = chosen[winner], options[last].value[places[winner]]
    return float(totals[winner]), point


def _options(terms: Terms, part: Part, j: int, row: int, most: float) -> _Options | None:
    """A feature's picks, and the steps of its range that cost at most so much. None if they are too many."""
    picks = terms.pick_start[j] + np.flatnonzero(part.is_open[terms.pick_start[j] : terms.pick_start[j + 1]])
    found = [(terms.pick_value[picks], terms.pick_price[picks], terms.pick_terms[picks, row])]
    steps, origin = Steps(terms.size, terms.scale, terms.bits, terms.start).of(j), terms.origin[j]
    reach = most ** (1 / terms.power) / terms.per_unit[j] if terms.per_unit[j] else np.inf
    for piece in range(terms.piece_start[j], terms.piece_start[j + 1]):
        low, high = max(terms.piece_low[piece], origin - reach), min(terms.piece_high[piece], origin + reach)
        if low > high:
            continue
        if not (high - low) * steps.scale < _MOST_VALUES * steps.size:
            return None
        values = steps.between(low, high)
        prices = terms.flat[j] + (terms.per_unit[j] * np.abs(values - origin)) ** terms.power
        found.append((values, prices, terms.slope[j, row] * values + terms.piece_terms[piece, row]))
    every = _Options(*map(np.concatenate, zip(*found, strict=True)))
    best = _undominated(every.price, every.gain)
    return _Options(every.value[best], every.price[best], every.gain[best]) if len(best) else None


def _undominated(price: Array, gain: Array) -> Array:
    """The positions of those that gain more than every cheaper one, in rising order of both."""
    order = np.lexsort((-gain, price))
    return order[gain[order] > np.append(-np.inf, np.maximum.accumulate(gain[order])[:-1])]


def _multiplier(options: list[_Options], need: float) -> float:
    """The least price of a unit of gain at which the features, each choosing alone, meet the need."""
    rates = np.concatenate([np.diff(option.price) / np.diff(option.gain) for option in options])
    low, high = 0.0, float(np.median(rates[np.isfinite(rates)])) if len(rates) else 0.0
    is_bracketed = False
    for _ in range(_MULTIPLIERS):
        trial = (low + high) / 2 if is_bracketed else high
        if sum(option.gain[(option.price - trial * option.gain).argmin()] for option in options) >= need:
            high, is_bracketed = trial, True
        else:
            low, high = trial, high if is_bracketed else 4 * high
    return high
