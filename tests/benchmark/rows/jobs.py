"""Jobs beside other engines."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from figures import Figure, Speed
from install import DRIVERS
from processes import CORES, Command, checksum, say, served, shell
from timing import Side, in_turn


def race(bench: Bench, work: str, job: Command, source: Path, ordered: bool, peer: Side) -> Iterator[Figure]:
    sides = [peer, bench.local(job, source, ordered), bench.cluster().job("cluster", job, source, ordered)]
    theirs, *ours = in_turn(sides, bench.rounds)
    return (Speed(work, times, theirs) for times in ours)


def rare_word(text: Path) -> str:
    """Only the least frequent of the generated words are this long."""
    with text.open() as lines:
        return next(word for line in lines for word in line.split() if len(word) == 11)


def wordcount(bench: Bench) -> Iterator[Figure]:
    """Word count beside DuckDB."""
    text = bench.data.generated("text", bench.size)
    return race(bench, "word count", ["wordcount"], text, False, bench.peer("DuckDB", "wordcount", text))


def sort(bench: Bench) -> Iterator[Figure]:
    """Sort beside DuckDB."""
    records = bench.data.generated("records", bench.size)
    return race(bench, "sort", ["sort"], records, True, bench.peer("DuckDB", "sort", records))


def grep(bench: Bench) -> Iterator[Figure]:
    """A search for a rare string beside GNU grep."""
    text = bench.data.generated("text", bench.size)
    word = rare_word(text)
    peer = bench.peer("GNU grep", "grep", text, word)
    return race(bench, "grep", ["grep", "--param", f"pattern={word}"], text, False, peer)


def latency(bench: Bench) -> Iterator[Figure]:
    """A word count of 1 KB, from command to exit, beside a Spark that is already running."""
    text = bench.data.generated("text", 1000)
    ask = bench.stack.enter_context(
        served(bench.peer_command("Spark", "wordcount", text, output="-"), bench.scratch / "spark.log")
    )
    spark = Side(
        "warm Spark",
        work=lambda: ask(str(bench.output)),
        checksum=lambda: checksum(shell('cat "$1"/part-*', bench.output), ordered=False),
        after=lambda: shutil.rmtree(bench.output),
    )
    say("  warming Spark up")
    for _ in range(20):
        spark.work()
        spark.after()
    theirs, ours = in_turn([spark, bench.cluster().job("cluster", ["wordcount"], text, False)], 5 * bench.rounds)
    yield Speed("a 1 KB job", ours, theirs)


def cat(bench: Bench) -> Iterator[Figure]:
    """`cat` as mapper and reducer, beside Hadoop's sort in Java."""
    records = bench.data.generated("records", bench.size)
    # Scripts are partitioned by hash, so only the set of lines can be compared.
    job, hadoop = ["--mapper", "cat", "--reducer", "cat"], bench.peer("Hadoop", "sort", records)
    return race(bench, "sort through `cat`", job, records, False, hadoop)


def python_filter(bench: Bench) -> Iterator[Figure]:
    """A Python filter over 16 gzip files, beside the same script behind zcat."""
    files, script = bench.data.gzip_files(bench.size), DRIVERS / "filter.py"
    # -E keeps a PYTHONUNBUFFERED in this environment from slowing the script down on one side only.
    one = 'zcat "$1/$5" | "$3" -E "$4" >"$2/part-$5"'
    pipeline = f'mkdir "$2" && ls "$1" | xargs -n 1 -P {CORES} bash -o pipefail -c {shlex.quote(one)} bash "$@"'
    bare = bench.command(
        "`zcat` and the script", shell(pipeline, files, bench.output, sys.executable, script), files, False
    )
    job: Command = ["--mapper", f"{shlex.quote(sys.executable)} -E {script.name}", "--file", script, "--reducers", 0]
    return race(bench, "Python filter", job, files, False, bare)


def other_peers(bench: Bench) -> Iterator[Figure]:
    """Word count, sort and grep beside the slower peers."""
    text, records = bench.data.generated("text", bench.size), bench.data.generated("records", bench.size)
    word = rare_word(text)
    races = [
        ("word count", ["wordcount"], text, ["Spark", "Hadoop"]),
        ("sort", ["sort"], records, ["GNU sort", "Spark", "Hadoop"]),
        ("grep", ["grep", "--param", f"pattern={word}"], text, ["DuckDB"]),
    ]
    for work, job, source, peers in races:
        sides = [bench.peer(peer, job[0], source, word) for peer in peers]
        ours, *theirs = in_turn([bench.local(job, source, job == ["sort"]), *sides], bench.rounds)
        yield from (Speed(work, ours, times) for times in theirs)
