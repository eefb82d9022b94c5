"""The guarantee of sampling on a model: control variates, sequence, shared proofs, and runs that are cut short."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.datasets import load_wine
from xgboost import XGBClassifier

import formalxai as fx
from formalxai.attribution.nushap.confidence_sequence import ConfidenceSequence
from formalxai.attribution.nushap.control_variate import REACH, ControlVariate
from formalxai.attribution.nushap.draws import Draws
from formalxai.attribution.nushap.guarantee import Accuracy, Recipe, Run
from formalxai.attribution.nushap.sampler import ControlledSampler
from formalxai.attribution.nushap.scores import score
from formalxai.oracles.pivots import PivotFinder
from formalxai.runtime.deadlines import NEVER, Deadline
from formalxai.runtime.errors import TimeLimitError
from formalxai.trees.pivots import TreePivots
from tests import brute, zoo

CXPS = np.array([np.isin(np.arange(9), members) for members in ([0, 1], [2, 3], [1, 4], [5, 0], [6, 7, 4])])


def n_free_of(cxps, orders):
    """The first moment at which all of some CXp is free."""
    places = np.argsort(orders, axis=1)[:, None, :] + 1
    return (places * cxps).max(axis=2).min(axis=1)


@pytest.fixture(scope="module")
def wine():
    data, classes = load_wine(return_X_y=True)
    model = fx.import_model(XGBClassifier(n_estimators=30, max_depth=3).fit(data, classes))
    return fx.NuShapExplainer(model, data), data, model


@pytest.mark.parametrize("case", range(8))
def test_estimates_have_the_scores_as_their_mean_whatever_the_control_variate(case):
    rng = np.random.default_rng(case)
    cxps = rng.random((3, 6)) < 0.6
    cxps[:, 0] |= ~cxps.any(axis=1)
    orders = np.array(list(itertools.permutations(range(6))))
    odds, factors, slopes = np.exp(rng.normal(-2, 3, 4)), np.exp(rng.normal(0, 3, (6, 4))), rng.normal(0, 1, (6, 4))
    control = ControlVariate(rng.permutation(6)[:4], odds, factors, slopes, 6).within(case / 2)
    found = control.estimates(orders, n_free_of(cxps, orders))
    expected = brute.nushap(brute.sufficient_sets(cxps, np.ones(3, bool)), 6)
    np.testing.assert_allclose(found.mean(axis=0), np.array(expected, float), atol=1e-12)
    assert control.spread <= case / 2 + 1e-12
    # The confidence sequence rests on these ranges: of an estimate, and of its correction from any other pivot.
    at_each_pivot, reach = np.array([control.estimates(orders, np.full(720, k)) for k in range(1, 7)]), REACH + case / 2
    assert 1 - reach - 1e-12 <= at_each_pivot.min() <= at_each_pivot.max() <= reach + 1e-12
    assert np.ptp(at_each_pivot, axis=0).max() <= reach + 1e-12


def test_bets_hold_at_every_moment_on_skewed_numbers():
    rng, missed = np.random.default_rng(0), np.zeros(2_000, bool)
    sequence = ConfidenceSequence(len(missed), 0.2)
    for _ in range(100):
        sequence.add(np.where(rng.random((20, len(missed))) < 0.05, 2.0, 0.0), 0.1)
        lower, upper = sequence.bounds()
        missed |= (lower > 0.1) | (upper < 0.1)
    assert 0.005 < missed.mean() <= 0.2
    assert np.median(upper - lower) < 0.06


def test_the_miss_rate_on_a_real_model_is_within_alpha(wine):
    oracle = wine[0].oracle(wine[1][70])
    truth, options = fx.nushap(oracle, method="exact").values, {"method": "sampling", "epsilon": 0.02, "alpha": 0.3}
    runs = [fx.nushap(oracle, **options, random_state=seed) for seed in range(100)]
    values = np.array([run.values for run in runs])
    np.testing.assert_allclose(values.sum(axis=1), 1, atol=1e-12)
    assert values.min() >= 0
    assert not values[:, truth == 0].any()
    assert (np.abs(values - truth) > 0.02).mean(axis=0).max() <= 0.3
    assert np.mean([(run.lower > truth) | (run.upper < truth) for run in runs], axis=0).max() <= 0.3
    assert np.max([[run.upper - run.values, run.values - run.lower] for run in runs]) <= 0.02 + 1e-12


@dataclass
class Forgetful(PivotFinder):
    """Its guesses are cheap and biased, since they know only some of the CXps. Its proofs are dear."""

    cxps: np.ndarray
    settled: int = 0
    has_bounds = True

    def upper_bounds(self, orders, n_free, deadline):
        n_free[:] = n_free_of(self.cxps[:-1], orders)
        deadline.spend(0.1 * len(orders))

    def exact_pivots(self, orders, n_free, deadline):
        n_free[:] = n_free_of(self.cxps, orders)
        self.settled += len(orders)
        deadline.spend(20 * len(orders))


def test_draws_that_share_a_proof_lose_the_bias_of_their_guesses(seed):
    truth, guessed = (fx.nushap(zoo.game_oracle(sets), method="exact").values for sets in (CXPS, CXPS[:-1]))
    assert np.abs(truth - guessed).max() > 0.015
    finder = Forgetful(CXPS)
    found = ControlledSampler(Draws(np.ones(9, bool), finder, seed), Accuracy(0.003, 1e-4), Run(seed, NEVER)).estimate()
    assert finder.settled < found.work / 2
    np.testing.assert_allclose(found.values, truth, atol=0.003)
    assert found.values[8] == 0


class Peeking(Forgetful):
    """It overshoots by one step wherever that ends on feature 8. So its bound looks ahead, and is no stopping time."""

    def upper_bounds(self, orders, n_free, deadline):
        true = n_free_of(self.cxps, orders)
        n_free[:] = true + (orders[np.arange(len(orders)), np.minimum(true, 8)] == 8)
        deadline.spend(0.1 * len(orders))


def test_bounds_that_look_ahead_bias_no_score(seed):
    truth, finder = fx.nushap(zoo.game_oracle(CXPS), method="exact").values, Peeking(CXPS)
    found = ControlledSampler(Draws(np.ones(9, bool), finder, seed), Accuracy(0.002, 1e-4), Run(seed, NEVER)).estimate()
    assert finder.settled < found.work / 2
    np.testing.assert_allclose(found.values, truth, atol=0.002)
    assert found.values[8] == 0


@dataclass
class Stuck(Peeking):
    """The time limit strikes in a proof."""

    most_proofs: int = 0

    def exact_pivots(self, orders, n_free, deadline):
        if self.settled + len(orders) > self.most_proofs:
            raise TimeLimitError("No answer within the time limit.")
        super().exact_pivots(orders, n_free, deadline)


@pytest.mark.parametrize(("most_proofs", "most_misplaced"), [(0, 0.25), (5, 0.25), (5_000, 0.02)])
def test_a_run_that_is_cut_short_has_the_best_estimate_inside_its_intervals(most_proofs, most_misplaced, seed):
    truth, players = fx.nushap(zoo.game_oracle(CXPS), method="exact").values, np.arange(10) < 9
    finder = Stuck(np.pad(CXPS, ((0, 0), (0, 1))), most_proofs=most_proofs)
    found = ControlledSampler(Draws(players, finder, seed), Accuracy(0.0005, 1e-3), Run(seed, NEVER)).estimate()
    assert found.cut_short
    assert np.abs(found.values[:9] - truth).sum() / 2 < most_misplaced
    assert found.values.sum() == pytest.approx(1)
    assert ((found.lower <= found.values) & (found.values <= found.upper)).all()
    assert ((found.lower[:9] <= truth) & (truth <= found.upper[:9])).all()
    assert found.lower[8] == found.values[9] == found.upper[9] == 0


class Countdown(Deadline):
    """A time limit that strikes at a chosen look at the clock."""

    def __init__(self, checks):
        super().__init__()
        self.checks = checks

    def check(self):
        self.checks -= 1
        if self.checks < 0:
            raise TimeLimitError("No answer within the time limit.")


@pytest.mark.slow
def test_intervals_of_runs_that_are_cut_short_cover_the_exact_scores(wine):
    oracle = wine[0].oracle(wine[1][70])
    truth, recipe = fx.nushap(oracle, method="exact").values, Recipe("sampling", Accuracy(0.0015, 0.2))
    runs = [score(oracle, recipe, Run(seed, Countdown(3 * seed))) for seed in range(70)]
    assert all("time limit" in run.note for run in runs)
    assert np.mean([(run.lower > truth) | (run.upper < truth) for run in runs], axis=0).max() <= 0.2
    widths = [(run.upper - run.lower).max() for run in runs]
    assert widths[0] > 0.99
    assert widths[-1] < 0.03
    assert "An epsilon of about 0.0" in runs[-1].note


@pytest.mark.slow
def test_threads_change_no_score(cancer):
    model, data = cancer
    options = {"method": "sampling", "epsilon": 0.005}
    alone, shared = (fx.NuShapExplainer(model, data, n_jobs=n_jobs, **options) for n_jobs in (None, 3))
    for rows in (data[:1], data[:2], data[:9]):
        assert np.array_equal(alone(rows).values, shared(rows).values)
    assert np.array_equal(alone.importance(data[:5]).values, shared.importance(data[:5]).values)


@pytest.mark.parametrize("method", ["auto", "exact", "sampling", "cgt"])
def test_importance_is_the_mean_of_the_rows_scores(wine, method):
    _, data, model = wine
    truth = fx.NuShapExplainer(model, data, method="exact")(data[::30]).values.mean(axis=0)
    found = fx.NuShapExplainer(model, data, method=method, epsilon=0.01, alpha=1e-4).importance(data[::30])
    assert (found.n_rows, found.values.shape, found.exact) == (6, (13,), method in ("auto", "exact"))
    np.testing.assert_allclose(found.values, truth, atol=1e-12 if found.exact else 0.01)
    assert found.values.sum() == pytest.approx(1)
    assert not found.values[truth == 0].any()


def test_importance_that_is_cut_short_before_any_proof_has_an_estimate(wine, monkeypatch):
    _, data, model = wine
    truth = fx.NuShapExplainer(model, data, method="exact")(data[::30]).values.mean(axis=0)
    monkeypatch.setattr(TreePivots, "exact_pivots", lambda *_: Countdown(0).check())
    with pytest.warns(fx.FormalXAIWarning, match="time limit"):
        found = fx.NuShapExplainer(model, data, method="sampling").importance(data[::30])
    assert found.cut_short
    assert np.abs(found.values - truth).sum() / 2 < 0.1
    assert found.values.sum() == pytest.approx(1)
    assert not found.lower.any()
    assert (found.upper >= np.maximum(truth, found.values)).all()


@pytest.mark.parametrize("epsilon", [0.1, 0.02])
def test_a_time_limit_adds_few_draws_to_importance(wine, monkeypatch, epsilon):
    _, data, model = wine
    sizes, bound = [], TreePivots.upper_bounds
    monkeypatch.setattr(TreePivots, "upper_bounds", lambda *given: (sizes.append(len(given[1])), bound(*given)))
    found = fx.NuShapExplainer(model, data, method="sampling", epsilon=epsilon).importance(data[::30])
    assert found.work <= sum(sizes) <= 1.15 * found.work


@pytest.mark.parametrize("method", ["exact", "sampling"])
def test_importance_leaves_out_rows_without_an_explanation_and_counts_constant_ones(method):
    rows = np.array([[0.0, 0], [0.4, 0], [5, 0], [5, 1]])
    options = {"sample": "data", "method": method, "epsilon": 0.02, "alpha": 1e-4}
    explainer = fx.NuShapExplainer(lambda x: x[:, 0] > 0.2, rows, similarity=fx.Similarity(features=0.5), **options)
    with pytest.warns(fx.FormalXAIWarning, match="sufficient for 2 of the rows"):
        found = explainer.importance(rows)
    assert found.n_rows == 2
    np.testing.assert_allclose(found.values, [0.75, 0.25], atol=0.02)
    with pytest.raises(fx.FormalXAIError, match="no set of features is sufficient"):
        explainer.importance(rows[:2])
    with pytest.warns(fx.FormalXAIWarning, match="Nothing changes the prediction of 4 of the rows"):
        assert not fx.NuShapExplainer(lambda x: x[:, 0] > 9, rows, **options).importance(rows).values.any()


def test_a_long_row_reports_the_accuracy_reached(wine):
    reports = []
    run = Run(0, NEVER, report=lambda share, remark: reports.append((share, float(remark().split()[1]))))
    score(wine[0].oracle(wine[1][70]), Recipe("sampling", Accuracy(0.005, 0.05)), run)
    shares, accuracies = np.transpose(reports)
    assert (np.diff(shares) >= 0).all()
    assert shares[-1] > 0.5
    assert accuracies[0] > 0.2 > 0.006 > accuracies[-1]
