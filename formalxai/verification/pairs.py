"""The usual search, on the model of a pair of points.

The checker writes both points as one sum of trees over numbered cells (part 7 of `checker.py`). For one model, a tree
T becomes T(x) − T(x′), in which leaves that the move does not reach are exactly 0. For two, equal trees cancel. A
linear or a curved term becomes a staircase over the cells, with its highest value on each step. The tree engine then
looks for cells at which all needs of a violation may be met. If those hold no violation, and a staircase is to blame,
its cells are cut finer, and the search begins again.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from formalxai import checker
from formalxai.certificates.evidence import written_steps
from formalxai.checker import MISSING, ONE, Need
from formalxai.data.boxes import side_of
from formalxai.data.domains import Space
from formalxai.models.decisions import NO_MARGIN, Goal
from formalxai.models.rounding import slack_of_own_sum
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.engine import Engine
from formalxai.oracles.family import family_of
from formalxai.oracles.plain_form import label_of, written_range
from formalxai.oracles.proof_log import ProofLog, ValueSet
from formalxai.oracles.query import Found, Query
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.memo import Memo
from formalxai.trees.from_checker import engine_of
from formalxai.verification.question import Move, Question
from formalxai.verification.statements import statements_of

_MOST_NODES = 1_000_000  # of a model. Beyond, its pair would take gigabytes
_MOST_GRAFTED, _MOST_IN_ONE_TREE = 1_000_000, 30_000  # leaves of all trees, and of one among many
_CORNERS, _PARTS = 32, 4
_CELL_MICROSECONDS, _ASKING = 50, 5_000

Judge = Callable[[Array, Array], bool]  # whether some of these first and second points settle the search


def can_pair(question: Question) -> bool:
    models = [side.model for side in question.sides]
    return all(model is not None and family_of(model).has_pairs and model.size <= _MOST_NODES for model in models)


class Pairs:
    """What the searches of one question share."""

    def __init__(self, question: Question, *, for_certificate: bool = False) -> None:
        self.question, self.statements = question, statements_of(question, for_certificate=for_certificate)
        self.sides = [statement.read for statement in self.statements]


class PairSearch:
    """The search for pairs that differ by one move, and meet some needs. `cuts` has values that begin a new cell."""

    def __init__(self, pairs: Pairs, move: Move, needs: list[Need], cuts: dict[int, set[float]] | None = None) -> None:
        self._pairs, self._question, self.move, self.needs = pairs, pairs.question, move, needs
        self.cuts = cuts or {}
        self._derived: _Derived | None = None

    def derived(self, deadline: Deadline) -> "_Derived":
        if self._derived is None:
            self._derived = _Derived(self._pairs, self.move, self.needs, self.cuts, deadline)
        return self._derived

    def finds(self, judge: Judge, deadline: Deadline, offsets: list[int] | None = None) -> bool:
        """Whether the judge has accepted a pair. False proves that no other meets the needs, with these offsets."""
        return self._run(judge, deadline, offsets, None)

    def may_be_met(self, deadline: Deadline, offsets: list[int] | None = None, box: Space | None = None) -> bool:
        """Whether any cells may meet the needs. The `box` is one of cells."""
        derived = self.derived(deadline)
        return next(derived.candidates(deadline, offsets, box, None), None) is not None

    def proof(self, judge: Judge, deadline: Deadline) -> dict[str, Any] | None:
        """A certificate's proof that no pair meets the needs, but for its key `needs`. None if the judge takes one."""
        logs: list[ProofLog] = []
        if self._run(judge, deadline, None, logs):
            return None
        derived = self.derived(deadline)
        sets = _NamedSets(derived.read)
        steps = list(written_steps(logs[-1], derived.read.space.whole, sets))
        return {"grafted": derived.is_grafted, "cuts": derived.written_cuts, "sets": sets.written, "steps": steps}

    def _run(self, judge: Judge, deadline: Deadline, offsets: list[int] | None, logs: list[ProofLog] | None) -> bool:
        while True:
            derived = self.derived(deadline)
            if logs is not None:
                gaps = [checker.Gap(k, NO_MARGIN, 0) for k in range(len(self.needs))]
                logs.append(ProofLog(derived.read, gaps, lambda _: False, Memo()))
            for cells in derived.candidates(deadline, offsets, None, logs[-1] if logs else None):
                deadline.spend(_ASKING)
                low, high = derived.ends(cells)
                if judge(*self._points_in(low, high)):
                    return True
                if self._cut_finer(low, high):
                    self._derived = None
                    break
                if logs is not None:
                    raise CloseCallError
            else:
                return False

    def _points_in(self, low: Array, high: Array) -> tuple[Array, Array]:
        """First and second points in some cells: corners and middles, where a term can tell them apart."""
        question, count = self._question, len(self._question.schema)
        features = np.array([*range(count), *self.move.features])
        is_wide, rng = self.has_term[features] & (low < high), np.random.default_rng(0)
        shares = rng.integers(3, size=(_CORNERS if is_wide.any() else 1, len(low))) / 2
        points = question.first.space.inward(features, *[(1 - shares) * low + shares * high] * 2)[0].clip(low, high)
        for place in np.flatnonzero(~is_wide & (low < high)).tolist():
            values = question.first.values(features[place])[0]
            points[:, place] = next(iter(values[(low[place] <= values) & (values <= high[place])]), low[place])
        first, second = points[:, :count], points[:, :count].copy()
        second[:, list(self.move.features)] = points[:, count:]
        is_possible = question.first.holds(first) & question.first.holds(second)
        return first[is_possible], second[is_possible]

    @cached_property
    def has_term(self) -> Array:
        """By feature, whether it adds anything to a need that is not constant on a cell."""
        moves = [
            [any(term.slopes or term.squares for term in own.terms) for own in side.features]
            for side in self._pairs.sides
        ]
        cancels = self._question.first is self._question.second and all(len(need.gaps) == 2 for need in self.needs)
        return np.asarray(np.any(moves, axis=0) & (not cancels or self._question.schema.mask(self.move.features)))

    def _cut_finer(self, low: Array, high: Array) -> bool:
        features, is_cut = np.array([*range(len(self._question.schema)), *self.move.features]), False
        for place in np.flatnonzero(self.has_term[features] & (low < high)).tolist():
            inner = np.linspace(np.nextafter(low[place], np.inf), high[place], _PARTS + 1)[1:]
            self.cuts.setdefault(int(features[place]), set()).update(inner[:-1].tolist())
            is_cut = True
        return is_cut


class _Derived:
    """The model of the pair for some cuts, as the checker reads it, and an engine for it."""

    def __init__(
        self, pairs: Pairs, move: Move, needs: list[Need], cuts: dict[int, set[float]], deadline: Deadline
    ) -> None:
        self._question, self._statement, self._needs = pairs.question, pairs.statements[0], needs
        self.written_cuts = [[j, [[value, None]]] for j, values in sorted(cuts.items()) for value in sorted(values)]
        section = self._statement.written_space
        self.pair = pair = checker.Pair(
            pairs.sides, section, sorted(move.features), bool(move.direction), self.written_cuts
        )
        for statement, ranges in zip(pairs.statements, pair.ranges, strict=True):
            statement.add_knots({j: {x for cell in own for x in cell if x != MISSING} for j, own in enumerate(ranges)})
        try:
            trees, self.is_grafted = self._trees(needs, True, deadline), True
        except checker.Rejected:
            trees, self.is_grafted = self._trees(needs, False, deadline), False
        deadline.spend(_CELL_MICROSECONDS * sum(map(len, pair.ranges[0])))
        self._constants = pair.constants(needs)
        self.read = pair.problem(trees or [[0] * len(needs)], self._constants, [])
        home = np.array([0 if pair.numbers_of(j, 1)[0][0] < MISSING else np.nan for j in pair.features], float)
        self.engine: Engine[Any] = engine_of(self.read, self._question.first.black_box, home)

    def _trees(self, needs: list[Need], is_grafted: bool, deadline: Deadline) -> list[checker.Branch]:
        """Deep trees have too many pairs of leaves. That shows in the first of them."""
        count, trees = len(self.pair.sides[0].model.trees), []
        for tree in self.pair.trees(needs, is_grafted, _MOST_GRAFTED if is_grafted else checker.MOST_PAIRED_LEAVES):
            deadline.check()
            trees.append(tree)
            share = len(trees) * max(_MOST_GRAFTED // count, 1) + _MOST_IN_ONE_TREE
            checker.require(not is_grafted or _MOST_GRAFTED - self.pair.room <= 3 * share, "")
        return trees

    def candidates(
        self, deadline: Deadline, offsets: list[int] | None, box: Space | None, log: ProofLog | None
    ) -> Iterator[Array]:
        """The numbers of cells that may meet all needs. Each stands for all that have the same leaves."""
        offsets = [need.offset for need in self._needs] if offsets is None else offsets
        lows = [
            (need.offset - offset - own) / ONE
            for need, offset, own in zip(self._needs, offsets, self._constants, strict=True)
        ]
        goals = tuple(Goal(k, NO_MARGIN, low - self._noise[k], math.inf) for k, low in enumerate(lows))
        model, query = self.engine.problem.model, Query(box or self.engine.problem.free, goals)
        # One need is first searched as a goal that can be met for certain, which lets annealing take part.
        eager = [query._replace(goals=(goals[0]._replace(high=lows[0]),))] * (len(goals) == 1 and log is None)
        for own in (*eager, query):
            deadline.check()
            for step in self.engine.search(own, deadline, log):
                cells = (
                    step.points[0] if isinstance(step, CloseCall) else step.point if isinstance(step, Found) else None
                )
                if cells is not None and not (model.values[model.leaves(cells[None])] == self._nowhere).any():
                    yield cells
                if isinstance(step, Found):
                    break
                deadline.check()
            else:
                return

    def most(self) -> float:
        """The most that the first need can be, less its offset, if each tree could take its best leaf."""
        model = self.engine.problem.model
        best = np.maximum.reduceat(np.where(model.nodes.left < 0, model.values[:, 0], -np.inf), model.nodes.roots)
        return float(best.sum() + (self._constants[0] - self._needs[0].offset) / ONE + self._noise[0])

    @cached_property
    def _nowhere(self) -> Array:
        return np.array([x / ONE for x in self.pair.nowhere.values()])

    @cached_property
    def _noise(self) -> list[float]:
        """By need, how far the engine's own sum of leaves may be from the exact one."""
        model = self.engine.problem.model
        sizes = np.maximum.reduceat(np.where(model.values == self._nowhere, 0, np.abs(model.values)), model.nodes.roots)
        constants = np.abs([own / ONE for own in self._constants])
        return list(slack_of_own_sum((sizes > 0).sum(axis=0), sizes.sum(axis=0) + constants).tolist())

    def ends(self, cells: Array) -> tuple[Array, Array]:
        """By place, the least and the greatest value of some cells, in our codes."""
        chosen = np.nan_to_num(cells, nan=-1).astype(int).tolist()
        low, high = np.array([self._in_codes[j][k] for j, k in zip(self.pair.features, chosen, strict=True)]).T
        return low, high

    @cached_property
    def _in_codes(self) -> list[Array]:
        """By feature, the ends of its cells. One that may have any value has that of a row."""
        found = []
        for j, (feature, ranges) in enumerate(zip(self.pair.sides[0].features, self.pair.ranges[0], strict=True)):
            ends = np.where(np.array(ranges) == MISSING, np.nan, ranges)
            if feature.is_any:
                ends[:] = self._question.first.starts[0, j]
            elif feature.codes is not None:
                ours = {
                    label_of(label): code
                    for code, label in enumerate(self._question.schema.columns[j].categories or ())
                }
                codes = {theirs: ours[label] for label, theirs in feature.codes.items() if label in ours}
                ends = np.array([[codes.get(low, np.nan)] * 2 for low, _ in ranges], float)
            found.append(ends)
        return found

    def cells_of(self, first: Space, second: Space) -> Space:
        """The box of all cells that have a value of these two boxes."""
        whole, count = self.engine.problem.free, len(self._in_codes)
        low, high, missing, listed = whole.low.copy(), whole.high.copy(), whole.missing.copy(), dict(whole.listed)
        for place, j in enumerate(self.pair.features):
            if not self.pair.sides[0].features[j].is_any:
                side, (lows, highs) = side_of(first if place < count else second, j), self._in_codes[j].T
                meets = np.zeros(len(lows), bool)
                for start, end in side.ranges():
                    meets |= (lows <= end) & (start <= highs)
                listed[place], missing[place] = np.flatnonzero(meets).astype(float), side.missing
        return Space(low, high, whole.integer, missing, listed, whole.declared)


@dataclass
class _NamedSets:
    """The sets of cells that one proof names."""

    read: checker.Problem
    _names: dict[ValueSet, int] = field(default_factory=dict)

    def name_set(self, values: ValueSet) -> int:
        return self._names.setdefault(values, len(self._names))

    def values_of(self, values: ValueSet) -> checker.Values:
        return self.read.features[values.feature].read(_items(values))

    @property
    def written(self) -> list[Any]:
        return [[values.feature, _items(values)] for values in self._names]


def _items(values: ValueSet) -> list[Any]:
    return [written_range(low, high) for low, high in values.ranges] + [None] * values.missing
