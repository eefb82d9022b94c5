"""Every constant on which soundness rests, with its derivation.

A library adds in floating point, so its margins differ a little from ours. The *slack* is a bound on that difference.
Where a margin is further than the slack from a decision boundary, our arithmetic decides. Where it is nearer, only
the library's own `predict` does. So a slack that is too large costs time, and one that is too small costs the truth.

All of it follows from one fact (Higham, Accuracy and Stability of Numerical Algorithms, chapters 2 and 4). An
operation on floats errs by at most the *unit* u times its result. So a sum of n terms, in any order, errs by at most
n·u·size to first order, where *size* is the sum of the terms' magnitudes. With the higher orders that is
n·u·size / (1 − n·u), which is at most twice as much while n·u ≤ 1/2: up to 8 million terms in float32.
"""

import math

import numpy as np

from formalxai.runtime.arrays import Array

FLOAT32_UNIT = 2.0**-24
FLOAT64_UNIT = 2.0**-53

# XGBoost's dart rounds three times for each tree: it takes the intercept off, multiplies by a weight, and adds.
DART_ROUNDINGS = 3

# A link is an exponential or a division, and up to three more operations. An exponential errs by up to 2 units, and
# the others by 1 each. That is 5, and 3 more cover our own inverse of the link.
LINK_ROUNDINGS = 8

# Below the least normal float32, 1.2e-38, an error is no longer relative. An exponential may even give 0 there.
UNDERFLOW = 1e-37

# Stands for an infinite bound on a gap, which solvers could not take. It is far above the square of the greatest
# float32, 3.4e38, which is the most that a feature can be.
UNREACHABLE = 1e100


def slack_of_trees(n_trees: int, size: float, unit: float) -> float:
    """The slack of one margin that adds up an intercept and `n_trees` leaves, of magnitudes that sum to `size`.

    The library makes one addition for each tree. Its products of a leaf and a learning rate count as one more
    together, its intercept takes up to 2, and its link up to 5: 8 more in all. A link errs relative to a probability,
    which is not small where the margins are, hence the 1 that is added to the size.

    The factor 2 on the library's unit covers the higher orders. Our own sum is in float64, and may run over the trees
    of two margins at once. That is twice the terms at twice the size, of which each margin's slack takes half.
    """
    return (n_trees + 8) * (size + 1) * (2 * unit + 2 * FLOAT64_UNIT)


def share_of_stored_leaves(n_trees: int, unit: float) -> float:
    """The part of `slack_of_trees` by which two forms of one model may differ in exact arithmetic.

    That leaves out the additions. A leaf is rounded when it is scaled and when it is stored, and 4 has room for as many
    again in a conversion. In float64 our own sums err as much as the library's, so there nothing is left out.
    """
    return 1.0 if unit < FLOAT32_UNIT else 4 / (n_trees + 8)


def slack_of_own_sum(n_terms: Array, size: Array) -> Array:
    """How far our own sum may err, of so many terms and a constant that have each been rounded to float64 once.

    Each passes through at most n + 2 roundings. The factor 2 covers the higher orders.
    """
    return np.asarray((n_terms + 2) * size * 2 * FLOAT64_UNIT)


def slack_of_terms(n_terms: int, size: float, unit: float) -> float:
    """The slack of a linear margin with `n_terms` products, of magnitudes that sum to `size`.

    Each term passes through a few operations before it is added: an imputer, a scaler's shift and scale, a weight,
    the product. Those err relative to the term, so each kind counts once for the whole sum. 16 is room for them, for
    the intercept, and for our reading of the slope. The factors are those of `slack_of_trees`.
    """
    return (n_terms + 16) * size * (2 * unit + 2 * FLOAT64_UNIT)


def slack_of_layer(roundings: int, size: Array, unit: float) -> Array:
    """How far one layer of a network errs, for the inputs that the library has handed it.

    Its result is a sum of products, of magnitudes that sum to `size`, and each passes through at most n = `roundings`
    operations. That holds in whatever order a matrix product adds, and a fused multiply-add only spares some. So the
    error is at most n·u / (1 − n·u) of the size (Higham, lemma 3.1). Our own float64 errs as often, once in folding the
    layer and once in using it. A library may also flush each result below the least normal float32 to 0.

    A network needs no more: its result is the exact one of a network to whose neurons these errors are added.
    """
    share = roundings * (unit + 2 * FLOAT64_UNIT)
    return np.asarray(share / (1 - share) * size + roundings * UNDERFLOW)


def drift_of_parabola(distances: Array, units: Array | float) -> Array:
    """How far a term −z² of a Gaussian errs, as a share of z² + 1, for the rounding of the scalers in front of it.

    Here z is the number's distance from the class's mean, in units of √2 deviations. The difference x − mean is
    rounded relative to itself, and so are its square and the quotient, which `slack_of_terms` covers. But a scaler errs
    relative to the number and to its own shifts, which lie up to m = `distances` such units from 0. With room for 16
    roundings there, and for as many in our reading of it, z is off by d ≤ κ·(z + m), where κ = 16·(u + u₆₄). So z² is
    off by 2·z·d + d². Since 2·z ≤ z² + 1, that is at most r·z² + r + 2·r², with r = κ·(m + 3). While r ≤ 1/2, this
    gives 2·r.
    """
    return np.asarray(2 * 16 * (units + FLOAT64_UNIT) * (distances + 3))


def slack_of_vertex(distances: Array) -> Array:
    """What we may miss of the peak of two parabolas' difference, whose means lie so far from 0, as above.

    The vertex is found as an offset from one mean, and then rounded to within 2 float64 units of itself. A parabola is
    flat there, so only the square of that error counts.
    """
    return np.asarray((2 * FLOAT64_UNIT * distances) ** 2)


def roundings_of_probability(threshold: float) -> int:
    """How many terms a threshold t on the probability of naive Bayes adds to each margin's sum, for its slack.

    The library takes p = exp(margin − logsumexp(margins)). The logarithm of that sum is the greater margin plus at most
    log 2, and so is rounded relative to the margins' size, however small their difference. With the subtraction,
    L = −log p is off by e ≤ 4·u·(size + 1), where size is the greater margin's. A sum errs by no more than its smaller
    addend, so also e ≤ L. The test is thus certain where L ≤ max(T − e, T/2), for T = −log t, and fails where
    L > T + e. The lead of the class is −log(exp(L) − 1), whose slope from T/2 on is at most 1/(1 − √t) ≤ 2/(1 − t).
    So the lead is in doubt by 8·u·(size + 1)/(1 − t), and a term adds 2·u·size to the slack of each margin.
    """
    return math.ceil(4 / (1 - threshold))


def slack_of_splitting(n_terms: int, size: Array) -> Array:
    """How far our own bounds on a neuron may err, where its products have magnitudes that sum to at most `size`.

    A sum is kept as its value at the instance, from which each moving feature's term is taken, and to which another is
    added. Folding leaves terms of up to 1.5 sizes, so those come to at most 4.5. A later layer's affine form has a
    centre, a radius and two corners: 4 sizes. No number passes through more than `n_terms` + 16 operations, in
    the forms or in the dual bound, where it is multiplied by a λ, as this slack is. The factor 16 covers the 4.5, and 2
    for the higher orders.
    """
    return np.asarray(16 * (n_terms + 16) * FLOAT64_UNIT * size)


def slack_of_distances(n_inputs: int, size: Array, unit: float) -> Array:
    """How far a library's squared distance may err, where `size` is at least |z|₂ + |p|₂ for every training row p.

    Brute force adds |z|², −2 z·p and |p|², whose products sum to at most size². A tree adds the squares of the
    differences, which are no more. A ball tree also passes over a ball by its distance less its radius, which are each
    up to 2 sizes, and squares that: 4 size². The factor 2 covers the higher orders. Our own sums err likewise.
    """
    return np.asarray((n_inputs + 16) * (8 * unit + 16 * FLOAT64_UNIT) * size**2 + UNDERFLOW**2)


def slack_of_link(predictions: Array, unit: float, *, may_underflow: bool) -> Array:
    """How far the library's link may put each of these predictions from the link's exact value."""
    magnitudes = np.abs(np.nan_to_num(predictions, posinf=0, neginf=0))
    return np.asarray(LINK_ROUNDINGS * unit * magnitudes + (UNDERFLOW if may_underflow else 0))


def slack_of_curve(levels: Array, floor: float, unit: float) -> Array:
    """How far a level must be moved, so that one crossing of it tells about all numbers on one side.

    Sums and products that are rounded correctly never reverse an order, but an exponential or a power may. Let the
    computed function be within e of one that never falls. If it is below t − 2e at some number, then it is below t at
    every smaller one, and likewise above. e is the error of a link, relative to the value and to whatever `floor` is
    taken off it at the end.
    """
    return 2 * (slack_of_link(levels, unit, may_underflow=True) + LINK_ROUNDINGS * unit * floor)


def floor_of_quantiles(largest: float, n_quantiles: int, unit: float) -> float:
    """The `floor` of a curve that interpolates between quantiles, in units of the model's rounding.

    It is computed in float64, from a share in [0, 1]. Its slope is at most the quantiles' range times their number,
    and that range is at most twice the largest of them in size.
    """
    return float(2 * largest * n_quantiles * FLOAT64_UNIT / unit)


def slack_of_softmax(unit: float) -> float:
    """Two margins that differ by less than this may get the same probability, since exp(d) ≈ 1 + d."""
    return LINK_ROUNDINGS * unit


def slack_of_layout(answers: Array, *, is_narrow: bool) -> float:
    """How far a black box's answers may move when the same numbers lie in memory in another order.

    Nothing is known of its sums, so this is no bound but an allowance, on which no proof rests: a thousand roundings
    of the largest answer in float32 and, since they come so cheap, ten million in float64.
    """
    in_float32 = is_narrow or answers.dtype.itemsize < 8
    return float(np.abs(answers).max()) * (1e3 * FLOAT32_UNIT if in_float32 else 1e7 * FLOAT64_UNIT)


def slack_of_search(slack: float, unit: float, n_features: int) -> float:
    """How far the search's own bookkeeping may err, when it takes losses off a sum of leaves.

    A gap has up to 2n trees. On each feature a tree is charged at most twice, so there are at most 4n charges for
    each feature. Each is worked out and booked by operations whose results add up to at most 4 sizes. That is
    16·n·size float64 units for each feature, and one more feature covers the sum itself. `slack` / `unit` is at least
    2·n·size.
    """
    return 8 * (n_features + 1) * FLOAT64_UNIT * slack / unit


def slack_of_relaxation(n_terms: int) -> float:
    """How far the Lagrangian bound may err, as a share of the size of its sums.

    It adds up at most `n_terms` leaves, multipliers and prices, in float64. A multiplier enters up to four times: in
    its tree's term, and in its feature's through differences and a running sum. The factor 2 covers the higher orders.
    """
    return 2 * 4 * n_terms * FLOAT64_UNIT


def impossible_penalty(size: float, slack: float) -> float:
    """What a point in an impossible box loses from a gap whose leaves have magnitudes that sum to `size`.

    The instance meets no goal, and no point's gap is more than 2 sizes above its own. So an impossible point never
    reaches a goal's `high`. The third size keeps the penalty's own rounding away from any bound that decides, and the
    64 slacks keep the point out of the usual close calls. A power of two is whole on every solver's scale.
    """
    return 2.0 ** math.frexp(3 * size + 64 * slack)[1]


def far_reach(size: float, unit: float) -> float:
    """How much a feature of a linear model must be able to add to a gap before its one-sided domain may end.

    `size` covers the bound of every goal, and the terms at all values that the instance, a domain or an impossible
    box names. Take a counterexample with a feature beyond its end, and bring all features back to just past the named
    values, which keeps the point possible. Its gap is then at least −2 sizes, and the bound at most 1. If it no longer
    meets the goal, some feature gained on its way out, and 3 sizes from that one alone are enough.

    This gives 64 sizes in float32 and about 10,000 in float64, which leaves counterfactuals room and the slack small.
    """
    return float(unit**-0.25 * (size or 1.0))


def vote_step(slack: float, n_features: int) -> float:
    """The finest step in which a forest's votes are taken to be exact.

    Forests tie all the time, as at 50 votes to 50, so a tie must not be a close call. Let the step be q, a power of two
    that is at least four slacks. Its multiples, such as a pure leaf's 0 and 1, add up without error in any order, since
    the sums stay below 2⁵³·q. So over such leaves a gap is 0 or at least q, and "gap > 0" is tested as gap ≥ q/2.

    Any other leaf, such as 1/3, is widened by q either way. With one such leaf, a gap that the library may find to be 0
    is then at least q less two slacks, and still passes that test. q/2 is also more than `slack_of_search`, so that the
    search can rule out a tie.

    A threshold on one class's votes is raised to a multiple m of q, and the test is then m − q/2. Exact votes are at
    least m, or at most m − q. Any others are widened by more than q/2 and a slack.
    """
    least = 4 * slack_of_search(slack, FLOAT64_UNIT, n_features)
    return 2.0 ** math.ceil(math.log2(least))
