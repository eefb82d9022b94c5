"""What a model settles is not the certificate's to choose, and what the certificate states is followed."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MaxAbsScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import formalxai as fx
from formalxai import checker
from formalxai.certificates.reviewing import check_against, given_file
from tests import zoo
from tests.certificates.forgeries import edited

STUMPS = {"n_estimators": 2, "max_depth": 1, "learning_rate": 1, "n_jobs": 1}
CATBOOST = {"depth": 2, "learning_rate": 1, "verbose": False, "allow_writing_files": False, "thread_count": 1}
NUMBERS = pd.DataFrame({"x": np.tile([0, 3, 7, 11], 20), "z": np.repeat([1, 2], 40)})
LABELS = pd.DataFrame({"job": ["clerk", "chef", "pilot", "clerk"] * 20, "z": NUMBERS["z"]})
Y = (NUMBERS["x"] == 3).astype(int)


def axp_of(model, data, **options):
    oracle = fx.model_oracle(model, data[:1], data=data, **options)
    return fx.certify(oracle, fx.find_axp(oracle))


def forged(certificate, edits, version=2):
    document = edited(json.loads(certificate.content), edits | {"version": version})
    if version == 1:
        del document["model"]["table"]
    return json.dumps(document).encode()


def scaled():
    return make_pipeline(MaxAbsScaler(), DecisionTreeClassifier())


def encoded(final=None, **options):
    front = make_column_transformer((OneHotEncoder(**options), [0]))
    return make_pipeline(front, final or DecisionTreeClassifier())


def with_job(values):
    return LABELS.assign(job=values)


def catboost(*columns):
    return CatBoostClassifier(3, cat_features=list(columns), max_ctr_complexity=1, **CATBOOST)


FORMS = {
    "float16": (scaled, NUMBERS.astype("float16")),
    "uint8-beside-float32": (scaled, NUMBERS.astype({"x": "uint8", "z": "float32"})),
    "nullable": (scaled, NUMBERS.astype({"x": "Float32", "z": "Int64"})),
    "objects": (scaled, NUMBERS.astype(object)),
    "array": (scaled, NUMBERS.to_numpy("float32")),
    "sparse": (scaled, scipy.sparse.csr_matrix(NUMBERS.to_numpy("float32"))),
    "polars": (scaled, pl.DataFrame(NUMBERS.to_dict("list")).cast({"x": pl.Float32})),
    "polars-enum": (encoded, pl.DataFrame(LABELS.to_dict("list")).cast({"job": pl.Enum(["pilot", "chef", "clerk"])})),
    "text-array": (encoded, LABELS.to_numpy(str)),
    "none": (encoded, with_job(pd.Series(["clerk", None, "pilot", "clerk"] * 20, dtype=object))),
    "dates": (encoded, with_job(pd.to_datetime(NUMBERS["x"], unit="D"))),
    "intervals": (encoded, with_job(pd.cut(NUMBERS["x"], [-1, 1, 5, 20]))),
    "dropped-dates": (encoded, LABELS.assign(z=pd.to_datetime(NUMBERS["x"], unit="D"))),
    "catboost-integers": (lambda: catboost("x"), NUMBERS),
    "catboost-category": (lambda: catboost("x"), NUMBERS.astype({"x": "category"})),
    "catboost-flags": (lambda: catboost("job"), with_job(Y == 1)),
    "lightgbm-codes": (lambda: LGBMClassifier(verbose=-1, **STUMPS), NUMBERS.astype({"x": "category"})),
    "lightgbm-sparse": (lambda: LGBMClassifier(verbose=-1, **STUMPS), scipy.sparse.csr_matrix(NUMBERS.to_numpy(float))),
    "lightgbm-large-integers": (lambda: LGBMClassifier(verbose=-1, **STUMPS), NUMBERS.to_numpy() * 3 + 2**25),
}


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("name", FORMS)
def test_an_honest_certificate_passes_in_any_form_of_table(name):
    make, data = FORMS[name]
    model = make().fit(data, Y)
    certificate = axp_of(model, data)
    verdict = check_against(certificate.content, fx.import_model(model))
    assert verdict.split("\n\n")[:3] == certificate.verdict.split("\n\n")[:3]
    assert certificate.needs_model or certificate.verdict.split("\n")[-1] in verdict.split("\n")


@pytest.mark.parametrize("dtype", [bool, int, "category"])
@pytest.mark.parametrize(
    "make",
    [
        lambda dummies: make_pipeline(OneHotEncoder(), LogisticRegression(C=100)),
        lambda dummies: catboost(*dummies),
        lambda dummies: LGBMClassifier(verbose=-1, **STUMPS),
    ],
)
def test_a_group_may_have_dummies_that_are_categories_to_the_model(make, dtype):
    dummies = pd.get_dummies(LABELS["job"], dtype=int).astype(dtype)
    model = make(list(dummies)).fit(dummies, Y)
    certificate = axp_of(model, dummies, groups={"job": list(dummies)})
    assert "IF 'job' is 'clerk' THEN the prediction is 0" in check_against(certificate.content, fx.import_model(model))


@pytest.mark.parametrize("version", [1, 2])
def test_labels_get_the_codes_that_the_model_gives_them(version):
    ordered = with_job(pd.Categorical(LABELS["job"], ["clerk", "pilot", "chef"], ordered=True))
    for model, data in ((catboost("job"), LABELS), (LGBMClassifier(verbose=-1, **STUMPS), ordered)):
        imported = fx.import_model(model.fit(data, Y))
        oracle = fx.model_oracle(imported, data[:1], data=data, domains={"job": fx.Categorical(["clerk", "pilot"])})
        certificate = fx.certify(oracle, [])
        assert "'job' is 'clerk' or 'pilot'" in check_against(forged(certificate, {}, version), imported)
        with pytest.raises(checker.Rejected, match="does not hold"):
            check_against(forged(certificate, {"space.features.0.values": ["clerk", "chef"]}, version), imported)


@pytest.mark.parametrize("version", [1, 2])
def test_the_space_stays_where_the_steps_are_defined(version):
    model = fx.import_model(make_pipeline(FunctionTransformer(np.log), XGBClassifier(**STUMPS)).fit(NUMBERS + 1, Y))
    certificate = fx.certify(fx.model_oracle(model, NUMBERS[:1] + 1, data=NUMBERS + 1), ["x"])
    with pytest.raises(checker.Rejected, match="not known on all numbers of 'x'"):
        check_against(forged(certificate, {"space.features.0.values": [[-5, 12]]}, version), model)


def test_a_verdict_on_float32_holds_in_float32_and_does_not_pass_for_float64():
    X = pd.DataFrame({"a": np.random.default_rng(1).normal(100, 30, 40).astype("float32")})
    model = make_pipeline(StandardScaler(), DecisionTreeClassifier()).fit(X, X["a"] > 100)
    oracle = fx.model_oracle(model, X.iloc[[X["a"].argmin()]], data=X)
    certificate, imported = fx.certify(oracle, rule := fx.find_rule(oracle)), fx.import_model(model)
    end = pd.DataFrame({"a": [float(rule.conditions["a"].high)]})
    assert [model.predict(end.astype(dtype))[0] for dtype in ("float32", "float64")] == [False, True]
    assert "in 32-bit floats" in check_against(certificate.content, imported)
    assert "in 32-bit floats" in check_against(forged(certificate, {"model.table.columns.0.bits": 64}), imported)
    for content in (forged(certificate, {"model.table.columns.0.dtype": "float64"}), forged(certificate, {}, 1)):
        with pytest.raises(checker.Rejected, match="does not hold"):
            check_against(content, imported)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_range_without_an_end_does_not_hold_nan(version):
    model = TransformedTargetRegressor(LinearRegression(), func=np.square, inverse_func=np.sqrt)
    model.fit([[1], [4], [9]], [1, 2, 3])
    oracle = fx.model_oracle(model, [4], domains={0: fx.Real(1, 9)}, similarity=fx.Similarity(prediction=5))
    certificate, edits = fx.certify(oracle, []), {"claim.prediction.between": [None, 7]}
    assert "from -inf to 7" in check_against(forged(certificate, edits, version), fx.import_model(model))
    assert np.isnan(model.predict([[-1]]))
    with pytest.raises(checker.Rejected, match="does not hold"):
        check_against(
            forged(certificate, edits | {"space.features.0.values": [[-1, 9]]}, version), fx.import_model(model)
        )


def test_no_float64_slips_between_an_impossible_box_and_a_threshold():
    X = pd.DataFrame({"x": np.float32([0.5, 1.5, 2, 3] * 10)})
    model = XGBClassifier(**STUMPS).fit(X, X["x"] >= 2)
    assert "{} are sufficient" in axp_of(model, X, impossible=[{"x": fx.Real(2)}]).verdict


@pytest.mark.parametrize("dtype", ["str", "category", "timedelta64[s]", "no such"])
def test_the_verdict_names_no_dtype_in_which_the_model_was_not_asked(dtype):
    case = zoo.case("tree", "binary", 0)
    content = forged(axp_of(case.imported, case.space.astype(float)), {"model.table.columns.0.dtype": dtype})
    assert check_against(content, case.imported).endswith("'float64' for all.")


def test_an_estimator_settles_what_its_file_leaves_out():
    marked, named = zoo.case("xgboost-zero-missing", "binary", 0), zoo.case("lightgbm", "binary", 0)
    certificate = axp_of(marked.imported, marked.space)
    assert "Assumed" not in check_against(forged(certificate, {"model.missing": 7}), marked.imported)
    renamed = axp_of(named.imported, named.space).content.replace(b'"no"', b'"n"').replace(b'"yes"', b'"y"')
    with pytest.raises(checker.Rejected):
        check_against(renamed, named.imported)


def test_xgboost_takes_no_sparse_table_for_a_dense_one():
    model = fx.import_model(XGBClassifier(**STUMPS).fit(NUMBERS.to_numpy(), Y))
    edits = {"model.format": "plain", "model.table.container": "scipy.sparse.csr_matrix"}
    with pytest.raises(checker.Rejected, match="zeros of a sparse matrix"):
        check_against(forged(axp_of(model, NUMBERS.to_numpy()), edits), model)


@pytest.mark.parametrize("shops", [[0, 1, 2, 3, 4, 5], [0, 1, 2]])
def test_the_checker_does_not_guess_whose_a_list_of_categories_is(shops, tmp_path):
    X = pd.DataFrame(
        {"grade": pd.Categorical([5, 6, 7] * 60, ordered=True), "shop": sorted(shops * (180 // len(shops)))}
    )
    model = LGBMClassifier(verbose=-1, min_data_per_group=1, max_cat_to_onehot=8, **STUMPS)
    model.fit(X, np.where(X["shop"] == 0, "first", "other"), categorical_feature=["shop"])
    model.booster_.save_model(path := tmp_path / "model.txt")
    features = [
        {"name": name, "column": j, "whole": True, "values": values, "instance": 5}
        for j, (name, values) in enumerate({"grade": [5, 6, 7], "shop": [5, 6]}.items())
    ]
    with pytest.raises(checker.Rejected, match=r"does not say which columns|leaves open whether 'grade'"):
        checker.Space({"features": features, "impossible": []}, checker.read_model({}, path.read_text()))
    content = axp_of(model, X).content
    verdict = checker.check(content, *given_file(checker.parsed(content), path, allow_pickle=False))
    assert "IF 'shop' is 0 THEN the prediction is 'first'" in verdict
    assert "class 0 is 'first'" in verdict


def test_labels_that_are_numbers_beside_a_flag_leave_no_doubt():
    X = pd.DataFrame({"flag": 1 - NUMBERS["z"] // 2, "rank": pd.Categorical(NUMBERS["x"] // 4 + 1)})
    model = LGBMClassifier(verbose=-1, **STUMPS | {"max_depth": 2}).fit(X, (X["rank"] == 2) | (X["flag"] == 0))
    for domains in (None, {"flag": fx.Integer(1, 1)}):
        assert axp_of(model, X, domains=domains).needs_model


def test_version_1_passes_where_plain_numbers_are_labels_of_another_column():
    X = pd.DataFrame({"z": NUMBERS["z"], "rank": pd.Categorical(NUMBERS["x"] // 4 + 1)})
    model = LGBMClassifier(verbose=-1, **STUMPS | {"max_depth": 2}).fit(X, (X["rank"] == 2) | (X["z"] == 2))
    features = [
        {"name": name, "column": j, "whole": j == 1, "values": values, "instance": 1}
        for j, (name, values) in enumerate({"z": [[1, 2]], "rank": [1, 2, 3]}.items())
    ]
    read = checker.read_model({"classes": [False, True]}, model.booster_.model_to_string())
    assert checker.Space({"features": features, "impossible": []}, read).features[0].values == ((1, 2),)


def test_a_lightgbm_file_needs_no_footer():
    model = LGBMClassifier(verbose=-1, **STUMPS).fit(NUMBERS, Y)
    text = model.booster_.model_to_string().partition("\npandas_categorical:")[0]
    assert checker.check(axp_of(model, NUMBERS).content, text.encode()).startswith("PROVEN")


def test_a_decimal_is_rounded_to_32_bits_once():
    assert np.float32(checker.read_float32("7.038531e-26")).view(np.uint32) == 0x15AE43FD
    assert [checker.read_float32(text) for text in ("16777217", "16777217.000000000000001")] == [2**24, 2**24 + 2]


@pytest.mark.parametrize("bits", [16, 32])
def test_a_range_is_moved_in_to_the_floats_that_it_holds(bits, seed):
    rng, kind = np.random.default_rng(seed), np.dtype(f"float{bits}").type
    for low in (rng.normal(size=200) * 10.0 ** rng.integers(-46, 4, size=200)).tolist():
        ((moved, _),) = checker.in_floats(((low, checker.LARGEST),), bits)
        ((_, mirrored),) = checker.in_floats(((-checker.LARGEST, -low),), bits)
        assert float(np.nextafter(kind(moved), -np.inf)) < low <= moved == float(kind(moved)) == -mirrored
        assert kind(checker.shown(moved, bits)) == moved


@pytest.mark.parametrize("cost", ["l0", "l1", "l2"])
def test_a_target_of_every_class_needs_no_change(cost):
    oracle = fx.model_oracle(LogisticRegression().fit(NUMBERS, Y), NUMBERS[:1], data=NUMBERS)
    assert "That costs 0." in fx.certify(oracle, fx.find_counterfactual(oracle, target=[0, 1], cost=cost)).verdict
