"""What the scores of one oracle record about where they came from."""

from dataclasses import replace

from formalxai.core.attribution import Attribution
from formalxai.core.provenance import domains_of
from formalxai.models.descriptions import described
from formalxai.oracles.base import Oracle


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
        domains=domains_of(problem.free, problem.schema),
    )
