"""The jobs in Polars. Arguments: JOB INPUT OUTDIR PATTERN SCRATCH THREADS."""

from __future__ import annotations

import os
import sys

import polars as pl


def query(job: str, source: str, pattern: str) -> pl.LazyFrame:
    lines, line = pl.scan_lines(source, name="line"), pl.col("line")
    if job == "sort":
        return lines.sort(line)
    if job == "grep":
        return lines.filter(line.str.contains(pattern, literal=True))
    words = lines.select(word=line.str.replace_all("\t", " ", literal=True).str.split(" ")).explode("word")
    return words.filter(pl.col("word") != "").group_by("word").len()


def main() -> None:
    job, source, outdir, pattern, _scratch, _threads = sys.argv[1:]
    os.mkdir(outdir)
    rows = query(job, source, pattern)
    rows.sink_csv(f"{outdir}/part-00000", include_header=False, separator="\t", quote_style="never")


if __name__ == "__main__":
    main()
