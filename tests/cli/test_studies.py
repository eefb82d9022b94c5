import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from xgboost import XGBClassifier

import formalxai as fx
from formalxai.attribution.nushap import rows as row_scores

COMPARE = "compare homes.csv --model dear.json --scope model --rows 3,1"


def test_treeshap_and_the_misleading_rows(run, homes):
    text = run(f"{COMPARE} --shap-explainer tree --misleading --format csv --global-plot global.png")
    (model := XGBClassifier()).load_model("dear.json")
    expected = fx.compare(model, homes, homes.iloc[[3, 1]], shap_explainer="tree", scope="model").misleading()
    frame = pd.read_csv(io.StringIO(text), index_col="row")
    pd.testing.assert_series_equal(frame["irrelevant_share"], expected["irrelevant_share"].rename_axis("row"))
    assert Path("global.png").stat().st_size > 5_000
    assert "irrelevant_share" in run(f"{COMPARE} --shap-explainer tree --misleading")


def test_the_users_own_scores(run):
    scores = pd.DataFrame({"beds": np.arange(40.0), "Floor area": 2.5})
    scores.to_csv("all.csv")
    scores.iloc[[3, 1]].to_csv("some.csv", index=False, sep=";", decimal=",")
    np.save("all.npy", scores.to_numpy()[:, ::-1])
    for name in ("all.csv", "some.csv", "all.npy"):
        found = json.loads(run(f"{COMPARE} --scores {name} --format json"))
        assert [line["shap_top"][0] for line in found] == ["beds", "Floor area"]
    scores[:5].to_csv("few.csv", index=False)
    assert "shape (5, 2)" in run(f"{COMPARE} --scores few.csv", status=1)
    assert "not both" in run(f"{COMPARE} --scores all.csv --shap-explainer tree", status=2)
    assert "one of the inputs" in run(f"{COMPARE} --scores all.csv --out all.csv", status=1)


@pytest.mark.parametrize("command", ["explain", "pairwise", "axp", "compare --shap-explainer tree --scope model"])
@pytest.mark.filterwarnings("ignore:The table may be wider")
def test_an_ending_gives_its_format_or_an_error(run, command):
    line = f"{command} homes.csv --model dear.json --out"
    run(f"{line} a.tex"), run(f"{line} a.md")
    assert re.match(r"(\{.*\n)?\\begin\{tabular\}", Path("a.tex").read_text("utf-8"))  # perhaps in smaller type
    assert Path("a.md").read_text("utf-8").splitlines()[1].startswith("|--")
    assert ".tex" in run(f"{line} a.docx", status=1)
    assert not Path("a.docx").exists()


@pytest.mark.parametrize("source", ["--model dear.json", "--prediction dear --drop price --text city"])
def test_a_checkpoint_serves_finished_rows(run, source, monkeypatch):
    line, score, calls = f"explain homes.csv {source} --format csv", row_scores.score, []
    expected = run(f"{line} --rows 0-3")
    monkeypatch.setattr(row_scores, "score", lambda *arguments: calls.append(1) or score(*arguments))
    run(f"{line} --rows 1,2 --checkpoint kept")
    assert (run(f"{line} --rows 0-3 --checkpoint kept"), len(calls)) == (expected, 4)
    run(f"{line} --rows 1 --checkpoint kept --feature-tolerance beds=1")
    run(f"{line} --rows 1 --checkpoint kept --seed 1")
    assert len(calls) == 6
    assert "must be a folder" in run(f"{line} --checkpoint price.skops", status=1)
