"""The front door to certificates: an oracle and a claim go in, and a checked proof comes out."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from formalxai import checker
from formalxai.attribution.result import Attribution
from formalxai.certificates import claims, counterfactual_claims
from formalxai.certificates.evidence import CounterexampleError, Evidence
from formalxai.certificates.statement import Certifiable, Certificate, Statement
from formalxai.data.domains import Space
from formalxai.data.schema import Schema
from formalxai.explanations.counterfactual import Counterfactual
from formalxai.explanations.feature_sets import FeatureSet
from formalxai.explanations.rules.rule import Rule
from formalxai.oracles.base import Oracle, takes_oracle_or
from formalxai.oracles.close_calls import CloseCallError
from formalxai.oracles.engine import on_model
from formalxai.oracles.problem import Problem
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError, Option, UndecidedError

_CLAIMS = "a list of features, an AXp, a CXp, a proven rule, a counterfactual or exact nuSHAP scores"
_WIDEN = " Try a wider ", Option("tolerance", python="tolerance in fx.Similarity(prediction=...)"), ", above 0."


class Plan(NamedTuple):
    """The space that a claim ranges over, and what writes the claim with its evidence."""

    space: Space
    write: Callable[[Evidence], dict[str, Any]]
    has_target: bool = False  # then the claim does not depend on which predictions are similar


@takes_oracle_or(Certifiable)
def certify(oracle: Oracle | Certifiable, claim: Any = None, *, time_limit: float | None = 60) -> Certificate:
    """A proof of a claim that anyone can check, with one file of plain Python and without trusting this package.

    The proof is a tree of cuts through the feature space, with a bound for each part that the checker recomputes
    exactly. For XGBoost and LightGBM it reads the library's own file. Any other model is translated into the
    certificate, and that translation is trusted. docs/certificates.md has the format.

    Parameters
    ----------
    oracle : Oracle or Verification
        From `fx.model_oracle`, with any back end. A verification takes no `claim`: its own is that the property holds,
        or else its bound on the largest change.
    claim : object
        What is to be proven about the oracle's instance. A list of names or positions claims that those features are
        sufficient. The results of `fx.find_axp` and `fx.find_cxp` claim minimality too. A proven `fx.Rule` claims that
        it holds, and an optimal `fx.Counterfactual` that nothing is cheaper. The exact nuSHAP scores of one row claim
        their values, and so that each feature with a 0 is irrelevant.
    time_limit : float or None
        Seconds for the search, after which `fx.UndecidedError` is raised. None sets no limit.

    Returns
    -------
    Certificate
        It has passed the checker, prints as the checker's verdict, and has `save(path)`.

    Raises
    ------
    ValueError
        If the claim is false, or of a kind that has no certificate.
    UndecidedError
        If the claim hangs on how the library rounds, which no exact proof covers.

    Examples
    --------
    >>> either = fx.TruthTable([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 1])
    >>> oracle = fx.model_oracle(either, [1, 0])
    >>> fx.certify(oracle, fx.find_axp(oracle)).verdict.splitlines()[:2]
    ['PROVEN', "The features {'x0'} are sufficient."]
    """
    deadline = Deadline(time_limit)
    if isinstance(oracle, Certifiable):
        if claim is not None:
            raise InputError("A verification is its own claim. Pass it alone.")
        return oracle._certificate(deadline)
    oracle = counterfactual_claims.oracle_of_claim(oracle, claim)
    if (reasoner := on_model(oracle)) is None:
        raise InputError(
            "A certificate is a proof about a model, and this oracle has only a sample. Use ",
            Option("model", python="fx.model_oracle"),
            ".",
        )
    reasoner = reasoner.for_query()
    plan = _plan(reasoner.problem, claim)
    statement = Statement(reasoner.problem, plan.space)
    try:
        evidence = Evidence(reasoner, statement, deadline, may_widen=plan.has_target)
        return statement.certificate({"prediction": evidence.prediction} | plan.write(evidence))
    except CloseCallError:
        raise UndecidedError(
            "The claim is a close call: some point is so near the model's decision boundary that the library's "
            "rounding decides it. A certificate covers only what holds however the library rounds.",
            *(_WIDEN if statement.read.model.classes is None else ()),
        ) from None
    except (CounterexampleError, checker.Rejected) as error:
        reason = str(error) if isinstance(error, checker.Rejected) else "It reads the model otherwise than the search."
        raise UndecidedError(f"The checker does not accept the claim. {reason}") from error


def _plan(problem: Problem[Any], claim: Any) -> Plan:
    if isinstance(claim, Attribution):
        return Plan(problem.free, partial(claims.nushap, result=_exact_row(problem, claim)))
    if isinstance(claim, FeatureSet):
        return Plan(problem.free, _of_feature_set(problem.schema, claim))
    if isinstance(claim, Rule):
        if not claim.proven:
            raise InputError("A likely rule is no proof, so it has no certificate. Use ", Option("precision", 1), ".")
        return Plan(problem.free, partial(claims.rule, claim=claim))
    if isinstance(claim, Counterfactual):
        write = partial(counterfactual_claims.counterfactual, claim=claim)
        return Plan(
            counterfactual_claims.space_searched(problem, claim), write, counterfactual_claims.has_target(claim)
        )
    if not isinstance(claim, Iterable) or isinstance(claim, dict):
        raise InputError(f"There is no certificate for {type(claim).__name__}. A claim is {_CLAIMS}.")
    return Plan(problem.free, partial(claims.sufficient, fixed=problem.schema.mask(claim)))


def _of_feature_set(schema: Schema, claim: FeatureSet) -> Callable[[Evidence], dict[str, Any]]:
    members = schema.mask(claim)
    if claim.names and claim.names != tuple(schema.names[j] for j in claim):
        raise InputError("These features are not those of this oracle. Pass the oracle that they were found with.")
    if claim.kind in ("relevant", "necessary"):
        raise InputError(
            f"There is no certificate for the {claim.kind} features. Certify the exact nuSHAP scores, whose zeros are "
            "the irrelevant features, or a CXp of one feature, which is a necessary one."
        )
    if claim.kind == "cxp":
        if not claim.minimal:
            raise UndecidedError("This set is not proven to be a CXp. Find it again with a higher time limit.")
        return partial(claims.cxp, free=members)
    return partial(claims.axp if claim.kind == "axp" and claim.minimal else claims.sufficient, fixed=members)


def _exact_row(problem: Problem[Any], result: Attribution) -> Attribution:
    if result.game != "sufficiency" or result.scope != "model" or result.n_rows is not None:
        raise InputError("Of all scores, only a row's nuSHAP scores on the model have a certificate.")
    if result.values.ndim == 2 and len(result) != 1:
        raise InputError(f"A certificate is about one row, and these are the scores of {len(result)}. Pass result[0].")
    row = result[0] if result.values.ndim == 2 else result
    if not row.exact:
        raise UndecidedError("Sampled scores have no certificate. Compute them with ", Option("method", "exact"), ".")
    own = problem.schema.values(problem.instance).tolist()
    is_same = tuple(row.feature_names) == problem.schema.names and all(
        one == other or (one != one and other != other)
        for one, other in zip(own if row.data is None else np.asarray(row.data).tolist(), own, strict=True)
    )
    if not is_same:
        raise InputError("These scores are not of this oracle's instance. Pass the oracle of their row.")
    return row
