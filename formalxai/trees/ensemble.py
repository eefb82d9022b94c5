"""Tree ensembles in one form, over the user's own columns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from formalxai.data.domains import Space
from formalxai.data.schema import Schema
from formalxai.data.similarity import Operator, similar_predictions
from formalxai.models.decisions import NO_MARGIN, Decision, Goal
from formalxai.models.imported import AS_SAMPLE, ImportedModel
from formalxai.models.rounding import share_of_stored_leaves, slack_of_trees, vote_step
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.deadlines import CLOCK
from formalxai.runtime.errors import LimitError
from formalxai.runtime.memo import Memo
from formalxai.trees.nodes import Nodes, add_leaves, directions, reach_leaves
from formalxai.trees.probes import at_every_test, at_thresholds

T = TypeVar("T")

MAX_LEAVES = 10_000_000
MEMO_BYTES = 512 << 20  # of search tables kept with a model


class LeafGaps(NamedTuple):
    """What the leaves of an ensemble add to a goal's gap. The sum of `upper` is held against the goal's `low`,
    and that of `lower` against its `high`, in both cases after adding `base`."""

    trees: Array  # those that add anything
    upper: Array  # by node
    lower: Array
    kind: Array  # by node; the library cannot tell leaves of one kind apart
    base: float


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

    @classmethod
    def leaf(cls, values: Array) -> "Tree":
        none, zero = np.full(1, -1), np.zeros(1, np.int64)
        return cls(left=none, right=none, feature=zero, threshold=zero, nan_left=zero, values=values[None])


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TreeEnsemble(ImportedModel):
    nodes: Nodes
    values: Array  # (nodes, 1), or (nodes, classes) where a leaf adds to every class
    tree_margin: Array
    base: Array
    # Above 0 where the trees are lookup tables, with a leaf for nearly every cell: the usual deviation within a table.
    table_spread: float = 0.0
    is_of_pairs: ClassVar[bool] = False  # whether it is a sum of differences, as `from_checker.py` makes them
    memo: Memo = field(default_factory=lambda: Memo(MEMO_BYTES), init=False)  # what is derived from the model alone

    def table(self, key: Hashable, build: Callable[[], T], size: Callable[[T], int] | None = None) -> T:
        """What is derived from the model in one go, and kept. It is a late part of the import, so no time limit counts
        it: on a large forest it would use up the first row's second."""
        return self.memo.get(key, CLOCK.stopped()(build), size)

    def leaves(self, points: Array) -> Array:
        """The leaf that each point reaches in each tree."""
        return reach_leaves(self.nodes, points)

    def margins(self, points: Array) -> Array:
        margins = np.full((len(points), len(self.base)), self.base, float)
        add_leaves(self.leaves(points), self.values, self.tree_margin, margins)
        return margins

    def leaf_values(self, margin: int) -> Array:
        """What each node adds to one margin."""
        if margin == NO_MARGIN:
            return np.zeros(len(self.values))
        if self.values.shape[1] > 1:
            return self.values[:, margin]
        return np.where(self.tree_margin[self.tree_of] == margin, self.values[:, 0], 0.0)

    def trees_of(self, *margins: int) -> Array:
        """The trees that add to any of these margins."""
        if self.values.shape[1] > 1:
            return np.arange(len(self.tree_margin))
        return np.flatnonzero(np.isin(self.tree_margin, margins))

    def sides(self, feature: int, values: Array) -> dict[int, Array]:
        """For each node that tests a feature, whether it sends each of some values left."""
        tests = self.tests_by_feature[feature]
        return dict(zip(tests.tolist(), directions(self.nodes, tests, values), strict=True))

    def with_nodes(self, nodes: Nodes, origin: Array) -> "TreeEnsemble":
        """The same trees with other nodes, each of which is a copy of the one that `origin` names."""
        return replace(self, nodes=nodes, values=self.values[origin])

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def stored_share(self) -> float:
        return share_of_stored_leaves(int(np.bincount(self.tree_margin).max()), self.unit)

    def least_margin(self) -> float:
        leaves = np.where(self.nodes.left < 0, self.values.min(axis=1), np.inf)
        return float(self.base.min() + np.minimum.reduceat(leaves, self.nodes.roots).sum())

    def slack_at(self, points: Array) -> Array:
        return np.full(len(points), self.slack)

    def slack_over(self, space: Space, schema: Schema) -> float:
        return self.slack

    def goals(self, prediction: Any, operator: Operator, slack: float) -> list[Goal]:
        return super().goals(prediction, operator, self.goal_slack)

    def leaf_gaps(self, goal: Goal, prediction: Any, operator: Operator) -> LeafGaps:
        """What each leaf adds to the gap of one of `goals(prediction, operator)`. For an ensemble it depends on the
        goal's two margins alone."""
        plus, minus = self.leaf_values(goal.plus), self.leaf_values(goal.minus)
        upper = lower = plus - minus
        if self.decision.exact_ties:
            is_rounded = (plus % self.goal_slack != 0) | (minus % self.goal_slack != 0)
            doubt = np.where(is_rounded, self.goal_slack, 0.0)
            upper, lower = upper + doubt, lower - doubt
        trees = self.trees_of(goal.plus, goal.minus)
        return LeafGaps(trees, upper, lower, _kinds(plus, minus), float(goal.gap(self.base)))

    def contradicts(self, points: Array, predictions: Array) -> Array:
        slack = self.slack_at(points)
        if self.decision.exact_ties:
            is_exact = (self.values[self.leaves(points)] % self.goal_slack == 0).all(axis=(1, 2))
            slack[is_exact] = 0
        return self.decision.contradicts(self.margins(points), slack, self.unit, predictions)

    def sharpen_probes(self, points: Array, rng: np.random.Generator) -> Array:
        return at_thresholds(self.nodes, self.tests_by_feature, points, rng)

    def telling_probes(self, space: Space, background: Callable[[int], Array], rng: np.random.Generator) -> Array:
        return at_every_test(self.nodes, self.tests_by_feature, space, background, rng)

    @cached_property
    def tree_of(self) -> Array:
        """By node, its tree."""
        return np.repeat(np.arange(len(self.nodes.roots)), np.diff(self.nodes.roots, append=len(self.values)))

    @cached_property
    def tests_by_feature(self) -> list[Array]:
        """For each feature, the nodes that test it."""
        inner = np.flatnonzero(self.nodes.left >= 0)
        inner = inner[np.argsort(self.nodes.feature[inner], kind="stable")]
        return np.split(inner, np.searchsorted(self.nodes.feature[inner], np.arange(1, len(self.nodes.band))))

    @cached_property
    def unread(self) -> frozenset[int]:
        return frozenset(j for j, tests in enumerate(self.tests_by_feature) if not len(tests))

    @cached_property
    def slack(self) -> float:
        largest_leaves = np.maximum.reduceat(np.abs(self.values).max(axis=1), self.nodes.roots)
        size = np.bincount(self.tree_margin, largest_leaves).max() + np.abs(self.base).max()
        return float(slack_of_trees(np.bincount(self.tree_margin).max(), size, self.unit))

    @cached_property
    def goal_slack(self) -> float:
        """What the decision rule is given to make its goals: the slack, or where ties are exact, the votes' step."""
        return vote_step(self.slack, len(self.nodes.band)) if self.decision.exact_ties else self.slack


def _kinds(plus: Array, minus: Array) -> Array:
    """A number for each distinct pair of values."""
    import pandas as pd

    first, second = pd.factorize(plus)[0], pd.factorize(minus)[0]
    return np.asarray(pd.factorize(first * len(plus) + second)[0])


def assemble(trees: Sequence[Tree], schema: Schema, band: Array | None = None) -> dict[str, Any]:
    """The `nodes`, `values` and `tree_margin` of an ensemble. Values in a band go where NaN goes."""
    counts = np.array([len(tree.left) for tree in trees])
    if (leaves := (counts.sum() + len(trees)) // 2) > MAX_LEAVES:
        raise LimitError(f"The model has {leaves:,} leaves (limit: {MAX_LEAVES:,}). Use ", AS_SAMPLE, ".")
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


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SingleTree(TreeEnsemble):
    """Its one goal is a leaf with another prediction: such a leaf adds 1 to the gap, and any other adds 0."""

    outcomes: Array  # by node, the prediction itself

    is_exact = True

    def deciding(self, decision: Decision) -> ImportedModel:
        """Its `outcomes` no longer hold, so it becomes an ensemble of one."""
        parts = {part.name: getattr(self, part.name) for part in fields(TreeEnsemble) if part.init}
        return TreeEnsemble(**parts).deciding(decision)

    @property
    def labels(self) -> Array:
        classes = self.black_box.classes
        return np.asarray(self.outcomes[self.nodes.left < 0]) if classes is None else classes

    def with_nodes(self, nodes: Nodes, origin: Array) -> TreeEnsemble:
        return replace(self, nodes=nodes, values=self.values[origin], outcomes=self.outcomes[origin])

    def clear_prediction(self, point: Array, slack: float) -> Any:
        return plain(self.outcomes[self.leaves(point[None])[0, 0]])

    def contradicts(self, points: Array, predictions: Array) -> Array:
        return np.asarray(self.outcomes[self.leaves(points)[:, 0]] != predictions)

    def goals(self, prediction: Any, operator: Operator, slack: float) -> list[Goal]:
        return [Goal(0, NO_MARGIN, 1.0, 1.0)]

    def leaf_gaps(self, goal: Goal, prediction: Any, operator: Operator) -> LeafGaps:
        leaves = np.flatnonzero(self.nodes.left < 0)
        changes = np.zeros(len(self.outcomes))
        changes[leaves] = ~similar_predictions(operator, self.outcomes[leaves], prediction)
        return LeafGaps(
            trees=np.zeros(1, np.int64), upper=changes, lower=changes, kind=changes.astype(np.int64), base=0.0
        )
