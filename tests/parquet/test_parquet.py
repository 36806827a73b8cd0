"""What other programs write, Chunkmill reads as they do, and what it writes, they read."""

import base64
import datetime as dt
import json
import os
import subprocess
import tempfile
import unittest
import uuid
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

UUID = uuid.UUID(int=0x0123456789ABCDEF0123456789ABCDEF)
# For each column: its type, a value, and that value as a script gets it.
TYPES: dict[str, tuple[Any, Any, Any]] = {
    "i64": (pa.int64(), -(2**63), -(2**63)),
    "u64": (pa.uint64(), 2**64 - 1, 2**64 - 1),
    "i8": (pa.int8(), -128, -128),
    "f32": (pa.float32(), 0.1, 0.10000000149011612),
    "f64": (pa.float64(), float("-inf"), "-Infinity"),
    "dec": (pa.decimal128(38, 10), Decimal("-1234567890123456789.0000000001"), "-1234567890123456789.0000000001"),
    "wide": (pa.decimal256(50, 2), Decimal("0.05"), "0.05"),
    "text": (pa.large_string(), 'é\n"', 'é\n"'),
    "view": (pa.string_view(), "v" * 20, "v" * 20),
    "dict": (pa.dictionary(pa.int32(), pa.string()), "a", "a"),
    "bytes": (pa.binary(), b"\xff\0", "/wA="),
    "fixed": (pa.binary(2), b"ab", "YWI="),
    "uuid": (pa.uuid(), UUID.bytes, str(UUID)),
    "date": (pa.date32(), dt.date(1, 1, 1), "0001-01-01"),
    "time": (pa.time64("us"), dt.time(23, 59, 59, 1), "23:59:59.000001"),
    "ns": (pa.timestamp("ns"), -1, "1969-12-31T23:59:59.999999999"),
    "zoned": (pa.timestamp("ms", "Europe/Oslo"), 1, "1970-01-01T00:00:00.001Z"),
    "took": (pa.duration("ms"), 5, 5),
    "null": (pa.null(), None, None),
    "list": (pa.large_list(pa.int16()), [1, None], [1, None]),
    "pair": (pa.list_(pa.bool_(), 2), [True, False], [True, False]),
    "struct": (pa.struct({"a": pa.list_(pa.string())}), {"a": ["x"]}, {"a": ["x"]}),
    "map": (pa.map_(pa.string(), pa.int32()), [("k", 1)], {"k": 1}),
    "by_id": (pa.map_(pa.int32(), pa.string()), [(1, "v")], [{"key": 1, "value": "v"}]),
}


def as_json(scalar: pa.Scalar) -> object:
    """What the manual says that a script gets for a value, worked out from pyarrow's reading of it."""
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if pa.types.is_struct(kind):
        return {name: as_json(member) for name, member in scalar.items()}
    if pa.types.is_map(kind):
        entries = [(as_json(entry[0]), as_json(entry[1])) for entry in scalar.values]
        return dict(entries) if kind.key_type == pa.string() else [{"key": k, "value": v} for k, v in entries]
    if pa.types.is_nested(kind):
        return [as_json(element) for element in scalar.values]
    if pa.types.is_timestamp(kind):
        per_second, digits = {"ms": (10**3, 3), "us": (10**6, 6), "ns": (10**9, 9)}[kind.unit]
        seconds, fraction = divmod(scalar.value, per_second)
        days, seconds = divmod(seconds, 86_400)
        cycles, days = divmod(days, 146_097)
        time = dt.datetime.fromtimestamp(days * 86_400 + seconds, dt.UTC)
        year = time.year + 400 * cycles
        return (
            f"{year:{'04' if 0 <= year <= 9999 else '+05'}}{time:-%m-%dT%T}.{fraction:0{digits}}{'Z' * bool(kind.tz)}"
        )
    value = scalar.as_py()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and (text := json.dumps(value)) in ("NaN", "Infinity", "-Infinity"):
        return text
    return f"{value:f}" if isinstance(value, Decimal) else value


class Tables(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.runs = 0

    def start(self, source: Path, *options: str) -> tuple[Path, subprocess.CompletedProcess[str]]:
        self.runs += 1
        output = self.folder / f"out-{self.runs}"
        command = ["mapreduce", "run", *options, "--local", "--json", "--input", str(source), "--output", str(output)]
        environment = os.environ | {"XDG_CACHE_HOME": str(self.folder / "cache")}
        return output, subprocess.run(command, capture_output=True, text=True, env=environment, check=False)

    def run_job(self, source: Path, *options: str) -> Path:
        output, ended = self.start(source, *options)
        self.assertEqual(ended.returncode, 0, ended.stderr)
        self.report = json.loads(ended.stdout)
        return output

    def convert(self, source: Path, to: str, *options: str) -> Path:
        return self.run_job(source, "convert", "--output-format", to, *options)

    def script_rows(self, source: Path, *options: str) -> list[Any]:
        output = self.run_job(source, "--mapper", "cat", "--reducers", "0", *options)
        return [json.loads(line) for part in sorted(output.glob("part-*")) for line in part.read_bytes().splitlines()]

    def write(self, name: str, content: str | pa.Table, **options: object) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            pq.write_table(content, path, **options)
        return path

    def assert_copied(self, source: Path, *options: str) -> None:
        original, copy = pq.read_table(source), pq.read_table(self.convert(source, "parquet", *options))
        self.assertEqual(copy.schema, original.schema)
        # NaN is not equal to itself, but its text is.
        self.assertTrue(copy.equals(original) or repr(copy.to_pylist()) == repr(original.to_pylist()))

    def assert_all_read(self, output: Path, expected: list[dict[str, Any]]) -> None:
        """Each library takes the folder as it is, or DuckDB its usual pattern. Order is by the column `id`."""
        tables = {
            "pyarrow": pq.read_table(output),
            "pandas": pa.Table.from_pandas(pd.read_parquet(output, dtype_backend="pyarrow")),
            "polars": pl.read_parquet(output).to_arrow(),
            "duckdb": duckdb.sql(f"from '{output}/**/*.parquet'").to_arrow_table(),
        }
        for library, table in tables.items():
            self.assertEqual(sorted(table.to_pylist(), key=lambda row: row["id"]), expected, library)

    def test_every_type_reaches_a_script_exactly_and_is_copied(self) -> None:
        table = pa.table({name: pa.array([value, None] * 2, kind) for name, (kind, value, _) in TYPES.items()})
        expected = [{name: shown for name, (_, _, shown) in TYPES.items()}, dict.fromkeys(TYPES)] * 2
        for codec in ("none", "snappy", "gzip", "brotli", "zstd", "lz4"):
            source = self.write(codec, table, compression=codec, row_group_size=3)
            self.assertEqual(self.script_rows(source, "--split-size", "1"), expected)
        self.assert_copied(source)
        self.assert_copied(source, "--split-size", "1", "--reducers", "3", "--compress", "zstd")

    def test_a_given_schema_takes_back_what_a_script_gets(self) -> None:
        kinds = {"u64": "uint64", "f32": "float32", "f64": "float64", "dec": "decimal(38,10)", "bytes": "bytes"}
        kinds |= {"date": "date", "time": "time", "ns": "timestamp_ns", "struct": "struct<a:list<string>>"}
        table = pa.table({name: pa.array([TYPES[name][1], None], TYPES[name][0]) for name in [*kinds, "map"]})
        schema = ",".join(f"{name}:{kind}" for name, kind in (kinds | {"map": "map<int32>"}).items())
        script = ("--mapper", "cat", "--reducers", "0", "--output-format", "parquet", "--schema", schema)
        self.assertEqual(pq.read_table(self.run_job(self.write("in", table), *script)), table)

    def test_the_files_of_other_writers(self) -> None:
        self.folder.joinpath("in").mkdir()
        query = "select i id, 'x' || i as name, [i, null] tags, (i / 8)::decimal(9,3) part from range(300) t(i)"
        duckdb.sql(query).write_parquet(f"{self.folder}/in/duckdb.parquet")
        duckdb.sql(query).pl().write_parquet(self.folder / "in/polars.parquet")
        times = pd.DataFrame({"at": pd.to_datetime(["1700-01-01", "2026-01-01"]).as_unit("ns"), "n": [1, 2]})
        times.set_index("n").to_parquet(self.folder / "in/pandas.parquet", use_deprecated_int96_timestamps=True)
        more = Path(os.environ.get("PARQUET_FILES", self.folder)).glob("*.parquet")
        for source in sorted([*self.folder.glob("in/*"), *more]):
            with self.subTest(source.name):
                self.assert_copied(source)
                table = pq.read_table(source)
                columns = [[as_json(value) for value in column] for column in table.columns]
                rows = [dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True)]
                self.assertTrue(self.script_rows(source) == rows)

    def test_types_that_arrow_lacks_are_copied(self) -> None:
        query = """select interval '14 months 3 days 1 second' span, [{'a': interval 1 day}] spans,
                   timetz '01:02:03+00' as t, 'POINT(1 2)'::geometry place, {'a': 1}::variant anything"""
        source = self.folder / "in"
        duckdb.sql(f"copy ({query}) to '{source}' (format parquet, geoparquet_version none)")
        copy = self.convert(source, "parquet", "--reducers", "1") / "part-00000.parquet"
        for query in ("select typeof(columns(*))", "select columns(*)::varchar"):
            seen = [duckdb.sql(f"{query} from read_parquet('{path}')").fetchall() for path in (source, copy)]
            self.assertEqual(seen[1], seen[0])
            self.assertRegex(str(seen[1]), "INTERVAL.*ZONE.*GEOMETRY.*VARIANT|1 year 2 months.*POINT")

    def test_geoparquet_stays_geoparquet(self) -> None:
        self.folder.joinpath("in").mkdir()
        for n, shape in enumerate(["POINT(1 2)", "LINESTRING(3 4, 5 6)"]):
            duckdb.sql(f"copy (select {n} id, '{shape}'::geometry place) to '{self.folder}/in/{n}.parquet'")
        for options in [(), ("--columns", "place")]:
            copy = self.convert(self.folder / "in", "parquet", *options) / "part-00000.parquet"
            geo = json.loads(pq.read_metadata(copy).metadata[b"geo"])
            self.assertEqual(geo["columns"]["place"], {"encoding": "WKB", "geometry_types": []})
            shapes = duckdb.sql(f"select place::varchar from '{copy}'").fetchall()
            self.assertEqual(shapes, [("POINT (1 2)",), ("LINESTRING (3 4, 5 6)",)])

    def test_a_folder_takes_the_place_of_a_stored_column(self) -> None:
        self.write("in/k=1/a.parquet", pa.table({"id": [1]}))
        self.write("in/k=2/b.parquet", pa.table({"id": [2, 3], "k": pa.array([1, 7], pa.int32())}))
        table = duckdb.read_parquet(f"{self.folder}/in/*/*", hive_partitioning=True, union_by_name=True)
        self.assertEqual(table.select("id, k").fetchall(), [(1, 1), (2, 2), (3, 2)])
        self.write("in/loose.parquet", pa.table({"id": [4, 5], "k": pa.array([1, 7], pa.int32())}))
        rows = self.script_rows(self.folder / "in")
        self.assertEqual([row["k"] for row in rows], [1, 2, 2, 1, 7])
        for k in (1, 2, 7):
            kept = self.script_rows(self.folder / "in", "--where", f"k = {k}")
            self.assertEqual(kept, [row for row in rows if row["k"] == k])

        days = pl.DataFrame({"id": [1, 2], "day": [dt.date(2026, 1, 1), None]})
        days.write_parquet(self.folder / "days", partition_by="day")
        self.assertEqual(pq.read_table(self.convert(self.folder / "days", "parquet")).to_pylist(), days.to_dicts())
        files = [self.write(f"names/id={name}/a", pa.table({"id": [1]})) for name in "xy"]
        self.assertEqual(self.script_rows(self.folder / "names"), [{"id": "x"}, {"id": "y"}])
        self.assertEqual(self.script_rows(files[0]), [{"id": 1}])

    def test_the_categories_of_several_files_may_outnumber_their_index(self) -> None:
        for file in range(2):
            names = pa.array([f"{file}-{n}" for n in range(100)], pa.dictionary(pa.int8(), pa.string()))
            self.write(f"in/{file}", pa.table({"name": names}))
        copy = self.convert(self.folder / "in", "parquet")
        self.assertEqual(self.script_rows(copy), self.script_rows(self.folder / "in"))
        self.assertEqual(pq.read_table(copy).to_pylist(), self.script_rows(copy))

    def test_what_the_library_would_change_is_kept_or_refused(self) -> None:
        odd = {"zoned": pa.array([1], pa.timestamp("s", "Asia/Tokyo")), "flags": pa.array([True]).dictionary_encode()}
        self.assert_copied(self.write("odd", pa.table(odd)))
        far = pa.table({"at": pa.array([dt.datetime.fromisoformat("9999-12-31")], pa.timestamp("us"))})
        _, ended = self.start(self.write("far", far, use_deprecated_int96_timestamps=True), "sort")
        self.assertIn('the column "at" has an INT96 timestamp outside', ended.stderr)
        source, fine = self.folder / "spark", pa.table({"at": pa.array([1], pa.timestamp("ns"))})
        for table, int96, shown in [
            (far, True, "9999-12-31T00:00:00.000000"),
            (fine, False, "1970-01-01T00:00:00.000000001"),
        ]:
            with pq.ParquetWriter(
                source, table.schema, use_deprecated_int96_timestamps=int96, store_schema=False
            ) as file:
                file.write_table(table)
                file.add_key_value_metadata({"org.apache.spark.sql.parquet.row.metadata": "{}"})
            self.assertEqual(self.script_rows(source), [{"at": shown}])

    def test_filters_keep_the_rows_that_duckdb_keeps(self) -> None:
        query = """select i id, case when i % 500 < 250 then 'n' || i end as name, (i / 4)::decimal(9,2) price,
                   date '2026-01-01' + (i // 10)::int as day, i / 7 ratio, (i * 4000000)::uinteger big,
                   timestamp '2026-01-01' + to_minutes(i) as seen from range(1000) t(i)"""
        source = self.write("in", duckdb.sql(query).to_arrow_table(), row_group_size=100)
        for condition, ruled_out in {
            "id >= 250 and id < 299.5": 9,
            "id in (5, 995) and ratio != 0": 8,
            "name is null": 4,
            "name > 'n7'": 8,
            "price <= 25.001": 8,
            "day = '2026-01-15'": 9,
            "big > 3000000000": 7,
            "seen < '2026-01-01 02:00:00'": 8,
        }.items():
            with self.subTest(condition):
                rows = self.script_rows(source, "--columns", "id", "--where", condition, "--split-size", "8KiB")
                expected = duckdb.read_parquet(str(source)).filter(condition).select("id").fetchall()
                self.assertEqual([(row["id"],) for row in rows], expected)
                self.assertEqual(self.report["counters"]["task"]["row_groups_ruled_out"], ruled_out)
        nothing = self.convert(source, "parquet", "--where", "id < 0")
        self.assert_all_read(nothing, [])
        self.assertEqual(pq.read_table(nothing).schema, pq.read_schema(source))

    def test_nested_types_are_united(self) -> None:
        def table(number: pa.DataType, text: pa.DataType, member: str, unit: str) -> pa.Table:
            return pa.table(
                {
                    "list": pa.array([None, [{member: 1}]], pa.large_list(pa.struct({member: number}))),
                    "map": pa.array([None, [("k", 2)]], pa.map_(pa.string(), number)),
                    "text": pa.array([None, "t"], text),
                    "at": pa.array([None, 1], pa.timestamp(unit)),
                }
            )

        self.write("in/1", table(pa.int8(), pa.dictionary(pa.int8(), pa.string()), "a", "ms"))
        self.write("in/2", table(pa.float32(), pa.large_string(), "b", "us"))
        rows = pq.read_table(self.convert(self.folder / "in", "parquet", "--split-size", "1")).to_pylist()
        self.assertEqual(rows[0::2], [dict.fromkeys(["list", "map", "text", "at"])] * 2)
        self.assertEqual([row["list"] for row in rows[1::2]], [[{"a": 1, "b": None}], [{"a": None, "b": 1.0}]])
        seen = [(row["map"], row["text"], row["at"].microsecond) for row in rows[1::2]]
        self.assertEqual(seen, [([("k", 2.0)], "t", 1000), ([("k", 2.0)], "t", 1)])

    def test_all_libraries_read_inferred_and_empty_parts(self) -> None:
        rows: list[dict[str, Any]] = [{"id": n, "score": n, "user": None} for n in range(300)]
        rows[-1] = {"id": 299, "score": 0.5, "user": {"tags": ["a"]}}
        source = self.write("in", "".join(json.dumps(row) + "\n" for row in rows))
        output = self.convert(source, "parquet", "--split-size", "4KiB")
        self.assertEqual(pq.read_table(output).to_pylist(), rows)
        self.assert_all_read(output, rows)
        script = ("--mapper", "head -n 2", "--reducer", "cat", "--reducers", "5", "--output-format", "parquet")
        output = self.run_job(source, *script, "--schema", "id:int64,score:float64,user:string")
        self.assertEqual(len(list(output.glob("*.parquet"))), 5)
        self.assert_all_read(output, rows[:2])

    def test_all_libraries_read_a_result_of_few_rows_or_none(self) -> None:
        source = self.write("in", "".join(f'{{"id":{n}}}\n' for n in range(300)))
        for reducers in ("0", "3"):
            options = ("--reducers", reducers, "--split-size", "1KiB", "--output-format", "parquet")
            self.assert_all_read(self.run_job(source, "--mapper", "grep 299", *options), [{"id": 299}])
            self.assert_all_read(self.run_job(source, "--mapper", "grep 300", *options), [])
        self.assert_all_read(self.run_job(source, "--mapper", "grep 300", *options, "--folders-by-key"), [])
        header = self.convert(self.write("in.csv", "id,name\n"), "parquet")
        self.assert_all_read(header, [])
        self.assertEqual(pq.read_table(header).column_names, ["id", "name"])

    def test_all_libraries_read_a_partitioned_table(self) -> None:
        rows = [{"id": n, "city": city} for n, city in enumerate(["Oslo", "a/b=c %41?", "Zürich", "Oslo"])]
        by_city = ("--folders-by-key", "--param", "key=city")
        self.assert_all_read(self.convert(self.write("in", pa.Table.from_pylist(rows)), "parquet", *by_city), rows)
        lines = self.write("lines", "".join(f"city={row['city']}\t{json.dumps(row)}\n" for row in rows))
        output = self.run_job(lines, "--mapper", "cat", "--folders-by-key", "--output-format", "parquet")
        self.assert_all_read(output, rows)
        self.assertEqual(sorted(self.script_rows(output), key=lambda row: row["id"]), rows)

    def test_all_libraries_read_a_null_key(self) -> None:
        by_key = ("--folders-by-key", "--param", "key=k")
        for value in ("Oslo", 7):
            rows: list[dict[str, Any]] = [{"id": 0, "k": value}, {"id": 1, "k": None}]
            self.assert_all_read(self.convert(self.write("in", pa.Table.from_pylist(rows)), "parquet", *by_key), rows)
        only_null = self.convert(self.folder / "in", "parquet", *by_key, "--where", "k is null")
        typed = ds.partitioning(pa.schema({"k": pa.int64()}), flavor="hive")
        self.assertEqual(pq.read_table(only_null, partitioning=typed).to_pylist(), rows[1:])
        self.assertEqual(pd.read_parquet(only_null, partitioning=typed)["k"].isna().tolist(), [True])

    def test_csv_comes_back_as_it_was(self) -> None:
        text = 'id,code,price,note\n1,007,1.50,"a,""b""\nc"\n2,12,20.00,""\n3,,0.10,\n'
        table = self.convert(self.write("in.csv", text), "parquet")
        self.assertEqual(pq.read_table(table)["code"].to_pylist(), ["007", "12", None])
        self.assertEqual(self.convert(table, "csv").joinpath("part-00000.csv").read_text(), text)

    def test_csv_as_a_spreadsheet_saves_it(self) -> None:
        source = self.write("in.csv", "id;ok;;\r\n1;TRUE;;\r\n")
        row = {"id": 1, "ok": "TRUE", "column3": None, "column4": None}
        self.assertEqual(pq.read_table(self.convert(source, "parquet")).to_pylist(), [row])
        typed = self.convert(source, "parquet", "--schema", "id:int8,ok:bool,column3:null,column4:null")
        self.assertEqual(pq.read_table(typed).to_pylist(), [row | {"ok": True}])

    def test_a_built_in_job_writes_its_pairs(self) -> None:
        output = self.run_job(self.write("in", "b a b\n"), "wordcount", "--output-format", "parquet")
        self.assertEqual(pq.read_table(output).to_pydict(), {"key": ["a", "b"], "value": [1, 2]})
