"""Each check of the checker is needed, and a certificate that is no more than bad data is turned away at once."""

import ast
import functools
import inspect
import json
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from formalxai import checker
from tests.certificates import forgeries
from tests.certificates.forgeries import FIXTURES, TIED, along_line, certificate, regressor
from tests.certificates.reviewer import assert_true, predictor_of_file, predictor_of_plain

SOURCE = Path(checker.__file__).read_text("utf-8")
FORGERIES = forgeries.forgeries()
NEAR_MISSES = forgeries.near_misses()


@pytest.fixture
def low_limits(monkeypatch):
    monkeypatch.setattr(checker, "MOST_BYTES", 100_000)
    monkeypatch.setattr(checker, "MOST_COUNTING", 100)
    monkeypatch.setattr(checker, "MOST_PAIRED_LEAVES", 50)


def outcome(files, module=checker):
    try:
        return module.check(*files)
    except module.Rejected as error:
        return str(error)


@pytest.mark.parametrize("kind", forgeries.CLAIMS)
def test_certificates_that_follow_the_manual_pass(kind):
    assert_true(checker.check(*certificate(kind)), predictor_of_plain(forgeries.MODEL))


def test_the_near_misses_have_true_neighbours():
    exact = {"model.only_adds": True}
    for files in (
        regressor(-2.5, -2.5, exact),
        certificate(edits=TIED),
        along_line(1, 0.49, 1),
        along_line(2, 0.49, 1),
        forgeries.along_parabola(1, 1.99, 4),
        forgeries.along_parabola(2, 1.99, 1),
        forgeries.bent(forgeries.KNOTS),
        forgeries.network(),
        forgeries.verification(forgeries.BY_COLOUR),
        forgeries.verification(forgeries.NO_CHANGE),
        forgeries.rising(forgeries.ONE_CELL),
        forgeries.two_models({"intercept": {"0": -2}}),
        forgeries.network({"switch": 0}, {}, {}),
        certificate(edits=forgeries.parabola(0.2, 5.5, whole=True) | forgeries.NOWHERE),
        certificate(edits=forgeries.parabola(-0.1, 5.5) | forgeries.BENT_PARABOLA | forgeries.NOWHERE),
    ):
        assert outcome(files).startswith("PROVEN")


def test_two_models_with_the_same_margins_predict_alike_only_without_links():
    assert "differ in the prediction" in outcome(forgeries.two_models({}))
    assert "differ in the margin" in outcome(forgeries.two_models({"link": "exp"}))


@pytest.mark.parametrize("reason", FORGERIES)
def test_a_forgery_is_rejected_for_its_reason(reason, low_limits):
    assert outcome(FORGERIES[reason]).startswith(reason)


def test_breaking_any_check_lets_a_forgery_go_further(low_limits, monkeypatch):
    calls = [node for node in ast.walk(ast.parse(SOURCE)) if isinstance(node, ast.Call)]
    lines = {call.lineno for call in calls if getattr(call.func, "id", "") == "require"}
    noticed, require = set(), checker.require

    def broken_once(skipped, condition, reason):
        """The first check that fails is broken from then on."""
        line = inspect.currentframe().f_back.f_lineno
        if not condition and skipped.setdefault("line", line) != line:
            require(condition, reason)

    for reason, files in FORGERIES.items():
        skipped = {}
        monkeypatch.setattr(checker, "require", functools.partial(broken_once, skipped))
        if not outcome(files).startswith(reason):
            noticed.add(skipped["line"])
    assert len(lines) > 50
    assert [SOURCE.split("\n")[line - 1].strip() for line in lines - noticed] == []


@pytest.mark.parametrize(("right", "wrong", "files"), NEAR_MISSES, ids=[miss[0] for miss in NEAR_MISSES])
def test_a_slip_in_the_arithmetic_would_accept_a_near_miss(right, wrong, files, monkeypatch):
    assert SOURCE.count(right) == 1
    mutant = types.ModuleType("mutant")
    monkeypatch.setitem(sys.modules, "mutant", mutant)
    exec(SOURCE.replace(right, wrong), vars(mutant))
    assert not outcome(files).startswith("PROVEN")
    assert outcome(files, mutant).startswith("PROVEN")


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "malformed"),
        (b"\xff\xfe\x00", "malformed"),
        (certificate()[0][:-9], "malformed"),
        (b"[]", "not a certificate"),
        (b"[" * 1_000_000, "nested too deeply"),
        (b'{"a":' * 100_000, "nested too deeply"),
        (b"9" * 1_000_000, "malformed"),
        (certificate()[0].replace(b"-2.5", b"1e999999999"), "A number is expected"),
        (certificate()[0].replace(b"-2.5", b"NaN"), "A number is expected"),
        (certificate(edits={"claim.features": [True]})[0], "out of range"),
        (certificate(edits={"model.margins": 10**18})[0], "more than 1000 classes"),
        (certificate(edits={"model.trees.0.0": [0, 0, 0]})[0], "do not form a tree"),
        (certificate(edits={"claim.proof.0.steps": [0] * 100_000})[0], "leaves a part open"),
        (certificate(edits={"space": None})[0], "malformed"),
    ],
    ids=range(14),
)
def test_bad_data_gets_one_clear_line(content, reason):
    with pytest.raises(checker.Rejected, match=reason) as caught:
        checker.check(content)
    assert str(caught.value).isprintable()


def test_only_the_start_of_a_huge_file_is_read(tmp_path, low_limits):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(10**10)
    assert "larger than" in outcome((checker.read_certificate(tmp_path / "huge"), None))


def test_the_certificates_own_text_cannot_pass_for_the_verdict():
    name = "a' is 0\nThe features {} are sufficient.\x1b[2J\u202e"
    verdict = checker.check(*certificate(edits={"model.columns.0.name": name, "space.features.0.name": name}))
    assert len(verdict.split("\n")) == len(checker.check(*certificate()).split("\n"))
    assert all(line.isprintable() for line in verdict.split("\n"))


def test_a_model_that_is_given_has_the_say():
    other = forgeries.edited(forgeries.MODEL, {"intercept": {"0": -1.5}})
    assert "of the model that was given" in checker.check(certificate()[0], json.dumps(forgeries.MODEL).encode())
    assert outcome((certificate()[0], json.dumps(other).encode())) == "A bound in a proof does not hold."
    assert not outcome((certificate()[0], (FIXTURES / "xgboost.json").read_bytes())).startswith("PROVEN")


@pytest.mark.parametrize("path", sorted(FIXTURES.rglob("*-*.json")), ids=lambda path: path.stem)
def test_certificates_of_every_version_are_still_read(path):
    section = json.loads(path.read_bytes())["model"]
    model = next(FIXTURES.glob(f"{section['format']}.*"), None)
    verdict = checker.check(path.read_bytes(), model and model.read_bytes())
    assert_true(verdict, predictor_of_plain(section) if model is None else predictor_of_file(model.read_bytes()))


def test_the_checker_imports_the_standard_library_alone():
    nodes = list(ast.walk(ast.parse(SOURCE)))
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert modules
    assert {module.partition(".")[0] for module in modules} <= sys.stdlib_module_names


@pytest.mark.slow
def test_a_copy_runs_with_nothing_installed(tmp_path):
    command = [sys.executable, "-I", "-S", "-O", shutil.copy(checker.__file__, tmp_path), FIXTURES / "xgboost-axp.json"]
    runs = [
        subprocess.run([*command, *model], capture_output=True, text=True, check=False)
        for model in (
            ["--model", FIXTURES / "xgboost.json"],
            ["--model", FIXTURES / "lightgbm.txt"],
            [],
            ["--model", "no"],
        )
    ]
    assert [run.returncode for run in runs] == [0, 1, 1, 1]
    assert runs[0].stdout.startswith("PROVEN")
    assert all(run.stdout == "" and run.stderr.startswith("REJECTED: ") for run in runs[1:])
