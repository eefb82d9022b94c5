"""The options that narrow a space, as people bring them: their meaning at the edges, their words and their errors."""

import pickle
import re
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import formalxai as fx
from formalxai.oracles.pivots import pivot_by_queries
from formalxai.runtime.deadlines import Deadline
from formalxai.runtime.errors import InputError
from tests import zoo

JOBS = ["job_chef", "job_clerk", "job_pilot"]
GROUPS = {"job": JOBS}
YOUNG_PILOT = {"age": fx.Real(high=20), "job": fx.Categorical(["job_pilot"])}
BOOSTED = GradientBoostingClassifier(n_estimators=5, max_depth=2, learning_rate=1, random_state=0)


@pytest.fixture(scope="module")
def people():
    rows = pd.DataFrame(list(product(range(16, 60, 4), ["chef", "clerk", "pilot"], [0.5, 2.0])))
    return pd.get_dummies(rows.set_axis(["age", "job", "debt"], axis=1))


@pytest.fixture(scope="module")
def model(people):
    return fx.import_model(BOOSTED.fit(people, people.job_pilot | (people.age > 42)))


def test_explanations_name_their_space(model, people):
    options = {"data": people, "radius": 0.5, "groups": GROUPS, "impossible": [YOUNG_PILOT]}
    oracle = fx.model_oracle(model, people[12:13], **options)
    words = (
        "within the data's ranges, with numbers at most 0.5 standard deviations from the instance's, "
        "with one column on in job, leaving out 1 impossible combination"
    )
    assert str(fx.find_axp(oracle)) == f"IF job = 'job_chef' THEN prediction = False ({words})"
    for found in (fx.find_cxp(oracle), fx.find_rule(oracle), fx.find_counterfactual(oracle)):
        assert words in str(found)
    assert fx.find_counterfactual(oracle).changes == {"job": ("job_chef", "job_pilot")}
    assert fx.find_rule(oracle).conditions == {"job": fx.Categorical(JOBS[:2])}


def test_a_radius_counts_standard_deviations_and_leaves_categories_whole():
    data = pd.DataFrame({"x": [0.0, 4.0, 0.0, 4.0], "flag": [False, False, True, True]})
    line, similarity = LinearRegression().fit(data, data.x + 10 * data.flag), fx.Similarity(prediction=1.5)
    for radius, is_safe in [(0, True), (0.7, True), (0.8, False)]:
        oracle = fx.model_oracle(line, data[:1], data=data, radius=radius, similarity=similarity)
        assert (oracle.is_waxp(["flag"]), oracle.is_waxp(["x"])) == (is_safe, False)
    assert oracle.counterexample(["flag"]).x == 1.6


def test_a_group_has_none_on_only_if_the_data_or_the_instance_has(people):
    tree = DecisionTreeClassifier().fit(people[JOBS[1:]], people.job_chef)
    groups, rows = {"job": JOBS[1:]}, people[JOBS[1:]]
    with_none = fx.model_oracle(tree, rows[2:3], data=rows, groups=groups)
    assert with_none.counterexample([]).tolist() == [0, 0]
    assert fx.model_oracle(tree, rows[2:3], data=rows[~people.job_chef], groups=groups).is_waxp([])
    assert "job = '<none>'" in str(fx.find_axp(fx.model_oracle(tree, rows[:1], groups=groups)))


def test_a_group_is_missing_where_all_its_columns_are():
    rows = np.array([[1, 0], [0, 1], [np.nan, np.nan]] * 3)
    tree = DecisionTreeClassifier().fit(rows, [0, 0, 1] * 3)
    assert np.isnan(fx.model_oracle(tree, rows[0], data=rows, groups={"g": [0, 1]}).counterexample([])).all()


@pytest.mark.parametrize("as_table", [lambda rows: rows.to_numpy(np.float32), lambda rows: pl.from_pandas(rows)])
def test_groups_in_other_containers(people, as_table):
    table, wanted = as_table(people), people.job_pilot
    line = LogisticRegression(C=100).fit(table, wanted)
    oracle = fx.model_oracle(line, table[:1], data=table, groups={"job": [2, 3, 4]})
    assert fx.find_axp(oracle).names == ("job",)
    assert oracle.counterexample([0, 1]).tolist() == [16, 0.5, 0, 0, 1]
    assert fx.find_rule(oracle).covers(table).tolist() == (~wanted).tolist()


@pytest.mark.parametrize("backend", ["search", "sat", "smt"])
def test_a_truth_table_follows_groups_and_impossible_boxes(backend):
    rows = pd.DataFrame(list(product([1, 0], repeat=3)), columns=["p", "q", "r"])
    table, instance = fx.TruthTable(rows, np.where((rows.p == 1) & (rows.q + rows.r > 0), "y", "n")), [0, 1, 0]
    assert not fx.model_oracle(table, instance, backend=backend).is_waxp(["r"])
    assert fx.model_oracle(table, instance, backend=backend, groups={"pq": ["p", "q"]}).is_waxp(["r"])
    never = [{"p": fx.Integer(1, 1), "r": fx.Categorical([0])}]
    assert fx.model_oracle(table, instance, backend=backend, impossible=never).is_waxp(["r"])


@pytest.mark.parametrize("backend", ["search", "smt"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_box_holds_its_bounds_and_not_the_next_float(dtype, backend):
    """Beyond x = 0.5 the prediction changes, and the model ignores y, which matters only through the box."""
    data = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], dtype) * dtype(0.9)
    for fitted in (DecisionTreeClassifier(), LogisticRegression()):
        options = {"model": fitted.fit(data, [0, 1, 0, 1]), "instance": data[0], "data": data, "backend": backend}
        closed = fx.model_oracle(**options, impossible=[{0: fx.Real(0.3, 0.9), 1: fx.Real(0, 0.1)}])
        assert closed.is_waxp([1])
        assert closed.counterexample([])[1] > dtype(0.1)
        assert set(fx.relevant_features(closed)) == {0, 1}
        last = np.nextafter(data[1, 0], dtype(0))
        ajar = fx.model_oracle(**options, impossible=[{0: fx.Real(0.3, float(last))}])
        assert ajar.counterexample([1]).tolist() == data[1].tolist()


@pytest.mark.parametrize("backend", ["search", "sat", "smt"])
def test_no_point_hides_between_a_box_and_a_threshold(backend):
    """The reals just below 0.3 round to it in float32, so the model sends them right, but a float32 table has none."""
    data = np.array([[0], [0.3]] * 5, np.float32)
    stump = XGBClassifier(n_estimators=1, min_child_weight=0, n_jobs=1).fit(data, [0, 1] * 5)
    oracle = fx.model_oracle(stump, data[0], data=data, impossible=[{0: fx.Real(0.3)}], backend=backend)
    assert oracle.is_waxp([])


def test_conditions_in_whole_numbers_make_a_column_of_them_whole():
    data = pd.DataFrame({"married": [0, 1, 0, 1], "age": [10.5, 10.5, 40.5, 40.5]})
    tree = DecisionTreeClassifier().fit(data, data.married)
    no_child = {"age": fx.Real(high=17)}
    for married in (fx.Categorical([1]), fx.Integer(1, 1)):
        oracle = fx.model_oracle(tree, data[:1], data=data, impossible=[no_child | {"married": married}])
        assert oracle.is_waxp(["age"])
        assert "with married in whole numbers" in str(fx.find_axp(oracle))
    as_declared = {"domains": {"married": fx.Real(0, 1)}, "impossible": [no_child | {"married": fx.Categorical([1])}]}
    assert 0.5 < fx.model_oracle(tree, data[:1], data=data, **as_declared).counterexample(["age"]).married < 1


def test_a_box_tells_apart_categories_that_the_model_has_never_seen():
    case = zoo.case("one-hot-forest", "binary", 0)
    rows = pd.concat([case.space.assign(d=colour) for colour in ("pink", "teal")], ignore_index=True)
    predictions = case.model.predict(rows)
    other = rows[predictions != predictions[0]]
    assert len(other)
    for barred, left in [("pink", "teal"), ("teal", "pink")]:
        instance = rows[:1].assign(d=left)
        oracle = fx.model_oracle(case.imported, instance, data=rows, impossible=[{"d": fx.Categorical([barred])}])
        assert oracle.counterexample([]).d == left


def test_likely_rules_are_measured_on_possible_points():
    data = np.random.default_rng(0).random((2000, 2))
    tree = DecisionTreeClassifier().fit(data, (data > 0.5).all(axis=1))
    oracle = fx.model_oracle(tree, [0.1, 0.1], data=data, impossible=[{0: fx.Real(0.45), 1: fx.Real(0.45)}])
    for over in ("data", "uniform"):
        rule = fx.find_rule(oracle, precision=0.95, over=over)
        assert not rule.conditions
        assert rule.covers([[0.9, 0.2], [0.9, 0.9]]).tolist() == [True, False]


def test_an_explainer_serves_rows_of_any_prediction(people):
    """A single tree's tables depend on the prediction, so rows may share them only where that is the same."""
    tree = DecisionTreeClassifier().fit(people, people.job_pilot | (people.age > 42))
    options, rows = {"groups": GROUPS, "impossible": [YOUNG_PILOT]}, people.iloc[[0, 16, 12, 50]]
    explainer = fx.NuShapExplainer(tree, people, **options)
    alone = [fx.nushap(fx.model_oracle(tree, rows[k : k + 1], data=people, **options)) for k in range(4)]
    expected = np.array([scores.values for scores in alone])
    assert explainer(rows).values.tolist() == expected.tolist()
    assert pickle.loads(pickle.dumps(explainer))(rows).values.tolist() == expected.tolist()
    assert explainer.importance(rows).values == pytest.approx(expected.mean(axis=0))
    assert explainer.oracle(rows[:1]).grid.model is explainer.oracle(rows[2:3]).grid.model


def test_results_record_the_space_and_checkpoints_are_keyed_by_it(model, people, tmp_path):
    spaces = [{}, {"radius": 0.5}, {"radius": 9}, {"impossible": [{"age": fx.Real(40)}]}, {"groups": GROUPS}]
    for options in spaces:
        kept = fx.NuShapExplainer(model, people, checkpoint=tmp_path / "kept", **options)(people[:1])
        direct = fx.nushap(fx.model_oracle(model, people[:1], data=people, **options))
        assert kept.values[0].tolist() == direct.values.tolist()
        assert all(kept.options[name] == direct.options[name] is not None for name in options)
    assert len(list((tmp_path / "kept").iterdir())) == len(spaces)
    kept.save(tmp_path / "scores.json")
    loaded = fx.Attribution.load(tmp_path / "scores.json")
    assert (loaded.domains["job"], loaded.data.tolist()) == (fx.Categorical(JOBS), [[16, 0.5, "job_chef"]])
    resumed = fx.NuShapExplainer(model, people, checkpoint=tmp_path / "kept", groups=GROUPS)(people[:1])
    assert (resumed.seconds, resumed.data.tolist()) == (kept.seconds, kept.data.tolist())


def test_compare_sums_scores_over_each_group(model, people):
    options = {"scope": "model", "groups": GROUPS, "radius": 0.5, "impossible": [YOUNG_PILOT]}
    for scores in ([[1, 2, 3, 4, 5]], [[1, 2, 12]]):
        found = fx.compare(model, people, people[12:13], shap_explainer=np.array(scores), **options)
        assert found.shap.feature_names == found.nushap.feature_names == ["age", "debt", "job"]
        assert (found.shap.values.tolist(), found.nushap.values.tolist()) == ([[1, 2, 12]], [[0, 0, 1]])
        assert found.misleading()["irrelevant_share"].tolist() == [3 / 15]


@pytest.mark.parametrize("option", [{"radius": 0}, {"groups": GROUPS}, {"impossible": [YOUNG_PILOT]}])
def test_a_sample_refuses_them_by_name(model, people, option):
    message = f"{next(iter(option))} is for scope='model'"
    with pytest.raises(InputError, match=message):
        fx.NuShapExplainer(model, people, scope="sample", **option)
    with pytest.raises(InputError, match=message):
        fx.compare(model, people, people[:1], **option)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": -1}, "radius must be a finite number, 0 or more, not -1"),
        ({"radius": 1, "data": None}, "radius counts standard deviations of the data. Pass data"),
        ({"groups": JOBS}, "groups must map names to columns"),
        ({"groups": {"job": "job_chef"}}, "must be a list of one or more columns"),
        ({"groups": {"job": ["job_cook"]}}, "no column 'job_cook'"),
        ({"groups": {"job": JOBS, "fly": JOBS[2:]}}, "'job_pilot' is in both 'job' and 'fly'"),
        ({"groups": {"age": JOBS}}, "has the name of a column outside it"),
        ({"groups": {"job": ["debt", *JOBS]}}, "data has debt = 0.5 in row 0"),
        ({"groups": GROUPS, "domains": {"job": fx.Categorical(["chef"])}}, "The group 'job' has no value 'chef'"),
        ({"groups": GROUPS, "impossible": [{"job_chef": fx.Real(1)}]}, "'job_chef' is part of the group 'job'"),
        ({"groups": GROUPS, "impossible": [{"job": fx.Categorical(["chef"])}]}, "its values are 'job_chef'"),
        ({"groups": GROUPS, "impossible": [{"job": fx.Real(0, 1)}]}, "must list values"),
        ({"impossible": YOUNG_PILOT}, "must be a list of mappings"),
        ({"impossible": [{}]}, "rules out every point"),
        ({"impossible": [{"age": 3}]}, "must be fx.Real, fx.Integer or fx.Categorical, not 3"),
        ({"impossible": [{"age": fx.Real(50), 0: fx.Real(high=9)}]}, "two conditions on 'age'"),
        ({"impossible": [{"age": fx.Integer(30.2, 30.8)}]}, "contradicts itself"),
        ({"impossible": [{"age": fx.Categorical(["old"])}]}, "'age' is numeric"),
        ({"impossible": [{"debt": fx.Integer(1, 2)}]}, "which can take fractions too"),
        ({"impossible": [{"age": fx.Real(high=17)}]}, "The instance has age = 16, which impossible rules out"),
    ],
)
def test_bad_options_get_a_clear_error(model, people, options, message):
    with pytest.raises(InputError, match=re.escape(message)):
        fx.model_oracle(model, people[:1], **{"data": people} | options)


def test_bad_rows_are_named(model, people):
    explainer = fx.NuShapExplainer(model, people, groups=GROUPS, impossible=[YOUNG_PILOT])
    with pytest.raises(InputError, match="X has age = 16 and job = 'job_pilot' in row 4"):
        explainer(people)
    with pytest.raises(InputError, match="X has 'job_chef', 'job_clerk' on together in row 1"):
        explainer(people[1:3].assign(job_chef=True))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_compiled_linear_search_agrees_with_cutting_pieces(n_classes, seed):
    rng, never = np.random.default_rng(seed), Deadline(None)
    data = rng.normal(size=(60, 7))
    line = LogisticRegression().fit(data, (data @ rng.normal(size=(7, n_classes))).argmax(axis=1))
    corners = [fx.Real(high=-0.5), fx.Real(0.5), fx.Real(high=0.3), fx.Real(-0.3)]
    entries = [{j: corners[rng.integers(4)] for j in rng.permutation(7)[:2].tolist()} for _ in range(30)]
    entries = [entry for entry in entries if not all(c.low <= data[0, j] <= c.high for j, c in entry.items())][:12]
    oracle = fx.model_oracle(line, data[0], data=data, impossible=entries, similarity=fx.Similarity(features=0.05))
    for fixed in rng.random((40, 7)) < 0.6:
        differs = oracle.refute(fixed, never)
        assert (differs is None) == (oracle.find_point(fixed, never) is None)
        assert differs is None or (not differs[fixed].any() and oracle.find_point(~differs, never) is not None)
    if not oracle.is_waxp([]) and oracle.is_waxp(range(7)):
        orders, n_free = np.array([rng.permutation(7) for _ in range(40)]), np.full(40, 7)
        oracle.pivot_finder(never).exact_pivots(orders, n_free, never)
        assert n_free.tolist() == [pivot_by_queries(oracle.refute, order, 7, never) for order in orders]
