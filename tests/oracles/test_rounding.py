"""Where exact sums tie or nearly so, the library's floating-point arithmetic decides."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier, XGBRegressor

import formalxai as fx
from formalxai.models.decisions import Argmax, Goal
from tests import brute

SPACE = np.indices([3] * 3).reshape(3, -1).T.astype(float)
DOMAINS = dict.fromkeys(range(3), fx.Integer(0, 2))


def check(model, rows, backends, tolerance=0):
    imported, predictions = fx.import_model(model), model.predict(SPACE).astype(float)
    similarity = fx.Similarity(prediction=None if hasattr(model, "classes_") else tolerance)
    for row in rows:
        changed = (predictions < predictions[row] - tolerance) | (predictions > predictions[row] + tolerance)
        expected = brute.sufficient_sets(SPACE[row] != SPACE, changed)
        for backend in backends:
            oracle = fx.model_oracle(imported, SPACE[row], domains=DOMAINS, backend=backend, similarity=similarity)
            assert {fixed for fixed in brute.subsets(3) if oracle.is_waxp(fixed)} == expected


def beside(scores):
    """The points at which the two best classes are within rounding of each other, and a neighbour of each."""
    close = np.flatnonzero(np.diff(np.sort(scores)[:, -2:]) < 1e-12)[:2]
    return [*close, *(close + 1) % len(SPACE)]


def test_forests_whose_votes_tie_in_thirds_and_fifths(seed):
    rng, rounded = np.random.default_rng(seed), 0
    while rounded < 3:
        forest = RandomForestClassifier(4, max_depth=2, random_state=rng.integers(10**6))
        votes = forest.fit(rng.choice(SPACE, 9), np.arange(9) % rng.integers(2, 4)).predict_proba(SPACE)
        lead = np.diff(np.sort(votes)[:, -2:]).ravel()
        if len(rows := np.flatnonzero((lead > 0) & (lead < 1e-12))):
            check(forest, [rows[0], *beside(votes)], ["search", "sat", "smt"])
            rounded += 1


@pytest.mark.parametrize("classes", [2, 3])
def test_linear_models_whose_margins_are_sums_of_tenths(classes, seed):
    rng, model = np.random.default_rng(seed), LogisticRegression().fit(SPACE, np.arange(len(SPACE)) % classes)
    for _ in range(8):
        model.coef_, model.intercept_ = (
            rng.integers(-3, 4, part.shape) / 10 for part in (model.coef_, model.intercept_)
        )
        check(model, beside(model.predict_proba(SPACE)), ["search", "smt"])


def test_a_tolerance_that_ends_exactly_on_another_prediction(seed):
    rng = np.random.default_rng(seed)
    model = XGBRegressor(n_estimators=5, max_depth=2).fit(SPACE, rng.normal(size=len(SPACE)))
    predictions = model.predict(SPACE).astype(float)
    for row in rng.choice(len(SPACE), 3):
        for tolerance in (0, abs(predictions[row] - predictions[row - 1])):
            check(model, [row], ["search", "sat", "smt"], tolerance)


def test_a_close_call_that_cannot_be_settled_is_passed_over_for_a_counterexample_but_never_for_a_proof(monkeypatch):
    monkeypatch.setattr(Argmax, "goal_of", lambda self, rival, holder, slack: Goal(rival, holder, -99, 99))
    monkeypatch.setattr(Argmax, "hangs_on_other_margins", lambda self, gap, unit: True)
    rows = np.indices([3, 3]).reshape(2, -1).T.repeat(20, axis=0).astype(float)
    model = XGBClassifier(n_estimators=3).fit(rows, rows[:, 0])
    for row in rows[::60]:
        oracle = fx.model_oracle(model, row, data=rows)
        assert not oracle.is_waxp([1])
        with pytest.raises(fx.UndecidedError, match="one rounding"):
            oracle.is_waxp([0])
