"""Reading and writing each format."""

import csv
import json
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import duckdb
import numpy
import pandas
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import chunkmill as cm

ROW = {
    "flag": True,
    "int": -(2**63),
    "huge": 10**30,
    "float": 0.1,
    "money": Decimal("-12.30"),
    "text": 'é\n"',
    "bytes": b"\0\xff",
    "date": date(1, 1, 1),
    "time": time(23, 59, 59, 1),
    "naive": datetime(1969, 12, 31, 23, 59, 59, 999999),
    "aware": datetime(2020, 1, 1, tzinfo=UTC),
    "span": timedelta(days=-1, microseconds=1),
    "id": UUID(int=2**127 + 5),
    "nested": [{"a": [1, None]}, None],
}


def test_json_lines_are_read_as_json_loads_reads_them(mill):
    lines = [
        '{"a": 1, "b": 2, "a": 3}',
        "[NaN, -Infinity, 1e400, -0, -0.0, 1.0, 1E2, 0.1, 5e-324]",
        "[9223372036854775808, -9223372036854775809, 123456789012345678901234567890]",
        r'["\ud800", "\ud83d\ude00", "a\u0000\udfffb"]',
        "[" * 200 + "]" * 200,
        "null",
    ]
    Path("in.jsonl").write_bytes("\ufeff".encode() + "\r\n".join(lines).encode())
    expected = repr([json.loads(line) for line in lines])
    assert repr(mill.read_jsonl("in.jsonl").collect()) == expected
    del lines[4]
    mill.from_items(map(json.loads, lines)).write_jsonl("out", parts=1)
    assert repr([json.loads(line) for line in open("out/part-00000.jsonl")]) == repr(list(map(json.loads, lines)))


def test_bad_json_names_its_line(mill):
    Path("in.jsonl").write_text('{"a": 1}\n{"a": \n')
    with pytest.raises(cm.JobFailed, match="on line 2") as caught:
        mill.read_jsonl("in.jsonl").count()
    assert isinstance(caught.value.__cause__, json.JSONDecodeError)


def test_text_with_paths_and_another_encoding(mill):
    Path("a").write_bytes("é\n\nz".encode("latin1"))
    assert mill.read_text(Path("a"), with_path=True, encoding="latin1").collect() == [
        (str(Path("a").absolute()), line) for line in ("é", "", "z")
    ]
    with pytest.raises(cm.JobFailed, match="not UTF-8"):
        mill.read_text(["a"]).collect()


def test_csv_values_are_strings_unless_they_are_given_types(mill):
    Path("a.csv").write_bytes(b'id;n;price;day;note\r\n007;1;1.50;2020-01-02;"a;\nb"\r\n8;;2.25;;\r\n')
    plain = mill.read_csv("a.csv", separator=";").collect()
    assert plain == list(csv.DictReader(open("a.csv", newline=""), delimiter=";"))
    typed = mill.read_csv("a.csv", ";", {"id": int, "n": float, "price": Decimal, "day": date}).collect()
    assert repr([list(row.values())[:4] for row in typed]) == repr(
        [[7, 1.0, Decimal("1.50"), date(2020, 1, 2)], [8, None, Decimal("2.25"), None]]
    )
    inferred = mill.read_csv("a.csv", ";", "infer").take(1)[0]
    assert repr(list(inferred.values())[:4]) == repr(["007", 1, Decimal("1.50"), "2020-01-02"])
    for types, message in [({"note": int}, '"note" holds "a;'), ({"nope": int}, 'no column "nope"')]:
        with pytest.raises(cm.JobFailed, match=message):
            mill.read_csv("a.csv", ";", types).collect()


def test_python_values_go_to_parquet_and_back_exactly(mill):
    rows = [ROW, dict.fromkeys(ROW)]
    mill.from_items(rows).write_parquet("out")
    assert pq.read_table("out").to_pylist() == rows
    assert mill.read_parquet("out").collect() == rows
    assert mill.from_items(rows).to_arrow().to_pylist() == rows


def typed_table():
    return pa.table(
        {
            "key": pa.array([2, 1, None], pa.int8()),
            "small": pa.array([0.1, None, 3], pa.float32()),
            "nanos": pa.array([1, 2, None], pa.timestamp("ns", "Europe/Paris")),
            "money": pa.array([Decimal("1.5"), None, Decimal(2)], pa.decimal128(5, 1)),
            "vector": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
            "long": pa.array(["a", None, ""], pa.large_string()),
            "by_number": pa.array([[(1, "a")], [], None], pa.map_(pa.int32(), pa.string())),
            "by_name": pa.array([[("a", 1)], [], None], pa.map_(pa.string(), pa.uint64())),
        }
    )


@pytest.mark.parametrize(
    "program",
    [
        lambda rows: rows,
        lambda rows: rows.filter(lambda row: row.clear() or True),
        lambda rows: rows.shuffle().distinct("key").repartition(2),
        lambda rows: rows.map_batches(lambda table: table, rows=2).sort("key"),
        lambda rows: rows.join(rows.select("key"), on="key", how="left").persist(),
    ],
)
def test_rows_keep_their_types_through_built_in_operators(mill, program):
    table = typed_table()
    pq.write_table(table, "in.parquet")
    program(mill.read_parquet("in.parquet")).write_parquet("out")
    for result in (pq.read_table("out"), program(mill.from_arrow(table)).to_arrow()):
        assert result.sort_by("key").equals(table.sort_by("key"))


def test_an_empty_table_keeps_its_columns(mill):
    nothing = mill.from_arrow(typed_table()).filter(lambda _: False)
    nothing.write_parquet("out", parts=2)
    nothing.select("key", "long").write_csv("csv", parts=1)
    assert pq.read_table("out").schema.names == list(nothing.to_pandas().columns) == typed_table().schema.names
    assert Path("csv/part-00000.csv").read_text() == "key,long\n"
    assert mill.from_items([]).write_parquet("none").count == 0


def test_a_given_schema_is_used_and_never_rounds(mill):
    rows = mill.from_items([{"id": 1, "vector": numpy.array([0.1, 2], numpy.float32), "more": {"a": [1]}}])
    schema = pa.schema(
        {"id": pa.int8(), "vector": pa.list_(pa.float32(), 2), "more": pa.map_(pa.string(), pa.list_(pa.int8()))}
    )
    rows.write_parquet("a", schema=schema)
    assert pq.read_table("a").schema.types == schema.types
    rows.write_parquet("b", schema="id:uint16,vector:list<float32>,more:json,unused:string")
    assert duckdb.sql("select id, more, unused from 'b/*.parquet'").fetchall() == [(1, '{"a":[1]}', None)]
    for row, column in [({"id": 300}, "id"), ({"id": 1.5}, "id"), ({"other": 1}, "other")]:
        with pytest.raises(cm.JobFailed, match=f'the column "{column}"'):
            mill.from_items([row]).write_parquet("c", schema="id:int8")


def test_a_partitioned_table_is_read_by_others_and_replaced_whole(mill):
    rows = [{"day": day, "n": number} for number, day in enumerate(["a/b", None, "a/b", "c"])]
    mill.from_items(rows).write_parquet("out", partition_by="day")
    assert polars.read_parquet("out", hive_partitioning=True).sort("n").to_dicts() == rows
    assert mill.read_parquet("out", where=[("day", "in", ["a/b", "x"]), ("n", "not in", [0])]).collect() == [rows[2]]
    mill.from_items(rows[3:]).write_parquet("out", partition_by=["day"], overwrite=True)
    assert mill.read_parquet("out").collect() == rows[3:]


@pytest.mark.parametrize(
    ("batch_format", "add"),
    [
        ("arrow", lambda table: {"n": table["n"], "size": [len(table)] * len(table)}),
        ("pandas", lambda frame: frame.assign(size=len(frame))),
        ("polars", lambda frame: frame.with_columns(size=len(frame))),
        ("list", lambda rows: [{**row, "size": len(rows)} for row in rows]),
    ],
)
def test_batches_come_in_each_format(mill, batch_format, add):
    numbers = [2**60 + 1, None, 3, 4, 5]
    pq.write_table(pa.table({"n": numbers}), "in.parquet", row_group_size=2)
    for rows in (mill.from_items([{"n": n} for n in numbers], parts=1), mill.read_parquet("in.parquet")):
        result = rows.map_batches(add, rows=3, format=batch_format).collect()
        assert result == [{"n": n, "size": size} for n, size in zip(numbers, [3, 3, 3, 2, 2], strict=True)]


def test_other_libraries_take_a_dataset_and_give_one(mill):
    rows = mill.from_arrow(pandas.DataFrame({"n": [1, 2]})).union(mill.from_arrow(polars.DataFrame({"n": [3]})))
    assert duckdb.from_arrow(rows).sum("n").fetchall() == [(6,)]
    assert mill.from_arrow(duckdb.sql("select 1 as one")).collect() == [{"one": 1}]


def test_whole_files_are_read_in_place_and_written_by_name(mill):
    Path("in").mkdir()
    Path("in/empty").touch()
    with zipfile.ZipFile("in/a.zip", "w") as archive:
        archive.writestr("deep/name with 'quotes'", "inside")

    def members(file):
        with zipfile.ZipFile(file.open()) as archive:
            return [(name, archive.read(name)) for name in archive.namelist()]

    files = mill.read_files("in")
    assert [file.read() for file in files] == [Path("in/a.zip").read_bytes(), b""]
    files.filter(lambda file: file.size).flat_map(members).write_files("out")
    assert sorted(path.name for path in Path("out").rglob("*")) == ["_SUCCESS", "deep", "name with 'quotes'"]
    for names, message in [(["../x"], "not the name of a file"), (["x", "x"], '"x"')]:
        with pytest.raises(cm.JobFailed, match=message):
            mill.from_items([(name, b"") for name in names]).write_files("bad")
