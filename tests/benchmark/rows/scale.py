"""What growth costs: more input since the last run, and a large sort's memory and CPU time."""

from __future__ import annotations

import itertools
import os
import shutil
import statistics
import subprocess
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from figures import Amount, Cost, Figure
from processes import Command, Failure, children_cpu_seconds, run, say, shell, tree_bytes
from timing import Side, in_turn, warm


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
    yield Cost("word count", partial, full)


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
    commands = {
        "--local": bench.local_command(["sort"], records),
        "DuckDB": bench.peer_command("DuckDB", "sort", records),
    }
    for name, command in commands.items():
        yield Amount("peak memory of the sort", name, peak_megabytes(command), "MB")
        shutil.rmtree(bench.output)


def sum_of_lines(*files: Path) -> str:
    """A checksum that does not depend on the lines' order."""
    total = 0
    for file in files:
        with file.open("rb", buffering=1 << 20) as lines:
            total += sum(map(zlib.crc32, lines))
    return str(total)


def sort_costs(bench: Bench, size: int) -> tuple[float, float, float]:
    """The seconds, the CPU seconds and the peak megabytes."""
    records = bench.data.generated("records", size)
    expected = bench.data.kept(f"sum-of-{records.name}", lambda path: path.write_text(sum_of_lines(records)))
    command, seconds, cpu_seconds = bench.local_command(["sort"], records), [], []
    for _ in range(bench.rounds):
        warm(records)
        os.sync()
        cpu, started = children_cpu_seconds(), time.perf_counter()
        run(command)
        seconds.append(time.perf_counter() - started)
        cpu_seconds.append(children_cpu_seconds() - cpu)
        say(f"  {size / 1e9:g} GB {seconds[-1]:.2f} s, {cpu_seconds[-1]:.2f} s of CPU")
        shutil.rmtree(bench.output)
    megabytes = peak_megabytes(command)
    run(shell('cat "$1"/part-* | sort --check', bench.output))
    if sum_of_lines(*bench.output.glob("part-*")) != expected.read_text():
        raise Failure(f"the sort of {records.name} has other lines than its input")
    shutil.rmtree(bench.output)
    return statistics.median(seconds), statistics.median(cpu_seconds), megabytes


def large_sort(bench: Bench) -> Iterator[Figure]:
    """A `--local` sort of ten times the size, beside the usual one."""
    _, usual_cpu, usual_megabytes = sort_costs(bench, bench.size)
    seconds, cpu, megabytes = sort_costs(bench, 10 * bench.size)
    name, usual = f"sort of {bench.size / 1e8:g} GB, --local", f"relative to {bench.size / 1e9:g} GB"
    yield Amount(name, "time", seconds, "s")
    yield Amount(name, "CPU time", cpu, "s")
    yield Amount(name, f"CPU time, {usual}", cpu / usual_cpu, "times")
    yield Amount(name, f"peak memory, {usual}", megabytes / usual_megabytes, "times")
