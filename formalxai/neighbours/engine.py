"""The engine of nearest neighbours: the tables that its kernels take."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from formalxai.models.decisions import Goal
from formalxai.neighbours.branch_and_bound import Contest, Election, bring_rows_home, search_rows
from formalxai.neighbours.model import NearestRows
from formalxai.oracles.close_calls import CloseCall, CloseCallError
from formalxai.oracles.problem import Problem
from formalxai.oracles.proof_log import ProofLog
from formalxai.oracles.query import Found
from formalxai.runtime.arrays import Array
from formalxai.runtime.bitsets import pack
from formalxai.splitting.boxes import new_boxes
from formalxai.splitting.engine import Splitter, SplittingEngine
from formalxai.splitting.linear_bounds import most_corners, new_relaxation
from formalxai.splitting.pieces import CutBox, SumTables

_UNSTEADY = (
    "At some point a tie decides, and the model's predict breaks it one way for a few rows and another for many. "
    "Fit it with algorithm='ball_tree', which always breaks it alike."
)
_FEW_ROWS = 256  # the library's chunk. It takes four for each thread to make a table large
_thread_pools = cache(ThreadpoolController)


class RowSplitter(Splitter):
    def __init__(self, sums: SumTables, cut: CutBox, election: Election, slack: float) -> None:
        super().__init__(sums, cut)
        count, n_classes, n_corners = len(election.row_class), len(election.is_wanted), most_corners(cut.pieces)
        self.election, self._slack = election, slack
        self.first_notes = pack(np.ones((1, count), bool))[0].view(float)
        self.boxes = new_boxes(cut.pieces, count, len(self.first_notes), depth_first=False)
        self.relaxed = new_relaxation(cut.pieces, count)
        (rows, classes, kept), (error, reference, nearness, lead) = np.empty((3, count), np.int64), np.empty((4, count))
        self.contest = Contest(
            members=self.boxes.notes.view(np.uint64),
            rows=rows,
            classes=classes,
            error=error,
            reference=reference,
            columns=np.empty((n_corners, count)),
            nearness=nearness,
            lead=lead,
            beaten=np.empty((n_classes + 1, count), np.int64),
            kept=kept,
            shifts=np.empty(n_corners),
            top=np.empty(election.k, np.int64),
            votes=np.empty((2, n_classes), np.int64),
            tally=np.empty(election.k + 1, np.int64),
        )

    def run(self, microseconds: float) -> int:
        return search_rows(
            self.sums, self.cut.pieces, self.boxes, self.relaxed, self.election, self.contest, microseconds
        )

    def bring_home(self, order: Array) -> None:
        bring_rows_home(self.sums, self.cut.pieces, self.boxes, self.election, self.contest, self._slack, order)

    def give_up_proving(self) -> None:
        self.election = self.election._replace(only_clear=True)


class NeighboursEngine(SplittingEngine[NearestRows]):
    """A goal is met where the class `plus` wins, whichever class it is set against."""

    def __init__(self, problem: Problem[NearestRows]) -> None:
        super().__init__(problem)
        self._magnitudes = problem.model.magnitudes_in(problem.free, problem.schema)

    def splitter(self, cut: CutBox, goals: Sequence[Goal], log: ProofLog | None) -> Splitter:
        return self._electing(cut, [goals[0].plus])

    def splitters_of_a_change(self, cut: CutBox, *, wary: bool = False) -> list[Splitter]:
        return [self._electing(cut, [goal.plus for goal in self.problem.goals])]

    def _electing(self, cut: CutBox, wanted: list[int]) -> Splitter:
        model = self.problem.model
        is_wanted, of_squares = np.isin(range(len(model.labels)), wanted), model.slack_of_squares(self._magnitudes)
        election = Election(model.row_class, model.row_reach, float(of_squares), model.k, is_wanted, only_clear=False)
        return RowSplitter(self.sums, cut, election, float(model.slack_of_sums(self._magnitudes)))

    def doubt_about(self, points: Array) -> CloseCallError | None:
        """Brute force shares the training rows among its threads for a small table, and not for a large one. Those two
        orders break a tie differently, so both are asked. The second is that of one thread."""
        n_threads = max((pool["num_threads"] for pool in _thread_pools().select(user_api="openmp").info()), default=1)
        if self.problem.model.black_box.unwrapped.final._fit_method != "brute" or n_threads == 1:
            return None
        few = np.array_split(points, 1 + len(points) // _FEW_ROWS)
        shared = np.concatenate(list(map(self.problem.check.predict, few)))
        with _thread_pools().limit(limits=1, user_api="openmp"):
            is_alike = (self.problem.check.predict(points) == shared).all()
        return None if is_alike else CloseCallError(_UNSTEADY)

    def judged(self, point: Array, goals: Sequence[Goal]) -> Found | CloseCall | None:
        if not (may_win := self.problem.model.may_win(point[None])[0])[goals[0].plus]:
            return None
        return Found(point) if may_win.sum() == 1 else CloseCall(point[None])
