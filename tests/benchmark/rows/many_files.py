"""A real master with ten million files for each GB of the size, on 300 simulated nodes."""

from __future__ import annotations

import json
from collections.abc import Iterator

from bench import Bench
from figures import Amount, Figure
from processes import run


def master(bench: Bench) -> Iterator[Figure]:
    """The master's memory, rates, restart and longest pauses, and the planning of a repair."""
    files = bench.size // 100
    places = {"CHUNKMILL_PROGRAMS": str(bench.programs), "TMPDIR": str(bench.scratch)}
    measured = json.loads(run([bench.programs / "many-files", files], env=places))
    daemon, repair = measured["daemon"], measured["repair"]

    name = f"master of {files:,} files"
    yield Amount(name, "memory per file, with locations", daemon["memory_bytes_per_file"], "bytes")
    yield Amount(name, "snapshot per file", daemon["snapshot_bytes_per_file"], "bytes")
    yield Amount(name, "restart, until it answers", daemon["restart_serving_seconds"], "s")
    yield Amount(name, "restart, until all locations are in", daemon["restart_located_seconds"], "s")
    yield Amount(name, "lookups", daemon["stats_per_second"], "a second")
    yield Amount(name, "lookups with locations and a ticket", daemon["opens_per_second"], "a second")
    yield Amount(name, "durable creates", daemon["creates_per_second"], "a second")
    disturbances = {
        "snapshot": "a snapshot",
        "report": "a node's full report",
        "listing": f"the listing of {files // 10:,} files",
        "removal": f"the removal of {files // 10:,} files",
    }
    for key, what in disturbances.items():
        yield Amount(name, f"slowest request during {what}", daemon[f"wait_during_{key}_ms"], "ms")

    name = f"loss of a node with {repair['lost_replicas']:,} replicas"
    yield Amount(name, "leader's load while it waits for the node", 100 * repair["waiting_share"], "% of a core")
    yield Amount(name, "leader's time to plan the repair", repair["planning_seconds"], "s")
    yield Amount(name, "leader's total time, until the last copy is in", repair["total_seconds"], "s")
    yield Amount(name, "fewest copies made by one of the other 299 nodes", repair["taken"][0], "copies")
    yield Amount(name, "most copies made by one node", repair["taken"][1], "copies")
    yield Amount(name, "most copies read from one node", repair["given"][1], "copies")


def large_job(bench: Bench) -> Iterator[Figure]:
    """How long other requests wait during a word count over a million files for each GB of the size, at most."""
    files = max(1000, min(bench.size // 1000, 1_000_000))
    places = {"CHUNKMILL_PROGRAMS": str(bench.programs), "TMPDIR": str(bench.scratch)}
    measured = json.loads(run([bench.programs / "many-files", files, "job"], env=places))

    name = f"word count over {files:,} files"
    yield Amount(name, "time", measured["job_seconds"], "s")
    yield Amount(name, "slowest other request meanwhile", measured["wait_during_job_ms"], "ms")
    yield Amount(
        name, "slowest other request while `dfs ls` matches the pattern", measured["wait_during_pattern_ms"], "ms"
    )
