import json
from pathlib import Path

import numpy as np
import pandas as pd


def test_a_rule_as_text_json_picture_and_proof(run, homes):
    text = run("rule homes.csv --model dear.json --plot rule.png --certificate proof.json")
    assert "Proven within the data's ranges." in text
    assert Path("rule.png").stat().st_size > 5_000
    run("check proof.json --model dear.json")
    records = json.loads(run("rule homes.csv --model dear.json --rows 0-1 --format json"))
    area = records[1]["conditions"]["Floor area"]
    assert [(record["row"], record["proven"]) for record in records] == [(0, True), (1, True)]
    assert area["low"] <= homes["Floor area"][1] <= area["high"]


def test_a_table_of_one_row_does_not_narrow_the_space(run, homes):
    homes[:1].to_csv("one.csv", index=False)
    assert "Proven for all values" in run("rule one.csv --model dear.json")


def test_a_likely_rule_needs_only_predictions(run, homes):
    many = homes.sample(1_000, replace=True, random_state=0)
    many.drop(columns="price").to_csv("many.csv", index=False)
    assert "Not a proof" in run("rule many.csv --prediction dear --precision 0.9")
    assert "Not a proof" in run("rule many.csv --model dear.json --scope sample --precision 0.9 --over uniform")
    assert "--precision 0.95" in run("rule many.csv --prediction dear", status=1)


def test_avoid_leaves_a_feature_out(run):
    pd.DataFrame(np.array([[1, 1, 1], [0, 0, 0]]), columns=["a", "b", "y"]).to_csv("two.csv", index=False)
    assert "IF b = 1 THEN" in run("axp two.csv --prediction y")
    assert "IF a = 1 THEN" in run("axp two.csv --prediction y --avoid b")
    assert "not both" in run("axp two.csv --prediction y --avoid b --all", status=2)
