"""Every example in the manual runs. A `text` block right after one is what it prints."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from experiments.datasets import locate
from formalxai.cli.main import main

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("encodings/*.md"))]
SLOW_PAGES = {"command-line.md", "python.md", "report.md", "reproducing.md", "studies.md"}
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)


def run_command(line):
    program, *arguments = shlex.split(line.removeprefix("$ "))
    if program == "python":
        return subprocess.run([sys.executable, *arguments], cwd=ROOT, check=True, capture_output=True, text=True).stdout
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert (program, result.exit_code) == ("formalxai", 0), result.output
    return result.stdout


def write_a_small_adult():
    """Made-up rows under some of adult's headings, so that the worked study runs without the data."""
    rng = np.random.default_rng(0)
    codes = ["workclass", "education", "marital-status", "occupation", "relationship", "race", "sex", "native-country"]
    table = pd.DataFrame(rng.integers(2, size=(200, 8)), columns=codes).assign(age=rng.integers(2, 7, 200) * 10)
    target = table["age"] / 30 + table["education"] + table["sex"] / 2 + rng.random(200) / 2 > 2.4
    table.assign(target=target.astype(int)).to_csv("adult.tsv.gz", sep="\t", index=False)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] if page.name in SLOW_PAGES else [])
        for page in PAGES
        if EXAMPLE.search(page.read_text("utf-8"))
    ],
)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if page.name == "studies.md":
        write_a_small_adult()
    names = {}
    for language, code, expected in EXAMPLE.findall(page.read_text("utf-8")):
        if language == "python":
            exec(code, names)
        printed = capsys.readouterr().out if language == "python" else "".join(map(run_command, code.splitlines()))
        assert printed == expected or not expected


@pytest.mark.slow
def test_the_worked_study_finds_what_the_manual_says(papers_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(locate(papers_data, "adult"), "adult.tsv.gz")
    page, names = (ROOT / "docs" / "studies.md").read_text("utf-8"), {}
    exec(EXAMPLE.search(page)[2], names)
    first = names["table"].query("irrelevant_first")
    assert len(first) == 3
    for row in first.itertuples():
        assert f"| {row.Index} | {row.irrelevant_share:.2f} | {row.shap_first} |" in page
    assert all(Path(name).stat().st_size for name in ("misleading.tex", "row.png", "global.png"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_in_the_manual():
    manual = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    options = {option.opts[0] for command in main.commands.values() for option in command.params}
    assert [option for option in options if option.startswith("--") and f"`{option}" not in manual] == []
