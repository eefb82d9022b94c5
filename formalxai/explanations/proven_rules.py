"""Proven rules: find a proven box around the instance that holds many rows, and then widen every side.

A box that is refuted stays refuted when it grows. So a side that is stuck is stuck for good, and one pass over the
features ends with a box in which no condition can be dropped or widened.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.core.boxes import allowed_values, box_of, inside, narrowed_features
from formalxai.core.domains import Space
from formalxai.core.errors import FormalXAIWarning, TimeLimitError, UndecidedError
from formalxai.core.runtime import Deadline, WorkLimit
from formalxai.core.schema import Array
from formalxai.explanations.covering import Covering
from formalxai.explanations.rule import Rule, rule_of
from formalxai.explanations.widening import WideningBox
from formalxai.explanations.wording import space_of
from formalxai.oracles.on_model import ModelOracle

_MOST_CHECKS = 5_000  # of the deadline, which count the work of choosing rows


class ProvenBox(WideningBox):
    """A box around the instance in which the prediction cannot change."""

    digits = 8
    footholds = 257

    def __init__(self, oracle: ModelOracle[Any], deadline: Deadline) -> None:
        super().__init__(box_of(oracle.problem.instance, oracle.problem.free), oracle.problem.free)
        self.oracle, self.deadline = oracle, deadline
        self._shuns_close_calls = False

    def widen(self, feature: int) -> None:
        """A real bound would creep up to where rounding decides, which no certificate covers. It stops short."""
        is_real = feature not in self.space.listed and not self.space.integer[feature]
        self._shuns_close_calls = is_real and not self.oracle.ends_in_close_call(self.box)
        super().widen(feature)
        self._shuns_close_calls = False

    def accepts(self, wider: Space, added: Space) -> bool:
        self.deadline.check()
        if self._shuns_close_calls and self.oracle.ends_in_close_call(added):
            return False
        try:
            return self.oracle.find_in(added, self.deadline) is None
        except TimeLimitError:
            raise
        except UndecidedError:  # the library's rounding decides there, so there can be no proof
            return False

    def plateaus(self, feature: int) -> tuple[Array, Array] | None:
        return self.oracle.plateaus(feature)


def proven_rule(oracle: ModelOracle[Any], avoided: list[int], deadline: Deadline, n_questions: int = 800) -> Rule:
    """`n_questions` says how much effort goes into covering more rows."""
    problem = oracle.problem
    proven = ProvenBox(oracle, deadline)
    points = np.zeros((0, oracle.n_features)) if problem.data is None else problem.data.points()
    points = points[inside(problem.free, points) & oracle.are_possible(points)]
    maximal = True
    try:
        for feature in avoided:
            proven.drop(feature)
        if len(points):
            _cover(proven, points, n_questions)
        for feature in _by_rows_barred(proven.box, points):
            proven.drop(feature)
        for feature in _by_rows_barred(proven.box, points):
            proven.widen(feature)
    except TimeLimitError:
        maximal = False
        message = "The time limit came first: the rule is proven, but it may be possible to widen it."
        warnings.warn(message, FormalXAIWarning, stacklevel=3)
    standing = f"Proven {space_of(oracle)}" + ("." if maximal else ", but perhaps not as wide as it could be.")
    reach = _reach(oracle, proven.box)
    return rule_of(oracle, proven.box, problem.free, standing, reach=reach, proven=True, maximal=maximal)


def _cover(proven: ProvenBox, points: Array, n_questions: int) -> None:
    """Take the best box that a limited effort finds. Any is as good a start for widening as the instance."""
    effort = WorkLimit(proven.deadline, _MOST_CHECKS)
    try:
        for box in Covering(proven.oracle, proven.box, points, n_questions, effort).boxes():
            proven.box = box
    except TimeLimitError:
        raise
    except UndecidedError:
        pass


def _by_rows_barred(box: Space, points: Array) -> list[int]:
    """The features, and first those that keep the most rows out of the box. Rows that are nearly in count most."""
    barred = ~allowed_values(box, points)
    weights = 0.5 ** barred.sum(axis=1)
    return list(map(int, np.argsort(-(weights @ barred), kind="stable")))


def _reach(oracle: ModelOracle[Any], box: Space) -> Space:
    """The box, and beyond the data's range of a feature without a condition, as far as the model stays constant."""
    space, data = oracle.problem.free, oracle.problem.data
    if data is None:
        return box
    observed = Space.observed(data)
    is_open = ~space.declared & (space.low <= observed.low) & (observed.high <= space.high) & (space.low <= space.high)
    is_open[[*narrowed_features(box, space), *space.listed]] = False
    low, high = box.low.copy(), box.high.copy()
    for feature in np.flatnonzero(is_open).tolist():
        if (plateaus := oracle.plateaus(feature)) is not None:
            firsts, lasts = plateaus
            low[feature], high[feature] = firsts[firsts <= low[feature]][-1], lasts[lasts >= high[feature]][0]
    return replace(box, low=low, high=high)
