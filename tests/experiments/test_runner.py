import multiprocessing
import os
import signal
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from experiments import runner
from experiments.__main__ import main
from experiments.runner import Unit, run


def square(number, folder, *_):
    """Note the call. If there is a file named kill, the first process to get to 2 dies."""
    if number == 2 and Path(folder, "kill").exists():
        Path(folder, "kill").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    with Path(folder, "calls").open("a") as log:
        print(number, file=log)
    return {"table": pd.DataFrame({"square": [number**2 / 8]})}


def units(folder, *more):
    return [Unit(f"square-{number}", square, (number, str(folder), *more)) for number in range(4)]


def squares(results):
    return [result["table"]["square"][0] for result in results]


def calls(folder):
    return (folder / "calls").read_text().split()


@pytest.mark.slow
def test_a_killed_run_resumes_without_loss_or_repeats(tmp_path):
    (tmp_path / "kill").touch()
    process = multiprocessing.get_context("spawn").Process(target=run, args=(units(tmp_path), tmp_path / "units"))
    process.start()
    process.join()
    assert (process.exitcode, calls(tmp_path)) == (-signal.SIGKILL, ["0", "1"])
    assert squares(run(units(tmp_path), tmp_path / "units")) == [0, 1 / 8, 4 / 8, 9 / 8]
    assert calls(tmp_path) == ["0", "1", "2", "3"]


def test_other_settings_or_other_data_are_never_reused(tmp_path):
    for seed, content, expected in ((0, "a", 4), (0, "a", 4), (1, "a", 8), (1, "b", 12)):
        (tmp_path / "data").write_text(content)
        run(units(tmp_path, seed, tmp_path / "data"), tmp_path / "units")
        assert len(calls(tmp_path)) == expected


def test_a_change_to_the_code_makes_a_unit_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "__file__", str(tmp_path / "runner.py"))
    for source, expected in (("x = 1", 4), ("x = 1", 4), ("x = 2", 8)):
        (tmp_path / "module.py").write_text(source)
        run(units(tmp_path), tmp_path / "units")
        assert len(calls(tmp_path)) == expected


def test_a_unit_that_cannot_be_written_whole_is_not_kept(tmp_path):
    with pytest.raises(AttributeError):
        run([Unit("broken", lambda: {"good": pd.DataFrame({"a": [1]}), "bad": None}, ())], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_processes_and_a_cluster_with_a_killed_worker(tmp_path, scheduler):
    expected = squares(run(units(tmp_path), tmp_path / "processes", n_jobs=2))
    (tmp_path / "kill").touch()
    assert (
        squares(run(units(tmp_path), tmp_path / "cluster", scheduler=scheduler)) == expected == [0, 1 / 8, 4 / 8, 9 / 8]
    )
    assert not (tmp_path / "kill").exists()


def test_missing_data_is_named_and_the_rest_is_reported(tmp_path):
    result = CliRunner().invoke(
        main, ["boolean", "home", "--quick", "--seed", "3", "--data", tmp_path, "--out", tmp_path / "out"]
    )
    assert result.exit_code == 1
    assert "Fetch kc_house_data.csv from" in result.stderr
    report = (tmp_path / "out" / "report.md").read_text("utf-8")
    assert all(part in report for part in ("Quick settings, seed 3", "shap 0.", "Skipped home", "## Boolean functions"))
    assert pd.read_csv(tmp_path / "out" / "boolean.csv")["nuSHAP"].sum() == 0
