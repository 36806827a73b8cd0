"""What one mill holds: its connection, its default options, and the space for its intermediate results."""

import itertools
import os
import pickle
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from chunkmill._environment import Environment, Launch
from chunkmill._functions import SHIPPED_NAME, Function
from chunkmill._native import ChunkmillError, Client, Cluster, ScratchHold
from chunkmill._results import Folder
from chunkmill._workflow import Workflow

URL_PREFIX = "chunkmill://"
REPLAY_SECONDS = 3600


class Session:
    """A mill on this machine."""

    def __init__(
        self,
        client: Client,
        environment: Environment,
        options: dict[str, Any],
        on_close: Callable[[], None] = lambda: None,
    ) -> None:
        self.client = client
        self.options = options
        self.storing = threading.Lock()
        self.workflow = Workflow()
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
        self.close = weakref.finalize(self, _clean_up, cleaner, self._process, on_close)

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
        return Folder(f"{self._scratch()}/{next(self._numbers)}", partial(_remove, self.client))

    def file_system(self) -> Any:
        from fsspec.implementations.local import LocalFileSystem

        return LocalFileSystem(auto_mkdir=True)

    def keep_for_replay(self, folders: Iterable[Folder]) -> None:
        """Keeps what a failed job has read."""
        self._kept.extend(folders)

    @contextmanager
    def launch(
        self, functions: list[Function], stored: list[tuple[str, str]], modules: Iterable[str], is_incremental: bool
    ) -> Iterator[Launch]:
        """`stored` are intermediate files to ship. The files last until the job ends, and longer if it fails."""
        pickles = Path(self._folder, f"functions-{next(self._numbers)}")
        pickles.write_bytes(pickle.dumps([function.pickle for function in functions]))
        launch = self._environment.prepare(Path(self._folder), modules, is_incremental)
        stored = [(self._as_shipped(path), name) for path, name in stored]
        yield replace(launch, files=[*launch.files, (str(pickles), SHIPPED_NAME), *stored])
        pickles.unlink(missing_ok=True)

    def __str__(self) -> str:
        return "this machine"

    def _scratch(self) -> str:
        return self._folder

    def _as_shipped(self, path: str) -> str:
        return path


class ClusterSession(Session):
    """A mill on a cluster, whose intermediate results lie in a hold."""

    def __init__(self, cluster: Cluster, folder: str, environment: Environment, options: dict[str, Any]) -> None:
        self._hold = ScratchHold(cluster)
        self._cluster = cluster
        self._cluster_folder = folder
        super().__init__(Client.on(cluster), environment, options, self._hold.close)

    def path(self, path: str | os.PathLike[str]) -> str:
        text = os.fspath(path)
        return "/" + text.removeprefix(URL_PREFIX).lstrip("/") if text.startswith(URL_PREFIX) else text

    def file_system(self) -> Any:
        from chunkmill._filesystem import ChunkmillFileSystem

        return ChunkmillFileSystem(self._cluster_folder)

    def keep_for_replay(self, folders: Iterable[Folder]) -> None:
        # A copy shares its bytes, and lasts beyond this program.
        with suppress(OSError):
            if paths := {folder.path for folder in folders}:
                hold = self._cluster.create_hold(REPLAY_SECONDS)
                for number, path in enumerate(paths):
                    self._cluster.copy(path, f"{hold}/{number}")

    def __str__(self) -> str:
        return f"the cluster in {self._cluster_folder}"

    def _scratch(self) -> str:
        return self._hold.root()

    def _as_shipped(self, path: str) -> str:
        return f"dfs:{path}"


def _remove(client: Client, folder: str) -> None:
    # What is left goes with the whole mill.
    with suppress(ChunkmillError):
        client.remove(folder)


def _clean_up(cleaner: subprocess.Popen[bytes], process: int, on_close: Callable[[], None]) -> None:
    if os.getpid() == process:
        on_close()
        cleaner.communicate(b"\n")
