"""Proven rules: find a proven box around the instance that holds many rows, and then widen every side.

A box that is refuted stays refuted when it grows. So a side that a counterexample stops is stuck for good, and one pass
over the features ends with a box in which no condition can be dropped or widened. A side that an undecided question
stops is not known to be stuck, and the rule is then not called maximal.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.data.boxes import Side, allowed_values, box_of, inside, side_of, with_side
from formalxai.data.domains import Space
from formalxai.explanations.feature_sets import space_of
from formalxai.explanations.rules.coverage import extent_of_proof
from formalxai.explanations.rules.inflation import InflatingBox
from formalxai.explanations.rules.maximum_coverage import MaximumCoverage
from formalxai.explanations.rules.rule import Rule, rule_of
from formalxai.oracles.any_values import any_valued
from formalxai.oracles.engine import ModelOracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline, WorkLimit
from formalxai.runtime.errors import TimeLimitError, UndecidedError, warn

_COVERING_MICROSECONDS_FOR_A_QUESTION = 250
_DIGITS = 8
_DIGITS_TO_A_FAR_END = 4  # a one-sided domain is closed at up to 10,000 times the size of its numbers


class ProvenBox(InflatingBox):
    """A box around the instance in which the prediction cannot change.

    `is_stuck` stays true while counterexamples, and nothing else, have stopped every side that `widen` moved.
    """

    footholds = 257

    def __init__(self, oracle: ModelOracle[Any], deadline: Deadline) -> None:
        super().__init__(box_of(oracle.problem.instance, oracle.problem.free), oracle.problem.free)
        self.oracle, self.deadline, self.is_stuck = oracle, deadline, True
        self._n_undecided = 0
        self._is_close: bool | None = None
        self._shuns_close_calls = self._has_shunned = False

    def digits(self, feature: int) -> int:
        has_far_end = not side_of(self.space, feature).contains(side_of(self.oracle.problem.open_space, feature))
        return _DIGITS + _DIGITS_TO_A_FAR_END if has_far_end else _DIGITS

    def widen(self, feature: int) -> None:
        """A real bound would creep up to where rounding decides, which no certificate covers. It stops short."""
        is_real = feature not in self.space.listed and not self.space.integer[feature]
        self._shuns_close_calls, self._has_shunned = is_real and not self._is_close_already(), False
        n_undecided = self._n_undecided
        super().widen(feature)
        self._shuns_close_calls = False
        if side_of(self.box, feature).only_missing:
            self.is_stuck &= self._has_tried_every_number(feature)
        elif self._has_shunned:
            self.is_stuck &= self._has_counterexamples_beyond(feature)
        self.is_stuck &= self._n_undecided == n_undecided

    def _is_close_already(self) -> bool:
        """A box that was proven clear stays so, though a proof of it as a whole would allow for more rounding."""
        if self._is_close is not False:
            self._is_close = self.oracle.engine.comes_close(self.box, self.deadline)
        return bool(self._is_close)

    def accepts(self, wider: Space, added: Space) -> bool:
        self.deadline.check()
        is_close = self.oracle.engine.comes_close(added, self.deadline) if self._shuns_close_calls else None
        if is_close:
            self._has_shunned = True
            return False
        if is_close is False and self.oracle is self.oracle.engine:
            return True
        return self._is_refuted(added) is False

    def plateaus(self, feature: int) -> tuple[Array, Array] | None:
        return self.oracle.engine.plateaus(feature)

    def _is_refuted(self, region: Space) -> bool | None:
        """Whether a region has a counterexample, or None where the library's rounding leaves that undecided."""
        try:
            return self.oracle.find_in(region, self.deadline) is not None
        except TimeLimitError:
            raise
        except UndecidedError:
            self._n_undecided += 1
            return None

    def _has_tried_every_number(self, feature: int) -> bool:
        """Whether the footholds that were refused stand for all numbers of a feature's domain."""
        whole = side_of(self.space, feature)
        if whole.values is not None or whole.only_missing or self.plateaus(feature) is not None:
            return True
        return bool(self.space.integer[feature]) and whole.high - whole.low < self.footholds

    def _has_counterexamples_beyond(self, feature: int) -> bool:
        """Whether there is one in each part of a domain that the box leaves out: below it, above it, and NaN."""
        side, whole = side_of(self.box, feature), side_of(self.space, feature)
        parts = [Side(whole.low, side.low, False)] if whole.low < side.low else []
        parts += [Side(side.high, whole.high, False)] if side.high < whole.high else []
        parts += [Side(np.inf, -np.inf, True)] if whole.missing and not side.missing else []
        return all(self._is_refuted(with_side(self.box, feature, part)) for part in parts)


def proven_rule(oracle: ModelOracle[Any], avoided: list[int], deadline: Deadline, n_questions: int = 800) -> Rule:
    """`n_questions` says how much effort goes into covering more rows."""
    problem = oracle.problem
    proven, cut_short = ProvenBox(oracle, deadline), False
    proven.free(any_valued(problem))
    points = np.zeros((0, oracle.n_features)) if problem.data is None else problem.data.points()
    points = points[inside(problem.free, points) & oracle.are_possible(points)]
    try:
        for feature in avoided:
            proven.drop(feature)
        if len(points):
            _cover(proven, points, n_questions)
        for feature in by_rows_barred(proven.box, points):
            proven.drop(feature)
        for feature in by_rows_barred(proven.box, points):
            proven.widen(feature)
    except TimeLimitError:
        proven.is_stuck, cut_short = False, True
        warn("The time limit came first: the rule is proven, but it may be possible to widen it.")
    extent, ends_early = extent_of_proof(oracle, proven.box)
    maximal = proven.is_stuck and not ends_early
    standing = f"Proven {space_of(oracle)}" + ("." if maximal else ", but perhaps not as wide as it could be.")
    return replace(rule_of(oracle, extent, standing, proven=True), maximal=maximal, cut_short=cut_short)


def _cover(proven: ProvenBox, points: Array, n_questions: int) -> None:
    """Take the best box that a limited effort finds. Any is as good a start for widening as the instance."""
    effort = WorkLimit(proven.deadline, n_questions * _COVERING_MICROSECONDS_FOR_A_QUESTION)
    try:
        for box in MaximumCoverage(proven.oracle, proven.box, points, n_questions, effort).boxes():
            proven.box = box
    except TimeLimitError:
        raise
    except UndecidedError:
        pass


def by_rows_barred(box: Space, points: Array) -> list[int]:
    """The features, and first those that keep the most rows out of the box. Rows that are nearly in count most."""
    barred = ~allowed_values(box, points)
    weights = 0.5 ** barred.sum(axis=1)
    return list(map(int, np.argsort(-(weights @ barred), kind="stable")))
