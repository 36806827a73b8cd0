"""Parquet beside DuckDB."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import Bench
from figures import Figure, Speed
from install import DRIVERS
from processes import CORES, Command, checksum, run
from timing import in_turn


def parquet(bench: Bench) -> Iterator[Figure]:
    """JSON Lines to Parquet, and 2 of its 20 columns with a filter, beside DuckDB."""

    def duckdb(step: str, source: Path | int, target: Path | str = "") -> Command:
        return [bench.peers.python("duckdb"), DRIVERS / "duckdb_tables.py", step, source, target, CORES]

    lines = bench.data.kept(f"rows-{bench.size}", lambda path: run(duckdb("generate", bench.size, path)))
    table = bench.data.kept(f"table-{bench.size}", lambda path: run(duckdb("convert", lines, path)))
    for work, step, source, options in [
        ("JSON Lines to Parquet", "convert", lines, ["--format", "jsonl"]),
        ("2 of 20 columns with a filter", "select", table, ["--columns", "id,s12", "--where", "n0 < 10000"]),
    ]:
        sides = [
            bench.command("DuckDB", duckdb(step, source, bench.output), source, ordered=True),
            bench.local(["convert", "--output-format", "parquet", *options], source, ordered=True),
        ]
        by_rows = [replace(side, checksum=lambda: checksum(duckdb("checksum", bench.output))) for side in sides]
        theirs, ours = in_turn(by_rows, bench.rounds)
        yield Speed(work, ours, theirs)
