"""The common paths and the hardest AXps, beside the last release. The two take turns, case by case."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.stats import gmean

import formalxai as fx
from experiments.benchmarks import grid, sample
from experiments.benchmarks.measuring import Findings, Target, timed
from experiments.benchmarks.releases import LAST, TODAY, Package, released

_AXP_ROWS, _HARD_AXP_SECONDS = 20, 10
_HARD = (("breast_cancer", grid.CATBOOST), ("coil2000", grid.FOREST), ("dna", grid.FOREST))


def run(data: Path) -> Findings:
    usual = [(name, library) for name in ("breast_cancer", "adult", "spambase") for library in grid.BOOSTED]
    with released(LAST) as release:
        yield from beside(release, "one AXp, with its oracle", 1.5, axp_seconds, data, usual)
        yield from beside(release, "nuSHAP on a sample", 1.25, sample_seconds, data, [()] * 3)
        yield from beside(release, "minimal AXps of hard ensembles", 5, hard_axp_seconds, data, _HARD)


def beside(
    release: Package, what: str, goal: float, seconds: Callable[..., Any], data: Path, cases: Iterable[tuple[str, ...]]
) -> Findings:
    """A row that meets its time limit counts with that time, which flatters whichever is slower."""
    lines = []
    for case in cases:
        before, now = (gmean(package.apart(seconds, data, *case)) for package in (release, TODAY))
        lines.append({what: ", ".join(case), "release s": before, "today s": now, "ratio": before / now})
    yield (table := pd.DataFrame(lines))
    yield Target(f"{what}, times faster in geometric mean", gmean(table["ratio"]), at_least=goal)


def axp_seconds(root: Path, name: str, library: str) -> list[float]:
    study = grid.study(root, name, library)

    def axp(row: Any) -> Any:
        return fx.find_axp(fx.model_oracle(study.model, row, data=study.data))

    return [timed(axp, row, repeats=5)[0] for row in study.rows[:_AXP_ROWS]]


def sample_seconds(_root: Path) -> list[float]:
    return [timed(sample.our_scores, *parts, repeats=10)[0] for _, parts in sample.workloads()]


def hard_axp_seconds(root: Path, name: str, library: str) -> list[float]:
    grid.warm_up()
    study = grid.study(root, name, library)
    explainer = study.explainer()

    def axp(row: Any, time_limit: float) -> Any:
        return fx.find_axp(explainer.oracle(row), time_limit=time_limit)

    axp(study.rows[-1], 2)  # which loads the kernels of large ensembles
    return [timed(axp, row, _HARD_AXP_SECONDS)[0] for row in study.chosen]
