"""The front door to Pairwise Shapley values: why a row differs from one real, comparable row."""

from typing import Any

import numpy as np

from formalxai.core.attribution import Attribution, warn_of_notes
from formalxai.core.errors import InputError
from formalxai.core.parallel import Workers
from formalxai.core.runtime import RandomState, to_seed
from formalxai.explainers.neighbours import NONE, Matcher
from formalxai.explainers.outputs import ModelOutput
from formalxai.explainers.pairs import Pairs
from formalxai.explainers.replacement import Replacement, replacement_scores
from formalxai.explainers.through_predictions import Effort
from formalxai.shapley.scores import blank_scores

_NO_COMPARABLE = "No other row of the data is comparable, so there are no scores. Loosen the rule, or give a reference."


class PairwiseExplainer:
    """Split f(row) − f(reference) among the features on which they differ: `PairwiseExplainer(model, data)(X)`.

    `pairs` chooses each row's reference in `data`: "similar", "random", `fx.Similar`, `fx.Comparable`, or a function
    `(row, data)` that returns the distance to every row, with inf for those that are not comparable. A row that equals
    the explained one is passed over unless `skip_equal` is False.

    `output` is "raw" for a margin, or "auto" for a regressor's prediction or a classifier's probability. `target` is a
    class or "predicted"; by default the second class of two, else the predicted one.

    Outputs that add up over trees or features are exact at once. Any other takes up to `budget` predictions for each
    row, and is exact if those cover all hybrids; else it has asymptotic 1 − `alpha` intervals. `method="exact"` ignores
    the budget, and `method="kernel"` treats every model as a black box.
    """

    def __init__(
        self,
        model: Any,
        data: Any = None,
        *,
        pairs: Pairs = "similar",
        skip_equal: bool = True,
        output: str = "auto",
        target: Any = None,
        method: str = "auto",
        budget: int | None = None,
        alpha: float = 0.05,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        scheduler: str | None = None,
    ) -> None:
        self._effort = Effort(method, budget, alpha, to_seed(random_state), Workers(n_jobs, scheduler))
        self._output = ModelOutput(model, output, use_import=method != "kernel")
        self._target = target
        self._data = None if data is None else self._output.read(data, "data")
        self._matcher = None if self._data is None else Matcher(pairs, data, self._data, skip_equal, self._effort.seed)

    def __call__(self, X: Any, reference: Any = None) -> Attribution:
        """`reference` is one row for all of `X`, or one for each. Without it, references come from the data."""
        output, data = self._output, self._data
        rows = output.read(X, "X", None if data is None else data.schema)
        points, index, distance = rows.points(), None, None
        if reference is not None:
            others = output.read(reference, "reference", rows.schema)
            if len(others) not in (1, len(rows)):
                raise InputError(
                    f"reference has {len(others)} rows. Give one, or one for each of the {len(rows)} in X."
                )
            schema, paired = others.schema.asked_like(rows.schema), np.ones(len(rows), bool)
            references = np.broadcast_to(others.points(), points.shape)
            output.black_box.check_alike(others, np.arange(len(others)), "reference", schema)
        elif data is None or self._matcher is None:
            raise InputError(
                "There is nothing to compare with. Pass data to the explainer, or a reference to this call."
            )
        else:
            index, distance = self._matcher(X, rows)
            others, schema, paired = data, rows.schema, index != NONE
            references = np.where(paired[:, None], data.points(index), np.nan)
            output.black_box.check_alike(data, np.unique(index[paired]), "data", schema)
        columns, classes = output.black_box.targets(self._target, points, schema, output.name)
        scores = blank_scores(*points.shape)
        scores.note[~paired] = _NO_COMPARABLE
        if paired.any():
            narrow = rows.narrow | others.narrow
            task = Replacement(points[paired], references[paired, None], np.ones(1), columns[paired], schema, narrow)
            scores.fill(paired, replacement_scores(task, output, self._effort))
        result = Attribution(
            **scores._asdict(),
            data=schema.values(points),
            reference=schema.values(references),
            target=classes,
            reference_index=index,
            distance=distance,
            feature_names=schema.names,
            game="pairwise",
            output=output.name,
            alpha=self._effort.alpha,
            seed=self._effort.seed,
        )
        return warn_of_notes(result)
