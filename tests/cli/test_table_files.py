"""A table as people save it gives the same result as a clean one, or a message that names the cause."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from click.testing import CliRunner
from sklearn.compose import make_column_transformer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeRegressor

import formalxai as fx
from formalxai.cli.inputs import Inputs
from formalxai.cli.main import main
from formalxai.cli.parsing import parse_tolerance
from formalxai.cli.spellings import numbers_in
from formalxai.cli.table_files import read_cells

COMMAND = "pairwise {} --model price.skops --rows all --format csv"


def text(make, name="t.csv", encoding="utf-8"):
    return name, lambda homes: Path(name).write_bytes(make(homes).encode(encoding))


def csv(homes, **options):
    return homes.to_csv(**{"index": False} | options)


def titled_workbook(homes):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame([["Sales of 2024"]]).to_excel(book, index=False, header=False)
        homes.to_excel(book, startrow=2, startcol=1, index=False)


SAVED = {
    "tabs": text(lambda homes: csv(homes, sep="\t"), "t.tsv"),
    "pipes": text(lambda homes: csv(homes, sep="|")),
    "decimal commas": text(lambda homes: csv(homes, sep=";", decimal=",")),
    "thousands": text(lambda homes: csv(homes, float_format=lambda value: f"{value:,.2f}")),
    "mark and CRLF": text(lambda homes: csv(homes, lineterminator="\r\n"), encoding="utf-8-sig"),
    "UTF-16": text(lambda homes: csv(homes, sep="\t"), encoding="utf-16"),
    "empty rows": text(lambda homes: csv(homes).replace("\n", "\n,,,,\n\n", 3)),
    "title": text(lambda homes: "Sales of 2024\n\n" + csv(homes)),
    "respelled header": text(lambda homes: csv(homes.rename(columns=lambda name: f" {name.upper()} "))),
    "reordered and extra": text(lambda homes: csv(homes.iloc[:, ::-1].assign(note="1,5"))),
    "index": text(lambda homes: csv(homes, index=True)),
    "gzip": ("t.csv.gz", lambda homes: Path("t.csv.gz").write_bytes(gzip.compress(csv(homes).encode()))),
    "Parquet": ("t.parquet", lambda homes: homes.to_parquet("t.parquet")),
    "xlsx": ("t.xlsx", lambda homes: homes.to_excel("t.xlsx")),
    "xlsx with a title": ("t.xlsx", titled_workbook),
}


@pytest.fixture(scope="module")
def clean_result():
    return []


@pytest.mark.parametrize("way", SAVED)
def test_the_result_is_that_of_the_clean_file(run, homes, clean_result, way):
    clean_result += [] if clean_result else [run(COMMAND.format("homes.csv"))]
    name, save = SAVED[way]
    save(homes)
    assert [run(COMMAND.format(name))] == clean_result


@pytest.mark.parametrize("way", ["gzip", "Parquet", "xlsx"])
def test_a_truncated_file_gets_one_line(run, homes, way):
    name, save = SAVED[way]
    save(homes)
    Path(name).write_bytes(Path(name).read_bytes()[:-60])
    assert f"Cannot read {name}" in run(COMMAND.format(name), status=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b,y\n", "no rows"),
        ("a,b,y\n1,2,0\n3,4,1\n5,6\n", "Line 4"),
        ("a,b,y\n1,2,0\n3,4o,1\n5,6,1\n", "Line 3 of t.csv has '4o'"),
        ("a;b;y\n1,250;2;0\n3,500;4;1\n", "--decimal"),
        ("a;b;y\n1.250;2;0\n3.500;4;1\n", "--decimal"),
        ("a;b;y\n1,5;2.5;0\n3,5;4.5;1\n", "decimal commas"),
        ("a,y\n(1.5),0\n2.5-,1\n3,1\n", "Line 2 of t.csv has '(1.5)', which may be a negative"),
        ("a,a,y\n1,2,0\n3,4,1\n", "more than one column for 'a'"),
    ],
)
def test_a_doubtful_file_names_its_cause(run, content, message):
    Path("t.csv").write_text(content)
    assert message in run("axp t.csv --prediction y", status=1)


def test_the_decimal_option_settles_a_doubt(run):
    Path("t.csv").write_text("a;y\n1,250;0\n3,500;1\n")
    assert "a = 1.25 " in run("axp t.csv --prediction y --decimal ,")
    assert "a = 1250 " in run("axp t.csv --prediction y --decimal .")


def test_codes_with_leading_zeros_stay_text(run):
    Path("t.csv").write_text("zip,y\n01234,0\n1234,1\n")
    assert "zip = '01234'" in run("axp t.csv --prediction y")


def test_a_first_row_of_0_and_1_is_not_lost_as_a_header(run):
    Path("t.csv").write_text("0,1\n1,1\n0,0\n")
    assert "header" in run("axp t.csv --prediction 1", status=1)


def test_a_workbook_of_several_sheets_asks_which(run, homes):
    with pd.ExcelWriter("t.xlsx") as book:
        homes[::-1].to_excel(book, sheet_name="old")
        homes.to_excel(book, sheet_name="new")
    assert "'old', 'new'. Choose one with --sheet" in run(COMMAND.format("t.xlsx"), status=1)
    assert run(COMMAND.format("t.xlsx --sheet new")) == run(COMMAND.format("homes.csv"))


@pytest.mark.parametrize("last", [DecisionTreeRegressor(), KNeighborsRegressor(1)])
def test_text_is_spelled_as_the_model_learned_it(run, last):
    frame = pd.DataFrame({"city": [" Kent", "Köln", "Rome"]})
    front = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["city"]))
    skops.io.dump(make_pipeline(front, last).fit(frame, [10, 30, 0]), "m.skops")
    Path("t.csv").write_text("city,n\n Kent,1\nKo\u0308ln,2\n", "utf-8")
    assert "prediction 10.00, from 30.00" in run("pairwise t.csv --model m.skops")


def test_the_order_of_columns_does_not_choose_the_axp(run):
    for content in ("a,b,y\n1,1,0\n2,2,1\n", "y,b,a\n0,1,1\n1,2,2\n", "a,B,y\n1,1,0\n2,2,1\n"):
        Path("t.csv").write_text(content)
        assert "if b = 1 then" in run("axp t.csv --prediction y").lower()


@pytest.mark.parametrize(
    ("late", "meaning"),
    [
        ("Zürich", "Zürich"),
        ('"Washington, DC"', "Washington, DC"),
        ('"Kent"', "Kent"),
        ('"two\nlines"', "two\nlines"),
        ('"a ""b"" c"', 'a "b" c'),
        ('"a \\"b\\", c"', 'a "b", c'),
        ('"C:\\data\\"', "C:\\data\\"),
        ("'Washington, DC'", "Washington, DC"),
        ("'s-Hertogenbosch", "'s-Hertogenbosch"),
        ('"Kent" ', "Kent "),
        ('5" nail', '5" nail'),
    ],
)
def test_a_file_is_judged_on_all_its_lines(tmp_path, late, meaning):
    (path := tmp_path / "t.csv").write_text("city,y\n" + f"{'Bern' * 50},a\n" * 1100 + f"{late},b\nRome,c\n", "utf-8")
    assert read_cells(path, (), None).frame.city.tolist()[-2:] == [meaning, "Rome"]


def test_an_open_quote_swallows_no_rows(run):
    Path("t.csv").write_text('y,a\n0,x\n1,"y\n0,z\n1,w\n')
    assert "Line 3 of t.csv opens a quote" in run("axp t.csv --prediction y", status=1)


def test_the_expected_columns_settle_the_separator(run):
    Path("t.csv").write_text("tags;kind;size,y\n" + "a;b;c,0\nd;e;f,1\n" * 5)
    assert "'a;b;c'" in run("axp t.csv --prediction y")


def test_plain_numbers_are_read_as_the_pattern_reads_them():
    rng = np.random.default_rng(0)
    for point in ".," * 1500:
        cell = "".join(rng.choice(list("0012.,-+e\t"), rng.integers(1, 6)))
        by_pattern = numbers_in([cell, "−1"], point)  # this minus sign is not plain
        assert numbers_in([cell], point) == (by_pattern and by_pattern[:1])


@pytest.mark.parametrize(("label", "summary"), [("Total", "sum"), ("GRAND TOTAL:", "sum"), ("Average", "mean")])
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_closing_total_is_named_and_left_out(run, homes, name, label, summary):
    closed = pd.concat([homes, homes.select_dtypes("number").agg([summary]).round(2).set_axis([label])])
    (closed.to_csv if name == "t.csv" else closed.to_excel)(name)
    with pytest.warns(fx.FormalXAIWarning, match=f"Line 42 of {name} .'{label}'. sums up"):
        assert len(read_cells(Path(name), (), None).frame) == 40


@pytest.mark.filterwarnings("default::formalxai.FormalXAIWarning")
@pytest.mark.parametrize(
    ("last", "warning"),
    [
        ("Total,10,26,", "Line 6 of t.csv ('Total') sums up the lines above it, and is left out"),
        (",10,26,1", "Line 6 of t.csv has the sums"),
        ("Total,3,3,1", "Line 6 of t.csv ('Total') is read as a row"),
        ("Average,2.5,6.5,1", ""),
    ],
)
def test_a_line_that_may_be_a_total(run, last, warning):
    Path("t.csv").write_text(f"name,a,b,y\nAverage,1,5,0\nq,2,6,1\nr,3,7,0\ns,4,8,1\n{last}\n")
    result = CliRunner().invoke(main, ["axp", "t.csv", "--prediction", "y"])
    assert (result.exit_code, bool(result.stderr)) == (0, bool(warning))
    assert warning in result.stderr


def test_a_closing_note_is_named(tmp_path):
    (path := tmp_path / "t.csv").write_text("name,a,b\np,1,2\nq,3,4\nSource: survey,,\n")
    with pytest.warns(fx.FormalXAIWarning, match="Line 4 .* 'Source: survey'"):
        read_cells(path, (), None)


def test_a_column_of_dates(run):
    Path("t.csv").write_text("sold,y\n2024-01-31,0\n2024-02-01 14:30,1\nNA,1\n")
    inputs = Inputs(Path("t.csv"), None, None, "0", False, (), (), None, None, "y", feature_tolerance=["sold=36 h"])
    assert inputs.frame.sold.tolist() == [pd.Timestamp(2024, 1, 31), pd.Timestamp(2024, 2, 1, 14, 30), pd.NaT]
    assert parse_tolerance("36 h") == parse_tolerance("1.5d") == pd.Timedelta(hours=36)
    Path("t.csv").write_text("sold,y\n2024-01-31,0\n01/02/2024,1\n")
    assert "Line 3 of t.csv has '01/02/2024'" in run("axp t.csv --prediction y --date sold", status=1)
