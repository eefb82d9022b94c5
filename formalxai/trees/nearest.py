"""The nearest point for trees: local moves find a good one, and branch and bound proves it or finds a better."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np

from formalxai.data.decimals import as_typed, shortest_between
from formalxai.data.domains import Space
from formalxai.data.forms import snapped
from formalxai.oracles.close_calls import CloseCall
from formalxai.oracles.query import Search, drive
from formalxai.oracles.requests import Gaps, Progress, Request
from formalxai.oracles.targets import routes_to
from formalxai.runtime.arrays import Array, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import compiled, inner
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.records import record
from formalxai.trees.budget_tables import CHANGES, PRICE, Choices, Forest, child, choices_of, forest_of, leaf_below
from formalxai.trees.cells import Grid
from formalxai.trees.lagrangian_search import LagrangianSearch

NO_FEATURE = -1
_MOST_MOVES = 300
_VISIT = np.dtype([("node", np.int64), ("first", np.int64), ("end", np.int64)], align=True)
_HEAD_START = 20  # slices of the main search, before any goes to the lower bound
_SLICES_FOR_ONE = 8  # after that, one in so many does
_MOVES_PER_SLICE = 40_000  # work for local moves: about a tenth of the search's
_LEAST_SHARE = 0.75  # of the way to its allowed value, that a cell is closed at once. It keeps the rounds few


@record
class Survey(NamedTuple):
    """What each move from one point would do, and scratch space."""

    first: Ints  # by feature, the first ordered cell that is not too dear by itself
    end: Ints  # and the one after the last
    gains: FloatMatrix  # (cells, goals): what the gaps gain if the cell's feature alone moves there
    missing: Floats  # by goal, what its gap still lacks
    stack: Annotated[Array, _VISIT, 1]  # nodes, each with the run of cells that reaches it
    seen: Ints  # by feature, the last tree that it was surveyed in


def new_survey(forest: Forest, choices: Choices) -> Survey:
    first, end, seen = np.empty((3, len(choices.special)), np.int64)
    gains, stack = np.empty((len(choices.value), len(forest.low))), np.empty(len(forest.cut), _VISIT)
    return Survey(first, end, gains, np.empty(len(forest.low)), stack, seen)


@compiled
def improve_by_moves(
    forest: Forest, choices: Choices, survey: Survey, limits: Floats, chosen: Ints, barred: int
) -> tuple[float, int]:
    """Lead these cells to ones that surely complete the route. Return their total, or infinity, and the work done.

    While the goals are missed, take the move that gains most for its price, of any feature but the `barred` one. After
    that, take the move that saves most.
    """
    prices, changes, goals = choices.spends[PRICE], choices.spends[CHANGES], len(forest.low)
    work = len(prices)
    for j in range(len(chosen)):
        first, end = choices.start[j], choices.special[j]
        while first < end and prices[first] > limits[PRICE]:
            first += 1
        while first < end and prices[end - 1] > limits[PRICE]:
            end -= 1
        survey.first[j], survey.end[j] = first, end
    for _ in range(_MOST_MOVES):
        work += _survey(forest, choices, survey, chosen)
        total = count = shortfall = 0.0
        for cell in chosen:
            total, count = total + prices[cell], count + changes[cell]
        for goal in range(goals):
            shortfall += max(0.0, survey.missing[goal])
        best, best_feature, best_score = -1, -1, 0.0
        for j, own in enumerate(chosen):
            for k in range(survey.first[j], survey.end[j] + choices.start[j + 1] - choices.special[j]):
                cell = k if k < survey.end[j] else k - survey.end[j] + choices.special[j]
                if prices[cell] > limits[PRICE] or (changes[cell] > changes[own] and count >= limits[CHANGES]):
                    continue
                remaining = score = 0.0
                for goal in range(goals):
                    remaining += max(0.0, survey.missing[goal] - survey.gains[cell, goal])
                if shortfall == 0 and remaining == 0:
                    score = prices[own] - prices[cell]
                elif j != barred and remaining < shortfall * (1 - 1e-9):
                    score = (shortfall - remaining) / max(prices[cell] - prices[own], 1e-12)
                if score > best_score:
                    best, best_feature, best_score = cell, j, score
        if best < 0:
            return (total if shortfall == 0 and count <= limits[CHANGES] else np.inf), work
        chosen[best_feature] = best
    return np.inf, work


@inner
def _survey(forest: Forest, choices: Choices, survey: Survey, chosen: Array) -> int:
    """Fill in the survey, and return the work done. Only a feature on the point's path through a tree matters to it."""
    goals, gains, work = len(forest.low), survey.gains, 0
    for goal in range(goals):
        for j in range(len(chosen)):
            survey.seen[j], work = -1, work + survey.end[j] - survey.first[j]
            for cell in range(survey.first[j], survey.end[j]):
                gains[cell, goal] = 0.0
            for cell in range(choices.special[j], choices.start[j + 1]):
                gains[cell, goal] = 0.0
        survey.missing[goal] = 0.0
    for root in forest.roots:
        own, node = leaf_below(forest, choices.special, root, chosen), root
        for goal in range(goals):
            survey.missing[goal] -= forest.lower[own, goal]
        while forest.left[node] >= 0:
            if survey.seen[forest.feature[node]] != root:
                survey.seen[forest.feature[node]] = root
                work += _survey_feature(forest, choices, survey, chosen, node, own)
            node = child(forest, choices.special, node, chosen)
    for goal in range(goals):
        survey.missing[goal] += forest.high[goal]
        for j in range(len(chosen)):
            for cell in range(survey.first[j] + 1, survey.end[j]):
                gains[cell, goal] += gains[cell - 1, goal]
    return work


@inner
def _survey_feature(forest: Forest, choices: Choices, survey: Survey, chosen: Array, top: int, own: int) -> int:
    """The part of one tree, from the first node on the point's path that tests a feature. The gain of an ordered cell
    is entered as the difference from the one before."""
    goals, gains, stack, j = len(forest.low), survey.gains, survey.stack, forest.feature[top]
    kept, work = chosen[j], 0
    for cell in range(choices.special[j], choices.start[j + 1]):
        if choices.spends[PRICE, cell] < np.inf:
            chosen[j], work = cell, work + 4
            leaf = leaf_below(forest, choices.special, top, chosen)
            for goal in range(goals):
                gains[cell, goal] += forest.lower[leaf, goal] - forest.lower[own, goal]
    chosen[j] = kept
    stack[0]["node"], stack[0]["first"], stack[0]["end"], depth = top, survey.first[j], survey.end[j], 1
    while depth > 0:
        depth -= 1
        node, first, end = stack[depth]["node"], stack[depth]["first"], stack[depth]["end"]
        while first < end and forest.left[node] >= 0:
            work += 1
            if forest.feature[node] == j:
                cut = forest.cut[node]
                stack[depth]["node"] = forest.right[node]
                stack[depth]["first"], stack[depth]["end"] = max(first, cut), end
                node, end, depth = forest.left[node], min(end, cut), depth + 1
            else:
                node = child(forest, choices.special, node, chosen)
        for goal in range(goals if first < end else 0):
            gain = forest.lower[node, goal] - forest.lower[own, goal]
            gains[first, goal] += gain
            if end < survey.end[j]:
                gains[end, goal] -= gain
    return work


def nearest_in_trees(grid: Grid, request: Request, progress: Progress, deadline: Deadline) -> None:
    minimiser = _Minimiser(grid, request, choices_of(grid, request), progress, deadline)
    search = minimiser.with_rising_bound()
    while (cells := minimiser.next_in(search)) is not None:
        minimiser.offer(cells)
    progress.bound = progress.total


def cheaper_cells(grid: Grid, request: Request, choices: Choices, total: float, deadline: Deadline) -> Array | None:
    """The cells of any wanted point that is cheaper than a total, or None if there is none."""
    minimiser = _Minimiser(grid, request, choices, Progress(total=total), deadline)
    return minimiser.next_in(minimiser.sweep(np.inf)) if minimiser.best is None else minimiser.best


class _Minimiser:
    """The tables of one request. Each sweep has scratch space of its own."""

    def __init__(self, grid: Grid, request: Request, choices: Choices, progress: Progress, deadline: Deadline) -> None:
        self._grid, self._request, self._choices, self._progress = grid, request, choices, progress
        self._deadline = deadline
        self._routes = routes_to(request.problem, request.target, request.problem.model.goal_slack)
        self._forests = [forest_of(self._grid, route, request.target) for route in self._routes]
        self._rejected: set[bytes] = set()

        prices, starts = self._choices.spends[PRICE], self._choices.start[:-1]
        finite = np.where(np.isfinite(prices), prices, 0.0)
        self._dearest = 2 * float(np.maximum.reduceat(finite, starts).sum()) + 1  # above any total
        self._is_counting = bool((finite == np.floor(finite)).all() and self._dearest < 2**53)
        self.best: Array | None = None  # the cells of the best point
        self._home = self._grid.home.astype(np.int64)
        for forest in self._forests:
            self._improve(forest, new_survey(forest, choices), self._home.copy(), NO_FEATURE)

    def next_in(self, search: Search) -> Array | None:
        """The cells of the next wanted point. A doubt ends the search, since every later bound would rest on it."""
        return drive(search, self._check, self._deadline, stops_at_doubt=True).decided()

    def with_rising_bound(self) -> Search:
        """The main sweep looks for anything cheaper than the best point. It proves nothing until it ends, so a second
        one, with a small share of the time, rules out one lower limit after another."""
        rising = self._rising()
        for count, step in enumerate(self.sweep(np.inf)):
            yield step
            if count >= _HEAD_START and count % _SLICES_FOR_ONE == 0:
                yield next(rising)
            if self._progress.bound >= self._progress.total:
                return

    def _rising(self) -> Search:
        while True:
            bound, best = self._progress.bound, min(self._progress.total, self._dearest)
            yield from self.sweep(bound + (best - bound) / 3)
            yield None

    def sweep(self, ceiling: float) -> Search:
        """Yield ever cheaper points up to a total. Local moves get a share of the work, and offer their own."""
        for route, forest in zip(self._routes, self._forests, strict=True):
            search = LagrangianSearch(forest, self._choices, route[0] if self._request.target is None else None)
            moves, allowance = self._wander(forest, search.forks.hint), 0
            for step in search.run(partial(self._limits, ceiling), self._deadline):
                yield step
                allowance += _MOVES_PER_SLICE if step is None else 0
                while allowance > 0:
                    allowance -= next(moves)
        self._progress.bound = max(self._progress.bound, min(ceiling, self._progress.total))

    def _check(self, call: CloseCall) -> Array | None:
        cells, request = call.points[0], self._request
        if (key := cells.tobytes()) in self._rejected:
            return None
        in_values = call._replace(points=self._choices.value[call.points])
        if request.problem.check.confirmed(in_values, request.accepts) is None:
            self._rejected.add(key)
            return None
        return np.asarray(cells)

    def _wander(self, forest: Forest, hint: Array) -> Iterator[int]:
        """Look for better points by local moves, and yield the work of each attempt.

        Each feature of a new best point is sent home in turn, and the point is mended without it. When none of that
        helps, the moves start from where the relaxation has got to.
        """
        survey, polished = new_survey(forest, self._choices), None
        while True:
            if self.best is not polished and self.best is not None:
                polished = self.best
                yield self._improve(forest, survey, polished.copy(), NO_FEATURE)
                for j in np.flatnonzero(polished != self._home).tolist():
                    trial = self.best.copy()
                    trial[j] = self._home[j]
                    yield self._improve(forest, survey, trial, j)
            elif hint[0] >= 0:
                yield self._improve(forest, survey, hint.copy(), NO_FEATURE) + _MOVES_PER_SLICE
            else:
                yield _MOVES_PER_SLICE

    def _improve(self, forest: Forest, survey: Survey, chosen: Array, barred: int) -> int:
        total, work = improve_by_moves(forest, self._choices, survey, self._limits(np.inf), chosen, barred)
        if total <= self._progress.to_beat and total < np.inf:
            self.offer(chosen)
        return work

    def _limits(self, ceiling: float) -> Array:
        most = min(ceiling, self._progress.to_beat, self._dearest)
        return np.array([np.floor(most) if self._is_counting else most, self._request.max_changes])

    def offer(self, chosen: Array) -> None:
        self.best = chosen.astype(np.int64)
        self._progress.offer(self._choices.value[chosen], float(self._choices.spends[PRICE, chosen].sum()))


def gaps_in_cells(grid: Grid, request: Request, space: Space, point: Array, total: float, deadline: Deadline) -> Gaps:
    """The open ranges without an allowed value that a counterfactual's certificate leaves out of its space.

    The allowed values are mostly other people's, so a certificate lists none. Its space is each number's whole range
    less a few gaps, which holds all allowed values and more. While the search finds a point there below the total, its
    cells are made dearer, from their near ends on.
    """
    over_space = request.over(space, {})
    allowed, loose = choices_of(grid, request), choices_of(grid, over_space)
    edges, prices, cells = loose.value.copy(), loose.spends[PRICE], grid.locate(point)
    cells = cells[prices[cells] < allowed.spends[PRICE, cells]]  # the point's own values are no secret
    loose.value[cells], prices[cells] = allowed.value[cells], allowed.spends[PRICE, cells]
    while (chosen := cheaper_cells(grid, over_space, loose, total, deadline)) is not None:
        extras = allowed.spends[PRICE, chosen] - prices[chosen]
        order = np.argsort(-extras, kind="stable")[: np.count_nonzero(extras > 0)]
        if not len(order):  # the claim is false, as the prover will find
            break
        missing = total - prices[chosen].sum()
        needed = order[: 1 + np.searchsorted(np.cumsum(extras[order]), missing)]
        share = np.clip(missing / extras[needed].sum(), _LEAST_SHARE, 1)
        for j, cell in zip(needed.tolist(), chosen[needed].tolist(), strict=True):
            if np.isinf(extras[j]):
                prices[cell] = np.inf
            else:
                loose.value[cell] = _round_end(request, j, allowed.value[cell], prices[cell] + share * extras[j])
                prices[cell] = request.cost.prices(j, loose.value[cell])
    return _closed_parts(grid, space, edges, np.where(np.isinf(prices), np.nan, loose.value))


def _round_end(request: Request, j: int, value: float, least_price: float) -> float:
    """The shortest decimal that is no further than an allowed value, and has at least a price."""
    cost, bits = request.cost, int(request.values.steps.bits[j])
    length = least_price ** (1 / cost.power) / cost.per_unit[j]
    nearest = cost.origin[j] + np.sign(value - cost.origin[j]) * length
    end = float(snapped(np.array(shortest_between(as_typed(value, bits), nearest)), bits))
    return end if least_price <= cost.prices(j, np.array(end)) <= cost.prices(j, np.array(value)) else value


def _closed_parts(grid: Grid, space: Space, edges: Array, ends: Array) -> Gaps:
    """What lies in each cell from its near edge up to an end. Where that is NaN, it is all of the cell."""
    is_open, low, high = grid.cells.ranges(space)
    before = np.where(ends < edges, ends, np.nextafter(low, -np.inf))
    after = np.where(ends > edges, ends, np.nextafter(high, np.inf))
    gaps: Gaps = defaultdict(list)
    for cell in np.flatnonzero(is_open & (ends != edges) & ~np.isnan(edges)).tolist():
        gaps[int(grid.cells.feature[cell])].append((float(before[cell]), float(after[cell])))
    return {j: _joined(found) for j, found in gaps.items()}


def _joined(gaps: list[tuple[float, float]]) -> list[tuple[float, float]]:
    joined: list[tuple[float, float]] = []
    for low, high in sorted(gaps):
        joined.append((joined.pop()[0] if joined and low < joined[-1][1] else low, high))
    return joined
