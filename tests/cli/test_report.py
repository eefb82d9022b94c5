"""Advice and reports on the command line."""

import json
from pathlib import Path

import joblib
import pytest
from sklearn.svm import SVC

import formalxai as fx


def test_the_report_is_that_of_the_python_interface(run, homes):
    run(
        "report homes.csv --model price.skops --rows 0,2 --protected city --increase beds --label",
        "floor area=Area (a=b)",
    )
    data = homes.iloc[:, :3]
    own = fx.report(
        "price.skops", data, data.iloc[[0, 2]], protected=["city"], increase=["beds"], labels={0: "Area (a=b)"}
    )
    assert Path("report.html").read_text("utf-8") == own.html


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--out report.pdf", "misnamed"),
        ("--out homes.csv", "one of the inputs"),
        ("--step beds=-1", "above 0"),
        ("--label city=Town", "--label"),
    ],
)
def test_a_mistake_writes_nothing(run, line, words):
    assert words in run(f"report homes.csv --model dear.json {line}", status=1)
    assert not list(Path().glob("report.*"))


def test_one_set_of_options_serves_many_rows(run, homes):
    line = "counterfactual homes.csv --model dear.json --data homes.csv --rows all --target 1 --format json"
    records = json.loads(
        run(f"{line} --probability 0.6", "--increase", "floor area", "--decrease", "beds", "--step", "floor area=300")
    )
    changes = [own["changes"] for own in records if own["changes"]]
    assert len(changes) > 5
    assert all(
        (own["Floor area"]["to"] - own["Floor area"]["from"]) % 300 == 0 for own in changes if "Floor area" in own
    )
    assert all(own["beds"]["to"] < own["beds"]["from"] for own in changes if "beds" in own)
    assert all(
        own["probability"] >= 0.6 and own["ranges"].keys() == own["changes"].keys() for own in records if own["changes"]
    )


def test_a_black_box_gets_a_change_that_is_no_proof(run, invoke, homes):
    joblib.dump(SVC().fit(homes[["beds"]], homes.beds > 2), "box.joblib")
    result = invoke("counterfactual homes.csv --model box.joblib --allow-pickle --rows 0-1")
    assert result.exit_code == 0
    assert result.stdout.count("That is no proof") == 2
