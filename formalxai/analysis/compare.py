"""SHAP beside nuSHAP, as in section 5 of the Explanation Game."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from formalxai.analysis.ranking import Overlap, rbo
from formalxai.analysis.shap_runs import ShapRunner
from formalxai.core.attribution import SAMPLE_CAVEAT, Attribution, stack
from formalxai.core.domains import Domains
from formalxai.core.errors import InputError, check_choice
from formalxai.core.parallel import Workers
from formalxai.core.runtime import Deadline, RandomState, row_seed, to_seed
from formalxai.core.schema import Array
from formalxai.core.similarity import Similarity, as_similarity, require_tolerance
from formalxai.core.tables import Table
from formalxai.explainers.nushap import RowScorer, gather
from formalxai.families import oracle_for
from formalxai.importers.importing import as_black_box, as_given
from formalxai.oracles.base import Oracle
from formalxai.oracles.sample import SampleOracle
from formalxai.problems.setting import Setting
from formalxai.shapley.guarantee import Accuracy
from formalxai.shapley.nushap import Request

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Each array has an entry for each row.

    `rbo` compares nuSHAP with SHAP, and `rbo_abs` with |SHAP|. `n_samples` counts the distinct rows that shap queried.
    Under sample scope, `predict_seconds` went into the model's predictions for those rows, before nuSHAP's own time.
    """

    nushap: Attribution
    shap: Attribution
    rbo: Array
    rbo_lowest: Array
    rbo_highest: Array
    rbo_abs: Array
    rbo_abs_lowest: Array
    rbo_abs_highest: Array
    rbo_ceiling: Array
    n_samples: Array
    shap_seconds: Array
    predict_seconds: Array
    nushap_seconds: Array

    def to_frame(self) -> "pd.DataFrame":
        """A line for each row."""
        import pandas as pd

        columns = {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return pd.DataFrame(columns).rename_axis("row")

    def summary(self) -> "pd.DataFrame":
        """The least, mean and greatest of each column of `to_frame`."""
        return self.to_frame().agg(["min", "mean", "max"]).T

    def __repr__(self) -> str:
        rows = "1 row" if len(self.rbo) == 1 else f"{len(self.rbo):,} rows"
        heading = f"shap ({self.shap.method[0]}) beside nuSHAP on the {self.nushap.scope}, over {rows}"
        table = self.summary().to_string(float_format=lambda value: f"{value:,.0f}" if value >= 100 else f"{value:.3f}")
        return "\n\n".join([heading, table] + [SAMPLE_CAVEAT] * (self.nushap.scope == "sample"))


def compare(
    model: Any,
    data: Any,
    X: Any,
    *,
    shap_explainer: str = "auto",
    scope: str = "sample",
    output: str = "auto",
    target: Any = "predicted",
    domains: Domains | None = None,
    similarity: Similarity | None = None,
    epsilon: float = 0.0015,
    alpha: float = 0.015,
    time_limit: float | None = 60,
    random_state: RandomState = 0,
    n_jobs: int | None = None,
    scheduler: str | None = None,
) -> Comparison:
    """Run shap's "exact", "permutation" or "sampling" explainer with `data` as its background, and nuSHAP beside it.

    Under `scope="sample"` nuSHAP works on the very rows that shap queried, as in the paper; under "model", on the model
    itself. `output` and `target` say what shap explains: `output="prediction"` is the class as a number.
    """
    check_choice("scope", scope, ("sample", "model"))
    workers = Workers(n_jobs, scheduler)
    model, tolerances, seed = as_given(model), as_similarity(similarity), to_seed(random_state)
    black_box, scorer = as_black_box(model), RowScorer(Request("auto", Accuracy(epsilon, alpha)), seed, time_limit)
    if black_box.is_regressor:
        require_tolerance(tolerances)
    if scope == "model":
        setting = Setting(model, data, domains, tolerances)
        rows, space = setting.read(X, "X")
        background = setting.model.read(data, "data", rows.schema)
    elif domains is not None:
        raise InputError("domains are for scope='model'. Under scope='sample' the rows say what can occur.")
    else:
        background = black_box.read(data, "data")
        rows = black_box.read(X, "X", background.schema)
    schema, output = rows.schema, black_box.resolve(output)
    runner = ShapRunner(black_box, background.points(), schema, shap_explainer, output)
    columns, classes = black_box.targets(target, rows.points(), schema, output)
    narrow = rows.narrow | background.narrow

    def run(item: tuple[Table, int, Any]) -> tuple[Attribution, Attribution, list[float]]:
        row, column, label = item
        point = row.points(0)
        found = runner(point, column, row_seed(seed, point))
        start = predicted = time.perf_counter()
        if scope == "model":
            oracle: Oracle = oracle_for(setting.problem_of(row, space))
        else:
            predictions, predicted = black_box.predict(found.queried, schema), time.perf_counter()
            sample = Table(found.queried, schema, narrow, row.flags)
            oracle = SampleOracle(sample, predictions, row, predictions[0], similarity=tolerances)
        ours = scorer(oracle, Deadline(time_limit))
        seconds = [found.seconds, predicted - start, time.perf_counter() - predicted]
        theirs = Attribution(
            values=found.values,
            lower=found.values,
            upper=found.values,
            data=ours.data,
            base_values=found.base,
            method=runner.kind,
            target=label,
            work=len(found.queried),
            feature_names=schema.names,
            game="shap",
            output=output,
            seed=seed,
        )
        return ours, theirs, seconds

    items = ((rows.take([i]), int(columns[i]), classes[i]) for i in range(len(rows)))
    ours, theirs, seconds = zip(*workers.map(run, items, len(rows), "Comparing"), strict=True)
    signed = [_overlap(a, b.values) for a, b in zip(ours, theirs, strict=True)]
    absolute = [_overlap(a, np.abs(b.values)) for a, b in zip(ours, theirs, strict=True)]
    overlaps = [
        [o, o.lowest, o.highest, a, a.lowest, a.highest, o.ceiling] for o, a in zip(signed, absolute, strict=True)
    ]
    shap = stack(theirs)
    by_row = [*np.array(overlaps).T, shap.work, *np.array(seconds).T]
    return Comparison(gather(list(ours)), shap, *by_row)


def _overlap(nushap: Attribution, scores: Array) -> Overlap:
    return Overlap(np.nan) if np.isnan(nushap.values).any() else rbo(nushap, scores)
