"""Tables 4 and 5 and Figure 4 of the Explanation Game: shap beside nuSHAP, on the rows that shap queried."""

import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import formalxai as fx
from experiments import cnn
from experiments.datasets import classified, digits, locate
from experiments.report import Report, cell
from experiments.runner import Result, Settings, Unit, need


class Protocol(NamedTuple):
    """How a data set is treated, and what the paper prints for it."""

    model: str
    explainer: str
    rbo: tuple[float, float, float]  # least, mean, greatest
    rbo_abs: tuple[float, float, float]
    shap_seconds: float
    nushap_seconds: float
    n_samples: float


PAPER = {
    "adult": Protocol("LR", "exact", (0.08, 0.37, 0.96), (0.05, 0.31, 0.88), 3.4, 1.9, 68045.5),
    "corral": Protocol("LR", "exact", (0.17, 0.53, 0.96), (0.12, 0.5, 0.97), 0.1, 1.5, 63.7),
    "iris": Protocol("DT", "exact", (0.31, 0.84, 0.94), (0.27, 0.84, 0.94), 0.0, 1.5, 955.4),
    "mux6": Protocol("DT", "exact", (0.32, 0.7, 0.97), (0.32, 0.69, 0.95), 0.0, 1.5, 63.9),
    "connect_4": Protocol("kNN", "permutation", (0.0, 0.21, 0.9), (0.0, 0.19, 0.77), 21.7, 4.5, 9202.5),
    "spambase": Protocol("kNN", "permutation", (0.01, 0.41, 0.94), (0.05, 0.42, 0.94), 0.5, 2.7, 13654.1),
    "spectf": Protocol("kNN", "permutation", (0.0, 0.2, 0.91), (0.0, 0.19, 0.91), 0.7, 2.9, 36459.5),
    "clean1": Protocol("BT", "sampling", (0.0, 0.12, 0.69), (0.0, 0.17, 0.88), 6.8, 2.7, 3929.6),
    "coil2000": Protocol("BT", "sampling", (0.0, 0.05, 0.69), (0.0, 0.08, 0.69), 28.2, 1.7, 2960.8),
    "dna": Protocol("BT", "sampling", (0.0, 0.17, 0.88), (0.03, 0.43, 0.88), 23.0, 4.5, 2756.8),
    "MNIST": Protocol("CNN", "sampling", (0.0, 0.0, 0.06), (0.0, 0.0, 0.06), 281.3, 48.9, 2929.9),
}
_BLOCK = 10  # instances in a unit


def units(settings: Settings) -> Iterator[Unit]:
    for name in PAPER:
        if name == "MNIST":
            need("torch", "mnist")
            files = [locate(settings.data, f"mnist_{part}") for part in ("train", "test", "labels")]
            count = 2 if settings.quick else 20
        else:
            files, count = [locate(settings.data, name)], (2 if name == "connect_4" else 10) if settings.quick else 50
        for start in range(0, count, _BLOCK):
            arguments = name, start, min(count, start + _BLOCK), settings.quick, settings.seed, *files
            yield Unit(f"game-{name}-{start}", compare_block, arguments)


def compare_block(name: str, start: int, stop: int, quick: bool, seed: int, *files: Path) -> Result:
    """Some of a data set's instances, which are the same whatever the blocks are."""
    model, background, instances, accuracy = prepared(name, quick, seed, files)
    found = compared(name, model, background, instances[start:stop], seed)
    rows = found.to_frame().assign(data=name, instance=range(start, stop), exact=found.nushap.exact, accuracy=accuracy)
    return {"rows": rows} | ({"nushap": found.nushap, "shap": found.shap} if name == "MNIST" else {})


def report(results: dict[str, Result], settings: Settings, page: Report) -> None:
    rows = pd.concat([result["rows"] for result in results.values()], ignore_index=True)
    page.data("game_instances", rows)
    sets = dict(list(rows.groupby("data", sort=False)))
    page.text("## The Explanation Game")
    page.table(
        "game_table4",
        "**Table 4.** RBO of nuSHAP with SHAP and with its absolute values, in expectation over tie orders. The "
        "paper's values are in brackets. *Tie range* is the mean of the lowest and of the highest RBO with SHAP that "
        "any tie order gives.",
        pd.DataFrame([_overlaps(name, part) for name, part in sets.items()]),
    )
    page.table(
        "game_table5",
        "**Table 5.** Mean seconds on one thread, and the mean number of distinct rows that shap queried. "
        "*Labelling* is the model's own time to predict the class of those rows. The paper's values, in brackets, are "
        "from its own machine.",
        pd.DataFrame([_costs(name, part) for name, part in sets.items()]),
    )
    if shown := [name for name in ("corral", "mux6") if name in sets]:
        with page.figure("game_figure4", "**Figure 4.** RBO over the instances.", 1, len(shown), (9, 3.2)) as axes:
            for ax, name in zip(axes, shown, strict=True):
                fx.plots.overlap(sets[name], ax=ax).set_title(name, loc="left")
    if images := results.get("game-MNIST-0"):
        count = min(4, len(images["nushap"]))
        with page.figure("game_mnist", "MNIST: each pixel's score.", 2, count, (3.1 * count, 5.2)) as axes:
            for ax, row in zip(axes, [*images["nushap"][:count], *images["shap"][:count]], strict=True):
                name = "SHAP" if row.game == "shap" else "nuSHAP"
                fx.plots.pixels(row, (28, 28), ax=ax).set_title(f"{name}, class {row.target}", loc="left")


@lru_cache(maxsize=1)
def prepared(name: str, quick: bool, seed: int, files: tuple[Path, ...]) -> tuple[Any, Any, Any, float]:
    """The model, shap's background, the instances in order, and the test accuracy."""
    from sklearn.model_selection import train_test_split

    model: Any
    if name == "MNIST":
        (train, labels), (instances, truth) = digits(files[0], files[0]), digits(*files[1:])
        model = cnn.train(train, labels, 2 if quick else 10, seed)
        accuracy = float(np.mean(model(instances).argmax(axis=1) == truth))
    else:
        features, classes = classified(files[0])
        train, test, labels, truth = train_test_split(features.to_numpy(), classes, test_size=0.2, random_state=41)
        with warnings.catch_warnings(action="ignore"):  # without scaling, logistic regression may not converge
            model = _estimator(PAPER[name].model).fit(train, labels)
        instances, accuracy = np.random.default_rng(seed).permutation(features.to_numpy()), model.score(test, truth)
    compared(name, model, train, instances[:1], seed)  # both sides compile on first use, which is not to be timed
    return model, train, instances, accuracy


def _estimator(kind: str) -> Any:
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.tree import DecisionTreeClassifier
    from xgboost import XGBClassifier

    return {
        "LR": LogisticRegression(max_iter=5000),
        "DT": DecisionTreeClassifier(random_state=0),
        "kNN": KNeighborsClassifier(),
        "BT": XGBClassifier(n_jobs=1),
    }[kind]


def compared(name: str, model: Any, background: Any, rows: Any, seed: int) -> Any:
    output = "prediction" if PAPER[name].model == "BT" else "auto"
    with warnings.catch_warnings(action="ignore", category=fx.FormalXAIWarning):  # a sample of one class scores 0
        return fx.compare(
            model, background, rows, shap_explainer=PAPER[name].explainer, output=output, random_state=seed
        )


def _overlaps(name: str, rows: pd.DataFrame) -> dict[str, str]:
    line = {"data": name}
    for column, label in (("rbo", "SHAP"), ("rbo_abs", "abs")):
        for statistic, printed in zip(("min", "mean", "max"), getattr(PAPER[name], column), strict=True):
            line[f"{label} {statistic}"] = f"{rows[column].agg(statistic):.2f} ({printed:.2f})"
    return line | {"tie range": f"{rows['rbo_lowest'].mean():.2f} to {rows['rbo_highest'].mean():.2f}"}


def _costs(name: str, rows: pd.DataFrame) -> dict[str, str]:
    paper, mean = PAPER[name], rows.mean(numeric_only=True)
    return {
        "data": name,
        "model": paper.model,
        "accuracy": f"{mean['accuracy']:.2f}",
        "shap": f"{mean['shap_seconds']:.3f} ({paper.shap_seconds})",
        "nuSHAP": f"{mean['nushap_seconds']:.4f} ({paper.nushap_seconds})",
        "labelling": f"{mean['predict_seconds']:.4f}",
        "samples": f"{cell(float(mean['n_samples']))} ({cell(paper.n_samples)})",
        "exact": f"{rows['exact'].sum()} of {len(rows)}",
    }
