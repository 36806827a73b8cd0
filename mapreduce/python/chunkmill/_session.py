"""What one mill holds: its connection, its default options, and the space for its intermediate results."""

import itertools
import os
import pickle
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from chunkmill._environment import Environment
from chunkmill._functions import SHIPPED_NAME, Function
from chunkmill._native import ChunkmillError, Client
from chunkmill._results import Folder


@dataclass(frozen=True)
class Launch:
    """How a job's tasks start. Each of `files` is a source, and the name that tasks know it by."""

    program: str
    files: list[tuple[str, str]]
    env: dict[str, str]


class Session:
    def __init__(self, client: Client, environment: Environment, options: dict[str, Any]) -> None:
        self.client = client
        self.options = options
        self.storing = threading.Lock()
        self._environment = environment
        self._process = os.getpid()
        self._numbers = itertools.count()
        self._kept: list[object] = []
        self._folder = os.path.realpath(tempfile.mkdtemp(prefix="chunkmill-"))
        # It removes the folder when its input ends, which is also when this process is killed.
        cleaner = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; rm -rf -- "$0"', self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.close = weakref.finalize(self, _clean_up, cleaner, self._process)

    def check_open(self) -> None:
        if os.getpid() != self._process:
            raise ChunkmillError("this mill belongs to the process that forked this one; make a new mill here")
        if not self.close.alive:
            raise ChunkmillError("the mill is closed")

    def path(self, path: str | os.PathLike[str]) -> str:
        """A user's path as jobs take it. A relative one is fixed now, since the working folder may change."""
        text = os.fspath(path)
        return text if "://" in text or not text else os.path.abspath(text)

    def new_folder(self) -> Folder:
        return Folder(f"{self._folder}/{next(self._numbers)}", partial(_remove, self.client))

    def keep_until_closed(self, holder: object) -> None:
        self._kept.append(holder)

    @contextmanager
    def launch(self, functions: list[Function], stored: list[tuple[str, str]]) -> Iterator[Launch]:
        """`stored` are intermediate files to ship. The files must last until the job has ended."""
        pickles = Path(self._folder, f"functions-{next(self._numbers)}")
        pickles.write_bytes(pickle.dumps([function.pickle for function in functions]))
        try:
            program, files, env = self._environment.prepare(Path(self._folder), functions)
            yield Launch(program, [*files, (str(pickles), SHIPPED_NAME), *stored], env)
        finally:
            pickles.unlink(missing_ok=True)


def _remove(client: Client, folder: str) -> None:
    # What is left goes with the whole mill.
    with suppress(ChunkmillError):
        client.remove(folder)


def _clean_up(cleaner: subprocess.Popen[bytes], process: int) -> None:
    if os.getpid() == process:
        cleaner.communicate(b"\n")
