"""Try to refute that some features play no part in a black box's prediction, before anything says so.

A feature is relevant if it is in some CXp. On a sample, the CXps are the minimal sets of features on which confirmed
counterexamples differ from the instance. A feature *tips* a counterexample if the prediction is the instance's again
once that feature goes back. The search

1. changes each feature alone, and takes all combinations of the data's values if they are few;
2. sends a feature back in every counterexample, if it tips none. It was only carried along, and is no evidence;
3. tries the features that are in no CXp at points that contain no known CXp, where any counterexample is a new one;
4. tries those that are still left at the boundary of the prediction, at points that leave the necessary features alone,
   as every other CXp does. One that tips such a point stays in doubt: a CXp with it can be too rare to find.

What the search does not find may still exist, so none of this is a proof about the model.
"""

import math
from typing import NamedTuple

import numpy as np

from formalxai.data.schema import Column
from formalxai.data.similarity import Neighbourhood
from formalxai.data.tables import Table
from formalxai.models.guard import RejectedError
from formalxai.oracles.base import Oracle
from formalxai.oracles.sample import Batch, SampleOracle, check_predictions
from formalxai.runtime.arrays import Array, FlagMatrix, Flags, IntMatrix, WordMatrix
from formalxai.runtime.bitsets import (
    any_avoids,
    by_feature,
    contain_any,
    minimal,
    minimal_with,
    pack,
    sizes,
    union,
    unpack,
)
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import TimeLimitError

_LEAST_FOR_A_FEATURE = 40  # predictions, however small the budget
_FIRST_VALUES = 32  # that every feature takes alone
_SHARE = 0.2  # of the budget, for each of: all features alone, the wanted ones alone, combinations, and step 4
_RESERVE = 1.5  # the shares that step 3 leaves, for step 4 and for a last turn of step 2
_ROUND, _FEWEST_ROUNDS, _MOST_ROUNDS = 0.025, 4, 60  # a round has this share of the budget
_TURNS_OF_SENDING_BACK, _PARTS = 8, 4  # the random parts that a turn tries in a counterexample
_TURNS_AT_THE_BOUNDARY, _BISECTIONS = 24, 8
_POINTS_OF_A_CALL, _CELLS_OF_A_CALL = 2048, 1 << 20
_FRONT = 2048  # the smallest CXps, which contexts are made from

_CUT_SHORT = "The time limit ended the search for evidence. Raise the time limit, or lower the budget."
_UNFINISHED = "The time limit came before every feature was decided. Raise the time limit."
_REJECTED = "The search for evidence mixes the values of several rows, and had to stop."
_UNSETTLED = (
    "An undecided feature takes part in some changes of the prediction, and the search could not tell whether any of "
    "them needs it. A larger budget may tell."
)

# Shares of the points: those that start from one counterexample, that have every number at an extreme, and that
# change only some of the tried features.
_FROM_ONE, _AT_A_CORNER, _FEWER_TRIED = 0.7, 0.3, 0.5
# The greatest share of a point's features that are taken from that counterexample, go on to an extreme, or are random.
_TAKEN, _FURTHER, _AT_RANDOM = 2.0, 0.3, 0.3


class Doubt(NamedTuple):
    """The features whose relevance is undecided, whatever the sample says of them, and why."""

    features: Array
    reason: str = ""
    cut_short: bool = False

    @classmethod
    def after(cls, error: Exception, features: Array) -> "Doubt":
        return cls(features, _UNFINISHED, True) if isinstance(error, TimeLimitError) else cls(features, str(error))


def falsify(oracle: Oracle, wanted: Array, deadline: Deadline, *, together: bool = False) -> Doubt:
    """Search for evidence that the wanted features are relevant, if the oracle has a sample and a model to ask.

    The oracle keeps all that is confirmed. With `together`, the search first tries whether they flip the prediction
    between them, and a time limit in that part raises.
    """
    if not isinstance(oracle, SampleOracle) or oracle.population.black_box is None:
        return Doubt(np.zeros_like(wanted))
    oracle.population.black_box.check_unchanged()
    search = _Search(oracle, deadline)
    try:
        if together:
            search.change_together(wanted)
        try:
            return Doubt(search.seek_evidence(wanted), _UNSETTLED)
        except TimeLimitError:
            return Doubt(wanted & ~search.with_evidence(), _CUT_SHORT, cut_short=True)
    except RejectedError as error:
        return Doubt(wanted & ~search.with_evidence(), f"{_REJECTED} {error}")
    finally:
        if search.has_news:
            oracle.add(search.known)


class _Search:
    """`known` has a counterexample for each CXp of the sample so far, smallest first. Its keys are the points."""

    def __init__(self, oracle: SampleOracle, deadline: Deadline) -> None:
        assert oracle.population.data is not None
        self._oracle, self._deadline = oracle, deadline
        self._instance, self._width = oracle.near.instance, oracle.n_features
        self._rng = np.random.default_rng(0)
        self._contexts = Contexts(oracle.population.data, oracle.near, self._rng)
        self._left = max(oracle.budget, _LEAST_FOR_A_FEATURE * self._width)
        self._share = int(_SHARE * self._left)
        self._call = max(1, min(_POINTS_OF_A_CALL, _CELLS_OF_A_CALL // self._width))
        self._round = min(math.ceil(_ROUND * self._left), self._call)
        self._answers: dict[int, bool] = {}  # by the hash of a point, whether it changes the prediction
        self._tips = np.zeros(self._width, bool)  # the features that have tipped the counterexample of a CXp
        confirmed = oracle.confirmed
        cxps = minimal(confirmed.sets, deadline=deadline)
        points, predictions = confirmed.take(cxps)
        self.known, self.has_news = Batch(confirmed.sets[cxps], predictions, points, np.array), False

    def change_together(self, group: Array) -> None:
        points = self._contexts.every_combination(group, self._share)
        self._changes(self._contexts.together(group, self._share) if points is None else points)

    def seek_evidence(self, wanted: Array) -> Array:
        """The four steps. Return the features that have no evidence for them, and yet cannot be cleared."""
        self._change_alone(np.ones(self._width, bool), _FIRST_VALUES)
        self._change_alone(wanted & ~self._necessary(), self._share)
        may_move = ~self._necessary() | self._oracle.near.schema.mask(self._oracle.near.operators)
        if (points := self._contexts.every_combination(may_move, self._share)) is not None:
            self._changes(points)
            return np.zeros_like(wanted)
        for turn in range(_MOST_ROUNDS):
            missing = self._without_evidence(wanted)
            if turn >= _FEWEST_ROUNDS and (self._left <= _RESERVE * self._share or not missing.any()):
                break
            self._changes(self._around(missing if missing.any() else wanted, self.known.sets[:_FRONT], self._round))
        never_tipped = self._without_evidence(wanted) & ~self._tips
        self._left = max(self._left, self._share)  # no feature is cleared without step 4, whatever step 2 has cost
        tipping = self._tipping(never_tipped)
        missing = self._without_evidence(wanted)
        return np.asarray(missing & (tipping | self._tips | union(self.known.sets, self._width)))

    def with_evidence(self) -> Array:
        return np.asarray(self._necessary() | (self._tips & union(self.known.sets, self._width)))

    def _single_cxps(self) -> Array:
        return np.asarray(self.known.sets[sizes(self.known.sets) == 1])

    def _necessary(self) -> Array:
        return union(self._single_cxps(), self._width)

    def _change_alone(self, features: Array, most: int) -> None:
        self._changes(self._contexts.alone(features, min(most, self._share // max(1, features.sum()))))

    def _around(self, tried: Array, avoided: Array, count: int) -> Array:
        return self._contexts.around(self.known.keys[:_FRONT], tried, avoided, count)

    def _without_evidence(self, wanted: Array) -> Array:
        """Those of the wanted features that tip the counterexample of no CXp, as far as step 2 can tell."""
        for _ in range(_TURNS_OF_SENDING_BACK):
            cxps = minimal_with(self.known.sets, wanted)
            features = np.flatnonzero(cxps >= 0)
            is_sent_back = np.arange(self._width) == features[:, None]
            is_idle = self._changes(np.where(is_sent_back, self._instance, self.known.keys[cxps[features]]))
            self._tips[features[~is_idle]] = True
            if not is_idle.any():
                break
            self._send_back(wanted & ~self._tips)
        return np.asarray(wanted & ~self.with_evidence())

    def _send_back(self, features: Array) -> None:
        """Send them all back in every counterexample that has one. Where that fails, try random parts of them."""
        if len(carriers := self._having(features)[: max(0, self._left)]):
            self._changes(np.where(features, self._instance, carriers))
        if len(carriers := self._having(features)) and self._left > 0:
            repeated = np.resize(carriers, (min(self._round, _PARTS * len(carriers)), self._width))
            self._changes(self._contexts.thinned(repeated, kept=~features))

    def _having(self, features: Array) -> Array:
        return np.asarray(self.known.keys[unpack(self.known.sets, self._width)[:, features].any(axis=1)])

    def _tipping(self, features: Array) -> Array:
        """Which of these features tip a counterexample without a necessary feature. They are tried all at once."""
        untipped = features.copy()
        for _ in range(_TURNS_AT_THE_BOUNDARY):
            if not untipped.any() or self._left <= 0:
                break
            points = self._around(untipped, self._single_cxps(), self._round // 2)
            points = self._at_the_boundary(points[self._changes(points)][: self._round // _BISECTIONS + 1], untipped)
            for point in points[~self._changes(np.where(untipped, self._instance, points))]:
                if self._changes(np.where(untipped, self._instance, point)[None])[0]:
                    continue  # it was tipped by a feature that has been named since
                if self._left <= 0:
                    return features  # one of the rest tips it, and there is no telling which
                # Line k has the first k + 1 features sent back. The first line without a change names one that tips.
                order = np.flatnonzero(untipped)
                is_sent_back = untipped & (np.arange(self._width) <= order[:, None])
                untipped[order[self._changes(np.where(is_sent_back, self._instance, point)).argmin()]] = False
        return np.asarray(features & ~untipped)

    def _at_the_boundary(self, points: Array, kept: Array) -> Array:
        """Move counterexamples toward the instance by bisection, as far as they stay such. The `kept` features rest."""
        jumps, nearest = self._rng.random(points.shape), points.copy()
        low, high = np.zeros(len(points)), np.ones(len(points))
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            trials = np.where(kept, points, self._contexts.on_the_way(points, middle, jumps))
            changed = self._changes(trials)
            nearest[changed], high[changed], low[~changed] = trials[changed], middle[changed], middle[~changed]
        return nearest

    def _changes(self, points: Array) -> Array:
        """Which points change the prediction. The model is asked about those that are new."""
        oracle, hashes = self._oracle, [hash(point.tobytes()) for point in points]
        assert oracle.population.black_box is not None
        new = list({key: k for k, key in enumerate(hashes) if key not in self._answers}.values())
        for start in range(0, len(new), self._call):
            self._deadline.check()
            part = new[start : start + self._call]
            predictions = oracle.population.black_box.predict(points[part], oracle.near.schema)
            changed = ~oracle.keeps_prediction(predictions)
            self._answers.update(zip((hashes[k] for k in part), changed.tolist(), strict=True))
            self._left -= len(part)
            if changed.any():
                self._keep(points[part][changed], predictions[changed])
        return np.array([self._answers[key] for key in hashes], bool)

    def _keep(self, points: Array, predictions: Array) -> None:
        check_predictions(predictions, predictions[0], self._oracle.near.similarity)
        sets = pack(self._oracle.near.differences(points))
        new = minimal(sets)
        new = new[~contain_any(sets[new], self.known.sets)]
        if len(new):
            old = self.known.take(~contain_any(self.known.sets, sets[new]))
            both = Batch(
                np.vstack([old.sets, sets[new]]),
                np.concatenate([old.predictions, predictions[new]]),
                np.vstack([old.keys, points[new]]),
                np.array,
            )
            self.known, self.has_news = both.take(np.argsort(sizes(both.sets), kind="stable")), True


class Contexts:
    """What the points are made of is a guess. A poor one finds less evidence, but never false evidence."""

    def __init__(self, data: Table, near: Neighbourhood, rng: np.random.Generator) -> None:
        self._near, self._instance, self._rng = near, near.instance, rng
        self._is_number = ~data.schema.mask(data.schema.categorical)
        self._values = [_telling_first(column, data.values[:, j]) for j, column in enumerate(data.schema.columns)]
        self._edges = {j: self._edges_of(j, data.schema.columns[j]) for j in near.operators}

    def alone(self, features: Array, count: int) -> Array:
        """The instance with one of these features changed, to each of its first `count` values."""
        changes = [(j, value) for j in np.flatnonzero(features) for value in self._values[j][:count]]
        points = np.tile(self._instance, (len(changes), 1))
        for point, (j, value) in zip(points, changes, strict=True):
            point[j] = value
        return points

    def every_combination(self, features: Array, most: int) -> Array | None:
        """The instance with these features at all combinations of their values, unless that makes too many points."""
        values = [np.unique(np.append(self._values[j], self._instance[j])) for j in np.flatnonzero(features)]
        if math.prod(map(len, values)) > most:
            return None
        points = self._instance[None]
        for j, own in zip(np.flatnonzero(features), values, strict=True):
            points = np.repeat(points, len(own), axis=0)
            points[:, j] = np.resize(own, len(points))
        return points

    def together(self, features: Array, count: int) -> Array:
        """The instance with these features at random values."""
        return np.where(features, self._random(count), self._similar(count))

    def around(self, known: Array, tried: Array, avoided: Array, count: int) -> Array:
        """Hybrids of the `known` counterexamples, with the `tried` features at random values.

        Each changes as many features as it can without changing all of an `avoided` set. A tried feature comes first,
        so if the avoided sets are the known CXps, another feature that the counterexample needs has to stay behind.
        """
        rng, width = self._rng, len(self._instance)
        points, is_early = self._hybrids(known, count)
        points = np.where(tried, self._random(count), points)
        is_first = np.arange(width) == rng.choice(np.flatnonzero(tried), (count, 1))
        points = np.where(self._some_points(count, _AT_A_CORNER), self._extremes(points), points)
        fewer = np.where(tried, self.thinned(points, kept=is_first), points)  # tried features may work against it
        points = np.where(self._some_points(count, _FEWER_TRIED), fewer, points)
        orders = np.argsort(rng.random(points.shape) - is_early - 2 * is_first, axis=1)
        stays_behind = self._near.differences(points)
        _free_in_order(by_feature(avoided, width), orders, stays_behind, np.empty(width, bool))
        return np.where(stays_behind, self._similar(count), points)

    def thinned(self, points: Array, kept: Array) -> Array:
        """The points with a random share of their features back at the instance, but for those that are `kept`."""
        return np.where(self._some(len(points), 1.0) & ~kept, self._instance, points)

    def on_the_way(self, points: Array, shares: Array, jumps: Array) -> Array:
        """Points that have come so far on their way from the instance to these.

        A number goes through the data's values. Anything else jumps, once the share reaches its entry in `jumps`.
        """
        between = np.where(shares[:, None] >= jumps, points, self._instance)
        for j in np.flatnonzero(self._is_number & np.isfinite(self._instance)):
            own, values = self._instance[j], np.sort(np.append(self._values[j], self._instance[j]))
            moves = np.isfinite(points[:, j]) & (points[:, j] != own)
            start, ends = np.searchsorted(values, own), np.searchsorted(values, points[moves, j])
            between[moves, j] = values[np.round(start + shares[moves] * (ends - start)).astype(int)]
        return between

    def _hybrids(self, known: Array, count: int) -> tuple[Array, Array]:
        """Points, and for most of them the features of the one counterexample that they start from."""
        rng, random = self._rng, self._random(count)
        if not len(known):
            return random, np.zeros(random.shape, bool)
        moved, points = self._near.differences(known), random.copy()
        for j in np.flatnonzero(moved.any(axis=0)):  # a value that has helped to change the prediction
            points[:, j] = rng.choice(known[moved[:, j], j], count)
        start = rng.integers(len(known), size=count)
        has_start = self._some_points(count, _FROM_ONE)
        is_taken = has_start & (known[start] != self._instance) & self._some(count, _TAKEN)
        points = np.where(is_taken, known[start], points)
        points = np.where(self._some(count, _FURTHER), self._extremes(points), points)
        return np.where(self._some(count, _AT_RANDOM), random, points), moved[start] & has_start

    def _extremes(self, points: Array) -> Array:
        """Each number that has moved, as far on in its direction as the data goes."""
        least, greatest = np.array([(np.fmin.reduce(own), np.fmax.reduce(own)) for own in self._values]).T
        further = np.select([points > self._instance, points < self._instance], [greatest, least], points)
        return np.where(self._is_number, further, points)

    def _similar(self, count: int) -> Array:
        """Points that count as the instance: a feature with a tolerance has its own value, or one at either edge."""
        points = np.tile(self._instance, (count, 1))
        for j, edges in self._edges.items():
            points[:, j] = self._rng.choice(edges, count)
        return points

    def _edges_of(self, feature: int, column: Column) -> Array:
        similar = self._values[feature][self._near.holds(feature, self._values[feature])]
        similar = similar[np.argsort(column.quantities(similar))]
        return np.concatenate([self._instance[[feature]], similar[:1], similar[-1:]])

    def _some_points(self, count: int, share: float) -> Array:
        return np.asarray(self._rng.random((count, 1)) < share)

    def _some(self, count: int, most: float) -> Array:
        """For each point, a random share of the features, which is uniform from 0 to `most`. Above 1 it is all."""
        return np.asarray(self._rng.random((count, len(self._instance))) < most * self._rng.random((count, 1)))

    def _random(self, count: int) -> Array:
        """Half of the values are uniform, and half favour the telling ones, by a rank that is log-uniform."""
        shares, sizes = self._rng.random((count, len(self._values))), np.array(list(map(len, self._values)))
        ranks = np.where(self._rng.random(shares.shape) < 0.5, shares * sizes, (sizes + 1) ** shares - 1).astype(int)
        return np.column_stack([own[ranks[:, j]] for j, own in enumerate(self._values)])


def _telling_first(column: Column, codes: Array) -> Array:
    """A column's distinct values, with those first that a sample is likeliest to have missed.

    Categories come rarest first. Of numbers and dates come a missing one and the extremes, and then ever finer
    quantiles of the distinct values, among which a rare one counts as much as a common one.
    """
    values, counts = np.unique(codes.astype(float), return_counts=True)
    if column.categories is not None and column.time_kind is None:
        return values[np.argsort(counts, kind="stable")]
    present = values[~np.isnan(values)]
    ranks = np.argsort(np.argsort(column.quantities(present)))
    coarseness = ranks & -ranks  # the greatest power of 2 that divides the rank
    coarseness[(ranks == 0) | (ranks == len(ranks) - 1)] = len(ranks)
    return np.append(values[np.isnan(values)], present[np.argsort(-coarseness, kind="stable")])


@compiled
def _free_in_order(lacking: WordMatrix, orders: IntMatrix, waiting: FlagMatrix, fixed: Flags) -> None:
    """Free each point's waiting features in its order. Those that would complete a set are left waiting."""
    for point in range(len(orders)):
        fixed[:] = True
        for j in orders[point]:
            if waiting[point, j]:
                fixed[j] = False
                waiting[point, j] = fixed[j] = any_avoids(lacking, fixed)
