"""nuSHAP: the Shapley values of the game in which a coalition wins if it is a WAXp (equations 8 and 9)."""

import math
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import numpy as np

from formalxai.core.attribution import Attribution, warn_of_notes
from formalxai.core.bitsets import minimal, pack, sizes, union
from formalxai.core.errors import InputError, LimitError, TimeLimitError, check_choice
from formalxai.core.progress import Report, unwatched
from formalxai.core.runtime import NEVER, Deadline, RandomState, to_seed
from formalxai.core.schema import Array
from formalxai.explanations.cached_oracle import MAX_KNOWN_SETS, CachedOracle, no_explanation
from formalxai.explanations.duality import explanations
from formalxai.oracles.base import Oracle, check_oracle
from formalxai.oracles.linear import LinearOracle
from formalxai.shapley.circuit import MAX_NODES, Circuit, compile_game
from formalxai.shapley.guarantee import Accuracy, cut_short, estimate
from formalxai.shapley.pivots_of_oracle import LearningSampler, VotingSampler
from formalxai.shapley.pivots_of_sets import HittingSampler
from formalxai.shapley.scores import Scores, exact_scores

METHODS = ("auto", "exact", "sampling", "cgt")
_FEW_PLAYERS = 16  # up to here, a game is small whatever its sets are
_CHEAP_WORK, _WORK_AFTER_ENUMERATION = 400_000, 20_000_000


@dataclass(frozen=True)
class Request:
    method: str
    accuracy: Accuracy
    fractions: bool = False

    def __post_init__(self) -> None:
        check_choice("method", self.method, METHODS)
        if self.fractions and self.method != "exact":
            raise InputError("Only exact scores are fractions: pass method='exact' as well.")


class Run(NamedTuple):
    """The circumstances of one computation. Only the seed changes a result, unless the deadline comes."""

    seed: int
    deadline: Deadline
    threads: int = 1
    report: Report = unwatched


def nushap(
    oracle: Oracle,
    *,
    method: str = "auto",
    epsilon: float = 0.0015,
    alpha: float = 0.015,
    joint: bool = False,
    fractions: bool = False,
    time_limit: float | None = 60,
    random_state: RandomState = 0,
) -> Attribution:
    """The nuSHAP scores of an oracle's prediction. They sum to 1, and an irrelevant feature scores exactly 0.

    "auto" is exact wherever that is cheap, and samples elsewhere. A sampled score is within `epsilon` of the truth with
    probability 1 − `alpha`; with `joint`, all scores are at once. "cgt" takes the paper's asymptotic sample size.
    A run that reaches `time_limit` warns, and returns the intervals that it has earned; "exact" raises instead.
    """
    check_oracle(oracle)
    request = Request(method, Accuracy(epsilon, alpha, joint), fractions)
    return warn_of_notes(score(oracle, request, Run(to_seed(random_state), Deadline(time_limit))))


def score(oracle: Oracle, request: Request, run: Run) -> Attribution:
    seed, deadline = run.seed, run.deadline
    oracle.check_unchanged()
    if (sets := oracle.listed_cxps()) is not None:
        scores = _from_sets(oracle, sets, request, seed, deadline, _CHEAP_WORK)
    else:
        scores = _from_queries(oracle, request, seed, deadline)
    return attribution(oracle, scores, "sufficiency", request.accuracy, seed)


def attribution(
    oracle: Oracle, scores: Scores, game: str, accuracy: Accuracy | None = None, seed: int | None = None
) -> Attribution:
    return Attribution(
        **scores._asdict(),
        **(vars(accuracy) if accuracy else {}),
        data=oracle.near.schema.values(oracle.near.instance),
        target=oracle.prediction,
        feature_names=oracle.feature_names,
        game=game,
        scope=oracle.scope,
        seed=seed,
    )


def all_cxps(cache: CachedOracle, most: int) -> Array | None:
    """Sets that include every CXp, or None if that takes more than `most` answers."""
    stream = explanations(cache, minimal_cxps=False)
    found = [members for is_axp, members in islice(stream, most) if not is_axp]
    if next(stream, None) is not None:
        return None
    return pack(np.array(found, bool).reshape(len(found), cache.oracle.n_features))


def every_cxp(cache: CachedOracle) -> Array:
    if (sets := all_cxps(cache, 16 * MAX_KNOWN_SETS)) is None:
        raise LimitError(
            f"There are too many explanations (limit: {16 * MAX_KNOWN_SETS:,}). Use nuSHAP with method='auto'."
        )
    return sets


def exact_circuit(sets: Array, n_features: int, deadline: Deadline) -> Circuit:
    circuit = compile_game(sets[minimal(sets, deadline=deadline)], n_features, math.inf, deadline)
    if circuit is None:
        raise LimitError(
            f"The exact circuit of this game is too large (limit: {MAX_NODES:,} nodes). Use method='auto'."
        )
    return circuit


def constant_game(oracle: Oracle, zero: float | Fraction = 0.0) -> Scores:
    way_out = "Add rows that predict otherwise." if oracle.scope == "sample" else "Check the domains and the tolerance."
    where = "sample" if oracle.scope == "sample" else "feature space"
    note = f"No point in the {where} gets another prediction, so every score is 0. {way_out}"
    return exact_scores(np.full(oracle.n_features, zero), "exact", 0, zero + 1, note)


def _from_sets(oracle: Oracle, sets: Array, request: Request, seed: int, deadline: Deadline, work: float) -> Scores:
    width = oracle.n_features
    if not len(sets):
        return constant_game(oracle, Fraction(0) if request.fractions else 0.0)
    if not sets[0].any():
        raise no_explanation(oracle)
    circuit = None
    if request.method == "exact":
        circuit = exact_circuit(sets, width, deadline)
    elif request.method == "auto":
        if union(sets, width).sum() <= _FEW_PLAYERS:
            work = 50 * _WORK_AFTER_ENUMERATION if len(sets) > 64 else max(work, 4 * _CHEAP_WORK)
        if 8 * len(sets) ** 2 <= work or work > _WORK_AFTER_ENUMERATION:
            circuit = compile_game(sets[minimal(sets)], width, work, NEVER)
    if circuit is None:
        method = "cgt" if request.method == "cgt" else "sampling"
        scores = estimate(HittingSampler(sets, width, seed, deadline), request.accuracy, method)
    else:
        values = circuit.shapley(deadline if request.method == "exact" else NEVER, fractions=request.fractions)
        scores = exact_scores(values, "exact", len(circuit), Fraction(0) if request.fractions else 0.0)
    if oracle.scope == "sample" and (least := sizes(sets[:1])[0]) >= max(2, 0.9 * width) and _looks_real(oracle):
        nearly = "nearly " * int(least < width)
        note = (
            f"Every row with another prediction differs from the instance in {nearly}every feature, so all scores are "
            f"{nearly}equal and say little. Give tolerances in fx.Similarity, or use sample='guided' or scope='model'."
        )
        return scores._replace(note=note)
    return scores


def _looks_real(oracle: Oracle) -> bool:
    """Among yes-or-no features, a lone CXp of all features is an ordinary answer, as for a disjunction."""
    return not np.isin(oracle.near.instance, (0, 1)).all()


def _from_queries(oracle: Oracle, request: Request, seed: int, deadline: Deadline) -> Scores:
    cache = CachedOracle(oracle, deadline)
    sampler = (VotingSampler if isinstance(oracle, LinearOracle) else LearningSampler)(cache, seed)
    try:
        cache.require_waxp()
        if cache.ask(np.zeros(oracle.n_features, bool)) is None:
            return constant_game(oracle, Fraction(0) if request.fractions else 0.0)
    except TimeLimitError:
        if request.method == "exact":
            raise
        return cut_short(sampler, request.accuracy.alpha)
    if (sets := _try_enumeration(cache, request)) is not None:
        return _from_sets(oracle, sets[minimal(sets)], request, seed, deadline, _WORK_AFTER_ENUMERATION)
    return estimate(sampler, request.accuracy, "cgt" if request.method == "cgt" else "sampling")


def _try_enumeration(cache: CachedOracle, request: Request) -> Array | None:
    """All CXps, if that is asked for or cheap. What a failed attempt has learned serves the sampler."""
    if request.method == "exact":
        return every_cxp(cache)
    if request.method != "auto":
        return None
    few, deadline = cache.candidates.sum() <= _FEW_PLAYERS, cache.deadline
    most = MAX_KNOWN_SETS if few else int(np.clip(0.002 / request.accuracy.epsilon**2, 100, 5_000))
    cache.deadline = Deadline(max(deadline.remaining / 2, 1e-9))
    try:
        return all_cxps(cache, most)
    except TimeLimitError:
        return None
    finally:
        cache.deadline = deadline
