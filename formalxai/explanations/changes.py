"""Counterfactual queries: the nearest change that gets another prediction, and the next best ones."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.data.schema import Feature
from formalxai.explanations.counterfactual import Asked, Counterfactual, counterfactual_of
from formalxai.explanations.nearest import drawn_in, may_have_point, search
from formalxai.explanations.queries import positions_of
from formalxai.oracles.base import Oracle, takes_oracle, without_tolerance
from formalxai.oracles.engine import ModelOracle, on_model
from formalxai.oracles.requests import Progress, Request, Requests, cost_of
from formalxai.oracles.targets import is_range, read_target
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, Option, TimeLimitError, UndecidedError, check_count, listing, warn


@takes_oracle
def find_counterfactual(
    oracle: Oracle,
    *,
    target: Any = None,
    fixed: Iterable[Feature] = (),
    cost: str = "l1",
    weights: Mapping[Feature, float] | None = None,
    max_changes: int | None = None,
    time_limit: float | None = 60,
) -> Counterfactual | None:
    """The nearest point of the feature space that gets another prediction (Wachter, Mittelstadt and Russell, 2017).

    The point is replayed through the model's own `predict`. A number moves only to values such as its column has: for
    trees the data's own, and else in the data's resolution. A declared domain allows all its values, so `fx.Real` means
    every float. A domain that starts at the instance's value lets it only grow.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, with any back end. Give it `data`, so that the features' distances are comparable.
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
    time_limit : float or None
        Seconds, after which the best point so far is returned, with a warning. If there is none yet,
        `fx.UndecidedError` is raised.

    Returns
    -------
    Counterfactual or None
        None proves that no point of the feature space meets the request. If only fractions in a column of whole
        numbers, or values between a column's few levels, may do so, it comes with a warning that says so.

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
    request = {"target": target, "fixed": fixed, "cost": cost, "weights": weights, "max_changes": max_changes}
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
    time_limit: float | None = 60,
) -> list[Counterfactual]:
    """The nearest counterfactual, and the next best ones over other features.

    Each is the nearest that leaves alone every feature which an earlier one has changed.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`.
    count : int
        The most counterfactuals to find.
    target, fixed, cost, weights, max_changes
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
    oracle, deadline = _reasoner(without_tolerance(oracle) if is_range(target) else oracle), Deadline(time_limit)
    problem, width = oracle.problem, oracle.n_features
    if max_changes is not None:
        check_count("max_changes", max_changes, least=0)
    question = Asked(
        target=read_target(problem, target),
        cost=cost_of(problem, cost, weights),
        fixed=problem.schema.mask(positions_of(oracle, fixed)),
        max_changes=width if max_changes is None else min(int(max_changes), width),
    )
    found: list[Counterfactual] = []
    while len(found) < count:
        try:
            nearest = _nearest(oracle, question, deadline)
        except UndecidedError as error:
            if not found:
                raise
            warn(f"There may be more than these {len(found)}. ", *error.args)
            found[-1] = replace(found[-1], cut_short=isinstance(error, TimeLimitError))
            break
        if nearest is None:
            break
        found.append(nearest)
        if not nearest.optimal:
            warn("The search could not end: the last counterfactual is real, but not proven to be the nearest.")
        if not (nearest.optimal and nearest.changes):
            break
        question = question._replace(fixed=question.fixed | question.cost.changes(nearest._codes))
    return found


def _nearest(oracle: ModelOracle[Any], question: Asked, deadline: Deadline) -> Counterfactual | None:
    requests = question.requests(oracle.problem)
    if question.target is not None and question.target.holds(np.array([oracle.prediction]))[0]:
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


def _reasoner(oracle: Oracle) -> ModelOracle[Any]:
    if (reasoner := on_model(oracle.for_query())) is None:
        raise InputError(
            "The nearest point is proven on the model itself, and this oracle has only a sample. "
            "Use fx.model_oracle, or fx.find_cxp for a row of the sample."
        )
    return reasoner
