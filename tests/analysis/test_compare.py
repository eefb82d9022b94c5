import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import shap
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier

import formalxai as fx
from formalxai.analysis.shap_side import ShapRunner
from formalxai.attribution.nushap import rows as row_scores
from formalxai.models.black_box import BlackBox
from formalxai.runtime.deadlines import CLOCK
from paper_examples import m1
from tests import zoo

DATA, CLASSES = load_iris(return_X_y=True)
TREE = DecisionTreeClassifier(random_state=0).fit(DATA, CLASSES)


def test_shap_is_the_real_one_and_nushap_gets_the_rows_that_it_queried():
    found = fx.compare(TREE, DATA[::2], DATA[[0, 70, 140]])
    for row, ours, theirs, count in zip(DATA[[0, 70, 140]], found.nushap, found.shap, found.n_samples, strict=True):
        queried, label = [], TREE.predict([row])[0]
        expected = shap.ExactExplainer(
            lambda rows, q=queried, k=label: q.append(rows.copy()) or TREE.predict_proba(rows)[:, k], DATA[::2]
        )(row[None])
        sample = np.unique(np.vstack(queried), axis=0)
        assert (count, theirs.target) == (len(sample), label)
        np.testing.assert_allclose(theirs.values, expected.values[0])
        np.testing.assert_allclose(
            ours.values, fx.nushap(fx.SampleOracle(sample, TREE.predict(sample), row, label)).values
        )
    assert found.rbo[1] == fx.rbo(found.nushap[1], found.shap.values[1])
    assert found.rbo_abs[1] == fx.rbo(found.nushap[1], np.abs(found.shap.values[1]))
    assert found.summary().loc["n_samples", "max"] == found.n_samples.max()


def test_on_m1_shap_ranks_the_irrelevant_features_first():
    found = fx.compare(m1.decision_tree(), m1.ROWS, m1.INSTANCE, output="prediction", scope="model")
    np.testing.assert_allclose(found.shap.values[0], [0, 0, -1 / 24, -5 / 24], atol=1e-12)
    assert found.nushap.values.tolist() == [[0.5, 0.5, 0, 0]]
    assert found.rbo_abs[0] == pytest.approx(0.125 * 2 / 3 + 0.0625)


@pytest.mark.parametrize("scope", ["sample", "model"])
@pytest.mark.parametrize("kind", ["exact", pytest.param("permutation", marks=pytest.mark.slow), "sampling"])
def test_each_explainer_on_text_and_missing_values(kind, scope, capfd):
    case, state = zoo.case("one-hot-forest", "multiclass", 0), np.random.get_state()[1].copy()  # noqa: NPY002
    data = case.space[::7].assign(d=lambda frame: frame.d.replace("red", "pink"))
    rows = pd.concat([case.space[7:8], case.space[-1:].assign(d="mauve")])
    first, second = (fx.compare(case.model, data, rows, shap_explainer=kind, scope=scope) for _ in range(2))
    assert np.array_equal(first.shap.values, second.shap.values)
    np.testing.assert_allclose(
        first.shap.base_values + first.shap.values.sum(axis=1), case.model.predict_proba(rows).max(axis=1), atol=1e-4
    )
    assert ((first.rbo_lowest <= first.rbo + 1e-12) & (first.rbo <= first.rbo_highest + 1e-12)).all()
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("sample", "words"), [("guided", "on a guided sample"), ("data", "on the data")])
def test_nushap_takes_the_sample_and_the_budget_that_are_asked_for(sample, words):
    options = {"scope": "sample", "sample": sample, "budget": 200}
    found = fx.compare(TREE.predict_proba, DATA.round(), DATA[[70]].round(), **options)
    expected = fx.NuShapExplainer(TREE.predict_proba, DATA.round(), **options)(DATA[[70]].round())
    assert np.array_equal(found.nushap.values, expected.values)
    assert (words in repr(found), found.nushap.options["budget"]) == (True, 200)
    with pytest.raises(fx.FormalXAIError, match="is for scope='sample'"):
        fx.compare(TREE, DATA, DATA[:1], scope="model", sample=sample)


def test_shaps_seconds_leave_out_its_compiling(monkeypatch):
    monkeypatch.setattr(CLOCK, "_state", (0.0, 0.0))  # stopped, as it is while numba compiles
    monkeypatch.setattr(CLOCK, "_stops", 1)
    assert fx.compare(TREE, DATA[::15], DATA[:1]).shap_seconds.tolist() == [0]


def test_the_exact_explainer_has_a_limit(cancer):
    with pytest.raises(fx.FormalXAIError, match="up to 16 features"):
        fx.compare(*cancer, cancer[1][:1], shap_explainer="exact")


@pytest.mark.parametrize("kind", ["permutation", "sampling"])
def test_threads_share_a_runner_and_leave_numpys_global_generator_alone(kind):
    black_box, stop, drawn = BlackBox(TREE), threading.Event(), []
    runner = ShapRunner(black_box, DATA[::15], black_box.read(DATA, "data").schema, kind, "probability")
    expected = [runner(DATA[row], 1, row) for row in range(60, 64)]

    def draw():
        while not stop.wait(1e-4):
            drawn.append(np.random.random())  # noqa: NPY002

    np.random.seed(5)  # noqa: NPY002
    with ThreadPoolExecutor(4) as pool:
        pool.submit(draw)
        try:
            found = list(pool.map(lambda row: runner(DATA[row], 1, row), range(60, 64)))
        finally:
            stop.set()
    for one, other in zip(found, expected, strict=True):
        assert np.array_equal(one.values, other.values)
        assert np.array_equal(one.queried, other.queried)
    assert drawn == np.random.RandomState(5).random(len(drawn)).tolist()

    explainer = getattr(shap, f"{kind.title()}Explainer")(lambda rows: TREE.predict_proba(rows)[:, 1], DATA[::15])
    np.random.seed(60)  # noqa: NPY002
    np.testing.assert_allclose(expected[0].values, explainer(DATA[60:61]).values[0], atol=1e-12)


@pytest.mark.slow
def test_a_dask_worker_with_several_threads():
    from distributed import LocalCluster

    options = {"shap_explainer": "permutation"}
    with LocalCluster(
        1, threads_per_worker=3, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        found = fx.compare(TREE, DATA[::5], DATA[::25], scheduler=cluster.scheduler_address, **options)
    expected = fx.compare(TREE, DATA[::5], DATA[::25], **options)
    assert np.array_equal(found.shap.values, expected.shap.values)
    assert np.array_equal(found.nushap.values, expected.nushap.values)


@pytest.mark.parametrize("scope", ["sample", "model"])
def test_an_undecided_row_costs_the_others_nothing(scope, monkeypatch):
    expected, score = fx.compare(TREE, DATA[::5], DATA[[0, 70]], scope=scope), row_scores.score

    def undecided_in_one_row(oracle, *arguments):
        if oracle.prediction == 0:
            raise fx.UndecidedError("Too close to call.")
        return score(oracle, *arguments)

    monkeypatch.setattr(row_scores, "score", undecided_in_one_row)
    with pytest.warns(fx.FormalXAIWarning, match="Row 0: Too close"):
        found = fx.compare(TREE, DATA[::5], DATA[[0, 70]], scope=scope)
    np.testing.assert_array_equal(found.rbo, [np.nan, expected.rbo[1]])
    assert found.to_frame()["note"].tolist() == ["Too close to call.", ""]
    assert "leaves out 1 row" in repr(found)
    assert all(label in repr(found) for label in ("RBO of nuSHAP with |SHAP|", "least", "greatest"))
