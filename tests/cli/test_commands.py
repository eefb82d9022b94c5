import json
import os
import re
import subprocess
import sys
from io import StringIO
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

import formalxai as fx


def test_explain_in_every_format(run, homes):
    expected = fx.NuShapExplainer("dear.json")(homes.iloc[[0, 2, 3]])
    command = "explain homes.csv --model dear.json --rows 0,2-3"
    assert "row 3; prediction" in run(command)
    run(f"{command} --out scores.json --plot scores.png")
    assert np.array_equal(fx.Attribution.load("scores.json").values, expected.values)
    assert Path("scores.png").read_bytes().startswith(b"\x89PNG")
    table = pd.read_csv(StringIO(run(f"{command} --format csv")))
    assert (table.row.tolist(), table.score.tolist()) == ([0, 0, 2, 2, 3, 3], expected.values.ravel().tolist())


def test_a_prediction_column_stands_in_for_a_model(run, homes):
    run("explain homes.csv --prediction dear --drop price --text city --rows 1 --out scores.json")
    expected = fx.nushap(fx.SampleOracle(homes.iloc[:, :3], homes.dear, homes.iloc[1:2, :3], homes.dear[1]))
    assert fx.Attribution.load("scores.json").values[0].tolist() == expected.values.tolist()


def test_axps_and_cxps(run, homes):
    oracle = fx.model_oracle("price.skops", homes[:1], similarity=fx.Similarity(prediction=30_000))
    command = "homes.csv --model price.skops --tolerance 30000"
    for backend in ("auto", "sat", "smt"):
        assert run(f"axp {command} --backend {backend}") == f"row 0: {fx.find_axp(oracle)}\n"
    listed = json.loads(run(f"cxp {command} --all --format json"))
    assert [tuple(line["features"]) for line in listed] == [cxp.names for cxp in fx.enumerate_explanations(oracle).cxps]
    assert all(line["complete"] and len(line["witness"]) == 3 for line in listed)


def test_domains_and_feature_tolerances(run, homes):
    area, beds = homes.iloc[0, :2]
    assert "ALWAYS" in run(
        "axp homes.csv --model dear.json --domain", f"Floor area={area}..{area + 1}", "--domain", f"beds={beds}"
    )
    assert f"{area * 0.99:.10g} ≤ Floor area" in run(
        "axp homes.csv --model dear.json --feature-tolerance floor_area=1%"
    )


@pytest.mark.parametrize(
    ("name", "write"), [("m.cnf", fx.encodings.dimacs), ("m.wcnf", fx.encodings.wcnf), ("m.smt2", fx.encodings.smtlib)]
)
def test_encode(run, homes, name, write):
    run(f"encode homes.csv --model dear.json --fix beds --out {name}")
    assert Path(name).read_text() == write("dear.json", homes[:1], fixed=["beds"])


def test_pairwise(run, homes):
    run("pairwise homes.csv --model price.skops --match dear --within beds=1 --rows 0-2 --out p.json --plot p.svg")
    expected = fx.PairwiseExplainer("price.skops", homes, pairs=fx.Comparable(match=["dear"], within={"beds": 1}))(
        homes[:3]
    )
    assert np.array_equal(fx.Attribution.load("p.json").values, expected.values)
    homes[5:6].to_csv("other.csv", index=False)
    assert "class 0; raw" in run(
        "pairwise homes.csv --model dear.json --reference other.csv --output raw --target 0 --plot w.png"
    )


def test_compare(run, homes):
    lines = json.loads(run("compare homes.csv --model dear.json --rows 0-2 --format json --plot c.png"))
    assert [line["rbo"] for line in lines] == fx.compare("dear.json", homes, homes[:3]).rbo.tolist()
    assert "beside nuSHAP on the model" in run("compare homes.csv --model dear.json --scope model --plot c.pdf")


@pytest.mark.slow
def test_a_pickled_black_box(run, homes):
    joblib.dump(KNeighborsClassifier(1, p=1).fit(homes.iloc[:, :2], homes.dear), "knn.joblib")
    assert "--allow-pickle" in run("explain homes.csv --model knn.joblib", status=1)
    assert "--scope sample" in run("explain homes.csv --model knn.joblib --allow-pickle", status=1)
    assert "on a sample" in run("explain homes.csv --model knn.joblib --allow-pickle --scope sample --budget 100")


def test_the_users_text_stays_text(run):
    pd.DataFrame({"=cmd()": ["+1x", "@b"], "[red]b\x1b[2J": [-1, -1], "y": [0, 1]}).to_csv("odd.csv", index=False)
    shown = run("explain odd.csv --prediction y")
    assert r"[red]b\x1b[2J" in shown
    table = pd.read_csv(StringIO(run("explain odd.csv --prediction y --format csv")))
    assert (table.feature[0], table.value.tolist()) == ("'=cmd()", ["'+1x", "-1"])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("explain homes.csv", "--model"),
        ("explain nowhere.csv --model dear.json", "No such file"),
        ("explain homes.csv --model homes.csv", "not a model"),
        ("explain dear.json --model dear.json", "dear.json"),
        ("explain price.skops --model dear.json", "price.skops"),
        ("explain homes.csv --model dear.json --rows 40", "the table has 40 rows"),
        ("explain homes.csv --model dear.json --rows 3-1", "0,4,10-19"),
        ("explain homes.csv --model dear.json --epsilon 2", "between 0 and 1"),
        ("explain homes.csv --model dear.json --out homes.csv", "one of the inputs"),
        ("explain homes.csv --model dear.json --out nowhere/a.csv", "no folder"),
        ("explain homes.csv --model dear.json --drop beds", "no column 'beds'"),
        ("axp homes.csv --model price.skops", "--tolerance"),
        ("axp homes.csv --model dear.json --domain beds", "COLUMN=VALUE"),
    ],
)
def test_a_mistake_gets_one_line(run, line, message):
    assert message in run(line, status=1)


def test_a_missing_extra_names_its_install_command(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    assert 'pip install ".[xgboost]"' in run("axp homes.csv --model dear.json", status=1)


def in_a_new_interpreter(script, folder, **environment):
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=os.environ | environment,
        check=True,
        capture_output=True,
        text=True,
    ).stdout


@pytest.mark.slow
def test_help_imports_nothing_heavy(tmp_path):
    script = (
        "import sys; from formalxai.cli.main import main; main(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    assert not {"numpy", "numba", "pandas", "sklearn"} & set(in_a_new_interpreter(script, tmp_path).split())


@pytest.mark.slow
def test_a_second_demo_compiles_nothing(tmp_path):
    script = "from formalxai.cli.main import main; main(['demo'], standalone_mode=False)"
    in_a_new_interpreter(script, tmp_path)
    count = "from formalxai.runtime.compiling import KERNELS; print(sum(len(k.stats.cache_misses) for k in KERNELS))"
    second = in_a_new_interpreter(f"{script}; {count}", tmp_path)
    assert second.splitlines()[-1] == "0"
    shown = re.search(r"```text\n(.*?)```", (Path(__file__).parents[2] / "README.md").read_text("utf-8"), re.DOTALL)[1]
    assert shown in second
    assert (tmp_path / "formalxai-demo.png").is_file()
