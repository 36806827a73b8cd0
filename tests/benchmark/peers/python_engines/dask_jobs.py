"""Dask, with one worker process for each core."""

from __future__ import annotations

import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import dask.bag
import dask.config
import dask.dataframe
from dask.distributed import Client

BLOCK_SIZE = "16MiB"


class Engine:
    def __init__(self, scratch: str, threads: int) -> None:
        options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": scratch}
        self.client = Client(n_workers=threads, threads_per_worker=1, **options)
        self.threads, self.pool = threads, ProcessPoolExecutor(threads, multiprocessing.get_context("spawn"))
        dask.bag.range(threads, threads).sum().compute(scheduler="processes", pool=self.pool)

    def words(self, source: str, target: str) -> None:
        """Large dicts are slow to move. So it takes one block for each core, and the bags' own scheduler."""
        lines = dask.bag.read_text(source, blocksize=os.path.getsize(source) // self.threads + 1)
        words = lines.map(str.split).flatten()
        counts = words.foldby(lambda word: word, lambda total, _: total + 1, 0, lambda a, b: a + b, 0)
        with dask.config.set(scheduler="processes", pool=self.pool):
            counts.map(lambda pair: json.dumps({"word": pair[0], "n": pair[1]})).to_textfiles(f"{target}/*.json")

    def documents(self, source: str, target: str) -> None:
        documents = dask.bag.read_text(source, blocksize=BLOCK_SIZE).map(json.loads)
        kept = documents.filter(lambda document: len(document["text"].split()) >= 50)
        kept.distinct(key="text").map(json.dumps).to_textfiles(f"{target}/*.json")

    def tables(self, source: str, target: str) -> None:
        orders, users = (dask.dataframe.read_parquet(f"{source}/{name}.parquet") for name in ("orders", "users"))
        totals = orders.groupby("user").agg(cents=("cents", "sum"), n=("cents", "count")).reset_index()
        totals.merge(users, on="user").to_parquet(target, write_index=False)

    def stop(self) -> None:
        self.pool.shutdown()
        self.client.shutdown()
