"""A box as *pieces*: ranges of one feature, on each of which its terms are a constant plus a slope times a number.

A range of numbers is one piece, or one for each of its bins. A category is a piece, and so is a missing value. With a
budget, a range is also cut at the instance's value, so that the price is smooth on each piece.

A number that a pipeline bends is searched as the model gets it. Its range is cut into *cells*, each of which is taken
to have every bent number between those of its ends, all at the price of its nearer end. That is a relaxation. Where it
offers a point that no real one is near enough to, the cell is cut finer.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from formalxai.data.boxes import allowed_values
from formalxai.data.decimals import Steps
from formalxai.data.domains import Space
from formalxai.models.affine import AffineModel
from formalxai.models.bends import bounds_of_all, values_of_all
from formalxai.oracles.problem import Problem
from formalxai.oracles.query import Budget
from formalxai.runtime.arrays import Array, Flags, FloatMatrix, Floats, IntMatrix, Ints
from formalxai.runtime.records import record

Knots: TypeAlias = Mapping[int, Array]  # by bent feature, the last values of some cells

_PRICE_ROUNDING = 1e-12  # of a budget. Prices are added up in float64, so this covers 9,000 features
_FEW_STEPS = 64  # a bent number with no more values has a cell for each
_CELL_ENDS = 2.0 ** -np.arange(0, 12, 0.5)  # shares of its range from the instance, at which a price is first known


@record
class SumTables(NamedTuple):
    """A model's sums, from the instance, whose values are called *home*."""

    slope: FloatMatrix  # (features, sums)
    constants: FloatMatrix  # a row of zeros, and one for each category, bin and missing value
    at_home: Floats  # the sums
    home_row: Ints  # by feature, its row of `constants`
    home_number: Floats  # and the number that its slope meets
    slack_slope: Floats  # as the model's
    slack_at_home: float


@record
class Pieces(NamedTuple):
    """Those of one box or two. A feature that has only its home in a box has no pieces there."""

    start: IntMatrix  # (boxes, features + 1): where the pieces of each feature begin
    row: Ints  # of `SumTables.constants`
    low: Floats  # the numbers that the slope meets. They are 0 for a category and for a missing value
    high: Floats
    # A point's *length* in a feature is flat + per_unit · |number − home|, and its price is that to the `power`.
    flat: Floats
    per_unit: Floats
    is_change: Flags
    size: Floats  # by feature, as in `Steps`
    scale: Floats
    bits: Ints
    first_step: Floats
    power: int
    most: float  # the budget. It is infinite if no point is too dear
    most_changes: int


class Constants(NamedTuple):
    """The rows of `SumTables.constants`, and by feature those of its first category or bin, and of a missing value."""

    rows: Array
    first: Array
    missing: Array

    @classmethod
    def of(cls, model: AffineModel) -> "Constants":
        tables = model.category_terms | {j: stairs.terms for j, stairs in model.stairs.items()}
        can_be_missing = np.flatnonzero(model.validity.takes_missing)
        first, missing = np.zeros((2, len(model.slope)), np.int64)
        *first[list(tables)], beyond = np.cumsum([1, *map(len, tables.values())])
        missing[can_be_missing] = beyond + np.arange(len(can_be_missing))
        rows = [np.zeros_like(model.intercept), *tables.values(), model.missing_term[can_be_missing]]
        return cls(np.vstack(rows), first, missing)

    def rows_at(self, model: AffineModel, features: Array, values: Array) -> Array:
        rows, present = self.first[features], np.nan_to_num(values)
        for j, table in model.category_terms.items():
            rows[features == j] += np.minimum(present[features == j], len(table) - 1).astype(np.int64)
        for j, stairs in model.stairs.items():
            rows[features == j] += np.searchsorted(stairs.ends, present[features == j])
        return np.where(np.isnan(values), self.missing[features], rows)


def sum_tables(model: AffineModel, constants: Constants, instance: Array) -> SumTables:
    numbers = np.nan_to_num(model.bent(instance[None])[0])
    numbers[list(model.category_terms)] = 0
    return SumTables(
        slope=np.ascontiguousarray(model.slope),
        constants=constants.rows,
        at_home=model.sums(instance[None])[0],
        home_row=constants.rows_at(model, np.arange(len(instance)), instance),
        home_number=numbers,
        slack_slope=model.slack_slope,
        slack_at_home=float(model.slack_of_sums(np.abs(numbers))),
    )


class CutBox(NamedTuple):
    """The `pieces`, with the user's own values from `first` to `last` that each stands for."""

    pieces: Pieces
    feature: Array
    first: Array
    last: Array
    steps: Steps
    is_empty: bool


def cut_into_pieces(
    problem: Problem[Any], constants: Constants, boxes: Sequence[Space], budget: Budget | None, knots: Knots
) -> CutBox:
    model, width = problem.model, len(problem.instance)
    steps = budget.request.values.steps if budget else Steps.whole(boxes[0].integer, boxes[0].precision)
    ranges, are_empty = zip(*(_ranges_in(problem, box, steps, budget, knots) for box in boxes), strict=True)
    counts = [np.bincount(owners.astype(np.int64), minlength=width) for owners, _, _ in ranges]
    start = np.cumsum(np.column_stack([np.zeros(len(boxes), np.int64), counts])).reshape(len(boxes), -1)
    owners, first, last = np.hstack(ranges)
    feature, is_bent = owners.astype(np.int64), problem.schema.mask(model.bends)

    is_number = ~np.isnan(first) & ~problem.schema.mask(model.category_terms)[feature]
    low, high = np.where(is_number, [first, last], 0.0)
    places = {bend: np.flatnonzero(is_number & (feature == j)) for j, bend in model.bends.items()}
    cells = {bend: own[first[own] < last[own]] for bend, own in places.items()}
    for bend, bent in values_of_all({bend: first[own] for bend, own in places.items()}).items():
        low[places[bend]] = high[places[bend]] = bent
    for bend, (least, most) in bounds_of_all(
        {bend: np.append(first[own], last[own]) for bend, own in cells.items()}
    ).items():
        low[cells[bend]], high[cells[bend]] = least[: len(cells[bend])], most[len(cells[bend]) :]

    (flat, per_unit), is_change = np.zeros((2, len(feature))), np.zeros(len(feature), bool)
    power, most, most_changes = 1, np.inf, width
    if budget is not None:
        cost = budget.request.cost
        nearest = np.clip(np.nan_to_num(cost.origin[feature]), first, last)
        is_sloped = (first < last) & ~(cost.jumps | np.isnan(cost.origin) | is_bent)[feature]
        flat = np.where(is_sloped, 0.0, cost.prices(feature, nearest) ** (1 / cost.power))
        per_unit, is_change = np.where(is_sloped, cost.per_unit[feature], 0.0), cost.changed(feature, nearest)
        power, most, most_changes = cost.power, budget.most * (1 + _PRICE_ROUNDING), int(budget.request.max_changes)

    size, bits = np.where(is_bent, 0.0, steps.size), np.where(is_bent, 64, steps.bits).astype(np.int64)
    rows = constants.rows_at(model, feature, first)
    on_steps = size, steps.scale, bits, steps.start
    pieces = Pieces(start, rows, low, high, flat, per_unit, is_change, *on_steps, power, float(most), most_changes)
    return CutBox(pieces, feature, first, last, steps, any(are_empty))


def _ranges_in(
    problem: Problem[Any], box: Space, steps: Steps, budget: Budget | None, knots: Knots
) -> tuple[Array, bool]:
    """Three rows: each range's feature, its first value and its last. Also, whether some feature has no value."""
    model, own, gaps = problem.model, problem.instance, budget.request.values.gaps if budget else {}
    is_at_home = allowed_values(box, own[None])[0]
    is_number = ~problem.schema.mask(box.listed)
    low, high = steps.inward(box.low, box.high)
    is_special = ~is_number | problem.schema.mask([*model.stairs, *model.bends, *gaps])

    # The plain numbers, all at once.
    features, first, last = np.arange(len(own)), low, high
    if budget is not None:
        below, above = steps.inward(np.nextafter(own, np.inf), np.nextafter(own, -np.inf))[::-1]
        home = np.where(is_at_home, own, np.nan)
        first = np.concatenate([low, home, np.maximum(low, above)])
        features, last = np.tile(features, 3), np.concatenate([np.fmin(high, below), home, high])
    found = [np.array([features, first, last])[:, (first <= last) & ~is_special[features]]]

    for j in np.flatnonzero(is_special).tolist():
        if j in box.listed:
            first = last = box.listed[j]
        else:
            first, last = model.pieces(j, box)
            ends = (
                _cell_ends(problem, j, low[j], high[j], steps.of(j), budget, knots) if j in model.bends else np.zeros(0)
            )
            if budget is not None and not np.isnan(own[j]):
                ends = np.append(ends, [np.nextafter(own[j], -np.inf), own[j]])
            first, last = _cut(first, last, np.unique(ends), gaps.get(j, []))
            is_home = (first == own[j]) & (last == own[j])  # it need not lie on the steps
            first, last = np.where(is_home, own[j], steps.of(j).inward(first, last))
        found.append(np.array([np.full(len(first), j), first, last])[:, first <= last])
    missing = np.flatnonzero(box.missing)
    ranges = np.hstack([*found, [missing, *np.full((2, len(missing)), np.nan)]])
    ranges = ranges[:, np.argsort(ranges[0], kind="stable")]

    features = ranges[0].astype(np.int64)
    counts = np.bincount(features, minlength=len(own))
    stays = (is_at_home & (counts == 1))[features] & ~(ranges[1] < ranges[2])
    stays |= (is_at_home & problem.schema.mask(model.unread))[features]
    return ranges[:, ~stays], not counts.all()


def _cell_ends(
    problem: Problem[Any], j: int, low: float, high: float, steps: Steps, budget: Budget | None, knots: Knots
) -> Array:
    if steps.size > 0 and 0 <= (high - low) * steps.scale <= _FEW_STEPS * steps.size:
        return steps.between(low, high)
    ends, own = knots.get(j, np.zeros(0)), problem.instance[j]
    if budget is None or budget.request.cost.jumps[j] or np.isnan(own) or low > high:
        return ends
    return np.append(ends, steps.beside(own + np.outer([low - own, high - own], _CELL_ENDS).ravel(), 1))


def _cut(first: Array, last: Array, lasts: Array, gaps: list[tuple[float, float]]) -> tuple[Array, Array]:
    """Some ranges, cut after each of some values, and without some open gaps."""
    (starts, ends), lows, highs = (
        np.reshape(gaps, (-1, 2)).T,
        np.append(-np.inf, np.nextafter(lasts, np.inf)),
        np.append(lasts, np.inf),
    )
    for low, high in ((lows, highs), (np.append(-np.inf, ends), np.append(starts, np.inf))):
        first, last = np.maximum.outer(first, low).ravel(), np.minimum.outer(last, high).ravel()
        first, last = first[first <= last], last[first <= last]
    return first, last
