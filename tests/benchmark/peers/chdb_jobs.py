"""The jobs in ClickHouse's SQL, run by chDB. Arguments: JOB INPUT OUTDIR PATTERN SCRATCH THREADS."""

from __future__ import annotations

import os
import sys

import chdb


def quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def query(job: str, source: str, pattern: str) -> str:
    lines = f"file({quoted(source)}, LineAsString)"
    if job == "sort":
        return f"SELECT line FROM {lines} ORDER BY line"
    if job == "grep":
        return f"SELECT line FROM {lines} WHERE position(line, {quoted(pattern)}) > 0"
    return f"SELECT arrayJoin(splitByWhitespace(line)) AS word, count() FROM {lines} GROUP BY word"


def main() -> None:
    job, source, outdir, pattern, _scratch, threads = sys.argv[1:]
    os.mkdir(outdir)
    target = f"file({quoted(f'{outdir}/part-00000')}, TSVRaw)"
    chdb.query(f"INSERT INTO FUNCTION {target} {query(job, source, pattern)} SETTINGS max_threads = {threads}")


if __name__ == "__main__":
    main()
