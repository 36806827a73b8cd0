"""Where the code of a job's tasks comes from."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from chunkmill._functions import Function


class Environment:
    def __init__(self, files: Sequence[str | os.PathLike[str]], env: Mapping[str, str]) -> None:
        self._files = [(os.path.abspath(file), Path(file).name) for file in files]
        self._env = dict(env)

    def prepare(self, folder: Path, functions: list[Function]) -> tuple[str, list[tuple[str, str]], dict[str, str]]:
        """The program that starts a task, the files to ship, and the tasks' variables."""
        launcher = folder / "python-task"
        if not launcher.exists():
            launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -u -m chunkmill._task "$@"\n')
        path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
        return str(launcher), self._files, {"PYTHONHASHSEED": "0", "PYTHONPATH": path, **self._env}
