"""The experiments of the MapReduce paper: what a dead node and a slow one cost."""

from __future__ import annotations

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

from bench import Bench
from cluster import Cluster
from figures import Cost, Figure
from processes import Failure
from timing import Side, in_turn

MAPS = 450
CHUNK_BYTES = 64 << 10


def with_and_without_kill(bench: Bench, cluster: Cluster, normal: Side) -> list[Side]:
    """The second side kills a node when half of the first side's latest time has passed."""
    normal_seconds, ended = 0.0, 0.0
    pool = bench.stack.enter_context(ThreadPoolExecutor(1))
    kills: list[Future[float]] = []

    def undisturbed() -> None:
        nonlocal normal_seconds
        started = time.perf_counter()
        normal.work()
        normal_seconds = time.perf_counter() - started

    def kill_and_restart() -> float:
        time.sleep(normal_seconds / 2)
        cluster.kill("node-2")
        killed = time.perf_counter()
        time.sleep(1)
        cluster.up()
        return killed

    def disturbed() -> None:
        nonlocal ended
        kills.append(pool.submit(kill_and_restart))
        normal.work()
        ended = time.perf_counter()

    def after() -> None:
        if kills[-1].result() > ended:
            raise Failure("the job ended before its node was killed; raise --size")
        normal.after()

    killed = Side("a node killed half-way and back after 1 s", disturbed, normal.checksum, after=after)
    return [replace(normal, work=undisturbed), killed]


def paper(bench: Bench) -> Iterator[Figure]:
    """450 maps that sleep 0.2 s on nine one-slot nodes: with a kill, and with a straggler."""
    cluster = bench.cluster("--nodes", 9, "--slots", 1, "--set", f"chunk-size={CHUNK_BYTES}")
    source = bench.data.generated("records", MAPS * CHUNK_BYTES)

    def side(name: str, pause: str) -> Side:
        return cluster.job(name, ["--mapper", f"{pause}; exec cksum", "--reducers", 1], source, ordered=True)

    slow = 'if [ "$CHUNKMILL_NODE" = node-9 ]; then sleep 60; else sleep 0.2; fi'
    sides = [
        *with_and_without_kill(bench, cluster, side("no fault", "sleep 0.2")),
        side("one node takes 60 s a map", slow),
    ]
    normal, killed, straggling = in_turn(sides, bench.rounds)
    if cluster.report["maps"] != MAPS or not cluster.report["attempts"]["backup"]:
        raise Failure(f"the job was to have {MAPS} maps and a backup task: {cluster.report}")
    yield Cost("450 sleeping maps", killed, normal)
    yield Cost("450 sleeping maps", straggling, normal)


def sort_kill(bench: Bench) -> Iterator[Figure]:
    """A sort during which one of three nodes is killed."""
    cluster, source = bench.cluster(), bench.data.generated("records", bench.size)
    normal, killed = in_turn(
        with_and_without_kill(bench, cluster, cluster.job("no fault", ["sort"], source, True)), bench.rounds
    )
    yield Cost("sort", killed, normal)
