"""Parquet beside DuckDB."""

from __future__ import annotations

import shutil
import statistics
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import Bench
from figures import Amount, Figure, Speed
from install import DRIVERS
from processes import CORES, Command, Failure, checksum, largest_process_bytes, run
from timing import Side, in_turn

CONVERT = ["convert", "--output-format", "parquet"]
SELECT = [*CONVERT, "--columns", "id,s12", "--where", "n0 < 10000"]
CONVERTING, SELECTING = "JSON Lines to Parquet", "2 of 20 columns with a filter"


def duckdb(bench: Bench, step: str, source: Path | int = 0, target: Path | str = "") -> Command:
    return [bench.peers.python("duckdb"), DRIVERS / "duckdb_tables.py", step, source, target, CORES]


def lines_and_table(bench: Bench, size: int) -> tuple[Path, Path]:
    """The same rows as JSON Lines, and in a Parquet file that DuckDB has written."""
    lines = bench.data.kept(f"rows-{size}", lambda path: run(duckdb(bench, "generate", size, path)))
    return lines, bench.data.kept(f"table-{size}", lambda path: run(duckdb(bench, "convert", lines, path)))


def start_seconds(bench: Bench) -> float:
    started = time.perf_counter()
    run(duckdb(bench, "start"))
    return time.perf_counter() - started


def parquet(bench: Bench) -> Iterator[Figure]:
    """JSON Lines to Parquet, and 2 of its 20 columns with a filter, beside DuckDB."""
    lines, table = lines_and_table(bench, bench.size)
    megabytes: dict[str, float] = {}

    def checked(work: str, side: Side) -> Side:
        def check() -> str:
            megabytes[f"{work}, {side.name}"] = sum(it.stat().st_size for it in bench.output.glob("part-*")) / 1e6
            return checksum(duckdb(bench, "checksum", bench.output))

        return replace(side, checksum=check)

    for work, step, job, source in [(CONVERTING, "convert", CONVERT, lines), (SELECTING, "select", SELECT, table)]:
        sides = [
            bench.command("DuckDB", duckdb(bench, step, source, bench.output), source, ordered=True),
            bench.local(job, source, ordered=True),
        ]
        theirs, ours = in_turn([checked(work, side) for side in sides], bench.rounds)
        yield Speed(work, ours, theirs)
    start = statistics.median(start_seconds(bench) for _ in range(bench.rounds))
    yield Amount("part of DuckDB's times", "starting Python and DuckDB", start, "s")
    for what, size in megabytes.items():
        yield Amount("size of the Parquet output", what, size, "MB")
    yield from task_memory(bench, bench.size)


def large_parquet(bench: Bench) -> Iterator[Figure]:
    """The peak memory of a task that writes Parquet, at ten times the size."""
    return task_memory(bench, 10 * bench.size)


def task_memory(bench: Bench, size: int) -> Iterator[Figure]:
    """A task that takes all of the input, as it must that of a gzip file, shows whether memory grows with it."""
    lines, table = lines_and_table(bench, size)
    subject, whole = f"peak memory of a task, {size / 1e9:g} GB of rows", ["--split-size", str(2 * size)]
    all_rows = run(duckdb(bench, "checksum", table))
    for work, job, source, expected in [
        (CONVERTING, CONVERT, lines, all_rows),
        (f"{CONVERTING}, all in one task", [*CONVERT, *whole], lines, all_rows),
        (SELECTING, SELECT, table, None),
        ("Parquet to Parquet, all in one task", [*CONVERT, *whole], table, all_rows),
    ]:
        peak = largest_process_bytes(bench.local_command(job, source))
        if expected and run(duckdb(bench, "checksum", bench.output)) != expected:
            raise Failure(f"the output has other rows than the input: {work}")
        shutil.rmtree(bench.output)
        yield Amount(subject, work, peak / 1e6, "MB")
