"""Can one feature alone change a prediction on adult, for whom, and by how much? Beside a MILP."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.ensemble import RandomForestClassifier

import formalxai as fx
from experiments.benchmarks.measuring import Findings, Target, apart, gigabytes, timed
from experiments.benchmarks.sensitivity_peer import largest_change
from experiments.datasets import classified, locate
from experiments.runner import need

_PEER_LIMIT, _FOREST_LIMIT = 60.0, 5.0  # seconds
_MOST_TIME_OUTS = 2  # the peer takes the features from our quickest on, until it has run out of time so often
_MODELS = {"XGBoost": 100, "XGBoost, 500 trees": 500, "default forest": None}


def run(data: Path) -> Findings:
    need("xgboost", "xgboost")
    for name, n_trees in _MODELS.items():
        found, peak = apart(measure, n_trees, locate(data, "adult"))
        yield found.rename(columns={"feature": name})
        yield Target(f"{name}, peak GB", peak, at_most=2)
        if n_trees is None:
            continue
        yield Target(f"{name}, median seconds for the verdict", found["verdict s"].median(), at_most=0.1)
        yield Target(
            f"{name}, features with the worst case to 1%", (found["upper"] <= 1.01 * found["lower"]).sum(), at_least=14
        )
        if len(finished := found.dropna(subset="MILP")):
            ratio = gmean(finished["MILP s"] / finished["worst s"])
            yield Target(
                f"{name}, the worst case, ratio to the MILP on the {len(finished)} that it finishes", ratio, at_least=20
            )
            is_apart = (finished["MILP"] > finished["upper"]) | (1.0101 * finished["MILP"] < finished["lower"])
            yield Target(f"{name}, worst cases that differ from the MILP's", is_apart.sum(), at_most=0)


def measure(n_trees: int | None, path: Path) -> tuple[pd.DataFrame, float]:
    from xgboost import XGBClassifier

    features, classes = classified(path)
    fitted = XGBClassifier(n_estimators=n_trees) if n_trees else RandomForestClassifier(random_state=0)
    model, lines = fx.import_model(fitted.fit(features, classes)), []
    verify = partial(fx.verify_invariant, model, features, time_limit=60 if n_trees else _FOREST_LIMIT)
    with warnings.catch_warnings(action="ignore", category=fx.FormalXAIWarning):
        str(
            fx.verify_invariant(
                XGBClassifier(n_estimators=9).fit(features, classes), features[:99], "sex", output="raw"
            )
        )
        verify("sex")
        for name in features:
            seconds, found = timed(verify, name)
            line: dict[str, Any] = {"feature": name, "holds": found.holds, "verdict s": seconds}
            seconds, rows = timed(getattr, found, "rows")
            line |= {"rows": f"{'' if found.rows_complete else '≥ '}{rows.mean():.1%}", "rows s": seconds}
            seconds, (lower, upper) = timed(
                lambda own: verify(own, output="raw" if n_trees else "probability").worst or (0, 0), name
            )
            line |= {"lower": lower, "upper": upper, "worst s": seconds}
            lines.append(line)
    peak = gigabytes(peak=True)
    time_outs = 0
    for line in sorted(lines if n_trees else (), key=lambda own: own["worst s"]):
        peer = partial(largest_change, fitted, features, list(features).index(line["feature"]), _PEER_LIMIT)
        seconds, theirs = timed(peer)
        if theirs is not None and 1.0101 * theirs < line["lower"]:  # HiGHS's presolve can cut off the optimum
            theirs = peer(presolve=False) or theirs
        line |= {"MILP": np.nan if theirs is None else theirs, "MILP s": seconds}
        if (time_outs := time_outs + (theirs is None)) == _MOST_TIME_OUTS:
            break
    return pd.DataFrame(lines), peak
