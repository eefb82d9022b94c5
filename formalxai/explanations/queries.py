"""Formal queries on any oracle."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from formalxai.core.bitsets import minimal, sizes, union, unpack
from formalxai.core.errors import FormalXAIWarning, NoExplanationError, TimeLimitError, check_count
from formalxai.core.featureset import FeatureSet
from formalxai.core.runtime import Deadline
from formalxai.core.schema import Array, printable, show
from formalxai.core.similarity import describe
from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.explanations.duality import explanations, smallest_axp, smallest_cxp
from formalxai.oracles.base import Oracle, check_oracle


@dataclass(frozen=True)
class Explanations:
    """AXps and CXps, smallest first. They are all that exist only if `complete`."""

    axps: tuple[FeatureSet, ...]
    cxps: tuple[FeatureSet, ...]
    complete: bool

    def __repr__(self) -> str:
        lines = [f"{len(self.axps)} AXps and {len(self.cxps)} CXps ({'all' if self.complete else 'there may be more'})"]
        for sets in (self.axps, self.cxps):
            lines += [f"  {features}" for features in sets[:10]] + [f"  ... and {len(sets) - 10} more"] * (
                len(sets) > 10
            )
        return "\n".join(lines)


def find_axp(oracle: Oracle, *, smallest: bool = False, time_limit: float | None = None) -> FeatureSet:
    """A set of features that guarantees the prediction, and from which none can be dropped.

    If the time limit comes first, the set is still sufficient, but has `minimal=False`. A search for the `smallest`
    set raises instead.
    """
    cache = _start(oracle, time_limit)
    if smallest:
        return _axp(oracle, smallest_axp(cache))
    fixed = cache.candidates.copy()
    try:
        cache.shrink_to_axp(fixed, np.arange(oracle.n_features))
    except TimeLimitError:
        warnings.warn("The time limit came first: the set is sufficient, but not proven minimal.", FormalXAIWarning, 2)
        return _axp(oracle, fixed, proven=False)
    return _axp(oracle, fixed)


def find_cxp(oracle: Oracle, *, smallest: bool = False, time_limit: float | None = None) -> FeatureSet:
    """A set of features that can change the prediction, and from which none can be dropped, with a `witness`."""
    cache = _start(oracle, time_limit)
    if (differs := cache.ask(np.zeros(oracle.n_features, bool))) is None:
        raise NoExplanationError(f"No point in the {_where(oracle)} gets another prediction, so there is no CXp.")
    if (sets := oracle.listed_cxps()) is not None:
        free = unpack(sets[sizes(sets).argmin()], oracle.n_features)
    else:
        free = smallest_cxp(cache) if smallest else cache.shrink_to_cxp(differs.copy())
    return _cxp(cache.oracle, free, cache.deadline)


def enumerate_explanations(
    oracle: Oracle, *, limit: int | None = None, time_limit: float | None = None
) -> Explanations:
    """All AXps and CXps, or as many as come before `limit` of them in all, or before the time limit."""
    if limit is not None:
        check_count("limit", limit)
    cache = _start(oracle, time_limit)
    found: dict[bool, list[FeatureSet]] = {True: [], False: []}
    complete = True
    try:
        for count, (is_axp, members) in enumerate(explanations(cache)):
            if count == limit:
                complete = False
                break
            found[is_axp].append(_axp(oracle, members) if is_axp else _cxp(cache.oracle, members, cache.deadline))
    except TimeLimitError:
        complete = False
    axps, cxps = (tuple(sorted(found[kind], key=lambda features: (len(features), features))) for kind in (True, False))
    return Explanations(axps, cxps, complete)


def relevant_features(oracle: Oracle, *, time_limit: float | None = None) -> FeatureSet:
    """The features that are in some AXp, which are those in some CXp. Exactly they have a nuSHAP score above 0."""
    cache = _start(oracle, time_limit)
    if (sets := oracle.listed_cxps()) is not None:
        relevant = union(sets[minimal(sets, deadline=cache.deadline)], oracle.n_features)
    else:
        relevant = np.zeros(oracle.n_features, bool)
        for members in _evidence(cache, relevant):
            relevant |= members
            if (relevant >= cache.candidates).all():
                break
    return _listed(oracle, relevant, "Relevant")


def necessary_features(oracle: Oracle, *, time_limit: float | None = None) -> FeatureSet:
    """The features that are in every AXp: each can change the prediction alone."""
    cache, positions = _start(oracle, time_limit), np.arange(oracle.n_features)
    necessary = [bool(cache.candidates[j]) and cache.ask(positions != j) is not None for j in positions]
    return _listed(oracle, np.array(necessary), "Necessary")


def _evidence(cache: CachedOracle, seen: Array) -> Iterator[Array]:
    """Explanations: first AXps that lean toward the features not yet seen, then all of them."""
    rng, stale = np.random.default_rng(0), 0
    while stale < 8:
        order = np.argsort(rng.random(len(seen)) - seen)
        axp = cache.shrink_to_axp(cache.candidates.copy(), order)
        stale = 0 if (axp > seen).any() else stale + 1
        yield axp
    yield from (members for _, members in explanations(cache))


def _start(oracle: Oracle, time_limit: float | None) -> CachedOracle:
    check_oracle(oracle)
    cache = CachedOracle(oracle, Deadline(time_limit))
    cache.require_waxp()
    return cache


def _where(oracle: Oracle) -> str:
    return "sample" if oracle.scope == "sample" else "feature space"


def _feature_set(oracle: Oracle, members: Array, rule: str, proven: bool = True, witness: Any = None) -> FeatureSet:
    positions = np.flatnonzero(members).tolist()
    rule += " (within the sample)" * (oracle.scope == "sample")
    return FeatureSet(positions, [oracle.feature_names[j] for j in positions], printable(rule), proven, witness)


def _axp(oracle: Oracle, fixed: Array, *, proven: bool = True) -> FeatureSet:
    conditions = " AND ".join(oracle.near.condition(j) for j in np.flatnonzero(fixed).tolist())
    outcome = describe("prediction", oracle.near.similarity.prediction, oracle.prediction)
    return _feature_set(oracle, fixed, f"IF {conditions} THEN {outcome}" if conditions else f"ALWAYS {outcome}", proven)


def _cxp(oracle: Oracle, free: Array, deadline: Deadline) -> FeatureSet:
    schema = oracle.near.schema
    point, prediction = oracle.witness(~free, deadline)
    assert point is not None, "a CXp has a counterexample"
    changes = " AND ".join(
        f"{column.name} changes from {show(column.value(oracle.near.instance[j]))} to {show(column.value(point[j]))}"
        for j, column in enumerate(schema.columns)
        if free[j]
    )
    rule = f"IF {changes} THEN prediction can change from {show(oracle.prediction)} to {show(prediction)}"
    return _feature_set(oracle, free, rule, witness=schema.row(point))


def _listed(oracle: Oracle, members: Array, kind: str) -> FeatureSet:
    names = ", ".join(oracle.feature_names[j] for j in np.flatnonzero(members))
    return _feature_set(oracle, members, f"{kind}: {names or 'none'}")
