"""Whole files as elements."""

import io
import os
from typing import TYPE_CHECKING, Any, BinaryIO

from chunkmill._native import FileContents

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

BUFFER_BYTES = 256 << 10


class File:
    """A file that `read_files` gives. Its bytes are fetched when they are read, and are as they are stored.

    A file that is shuffled or collected takes its bytes along.

    >>> _ = Path("note.txt").write_text("hello")
    >>> mill.read_files("note.txt").map(lambda file: (file.size, file.read())).collect()
    [(5, b'hello')]
    """

    def __init__(self, path: str, size: int, contents: FileContents | bytes) -> None:
        self.path = path
        self.size = size
        self._contents = contents

    def read(self) -> bytes:
        """All of its bytes.

        >>> cm.File("/a", 2, b"hi").read()
        b'hi'
        """
        return self._contents if isinstance(self._contents, bytes) else self._contents.read(0, self.size)

    def open(self) -> BinaryIO:
        """A file object that can seek, for a library that needs only some of the bytes.

        >>> with cm.File("/a", 5, b"hello").open() as file:
        ...     file.seek(-2, 2), file.read()
        (3, b'lo')
        """
        if isinstance(self._contents, bytes):
            return io.BytesIO(self._contents)
        return io.BufferedReader(_RawFile(self._contents, self.size), BUFFER_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (self.path, self.size, self.read())

    def __deepcopy__(self, memo: object) -> "File":
        return File(self.path, self.size, self._contents)

    def __repr__(self) -> str:
        return f"File({self.path!r}, size={self.size})"


class _RawFile(io.RawIOBase):
    def __init__(self, contents: FileContents, size: int) -> None:
        self._contents = contents
        self._size = size
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (0, self._offset, self._size)[whence]
        if target < 0:
            raise OSError("cannot seek to before the start of the file")
        self._offset = target
        return target

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")
        taken = self._take(len(view))
        view[: len(taken)] = taken
        return len(taken)

    def _take(self, length: int) -> bytes:
        taken = self._contents.read(self._offset, length)
        self._offset += len(taken)
        return taken


def name_and_bytes(element: object) -> tuple[str, bytes]:
    """Checks an element of `write_files`."""
    match element:
        case [str() | os.PathLike() as path, bytes() | bytearray() | memoryview() as contents]:
            name = os.fsdecode(path)
        case _:
            raise TypeError("write_files takes pairs of a name and bytes")
    if "\0" in name or any(part in ("", ".", "..") for part in name.split("/")):
        raise ValueError(f"{name!r} is not the name of a file within the folder")
    return name, bytes(contents)
