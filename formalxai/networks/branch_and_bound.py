"""Branch and bound on a network.

For each box: bound the neurons, tune the dual bound, and close the box if that is below 0. Otherwise try the point that
attains the bound, cut off the part of the box in which the bound is below 0, and split what is left. An undecided
neuron loosens the bound by |c| times the height of its chord. The input with the greatest share in those heights is
halved, unless switching one neuron on and off promises more, as it does where very many features are free.
"""

import numpy as np

from formalxai.networks.bounds import Aims, Neurons, Wiring, bound_neurons, dual_bound, margins_from, tune
from formalxai.runtime.arrays import Floats, Ints
from formalxai.runtime.compiling import compiled, inner
from formalxai.splitting.boxes import (
    CERTAIN,
    EMPTY,
    FULL,
    HOME,
    PAUSED,
    POSSIBLE,
    Boxes,
    add_terms,
    add_way_home,
    best_to_split,
    copy,
    has_room,
    put_back,
    split,
    take_next,
)
from formalxai.splitting.linear_bounds import Relaxation, clip, clip_to_budget, dot, has_budget, round_off
from formalxai.splitting.pieces import Pieces, SumTables

# No proof rests on these.
_MOST_STEPS = 8  # of the subgradient, for a box. Its halves go on from where it ends
_WORTH_STEPS = 3  # another is taken if so many like the last would close the box
_OVERSHOOT = 1.2
_OPTIMISM = 0.2  # a box's rank is this far from its candidate's lead to its bound
_LARGE_CLIP = 0.3  # a box that has lost this share of a range is bounded again before it is split
_FOR_SWITCHING, _FOR_SWITCHING_IN_A_BUDGET = 1.5, 5.0  # there, halving one range narrows the neurons less


@compiled
def search_network(
    sums: SumTables,
    pieces: Pieces,
    boxes: Boxes,
    relaxed: Relaxation,
    wiring: Wiring,
    aims: Aims,
    neurons: Neurons,
    microseconds: float,
) -> int:
    boxes.work[0], status = 0.0, PAUSED
    while status == PAUSED and boxes.work[0] <= microseconds:
        if not boxes.queue.n_waiting[0]:
            return EMPTY
        if not has_room(boxes):
            return FULL
        key = take_next(boxes)
        boxes.work[0] += 0.1
        clipped = clip_to_budget(sums, pieces, boxes, relaxed) if has_budget(pieces) else 0
        neurons.is_bounded[0] = not clipped
        if clipped:
            if clipped > 0:
                put_back(boxes, key)
        elif bound_neurons(sums, pieces, boxes, relaxed, wiring, neurons):
            status = _visit(sums, pieces, boxes, relaxed, wiring, aims, neurons)
    return status


@inner
def _visit(
    sums: SumTables,
    pieces: Pieces,
    boxes: Boxes,
    relaxed: Relaxation,
    wiring: Wiring,
    aims: Aims,
    neurons: Neurons,
) -> int:
    before = np.inf
    for step in range(_MOST_STEPS + 1):
        bound, rounding = dual_bound(sums, pieces, boxes, relaxed, wiring, aims, neurons)
        if bound < 0:
            return PAUSED
        if step == _MOST_STEPS or (before - bound) * _WORTH_STEPS < bound:
            break
        if not tune(sums, pieces, boxes, relaxed, wiring, aims, neurons, _OVERSHOOT * bound):
            break
        before = bound

    round_off(sums, pieces, boxes, relaxed)
    copy(boxes.base, neurons.value)
    add_terms(sums, pieces, boxes, boxes.candidate, 1.0, neurons.value)
    margins_from(wiring, neurons, neurons.value)
    margins = neurons.value[len(neurons.tuning) :]
    lead = _lead(aims, margins, aims.low)
    status = CERTAIN if _lead(aims, margins, aims.high) >= 0 else POSSIBLE if lead >= -rounding else PAUSED

    neuron, promise = _score(boxes, relaxed, neurons)
    # In a deep network, halving an input also tightens the bounds on the later layers.
    promise *= (_FOR_SWITCHING_IN_A_BUDGET if has_budget(pieces) else _FOR_SWITCHING) / (len(wiring.start) - 2) ** 2
    key = lead + _OPTIMISM * (bound - lead)
    if best_to_split(boxes) < 0:
        return POSSIBLE if status == PAUSED else status
    lost, feature = clip(sums, pieces, boxes, relaxed, bound), best_to_split(boxes)
    if lost > _LARGE_CLIP or feature < 0:
        put_back(boxes, key)
    elif promise > boxes.scores[feature]:
        for switch in (-1.0, 1.0):
            neurons.switch[neuron], neurons.tuning[neuron] = switch, 0.0
            put_back(boxes, key)
    else:
        split(pieces, boxes, feature, key)
    return status


@inner
def _lead(aims: Aims, margins: Floats, levels: Floats) -> float:
    """The least by which a gap is above its level."""
    least = np.inf
    for goal in range(len(levels)):
        least = min(least, dot(aims.gaps[goal], margins) - levels[goal])
    return least


@inner
def _score(boxes: Boxes, relaxed: Relaxation, neurons: Neurons) -> tuple[int, float]:
    """Add to each mover's score its share in the heights of the chords. Return the best neuron, and its height."""
    n_hidden = len(neurons.tuning)
    rates, sizes, best, highest = neurons.rows[0, :n_hidden], neurons.rows[1, :n_hidden], 0, 0.0
    for i in range(n_hidden):
        least, most, worth = min(neurons.lower[i], 0.0), max(neurons.upper[i], 0.0), neurons.worth[i]
        height = -least * most / (most - least + 1e-300) * (worth if worth > 0 else -worth / 2)
        if worth > 0 and height > highest:
            best, highest = i, height
        # A neuron that is decided still counts a little, so that every box is split somewhere sensible.
        if neurons.width[i]:
            rates[i] = height / neurons.width[i] + abs(worth) * (0.1 if neurons.switch[i] else 1e-6)
        else:
            rates[i] = 1e-6 * abs(neurons.multiplier[i]) + 1e-12
    for m, j in enumerate(boxes.movers[: boxes.n_movers[0]]):
        share = 0.0
        for corner in range(relaxed.first_corner[m], relaxed.first_corner[m + 1]):
            column = neurons.columns[corner]
            for i in range(n_hidden):
                sizes[i] = abs(column[i])
            share = max(share, dot(rates, sizes))
        boxes.scores[j] += share
    return best, highest


@compiled
def bring_home(
    sums: SumTables, pieces: Pieces, boxes: Boxes, wiring: Wiring, aims: Aims, neurons: Neurons, order: Ints
) -> None:
    """`neurons.value` is still that of the candidate."""
    spot, value, trial, n_first = boxes.candidate, neurons.value, neurons.centre, wiring.start[1]
    for j in order:
        if spot.piece[j] != HOME:
            copy(value[:n_first], trial)
            add_way_home(sums, pieces, spot, j, trial)
            margins_from(wiring, neurons, trial)
            if _lead(aims, trial[len(neurons.tuning) :], aims.high) >= 0:
                spot.piece[j] = HOME
                copy(trial[:n_first], value)
