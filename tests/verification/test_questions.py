"""Verification on real ranges, in the users' own forms, and where it must refuse."""

import copy
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, PowerTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

import formalxai as fx
from formalxai import checker
from formalxai.certificates.reviewing import check_against
from tests import zoo
from tests.verification.truth import check_certificate

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.gamma(4, size=(600, 4)), columns=list("abcd"))
SCORE = X.a - X.b + np.sin(2 * X.a) + X.c * (X.d > 3) / 2 + RNG.normal(size=len(X))
Y = (SCORE.median() < SCORE) * 1
SIGNS = {"increasing": "a", "decreasing": "b"}


def constrained(kind, count, **options):
    options |= {"monotone_constraints": (1, -1, 0, 0)} | ({"verbose": -1} if "LGBM" in kind.__name__ else {})
    return kind(n_estimators=count, **options).fit(X, Y if "Classifier" in kind.__name__ else SCORE)


@pytest.mark.parametrize("count", [20, pytest.param(500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", [XGBClassifier, XGBRegressor, LGBMClassifier, LGBMRegressor])
def test_constrained_boosters_are_proven_monotone(kind, count):
    model = constrained(kind, count)
    found = fx.verify_monotone(model, X, **SIGNS)
    assert (found.holds, found.witness, found.rows.any()) == (True, None, False)
    assert check_certificate(found, model).needs_model
    assert fx.verify_monotone(model, X, increasing="b").holds is False


def test_lightgbms_advanced_method_breaks_its_constraints_on_missing_values():
    data = X.mask(np.random.default_rng(0).random(X.shape) < 0.1)
    options = {"monotone_constraints": (1, -1, 0, 0), "monotone_constraints_method": "advanced", "verbose": -1}
    model = LGBMRegressor(n_estimators=40, **options).fit(data, SCORE)
    found = fx.verify_monotone(model, data, **SIGNS)
    assert found.holds is False
    step = found.witness.diff().iloc[1].fillna(0)
    assert (step.a - step.b) * np.diff(model.predict(found.witness))[0] < 0


def test_a_violation_that_no_row_has_is_found_and_brought_near_one():
    corner = pd.DataFrame({"a": [9, 9], "b": [1, 2], "c": [9, 9], "d": [9.0, 9]})
    model = DecisionTreeRegressor().fit(pd.concat([X, corner]), [0] * len(X) + [0, 0.25])
    data = X[(model.predict(X.assign(b=2.0)) == 0) & (model.predict(X) == 0)]
    found = fx.verify_invariant(model, data, "b", domains=dict.fromkeys("abcd", fx.Real(0, 20)))
    assert (found.holds, found.rows.any(), found.rows_complete) == (False, False, True)
    assert np.ptp(model.predict(found.witness)) == found.worst[0] == 0.25
    assert found.witness.drop(columns="b").nunique().max() == 1
    assert "with" in str(found).splitlines()[1]


@pytest.mark.parametrize("step", [StandardScaler, PowerTransformer])
def test_a_linear_models_worst_case_is_its_terms_range(step):
    model = make_pipeline(step(), LinearRegression()).fit(X, SCORE)
    size = np.ptp(model.predict(X.assign(b=1.0, c=1.0, d=1.0)))
    found = fx.verify_invariant(model, X, "a")
    assert found.worst == pytest.approx((size, size), rel=0.01)
    assert found.rows.all()
    assert set(found.regions[0].conditions) == {"a"}
    check_certificate(found, model)
    check_certificate(fx.verify_monotone(model, X, **SIGNS), model)
    assert [fx.verify_invariant(model, X, "a", tolerance=share * size).holds for share in (0.999, 1.001)] == [
        False,
        True,
    ]


def test_the_least_weight_flips_a_class_somewhere_unless_it_is_rounding():
    model = LogisticRegression().fit(X, Y)
    for weight, holds in ((1e-7, False), (1e-17, True), (0, True)):
        model.coef_[0, 3] = weight
        found = fx.verify_invariant(model, X, "d")
        assert (found.holds, found.rows.any()) == (holds, False)
        assert holds or len(set(model.predict(found.witness))) == 2


def test_a_parabola_is_monotone_up_to_its_vertex():
    model = GaussianNB().fit(X, Y)
    (m0, m1), (v0, v1) = model.theta_[:, 0], model.var_[:, 0]
    vertex = (m1 / v1 - m0 / v0) / (1 / v1 - 1 / v0)
    rises = (vertex + 0.01, vertex + 30) if v1 > v0 else (vertex - 30, vertex - 0.01)
    found = fx.verify_monotone(model, X, "a", domains={"a": fx.Real(*rises)})
    assert found.holds
    check_certificate(found, model)
    assert fx.verify_monotone(model, X, "a", domains={"a": fx.Real(rises[0] - 0.1, rises[1] + 0.1)}).holds is False


def test_a_change_through_a_link_is_bounded_in_the_predictions_own_units():
    model = TransformedTargetRegressor(LinearRegression(), func=np.log, inverse_func=np.exp).fit(X, np.exp(SCORE / 9))
    corners = pd.DataFrame(
        np.stack(np.meshgrid(*X.agg(["min", "max"]).T.to_numpy(), indexing="ij"), -1).reshape(-1, 4), columns=list(X)
    )
    size = np.abs(np.subtract(*model.predict(corners).reshape(2, -1))).max()
    lower, upper = fx.verify_invariant(model, X, "a").worst
    assert lower <= size * (1 + 1e-9) <= upper <= 1.01 * lower
    assert fx.verify_invariant(model, X, "a", tolerance=1.02 * size).holds
    assert fx.certify(fx.verify_monotone(model, X, **SIGNS)).verdict.startswith("PROVEN")


def test_a_model_is_equivalent_to_its_file_and_not_to_one_more_tree(tmp_path):
    model, longer = (XGBRegressor(n_estimators=count, max_depth=3).fit(X, SCORE) for count in (30, 31))
    model.save_model(tmp_path / "model.json")
    longer.save_model(tmp_path / "longer.json")
    assert fx.verify_equivalent(model, tmp_path / "model.json", X).holds
    found = fx.verify_equivalent(model, longer, X)
    last = json.loads((tmp_path / "longer.json").read_text())["learner"]["gradient_booster"]["model"]["trees"][-1]
    size = np.abs(np.array(last["split_conditions"])[np.array(last["left_children"]) < 0]).max()
    assert found.worst == pytest.approx((size, size), rel=0.01)
    assert len(found.witness) == 1
    files = [(tmp_path / name).read_bytes() for name in ("model.json", "longer.json")]
    assert "never differ" in checker.check(fx.certify(found).content, files[0], other=checker.Given(files[1]))


@pytest.mark.parametrize("kind", ["xgboost", "file", "lightgbm", "pipeline"])
def test_the_order_of_the_other_models_columns_makes_no_difference(kind, tmp_path):
    data = X.assign(d=pd.Categorical(np.where(X.d > 3, "high", "low")))
    encoder = make_column_transformer((OneHotEncoder(), ["d"]), remainder="passthrough")
    one, other = (
        {
            "lightgbm": LGBMRegressor(n_estimators=count, max_depth=2, verbose=-1),
            "pipeline": make_pipeline(copy.deepcopy(encoder), DecisionTreeRegressor(max_depth=count)),
        }.get(kind, XGBRegressor(n_estimators=count, max_depth=2, enable_categorical=True)).fit(
            data[list(order)], SCORE
        )
        for count, order in ((3, "abcd"), (4, "dcab"))
    )
    apart = np.abs(one.predict(data) - other.predict(data[list("dcab")]))
    if kind == "file":
        other.save_model(other := tmp_path / "other.json")
    found = fx.verify_equivalent(one, other, data, tolerance=0.1)
    assert found.rows.tolist() == (apart > 0.1).tolist()
    assert apart.max() <= found.worst[1] <= 1.01 * found.worst[0]
    check_certificate(found, one, other)


def test_rounding_alone_is_no_difference():
    model = LinearRegression().fit(X, SCORE)
    other = copy.deepcopy(model)
    other.coef_ = np.nextafter(other.coef_, 9)
    assert (model.predict(X) != other.predict(X)).any()
    check_certificate(found := fx.verify_equivalent(model, other, X), model, other)
    assert found.holds
    other.coef_ = other.coef_ * (1 + 1e-9)
    assert fx.verify_equivalent(model, other, X).holds is False


def test_a_stray_value_or_a_vast_domain_hides_no_violation():
    data = X.astype("float32")
    model = LogisticRegression().fit(data, Y)
    ends = [model.predict(data.assign(c=end)) for end in data.c.agg(["min", "max"])]
    data.loc[0, "b"] = 9_999_999
    for options in ({}, {"domains": {"b": fx.Real(-1e15, 1e15)}}):
        found = fx.verify_invariant(model, data, "c", **options)
        assert found.rows[1:].tolist() == (ends[0] != ends[1])[1:].tolist()
        assert found.rounding < 0.01
    black_box = fx.verify_invariant(lambda rows: np.where(rows.b > 1e6, 1e12, rows.c), data, "c")
    assert black_box.rows[1:].all()


def test_a_large_target_hides_no_violation():
    model = XGBRegressor(max_depth=2).fit(X, 1e6 + 10 * (X.a > 4))
    found = fx.verify_invariant(model, X, "a")
    assert found.rows.all()
    assert found.worst[0] >= 10


@pytest.mark.parametrize("order", ["vu", "wuv"])
def test_margins_are_compared_by_their_labels(order):
    labels = np.array(sorted(order))[pd.qcut(SCORE, len(order), labels=False)]
    model = LogisticRegression().fit(X, labels)
    renamed, same = copy.deepcopy(model), copy.deepcopy(model)
    renamed.classes_ = same.classes_ = np.array(list(order))
    rows = [2, 0, 1] if len(order) == 3 else [0]
    same.coef_, same.intercept_ = ((-1) ** len(rows[:2]) * own[rows] for own in (model.coef_, model.intercept_))
    assert (same.predict(X) == model.predict(X)).all()
    for other, holds in ((same, True), (renamed, False)):
        found = fx.verify_equivalent(model, other, X, output="raw")
        assert found.holds is holds
        check_certificate(found, model, other)


def test_every_column_of_a_function_counts():
    assert fx.verify_invariant(lambda rows: np.c_[rows.a, 0 * rows.b], X, "a", output="raw").rows.all()


def test_two_rules_for_a_tie_are_a_difference():
    forest = RandomForestClassifier(2, random_state=0).fit(X, Y)
    wrapped = FixedThresholdClassifier(forest, threshold=0.5).fit(X, Y)
    found = fx.verify_equivalent(forest, wrapped, X)
    assert found.holds is False
    assert found.rows.tolist() == (forest.predict(X) != wrapped.predict(X)).tolist()


def test_a_column_may_be_categories_to_one_model_and_numbers_to_the_other():
    data = X.assign(d=RNG.choice([5, 1, 3], len(X)))
    encoder = make_column_transformer((OneHotEncoder(), ["d"]))
    models = (
        DecisionTreeClassifier().fit(data, data.d > 2),
        make_pipeline(encoder, LogisticRegression()).fit(data, data.d > 2),
    )
    for order in (models, models[::-1]):
        found = fx.verify_equivalent(*order, data)
        assert found.holds
        check_certificate(found, *order)


def test_numbers_that_a_model_takes_for_categories_keep_their_order():
    data = X.assign(d=RNG.choice([5, 1, 3], len(X)))
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["d"]))
    model = make_pipeline(encoder, LinearRegression()).fit(data, data.d)
    assert [fx.verify_monotone(model, data, **{way: "d"}).holds for way in SIGNS] == [True, False]


def test_ordered_categories_rise_in_their_own_order():
    sizes = pd.CategoricalDtype(["small", "medium", "large"], ordered=True)
    data = X.assign(d=pd.Series(RNG.choice(sizes.categories, len(X))).astype(sizes))
    encoder = make_column_transformer((OrdinalEncoder(), ["d"]), remainder="passthrough")
    model = make_pipeline(encoder, DecisionTreeRegressor()).fit(data, data.d.cat.codes)
    found = fx.verify_monotone(model, data, increasing="d")
    assert "['small', 'medium', 'large']" in check_certificate(found, model).verdict
    assert fx.verify_monotone(model, data, decreasing="d").worst[0] == 2
    with pytest.raises(fx.InputError, match="'d' is a category without an order"):
        fx.verify_monotone(model, data.astype({"d": str}), increasing="d")


@pytest.mark.parametrize("final", [MLPClassifier((8,), max_iter=60, random_state=0), KNeighborsClassifier()], ids=repr)
def test_networks_and_neighbours_get_their_rows_from_the_search(final):
    model, data = make_pipeline(StandardScaler(), final).fit(X, Y), X[:40]
    found, grid = fx.verify_invariant(model, data, "c"), np.linspace(data.c.min(), data.c.max(), 150)
    swept = model.predict(data.loc[data.index.repeat(len(grid))].assign(c=np.tile(grid, len(data)))).reshape(
        len(data), -1
    )
    seen = (swept != model.predict(data)[:, None]).any(axis=1)
    assert (found.holds, found.rows_complete) == (False, True)
    assert (seen <= found.rows).all()
    assert found.rows.sum() <= seen.sum() + 2
    assert all((rule.covers(data) <= found.rows).all() for rule in found.regions)
    narrow = {name: fx.Real(own, own + 0.01) for name, own in X.iloc[SCORE.argmax()].items()}
    assert fx.verify_invariant(model, data, "c", domains=narrow).holds


def test_a_black_box_gets_its_rows_and_never_a_proof():
    model = make_pipeline(make_column_transformer((StandardScaler(), ["a", "b"])), SVC()).fit(X, Y)
    idle, found = (fx.verify_invariant(model, X[:100], name) for name in "ca")
    assert (idle.holds, idle.rows.any(), idle.rows_complete) == (None, False, False)
    assert "black box" in str(idle)
    assert (found.holds, found.regions) == (False, [])
    assert found.rows.mean() > 0.5
    assert fx.verify_equivalent(model, model, X).holds is None
    words = fx.verify_invariant(lambda rows: np.where(rows.a > 4, "yes", "no"), X, "a")
    assert words.rows.all()
    assert fx.verify_monotone(lambda rows: -rows.a, X, "a").worst == (np.ptp(X.a), np.inf)
    with pytest.raises(fx.UndecidedError):
        fx.certify(idle)


@pytest.mark.slow
def test_the_time_limit_leaves_what_is_known():
    model, data = zoo.hard_model()
    with pytest.warns(fx.FormalXAIWarning, match="time limit"):
        found = fx.verify_invariant(model, data, [0], output="probability", tolerance=0.5, time_limit=0.5)
    assert (found.holds, found.cut_short) == (None, True)
    with pytest.warns(fx.FormalXAIWarning, match="time limit"):
        assert 0 < found.worst[0] < 0.5 < found.worst[1] <= 1


def test_a_pickle_lists_no_other_rows_categories():
    data = X.assign(mail=pd.Categorical([f"person{k}@example.org" for k in range(len(X))]))
    model = make_pipeline(make_column_transformer(("passthrough", ["a", "b"])), DecisionTreeRegressor(max_depth=4))
    found = fx.verify_invariant(model.fit(data, SCORE), data, "b")
    content = pickle.dumps(found)
    assert re.findall(rb"person\d+@example.org", content) == [found.witness.mail.iloc[0].encode()]
    assert model.predict(pickle.loads(content).witness).tolist() == model.predict(found.witness).tolist()
    covered = pickle.loads(content).regions[0].covers(data.assign(mail="new@example.org"))
    assert covered.any()
    assert covered.tolist() == found.regions[0].covers(data).tolist()
    assert found.rows[covered].all()


def test_a_pickle_keeps_the_answers_and_no_other_rows():
    found = fx.verify_invariant(XGBRegressor(n_estimators=3, max_depth=2).fit(X, SCORE), X, "b")
    content = pickle.dumps(found)
    again = pickle.loads(pickle.dumps(pickle.loads(content)))
    assert (again.holds, again.worst, str(again), again.rows.tolist()) == (
        False,
        found.worst,
        str(found),
        found.rows.tolist(),
    )
    assert again.witness.equals(found.witness)
    assert sum(value.tobytes() in content or value.tobytes()[::-1] in content for value in X.d.to_numpy()) < 9
    fx.plots.verification(again)
    with pytest.raises(fx.InputError, match="pickled"):
        fx.certify(again)


def test_a_later_part_notices_a_refit():
    model = LinearRegression().fit(X, SCORE)
    found = fx.verify_invariant(model, X, "a")
    model.fit(X, -SCORE)
    with pytest.raises(fx.RefittedError):
        str(found)


TREE = DecisionTreeClassifier(max_depth=2).fit(X, Y)


@pytest.mark.parametrize(
    ("ask", "words"),
    [
        (lambda: fx.verify_invariant(TREE, X, ["e"]), "no column 'e'"),
        (lambda: fx.verify_invariant(TREE, X, []), "at least one feature"),
        (lambda: fx.verify_invariant(TREE, None, "a"), "needs data"),
        (lambda: fx.verify_invariant(TREE, X, "a", tolerance=0.1), "A class has no tolerance"),
        (lambda: fx.verify_invariant(TREE, X, "a", tolerance=-1), "tolerance"),
        (lambda: fx.verify_invariant(TREE, X, "a", output="raw"), "no margin"),
        (lambda: fx.verify_invariant(LogisticRegression().fit(X, Y), X, "a", output="probability"), "output='raw'"),
        (lambda: fx.verify_invariant(LinearRegression().fit(X, Y), X, "a", domains={"b": fx.Real(0)}), "needs bounds"),
        (lambda: fx.verify_monotone(TREE, X), "at least one feature"),
        (lambda: fx.verify_monotone(TREE, X, ["a", "b"], [0]), "'a' cannot be in both"),
        (lambda: fx.verify_monotone(LogisticRegression().fit(X, X.index % 3), X, "a", output="raw"), "cannot all rise"),
        (lambda: fx.verify_equivalent(TREE, DecisionTreeClassifier().fit(X[["a"]], Y), X), "different columns"),
        (
            lambda: fx.verify_equivalent(TREE, DecisionTreeClassifier().fit(X, Y + 1), X),
            "classes 0, 1, and the classes 1, 2",
        ),
        (lambda: fx.verify_equivalent(TREE, LinearRegression().fit(X, Y), X), "and numbers"),
    ],
)
def test_a_question_that_makes_no_sense_is_refused(ask, words):
    with pytest.raises(fx.InputError, match=words):
        ask()


@pytest.fixture(scope="module")
def certified():
    model = constrained(XGBClassifier, 8, max_depth=3)
    claims = {
        "monotone": fx.verify_monotone(model, X, **SIGNS),
        "worst": fx.verify_invariant(model, X, "c", output="raw"),
    }
    return model, {name: fx.certify(found).content for name, found in claims.items()}


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("monotone", lambda claim: claim.update(increasing=[1], decreasing=[0])),
        ("monotone", lambda claim: claim.update(increasing=[2])),
        ("monotone", lambda claim: claim.update(increasing=[0, 2])),
        ("monotone", lambda claim: claim.update(classes=[1, 0])),
        ("monotone", lambda claim: claim.update(kind="invariant", features=[0], proofs=claim["proofs"][:1])),
        ("monotone", lambda claim: claim.update(rounding=1)),
        ("worst", lambda claim: claim.update(tolerance=0.98 * claim["tolerance"])),
        ("worst", lambda claim: claim.update(features=[0, 2])),
        ("worst", lambda claim: claim["proofs"][0]["steps"].pop()),
    ],
)
def test_an_edited_certificate_is_rejected(certified, name, edit):
    model, document = certified[0], json.loads(certified[1][name])
    edit(document["claim"])
    with pytest.raises(checker.Rejected):
        check_against(json.dumps(document).encode(), fx.import_model(model))


def test_a_certificate_is_about_its_own_model_and_holds_no_row(certified):
    other = fx.import_model(XGBClassifier(n_estimators=8, max_depth=3, learning_rate=0.6).fit(X, Y))
    for content in certified[1].values():
        with pytest.raises(checker.Rejected):
            check_against(content, other)
        assert [own["instance"] for own in json.loads(content)["space"]["features"]] == X.min().tolist()
