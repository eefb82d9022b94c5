import gc
import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import formalxai as fx
from tests import brute, zoo


def check_queries(oracle, sufficient, width):
    axps, cxps = brute.minimal(sufficient), brute.cxps(sufficient, width)
    found = fx.enumerate_explanations(oracle)
    assert (sorted(found.axps), sorted(found.cxps), found.complete) == (sorted(axps), sorted(cxps), True)
    for find, expected in ((fx.find_axp, axps), (fx.find_cxp, cxps)):
        if expected:
            assert find(oracle) in expected
            assert find(oracle, smallest=True) in {each for each in expected if len(each) == min(map(len, expected))}
    assert set(fx.relevant_features(oracle)) == set().union(*axps)
    assert set(fx.necessary_features(oracle)) == set.intersection(*map(set, axps))


@given(seed=st.integers(0, 10**6), width=st.integers(1, 7), count=st.integers(1, 12))
def test_queries_on_a_sample(seed, width, count):
    rng = np.random.default_rng(seed)
    differs = (rng.random((count, width)) < 0.35) | np.eye(width, dtype=bool)[rng.integers(width, size=count)]
    check_queries(zoo.game_oracle(differs), brute.sufficient_sets(differs, np.ones(count, bool)), width)


@pytest.mark.parametrize(
    ("family", "backend"),
    [
        ("tree", "search"),
        ("xgboost", "search"),
        ("xgboost", "sat"),
        ("forest", "smt"),
        ("logistic", "search"),
        ("logistic", "smt"),
    ],
)
def test_queries_on_a_model(family, backend, seed):
    case = zoo.case(family, "multiclass", seed)
    for row in np.random.default_rng(seed).choice(len(case.space), 6):
        oracle = fx.model_oracle(case.imported, case.space.iloc[[row]], domains=case.domains, backend=backend)
        check_queries(
            oracle, brute.sufficient_sets(case.differs(case.space, row), case.changed(case.predictions, row)), 4
        )


def test_a_witness_changes_just_the_cxp(cancer):
    model, data = cancer
    cxp = fx.find_cxp(fx.model_oracle(model, data[:1], data=data))
    assert tuple(np.flatnonzero(cxp.witness != data.iloc[0])) == cxp
    assert model.predict(pd.DataFrame([cxp.witness])) != model.predict(data[:1])


def test_enumeration_says_whether_it_is_complete():
    oracle = zoo.game_oracle(np.eye(3))
    cut, whole = (fx.enumerate_explanations(oracle, limit=limit) for limit in (3, 4))
    assert (len(cut.axps) + len(cut.cxps), cut.complete, whole.complete) == (3, False, True)
    assert "there may be more" in str(cut)


def test_rules_use_the_users_names_and_values():
    rows = pd.DataFrame(
        {"city": ["Oslo", "Rome", "Oslo", "Oslo"], "age": [30, 30, 50, 30], "debt": [np.nan, np.nan, np.nan, 2]}
    )
    oracle = fx.SampleOracle(
        rows, ["ok", "no", "no", "no"], rows[:1], "ok", similarity=fx.Similarity(features={"age": 5})
    )
    axp = fx.find_axp(oracle)
    assert (
        str(axp) == "IF city = 'Oslo' AND 25 ≤ age ≤ 35 AND debt is missing THEN prediction = 'ok' (within the sample)"
    )
    assert str(fx.find_cxp(oracle)).startswith(
        "IF city changes from 'Oslo' to 'Rome' THEN prediction can change from 'ok' to 'no'"
    )
    assert pickle.loads(pickle.dumps(axp)).names == ("city", "age", "debt")


def test_degenerate_queries():
    constant = fx.SampleOracle(np.eye(2), [0, 0], [1, 0], 0)
    assert fx.find_axp(constant) == ()
    with pytest.raises(fx.FormalXAIError, match="there is no CXp"):
        fx.find_cxp(constant)
    with pytest.raises(fx.FormalXAIError, match="no set of features is sufficient"):
        fx.find_axp(fx.SampleOracle(np.eye(2), [1, 0], [1, 0], 0))
    with pytest.raises(fx.FormalXAIError, match=r"fx\.model_oracle"):
        fx.find_axp(np.eye(2))


def test_an_axp_keeps_its_words_and_neither_its_oracle_nor_other_rows():
    import pandas as pd

    rows = pd.DataFrame({"name": ["Ann", "Bo"], "age": [1, 1]})
    oracle = fx.SampleOracle(rows, [0, 1], rows[:1], 0)
    axp, alive = fx.find_axp(oracle), weakref.ref(oracle)
    del oracle
    gc.collect()
    assert alive() is None
    assert b"Bo" not in pickle.dumps(axp)
    assert (
        repr(pickle.loads(pickle.dumps(axp))) == repr(axp) == "IF name = 'Ann' THEN prediction = 0 (within the sample)"
    )
