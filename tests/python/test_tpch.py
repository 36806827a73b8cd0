"""Queries 1, 3, 5 and 6 of TPC-H, against DuckDB on the same generated tables."""

import subprocess
import sysconfig
from datetime import date
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest

import chunkmill as cm


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tpch")
    generator = f"{sysconfig.get_path('scripts')}/tpchgen-cli"
    subprocess.run([generator, "parquet", "--scale-factor=0.01", f"--output-dir={folder}"], check=True)
    return folder


@pytest.fixture
def read(mill, tables):
    return lambda name, columns, *where: mill.read_parquet(tables / f"{name}.parquet", columns.split(), where)


@pytest.fixture
def sql(tables):
    database = duckdb.connect()
    for table in tables.glob("*.parquet"):
        database.read_parquet(str(table)).create_view(table.stem)
    return lambda query: pa.table(database.sql(query)).to_pylist()


def with_revenue(row):
    return {**row, "revenue": row["l_extendedprice"] * (1 - row["l_discount"])}


def test_query_1(read, sql):
    columns = "l_returnflag l_linestatus l_quantity l_extendedprice l_discount l_tax"
    items = read("lineitem", columns, ("l_shipdate", "<=", date(1998, 9, 2))).map(with_revenue)
    exact = {"qty": "l_quantity", "base": "l_extendedprice", "discounted": "revenue", "charged": "charge"}
    means = {"mean_qty": "l_quantity", "mean_price": "l_extendedprice", "mean_discount": "l_discount"}
    named = {name: cm.sum(it) for name, it in exact.items()} | {name: cm.mean(it) for name, it in means.items()}
    keys = ("l_returnflag", "l_linestatus")
    charged = items.map(lambda row: {**row, "charge": row["revenue"] * (1 + row["l_tax"])})
    expected = sql(
        """select l_returnflag, l_linestatus, sum(l_quantity) qty, sum(l_extendedprice) base,
                  sum(l_extendedprice * (1 - l_discount)) discounted,
                  sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) charged,
                  avg(l_quantity) mean_qty, avg(l_extendedprice) mean_price, avg(l_discount) mean_discount, count(*) n
           from lineitem where l_shipdate <= date '1998-09-02' group by all order by 1, 2"""
    )
    assert len(expected) == 4
    expected = [row | {name: pytest.approx(row[name], rel=1e-12) for name in means} for row in expected]
    assert charged.aggregate(keys, **named, n=cm.count()).sort(keys).collect() == expected


def test_query_3(read, sql):
    day = date(1995, 3, 15)
    customers = read("customer", "c_custkey", ("c_mktsegment", "=", "BUILDING"))
    orders = read("orders", "o_orderkey o_custkey o_orderdate o_shippriority", ("o_orderdate", "<", day))
    items = read("lineitem", "l_orderkey l_extendedprice l_discount", ("l_shipdate", ">", day))
    joined = items.join(orders.join(customers, "o_custkey", "c_custkey", "semi"), "l_orderkey", "o_orderkey")
    totals = joined.map(with_revenue).aggregate(
        ("l_orderkey", "o_orderdate", "o_shippriority"), revenue=cm.sum("revenue")
    )
    expected = sql(
        """select l_orderkey, o_orderdate, o_shippriority, sum(l_extendedprice * (1 - l_discount)) revenue
           from customer, orders, lineitem
           where c_mktsegment = 'BUILDING' and c_custkey = o_custkey and l_orderkey = o_orderkey
             and o_orderdate < date '1995-03-15' and l_shipdate > date '1995-03-15'
           group by all order by revenue desc, o_orderdate limit 10"""
    )
    assert len(expected) == 10
    assert totals.sort(lambda row: (-row["revenue"], row["o_orderdate"])).take(10) == expected


def test_query_5(read, sql):
    asia = read("region", "r_regionkey", ("r_name", "=", "ASIA"))
    nations = read("nation", "n_nationkey n_name n_regionkey").join(asia, "n_regionkey", "r_regionkey")
    customers = read("customer", "c_custkey c_nationkey").join(nations, "c_nationkey", "n_nationkey")
    year = [("o_orderdate", ">=", date(1994, 1, 1)), ("o_orderdate", "<", date(1995, 1, 1))]
    orders = read("orders", "o_orderkey o_custkey", *year).join(customers, "o_custkey", "c_custkey")
    items = read("lineitem", "l_orderkey l_suppkey l_extendedprice l_discount").join(orders, "l_orderkey", "o_orderkey")
    local = items.join(
        read("supplier", "s_suppkey s_nationkey"), ("l_suppkey", "c_nationkey"), ("s_suppkey", "s_nationkey")
    )
    expected = sql(
        """select n_name, sum(l_extendedprice * (1 - l_discount)) revenue
           from customer, orders, lineitem, supplier, nation, region
           where c_custkey = o_custkey and l_orderkey = o_orderkey and l_suppkey = s_suppkey
             and c_nationkey = s_nationkey and s_nationkey = n_nationkey and n_regionkey = r_regionkey
             and r_name = 'ASIA' and year(o_orderdate) = 1994
           group by all order by revenue desc"""
    )
    assert len(expected) == 5
    revenues = local.map(with_revenue).aggregate("n_name", revenue=cm.sum("revenue"))
    assert revenues.sort("revenue", descending=True).collect() == expected


def test_query_6(read, sql):
    year = [("l_shipdate", ">=", date(1994, 1, 1)), ("l_shipdate", "<", date(1995, 1, 1))]
    discounts = [("l_discount", ">=", Decimal("0.05")), ("l_discount", "<=", Decimal("0.07"))]
    items = read("lineitem", "l_extendedprice l_discount", *year, *discounts, ("l_quantity", "<", 24))
    saved = items.map(lambda row: {"saved": row["l_extendedprice"] * row["l_discount"]})
    expected = sql(
        """select sum(l_extendedprice * l_discount) revenue from lineitem
           where year(l_shipdate) = 1994 and l_discount between 0.05 and 0.07 and l_quantity < 24"""
    )
    assert expected[0]["revenue"] > 0
    assert saved.aggregate((), revenue=cm.sum("saved")).collect() == expected
