"""A cluster's files for fsspec, and so for pandas, Polars, pyarrow, DuckDB and Dask."""

import os
import posixpath
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem, register_implementation
from fsspec.spec import AbstractBufferedFile

from chunkmill import _clusters
from chunkmill._native import Cluster, FileWriter

Info = dict[str, Any]


class ChunkmillFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """The file system behind `chunkmill:///PATH`.

    `cluster` is a cluster's folder. By default it is that of the latest `cm.connect()`, or else the one that the
    commands use. A file appears whole when it is closed, and what is removed or replaced goes to the trash.
    """

    protocol = "chunkmill"
    root_marker = "/"
    # Which cluster is the default may change.
    cachable = False

    def __init__(self, cluster: str | os.PathLike[str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._folder = _clusters.choose(cluster or _clusters.latest)

    @property
    def _cluster(self) -> Cluster:
        return _clusters.shared(self._folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._folder,)

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        if isinstance(path, list):
            return [cls._strip_protocol(it) for it in path]
        return posixpath.normpath("/" + super()._strip_protocol(path).lstrip("/"))

    def info(self, path: str, **_: Any) -> Info:
        try:
            return _info(*self._cluster.stat(self._strip_protocol(path)))
        except NotADirectoryError as error:
            raise FileNotFoundError(str(error)) from None

    def exists(self, path: str, **_: Any) -> bool:
        # fsspec's own would also take a cluster that is down for a missing file.
        try:
            return bool(self.info(path))
        except FileNotFoundError:
            return False

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Info] | list[str]:
        entries = [_info(*entry) for entry in self._cluster.list(self._strip_protocol(path), False)]
        return entries if detail else [entry["name"] for entry in entries]

    def find(
        self, path: str, maxdepth: int | None = None, withdirs: bool = False, detail: bool = False, **options: Any
    ) -> Any:
        if maxdepth is not None:
            return super().find(path, maxdepth, withdirs, detail, **options)
        try:
            entries = [
                self.info(path),
                *(_info(*entry) for entry in self._cluster.list(self._strip_protocol(path), True)),
            ]
        except FileNotFoundError:
            entries = []
        found = {entry["name"]: entry for entry in entries if withdirs or entry["type"] == "file"}
        return found if detail else list(found)

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(self.info(path)["mtime"], UTC)

    def checksum(self, path: str) -> int:
        """The CRC-32 of the file's content."""
        return self._cluster.checksum(self._strip_protocol(path))

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        if create_parents:
            self.makedirs(self._parent(path), exist_ok=True)
        self._cluster.make_folder(self._strip_protocol(path), False)

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if exist_ok:
            self._cluster.make_folder(self._strip_protocol(path), True)
        else:
            self.mkdir(path)

    def rmdir(self, path: str) -> None:
        if self.ls(path):
            raise OSError(f"{path} is not an empty folder; use rm(path, recursive=True)")
        self._cluster.remove(self._strip_protocol(path), True)

    def rm_file(self, path: str) -> None:
        self._cluster.remove(self._strip_protocol(path), False)

    def rm(self, path: str | list[str], recursive: bool = False, maxdepth: int | None = None) -> None:
        if maxdepth is not None:
            for name in self.expand_path(path, recursive, maxdepth):
                if self.isfile(name):
                    self.rm_file(name)
            return
        for given in path if isinstance(path, list) else [path]:
            # What lies in a folder goes before the folder.
            for name in [given] if self.exists(given) else reversed(self.expand_path(given)):
                self._cluster.remove(self._strip_protocol(name), recursive)

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        if self.isdir(path1):
            self.makedirs(path2, exist_ok=True)
        else:
            self._cluster.copy(self._strip_protocol(path1), self._strip_protocol(path2))

    def mv(self, path1: Any, path2: Any, recursive: bool = False, maxdepth: int | None = None, **options: Any) -> None:
        """One file or folder is moved in one step."""
        if isinstance(path1, list) or maxdepth is not None or not self.exists(path1):
            super().mv(path1, path2, recursive, maxdepth, **options)
            return
        source, target = self._strip_protocol(path1), self._strip_protocol(path2)
        if source != target:
            is_folder = os.fspath(path2).endswith("/") or self.isdir(target)
            self._cluster.rename(source, f"{target}/{posixpath.basename(source)}" if is_folder else target)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        reader = self._cluster.open(self._strip_protocol(path))
        return reader.read(*slice(start, end).indices(reader.size)[:2])

    def _open(
        self, path: str, mode: str = "rb", block_size: int | None = None, autocommit: bool = True, **options: Any
    ) -> "ChunkmillFile":
        return ChunkmillFile(self, self._strip_protocol(path), mode, block_size, autocommit, **options)


class ChunkmillFile(AbstractBufferedFile):  # type: ignore[misc]
    """A reader keeps to the version that it opened. In binary mode, a `with` block that raises leaves no file."""

    def __init__(
        self, fs: ChunkmillFileSystem, path: str, mode: str, block_size: int | None, autocommit: bool, **options: Any
    ) -> None:
        self._writer: FileWriter | None = None
        if mode == "rb":
            self._reader = fs._cluster.open(path)
            options["size"] = self._reader.size
        elif mode in ("wb", "xb", "ab"):
            self._writer = fs._cluster.create(path, mode[0])
        super().__init__(fs, path, mode, block_size, autocommit, **options)

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._reader.read(start, end)

    def _upload_chunk(self, final: bool = False) -> bool:
        if self._writer:
            self._writer.write(self.buffer.getvalue())
        if final and self.autocommit:
            self.commit()
        return True

    def commit(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.finish()

    def discard(self) -> None:
        self._writer = None

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type:
            self.discard()
        self.close()


def _info(name: str, is_folder: bool, size: int, seconds: float) -> Info:
    return {"name": name, "type": "directory" if is_folder else "file", "size": size, "mtime": seconds}


# An installed package has an entry point for this too.
register_implementation(ChunkmillFileSystem.protocol, ChunkmillFileSystem, clobber=True)
