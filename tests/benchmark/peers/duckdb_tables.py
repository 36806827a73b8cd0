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


def checksum(connection: duckdb.DuckDBPyConnection, parts: str) -> str:
    """Of the columns' names and types, their compression, and the rows in their order."""
    columns = connection.sql(f"DESCRIBE FROM read_parquet({parts})").project("column_name, column_type").fetchall()
    codecs = connection.sql(f"SELECT DISTINCT compression FROM parquet_metadata({parts})").fetchall()
    numbered = f"SELECT row_number() OVER (), * FROM read_parquet({parts})"
    return f"{columns} {codecs} {connection.sql(f'SELECT count(*), sum(hash(t)) FROM ({numbered}) t').fetchall()}"


def main() -> None:
    step, source, target, threads = sys.argv[1:]
    connection = duckdb.connect(config={"threads": threads, "autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    if step == "start":
        return
    if step == "checksum":
        print(checksum(connection, quoted(source + "/part-*")))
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
