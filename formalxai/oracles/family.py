"""What a family of models offers. Nothing outside its own package and the importers names that family's classes."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

from formalxai.data.boxes import with_each
from formalxai.data.domains import Space
from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.models.imported import ImportedModel
from formalxai.models.preprocessing import Preprocessing
from formalxai.oracles.engine import Engine, ModelOracle
from formalxai.oracles.pivots import HeuristicPivotFinder
from formalxai.oracles.problem import Problem
from formalxai.oracles.scores import Scores
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import Option, UnsupportedModelError, check_choice

if TYPE_CHECKING:
    from formalxai.oracles.smt_formula import SmtFormula

M = TypeVar("M", bound=ImportedModel)

BACKENDS = ("auto", "search", "sat", "smt", "cvc5")


class WeightedCnf(NamedTuple):
    """Variable j + 1 fixes feature j. The prediction may change where the `soft` clauses cost at most the `budget`."""

    n_variables: int
    hard: Sequence[Sequence[int]]
    soft: Sequence[Sequence[int]]  # each starts with its weight
    budget: int
    legend: dict[int, str]


class Family(ABC, Generic[M]):
    """The adapter of one representation. Defining `class Mine(Family[MyModel], model=MyModel)` registers it.

    Only `engine` must be written. Without a formula, its back ends and exports are refused; without an exact route,
    scores come from the model's predictions; and without a rewriting, `encoded.py` follows pipelines and groups.
    """

    name: ClassVar[str] = "model of this family"  # as in "A ... has no CNF"
    adds_up: ClassVar[bool] = False  # it has `pairwise`
    knows_players: ClassVar[bool] = False  # it has `players`
    guides_samples: ClassVar[bool] = False  # it has `heuristic_pivots`
    has_pairs: ClassVar[bool] = False  # its plain form is a sum of trees and terms, which the checker can pair
    is_stepwise: ClassVar[bool] = False  # its `telling_values` give every margin that the feature can
    adapters: ClassVar[dict[type, "Family[Any]"]] = {}

    def __init_subclass__(cls, model: type[ImportedModel]) -> None:
        super().__init_subclass__()
        Family.adapters[model] = cls()

    @abstractmethod
    def engine(self, problem: Problem[M]) -> Engine[M]: ...

    def behind(self, model: M, steps: Preprocessing) -> M | None:
        """The model rewritten over the columns that a pipeline's steps start from, with their `validity`."""
        return None

    def over_groups(self, model: M, grouping: Grouping, schema: Schema) -> M | None:
        """The model rewritten so that each group of the schema's dummy columns is one categorical feature."""
        return None

    def sat_oracle(self, problem: Problem[M]) -> ModelOracle[M]:
        raise UnsupportedModelError(f"A {self.name} has no CNF. Use ", Option("backend", "smt"), " or the default.")

    def smt_oracle(self, problem: Problem[M], backend: str) -> ModelOracle[M]:
        raise UnsupportedModelError(f"A {self.name} has no SMT formula. Use ", Option("backend", "auto"), ".")

    def cnf(self, problem: Problem[M], fixed: Array, *, weighted: bool) -> WeightedCnf:
        """Unless it is `weighted`, all its clauses are hard."""
        raise UnsupportedModelError(f"A {self.name} has no CNF. Export SMT-LIB instead.")

    def smt_formula(self, problem: Problem[M]) -> "SmtFormula":
        raise UnsupportedModelError(f"A {self.name} has no SMT formula.")

    def plain_form(self, model: M, schema: Schema, as_classes: bool) -> dict[str, Any]:
        """The model as a certificate holds it. `as_classes` asks that each distinct prediction be a class."""
        raise UnsupportedModelError(f"A {self.name} has no certificates.")

    def telling_values(self, model: M, feature: int, space: Space, seen: Array) -> Array | None:
        """Rising numbers of a feature's range among which every gap has its extremes, whatever the other features are.
        They are among the values that were `seen` where they can be. None says that no few will do."""
        return None

    def swept(self, model: M, points: Array, feature: int, values: Array) -> Array:
        """The margins of each point, with one feature at each of some values. Those rise, and NaN comes last."""
        return model.margins(with_each(points, feature, values)).reshape(len(points), len(values), -1)

    def heuristic_pivots(self, problem: Problem[M], deadline: Deadline) -> HeuristicPivotFinder:
        """What finds counterexamples for a guided sample, better than the model's predictions alone can."""
        raise NotImplementedError

    def pairwise(self, model: M, margin: int, rows: Array, references: Array) -> Scores:
        """For each pair, the exact Shapley values of one margin, and that margin at the reference."""
        raise NotImplementedError

    def players(self, model: M, rows: Array, references: Array) -> Array:
        """For each pair, the features that may matter to any output. They may be fewer than those that differ."""
        raise NotImplementedError

    def expectation(
        self, model: M, output: str, column: int, point: Array, space: Space, schema: Schema
    ) -> Scores | None:
        """Theoretical SHAP of a column of an output, if there is a way without enumerating the space."""
        return None


def family_of(model: ImportedModel) -> Family[Any]:
    """The adapter of the model's own package, in its `adapter.py`. That is imported only once such a model is used."""
    if type(model) not in Family.adapters:
        importlib.import_module("..adapter", type(model).__module__)
    return next(Family.adapters[kind] for kind in type(model).__mro__ if kind in Family.adapters)


def oracle_for(problem: Problem[Any], backend: str = "auto") -> ModelOracle[Any]:
    check_choice("backend", backend, BACKENDS)
    family = family_of(problem.model)
    if backend in ("auto", "search"):
        return family.engine(problem)
    oracle = family.sat_oracle(problem) if backend == "sat" else family.smt_oracle(problem, backend)
    oracle.engine = family.engine(problem)
    return oracle
