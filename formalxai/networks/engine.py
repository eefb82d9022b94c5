"""The engine of networks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from formalxai.models.decisions import NO_MARGIN, Goal
from formalxai.models.rounding import FLOAT32_UNIT, LINK_ROUNDINGS
from formalxai.networks.bounds import Aims, Wiring
from formalxai.networks.model import Network
from formalxai.networks.proofs import LoggingSplitter, checkers_aims
from formalxai.networks.splitter import CLEAR, NetworkSplitter, wiring_of
from formalxai.oracles.close_calls import CloseCall
from formalxai.oracles.problem import Problem
from formalxai.oracles.proof_log import ProofLog
from formalxai.oracles.query import Found, judged
from formalxai.runtime.arrays import Array
from formalxai.splitting.engine import Splitter, SplittingEngine
from formalxai.splitting.pieces import CutBox

# A proof must hold in the checker's arithmetic too, and between knots that enclose a bend with its wobbles.
_FOR_THE_CHECKER = 8.0


class NetworkEngine(SplittingEngine[Network]):
    def __init__(self, problem: Problem[Network]) -> None:
        super().__init__(problem)
        self._wiring = wiring_of(problem)

    def splitter(self, cut: CutBox, goals: Sequence[Goal], log: ProofLog | None) -> Splitter:
        if log is None:
            return NetworkSplitter(self.sums, cut, self._wiring, self._aims(goals))
        model = self.problem.model
        return LoggingSplitter(self.sums, cut, self._wiring_for_the_checker, checkers_aims(model, log), model, log)

    def splitters_of_a_change(self, cut: CutBox, *, wary: bool = False) -> list[Splitter]:
        sums, wiring = self.sums, self._wiring
        if wary:
            sums = sums._replace(slack_slope=CLEAR * sums.slack_slope, slack_at_home=CLEAR * sums.slack_at_home)
            wiring = self._wiring_for_the_checker
            wiring = wiring._replace(slack_weights=CLEAR * wiring.slack_weights, slack_bias=CLEAR * wiring.slack_bias)
        return [NetworkSplitter(sums, cut, wiring, self._aims([goal])) for goal in self.problem.goals]

    @cached_property
    def _wiring_for_the_checker(self) -> Wiring:
        model, wiring = self.problem.model, wiring_of(self.problem, _FOR_THE_CHECKER)
        is_narrow = self.near.schema.mask(model.bends) & (model.validity.precision < 64)
        sizes = model.magnitudes_in(self.problem.free, self.problem.schema) * model.size_slope
        wiring.slack_bias[: wiring.start[1]] += (
            _FOR_THE_CHECKER * LINK_ROUNDINGS * FLOAT32_UNIT * sizes[is_narrow].sum()
        )
        return wiring

    def _aims(self, goals: Sequence[Goal]) -> Aims:
        """A goal has room for the rounding of the whole space. The bound has a tighter one for each box instead."""
        gaps = np.array([goal.gap(np.eye(len(self.problem.model.layers[-1].bias))) for goal in goals], float)
        low = np.array([goal.low for goal in goals]) + np.abs(gaps).sum(axis=1) * self.problem.slack
        return Aims(gaps, low, np.array([goal.high for goal in goals]))

    def judged(self, point: Array, goals: Sequence[Goal]) -> Found | CloseCall | None:
        return judged(point, self.problem.model.margins(point[None])[0], self._goals_at(point, goals, 1))

    def is_clear(self, point: Array, goals: Sequence[Goal]) -> bool:
        margins = self.problem.model.margins(point[None])[0]
        return isinstance(judged(point, margins, self._goals_at(point, goals, CLEAR)), Found)

    def _goals_at(self, point: Array, goals: Sequence[Goal], count: int) -> list[Goal]:
        """With so many slacks of one point, in place of that of the whole space."""
        spare = self.problem.slack - count * float(self.problem.model.slack_at(point[None])[0])
        rooms = [spare * sum(margin != NO_MARGIN for margin in goal[:2]) for goal in goals]
        return [
            goal._replace(low=goal.low + room, high=goal.high - room) for goal, room in zip(goals, rooms, strict=True)
        ]
