"""What small files cost, beside the same bytes in one file and beside GNU parallel."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import Bench
from figures import Amount, Cost, Figure, Speed
from processes import CORES, checksum, largest_process_bytes, shell
from timing import Side, in_turn, warm

FILE_BYTES = 4096
COMMANDS = 10_000


def split_text(bench: Bench, count: int) -> tuple[Path, Path]:
    """Some text in one file, and a folder with the same text in `count` files."""
    whole = bench.data.generated("text", count * FILE_BYTES)
    return whole, bench.data.derived("files", whole, f'mkdir "$2" && split -d -a 7 --number=l/{count} "$1" "$2/"')


def small_files(bench: Bench) -> Iterator[Figure]:
    """Storing 100,000 files of 4 KB for each GB of the size, and counting their words."""
    count = bench.size // 10_000
    whole, files = split_text(bench, count)
    cluster, many = bench.cluster(), f"{count:,} files of 4 KB"

    put_files = Side(
        many,
        before=lambda: warm(files),
        work=lambda: cluster.run("dfs", "put", "-r", files, "/small"),
        checksum=lambda: cluster.checksum("/small/*"),
        after=lambda: cluster.remove("/small"),
    )
    packed, plain = in_turn([put_files, cluster.put("one file", whole)], bench.rounds)
    yield Cost("`dfs put`", packed, plain)

    sources = {many: files, "one file": whole}
    sides = [cluster.job(name, ["wordcount"], source, ordered=False) for name, source in sources.items()]
    packed, plain = in_turn(sides, bench.rounds)
    yield Cost("word count", packed, plain)


def each_file(bench: Bench) -> Iterator[Figure]:
    """`gzip` on each of 10,000 files of 4 KB, beside GNU parallel."""
    _, files = split_text(bench, COMMANDS)
    script = 'mkdir "$3" && cd "$3" && find "$2" -type f | "$1" --plain --jobs "$4" "gzip -nc {} > {/}"'
    peer = shell(script, bench.data.peers.gnu_parallel(), files, bench.output, CORES)
    ours = bench.local_command(["--each-file", "gzip -nc {in} > {out}"], files)

    def results() -> str:
        return checksum(shell('cd "$1" && cksum [0-9]*', bench.output))

    commands = {"GNU parallel": peer, "--local": ours}
    sides = [replace(bench.command(name, command, files, True), checksum=results) for name, command in commands.items()]
    theirs, local = in_turn(sides, bench.rounds)
    yield Speed(f"`gzip` on each of {COMMANDS:,} files", local, theirs)
    yield Amount("peak memory of `--each-file`", "its largest process", largest_process_bytes(ours) / 1e6, "MB")
