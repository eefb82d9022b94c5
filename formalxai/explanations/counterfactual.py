"""The nearest change that gets another prediction, as the user reads it."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from formalxai.data.boxes import pinned
from formalxai.data.decimals import exactly, readable, shortest_between
from formalxai.data.domains import Space
from formalxai.data.rebuilding import with_own_categories
from formalxai.data.schema import printable, show
from formalxai.display.parts import Finding, Names, Standing
from formalxai.display.rendering import Displayed
from formalxai.explanations.feature_sets import implication, space_of
from formalxai.explanations.freedom import Freedom
from formalxai.explanations.nearest import has_cells, replay
from formalxai.explanations.ranges import Leeway, engine_at, leeways, only_the_point, outcome_in_words, value_in_words
from formalxai.oracles.base import Oracle, without_tolerance
from formalxai.oracles.engine import ModelOracle
from formalxai.oracles.problem import Problem
from formalxai.oracles.requests import Cost, Progress, Request, Requests, cost_of, requests_in
from formalxai.oracles.targets import Target, chances_of, within_reach
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.errors import UndecidedError, counted

if TYPE_CHECKING:
    import pandas as pd


class Asked(NamedTuple):
    """What was asked, in codes. A result keeps this and not its request, which holds the data and the model."""

    cost: Cost
    target: Target | None
    freedom: Freedom
    max_changes: int
    is_finer: bool = False  # no point was found in the usual values

    def requests(self, problem: Problem[Any]) -> Requests:
        problem = within_reach(problem, self.target)
        region = self.freedom.region(problem, problem.free)
        return requests_in(problem, region, self.cost, self.target, self.max_changes, self.freedom.strides(region))

    def in_words(self, names: tuple[str, ...]) -> list[str]:
        """What narrows the choice, besides the feature space."""
        target, limits = self.target, []
        if target is not None and target.labels:
            limits.append(f"to {' or '.join(map(show, target.labels))}{_with_probability(target)}")
        elif target is not None:
            above, below = f"{exactly(target.low)} ≤ ", f" ≤ {exactly(target.high)}"
            limits.append(f"to {above * (target.low > -np.inf)}prediction{below * (target.high < np.inf)}")
        limits += self.freedom.in_words(names)
        return limits + [f"with at most {counted(self.max_changes, 'change')}"] * (self.max_changes < len(names))


def identity_of(problem: Problem[Any], point: Array) -> str:
    """A digest of the model, the instance, the ranges of the space, and the categories that a point's codes name."""
    schema, labels = problem.schema, []
    for j in schema.categorical:
        categories = schema.columns[j].categories or ()
        labels += [categories[int(code)] for code in (problem.instance[j], point[j]) if code < len(categories)]
    numbers = np.concatenate([problem.instance, problem.free.low, problem.free.high])
    words = repr((problem.model.fingerprint, schema.names, labels))
    return hashlib.sha256(words.encode() + numbers.tobytes()).hexdigest()


class CounterfactualText(NamedTuple):
    """The parts of what is printed."""

    changes: Mapping[str, tuple[str, str]]
    predictions: tuple[str, str]  # before and after
    standing: str  # the cost, and whether it is the least
    space: str  # over which points
    names: tuple[str, ...]
    outcome: str  # what is known of the prediction throughout the ranges


class Later:
    """The parts of a counterfactual that are worked out when they are first read. A pickle has just those."""

    def __init__(self, leeways: Callable[[], dict[str, Leeway]], row: Callable[[], Any]) -> None:
        self._leeways, self._row = leeways, row

    @cached_property
    def leeways(self) -> dict[str, Leeway]:
        return self._leeways()

    @cached_property
    def row(self) -> Any:
        return self._row()

    def __getstate__(self) -> dict[str, Any]:
        return {"leeways": self.leeways, "row": with_own_categories(self.row)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Counterfactual(Displayed):
    """A point near the instance that gets another prediction. `fx.find_counterfactual` makes them.

    Its `point`, its `changes`, its print, its plot and its certificate have the same numbers.

    Attributes
    ----------
    point : pandas.Series or numpy.ndarray
        A Series where the columns have names.
    row : table
        The point as a table of one row, in the form that the model's `predict` takes.
    ranges : dict
        From the name of each feature that changes, to an `fx.Real`, `fx.Integer` or `fx.Categorical` that holds its
        new value and says how much further it may go. The new prediction is proven on their product, with all other
        features held. For a regressor, that is the target's range, or the same side of the tolerance.
    changes : dict
        From the name of each feature that changes, to its value before and its value after.
    prediction : object
        What the model's own `predict` says of the point.
    probability : float or None
        That of the predicted class, if one was asked for.
    scope : {"model", "sample"}
        Whether it comes from a proof, or from trial and error. Then `optimal` is false, and the ranges are the point.
    cost : float
        The distance from the instance.
    lower_bound : float
        No point of allowed values that meets the request is cheaper. For a linear model this allows for the library's
        rounding, and so stays a little below even an optimal cost.
    optimal : bool
        Whether the search has ended, which proves that the cost is the least over the allowed values.
    cut_short : bool
        Whether the time limit ended the search: for this one or, in a list, for the next.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> found = fx.find_counterfactual(fx.model_oracle(either, [1, 0]))
    >>> found.changes, found.prediction, found.cost, found.optimal
    ({'x0': (1, 0)}, 0, 1.0, True)
    """

    point: Any
    changes: Mapping[str, tuple[Any, Any]]
    prediction: Any
    cost: float
    lower_bound: float
    optimal: bool
    cut_short: bool
    probability: float | None
    scope: str
    # The rest is in codes, and for the package's own use.
    _question: Asked
    _codes: Array
    _identity: str
    _text: CounterfactualText
    _later: Later

    @property
    def row(self) -> Any:
        return self._later.row

    @property
    def ranges(self) -> dict[Any, Any]:
        return {name: leeway.domain for name, leeway in self._later.leeways.items()}

    def to_frame(self) -> "pd.DataFrame":
        """A line for each change: its values, how far it may go in words, and then what is said of the whole.

        Examples
        --------
        >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
        >>> fx.find_counterfactual(fx.model_oracle(either, [1, 0])).to_frame().values.tolist()
        [['x0', 1, 0, '0', 0, 1.0, True]]
        """
        import pandas as pd

        lines = [(name, *values, self._later.leeways[name].words) for name, values in self.changes.items()]
        frame = pd.DataFrame(lines, columns=["feature", "from", "to", "range"], dtype=object)
        return frame.assign(prediction=self.prediction, cost=self.cost, optimal=self.optimal)

    def _phrases(self, names: Names) -> list[str]:
        leeways = self._later.leeways
        return [
            f"{names(name)} changes from {old} to {leeways[name].words}"
            for name, (old, _) in self._text.changes.items()
        ]

    def _consequence(self) -> str:
        text, leeways = self._text, self._later.leeways
        goes_further = any(leeways[name].words != new for name, (_, new) in text.changes.items())
        after = text.outcome if goes_further else text.predictions[1]
        verb = "stays" if after == text.predictions[0] else f"changes from {text.predictions[0]} to"
        return f"prediction {verb} {after}{_with_probability(self._question.target)}"

    def __repr__(self) -> str:
        text = self._text
        if not text.changes:
            return printable(f"Nothing need change: the prediction is {text.predictions[0]} already.")
        lines = [implication(self._phrases(str), self._consequence()), f"{text.standing} ({text.space})."]
        return "\n".join(map(printable, lines))

    def _findings(self, names: Names) -> list[Finding]:
        if not self.changes:
            return [Finding(None, repr(self))]
        text = f"The {self._consequence()} if all else stays as it is, and:"
        space, in_words = self._text.space, self._question.freedom.in_words
        for own, readers in zip(in_words(self._text.names), in_words(tuple(map(names, self._text.names))), strict=True):
            space = space.replace(own, readers)
        small_print = [f"{self._text.standing} ({space})."]
        return [Finding(Standing.of(self.scope), text, self._phrases(names), small_print=small_print)]


def counterfactual_of(
    oracle: ModelOracle[Any], question: Asked, request: Request, progress: Progress
) -> Counterfactual:
    problem, point = oracle.problem, progress.point
    assert point is not None
    prediction, units = replay(request, point).prediction, []
    if problem.data is None and not request.cost.jumps.all():
        units.append("in the columns' own units, for want of data")
    space = [space_of(oracle), *question.in_words(problem.schema.names), *units, *_values(oracle, question, request)]
    found = _at_a_point(oracle, problem.free, question, progress, prediction, _standing(request, progress), space)
    alone, later = found._later, partial(_ranges, problem, question, point, prediction, found._later)
    text = found._text._replace(outcome=outcome_in_words(problem, question.target, prediction))
    return replace(
        found, scope="model", _identity=identity_of(problem, point), _text=text, _later=Later(later, alone._row)
    )


def _ranges(problem: Problem[Any], question: Asked, point: Array, prediction: Any, alone: Later) -> dict[str, Leeway]:
    """A model that has changed since can no longer be asked about close calls, so only the point is left."""
    try:
        problem.model.check_unchanged()
        region = question.freedom.region(problem, problem.open_space)
        return leeways(problem, region, question.target, point, prediction, question.cost.changes(point))
    except UndecidedError:
        return alone.leeways


def oracle_of_ranges(oracle: Oracle, found: Counterfactual) -> Oracle:
    """That of the point, in which each change has its range for a domain. There the other features are sufficient."""
    problem = without_tolerance(oracle).model_problem()
    assert problem is not None
    held = pinned(problem.open_space, ~found._question.cost.changes(found._codes), found._codes)
    space = held.declaring(found.ranges, problem.schema)[0]
    return engine_at(problem, found._question.target, found._codes, found.prediction, space)


def counterfactual_by_trial(oracle: Oracle, free: Space, question: Asked, progress: Progress) -> Counterfactual:
    black_box, schema, cost = oracle.population.black_box, oracle.near.schema, question.cost
    assert black_box is not None and progress.point is not None
    spent = f"{cost.norm.upper()} cost {cost.of_total(progress.total):.4g}"
    standing = f"{spent}, the least that a search found. That is no proof: a nearer change may exist"
    space = [
        "among the data's values" if oracle.scope == "sample" else space_of(oracle),
        *question.in_words(schema.names),
    ]
    prediction = black_box.predict(progress.point[None], schema)[0]
    return _at_a_point(oracle, free, question, progress, prediction, standing, space)


def _at_a_point(
    oracle: Oracle, free: Space, question: Asked, progress: Progress, prediction: Any, standing: str, space: list[str]
) -> Counterfactual:
    """With all that takes no proof."""
    schema, cost, point, black_box = oracle.near.schema, question.cost, progress.point, oracle.population.black_box
    assert point is not None and black_box is not None
    moved, probability = np.flatnonzero(cost.changes(point)).tolist(), None
    if question.target is not None and question.target.probability is not None:
        probability = float(chances_of(black_box, point[None], schema, np.array([prediction]))[0])
    before, after = readable(oracle.prediction, prediction), readable(prediction, oracle.prediction)
    shown = {
        schema.names[j]: (value_in_words(schema, j, cost.origin[j]), value_in_words(schema, j, point[j])) for j in moved
    }
    return Counterfactual(
        point=schema.row(point),
        changes={schema.names[j]: (schema.value(j, cost.origin[j]), schema.value(j, point[j])) for j in moved},
        prediction=plain(prediction),
        cost=cost.of_total(progress.total),
        lower_bound=cost.of_total(min(progress.bound, progress.total)),
        optimal=progress.is_complete,
        cut_short=progress.cut_short,
        probability=probability,
        scope="sample",
        _question=question,
        _codes=point,
        _identity="",
        _text=CounterfactualText(shown, (before, after), standing, "; ".join(space), schema.names, after),
        _later=Later(
            partial(only_the_point, schema, free, point, cost.changes(point)), lambda: schema.decode(point[None].copy())
        ),
    )


def _with_probability(target: Target | None) -> str:
    return (
        ""
        if target is None or target.probability is None
        else f" with a probability of at least {exactly(target.probability)}"
    )


def _standing(request: Request, progress: Progress) -> str:
    cost = request.cost
    spent = f"{cost.norm.upper()} cost {cost.of_total(progress.total):.4g}"
    if progress.is_complete:
        return f"{spent}, proven to be the least"
    bound = cost.of_total(progress.bound)
    least = exactly(shortest_between(bound, 0.99 * bound))
    return f"{spent}, not proven to be the least. Nothing costs less than {least}"


def space_of_none(oracle: Oracle, limits: list[str]) -> str:
    """Over which points it is proven that there is no counterfactual, even where that came with a warning."""
    problem = (oracle := without_tolerance(oracle)).model_problem()
    assert problem is not None
    _, finer, widest = requests_in(problem, problem.free, cost_of(problem), None, oracle.n_features)
    kept = "" if finer is widest else "; with columns of whole numbers or of a few levels kept to those"
    return "; ".join([space_of(oracle), *limits]) + kept


def _values(oracle: ModelOracle[Any], question: Asked, request: Request) -> list[str]:
    """To which values the numbers were allowed to move, unless that is all of the space."""
    values, free, has_data = request.values, request.problem.free, request.problem.data is not None
    has_levels = len(request.space.listed) > len(free.listed)
    is_whole = request.space.integer & ~free.integer
    if has_cells(oracle):
        is_limited = values.limited.any() or has_levels
        kind = "the data's values, or round ones where two thresholds have none between them"
        kind = kind if has_data else "round values"
    else:
        is_limited = (values.limited & (values.steps.size > free.integer * values.steps.scale)).any()
        is_limited |= has_levels or is_whole.any()
        kind = "the data's resolution" if has_data else "the row's resolution"
    numbers = "undeclared numbers" if free.declared.any() else "numbers"
    if not question.is_finer:
        return [f"with {numbers} kept to {kind}"] if is_limited else []
    kept = ", except in columns of whole numbers or of a few levels" if has_levels or is_whole.any() else ""
    finer = "the shortest decimals between thresholds too" if has_cells(oracle) else "any decimals"
    return [f"with {finer}{kept}, since none was found with {numbers} kept to {kind}"]
