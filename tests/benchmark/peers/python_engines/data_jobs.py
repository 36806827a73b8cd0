"""Makes the inputs, and checksums of the outputs that do not depend on their files or order."""

from __future__ import annotations

from pathlib import Path

import duckdb


class Engine:
    def __init__(self, scratch: str, threads: int) -> None:
        self.database = duckdb.connect(config={"threads": threads, "autoinstall_known_extensions": False})
        self.database.execute("SET enable_progress_bar = false")

    def make_documents(self, count: str, target: str) -> None:
        """Of about 1 KB. A tenth are short, and about a fifth repeat another's text."""
        text = "list_transform(range(if(t % 10 = 0, 10, 150)), lambda w: 'w' || hash(t, w) % 50000)"
        texts = f"SELECT i, CASE WHEN i % 5 = 4 THEN i // 2 ELSE i END AS t FROM range({int(count)}) AS r(i)"
        documents = f"SELECT i AS id, array_to_string({text}, ' ') AS text FROM ({texts})"
        self.database.execute(f"COPY ({documents}) TO $1 (FORMAT json)", [target])

    def make_tables(self, count: str, target: str) -> None:
        """Orders in no order, 16 for each user on average, and the users."""
        Path(target).mkdir()
        users = int(count) // 16
        orders = f"SELECT (hash(i) % {users})::BIGINT AS user, (hash(i, 1) % 10000)::BIGINT AS cents"
        self.database.execute(f"COPY ({orders} FROM range({int(count)}) AS r(i)) TO $1", [f"{target}/orders.parquet"])
        names = f"SELECT i AS user, 'user' || hash(i) % 1000000 AS name FROM range({users}) AS r(i)"
        self.database.execute(f"COPY ({names}) TO $1", [f"{target}/users.parquet"])

    def checksum(self, work: str, folder: str) -> str:
        files = [str(path) for path in Path(folder).rglob("*") if path.is_file() and path.name[0] not in "._"]
        columns, reader = {
            "words": ("word, n::BIGINT", "read_json($1, format = 'newline_delimited')"),
            "documents": ("text", "read_json($1, format = 'newline_delimited')"),
            "tables": ("user, cents::BIGINT, n::BIGINT, name", "read_parquet($1)"),
        }[work]
        return str(self.database.execute(f"SELECT count(*), sum(hash({columns})) FROM {reader}", [files]).fetchone())

    def stop(self) -> None:
        self.database.close()
