import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

import formalxai as fx
from tests import brute, zoo

BITS = np.indices([2] * 5).reshape(5, -1).T


def both(rows):
    return rows[:, 0] & rows[:, 1]


def test_the_default_scope_follows_the_kind_of_model():
    on_model = fx.NuShapExplainer(DecisionTreeClassifier().fit(BITS, both(BITS)))(BITS[-1])
    on_sample = fx.NuShapExplainer(both, BITS)(BITS[-1])
    assert (on_model.scope, on_sample.scope) == ("model", "sample")
    assert on_model.values.tolist() == on_sample.values.tolist() == [[0.5, 0.5, 0, 0, 0]]
    assert "never reads can score" in str(on_sample)
    assert "never reads" not in str(on_model)


def test_asking_for_the_data_as_sample_is_not_passed_over_in_silence():
    with pytest.warns(fx.FormalXAIWarning, match="scope='sample'"):
        explainer = fx.NuShapExplainer(DecisionTreeClassifier().fit(BITS, both(BITS)), BITS, sample="data")
    assert explainer(BITS[-1]).scope == "model"


@pytest.mark.parametrize("sample", ["data", "guided"])
@pytest.mark.parametrize(
    ("family", "task"),
    [("one-hot-forest", "multiclass"), ("xgboost-categories", "binary"), ("histogram", "regression")],
)
@pytest.mark.filterwarnings("ignore:.*No point in the sample")
def test_the_whole_space_as_sample_gives_the_scores_on_the_model(family, task, sample):
    case, tolerance = zoo.case(family, task, 0), 0.9 if task == "regression" else None
    options = {"sample": sample, "budget": 300, "similarity": fx.Similarity(prediction=tolerance)}
    found = fx.NuShapExplainer(case.model, case.space, scope="sample", **options)(case.space[::50])
    for row, scores in zip(range(0, len(case.space), 50), found.values, strict=True):
        sufficient = brute.sufficient_sets(
            case.differs(case.space, row), case.changed(case.predictions, row, tolerance)
        )
        np.testing.assert_allclose(scores, np.array(brute.nushap(sufficient, 4), float), atol=1e-12)


def test_labels_of_any_length_survive_guided_sampling():
    found = fx.NuShapExplainer(
        lambda rows: ["a longer label" if row[0] > row[1] else "a" for row in rows], [[0, 0], [1, 1]], budget=200
    )([1, 1])
    assert (found.target.tolist(), found.values.tolist()) == (["a"], [[0, 1]])


def test_guided_sampling_keeps_its_budget_and_comes_close_to_the_model(cancer):
    (model, data), asked = cancer, []

    def predict(rows):
        asked.append(len(rows))
        return model.predict(rows)

    rows, numbers = data.to_numpy()[:3], data.to_numpy()
    truth = fx.NuShapExplainer(model, numbers, epsilon=0.004)(rows).values
    guided = fx.NuShapExplainer(predict, numbers, budget=20_000, epsilon=0.004)(rows).values
    assert sum(asked) <= len(data) + len(rows) * 20_001
    assert np.abs(guided - truth).sum(axis=1).mean() / 2 < 0.08


@pytest.mark.parametrize("scope", ["model", pytest.param("sample", marks=pytest.mark.slow)])
def test_scores_depend_on_the_seed_alone(cancer, scope):
    model, data = cancer
    options = {"scope": scope, "method": "sampling", "epsilon": 0.03, "budget": 500}
    alone = fx.NuShapExplainer(model, data, **options)(data[:4]).values
    assert np.array_equal(fx.NuShapExplainer(model, data, n_jobs=2, **options)(data[3::-1]).values[::-1], alone)
    assert not np.array_equal(fx.NuShapExplainer(model, data, random_state=1, **options)(data[:4]).values, alone)


def test_a_row_without_an_explanation_does_not_cost_the_others_theirs():
    tree = DecisionTreeClassifier().fit([[0], [10]], [0, 1])
    with pytest.warns(fx.FormalXAIWarning, match="Row 1: .*no set of features is sufficient"):
        found = fx.NuShapExplainer(tree, similarity=fx.Similarity(features=1))([[0], [4.5]])
    np.testing.assert_array_equal(found.values, [[1], [np.nan]])
    assert "not scored" in str(found)


def test_long_work_shows_progress_on_a_terminal(monkeypatch, capsys):
    import sys
    import time

    from formalxai.runtime import progress

    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    fx.NuShapExplainer(lambda rows: time.sleep(0.02) or both(rows), BITS, budget=20)(BITS[:3])
    assert "nuSHAP" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "data", "options", "rows", "message"),
    [
        (both, None, {}, BITS, "needs data"),
        (both, BITS, {}, BITS[:, :3], "3 columns where 5"),
        (both, BITS, {}, BITS[:0], "X is empty"),
        (both, BITS, {}, BITS[None], "Flatten each row"),
        (both, BITS, {"scope": "model"}, BITS, "scope='sample'"),
        (both, BITS, {"domains": {0: fx.Real()}}, BITS, "for scope='model'"),
        (both, BITS, {"n_jobs": 0}, BITS, "n_jobs"),
        (lambda rows: 1, BITS, {}, BITS, "once for each"),
        (lambda rows: rows.sum(axis=1) / 7, BITS, {}, BITS, r"Similarity\(prediction="),
        (KNeighborsRegressor(1).fit(BITS, both(BITS)), BITS, {"scope": "sample"}, BITS, r"Similarity\(prediction="),
        (
            KNeighborsClassifier().fit(pd.DataFrame(BITS, columns=list("abcde")), both(BITS)),
            pd.DataFrame({"a": [1]}),
            {"scope": "sample"},
            BITS,
            "no column 'b'",
        ),
        (42, BITS, {}, BITS, "not int"),
    ],
)
def test_bad_input_names_its_cause(model, data, options, rows, message):
    with pytest.raises(fx.FormalXAIError, match=message):
        fx.NuShapExplainer(model, data, **options)(rows)
