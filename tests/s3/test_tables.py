"""DuckDB, Polars, pyarrow and pandas write partitioned Parquet, read it back, and read a job's output."""

from __future__ import annotations

import random
from collections.abc import Iterable
from pathlib import Path

import duckdb
import duckdb_extension_httpfs
import pandas
import polars
import pyarrow
import pyarrow.csv
import pyarrow.dataset
import s3fs

from gateways import MANUAL, Case, run

# Each partition is larger than one part of pyarrow's.
ROWS = [(number, ["oslo", "são paulo"][number % 2], random.randbytes(4000)) for number in range(6000)]
COLUMNS = ["id", "town", "noise"]
TABLE = pyarrow.table(list(map(list, zip(*ROWS, strict=True))), names=COLUMNS)
COUNTS = [("be", 2), ("not", 1), ("or", 1), ("to", 2)]


class Tables(Case):
    def setUp(self) -> None:
        super().setUp()
        self.table, self.counts = f"{self.bucket}/table", f"{self.bucket}/counts"
        run("dfs", "put", "-", f"/{self.bucket}/text", stdin=b"to be or\nnot to be\n")
        paths = ["--input", f"/{self.bucket}/text", "--output", f"/{self.counts}"]
        # With more reducers than words, some parts are empty.
        run("mapreduce", "run", "wordcount", "--reducers", "5", *paths)

    def assert_read(self, rows: Iterable[Iterable[object]], counts: Iterable[Iterable[object]]) -> None:
        self.assertTrue(sorted(map(tuple, rows)) == ROWS)
        self.assertEqual(sorted(map(tuple, counts)), COUNTS)
        self.assertEqual(len(run("dfs", "ls", f"/{self.table}").splitlines()), 2)

    def test_duckdb(self) -> None:
        offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config=offline) as db:
            db.load_extension(str(next(Path(duckdb_extension_httpfs.__file__).parent.rglob("*.duckdb_extension"))))
            db.execute(self.http.settings("duckdb"))
            db.register("source", TABLE)
            db.execute(f"COPY source TO 's3://{self.table}' (FORMAT parquet, PARTITION_BY town)")
            rows = db.sql(f"SELECT id, town, noise FROM 's3://{self.table}/*/*.parquet'").fetchall()
            example = MANUAL.split("```sql")[1].split("```")[0].replace("s3://logs/", f"s3://{self.bucket}/")
            self.assert_read(rows, db.sql(example).fetchall())

    def test_polars(self) -> None:
        options = {"storage_options": self.http.python("polars", "storage_options")}
        polars.from_arrow(TABLE).write_parquet(f"s3://{self.table}/", partition_by="town", **options)
        rows = polars.scan_parquet(f"s3://{self.table}/**/*.parquet", hive_partitioning=True, **options)
        counts = polars.scan_csv(f"s3://{self.counts}/part-*", separator="\t", has_header=False, **options)
        self.assert_read(rows.select(COLUMNS).collect().rows(), counts.collect().rows())

    def test_pyarrow(self) -> None:
        filesystem = self.http.python("pyarrow", "filesystem")
        layout = {"format": "parquet", "filesystem": filesystem}
        pyarrow.dataset.write_dataset(TABLE, self.table, partitioning=["town"], partitioning_flavor="hive", **layout)
        rows = pyarrow.dataset.dataset(self.table, partitioning="hive", **layout).to_table(COLUMNS)
        text = pyarrow.dataset.CsvFileFormat(
            pyarrow.csv.ParseOptions(delimiter="\t"), read_options=pyarrow.csv.ReadOptions(column_names=["word", "n"])
        )
        parts = pyarrow.dataset.dataset(self.counts, format=text, filesystem=filesystem, exclude_invalid_files=True)
        counts = parts.to_table()
        self.assert_read((row.values() for row in rows.to_pylist()), (row.values() for row in counts.to_pylist()))
        filesystem.delete_dir_contents(self.bucket)
        self.assert_bucket_is_empty()

    def test_pandas(self) -> None:
        options = self.https.python("pandas", "storage_options")
        TABLE.to_pandas().to_parquet(f"s3://{self.table}", partition_cols=["town"], storage_options=options)
        rows = pandas.read_parquet(f"s3://{self.table}", storage_options=options)[COLUMNS]
        files = s3fs.S3FileSystem(**options)
        parts = [f"s3://{part}" for part in files.glob(f"{self.counts}/part-*")]
        counts = [pandas.read_csv(part, sep="\t", names=["word", "n"], storage_options=options) for part in parts]
        self.assert_read(rows.itertuples(index=False), pandas.concat(counts).itertuples(index=False))
        files.rm([f"{self.bucket}/text", self.table, self.counts], recursive=True)
        self.assert_bucket_is_empty()
