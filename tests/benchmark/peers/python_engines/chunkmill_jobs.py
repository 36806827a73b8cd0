"""Chunkmill: on the cluster that CHUNKMILL_CLUSTER names, and otherwise on this machine."""

from __future__ import annotations

import os

import chunkmill as cm


class Engine:
    def __init__(self, scratch: str, threads: int) -> None:
        self.mill = cm.connect() if "CHUNKMILL_CLUSTER" in os.environ else cm.local()

    def words(self, source: str, target: str) -> None:
        words = self.mill.read_text(source).flat_map(str.split)
        counts = words.reduce_by(lambda word: word, lambda a, b: a + b, value=lambda _: 1)
        counts.map(lambda pair: {"word": pair[0], "n": pair[1]}).write_jsonl(target)

    def documents(self, source: str, target: str) -> None:
        documents = self.mill.read_jsonl(source).filter(lambda document: len(document["text"].split()) >= 50)
        documents.distinct("text").write_jsonl(target)

    def tables(self, source: str, target: str) -> None:
        orders, users = (self.mill.read_parquet(f"{source}/{name}.parquet") for name in ("orders", "users"))
        orders.aggregate("user", cents=cm.sum("cents"), n=cm.count()).join(users, on="user").write_parquet(target)

    def trivial(self, source: str, target: str) -> None:
        assert self.mill.from_items([1, 2, 3]).map(lambda number: number + 1).collect() == [2, 3, 4]

    def stop(self) -> None:
        self.mill.close()
