"""PySpark: RDDs where the work is a Python function's, and otherwise DataFrames."""

from __future__ import annotations

import json

from pyspark.sql import functions
from spark_jobs import start, stop


class Engine:
    def __init__(self, scratch: str, threads: int) -> None:
        self.spark = start(scratch, threads)

    def words(self, source: str, target: str) -> None:
        words = self.spark.sparkContext.textFile(source).flatMap(str.split)
        counts = words.map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b)
        counts.map(lambda pair: json.dumps({"word": pair[0], "n": pair[1]})).saveAsTextFile(target)

    def documents(self, source: str, target: str) -> None:
        is_long = functions.udf(lambda text: len(text.split()) >= 50, "boolean")
        documents = self.spark.read.json(source, schema="id long, text string")
        documents.filter(is_long("text")).dropDuplicates(["text"]).write.json(target)

    def tables(self, source: str, target: str) -> None:
        orders, users = (self.spark.read.parquet(f"{source}/{name}.parquet") for name in ("orders", "users"))
        totals = orders.groupBy("user").agg(functions.sum("cents").alias("cents"), functions.count("*").alias("n"))
        totals.join(users, "user").write.parquet(target)

    def stop(self) -> None:
        stop(self.spark)
