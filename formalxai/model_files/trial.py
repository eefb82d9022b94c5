"""Files that cannot be checked before native code reads them: pickles and CatBoost's. A child process tries first."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from formalxai.model_files import catboost_files
from formalxai.model_files.objects import predict_once, restored
from formalxai.model_files.structure import expect
from formalxai.models.anatomy import Anatomy, library_of


def load(path: Path, kind: str) -> Any:
    """`kind` is "pickle" or "catboost". Errors are left to the second load, which can see this program's classes."""
    command = [sys.executable, "-P", "-m", __name__, os.fspath(path), kind]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=environment, check=False)
    expect(child.returncode in (0, 1), "its library crashes on it")  # 1 is an exception, and no crash
    return _load(path, kind)


def _load(path: Path, kind: str) -> Any:
    import joblib

    return catboost_files.load(path) if kind == "catboost" else restored(lambda: joblib.load(path), str(path))


def _try(path: Path, kind: str) -> None:
    model = _load(path, kind)
    with suppress(Exception):
        predict_once(model)
    final = Anatomy.of(model).final
    if library_of(final) == "catboost":
        catboost_files.exercise(final)


if __name__ == "__main__":
    with suppress(Exception):
        _try(Path(sys.argv[1]), sys.argv[2])
