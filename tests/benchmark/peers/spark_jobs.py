"""The jobs on Spark's DataFrame API. Arguments: JOB INPUT OUTDIR PATTERN SCRATCH THREADS.

If OUTDIR is `-`, the engine stays up: it runs the job into each folder named on standard input, and answers `done`.
"""

from __future__ import annotations

import os
import sys

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

HEAP = "4g"


def start(scratch: str, threads: int) -> SparkSession:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    os.environ["PYSPARK_PYTHON"] = sys.executable
    settings = {
        "spark.master": f"local[{threads}]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": HEAP,
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        "spark.local.dir": scratch,
        "spark.shuffle.compress": False,
        "spark.sql.shuffle.partitions": threads,
    }
    return SparkSession.builder.config(map=settings).getOrCreate()


def stop(spark: SparkSession) -> None:
    # The JVM must not outlive this process and slow the next measurement down.
    gateway = spark.sparkContext._gateway
    spark.stop()
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()


def plan(lines: DataFrame, job: str, pattern: str) -> DataFrame:
    if job == "sort":
        return lines.sort("value")
    if job == "grep":
        return lines.where(F.col("value").contains(pattern))
    # Splitting on a single character avoids the regular expression engine.
    words = F.split(F.replace("value", F.lit("\t"), F.lit(" ")), " ")
    counts = lines.select(F.explode(words).alias("word")).groupBy("word").count()
    return counts.where(F.col("word") != "").select(F.concat_ws("\t", "word", "count"))


def main() -> None:
    job, source, outdir, pattern, scratch, threads = sys.argv[1:]
    spark = start(scratch, int(threads))
    for folder in sys.stdin if outdir == "-" else [outdir]:
        plan(spark.read.text(source), job, pattern).write.text(folder.rstrip("\n"))
        print("done", flush=True)
    stop(spark)


if __name__ == "__main__":
    main()
