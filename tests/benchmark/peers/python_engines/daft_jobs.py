"""Daft, on its native runner. It has no reduce by a Python function, so it counts words with its own aggregate."""

from __future__ import annotations

import os

os.environ["DO_NOT_TRACK"] = os.environ["SCARF_NO_ANALYTICS"] = "true"
os.environ["DAFT_ANALYTICS_ENABLED"] = os.environ["DAFT_PROGRESS_BAR"] = "0"

import daft  # noqa: E402


def split(line: str) -> list[str]:
    return line.split()


def is_long(text: str) -> bool:
    return len(text.split()) >= 50


class Engine:
    def __init__(self, scratch: str, threads: int) -> None:
        daft.set_runner_native(num_threads=threads)

    def words(self, source: str, target: str) -> None:
        words = daft.read_text(source).select(word=daft.func(split)(daft.col("text"))).explode("word")
        words.groupby("word").agg(daft.col("word").count().alias("n")).write_json(target)

    def documents(self, source: str, target: str) -> None:
        daft.read_json(source).where(daft.func(is_long)(daft.col("text"))).distinct("text").write_json(target)

    def tables(self, source: str, target: str) -> None:
        orders, users = (daft.read_parquet(f"{source}/{name}.parquet") for name in ("orders", "users"))
        totals = orders.groupby("user").agg(daft.col("cents").sum(), daft.col("cents").count().alias("n"))
        totals.join(users, on="user").write_parquet(target)

    def stop(self) -> None:
        pass
