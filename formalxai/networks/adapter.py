"""The adapter of networks."""

from typing import TYPE_CHECKING

from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.models.folding import terms_behind, terms_over_groups
from formalxai.models.preprocessing import Preprocessing
from formalxai.networks.engine import NetworkEngine
from formalxai.networks.model import Network
from formalxai.networks.proofs import network_form
from formalxai.oracles.engine import Engine, ModelOracle
from formalxai.oracles.family import Family
from formalxai.oracles.plain_form import PlainForm
from formalxai.oracles.problem import Problem

if TYPE_CHECKING:
    from formalxai.oracles.smt_formula import SmtFormula


class Networks(Family[Network], model=Network):
    name = "network"

    def engine(self, problem: Problem[Network]) -> Engine[Network]:
        return NetworkEngine(problem)

    def behind(self, model: Network, steps: Preprocessing) -> Network:
        return terms_behind(model, steps)

    def over_groups(self, model: Network, grouping: Grouping, schema: Schema) -> Network:
        return terms_over_groups(model, grouping, schema)

    def smt_oracle(self, problem: Problem[Network], backend: str) -> ModelOracle[Network]:
        from formalxai.networks.smt import NetworkFormula
        from formalxai.oracles.smt_terms import AffineSmtOracle

        return AffineSmtOracle(problem, backend, NetworkFormula)

    def smt_formula(self, problem: Problem[Network]) -> "SmtFormula":
        from formalxai.networks.smt import NetworkFormula

        return NetworkFormula(problem)

    def plain_form(self, model: Network, schema: Schema, as_classes: bool) -> PlainForm:
        return network_form(model, schema)
