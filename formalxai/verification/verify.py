"""The front door to verification: a model and its data go in, and a verdict comes out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from formalxai.data.constraints import Narrowing
from formalxai.data.domains import Domains
from formalxai.data.groups import Groups
from formalxai.data.orders import ranks_of
from formalxai.data.schema import Feature
from formalxai.importers.importing import imported_if_possible
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, Option, listing
from formalxai.verification.question import Move, Question
from formalxai.verification.result import Verification
from formalxai.verification.subject import Subject, over_one_space


def verify_invariant(
    model: Any,
    data: Any,
    features: Iterable[Feature] | Feature,
    *,
    domains: Domains | None = None,
    groups: Groups | None = None,
    impossible: Iterable[Domains] | None = None,
    time_limit: float | None = 60,
    output: str = "prediction",
    tolerance: float = 0,
) -> Verification:
    """Prove that changing some features alone never changes a model's output, or show where it does.

    This is the fairness through unawareness that a model really has, at every point of its feature space.

    Parameters
    ----------
    model : estimator, imported model, function or path
        One that cannot be imported is a black box: its violations are found, and nothing is proven.
    data : table
        Its ranges and categories are the domains, and its rows are where violations are looked for first.
    features : names or positions
        They may change together.
    domains, groups, impossible : optional
        As in `fx.model_oracle`. Both points of a violation are in that space.
    time_limit : float or None
        Seconds for the verdict, and as many for each other part of the result. None sets no limit.
    output : {"prediction", "raw", "probability"}
        The class or a regressor's number; the margins; or the probabilities, where those add up, as a forest's do.
    tolerance : float
        A number may change by this much.

    Returns
    -------
    Verification

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"sex": [0, 1, 0, 1], "income": [20, 20, 60, 60]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "no", "yes"])
    >>> found = fx.verify_invariant(model, X, "sex")
    >>> found.holds, found.rows.tolist()
    (False, [False, False, True, True])
    """
    subject = _subject(model, data, domains, Narrowing(None, groups, impossible), time_limit)
    if not (moved := _positions(subject, features)):
        raise InputError("Name at least one feature that is to make no difference.")
    return Verification(Question("invariant", [subject], [Move(tuple(moved))], output, tolerance), time_limit)


def verify_monotone(
    model: Any,
    data: Any,
    increasing: Iterable[Feature] | Feature = (),
    decreasing: Iterable[Feature] | Feature = (),
    *,
    domains: Domains | None = None,
    groups: Groups | None = None,
    impossible: Iterable[Domains] | None = None,
    time_limit: float | None = 60,
    output: str = "prediction",
    tolerance: float = 0,
) -> Verification:
    """Prove that raising any one of some features never moves a model's output the wrong way, or show where it does.

    Classes are ordered as in `classes_`, and of two the margin is the second's. A missing value has no order, so it is
    compared with no other value of its own feature.

    Parameters
    ----------
    model, data
        As in `fx.verify_invariant`.
    increasing, decreasing : names or positions
        The features with which the output must never fall, and those with which it must never rise. Each holds numbers,
        dates, or pandas' ordered categories.
    domains, groups, impossible, time_limit, output, tolerance : optional
        As in `fx.verify_invariant`.

    Returns
    -------
    Verification

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> X = pd.DataFrame({"area": [40, 60, 80, 100], "age": [30, 5, 40, 10]})
    >>> model = LinearRegression().fit(X, 3 * X.area - X.age)
    >>> fx.verify_monotone(model, X, increasing="area", decreasing="age").holds
    True
    """
    subject = _subject(model, data, domains, Narrowing(None, groups, impossible), time_limit)
    rising, falling = _positions(subject, increasing), _positions(subject, decreasing)
    if both := [subject.schema.names[j] for j in rising if j in falling]:
        raise InputError(
            f"{listing(both)} cannot be in both ",
            Option("increasing"),
            " and ",
            Option("decreasing"),
            ". ",
            "To ask whether it makes no difference, verify that the model is invariant.",
        )
    moves = [Move((j,), direction, _ranks(subject, j)) for direction, own in ((1, rising), (-1, falling)) for j in own]
    if not moves:
        raise InputError("Name at least one feature in ", Option("increasing"), " or ", Option("decreasing"), ".")
    return Verification(Question("monotone", [subject], moves, output, tolerance), time_limit)


def verify_equivalent(
    model: Any,
    other: Any,
    data: Any,
    *,
    domains: Domains | None = None,
    groups: Groups | None = None,
    impossible: Iterable[Domains] | None = None,
    time_limit: float | None = 60,
    output: str = "prediction",
    tolerance: float = 0,
) -> Verification:
    """Prove that two models agree everywhere, or show where they differ.

    Parameters
    ----------
    model, other : estimator, imported model, function or path
        They have the same columns in any order and the same classes, and may be of different libraries and families.
    data : table
        As in `fx.verify_invariant`. The space has only the points that both models take.
    domains, groups, impossible, time_limit, output, tolerance : optional
        As in `fx.verify_invariant`.

    Returns
    -------
    Verification

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60]})
    >>> old, new = (DecisionTreeClassifier().fit(X, X.age > limit) for limit in (40, 55))
    >>> found = fx.verify_equivalent(old, new, X)
    >>> found.holds, found.rows.tolist()
    (False, [False, False, True, False])
    """
    _check(data, time_limit)
    subjects = over_one_space(
        [imported_if_possible(model), imported_if_possible(other)], data, domains, Narrowing(None, groups, impossible)
    )
    return Verification(Question("equivalent", subjects, [Move(())], output, tolerance), time_limit)


def _check(data: Any, time_limit: float | None) -> None:
    Deadline(time_limit)
    if data is None:
        raise InputError("A verification needs ", Option("data"), ", whose ranges and categories are its space.")


def _subject(model: Any, data: Any, domains: Domains | None, narrowing: Narrowing, time_limit: float | None) -> Subject:
    _check(data, time_limit)
    return Subject(imported_if_possible(model), data, domains, narrowing)


def _positions(subject: Subject, features: Iterable[Feature] | Feature) -> list[int]:
    return list(np.flatnonzero(subject.schema.mask(() if features is None else features)).tolist())


def _ranks(subject: Subject, feature: int) -> Array | None:
    return ranks_of(subject.schema, subject.space, feature, way_out="verify that the model is invariant in it")
