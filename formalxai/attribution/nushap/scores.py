"""nuSHAP, and other power indices of the game in which a coalition wins if it is a weak AXp.

    v(S) = 1 if fixing the features in S guarantees the prediction, and else 0,
    score(j) = Σ_{S ∌ j} |S|! (d − |S| − 1)! / d! · (v(S + j) − v(S)).

These are equations 8 and 9 of the Explanation Game. This file chooses between `exact.py` and the samplers.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from formalxai.attribution.nushap.draws import Draws, DrawSampler, in_parts, pivots_of
from formalxai.attribution.nushap.exact import (
    CHEAP_STEPS,
    FEW_PLAYERS,
    STEPS_AFTER_ENUMERATION,
    CxpListing,
    cheap_circuit,
    circuit_scores,
    constant_game,
    every_cxp,
    exact_circuit,
)
from formalxai.attribution.nushap.guarantee import Accuracy, PivotCounts, Recipe, Run, cut_short, estimate
from formalxai.attribution.nushap.pivots_of_sets import HittingSampler
from formalxai.attribution.nushap.sampler import ControlledSampler
from formalxai.attribution.provenance import domains_of
from formalxai.attribution.result import Attribution, warn_of_notes
from formalxai.explanations.cached_oracle import MAX_KNOWN_SETS, CachedOracle, no_explanation
from formalxai.explanations.marco import explanations
from formalxai.models.fingerprints import described
from formalxai.oracles.any_values import any_valued
from formalxai.oracles.base import Oracle, takes_oracle
from formalxai.oracles.scores import Scores, exact_scores
from formalxai.runtime.arrays import Array
from formalxai.runtime.bitsets import minimal, sizes
from formalxai.runtime.deadlines import CLOCK, Deadline, RandomState, to_seed
from formalxai.runtime.errors import TimeLimitError, check_choice
from formalxai.runtime.progress import progress

# "auto" tries to list all CXps, for so many microseconds of counted work. After a first look it takes the sampler's
# pilot, and then goes on: for a share of what sampling would take; for the usual time at least if the pilot has seen
# few pivots; and with few players for as long as it takes.
_FIRST_LOOK, _USUAL_ATTEMPT, _LONGEST_ATTEMPT = 30_000, 250_000, 1_500_000
_SHARE_OF_SAMPLING = 0.02
_GRACE_SECONDS = 0.2

# Sampling takes a multiple of 1/ε² draws, so an attempt may take this many answers times 1/ε², within these limits.
_ANSWERS_FOR_A_DRAW, _FEWEST_ANSWERS, _MOST_ANSWERS = 0.002, 100, 5_000
_NEARLY_ALL = 0.9  # of the features

INDICES = ("banzhaf", "deegan-packel", "holler-packel", "ffa")


@takes_oracle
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
    """The nuSHAP scores of an oracle's prediction.

    They are the Shapley values of the game that a set of features wins if fixing it guarantees the prediction
    (equations 8 and 9 of the Explanation Game). They sum to 1, and an irrelevant feature scores exactly 0 in every
    run that finishes.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, `fx.SampleOracle` or `explainer.oracle`.
    method : {"auto", "exact", "sampling", "cgt"}
        "auto" is exact wherever that is cheap, and samples elsewhere. "cgt" takes the paper's asymptotic sample size.
    epsilon, alpha : float
        A sampled score is within `epsilon` of the truth with probability at least 1 − `alpha`.
    joint : bool
        Make that hold for all features at once.
    fractions : bool
        With "exact", give the scores as `fractions.Fraction`.
    time_limit : float or None
        Seconds. A run that reaches it warns, and returns the intervals that it has earned, with its best estimate
        inside them; "exact" raises instead.
    random_state : int, RandomState, Generator or None
        The seed of the sampling.

    Returns
    -------
    Attribution
        For one row.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> fx.nushap(fx.model_oracle(either, [1, 1])).values.tolist()
    [0.5, 0.5]
    >>> fx.nushap(fx.model_oracle(either, [1, 0])).values.tolist()
    [1.0, 0.0]
    """
    recipe = Recipe(method, Accuracy(epsilon, alpha, joint), fractions)
    start = CLOCK.now()
    with progress("nuSHAP") as report:
        result = score(oracle, recipe, Run(to_seed(random_state), Deadline(time_limit), report=report))
    return warn_of_notes(with_origin(result, oracle, CLOCK.now() - start))


def score(oracle: Oracle, recipe: Recipe, run: Run) -> Attribution:
    if (sets := oracle.scored_cxps()) is not None:
        oracle.check_unchanged()  # as a CachedOracle does
        scores = _from_sets(oracle, sets, recipe, run, CHEAP_STEPS)
    else:
        scores = _from_queries(CachedOracle(oracle, run.deadline), recipe, run)
    return attribution(oracle, scores, "sufficiency", recipe.accuracy, run.seed)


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


def counted_pivots(oracle: Oracle, count: int, run: Run, *, is_known_to_change: bool) -> PivotCounts | None:
    """The true pivots of so many draws, or None if nothing changes the prediction."""
    cache = CachedOracle(oracle, run.deadline)
    if not (is_known_to_change or _can_change(cache)):
        return None
    if (sets := oracle.scored_cxps()) is not None:
        sampler = HittingSampler(sets, oracle.n_features, run.seed, run.deadline)
        sampler.draw(count)
        return sampler
    draws, found = Draws.of(cache, run.seed), PivotCounts(cache.candidates)
    for numbers in in_parts(range(count), draws.batch_size(0, count)):
        found.add(draws.batch(numbers, run.deadline).pivots)
    return found


def unproven_pivots(oracle: Oracle, count: int, run: Run) -> Array | None:
    """Those that local search finds in so many draws, or None if the oracle has no such search. There are none if
    nothing changes the prediction."""
    if oracle.scored_cxps() is not None:
        return None
    if not _can_change(cache := CachedOracle(oracle, run.deadline)):
        return np.empty(0, np.int64)
    if not (draws := Draws.of(cache, run.seed)).finder.has_bounds:
        return None
    batch = draws.bounded(range(count), run.deadline)
    return pivots_of(batch.orders, batch.heuristic)


def cheap_exact_scores(oracle: Oracle, accuracy: Accuracy, deadline: Deadline) -> Scores | None:
    """What "auto" gives where its first attempt at exact scores succeeds."""
    cache = CachedOracle(oracle, deadline)
    if not _can_change(cache):
        return constant_game(oracle)
    if (sets := oracle.scored_cxps()) is None:
        sets = CxpListing(cache).within(_most_answers(cache, accuracy), _USUAL_ATTEMPT)
    if sets is None:
        return None
    circuit = cheap_circuit(sets, oracle.n_features, CHEAP_STEPS, deadline)
    return None if circuit is None else circuit_scores(circuit, deadline)


def _from_queries(cache: CachedOracle, recipe: Recipe, run: Run) -> Scores:
    """Scores where the CXps are not known in advance: list them if that is asked for or cheap, and else sample."""
    oracle, accuracy = cache.oracle, recipe.accuracy
    sampler = None
    try:
        if not _can_change(cache):
            return constant_game(oracle, fractions=recipe.fractions)
        sets = every_cxp(cache) if recipe.method == "exact" else None
        listing = CxpListing(cache) if recipe.method == "auto" else None
        if listing:
            sets = listing.within(_most_answers(cache, accuracy), _FIRST_LOOK)
        if sets is None:
            draws = Draws.of(cache, run.seed)
            if recipe.method == "cgt":
                return estimate(DrawSampler(draws, run), accuracy, "cgt", run.report)
            sampler = ControlledSampler(draws, accuracy, run)
            allowance = min(_SHARE_OF_SAMPLING * sampler.probe(), _LONGEST_ATTEMPT)
            if sampler.n_pivots_seen <= FEW_PLAYERS:
                allowance = np.inf if cache.candidates.sum() <= FEW_PLAYERS else max(allowance, _USUAL_ATTEMPT)
            if listing:
                sets = listing.within(_most_answers(cache, accuracy), allowance)
            if sets is None:
                return sampler.estimate()
        sets = sets[minimal(sets, deadline=run.deadline)]
    except TimeLimitError:
        if recipe.method == "exact":
            raise
        return cut_short(PivotCounts(cache.candidates), accuracy.alpha) if sampler is None else sampler.cut_short()
    return _from_sets(oracle, sets, recipe, run, STEPS_AFTER_ENUMERATION)


def _can_change(cache: CachedOracle) -> bool:
    """Whether any point changes the prediction. It raises if one does so with every feature fixed."""
    cache.require_waxp()
    return cache.ask(np.zeros(cache.oracle.n_features, bool)) is not None


def _most_answers(cache: CachedOracle, accuracy: Accuracy) -> int:
    """As many as sampling is worth."""
    if cache.candidates.sum() <= FEW_PLAYERS:
        return MAX_KNOWN_SETS
    return int(np.clip(_ANSWERS_FOR_A_DRAW / accuracy.epsilon**2, _FEWEST_ANSWERS, _MOST_ANSWERS))


def _from_sets(oracle: Oracle, sets: Array, recipe: Recipe, run: Run, steps: int) -> Scores:
    """Scores from all CXps, smallest first. "auto" samples if their circuit takes more than `steps` to compile."""
    if not len(sets):
        return constant_game(oracle, fractions=recipe.fractions)
    if not sets[0].any():
        raise no_explanation(oracle)
    scores = None
    if recipe.method == "exact":
        circuit = exact_circuit(sets, oracle.n_features, run.deadline)
        scores = circuit_scores(circuit, run.deadline, fractions=recipe.fractions)
    elif recipe.method == "auto":
        # A small game is finished even where building its sample has used up the time.
        deadline = run.deadline.at_least(_GRACE_SECONDS)
        with suppress(TimeLimitError):
            if (cheap := cheap_circuit(sets, oracle.n_features, steps, deadline)) is not None:
                scores = circuit_scores(cheap, deadline)
    if scores is None:
        sampler = HittingSampler(sets, oracle.n_features, run.seed, run.deadline)
        scores = estimate(sampler, recipe.accuracy, "cgt" if recipe.method == "cgt" else "sampling", run.report)
    return scores._replace(note=" ".join(filter(None, [scores.note, _flatness_note(oracle, sets)])))


def _flatness_note(oracle: Oracle, sets: Array) -> str:
    """Real-valued rows differ from each other everywhere, which makes all of a sample's scores equal."""
    smallest = sizes(sets[:1])[0]
    if oracle.scope != "sample" or smallest < max(2, _NEARLY_ALL * oracle.n_features):
        return ""
    if np.isin(oracle.near.instance, (0, 1)).all():
        return ""  # among yes-or-no features, a lone CXp of all features is an ordinary answer, as for a disjunction
    nearly = "nearly " if smallest < oracle.n_features else ""
    return (
        f"Every row with another prediction differs from the instance in {nearly}every feature, so all scores are "
        f"{nearly}equal and say little. Give tolerances for the features, or use a guided sample or the model's scope."
    )


def with_origin(result: Attribution, oracle: Oracle, seconds: float) -> Attribution:
    """The domains are those of this one instance: widened to hold it, or cut to a radius around it."""
    options = {"similarity": described(oracle.near.similarity)}
    if (problem := oracle.model_problem()) is None:
        return replace(result, seconds=seconds, options=options)
    return replace(
        result,
        seconds=seconds,
        options=options | {name: described(value) for name, value in problem.narrowing.in_use().items()},
        fingerprint=problem.model.black_box.fingerprint,
        domains=domains_of(problem.free, problem.schema, any_valued(problem)),
    )


@takes_oracle
def power_index(oracle: Oracle, index: str, *, time_limit: float | None = 60) -> Attribution:
    """Another exact power index of the game that nuSHAP scores.

    Parameters
    ----------
    oracle : Oracle
        From `fx.model_oracle`, `fx.SampleOracle` or `explainer.oracle`.
    index : {"banzhaf", "deegan-packel", "holler-packel", "ffa"}
        "banzhaf" is the share of the other features' coalitions for which a feature is critical. "deegan-packel" splits
        each AXp's equal share among its features. "ffa", formal feature attribution, is the share of AXps that hold a
        feature, and "holler-packel" is that scaled to sum to 1.
    time_limit : float or None
        Seconds, after which `fx.UndecidedError` is raised.

    Returns
    -------
    Attribution

    Examples
    --------
    >>> both = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1])
    >>> fx.power_index(fx.model_oracle(both, [1, 1]), "ffa").values.tolist()
    [1.0, 1.0]
    """
    check_choice("index", index, INDICES)
    start = CLOCK.now()
    result = attribution(oracle, _index(CachedOracle(oracle, Deadline(time_limit)), index), index)
    return warn_of_notes(with_origin(result, oracle, CLOCK.now() - start))


def _index(cache: CachedOracle, index: str) -> Scores:
    width = cache.oracle.n_features
    cache.require_waxp()
    if cache.ask(np.zeros(width, bool)) is None:
        return constant_game(cache.oracle)
    if index == "banzhaf":
        circuit = exact_circuit(every_cxp(cache), width, cache.deadline)
        return exact_scores(circuit.banzhaf(cache.deadline), "exact", len(circuit))
    total: Array = np.zeros(width)
    n_axps = 0
    for is_axp, members in explanations(cache, minimal_cxps=False):
        if is_axp:
            total += members / members.sum() if index == "deegan-packel" else members
            n_axps += 1
    return exact_scores(total / (total.sum() if index == "holler-packel" else n_axps), "exact", n_axps)
