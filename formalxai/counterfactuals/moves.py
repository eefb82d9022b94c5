"""Good points, quickly and without proof, by moving one feature at a time. They give the search its limit."""

import numpy as np

from formalxai.core.compiled import compiled
from formalxai.core.schema import Array
from formalxai.counterfactuals.choices import CHANGES, PRICE, Choices, Forest, child, leaf_below
from formalxai.counterfactuals.kernels import inner

_MOST_MOVES = 200


@compiled
def improve(forest: Forest, choices: Choices, limits: Array, chosen: Array, home: Array, tries: int) -> float:
    """Lead these cells to ones that surely complete the route, and return their total, or infinity on failure.

    Then, up to `tries` times, send a feature home and mend the point without it, if that is cheaper.
    """
    gains = np.empty((len(choices.value) + 1, len(forest.low)))
    stack, trial = np.empty((len(forest.cut), 3), np.int64), chosen.copy()
    total = _settle(forest, choices, limits, chosen, len(chosen), gains, stack)
    stale = 0
    for turn in range(tries * len(chosen) if total < np.inf else 0):
        j = turn % len(chosen)
        stale += 1
        if tries == 0 or stale > len(chosen):
            break
        if chosen[j] != home[j]:
            tries -= 1
            for k in range(len(chosen)):
                trial[k] = home[k] if k == j else chosen[k]
            other = _settle(forest, choices, limits, trial, j, gains, stack)
            if other < total:
                total = other
                stale = 0
                for k in range(len(chosen)):
                    chosen[k] = trial[k]
    return total


@inner
def _settle(
    forest: Forest, choices: Choices, limits: Array, chosen: Array, barred: int, gains: Array, stack: Array
) -> float:
    """While the goals are missed, take the move that gains most for its price. After that, the one that saves most."""
    prices, changes, goals = choices.spends[PRICE], choices.spends[CHANGES], len(forest.low)
    missing = gains[len(prices)]
    for _ in range(_MOST_MOVES):
        _survey(forest, choices, limits, chosen, gains, stack)
        total = count = shortfall = 0.0
        for cell in chosen:
            total, count = total + prices[cell], count + changes[cell]
        for goal in range(goals):
            shortfall += max(0.0, missing[goal])
        best, best_feature, best_score = -1, -1, 0.0
        for j, own in enumerate(chosen):
            for cell in range(choices.start[j], choices.start[j + 1]):
                more_changes = changes[cell] - changes[own]
                if prices[cell] > limits[PRICE] or (more_changes > 0 and count >= limits[CHANGES]):
                    continue
                remaining = 0.0
                for goal in range(goals):
                    remaining += max(0.0, missing[goal] - gains[cell, goal])
                if shortfall == 0:
                    score = prices[own] - prices[cell] if remaining == 0 else 0.0
                elif j != barred and remaining < shortfall * (1 - 1e-9):
                    score = (shortfall - remaining) / max(prices[cell] - prices[own], 1e-12)
                else:
                    continue
                if score > best_score:
                    best, best_feature, best_score = cell, j, score
        if best < 0:
            return total if shortfall == 0 and count <= limits[CHANGES] else np.inf
        chosen[best_feature] = best
    return np.inf


@inner
def _survey(forest: Forest, choices: Choices, limits: Array, chosen: Array, gains: Array, stack: Array) -> None:
    """For each cell, what the gaps gain if its feature alone moves there. The last row is what they still miss."""
    goals, last = len(forest.low), len(choices.value)
    for cell in range(last + 1):
        for goal in range(goals):
            gains[cell, goal] = 0.0
    for root in forest.roots:
        own, node = leaf_below(forest, choices.special, root, chosen), root
        for goal in range(goals):
            gains[last, goal] += forest.lower[own, goal]
        while forest.left[node] >= 0:
            j, first = forest.feature[node], root
            while forest.feature[first] != j:
                first = child(forest, choices.special, first, chosen)
            if first == node:
                _survey_feature(forest, choices, limits, chosen, node, own, gains, stack)
            node = child(forest, choices.special, node, chosen)
    for goal in range(goals):
        gains[last, goal] = forest.high[goal] - gains[last, goal]
        for j in range(len(chosen)):
            for cell in range(choices.start[j] + 1, choices.special[j]):
                gains[cell, goal] += gains[cell - 1, goal]


@inner
def _survey_feature(
    forest: Forest, choices: Choices, limits: Array, chosen: Array, top: int, own: int, gains: Array, stack: Array
) -> None:
    """The part of one tree, from the first node on the point's path that tests a feature. The gain of an ordered cell
    is entered as the difference from the one before."""
    goals = len(forest.low)
    j = forest.feature[top]
    kept, special = chosen[j], choices.special[j]
    for cell in range(special, choices.start[j + 1]):
        if choices.spends[PRICE, cell] <= limits[PRICE]:
            chosen[j] = cell
            leaf = leaf_below(forest, choices.special, top, chosen)
            for goal in range(goals):
                gains[cell, goal] += forest.lower[leaf, goal] - forest.lower[own, goal]
    chosen[j] = kept
    stack[0, 0], stack[0, 1], stack[0, 2], depth = top, choices.start[j], special, 1
    while depth > 0:
        depth -= 1
        node, first, end = stack[depth, 0], stack[depth, 1], stack[depth, 2]
        while first < end and forest.left[node] >= 0:
            if forest.feature[node] == j:
                cut = forest.cut[node]
                stack[depth, 0], stack[depth, 1], stack[depth, 2] = forest.right[node], max(first, cut), end
                node, end, depth = forest.left[node], min(end, cut), depth + 1
            else:
                node = child(forest, choices.special, node, chosen)
        if first < end:
            for goal in range(goals):
                gain = forest.lower[node, goal] - forest.lower[own, goal]
                gains[first, goal] += gain
                if end < special:
                    gains[end, goal] -= gain
