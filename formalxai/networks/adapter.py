"""The adapter of networks."""

from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.models.folding import terms_behind, terms_over_groups
from formalxai.models.preprocessing import Preprocessing
from formalxai.networks.engine import NetworkEngine
from formalxai.networks.model import Network
from formalxai.oracles.engine import Engine
from formalxai.oracles.family import Family
from formalxai.oracles.problem import Problem


class Networks(Family[Network], model=Network):
    name = "network"

    def engine(self, problem: Problem[Network]) -> Engine[Network]:
        return NetworkEngine(problem)

    def behind(self, model: Network, steps: Preprocessing) -> Network:
        return terms_behind(model, steps)

    def over_groups(self, model: Network, grouping: Grouping, schema: Schema) -> Network:
        return terms_over_groups(model, grouping, schema)
