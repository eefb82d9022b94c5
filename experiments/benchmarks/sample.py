"""nuSHAP on a sample, beside the paper's method compiled plainly: minimal CXps, then 657,386 permutations."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numba import njit
from scipy.stats import gmean

import formalxai as fx
from experiments.benchmarks.measuring import Findings, Target, timed

_PERMUTATIONS = 657_386


def run(data: Path) -> Findings:
    lines = []
    for name, sample in workloads():
        theirs, expected = timed(_plain, *sample, repeats=3)
        ours, found = timed(our_scores, *sample, repeats=3)
        lines.append(
            {
                "workload": name,
                "rows": len(sample[0]),
                "features": len(expected),
                "plain ms": 1e3 * theirs,
                "ours ms": 1e3 * ours,
                "ratio": theirs / ours,
                "method": found.method,
                "gap": np.abs(found.values - expected).max(),
            }
        )
    yield (table := pd.DataFrame(lines))
    yield Target("ratio, geometric mean", gmean(table["ratio"]), at_least=10)
    yield Target("ratio, least", table["ratio"].min(), at_least=2)
    yield Target("largest gap between the scores", table["gap"].max(), at_most=3 * 0.0015)


def our_scores(*sample: Any) -> fx.Attribution:
    return fx.nushap(fx.SampleOracle(*sample))


def workloads() -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Samples of the kind that shap draws: an instance's values on a random coalition, and a data row's elsewhere."""
    from sklearn import datasets
    from sklearn.ensemble import HistGradientBoostingClassifier

    rng = np.random.default_rng(0)
    tables = {
        name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in ("iris", "wine", "breast_cancer", "digits")
    }
    tables["synthetic"] = datasets.make_classification(2_000, 180, n_informative=30, random_state=0)
    for name, (features, classes) in tables.items():
        model = HistGradientBoostingClassifier(max_iter=30).fit(features, classes)
        count = min(40 * 2 ** features.shape[1], 20_000 if features.shape[1] < 100 else 5_000)
        for k, instance in enumerate(rng.choice(features, 2)):
            own = rng.random((count, len(instance))) < rng.random((count, 1))
            rows = np.unique(np.where(own, instance, rng.choice(features, count)), axis=0)
            yield f"{name} {k}", (rows, model.predict(rows), instance, model.predict(instance[None])[0])


def _plain(rows: Any, predictions: Any, instance: Any, prediction: Any) -> Any:
    differs = rows[predictions != prediction] != instance
    differs = differs[np.argsort(differs.sum(axis=1))]
    cxps = differs[_is_minimal(_words(differs))]
    players, scores = np.flatnonzero(cxps.any(axis=0)), np.zeros(len(instance))
    scores[players] = _pivots(_words(cxps[:, players].T), len(cxps)) / _PERMUTATIONS
    return scores


def _words(flags: Any) -> Any:
    padded = np.pad(flags, ((0, 0), (0, -flags.shape[1] % 64)))
    return np.ascontiguousarray(np.packbits(padded, axis=1, bitorder="little")).view(np.uint64)


@njit  # type: ignore[untyped-decorator]
def _is_minimal(sets: Any) -> Any:
    found, count = np.empty(len(sets), np.int64), 0
    for k in range(len(sets)):
        inside = False
        for smaller in found[:count]:
            extra = np.uint64(0)
            for word in range(sets.shape[1]):
                extra |= sets[smaller, word] & ~sets[k, word]
            inside = extra == 0
            if inside:
                break
        if not inside:
            found[count], count = k, count + 1
    return found[:count]


@njit  # type: ignore[untyped-decorator]
def _pivots(hits: Any, n_sets: int) -> Any:
    """Shuffle only as far as the feature that hits the last CXp. The generator is xorshift."""
    players, words = hits.shape
    order, counts, state = np.arange(players), np.zeros(players), np.uint64(88172645463325252)
    hit, full = np.empty(words, np.uint64), ~np.uint64(0)
    for _ in range(_PERMUTATIONS):
        hit[:] = 0
        hit[-1] = full << np.uint64(n_sets % 64) if n_sets % 64 else np.uint64(0)
        place, common = 0, np.uint64(0)
        while common != full:
            state ^= state << np.uint64(13)
            state ^= state >> np.uint64(7)
            state ^= state << np.uint64(17)
            other = place + np.int64((state >> np.uint64(32)) * np.uint64(players - place) >> np.uint64(32))
            order[place], order[other] = order[other], order[place]
            common = full
            for word in range(words):
                hit[word] |= hits[order[place], word]
                common &= hit[word]
            place += 1
        counts[order[place - 1]] += 1
    return counts
