"""Data on which an engine may fall off a cliff."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from figures import Cost, Figure
from timing import in_turn


def beside(bench: Bench, job: str, ordinary: Path, cases: dict[str, Path]) -> Iterator[Figure]:
    sources = {"ordinary data": ordinary, **cases}
    sides = [bench.local([job], source, job == "sort", name) for name, source in sources.items()]
    normal, *others = in_turn(sides, bench.rounds, [bench.data.expected(job, source) for source in sources.values()])
    return (Cost(job.replace("wordcount", "word count"), times, normal) for times in others)


def awkward(bench: Bench) -> Iterator[Figure]:
    """Awkward data beside ordinary data, under --local, on a quarter of the size."""
    data, size = bench.data, bench.size // 4
    records = data.generated("records", size)
    lines = {
        "sorted input": data.derived("sorted", records, 'sort "$1" >"$2"'),
        "all keys equal": data.generated("equal-records", size),
        "one key in half the records": data.generated("half-one-record", size),
        "URLs": data.generated("urls", size),
        "1 MB records": data.generated("long-records", size),
    }
    yield from beside(bench, "sort", records, lines)
    words = {
        "all keys distinct": data.generated("distinct-words", size),
        "one key with half the values": data.generated("half-one-word", size),
    }
    yield from beside(bench, "wordcount", data.generated("text", size), words)
    real = data.real_text()
    for job in ["sort", "wordcount"]:
        yield from beside(bench, job, data.generated("text", real.stat().st_size), {"40 MB of real text": real})
