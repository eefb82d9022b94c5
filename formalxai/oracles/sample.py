"""Sufficiency with respect to a sample (section 4.3 of the Explanation Game)."""

import copy
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from formalxai.data.similarity import Neighbourhood, Similarity, as_similarity, require_tolerance, similar_predictions
from formalxai.data.tables import Table, read_row, read_table, read_vector
from formalxai.oracles.base import ListingOracle, Population, Verdict
from formalxai.runtime.arrays import Array, FloatMatrix, Floats, Ints, WordMatrix, plain
from formalxai.runtime.bitsets import minimal, minimal_with, pack
from formalxai.runtime.compiling import compiled
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, listing
from formalxai.runtime.instructions import bit

_CHUNK_CELLS = 1 << 17
_ADDING = threading.Lock()


class Batch(NamedTuple):
    """Counterexamples from one source. Their points are stored briefly, as positions in a table or as codes."""

    sets: Array  # the features on which each differs from the instance
    predictions: Array
    keys: Array
    points_of: Callable[[Array], Array]  # from some keys

    def take(self, which: Array) -> "Batch":
        return Batch(self.sets[which], self.predictions[which], self.keys[which], self.points_of)


@dataclass(frozen=True)
class Confirmed:
    """A counterexample is dropped only for one that differs on a subset of its features, and so refutes all it does."""

    batches: tuple[Batch, ...]
    sets: Array  # smallest first
    places: Array  # of each set's counterexample, counted through the batches
    scored: Array  # the sets that nuSHAP is taken on, smallest first

    @classmethod
    def of(cls, batch: Batch) -> "Confirmed":
        """From a batch whose sets come smallest first."""
        return cls((batch,), batch.sets, np.arange(len(batch.sets)), batch.sets)

    def plus(self, batch: Batch, scored: Array, width: int) -> "Confirmed":
        """With another batch, of which the counterexamples at the positions `scored` count for the scores too."""
        first = sum(len(each.sets) for each in self.batches)
        sets = np.vstack([self.sets, batch.sets])
        kept = minimal(sets, capped=True)
        is_new = kept >= len(self.sets)
        places = np.empty(len(kept), np.int64)
        places[~is_new], places[is_new] = self.places[kept[~is_new]], first + np.arange(is_new.sum())
        chosen = _smallest_first(self.scored, batch.sets[scored])
        batches = (*self.batches, batch.take(kept[is_new] - len(self.sets)))
        return Confirmed(batches, sets[kept], places, _with_every_relevant_feature(chosen, sets[kept], width))

    def take(self, which: Array) -> tuple[Array, Array]:
        """The points and the predictions behind some of `sets`."""
        places, positions, points, predictions = self.places[which], [], [], []
        for batch in self.batches:
            positions.append(np.flatnonzero((places >= 0) & (places < len(batch.sets))))
            own = batch.take(places[positions[-1]])
            points.append(own.points_of(own.keys))
            predictions.append(own.predictions)
            places = places - len(batch.sets)
        order = np.argsort(np.concatenate(positions))
        return np.vstack(points)[order], np.concatenate(predictions)[order]


def _smallest_first(*families: Array) -> Array:
    sets = np.vstack(families)
    return np.asarray(sets[minimal(sets, capped=True)])


def _with_every_relevant_feature(chosen: Array, sets: Array, width: int) -> Array:
    """Add to a choice among `sets`, until every feature that is in one of their CXps is in a CXp of the choice too.

    So a feature whose score is certain to be 0 is in no CXp of all `sets`. A CXp of theirs is minimal in every choice,
    so each turn wins a feature for good. It may cover the chosen sets of another feature, which takes another turn.
    """
    while True:
        is_lost = minimal_with(chosen, np.ones(width, bool)) < 0
        cxps = minimal_with(sets, is_lost)
        if (cxps < 0).all():
            return chosen
        chosen = _smallest_first(chosen, sets[cxps[cxps >= 0]])


class SampleOracle(ListingOracle):
    """An oracle that decides sufficiency on a sample, and needs no model (section 4.3 of the Explanation Game).

    A set of features is sufficient if every row that is similar to the instance on it has a similar prediction.
    Nothing is claimed about points outside `rows`.

    Parameters
    ----------
    rows : table
        The sample. A numeric array is not copied, so leave it unchanged while in use.
    predictions : vector
        One for each row.
    instance : table of one row
        The row whose prediction is explained. It need not be in the sample.
    prediction : object
        The instance's prediction.
    similarity : Similarity, optional
        When a feature still counts as fixed, and a prediction as the same. Predictions with fractions need one.

    Examples
    --------
    >>> oracle = fx.SampleOracle([[0, 0], [0, 1], [1, 1]], ["no", "no", "yes"], [1, 1], "yes")
    >>> oracle.is_waxp([0]), oracle.is_waxp([1])
    (True, False)
    """

    scope = "sample"
    budget = 0  # the predictions that a search for more counterexamples may spend, where there is a model to ask

    def __init__(
        self, rows: Any, predictions: Any, instance: Any, prediction: Any, *, similarity: Similarity | None = None
    ) -> None:
        similarity = as_similarity(similarity)
        self._rows = rows if isinstance(rows, Table) else read_table(rows, "rows")
        row = instance if isinstance(instance, Table) else read_row(instance, "The instance", like=self._rows.schema)
        self._predictions = read_vector(predictions, "predictions", len(self._rows))
        if np.size(prediction) != 1:
            raise InputError(f"prediction must be one value, but has shape {np.shape(prediction)}.")
        prediction = np.ravel(prediction)[0]
        check_predictions(self._predictions, prediction, similarity)
        self.prediction = plain(prediction)
        self.population = Population(self._rows, self._predictions, None)
        self.near = Neighbourhood(similarity, row.schema, row.points(0), self._rows.narrow | row.narrow)

        others = np.flatnonzero(~similar_predictions(similarity.prediction, self._predictions, prediction))
        sets = differing_sets(self.near, self._rows.values, others)
        kept = minimal(sets, capped=True)
        self.sources = others[kept]  # the rows that are counterexamples, those that differ least first
        self.confirmed = Confirmed.of(
            Batch(sets[kept], self._predictions[self.sources], self.sources, self._rows.points)
        )

    @property
    def sets(self) -> Array:  # type: ignore[override]
        return self.confirmed.sets

    def add(self, batch: Batch, scored: Array | None = None) -> None:
        """Take in confirmed counterexamples. Every later query sees them all, and nuSHAP those that are `scored`."""
        with _ADDING:
            self.confirmed = self.confirmed.plus(batch, np.arange(0) if scored is None else scored, self.n_features)

    def for_query(self) -> Self:
        """A query keeps the counterexamples that it started with, whatever another thread adds."""
        return copy.copy(self)

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        with _ADDING:  # `is_waxp` asks the very oracle that threads share
            return super().refute(fixed, deadline, order)

    def scored_cxps(self) -> Array:
        return self.confirmed.scored

    def witness(self, fixed: Array, deadline: Deadline) -> Verdict:
        if (index := self.first_unhit(fixed)) is None:
            return Verdict()
        points, predictions = self.confirmed.take(np.array([index]))
        return Verdict(points[0], predictions[0])


def differing_sets(near: Neighbourhood, values: Array, rows: Array) -> Array:
    """For some rows of a table, the features on which each is not similar to the instance, as bit sets."""
    sets = np.zeros((len(rows), math.ceil(values.shape[1] / 64)), np.uint64)
    is_plain = not (near.listed or near.narrow.any() or np.isnan(near.instance).any())
    if is_plain and values.dtype == np.float64 and values.flags.f_contiguous and values.flags.behaved:
        _outside_ranges(values.T, rows, near.low, near.high, sets)  # as a data frame has it, by columns
        return sets
    step = 1 + _CHUNK_CELLS // values.shape[1]
    for start in range(0, len(rows), step):
        sets[start : start + step] = pack(near.differences(values[rows[start : start + step]]))
    return sets


@compiled
def _outside_ranges(columns: FloatMatrix, rows: Ints, low: Floats, high: Floats, sets: WordMatrix) -> None:
    for j in range(len(columns)):
        column, least, greatest, word, own = columns[j], low[j], high[j], np.uint64(j >> 6), bit(j)
        for k in range(len(rows)):
            value = column[np.uint64(rows[k])]
            sets[k, word] |= own * np.uint64(not (least <= value) & (value <= greatest))


def check_predictions(predictions: Array, prediction: Any, similarity: Similarity) -> None:
    if predictions.dtype.kind in "iub" and isinstance(prediction, np.integer | np.bool_):
        return
    import pandas as pd

    if pd.isna(prediction) or pd.isna(predictions).any():
        raise InputError("Some predictions are missing. Drop those rows.")
    distinct = [plain(value) for value in (prediction, *pd.unique(predictions)[:100_000])]
    if len({isinstance(value, str) for value in distinct}) > 1:
        raise InputError(f"The predictions mix text and numbers: {listing(distinct, 4)}. Use one type for all.")
    if any(isinstance(value, float) and not value.is_integer() for value in distinct):
        require_tolerance(similarity)
