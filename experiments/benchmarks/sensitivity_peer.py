"""The largest change that one feature can make in an XGBoost margin, as a MILP in HiGHS.

It is the encoding of Kantchelian, Tygar and Joseph (arXiv:1509.07892), on two points that share all other features. A
binary variable says that a number is below a threshold, and a continuous one that a leaf is reached. Both points share
the variable of a leaf whose path does not test the feature, and trees that never test it are left out.
"""

import json
from collections import defaultdict
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array


def largest_change(
    model: Any, data: pd.DataFrame, feature: int, time_limit: float, *, presolve: bool = True
) -> float | None:
    """To within 1%, over the data's ranges. None at the time limit."""
    trees = json.loads(model.get_booster().save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    columns: dict[Any, int] = defaultdict(lambda: len(columns))
    gains: dict[int, float] = defaultdict(float)
    rows: list[tuple[dict[int, float], float, float]] = []

    def leaves(tree: dict[str, Any], node: int, side: int, is_apart: bool) -> list[int]:
        if tree["left_children"][node] < 0:
            leaf = columns["leaf", tree["id"], node, side * is_apart]
            gains[leaf] += (1 - 2 * side) * tree["split_conditions"][node]
            return [leaf]
        j = tree["split_indices"][node]
        below = columns["below", j, side * (j == feature), tree["split_conditions"][node]]
        left, right = (
            leaves(tree, tree[key][node], side, is_apart or j == feature) for key in ("left_children", "right_children")
        )
        rows.append((dict.fromkeys(left, 1.0) | {below: -1.0}, -np.inf, 0))
        rows.append((dict.fromkeys(right, 1.0) | {below: 1.0}, -np.inf, 1))
        return left + right

    for tree in trees:
        if any(
            j == feature and left >= 0 for j, left in zip(tree["split_indices"], tree["left_children"], strict=True)
        ):
            for side in (0, 1):
                reached = leaves(tree, 0, side, False)
                rows.append((dict.fromkeys(reached, 1.0), 1, 1))
    tests = sorted(key for key in columns if key[0] == "below")
    rows += [
        ({columns[one]: 1.0, columns[other]: -1.0}, -np.inf, 0)
        for one, other in pairwise(tests)
        if one[:3] == other[:3]
    ]

    low, high, is_binary = np.zeros(len(columns)), np.ones(len(columns)), np.zeros(len(columns))
    least, most = data.min().to_numpy(np.float32), data.max().to_numpy(np.float32)
    for key in tests:
        at, j, threshold = columns[key], key[1], np.float32(key[3])
        low[at], high[at], is_binary[at] = most[j] < threshold, least[j] < threshold, 1
    row, column, factor = zip(
        *((k, *entry) for k, (own, _, _) in enumerate(rows) for entry in own.items()), strict=True
    )
    result = milp(
        [-gains[at] for at in range(len(columns))],
        constraints=LinearConstraint(coo_array((factor, (row, column))), *np.array([own[1:] for own in rows]).T),
        integrality=is_binary,
        bounds=Bounds(low, high),
        options={"time_limit": time_limit, "mip_rel_gap": 0.01, "presolve": presolve},
    )
    return -float(result.fun) if result.status == 0 else None
