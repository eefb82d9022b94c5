"""The wider zoo against brute force over each model's own `predict`."""

import numpy as np
import pandas as pd
import pytest

import formalxai as fx
from tests import brute, wider_zoo, zoo

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names", "ignore:Found unknown categories")


@zoo.by_family_and_task(wider_zoo.CASES, turn=0)
def test_sufficiency_agrees_with_enumeration(family, task, seed):
    """The search on one row, and on another one solver, which differs from case to case."""
    case, rng = zoo.case(family, task, seed), np.random.default_rng(seed)
    solvers = ["smt", "cvc5"] if wider_zoo.ENTRIES[family].is_linear else ["sat", "smt", "cvc5"]
    solvers = solvers if wider_zoo.ENTRIES[family].has_solvers else ["auto"]
    solver = solvers[(wider_zoo.CASES.index((family, task)) + seed) % len(solvers)]
    for row, backend in zip(rng.choice(len(case.space), 2), ("auto", solver), strict=True):
        tolerance = float(np.std(case.predictions) * rng.uniform(0.3, 1.5)) if task == "regression" else None
        similarity, instance = fx.Similarity(prediction=tolerance), case.space.iloc[[row]]
        oracle = fx.model_oracle(case.imported, instance, domains=case.domains, similarity=similarity, backend=backend)
        expected = brute.sufficient_sets(case.differs(case.space, row), case.changed(case.predictions, row, tolerance))
        assert oracle.prediction == pytest.approx(case.predictions[row], rel=1e-12)
        assert {fixed for fixed in brute.subsets(4) if oracle.is_waxp(fixed)} == expected
    point = oracle.counterexample([])
    assert (point is None) == (() in expected)
    if point is not None:
        found = pd.DataFrame([point]).astype(case.space.dtypes)
        assert case.changed(np.ravel(case.model.predict(found)), row, tolerance)[0]
