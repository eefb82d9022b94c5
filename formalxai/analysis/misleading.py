"""Where SHAP gives weight to features that are proven irrelevant, in the sense of the Explanation Game."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from formalxai.analysis.irrelevance import Relevance
from formalxai.core.attribution import Attribution
from formalxai.core.schema import Array
from formalxai.core.ties import tie_groups

ON_A_SAMPLE = "Irrelevance is decided on a sample only, and is not proven of the model."
_CONSTANT = "No point gets another prediction, so every feature is irrelevant."


def misleading_rows(shap: Attribution, relevance: Sequence[Relevance]) -> pd.DataFrame:
    """`Comparison.misleading` describes the columns."""
    lines = [_line(row, proven) for row, proven in zip(shap, relevance, strict=True)]
    labels = range(len(shap)) if shap.row_label is None else shap.row_label.tolist()
    return pd.DataFrame(lines, index=pd.Index(labels, name="row", tupleize_cols=False))


def _line(row: Attribution, proven: Relevance) -> dict[str, Any]:
    sizes, names = np.abs(row.values.astype(float)), row.feature_names
    has_scores = not np.isnan(sizes).any()
    sizes = np.nan_to_num(sizes)
    rank = np.empty(len(sizes), int)  # scores that differ by rounding alone share a rank
    for place, tie in enumerate(tie_groups(sizes)):
        rank[tie] = place
    order = np.argsort(rank, kind="stable").tolist()

    def listed(marked: Array) -> list[str]:
        return [names[j] for j in order if marked[j]]

    has_weight = sizes > 0
    outranking = proven.irrelevant & (rank < rank[proven.relevant].max(initial=0))
    share = sizes[proven.irrelevant].sum() / sizes.sum() if has_weight.any() else 0.0
    return {
        "irrelevant_share": share if has_scores and not proven.undecided.all() else np.nan,
        "irrelevant_first": bool(has_weight.any() and proven.irrelevant[rank == 0].all()),
        "outranks_relevant": bool(outranking.any()),
        "shap_first": names[order[0]] if has_weight.any() else None,
        "outranking": listed(outranking),
        "irrelevant": listed(proven.irrelevant),
        "undecided": listed(proven.undecided),
        "scope": proven.scope,
        "note": _note(row, proven),
    }


def _note(row: Attribution, proven: Relevance) -> str:
    notes = [row.note, proven.note]
    if count := proven.undecided.sum():
        notes.append(f"Relevance is undecided for {count} of the features, which are not counted.")
    if proven.irrelevant.all():
        notes.append(_CONSTANT)
    if proven.scope == "sample":
        notes.append(ON_A_SAMPLE)
    return " ".join(filter(None, notes))
