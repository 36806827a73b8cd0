"""Tables whose columns could be lost or changed on the way."""

from datetime import date
from decimal import Decimal
from pathlib import Path

import polars
import pyarrow as pa
import pytest

import chunkmill as cm


@pytest.mark.parametrize("value", ["10115", True, 1.5, date(2020, 1, 2), Decimal("1.50"), 7])
def test_a_partition_column_comes_back_with_its_type(mill, value):
    rows = [{"n": 1, "key": value}]
    mill.from_items(rows).write_parquet("out", partition_by="key")
    assert repr(mill.read_parquet("out").collect()) == repr(rows)
    assert mill.read_parquet("out", where=[("key", "=", value)]).count() == 1


def test_partitions_that_were_written_with_different_types_are_text(mill):
    for name, day in (("a", 1), ("b", "x")):
        mill.from_items([{"n": 1, "day": day}]).write_parquet(f"t/{name}", partition_by="day")
    assert [row["day"] for row in mill.read_parquet("t")] == ["1", "x"]


def test_bytes_name_no_folder(mill):
    with pytest.raises(cm.JobFailed, match='"key" holds a bytes'):
        mill.from_items([{"n": 1, "key": b"a"}]).write_parquet("out", partition_by="key")


def test_no_rows_keep_the_columns_that_are_known(mill):
    Path("header.csv").write_text("k,w\n")
    Path("rows.csv").write_text("k,w\n1,2\n")
    nothing = mill.from_items([{"k": "1", "w": 2, "other": 3}]).filter(lambda _: False)
    for empty in (
        mill.read_csv("header.csv"),
        mill.read_csv("rows.csv").filter(lambda _: False).sort("k").distinct("w"),
        nothing.select("k", "w"),
        nothing.aggregate("k", w=cm.count()),
    ):
        assert mill.from_items([{"k": "1"}]).join(empty, on="k", how="left").collect() == [{"k": "1", "w": None}]
        assert empty.to_arrow().column_names == ["k", "w"]
        empty.write_csv("out", overwrite=True)
        assert {part.read_text() for part in Path("out").glob("part-*")} == {"k,w\n"}


@pytest.mark.parametrize("separator", ";|\t")
def test_one_column_of_csv_is_read_as_it_was_written(mill, separator):
    for name in ("a", f"a{separator}b"):
        rows = [{name: f"{left}{separator}{right}"} for left, right in ("xy", "zw", "qr")]
        mill.from_items(rows, parts=1).write_csv("out", overwrite=True)
        assert mill.read_csv("out").collect() == rows


def test_a_row_of_csv_that_ends_early_has_nulls(mill):
    Path("t.csv").write_text("a,b,c\n1,2,3\n4\n")
    assert mill.read_csv("t.csv", types={"c": int}).collect()[1] == {"a": "4", "b": None, "c": None}


def test_two_columns_of_one_name_are_refused(mill):
    Path("t.csv").write_text("a,a,b\n1,2,3\n")
    with pytest.raises(cm.JobFailed, match='"a" occurs twice'):
        mill.read_csv("t.csv").collect()
    with pytest.raises(cm.ChunkmillError, match='"a" occurs twice'):
        mill.from_arrow(pa.table([[1], [2]], names=["a", "a"]))


def test_pandas_rounds_no_nested_integer(mill):
    rows = [{"ids": [2**62 + 1, None], "point": {"x": 2**62 + 1}}, {"ids": None, "point": {"x": None}}]
    assert repr(mill.from_items(rows, parts=1).map_batches(lambda it: it, format="pandas").collect()) == repr(rows)
    assert mill.from_items(rows).to_pandas()["ids"][0] == rows[0]["ids"]


def test_polars_may_give_columns_of_nulls(mill):
    rows = [{"a": 1, "none": None, "empty": []}]
    assert mill.from_items(rows).map_batches(lambda it: it, format="polars").collect() == rows
    assert mill.from_arrow(polars.DataFrame(rows)).collect() == rows


def test_rows_that_no_schema_holds_fail_the_write_as_a_job_does(mill):
    with pytest.raises(cm.JobFailed, match='"v" holds both'):
        mill.from_items([{"v": 1}, {"v": "a"}]).write_parquet("out")
