import importlib
import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest
from click.testing import CliRunner

from formalxai.cli.main import main
from formalxai.runtime import kernel_cache, precompiling
from formalxai.runtime.arrays import Floats, Int32s
from formalxai.runtime.compiling import compiled, inner
from formalxai.runtime.kernel_cache import KernelCache
from formalxai.runtime.records import record
from formalxai.runtime.workers import Workers


def next_number(number: int):
    return number + 1


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """Two empty caches in place of the real ones, in a process that has said and saved nothing yet."""
    both = [tmp_path / "install", tmp_path / "home"]
    monkeypatch.setattr(kernel_cache, "cache_folders", lambda: both)
    monkeypatch.setattr(KernelCache, "last_save_worked", None)
    kernel_cache._say_once.cache_clear()
    return both


def was_loaded():
    kernel = compiled(next_number)
    assert kernel(1) == 2
    return bool(kernel.stats.cache_hits)


def test_a_cache_that_cannot_be_written_costs_time_and_says_so_once(folders, capsys):
    for folder in folders:
        folder.touch()
    assert not was_loaded()
    assert not was_loaded()
    assert capsys.readouterr().err.count("NUMBA_CACHE_DIR") == 1


def test_a_read_only_cache_is_used_and_the_next_one_takes_what_it_lacks(folders, monkeypatch, capsys):
    assert not was_loaded()
    write = type(folders[0]).write_bytes

    def refuse(path, content):
        if path.parent == folders[0]:
            raise PermissionError
        return write(path, content)

    monkeypatch.setattr(type(folders[0]), "write_bytes", refuse)
    assert was_loaded()
    assert compiled(add_up)(Pair(Weighted(np.ones(1), 1.0), np.zeros(1, np.int32))) == 1
    assert [[path.name.partition("-")[0] for path in folder.iterdir()] for folder in folders] == [
        ["next_number"],
        ["add_up"],
    ]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:-9], lambda old: old[:900] + b"?!" + old[902:]])
def test_a_damaged_file_is_replaced(folders, damage):
    was_loaded()
    (path,) = folders[0].iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert not compiled(next_number).is_kept  # so `formalxai compile` replaces it too
    assert not was_loaded()
    assert was_loaded()


@pytest.mark.parametrize("where", ["terminal", "notebook", "pipe"])
def test_compiling_is_announced_once_where_somebody_looks(folders, monkeypatch, capsys, where):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: where == "terminal")
    monkeypatch.setattr(kernel_cache.multiprocessing, "parent_process", lambda: None)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if where == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    was_loaded()
    assert capsys.readouterr().err.count("That happens once") == (where != "pipe")
    kernel_cache._say_once.cache_clear()
    assert was_loaded()
    assert not capsys.readouterr().err


@record
class Weighted(NamedTuple):
    values: Floats
    weight: float


@record
class Pair(NamedTuple):
    first: Weighted
    places: Int32s


@inner
def take(part: Weighted, place: int):
    part.values[place] *= part.weight
    return part.values[place]


def add_up(pair: Pair):
    total = take(pair.first, 0)
    for place in pair.places[1:]:
        total += take(pair.first, place)
    return total


def test_a_kernel_reads_and_writes_through_records_within_records(folders):
    pair = Pair(Weighted(np.array([1.0, 2, 3]), 10.0), np.array([0, 2, 2], np.int32))
    assert compiled(add_up)(pair) == 10 + 30 + 300
    assert pair.first.values.tolist() == [10, 2, 300]


def test_an_inner_kernel_is_translated_once_for_constants_and_integers_of_any_width(folders, monkeypatch):
    translated, translate = [], numba.core.compiler.compile_extra

    def spy(typing, target, function, *others, **options):
        translated.append(function)
        return translate(typing, target, function, *others, **options)

    monkeypatch.setattr(numba.core.compiler, "compile_extra", spy)
    monkeypatch.setitem(globals(), "take", inner(take.py_func))
    compiled(add_up)(Pair(Weighted(np.ones(2), 1.0), np.arange(2, dtype=np.int32)))
    assert translated.count(take.py_func) == 1


def test_the_command_says_when_nothing_can_be_kept(folders, monkeypatch):
    for folder in folders:
        folder.touch()
    monkeypatch.setattr(precompiling, "all_kernels", lambda: [compiled(next_number)])
    monkeypatch.setattr(precompiling.pkgutil, "resolve_name", lambda _: compiled(next_number))
    ran = CliRunner().invoke(main, ["compile"])
    assert ran.exit_code == 1
    assert "Set NUMBA_CACHE_DIR" in ran.output


def cache_without(folder, *names):
    """The environment of a process whose cache has all kernels but these."""
    precompiling.compile_all(1)
    (folder / "formalxai").mkdir()
    for kernel in precompiling.all_kernels():
        name = kernel._cache._file_name(kernel.declared, kernel.targetctx)
        if kernel.__name__ not in names:
            kept = next(place / name for place in kernel_cache.cache_folders() if (place / name).exists())
            shutil.copy(kept, folder / "formalxai")
    return os.environ | {"NUMBA_CACHE_DIR": str(folder)}


def output_of(script, environment):
    return subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.slow
def test_the_command_compiles_what_is_missing(tmp_path):
    script = "from formalxai.cli.main import main\nfor _ in range(2): main(['compile'], standalone_mode=False)"
    said = output_of(script, cache_without(tmp_path, "shuffle", "_locate"))
    assert said.splitlines() == ["Compiled 2 kernels.", "All kernels are compiled already."]


@pytest.mark.slow
@pytest.mark.skipif(Workers(-1).threads < 2, reason="needs a core to spare")
def test_a_spare_core_compiles_what_comes_later(tmp_path):
    script = """
import formalxai as fx
from formalxai.runtime.compiling import KERNELS
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
X, y = load_iris(return_X_y=True)
fx.NuShapExplainer(RandomForestClassifier(3).fit(X, y), X, method="sampling", epsilon=0.1)(X[0])
print(*(kernel.__name__ for kernel in KERNELS if kernel.stats.cache_misses))
"""
    assert output_of(script, cache_without(tmp_path, "add_leaves", "settle_at_home")).split() == ["add_leaves"]
    assert len(list(tmp_path.glob("formalxai/settle_at_home-*"))) == 1


def test_the_cache_notices_a_change_to_a_helper_or_a_constant_in_another_file(folders, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "outer.py").write_text(
        "from formalxai.runtime.compiling import compiled\nfrom inner import helper\n"
        "@compiled\ndef kernel(x: int):\n    return helper(x)\n"
    )
    found = []
    for step, sign in [(1, "+"), (2, "+"), (2, "-"), (2, "-")]:
        (tmp_path / "inner.py").write_text(
            f"from formalxai.runtime.compiling import inline\nSTEP = {step}\n"
            f"@inline\ndef helper(x):\n    return x {sign} STEP\n"
        )
        importlib.invalidate_caches()
        kernel = importlib.import_module("outer").kernel
        found.append(kernel(10))
        del sys.modules["outer"], sys.modules["inner"]
    assert found == [11, 12, 8, 8]
    assert kernel.stats.cache_hits
