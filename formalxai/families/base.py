"""What a family of models can do. Nothing outside `families` asks which class a model is."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from formalxai.core.domains import Space
from formalxai.core.errors import Option, UnsupportedModelError
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array, Schema
from formalxai.models.base import ImportedModel
from formalxai.oracles.on_model import ModelOracle, NearestSearch
from formalxai.oracles.scouts import Scout
from formalxai.problems.problem import Problem
from formalxai.shapley.scores import Scores

if TYPE_CHECKING:
    from formalxai.formulas.cnf import TreeCnf
    from formalxai.formulas.smt import SmtFormula

Model = TypeVar("Model", bound=ImportedModel)


class Family(ABC, Generic[Model]):
    """The adapter of one representation. Defining `class Mine(Family[MyModel], model=MyModel)` registers it.

    Only `oracle` must be written. Without a formula, its back ends and exports are refused; without an exact route,
    scores come from the model's predictions.
    """

    name: ClassVar[str] = "model of this family"  # as in "A ... has no CNF"
    adds_up: ClassVar[bool] = False  # it has `pairwise`
    knows_players: ClassVar[bool] = False  # it has `players`
    guides_samples: ClassVar[bool] = False  # it has `scout`
    adapters: ClassVar[dict[type, "Family[Any]"]] = {}

    def __init_subclass__(cls, model: type[ImportedModel]) -> None:
        super().__init_subclass__()
        Family.adapters[model] = cls()

    @abstractmethod
    def oracle(self, problem: Problem[Model]) -> ModelOracle[Model]:
        """The family's own, quickest oracle."""

    def sat_oracle(self, problem: Problem[Model]) -> ModelOracle[Model]:
        raise UnsupportedModelError(f"A {self.name} has no CNF. Use ", Option("backend", "smt"), " or the default.")

    def smt_oracle(self, problem: Problem[Model], backend: str) -> ModelOracle[Model]:
        raise UnsupportedModelError(f"A {self.name} has no SMT formula. Use ", Option("backend", "auto"), ".")

    def nearest_search(self) -> NearestSearch | None:
        """The family's search for a counterfactual, whatever the back end. Without one, the region query serves."""
        return None

    def cnf(self, problem: Problem[Model]) -> "TreeCnf":
        raise UnsupportedModelError(f"A {self.name} has no CNF. Export SMT-LIB instead.")

    def smt_formula(self, problem: Problem[Model]) -> "SmtFormula":
        raise UnsupportedModelError(f"A {self.name} has no SMT formula.")

    def plain_form(self, model: Model, schema: Schema, as_classes: bool) -> dict[str, Any]:
        """The model as a certificate holds it. `as_classes` asks that each distinct prediction be a class."""
        raise UnsupportedModelError(f"A {self.name} has no certificates.")

    def scout(self, problem: Problem[Model], deadline: Deadline) -> Scout:
        """What finds counterexamples for a guided sample, better than the model's predictions alone can."""
        raise NotImplementedError

    def pairwise(self, model: Model, margin: int, rows: Array, references: Array) -> Scores:
        """For each pair, the exact Shapley values of one margin, and that margin at the reference."""
        raise NotImplementedError

    def players(self, model: Model, rows: Array, references: Array) -> Array:
        """For each pair, the features that may matter to any output. They may be fewer than those that differ."""
        raise NotImplementedError

    def expectation(
        self, model: Model, output: str, column: int, point: Array, space: Space, schema: Schema
    ) -> Scores | None:
        """Theoretical SHAP of a column of an output, if there is a way without enumerating the space."""
        return None
