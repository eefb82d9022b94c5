"""PyTorch modules: what is followed, what is refused, and what is left to a black box."""

import copy
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import formalxai as fx
from formalxai.importers.importing import as_black_box
from tests import brute
from tests.importers.bare_networks import DOMAINS, SPACE, assert_agrees, assert_within_slack


@pytest.fixture(autouse=True)
def library():
    global torch, nn, F
    torch = pytest.importorskip("torch")
    nn, F = torch.nn, torch.nn.functional
    torch.manual_seed(0)


def chain(*layers):
    for layer in layers:
        if isinstance(layer, nn.BatchNorm1d) and layer.track_running_stats:
            for held in (layer.running_mean, layer.running_var, *layer.parameters()):
                held.data.uniform_(0.1, 0.6)
    return nn.Sequential(*layers).eval()


def perceptron(n_outputs=2, *ending):
    last = nn.Linear(8, n_outputs, bias=False)
    last.weight.data = 4 * (last.weight.data - last.weight.data.mean(dim=1, keepdim=True))
    return chain(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), last, *ending)


def custom(forward):
    class Custom(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.same, self.last = nn.Linear(3, 6), nn.Linear(6, 6), nn.Linear(6, 1)
            self.register_buffer("mean", torch.tensor([1.0, -2.0, 0.3]))

        def forward(self, x, unused=False):
            return None if unused else forward(self, x)

    return Custom().eval()


def outputs(module, rows):
    return module(torch.tensor(rows, dtype=next(module.parameters()).dtype)).detach().numpy()


def keeping_its_hidden_layer(net, x):
    net.hidden = F.dropout(F.relu(net.first(x.view(x.size(0), -1)), inplace=True), training=net.training)
    return net.last(torch.relu(net.same(net.hidden))).squeeze()


FOLLOWED = {
    "perceptron": perceptron,
    "double": lambda: perceptron().double(),
    "one layer": lambda: nn.Linear(3, 2).eval(),
    "norm first": lambda: chain(nn.BatchNorm1d(3, affine=False), nn.Flatten(), nn.Linear(3, 4), nn.Linear(4, 2)),
    "relu at both ends": lambda: chain(nn.ReLU(), nn.Linear(3, 4), nn.ReLU(), nn.Identity(), nn.ReLU()),
    "functional": lambda: custom(keeping_its_hidden_layer),
    "scaled": lambda: custom(lambda net, x: (1 - 0.1 * net.last(net.first((x.float() - net.mean) / 3).relu()))[:, 0]),
    "subclass": lambda: chain(type("Mine", (nn.Linear,), {})(3, 4), nn.ReLU(), nn.Linear(4, 2)),
}


@pytest.mark.parametrize("name", FOLLOWED)
def test_the_margins_are_the_modules_own_to_within_the_slack(name):
    module = FOLLOWED[name]()
    imported = assert_within_slack(module, lambda rows: outputs(module, rows))
    assert imported.slack_at(SPACE).max() < (1e-11 if name == "double" else 1e-3)
    assert not any(isinstance(held, torch.fx.Proxy) for held in vars(module).values())


def test_the_slack_covers_what_cancels_in_a_batch_norm():
    module = chain(nn.BatchNorm1d(3), nn.ReLU(), nn.Linear(3, 2))
    module[0].running_mean.fill_(1e5)
    module[0].running_var.fill_(1e-6)
    assert_within_slack(module, lambda rows: outputs(module, rows), centre=1e5)


@pytest.mark.parametrize("ending", ["bare", "Softmax", "LogSoftmax", "Sigmoid", "regression"])
def test_sufficiency_agrees_with_enumeration(ending):
    if ending == "regression":
        assert_agrees(module := perceptron(1), outputs(module, SPACE)[:, 0], tolerance=0.5)
    elif ending == "Sigmoid":
        assert_agrees(module := perceptron(1, nn.Sigmoid()), outputs(module, SPACE)[:, 0] > 0.5)
    else:
        module = perceptron(3, nn.Identity() if ending == "bare" else getattr(nn, ending)(dim=1))
        assert_agrees(module, outputs(module, SPACE).argmax(axis=1))


def test_a_module_may_end_a_pipeline():
    scaler, module = StandardScaler().fit(SPACE), perceptron(3)
    assert_agrees(make_pipeline(scaler, module), outputs(module, scaler.transform(SPACE)).argmax(axis=1))


def hooked(module):
    module[0].register_forward_hook(lambda layer, inputs, output: output.clamp(max=1e30))
    return module


def with_predict(module):
    module.predict = lambda rows: outputs(module, rows).argmax(axis=1)
    return module


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: perceptron().train(), "training mode.*eval"),
        (lambda: perceptron(2, nn.Tanh()), "Tanh"),
        (lambda: perceptron(2, nn.ReLU6()), "ReLU6"),
        (lambda: perceptron(2, nn.Sigmoid()), "Sigmoid to 2 values"),
        (lambda: perceptron(1, nn.Sigmoid(), nn.Linear(1, 1)), "goes on after a Sigmoid"),
        (lambda: perceptron(2, nn.Softmax(dim=0)), "Softmax that is not over several classes"),
        (lambda: perceptron(2, nn.BatchNorm1d(2, track_running_stats=False)), "track_running_stats=True"),
        (lambda: perceptron().bfloat16(), "bfloat16.*float32"),
        (lambda: perceptron().half(), "float16.*float32"),
        (lambda: hooked(perceptron()), "Linear has a hook"),
        (lambda: with_predict(perceptron()), "predict method of its own.*Sequential"),
        pytest.param(lambda: torch.jit.script(nn.Linear(3, 2)).eval(), "TorchScript", marks=pytest.mark.slow),
        (lambda: chain(nn.utils.parametrizations.weight_norm(nn.Linear(3, 2))), "remove_parametrizations"),
        (lambda: chain(type("Mine", (nn.BatchNorm1d,), {})(3)), "cannot trace"),
        (lambda: custom(lambda net, x: net.last(net.same(h := net.first(x)) + h)), "skip connection"),
        (lambda: custom(lambda net, x: net.last([h := net.first(x), h.relu_()][0])), "no chain"),
        (lambda: custom(lambda net, x: net.last(F.dropout(net.first(x), 1e-9))), "training=self.training"),
        (lambda: custom(lambda net, x: net.first(x) / x.size(0)), "truediv with arguments"),
        (lambda: custom(lambda net, x: net.first(x.view(3, -1).T)), "attribute T"),
        (lambda: custom(lambda net, x: net.first(x.view(-1, 1).relu().view(-1, 3))), "not as rows"),
        (lambda: custom(lambda net, x: net.first(x)[:, :2]), "by an index"),
        (lambda: custom(lambda net, x: net.first(x if x.max() < 1e9 else -x)), "cannot trace"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(make, named):
    with pytest.raises(fx.UnsupportedModelError, match=f"{named}.*scope='sample'"):
        fx.import_model(make())


def test_products_in_a_narrower_type_are_refused_also_after_the_import():
    oracle = fx.model_oracle(module := perceptron(), SPACE[0], domains=DOMAINS)
    with torch.autocast("cpu"), pytest.raises(fx.UnsupportedModelError, match="autocast"):
        fx.import_model(module)
    torch.set_float32_matmul_precision("medium")
    try:
        with pytest.raises(fx.UnsupportedModelError, match="matmul precision"):
            fx.import_model(module)
        with pytest.raises(fx.RefittedError, match="precision of products"):
            oracle.is_waxp([0])
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(
    "change",
    [
        lambda module: module[0].weight.data.mul_(2),
        lambda module: module[1].running_mean.add_(1),
        lambda module: setattr(module[1], "eps", 1.0),
        lambda module: module.train(),
        lambda module: module.double(),
        lambda module: module.append(nn.Tanh().eval()),
        lambda module: module.__setitem__(2, nn.Tanh().eval()),
        lambda module: setattr(module[2], "forward", torch.tanh),
        hooked,
    ],
)
def test_a_change_after_the_handover_is_noticed(change):
    imported = fx.import_model(module := perceptron())
    module(torch.ones(2, 3)).sum().backward()
    imported.check_unchanged()
    change(module)
    with pytest.raises(fx.RefittedError):
        fx.model_oracle(imported, SPACE[0], domains=DOMAINS)


def convolutional():
    return chain(nn.Unflatten(1, (1, 3)), nn.Conv1d(1, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(4, 2), nn.Softmax(1))


@pytest.mark.parametrize("n_columns", [3, 5])
def test_any_other_module_is_a_black_box(n_columns):
    """No weight tells how many columns the second takes."""
    module = (
        convolutional() if n_columns == 3 else custom(lambda net, x: net.first(x.view(-1, 5)[:, 2:]).softmax(1)[:, :2])
    )
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2, n_columns))).add_prefix("c")
    expected = brute.pairwise(lambda rows: outputs(module, rows.to_numpy())[:, 1], frame[:1], frame[1:])
    assert fx.PairwiseExplainer(module, frame[1:])(frame[:1]).values[0] == pytest.approx(expected, abs=1e-6)


def test_a_black_box_in_training_mode_is_not_run():
    module = perceptron().train()
    before = module[1].running_mean.clone()
    with pytest.raises(fx.InputError, match="training mode"):
        fx.NuShapExplainer(module, SPACE)(SPACE[:1])
    assert torch.equal(before, module[1].running_mean)


@pytest.mark.parametrize("is_training", [False, True])
def test_a_module_that_is_written_for_frames_is_a_function(is_training):
    module = custom(lambda net, x: net.first(torch.tensor(x[["a", "b", "c"]].to_numpy("float32"))).detach().numpy())
    frame = pd.DataFrame(SPACE, columns=["a", "b", "c"])
    scores = [
        fx.NuShapExplainer(model, frame, sample="data")(frame[:2]).values
        for model in (module.train(is_training), lambda rows: module(rows))
    ]
    assert np.array_equal(*scores)


def test_a_fingerprint_follows_the_content():
    module = perceptron()
    others = [copy.deepcopy(module), pickle.loads(pickle.dumps(module)), copy.deepcopy(module).double(), perceptron()]
    same = [as_black_box(other).fingerprint == as_black_box(module).fingerprint for other in others]
    assert same == [True, True, False, False]


@pytest.mark.slow
def test_another_process_gets_the_same_fingerprint():
    """It gets the module as a worker does, with the code of its class."""
    black_box = as_black_box(custom(lambda net, x: net.last(net.first(x).relu())))
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).fingerprint)"
    other = subprocess.check_output([sys.executable, "-c", code], input=cloudpickle.dumps(black_box))
    assert other.decode().strip() == black_box.fingerprint


def test_threads_and_a_checkpoint_give_the_same_scores(tmp_path):
    alone = fx.NuShapExplainer(module := perceptron(3), SPACE)(SPACE[:4])
    shared = fx.NuShapExplainer(module, SPACE, n_jobs=2, checkpoint=tmp_path / "rows")(SPACE[:4])
    assert np.array_equal(alone.values, shared.values)
