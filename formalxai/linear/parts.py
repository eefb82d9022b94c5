"""A request on a linear model as tables, and the ways to divide a part of its space."""

import math

import numpy as np

from formalxai.data.boxes import allowed_values, pinned
from formalxai.data.domains import LARGEST, Space
from formalxai.data.steps import multiple_beside
from formalxai.linear.column_generation import (
    IN_RANGE,
    FractionalPoint,
    Part,
    Terms,
    fractional_point,
    solve_relaxation,
)
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.proof_log import Bound, Cut, ProofLog, ValueSet
from formalxai.oracles.query import Budget, Search, Unknown
from formalxai.oracles.requests import Request
from formalxai.oracles.targets import Route
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline

PART_MICROSECONDS = 100
CAP_NOISE = 1e-6  # a mean of points that just keep the cap on the changes may round to above it
_SLACKS_TO_CLEAR = 8  # twice the width of the close calls between two margins


def terms_of(request: Request, route: Route, region: Space) -> tuple[Terms, Part]:
    """The tables for a route within a region, and the part that is all of that region."""
    model, cost, origin = request.problem.model, request.cost, request.cost.origin
    is_at_home = allowed_values(region, origin[None])[0]
    space = pinned(region, _ignored(request) & is_at_home, origin)
    steps = request.values.steps
    low, high = steps.inward(space.low, space.high)
    is_number = ~request.problem.schema.mask(space.listed)
    has_range = is_number & ~((low == origin) & (high == origin))
    has_own = is_number & is_at_home & ~np.isnan(origin)

    def rows(margins: Array, changes: Array) -> Array:
        return np.column_stack([*(goal.gap(margins) for goal in route), -1.0 * changes])

    picks, pick_margins, pieces, piece_margins = [], [], [], []
    for j in range(len(origin)):
        values = space.listed.get(j, origin[j : j + 1] if has_own[j] else origin[:0])
        picks.append(np.append(values, np.nan) if space.missing[j] else values)
        pick_margins.append(model.terms_of(j, picks[j]))
        ends = steps.of(j).inward(*model.pieces(j, space)) if j in model.stairs else ([low[j]], [high[j]])
        if gaps := request.values.gaps.get(j):
            ends = steps.of(j).inward(*between_gaps(gaps, *ends))
        pieces.append(np.column_stack(ends)[has_range[j] & np.less_equal(*ends)])
        level = np.zeros((len(pieces[j]), len(model.intercept)))
        piece_margins.append(model.stairs[j].at(pieces[j][:, 0]) if j in model.stairs else level)

    pick_start, piece_start = (np.cumsum([0, *map(len, parts)]) for parts in (picks, pieces))
    values, owners = np.concatenate(picks), np.repeat(np.arange(len(origin)), np.diff(pick_start))
    piece_low, piece_high = np.concatenate(pieces).T.copy()
    is_flat = cost.jumps | np.isnan(origin)
    terms = Terms(
        origin=np.nan_to_num(origin),
        per_unit=np.where(is_flat, 0.0, cost.per_unit),
        flat=np.where(is_flat, cost.per_jump**cost.power, 0.0),
        size=steps.size,
        scale=steps.scale,
        bits=steps.bits.astype(np.int64),
        start=steps.start,
        power=cost.power,
        slope=rows(model.slope, np.zeros(len(origin))),
        piece_start=piece_start,
        piece_low=piece_low,
        piece_high=piece_high,
        piece_terms=rows(np.concatenate(piece_margins), np.ones(piece_start[-1])),
        pick_start=pick_start,
        pick_value=values,
        pick_price=cost.prices(owners, values),
        pick_terms=rows(np.concatenate(pick_margins), cost.changed(owners, values)),
        own_pick=np.where(has_own & (steps.beside(origin, 1) == origin), pick_start[:-1], IN_RANGE),
    )
    return terms, Part(np.where(has_range, low, np.inf), np.where(has_range, high, -np.inf), np.ones(len(values), bool))


def between_gaps(gaps: list[tuple[float, float]], low: Array, high: Array) -> tuple[Array, Array]:
    """The parts of some ranges that lie between the gaps, in order. Many are empty."""
    starts, ends = np.transpose(gaps)
    lows, highs = np.append(-np.inf, ends), np.append(starts, np.inf)
    return np.maximum.outer(low, lows).ravel(), np.minimum.outer(high, highs).ravel()


def _ignored(request: Request) -> Array:
    """The features that add nothing to any margin, and that no impossible box names."""
    model, boxes = request.problem.model, request.problem.impossible.boxes
    has_table = request.problem.schema.mask([*model.category_terms, *model.stairs, *(j for box in boxes for j in box)])
    return np.asarray((model.size_slope == 0) & ~model.missing_term.any(axis=1) & ~has_table)


def line_through(terms: Terms, part: Part, mean: FractionalPoint) -> Part:
    """The part around a point in which only the real numbers that have changed can move, each within its piece."""
    low, high = np.where(mean.picks == IN_RANGE, mean.point, [[np.inf], [-np.inf]])
    for j in np.flatnonzero((mean.picks == IN_RANGE) & (terms.size == 0)).tolist():
        piece = terms.piece_start[j] + np.searchsorted(_piece_ends(terms, j), mean.point[j])
        low[j], high[j] = max(part.low[j], terms.piece_low[piece]), min(part.high[j], terms.piece_high[piece])
    return Part(low, high, np.isin(np.arange(len(part.is_open)), mean.picks))


def branches(terms: Terms, part: Part, mean: FractionalPoint) -> list[Part]:
    """Parts that hold every point of this one, and not its LP solution. The likelier to hold a point comes first."""
    j, (_, inside, outside) = mean.branching, _split(terms, part, mean)
    if mean.picks[j] != IN_RANGE:
        return [outside, inside] if terms.pick_terms[mean.picks[j], -1] == 0 else [inside, outside]
    return [outside, inside] if mean.cuts[j] >= terms.origin[j] else [inside, outside]


def _split(terms: Terms, part: Part, mean: FractionalPoint) -> tuple[ValueSet, Part, Part]:
    """A set of the branching variable's values, and the parts inside and outside it."""
    j = mean.branching
    if mean.picks[j] == IN_RANGE:
        return ValueSet(j, ((-LARGEST, float(mean.cuts[j])),)), *_by_number(terms, part, j, mean.cuts[j])
    value = float(terms.pick_value[mean.picks[j]])
    values = ValueSet(j, (), missing=True) if math.isnan(value) else ValueSet(j, ((value, value),))
    return values, *_by_pick(terms, part, j, mean.picks[j])


def apart(terms: Terms, part: Part, mean: FractionalPoint, is_sloped: Array) -> list[Part]:
    """Parts that hold every point of this one, and each leave a rejected point less room. There are none once only
    real numbers are left to choose, and numbers without a slope within one stair."""
    for j, (low, high) in enumerate(zip(part.low, part.high, strict=True)):
        open_picks = terms.pick_start[j] + np.flatnonzero(part.is_open[_picks(terms, j)])
        if len(open_picks) + (low <= high) > 1:
            return list(_by_pick(terms, part, j, open_picks[0] if mean.picks[j] == IN_RANGE else mean.picks[j]))
        if terms.size[j] > 0 and low < high and is_sloped[j]:
            return list(_by_number(terms, part, j, min(mean.point[j], math.nextafter(high, -math.inf))))
        if ends := [end for end in _piece_ends(terms, j)[:-1] if low <= end < high]:
            return list(_by_number(terms, part, j, ends[len(ends) // 2]))
    return []


def _picks(terms: Terms, j: int) -> slice:
    return slice(terms.pick_start[j], terms.pick_start[j + 1])


def _piece_ends(terms: Terms, j: int) -> Array:
    return terms.piece_high[terms.piece_start[j] : terms.piece_start[j + 1]]


def _by_pick(terms: Terms, part: Part, j: int, pick: int) -> tuple[Part, Part]:
    """The part in which a feature takes a pick, and that in which it does not."""
    with_pick, without = _copy(part), _copy(part)
    with_pick.low[j], with_pick.high[j] = np.inf, -np.inf
    with_pick.is_open[_picks(terms, j)] = False
    with_pick.is_open[pick], without.is_open[pick] = True, False
    return with_pick, without


def _by_number(terms: Terms, part: Part, j: int, last: float) -> tuple[Part, Part]:
    """The part in which a feature is a number up to `last`, and that in which it is greater or missing."""
    down, up, own = _copy(part), _copy(part), _picks(terms, j)
    step = terms.size[j], terms.scale[j], terms.bits[j], terms.start[j]
    down.high[j] = multiple_beside(last, -1, *step)
    up.low[j] = multiple_beside(math.nextafter(last, math.inf), 1, *step)
    down.is_open[own] &= terms.pick_value[own] <= last
    up.is_open[own] &= ~down.is_open[own]
    return down, up


def _copy(part: Part) -> Part:
    return Part(part.low.copy(), part.high.copy(), part.is_open.copy())


def search_within_budget(budget: Budget, route: Route, box: Space, deadline: Deadline, log: ProofLog | None) -> Search:
    """Depth-first branch and bound under the LP's bound. Its dual solutions are the multipliers of the proof."""
    request, model = budget.request, budget.request.problem.model
    terms, whole = terms_of(request, route, box)
    needs = np.array([*(goal.low - goal.gap(model.intercept) for goal in route), -request.max_changes - CAP_NOISE])
    beyond = needs + np.append(np.full(len(route), _SLACKS_TO_CLEAR * request.problem.slack), 0)
    waiting = [whole]
    while waiting:
        part = waiting.pop()
        deadline.spend(PART_MICROSECONDS)
        yield None
        if (solution := solve_relaxation(terms, part, needs, budget.most)).bound > budget.most:
            *weights, of_changes = solution.duals[:-1].clip(0).tolist()
            if log:  # where no point meets the goals at all, its cost plays no part
                log.steps.append(Bound(weights=weights, prices=[float(solution.bound < np.inf), of_changes]))
        elif (mean := fractional_point(terms, solution, request.max_changes)).branching >= 0:
            values, inside, outside = _split(terms, part, mean)
            waiting += outside, inside
            if log:
                log.steps.append(Cut(values))
        else:
            # The cheapest point lies on the boundary. One that is clear of it may be within the budget too.
            clear = solve_relaxation(terms, line_through(terms, part, mean), beyond, budget.most)
            further = [fractional_point(terms, clear, request.max_changes).point] if clear.bound <= budget.most else []
            yield CloseCall(request.problem.schema.rounded(np.array([mean.point, *further])))
            yield Unknown(CloseCallError("The cheapest point is on the decision boundary, where rounding decides."))
            if log:
                return
