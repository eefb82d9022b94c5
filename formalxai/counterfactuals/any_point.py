"""Any counterexample in a region, under the Lagrangian bound of the search for the nearest.

A box costs it far more than one costs the oracle's own search, so that comes first. But where very many small
trees pull each feature both ways, as CatBoost's do, this bound is so much tighter that it proves in a fraction of a
second what the other cannot in a minute.
"""

import numpy as np

from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array
from formalxai.counterfactuals.boxes import new_box
from formalxai.counterfactuals.choices import Choices, forest_of
from formalxai.counterfactuals.descent import CLOSE, FOUND, NONE, SLICE_MICROSECONDS, descend, new_forks
from formalxai.counterfactuals.remnants import new_remnant
from formalxai.counterfactuals.tolls import new_tolls
from formalxai.models.decisions import Goal
from formalxai.problems.grid import Grid


def any_point(grid: Grid, goal: Goal, region: Array, deadline: Deadline) -> Array | None:
    """The cells of a point in the region that meets the goal, or None if there is none."""
    # Leaving home costs 1, which keeps the point near the instance. The limits allow any number of such moves.
    cells = grid.cells
    is_away = (np.arange(len(region)) != grid.home[cells.feature]).astype(float)
    choices = Choices(cells.start, cells.special, cells.low, np.array([np.where(region, is_away, np.inf), is_away]))
    limits = np.full(2, len(grid.home) + 1.0)
    forest = forest_of(grid, (goal,), None)
    box, remnant, tolls = new_box(forest, choices), new_remnant(forest, choices), new_tolls(forest, choices)
    forks, status = new_forks(choices, tolls), NONE
    while True:
        deadline.check()
        status = descend(forest, choices, box, remnant, tolls, forks, limits, status == CLOSE)
        deadline.spend(SLICE_MICROSECONDS)
        if status == NONE:
            return None
        if status == FOUND or (status == CLOSE and grid.problem.referee.settles(goal, grid.point(box.cheapest))):
            return box.cheapest.astype(grid.home.dtype)
