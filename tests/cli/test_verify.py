"""`formalxai verify`, as a guard of a retraining would use it."""

import json
from pathlib import Path

import joblib
import pytest
from sklearn.svm import SVC
from xgboost import XGBRegressor

import formalxai as fx

TABLE = "verify homes.csv --model"


@pytest.fixture
def verify(run, invoke, homes):
    """`run` has written the files. This gives the status and both streams."""
    XGBRegressor(n_estimators=4, monotone_constraints=(1, 1)).fit(homes.iloc[:, :2], homes.price).save_model("new.json")
    XGBRegressor(n_estimators=3, monotone_constraints=(1, 1)).fit(homes.iloc[:, :2], homes.price).save_model("old.json")
    return lambda line, *more: invoke(f"{TABLE} {line}", *more)


def test_the_status_tells_the_verdict(verify, homes):
    joblib.dump(SVC().fit(homes[["beds"]], homes.beds > 2), "box.joblib")
    holds, fails = (verify(f"new.json --{way} beds") for way in ("increasing", "decreasing"))
    undecided = verify("box.joblib --allow-pickle --increasing beds")
    assert [(own.exit_code, own.stdout.split(":")[0]) for own in (holds, fails, undecided)] == [
        (0, "HOLDS"),
        (3, "FAILS"),
        (4, "UNDECIDED"),
    ]


def test_the_record_is_that_of_the_python_interface(verify, homes):
    assert verify("price.skops --invariant city --tolerance 100 --out found.json --plot found.png").exit_code == 3
    (record,) = json.loads(Path("found.json").read_text("utf-8"))
    found = fx.verify_invariant("price.skops", homes.iloc[:, :3], "city", tolerance=100)
    assert (record["holds"], record["rows"]) == (False, found.rows.nonzero()[0].tolist())
    assert (record["worst_lower"], record["worst_upper"]) == found.worst
    assert record["witness"] == found.witness.to_dict("records")
    assert Path("found.png").stat().st_size
    assert verify("price.skops --invariant city --domain city=NA").exit_code == 0


@pytest.mark.parametrize("form", ["csv", "latex", "markdown"])
def test_other_formats(verify, form):
    assert "never lowers" in verify(f"new.json --increasing beds --format {form}").stdout


def test_a_certificate_of_two_models_is_checked_against_both(verify, invoke):
    assert verify("old.json --other new.json --certificate proof.json").exit_code == 3
    assert "never differ" in invoke("check proof.json --model old.json --other new.json").stdout
    XGBRegressor(n_estimators=1).fit([[0, 0]], [0]).save_model("third.json")
    for files in ("--model old.json", "--model old.json --other third.json", "--model old.json --other dear.json"):
        assert invoke(f"check proof.json {files}").stderr.startswith("REJECTED")


def test_a_failure_without_a_certificate_keeps_its_status(verify):
    result = verify("dear.json --certificate proof.json --invariant", "floor area")
    assert (result.exit_code, Path("proof.json").exists()) == (3, False)
    assert "No certificate is saved" in result.stderr


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("new.json", 2, "Ask one question"),
        ("new.json --invariant beds --other old.json", 2, "Ask one question"),
        ("new.json --invariant bed", 1, "no column 'bed'"),
        ("new.json --increasing beds --decreasing beds", 1, "cannot be in both --increasing"),
        ("price.skops --increasing city", 1, "without an order"),
        ("new.json --other dear.json", 1, "predict different things"),
        ("new.json --other price.skops", 1, "different columns"),
        ("price.skops --other new.json", 1, "different columns"),
        ("new.json --other old.json --out old.json", 1, "old.json"),
        ("dear.json --invariant beds --tolerance 1", 1, "--output raw"),
    ],
)
def test_a_mistake_is_no_verdict(verify, line, status, words):
    result = verify(line)
    assert (result.exit_code, result.stdout) == (status, "")
    assert words in result.stderr
