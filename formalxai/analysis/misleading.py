"""Where SHAP gives weight to features that are irrelevant, in the sense of the Explanation Game."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formalxai.analysis.irrelevance import Relevance
from formalxai.attribution.result import Attribution
from formalxai.attribution.ties import tie_groups
from formalxai.runtime.arrays import Array

_ON_A_SAMPLE = "Irrelevance is not proven of the model: it only means that a search found no evidence against it."
_CONSTANT = {
    "model": "No point gets another prediction, so every feature is irrelevant.",
    "sample": "No point that was tried gets another prediction.",
}


def misleading_rows(shap: Attribution, relevance: Sequence[Relevance]) -> pd.DataFrame:
    """`Comparison.misleading` describes the columns."""
    lines = [_line(row, known) for row, known in zip(shap, relevance, strict=True)]
    return pd.DataFrame(lines, index=index_of(shap))


def index_of(scores: Attribution) -> pd.Index:
    """The index of every table of a comparison, so that they can be joined. "row" is a position, here as elsewhere."""
    if scores.row_label is None:
        return pd.RangeIndex(len(scores), name="row")
    return pd.Index(scores.row_label.tolist(), name="label", tupleize_cols=False)


def _line(row: Attribution, known: Relevance) -> dict[str, Any]:
    sizes, names = _sizes(row), row.feature_names
    has_scores = not np.isnan(row.values.astype(float)).any()
    rank = np.empty(len(sizes), int)  # scores that differ by rounding alone share a rank
    for place, tie in enumerate(tie_groups(sizes)):
        rank[tie] = place
    order = np.argsort(rank, kind="stable").tolist()

    def listed(marked: Array) -> list[str]:
        return [names[j] for j in order if marked[j]]

    has_weight = sizes > 0
    outranking = known.irrelevant & (rank < rank[known.relevant].max(initial=0))
    share = sizes[known.irrelevant].sum() / sizes.sum() if has_weight.any() else 0.0
    return {
        "irrelevant_share": share if has_scores and not known.undecided.all() else np.nan,
        "irrelevant_first": bool(has_weight.any() and known.irrelevant[rank == 0].all()),
        "outranks_relevant": bool(outranking.any()),
        "shap_first": names[order[0]] if has_weight.any() else None,
        "outranking": listed(outranking),
        "irrelevant": listed(known.irrelevant),
        "undecided": listed(known.undecided),
        "scope": known.scope,
        "note": _note(row, known),
        "cut_short": known.cut_short,
    }


def _sizes(row: Attribution) -> Array:
    """|SHAP|, with 0 for what differs from 0 only by the rounding of sums as large as the scores or their base."""
    sizes = np.nan_to_num(np.abs([*row.values.astype(float), float(row.base_values), 0.0]))
    sizes[tie_groups(sizes)[-1]] = 0
    return np.asarray(sizes[:-2])


def _note(row: Attribution, known: Relevance) -> str:
    notes = [row.note, known.note]
    if count := known.undecided.sum():
        notes.append(f"Relevance is undecided for {count} of the features, which are not counted.")
    if known.irrelevant.all():
        notes.append(_CONSTANT[known.scope])
    if known.scope == "sample":
        notes.append(_ON_A_SAMPLE)
    return " ".join(filter(None, notes))
