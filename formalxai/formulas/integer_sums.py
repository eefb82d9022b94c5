"""A goal on a tree ensemble in whole numbers, as solvers want it. Every rounding favours a change of prediction."""

import math
from typing import NamedTuple

import numpy as np

from formalxai.core.schema import Array
from formalxai.models.decisions import Goal
from formalxai.models.trees import Gaps
from formalxai.problems.grid import Grid

_BITS = 30  # a sum of leaves is scaled to below 2³⁰. Fewer bits would only give more close calls
_BEYOND_ANY_SUM = 2 << _BITS


class WholeGoal(NamedTuple):
    """If a point meets `goal`, the `worth` of the leaves that it reaches adds up to `least` or more."""

    goal: Goal
    gaps: Gaps
    worth: Array  # by node
    least: int


def whole_goals(grid: Grid) -> list[WholeGoal]:
    found = []
    for goal in grid.problem.goals:
        gaps = grid.gaps(goal)
        size = float(np.maximum.reduceat(np.abs(gaps.upper), grid.model.nodes.roots).sum())
        scale = 1.0 if grid.model.is_exact else 2.0 ** (_BITS - math.frexp(size)[1])  # a power of two scales exactly
        least = math.ceil(np.clip((goal.low - gaps.base) * scale, -_BEYOND_ANY_SUM, _BEYOND_ANY_SUM))
        found.append(WholeGoal(goal, gaps, np.ceil(gaps.upper * scale).astype(np.int64), least))
    return found
