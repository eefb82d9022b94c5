"""Run a function on the package as it was in a release, which comes from the history of this clone."""

import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import formalxai as fx
from experiments.benchmarks.measuring import apart

T = TypeVar("T")

FIRST, LAST = "0ebacd5", "4e95ac9"


class Package(NamedTuple):
    folder: Path  # the one that holds formalxai/

    def apart(self, function: Callable[..., T], *arguments: Any) -> T:
        """A new process inherits this one's path, and so imports the package from the folder."""
        sys.path.insert(0, str(self.folder))
        try:
            found: T = apart(self._checked, function, *arguments)
            return found
        finally:
            sys.path.remove(str(self.folder))

    def _checked(self, function: Callable[..., T], *arguments: Any) -> T:
        assert Path(fx.__file__).is_relative_to(self.folder)
        return function(*arguments)


TODAY = Package(Path(fx.__file__).parents[1])


@contextmanager
def released(commit: str) -> Iterator[Package]:
    archive = subprocess.run(
        ["git", "archive", commit, "formalxai"], cwd=Path(__file__).parents[2], check=True, capture_output=True
    )
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        yield Package(Path(folder))
