"""ONNX graphs against onnxruntime: as PyTorch and skl2onnx write them, and with every option of their nodes."""

import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import formalxai as fx
from formalxai.cli.main import main
from formalxai.importers.importing import as_black_box
from tests import brute
from tests.importers.bare_networks import DOMAINS, SPACE, assert_agrees, assert_within_slack

SHAPES = {"W": (3, 8), "b": (8,), "V": (8, 3), "U": (1, 8), "c": (1,), "S": (8, 8), "mean": (8,), "row": (1, 3)}
HIDDEN = "g = Gemm(x, W, b) h = Relu(g)"
LABELLED = "f = ArgMax<axis=1>(p) l = ai.onnx.ml.ArrayFeatureExtractor(labels, f) y = Reshape(l, flat)"


def graph(nodes, takes="float[N,3]", gives="float"):
    import onnx
    import onnx.parser

    opsets = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 1]>'
    model, rng = (
        onnx.parser.parse_model(f"{opsets} net ({takes} x) => ({gives}[] y) {{ {nodes} }}"),
        np.random.default_rng(0),
    )
    dtype = np.float64 if takes.startswith("double") else np.float32
    held = {name: rng.normal(size=shape).astype(dtype) for name, shape in SHAPES.items()}
    held |= {"variance": rng.uniform(0.1, 2, 8).astype(dtype), "one": np.ones((), dtype), "yes": np.array(True)}
    held |= {"flat": np.array([-1]), "first": np.array([0]), "labels": np.array([7, 5, 9]), "pair": np.array([7, 5])}
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(held[name], name) for name in held if name in used)
    return model


def outputs(model, rows):
    import onnxruntime

    session = onnxruntime.InferenceSession(model if isinstance(model, str) else model.SerializeToString())
    (taken,) = session.get_inputs()
    rows = rows.astype(np.float64 if "double" in taken.type else np.float32)
    if not isinstance(taken.shape[0], int):
        return session.run(None, {taken.name: rows.reshape(-1, *taken.shape[1:])})[0]
    return np.array([np.atleast_2d(session.run(None, {taken.name: np.resize(row, taken.shape)})[0])[0] for row in rows])


@pytest.mark.parametrize(
    ("nodes", "takes"),
    [
        (f"{HIDDEN} y = Gemm<alpha=0.3, beta=-7.0, transB=1>(h, U, c)", "float[N,3]"),
        (f"{HIDDEN} d = Dropout(h) T = Transpose(U) m = MatMul(d, T) y = Add(c, m)", "float[1,3]"),
        (f"{HIDDEN} y = Gemm(h, V)", "float[4,3]"),
        ("m = MatMul(x, W) h = Relu(m) y = MatMul(h, V)", "float[3]"),
        (
            "m = MatMul(x, W) n = BatchNormalization(m, b, mean, mean, variance) h = Relu(n) y = Gemm(h, V)",
            "float[N,3]",
        ),
        ("f = Flatten(x) s = Sub(row, f) d = Div(s, row) m = Mul(d, c) y = MatMul(m, W)", "float[N,1,3]"),
        (
            f"{HIDDEN} s = Shape(h) n = Gather(s, first) t = Concat<axis=0>(n, flat) r = Reshape(h, t) y = Gemm(r, V)",
            "float[N,3]",
        ),
        (f"{HIDDEN} m = Gemm(h, V) y = Cast<to=1>(m)", "double[N,3]"),
    ],
)
def test_the_margins_are_onnxruntimes_own_to_within_the_slack(nodes, takes):
    model = graph(nodes, takes)
    assert assert_within_slack(model, lambda rows: outputs(model, rows)).slack_at(SPACE).max() < 1e-2


@pytest.mark.parametrize(
    ("ending", "decide"),
    [
        ("y = Gemm(h, V)", lambda scores: scores.argmax(axis=1)),
        ("m = Gemm(h, V) y = LogSoftmax(m)", lambda scores: scores.argmax(axis=1)),
        ("m = Gemm<transB=1>(h, U, c) p = Sigmoid(m) y = Reshape(p, flat)", lambda chances: chances > 0.5),
        (f"m = Gemm(h, V) p = Softmax(m) {LABELLED}", None),
    ],
)
def test_sufficiency_agrees_with_enumeration(ending, decide):
    model = graph(f"{HIDDEN} {ending}", gives="float" if decide else "int64")
    assert_agrees(model, (decide or np.asarray)(outputs(model, SPACE)))


def test_two_labels_are_read_as_skl2onnx_writes_them():
    both = "m = Gemm<transB=1>(h, U, c) q = Sigmoid(m) r = Sub(one, q) p = Concat<axis=1>(r, q)"
    model = graph(f"{HIDDEN} {both} {LABELLED.replace('labels', 'pair')}", gives="int64")
    assert np.array_equal(as_black_box(model).source.predict(SPACE), outputs(model, SPACE))
    assert fx.import_model(model).labels.tolist() == [7, 5]


@pytest.mark.parametrize(
    ("ending", "named"),
    [
        ("t = Tanh(h) y = Gemm(t, V)", "Tanh"),
        ("m = MatMul(h, S) y = Add(m, h)", "skip connection"),
        ("y = Mul(h, h)", "no chain"),
        ("y = Div(one, h)", "divides by"),
        ("y = Softmax<axis=0>(h)", "Softmax that is not over several classes"),
        ("y = Sigmoid(h)", "Sigmoid to 8 values"),
        ("r = Constant<value=float {0.5}>() y = Dropout(h, r, yes)", "Dropout in training mode"),
        ("n = Cast<to=10>(h) y = Cast<to=1>(n)", "float16"),
        ("s = Shape<end=1>(h) n = Cast<to=1>(s) y = Div(h, n)", "size of the batch"),
        ("n = RandomUniformLike(b) y = Add(h, n)", "RandomUniformLike"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(ending, named):
    with pytest.raises(fx.UnsupportedModelError, match=f"{named}.*scope='sample'"):
        fx.import_model(graph(f"{HIDDEN} {ending}"))


def test_any_other_graph_is_a_black_box():
    model = graph("g = Gemm(x, W, b) h = Tanh(g) m = Gemm<transB=1>(h, U) y = Sigmoid(m)", "float[1,3]")
    frame = pd.DataFrame(SPACE[[5, 62]], columns=["a", "b", "c"])
    expected = brute.pairwise(lambda rows: outputs(model, rows.to_numpy())[:, 0], frame[:1], frame[1:])
    assert fx.PairwiseExplainer(model, frame[1:])(frame[:1]).values[0] == pytest.approx(expected, abs=1e-6)


def test_a_missing_value_is_refused_though_a_relu_may_hide_it():
    with pytest.raises(fx.InputError, match="missing value"):
        fx.model_oracle(graph(f"{HIDDEN} y = Gemm(h, V)"), [0, np.nan, 0], data=SPACE)


def test_a_copy_is_the_same_model_and_an_edit_is_noticed():
    imported = fx.import_model(model := graph(f"{HIDDEN} y = Gemm(h, V)"))
    copied = pickle.loads(pickle.dumps(imported))
    assert np.array_equal(copied.black_box.source.predict(SPACE), outputs(model, SPACE).argmax(axis=1))
    assert copied.fingerprint == imported.fingerprint != fx.import_model(graph("y = Gemm(x, W)")).fingerprint
    model.graph.node[1].op_type = "Tanh"
    with pytest.raises(fx.RefittedError):
        fx.model_oracle(imported, SPACE[0], domains=DOMAINS)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """A folder with rows.csv, and models/net.onnx with its weights beside it."""
    import onnx

    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    pd.DataFrame(SPACE, columns=["a", "b", "c"]).to_csv("rows.csv", index=False)
    model = graph(f"{HIDDEN} y = Gemm(h, V)")
    onnx.save(model, "models/net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    return tmp_path / "models" / "net.onnx"


def test_a_file_is_taken_by_the_command_line_under_any_name(saved):
    frame = pd.read_csv("rows.csv")
    expected = fx.find_axp(fx.model_oracle(str(saved), frame.iloc[[9]], data=frame))
    saved.rename("models/net")
    result = CliRunner().invoke(
        main, "axp rows.csv --model models/net --data rows.csv --rows 9", catch_exceptions=False
    )
    assert str(expected) in result.stdout


def test_a_damaged_file_gets_a_clear_error(saved):
    content, weights = saved.read_bytes(), saved.with_name("net.data")
    for length in (0, 1, 2, 30, len(content) - 30):
        saved.write_bytes(content[:length])
        with pytest.raises(fx.InputError, match=r"net\.onnx is damaged"):
            fx.import_model(saved)
    saved.write_bytes(content)
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(fx.InputError, match="damaged"):
        fx.import_model(saved)
    weights.unlink()
    with pytest.raises(fx.InputError, match=r"'net\.data' beside it, which is missing"):
        fx.import_model(saved)


def test_a_file_of_pytorchs_own_names_the_way_out(tmp_path):
    with zipfile.ZipFile(tmp_path / "net.pt", "w") as archive:
        archive.writestr("net/data.pkl", b"")
    with pytest.raises(fx.InputError, match=r"saved by PyTorch.*ONNX"):
        fx.import_model(tmp_path / "net.pt")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("axes", [None, {"x": [0]}])
def test_what_pytorch_exports_is_imported(axes, tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, path = torch.nn, str(tmp_path / "net.onnx")
    layers = [nn.Flatten(), nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3, bias=False)]
    older = {"dynamo": False} if torch.__version__ >= "2.5" else {}  # the newer exporter needs another package
    torch.onnx.export(
        nn.Sequential(*layers).eval(), torch.ones(1, 3), path, input_names=["x"], dynamic_axes=axes, **older
    )
    assert_agrees(path, outputs(path, SPACE).argmax(axis=1))


@pytest.mark.slow
def test_other_processes_get_the_same_scores(saved):
    rows = np.random.default_rng(0).normal(size=(6_000, 3))  # more than one batch
    alone = fx.PairwiseExplainer(saved, SPACE)(rows)
    shared = fx.PairwiseExplainer(saved, SPACE, n_jobs=2, checkpoint="kept")(rows)
    assert shared.values == pytest.approx(alone.values, abs=1e-6)


@pytest.mark.slow
def test_users_of_other_families_import_none_of_this():
    code = """
import sys, formalxai as fx, formalxai.cli.inputs
from sklearn.linear_model import LinearRegression
fx.import_model(LinearRegression().fit([[0], [1]], [0, 1]))
print({"torch", "onnx", "onnxruntime", "interpret", "formalxai.networks", "formalxai.splitting"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
