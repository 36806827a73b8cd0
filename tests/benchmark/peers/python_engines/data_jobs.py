"""Makes the inputs, and checksums of the outputs that do not depend on their files or order."""

from __future__ import annotations

from pathlib import Path

import duckdb

JSON_LINES = "read_json($1, format = 'newline_delimited')"
LINES = "read_csv($1, columns = {line: VARCHAR}, header = false, quote = '', auto_detect = false)"
COLUMNS = {"words": "word, n::BIGINT", "documents": "text", "tables": "user, cents::BIGINT, n::BIGINT, name"}
QUERIES = {
    "words": f"SELECT word, count(*) AS n FROM (SELECT unnest(split(line, ' ')) AS word FROM {LINES}) GROUP BY word",
    "documents": f"SELECT DISTINCT text FROM {JSON_LINES} WHERE len(split(text, ' ')) >= 50",
    "tables": """
        FROM (SELECT o.user, sum(cents) AS cents, count(*) AS n FROM read_parquet($1 || '/orders.parquet') o GROUP BY 1)
        JOIN read_parquet($1 || '/users.parquet') USING (user)""",
}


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
        return self._checksum(work, "read_parquet($1)" if work == "tables" else JSON_LINES, files)

    def expected_checksum(self, work: str, source: str) -> str:
        return self._checksum(work, f"({QUERIES[work]})", source)

    def _checksum(self, work: str, rows: str, paths: object) -> str:
        query = f"SELECT count(*), sum(hash({COLUMNS[work]})) FROM {rows}"
        return str(self.database.execute(query, [paths]).fetchone())

    def stop(self) -> None:
        self.database.close()
