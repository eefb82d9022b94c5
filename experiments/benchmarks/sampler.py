"""nuSHAP's sampler on the model: beside the first release, on two threads, for many rows, and against exact scores."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import formalxai as fx
from experiments.benchmarks import grid
from experiments.benchmarks.measuring import Findings, Target, apart, timed
from experiments.benchmarks.releases import FIRST, released

_IMPORTANCE_ROWS, _MISS_RUNS, _LONG_RUN_SECONDS = 200, 200, 20


def run(data: Path) -> Findings:
    pairs = [(name, library) for name in ("spambase", "spectf", "digits") for library in grid.BOOSTED]
    table = pd.DataFrame(pairs, columns=["data", "model"])
    with released(FIRST) as yardstick:
        table["yardstick at ε = 0.01, s"] = theirs = [yardstick.apart(seconds, data, *pair, 0.01) for pair in pairs]
    table["ours at ε = 0.0015, s"] = ours = [apart(seconds, data, *pair, 0.0015) for pair in pairs]
    table["ratio"] = np.divide(ours, theirs)
    yield table
    yield Target("our time at the default ε over the yardstick's at 0.01, most", table["ratio"].max(), at_most=3)

    grid.warm_up()
    study = grid.study(data, "spambase", "XGBoost")
    one, two = study.explainer(), study.explainer(n_jobs=2)
    one(study.rows[-1])
    by_row = [sum(timed(explainer, row)[0] for row in study.chosen) for explainer in (one, two)]
    together = timed(two, study.rows[:4])[0], timed(one, study.rows[:4])[0]
    yield Target("spambase, two threads over one, on single rows", by_row[0] / by_row[1], at_least=1.6)
    yield Target("spambase, two threads over one, on four rows at once", together[1] / together[0], at_least=1.6)
    yield from importance_in_rows(study)
    yield from misplaced_in_a_second(data)

    forest = grid.study(data, "adult", grid.FOREST)
    limited = forest.explainer(time_limit=1)
    yield Target(
        "adult forest, most seconds at a limit of 1", max(timed(limited, r)[0] for r in forest.chosen), at_most=1.5
    )

    misses = pd.DataFrame([_miss_rate(grid.study(data, "adult", library), library) for library in grid.BOOSTED])
    yield misses
    yield Target("miss rate over α, most", (misses["miss rate"] / misses["α"]).max(), at_most=1)


def importance_in_rows(study: grid.Study) -> Findings:
    for epsilon in (0.0015, 0.005):
        explainer = study.explainer(epsilon=epsilon)
        one_row = np.mean([timed(explainer, row)[0] for row in study.chosen])
        in_rows = timed(explainer.importance, study.rows[:_IMPORTANCE_ROWS])[0] / one_row
        yield Target(f"importance of {_IMPORTANCE_ROWS} rows in single rows, at ε = {epsilon}", in_rows, at_most=10)


def misplaced_in_a_second(data: Path) -> Findings:
    """The total variation between the scores at a limit of 1 s, and those of a long run with another seed."""
    for name in ("spambase", "connect_4"):
        study = grid.study(data, name, grid.FOREST)
        long = study.explainer(epsilon=0.005, time_limit=_LONG_RUN_SECONDS, random_state=1)(study.chosen).values
        misplaced = np.abs(study.explainer(time_limit=1)(study.chosen).values - long).sum(axis=1) / 2
        yield pd.DataFrame({f"{name} forest, row": range(len(misplaced)), "misplaced at 1 s": misplaced})
        yield Target(f"{name} forest, most that is misplaced at a limit of 1 s", misplaced.max(), at_most=0.1)


def seconds(root: Path, name: str, library: str, epsilon: float) -> float:
    """The mean over the rows."""
    grid.warm_up()
    study = grid.study(root, name, library)
    explainer = study.explainer(epsilon=epsilon, time_limit=None)
    return float(np.mean([timed(explainer, row)[0] for row in study.chosen]))


def _miss_rate(study: grid.Study, library: str) -> dict[str, Any]:
    """Of the worst feature, on the row that has the most relevant ones."""
    epsilon, alpha = 0.01, 0.1
    truths = study.explainer(method="exact")(study.chosen).values
    row = int(np.count_nonzero(truths, axis=1).argmax())
    oracle = study.explainer().oracle(study.chosen[row])
    runs = [
        fx.nushap(oracle, method="sampling", epsilon=epsilon, alpha=alpha, random_state=s) for s in range(_MISS_RUNS)
    ]
    errors = np.abs([run.values - truths[row] for run in runs])
    rate = (errors > epsilon).mean(axis=0).max()
    return {"adult": library, "ε": epsilon, "α": alpha, "miss rate": rate, "largest error": errors.max()}
