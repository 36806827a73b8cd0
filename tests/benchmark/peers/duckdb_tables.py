"""The table rows' data, work and checksums in DuckDB. Arguments: STEP SOURCE TARGET THREADS."""

from __future__ import annotations

import os
import sys

import duckdb
from duckdb_jobs import quoted

# A row of these 20 columns takes about this much as JSON.
ROW_BYTES = 325
COLUMNS = ", ".join(
    [
        "i AS id",
        *(f"(hash(i, {n}) % 100000)::BIGINT AS n{n}" for n in range(8)),
        *(f"(hash(i, {n}) % 1000000) / 8 AS x{n}" for n in range(8, 12)),
        *(f"'word' || hash(i, {n}) % 5000 AS s{n}" for n in range(12, 17)),
        *(f"md5((i + {n})::VARCHAR) AS h{n}" for n in range(17, 19)),
    ]
)


def main() -> None:
    step, source, target, threads = sys.argv[1:]
    connection = duckdb.connect(config={"threads": threads, "autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    if step == "checksum":
        print(
            connection.sql(
                f"SELECT count(*), sum(hash(t)) FROM read_parquet({quoted(source + '/part-*')}) t"
            ).fetchall()
        )
    elif step == "generate":
        rows = f"SELECT {COLUMNS} FROM range({int(source) // ROW_BYTES}) t(i)"
        connection.execute(f"COPY ({rows}) TO {quoted(target)} (FORMAT json)")
    else:
        rows = {
            "convert": f"FROM read_json({quoted(source)}, format = 'newline_delimited')",
            "select": f"SELECT id, s12 FROM read_parquet({quoted(source + '/part-*')}) WHERE n0 < 10000",
        }[step]
        os.mkdir(target)
        connection.execute(f"COPY ({rows}) TO {quoted(target + '/part-00000.parquet')} (FORMAT parquet)")


if __name__ == "__main__":
    main()
