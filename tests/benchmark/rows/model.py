"""Measures what the parts of a sort cost on small jobs, checks the model on a large one, and applies it to 100 TB."""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from bench import Bench
from cluster import Cluster
from figures import Amount, Figure
from processes import CORES, Command, Failure, checksum, resident_bytes, say, shell, tree_bytes
from sort_model import Costs, Hardware, Sort
from timing import busy_cores, busy_seconds

COPIES = 20
IDLE_SECONDS = 4
TINY_MAPS = 400
TINY_SPLIT_BYTES = 20_000
# 200 machines with 32 cores, 12 hard disks, an SSD for the node's own folder, and 10 Gb/s.
LARGE_HARDWARE = Hardware(200 * 32, 200 * 12, 150e6, 0.008, 200 * 1e9, 200 * 1.25e9)
LARGE_SORT = Sort(10**14, maps=10**14 // (128 << 20), reducers=20_000, nodes=200, replicas=3)


def cpu_seconds(cluster: Cluster, source: str, *options: str | int) -> float:
    before = busy_seconds()
    cluster.submit(["sort", *options], source, "/output")
    spent = busy_seconds() - before
    cluster.remove("/output")
    return spent


def measure_costs(bench: Bench) -> Costs:
    """Each cost is the difference between two measurements. No check of the model is among them."""
    records = bench.data.generated("records", bench.size)
    tiny = bench.data.generated("records", TINY_MAPS * TINY_SPLIT_BYTES)

    def tiny_sort(cluster: Cluster, reducers: int) -> tuple[float, Sort]:
        spent = cpu_seconds(cluster, cluster.input(tiny), "--split-size", TINY_SPLIT_BYTES, "--reducers", reducers)
        return spent, Sort(TINY_MAPS * TINY_SPLIT_BYTES, TINY_MAPS, reducers, len(cluster.pids("node")), replicas=3)

    three = bench.ethernet_cluster()
    source = three.input(records)
    three.warm()
    rounds = [[cpu_seconds(three, source, "--replicas", replicas) for replicas in (1, 3)] for _ in range(bench.rounds)]
    once, thrice = (statistics.median(spent) / bench.size for spent in zip(*rounds, strict=True))
    costs = Costs(once, (thrice - once) / 2, task=0, fetch=0, segment=0, connection=0)
    spent, sort = tiny_sort(three, 1)
    costs = replace(costs, task=(spent - sort.cpu_seconds(costs)) / (sort.maps + 1))
    few = tiny_sort(three, 200)
    three.down()
    twenty = bench.cluster("--nodes", 20, "--slots", 1)
    unconnected = busy_cores(IDLE_SECONDS)
    many = tiny_sort(twenty, 200)
    # The sort's connections stay open for at least 15 s.
    connection = max(0, busy_cores(IDLE_SECONDS) - unconnected) / (20 * 19)
    twenty.down()
    fetch = max(0, many[0] - few[0]) / ((20 - 3) * 200)
    costs = replace(costs, fetch=fetch, connection=connection)
    costs = replace(costs, segment=max(0, few[0] - few[1].cpu_seconds(costs)) / few[1].segments)
    say(f"  {costs}")
    return costs


def predicted(name: str, sort: Sort, costs: Costs) -> Figure:
    return Amount(name, "time by the model, from CPU costs", sort.seconds_on(CORES, costs), "s")


def watched_sort(cluster: Cluster, source: str) -> tuple[float, float]:
    """The most megabytes in one node's daemon, and in one node with its tasks."""
    nodes, daemon, whole = cluster.pids("node"), 0, 0
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(cluster.submit, ["sort", "--replicas", 1], source, "/output")
        while not job.done():
            daemon, whole = max(daemon, *map(resident_bytes, nodes)), max(whole, *map(tree_bytes, nodes))
            time.sleep(0.2)
        job.result()
    return daemon / 1e6, whole / 1e6


def large_cluster_sort(bench: Bench) -> Iterator[Figure]:
    """A sort of 20 times the size on the cluster, and the model of a sort of 100 TB."""
    costs, records = measure_costs(bench), bench.data.generated("records", bench.size)
    cluster = bench.ethernet_cluster()
    source = cluster.input(records)
    usual = watched_sort(cluster, source)
    cluster.remove("/output")
    for copy in range(COPIES):
        cluster.run("dfs", "cp", source, f"/copies/{copy}")
    large = watched_sort(cluster, "/copies")
    report = cluster.report
    # Each line must be there once for each copy.
    script = f'CHUNKMILL_CLUSTER="$1" "$2" cat "/output/part-*" | uniq -c | sed -n "s/^ *{COPIES} //p"'
    command: Command = shell(script, cluster.folder, bench.programs / "dfs")
    if checksum(command) != bench.data.expected("sort", records):
        raise Failure("the output differs from that of sort")

    name = f"sort of {COPIES * bench.size / 1e9:g} GB, cluster: {report['maps']} maps and {report['reduces']} reduces"
    yield Amount(name, "time", report["seconds"], "s")
    yield predicted(name, Sort(COPIES * bench.size, report["maps"], report["reduces"], nodes=3, replicas=1), costs)
    for what, megabytes, usual_megabytes in zip(["daemon", "node with its tasks"], large, usual, strict=True):
        yield Amount(name, f"peak memory of a {what}", megabytes, "MB")
        yield Amount(name, f"the same for {bench.size / 1e9:g} GB", usual_megabytes, "MB")

    name = "model of 100 TB on 200 nodes: time for which each part is busy"
    for part, seconds in LARGE_SORT.busy_seconds(costs, LARGE_HARDWARE).items():
        yield Amount(name, part, seconds / 60, "min")
    unmerged = replace(LARGE_SORT, may_merge=False).busy_seconds(costs, LARGE_HARDWARE)
    yield Amount(name, "data disks, if map outputs were not merged", unmerged["data disks"] / 60, "min")
