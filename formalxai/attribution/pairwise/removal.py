"""The front door to the removal methods that Pairwise Shapley is compared with (its sections 2.3 and 6.3)."""

import math
from functools import partial
from typing import Any

import numpy as np

from formalxai.attribution.checkpoint import Done, Record, scores_in_batches
from formalxai.attribution.games import ConditionalGame, Game, Output
from formalxai.attribution.pairwise.neighbours import Embedding
from formalxai.attribution.pairwise.replacement import (
    Effort,
    Games,
    ModelOutput,
    Replacement,
    replacement_scores,
    through_predictions,
)
from formalxai.attribution.pairwise.tree_shap import TreeShap
from formalxai.attribution.provenance import row_labels
from formalxai.attribution.result import Attribution
from formalxai.data.domains import Space
from formalxai.data.schema import Column
from formalxai.data.tables import Table
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import RandomState, to_seed
from formalxai.runtime.errors import InputError, LimitError, Option, check_choice, check_count
from formalxai.runtime.files import PathLike
from formalxai.runtime.guesses import Guessed
from formalxai.runtime.workers import Workers

_TREE_ROWS_AT_ONCE = 2_000
_CONDITIONAL_COST = 4  # about how many background rows keep a weight, for one coalition
_ABBREVIATIONS = {
    "B0": "zero",
    "BM": "median",
    "UF": "uniform",
    "MA": "marginal",
    "MK": "kmeans",
    "CA": "conditional",
    "TS": "tree",
}


def background(removal: str, data: Table, size: int | None, seed: int) -> tuple[Array, Array]:
    """Points in the data's precision, and their weights."""
    rng = np.random.default_rng(seed)
    if removal == "kmeans":
        return _clusters(data, size or 10, seed)
    if removal == "zero":
        if data.schema.categorical:
            name = data.schema.names[data.schema.categorical[0]]
            median = Option("removal", "median", python="'median'")
            raise InputError(f"{name!r} is categorical, so it has no zero. Use ", median, ".")
        points = np.zeros((1, len(data.schema)))
    elif removal in ("mean", "median"):
        points = _centre(data.points(), data, removal)[None]
    elif removal == "uniform":
        points = _uniform(data, size or 100, rng)
    else:
        points = data.points(np.sort(rng.permutation(len(data))[: size or 100]))
    return data.schema.rounded(points), np.full(len(points), 1 / len(points))


def _centre(points: Array, data: Table, statistic: str) -> Array:
    """The mean or the median of numbers and of times, and the commonest value of any other column."""
    import pandas as pd

    frame = pd.DataFrame(points)
    centre: Array = frame.agg(statistic).to_numpy(copy=True)
    for j in {*data.schema.categorical, *np.flatnonzero(data.flags).tolist()}:
        centre[j] = next(iter(frame[j].mode()), np.nan)
        if (column := data.schema.columns[j]).time_kind is not None and not np.isnan(centre[j]):
            middle = pd.Series(column.quantities(points[:, j])).agg(statistic)
            centre[j] = _nearest_times(np.array([middle]), frame[j].dropna().unique(), column)[0]
    return centre


def _nearest_times(microseconds: Array, codes: Array, column: Column) -> Array:
    """For each time, the nearest among those with these codes. A time that does not occur has no code."""
    times = column.quantities(codes)
    return np.array([codes[np.abs(times - time).argmin()] for time in microseconds])


def _uniform(data: Table, size: int, rng: np.random.Generator) -> Array:
    """A column of whole numbers gets whole numbers: a tree may take all that is below 1 for 0."""
    space, whole = Space.observed(data), ~(data.points() % 1 > 0).any(axis=0)
    low = np.where(space.low <= space.high, space.low, np.nan)
    drawn = low + rng.random((size, len(low))) * (space.high + whole - low)
    points: Array = np.where(whole, np.floor(drawn), drawn)
    for j, values in space.listed.items():
        points[:, j] = rng.choice(values, size) if len(values) else np.nan
        if (column := data.schema.columns[j]).time_kind is not None and len(values):
            times = column.quantities(values)
            points[:, j] = _nearest_times(rng.uniform(times.min(), times.max(), size), values, column)
    return points


def _clusters(data: Table, count: int, seed: int) -> tuple[Array, Array]:
    """As in shap: clusters of the unscaled rows, with each centre moved to values that occur."""
    from sklearn.cluster import KMeans

    points = data.points()
    labels = KMeans(min(count, len(data)), random_state=seed % 2**32, n_init=10).fit_predict(
        Embedding(data, scale=False)(points)
    )
    found, sizes = np.unique(labels, return_counts=True)
    centres = np.array([_centre(points[labels == label], data, "mean") for label in found])
    nearest = [np.nan_to_num(np.abs(points - centre), nan=np.inf).argmin(axis=0) for centre in centres]
    return np.where(np.isnan(centres), np.nan, np.take_along_axis(points, np.array(nearest), axis=0)), sizes / len(data)


class RemovalExplainer(Guessed):
    """Shapley values against an abstract baseline: `RemovalExplainer(model, data, removal="marginal")(X)`.

    These are the methods that Pairwise Shapley is compared with, in its sections 2.3 and 6.3.

    Parameters
    ----------
    model : estimator, function, imported model, TruthTable or path
    data : table
        What the baseline is made from.
    removal : str
        A removed feature is "zero" (B0), the "mean" or the "median" (BM), "uniform" over its range (UF), "marginal"
        over rows of the data (MA) or over "kmeans" centres (MK), or "conditional" on the kept features (CA). "tree"
        (TS) is shap's path-dependent TreeExplainer, also behind a pipeline. The paper's abbreviations work too.
    n_background : int, optional
        The number of rows drawn (100) or of centres (10). `exact` and the intervals are about that background.
    budget : int, optional
        The coalitions that a row may take.
    output, target, method, alpha, random_state, n_jobs, scheduler, checkpoint
        As for `fx.PairwiseExplainer`.

    Examples
    --------
    >>> data = np.array([[0.0, 0.0], [2.0, 4.0]])
    >>> fx.RemovalExplainer(lambda rows: rows.sum(axis=1), data, removal="mean")(data[1]).values.round(6).tolist()
    [[1.0, 2.0]]
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        *,
        removal: str,
        n_background: int | None = None,
        output: str = "auto",
        target: Any = None,
        method: str = "auto",
        budget: int | None = None,
        alpha: float = 0.05,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        scheduler: Any = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        arguments = dict(locals())
        check_choice("removal", removal, ("mean", *_ABBREVIATIONS.values(), *_ABBREVIATIONS))
        if n_background is not None:
            check_count("n_background", n_background)
        self._removal, self._target = _ABBREVIATIONS.get(removal, removal), target
        self._effort = Effort(method, budget, alpha, to_seed(random_state), Workers(n_jobs, scheduler))
        use_import = self._removal not in ("tree", "conditional") and method != "kernel"
        self._output = ModelOutput(model, output, use_import=use_import)
        self._data = self._output.read(data, "data")
        resolved = {"removal": self._removal, "seed": self._effort.seed}
        self._record = Record(arguments, self._output.black_box, self._data, **resolved)
        if self._removal == "tree":
            self._tree_shap = TreeShap(self._output.black_box, self._data, way_out=Option("removal", "marginal"))
            return
        self._background, self._weights = background(self._removal, self._data, n_background, self._effort.seed)
        if self._removal == "conditional":
            self._embedding = Embedding(self._data, scale=True)
            if self._embedding.is_sparse or len(self._embedding.owners) > 2_000:
                limit = "Conditional removal takes up to 2,000 numbers and categories."
                raise LimitError(limit, " Use ", Option("removal", "marginal"), ".")
            self._covariance = np.atleast_2d(np.cov(self._embedding(self._data.values), rowvar=False, ddof=0))

    def __call__(self, X: Any) -> Attribution:
        """The scores of each row of `X`, with shape (rows, features)."""
        output, rows = self._output, self._output.read(X, "X", self._data.schema)
        points, schema = rows.points(), rows.schema
        columns, classes = output.black_box.targets(self._target, points, schema, output.name)
        kept = self._record.kept("removal", rows, output=output.name)
        scores = scores_in_batches(partial(self._compute, rows, columns), np.ones(len(rows), bool), len(schema), kept)
        result = Attribution(
            **scores,
            data=schema.values(points),
            target=classes,
            feature_names=schema.names,
            game=self._removal,
            output=output.name,
            alpha=self._effort.alpha,
            seed=self._effort.seed,
            row_label=row_labels(X),
        )
        return self._record.stamp(result)

    def _compute(self, rows: Table, columns: Array, some: Array, done: Done) -> None:
        points, columns, schema = rows.points(some), columns[some], rows.schema
        if self._removal == "tree":
            for batch in np.array_split(np.arange(len(some)), math.ceil(len(some) / _TREE_ROWS_AT_ONCE)):
                done(batch, self._tree_shap(rows.take(some[batch]), columns[batch], self._output.name))
        elif self._removal == "conditional":
            game = partial(_conditional_game, self._background, self._embedding.knowing(schema), self._covariance)
            every_feature = np.ones(points.shape, bool)
            games = Games(lambda part: partial(game, points[part]), every_feature, _CONDITIONAL_COST, columns, schema)
            through_predictions(games, self._output, self._effort, done)
        else:
            narrow = rows.narrow | self._data.narrow
            task = Replacement(points, self._background[None], self._weights, columns, schema, narrow)
            replacement_scores(task, self._output, self._effort, done)


def _conditional_game(
    others: Array, embedding: Embedding, covariance: Array, rows: Array, output: Output, _players: Array
) -> Game:
    return ConditionalGame(
        output, rows, others, embedding(rows)[:, None] - embedding(others), embedding.owners, covariance
    )
