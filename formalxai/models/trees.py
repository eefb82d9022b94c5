"""Tree ensembles in one form, over the user's own columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from formalxai.core.compiled import compiled, inline
from formalxai.core.errors import LimitError
from formalxai.core.schema import Array, Schema
from formalxai.models.base import ImportedModel

MAX_LEAVES = 10_000_000


class Nodes(NamedTuple):
    """All nodes of all trees. A tree's nodes are consecutive, and its root comes first."""

    roots: Array
    left: Array  # -1 at a leaf
    right: Array
    feature: Array
    threshold: Array  # a number goes left if it is at most this, in float64, whatever the library's own test is
    nan_left: Array
    band_left: Array  # where a number goes that is in its feature's band
    members_at: Array  # for a categorical test, where its entries in `members` start; else -1
    members: Array  # for each category of such a test, whether it goes left
    n_categories: Array  # by feature
    band: Array  # by feature, the closed range of numbers that the library takes for missing, or NaN


@dataclass(frozen=True, kw_only=True)
class Tree:
    """One tree as an importer reads it, with node numbers of its own."""

    left: Array
    right: Array
    feature: Array
    threshold: Array
    nan_left: Array
    values: Array
    members: dict[int, Array] = field(default_factory=dict)
    margin: int = 0  # the margin that its values, or the first column of them, add to


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeEnsemble(ImportedModel):
    nodes: Nodes
    values: Array  # (nodes, 1), or (nodes, classes) for a vote
    tree_margin: Array
    base: Array
    raw_scale: float = 1.0  # the library's margin is raw_scale × margin
    outcomes: Array | None = None  # for a lone tree, the prediction itself at each leaf
    cache: dict[Any, Any] = field(default_factory=dict, init=False)  # what oracles derive from the model alone

    def leaves(self, points: Array) -> Array:
        """The leaf that each point reaches in each tree."""
        return _leaves(self.nodes, points)

    def margins(self, points: Array) -> Array:
        return _margins(self.nodes, self.values, self.tree_margin, self.base, points)

    def slack(self, sizes: Array) -> float:
        return self.rounding

    def additive_factor(self, output: str) -> float | None:
        if (output, self.link) in (("probability", "vote"), ("prediction", "identity")):
            return self.scale
        return self.raw_scale if output == "raw" and self.link != "vote" else None

    @cached_property
    def tree_of(self) -> Array:
        return np.repeat(np.arange(len(self.nodes.roots)), np.diff(self.nodes.roots, append=len(self.values)))

    @cached_property
    def rounding(self) -> float:
        # Each addition errs by at most one rounding of the largest sum possible, in whatever order it is done.
        # The factor 2 covers our own sum, and the 8 more terms cover the products and the link.
        largest = np.maximum.reduceat(np.abs(self.values).max(axis=1), self.nodes.roots)
        size = np.bincount(self.tree_margin, largest).max() + np.abs(self.base).max() + 1
        return float(2 * (np.bincount(self.tree_margin).max() + 8) * self.unit * size)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "cache": {}}


def assemble(trees: Sequence[Tree], schema: Schema, band: Array | None = None) -> dict[str, Any]:
    """The `nodes`, `values` and `tree_margin` of an ensemble. Values in a band go where NaN goes."""
    counts = np.array([len(tree.left) for tree in trees])
    if (leaves := (counts.sum() + len(trees)) // 2) > MAX_LEAVES:
        raise LimitError(f"The model has {leaves:,} leaves (limit: {MAX_LEAVES:,}). Use scope='sample'.")
    roots = np.cumsum(counts) - counts

    def joined(name: str) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees])

    inner, shift = joined("left") >= 0, np.repeat(roots, counts)
    tests = {
        root + node: flags for root, tree in zip(roots, trees, strict=True) for node, flags in tree.members.items()
    }
    nodes = Nodes(
        roots,
        np.where(inner, joined("left") + shift, -1),
        np.where(inner, joined("right") + shift, -1),
        np.where(inner, joined("feature"), 0).astype(np.int64),
        joined("threshold").astype(float),
        joined("nan_left").astype(bool),
        joined("nan_left").astype(bool),
        *membership(tests, len(inner), schema),
        np.full((len(schema), 2), np.nan) if band is None else band,
    )
    values = np.where(inner[:, None], 0.0, joined("values").astype(float).reshape(len(inner), -1))
    return {"nodes": nodes, "values": values, "tree_margin": np.array([tree.margin for tree in trees], np.int64)}


def membership(tests: dict[int, Array], n_nodes: int, schema: Schema) -> tuple[Array, Array, Array]:
    """The `members_at`, `members` and `n_categories` of these categorical tests. Equal tests are stored once."""
    members_at, store = np.full(n_nodes, -1), bytearray(1)
    starts: dict[bytes, int] = {}
    for node, flags in tests.items():
        key = np.asarray(flags, bool).tobytes()
        members_at[node] = starts.setdefault(key, len(store))
        if members_at[node] == len(store):
            store += key
    return members_at, np.array(store, bool), np.array([len(column.categories or ()) for column in schema.columns])


def after_float32_cast(threshold: Array, *, strict: bool = False) -> Array:
    """The largest float64 x for which float32(x) <= threshold, or < threshold if `strict`."""
    threshold = np.asarray(threshold, float)
    with np.errstate(over="ignore", invalid="ignore"):
        last = threshold.astype(np.float32)
        last = np.where(last >= threshold if strict else last > threshold, np.nextafter(last, -np.inf), last)
        middle = last.astype(float) / 2 + np.nextafter(last, np.inf).astype(float) / 2
        return np.asarray(np.where(middle.astype(np.float32) <= last, middle, np.nextafter(middle, -np.inf)))


@inline
def goes_left(nodes: Nodes, node: int | np.uint32, value: float) -> bool:
    feature = nodes.feature[node]
    if value != value:
        return bool(nodes.nan_left[node])
    if nodes.members_at[node] >= 0:
        return bool(nodes.members[nodes.members_at[node] + min(int(value), nodes.n_categories[feature] - 1)])
    if nodes.band[feature, 0] <= value <= nodes.band[feature, 1]:
        return bool(nodes.band_left[node])
    return bool(value <= nodes.threshold[node])


@compiled
def directions(nodes: Nodes, which: Array, values: Array) -> Array:
    """Whether each of some nodes sends each of some values left."""
    left = np.empty((len(which), len(values)), np.bool_)
    for i in range(len(which)):
        for k in range(len(values)):
            left[i, k] = goes_left(nodes, which[i], values[k])
    return left


@compiled
def _leaves(nodes: Nodes, points: Array) -> Array:
    leaves = np.empty((len(points), len(nodes.roots)), np.int64)
    for tree in range(len(nodes.roots)):
        for row in range(len(points)):
            node = nodes.roots[tree]
            while nodes.left[node] >= 0:
                left = goes_left(nodes, node, points[row, nodes.feature[node]])
                node = nodes.left[node] if left else nodes.right[node]
            leaves[row, tree] = node
    return leaves


@compiled
def _margins(nodes: Nodes, values: Array, tree_margin: Array, base: Array, points: Array) -> Array:
    leaves, margins = _leaves(nodes, points), np.empty((len(points), len(base)))
    for row in range(len(points)):
        for margin in range(len(base)):
            margins[row, margin] = base[margin]
        for tree in range(len(tree_margin)):
            for column in range(values.shape[1]):
                margins[row, tree_margin[tree] + column] += values[leaves[row, tree], column]
    return margins
