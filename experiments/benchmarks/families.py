"""Default networks, nearest neighbours and EBMs over the data's ranges, and a network's AXp beside a MILP."""

import warnings
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import formalxai as fx
from experiments.benchmarks.measuring import Findings, Target, apart, gigabytes, timed
from experiments.benchmarks.milp_peer import axp_by_milp
from experiments.datasets import classified, locate
from experiments.runner import need

_ROWS, _ROWS_OF_THE_PEER, _ROWS_OF_THE_EBM = 8, 4, 100
_PEER_LIMIT = 60.0  # seconds for one question
_CASES = [
    ("MLP", "breast_cancer"),
    ("MLP", "adult"),
    ("MLP", "spambase"),
    ("kNN", "breast_cancer"),
    ("kNN", "spambase"),
]


def run(data: Path) -> Findings:
    need("interpret", "interpret")
    paths = {"breast_cancer": None} | {name: locate(data, name) for name in ("adult", "spambase")}
    peers = pd.DataFrame([{"data": name} | apart(beside_milp, paths[name]) for name in ("breast_cancer", "adult")])
    yield peers
    for name, ratio in zip(peers["data"], peers["ratio"], strict=True):
        yield Target(f"{name}, one AXp of an MLP, ratio to the MILP in geometric mean", ratio, at_least=500)
    yield Target("AXps that differ from the MILP's", peers["differ"].sum(), at_most=0)

    found = pd.DataFrame([{"model": kind, "data": name} | apart(measure, kind, paths[name]) for kind, name in _CASES])
    yield found
    for line in found.to_dict("records"):
        yield Target(f"{line['model']} on {line['data']}, rows that reach ε", line["reach ε"], at_least=_ROWS)
        yield Target(f"{line['model']} on {line['data']}, median seconds", line["median s"], at_most=5)

    # The fit takes a quarter of an hour, so it is kept.
    ebm = pd.DataFrame([apart(measure_ebm, locate(data, "adult"), Path("results", "ebm-adult.joblib"))])
    yield ebm
    yield Target("EBM on adult, most seconds for exact nuSHAP", ebm["most s"][0], at_most=1)
    yield Target("peak GB of any process", max(found["peak GB"].max(), ebm["peak GB"][0]), at_most=2)


def _fitted(kind: str, path: Path | None) -> tuple[Any, Any, Any]:
    features, classes = classified(path)
    table, final = features.to_numpy(float), MLPClassifier(random_state=0) if kind == "MLP" else KNeighborsClassifier()
    with warnings.catch_warnings(action="ignore"):  # a default MLP may not converge
        model = make_pipeline(StandardScaler(), final).fit(table, classes)
    return model, table, np.random.default_rng(0).permutation(table)


def _axp(model: Any, table: Any, row: Any, limit: float = 60) -> fx.FeatureSet:
    with warnings.catch_warnings(action="ignore", category=fx.FormalXAIWarning):
        return fx.find_axp(fx.model_oracle(model, row, data=table), time_limit=limit)


def beside_milp(path: Path | None) -> dict[str, Any]:
    """The MILP's time, and the ratio, count only the rows that it finishes."""
    fitted, table, rows = _fitted("MLP", path)
    model, rows = fx.import_model(fitted), rows[:_ROWS_OF_THE_PEER]
    _axp(model, table, rows[0])
    ours, mine = zip(*(timed(_axp, model, table, row) for row in rows), strict=True)
    theirs, others = zip(*(timed(axp_by_milp, fitted, table, row, _PEER_LIMIT) for row in rows), strict=True)
    finished = np.array([other is not None for other in others])
    return {
        "ours ms": 1e3 * np.mean(ours),
        "MILP s": np.mean(theirs, where=finished) if finished.any() else np.nan,
        "ratio": gmean(np.divide(theirs, ours)[finished]) if finished.any() else np.nan,
        "MILP timed out": f"{others.count(None)} of {len(rows)}",
        "differ": sum(other is not None and other != axp for axp, other in zip(mine, others, strict=True)),
    }


def measure(kind: str, path: Path | None) -> dict[str, Any]:
    fitted, table, rows = _fitted(kind, path)
    model, rows = fx.import_model(fitted), rows[:_ROWS]
    _axp(model, table, rows[0], 0.1)
    axp_seconds, axps = zip(*(timed(_axp, model, table, row) for row in rows), strict=True)
    with warnings.catch_warnings(action="ignore", category=fx.FormalXAIWarning):
        fx.NuShapExplainer(model, table, epsilon=0.05, method="sampling", time_limit=1)(rows[:1])
        scores = fx.NuShapExplainer(model, table)(rows)
    return {
        "AXp, median s": np.median(axp_seconds),
        "minimal": sum(axp.minimal for axp in axps),
        "median s": np.median(scores.seconds),
        "reach ε": sum(not note for note in scores.note),
        "widest ±": np.max(scores.upper - scores.lower) / 2,
        "peak GB": gigabytes(peak=True),
    }


def measure_ebm(path: Path, kept: Path) -> dict[str, Any]:
    from interpret.glassbox import ExplainableBoostingClassifier

    features, classes = classified(path)
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        joblib.dump(ExplainableBoostingClassifier(n_jobs=1).fit(features, classes), kept)
    explainer = fx.NuShapExplainer(joblib.load(kept), features, method="exact")
    explainer(features[:1])
    seconds = explainer(features.sample(_ROWS_OF_THE_EBM, random_state=1)).seconds
    return {
        "median s": np.median(seconds),
        "most s": np.max(seconds),
        "under 1 s": f"{np.less(seconds, 1).sum()} of {len(seconds)}",
        "peak GB": gigabytes(peak=True),
    }
