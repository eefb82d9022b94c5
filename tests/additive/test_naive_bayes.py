"""What scikit-learn's naive Bayes classifiers do with odd numbers, and how they round."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OrdinalEncoder, StandardScaler

import formalxai as fx
from formalxai.linear.model import LinearModel

RNG = np.random.default_rng(0)
Y = np.arange(90) % 3
COUNTS = RNG.poisson(1 + np.eye(3)[Y] * 2).astype(float)
NUMBERS = RNG.normal(np.eye(3)[Y], 0.5 + np.eye(3)[Y][::-1])


@pytest.mark.parametrize("kind", [MultinomialNB, ComplementNB, BernoulliNB, CategoricalNB])
def test_all_but_the_gaussian_are_linear_models(kind):
    assert type(fx.import_model(kind().fit(COUNTS, Y))) is LinearModel


@pytest.mark.parametrize("kind", [MultinomialNB, ComplementNB, lambda: BernoulliNB(binarize=None)])
def test_negative_counts_are_followed_as_predict_takes_them(kind):
    model, row = kind().fit(COUNTS / COUNTS.max(), Y), [6.0, 0.0, 0.0]
    point = fx.model_oracle(model, row, data=COUNTS, domains={0: fx.Real(-50, 6)}).counterexample([1, 2])
    assert point[0] < 0 and model.predict([point]) != model.predict([row])


@pytest.mark.parametrize("form", [np.float64, np.float32, np.float16, lambda x: csr_matrix(np.float32(x))])
@pytest.mark.parametrize("threshold", [0.1, np.float64(0.1)])
def test_a_number_is_binarized_at_the_very_float(threshold, form):
    model = BernoulliNB(binarize=threshold).fit([[0.0], [1.0]] * 4, [0, 1] * 4)
    kind = form([[0.0]]).dtype.type
    for high in (np.nextafter(kind(0.1), kind(0)), kind(0.1), np.nextafter(kind(0.1), kind(1))):
        oracle = fx.model_oracle(model, form([[0.0]]), domains={0: fx.Real(0, float(high))})
        assert oracle.is_waxp([]) == (model.predict(form([[high]]))[0] == 0)


def test_an_exact_tie_on_real_ranges_is_put_to_the_model():
    model = BernoulliNB().fit([[0, 0], [1, 1]] * 2, [0, 1] * 2)
    for row in ([0.0, 0.0], [1.0, 1.0]):
        oracle = fx.model_oracle(model, row, domains=dict.fromkeys(range(2), fx.Real(0, 1)))
        one_is_enough = any(model.predict([tied]) != oracle.prediction for tied in ([0, 1], [1, 0]))
        found = fx.find_counterfactual(oracle, cost="l0")
        assert found.optimal and found.cost == (1 if one_is_enough else 2)


def test_the_codes_of_categories_are_the_learned_ones():
    model = CategoricalNB().fit(COUNTS.clip(0, 2), Y)
    assert fx.model_oracle(model, [2, 0, 0]).problem.free.listed[0].tolist() == [0, 1, 2]
    for code in (-1, 3, 0.5):
        with pytest.raises(fx.InputError, match=r"does not know\. Its categories are 0, 1, 2"):
            fx.model_oracle(model, [code, 0, 0])


@pytest.mark.parametrize(("unknown", "is_taken"), [(-1, False), (2, True)])
def test_an_unknown_category_counts_where_its_code_has_a_row(unknown, is_taken):
    table = pd.DataFrame({"job": ["chef", "clerk", "clerk"] * 2})
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=unknown)
    model = make_pipeline(encoder, CategoricalNB(min_categories=3, alpha=20)).fit(table, [0, 1, 1] * 2)
    assert len(fx.model_oracle(model, table[:1]).problem.free.listed[0]) == 2 + is_taken


def constant_in_a_class():
    return np.column_stack([NUMBERS[:, 0], np.where(Y == 0, 1.0, NUMBERS[:, 1])])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "table", "named"),
    [
        (GaussianNB(priors=[0, 0.5, 0.5]), NUMBERS, "class 0 a prior of 0"),
        (MultinomialNB(class_prior=[0.5, 0, 0.5]), COUNTS, "class 1 a prior of 0"),
        (GaussianNB(var_smoothing=0), constant_in_a_class(), "variance of 0 .* 'x1' in the class 0.*var_smoothing"),
        (BernoulliNB(alpha=0), np.eye(3)[Y], "probability of 0.*alpha"),
        (CategoricalNB(alpha=0), np.eye(3)[Y], "probability of 0.*alpha"),
        (make_pipeline(OrdinalEncoder(categories=[[0, 1, 2]] * 3), CategoricalNB()), np.eye(3)[Y], "'x0' into a code"),
    ],
)
def test_what_is_not_finite_or_not_learned_is_refused_by_name(model, table, named):
    with pytest.raises(fx.UnsupportedModelError, match=named):
        fx.import_model(model.fit(table, Y))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("front", [[], [StandardScaler(), MinMaxScaler()]])
@pytest.mark.parametrize("table", [NUMBERS, NUMBERS + 3_000, constant_in_a_class()], ids=["plain", "far", "narrow"])
def test_the_slack_holds_and_stays_small_beside_the_margins(table, front, dtype):
    """Multiplied out, a parabola far from 0 would lose all its digits in float32."""
    model = make_pipeline(*front, GaussianNB()).fit(table := table.astype(dtype), Y)
    imported = fx.model_oracle(model, table[:1], data=table).problem.model
    points = np.vstack([table, np.random.default_rng(1).permuted(table, axis=0)])
    theirs = model[-1].predict_joint_log_proba(model[:-1].transform(points) if front else points)
    slack = imported.slack_at(points.astype(float))
    assert (np.abs(imported.margins(points.astype(float)) - theirs).max(axis=1) <= slack).all()
    assert (slack < (1e-3 if dtype == np.float32 else 1e-7) * (1 + np.abs(theirs).max(axis=1))).all()


def test_a_huge_term_that_never_matters_leaves_the_rest_decided():
    table = constant_in_a_class().astype(np.float32)
    model = GaussianNB().fit(table, Y)
    oracle = fx.model_oracle(model, table[1:2], data=table)
    assert oracle.problem.slack > 100
    assert "PROVEN" in fx.certify(oracle, fx.find_axp(oracle)).verdict
    assert fx.find_counterfactual(oracle).optimal


@pytest.mark.parametrize("threshold", [0.3, 0.999999])
def test_a_threshold_allows_for_the_rounding_of_logsumexp(threshold):
    """The probability is rounded as margins near −1e5 are, so a lead near the cut may go either way."""
    inner = MultinomialNB().fit([[9, 1, 9], [1, 9, 9]], [0, 1])
    model = FixedThresholdClassifier(inner, threshold=threshold)
    rate = np.diff(inner.feature_log_prob_[:, 1])[0]
    leads = np.log(threshold / (1 - threshold)) + np.linspace(-1, 1, 2_001) * 1e-10 / (1 - threshold)
    points = np.column_stack([np.zeros(len(leads)), leads / rate, np.full(len(leads), 1.5e5)])
    predictions = model.predict(points)
    assert set(predictions) == {0, 1}
    assert not fx.import_model(model).contradicts(points, predictions).any()


def test_a_threshold_within_the_rounding_of_one_is_refused():
    model = FixedThresholdClassifier(GaussianNB(), threshold=1.0).fit(NUMBERS, Y > 0)
    with pytest.raises(fx.UnsupportedModelError, match=r"probability of 1 of its GaussianNB.*Lower the threshold"):
        fx.import_model(model)


@pytest.mark.slow
def test_the_family_is_loaded_only_for_its_own_models_and_then_is_the_one_that_serves(tmp_path):
    (path := tmp_path / "gaussian.pkl").write_bytes(pickle.dumps(fx.import_model(GaussianNB().fit(NUMBERS, Y))))
    script = f"""
import pickle, sys
from sklearn.naive_bayes import MultinomialNB
import formalxai as fx
table = [[1.0, 0, 2], [0, 2, 1]]
fx.find_axp(fx.model_oracle(MultinomialNB().fit(table, [0, 1]), table[0], data=table))
assert "formalxai.additive" not in sys.modules
print(type(fx.model_oracle(pickle.load(open({str(path)!r}, "rb")), table[0], data=table)).__name__)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert run.stdout.strip() == "AdditiveEngine", run.stderr
