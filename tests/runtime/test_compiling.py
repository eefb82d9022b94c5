import importlib
import sys

import numba

from formalxai.runtime.compiling import compiled


def next_number(number: int):
    return number + 1


def test_a_kernel_runs_where_there_is_nowhere_to_cache_it(tmp_path, monkeypatch):
    """As in a read-only install without a home folder."""
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    assert compiled(next_number)(1) == 2


def test_the_cache_notices_a_change_to_a_helper_or_a_constant_in_another_file(tmp_path, monkeypatch):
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
