"""The query for a rule. A likely one is short, has a bound on its precision from fresh points, and is no proof.

Like an anchor (Ribeiro, Singh and Guestrin, 2018), it meets P(precision ≥ the one required) ≥ 1 − α.
"""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Real

import numpy as np

from formalxai.data.boxes import box_of, hull, inside, narrowed_features, side_of, with_side
from formalxai.data.domains import Space
from formalxai.data.schema import Feature, row_seed
from formalxai.explanations.cached_oracle import no_explanation
from formalxai.explanations.feature_sets import space_of
from formalxai.explanations.queries import positions_of
from formalxai.explanations.rules.coverage import Extent, space_of_new_rows
from formalxai.explanations.rules.over_data import BinomialBound, Requirement, SplitData
from formalxai.explanations.rules.over_space import Uniform
from formalxai.explanations.rules.proven import ProvenBox, proven_rule
from formalxai.explanations.rules.read_features import known_unread
from formalxai.explanations.rules.rule import Rule, rule_of
from formalxai.oracles.base import Oracle, takes_oracle
from formalxai.oracles.engine import on_model
from formalxai.runtime.deadlines import Deadline, RandomState, to_seed
from formalxai.runtime.errors import InputError, Option, check_choice, check_fraction, warn

QUESTIONS_FOR_A_QUICK_RULE = 100  # for whoever expects a quick answer, as from a likely rule


def confirmed_rule(
    oracle: Oracle, requirement: Requirement, over: str, avoided: list[int], seed: int, deadline: Deadline
) -> Rule | None:
    find = _over_data if over == "data" else _over_space
    return find(oracle, requirement, avoided, np.random.default_rng(seed), deadline)


def likely_rule(
    oracle: Oracle, requirement: Requirement, over: str, avoided: list[int], seed: int, deadline: Deadline
) -> Rule:
    if (rule := confirmed_rule(oracle, requirement, over, avoided, seed, deadline)) is not None:
        return rule
    failure = f"No rule with a precision of {requirement.precision:g} could be confirmed on fresh points"
    remedy = "More data, or a lower precision," if over == "data" else "A lower precision"
    advice: list[str | Option] = [f"{remedy} may give one."]
    if over == "data" and oracle.population.black_box is not None:
        advice += [" So may ", Option("over", "uniform"), ", which draws new points."]
    if (model_oracle := on_model(oracle)) is not None:
        warn(f"{failure}, so this is the proven rule. ", *advice)
        return proven_rule(model_oracle, avoided, deadline, n_questions=QUESTIONS_FOR_A_QUICK_RULE)
    space = _space_of(oracle)
    if oracle.refute(np.ones(oracle.n_features, bool), deadline) is not None:
        raise no_explanation(oracle)
    warn(f"{failure}, so this one holds only the instance. ", *advice)
    box, unread = box_of(oracle.near.instance, space), known_unread(oracle)
    for j in unread:
        box = with_side(box, j, side_of(space, j))
    extent = Extent(box, space, reach=box, unlimited=unread)
    return rule_of(oracle, extent, "Not a proof: this is only the instance, within the sample.")


def _over_data(
    oracle: Oracle, requirement: Requirement, avoided: list[int], rng: np.random.Generator, deadline: Deadline
) -> Rule | None:
    if (data := oracle.population.data) is None:
        raise InputError(
            "A likely rule is measured on rows, and the oracle has none. Pass ",
            Option("data", python="data to fx.model_oracle"),
            ". Or, with bounded domains, use ",
            Option("over", "uniform"),
            ".",
        )
    space = _space_of(oracle)
    points = data.points()
    rows = np.flatnonzero(inside(space, points) & oracle.are_possible(points))
    is_narrowed = len(rows) < len(data)
    space, unlimited = space_of_new_rows(oracle, space, points, is_narrowed=is_narrowed)
    split = SplitData(oracle, space, rows, rng)
    for n_barred in range(len(avoided), -1, -1):
        # Half of alpha goes to the attempt without any avoided feature, and the other attempts share the rest.
        n_shares = 1 if not avoided else 2 if n_barred == len(avoided) else 2 * len(avoided)
        if (found := split.confirmed_box(requirement.shared_by(n_shares), avoided[:n_barred], deadline)) is not None:
            box, measured = found
            where = f" {space_of(oracle)}" if is_narrowed else ""
            standing = _standing(measured, requirement, f"covered rows like the data's{where}", "rows")
            extent = Extent(box, space, reach=box, unlimited=unlimited, minds_impossible=is_narrowed)
            return rule_of(oracle, extent, standing, precision=requirement.precision)
        if _can_prove_without(oracle, avoided[:n_barred], deadline):
            return None
    return None


def _can_prove_without(oracle: Oracle, features: list[int], deadline: Deadline) -> bool:
    if not features or (model_oracle := on_model(oracle)) is None:
        return False
    return all(map(ProvenBox(model_oracle, deadline).drop, features))


def _over_space(
    oracle: Oracle, requirement: Requirement, avoided: list[int], rng: np.random.Generator, deadline: Deadline
) -> Rule | None:
    if oracle.population.black_box is None:
        raise InputError(
            "New points need a model to predict them, and there is only a table of predictions. Use ",
            Option("over", "data"),
            ".",
        )
    space, unread = _space_of(oracle), known_unread(oracle)
    if (found := Uniform(oracle, space, unread).confirmed_box(requirement, avoided, rng, deadline)) is None:
        return None
    box, measured = found
    where = "within the data's ranges" if oracle.model_problem() is None else space_of(oracle)
    standing = _standing(measured, requirement, f"covered points {where}, drawn uniformly", "points")
    # To list every date, or the categories of a feature without a condition, would add nothing but other rows' values.
    dates = set(oracle.near.schema.categorical) - set(oracle.near.schema.unordered)
    unconditioned = {*space.listed, *unread} - set(narrowed_features(box, space))
    unlimited = [j for j in dates | unconditioned if not space.declared[j]]
    return rule_of(
        oracle, Extent(box, space, reach=box, unlimited=unlimited), standing, precision=requirement.precision
    )


def _space_of(oracle: Oracle) -> Space:
    """The feature space. A black box has none, so it gets what the data and the instance show."""
    if (problem := oracle.model_problem()) is not None:
        return problem.open_space
    assert oracle.population.data is not None
    instance = oracle.near.instance
    space = hull(Space.observed(oracle.population.data), instance)
    is_whole = np.array([getattr(column.dtype, "kind", "f") in "iu" for column in oracle.near.schema.columns])
    is_whole &= np.isnan(instance) | (instance == np.floor(instance))
    is_whole[list(space.listed)] = False
    return replace(space, integer=is_whole)


def _standing(measured: BinomialBound, requirement: Requirement, population: str, unit: str) -> str:
    return (
        f"Not a proof: with {100 - 100 * requirement.alpha:.10g}% confidence, it holds for at least "
        f"{100 * requirement.precision:.10g}% of {population}.\n"
        f"It held for {measured.hits:,} of a sample of {measured.total:,} fresh {unit}."
    )


@takes_oracle
def find_rule(
    oracle: Oracle,
    *,
    precision: float = 1,
    over: str = "data",
    avoid: Iterable[Feature] = (),
    alpha: float = 0.05,
    time_limit: float | None = 60,
    random_state: RandomState = 0,
) -> Rule:
    """Ranges and sets of categories that hold the instance, lead to its prediction, and cover many rows.

    By default the rule is *proven*: every point of the feature space that meets it gets the prediction, and no
    condition can be dropped or widened. The literature calls that an inflated abductive explanation. It covers as much
    of the oracle's `data` as a greedy search finds, which on a noisy model is little.

    With `precision` below 1 the rule is *likely*, like an anchor. It is shorter, covers more, and is no proof. It is
    chosen on some points, and its precision is bounded on others, with an exact binomial bound. Where there is a model
    to ask, its conditions are on features that the model reads.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`. For a likely rule, also an `fx.SampleOracle` or an explainer's `oracle`.
    precision : float
        The least share of the covered points that must get the prediction.
    over : {"data", "uniform"}
        What that is a share of: rows like those of `data`, or the points of the feature space.
    avoid : iterable of str or int
        Features to leave out wherever a rule without them exists or, for a likely rule, is found.
    alpha : float
        The chance that a likely rule's precision is below its bound.
    time_limit : float or None
        Seconds. If they run out, a proven rule is still proven, but has `maximal=False`. The search for a likely rule
        raises `fx.UndecidedError`.
    random_state : int, Generator, RandomState or None
        The seed of a likely rule.

    Returns
    -------
    Rule
        If no likely rule can be confirmed, this warns, and gives the proven rule or, for a black box, the instance.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> X = pd.DataFrame({"age": [20, 30, 50, 60], "debt": [5, 1, 5, 1]})
    >>> model = DecisionTreeClassifier().fit(X, ["no", "no", "yes", "yes"])
    >>> fx.find_rule(fx.model_oracle(model, X[:1], data=X))
    IF age ≤ 40 THEN prediction = 'no'
    Proven within the data's ranges.
    Covers 2 of the data's 4 rows (50.0%).
    """
    if isinstance(precision, bool) or not isinstance(precision, Real) or not 0 < float(precision) <= 1:
        raise InputError(Option("precision"), f" must be above 0 and at most 1, such as 0.95, not {precision!r}.")
    check_choice("over", over, ("data", "uniform"))
    check_fraction("alpha", alpha)
    deadline, avoided = Deadline(time_limit), positions_of(oracle, avoid)
    seed = row_seed(to_seed(random_state), oracle.near.instance, oracle.near.schema)
    oracle = oracle.for_query()
    if precision < 1:
        return likely_rule(oracle, Requirement(float(precision), alpha), over, avoided, seed, deadline)
    if (model_oracle := on_model(oracle)) is None:
        raise InputError(
            "A proven rule needs a model to reason over, and there is only a sample. For a likely rule, pass ",
            Option("precision", 0.95),
            ".",
        )
    return proven_rule(model_oracle, avoided, deadline)
