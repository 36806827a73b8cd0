"""Running other programs: to their end, for their output, or as a server that answers lines."""

from __future__ import annotations

import os
import resource
import shlex
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

Command = Sequence[str | int | Path]

CORES = len(os.sched_getaffinity(0))


class Failure(Exception):
    """Ends a row. The other rows still run."""


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def run(command: Command, cwd: Path | None = None, env: Mapping[str, str] | None = None, keep: bool = True) -> str:
    """Returns the standard output, or discards it if it is not to be kept."""
    words = [str(word) for word in command]
    stdout = subprocess.PIPE if keep else subprocess.DEVNULL
    try:
        ended = subprocess.run(words, cwd=cwd, env={**os.environ, **(env or {})}, stdout=stdout, stderr=subprocess.PIPE)
    except FileNotFoundError:
        raise Failure(f"{words[0]} is not installed") from None
    if ended.returncode:
        complaint = ended.stderr[-3000:].decode(errors="replace")
        raise Failure(f"{shlex.join(words)} exited with status {ended.returncode}:\n{complaint}")
    return (ended.stdout or b"").decode()


def shell(script: str, *arguments: str | int | Path) -> Command:
    """A pipeline that fails if any part of it does, and compares bytes."""
    return ["env", "LC_ALL=C", "bash", "-o", "pipefail", "-c", script, "bash", *arguments]


def checksum(command: Command, ordered: bool = True) -> str:
    """The CRC-32 and length of what a command prints, its lines sorted first if their order means nothing."""
    words = [str(word) for word in (command if ordered else shell('"$@" | sort --buffer-size=2G', *command))]
    crc, length = 0, 0
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        assert process.stdout
        while block := process.stdout.read(1 << 20):
            crc, length = zlib.crc32(block, crc), length + len(block)
    if process.returncode:
        raise Failure(f"{shlex.join(words)} exited with status {process.returncode}")
    return f"{crc:08x} {length}"


@contextmanager
def served(command: Command, log: Path) -> Iterator[Callable[[str | None], str]]:
    """Gives a function that sends a line, if it has one, and waits for a line. Closing the input stops the server."""
    words = [str(word) for word in command]
    with (
        log.open("wb") as stderr,
        subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, text=True) as process,
    ):

        def ask(request: str | None) -> str:
            assert process.stdin and process.stdout
            if request is not None:
                print(request, file=process.stdin, flush=True)
            answer: str = process.stdout.readline()
            if not answer:
                raise Failure(f"{shlex.join(words)} stopped:\n{log.read_text(errors='replace')[-3000:]}")
            return answer.strip()

        yield ask


def unshare(*namespaces: str) -> list[str]:
    """Starts a command that is to run in new namespaces."""
    return ["unshare", *(["--map-root-user"] if os.geteuid() else []), *namespaces]


def children_cpu_seconds() -> float:
    """Of all commands that have ended, with the processes that they waited for."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def open_files(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def own_bytes(pid: int) -> int:
    """Its resident memory without the pages of programs and libraries, which processes share."""
    resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[1:3])
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")


def largest_process_bytes(command: Command) -> int:
    """Runs a command, and returns the most memory that was resident in it or in one process that it waited for."""
    words = [str(word) for word in command]
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    _, status, usage = os.wait4(os.posix_spawnp(words[0], words, os.environ, file_actions=quiet), 0)
    if status:
        raise Failure(f"{shlex.join(words)} exited with status {os.waitstatus_to_exitcode(status)}")
    return usage.ru_maxrss * 1024


def tree_bytes(pid: int) -> int:
    """The resident memory of a process and all its descendants."""
    parents, pages = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_bytes().rpartition(b")")[2].split()
        except OSError:  # it has just ended
            continue
        parents[int(stat.parent.name)], pages[int(stat.parent.name)] = int(fields[1]), int(fields[21])
    family = [pid]
    for member in family:
        family.extend(child for child, parent in parents.items() if parent == member)
    return sum(pages.get(member, 0) for member in family) * os.sysconf("SC_PAGE_SIZE")
