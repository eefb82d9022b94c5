"""Regression tests against the papers' tables, on the papers' data."""

import numpy as np
import pandas as pd
import pytest

import formalxai as fx
from experiments import boolean, explanation_game, fidelity, home, irrelevance, molecules, on_the_model, runner
from experiments.datasets import locate
from experiments.report import Report

pytestmark = pytest.mark.slow
WIDTHS = {"adult": 14, "corral": 6, "iris": 4, "mux6": 6, "spambase": 57}


def rbo_tolerance(instances):
    """Three standard errors between our mean and the paper's of 50 other instances, whose deviation is about 0.25.
    That is 0.15 for 50 of ours."""
    return 3 * 0.25 * np.sqrt(1 / instances + 1 / 50)


LONGEST = ("adult", "connect_4", "spambase")  # shap takes about a minute on each


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.thorough] * (name in LONGEST))
        for name in explanation_game.PAPER
        if name != "MNIST"
    ],
)
def test_tables_4_and_5(papers_data, name):
    paper, count = explanation_game.PAPER[name], 8 if name == "connect_4" else 50  # there, shap takes seconds a row
    rows = explanation_game.compare_block(name, 0, count, False, 0, locate(papers_data, name))["rows"]
    assert rows["rbo"].mean() == pytest.approx(paper.rbo[1], abs=rbo_tolerance(count))
    assert rows["rbo_abs"].mean() == pytest.approx(paper.rbo_abs[1], abs=rbo_tolerance(count))
    # Counting repeated rows, or another background or explainer, is off by a factor. On adult the count varies so much
    # with the instance that two means of 50 differ by more than 10% by chance.
    chance = 3 * rows["n_samples"].std() * np.sqrt(1 / count + 1 / 50) if name == "adult" else 0
    assert rows["n_samples"].mean() == pytest.approx(paper.n_samples, rel=0.1, abs=chance)


@pytest.mark.parametrize("name", WIDTHS)
def test_unrelated_scores_would_fail_table_4(name):
    by_chance = fx.rbo(np.zeros(WIDTHS[name]), np.zeros(WIDTHS[name]))
    assert abs(by_chance - explanation_game.PAPER[name].rbo[1]) > rbo_tolerance(50)


def test_mnist(papers_data, tmp_path):
    pytest.importorskip("torch", reason='MNIST needs PyTorch: pip install ".[mnist]"')
    files = [locate(papers_data, f"mnist_{part}") for part in ("train", "test", "labels")]
    result = explanation_game.compare_block("MNIST", 0, 3, True, 0, *files)
    assert result["rows"]["accuracy"][0] > 0.9
    assert result["nushap"].target.tolist() == [7, 2, 1]
    assert result["rows"]["rbo"].mean() <= 0.15
    assert result["rows"]["n_samples"].mean() == pytest.approx(2929.9, rel=0.15)
    assert not result["nushap"].values[:, 0].any()  # the corner is blank in every image
    explanation_game.report({"game-MNIST-0": result}, runner.Settings(papers_data), Report(tmp_path))
    assert (tmp_path / "game_mnist.png").is_file()


def test_on_boolean_functions_shap_misleads_and_nushap_never_does():
    three = boolean.summarise(boolean.judge_functions(3, 1, 255)["faults"]).set_index(["score", "fault"])["functions"]
    assert three["nuSHAP"].sum() == 0
    assert three["SHAP"].tolist() == [232, 0, 32, 0]
    four = boolean.judge_functions(4, 50_000, 50_500)["faults"].groupby("score")[["weight", "outranks", "zero"]].any()
    assert (four.loc["SHAP"].all(), four.loc["nuSHAP"].any()) == (True, False)


def test_guided_samples_come_closest_to_the_model(papers_data, tmp_path):
    result = fidelity.measure("adult", locate(papers_data, "adult"), "XGBoost", 2, 0.01, 0)
    distance = result["rows"].groupby("scores")["distance"].mean()
    assert distance["guided 50,000"] <= 0.05 < distance["shap's samples"] < distance["the data set"]
    fidelity.report({"adult": result}, runner.Settings(papers_data), Report(tmp_path))
    assert (tmp_path / "fidelity.png").is_file()


def test_the_papers_sample_is_held_against_the_model(papers_data, tmp_path):
    result = on_the_model.compare_scopes("adult", 2, 30, 0, locate(papers_data, "adult"))
    assert (result["rows"]["half_width"] <= 0.02).all()
    assert result["rows"]["moved"].between(0, 1).all()
    on_the_model.report({"adult": result}, runner.Settings(papers_data), Report(tmp_path))
    assert "2 of 2" in (tmp_path / "model_scopes.csv").read_text("utf-8")


@pytest.mark.parametrize(
    ("study", "tolerance"),
    [(molecules.POLYMER, 0.05), pytest.param(molecules.DRUG, 0.03, marks=pytest.mark.thorough)],
    ids=["polymer", "drug"],
)
def test_table_1(papers_data, study, tolerance):
    """Polymer has the paper's split, so only the model's seed differs; predicting the mean has an RMSE above 1.
    The molecules that RDKit cannot read change Drug's split, and an ROC-AUC on 289 actives has a standard error of
    0.015; a tenth of the data gives less than 0.78."""
    table = molecules.accuracy(study, locate(papers_data, study.name), False, 0)["table"]
    assert table["ours"][0] == pytest.approx(study.printed, abs=tolerance)


def test_a_search_clears_the_wrong_zeros_of_shaps_sample(papers_data, tmp_path):
    result = irrelevance.measure("adult", locate(papers_data, "adult"), "tree", 4, 0)
    total = result["rows"].sum()
    assert total["wrongly called"] == 0 < total["wrong zeros"]
    assert total["called"] >= total["irrelevant"] / 2
    irrelevance.report({"adult": result}, runner.Settings(papers_data), Report(tmp_path))
    assert (tmp_path / "irrelevance.csv").is_file()


def test_the_home_and_polymer_reports(papers_data, tmp_path):
    """Home is stand-in data, so these are the paper's findings in kind."""
    settings, page = runner.Settings(papers_data, quick=True), Report(tmp_path)
    for experiment in (home, molecules.POLYMER):
        units = list(experiment.units(settings))
        results = dict(zip((unit.name for unit in units), runner.run(units, tmp_path / "units"), strict=True))
        experiment.report(results, settings, page)
    assert "stand-in data" in page.save().read_text("utf-8")
    assert len(list(tmp_path.glob("home_figure?.png"))) == 8
    assert pd.read_csv(tmp_path / "home_table1.csv")["ours"][0] == pytest.approx(home.MDAPE, abs=0.02)
    moments = pd.read_csv(tmp_path / "home_table2.csv", index_col="method")[["mean", "std", "skew"]]
    moments = moments.map(lambda cell: float(cell.split()[0].replace(",", "")))
    assert (moments.loc[["PC", "PS", "PR"], "skew"] > 0).all()
    assert np.ptp(moments.loc[["PC", "PS", "PR"], "mean"]) < np.ptp(moments["mean"][:7]) / 2
    assert moments["std"].idxmin() == "PR"
    dummies = pd.read_csv(tmp_path / "home_figure7.csv", index_col="feature").mean()
    assert dummies[["PC", "PS", "PR"]].tolist() == [1, 1, 1]
    assert dummies["CA"] == dummies.min() < 0.05
