"""How close samples, and shap's own scores, come to nuSHAP on the model itself."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import formalxai as fx
from experiments.datasets import classified, locate
from experiments.report import Report
from experiments.runner import Result, Settings, Unit

BUDGETS = (2_000, 10_000, 50_000)
_RIVALS = {"the model": "-", "the data set": "--", "shap's samples": "-.", "shap's scores": ":"}
_BY_TREES = "guided by its trees"


def units(settings: Settings) -> Iterator[Unit]:
    count, epsilon = (2, 0.01) if settings.quick else (20, 0.003)
    for name in ("breast_cancer", "adult", "spambase"):
        path = None if name == "breast_cancer" else locate(settings.data, name)
        for family in ("XGBoost", "tree"):
            yield Unit(f"fidelity-{name}-{family}", measure, (name, path, family, count, epsilon, settings.seed))


def boosted(features: Any, classes: Any, trees: int, depth: int) -> Any:
    from xgboost import XGBClassifier

    return XGBClassifier(n_estimators=trees, max_depth=depth, n_jobs=1, random_state=0).fit(features, classes)


def measure(
    name: str, path: Path | None, family: str, count: int, epsilon: float, seed: int, budgets: tuple[int, ...] = BUDGETS
) -> Result:
    from sklearn.tree import DecisionTreeClassifier

    features, classes = classified(path)
    data = features.to_numpy()
    model = (
        boosted(data, classes, 50, 4)
        if family == "XGBoost"
        else DecisionTreeClassifier(max_depth=6, random_state=0).fit(data, classes)
    )
    rows = np.random.default_rng(seed).permutation(data)[:count]
    options: dict[str, Any] = {"epsilon": epsilon, "random_state": seed, "time_limit": None}
    truth = fx.NuShapExplainer(model, data, **options)(rows)
    with warnings.catch_warnings(action="ignore", category=fx.FormalXAIWarning):  # a poor sample is the point here
        both = fx.compare(model, data, rows, shap_explainer="permutation", **options)
        found = {
            "the model": truth,
            "the data set": fx.NuShapExplainer(model, data, scope="sample", sample="data", **options)(rows),
        }
        found |= {"shap's samples": both.nushap, "shap's scores": both.shap}
        for budget in budgets:
            found[f"guided {budget:,}"] = fx.NuShapExplainer(model.predict, data, budget=budget, **options)(rows)
        found[_BY_TREES] = fx.NuShapExplainer(model, data, scope="sample", **options)(rows)
    lines = [
        {"data": name, "model": family, "instance": i, "scores": label} | _against(truth[i], np.abs(result.values[i]))
        for label, result in found.items()
        for i in range(count)
    ]
    return {"rows": pd.DataFrame(lines)}


def report(results: dict[str, Result], settings: Settings, page: Report) -> None:
    rows = pd.concat([result["rows"] for result in results.values()])
    page.data("fidelity_instances", rows)
    means = rows[rows["model"] == "XGBoost"].groupby(["data", "scores"], sort=False)[["distance", "rbo"]].mean()
    cells = means.apply(lambda mean: f"{mean['distance']:.3f} / {mean['rbo']:.2f}", axis=1).unstack("data", sort=False)
    page.text("## Samples against the model")
    page.table(
        "fidelity",
        f"Total variation distance from nuSHAP on the model / RBO with it, for XGBoost 50 × 4, as the mean of "
        f"{rows['instance'].nunique()} instances. shap is its PermutationExplainer, and its absolute scores are scaled "
        "to sum to 1. The guided sample of a black box is named by its budget of predictions. Tied scores keep even "
        "the model's RBO with itself below 0.97.",
        cells.reset_index(),
    )
    with page.figure("fidelity", "The same, by the guided sample's budget.", 2, len(cells.columns), (11, 5.5)) as axes:
        draw(means, list(cells.columns), axes)
    faults = rows[rows["scores"] == "shap's scores"].groupby(["model", "data"], sort=False)
    counts = faults.agg(
        instances=("instance", "size"),
        decided=("decided", "sum"),
        weight=("weight", "sum"),
        outranks=("outranks", "sum"),
    )
    page.table(
        "fidelity_relevancy",
        "Instances at which shap gives *weight* to a provably irrelevant feature, or at which "
        "one *outranks* a provably "
        "relevant one. Relevancy is *decided* for every feature where nuSHAP is exact; elsewhere the counts are lower "
        "bounds. The tree has depth 6.",
        counts.sort_index(level="model", sort_remaining=False).reset_index(),
    )


def draw(means: pd.DataFrame, names: list[str], axes: Any) -> None:
    """A row of axes for each measure, and a column for each data set."""
    for ax, (column, name) in zip(axes, pd.MultiIndex.from_product([means.columns, names]), strict=True):
        own = means[column][name]
        ax.semilogx(BUDGETS, [own[f"guided {budget:,}"] for budget in BUDGETS], "o-", label="guided black box")
        ax.plot(BUDGETS[-1], own[_BY_TREES], "x", color="black", label=_BY_TREES)
        for k, (rival, style) in enumerate(_RIVALS.items(), 1):
            ax.axhline(own[rival], linestyle=style, color=f"C{k}", label=rival)
        label = "distance (lower is closer)" if column == "distance" else "RBO (higher is closer)"
        ax.set(title=name, xlabel="budget of predictions", ylabel=label, ylim=(-0.02, 1))
        ax.set_xticks(BUDGETS, [f"{budget:,}" for budget in BUDGETS])
        ax.minorticks_off()
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False)


def _against(truth: fx.Attribution, sizes: Any) -> dict[str, Any]:
    idle = sizes[truth.upper == 0].max(initial=0)
    return {
        "distance": np.abs(sizes / (sizes.sum() or 1) - truth.values).sum() / 2,
        "rbo": float(fx.rbo(truth, sizes)),
        "decided": truth.exact,
        "weight": idle > 1e-9,
        "outranks": idle > 1e-9 + sizes[truth.values > 0].min(initial=np.inf),
    }
