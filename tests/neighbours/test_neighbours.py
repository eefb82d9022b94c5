"""Nearest neighbours against their own `predict`, with all the ties that small grids bring."""

import itertools
import pickle
import struct

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import formalxai as fx
from tests import brute

GRID = np.array(list(itertools.product(range(3), repeat=4)), float)
WHOLE = dict.fromkeys(range(4), fx.Integer(0, 2))


@pytest.mark.parametrize(
    ("k", "n_classes", "algorithm"),
    [
        (1, 2, "brute"),
        (2, 2, "kd_tree"),
        (3, 3, "ball_tree"),
        (4, 4, "brute"),
        (5, 3, "kd_tree"),
        (12, 5, "brute"),
        (30, 2, "auto"),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.3], ids=["ties", "no ties"])
def test_a_grid_agrees_with_predict(k, n_classes, algorithm, noise, seed):
    rng = np.random.default_rng([seed, k])
    rows = rng.choice(GRID, 30) + noise * rng.normal(size=(30, 4))
    classes = np.argsort(np.argsort(rows @ rng.normal(size=4) + rng.normal(size=30))) * n_classes // 30
    model = KNeighborsClassifier(k, algorithm=algorithm, leaf_size=3).fit(rows, classes)
    predictions, at = model.predict(GRID), rng.integers(len(GRID))
    oracle = fx.model_oracle(model, GRID[at], domains=WHOLE)
    sufficient = brute.sufficient_sets(GRID[at] != GRID, predictions != predictions[at])
    assert {fixed for fixed in brute.subsets(4) if oracle.is_waxp(fixed)} == sufficient
    for target in range(n_classes):
        found, costs = fx.find_counterfactual(oracle, target=target), np.abs(GRID - GRID[at]).sum(axis=1)
        assert (found.cost if found else None) == min(costs[predictions == target], default=None)


@pytest.mark.parametrize(("k", "n_classes", "dtype"), [(1, 2, float), (5, 2, np.float32), (4, 3, float), (7, 4, float)])
def test_real_ranges_agree_with_a_fine_grid(k, n_classes, dtype, seed):
    rng = np.random.default_rng([seed, k])
    data = rng.normal(size=(80, 5)).astype(dtype)
    classes = np.argsort(np.argsort(data[:, :3].sum(axis=1) + rng.normal(size=80))) * n_classes // 80
    model = make_pipeline(StandardScaler(), KNeighborsClassifier(k)).fit(data, classes)
    row, axes = data[data[:, :3].sum(axis=1).argmax()], np.linspace(data.min(axis=0), data.max(axis=0), 40).T
    oracle, answers = fx.model_oracle(model, row[None], data=data), set()
    for free in itertools.combinations(range(5), 2):
        points = np.tile(row, (40**2, 1))
        points[:, free] = list(itertools.product(*axes[list(free)]))
        point = oracle.counterexample(set(range(5)) - set(free))
        points = points if point is None else np.array([point], dtype)
        assert (model.predict(points) == oracle.prediction).all() == (point is None)
        answers.add(oracle.is_waxp(set(range(5)) - set(free)) == (point is None))
    assert answers == {True}


def twins():
    """Two rows of different classes coincide, so wherever they are the nearest only the library knows the class."""
    rows = np.array([[0, 0, 0], [4, 0, 0], [4, 0, 0], [0, 4, 0], [0, 0, 9]], float)
    model = KNeighborsClassifier(1).fit(rows, [0, 0, 1, 1, 0])
    assert model.predict([[4, 0, 0]]) == 0
    return model, rows


def test_a_tie_over_real_numbers_is_never_guessed():
    model, rows = twins()
    oracle = fx.model_oracle(model, rows[0], data=rows)
    with pytest.raises(fx.UndecidedError, match="a tie decides"):
        oracle.is_waxp([1, 2])
    assert not oracle.is_waxp([2])  # a clear counterexample is found beside the ties
    assert fx.model_oracle(model, rows[0], data=rows, domains={0: fx.Integer(0, 4)}).is_waxp([1, 2])


def test_nushap_has_intervals_that_hold_however_the_ties_fall():
    model, rows = twins()
    oracle = fx.model_oracle(model, rows[0], data=rows)
    with pytest.warns(fx.FormalXAIWarning, match="a tie or the library's rounding decides"):
        scores = fx.nushap(oracle, epsilon=0.05, time_limit=None)
    assert not scores.exact
    for truth in ([0, 1, 0], [0.5, 0.5, 0]):
        assert (scores.lower <= truth).all() and (truth <= scores.upper).all()
    assert scores.lower[0] == 0 and scores.lower[1] > 0.3 and scores.upper[2] < 0.4
    with pytest.raises(fx.UndecidedError, match="a tie decides"):
        fx.nushap(oracle, method="exact")


def test_a_tie_that_falls_by_the_size_of_the_table_is_undecided():
    rng = np.random.default_rng(0)
    rows, points = rng.integers(2, size=(2, 3_000, 16)).astype(float)
    model = KNeighborsClassifier().fit(rows, rng.integers(2, size=len(rows)))
    with threadpool_limits(2, user_api="openmp"):
        unsteady = np.flatnonzero(model.predict(points)[:100] != model.predict(points[:100]))
        if not len(unsteady):
            pytest.skip("this machine has one core, or the library has come to break ties alike")
        with pytest.raises(fx.UndecidedError, match="one way for a few rows and another for many"):
            fx.model_oracle(model, points[unsteady[0]], data=rows).is_waxp(range(16))


def test_no_file_holds_a_training_row(tmp_path):
    rng = np.random.default_rng(0)
    secret = pd.DataFrame(rng.normal(size=(40, 3)), columns=list("abc"))
    model, row = KNeighborsClassifier().fit(secret, secret.a > 0), pd.DataFrame([[0.5, 0.25, 0.0]], columns=list("abc"))
    domains = dict.fromkeys("abc", fx.Real(-3, 3))
    fx.NuShapExplainer(model, domains=domains, checkpoint=tmp_path / "checkpoint")(row).save(tmp_path / "scores.json")
    oracle = fx.model_oracle(model, row, domains=domains)
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    files += [
        pickle.dumps(found) for found in (fx.find_axp(oracle), fx.find_cxp(oracle), fx.find_counterfactual(oracle))
    ]
    for number in secret.to_numpy().ravel().tolist():
        for spelled in (
            struct.pack("d", number),
            struct.pack(">d", number),
            struct.pack("d", 2 * number),
            f"{number}"[:12].encode(),
        ):
            assert not any(spelled in content for content in files)
    for export in (lambda: fx.certify(oracle, list("abc")), lambda: fx.encodings.smtlib(model, row, domains=domains)):
        with pytest.raises(fx.UnsupportedModelError, match="would hold its training rows"):
            export()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"p": 1}, "metric 'manhattan'.*Euclidean"),
        ({"metric": "cosine"}, "metric 'cosine'"),
        ({"metric_params": {"w": [1, 2]}}, "with parameters"),
        ({"weights": "distance"}, "weights='uniform'"),
    ],
)
def test_other_distances_and_weights_are_refused_by_name(options, words):
    with pytest.raises(fx.UnsupportedModelError, match=f"{words}.*scope='sample'"):
        fx.import_model(KNeighborsClassifier(1, **options).fit(GRID[:, :2], GRID[:, 0]))
