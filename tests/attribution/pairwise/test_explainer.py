from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier

import formalxai as fx
from tests import brute, zoo

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def outputs_of(model):
    """The library's own function for each output, for its last class."""
    if not hasattr(model, "classes_"):
        return {"auto": model.predict}
    found = {"auto": model.predict_proba} if hasattr(model, "predict_proba") else {}
    library = type(model[-1] if hasattr(model, "steps") else model).__module__.partition(".")[0]
    if flag := {"xgboost": "output_margin", "lightgbm": "raw_score"}.get(library):
        found["raw"] = lambda table: model.predict(table, **{flag: True})
    elif hasattr(model, "decision_function"):
        found["raw"] = model.decision_function
    return found


@zoo.by_family_and_task(product(zoo.FAMILIES, zoo.TASKS), turn=2)
def test_every_exact_route_equals_brute_force(family, task, seed):
    case, rng = zoo.case(family, task, seed), np.random.default_rng(seed)
    picks = rng.choice(len(case.space), (2, 4))
    rows, others = (case.space.iloc[part] for part in picks)
    target = None if task == "regression" else case.model.classes_[-1]
    for output, function in outputs_of(case.model).items():

        def last(table, function=function):
            return function(table).reshape(len(table), -1)[:, -1]

        expected = [brute.pairwise(last, rows.iloc[[i]], others.iloc[[i]]) for i in range(4)]
        for method in ("auto", "kernel"):
            explainer = fx.PairwiseExplainer(case.imported, output=output, target=target, method=method)
            found = explainer(rows, others)
            assert found.exact.all()
            np.testing.assert_allclose(found.values, expected, atol=1e-5)
            np.testing.assert_allclose(found.base_values, last(others), atol=1e-5)
            np.testing.assert_allclose(explainer(others, rows).values, -found.values, atol=1e-12)
            assert not found.values[~np.array([case.differs(others, row)[i] for i, row in enumerate(picks[0])])].any()


@pytest.mark.parametrize(
    ("family", "output", "route"),
    [
        ("forest", "auto", "tree"),
        ("xgboost", "raw", "tree"),
        ("xgboost", "auto", "exact"),
        ("one-hot-logistic", "raw", "linear"),
    ],
)
def test_the_cheapest_right_route_is_taken(family, output, route):
    case = zoo.case(family, "binary", 0)
    assert fx.PairwiseExplainer(case.model, output=output)(case.space[:1], case.space[-1:]).method.tolist() == [route]


def smooth(rows):
    return np.tanh(rows @ np.random.default_rng(0).normal(size=(rows.shape[1], 3)) / 6).prod(axis=1)


@given(seed=st.integers(0, 10**6), differing=st.sampled_from([0, 1, 5, 30]))
def test_the_axioms_hold_on_the_sampled_route_too(seed, differing):
    rng = np.random.default_rng(seed)
    row, moved = rng.normal(size=40), rng.permutation(40) < differing
    other, explainer = row + moved * rng.normal(size=40), fx.PairwiseExplainer(smooth, budget=400)
    found = explainer(row, other)[0]
    assert (found.exact, found.work <= 400) == (differing < 30, True)
    assert found.values.sum() == pytest.approx((smooth(row[None]) - smooth(other[None]))[0], abs=1e-12)
    assert not found.values[~moved].any()
    np.testing.assert_allclose(explainer(other, row).values[0], -found.values, atol=1e-12)


def test_sampled_scores_are_within_their_error_bars():
    rows, others = np.random.default_rng(0).normal(size=(2, 60, 13))
    truth = fx.PairwiseExplainer(smooth, method="exact")(rows, others).values
    found = fx.PairwiseExplainer(smooth, budget=500)(rows, others)
    assert 0.92 <= np.mean((found.lower <= truth) & (truth <= found.upper)) < 1
    assert np.array_equal(fx.PairwiseExplainer(smooth, budget=500, n_jobs=2)(rows, others).values, found.values)


def test_targets_with_a_model_that_the_importers_refuse():
    data = np.random.default_rng(0).normal(size=(60, 3))
    labels = np.array(["c", "a", "b"])[data.argmax(axis=1)]
    model = KNeighborsClassifier().fit(data, labels)
    found = fx.PairwiseExplainer(model, data)(data[:9])
    assert found.target.tolist() == model.predict(data[:9]).tolist()
    np.testing.assert_allclose(found.base_values + found.values.sum(axis=1), model.predict_proba(data[:9]).max(axis=1))
    two = KNeighborsClassifier().fit(data, labels == "a")
    assert set(fx.PairwiseExplainer(two, data)(data[:9]).target) == {True}
    with pytest.raises(fx.FormalXAIError, match="one of the classes 'a', 'b', 'c'"):
        fx.PairwiseExplainer(model, data, target="z")(data[:1])


def test_a_float32_copy_differs_in_nothing():
    row = pd.DataFrame({"a": [0.1], "b": [0.7]})
    assert not fx.PairwiseExplainer(lambda rows: rows.sum(axis=1) * 1e9)(row, row.astype(np.float32)).values.any()


def test_references_must_fit():
    with pytest.raises(fx.FormalXAIError, match="nothing to compare with"):
        fx.PairwiseExplainer(smooth)(np.eye(3))
    with pytest.raises(fx.FormalXAIError, match="one for each of the 3"):
        fx.PairwiseExplainer(smooth)(np.eye(3), np.eye(3)[:2])


def test_features_that_no_tree_tells_apart_are_no_players(cancer):
    model, data = cancer
    found = fx.PairwiseExplainer(model)(data[:20], data[:20] * 1.03)
    assert found.exact.all()
    assert not found.values[:, model.feature_importances_ == 0].any()
    np.testing.assert_allclose(found.base_values, model.predict_proba(data[:20] * 1.03)[:, 1])
