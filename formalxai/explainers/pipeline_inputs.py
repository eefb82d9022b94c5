"""Which of the user's columns each input of a pipeline's last step comes from."""

import numpy as np

from formalxai.core.errors import UnsupportedModelError
from formalxai.core.schema import Array, Schema
from formalxai.core.tables import Table, read_table
from formalxai.importers.pipeline_steps import input_sources
from formalxai.models.anatomy import Anatomy

NO_COLUMN = -1
_LEAST_PROBES, _MOST_PROBES = 64, 1_024


def columns_behind_inputs(anatomy: Anatomy, rows: Table, data: Table | None) -> Array:
    """Read from the steps if all are of known kinds, and else found by trial. `data` has the codes of `rows`."""
    try:
        return input_sources(anatomy)
    except UnsupportedModelError:
        points = rows.points() if data is None else np.vstack([data.points(), rows.points()])
        return _by_trial(anatomy, points, rows.schema)


def _by_trial(anatomy: Anatomy, points: Array, schema: Schema) -> Array:
    """Move one column at a time through its values, and see which inputs move with it."""
    rng, sources = np.random.default_rng(0), np.array([], int)
    for j, name in enumerate(schema.names):
        values = np.unique(points[:, j])
        count = min(max(len(values), _LEAST_PROBES), _MOST_PROBES)
        before = points[rng.integers(len(points), size=count)]
        before[:, j] = values[np.linspace(0, len(values) - 1, count).round().astype(int)]
        after = before.copy()
        after[:, j] = np.roll(before[:, j], count // 2)
        moved = _moved(anatomy, before, after, schema)
        if not j:
            sources = np.full(len(moved), NO_COLUMN)
        if len(others := sources[moved & (sources != NO_COLUMN)]):
            raise UnsupportedModelError(
                f"The pipeline mixes {schema.names[others[0]]!r} and {name!r} in one input of the trees, so its score "
                "belongs to neither."
            )
        sources[moved] = j
    return sources


def _moved(anatomy: Anatomy, before: Array, after: Array, schema: Schema) -> Array:
    inputs = read_table(anatomy.transform(schema.decode(np.vstack([before, after]))), "The pipeline's output")
    first, second = np.split(inputs.points(), 2)
    return np.asarray(~np.isclose(first, second, rtol=1e-12, atol=0, equal_nan=True).all(axis=0))
