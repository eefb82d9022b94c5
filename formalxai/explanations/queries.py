"""Formal queries on any oracle."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from formalxai.data.schema import Feature
from formalxai.display.parts import Finding, Names, Standing
from formalxai.display.rendering import Displayed
from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.explanations.feature_sets import FeatureSet, as_axp, as_cxp, as_list
from formalxai.explanations.marco import explanations, mark_relevant, smallest_axp, smallest_cxp
from formalxai.oracles.base import Oracle, takes_oracle
from formalxai.runtime.arrays import Array
from formalxai.runtime.bitsets import sizes, unpack
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import NoExplanationError, Option, TimeLimitError, check_count, warn

_MOST_SHOWN = 10


@dataclass(frozen=True)
class Explanations(Displayed):
    """AXps and CXps, smallest first. `fx.enumerate_explanations` finds them.

    Attributes
    ----------
    axps, cxps : tuple of FeatureSet
    complete : bool
        Whether they are all that exist. A limit on their number or on the time can leave some out.
    cut_short : bool
        Whether it was the time limit.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.enumerate_explanations(fx.model_oracle(either, [1, 1]), limit=1).complete
    False
    """

    axps: tuple[FeatureSet, ...]
    cxps: tuple[FeatureSet, ...]
    complete: bool
    cut_short: bool

    def _findings(self, names: Names) -> list[Finding]:
        heading, *lines = repr(self).splitlines()
        scope = next((found._text.scope for found in (*self.axps, *self.cxps)), None)
        return [Finding(Standing.of(scope) if scope else Standing.OPEN, f"{heading}:", list(map(str.strip, lines)))]

    def __repr__(self) -> str:
        lines = [f"{len(self.axps)} AXps and {len(self.cxps)} CXps ({'all' if self.complete else 'there may be more'})"]
        for sets in (self.axps, self.cxps):
            lines += [f"  {features}" for features in sets[:_MOST_SHOWN]]
            if len(sets) > _MOST_SHOWN:
                lines.append(f"  ... and {len(sets) - _MOST_SHOWN} more")
        return "\n".join(lines)


@takes_oracle
def find_axp(
    oracle: Oracle, *, smallest: bool = False, time_limit: float | None = 60, avoid: Iterable[Feature] = ()
) -> FeatureSet:
    """An abductive explanation: features whose values guarantee the prediction, and of which none can be dropped.

    See section 2 of the Explanation Game.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, `fx.SampleOracle` or an explainer's `oracle`.
    smallest : bool
        Find one with the fewest features. That can take far longer.
    time_limit : float or None
        Seconds. If they run out, the set is still sufficient, but has `minimal=False`. A search for the `smallest`
        set raises `fx.UndecidedError` instead.
    avoid : iterable of str or int
        Features to leave out wherever a reason without them exists. If not all can be left out, the earlier ones are.
        This comes before `smallest`.

    Returns
    -------
    FeatureSet

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> oracle = fx.model_oracle(either, [1, 1])
    >>> fx.find_axp(oracle)
    IF x1 = 1 THEN prediction = 1 (for all values)
    >>> fx.find_axp(oracle, avoid=["x1"]).names
    ('x0',)
    """
    cache = start(oracle, time_limit)
    avoided = positions_of(oracle, avoid)
    fixed = cache.candidates.copy()
    if smallest:
        if avoided:
            cache.shrink_to_axp(fixed, np.array(avoided))
        return as_axp(oracle, smallest_axp(cache, [j for j in avoided if not fixed[j]]))
    others = [j for j in range(oracle.n_features) if j not in avoided]
    if (axp := axp_among(cache, fixed, np.array([*avoided, *others]))).cut_short:
        warn("The time limit came first: the set is sufficient, but not proven minimal.")
    return axp


def axp_among(cache: CachedOracle, fixed: Array, order: Array) -> FeatureSet:
    """A sufficient set, shrunk as far as the time allows."""
    try:
        return as_axp(cache.oracle, cache.shrink_to_axp(fixed, order))
    except TimeLimitError:
        return as_axp(cache.oracle, fixed, minimal=False)


@takes_oracle
def find_cxp(oracle: Oracle, *, smallest: bool = False, time_limit: float | None = 60) -> FeatureSet:
    """A contrastive explanation: features that can change the prediction, and of which none can be dropped.

    See section 2 of the Explanation Game. For the cheapest change, use `fx.find_counterfactual`.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, `fx.SampleOracle` or an explainer's `oracle`.
    smallest : bool
        Find one with the fewest features.
    time_limit : float or None
        Seconds, after which `fx.UndecidedError` is raised.

    Returns
    -------
    FeatureSet
        Its `witness` is a point that changes just these features, and gets another prediction.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.find_cxp(fx.model_oracle(either, [1, 0]))
    IF x0 changes from 1 to 0 THEN prediction can change from 1 to 0 (for all values)
    """
    cache = start(oracle, time_limit)
    if (differs := cache.ask(np.zeros(oracle.n_features, bool))) is None:
        where = "sample" if oracle.scope == "sample" else "feature space"
        raise NoExplanationError(f"No point in the {where} gets another prediction, so there is no CXp.")
    if (sets := oracle.listed_cxps()) is not None:
        free = unpack(sets[sizes(sets).argmin()], oracle.n_features)
    else:
        free = smallest_cxp(cache) if smallest else cache.shrink_to_cxp(differs.copy())
    return as_cxp(cache.oracle, free, cache.deadline)


@takes_oracle
def enumerate_explanations(oracle: Oracle, *, limit: int | None = None, time_limit: float | None = 60) -> Explanations:
    """All AXps and CXps, found through their duality: each kind is the minimal hitting sets of the other.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, `fx.SampleOracle` or an explainer's `oracle`.
    limit : int, optional
        Stop after so many, of both kinds together.
    time_limit : float or None
        Seconds. If they run out, it warns, and gives those found so far with `complete=False`.

    Returns
    -------
    Explanations
        It has `axps` and `cxps`, smallest first, and says whether they are `complete`.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> found = fx.enumerate_explanations(fx.model_oracle(either, [1, 1]))
    >>> [axp.names for axp in found.axps], [cxp.names for cxp in found.cxps], found.complete
    ([('x0',), ('x1',)], [('x0', 'x1')], True)
    """
    if limit is not None:
        check_count("limit", limit)
    cache = start(oracle, time_limit)
    found: dict[bool, list[FeatureSet]] = {True: [], False: []}
    complete, cut_short = True, False
    try:
        for count, (is_axp, members) in enumerate(explanations(cache)):
            if count == limit:
                complete = False
                break
            found[is_axp].append(as_axp(oracle, members) if is_axp else as_cxp(cache.oracle, members, cache.deadline))
    except TimeLimitError:
        warn("The time limit came first, so there may be more explanations. Raise ", Option("time_limit"), ".")
        complete, cut_short = False, True
    axps, cxps = (tuple(sorted(found[kind], key=lambda features: (len(features), features))) for kind in (True, False))
    return Explanations(axps, cxps, complete, cut_short)


@takes_oracle
def relevant_features(oracle: Oracle, *, time_limit: float | None = 60) -> FeatureSet:
    """The features that are in some AXp, which are those in some CXp. Exactly they have a nuSHAP score above 0.

    On a sample, a feature that is not listed may still matter to the model. The scores of a guided sample leave some
    counterexamples out, so there another feature can score too.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, `fx.SampleOracle` or an explainer's `oracle`.
    time_limit : float or None
        Seconds, after which `fx.UndecidedError` is raised.

    Returns
    -------
    FeatureSet

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.relevant_features(fx.model_oracle(either, [1, 0])).names
    ('x0',)
    """
    cache = start(oracle, time_limit)
    relevant = np.zeros(oracle.n_features, bool)
    mark_relevant(cache, relevant)
    return as_list(oracle, relevant, "relevant")


@takes_oracle
def necessary_features(oracle: Oracle, *, time_limit: float | None = 60) -> FeatureSet:
    """The features that are in every AXp: each can change the prediction alone.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, `fx.SampleOracle` or an explainer's `oracle`.
    time_limit : float or None
        Seconds, after which `fx.UndecidedError` is raised.

    Returns
    -------
    FeatureSet

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.necessary_features(fx.model_oracle(either, [1, 1])).names
    ()
    """
    cache, positions = start(oracle, time_limit), np.arange(oracle.n_features)
    necessary = [bool(cache.candidates[j]) and cache.ask(positions != j) is not None for j in positions]
    return as_list(oracle, np.array(necessary), "necessary")


def start(oracle: Oracle, time_limit: float | None) -> CachedOracle:
    """The state of a new query, once it is known that there is an explanation."""
    cache = CachedOracle(oracle, Deadline(time_limit))
    cache.require_waxp()
    return cache


def positions_of(oracle: Oracle, features: Iterable[Feature] | Feature | None) -> list[int]:
    """One feature or several as positions, in the user's order and each once."""
    if features is None:
        return []
    several = features if isinstance(features, Iterable) and not isinstance(features, str) else [features]
    return list(dict.fromkeys(oracle.near.schema.position(feature) for feature in several))
