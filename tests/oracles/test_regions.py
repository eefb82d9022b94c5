"""Region queries, and inferred domains, against the model's own predict."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import GradientBoostingRegressor

import formalxai as fx
from formalxai.runtime.deadlines import NEVER
from tests import brute, zoo

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
FAMILIES = ["tree", "forest-of-ties", "xgboost-categories", "lightgbm-zero-missing", "one-hot-logistic"]


def random_region(space, rng):
    """A box that need not hold the instance."""
    ends = np.sort(rng.integers(space.low.clip(-9), space.high.clip(None, 9) + 1, size=(2, len(space.low))), axis=0)
    listed = {j: np.unique(rng.choice(values, 2)) for j, values in space.listed.items()}
    missing = space.missing & (rng.random(len(space.low)) < 0.4)
    return replace(space, low=ends[0] * 1.0, high=ends[1] * 1.0, listed=listed, missing=missing)


def inside(region, points):
    present = (region.low <= points) & (points <= region.high)
    for j, values in region.listed.items():
        present[:, j] = np.isin(points[:, j], values)
    return np.where(np.isnan(points), region.missing, present).all(axis=1)


@zoo.by_family_and_task(product(FAMILIES, ["multiclass", "regression"]), turn=1)
def test_a_verdict_on_any_box_is_that_of_predict(family, task, seed):
    case, rng = zoo.case(family, task, seed), np.random.default_rng(seed)
    row = rng.integers(len(case.space))
    tolerance = 1.3 * float(np.std(case.predictions)) if task == "regression" else None
    options = {"data": case.space, "domains": case.domains, "similarity": fx.Similarity(prediction=tolerance)}
    changed = case.changed(case.predictions, row, tolerance)
    for backend in ["search", "smt"] if family in zoo.LINEAR else ["search", "smt", "sat"]:
        oracle = fx.model_oracle(case.imported, case.space.iloc[[row]], backend=backend, **options).for_query()
        points, outcomes = oracle.problem.data.points(), set()
        for _ in range(30):
            region = random_region(oracle.problem.free, rng)
            verdict = oracle.decide(region, NEVER)
            assert verdict.holds == (not changed[inside(region, points)].any())
            assert verdict.holds or inside(region, verdict.point[None])[0]
            outcomes.add(verdict.holds)
        assert False in outcomes


@pytest.mark.parametrize("family", ["forest", "xgboost", "lightgbm-zero-missing", "histogram-categories", "logistic"])
def test_domains_inferred_from_data_are_its_ranges_categories_and_gaps(family, seed):
    """The data is a corner of the space. Thresholds lie at multiples of 1/2 or of c's values, so quarters see all."""
    case, rng = zoo.case(family, "multiclass", seed), np.random.default_rng(seed)
    data = case.space[case.space.a.between(1, 3) & (case.space.b <= 1) & (case.space.d != case.space.d.iloc[0])]
    axes = {"a": np.arange(1, 3.1, 0.25), "b": np.arange(-1, 1.1, 0.25), "c": [*data.c.unique(), 0.07, 1.27, 1.4]}
    axes["d"] = data.d.unique() if data.d.dtype == "category" else [*np.arange(1, 2.1, 0.25)]
    space = pd.MultiIndex.from_product(axes.values(), names=list(axes)).to_frame(index=False)
    space = space.astype({"d": data.d.dtype}) if data.d.dtype == "category" else space
    predictions = case.model.predict(space)
    for row in rng.choice(len(space), 3):
        instance = space.iloc[[row]]
        differs = ~(space.eq(instance.iloc[0]) | (space.isna() & instance.iloc[0].isna())).to_numpy()
        expected = brute.sufficient_sets(differs, predictions != predictions[row])
        for backend in ("search", "smt"):
            oracle = fx.model_oracle(case.model, instance, data=data, backend=backend)
            assert {fixed for fixed in brute.subsets(4) if oracle.is_waxp(fixed)} == expected


def test_a_point_lies_in_a_region_that_lists_values_around_the_instances_but_not_its_own():
    rows = np.indices([3, 2]).reshape(2, -1).T.astype(float)
    model = GradientBoostingRegressor(n_estimators=2, learning_rate=1).fit(
        rows, np.where(rows[:, 1] == 1, 10, rows[:, 0] == 1)
    )
    domains = {0: fx.Categorical([0, 1, 2]), 1: fx.Categorical([0, 1])}
    oracle = fx.model_oracle(model, [1.0, 0.0], domains=domains, similarity=fx.Similarity(prediction=3))
    free = oracle.problem.free
    point = oracle.find_in(replace(free, listed={**free.listed, 0: np.array([0.0, 2.0])}), NEVER)
    assert point.tolist() in ([0, 1], [2, 1])
