"""AXps and nuSHAP on the model itself, beside Veritas."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean

import formalxai as fx
from experiments.benchmarks.measuring import Findings, Target, apart, gigabytes, timed
from experiments.benchmarks.veritas_peer import VeritasAxp
from experiments.datasets import classified, locate
from experiments.fidelity import boosted
from experiments.runner import need

_INSTANCES, _PEER_LIMIT, _SIZES = 10, 10.0, ((50, 4), (100, 6))


def run(data: Path) -> Findings:
    need("veritas", "benchmarks")
    paths = {name: locate(data, name) for name in ("adult", "spambase", "coil2000", "dna")}
    axps = pd.DataFrame(
        [
            {"data": name, "XGBoost": f"{trees} × {depth}"} | _beside_veritas(path, trees, depth)
            for name, path in paths.items()
            for trees, depth in _SIZES
        ]
    )
    yield axps
    yield Target("one AXp, ratio to Veritas in geometric mean", gmean(axps["ratio"].dropna()), at_least=10)
    yield Target("AXps that differ from Veritas's", axps["differ"].sum(), at_most=0)

    cases = [
        ("breast_cancer", 100, 6, 0.0015, 0.015),
        *(("adult", *size, 0.0015, 0.015) for size in _SIZES),
        *(("spambase", *size, 0.01, 0.05) for size in _SIZES),
    ]
    scores = pd.DataFrame(
        [
            {"data": name, "XGBoost": f"{case[0]} × {case[1]}"} | apart(measure_scores, paths.get(name), *case)
            for name, *case in cases
        ]
    )
    yield scores
    mean, most = (scores.set_index(["data", "XGBoost"])[column] for column in ("mean s", "most s"))
    peer = axps.set_index(["data", "XGBoost"])["Veritas ms"]["adult", "100 × 6"] / 1e3
    yield Target("adult 100 × 6, all scores over one AXp by Veritas", mean["adult", "100 × 6"] / peer, at_most=1)
    yield Target("spambase 50 × 4, mean seconds", mean["spambase", "50 × 4"], at_most=2)
    yield Target("spambase 100 × 6, most seconds", most["spambase", "100 × 6"], at_most=60)

    forests = pd.DataFrame(
        [
            {"data": name} | apart(measure_forest, paths.get(name), depth)
            for name, depth in (("breast_cancer", 6), ("breast_cancer", None), ("spambase", 6), ("adult", None))
        ]
    )
    yield forests
    yield Target("breast_cancer, forest 100 × 6, mean ms for one AXp", forests["mean ms"][0], at_most=50)
    yield Target("peak GB of any process", max(scores["peak GB"].max(), forests["peak GB"].max()), at_most=2)


def measure_scores(path: Path | None, trees: int, depth: int, epsilon: float, alpha: float) -> dict[str, Any]:
    features, classes, rows = _data(path)
    explainer = fx.NuShapExplainer(
        boosted(features, classes, trees, depth), epsilon=epsilon, alpha=alpha, time_limit=None
    )
    explainer(rows[0])
    seconds, found = zip(*(timed(explainer, row) for row in rows), strict=True)
    exact = f"{sum(result.exact[0] for result in found)} of {len(rows)}"
    return {
        "ε": epsilon,
        "α": alpha,
        "mean s": np.mean(seconds),
        "most s": max(seconds),
        "exact": exact,
        "peak GB": gigabytes(peak=True),
    }


def measure_forest(path: Path | None, depth: int | None) -> dict[str, Any]:
    from sklearn.ensemble import RandomForestClassifier

    features, classes, rows = _data(path)
    forest = RandomForestClassifier(100, max_depth=depth, random_state=0).fit(features, classes)
    model = fx.import_model(forest)
    _axp(model, rows[0])
    seconds, found = zip(*(timed(_axp, model, row) for row in rows), strict=True)
    return {
        "forest": f"100 × {depth or 'any depth'}",
        "leaves": sum(int(tree.get_n_leaves()) for tree in forest),
        "mean ms": 1e3 * np.mean(seconds),
        f"minimal within {_PEER_LIMIT:g} s": f"{sum(axp.minimal for axp in found)} of {len(rows)}",
        "peak GB": gigabytes(peak=True),
    }


def _beside_veritas(path: Path, trees: int, depth: int) -> dict[str, Any]:
    """Veritas's time, and the ratio, count only the instances that it finishes."""
    features, classes, rows = _data(path)
    fitted = boosted(features, classes, trees, depth)
    model, peer = fx.import_model(fitted), VeritasAxp(fitted, features)
    for label in np.unique(classes):  # what depends on the model alone is derived on first use
        fx.model_oracle(model, features[classes == label][0]).is_waxp([])
    ours, mine = zip(*(timed(_axp, model, row, None) for row in rows), strict=True)
    theirs, others = zip(*(timed(peer, row, peer.predict(row), _PEER_LIMIT) for row in rows), strict=True)
    finished = np.array([other is not None for other in others])
    return {
        "ours ms": 1e3 * np.mean(ours),
        "Veritas ms": 1e3 * np.mean(theirs, where=finished) if finished.any() else np.nan,
        "ratio": gmean(np.divide(theirs, ours)[finished]) if finished.any() else np.nan,
        "Veritas timed out": others.count(None),
        "differ": sum(other is not None and other != axp for axp, other in zip(mine, others, strict=True)),
    }


def _data(path: Path | None) -> tuple[Any, Any, Any]:
    features, classes = classified(path)
    return features.to_numpy(), classes, np.random.default_rng(0).permutation(features.to_numpy())[:_INSTANCES]


def _axp(model: Any, row: Any, limit: float | None = _PEER_LIMIT) -> fx.FeatureSet:
    with warnings.catch_warnings(action="ignore", category=fx.FormalXAIWarning):
        return fx.find_axp(fx.model_oracle(model, row), time_limit=limit)
