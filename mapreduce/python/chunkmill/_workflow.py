"""Notes on each of a mill's jobs which others it reads from, so that the status pages can draw them as one graph."""

import fnmatch
import glob
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

from chunkmill._graph import Files
from chunkmill._stage import Stage

# These keep a job's note within the engine's limit.
MAX_TEXT_CHARACTERS = 1000
MAX_LABEL_CHARACTERS = 80
MAX_NEEDS = 1000


class Workflow:
    def __init__(self) -> None:
        self._run = int.from_bytes(os.urandom(8))
        self._program = _text(os.path.basename(getattr(sys.modules.get("__main__"), "__file__", None) or "interactive"))
        self._numbers = itertools.count(1)
        # By output folder, the step that last wrote it.
        self._writers: dict[str, str] = {}

    def add(self, stage: Stage, output: str, call_site: str) -> dict[str, Any]:
        """The engine's `Workflow` for the job that runs the stage."""
        step, source = str(next(self._numbers)), stage.source
        paths = [*(source.paths if isinstance(source, Files) else ()), *(folder.path for folder in stage.folders)]
        needs = {self._writers[it] for path in paths for it in _with_parents(path) if it in self._writers}
        for pattern in (it for path in paths for it in _with_parents(path) if glob.has_magic(it)):
            needs.update(self._writers[it] for it in fnmatch.filter(list(self._writers), pattern))
        self._writers[output.rstrip("/")] = step
        nodes = [source if isinstance(source, Files) else None, *stage.map, stage.shuffle, *stage.reduce]
        return {
            "run": self._run,
            "kind": "python",
            "name": self._program,
            "step": step,
            "needs": {step: sorted(needs, key=int)[-MAX_NEEDS:]},
            "call_site": _text(call_site),
            "operators": _text(" → ".join(_text(node.label, MAX_LABEL_CHARACTERS) for node in nodes if node)) or None,
        }


def _with_parents(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _text(text: str, most: int = MAX_TEXT_CHARACTERS) -> str:
    """Valid Unicode, with the middle left out if it is long."""
    text = text.encode("utf-8", "backslashreplace").decode()
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"
