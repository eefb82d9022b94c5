"""Likely rules beside Anchors, and the coverage of proven rules."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

import formalxai as fx
from experiments.benchmarks.measuring import Findings, Target, timed
from experiments.datasets import classified, locate
from experiments.runner import need

_PRECISION, _ALPHA = 0.95, 0.05
_INSTANCES = {"adult": 20, "spambase": 10}
_PROVEN_INSTANCES = 50
_CATEGORICAL = (
    "workclass",
    "education",
    "marital-status",
    "occupation",
    "relationship",
    "race",
    "sex",
    "native-country",
)


def run(data: Path) -> Findings:
    need("anchor", "benchmarks")
    for name, count in _INSTANCES.items():
        ours, theirs = _beside_anchors(locate(data, name), count)
        yield pd.DataFrame(
            [{"data": name, "method": "ours"} | _summary(ours), {"data": name, "method": "Anchors"} | _summary(theirs)]
        )
        yield Target(
            f"{name}, mean coverage over Anchors'", ours.coverage.mean() / theirs.coverage.mean(), at_least=1.5
        )
        yield Target(f"{name}, Anchors' time over ours", theirs.seconds.sum() / ours.seconds.sum(), at_least=5)
        yield Target(f"{name}, mean precision on held-out rows", ours.precision.mean(), at_least=_PRECISION)
        yield Target(f"{name}, rules whose bound the held-out rows refute", ours.refuted.sum(), at_most=0)

    proven = _proven()
    yield proven.agg(["min", "mean", "max"]).reset_index(names="breast_cancer, proven")
    yield Target("breast_cancer, mean coverage of a proven rule", proven.coverage.mean(), at_least=0.2)
    yield Target("breast_cancer, most seconds for a proven rule", proven.seconds.max(), at_most=1)


def _beside_anchors(path: Path, count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both get the model's training rows, and are judged on the third of the rows that neither has seen."""
    from sklearn.model_selection import train_test_split
    from xgboost import XGBClassifier

    features, classes = classified(path)
    train, test, train_classes, _ = train_test_split(features.to_numpy(), classes, test_size=1 / 3, random_state=0)
    fitted = XGBClassifier(n_jobs=1, random_state=0).fit(train, train_classes)
    predictions = fitted.predict(test)
    codes = {j: np.unique(features[name]) for j, name in enumerate(features) if name in _CATEGORICAL}
    model = fx.import_model(fitted)
    domains: dict[Any, fx.Categorical] = {j: fx.Categorical(values) for j, values in codes.items()}
    names = {j: list(map(str, range(int(values.max()) + 1))) for j, values in codes.items()}
    peer = _anchors(list(features), train, names)
    binned = peer.disc.discretize(test)

    def our_rule(row: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=fx.FormalXAIWarning):
            oracle = fx.model_oracle(model, row, data=train, domains=domains)
            return fx.find_rule(oracle, precision=_PRECISION, alpha=_ALPHA)

    def their_rule(row: Any) -> Any:
        np.random.seed(0)  # noqa: NPY002 (Anchors draws from the global generator)
        return peer.explain_instance(row, fitted.predict, threshold=_PRECISION)

    our_rule(test[-1])
    ours, theirs = [], []
    for row, prediction in zip(test[:count], predictions, strict=False):
        seconds, rule = timed(our_rule, row)
        facts = {"conditions": len(rule.conditions), "proven": rule.proven, "seconds": seconds}
        ours.append(_judged(rule.covers(test), predictions == prediction, rule.precision) | facts)
        seconds, anchor = timed(their_rule, row)
        facts = {"conditions": len(set(anchor.features())), "proven": False, "seconds": seconds}
        theirs.append(_judged(_anchored(anchor, binned), predictions == prediction, _PRECISION) | facts)
    return pd.DataFrame(ours), pd.DataFrame(theirs)


def _anchors(feature_names: list[str], train: Any, category_names: dict[int, list[str]]) -> Any:
    """Anchors as it is, except that a result keeps its exact conditions beside their rounded text."""
    from anchor.anchor_tabular import AnchorTabularExplainer

    peer = AnchorTabularExplainer(["0", "1"], feature_names, train, category_names)
    add_names = peer.add_names_to_exp

    def keep_conditions(row: Any, result: dict[str, Any], conditions: dict[int, Any]) -> None:
        result["conditions"] = [conditions[index] for index in result["feature"]]
        add_names(row, result, conditions)

    peer.add_names_to_exp = keep_conditions
    return peer


def _anchored(anchor: Any, binned: Any) -> Any:
    """Which rows, in Anchors' own bins, meet an anchor. Its "geq" is a strict comparison."""
    comparisons = {"eq": np.equal, "leq": np.less_equal, "geq": np.greater}
    covered = np.ones(len(binned), bool)
    for feature, comparison, value in anchor.exp_map["conditions"]:
        covered &= comparisons[comparison](binned[:, feature], value)
    return covered


def _judged(covered: Any, agrees: Any, claimed: float) -> dict[str, Any]:
    hits, total = int(agrees[covered].sum()), int(covered.sum())
    return {
        "coverage": covered.mean(),
        "precision": hits / total if total else np.nan,
        "refuted": binom.cdf(hits, total, claimed) < _ALPHA,
    }


def _summary(rules: pd.DataFrame) -> dict[str, Any]:
    return {
        "coverage": rules.coverage.mean(),
        "mean precision": rules.precision.mean(),
        "least precision": rules.precision.min(),
        "refuted": f"{rules.refuted.sum()} of {len(rules)}",
        "conditions": rules.conditions.mean(),
        "proven instead": f"{rules.proven.sum()} of {len(rules)}",
        "mean s": rules.seconds.mean(),
    }


def _proven() -> pd.DataFrame:
    from xgboost import XGBClassifier

    features, classes = classified(None)
    model = fx.import_model(XGBClassifier(n_jobs=1, random_state=0).fit(features, classes))

    def rule_of(row: int) -> Any:
        return fx.find_rule(fx.model_oracle(model, features.iloc[[row]], data=features))

    rule_of(0)
    timings = [timed(rule_of, row) for row in np.random.default_rng(0).permutation(len(features))[:_PROVEN_INSTANCES]]
    return pd.DataFrame(
        [
            {"coverage": rule.coverage, "conditions": len(rule.conditions), "seconds": seconds}
            for seconds, rule in timings
        ]
    )
