"""A package as it travels: an installed distribution, or one of the user's own modules."""

import hashlib
import importlib.util
import io
import marshal
import os
import stat
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import IO, TypeVar

from chunkmill import _cache

T = TypeVar("T")

# A file that changed more recently could change again without its times showing it.
SETTLED_NANOSECONDS = 2 * 10**9
# Marks a compiled module as valid without a look at its source.
UNCHECKED_PYC = (1).to_bytes(4, "little")
# Later versions of the format depend on reference counts, and so differ from run to run.
MARSHAL_VERSION = 2


class Package:
    """Files as they are now. `files` maps the name of each, relative to a folder of `sys.path`, to where it lies."""

    def __init__(self, name: str, files: Mapping[str, str], is_installed: bool) -> None:
        self.name = name
        self.files: dict[str, str] = {}
        self._is_installed = is_installed
        versions, latest = [], 0
        for member, path in sorted(files.items()):
            try:
                status = os.stat(path)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode):
                self.files[member] = path
                versions.append((member, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
                latest = max(latest, status.st_ctime_ns)
        self._version = _cache.digest_of((name, importlib.util.MAGIC_NUMBER, versions))
        self._is_settled = time.time_ns() - latest > SETTLED_NANOSECONDS

    def recall(self, fact: str) -> object:
        """What was found out about these very files before, or `None`."""
        return _cache.load((fact, self._version))

    def remember(self, fact: str, value: object) -> None:
        if self._is_settled:
            _cache.save((fact, self._version), value)

    def cached(self, fact: str, find: Callable[[], T]) -> T:
        if (known := self.recall(fact)) is not None:
            return known  # type: ignore[return-value]
        found = find()
        self.remember(fact, found)
        return found

    def content_hash(self) -> str:
        def of_file(path: str) -> str:
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()

        return self.cached(
            "content", lambda: _cache.digest_of([(name, of_file(path)) for name, path in self.files.items()])
        )

    def pack(self, archive: IO[bytes]) -> None:
        """Writes a tar file, with compiled modules. Equal files give equal bytes, wherever they lie."""
        import tarfile

        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            for name, is_program, content in self._members():
                with content:
                    member = tarfile.TarInfo(name)
                    member.size, member.mode = content.seek(0, os.SEEK_END), 0o755 if is_program else 0o644
                    content.seek(0)
                    tar.addfile(member, content)

    def _members(self) -> Iterator[tuple[str, bool, IO[bytes]]]:
        for name, path in self.files.items():
            if name.endswith(".dist-info/RECORD"):
                # The scripts that it lists stay behind, and their hashes depend on where the package was installed.
                with open(path, "rb") as record:
                    yield name, False, io.BytesIO(b"".join(line for line in record if not line.startswith(b"../")))
                continue
            yield name, bool(os.stat(path).st_mode & stat.S_IXUSR), open(path, "rb")
            if name.endswith(".py") and (compiled := self._compile(name, path)):
                folder, base = os.path.split(name)
                pyc = os.path.basename(importlib.util.cache_from_source(base, optimization=""))
                yield os.path.join(folder, "__pycache__", pyc), False, io.BytesIO(compiled)

    def _compile(self, name: str, path: str) -> bytes | None:
        with open(path, "rb") as file:
            source = file.read()
        try:
            with warnings.catch_warnings(action="ignore"):
                installed = _compiled_at_installation(path) if self._is_installed else None
                code = (
                    _renamed(installed, name)
                    if installed
                    else compile(source, name, "exec", dont_inherit=True, optimize=0)
                )
        except (SyntaxError, ValueError):
            return None
        header = importlib.util.MAGIC_NUMBER + UNCHECKED_PYC + importlib.util.source_hash(source)
        return header + marshal.dumps(code, MARSHAL_VERSION)


def _compiled_at_installation(path: str) -> CodeType | None:
    status = os.stat(path)
    fields = (0, int(status.st_mtime), status.st_size)
    header = importlib.util.MAGIC_NUMBER + b"".join((field % 2**32).to_bytes(4, "little") for field in fields)
    try:
        with open(importlib.util.cache_from_source(path, optimization=""), "rb") as file:
            code = marshal.loads(file.read()) if file.read(len(header)) == header else None
    except (OSError, EOFError, ValueError):
        return None
    return code if isinstance(code, CodeType) else None


def _renamed(code: CodeType, file_name: str) -> CodeType:
    constants = tuple(_renamed(it, file_name) if isinstance(it, CodeType) else it for it in code.co_consts)
    return code.replace(co_filename=file_name, co_consts=constants)


def files_under(folder: str, name: str, only_code: bool = False) -> dict[str, str]:
    """The files of a folder that is to be imported as `name`.

    A folder without `__init__.py` may be anything, such as the user's data, so `only_code` takes only its modules and
    the packages right in it.
    """
    files: dict[str, str] = {}

    def add(folder: str, name: str, only_code: bool, above: tuple[str, ...]) -> None:
        real = os.path.realpath(folder)
        if real in above or not os.access(folder, os.R_OK | os.X_OK):
            return
        entries = [entry for entry in os.scandir(folder) if entry.name != "__pycache__"]
        has_code = any(entry.name.endswith(".py") for entry in entries)
        only_code = only_code and not any(entry.name == "__init__.py" for entry in entries)
        for entry in entries:
            if entry.name.startswith(".") and entry.name != ".libs":
                continue
            if not entry.is_dir():
                if not only_code or entry.name.endswith((".py", ".so")):
                    files[f"{name}/{entry.name}"] = entry.path
            elif not only_code or (entry.name.isidentifier() and (has_code or len(above) < 2)):
                add(entry.path, f"{name}/{entry.name}", only_code, (*above, real))

    add(folder, name, only_code, ())
    return files
