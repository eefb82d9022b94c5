"""Counterfactual queries: the nearest change that gets another prediction, and the next best ones."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.core.errors import FormalXAIWarning, InputError, UndecidedError, check_count
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array, Feature
from formalxai.explanations.counterfactual import Counterfactual, counterfactual_of
from formalxai.explanations.nearest import drawn_in, search
from formalxai.explanations.queries import positions_of
from formalxai.oracles.base import Oracle, check_oracle
from formalxai.oracles.on_model import ModelOracle, on_model
from formalxai.problems.costs import cost_of
from formalxai.problems.request import Progress, Request, in_whole_steps, pinned
from formalxai.problems.targets import read_target, within_reach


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

    The point is replayed through the model's own `predict`. A column whose data are all whole numbers moves in whole
    steps, unless its domain is declared `fx.Real`. A domain that starts at the instance's value lets it only grow.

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
        None proves that no point meets the request.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60], "debt": [5, 1, 5, 1]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> oracle = fx.model_oracle(model, X[:1], data=X)
    >>> fx.find_counterfactual(oracle).changes
    {'age': (20, 41)}
    >>> print(fx.find_counterfactual(oracle, fixed=["age"]))
    None
    """
    found = _in_turn(oracle, 1, target, fixed, cost, weights, max_changes, time_limit)
    return found[0] if found else None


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
    return _in_turn(oracle, count, target, fixed, cost, weights, max_changes, time_limit)


def _in_turn(
    given: Oracle,
    count: int,
    target: Any,
    fixed: Iterable[Feature],
    norm: str,
    weights: Mapping[Feature, float] | None,
    max_changes: int | None,
    time_limit: float | None,
) -> list[Counterfactual]:
    oracle, deadline = _reasoner(given), Deadline(time_limit)
    problem, width = oracle.problem, oracle.n_features
    if max_changes is not None:
        check_count("max_changes", max_changes, least=0)
    wanted = read_target(problem, target)
    problem = within_reach(problem, wanted)
    request = Request(
        problem=problem,
        space=in_whole_steps(problem, problem.free),
        cost=cost_of(problem, norm, weights),
        target=wanted,
        max_changes=width if max_changes is None else min(int(max_changes), width),
    )
    held, found = problem.schema.mask(positions_of(oracle, fixed)), list[Counterfactual]()
    while len(found) < count:
        try:
            nearest = _nearest(oracle, request, held, deadline)
        except UndecidedError as error:
            if not found:
                raise
            _warn(f"There may be more than these {len(found)}. ", *error.args)
            break
        if nearest is None:
            break
        found.append(nearest)
        if not nearest.optimal:
            _warn("The search could not end: the last counterfactual is real, but not proven to be the nearest.")
        if not (nearest.optimal and nearest.changes):
            break
        held = held | problem.schema.mask(nearest.changes)
    return found


def _nearest(oracle: ModelOracle[Any], request: Request, held: Array, deadline: Deadline) -> Counterfactual | None:
    instance = request.problem.instance
    request = replace(request, space=pinned(request.space, held, instance))
    if request.target is not None and request.target.holds(np.array([oracle.prediction]))[0]:
        progress = Progress(instance, 0.0, is_complete=True)
    else:
        progress = search(oracle, request, deadline)
    if progress.point is None:
        return None
    progress.point = drawn_in(oracle, request, progress.point, deadline)
    progress.total = request.cost.total(progress.point)
    if progress.is_complete and progress.bound >= progress.to_beat:
        progress.bound = progress.total
    return counterfactual_of(oracle, request, held, progress)


def _reasoner(oracle: Oracle) -> ModelOracle[Any]:
    check_oracle(oracle)
    if (reasoner := on_model(oracle.for_query())) is None:
        raise InputError(
            "The nearest point is proven on the model itself, and this oracle has only a sample. "
            "Use fx.model_oracle, or fx.find_cxp for a row of the sample."
        )
    return reasoner


def _warn(*parts: Any) -> None:
    warnings.warn(FormalXAIWarning(*parts), stacklevel=4)
