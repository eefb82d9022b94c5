"""The mean nuSHAP scores of many rows: the chance of being the pivot, where the row is drawn too."""

from collections.abc import Callable

import numpy as np

from formalxai.oracles.base import Oracle
from formalxai.shapley.nushap import Request, Run, score
from formalxai.shapley.scores import Scores, exact_scores


def mean_nushap(oracle_of: Callable[[int], Oracle], n_rows: int, request: Request, run: Run) -> tuple[Scores, int]:
    """The scores, and the number of rows in their mean."""
    exact = Request("exact", request.accuracy)
    found = [score(oracle_of(row), exact, run) for row in range(n_rows)]
    return exact_scores(np.mean([row.values for row in found], axis=0), "exact", sum(row.work for row in found)), n_rows
