"""Moving bytes: beside other file stores, in small packets, and compressed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from figures import Amount, Cost, Figure, beside_fastest
from install import DRIVERS
from processes import checksum, served, unshare
from timing import Side, in_turn, warm


def peer_store(bench: Bench, name: str, installed: Path, source: Path) -> tuple[Side, Side]:
    """Starts a store, and returns its put and its get."""
    command = [
        *unshare("--net", "--mount"),
        sys.executable,
        DRIVERS / "stores.py",
        name.lower(),
        installed,
        bench.folder(),
        source,
    ]
    ask = bench.stack.enter_context(served([str(word) for word in command], bench.scratch / f"{name}.log"))
    ask(None)
    put = Side(name, before=lambda: warm(source), work=lambda: ask("put"), checksum=lambda: ask("checksum"))
    return put, Side(name, work=lambda: ask("get"), checksum=put.checksum)


def store(bench: Bench) -> Iterator[Figure]:
    """`dfs put` and `dfs cat` beside MooseFS and SeaweedFS."""
    source, cluster = bench.data.generated("records", bench.size), bench.ethernet_cluster()
    installed = {"MooseFS": bench.peers.moosefs(), "SeaweedFS": bench.peers.conda("seaweedfs")}
    puts, gets = zip(*(peer_store(bench, name, folder, source) for name, folder in installed.items()), strict=True)
    expected = [checksum(["cat", source])] * 3
    ours, *theirs = in_turn([cluster.put("cluster", source), *puts], bench.rounds, expected)
    yield from beside_fastest("`dfs put`", [ours], theirs)
    ours, *theirs = in_turn([cluster.cat("cluster", source), *gets], bench.rounds, expected)
    yield from beside_fastest("`dfs cat`", [ours], theirs)


def packets(bench: Bench) -> Iterator[Figure]:
    """Put, get and sort with the packets of an ordinary Ethernet."""
    source = bench.data.generated("records", bench.size)
    clusters = {
        "1,452-byte packets": bench.ethernet_cluster(),
        "loopback's packets": bench.cluster(),
    }
    works = {
        "`dfs put`": [cluster.put(name, source) for name, cluster in clusters.items()],
        "`dfs cat`": [cluster.cat(name, source) for name, cluster in clusters.items()],
        "sort": [cluster.job(name, ["sort"], source, True) for name, cluster in clusters.items()],
    }
    for work, sides in works.items():
        small, large = in_turn(sides, bench.rounds)
        yield Cost(work, small, large)


def lz4(bench: Bench) -> Iterator[Figure]:
    """The cluster with and without LZ4 for shuffle and spill."""
    on, off = (bench.cluster("--set", f"compress-shuffle={value}") for value in ["true", "false"])
    for work, job, kind in [
        ("word count", "wordcount", "text"),
        ("sort", "sort", "records"),
        ("sort of URLs", "sort", "urls"),
    ]:
        source = bench.data.generated(kind, bench.size)
        sides = [on.job("LZ4", [job], source, job == "sort"), off.job("no LZ4", [job], source, job == "sort")]
        packed, plain = in_turn(sides, bench.rounds)
        yield Cost(work, packed, plain)
        packed_bytes, plain_bytes = (cluster.report["counters"]["task"]["shuffle_bytes"] for cluster in (on, off))
        yield Amount("shuffled bytes that remain with LZ4", work, 100 * packed_bytes / plain_bytes, "%")
