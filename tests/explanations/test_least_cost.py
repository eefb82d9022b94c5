"""On small models of every family, the cost is the least that any point of the whole space has."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import formalxai as fx
from tests import wider_zoo, zoo


def costs_of(case, points, row, norm, weights):
    """The definition, on the user's own table. There are no data, so a unit costs 1."""
    differs, lengths = case.differs(points, row), []
    for j, name in enumerate(case.space):
        is_number = isinstance(case.domains[name], fx.Integer) and j not in case.imported.schema.categorical
        is_number &= norm != "l0"
        distance = (points[name].astype(float) - case.space[name].iloc[row]).abs().fillna(1) if is_number else 1
        lengths.append(weights.get(name, 1) * distance * differs[:, j])
    return np.linalg.norm(np.array(lengths, float), 2 if norm == "l2" else 1, axis=0)


def draw_request(case, task, row, tolerance, rng):
    """Some options, and which points of the space meet them."""
    names, differs = list(case.space), case.differs(case.space, row)
    options = {"cost": str(rng.choice(["l1", "l2", "l0"])), "weights": {}}
    wanted = case.changed(case.predictions, row, tolerance)
    if rng.random() < 0.6 and task == "regression":
        low, high = np.sort(rng.choice(case.predictions.astype(float), 2)) + np.array([-1e-3, 1e-3])
        options["target"], wanted = (low, high), (case.predictions >= low) & (case.predictions <= high)
    elif rng.random() < 0.6 and task != "regression":
        options["target"] = rng.choice(case.model.classes_)
        wanted = case.predictions == options["target"]
    if rng.random() < 0.7:
        options["weights"] = dict(zip(names, rng.choice([0, 0.3, 1, 1.7, 4], 4), strict=True))
    if rng.random() < 0.4:
        options["fixed"] = [names[j := rng.integers(4)]]
        wanted = wanted & ~differs[:, j]
    if rng.random() < 0.4:
        options["max_changes"] = int(rng.integers(1, 3))
        wanted = wanted & (differs.sum(axis=1) <= options["max_changes"])
    return options, wanted


def check(case, task, rng, prepare=lambda oracle: oracle, backend="auto"):
    row = rng.integers(len(case.space))
    tolerance = float(rng.choice([0.37, 1.21])) if task == "regression" else None
    similarity = fx.Similarity(prediction=tolerance)
    oracle = fx.model_oracle(
        case.imported, case.space.iloc[[row]], domains=case.domains, similarity=similarity, backend=backend
    )
    for _ in range(3):
        options, wanted = draw_request(case, task, row, tolerance, rng)
        found = fx.find_counterfactual(prepare(oracle), **options)
        if not wanted.any():
            assert found is None, options
            continue
        costs = costs_of(case, case.space, row, options["cost"], options["weights"])
        assert found.optimal and found.cost == pytest.approx(costs[wanted].min(), abs=1e-12), options
        assert found.cost * (1 - 1e-6) <= found.lower_bound <= found.cost
        is_point = np.all([same(case.space[name], found.point[name]) for name in case.space], axis=0)
        (at,) = np.flatnonzero(is_point)
        assert wanted[at] and costs[at] == pytest.approx(found.cost)
        assert found.prediction == (pytest.approx(case.predictions[at]) if tolerance else case.predictions[at])
        assert list(found.changes) == case.space.columns[case.differs(case.space, row)[at]].tolist()


def same(column, value):
    return column.isna() if pd.isna(value) else column == value


@zoo.by_family_and_task([*product(zoo.FAMILIES, zoo.TASKS), *dict(wider_zoo.CASES).items()], turn=2, quick_every=2)
def test_the_cost_is_the_least(family, task):
    check(zoo.case(family, task, 0), task, np.random.default_rng([*family.encode(), len(task)]))


@zoo.by_family_and_task(product(["tree", "xgboost", "logistic"], zoo.TASKS), turn=1)
def test_the_region_query_alone_finds_it_too(family, task):
    def without_its_search(oracle):
        oracle.nearest_search = None
        return oracle

    check(zoo.case(family, task, 0), task, np.random.default_rng(1), without_its_search)


@pytest.mark.parametrize(("family", "backend"), [("forest", "sat"), ("lightgbm", "smt"), ("logistic", "smt")])
def test_any_back_end_serves(family, backend):
    check(zoo.case(family, "multiclass", 0), "multiclass", np.random.default_rng(2), backend=backend)
