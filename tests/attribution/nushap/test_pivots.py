"""Every quick way to a permutation's pivot, against plain queries and against the model's own predict."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_wine
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import formalxai as fx
from formalxai.attribution.nushap.draws import Draws, shuffle
from formalxai.attribution.nushap.query_pivots import QueryPivots
from formalxai.explanations.cached_oracle import CachedOracle
from formalxai.runtime.deadlines import NEVER
from formalxai.trees import engine, pivots
from tests import brute, zoo

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


def first_change(is_sufficient, order):
    return next(size for size in range(1, len(order) + 1) if not is_sufficient(tuple(sorted(order[size:]))))


@zoo.by_family_and_task(product([name for name in zoo.FAMILIES if not name.endswith("tree")], zoo.TASKS), turn=1)
@pytest.mark.parametrize("most_words", [pivots._MOST_WORDS_OF_A_TREE, 0], ids=["ascent", "annealing"])
def test_pivots_on_the_zoo_are_those_of_predict(monkeypatch, most_words, family, task, seed):
    monkeypatch.setattr(pivots, "_MOST_WORDS_OF_A_TREE", most_words)
    case, rng = zoo.case(family, task, seed), np.random.default_rng(seed)
    for row, tolerances in zip(rng.choice(len(case.space), 3), (None, None, {"b": 1}), strict=True):
        tolerance = float(np.std(case.predictions) * rng.uniform(0.3, 1.5)) if task == "regression" else None
        changed = case.changed(case.predictions, row, tolerance)
        sufficient = brute.sufficient_sets(case.differs(case.space, row, tolerances), changed)
        if () in sufficient or not sufficient:
            continue
        similarity = fx.Similarity(features=tolerances, prediction=tolerance)
        oracle = fx.model_oracle(case.imported, case.space.iloc[[row]], domains=case.domains, similarity=similarity)
        batch = Draws.of(CachedOracle(oracle, NEVER), seed).batch(range(40), NEVER)
        assert batch.exact.tolist() == [first_change(sufficient.__contains__, order) for order in batch.orders]
        assert (batch.heuristic >= batch.exact).all()


def trained(name, cancer):
    if name == "boosted":
        return cancer
    data, classes = (load_digits if name == "forest" else load_wine)(return_X_y=True)
    model = RandomForestClassifier(8, random_state=0) if name == "forest" else LogisticRegression()
    data = data if name == "forest" else data / data.std(axis=0)
    return model.fit(data[:900], classes[:900]), data


@pytest.mark.parametrize("name", ["boosted", "forest", "linear"])
def test_pivots_on_trained_models_are_those_of_plain_queries(cancer, name, seed):
    model, data = trained(name, cancer)
    oracle = fx.model_oracle(model, data[seed : seed + 1], data=data)
    own = Draws.of(CachedOracle(oracle, NEVER), seed)
    batch = own.batch(range(60), NEVER)
    assert batch.exact.tolist() == [first_change(oracle.is_waxp, order) for order in batch.orders]
    restarting = own.finder.tuned(batch.orders, batch.exact, 1e9, NEVER)
    for finder in (restarting, QueryPivots(CachedOracle(oracle, NEVER))):
        assert np.array_equal(Draws(own.players, finder, seed).batch(range(60), NEVER).exact, batch.exact)


@pytest.mark.parametrize("name", ["boosted", "forest"])
@pytest.mark.parametrize("most_nodes", [engine.LARGE_NODES, 0], ids=["ascent", "annealing"])
def test_local_search_finds_real_counterexamples_and_most_pivots(monkeypatch, most_nodes, cancer, name, seed):
    monkeypatch.setattr(engine, "LARGE_NODES", most_nodes)
    model, data = trained(name, cancer)
    oracle = fx.model_oracle(model, data[seed : seed + 1], data=data)
    draws = Draws.of(CachedOracle(oracle, NEVER), seed)
    batch, n_free = draws.batch(range(100), NEVER), np.full(100, draws.players.sum())
    points = np.array([oracle.grid.point(cells) for cells in draws.finder.counterexamples(batch.orders, n_free, NEVER)])
    assert np.mean(n_free == batch.exact) > 0.6
    assert (model.predict(points) != oracle.prediction).all()
    assert not ((points != oracle.near.instance) & (np.argsort(batch.orders, axis=1) >= n_free[:, None])).any()


def test_more_sweeps_find_more_pivots_and_a_draw_depends_on_itself_alone(monkeypatch, cancer):
    monkeypatch.setattr(pivots, "_MOST_WORDS_OF_A_TREE", 0)
    model, data = trained("forest", cancer)
    draws = Draws.of(CachedOracle(fx.model_oracle(model, data[:1], data=data), NEVER), 0)
    batch, misses = draws.batch(range(100), NEVER), []
    for n_sweeps in (1, 48):
        finder = replace(draws.finder, climbs=[climb._replace(n_sweeps=n_sweeps) for climb in draws.finder.climbs])
        bounds = replace(draws, finder=finder).bounded(range(100), NEVER).heuristic
        assert np.array_equal(bounds[90:], replace(draws, finder=finder).bounded(range(90, 100), NEVER).heuristic)
        misses.append(np.mean(bounds > batch.exact))
    assert misses[1] < min(0.1, misses[0] / 2)


def test_orders_are_uniform_and_depend_on_their_number_alone():
    orders, later = np.empty((30_000, 5), np.int64), np.empty((10, 5), np.int64)
    shuffle(np.array([4, 2, 0, 1, 3]), 3, np.uint64(7), 0, orders)
    shuffle(np.array([4, 2, 0, 1, 3]), 3, np.uint64(7), 500, later)
    assert np.array_equal(orders[500:510], later)
    assert (orders[:, 3:] == [1, 3]).all()
    np.testing.assert_allclose(np.unique(orders, axis=0, return_counts=True)[1], [5_000] * 6, atol=250)
