"""What a result records about where it came from: the rows' labels, the domains, the data and the software."""

import hashlib
import math
import platform
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from formalxai.data.domains import LARGEST, Categorical, Domain, Integer, Real, Space
from formalxai.data.schema import Schema
from formalxai.data.tables import Table
from formalxai.runtime.arrays import Array, object_array

_LIBRARIES = (
    *("numpy", "scipy", "pandas", "numba", "scikit-learn"),
    *("xgboost", "xgboost-cpu", "lightgbm", "catboost", "interpret-core", "onnx", "onnxruntime", "torch", "shap"),
)
_ROWS_AT_ONCE = 4_096


def row_labels(source: Any) -> Array | None:
    """The index of a pandas table. Other tables have no labels."""
    if (pandas := sys.modules.get("pandas")) is None:
        return None
    if isinstance(source, pandas.DataFrame):
        return object_array(source.index.tolist())
    rows = source if isinstance(source, list) and source else [source]
    if all(isinstance(row, pandas.Series) and row.name is not None for row in rows):
        return object_array(pandas.Index([row.name for row in rows]).tolist())
    return None


def domains_of(space: Space, schema: Schema, unread: Collection[int] = ()) -> dict[str, Domain | None]:
    """A space in the user's terms, as `domains=` takes it.

    An `unread` feature has None, for any value. Its values in the data are other people's, and bear on no score.
    """
    domains: dict[str, Domain | None] = {}
    for j, column in enumerate(schema.columns):
        low, high, missing = float(space.low[j]), float(space.high[j]), bool(space.missing[j])
        if j in unread:
            domains[column.name] = None
        elif j not in space.listed and low <= high:
            kind = Integer if space.integer[j] else Real
            low, high = (-math.inf if low <= -LARGEST else low), (math.inf if high >= LARGEST else high)
            domains[column.name] = kind(low, high, missing=missing)
        elif values := [column.value(code) for code in space.listed.get(j, ())]:
            domains[column.name] = Categorical(values, missing=missing)
        elif missing:
            domains[column.name] = Categorical([None])
    return domains


def table_digest(table: Table) -> str:
    """The size of a table, and a digest of its values in their order."""
    digest = hashlib.sha256(repr([column.categories for column in table.schema.columns]).encode())
    for start in range(0, len(table), _ROWS_AT_ONCE):
        points = table.points(slice(start, start + _ROWS_AT_ONCE))
        points[np.isnan(points)] = np.nan  # a NaN has many bit patterns
        digest.update(points.data)
    return f"{len(table)} x {len(table.schema)} #{digest.hexdigest()[:32]}"


def versions() -> dict[str, str]:
    """Those of formalxai, of Python, and of the installed libraries that bear on scores."""
    return dict(_versions())


@cache
def _versions() -> dict[str, str]:
    found = {"formalxai": sys.modules["formalxai"].__version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[library] = metadata.version(library)
    return found


def source_digest(folder: Path) -> str:
    """A digest of all Python files beneath a folder. Unlike a version number, it moves with every edit."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.py")):
        digest.update(path.relative_to(folder).as_posix().encode() + hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()
