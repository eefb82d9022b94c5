"""A sum of trees that the checker has derived, as a problem for our own engine."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formalxai import checker
from formalxai.data.constraints import Impossible, Narrowing
from formalxai.data.domains import Space
from formalxai.data.schema import schema_of
from formalxai.data.similarity import Operator, Similarity
from formalxai.data.tables import Spread, Table
from formalxai.models.black_box import BlackBox
from formalxai.models.decisions import Goal, Regression
from formalxai.models.validity import Validity
from formalxai.oracles.problem import Problem, Shared
from formalxai.runtime.arrays import Array
from formalxai.trees.engine import TreeEngine
from formalxai.trees.ensemble import LeafGaps, Tree, TreeEnsemble, assemble


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DerivedEnsemble(TreeEnsemble):
    """A goal's `plus` names one column of the leaves. It predicts nothing, so its black box is never asked."""

    is_of_pairs = True

    def leaf_gaps(self, goal: Goal, prediction: Any, operator: Operator) -> LeafGaps:
        adds = np.ascontiguousarray(self.values[:, goal.plus])
        return LeafGaps(np.arange(len(self.nodes.roots)), adds, adds, np.unique(adds, return_inverse=True)[1], 0.0)

    def clear_prediction(self, point: Array, slack: float) -> Any:
        return 0.0


def engine_of(derived: checker.Problem, black_box: BlackBox, home: Array) -> TreeEngine:
    """`derived` is what `checker.Pair.problem` gives, and its last tree is left out. Points are sought near `home`."""
    model, domains = derived.model, derived.space.whole
    counts = [int(values[0][1]) + 1 if values[0][0] < checker.MISSING else 0 for values in domains]
    tested = np.array([j for j, _ in model.tests] + [0])
    numbers = [checker.both(left, checker.EVERYTHING[:1]) for _, left in model.tests]
    nan_left = np.array([own != left for own, (_, left) in zip(numbers, model.tests, strict=True)] + [False])
    thresholds = np.array([own[0][1] if own else -1.0 for own in numbers] + [0.0])
    unordered = {j for (j, _), own in zip(model.tests, numbers, strict=True) if own[1:] or (own and own[0][0])}
    members = {k: _flags(own, counts[tested[k]]) for k, own in enumerate(numbers) if tested[k] in unordered}

    def tree(nodes: list[checker.Node]) -> Tree:
        test, left, right = np.array([node if isinstance(node, tuple) else (-1, -1, -1) for node in nodes]).T
        values = np.zeros((len(nodes), model.n_margins))
        values[test < 0] = [[x / checker.ONE for x in node.values()] for node in nodes if isinstance(node, dict)]
        own = {at: members[k] for at, k in enumerate(test.tolist()) if k in members} if members else {}
        return Tree(
            left=left,
            right=right,
            feature=tested[test],
            threshold=thresholds[test],
            nan_left=nan_left[test],
            values=values,
            members=own,
        )

    schema = schema_of(len(counts))
    columns = (
        replace(own, categories=(*range(counts[j]),)) if j in unordered else own for j, own in enumerate(schema.columns)
    )
    schema, no = replace(schema, columns=tuple(columns)), np.zeros(len(counts), bool)
    ensemble = DerivedEnsemble(
        black_box=black_box,
        schema=schema,
        decision=Regression(),
        base=np.zeros(1),
        validity=replace(Validity.everywhere(len(counts)), takes_missing=~no),
        **assemble(list(map(tree, model.trees[:-1])), schema),
    )
    missing = np.array([values[-1][0] == checker.MISSING for values in domains])
    listed = {j: np.arange(float(counts[j])) for j in unordered}
    space = Space(np.zeros(len(counts)), np.array(counts) - 1.0, ~no, missing, listed, no)
    shared = Shared(
        ensemble, ensemble, Similarity(prediction=0), Spread(None, len(counts)), Impossible((), schema), Narrowing()
    )
    return TreeEngine(Problem(shared, Table(home[None], schema, no, no), space))


def _flags(numbers: checker.Values, count: int) -> Array:
    flags = np.zeros(count, bool)
    for low, high in numbers:
        flags[int(low) : int(high) + 1] = True
    return flags
