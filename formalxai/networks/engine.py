"""The engine of networks."""

from collections.abc import Sequence

import numpy as np

from formalxai.models.decisions import NO_MARGIN, Goal
from formalxai.models.rounding import FLOAT32_UNIT, LINK_ROUNDINGS
from formalxai.networks.bounds import Aims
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
        """A goal has room for the rounding of the whole space. The bound has a tighter one for each box instead."""
        if log is not None:
            model, bits = self.problem.model, self.problem.model.validity.precision
            wiring = wiring_of(self.problem, _FOR_THE_CHECKER)
            if (is_narrow := self.near.schema.mask(model.bends) & (bits < 64)).any():
                sizes = model.magnitudes_in(self.problem.free, self.problem.schema) * model.size_slope
                wiring.slack_bias[: wiring.start[1]] += (
                    _FOR_THE_CHECKER * LINK_ROUNDINGS * FLOAT32_UNIT * sizes[is_narrow].sum()
                )
            return LoggingSplitter(self.sums, cut, wiring, checkers_aims(model, log), model, log)
        gaps = np.array([goal.gap(np.eye(len(self.problem.model.layers[-1].bias))) for goal in goals], float)
        low = np.array([goal.low for goal in goals]) + np.abs(gaps).sum(axis=1) * self.problem.slack
        high = np.array([goal.high for goal in goals])
        return NetworkSplitter(self.sums, cut, self._wiring, Aims(gaps, low, high))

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
