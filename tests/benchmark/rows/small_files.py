"""What small files cost, beside the same bytes in one file."""

from __future__ import annotations

from collections.abc import Iterator

from bench import Bench
from figures import Cost, Figure
from timing import Side, in_turn, warm

FILE_BYTES = 4096


def small_files(bench: Bench) -> Iterator[Figure]:
    """Storing 100,000 files of 4 KB for each GB of the size, and counting their words."""
    count = bench.size // 10_000
    whole = bench.data.generated("text", count * FILE_BYTES)
    files = bench.data.derived("files", whole, f'mkdir "$2" && split -d -a 7 --number=l/{count} "$1" "$2/"')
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
