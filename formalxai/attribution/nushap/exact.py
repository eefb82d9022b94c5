"""Exact nuSHAP by knowledge compilation: list every CXp, and compile the game that they define into a circuit.

A coalition wins if it hits every CXp. The circuit computes the game's *multilinear extension* f(p): the chance of a win
where each feature j is present with chance p_j. A node either decides on one feature or multiplies two independent
parts, as in a decision-DNNF. By Owen's theorem ("Multilinear extensions of games", doi:10.1287/mnsc.18.5.64),

    Shapley(j) = ∫₀¹ ∂f/∂p_j (t, …, t) dt,    Banzhaf(j) = ∂f/∂p_j (½, …, ½).

One backward pass gives all derivatives at one t. They are polynomials in t, so a quadrature rule is exact.
"""

import math
from contextlib import suppress
from fractions import Fraction
from typing import Annotated, NamedTuple

import numpy as np

from formalxai.explanations.cached_oracle import MAX_KNOWN_SETS, CachedOracle
from formalxai.explanations.marco import Unexplored, explanations
from formalxai.oracles.base import Oracle
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.scores import Scores, exact_scores, gauss_legendre
from formalxai.runtime.arrays import Array, FloatMatrix, Floats, Int32s, Ints, WordMatrix, Words
from formalxai.runtime.bitsets import minimal, pack, union
from formalxai.runtime.compiling import compiled, inline, inner
from formalxai.runtime.deadlines import Deadline, OutOfWorkError, WorkLimit
from formalxai.runtime.errors import LimitError, Option
from formalxai.runtime.instructions import GOLDEN, ONE, ZERO, bit, mix, popcount, trailing_zeros
from formalxai.runtime.records import record

FEW_PLAYERS = 16  # up to here, a game is small whatever its sets are
MAX_EXPLANATIONS = 16 * MAX_KNOWN_SETS

# Steps of compiling that "auto" may spend: beside sampling known sets, which is very quick; once an oracle has been
# asked for all of them; and on many sets of few players, whose circuit is sure to be small.
CHEAP_STEPS = 400_000
STEPS_AFTER_ENUMERATION = 20_000_000
_STEPS_FOR_FEW_PLAYERS = 1_000_000_000
_FEW_STEPS = 10_000  # a small game takes less time than making room for a large one
_SAMPLE_INSTEAD = Option("method", "auto", python="nuSHAP with method='auto'")

MAX_NODES = 4_000_000
_MAX_WORDS = 32_000_000
_SLICE = 5_000_000  # steps between looks at the deadline
_STEPS_IN_A_MICROSECOND = 500
_TRUE, _FALSE, _ROOT, _PRODUCT = 0, 1, 2, -1
# A node's family is `sets[start:stop]`, with `size` members in all. It has a feature or is a _PRODUCT, and two parts.
_NODE = np.dtype([(name, np.int64) for name in ("start", "stop", "size", "feature", "first", "second")])
_NODES, _SETS, _NEXT = range(3)  # the counters


class CxpListing:
    """A list of sets that include every CXp. Its making may be given up, and taken up again."""

    def __init__(self, cache: CachedOracle) -> None:
        self._cache, self._left = cache, Unexplored(cache.oracle.n_features)
        self._found: list[Array] = []
        self._n_answers = 0

    def within(self, most_answers: int, microseconds: float = math.inf, *, must_decide: bool = False) -> Array | None:
        """The sets, or None if they take more than so many answers in all, or so much more work, or hang on a tie."""
        cache = self._cache.under(WorkLimit(self._cache.deadline, microseconds))
        with suppress(OutOfWorkError, *([] if must_decide else [CloseCallError])):
            for is_axp, members in explanations(cache, minimal_cxps=False, left=self._left):
                self._found += [] if is_axp else [members]
                self._n_answers += 1
                if self._n_answers > most_answers:
                    return None
            return pack(np.array(self._found, bool).reshape(len(self._found), cache.oracle.n_features))
        return None


def every_cxp(cache: CachedOracle) -> Array:
    if (sets := cache.oracle.listed_cxps()) is None and (
        sets := CxpListing(cache).within(MAX_EXPLANATIONS, must_decide=True)
    ) is None:
        raise LimitError(f"There are too many explanations (limit: {MAX_EXPLANATIONS:,}). Use ", _SAMPLE_INSTEAD, ".")
    return sets


def exact_circuit(sets: Array, n_features: int, deadline: Deadline) -> "Circuit":
    circuit = compile_game(sets[minimal(sets, deadline=deadline)], n_features, math.inf, deadline)
    if circuit is None:
        raise LimitError(f"The game's circuit is too large (limit: {MAX_NODES:,} nodes). Use ", _SAMPLE_INSTEAD, ".")
    return circuit


def cheap_circuit(sets: Array, n_features: int, steps: int, deadline: Deadline) -> "Circuit | None":
    """The circuit, if it takes no more than about `steps`."""
    has_few_players = union(sets, n_features).sum() <= FEW_PLAYERS
    if has_few_players:
        steps = _STEPS_FOR_FEW_PLAYERS if len(sets) > 64 else max(steps, 4 * CHEAP_STEPS)
    elif 8 * len(sets) ** 2 > steps:  # even finding the minimal sets would take longer
        return None
    sets = sets[minimal(sets, deadline=deadline)]
    small = compile_game(sets, n_features, _FEW_STEPS, deadline) if len(sets) <= FEW_PLAYERS else None
    return small or compile_game(sets, n_features, steps, deadline)


def circuit_scores(circuit: "Circuit", deadline: Deadline, *, fractions: bool = False) -> Scores:
    values = circuit.shapley(deadline, fractions=fractions)
    return exact_scores(values, "exact", len(circuit), Fraction(0) if fractions else 0.0)


def constant_game(oracle: Oracle, *, fractions: bool = False) -> Scores:
    if oracle.scope == "sample":
        note = "No point in the sample gets another prediction, so every score is 0. Add rows that predict otherwise."
    else:
        note = (
            "No point in the feature space gets another prediction, so every score is 0. "
            "Check the domains and the tolerance."
        )
    zero = Fraction(0) if fractions else 0.0
    return exact_scores(np.full(oracle.n_features, zero), "exact", work=0, base=zero + 1, note=note)


@record
class _Arena(NamedTuple):
    sets: WordMatrix  # the families of all nodes, one after another
    nodes: Annotated[Array, _NODE, 1]
    keys: WordMatrix  # a family is recognised by 128 bits of hash
    table: Int32s  # from a hash to its node
    counters: Ints  # the nodes made, the sets stored, and the next node to expand
    tally: Ints  # by feature, scratch space
    part: Words  # a set of features, scratch space


class Circuit:
    def __init__(self, nodes: Array, n_features: int) -> None:
        self._nodes, self._width = nodes, n_features
        self._order = _ROOT + np.argsort(nodes[_ROOT:]["size"], kind="stable")  # a node's parts are smaller than it
        self._players = len(set(nodes[_ROOT:]["feature"].tolist()) - {_PRODUCT})

    def __len__(self) -> int:
        return len(self._nodes)

    def shapley(self, deadline: Deadline, *, fractions: bool = False) -> Array:
        rule = _newton_cotes(self._players) if fractions else gauss_legendre(self._players)
        scores = self._integrate(*rule, deadline)
        return np.asarray(scores / scores.sum())  # the sum is 1 but for rounding

    def banzhaf(self, deadline: Deadline) -> Array:
        return self._integrate(np.array([0.5]), np.array([1.0]), deadline)

    def _integrate(self, chances: Array, weights: Array, deadline: Deadline) -> Array:
        # numba cannot take fractions, so they go through the same kernel as plain Python.
        gradient = getattr(_add_gradient, "py_func", _add_gradient) if chances.dtype == object else _add_gradient
        scores, scratch = np.zeros(self._width, chances.dtype), np.empty((2, len(self)), chances.dtype)
        for chance, weight in zip(chances, weights, strict=True):
            deadline.check()
            gradient(self._nodes, self._order, chance, weight, scratch, scores)
        return np.maximum(scores, 0)


def compile_game(sets: Array, n_features: int, work: float, deadline: Deadline) -> Circuit | None:
    """The circuit of some minimal sets, none empty; or None if it takes more than `work` steps or MAX_NODES nodes."""
    n_nodes, words = int(min(MAX_NODES, work // 16 + 8)), sets.shape[1]
    arena = _Arena(
        sets=np.empty((int(min(_MAX_WORDS, work) // words) + 3 * len(sets), words), np.uint64),
        nodes=np.empty(n_nodes, _NODE),
        keys=np.empty((n_nodes, 2), np.uint64),
        table=np.zeros(1 << (2 * n_nodes).bit_length(), np.int32),
        counters=np.array([_ROOT + 1, len(sets), _ROOT]),
        tally=np.empty(64 * words, np.int64),
        part=np.empty(words, np.uint64),
    )
    arena.sets[: len(sets)] = sets
    arena.nodes[_ROOT] = 0, len(sets), np.bitwise_count(sets).sum(), 0, 0, 0
    while arena.counters[_NEXT] < arena.counters[_NODES]:
        deadline.check()
        if work <= 0 or (spent := _expand(arena, int(min(work, _SLICE)))) < 0:
            return None
        work -= spent
        deadline.spend(spent / _STEPS_IN_A_MICROSECOND)
    return Circuit(arena.nodes[: arena.counters[_NODES]].copy(), n_features)


def _newton_cotes(players: int) -> tuple[Array, Array]:
    """The same in rational numbers: each weight is the integral of a Lagrange polynomial."""
    points = [Fraction(k, players) for k in range(players)]
    weights: list[Fraction] = []
    for point in points:
        others = [other for other in points if other != point]
        coefficients = [Fraction(1)]  # of the product of (t − other), lowest power first
        for other in others:
            coefficients = [
                a - other * b for a, b in zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
            ]
        area = sum(c / (power + 1) for power, c in enumerate(coefficients))
        weights.append(Fraction(area / math.prod(point - other for other in others)))
    return np.array(points), np.array(weights)


@compiled
def _add_gradient(
    nodes: Annotated[Array, _NODE, 1], order: Ints, chance: float, weight: float, scratch: FloatMatrix, scores: Floats
) -> None:
    value, slope = scratch[0], scratch[1]
    value[_TRUE], value[_FALSE], slope[_TRUE], slope[_FALSE] = 1, 0, 0, 0
    for node in order:
        first, second, slope[node] = value[nodes[node]["first"]], value[nodes[node]["second"]], 0
        value[node] = first * second if nodes[node]["feature"] == _PRODUCT else chance * first + (1 - chance) * second
    slope[_ROOT] = weight
    for node in order[::-1]:
        first, second = nodes[node]["first"], nodes[node]["second"]
        if nodes[node]["feature"] == _PRODUCT:
            slope[first] += slope[node] * value[second]
            slope[second] += slope[node] * value[first]
        else:
            slope[first] += slope[node] * chance
            slope[second] += slope[node] * (1 - chance)
            scores[nodes[node]["feature"]] += slope[node] * (value[first] - value[second])


@compiled
def _expand(arena: _Arena, work: int) -> int:
    """Give waiting nodes their parts. Return the work spent, or -1 if the arena is full."""
    sets, nodes, counters, spent = arena.sets, arena.nodes, arena.counters, 0
    while counters[_NEXT] < counters[_NODES] and spent < work:
        node = counters[_NEXT]
        start, stop = nodes[node]["start"], nodes[node]["stop"]
        if counters[_NODES] + 2 > len(nodes) or counters[_SETS] + 2 * (stop - start) > len(sets):
            return -1
        spent += 32 + len(arena.tally) // 8 + 2 * nodes[node]["size"]
        if _find_component(sets, start, stop, arena.part) < stop - start:
            nodes[node]["feature"] = _PRODUCT
            nodes[node]["first"] = _intern(arena, _select(arena, start, stop, True))
            nodes[node]["second"] = _intern(arena, _select(arena, start, stop, False))
        else:
            feature = nodes[node]["feature"] = _commonest(sets, start, stop, arena.tally)
            for word in range(len(arena.part)):
                arena.part[word] = bit(feature) if word == feature >> 6 else ZERO
            # With the feature, the sets that lack it are left to hit. Without it, all are, by their other members.
            nodes[node]["first"] = _intern(arena, _select(arena, start, stop, False))
            end, tests = _without(arena, start, stop, feature)
            nodes[node]["second"], spent = _intern(arena, end), spent + tests
        counters[_NEXT] += 1
    return spent


@inline
def _meets(sets: Array, row: int, part: Array) -> bool:
    common = ZERO
    for word in range(len(part)):
        common |= sets[row, word] & part[word]
    return bool(common)


@inner
def _find_component(sets: Array, start: int, stop: int, part: Array) -> int:
    """Put in `part` the features that are connected to the first set. Return how many sets they cover."""
    for word in range(len(part)):
        part[word] = sets[start, word]
    count, before = 0, -1
    while before < count < stop - start:
        count, before = 0, count
        for row in range(start, stop):
            if _meets(sets, row, part):
                count += 1
                for word in range(len(part)):
                    part[word] |= sets[row, word]
    return count


@inner
def _commonest(sets: Array, start: int, stop: int, tally: Array) -> int:
    for feature in range(len(tally)):
        tally[feature] = 0
    for row in range(start, stop):
        for word in range(sets.shape[1]):
            members = sets[row, word]
            while members:
                tally[64 * word + trailing_zeros(members)] += 1
                members &= members - ONE
    best = 0
    for feature in range(len(tally)):
        if tally[feature] > tally[best]:
            best = feature
    return best


@inner
def _select(arena: _Arena, start: int, stop: int, meeting: bool) -> int:
    """Append the sets that meet `part`, or those that do not. Return where they end."""
    end = arena.counters[_SETS]
    for row in range(start, stop):
        if _meets(arena.sets, row, arena.part) == meeting:
            for word in range(len(arena.part)):
                arena.sets[end, word] = arena.sets[row, word]
            end += 1
    return int(end)


@inner
def _without(arena: _Arena, start: int, stop: int, feature: int) -> tuple[int, int]:
    """Append the family with a feature struck out, kept minimal. Return where it ends, and the tests made."""
    sets, first, tests = arena.sets, arena.counters[_SETS], 0
    end = shortened = _select(arena, start, stop, True)
    for row in range(first, shortened):
        sets[row, feature >> 6] &= ~bit(feature)
    for row in range(start, stop):
        keep = not sets[row, feature >> 6] & bit(feature)
        other = first
        while keep and other < shortened:
            outside = ZERO
            for word in range(sets.shape[1]):
                outside |= sets[other, word] & ~sets[row, word]
            keep, other, tests = outside != ZERO, other + 1, tests + 1
        if keep:
            for word in range(sets.shape[1]):
                sets[end, word] = sets[row, word]
            end += 1
    return end, tests


@inner
def _intern(arena: _Arena, end: int) -> int:
    """The node of the family that has just been appended, which is a new one unless it has been seen before."""
    start, size, low, high = arena.counters[_SETS], 0, ZERO, ZERO
    if start == end:
        return _TRUE
    for row in range(start, end):
        first, second, members = ZERO, GOLDEN, 0
        for word in arena.sets[row]:
            first, second, members = mix(first + word + GOLDEN), mix(mix(second) ^ word), members + popcount(word)
        if members == 0:
            return _FALSE
        low, high, size = low + first, high + second, size + members
    place = np.int64(low >> ONE) & (len(arena.table) - 1)
    while arena.table[place]:
        node = np.int64(arena.table[place])
        if arena.keys[node, 0] == low and arena.keys[node, 1] == high:
            return int(node)
        place = (place + 1) & (len(arena.table) - 1)
    new = arena.table[place] = arena.counters[_NODES]
    arena.keys[new, 0], arena.keys[new, 1] = low, high
    arena.nodes[new]["start"], arena.nodes[new]["stop"], arena.nodes[new]["size"] = start, end, size
    arena.counters[_NODES], arena.counters[_SETS] = new + 1, end
    return int(new)
