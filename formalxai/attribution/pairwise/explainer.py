"""The front door to Pairwise Shapley values: why a row differs from one real, comparable row."""

from dataclasses import replace
from typing import Any

import numpy as np

from formalxai.attribution.checkpoint import Done, Record, scores_in_batches
from formalxai.attribution.pairwise.neighbours import NONE, Matcher, Pairs
from formalxai.attribution.pairwise.replacement import Effort, ModelOutput, Replacement, replacement_scores
from formalxai.attribution.provenance import row_labels
from formalxai.attribution.result import Attribution, warn_of_notes
from formalxai.runtime.arrays import Array
from formalxai.runtime.deadlines import RandomState, to_seed
from formalxai.runtime.errors import InputError
from formalxai.runtime.files import PathLike
from formalxai.runtime.guesses import Guessed
from formalxai.runtime.workers import Workers

_NO_COMPARABLE = "No other row of the data is comparable, so there are no scores. Loosen the rule, or give a reference."


class PairwiseExplainer(Guessed):
    """Split f(row) − f(reference) among the features on which they differ: `PairwiseExplainer(model, data)(X)`.

    The scores are the Shapley values of the game in which a feature outside the coalition takes the reference's value
    (section 3 of Pairwise Shapley). Outputs that add up over trees or features are exact at once.

    Parameters
    ----------
    model : estimator, function, imported model, TruthTable or path
    data : table, optional
        The rows from which references are chosen.
    pairs : "similar", "random", Similar, Comparable or function
        How. A function `(row, data)` returns the distance to every row, with inf for those that are not comparable.
    skip_equal : bool
        Pass over a row that equals the explained one.
    output : {"auto", "raw", "probability", "prediction"}
        "raw" is a margin, and "auto" is a regressor's prediction or a classifier's probability.
    target : class or "predicted", optional
        By default the second class of two, and else the predicted one.
    method : {"auto", "exact", "kernel"}
        "exact" ignores the budget, and "kernel" treats every model as a black box.
    budget : int, optional
        The predictions that an output which does not add up may take for a row. It is exact if they cover all hybrids.
    alpha : float
        Scores that are not exact have asymptotic 1 − `alpha` intervals.
    random_state, n_jobs, scheduler, checkpoint
        As for `fx.NuShapExplainer`.

    Examples
    --------
    >>> homes = pd.DataFrame({"sqft": [1400, 1500, 3000], "beds": [3, 2, 5]})
    >>> explainer = fx.PairwiseExplainer(lambda rows: 200 * rows.sqft + 9000 * rows.beds, homes)
    >>> result = explainer(homes[:1])
    >>> result.reference_label.tolist(), result.values.round().tolist()
    ([1], [[-20000.0, 9000.0]])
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
        scheduler: Any = None,
        checkpoint: PathLike | None = None,
    ) -> None:
        arguments = dict(locals())
        self._effort = Effort(method, budget, alpha, to_seed(random_state), Workers(n_jobs, scheduler))
        self._output = ModelOutput(model, output, use_import=method != "kernel")
        self._target = target
        self._data = None if data is None else self._output.read(data, "data")
        self._labels = row_labels(data)
        self._record = Record(arguments, self._output.black_box, self._data, seed=self._effort.seed)
        self._matcher = None if self._data is None else Matcher(pairs, data, self._data, skip_equal, self._effort.seed)

    def __call__(self, X: Any, reference: Any = None) -> Attribution:
        """The scores of each row of `X`. A row that has no comparable gets NaN and a note, with a warning.

        Parameters
        ----------
        X : table
        reference : table, optional
            One row for all of `X`, or one for each. Without it, references come from the data.

        Returns
        -------
        Attribution
        """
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
            labels = _labels_at(row_labels(reference), np.arange(len(rows)) % len(others))
            output.black_box.check_alike(others, np.arange(len(others)), "reference", schema)
        elif data is None or self._matcher is None:
            raise InputError(
                "There is nothing to compare with. Pass data to the explainer, or a reference to this call."
            )
        else:
            index, distance = self._matcher(X, rows)
            others, schema, paired = data, rows.schema, index != NONE
            references = np.where(paired[:, None], data.points(index), np.nan)
            labels = _labels_at(self._labels, index)
            output.black_box.check_alike(data, np.unique(index[paired]), "data", schema)
        columns, classes = output.black_box.targets(self._target, points, schema, output.name)
        narrow = rows.narrow | others.narrow

        def compute(some: Array, done: Done) -> None:
            task = Replacement(points[some], references[some, None], np.ones(1), columns[some], schema, narrow)
            replacement_scores(task, output, self._effort, done)

        beside = replace(others, values=references, schema=schema)
        kept = self._record.kept("pairwise", rows, output=output.name, beside=beside)
        scores = scores_in_batches(compute, paired, len(schema), kept)
        scores["note"][~paired] = _NO_COMPARABLE
        result = Attribution(
            **scores,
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
            row_label=row_labels(X),
            reference_label=labels,
        )
        return warn_of_notes(self._record.stamp(result))


def _labels_at(labels: Array | None, positions: Array) -> Array | None:
    return None if labels is None else np.where(positions == NONE, np.array(None), labels[positions])
