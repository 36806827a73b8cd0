"""Ray Data. It has neither a reduce by a Python function nor `distinct`, so it uses its own aggregates."""

from __future__ import annotations

import os
import subprocess

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import ray  # noqa: E402
from ray.data.aggregate import Count, Min, Sum  # noqa: E402


class Engine:
    def __init__(self, scratch: str, threads: int) -> None:
        # Ray listens on every address, so it runs in a network namespace of its own.
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        # Its shuffles reserve CPUs while they wait. With one for each core, a join never starts.
        ray.init(num_cpus=4 * threads, include_dashboard=False, log_to_driver=False, _node_ip_address="127.0.0.1")
        ray.data.DataContext.get_current().enable_progress_bars = False
        self.partitions = threads

    def words(self, source: str, target: str) -> None:
        words = ray.data.read_text(source).flat_map(lambda row: [{"word": word} for word in row["text"].split()])
        words.groupby("word", num_partitions=self.partitions).aggregate(Count(alias_name="n")).write_json(target)

    def documents(self, source: str, target: str) -> None:
        documents = ray.data.read_json(source, lines=True).filter(lambda document: len(document["text"].split()) >= 50)
        by_text = documents.groupby("text", num_partitions=self.partitions)
        by_text.aggregate(Min("id", alias_name="id")).write_json(target)

    def tables(self, source: str, target: str) -> None:
        orders, users = (ray.data.read_parquet(f"{source}/{name}.parquet") for name in ("orders", "users"))
        by_user = orders.groupby("user", num_partitions=self.partitions)
        totals = by_user.aggregate(Sum("cents", alias_name="cents"), Count(alias_name="n"))
        totals.join(users, "inner", num_partitions=self.partitions, on=("user",)).write_parquet(target)

    def stop(self) -> None:
        ray.shutdown()
