"""The intermediate results of a program, which last as long as something refers to them."""

import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from chunkmill._native import ArrowStream, ChunkmillError, Parts


class Folder:
    """The output of one job. If there is a way to `remove` it, that is done once nothing refers to it."""

    def __init__(self, path: str, remove: Callable[[str], None] | None = None) -> None:
        self.path = path
        self.name = path.rpartition("/")[2]
        self.in_batches = False
        # The top-level modules that its elements may need.
        self.modules: set[str] = set()
        if remove:
            weakref.finalize(self, remove, path).atexit = False


class Result:
    """The elements in some folders, in order. It has no `parts` in a plan that is only explained.

    With `keeps_parts` the user has chosen the number of files, so each is read by one task.
    """

    def __init__(self, folders: tuple[Folder, ...], parts: Parts | None, keeps_parts: bool = False) -> None:
        self.keeps_parts = keeps_parts
        self.folders = folders
        self._parts = parts
        self.files = parts.files if parts else []
        self.count = sum(count for _, _, count in self.files)
        self.size = sum(size for _, size, _ in self.files)

    @property
    def parts(self) -> Parts:
        if self._parts is None:
            raise ChunkmillError("a plan that is only explained has no results")
        return self._parts

    @property
    def exists(self) -> bool:
        return self._parts is not None

    @property
    def in_batches(self) -> bool:
        """Whether its rows are kept as Arrow's batches, which only a join reads."""
        return all(folder.in_batches for folder in self.folders)

    @property
    def known_schema(self) -> str | None:
        return self.parts.known_schema if self.exists else None

    @property
    def paths(self) -> list[str]:
        """The files that a job must read. That is at least one."""
        return [path for path, _, count in self.files if count or self.keeps_parts] or [
            path for path, _, _ in self.files[:1]
        ]

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.parts.read(self))

    def arrow_stream(self) -> ArrowStream:
        return self.parts.read_arrow(self)
