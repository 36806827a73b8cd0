"""Python programs beside Daft, Dask, PySpark and Ray Data."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import Bench
from cluster import Cluster
from figures import Amount, Figure, beside_fastest
from install import DRIVERS
from processes import CORES, Command, Failure, largest_process_bytes, run, served, shell, unshare
from timing import Side, Times, in_turn, warm

PACKAGE = DRIVERS.parents[2] / "mapreduce/python/chunkmill"
PEERS = {"Daft": "daft", "Dask": "dask[dataframe,distributed]", "PySpark": "pyspark"}
RAY_SECONDS_PER_GB = 60
# Takes the work, its source and its target.
Engine = Callable[[str, object, object], str]


def start(bench: Bench, name: str, interpreter: Command) -> Engine:
    command = [*interpreter, DRIVERS / "python_jobs.py", name, bench.folder(), CORES]
    ask = bench.stack.enter_context(served(command, bench.folder() / "log"))
    ask(None)
    return lambda *words: ask("\t".join(map(str, words))).strip()


def own_interpreter(bench: Bench) -> Command:
    """One that imports the package with the native module that is beside the programs."""
    site = bench.folder()
    shutil.copytree(PACKAGE, site / "chunkmill", ignore=shutil.ignore_patterns("*.so"))
    shutil.copy(bench.programs / "libchunkmill_python.so", site / "chunkmill/_native.abi3.so")
    interpreters = [bench.peers.python(package) for package in ("cloudpickle", "fsspec", "packaging")]
    return ["env", "-u", "CHUNKMILL_CLUSTER", f"PYTHONPATH={site}", f"XDG_CACHE_HOME={bench.folder()}", interpreters[0]]


def on_files(bench: Bench, name: str, engine: Engine, data: Engine, work: str, source: Path) -> Side:
    return Side(
        name,
        before=lambda: warm(source),
        work=lambda: engine(work, source, bench.output),
        checksum=lambda: data("checksum", work, bench.output),
        after=lambda: shutil.rmtree(bench.output),
    )


def on_cluster(bench: Bench, cluster: Cluster, engine: Engine, data: Engine, work: str, source: Path) -> Side:
    def fetched_checksum() -> str:
        copy = bench.folder() / "output"
        cluster.run("dfs", "get", "-r", "/output", copy)
        return data("checksum", work, copy)

    path = cluster.input(source)
    return Side(
        "cluster",
        before=cluster.warm,
        work=lambda: engine(work, path, "/output"),
        checksum=fetched_checksum,
        after=lambda: cluster.run("dfs", "rm", "-r", "--skip-trash", "/output"),
    )


def ray_limit_seconds(bench: Bench) -> int:
    return RAY_SECONDS_PER_GB * max(1, bench.size // 10**9)


def on_ray(bench: Bench, data: Engine, work: str, source: Path, expected: str) -> Times | None:
    """One run, unless it reaches the limit. Ray's idle processes would slow the others down, so it starts anew."""
    limit = ray_limit_seconds(bench)
    bench.peers.python("polars")  # its joins need this
    interpreter: Command = ["env", f"LIMIT_SECONDS={limit}", *unshare("--net"), bench.peers.python("ray[data]")]
    with ExitStack() as stack:
        ray = start(replace(bench, stack=stack), "ray", interpreter)
        warm(source)
        started = time.perf_counter()
        has_ended = ray(work, source, bench.output) == "done"
        seconds = time.perf_counter() - started
    if has_ended and data("checksum", work, bench.output) != expected:
        raise Failure(f"Ray Data's output differs: {work}")
    shutil.rmtree(bench.output, ignore_errors=True)
    return Times("Ray Data", [seconds]) if has_ended else None


def works(bench: Bench, data: Engine, size: int) -> dict[str, tuple[str, Path]]:
    """Each work's title and input."""
    documents, rows = size * 32 // 100_000, size * 32 // 1000
    return {
        "words": ("`flat_map`, `reduce_by`", bench.data.generated("text", size * 12 // 100)),
        "documents": (
            "a Python filter, `distinct`",
            bench.data.kept(f"documents-{documents}.jsonl", partial(data, "make_documents", documents)),
        ),
        "tables": ("`aggregate`, `join`", bench.data.kept(f"orders-{rows}", partial(data, "make_tables", rows))),
    }


def python(bench: Bench) -> Iterator[Figure]:
    """Words, documents and tables in Python, beside the fastest of Daft, Dask, PySpark and Ray Data."""
    cluster, own = bench.cluster(), own_interpreter(bench)
    data, local = start(bench, "data", [bench.peers.python("duckdb")]), start(bench, "chunkmill", own)
    connected = start(bench, "chunkmill", [*own[:-1], f"CHUNKMILL_CLUSTER={cluster.folder}", own[-1]])
    peers = {name: start(bench, name.lower(), [bench.peers.python(package)]) for name, package in PEERS.items()}

    trivial = Side("trivial", lambda: connected("trivial", "", ""), str)
    # The first run sends the package to the nodes.
    trivial.work()
    imports = [Side(code, partial(run, [*own, "-c", code]), str) for code in ("import chunkmill", "pass")]
    program, importing, starting = (times.median for times in in_turn([trivial, *imports], 5 * bench.rounds))
    yield Amount("Python", "a trivial program on a running cluster", program, "s")
    yield Amount("Python", "`import chunkmill`", importing - starting, "s")

    for work, (title, source) in works(bench, data, bench.size).items():
        sides = [on_files(bench, name, engine, data, work, source) for name, engine in peers.items()]
        sides += [on_files(bench, "`cm.local()`", local, data, work, source)]
        *theirs, here, there = in_turn(
            [*sides, on_cluster(bench, cluster, connected, data, work, source)], bench.rounds
        )
        if ray := on_ray(bench, data, work, source, here.checksum):
            theirs.append(ray)
        else:
            yield Amount("the slower peers", f"{title}, Ray Data: stopped after", ray_limit_seconds(bench), "s")
        yield from beside_fastest(title, [here, there], theirs)


def large_python(bench: Bench) -> Iterator[Figure]:
    """The same three programs under `cm.local()` at ten times the size, beside the usual one."""
    data, own = start(bench, "data", [bench.peers.python("duckdb")]), own_interpreter(bench)

    def seconds_and_megabytes(work: str, source: Path) -> tuple[float, float]:
        program = [*own, DRIVERS / "python_jobs.py", "chunkmill", bench.folder(), CORES]
        command = shell('request=$1; shift; echo "$request" | "$@"', f"{work}\t{source}\t{bench.output}", *program)
        warm(source)
        started = time.perf_counter()
        peak = largest_process_bytes(command)
        seconds = time.perf_counter() - started
        if data("checksum", work, bench.output) != data("expected_checksum", work, source):
            raise Failure(f"the output differs from DuckDB's: {work}")
        shutil.rmtree(bench.output)
        return seconds, peak / 1e6

    usual, subject = works(bench, data, bench.size), "`cm.local()` at ten times the size"
    for work, (title, source) in works(bench, data, 10 * bench.size).items():
        usual_seconds, _ = seconds_and_megabytes(work, usual[work][1])
        seconds, megabytes = seconds_and_megabytes(work, source)
        yield Amount(subject, f"{title}: time, relative to the usual size", seconds / usual_seconds, "times")
        yield Amount(subject, f"{title}: peak memory of a process", megabytes, "MB")
