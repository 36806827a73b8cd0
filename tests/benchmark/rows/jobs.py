"""Jobs beside other engines."""

from __future__ import annotations

import shlex
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from bench import QUERY_ENGINES, Bench
from figures import Figure, Speed, beside_fastest
from install import DRIVERS
from processes import CORES, Command, checksum, say, served, shell
from timing import Side, in_turn


def race(bench: Bench, work: str, job: Command, source: Path, ordered: bool, *peers: Side) -> Iterator[Figure]:
    """Beside the fastest of the peers."""
    sides = [bench.local(job, source, ordered), bench.ethernet_cluster().job("cluster", job, source, ordered)]
    here, there, *theirs = in_turn([*sides, *peers], bench.rounds)
    return beside_fastest(work, [here, there], theirs)


def query_engines(bench: Bench, job: str, source: Path, pattern: str = "") -> list[Side]:
    return [bench.peer(peer, job, source, pattern) for peer in QUERY_ENGINES]


def taught_wordcount(bench: Bench) -> Command:
    return ["--program", bench.programs / "examples/wordcount"]


def rare_word(text: Path) -> str:
    """Only the least frequent of the generated words are this long."""
    with text.open() as lines:
        return next(word for line in lines for word in line.split() if len(word) == 11)


def wordcount(bench: Bench) -> Iterator[Figure]:
    """The word count that the manual teaches, beside the fastest of DuckDB, chDB and Polars."""
    text = bench.data.generated("text", bench.size)
    return race(bench, "word count", taught_wordcount(bench), text, False, *query_engines(bench, "wordcount", text))


def sort(bench: Bench) -> Iterator[Figure]:
    """Sort beside the fastest of DuckDB, chDB and Polars."""
    records = bench.data.generated("records", bench.size)
    return race(bench, "sort", ["sort"], records, True, *query_engines(bench, "sort", records))


def grep(bench: Bench) -> Iterator[Figure]:
    """A search for a rare string beside the fastest of GNU grep, DuckDB, chDB and Polars."""
    text = bench.data.generated("text", bench.size)
    word = rare_word(text)
    peers = [bench.peer("GNU grep", "grep", text, word), *query_engines(bench, "grep", text, word)]
    return race(bench, "grep", ["grep", "--param", f"pattern={word}"], text, False, *peers)


def fresh_grep(bench: Bench) -> Iterator[Figure]:
    """The same search on the cluster straight after `dfs put`, with only what that has left in the cache."""
    text, cluster = bench.data.generated("text", bench.size), bench.ethernet_cluster()
    word, put = rare_word(text), cluster.put("put", text)

    def remove_both() -> None:
        cluster.remove("/output")
        put.after()

    fresh = Side(
        "cluster",
        before=put.work,
        work=lambda: cluster.submit(["grep", "--param", f"pattern={word}"], "/large", "/output"),
        checksum=lambda: cluster.checksum("/output/part-*", ordered=False),
        after=remove_both,
    )
    ours, theirs = in_turn([fresh, bench.peer("GNU grep", "grep", text, word)], bench.rounds)
    yield Speed("grep straight after `dfs put`", ours, theirs)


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
    theirs, ours = in_turn(
        [spark, bench.ethernet_cluster().job("cluster", ["wordcount"], text, False)], 5 * bench.rounds
    )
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
    """Word count and sort beside Spark, Hadoop and GNU sort."""
    text, records = bench.data.generated("text", bench.size), bench.data.generated("records", bench.size)
    races = [
        ("word count", "wordcount", taught_wordcount(bench), text, ["Spark", "Hadoop"]),
        ("sort", "sort", ["sort"], records, ["GNU sort", "Spark", "Hadoop"]),
    ]
    for work, name, job, source, peers in races:
        sides = [bench.peer(peer, name, source) for peer in peers]
        ours, *theirs = in_turn([bench.local(job, source, name == "sort"), *sides], bench.rounds)
        yield from (Speed(work, ours, times) for times in theirs)
