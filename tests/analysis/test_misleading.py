import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import formalxai as fx
from formalxai.analysis import irrelevance
from formalxai.attribution.nushap import rows as row_scores
from formalxai.runtime.errors import TimeLimitError
from paper_examples import m1
from tests import brute, zoo


@pytest.fixture
def sampled(monkeypatch):
    """nuSHAP from a few permutations, whose zeros prove nothing."""
    score = row_scores.score

    def by_sampling(oracle, request, run):
        return score(oracle, type(request)("sampling", request.accuracy), run)

    monkeypatch.setattr(row_scores, "score", by_sampling)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize("family", ["tree", "xgboost", "one-hot-forest"])
def test_it_equals_a_count_by_brute_force(family, exact, seed, request):
    if not exact:
        request.getfixturevalue("sampled")
    case, counted = zoo.case(family, "binary", seed), 0
    rows = np.random.default_rng(seed).choice(len(case.space), 16, replace=False)
    options = {"shap_explainer": "tree", "scope": "model", "domains": case.domains, "epsilon": 0.3}
    found = fx.compare(case.model, case.space, case.space.iloc[rows], **options)
    frame = found.misleading()
    assert (frame.index.tolist(), found.nushap.exact.all()) == (rows.tolist(), exact)
    for row, sizes, line in zip(rows, np.abs(found.shap.values), frame.itertuples(), strict=True):
        sufficient = brute.sufficient_sets(case.differs(case.space, row), case.changed(case.predictions, row))
        relevant = np.isin(range(4), [j for axp in brute.minimal(sufficient) for j in axp])
        names, largest = case.space.columns, sizes[~relevant].max(initial=0)
        assert line.irrelevant_share == pytest.approx(sizes[~relevant].sum() / sizes.sum())
        assert (set(line.irrelevant), line.undecided, line.note) == (set(names[~relevant]), [], "")
        assert set(line.outranking) == set(names[~relevant & (sizes > sizes[relevant].min())])
        assert line.outranks_relevant == (largest > sizes[relevant].min())
        assert line.irrelevant_first == (largest > sizes[relevant].max())
        counted += len(line.irrelevant)
    assert counted or seed or family != "tree"


def on_m1(model=None, **options):
    return fx.compare(model or m1.decision_tree(), m1.ROWS, m1.INSTANCE, output="prediction", **options)


def test_on_m1_all_of_shaps_weight_is_on_irrelevant_features():
    line = on_m1().misleading().iloc[0]
    assert (line.irrelevant_share, line.irrelevant_first, line.scope) == (pytest.approx(1), True, "model")
    assert line.outranking == line.irrelevant == [line.shap_first, on_m1().shap.feature_names[2]]


def test_a_black_box_is_decided_on_its_sample_and_says_so(sampled):
    tree = m1.decision_tree()
    line = on_m1(lambda rows: tree.predict(rows), epsilon=0.3).misleading().iloc[0]
    assert (len(line.irrelevant), line.scope) == (2, "sample")
    assert "not proven of the model" in line.note


def test_a_feature_that_the_sample_misses_is_not_called_irrelevant():
    data = pd.DataFrame({"a": [0, 1, 1, 1, 1], "b": [0, 0, 1, 2, 0]})
    model = DecisionTreeClassifier().fit(data, (data.a == 1) & (data.b != 1))
    found = fx.compare(model, data.iloc[[0, 3]], data[1:2], shap_explainer="exact")
    assert found.nushap.values.tolist() == [[1, 0]]
    assert found.misleading()[["irrelevant", "scope"]].values.tolist() == [[[], "model"]]


def test_an_undecided_feature_is_not_counted(sampled, monkeypatch):
    def too_slow(cache, relevant):
        raise TimeLimitError("No answer.")

    monkeypatch.setattr(irrelevance, "mark_relevant", too_slow)
    case = zoo.case("tree", "binary", 0)
    found = fx.compare(case.model, case.space, case.space[::9], shap_explainer="tree", scope="model", epsilon=0.6)
    with pytest.warns(fx.FormalXAIWarning, match="not fully decided"):
        frame = found.misleading()
    unproven = (found.nushap.values == 0) & (found.nushap.upper > 0)
    assert unproven.any()
    for zeros, line in zip(unproven, frame.itertuples(), strict=True):
        assert set(case.space.columns[zeros]) <= set(line.undecided) - set(line.irrelevant)
        assert line.cut_short == ("time limit" in line.note) == bool(line.undecided)


@pytest.mark.slow
def test_a_real_time_limit_leaves_a_row_undecided():
    model, data = zoo.hard_model()[:2]
    with pytest.warns(fx.FormalXAIWarning):
        scores = np.ones((1, data.shape[1]))
        line = (
            fx.compare(model, data, data[:1], shap_explainer=scores, scope="model", time_limit=0.01)
            .misleading()
            .iloc[0]
        )
    assert line.undecided
    assert "undecided" in line.note


def test_a_pickled_comparison_knows_only_what_its_scores_prove():
    tree = m1.decision_tree()
    found = on_m1(tree, scope="model")
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(found)).misleading(), found.misleading())
    found = pickle.loads(pickle.dumps(on_m1(lambda rows: tree.predict(rows))))
    assert (found.nushap.upper == 0).any()
    with pytest.warns(fx.FormalXAIWarning, match="not fully decided"):
        assert found.misleading()["irrelevant"].tolist() == [[]]


def test_a_pickled_comparison_holds_nobody_else():
    data = pd.DataFrame({"email": [f"p{k}@example.org" for k in range(40)], "income": np.arange(40) * 100.25 + 0.01})
    model = make_pipeline(make_column_transformer(("passthrough", ["income"])), DecisionTreeClassifier())
    model.fit(data, data.income > 900)
    for given, scope in ((model, "model"), (model, "sample"), (model.predict_proba, "sample")):
        found = fx.compare(given, data, data[:1], scope=scope, budget=500)
        found.misleading()
        held = pickle.dumps(found)
        assert not any(email.encode() in held for email in data.email[1:])
        assert not any(income.tobytes() in held for income in data.income.to_numpy()[1:-1])


@pytest.mark.parametrize(("scores", "share"), [([0.5, 0.5, 1e-17, 0], 0), ([0.5, 0, 1e-9, 0], 2e-9)])
def test_rounding_is_no_weight(scores, share):
    line = on_m1(shap_explainer=np.array([scores]), scope="model").misleading().iloc[0]
    assert line.irrelevant_share == pytest.approx(share, rel=1e-6, abs=0)


def test_the_tables_of_a_comparison_join_row_by_row():
    data = pd.DataFrame(m1.ROWS)
    found = fx.compare(m1.decision_tree(), data, data.iloc[[2, 0, 1]], shap_explainer=np.eye(4)[:3], scope="model")
    joined = found.to_frame().join(found.misleading()["shap_first"])
    assert joined[["row_label", "shap_first"]].values.tolist() == [[2, "x0"], [0, "x1"], [1, "x2"]]


def test_a_refitted_model_is_noticed():
    found = on_m1(tree := m1.decision_tree())
    tree.fit(m1.ROWS, np.arange(len(m1.ROWS)) % 2)
    with pytest.raises(fx.FormalXAIError, match="refitted"):
        found.misleading()
