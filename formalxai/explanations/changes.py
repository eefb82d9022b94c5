"""Counterfactual queries: the nearest change that gets another prediction, and the next best ones."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.data.schema import Feature
from formalxai.data.similarity import Neighbourhood
from formalxai.explanations.counterfactual import Asked, Counterfactual, counterfactual_by_trial, counterfactual_of
from formalxai.explanations.freedom import Freedom
from formalxai.explanations.nearest import drawn_in, may_have_point, search
from formalxai.explanations.probability import has_formula
from formalxai.explanations.queries import positions_of
from formalxai.explanations.trial_and_error import Observed, TrialSearch
from formalxai.models.black_box import BlackBox
from formalxai.oracles.base import Oracle, takes_oracle, without_tolerance
from formalxai.oracles.engine import ModelOracle, on_model
from formalxai.oracles.family import family_of
from formalxai.oracles.requests import Progress, Request, Requests, Surroundings, cost_of
from formalxai.oracles.targets import Target, is_range, labels_of, read_target
from formalxai.runtime.arrays import Array, plain
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import (
    InputError,
    Option,
    TimeLimitError,
    UndecidedError,
    check_count,
    check_fraction,
    listing,
    warn,
)

_BUDGET = 50_000  # predictions, of a search by trial and error


@takes_oracle
def find_counterfactual(
    oracle: Oracle,
    *,
    target: Any = None,
    fixed: Iterable[Feature] = (),
    cost: str = "l1",
    weights: Mapping[Feature, float] | None = None,
    max_changes: int | None = None,
    increase: Iterable[Feature] = (),
    decrease: Iterable[Feature] = (),
    steps: Mapping[Feature, float] | None = None,
    probability: float | None = None,
    time_limit: float | None = 60,
) -> Counterfactual | None:
    """The nearest point of the feature space that gets another prediction (Wachter, Mittelstadt and Russell, 2017).

    The point is replayed through the model's own `predict`. A number moves only to values such as its column has: for
    trees the data's own, and else in the data's resolution. A declared domain allows all its values, so `fx.Real` means
    every float.

    A black box gets the nearest change that a search finds among the data's values, which says that it is no proof.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, with any back end. Give it `data`, so that the features' distances are comparable.
        For a black box, from `fx.NuShapExplainer(model, data, sample="data").oracle(row)`.
    target : optional
        The class to get, or a list of classes. For a regressor, a range `(low, high)` or `fx.Real`, or a number to
        reach within the oracle's tolerance. By default, any prediction that is not similar to the instance's.
    fixed : iterable of str or int
        Features that must keep their values.
    cost : {"l1", "l2", "l0"}
        The sum of the weighted distances, the root of the sum of their squares, or the sum of the weights of the
        features that change.
    weights : mapping, optional
        From a feature to its cost for each unit, or for a change of category. By default a standard deviation of
        `data` costs 1, as does a category; under L0, any change does. Becoming missing, or ceasing to be, costs as much
        as a standard deviation.
    max_changes : int, optional
        The most features that may change.
    increase, decrease : iterable of str or int
        Features that may only rise from the row's value, or only fall. Each holds numbers, dates or pandas' ordered
        categories. One that is missing stays so, and no other becomes missing.
    steps : mapping, optional
        From a feature to a number. It moves by multiples of that from the row's value, and is missing likewise.
    probability : float, optional
        The class must be predicted, and have at least this probability.
    time_limit : float or None
        Seconds, after which the best point so far is returned, with a warning. If there is none yet,
        `fx.UndecidedError` is raised.

    Returns
    -------
    Counterfactual or None
        None proves that no point of the feature space meets the request. If only fractions in a column of whole
        numbers, or values between a column's few levels, may do so, it comes with a warning that says so. Where a
        search on a black box finds nothing, it raises `fx.UndecidedError`.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60], "debt": [5, 1, 5, 1]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> oracle = fx.model_oracle(model, X[:1], data=X)
    >>> fx.find_counterfactual(oracle).changes
    {'age': (20, 50)}
    >>> print(fx.find_counterfactual(oracle, fixed=["age"]))
    None
    """
    request: dict[str, Any] = {
        "target": target,
        "fixed": fixed,
        "cost": cost,
        "weights": weights,
        "max_changes": max_changes,
    }
    request |= {"increase": increase, "decrease": decrease, "steps": steps, "probability": probability}
    found = find_counterfactuals(oracle, 1, **request, time_limit=time_limit)
    return found[0] if found else None


@takes_oracle
def find_counterfactuals(
    oracle: Oracle,
    count: int = 3,
    *,
    target: Any = None,
    fixed: Iterable[Feature] = (),
    cost: str = "l1",
    weights: Mapping[Feature, float] | None = None,
    max_changes: int | None = None,
    increase: Iterable[Feature] = (),
    decrease: Iterable[Feature] = (),
    steps: Mapping[Feature, float] | None = None,
    probability: float | None = None,
    time_limit: float | None = 60,
) -> list[Counterfactual]:
    """The nearest counterfactual, and the next best ones over other features.

    Each is the nearest that leaves alone every feature which an earlier one has changed.

    Parameters
    ----------
    oracle : Oracle
        As for `fx.find_counterfactual`.
    count : int
        The most counterfactuals to find.
    target, fixed, cost, weights, max_changes, increase, decrease, steps, probability
        As for `fx.find_counterfactual`.
    time_limit : float or None
        Seconds for all of them.

    Returns
    -------
    list of Counterfactual
        The cheapest first. A list that is short, and comes without a warning, proves that there are no more.

    Examples
    --------
    >>> both = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    >>> found = fx.find_counterfactuals(fx.model_oracle(both, [1, 1]), weights={0: 2})
    >>> [(list(one.changes), one.cost) for one in found]
    [(['x1'], 1.0), (['x0'], 2.0)]
    """
    check_count("count", count)
    oracle, deadline = (without_tolerance(oracle) if is_range(target) else oracle).for_query(), Deadline(time_limit)
    options: dict[str, Any] = {
        "target": target,
        "fixed": fixed,
        "cost": cost,
        "weights": weights,
        "max_changes": max_changes,
    }
    options |= {"increase": increase, "decrease": decrease, "steps": steps, "probability": probability}
    around, question = _surroundings(oracle), question_of(oracle, **options)
    reasoner, found = _reasoner(oracle, probability), list[Counterfactual]()
    while len(found) < count:
        try:
            nearest = (
                _nearest(reasoner, question, deadline) if reasoner else _by_trial(oracle, around, question, deadline)
            )
        except UndecidedError as error:
            if not found:
                raise
            warn(f"There may be more than these {len(found)}. ", *error.args)
            found[-1] = replace(found[-1], cut_short=isinstance(error, TimeLimitError))
            break
        if nearest is None:
            break
        found.append(nearest)
        if is_unfinished := nearest.cut_short or (reasoner is not None and not nearest.optimal):
            warn("The search could not end: the last counterfactual is real, but not proven to be the nearest.")
        if is_unfinished or not nearest.changes:
            break
        kept = question.freedom.fixed | question.cost.changes(nearest._codes)
        question = question._replace(freedom=question.freedom._replace(fixed=kept))
    return found


def question_of(
    oracle: Oracle,
    *,
    target: Any,
    fixed: Iterable[Feature],
    probability: float | None,
    cost: str = "l1",
    weights: Mapping[Feature, float] | None = None,
    max_changes: int | None = None,
    **moves: Any,
) -> Asked:
    """The options of `find_counterfactual` in codes. It raises if they cannot be used with this model."""
    around, width = _surroundings(oracle := without_tolerance(oracle)), oracle.n_features
    if max_changes is not None:
        check_count("max_changes", max_changes, least=0)
    freedom = Freedom.read(around.schema, positions_of(oracle, fixed), **moves)
    freedom.region(around, around.free)  # which checks it
    most = width if max_changes is None else min(int(max_changes), width)
    return Asked(cost_of(around, cost, weights), _target(oracle, target, probability), freedom, most)


def _nearest(oracle: ModelOracle[Any], question: Asked, deadline: Deadline) -> Counterfactual | None:
    requests = question.requests(oracle.problem)
    if _is_there_already(oracle, question.target):
        request, progress = requests.usual, Progress(oracle.problem.instance, 0.0, is_complete=True)
    else:
        request, progress = _search_in_turn(oracle, requests, deadline)
    if progress.point is None:
        return None
    progress.point = drawn_in(oracle, request, progress.point, deadline)
    progress.total = request.cost.total(progress.point)
    if progress.is_complete and progress.bound >= progress.to_beat:
        progress.bound = progress.total
    return counterfactual_of(oracle, question._replace(is_finer=request is not requests.usual), request, progress)


def _search_in_turn(oracle: ModelOracle[Any], requests: Requests, deadline: Deadline) -> tuple[Request, Progress]:
    """Finer values are searched only if no point is found in the usual ones. No point is a proof about those too."""
    usual, finer, widest = requests
    try:
        progress = search(oracle, usual, deadline)
    except UndecidedError:
        if finer is usual:
            raise
        progress = Progress()
    if progress.point is not None or widest is usual or not may_have_point(oracle, widest, deadline):
        return usual, progress
    if finer is not usual:
        progress = search(oracle, finer, deadline)
    if progress.point is None and finer is not widest:
        _say_what_is_ruled_out(finer, widest)
    return finer, progress


def _say_what_is_ruled_out(searched: Request, widest: Request) -> None:
    schema = searched.problem.schema
    has_levels = schema.mask(searched.space.listed.keys() - widest.space.listed.keys())
    kept = np.flatnonzero(has_levels | (searched.space.integer & ~widest.space.integer))
    warn(
        "No point is left that meets the request in the whole numbers or levels that the data have for "
        f"{listing([schema.names[j] for j in kept])}. Values between those are not ruled out. To allow them, declare ",
        Option("domains", python="fx.Real in domains"),
        ".",
    )


def _by_trial(oracle: Oracle, around: Surroundings, question: Asked, deadline: Deadline) -> Counterfactual:
    black_box, target, cost = oracle.population.black_box, question.target, question.cost
    assert black_box is not None

    def accepts(points: Array) -> Array:
        is_wanted = (
            ~oracle.keeps_prediction_at(points)
            if target is None
            else target.is_reached(black_box, points, around.schema)
        )
        return np.asarray(is_wanted & oracle.are_possible(points))

    region, point, cut_short = question.freedom.region(around, around.free), around.instance, False
    if not _is_there_already(oracle, target):
        trials = TrialSearch(around, region, question.freedom.strides(region), cost, question.max_changes, accepts)
        point, cut_short = trials.run(getattr(oracle, "budget", 0) or _BUDGET, deadline)
    return counterfactual_by_trial(
        oracle, around.free, question, Progress(point, cost.total(point), cut_short=cut_short)
    )


def _is_there_already(oracle: Oracle, target: Target | None) -> bool:
    if target is None or not target.holds(np.array([oracle.prediction]))[0]:
        return False
    black_box, near = oracle.population.black_box, oracle.near
    assert black_box is not None
    return bool(target.is_reached(black_box, near.instance[None], near.schema)[0])


def _surroundings(oracle: Oracle) -> Surroundings:
    if oracle.population.black_box is None:
        raise InputError(
            "A new point needs a model to predict it, and this oracle has only a sample. "
            "Use fx.model_oracle or an explainer's oracle, or fx.find_cxp for a row of the sample."
        )
    return oracle.model_problem() or Observed.of(oracle)


def _reasoner(oracle: Oracle, probability: float | None) -> ModelOracle[Any] | None:
    """None where nothing can be proven. A single tree knows only its classes, so for a probability it is a forest."""
    if (reasoner := on_model(oracle)) is None or probability is None:
        return reasoner
    if (model := reasoner.problem.model).is_exact:
        problem = reasoner.problem.with_model(model.deciding(model.decision))
        reasoner = family_of(problem.model).engine(problem).for_query()
    return reasoner if has_formula(reasoner.problem, probability) else None


def _target(oracle: Oracle, given: Any, probability: float | None) -> Target | None:
    if given is None and probability is None:
        return None
    labels = _labels(oracle)
    target = read_target(given, labels, oracle.near.similarity.prediction)
    if probability is None:
        return target
    check_fraction("probability", probability)
    black_box, near = oracle.population.black_box, oracle.near
    assert black_box is not None
    is_known = hasattr(black_box.source, "predict_proba") if black_box.is_estimator else True
    if labels is None or not is_known or (black_box.classes is None and not _gives_columns(black_box, near)):
        raise InputError("This model gives no probabilities of classes. Leave out ", Option("probability"), ".")
    wanted = target.labels if target else tuple(label for label in labels if label != oracle.prediction)
    return Target(wanted, probability=float(probability))


def _gives_columns(function: BlackBox, near: Neighbourhood) -> bool:
    with suppress(InputError):
        return len(function.outputs(near.instance[None], near.schema, "probability")[0]) > 1
    return False


def _labels(oracle: Oracle) -> list[Any] | None:
    """A function's are its columns, or else what it has answered on the data. None for numbers."""
    (_, predictions, black_box), near = oracle.population, oracle.near
    if (problem := oracle.model_problem()) is not None:
        return labels_of(problem)
    assert black_box is not None and predictions is not None
    if black_box.classes is not None:
        return list(map(plain, black_box.classes))
    if _gives_columns(black_box, near):
        return list(range(black_box.outputs(near.instance[None], near.schema, "probability").shape[1]))
    is_number = black_box.is_regressor or near.similarity.prediction is not None
    return None if is_number else list(dict.fromkeys([*predictions.tolist(), oracle.prediction]))
