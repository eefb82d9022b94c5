"""The front door to the removal methods that Pairwise Shapley is compared with (its sections 2.3 and 6.3)."""

from functools import partial
from typing import Any

import numpy as np

from formalxai.core.attribution import Attribution
from formalxai.core.errors import (
    InputError,
    LimitError,
    UnsupportedModelError,
    check_choice,
    check_count,
    first_line,
    require,
)
from formalxai.core.parallel import Workers
from formalxai.core.runtime import RandomState, to_seed
from formalxai.core.schema import Array, Schema
from formalxai.explainers.backgrounds import background
from formalxai.explainers.embedding import Embedding
from formalxai.explainers.outputs import ModelOutput
from formalxai.explainers.replacement import Replacement, replacement_scores
from formalxai.explainers.through_predictions import Effort, Games, through_predictions
from formalxai.games.base import Game
from formalxai.games.hybrids import ConditionalGame, Output
from formalxai.models.boosters import Booster
from formalxai.shapley.scores import Scores, blank_scores, exact_scores

_CONDITIONAL_COST = 4  # about how many background rows keep a weight, for one coalition
_ABBREVIATIONS = {
    "B0": "zero",
    "BM": "median",
    "UF": "uniform",
    "MA": "marginal",
    "MK": "kmeans",
    "CA": "conditional",
    "TS": "tree",
}


class RemovalExplainer:
    """Shapley values against an abstract baseline: `RemovalExplainer(model, data, removal="marginal")(X)`.

    A removed feature is "zero" (B0), the "mean" or the "median" (BM), "uniform" over its range (UF), "marginal" over
    rows of the data (MA) or over "kmeans" centres (MK), or "conditional" on the kept features (CA); "tree" (TS) is
    shap's path-dependent TreeExplainer. The paper's abbreviations work too. `n_background` is the number of rows
    drawn (100) or of centres (10), and `exact` and the intervals are about that background. `budget` counts
    coalitions. `PairwiseExplainer` describes the other options.
    """

    def __init__(
        self,
        model: Any,
        data: Any,
        *,
        removal: str,
        n_background: int | None = None,
        output: str = "auto",
        target: Any = None,
        method: str = "auto",
        budget: int | None = None,
        alpha: float = 0.05,
        random_state: RandomState = 0,
        n_jobs: int | None = None,
        scheduler: str | None = None,
    ) -> None:
        check_choice("removal", removal, ("mean", *_ABBREVIATIONS.values(), *_ABBREVIATIONS))
        if n_background is not None:
            check_count("n_background", n_background)
        self._removal, self._target = _ABBREVIATIONS.get(removal, removal), target
        self._effort = Effort(method, budget, alpha, to_seed(random_state), Workers(n_jobs, scheduler))
        use_import = self._removal not in ("tree", "conditional") and method != "kernel"
        self._output = ModelOutput(model, output, use_import=use_import)
        self._data = self._output.read(data, "data")
        if self._removal == "tree":
            self._tree_explainer = _tree_explainer(self._output.black_box.source)
            return
        self._background, self._weights = background(self._removal, self._data, n_background, self._effort.seed)
        if self._removal == "conditional":
            self._embedding = Embedding(self._data, scale=True)
            if self._embedding.is_sparse or len(self._embedding.owners) > 2_000:
                raise LimitError("Conditional removal takes up to 2,000 numbers and categories. Use 'marginal'.")
            self._covariance = np.atleast_2d(np.cov(self._embedding(self._data.values), rowvar=False, ddof=0))

    def __call__(self, X: Any) -> Attribution:
        output, rows = self._output, self._output.read(X, "X", self._data.schema)
        points, schema = rows.points(), rows.schema
        columns, classes = output.black_box.targets(self._target, points, schema, output.name)
        if self._removal == "tree":
            scores = self._through_shap(points, columns, schema)
        elif self._removal == "conditional":
            game = partial(_conditional_game, self._background, self._embedding, self._covariance)
            every_feature = np.ones(points.shape, bool)
            games = Games(lambda some: partial(game, points[some]), every_feature, _CONDITIONAL_COST, columns, schema)
            scores = through_predictions(games, output, self._effort)
        else:
            narrow = rows.narrow | self._data.narrow
            task = Replacement(points, self._background[None], self._weights, columns, schema, narrow)
            scores = replacement_scores(task, output, self._effort)
        return Attribution(
            **scores._asdict(),
            data=schema.values(points),
            target=classes,
            feature_names=schema.names,
            game=self._removal,
            output=output.name,
            alpha=self._effort.alpha,
            seed=self._effort.seed,
        )

    def _through_shap(self, points: Array, columns: Array, schema: Schema) -> Scores:
        black_box, output, rows = self._output.black_box, self._output.name, np.arange(len(points))
        values = np.asarray(self._tree_explainer.shap_values(schema.decode(points), check_additivity=False), float)
        base = np.ravel(self._tree_explainer.expected_value).astype(float)
        if values.ndim == 3:
            values, base = values[rows, :, columns], base[columns]
        else:
            sign = np.where(columns == 0, -1, 1) if black_box.classes is not None else np.ones(len(rows))
            values, base = values * sign[:, None], base * sign
        expected = black_box.outputs(points, schema, output)[rows, columns]
        if not (
            np.abs(base + values.sum(axis=1) - expected) <= 1e-4 * (np.abs(base) + np.abs(values).sum(axis=1))
        ).all():
            raise InputError(
                f"The scores of shap's TreeExplainer do not add up to this model's {output}. For boosted trees it "
                "explains the margin: use output='raw'. Otherwise shap misreads the model: use removal='marginal'."
            )
        scores = blank_scores(*points.shape)
        scores.fill(rows, exact_scores(values, "shap", 0, base))
        return scores


def _conditional_game(
    others: Array, embedding: Embedding, covariance: Array, rows: Array, output: Output, _players: Array
) -> Game:
    return ConditionalGame(
        output, rows, others, embedding(rows)[:, None] - embedding(others), embedding.owners, covariance
    )


def _tree_explainer(model: Any) -> Any:
    shap = require("shap", "shap")
    try:
        return shap.TreeExplainer(
            model.booster if isinstance(model, Booster) else model, feature_perturbation="tree_path_dependent"
        )
    except (ValueError, NotImplementedError) as error:
        raise UnsupportedModelError(f"shap's TreeExplainer refuses this model: {first_line(error)}") from error
