"""Pivots on a linear model, where freeing a feature adds its weight to each goal's gap."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from formalxai.core.compiled import compiled_lean
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.oracles.base import Oracle
from formalxai.oracles.pivots import PivotFinder, settle_by_queries


class VotingGame(NamedTuple):
    weights: Array  # (goals, features)
    gaps: Array  # by goal, with every feature fixed
    low: Array
    high: Array


@dataclass(frozen=True)
class VotingPivots(PivotFinder):
    oracle: Oracle
    game: VotingGame

    def settle(self, orders: Array, n_free: Array, deadline: Deadline) -> None:
        deadline.check()
        is_close = np.zeros(len(orders), bool)
        _add_up(self.game, orders, n_free, is_close)
        deadline.spend(self.game.weights.size * len(orders) / 200)
        for draw in np.flatnonzero(is_close):
            n_free[draw] = settle_by_queries(self.oracle, orders[draw], int(n_free[draw]), deadline)


@compiled_lean
def _add_up(game: VotingGame, orders: Array, n_free: Array, is_close: Array) -> None:
    """Lower `n_free` to where a goal is certainly met, and mark the draws in which one may be met before that."""
    for draw in range(len(orders)):
        for goal in range(len(game.gaps)):
            gap = game.gaps[goal]
            for place in range(n_free[draw] - 1):
                gap += game.weights[goal, orders[draw, place]]
                if gap >= game.high[goal]:
                    n_free[draw] = place + 1
                    break
                is_close[draw] |= gap >= game.low[goal]
