"""Every back end against enumeration through the library's own predict."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier, XGBRegressor

import formalxai as fx
from formalxai.trees import engine, leaf_masks
from tests import brute, zoo

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


@zoo.by_family_and_task(product(zoo.FAMILIES, zoo.TASKS), turn=2, quick_every=2)
def test_sequences_of_queries_agree_with_enumeration(family, task, seed):
    case, rng = zoo.case(family, task, seed), np.random.default_rng(seed)
    backends = ["search", "smt", "cvc5"] + ["sat"] * (family not in zoo.LINEAR)
    for row, tolerances in zip(rng.choice(len(case.space), 3), (None, None, {"b": 1}), strict=True):
        tolerance = float(np.std(case.predictions) * rng.uniform(0.3, 1.5)) if task == "regression" else None
        instance, similarity = case.space.iloc[[row]], fx.Similarity(features=tolerances, prediction=tolerance)
        expected = brute.sufficient_sets(
            case.differs(case.space, row, tolerances), case.changed(case.predictions, row, tolerance)
        )
        oracles = [
            fx.model_oracle(case.imported, instance, domains=case.domains, similarity=similarity, backend=b)
            for b in backends
        ]
        oracles.append(
            fx.SampleOracle(case.space, case.predictions, instance, case.predictions[row], similarity=similarity)
        )
        for oracle in oracles:
            for k in rng.permutation(16):
                assert oracle.is_waxp(brute.subsets(4)[k]) == (brute.subsets(4)[k] in expected), type(oracle)
            fixed = brute.subsets(4)[rng.integers(16)]
            point = oracle.counterexample(fixed)
            assert (point is None) == (fixed in expected)
            if point is not None:
                found = pd.DataFrame([point]).astype(case.space.dtypes)
                assert len(found.merge(case.space)) == 1
                assert not case.differs(found, row, tolerances)[0, list(fixed)].any()
                assert case.changed(case.model.predict(found), row, tolerance)[0]


@pytest.mark.parametrize(
    "family", ["tree", "forest", "boosting", "histogram", "xgboost", "xgboost-zero-missing", "lightgbm-zero-missing"]
)
def test_real_domains_agree_with_a_point_in_every_cell(family, seed):
    case = zoo.case(family, "multiclass", seed)
    halves = [-100, *np.arange(-1.5, 3.6, 0.25), 100]  # among the data, thresholds are multiples of one half
    space = pd.MultiIndex.from_product([halves, halves, [0, 0.1, 2.5], halves], names=list("abcd")).to_frame(
        index=False
    )
    predictions, domains = case.model.predict(space), {"c": fx.Categorical([0, 0.1, 2.5])}
    for row in np.random.default_rng(seed).choice(len(space), 4):
        expected = brute.sufficient_sets((space != space.iloc[row]).to_numpy(), predictions != predictions[row])
        for backend in ("search", "sat", "smt"):
            oracle = fx.model_oracle(case.imported, space.iloc[[row]], domains=domains, backend=backend)
            assert {fixed for fixed in brute.subsets(4) if oracle.is_waxp(fixed)} == expected


@pytest.mark.parametrize("dense_bytes", [leaf_masks.DENSE_BYTES, 0])
@pytest.mark.parametrize(
    "nodes", [(1e9, 1e9, 1e9), (0, 1e9, 1e9), (0, 0, 1e9), (0, 0, 0)], ids=["whole", "both", "parts", "halves"]
)
def test_search_on_trees_of_many_words(monkeypatch, dense_bytes, nodes, seed):
    monkeypatch.setattr(leaf_masks, "DENSE_BYTES", dense_bytes)
    for name, value in zip(
        ("SMALL_NODES", "LARGE_NODES", "HUGE_NODES", "_MOMENT", "_WHILE", "_FEW_LEAVES"),
        (*nodes, 1, 1, 50),
        strict=True,
    ):
        monkeypatch.setattr(engine, name, value)
    rng, space = np.random.default_rng(seed), np.indices([4] * 7).reshape(7, -1).T.astype(float)
    data = rng.choice(space, 1_500)
    forest = RandomForestClassifier(6, random_state=seed).fit(
        data, (data[:, :4].sum(axis=1) + rng.normal(size=1_500)) // 4
    )
    assert min(tree.get_n_leaves() for tree in forest) > 128
    model, predictions = fx.import_model(forest), forest.predict(space)
    for row in rng.choice(len(space), 4):
        oracle = fx.model_oracle(model, space[row], domains=dict.fromkeys(range(7), fx.Integer(0, 3)))
        expected = brute.sufficient_sets(space != space[row], predictions != predictions[row])
        assert {fixed for fixed in brute.subsets(7) if oracle.is_waxp(fixed)} == expected
        axp = tuple(range(7))
        for j in range(7):
            axp = fewer if (fewer := tuple(k for k in axp if k != j)) in expected else axp
        assert fx.find_axp(oracle) == axp


@pytest.mark.parametrize(
    ("load", "model", "tolerance"),
    [
        (load_breast_cancer, XGBClassifier(n_estimators=100, max_depth=6), None),
        (load_wine, XGBClassifier(n_estimators=50, max_depth=4), None),
        (load_wine, RandomForestClassifier(20, max_depth=4, random_state=0), None),
        (load_diabetes, XGBRegressor(n_estimators=20, max_depth=3), 40),
    ],
)
def test_search_agrees_with_solvers_on_trained_models(load, model, tolerance, seed):
    data, target = load(return_X_y=True)
    imported, similarity = fx.import_model(model.fit(data, target)), fx.Similarity(prediction=tolerance)
    for row in np.random.default_rng(seed).choice(data, 3):
        found = {
            fx.find_axp(fx.model_oracle(imported, row, backend=backend, similarity=similarity))
            for backend in ("search", "smt", "sat")
        }
        assert len(found) == 1


@zoo.by_family_and_task(
    product(["boosting", "xgboost-zero-missing", "lightgbm-categories", "sparse-xgboost"], zoo.TASKS), turn=0
)
def test_the_tighter_search_of_many_trees_agrees_with_enumeration(monkeypatch, family, task, seed):
    for name, value in (("MANY_TREES", 0), ("_PATIENCE_WITH_MANY_TREES", 0), ("_MOMENT", 0), ("_WHILE", 0)):
        monkeypatch.setattr(engine, name, value)
    case, rng = zoo.case(family, task, seed), np.random.default_rng(seed)
    for row, tolerances in zip(rng.choice(len(case.space), 3), (None, None, {"b": 1}), strict=True):
        tolerance = float(np.std(case.predictions)) if task == "regression" else None
        similarity = fx.Similarity(features=tolerances, prediction=tolerance)
        oracle = fx.model_oracle(case.imported, case.space.iloc[[row]], domains=case.domains, similarity=similarity)
        changed = case.changed(case.predictions, row, tolerance)
        expected = brute.sufficient_sets(case.differs(case.space, row, tolerances), changed)
        assert {fixed for fixed in brute.subsets(4) if oracle.counterexample(fixed) is None} == expected
