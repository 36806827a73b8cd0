"""The rows of the benchmark, by name, in the order in which they run and are shown."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from bench import Bench
from figures import Figure
from rows import (
    awkward,
    faults,
    gateway,
    gigabit,
    jobs,
    many_files,
    many_tasks,
    model,
    outside,
    python,
    scale,
    small_files,
    tables,
    transport,
)

Row = Callable[[Bench], Iterator[Figure]]

# Each is a part of docs/performance.md.
SECTIONS: dict[str, dict[str, Row]] = {
    "peers": {
        "wordcount": jobs.wordcount,
        "sort": jobs.sort,
        "grep": jobs.grep,
        "fresh-grep": jobs.fresh_grep,
        "latency": jobs.latency,
        "cat": jobs.cat,
        "filter": jobs.python_filter,
        "store": transport.store,
        "other-peers": jobs.other_peers,
    },
    "conditions": {
        "awkward": awkward.awkward,
        "packets": transport.packets,
        "lz4": transport.lz4,
        "incremental": scale.incremental,
        "paper": faults.paper,
        "sort-kill": faults.sort_kill,
        "memory": scale.memory,
    },
    "gigabit": {
        "link": gigabit.transfers,
        "link-shuffle": gigabit.shuffle,
        "link-lz4": gigabit.compressed_shuffle,
    },
    "in and out": {
        "small-files": small_files.small_files,
        "each-file": small_files.each_file,
        "s3": gateway.s3,
        "s3-input": outside.s3_input,
        "parquet": tables.parquet,
        "large-parquet": tables.large_parquet,
    },
    "python": {
        "python": python.python,
        "large-python": python.large_python,
    },
    "scale": {
        "master": many_files.master,
        "scheduler": many_tasks.scheduler,
        "many-nodes": many_tasks.many_nodes,
        "large-sort": scale.large_sort,
        "large-cluster-sort": model.large_cluster_sort,
    },
    "large and many jobs": {
        "large-job": many_files.large_job,
        "many-jobs": many_tasks.many_jobs,
    },
}
ROWS = {name: row for rows in SECTIONS.values() for name, row in rows.items()}
# The chart leaves out the row that repeats the same work against slower peers.
CHARTED_ROWS = SECTIONS["peers"].keys() - {"other-peers"}
