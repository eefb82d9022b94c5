"""Choose the oracle for a model."""

from typing import Any

from formalxai.core.domains import Domains
from formalxai.core.errors import check_choice
from formalxai.core.similarity import Similarity
from formalxai.models.trees import TreeEnsemble
from formalxai.oracles.base import Oracle
from formalxai.oracles.linear import LinearOracle
from formalxai.oracles.search import SearchOracle
from formalxai.oracles.tree import TreeOracle
from formalxai.problems.problem import Problem, Setting

BACKENDS = ("auto", "search", "sat", "smt", "cvc5")


def model_oracle(
    model: Any,
    instance: Any,
    *,
    data: Any = None,
    backend: str = "auto",
    domains: Domains | None = None,
    similarity: Similarity | None = None,
) -> Oracle:
    """An oracle for one prediction, over the model's whole feature space.

    The space is given by `domains`, else by the ranges and values in `data`, else it is all that the model accepts.
    `backend` is "search" (compiled, and what "auto" means), "sat", "smt" (z3) or "cvc5".
    """
    check_choice("backend", backend, BACKENDS)
    return oracle_for(Setting(model, data, domains, similarity).problem(instance), backend)


def oracle_for(problem: Problem, backend: str) -> Oracle:
    if backend == "sat":
        from formalxai.oracles.sat import SatOracle

        return SatOracle(problem)
    if backend in ("smt", "cvc5"):
        from formalxai.oracles.smt import LinearSmtOracle, TreeSmtOracle

        return (TreeSmtOracle if isinstance(problem.model, TreeEnsemble) else LinearSmtOracle)(problem, backend)
    if not isinstance(problem.model, TreeEnsemble):
        return LinearOracle(problem)
    return SearchOracle(problem) if problem.model.outcomes is None else TreeOracle(problem)
