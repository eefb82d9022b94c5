"""The protocol of all oracles."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ClassVar, NamedTuple, NoReturn, Self, TypeVar, cast

import numpy as np

from formalxai.data.decimals import readable
from formalxai.data.schema import Feature
from formalxai.data.similarity import Neighbourhood, no_tolerance, similar_predictions
from formalxai.data.tables import Table
from formalxai.models.black_box import BlackBox
from formalxai.oracles.pivots import PivotFinder
from formalxai.oracles.problem import Problem
from formalxai.runtime.arrays import Array
from formalxai.runtime.bitsets import pack, union, unpack
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


class Verdict(NamedTuple):
    """Whether the prediction can change, with the evidence: a counterexample, and what the user's model says of it."""

    point: Array | None = None
    prediction: Any = None

    @property
    def holds(self) -> bool:
        return self.point is None


class Population(NamedTuple):
    """The user's own rows, which a guided sample is not, and what there is to tell predictions with."""

    data: Table | None
    predictions: Array | None  # of `data`, where they are at hand
    black_box: BlackBox | None


class Oracle(ABC):
    """Decides whether fixing a set of features guarantees one prediction (equation 1 of the Explanation Game).

    Users call `is_waxp` and `counterexample`. Algorithms take `for_query()`, and pass Boolean vectors to its `refute`
    and `witness`. Threads may share an oracle.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.model_oracle(either, [1, 0])
    <Oracle on the model: 2 features, prediction 1>
    """

    scope: str
    prediction: Any
    near: Neighbourhood
    population: Population
    has_hard_sets: ClassVar[bool] = False  # `refute` is mostly quick, but may take any time or meet a tie

    @property
    def feature_names(self) -> tuple[str, ...]:
        return self.near.schema.names

    @property
    def n_features(self) -> int:
        return len(self.near.schema)

    def is_waxp(self, features: Iterable[Feature], *, time_limit: float | None = 60) -> bool:
        """Whether fixing some features guarantees the prediction, which makes them a weak AXp.

        Parameters
        ----------
        features : iterable of str or int
            Names, or positions from 0.
        time_limit : float or None
            Seconds, after which `fx.UndecidedError` is raised.

        Returns
        -------
        bool

        Examples
        --------
        >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
        >>> oracle = fx.model_oracle(either, [1, 0])
        >>> oracle.is_waxp([0]), oracle.is_waxp([1])
        (True, False)
        """
        self.check_unchanged()
        return self.refute(self.near.schema.mask(features), Deadline(time_limit)) is None

    def counterexample(self, features: Iterable[Feature], *, time_limit: float | None = 60) -> Any:
        """A point that agrees with the instance on some features, and gets another prediction.

        Parameters
        ----------
        features : iterable of str or int
            Names, or positions from 0.
        time_limit : float or None
            Seconds, after which `fx.UndecidedError` is raised.

        Returns
        -------
        pandas.Series, numpy.ndarray or None
            A Series where the columns have names. None says that the features are sufficient: on the model, or else
            within the sample.

        Examples
        --------
        >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
        >>> fx.model_oracle(either, [1, 0]).counterexample([1]).tolist()
        [0, 0]
        """
        point = self.for_query().witness(self.near.schema.mask(features), Deadline(time_limit)).point
        return None if point is None else self.near.schema.row(point)

    def for_query(self) -> Self:
        """An oracle for one query to keep to itself, so that its counterexamples do not depend on earlier queries."""
        self.check_unchanged()
        return self

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if what the oracle was made from has changed since."""

    @abstractmethod
    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        """The features on which some counterexample differs from the instance, or None if there is none.

        `order` lists all features. It is a hint: a counterexample is better if it leaves the early ones alone.
        """

    @abstractmethod
    def witness(self, fixed: Array, deadline: Deadline) -> Verdict:
        """The same question, answered with a point."""

    def are_possible(self, points: Array) -> Array:
        """Which of some points are in no box that the user has ruled out."""
        problem = self.model_problem()
        return np.ones(len(points), bool) if problem is None else problem.impossible.allows(points)

    def keeps_prediction(self, predictions: Array) -> Array:
        """Which of some predictions count as the instance's."""
        return similar_predictions(self.near.similarity.prediction, predictions, self.prediction)

    def keeps_prediction_at(self, points: Array) -> Array:
        """The same for some points, which takes the population's black box."""
        assert self.population.black_box is not None
        if not len(points):
            return np.zeros(0, bool)
        predictions = self.population.black_box.predict(points, self.near.schema)
        return self.keeps_prediction(predictions.astype(float) if predictions.dtype.kind == "f" else predictions)

    # What an oracle may offer besides. An algorithm asks for these, and never for the oracle's class.

    def candidates(self) -> Array:
        """The features that may be relevant. Any other is certainly not."""
        return np.ones(self.n_features, bool)

    def listed_cxps(self) -> Array | None:
        """Every CXp as a bit set, smallest first and perhaps with supersets of them, if they are known in advance."""
        return None

    def scored_cxps(self) -> Array | None:
        """The listed CXps that nuSHAP is taken on. A guided sample leaves some out, though never a relevant feature."""
        return self.listed_cxps()

    def free_quickly(self, fixed: Array, features: list[int], deadline: Deadline) -> list[int]:
        """Free some features in turn and in place, each if the rest still suffice, for as long as that is quick to
        decide. Return those that are left."""
        return features

    def pivot_finder(self, deadline: Deadline) -> PivotFinder | None:
        """A compiled way to find the pivots of many permutations."""
        return None

    def model_problem(self) -> Problem[Any] | None:
        """The problem, if this oracle reasons over a model. It is then a `ModelOracle`, and decides regions too."""
        return None

    def __repr__(self) -> str:
        return f"<Oracle on the {self.scope}: {self.n_features} features, prediction {readable(self.prediction)}>"


class ListingOracle(Oracle):
    """An oracle that knows its game in full: `sets` is what `listed_cxps` gives."""

    sets: Array

    def refute(self, fixed: Array, deadline: Deadline, order: Array | None = None) -> Array | None:
        index = self.first_unhit(fixed)
        return None if index is None else unpack(self.sets[index], self.n_features)

    def first_unhit(self, fixed: Array) -> int | None:
        unhit = ~(self.sets & pack(fixed[None])).any(axis=1)
        return int(unhit.argmax()) if unhit.any() else None

    def candidates(self) -> Array:
        return union(self.sets, self.n_features)

    def listed_cxps(self) -> Array:
        return self.sets


def takes_oracle_or(*others: type) -> Callable[[F], F]:
    """Check a query's first argument before Python counts the others, since many first try `query(model, row)`."""

    def decorate(query: F) -> F:
        @wraps(query)
        def checked(*arguments: Any, **options: Any) -> Any:
            first = arguments[0] if arguments else options.get("oracle", options.get("model"))
            if not isinstance(first, others):
                check_oracle(first)
            return query(*arguments, **options)

        return cast(F, checked)

    return decorate


def takes_oracle(query: F) -> F:
    return takes_oracle_or()(query)


def check_oracle(oracle: object) -> None:
    if not isinstance(oracle, Oracle):
        raise InputError(
            f"This takes an oracle, not {type(oracle).__name__}. Make one with fx.model_oracle(model, row, data=X), "
            "or with explainer.oracle(row)."
        )


class OracleWithoutTolerance(Oracle):
    """It refuses every question. A counterfactual whose target is a range needs no tolerance, and takes `exact`.

    That oracle has a tolerance of 0, which the user never chose, so nothing else may see it.
    """

    def __init__(self, exact: Oracle) -> None:
        self.exact, self.scope, self.prediction = exact, exact.scope, exact.prediction
        self.near, self.population = exact.near, exact.population

    def _refuse(self, *_arguments: Any, **_options: Any) -> NoReturn:
        raise no_tolerance()

    check_unchanged = refute = witness = keeps_prediction = candidates = listed_cxps = model_problem = _refuse


def without_tolerance(oracle: Oracle) -> Oracle:
    """The oracle for a question that does not depend on which predictions are similar."""
    return oracle.exact if isinstance(oracle, OracleWithoutTolerance) else oracle
