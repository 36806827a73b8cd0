"""Where the code of a job's tasks comes from."""

import os
import re
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from chunkmill import _cache, _launcher
from chunkmill._imports import PackageFinder
from chunkmill._native import ChunkmillError
from chunkmill._task import PACKAGE_PREFIX
from chunkmill._uploads import Uploads

StrPath = str | os.PathLike[str]
Requirements = Sequence[str] | StrPath


@dataclass(frozen=True)
class Launch:
    """How a job's tasks start.

    Each of `files` is a source and the name that tasks know it by. Each of `packages` also has its digest.
    """

    program: str
    files: list[tuple[str, str]]
    packages: list[tuple[str, str, str]]
    env: dict[str, str]


class Environment:
    """Without `uploads`, tasks run on this machine, and import from where this interpreter does."""

    def __init__(
        self,
        requirements: Requirements | None,
        files: Sequence[StrPath] | StrPath | None,
        env: Mapping[str, str] | None,
        uploads: Uploads | None = None,
    ) -> None:
        self._finder = PackageFinder(None if requirements is None else _requirements(requirements))
        sources = [os.fspath(file) for file in ([files] if isinstance(files, str | os.PathLike) else files or ())]
        sources = [source if source.startswith("dfs:") else os.path.abspath(source) for source in sources]
        self._files = [(source, Path(source).name) for source in sources]
        self._env = dict(env or {})
        if wrong := [name for name, value in self._env.items() if not isinstance(value, str)]:
            raise TypeError(f"env must map names to strings, but {wrong[0]} is {self._env[wrong[0]]!r}")
        self._uploads = uploads
        self._lock = threading.Lock()

    def prepare(self, folder: Path, modules: Iterable[str], is_incremental: bool) -> Launch:
        """`modules` are the top-level names that the job's functions and elements may import."""
        env, shipped = {"PYTHONHASHSEED": "0"}, []
        with self._lock:
            if self._uploads:
                packages = self._finder.find(modules)
                try:
                    sent = zip(packages, self._uploads.send(packages), strict=True)
                except OSError as error:
                    raise ChunkmillError(f"cannot send the program's packages: {error}") from None
                shipped = [(f"dfs:{path}", PACKAGE_PREFIX + package.name, digest) for package, (path, digest) in sent]
                own = next(package for package in packages if "chunkmill/_task.py" in package.files)
                script = _launcher.on_a_node(f"{PACKAGE_PREFIX}{own.name}/chunkmill/_task.py")
            else:
                if is_incremental:
                    # The environment is a part of the key by which earlier results are reused.
                    contents = [package.content_hash() for package in self._finder.find(modules)]
                    env["CHUNKMILL_PYTHON_CODE"] = _cache.digest_of((sys.version, contents))
                script = _launcher.on_this_machine()
            # The script changes with `sys.path`, and a running job may still read an earlier one.
            launcher = folder / _cache.digest_of(script) / "python-task"
            if not launcher.exists():
                launcher.parent.mkdir()
                launcher.write_text(script)
        return Launch(str(launcher), self._files, shipped, env | self._env)


def _requirements(given: Requirements) -> list[str]:
    """A single string or path names a file with one on each line."""
    if not isinstance(given, str | os.PathLike):
        return list(given)
    if not os.path.isfile(given):
        raise FileNotFoundError(
            f"there is no file {os.fspath(given)}; give requirements as a list of names, or their file"
        )
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in Path(given).read_text().splitlines())
    return [line for line in lines if line]
