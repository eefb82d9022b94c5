"""Models as formulas of linear arithmetic. encodings/smt.md specifies them.

`x<j>` is feature j, or the position of its category; `missing<j>` says that it is NaN instead, and `fixed<j>` that it
is similar to the instance's value. Every constant is the exact rational value of a float.
"""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from pysmt.environment import Environment
from pysmt.typing import BOOL, INT, REAL

from formalxai.core.domains import LARGEST, Space
from formalxai.formulas.integer_sums import WholeGoal
from formalxai.models.linear import LinearModel
from formalxai.models.trees import TreeEnsemble
from formalxai.problems.leaf_gaps import Goal
from formalxai.problems.problem import Problem


class SmtFormula:
    """The feature space. `assertions` hold for every query; a query assumes some of `fixed`, and one goal."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.environment = problem, Environment()
        self.make = make = self.environment.formula_manager
        features, free = range(len(problem.schema)), problem.free
        self.variables = [make.Symbol(f"x{j}", INT if free.integer[j] else REAL) for j in features]
        self._x = [make.ToReal(variable) for variable in self.variables]
        self.missing = [make.Symbol(f"missing{j}", BOOL) if free.missing[j] else make.FALSE() for j in features]
        self.fixed = [make.Symbol(f"fixed{j}", BOOL) for j in features]
        self.assertions = [self._inside(free, j) for j in features]
        self.assertions += [make.Implies(self.fixed[j], self._inside(problem.fixed, j)) for j in features]
        self._reached: dict[int, dict[int, Any]] = {}

    def linear_goal(self, name: str, goal: Goal, least: float) -> Any:
        """A Boolean that demands a gap of at least `least`."""
        model, make = self.problem.model, self.make
        assert isinstance(model, LinearModel)
        terms = [self._number(goal.gap(model.intercept))]
        for j, x in enumerate(self._x):
            term = make.Times(self._number(goal.gap(model.slope[j])), x)
            if j in model.category_terms:
                codes, term = self.problem.free.listed[j], self._number(0)
                for code, gap in zip(codes, goal.gap(model.terms_of(j, codes)), strict=True):
                    term = make.Ite(make.Equals(x, self._number(code)), self._number(gap), term)
            terms.append(self._unless_missing(j, term, self._number(goal.gap(model.missing_term[j]))))
        return self._goal(name, make.GE(make.Plus(terms), self._number(least)))

    def tree_goal(self, name: str, goal: WholeGoal) -> Any:
        """A Boolean that demands leaves worth at least `goal.least`.

        Each tree adds a variable, which every node bounds by the best leaf below it. Upper bounds alone let the
        solver refute a goal before it has chosen all the leaves.
        """
        model, make, terms = self.problem.model, self.make, []
        assert isinstance(model, TreeEnsemble)
        left, right, best = model.nodes.left, model.nodes.right, goal.worth.copy()
        for tree in goal.gaps.trees.tolist():
            reached, root = self.reached(tree), model.nodes.roots[tree]
            inner = [node for node in reached if left[node] >= 0]
            for node in reversed(inner):
                best[node] = max(best[left[node]], best[right[node]])
            terms.append(worth := make.Symbol(f"{name}_tree{tree}", REAL))
            self.assertions.append(make.LE(worth, self._number(best[root])))
            self.assertions += [
                make.Implies(reached[child], make.LE(worth, self._number(best[child])))
                for node in inner
                for child in (left[node], right[node])
                if best[child] < best[node]
            ]
        return self._goal(name, make.GE(make.Plus(terms), self._number(goal.least)))

    def reached(self, tree: int) -> dict[int, Any]:
        """The condition under which a point reaches each node of a tree, parents first."""
        assert isinstance(self.problem.model, TreeEnsemble)
        if tree not in self._reached:
            nodes, make = self.problem.model.nodes, self.make
            paths: list[tuple[int, list[Any]]] = [(int(nodes.roots[tree]), [])]
            for node, path in paths:
                if nodes.left[node] >= 0:
                    test = self._goes_left(node)
                    paths += [(int(nodes.left[node]), [*path, test]), (int(nodes.right[node]), [*path, make.Not(test)])]
            self._reached[tree] = {node: make.And(path) for node, path in paths}
        return self._reached[tree]

    def _goes_left(self, node: int) -> Any:
        assert isinstance(self.problem.model, TreeEnsemble)
        nodes, make = self.problem.model.nodes, self.make
        j = int(nodes.feature[node])
        if nodes.members_at[node] >= 0:
            codes = self.problem.free.listed[j]
            positions = nodes.members_at[node] + np.minimum(codes, nodes.n_categories[j] - 1).astype(np.int64)
            test = self._among(j, codes[nodes.members[positions]])
        else:
            test, (low, high) = self._at_most(j, nodes.threshold[node]), nodes.band[j]
            if low <= high:
                banded = make.And(make.Not(self._at_most(j, np.nextafter(low, -np.inf))), self._at_most(j, high))
                test = make.Ite(banded, make.Bool(bool(nodes.band_left[node])), test)
        return self._unless_missing(j, test, make.Bool(bool(nodes.nan_left[node])))

    def _inside(self, space: Space, j: int) -> Any:
        make, low, high = self.make, space.low[j], space.high[j]
        if j in space.listed:
            present = self._among(j, space.listed[j])
        elif low > high:
            present = make.FALSE()
        else:
            present = make.And(make.LE(self._number(low), self._x[j]), make.LE(self._x[j], self._number(high)))
        return self._unless_missing(j, present, make.Bool(bool(space.missing[j])))

    def _goal(self, name: str, condition: Any) -> Any:
        flag = self.make.Symbol(name, BOOL)
        self.assertions.append(self.make.Implies(flag, condition))
        return flag

    def _unless_missing(self, j: int, present: Any, absent: Any) -> Any:
        return self.make.Ite(self.missing[j], absent, present) if self.problem.free.missing[j] else present

    def _among(self, j: int, values: Any) -> Any:
        return self.make.Or(self.make.Equals(self._x[j], self._number(value)) for value in values)

    def _at_most(self, j: int, threshold: float) -> Any:
        if abs(threshold) > LARGEST:
            return self.make.Bool(bool(threshold > 0))
        return self.make.LE(self._x[j], self._number(threshold))

    def _number(self, value: Any) -> Any:
        return self.make.Real(Fraction(float(value)))


def float_above(value: Fraction) -> float:
    """The least float that is at least `value`: it passes the same tests of the form x <= threshold."""
    nearest = float(value)
    return nearest if nearest >= value else math.nextafter(nearest, math.inf)
