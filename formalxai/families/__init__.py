"""One adapter for each family of models: its oracles, its formulas and its exact routes."""

from typing import Any

from formalxai.core.errors import check_choice
from formalxai.families import linear, trees  # noqa: F401  (importing an adapter registers it)
from formalxai.families.base import Family
from formalxai.models.base import ImportedModel
from formalxai.oracles.on_model import ModelOracle
from formalxai.problems.problem import Problem

BACKENDS = ("auto", "search", "sat", "smt", "cvc5")


def family_of(model: ImportedModel) -> Family[Any]:
    """The adapter of the model's class, or of its nearest base that has one."""
    return next(Family.adapters[kind] for kind in type(model).__mro__ if kind in Family.adapters)


def oracle_for(problem: Problem[Any], backend: str = "auto") -> ModelOracle[Any]:
    check_choice("backend", backend, BACKENDS)
    family = family_of(problem.model)
    if backend == "sat":
        oracle = family.sat_oracle(problem)
    elif backend in ("smt", "cvc5"):
        oracle = family.smt_oracle(problem, backend)
    else:
        oracle = family.oracle(problem)
    oracle.nearest_search = family.nearest_search()
    return oracle
