"""Decide which features are irrelevant to a row's prediction: those that are in no AXp.

A sampled nuSHAP score of 0 is no proof, since the feature may be the pivot of a permutation that was not drawn. Nor is
any score on a sample. Of a black box nothing can be proven, so a feature must withstand a search for evidence instead.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from formalxai.attribution.checkpoint import Keep, KeptRows, RowParts
from formalxai.attribution.nushap.rows import Prepared
from formalxai.attribution.result import Attribution
from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.explanations.falsification import Doubt, falsify
from formalxai.explanations.marco import mark_relevant
from formalxai.models.black_box import BlackBox
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import CLOCK, Deadline
from formalxai.runtime.errors import (
    FormalXAIError,
    LimitError,
    NoExplanationError,
    UndecidedError,
    UnsupportedModelError,
)
from formalxai.runtime.workers import Workers

OracleOf: TypeAlias = Callable[[int], Prepared]  # from a row's position

_GRACE_SECONDS = 1  # to read off what an unfinished search has found


class Relevance(NamedTuple):
    """What is known of one row's features, in a `scope`. One that is marked in neither vector is undecided."""

    relevant: Array
    irrelevant: Array
    scope: str
    note: str = ""
    cut_short: bool = False
    seconds: float = 0.0

    @property
    def undecided(self) -> Array:
        return np.asarray(~self.relevant & ~self.irrelevant)


def shown_by(row: Attribution) -> Relevance:
    """What nuSHAP's scores prove by themselves. An irrelevant feature is never a true pivot, so its `lower` is 0."""
    is_proof = row.scope == "model"
    return Relevance((row.lower > 0) & is_proof, (row.upper == 0) & row.exact & is_proof, str(row.scope))


@dataclass(frozen=True)
class Prover:
    """What a comparison keeps, so as to decide irrelevance when it is asked to."""

    black_box: BlackBox
    on_model: Callable[[], OracleOf]  # makes the rows' oracles, or raises if the model cannot be imported
    on_sample: Callable[[], OracleOf]  # for that case
    workers: Workers
    kept: KeptRows
    time_limit: float | None

    def __call__(self, nushap: Attribution, time_limit: float | None) -> list[Relevance]:
        self.black_box.check_unchanged()
        oracle_of, found = self._start(nushap)

        def compute(waiting: list[int], keep: Keep) -> None:
            tasks = [(row, found[row]) for row in waiting]
            self.workers.map(partial(_timed, oracle_of, time_limit), tasks, len(tasks), "Relevance", done=keep)

        undecided = [row for row, known in enumerate(found) if known.undecided.any()]
        decided = replace(self.kept, time_limit=time_limit).resume(undecided, compute)
        return [Relevance(**decided[row]) if row in decided else known for row, known in enumerate(found)]

    def _start(self, nushap: Attribution) -> tuple[OracleOf, list[Relevance]]:
        """The oracles to ask, and what is known already. Only the model gives proofs, so it is asked if it can be."""
        known = [shown_by(row) for row in nushap]
        try:
            return self.on_model(), [row._replace(scope="model") for row in known]
        except FormalXAIError:
            return self.on_sample(), known


def _timed(oracle_of: OracleOf, time_limit: float | None, task: tuple[int, Relevance]) -> RowParts:
    (row, known), start = task, CLOCK.now()
    try:
        found = _decide(oracle_of(row), known, Deadline(time_limit))
    except (UnsupportedModelError, LimitError) as error:  # this row has no oracle, and the others may
        found = known._replace(note=str(error))
    return found._replace(seconds=CLOCK.now() - start)._asdict()


def _decide(row: Prepared, known: Relevance, deadline: Deadline) -> Relevance:
    oracle, relevant = row.oracle, known.relevant.copy()
    try:
        doubt = falsify(oracle, np.ones(len(relevant), bool), deadline)
        cache = CachedOracle(oracle, deadline if oracle.scope == "model" else deadline.at_least(_GRACE_SECONDS))
        cache.require_waxp()
        mark_relevant(cache, relevant)
    except NoExplanationError as error:
        nothing = np.zeros_like(relevant)
        return Relevance(nothing, nothing, known.scope, str(error))
    except (UndecidedError, LimitError) as error:
        is_open = (oracle.candidates() & ~known.irrelevant & ~relevant) | (oracle.scope == "sample")
        doubt = Doubt.after(error, is_open)
    is_decided, is_in_doubt = ~doubt.features, bool(doubt.features.any())
    note = " ".join(filter(None, [row.note, doubt.reason if is_in_doubt else ""]))
    cut_short = row.cut_short or (is_in_doubt and doubt.cut_short)
    return Relevance(relevant & is_decided, ~relevant & is_decided, known.scope, note, cut_short)
