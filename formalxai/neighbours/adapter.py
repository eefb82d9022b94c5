"""The adapter of nearest neighbours. Its training rows are part of the model, so it has no file for others."""

from typing import NoReturn

from formalxai.data.groups import Grouping
from formalxai.data.schema import Schema
from formalxai.models.folding import terms_behind, terms_over_groups
from formalxai.models.preprocessing import Preprocessing
from formalxai.neighbours.engine import NeighboursEngine
from formalxai.neighbours.model import NearestRows
from formalxai.oracles.engine import Engine
from formalxai.oracles.family import Family
from formalxai.oracles.problem import Problem
from formalxai.runtime.errors import UnsupportedModelError


class NearestNeighbours(Family[NearestRows], model=NearestRows):
    name = "model of nearest neighbours"

    def engine(self, problem: Problem[NearestRows]) -> Engine[NearestRows]:
        return NeighboursEngine(problem)

    def behind(self, model: NearestRows, steps: Preprocessing) -> NearestRows:
        return terms_behind(model, steps)

    def over_groups(self, model: NearestRows, grouping: Grouping, schema: Schema) -> NearestRows:
        return terms_over_groups(model, grouping, schema)

    def _refuse(self, *_arguments: object, **_options: object) -> NoReturn:
        raise UnsupportedModelError(
            "A formula or a certificate for nearest neighbours would hold its training rows, so there is none. "
            "The default back end answers every question without."
        )

    sat_oracle = smt_oracle = cnf = smt_formula = plain_form = _refuse
