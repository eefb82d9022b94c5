"""The Explanation Game's comparison again, with nuSHAP proven on each tabular model beside nuSHAP on shap's rows."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import formalxai as fx
from experiments.datasets import locate
from experiments.explanation_game import PAPER, compared, prepared
from experiments.report import Report
from experiments.runner import Result, Settings, Unit

_EPSILON, _ALPHA = 0.01, 0.05
_USEFUL = 0.05  # scores count if each is known to within this


def units(settings: Settings) -> Iterator[Unit]:
    count, seconds = (1, 3.0) if settings.quick else (10, 30.0)
    for name in PAPER:
        if name != "MNIST":
            yield Unit(
                f"model-{name}", compare_scopes, (name, count, seconds, settings.seed, locate(settings.data, name))
            )


def compare_scopes(name: str, count: int, seconds: float, seed: int, path: Path) -> Result:
    """The first instances of Table 4. A column of whole numbers takes only those, as the paper's features do."""
    model, background, table, _ = prepared(name, False, seed, (path,))
    ends = zip(table.min(axis=0), table.max(axis=0), (table % 1 == 0).all(axis=0), strict=True)
    domains: dict[Any, Any] = {
        j: (fx.Integer if is_whole else fx.Real)(low, high) for j, (low, high, is_whole) in enumerate(ends)
    }
    explainer = fx.NuShapExplainer(model, table, domains=domains, epsilon=_EPSILON, alpha=_ALPHA, time_limit=seconds)
    papers, lines = compared(name, model, background, table[:count], seed), []
    for row, on_sample, shap in zip(table[:count], papers.nushap, papers.shap, strict=True):
        with warnings.catch_warnings(action="ignore", category=fx.FormalXAIWarning):  # its intervals tell
            try:
                lines.append(_differences(explainer(row[None])[0], on_sample, shap))
            except fx.UndecidedError:
                lines.append({"half_width": np.nan})
    return {"rows": pd.DataFrame(lines).assign(data=name, instance=range(count))}


def _differences(on_model: fx.Attribution, on_sample: fx.Attribution, shap: fx.Attribution) -> dict[str, Any]:
    line = {
        "half_width": np.max(on_model.upper - on_model.lower) / 2,
        "exact": on_model.exact,
        "seconds": on_model.seconds,
    }
    if not line["half_width"] <= _USEFUL:
        return line
    return line | {
        "moved": np.abs(on_model.values - on_sample.values).sum() / 2,
        "missed": on_model.values[on_sample.values == 0].sum(),
        "same_top": float(on_model.upper[on_sample.values.argmax()] >= on_model.lower.max()),
        "rbo_sample": fx.rbo(on_model, on_sample),
        "rbo_shap": fx.rbo(on_model, shap.values),
        "rbo_paper": fx.rbo(on_sample, shap.values),
    }


def report(results: dict[str, Result], settings: Settings, page: Report) -> None:
    rows = pd.concat([result["rows"] for result in results.values()], ignore_index=True)
    page.data("model_instances", rows)
    page.text("## The Explanation Game, on the models themselves")
    page.table(
        "model_scopes",
        f"nuSHAP on the model (ε = {_EPSILON}, α = {_ALPHA}) beside nuSHAP on the rows that shap queried. The means "
        f"are over the instances whose scores are *known* to within {_USEFUL}. *Moved* is the share of the score that "
        "the sample puts on other features, and *missed* the share on features that it gives 0. *Same top* says that "
        "the sample's first feature may be the model's.",
        pd.DataFrame([_summary(str(name), part) for name, part in rows.groupby("data", sort=False)]),
    )


def _summary(name: str, rows: pd.DataFrame) -> dict[str, str]:
    mean = rows.mean(numeric_only=True)

    def shown(column: str, form: str) -> str:
        return "" if np.isnan(value := mean.get(column, np.nan)) else format(value, form)

    return {
        "data": name,
        "model": PAPER[name].model,
        "known": f"{(rows['half_width'] <= _USEFUL).sum()} of {len(rows)}",
        "seconds": shown("seconds", ".2f"),
        "moved": shown("moved", ".0%"),
        "missed": shown("missed", ".0%"),
        "same top": shown("same_top", ".0%"),
        "RBO model, sample": shown("rbo_sample", ".2f"),
        "RBO model, SHAP": shown("rbo_shap", ".2f"),
        "RBO sample, SHAP": shown("rbo_paper", ".2f"),
    }
