"""Comparisons that are saved, summed up, drawn and set as a table."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import formalxai as fx

FIXTURE = Path(__file__).parents[1] / "fixtures" / "comparison-format-1.json"
POINTS = pd.DataFrame([[0, 0], [0, 1], [1, 0], [1, 1]], columns=["a", "R&D"])
EITHER = fx.TruthTable(POINTS, [0, 1, 1, 1])


def compared(second=0.9, repeats=3):
    """Where only `a` is on, the second feature is irrelevant, and the other way round."""
    rows = pd.concat([POINTS] * repeats).set_axis([f"r{k}" for k in range(4 * repeats)])
    return fx.compare(EITHER, POINTS, rows, shap_explainer=[[0.1, second]] * len(rows), scope="model")


def test_a_saved_comparison_has_all_its_tables(tmp_path):
    (found := compared()).save(tmp_path / "one.json")
    fx.Comparison.load(tmp_path / "one.json").save(tmp_path / "two.json")
    again = fx.Comparison.load(tmp_path / "two.json")
    for table in (fx.Comparison.to_frame, fx.Comparison.misleading, lambda own: fx.summarize({"x": own})):
        pd.testing.assert_frame_equal(table(again), table(found))
    assert str(again) == str(found)


def test_format_1_still_opens():
    found = fx.Comparison.load(FIXTURE)
    assert found.misleading()["irrelevant"].to_dict() == {"r0": [], "r1": ["a"], "r2": ["R&D"], "r3": []}
    assert found.nushap.values.tolist() == [[0.5, 0.5], [0, 1], [1, 0], [0.5, 0.5]]
    assert found.rbo.tolist() == compared(repeats=1).rbo.tolist()


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda own: own.update(version=2), "Upgrade formalxai"),
        (lambda own: own.update(format="formalxai.attribution"), "not a saved Comparison"),
        (lambda own: own.pop("rbo"), "lacks 'rbo'"),
        (lambda own: own.update(rbo=[1]), "rbo does not have a number"),
        (lambda own: own["shap"].pop("values"), "lacks values"),
        (lambda own: own["relevance"].pop(), "relevance"),
        (lambda own: own["relevance"][1].update(irrelevant=[1]), "relevance"),
    ],
)
def test_a_damaged_file_is_named(edit, words, tmp_path):
    edit(document := json.loads(FIXTURE.read_bytes()))
    (tmp_path / "edited.json").write_text(json.dumps(document))
    with pytest.raises(fx.InputError, match=words):
        fx.Comparison.load(tmp_path / "edited.json")


@pytest.fixture(scope="module")
def study():
    return {
        (data, model): compared(second)
        for data in ("breast_cancer", "adult")
        for model, second in (("XGBoost", 0.9), ("logistic", 0.1))
    }


def test_the_summary_has_rates_with_their_intervals(study):
    table, found = fx.summarize(study, alpha=0.1), study["adult", "XGBoost"]
    assert (table.index.tolist(), table.index.names) == (list(study), ["data", "model"])
    assert table["irrelevant_first"].tolist() == [0.25, 0, 0.25, 0]
    line = table.iloc[2]
    assert (line.rows, line.undecided, line.scope) == (12, 0, "model")
    assert stats.binom.sf(2, 12, line.irrelevant_first_lower) == pytest.approx(0.05)
    assert stats.binom.cdf(3, 12, line.irrelevant_first_upper) == pytest.approx(0.05)
    assert (line.rbo_lower, line.rbo_upper) == pytest.approx(
        stats.t.interval(0.9, 11, found.rbo.mean(), stats.sem(found.rbo))
    )
    assert line.irrelevant_share == pytest.approx(0.25)
    with pytest.raises(fx.InputError, match="by name"):
        fx.summarize(found)


def test_an_undecided_feature_counts_in_the_upper_end_alone(tmp_path):
    document = json.loads(FIXTURE.read_bytes())
    document["relevance"][0]["relevant"] = [0]
    (tmp_path / "open.json").write_text(json.dumps(document))
    decided, undecided = (
        fx.summarize({"x": fx.Comparison.load(path)}).iloc[0] for path in (FIXTURE, tmp_path / "open.json")
    )
    assert (undecided.undecided, undecided.irrelevant_first) == (1, decided.irrelevant_first)
    for name in ("irrelevant_first", "outranks_relevant", "irrelevant_share"):
        assert undecided[f"{name}_lower"] == decided[f"{name}_lower"]
        assert undecided[f"{name}_upper"] > decided[f"{name}_upper"]


def test_several_comparisons_get_a_line_each(study):
    ax = fx.plots.overlap(study)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(map(", ".join, study))
    assert [bar.lines[0].get_xdata()[0] for bar in ax.containers[::2]] == [own.rbo.mean() for own in study.values()]


def written(table, tmp_path, ending="tex", **options):
    fx.save_table(table, path := tmp_path / f"table.{ending}", **options)
    return path.read_text("utf-8-sig")


def test_a_columns_digits_are_even(tmp_path):
    table = pd.DataFrame(
        {"a": [0.5, 1 / 3, 12.0], "b": [0.5, 1.0, np.nan], "p": [0.25, 1e-30, 0], "value": [0.123456, 2, 3]}
    )
    assert [line for line in written(table, tmp_path).splitlines() if line[0].isdigit()] == [
        r"0.50 & 0.5 & 0.25 & 0.123456 \\",
        r"0.33 & 1.0 & 1.0e-30 & 2 \\",
        r"12.00 &  & 0.00 & 3 \\",
    ]
    assert r"0.333 & 1.000 & 0.000 & 2 \\" in written(table, tmp_path, digits=3)
    assert "| 1e-30 " in written(table.set_index("p"), tmp_path, "md", digits=2)
    assert "0.3,1.0,0.0,2.0" in written(table, tmp_path, "csv", digits=1)


def test_headers_are_grouped_under_a_caption(tmp_path):
    columns = pd.MultiIndex.from_product([["SHAP", "nu_SHAP"], ["mean", "most"]])
    table = pd.DataFrame([[1, 2, 3, 4]], pd.Index(["adult"], name="data"), columns)
    text = written(table, tmp_path, caption="5% & more", label="tab:one")
    assert r" & \multicolumn{2}{c}{SHAP} & \multicolumn{2}{c}{nu\_SHAP} \\" in text
    assert r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}" in text
    assert "\\caption{5\\% \\& more}\n\\label{tab:one}" in text
    assert written(table, tmp_path, "md", caption="<b>").startswith("Table: \\<b\\>\n\n| data")
    for ending, options in (("tex", {"label": "a}b"}), ("csv", {"caption": "x"}), ("tex", {"digits": -1})):
        with pytest.raises(fx.InputError):
            written(table, tmp_path, ending, **options)


def test_reasons_and_changes_are_tables_too(tmp_path):
    oracle = fx.model_oracle(EITHER, POINTS[3:])
    assert r"R\&D & R\&D = 1 \\" in written(fx.find_axp(oracle, avoid=["a"]), tmp_path)
    assert r"R\&D & 1 & 0 & 0 & 0 & 2 & True \\" in written(fx.find_counterfactual(oracle), tmp_path)
    records = json.loads(written(fx.enumerate_explanations(oracle), tmp_path, "json"))
    assert [(own["number"], own["kind"]) for own in records] == [(1, "axp"), (2, "axp"), (3, "cxp"), (3, "cxp")]
    several = [fx.find_counterfactual(oracle, target=1), None]
    assert [own["cost"] for own in json.loads(written(several, tmp_path, "json"))] == [0, None]
    assert len(json.loads(written(fx.find_counterfactuals(fx.model_oracle(EITHER, POINTS[:1])), tmp_path, "json"))) == 2


def test_a_table_of_many_columns_goes_on_in_panels(tmp_path):
    table = pd.DataFrame(1_000 + np.arange(80).reshape(2, 40), pd.Index(["one", "two"], name="row"))
    lines = [line.removesuffix(r" \\").split(" & ") for line in written(table, tmp_path).splitlines()]
    for name, row in table.iterrows():
        panels = [cells[1:] for cells in lines if cells[0] == name]
        assert len(panels) > 1
        assert [int(cell.replace(",", "")) for cells in panels for cell in cells] == row.tolist()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_wide_tables_compile_and_fit_the_page(study, tmp_path):
    summary, long = (
        fx.summarize(study),
        pd.DataFrame({"rule": ["IF a ≤ 1 AND R&D = 'x_y' " * 9] * 2, "share": [-0.5, 1]}),
    )
    uneven = summary[1:3].rename({"logistic": "χ² and Δ logistic regression"})
    compared = study["adult", "XGBoost"]
    tables = [uneven, summary, summary.filter(like="first"), long, compared, compared.misleading()]
    body = "\n".join(
        written(table, tmp_path, **options) for table in tables for options in ({}, {"caption": "A_b", "digits": 3})
    )
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stdout
    assert "Overfull \\hbox" not in run.stdout
