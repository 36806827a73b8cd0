"""Jobs at scale: thousands of simulated workers, fifty real nodes, and a long run of small jobs."""

from __future__ import annotations

import json
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bench import Bench
from cluster import Cluster
from figures import Amount, Figure
from processes import Failure, children_cpu_seconds, cpu_seconds, open_files, own_bytes, resident_bytes, run, say
from rows.model import measure_costs, predicted
from sort_model import Sort

NODES = 50
OPEN_FILES = 1024
CHUNK_BYTES = 64 << 10
JOBS_AT_ONCE = 5
IDLE_SECONDS = 20
SETTLE_SECONDS = 35  # until unused connections have closed


def scheduler(bench: Bench) -> Iterator[Figure]:
    """The real scheduler with 2,000 simulated workers for each GB of the size, while workers die."""
    workers, runs = min(bench.size // 500_000, 10_000), []
    before = children_cpu_seconds()
    for _ in range(bench.rounds):
        runs.append(json.loads(run([bench.programs / "many-tasks", workers])))
    cpu = (children_cpu_seconds() - before) / bench.rounds
    job = runs[0]["job"]
    maps, reduces = job["report"]["maps"], job["report"]["reduces"]

    def longest_ms(*kinds: str) -> float:
        """Every round has the same events, so what a round adds to the least is the machine's noise."""
        return float(max(min(measured["job"]["costs"][kind]["longest_ms"] for measured in runs) for kind in kinds))

    name = f"{workers:,} simulated workers in {runs[0]['racks']} racks, of which {job['deaths']} die"
    name += f": {maps:,} maps and {reduces:,} reduces"
    yield Amount(name, "CPU time", cpu, "s")
    yield Amount(name, "peak memory", max(measured["peak_bytes"] for measured in runs) / 1e6, "MB")
    yield Amount(name, "maps on a replica's node", 100 * job["report"]["locality"]["node"] / maps, "%")
    yield Amount(name, "slowest step of the job's start and end", longest_ms("start", "end"), "ms")
    yield Amount(name, "slowest other event", longest_ms(*job["costs"].keys() - {"start", "end"}), "ms")
    yield Amount(name, "messages with the locations of map outputs", job["place_messages"], "messages")
    yield Amount(name, "size of those messages, per worker", job["place_bytes"] / workers / 1e6, "MB")


def idle(nodes: list[int], when: str) -> Iterator[Figure]:
    time.sleep(SETTLE_SECONDS)
    before = sum(map(cpu_seconds, nodes))
    time.sleep(IDLE_SECONDS)
    share = (sum(map(cpu_seconds, nodes)) - before) / IDLE_SECONDS / len(nodes)
    name = f"idle node {when}"
    yield Amount(name, f"memory, the most of {len(nodes)} nodes", max(map(resident_bytes, nodes)) / 1e6, "MB")
    yield Amount(name, "memory without the program's code", max(map(own_bytes, nodes)) / 1e6, "MB")
    yield Amount(name, "mean CPU use", 100 * share, "% of a core")


def many_nodes(bench: Bench) -> Iterator[Figure]:
    """A sort with 5,000 maps and 500 reduces for each GB of the size, on 50 real nodes with 1,024 files each."""
    maps, costs = bench.size // 200_000, measure_costs(bench)
    source = bench.data.generated("records", maps * CHUNK_BYTES)
    cluster = bench.cluster("--nodes", NODES, "--racks", 5, "--slots", 1, "--set", f"chunk-size={CHUNK_BYTES}")
    daemons = cluster.pids()
    for pid in daemons:
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    path = cluster.input(source)
    yield from idle(cluster.pids("node"), "before any job")

    most_files = 0
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(cluster.submit, ["sort", "--reducers", maps // 10], path, "/output")
        while not job.done():
            most_files = max(most_files, *map(open_files, daemons))
            time.sleep(0.1)
        job.result()
    report = cluster.report
    if cluster.checksum("/output/part-*") != bench.data.expected("sort", source):
        raise Failure("the output differs from that of sort")
    if report["maps"] != maps or report["attempts"]["failed"]:
        raise Failure(f"the job was to have {maps} maps and no failed attempt: {report}")
    name = f"sort on {NODES} real nodes: {maps:,} maps and {report['reduces']:,} reduces"
    yield Amount(name, "time", report["seconds"], "s")
    yield predicted(name, Sort(maps * CHUNK_BYTES, maps, report["reduces"], NODES, replicas=3), costs)
    yield Amount(name, "most open files seen in one daemon", most_files, "files")
    yield from idle(cluster.pids("node"), "after that sort")


def footprint(cluster: Cluster, member: str) -> tuple[float, float, float]:
    """A daemon's megabytes of memory, its open files, and its megabytes on disk."""
    disk_bytes = 0
    for path in (cluster.folder / member).rglob("*"):
        try:
            disk_bytes += path.lstat().st_blocks * 512
        except FileNotFoundError:  # it has just been removed
            continue
    return resident_bytes(cluster.pid(member)) / 1e6, open_files(cluster.pid(member)), disk_bytes / 1e6


def many_jobs(bench: Bench) -> Iterator[Figure]:
    """What a master and a node use early and late in a run of 20,000 small jobs, five at a time."""
    cluster = bench.cluster("--set", "trash-for=0s")
    path = cluster.input(bench.data.generated("text", 1000))
    samples: dict[str, list[tuple[float, float, float]]] = {"master-1": [], "node-1": []}
    master = samples["master-1"]

    def run_jobs(user: int) -> None:
        for _ in range(100 // JOBS_AT_ONCE):
            cluster.submit(["wordcount", "--reducers", 2, "--overwrite"], path, f"/output-{user}")

    for hundreds in range(1, 201):
        with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
            list(pool.map(run_jobs, range(JOBS_AT_ONCE)))
        for member, taken in samples.items():
            taken.append(footprint(cluster, member))
        if hundreds % 10 == 0:
            say("  the master: {:.1f} MB of memory, {:.0f} open files, {:.1f} MB on disk".format(*master[-1]))
    # Each span is longer than the time between two snapshots, over which the log grows and is cut.
    spans = {"2,001 to 6,000": slice(20, 60), "16,001 to 20,000": slice(160, 200)}
    for member, taken in samples.items():
        for column, (what, unit) in enumerate([("memory", "MB"), ("open files", "files"), ("disk", "MB")]):
            for jobs, span in spans.items():
                median = statistics.median(sample[column] for sample in taken[span])
                yield Amount(f"{member} over 20,000 jobs", f"{what} during jobs {jobs}", median, unit)
