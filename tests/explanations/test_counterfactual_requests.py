"""What a request may say, and how its answer reads."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

import formalxai as fx
from formalxai.runtime.deadlines import NEVER, WorkLimit
from tests import zoo

DATA = pd.DataFrame({"age": [20, 30, 50, 60, 20, 60], "rate": [0.1, 0.1, 0.1, 0.1, 0.6, 0.6]})
MODEL = DecisionTreeClassifier(random_state=0).fit(DATA, ["no", "no", "yes", "yes", "maybe", "maybe"])


def oracle(**options):
    return fx.model_oracle(MODEL, DATA[:1], data=DATA, **options)


def test_it_prints_its_point_and_says_over_which_values():
    found = fx.find_counterfactual(oracle(), target="maybe", fixed=["age"], max_changes=1)
    assert found.changes == {"rate": (0.1, 0.6)}
    assert str(found) == (
        "IF rate changes from 0.1 to 0.6 THEN prediction changes from 'no' to 'maybe'\n"
        "L1 cost 2.121, proven to be the least (within the data's ranges; to 'maybe'; with 'age' fixed; with at most 1 "
        "change; with numbers kept to the data's values, or round ones where two thresholds have none between them)."
    )


def test_a_declared_domain_allows_all_its_values():
    assert repr(fx.find_counterfactual(oracle(), target="yes").changes) == "{'age': (20, 50)}"
    assert fx.find_counterfactual(oracle(domains={"age": fx.Integer(20)}), target="yes").changes == {"age": (20, 41)}
    found = fx.find_counterfactual(oracle(domains={"age": fx.Real(20)}), target="yes")
    assert 40 < found.point["age"] < 40.001 and "least 40.001 THEN" in str(found)


def test_a_weight_is_the_cost_of_a_unit():
    found = fx.find_counterfactual(oracle(), target=["yes", "maybe"], weights={"age": 0.01})
    assert (found.prediction, found.cost) == ("yes", pytest.approx(0.3))


def test_a_row_that_has_the_target_needs_no_change():
    found = fx.find_counterfactual(oracle(), target="no")
    assert (found.changes, found.cost, found.optimal) == ({}, 0, True)
    assert str(found) == "Nothing need change: the prediction is 'no' already."
    assert fx.find_counterfactual(oracle(), max_changes=0) is None


def test_a_truth_table_takes_labels_or_numbers():
    rows = [[0, 0], [0, 1], [1, 0], [1, 1]]
    of_labels, of_numbers = (fx.model_oracle(fx.TruthTable(rows, y), [0, 0]) for y in (list("aabc"), [0, 0, 1, 7]))
    assert fx.find_counterfactual(of_labels, target="c").point.tolist() == [1, 1]
    assert fx.find_counterfactual(of_numbers, target=1).point.tolist() == [1, 0]
    assert fx.find_counterfactual(of_numbers, target=fx.Real(2)).prediction == 7
    with pytest.raises(fx.FormalXAIError, match="one or more of the classes 'a'"):
        fx.find_counterfactual(of_labels, target="d")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"age": -1}}, "The weight of 'age' must be a finite number, 0 or more, not -1"),
        ({"weights": {"age": np.nan}}, "The weight of 'age'"),
        ({"weights": {"age": np.inf}}, "The weight of 'age'"),
        ({"weights": {"height": 1}}, "no column 'height'"),
        ({"weights": [1, 2]}, "weights must map features to numbers"),
        ({"fixed": ["height"]}, "no column 'height'"),
        ({"cost": "linf"}, "cost must be one of 'l1', 'l2', 'l0'"),
        ({"max_changes": -1}, "max_changes must be a whole number"),
        ({"max_changes": 1.5}, "max_changes must be a whole number"),
        ({"target": "never"}, "one or more of the classes 'maybe', 'no', 'yes', not 'never'"),
        ({"target": []}, "one or more of the classes"),
        ({"time_limit": 0}, "time_limit must be a positive number"),
    ],
)
def test_a_bad_request_is_named(options, message):
    with pytest.raises(fx.FormalXAIError, match=message):
        fx.find_counterfactual(oracle(), **options)


@pytest.mark.parametrize("target", [(5, 1), "high", (1, 2, 3), np.nan])
def test_a_regressors_target_is_a_range(target):
    model = DecisionTreeRegressor().fit(DATA, range(6))
    with pytest.raises(fx.FormalXAIError, match="must be a range from low to high"):
        fx.find_counterfactual(fx.model_oracle(model, DATA[:1], similarity=fx.Similarity(prediction=1)), target=target)


def test_only_an_oracle_on_a_model_is_taken():
    with pytest.raises(fx.FormalXAIError, match="only a sample"):
        fx.find_counterfactual(zoo.game_oracle([[1, 0]]))
    with pytest.raises(fx.FormalXAIError, match="This takes an oracle"):
        fx.find_counterfactual(MODEL)


def test_a_search_that_is_cut_short_gives_its_best_point_and_a_bound(monkeypatch):
    model, data = zoo.hard_model()
    hard = fx.model_oracle(model, data[data[:, :30].sum(axis=1).argmax()], data=data)
    monkeypatch.setattr("formalxai.explanations.changes.Deadline", lambda _: WorkLimit(NEVER, 250_000))
    with pytest.warns(fx.FormalXAIWarning, match="not proven to be the nearest"):
        found = fx.find_counterfactual(hard)
    assert not found.optimal and 0 < found.lower_bound < found.cost
    assert found.prediction != hard.prediction
    assert "not proven to be the least. Nothing costs less than" in str(found)


def test_no_point_within_the_time_limit_is_no_proof():
    linear = fx.model_oracle(LogisticRegression().fit(DATA, DATA.age > 40), DATA[:1], data=DATA)
    with pytest.raises(fx.UndecidedError, match="time limit"):
        fx.find_counterfactual(linear, time_limit=1e-9)


def test_a_margin_of_exactly_zero_is_put_to_the_model():
    model = XGBClassifier(n_estimators=1, base_score=0.5, min_child_weight=0)
    data = np.array([[0], [0], [1], [1], [2], [2]])
    model.fit(data, [0, 0, 0, 1, 1, 1])
    assert model.predict(data[2:3], output_margin=True) == 0
    assert fx.find_counterfactual(fx.model_oracle(model, [0], data=data)).point == [2]
    assert fx.find_counterfactual(fx.model_oracle(model, [2], data=data)).point == [1]


def test_a_linear_witness_stops_at_the_boundary():
    data = pd.DataFrame({"gain": [0, 2000, 4000, 6000, 8000, 99999]})
    model = LogisticRegression().fit(data, data.gain > 5000)
    gain = fx.find_cxp(fx.model_oracle(model, data[:1], data=data)).witness["gain"]
    assert model.predict(pd.DataFrame({"gain": [gain - 1, gain]})).tolist() == [False, True]


def test_a_witness_takes_a_fraction_where_no_whole_step_will_do():
    model = DecisionTreeClassifier().fit([[0], [0.5], [1]], [0, 1, 0])
    assert fx.find_cxp(fx.model_oracle(model, [0], data=[[0], [1]])).witness[0] == 0.3


def test_the_figure_has_a_bar_for_each_change():
    found = fx.find_counterfactuals(oracle())
    ax = fx.plots.changes(found)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["age", "rate"]
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([one.cost for one in found])
    assert "20 → 50" in [text.get_text() for text in ax.texts]
    with pytest.raises(fx.FormalXAIError, match="nothing to draw"):
        fx.plots.changes(None)
