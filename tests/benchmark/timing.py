"""Timing several sides in turn, and holding their outputs equal."""

from __future__ import annotations

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from processes import Failure, say


@dataclass
class Side:
    """One way of doing a piece of work. Only `work` is timed."""

    name: str
    work: Callable[[], object]
    checksum: Callable[[], str]
    before: Callable[[], object] = lambda: None
    after: Callable[[], object] = lambda: None


@dataclass
class Times:
    name: str
    seconds: list[float] = field(default_factory=list)
    cpu_seconds: list[float] = field(default_factory=list)
    checksum: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def busy_seconds() -> float:
    """Of the whole machine, so that a cluster's processes and the kernel's work for them count."""
    user, nice, system, _idle, _iowait, irq, softirq = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def busy_cores(seconds: float = 0.5) -> float:
    before = busy_seconds()
    time.sleep(seconds)
    return (busy_seconds() - before) / seconds


def warm(*paths: Path) -> None:
    """Brings files, or those under folders, into the page cache."""
    buffer = bytearray(1 << 20)
    for path in paths:
        for file in path.rglob("*") if path.is_dir() else [path]:
            if file.is_file():
                with file.open("rb", buffering=0) as stream:
                    while stream.readinto(buffer):
                        pass


def in_turn(sides: list[Side], rounds: int, expected: list[str] | None = None) -> list[Times]:
    """The first round's outputs must have the expected checksums, or else all the same one."""
    times = [Times(side.name) for side in sides]
    for number in range(rounds):
        for side, record in zip(sides, times, strict=True):
            side.before()
            os.sync()  # what an earlier run left unwritten must not slow this one down
            busy, started = busy_seconds(), time.perf_counter()
            side.work()
            record.seconds.append(time.perf_counter() - started)
            record.cpu_seconds.append(busy_seconds() - busy)
            if number == 0:
                record.checksum = side.checksum()
            side.after()
        checksums = [record.checksum for record in times]
        if checksums != (expected or checksums[:1] * len(sides)):
            found = ", ".join(f"{side.name} gave {crc}" for side, crc in zip(sides, checksums, strict=True))
            raise Failure(f"the outputs differ: {found}" + (f"; expected {', '.join(expected)}" if expected else ""))
        say("  " + ", ".join(f"{record.name} {record.seconds[-1]:.3f} s" for record in times))
    return times
