"""Aggregates and joins on columns, against DuckDB."""

import random
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import chunkmill as cm


def random_rows(count, keys, seed):
    chosen = random.Random(seed)

    def or_null(value):
        return None if chosen.random() < 0.1 else value

    return [
        {
            "k": or_null(chosen.randrange(keys)),
            "tag": or_null(chosen.choice("ab")),
            "n": or_null(chosen.randrange(-50, 50)),
            "x": or_null(chosen.randrange(1000) / 8),
            "money": or_null(Decimal(chosen.randrange(10_000)).scaleb(-2)),
        }
        for _ in range(count)
    ]


def sources(mill, rows, name):
    pq.write_table(pa.Table.from_pylist(rows), f"{name}.parquet", row_group_size=1000)
    return {"typed": mill.read_parquet(f"{name}.parquet"), "untyped": mill.from_items(rows)}


def in_order(rows):
    return sorted(repr(list(row.items())) for row in rows)


@pytest.mark.parametrize("source", ["typed", "untyped"])
@pytest.mark.parametrize("keys", [("k", "tag"), ()])
def test_aggregates_equal_sql(spilling, source, keys):
    rows = sources(spilling, random_rows(20_000, 6000, seed=1), "t")[source]
    named = {
        "rows": (cm.count(), "count(*)"),
        "ns": (cm.count("n"), "count(n)"),
        "total": (cm.sum("n"), "sum(n)::bigint"),
        "xs": (cm.sum("x"), "sum(x)"),
        "paid": (cm.sum("money"), "sum(money)"),
        "least": (cm.min("money"), "min(money)"),
        "last": (cm.max("tag"), "max(tag)"),
        "most": (cm.max("x"), "max(x)"),
        "mean": (cm.mean("x"), "avg(x)"),
        "kinds": (cm.count_distinct("n"), "count(distinct n)"),
        "prices": (cm.count_distinct("money"), "count(distinct money)"),
    }
    columns = ", ".join([*keys, *(f'{sql} as "{name}"' for name, (_, sql) in named.items())])
    expected = pa.table(duckdb.sql(f"select {columns} from 't.parquet' group by all")).to_pylist()
    assert in_order(rows.aggregate(keys, **{name: ours for name, (ours, _) in named.items()})) == in_order(expected)


def test_no_rows_give_one_row_only_without_a_key(mill):
    nothing = mill.from_items([])
    assert nothing.aggregate((), n=cm.count(), x=cm.sum("x"), m=cm.mean("x")).collect() == [
        {"n": 0, "x": None, "m": None}
    ]
    assert nothing.aggregate("k", n=cm.count()).collect() == []


def test_only_a_whole_sum_can_overflow(mill):
    def total(numbers):
        return mill.from_items([{"n": n} for n in numbers]).aggregate((), n=cm.sum("n")).collect()[0]["n"]

    assert total([2**63 - 1, 5, -6]) == 2**63 - 2
    with pytest.raises(cm.JobFailed, match='"n" has a sum that overflows'):
        total([2**63 - 1, 1])


@pytest.mark.parametrize("source", ["typed", "untyped"])
def test_a_missing_column_is_named(mill, source):
    with pytest.raises(cm.ChunkmillError, match='no column "typo"'):
        sources(mill, random_rows(3, 3, seed=1), "t")[source].aggregate("typo", n=cm.count()).collect()


@pytest.mark.parametrize(
    ("source", "sizes"), [("typed", (900, 900)), ("untyped", (900, 900)), ("typed", (900, 90)), ("untyped", (90, 900))]
)
@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
def test_joins_equal_sql(spilling, source, sizes, how):
    left = sources(spilling, random_rows(sizes[0], 300, seed=2), "l")[source]
    right = sources(spilling, random_rows(sizes[1], 300, seed=3), "r")[source]
    more = "" if how in ("semi", "anti") else ", r.n as n_right, r.x as x_right, r.money as money_right"
    sql = f"select k, tag, l.n, l.x, l.money{more} from 'l.parquet' l {how} join 'r.parquet' r using (k, tag)"
    joined = left.join(right, on=("k", "tag"), how=how).to_arrow()
    assert in_order(joined.to_pylist()) == in_order(pa.table(duckdb.sql(sql)).to_pylist())


def test_differently_named_keys_both_stay_and_no_column_is_lost(mill):
    left, right = mill.from_items([{"a": 1, "v": 2, "v_right": 3}]), mill.from_items([{"b": 1.0, "v": 4}])
    assert left.join(right, on="a", right_on="b").collect() == [
        {"a": 1, "v": 2, "v_right": 3, "b": 1.0, "v_right_right": 4}
    ]


def test_a_column_clashes_in_every_row_if_it_does_in_one(mill):
    left, right = (
        mill.from_items([{"k": 1, "v": {"any", "object"}}, {"k": 2}]),
        mill.from_items([{"k": 2, "v": "right"}]),
    )
    assert left.join(right, on="k").collect() == [{"k": 2, "v_right": "right"}]
    assert left.filter(lambda row: "v" in row).aggregate((), n=cm.count("v")).take(1) == [{"n": 1}]
