"""The adapters of tree ensembles and of single trees. The solvers are slow to import, so that waits for their use."""

from typing import TYPE_CHECKING, cast

from formalxai.core.domains import Space
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array, Schema
from formalxai.counterfactuals.any_point import any_point
from formalxai.counterfactuals.trees import nearest_in_trees
from formalxai.families.base import Family
from formalxai.formulas.cnf import TreeCnf
from formalxai.formulas.integer_sums import whole_goals
from formalxai.formulas.plain_forms import PlainForm, ensemble_form, single_tree_form
from formalxai.models.single_tree import SingleTree
from formalxai.models.trees import TreeEnsemble
from formalxai.oracles.on_model import ModelOracle, NearestSearch
from formalxai.oracles.pivots_of_trees import TreePivots
from formalxai.oracles.scouts import ClimbingScout, Scout
from formalxai.oracles.search import SearchOracle
from formalxai.oracles.tree import TreeOracle
from formalxai.problems.grid import Grid
from formalxai.problems.problem import Problem
from formalxai.shapley.expectation_of_trees import expectation_of_leaves
from formalxai.shapley.pairwise_of_trees import pairwise_scores, parting_features
from formalxai.shapley.scores import Scores

if TYPE_CHECKING:
    from formalxai.formulas.smt import SmtFormula


class Ensembles(Family[TreeEnsemble], model=TreeEnsemble):
    name = "tree ensemble"
    adds_up = True
    knows_players = True
    guides_samples = True

    def oracle(self, problem: Problem[TreeEnsemble]) -> ModelOracle[TreeEnsemble]:
        return SearchOracle(problem, any_point)

    def sat_oracle(self, problem: Problem[TreeEnsemble]) -> ModelOracle[TreeEnsemble]:
        from formalxai.oracles.sat import SatOracle

        return SatOracle(problem)

    def smt_oracle(self, problem: Problem[TreeEnsemble], backend: str) -> ModelOracle[TreeEnsemble]:
        from formalxai.oracles.smt import TreeSmtOracle

        return TreeSmtOracle(problem, backend)

    def nearest_search(self) -> NearestSearch:
        return nearest_in_trees

    def cnf(self, problem: Problem[TreeEnsemble]) -> TreeCnf:
        grid = Grid(problem)
        return TreeCnf(grid, range(len(grid.model.nodes.roots)))

    def smt_formula(self, problem: Problem[TreeEnsemble]) -> "SmtFormula":
        from formalxai.formulas.smt_trees import TreeFormula

        grid = Grid(problem)
        return TreeFormula(grid, whole_goals(grid))

    def plain_form(self, model: TreeEnsemble, schema: Schema, as_classes: bool) -> PlainForm:
        return ensemble_form(model, schema)

    def scout(self, problem: Problem[TreeEnsemble], deadline: Deadline) -> Scout:
        oracle = SearchOracle(problem, any_point)
        finder = cast(TreePivots | None, oracle.pivot_finder(deadline))
        return ClimbingScout(finder) if finder is not None and finder.climbs else Scout(oracle)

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

    def oracle(self, problem: Problem[TreeEnsemble]) -> ModelOracle[TreeEnsemble]:
        """A path shows a CXp only where all its points are possible."""
        return SearchOracle(problem, any_point) if problem.impossible else TreeOracle(problem)

    def scout(self, problem: Problem[TreeEnsemble], deadline: Deadline) -> Scout:
        return Scout(TreeOracle(problem))

    def plain_form(self, model: TreeEnsemble, schema: Schema, as_classes: bool) -> PlainForm:
        return single_tree_form(cast(SingleTree, model), schema, as_classes)

    def expectation(
        self, model: TreeEnsemble, output: str, column: int, point: Array, space: Space, schema: Schema
    ) -> Scores | None:
        outcomes = cast(SingleTree, model).outcomes
        if output == "prediction" and outcomes.dtype.kind in "iufb":  # even a class adds up over one tree
            return expectation_of_leaves(model, outcomes.astype(float), 0.0, point, space, schema)
        return super().expectation(model, output, column, point, space, schema)
