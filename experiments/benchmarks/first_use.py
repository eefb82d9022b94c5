"""The first answers with an empty cache of kernels, on all cores, beside the last release."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import formalxai as fx
from experiments.benchmarks.measuring import Findings, Target, timed
from experiments.benchmarks.releases import LAST, TODAY, Package, released


def run(data: Path) -> Findings:
    table = pd.DataFrame()
    with released(LAST) as release:
        for name, package in (("release s", release), ("today s", TODAY)):
            table[name] = pd.Series(_as_a_script(package))
    table.loc["all together"] = table.sum()
    table["ratio"] = table["release s"] / table["today s"]
    yield table.rename_axis("query").reset_index()
    yield Target("the README's first scores, times sooner", table["ratio"].iloc[0], at_least=3)
    yield Target("all kinds of query, times sooner", table["ratio"].iloc[-1], at_least=2)


def _as_a_script(package: Package) -> dict[str, float]:
    """Not in a worker process, which would leave the other cores to its siblings."""
    path = os.pathsep.join([str(package.folder), str(Path(__file__).parents[2])])
    with tempfile.TemporaryDirectory() as empty:
        settings = os.environ | {"NUMBA_CACHE_DIR": empty, "PYTHONPATH": path}
        return dict(json.loads(subprocess.check_output([sys.executable, "-P", __file__], env=settings)))


def first_answers() -> dict[str, float]:
    """The seconds of each kind of query in turn, starting with the README's."""
    from sklearn.datasets import load_breast_cancer
    from sklearn.ensemble import GradientBoostingClassifier
    from sklearn.linear_model import LogisticRegression
    from sklearn.tree import DecisionTreeClassifier

    warnings.simplefilter("ignore")
    data, classes = load_breast_cancer(return_X_y=True, as_frame=True)
    boosted = GradientBoostingClassifier(n_estimators=50, random_state=0).fit(data, classes)
    linear, tree = LogisticRegression().fit(data, classes), DecisionTreeClassifier(random_state=0).fit(data, classes)
    row = data.iloc[[19]]

    def oracle(model: object = boosted) -> Any:
        return fx.model_oracle(model, row, data=data)

    queries: dict[str, Callable[[], object]] = {
        "nuSHAP": lambda: fx.NuShapExplainer(boosted, data)(row),
        "AXp": lambda: fx.find_axp(oracle()),
        "Pairwise": lambda: fx.PairwiseExplainer(boosted, data)(row),
        "CXp": lambda: fx.find_cxp(oracle()),
        "counterfactual": lambda: fx.find_counterfactual(oracle()),
        "rule": lambda: fx.find_rule(oracle()),
        "likely rule": lambda: fx.find_rule(oracle(), precision=0.95),
        "nuSHAP, linear": lambda: fx.NuShapExplainer(linear, data)(row),
        "counterfactual, linear": lambda: fx.find_counterfactual(oracle(linear)),
        "nuSHAP, one tree": lambda: fx.NuShapExplainer(tree, data)(row),
        "nuSHAP, black box": lambda: fx.NuShapExplainer(lambda rows: boosted.predict(rows), data, budget=2000)(row),
    }
    return {name: timed(query)[0] for name, query in queries.items()}


if __name__ == "__main__":
    print(json.dumps(first_answers()))
