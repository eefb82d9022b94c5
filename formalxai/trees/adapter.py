"""The adapters of tree ensembles and of single trees. The solvers are slow to import, so that waits for their use."""

from typing import TYPE_CHECKING, cast

from formalxai.data.domains import Space
from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.models.preprocessing import Preprocessing
from formalxai.oracles.engine import Engine, ModelOracle
from formalxai.oracles.family import Family, WeightedCnf
from formalxai.oracles.pivots import HeuristicPivotFinder
from formalxai.oracles.plain_form import PlainForm
from formalxai.oracles.problem import Problem
from formalxai.oracles.scores import Scores
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.trees.cells import Grid, value_in_each_cell
from formalxai.trees.cnf import exported_cnf, whole_goals
from formalxai.trees.engine import SingleTreeEngine, TreeEngine
from formalxai.trees.ensemble import SingleTree, TreeEnsemble
from formalxai.trees.pivots import LocalSearchFinder, SearchingFinder, TreePivots
from formalxai.trees.plain_form import ensemble_form, single_tree_form
from formalxai.trees.preprocessing import trees_behind, trees_over_groups
from formalxai.trees.shapley import expectation_of_leaves, pairwise_scores, parting_features
from formalxai.trees.sweeps import swept_margins

if TYPE_CHECKING:
    from formalxai.oracles.smt_formula import SmtFormula


class Ensembles(Family[TreeEnsemble], model=TreeEnsemble):
    name = "tree ensemble"
    adds_up = True
    knows_players = True
    guides_samples = True
    has_pairs = True
    is_stepwise = True

    def engine(self, problem: Problem[TreeEnsemble]) -> Engine[TreeEnsemble]:
        return TreeEngine(problem)

    def sat_oracle(self, problem: Problem[TreeEnsemble]) -> ModelOracle[TreeEnsemble]:
        from formalxai.trees.solvers import SatOracle

        return SatOracle(problem)

    def smt_oracle(self, problem: Problem[TreeEnsemble], backend: str) -> ModelOracle[TreeEnsemble]:
        from formalxai.trees.smt import TreeSmtOracle

        return TreeSmtOracle(problem, backend)

    def behind(self, model: TreeEnsemble, steps: Preprocessing) -> TreeEnsemble:
        return trees_behind(model, steps)

    def over_groups(self, model: TreeEnsemble, grouping: Grouping, schema: Schema) -> TreeEnsemble:
        return trees_over_groups(model, grouping, schema)

    def cnf(self, problem: Problem[TreeEnsemble], fixed: Array, *, weighted: bool) -> WeightedCnf:
        return exported_cnf(problem, fixed, weighted)

    def smt_formula(self, problem: Problem[TreeEnsemble]) -> "SmtFormula":
        from formalxai.trees.smt import TreeFormula

        grid = Grid(problem)
        return TreeFormula(grid, whole_goals(grid))

    def plain_form(self, model: TreeEnsemble, schema: Schema, as_classes: bool) -> PlainForm:
        return ensemble_form(model, schema)

    def telling_values(self, model: TreeEnsemble, feature: int, space: Space, seen: Array) -> Array:
        return value_in_each_cell(model, feature, space, seen)

    def swept(self, model: TreeEnsemble, points: Array, feature: int, values: Array) -> Array:
        return swept_margins(model, points, feature, values)

    def heuristic_pivots(self, problem: Problem[TreeEnsemble], deadline: Deadline) -> HeuristicPivotFinder:
        return LocalSearchFinder(cast(TreePivots, TreeEngine(problem).pivot_finder(deadline)))

    def pairwise(self, model: TreeEnsemble, margin: int, rows: Array, references: Array) -> Scores:
        return pairwise_scores(model, margin, rows, references)

    def players(self, model: TreeEnsemble, rows: Array, references: Array) -> Array:
        return parting_features(model, rows, references)

    def expectation(
        self, model: TreeEnsemble, output: str, column: int, point: Array, space: Space, schema: Schema
    ) -> Scores | None:
        if (additive := model.decision.additive(output, column)) is None:
            return None
        values = additive.factor * model.leaf_values(additive.margin)
        return expectation_of_leaves(model, values, additive.factor * model.base[additive.margin], point, space, schema)


class SingleTrees(Ensembles, model=SingleTree):
    name = "tree"

    def engine(self, problem: Problem[TreeEnsemble]) -> Engine[TreeEnsemble]:
        """A path shows a CXp only where all its points are possible."""
        return TreeEngine(problem) if problem.impossible else SingleTreeEngine(problem)

    def heuristic_pivots(self, problem: Problem[TreeEnsemble], deadline: Deadline) -> HeuristicPivotFinder:
        return SearchingFinder(SingleTreeEngine(problem))

    def plain_form(self, model: TreeEnsemble, schema: Schema, as_classes: bool) -> PlainForm:
        return single_tree_form(cast(SingleTree, model), schema, as_classes)

    def expectation(
        self, model: TreeEnsemble, output: str, column: int, point: Array, space: Space, schema: Schema
    ) -> Scores | None:
        outcomes = cast(SingleTree, model).outcomes
        if output == "prediction" and outcomes.dtype.kind in "iufb":  # even a class adds up over one tree
            return expectation_of_leaves(model, outcomes.astype(float), 0.0, point, space, schema)
        return super().expectation(model, output, column, point, space, schema)
