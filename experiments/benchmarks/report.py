"""The time for a whole report on one row of adult."""

from pathlib import Path

import pandas as pd

import formalxai as fx
from experiments.benchmarks.measuring import Findings, Target, timed
from experiments.datasets import classified, locate
from experiments.runner import need

_ROWS = 10


def run(data: Path) -> Findings:
    need("xgboost", "xgboost")
    from xgboost import XGBClassifier

    features, classes = classified(locate(data, "adult"))
    model, rows = XGBClassifier().fit(features, classes), features.sample(_ROWS + 1, random_state=0)

    def page(row: int, protected: list[str]) -> str:
        return fx.report(model, features, rows.iloc[[row]], protected=protected).html

    page(_ROWS, ["sex"])
    lines = []
    for protected in ([], ["sex"], ["sex", "race"]):
        seconds, pages = zip(*(timed(page, row, protected) for row in range(_ROWS)), strict=True)
        figures = {
            "median s": pd.Series(seconds).median(),
            "most s": max(seconds),
            "most MB": max(map(len, pages)) / 1e6,
        }
        lines.append({"protected": ", ".join(protected) or "none"} | figures)
    yield (table := pd.DataFrame(lines))
    for line in table.to_dict("records"):
        yield Target(f"most seconds for one row, protected: {line['protected']}", line["most s"], at_most=5)
