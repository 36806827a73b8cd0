"""Python programs beside Daft, Dask and PySpark."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench import Bench
from cluster import Cluster
from figures import Amount, Figure, Speed
from install import DRIVERS
from processes import CORES, Command, run, served
from timing import Side, in_turn, warm

PACKAGE = DRIVERS.parents[2] / "mapreduce/python/chunkmill"
PEERS = {"Daft": "daft", "Dask": "dask[dataframe,distributed]", "PySpark": "pyspark"}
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


def python(bench: Bench) -> Iterator[Figure]:
    """Words, documents and tables in Python, beside the fastest of Daft, Dask and PySpark."""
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

    documents, rows = bench.size * 32 // 100_000, bench.size * 32 // 1000
    works = {
        "words": ("`flat_map`, `reduce_by`", bench.data.generated("text", bench.size // 10)),
        "documents": (
            "a Python filter, `distinct`",
            bench.data.kept(f"documents-{documents}.jsonl", partial(data, "make_documents", documents)),
        ),
        "tables": ("`aggregate`, `join`", bench.data.kept(f"orders-{rows}", partial(data, "make_tables", rows))),
    }
    for work, (title, source) in works.items():
        sides = [on_files(bench, name, engine, data, work, source) for name, engine in peers.items()]
        sides += [on_files(bench, "`cm.local()`", local, data, work, source)]
        *theirs, here, there = in_turn(
            [*sides, on_cluster(bench, cluster, connected, data, work, source)], bench.rounds
        )
        fastest = min(theirs, key=lambda times: times.median)
        yield from (Speed(title, ours, fastest) for ours in (here, there))
        yield from (
            Amount("the slower peers", f"{title}, {it.name}", it.median, "s") for it in theirs if it is not fastest
        )
