"""The front door to nuSHAP: a model and rows go in, and scores come out."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formalxai.core.attribution import Attribution, stack, warn_of_notes
from formalxai.core.domains import Domains, Space
from formalxai.core.errors import FormalXAIWarning, InputError, NoExplanationError, check_choice, check_count
from formalxai.core.parallel import Workers
from formalxai.core.runtime import Deadline, RandomState, row_seed, to_seed
from formalxai.core.schema import Array
from formalxai.core.similarity import Similarity, as_similarity, require_tolerance
from formalxai.core.tables import Table
from formalxai.explainers.guided import GuidedSample
from formalxai.families import BACKENDS, oracle_for
from formalxai.importers.importing import as_black_box, as_given
from formalxai.models.black_box import BlackBox
from formalxai.oracles.base import Oracle
from formalxai.oracles.sample import SampleOracle
from formalxai.problems.setting import Setting
from formalxai.shapley.guarantee import Accuracy
from formalxai.shapley.nushap import Request, attribution, score
from formalxai.shapley.scores import Scores


class NuShapExplainer:
    """nuSHAP scores for rows of a table: `NuShapExplainer(model, data)(X)`.

    With `scope="model"`, the default for a fitted estimator, sufficiency is decided over the whole feature space, and
    `data` only supplies domains. With `scope="sample"`, the default for a function, the model is a black box and
    sufficiency is decided on a sample: `data` itself, or for `sample="guided"`, `data` and what up to `budget` further
    predictions for each row find. `time_limit` is in seconds for each row, and `scheduler` is the address of a Dask
    cluster. `fx.model_oracle` and `fx.nushap` describe the other options.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        *,
        scope: str | None = None,
        sample: str = "guided",
        budget: int = 50_000,
        backend: str = "auto",
        domains: Domains | None = None,
        similarity: Similarity | None = None,
        method: str = "auto",
        epsilon: float = 0.0015,
        alpha: float = 0.015,
        joint: bool = False,
        time_limit: float | None = 60,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        scheduler: str | None = None,
    ) -> None:
        model = as_given(model)
        if scope is None:
            scope = "model" if as_black_box(model).is_estimator else "sample"
            if (scope, sample) == ("model", "data"):
                message = "sample='data' has no effect without scope='sample'. These scores are on the model."
                warnings.warn(message, FormalXAIWarning, stacklevel=2)
        check_choice("scope", scope, ("model", "sample"))
        check_choice("sample", sample, ("guided", "data"))
        check_choice("backend", backend, BACKENDS)
        check_count("budget", budget)
        Deadline(time_limit)
        self._scorer = RowScorer(Request(method, Accuracy(epsilon, alpha, joint)), to_seed(random_state), time_limit)
        self._workers = Workers(n_jobs, scheduler)
        self._scope: _ModelScope | _SampleScope
        if scope == "model":
            self._scope = _ModelScope(Setting(model, data, domains, similarity), backend)
        elif data is None:
            raise InputError(
                "scope='sample' needs data: the rows that sufficiency is decided on, or that guide the search."
            )
        elif domains is not None or backend != "auto":
            raise InputError(
                "domains and backend are for scope='model'. Under scope='sample' the rows say what can occur."
            )
        else:
            self._scope = _SampleScope(
                as_black_box(model), data, as_similarity(similarity), budget * (sample == "guided")
            )

    def __call__(self, X: Any) -> Attribution:
        scope, scorer = self._scope, self._scorer

        def explain(item: tuple[Table, Any]) -> Attribution:
            return scorer(*scope.oracle(*item, scorer))

        rows = scope.read(X)
        return gather(self._workers.map(explain, rows, len(rows), "nuSHAP"))


@dataclass(frozen=True)
class RowScorer:
    request: Request
    seed: int
    time_limit: float | None

    def __call__(self, oracle: Oracle, deadline: Deadline, note: str = "") -> Attribution:
        """A row that has no explanation gets NaN and a note, so that it does not cost the others their scores."""
        try:
            result = score(oracle, self.request, row_seed(self.seed, oracle.near.instance), deadline)
        except NoExplanationError as error:
            blank = np.full(oracle.n_features, np.nan)
            scores = Scores(blank, blank, blank, False, "", 0, note=str(error))
            result = attribution(oracle, scores, "sufficiency", self.request.accuracy)
        return replace(result, seed=self.seed, note=f"{note} {result.note}".strip())


def gather(rows: list[Attribution]) -> Attribution:
    if not any(row.method for row in rows):
        raise NoExplanationError(rows[0].note)
    return warn_of_notes(stack(rows))


class _ModelScope:
    def __init__(self, setting: Setting, backend: str) -> None:
        self._setting, self._backend = setting, backend

    def read(self, rows: Any) -> list[tuple[Table, Any]]:
        table, space = self._setting.read(rows, "X")
        return [(table.take([row]), space) for row in range(len(table))]

    def oracle(self, row: Table, space: Space, scorer: RowScorer) -> tuple[Oracle, Deadline]:
        deadline = Deadline(scorer.time_limit)
        return oracle_for(self._setting.problem_of(row, space), self._backend), deadline


class _SampleScope:
    def __init__(self, black_box: BlackBox, data: Any, similarity: Similarity, budget: int) -> None:
        if black_box.is_regressor:
            require_tolerance(similarity)
        self._black_box, self._similarity, self._budget = black_box, similarity, budget
        self._data = black_box.read(data, "data")
        self._predictions = black_box.predict(self._data.values, self._data.schema)

    def read(self, rows: Any) -> list[tuple[Table, Any]]:
        table = self._black_box.read(rows, "X", self._data.schema)
        predictions = self._black_box.predict(table.values, table.schema)
        return [(table.take([row]), predictions[row]) for row in range(len(table))]

    def oracle(self, row: Table, prediction: Array, scorer: RowScorer) -> tuple[Oracle, Deadline, str]:
        deadline = Deadline(scorer.time_limit)
        oracle = SampleOracle(self._data, self._predictions, row, prediction, similarity=self._similarity)
        if not self._budget:
            return oracle, deadline, ""
        sample = GuidedSample(
            self._black_box, self._data, self._predictions, oracle, row_seed(scorer.seed + 1, row.points(0))
        )
        sample.grow(self._budget, sampling := Deadline(0.8 * deadline.seconds))
        note = "The time limit cut the guided sample short. Raise time_limit." * (sampling.remaining <= 0)
        rows = replace(self._data, values=np.vstack([row.values, sample.points]))
        predictions = np.append(prediction, sample.predictions)
        return SampleOracle(rows, predictions, row, prediction, similarity=self._similarity), deadline, note
