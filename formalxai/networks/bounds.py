"""An upper bound on a network's gaps over a box, by Lagrangian duality.

Give each neuron a multiplier λ for the equation z = relu(z_before) · W + b that defines it, and let c = W λ_next be
what its output is worth to the next layer. Then, for *any* λ whose last layer is the weighted gaps,

    gaps ≤ max_x λ_first · sums(x) + Σ_neurons [max_{l ≤ z ≤ u} (c · relu(z) − λ z) + |λ| e] + Σ λ · b.

l and u bound the neuron over the box, and e is the library's rounding there. See Wong and Kolter (arXiv:1711.00851) and
Dvijotham et al. (arXiv:1803.06567). The multipliers are chosen from the last layer backward, as in CROWN:

    a neuron that is on has λ = c, and one that is off has λ = 0;
    an undecided one that helps the goal (c > 0) is bounded by its chord, λ = c · u / (u − l);
    one that does not is bounded by a line of any slope α in [0, 1], λ = c · α;
    one that the search has switched on has λ = c + β, and one that it has switched off has λ = −β, with β ≥ 0.

α and β are tuned by subgradient steps (Wang et al., β-CROWN, arXiv:2103.06624). In each, the subgradient for a neuron
is its z in the relaxed network, at the point that attains the bound.
"""

from typing import NamedTuple

import numpy as np

from formalxai.runtime.arrays import Flags, FloatMatrix, Floats, Ints
from formalxai.runtime.compiling import inner
from formalxai.runtime.records import record
from formalxai.splitting.boxes import Boxes, add_term, add_terms, copy, slack_of_sums
from formalxai.splitting.linear_bounds import Relaxation, add_rises, dot, find_corners, lagrangian_bound, total_of
from formalxai.splitting.pieces import Pieces, SumTables

UNTUNED = -1.0
_SLOPES = 10_000  # α has few digits, since certificates list it


@record
class Wiring(NamedTuple):
    """Neurons are numbered layer by layer, and the margins come last. The matrices have a row for each neuron after the
    first layer, over the layer before it."""

    start: Ints  # by layer, its first neuron, with one more for the end
    weights: FloatMatrix
    magnitudes: FloatMatrix  # |weights|
    slack_weights: FloatMatrix  # a neuron's e is |inputs| · slack_weights + slack_bias
    bias: Floats  # by neuron
    slack_bias: Floats


@record
class Aims(NamedTuple):
    """Goals that a point must all meet."""

    gaps: FloatMatrix  # (goals, margins): each gap as a sum of margins
    low: Floats  # which the library's own gap must reach
    high: Floats  # and from which on ours is certain to


@record
class Neurons(NamedTuple):
    """What is known of each over the box in hand."""

    lower: Floats
    upper: Floats
    error: Floats
    width: Floats  # upper − lower before any switch, or 0 if that leaves it decided
    centre: Floats  # z is within `radius` of its centre plus what the `columns` of the corners add
    radius: Floats
    columns: FloatMatrix
    multiplier: Floats  # λ
    worth: Floats  # c
    value: Floats  # z at some point
    rows: FloatMatrix  # scratch space
    zeros: Floats
    is_bounded: Flags  # one: whether the last visit has got as far as the neurons
    # These three are the box's notes.
    tuning: Floats  # α or β
    switch: Floats  # 1 if the search has switched it on, and -1 if off
    weight: Floats  # by goal. They sum to 1


@inner
def bound_neurons(
    sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation, wiring: Wiring, neurons: Neurons
) -> bool:
    """Find l, u and e, layer by layer. Return False if the switches leave no point.

    Each z is an affine form in the corners, plus a radius. A ReLU passes it on with the slope of its chord, and adds
    half the chord's height to both its centre and its radius (Weng et al., Fast-Lin, arXiv:1804.09699).
    """
    n_corners, cheapest, n_layers = find_corners(sums, pieces, boxes, relaxed), relaxed.cheapest, len(wiring.start) - 1
    n_first, lower, upper, error = wiring.start[1], neurons.lower, neurons.upper, neurons.error
    copy(boxes.base, neurons.centre)
    add_terms(sums, pieces, boxes, cheapest, 1.0, neurons.centre)
    for m, j in enumerate(boxes.movers[: boxes.n_movers[0]]):
        for corner in range(relaxed.first_corner[m], relaxed.first_corner[m + 1]):
            column, row = neurons.columns[corner], pieces.row[relaxed.corner_piece[corner]]
            column[:n_first] = 0.0
            add_term(sums, j, 0, relaxed.corner_number[corner] - cheapest.number[j], 1.0, column)
            if row != pieces.row[cheapest.piece[j]]:
                add_term(sums, j, row, 0.0, 1.0, column)
                add_term(sums, j, pieces.row[cheapest.piece[j]], 0.0, -1.0, column)
    slack = slack_of_sums(sums, boxes)
    for i in range(n_first):
        error[i] = neurons.radius[i] = slack + wiring.slack_bias[i]

    for layer in range(n_layers - 1):
        first, stop, beyond = wiring.start[layer], wiring.start[layer + 1], wiring.start[layer + 2]
        centre, radius, low, high = (
            neurons.centre[first:stop],
            neurons.radius[first:stop],
            lower[first:stop],
            upper[first:stop],
        )
        for i in range(len(low)):
            low[i], high[i] = radius[i] - centre[i], radius[i] + centre[i]
        add_rises(pieces, boxes, relaxed, neurons.columns, first, -1.0, neurons.zeros, low)
        add_rises(pieces, boxes, relaxed, neurons.columns, first, 1.0, neurons.zeros, high)
        most, slope, passed = neurons.rows[0, : len(low)], neurons.rows[1, : len(low)], neurons.rows[2, : len(low)]
        switch, width, n_crossed = neurons.switch[first:stop], neurons.width[first:stop], 0
        for i in range(len(low)):
            width[i] = low[i] + high[i] if min(low[i], high[i]) > 0 else 0.0
            low[i] = max(-low[i], 0.0) if switch[i] > 0 else -low[i]
            high[i] = min(high[i], 0.0) if switch[i] < 0 else high[i]
            most[i] = max(high[i], 0.0)
            n_crossed += low[i] > high[i]
        if n_crossed:
            return False
        for i in range(stop, beyond):
            error[i] = dot(most, wiring.slack_weights[i - n_first]) + wiring.slack_bias[i]
        if layer == n_layers - 2:
            break
        for i in range(len(low)):
            slope[i] = 0.0 if high[i] <= 0 else high[i] / (high[i] - min(low[i], 0.0))
            half_height = -slope[i] * min(low[i], 0.0) / 2
            passed[i], most[i] = slope[i] * centre[i] + half_height, slope[i] * radius[i] + half_height
        for i in range(stop, beyond):
            neurons.centre[i] = dot(passed, wiring.weights[i - n_first]) + wiring.bias[i]
            neurons.radius[i] = dot(most, wiring.magnitudes[i - n_first]) + error[i]
        for corner in range(n_corners):
            column = neurons.columns[corner]
            for i in range(len(low)):
                passed[i] = slope[i] * column[first + i]
            for i in range(stop, beyond):
                column[i] = dot(passed, wiring.weights[i - n_first])
        boxes.work[0] += (n_corners + 3) * len(low) * (beyond - stop) / 5_000
    boxes.work[0] += 1 + n_corners * len(lower) / 1_000
    return True


@inner
def dual_bound(
    sums: SumTables, pieces: Pieces, boxes: Boxes, relaxed: Relaxation, wiring: Wiring, aims: Aims, neurons: Neurons
) -> tuple[float, float]:
    """The bound on how far the weighted gaps exceed their lows, under the present tuning, and Σ |λ| e."""
    n_layers, n_first, multiplier = len(wiring.start) - 1, wiring.start[1], neurons.multiplier
    of_margins, bound = multiplier[wiring.start[n_layers - 1] :], -dot(neurons.weight, aims.low)
    of_margins[:] = 0.0
    for goal in range(len(aims.low)):
        for i in range(len(of_margins)):
            of_margins[i] += neurons.weight[goal] * aims.gaps[goal, i]

    peaks, sizes = neurons.rows[0], neurons.rows[1]
    for layer in range(n_layers - 2, -1, -1):
        first, stop = wiring.start[layer], wiring.start[layer + 1]
        worth, own, low, high = (
            neurons.worth[first:stop],
            multiplier[first:stop],
            neurons.lower[first:stop],
            neurons.upper[first:stop],
        )
        tuning, switch, peak = neurons.tuning[first:stop], neurons.switch[first:stop], peaks[first:stop]
        worth[:] = 0.0
        for later in range(stop, wiring.start[layer + 2]):
            factor, row = multiplier[later], wiring.weights[later - n_first]
            if factor:
                for i in range(len(worth)):
                    worth[i] += factor * row[i]
        for i in range(len(worth)):
            c, least, most = worth[i], min(low[i], 0.0), max(high[i], 0.0)
            chord = most / (most - least + 1e-300)
            is_tuned = (c < 0) & (least < 0) & (most > 0) & (tuning[i] != UNTUNED)
            own[i] = c * (tuning[i] if is_tuned else chord) + switch[i] * tuning[i]
            at_ends = max(c * max(low[i], 0.0) - own[i] * low[i], c * most - own[i] * high[i])
            peak[i] = max(at_ends, 0.0) if (least < 0) & (most > 0) else at_ends
    for i in range(len(multiplier)):
        sizes[i] = abs(multiplier[i])
    rounding, of_sums = dot(neurons.error, sizes), multiplier[:n_first]
    bound += total_of(peaks[: len(neurons.tuning)]) + dot(multiplier, wiring.bias) + dot(of_sums, boxes.base) + rounding

    for j in boxes.movers[: boxes.n_movers[0]]:
        relaxed.slopes[j] = dot(of_sums, sums.slope[j])
        for k in range(boxes.first[j], boxes.stop[j]):
            if pieces.row[k] and boxes.low[k] <= boxes.high[k]:
                relaxed.levels[k] = dot(of_sums, sums.constants[pieces.row[k]])
                boxes.work[0] += n_first / 5_000
    boxes.work[0] += 0.3 + (boxes.n_movers[0] * n_first + wiring.weights.size) / 2_000
    return bound + lagrangian_bound(sums, pieces, boxes, relaxed), rounding


@inner
def tune(
    sums: SumTables,
    pieces: Pieces,
    boxes: Boxes,
    relaxed: Relaxation,
    wiring: Wiring,
    aims: Aims,
    neurons: Neurons,
    fall: float,
) -> bool:
    """One projected subgradient step, of the length that would lower a linear bound by `fall` (Polyak's rule).

    Return False if nothing can move.
    """
    n_first, value, share, n_hidden = wiring.start[1], neurons.value, relaxed.share[0], len(neurons.tuning)
    copy(boxes.base, value)
    add_terms(sums, pieces, boxes, relaxed.within, 1 - share, value)
    if share:
        add_terms(sums, pieces, boxes, relaxed.beyond, share, value)
    way = neurons.rows[1, :n_hidden]  # in which each λ falls
    for layer in range(len(wiring.start) - 2):
        first, stop = wiring.start[layer], wiring.start[layer + 1]
        passed, z, low, high = (
            neurons.rows[0, : stop - first],
            value[first:stop],
            neurons.lower[first:stop],
            neurons.upper[first:stop],
        )
        worth, tuning, switch = neurons.worth[first:stop], neurons.tuning[first:stop], neurons.switch[first:stop]
        width, own = neurons.width[first:stop], way[first:stop]
        for i in range(len(z)):
            least, most = min(low[i], 0.0), max(high[i], 0.0)
            chord, is_tuned = most / (most - least + 1e-300), (worth[i] < 0) & (least < 0) & (most > 0)
            slope = chord if tuning[i] == UNTUNED else tuning[i]
            passed[i] = slope * z[i] if is_tuned else chord * (z[i] - least)
            is_free = is_tuned & (slope < 1 if z[i] > 0 else slope > 0)
            is_free |= (switch[i] != 0) & (width[i] > 0) & ((switch[i] * z[i] < 0) | (tuning[i] > 0))
            own[i] = z[i] * abs(worth[i]) / width[i] if is_free else 0.0
            tuning[i] = np.rint(_SLOPES * slope) / _SLOPES if is_tuned else tuning[i]
        if layer < len(wiring.start) - 3 or len(aims.low) > 1:
            for i in range(stop, wiring.start[layer + 2]):
                value[i] = dot(passed, wiring.weights[i - n_first]) + wiring.bias[i]
    steepness, leads = dot(way, value), neurons.rows[2, : len(aims.low)]
    if len(leads) > 1:
        for goal in range(len(leads)):
            leads[goal] = dot(aims.gaps[goal], value[n_hidden:]) - aims.low[goal]
        mean, spread = dot(leads, neurons.weight), 1e-300
        for goal in range(len(leads)):
            leads[goal] = leads[goal] - mean if leads[goal] < mean or neurons.weight[goal] > 0 else 0.0
            spread = max(spread, abs(leads[goal]))
        steepness += dot(leads, leads) / spread
    if steepness <= 0:
        return False
    step, tuning, worth, switch = fall / steepness, neurons.tuning, neurons.worth, neurons.switch
    for i in range(n_hidden):
        if way[i]:
            moved = tuning[i] - step * way[i] / (switch[i] if switch[i] else worth[i])
            tuning[i] = max(moved, 0.0) if switch[i] else np.rint(_SLOPES * min(max(moved, 0.0), 1.0)) / _SLOPES
    if len(leads) > 1:
        for goal in range(len(leads)):
            neurons.weight[goal] = max(neurons.weight[goal] - min(step, 0.5) * leads[goal] / spread, 0.0)
        total = total_of(neurons.weight)
        for goal in range(len(leads)):
            neurons.weight[goal] /= total
    return True


@inner
def margins_from(wiring: Wiring, neurons: Neurons, value: Floats) -> None:
    """Fill in the z of the later layers from those of the first."""
    for layer in range(len(wiring.start) - 2):
        first, stop = wiring.start[layer], wiring.start[layer + 1]
        passed = neurons.rows[0, : stop - first]
        for i in range(len(passed)):
            passed[i] = max(value[first + i], 0.0)
        for i in range(stop, wiring.start[layer + 2]):
            value[i] = dot(passed, wiring.weights[i - wiring.start[1]]) + wiring.bias[i]
