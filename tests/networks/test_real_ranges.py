"""Networks over ranges of real numbers, against a MILP."""

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, QuantileTransformer, StandardScaler

import formalxai as fx
from experiments.benchmarks.milp_peer import can_reach
from tests import brute

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def fitted(hidden, task, seed, width=4, step=StandardScaler, dtype=float):
    rng = np.random.default_rng([seed, *hidden])
    data = (rng.gamma(2, size=(200, width)) * 10.0 ** rng.integers(-1, 3, width)).astype(dtype)
    even = data / data.std(axis=0)
    score = np.sin(even[:, 0]) * even[:, 1] + even[:, 2:] @ rng.normal(size=width - 2) / 2
    target = (
        score if task == "regression" else np.digitize(score, np.quantile(score, [0.4, 0.7][: 1 + (task != "binary")]))
    )
    kind = MLPRegressor if task == "regression" else MLPClassifier
    network = kind(hidden_layer_sizes=hidden, max_iter=40, learning_rate_init=0.03, random_state=seed)
    return make_pipeline(step(), network).fit(data, target), data, rng


def can_change(model, row, low, high, tolerance=None):
    """By the MILP. The steps rise, so they take a box to a box."""
    steps, network = model
    layers, ends = list(zip(network.coefs_, network.intercepts_, strict=True)), steps.transform([low, high])
    own = model.predict([row])[0]
    if tolerance is not None:
        gaps = [([1], own + tolerance), ([-1], tolerance - own)]
    elif len(network.classes_) == 2:
        gaps = [([1 - 2 * own], 0)]
    else:
        gaps = [(np.eye(3)[rival] - np.eye(3)[own], 0) for rival in {0, 1, 2} - {own}]
    return any(can_reach(layers, *ends.astype(float), np.array(gap, float), least) for gap, least in gaps)


def quantiles():
    return QuantileTransformer(n_quantiles=20)


@pytest.mark.parametrize(
    ("hidden", "task", "options"),
    [
        ((12,), "binary", {}),
        ((8, 6), "multiclass", {"dtype": np.float32}),
        ((6, 5, 4), "regression", {}),
        ((8,), "multiclass", {"step": PowerTransformer}),
        ((6, 4), "binary", {"step": quantiles}),
    ],
)
def test_the_sufficient_sets_are_those_of_the_milp(hidden, task, options, seed):
    model, data, rng = fitted(hidden, task, seed, **options)
    row, tolerance = rng.choice(data), 1.0 if task == "regression" else None
    oracle = fx.model_oracle(model, row[None], data=data, similarity=fx.Similarity(prediction=tolerance))
    for fixed in brute.subsets(4):
        low, high = (np.where(np.isin(range(4), fixed), row, end) for end in (data.min(axis=0), data.max(axis=0)))
        changes, point = can_change(model, row, low, high, tolerance), oracle.counterexample(fixed)
        assert oracle.is_waxp(fixed) == (point is None) == (not changes)
        assert point is None or ((low <= point) & (point <= high)).all()


@pytest.mark.parametrize("hidden", [(16,), (8, 6)])
def test_a_radius_over_many_features_is_decided_as_by_the_milp(hidden, seed):
    """With so many features free, the search switches neurons."""
    model, data, rng = fitted(hidden, "binary", seed, width=24)
    row, imported, (near, far) = rng.choice(data), fx.import_model(model), (0.0, 2.0)
    for _ in range(7):
        radius = (near + far) / 2
        low, high = (row + np.outer([-radius, radius], data.std(axis=0))).clip(data.min(axis=0), data.max(axis=0))
        holds = fx.model_oracle(imported, row, data=data, radius=radius).is_waxp([])
        assert holds != can_change(model, row, low, high)
        near, far = (radius, far) if holds else (near, radius)


@pytest.mark.parametrize("step", [StandardScaler, pytest.param(PowerTransformer, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("task", "cost"), [("binary", "l1"), ("multiclass", "l2"), ("regression", "l1")])
def test_no_point_of_a_fine_grid_is_nearer_than_the_counterfactual(task, cost, step, seed):
    model, data, rng = fitted((8, 5), task, seed, width=3, step=step)
    row, axes = rng.choice(data), np.linspace(data.min(axis=0), data.max(axis=0), 40).T
    grid = np.stack(np.meshgrid(*map(np.append, axes, row)), axis=-1).reshape(-1, 3)
    predictions, own = model.predict(grid), model.predict([row])[0]
    if task == "regression":
        target = tuple(np.quantile(predictions, [0.1, 0.15] if own > np.median(predictions) else [0.85, 0.9]))
        is_wanted = (target[0] <= predictions) & (predictions <= target[1])
    else:
        target = predictions[predictions != own][0]
        is_wanted = predictions == target
    domains = {j: fx.Real(axis[0], axis[-1]) for j, axis in enumerate(axes)}
    found = fx.find_counterfactual(fx.model_oracle(model, row, data=data, domains=domains), target=target, cost=cost)
    least = np.linalg.norm((grid[is_wanted] - row) / data.std(axis=0), int(cost[1]), axis=1).min()
    assert found.optimal
    assert found.cost * (1 - 1.001e-3) <= found.lower_bound <= min(found.cost, least)
    assert found.prediction == pytest.approx(model.predict([found.point])[0])


def test_a_boundary_at_the_end_of_a_range_is_undecided_and_never_sufficient():
    """relu(x) − relu(y) − 1 touches 0 at a corner, and the first class gets that tie."""
    network = MLPClassifier((2,), max_iter=1).fit([[0, 0], [1, 1]], [0, 1])
    network.coefs_, network.intercepts_ = [np.eye(2), np.array([[1.0], [-1.0]])], [np.zeros(2), np.array([-1.0])]
    reals, wholes = ({0: kind(0, 1), 1: kind(0, 1)} for kind in (fx.Real, fx.Integer))
    with pytest.raises(fx.UndecidedError, match="decision boundary"):
        fx.model_oracle(network, [0, 0], domains=reals).is_waxp([])
    assert fx.model_oracle(network, [0, 0], domains=wholes).is_waxp([])
    assert not fx.model_oracle(network, [0, 0], domains=reals | {0: fx.Real(0, 1.001)}).is_waxp([])


def test_what_has_no_exact_form_is_refused_by_name():
    data, classes = np.random.default_rng(0).normal(size=(30, 2)), np.arange(30) % 2
    with pytest.raises(fx.UnsupportedModelError, match=r"activation 'tanh'.*activation='relu'.*scope='sample'"):
        fx.import_model(MLPClassifier(activation="tanh", max_iter=1).fit(data, classes))
    with pytest.raises(fx.UnsupportedModelError, match="several outputs"):
        fx.import_model(MLPRegressor(max_iter=1).fit(data, data))
    with pytest.raises(fx.InputError, match="A network needs bounds for"):
        fx.model_oracle(MLPClassifier(max_iter=1).fit(data, classes), data[0])
    narrow = MLPClassifier(max_iter=1).fit(data.astype(np.float32), classes)
    with pytest.raises(fx.InputError, match="may overflow"):
        fx.model_oracle(narrow, data[0], data=data, domains={0: fx.Real(-2e38, 2e38)})
