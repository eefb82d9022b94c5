import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import formalxai as fx
from formalxai.oracles.sample import differing_sets
from formalxai.runtime.bitsets import minimal, pack
from tests.brute import is_sample_waxp


@pytest.mark.parametrize("width", [1, 5, 63, 64, 65, 784])
@given(seed=st.integers(0, 10**6))
def test_bit_sets_equal_algorithm_2(width, seed):
    rng = np.random.default_rng(seed)
    rows, predictions = (rng.random((12, width)) < 2 / width).astype(int), rng.integers(3, size=12)
    oracle = fx.SampleOracle(rows, predictions, np.zeros(width), 0)
    for share in (0.2, 0.6, 0.9, 1):
        fixed = np.flatnonzero(rng.random(width) < share)
        assert oracle.is_waxp(fixed) == is_sample_waxp(rows != 0, predictions != 0, fixed)


@given(seed=st.integers(0, 10**6), width=st.sampled_from([6, 64, 65]))
def test_reduction_keeps_exactly_the_minimal_sets(seed, width):
    flags = np.random.default_rng(seed).random((30, width)) < 3 / width
    sets = {frozenset(np.flatnonzero(row)) for row in flags}
    kept = [frozenset(np.flatnonzero(row)) for row in flags[minimal(pack(flags))]]
    assert sorted(kept, key=sorted) == sorted((s for s in sets if not any(other < s for other in sets)), key=sorted)


def test_supersets_left_by_the_cap_give_no_score():
    rng = np.random.default_rng(0)
    cxps = rng.random((20_000, 100)) < 0.5
    cxps[:, -1] = False
    supersets = cxps[-50:] | (np.arange(100) == 99)
    oracle = fx.SampleOracle(np.vstack([supersets, cxps]), np.ones(20_050, int), np.zeros(100), 0)
    assert oracle.candidates()[-1]
    assert fx.nushap(oracle, epsilon=0.02).values[-1] == 0


@pytest.mark.parametrize(
    ("operator", "own", "similar", "different"),
    [
        (None, 10, 10, 10.001),
        (0.5, 10, 10.5, 9.49),
        (fx.Relative(0.1), -10, -11, -8.9),
        (fx.Bins([0, 20]), 10, 0, 20),
        (lambda a, b: a[0] == b[0], "apple", "avocado", "pear"),
        (None, "x", "x", None),
        (None, None, np.nan, "x"),
        (5, np.nan, np.nan, 0.0),
        (None, True, True, False),
    ],
)
def test_similarity_of_a_feature(operator, own, similar, different):
    for value, expected in ((similar, False), (different, True)):
        rows = pd.DataFrame({"f": [own, value, different], "g": [0, 1, 0]})
        oracle = fx.SampleOracle(rows, [0, 1, 0], rows.iloc[0], 0, similarity=fx.Similarity(features={"f": operator}))
        assert oracle.is_waxp(["f"]) == expected


@pytest.mark.parametrize(
    ("operator", "cxps"), [(0, 3), (1, 2), (fx.Relative(0.3), 1), (fx.Bins([11.5]), 2), (lambda a, b: a < 20, 0)]
)
def test_similarity_of_the_prediction(operator, cxps):
    oracle = fx.SampleOracle(
        np.eye(3), [10.6, 12.5, 15.0], np.zeros(3), 10.5, similarity=fx.Similarity(prediction=operator)
    )
    assert len(fx.enumerate_explanations(oracle).cxps) == cxps


@pytest.mark.parametrize(("rows_type", "instance_type"), [(np.float32, np.float64), (np.float64, np.float32)])
def test_float32_and_float64_copies_are_the_same_value(rows_type, instance_type):
    oracle = fx.SampleOracle(np.array([[0.1, 0.7]], rows_type), [1], np.array([0.1, 0.2], instance_type), 0)
    assert fx.find_cxp(oracle) == (1,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((0, 2)), [], [0, 0], 0), "is empty"),
        ((np.eye(2), [0], [0, 0], 0), "one value for each of the 2 rows"),
        ((np.eye(2), [0, 1], [0, 0, 0], 0), "3 columns where 2"),
        ((np.eye(2), [0, 1], np.eye(2), 0), "must be one row"),
        ((np.eye(2), [0.5, 1.5], [0, 0], 0.5), r"fx.Similarity\(prediction="),
        ((np.eye(2), ["0", "1"], [0, 0], 0), "mix text and numbers"),
        ((np.eye(2), [0, np.nan], [0, 0], 0), "missing"),
        (([[1, 2], [3]], [0, 1], [0, 0], 0), "different lengths"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(fx.FormalXAIError, match=message):
        fx.SampleOracle(*arguments)


@pytest.mark.parametrize("features", [[2], [-1], ["nope"], [True], [0.5]])
def test_an_unknown_feature_is_refused(features):
    with pytest.raises(fx.FormalXAIError, match=r"position from 0 to 1|no column"):
        fx.SampleOracle(np.eye(2), [0, 1], [1, 0], 0).is_waxp(features)


@pytest.mark.parametrize("tolerance", [None, 1.0])
def test_a_table_that_lies_by_columns_has_the_same_sets(tolerance, seed):
    rng = np.random.default_rng(seed)
    values, rows = rng.choice([0.0, -0.0, 1, 2, np.inf, np.nan], (40, 70)), rng.permutation(40)[:25]
    near = fx.SampleOracle(
        values, np.zeros(40, int), np.zeros(70), 0, similarity=fx.Similarity(features=tolerance)
    ).near
    assert np.array_equal(differing_sets(near, np.asfortranarray(values), rows), differing_sets(near, values, rows))
