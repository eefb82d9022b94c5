"""Explainable Boosting Machines against brute force over their own `predict`."""

import warnings
from itertools import product

import joblib
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler

import formalxai as fx
from formalxai.cli.main import main
from formalxai.importers.files import loading
from formalxai.trees.tables import tree_of_table
from tests import brute
from tests.test_encodings import smt_proves

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:interpret")
SMALL = {"outer_bags": 1, "max_rounds": 20, "smoothing_rounds": 0, "interaction_smoothing_rounds": 0, "n_jobs": 1}
COLOURS = ["red", "green", "blue"]


def ebm(task="binary", **options):
    from interpret import glassbox

    kind = glassbox.ExplainableBoostingRegressor if task == "regression" else glassbox.ExplainableBoostingClassifier
    return kind(**SMALL | {"validation_size": 0, "learning_rate": 0.3, "interactions": 2} | options)


def fitted(model, task="binary", labels=(*COLOURS, np.nan, "grey"), dtype=None, seed=0):
    """The model, its whole space and the domains. It has seen neither the last label nor a missing b."""
    rng = np.random.default_rng(seed)
    values = {"a": [0, 1, 2, 3, np.nan], "b": [-1, 0.5, 2, np.nan], "c": list(labels)}
    space = pd.DataFrame(list(product(*values.values())), columns=list(values))
    space = space if dtype is None else space.astype({"c": dtype})
    a, b, c = (pd.factorize(space[name], use_na_sentinel=False)[0] for name in space)
    truth = rng.normal(size=(5, 5))[a, c] + rng.normal(size=(5, 5))[a, b] + rng.normal(size=5)[c]
    rows = rng.choice(np.flatnonzero((b < 3) & (c < len(labels) - 1)), 200)
    target = truth[rows] + rng.normal(size=len(rows)) / 4
    target = np.exp(target / 2) if task == "regression" else pd.qcut(target, 2 + (task != "binary"), labels=False)
    return model.fit(space.iloc[rows], target), space, {name: fx.Categorical(own) for name, own in values.items()}


def assert_agrees(model, space, domains, tolerance=None, n_rows=4):
    predictions, imported = model.predict(space), fx.import_model(model)
    codes = np.column_stack([pd.factorize(column)[0] for _, column in pd.DataFrame(space).items()])
    assert len(set(predictions)) > 1
    for row in np.random.default_rng(0).choice(len(space), n_rows):
        instance = space.iloc[[row]] if hasattr(space, "iloc") else space[[row]]
        oracle = fx.model_oracle(imported, instance, domains=domains, similarity=fx.Similarity(prediction=tolerance))
        changed = np.abs(predictions - predictions[row]) > (tolerance or 0)
        expected = brute.sufficient_sets(codes != codes[row], changed)
        assert {fixed for fixed in brute.subsets(3) if oracle.is_waxp(fixed)} == expected
    return oracle


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {}),
        ("binary", {"max_interaction_bins": 4, "feature_types": [None, None, COLOURS]}),
        ("binary", {"interactions": [(0, 1, 2)], "exclude": [(0,)]}),
        ("multiclass", {}),
        ("regression", {}),
        ("regression", {"objective": "poisson_deviance"}),
    ],
)
def test_sufficiency_agrees_with_enumeration(task, options, seed):
    assert_agrees(*fitted(ebm(task, **options), task, seed=seed), tolerance=0.4 if task == "regression" else None)


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ((3, 1, 2, 7), None),
        ((0.1, 1.0, -0.0, np.nan, 7.5), "float32"),
        ((3, 1, 2, np.nan, 7), "Int64"),
        (("1", "01", "1.0", np.nan, "7"), None),
        ((True, False), None),
        (tuple(pd.interval_range(0, 4)), "category"),
    ],
)
def test_a_category_is_found_by_the_text_that_the_library_makes_of_it(labels, dtype):
    model, space, domains = fitted(ebm(feature_types=[None, None, "nominal"]), labels=labels, dtype=dtype)
    assert_agrees(model, space, domains | {"c": fx.Categorical(space.c.unique().tolist())}, n_rows=2)
    with pytest.raises(fx.InputError, match="does not record the categories of 'c'"):
        fx.model_oracle(model, space.iloc[[0]])


def test_an_array_has_no_names_and_a_cut_belongs_to_the_bin_above():
    rows = np.repeat([[0.0], [1.0]], 20, axis=0)
    model = ebm(interactions=0).fit(rows, rows[:, 0])
    assert fx.import_model(model).schema.names == ("x0",)
    assert not fx.model_oracle(model, [0.0], domains={0: fx.Real(0, 0.5)}).is_waxp([])
    assert fx.model_oracle(model, [0.0], domains={0: fx.Real(0, np.nextafter(0.5, 0))}).is_waxp([])


def encoded(final):
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    return make_pipeline(make_column_transformer((StandardScaler(), ["b", "a"]), (encoder, ["c"])), final)


@pytest.mark.parametrize(
    ("task", "make"),
    [
        ("multiclass", lambda: encoded(ebm())),
        ("binary", lambda: encoded(ebm(feature_types=[None, None, "nominal"]))),
        ("binary", lambda: FixedThresholdClassifier(ebm(), threshold=0.7)),
        ("binary", lambda: CalibratedClassifierCV(ebm(), cv=2, ensemble=False)),
        ("regression", lambda: TransformedTargetRegressor(ebm("regression"), func=np.log, inverse_func=np.exp)),
    ],
)
def test_pipelines_and_wrappers_are_followed(task, make):
    assert_agrees(*fitted(make(), task), tolerance=0.4 if task == "regression" else None, n_rows=2)


def test_it_has_certificates_and_formulas():
    model, space, domains = fitted(ebm())
    oracle = assert_agrees(model, space, domains, n_rows=1)
    assert fx.certify(oracle, fx.find_axp(oracle)).verdict.startswith("PROVEN")
    text = fx.encodings.smtlib(model, space.iloc[[7]], domains=domains)
    oracle = fx.model_oracle(model, space.iloc[[7]], domains=domains)
    assert [smt_proves(text, fixed) for fixed in brute.subsets(3)] == list(map(oracle.is_waxp, brute.subsets(3)))


def test_an_edit_of_a_table_is_noticed():
    model, space, _ = fitted(ebm())
    oracle = fx.model_oracle(model, space.iloc[[0]])
    model.term_scores_[0][1] += 1
    with pytest.raises(fx.RefittedError):
        oracle.is_waxp([])


def test_what_cannot_be_followed_is_refused_by_name():
    with pytest.raises(fx.InputError, match="not fitted"):
        fx.import_model(ebm())
    model = fitted(ebm("multiclass"), "multiclass")[0]
    model.link_ = "vlogit"
    with pytest.raises(fx.UnsupportedModelError, match=r"link 'vlogit'.*scope='sample'"):
        fx.import_model(model)


def test_equal_neighbours_share_a_leaf():
    table = np.kron([[1.0, 1.0], [2.0, 3.0]], np.ones((4, 4)))[..., None]
    tree = tree_of_table(table, [0, 1], 2 * [np.append(np.arange(6), np.inf)])
    assert set(tree.values[tree.left < 0, 0]) == {1, 2, 3}
    assert (tree.left < 0).sum() == 3


@pytest.mark.parametrize("labels", [("01", "02", "1", "7"), (1, 2, 3, 7)])
def test_the_command_line_spells_a_category_as_it_was_learned(labels, tmp_path, monkeypatch):
    model, space, _ = fitted(ebm(feature_types=[None, None, "nominal"]), labels=labels)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loading, "load_after_trial", lambda path, _: joblib.load(path))
    joblib.dump(model, "ebm.pkl")
    space.to_csv("rows.csv", index=False)
    line = "axp rows.csv --model ebm.pkl --allow-pickle --data rows.csv --rows 0"
    with warnings.catch_warnings(action="default", category=fx.FormalXAIWarning):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert str(fx.find_axp(fx.model_oracle(model, space.iloc[[0]], data=space))) in result.stdout
    assert f"c = {labels[-1]!r}, which the model never learned" in result.stderr
