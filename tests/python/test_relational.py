"""Aggregates and joins on columns, against DuckDB."""

import os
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


def table(mill, name, **columns):
    pq.write_table(pa.table(columns), f"{name}.parquet", row_group_size=5000)
    return mill.read_parquet(f"{name}.parquet")


def test_groups_that_outgrow_a_reduces_table_are_merged_from_files(in_own_folder):
    # Each of the 512 buckets gets more bytes of maxima than half the memory.
    with cm.local(task_memory="1MiB", reducers=1) as mill:
        rows = mill.from_items(range(1500)).flat_map(
            lambda k: [{"k": k, "text": f"{n}" * 70_000, "n": n} for n in (2, 1, 2)]
        )
        totals = rows.aggregate("k", most=cm.max("text"), n=cm.count(), kinds=cm.count_distinct("n"))
        found = totals.map(lambda row: (row["k"], row["most"] == "2" * 70_000, row["n"], row["kinds"]))
        assert sorted(found) == [(k, True, 3, 2) for k in range(1500)]


def test_a_map_whose_keys_have_not_combined_still_combines_frequent_ones(in_own_folder):
    with cm.local(task_memory="4MiB", split_size="1GiB") as mill:
        rare = 100_000
        rows = table(mill, "t", k=[*range(rare), *[1, 2, 3] * 300_000])
        report = rows.aggregate("k", n=cm.count()).write_parquet("out")
    counts = {row["k"]: row["n"] for row in pq.read_table("out").to_pylist()}
    assert counts == dict.fromkeys(range(rare), 1) | dict.fromkeys([1, 2, 3], 300_001)
    assert report.jobs[0]["counters"]["task"]["shuffle_bytes"] < 10 * rare


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
def test_a_key_whose_right_side_outgrows_memory_is_joined_in_passes(spilling, how):
    left = table(spilling, "l", k=[7, None, 7, *range(10, 5000)], a=range(4993))
    right = table(spilling, "r", k=[*[7] * 20_000, None, *range(4000, 9000)], b=[f"{n:040}" for n in range(25_001)])
    sql = f"select k, a{'' if how in ('semi', 'anti') else ', b'} from 'l.parquet' {how} join 'r.parquet' using (k)"
    joined = left.join(right, on="k", how=how)
    assert in_order(joined) == in_order(pa.table(duckdb.sql(sql)).to_pylist())


@pytest.mark.parametrize("count", [3, 3000])
def test_tables_of_every_layout_are_joined_on_keys_of_different_types(spilling, count):
    numbers = range(count)
    columns = {
        "label": pa.array([f"l{n % 3}" for n in numbers]).dictionary_encode(),
        "view": pa.array([f"{n:020}" for n in numbers], pa.string_view()),
        "lists": pa.array([[n, None] if n % 2 else None for n in numbers], pa.large_list(pa.int32())),
        "point": pa.array([{"x": n, "tags": [str(n)]} for n in numbers]),
        "pair": pa.array([[n, n] for n in numbers], pa.list_(pa.float32(), 2)),
        "map": pa.array([{"a": n} for n in numbers], pa.map_(pa.string(), pa.int64())),
    }
    left = table(spilling, "l", k=pa.array(numbers, pa.int16()), **columns)
    right = table(spilling, "r", k=pa.array([n + 1 for n in numbers], pa.int64()), **columns)
    lefts, rights = ({row["k"]: row for row in side} for side in (left, right))

    def merged(k):
        own, other = (side.get(k, dict.fromkeys(columns)) for side in (lefts, rights))
        return {"k": k} | {name: own[name] for name in columns} | {f"{name}_right": other[name] for name in columns}

    for how, keys in [("inner", range(1, count)), ("left", numbers), ("full", range(count + 1))]:
        left.join(right, on="k", how=how).write_parquet(how)
        assert sorted(spilling.read_parquet(how), key=lambda row: row["k"]) == [merged(k) for k in keys]


@pytest.mark.filterwarnings("error")
def test_a_sample_of_a_join_does_not_depend_on_how_it_is_joined(mill, spilling):
    def sampled(on, through):
        left, right = (table(on, name, k=[n % 2000 for n in range(4000)], v=range(4000)) for name in "lr")
        return in_order(through(left).join(right, on="k").sample(0.1, seed=1))

    as_batches = sampled(mill, lambda rows: rows)
    assert 600 < len(as_batches) < 1000
    assert sampled(mill, lambda rows: rows.filter(lambda _: True)) == as_batches
    assert sampled(spilling, lambda rows: rows) == as_batches
    assert sampled(mill, lambda rows: rows.map(dict)) == as_batches
    assert sampled(spilling, lambda rows: rows.map(dict)) == as_batches


def test_a_later_select_does_not_change_which_rows_distinct_keeps(spilling):
    left = table(spilling, "l", k=range(400), g=[n % 3 for n in range(400)])
    right = table(spilling, "r", k=range(400), wide=[f"{n:0400}" for n in range(400)])
    first = left.join(right, on="k", how="left").distinct("g")
    assert sorted(row["k"] for row in first.select("k")) == sorted(row["k"] for row in first)


@pytest.mark.parametrize("source", ["typed", "untyped"])
def test_every_clashing_column_gets_a_name_of_its_own(mill, source):
    left, right = (sources(mill, [{"k": 0, "v": n, "v_right": n + 1}], f"t{n}")[source] for n in (1, 3))
    joined = left.join(right, on="k")
    assert joined.collect() == [{"k": 0, "v": 1, "v_right": 2, "v_right_right": 3, "v_right_right_right": 4}]
    assert joined.select("v_right_right").collect() == [{"v_right_right": 3}]


def test_a_join_without_keys_pairs_all_rows(mill):
    pairs = table(mill, "l", x=[1, 2]).join(table(mill, "r", y=[10, 20, 30]), on=())
    assert pairs.aggregate((), total=cm.sum("y")).collect() == [{"total": 120}]


def test_only_the_columns_that_are_used_after_a_join_are_read(mill):
    for folder, unused in [("l", [1, "a"]), ("r", [b"", 1.5])]:
        os.mkdir(folder)
        for number, value in enumerate(unused):
            # No one type holds both files' values, so reading this column fails.
            pq.write_table(
                pa.table({"k": [number], "v": [ord(folder)], "unused": [value]}), f"{folder}/{number}.parquet"
            )
    joined = mill.read_parquet("l").join(mill.read_parquet("r"), on="k")
    assert joined.aggregate((), total=cm.sum("v_right")).collect() == [{"total": 2 * ord("r")}]
    assert joined.sort("k").select("v").collect() == [{"v": ord("l")}] * 2
    with pytest.raises(cm.ChunkmillError, match="unused"):
        joined.collect()


@pytest.mark.parametrize("operator", ["aggregate", "broadcast", "shuffle"])
def test_a_crash_after_an_operator_on_tables_names_the_row(spilling, operator):
    totals = table(spilling, "l", k=range(5000)).aggregate("k", n=cm.count())
    other = table(spilling, "r", k=range(4300, 4400 if operator == "broadcast" else 20_000))
    rows = totals if operator == "aggregate" else totals.join(other, on="k")
    with pytest.raises(cm.JobFailed, match="Element: {'k': 4321, 'n': 1}"):
        rows.map(lambda row: row["k"] == 4321 and os.abort()).collect()


def test_many_rows_are_never_skipped_as_one_bad_record(mill):
    lists = table(mill, "l", k=[[1], [2]])
    with pytest.raises(cm.JobFailed, match="a list cannot be a key"):
        lists.join(lists, on="k").write_jsonl("joined", skip_bad_records=100)
    mixed = mill.from_items([{"k": 1, "x": 1.5}, {"k": 1, "x": Decimal(1)}], parts=2)
    with pytest.raises(cm.JobFailed, match="both float and Decimal"):
        mixed.aggregate("k", x=cm.sum("x")).write_jsonl("summed", skip_bad_records=100)


def test_not_in_keeps_nulls_as_pyarrow_does(mill):
    table(mill, "t", n=[1, None, 2, 3])
    for values in ([1, 3], [1, None], []):
        where = [("n", "not in", values)]
        assert (
            mill.read_parquet("t.parquet", where=where).collect()
            == pq.read_table("t.parquet", filters=where).to_pylist()
        )
