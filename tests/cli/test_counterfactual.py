import json
from pathlib import Path

import pandas as pd
import skops.io

DEAR = "counterfactual homes.csv --model dear.json --data homes.csv"
PRICE = "counterfactual homes.csv --model price.skops --data homes.csv"


def test_a_range_of_prices_is_reached_without_the_fixed_column(run, homes):
    (found,) = json.loads(run(f"{PRICE} --target 100000..150000 --fix city --weight beds=0.01 --format json"))
    assert found["optimal"] and found["changes"] and "city" not in found["changes"]
    model = skops.io.load("price.skops", trusted=skops.io.get_untrusted_types(file="price.skops"))
    assert 100_000 <= model.predict(pd.DataFrame([found["point"]]))[0] == found["prediction"] <= 150_000


def test_the_next_best_are_listed_and_drawn(run):
    run(f"{PRICE} --tolerance 5000 --count 3 --out changes.csv --plot changes.png")
    table = pd.read_csv("changes.csv")
    assert table["rank"].tolist() == list(range(1, len(table) + 1)) and len(table) > 1
    assert table.cost.is_monotonic_increasing and Path("changes.png").stat().st_size


def test_a_class_is_a_target_and_none_is_a_proof(run):
    printed = run(f"{DEAR} --rows 0-9 --target 1")
    assert "prediction changes from 0 to 1" in printed and "Nothing need change" in printed
    assert "It is proven that no change meets the request" in run(f"{DEAR} --max-changes 0")


def test_mistakes_get_one_line(run):
    assert "The weight of 'beds' must be" in run(f"{DEAR} --weight beds=-1", status=1)
    assert "--target must be one or more of the classes 0, 1" in run(f"{DEAR} --target 7", status=1)
    assert "--target must be a range" in run(f"{PRICE} --target 9..1", status=1)
    assert "--max-changes must be" in run(f"{DEAR} --max-changes -1", status=1)
    assert "--tolerance" in run(PRICE, status=1)
