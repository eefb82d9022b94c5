"""What stands in for a removed feature, under each method of section 2.3 of Pairwise Shapley."""

import numpy as np

from formalxai.core.domains import Space
from formalxai.core.errors import InputError, Option
from formalxai.core.schema import Array, Column
from formalxai.core.tables import Table
from formalxai.explainers.embedding import Embedding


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
