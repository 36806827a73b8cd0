"""What growth costs: more input since the last run, and a large sort's memory."""

from __future__ import annotations

import itertools
import shutil
import subprocess
import time
from collections.abc import Iterator

from bench import Bench
from figures import Amount, Cost, Figure
from processes import Command, Failure, tree_bytes
from timing import Side, in_turn


def incremental(bench: Bench) -> Iterator[Figure]:
    """Word count after adding 1% to files of twice the size."""
    *old, new = sorted(bench.data.text_files(2 * bench.size * 101 // 100, 101).iterdir())
    cluster, numbers = bench.cluster(), itertools.count()
    cluster.run("dfs", "put", *old, "/logs/")
    again = ["wordcount", "--incremental", "--overwrite"]
    cluster.submit(again, "/logs", "/counts")

    def add_file() -> None:
        # Each round's addition has a new name, so that no kept map output covers it.
        cluster.run("dfs", "rm", "-f", "/logs/new-*")
        cluster.run("dfs", "put", new, f"/logs/new-{next(numbers)}")
        cluster.warm()

    sides = [
        Side(
            "`--incremental` after adding 1%",
            before=add_file,
            work=lambda: cluster.submit(again, "/logs", "/counts"),
            checksum=lambda: cluster.checksum("/counts/part-*"),
        ),
        Side(
            "a full run",
            work=lambda: cluster.submit(["wordcount"], "/logs", "/full"),
            checksum=lambda: cluster.checksum("/full/part-*"),
            after=lambda: cluster.remove("/full"),
        ),
    ]
    partial, full = in_turn(sides, bench.rounds)
    yield Cost("word count", partial, full, 1 / 3)


def peak_megabytes(command: Command) -> float:
    peak = 0
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as job:
        while job.poll() is None:
            peak = max(peak, tree_bytes(job.pid))
            time.sleep(0.005)
    if job.returncode:
        raise Failure(f"{command[0]} exited with status {job.returncode}")
    return peak / 1e6


def memory(bench: Bench) -> Iterator[Figure]:
    """The sort's peak memory, all its processes together."""
    records = bench.data.generated("records", bench.size)
    commands = [
        ("--local", bench.local_command(["sort"], records), 700),
        ("DuckDB", bench.peer_command("DuckDB", "sort", records), None),
    ]
    for name, command, most in commands:
        yield Amount(f"peak memory of the sort, {name}", peak_megabytes(command), "MB", most)
        shutil.rmtree(bench.output)
