"""nuSHAP on the model at the default time limit: boosted models at the default ε, and forests at ε = 0.01."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean

from experiments.benchmarks import grid
from experiments.benchmarks.measuring import Findings, Target, apart, gigabytes, timed
from experiments.benchmarks.releases import LAST, released

_TIME_LIMIT, _DEFAULT_EPSILON = 60, 0.0015


def run(data: Path) -> Findings:
    lines = []
    with released(LAST) as release:
        for pair in product(grid.DATA_SETS, grid.BOOSTED):
            before = gmean(release.apart(seconds_of_rows, data, *pair, _DEFAULT_EPSILON))
            line = apart(measure, data, *pair, _DEFAULT_EPSILON)
            lines.append(line | {"times faster than the release": before / line["geometric mean s"]})
    yield from _findings(table := pd.DataFrame(lines), "boosters", _DEFAULT_EPSILON)
    yield Target("boosters, times faster than the release", gmean(table["times faster than the release"]), at_least=2)
    table = pd.DataFrame([apart(measure, data, name, grid.FOREST, 0.01) for name in grid.DATA_SETS])
    yield from _findings(table, "forests", 0.01)


def _findings(table: pd.DataFrame, kind: str, epsilon: float) -> Findings:
    yield table
    yield Target(f"{kind}, rows that miss ε = {epsilon}", table["cut short"].sum(), at_most=0)
    yield Target(f"{kind}, most seconds for a row", table["most s"].max(), at_most=_TIME_LIMIT + 0.5)
    yield Target(f"{kind}, peak GB", table["peak GB"].max(), at_most=2)


def _timed_rows(root: Path, name: str, library: str, epsilon: float) -> list[tuple[float, Any]]:
    grid.warm_up()
    study = grid.study(root, name, library)
    study.explainer(epsilon=0.05, time_limit=2)(study.rows[-1])  # which loads the kernels of large ensembles
    explainer = study.explainer(epsilon=epsilon, time_limit=_TIME_LIMIT)
    return [timed(explainer, row) for row in study.chosen]


def seconds_of_rows(root: Path, name: str, library: str, epsilon: float) -> list[float]:
    return [seconds for seconds, _ in _timed_rows(root, name, library, epsilon)]


def measure(root: Path, name: str, library: str, epsilon: float) -> dict[str, Any]:
    seconds, results = zip(*_timed_rows(root, name, library, epsilon), strict=True)
    cut_short = [result for result in results if result.cut_short[0]]
    return {
        "data": name,
        "model": library,
        "median s": np.median(seconds),
        "geometric mean s": gmean(seconds),
        "most s": max(seconds),
        "exact": sum(result.exact[0] for result in results),
        "cut short": len(cut_short),
        "± reached": ", ".join(f"{(result.upper - result.lower).max() / 2:.2g}" for result in cut_short),
        "peak GB": gigabytes(peak=True),
    }
