"""The protocol of all oracles."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from formalxai.core.bitsets import pack, union, unpack
from formalxai.core.errors import InputError, UndecidedError
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array, Feature, show
from formalxai.core.similarity import Neighbourhood
from formalxai.problems.grid import Grid
from formalxai.problems.problem import Problem


class Oracle(ABC):
    """Decides whether fixing a set of features guarantees one prediction (equation 1 of the Explanation Game).

    Users call `is_waxp` and `counterexample`. Algorithms pass Boolean vectors to `refute` and `witness`.
    """

    scope: str
    prediction: Any
    near: Neighbourhood

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.near.schema.names

    @property
    def n_features(self) -> int:
        return len(self.near.schema)

    def is_waxp(self, features: Iterable[Feature], *, time_limit: float | None = None) -> bool:
        """Whether fixing these features, given as names or positions, guarantees the prediction."""
        return self.refute(self.near.schema.mask(features), Deadline(time_limit)) is None

    def counterexample(self, features: Iterable[Feature], *, time_limit: float | None = None) -> Any:
        """A point that agrees with the instance on these features and gets another prediction, or None."""
        found = self.witness(self.near.schema.mask(features), Deadline(time_limit))
        return None if found is None else self.near.schema.row(found[0])

    @abstractmethod
    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        """The features on which some counterexample differs from the instance, or None if there is none.

        `order` lists all features. It is a hint: a counterexample is better if it leaves the early ones alone.
        """

    @abstractmethod
    def witness(self, fixed: Array, deadline: Deadline) -> tuple[Array, Any] | None:
        """A counterexample and its prediction."""

    def candidates(self) -> Array:
        """The features that may be relevant. Any other is certainly not."""
        return np.ones(self.n_features, bool)

    def __repr__(self) -> str:
        return f"<Oracle on the {self.scope}: {self.n_features} features, prediction {show(self.prediction)}>"


class ListingOracle(Oracle):
    """An oracle that knows its game in full: `sets` holds every CXp as a bit set, and perhaps supersets of them."""

    sets: Array

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        index = self.first_unhit(fixed)
        return None if index is None else unpack(self.sets[index], self.n_features)

    def first_unhit(self, fixed: Array) -> int | None:
        unhit = ~(self.sets & pack(fixed[None])).any(axis=1)
        return int(unhit.argmax()) if unhit.any() else None

    def candidates(self) -> Array:
        return union(self.sets, self.n_features)


class ModelOracle(Oracle):
    """An oracle over a model's whole feature space."""

    scope = "model"

    def __init__(self, problem: Problem) -> None:
        self.problem, self.prediction, self.near = problem, problem.prediction, problem.near

    @abstractmethod
    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        """A counterexample, by this oracle's own reasoning."""

    def witness(self, fixed: Array, deadline: Deadline) -> tuple[Array, Any] | None:
        if (point := self.find_point(fixed, deadline)) is None:
            return None
        if not self.problem.changes(point[None])[0]:
            raise UndecidedError(
                "The model's predict does not confirm a counterexample. If it was refitted, import it again."
            )
        return point, self.problem.predict(point[None])[0]


class GridOracle(ModelOracle):
    """An oracle for trees, which needs only to find the cells of a counterexample."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.grid = Grid(problem)
        self._far = ~self.grid.allowed[1]

    @abstractmethod
    def find_cells(self, fixed: Array, deadline: Deadline, order: Array | None) -> Array | None: ...

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        chosen = self.find_cells(fixed, deadline, order)
        return None if chosen is None else self._far[chosen]

    def find_point(self, fixed: Array, deadline: Deadline) -> Array | None:
        chosen = self.find_cells(fixed, deadline, None)
        return None if chosen is None else self.grid.point(chosen)

    def candidates(self) -> Array:
        nodes = self.grid.model.nodes
        tested = np.bincount(nodes.feature[nodes.left >= 0], minlength=self.n_features) > 0
        return np.asarray(tested & np.logical_or.reduceat(self.grid.allowed[0] & self._far, self.grid.cells.start[:-1]))


def check_oracle(oracle: object) -> None:
    if not isinstance(oracle, Oracle):
        raise InputError(
            f"This takes an oracle, not {type(oracle).__name__}. Make one with fx.model_oracle(model, instance)."
        )
