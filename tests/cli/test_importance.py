import numpy as np
import pytest

import formalxai as fx


@pytest.mark.parametrize(
    "source", ["--model dear.json", "--prediction dear --drop price --feature-tolerance beds=0"], ids=["model", "table"]
)
def test_importance_is_the_mean_of_all_rows_or_of_those_chosen(run, source):
    run(f"explain homes.csv {source} --rows all --out rows.json")
    rows = fx.Attribution.load("rows.json").values
    for chosen, expected in (("", rows), ("--rows 0,3-5", rows[[0, 3, 4, 5]])):
        run(f"explain homes.csv {source} --importance {chosen} --out mean.json")
        mean = fx.Attribution.load("mean.json")
        assert mean.n_rows == len(expected)
        np.testing.assert_allclose(mean.values, expected.mean(axis=0), atol=1e-12)


def test_importance_prints_and_has_no_certificate(run):
    assert "40 rows" in run("explain homes.csv --model dear.json --importance")
    assert "no certificate" in run("explain homes.csv --model dear.json --importance --certificate p.json", status=2)
