"""The traps that other systems have met, one test for each. Those of shipped code are in test_shipping.py."""

import json
import os
import re
import subprocess
import sys
import types
from collections import OrderedDict, namedtuple
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy
import pyarrow.parquet
import pytest

import chunkmill as cm


def test_equal_values_are_one_key(mill):
    ones = [1, 1.0, True, Decimal("1.00"), numpy.int8(1), numpy.float32(1), numpy.True_]
    others = [0.0, -0.0, float("nan"), numpy.nan, None, 2**70, float(2**70), 2**70 + 1, ("a", 1), ("a", 1.0)]
    counts = mill.from_items(ones + others).count_by(lambda it: it).sort(lambda pair: pair[0]).collect()
    assert repr(counts) == repr(
        [(None, 1), (0.0, 2), (1, 7), (2**70, 2), (2**70 + 1, 1), (("a", 1), 2), (numpy.nan, 2)]
    )


@pytest.mark.parametrize("key", [[1], {"a": 1}, {1}, Fraction(1, 2), (1, [2]), numpy.zeros(2)])
def test_any_other_key_is_refused_by_its_type(mill, key):
    name = "list" if isinstance(key, tuple) else type(key).__name__
    with pytest.raises(cm.JobFailed, match=f"a {name} cannot be a key"):
        mill.from_items([key]).count_by(lambda it: it).collect()


def test_distinct_takes_rows_and_lists(mill):
    point = namedtuple("point", "x y")
    items = [{"a": 1, "b": [2]}, OrderedDict(b=[2.0], a=True), [1, 2], [1.0, 2], point(1, 2), (1, 2)]
    assert sorted(map(repr, mill.from_items(items).distinct())) == ["[1, 2]", "point(x=1, y=2)", "{'a': 1, 'b': [2]}"]


def stops(*_):
    return next(iter(()))


@pytest.mark.parametrize(
    "program",
    [
        lambda data: data.map(stops),
        lambda data: data.filter(stops),
        lambda data: data.flat_map(stops),
        lambda data: data.map(stops).map_partitions(list),
        lambda data: data.map_partitions(stops),
        lambda data: data.map_batches(stops, format="list"),
        lambda data: data.distinct(stops),
        lambda data: data.reduce_by(bool, stops),
        lambda data: data.group_by(bool, stops),
    ],
)
def test_stop_iteration_fails_the_task(program):
    with cm.local(max_attempts=1) as mill, pytest.raises(cm.JobFailed, match="StopIteration"):
        program(mill.from_items([1, 2], parts=1)).collect()


def test_a_function_cannot_swallow_the_failure_of_an_earlier_step(mill):
    def forgiving(numbers):
        try:
            yield from numbers
        except BaseException:
            pass

    with pytest.raises(cm.JobFailed, match="ZeroDivisionError"):
        mill.from_items([1, 0, 2], parts=1).map(lambda n: 1 / n).map_partitions(forgiving).collect()


def test_an_element_is_taken_as_it_is_when_it_is_emitted(mill):
    def one_object(count):
        row = {"seen": []}
        for number in range(count):
            row["n"] = number
            yield row

    def change(row):
        row["seen"].append(row["n"])
        return row

    rows = mill.from_items([3]).flat_map(one_object)
    plain = [{"seen": [], "n": number} for number in range(3)]
    assert rows.collect() == plain
    assert rows.map_partitions(list).collect() == plain
    assert rows.map_batches(lambda batch: batch, format="list").collect() == plain
    assert [row["seen"] for row in rows.map(change)] == [[0], [1], [2]]
    twice = mill.from_items([{"seen": [], "n": 7}]).flat_map(lambda row: [row, {**row}])
    assert [row["seen"] for row in twice.map(change)] == [[7], [7]]
    shared = mill.from_items([[1]]).flat_map(lambda it: [("a", it), ("b", it), ("a", [2])])
    joined = shared.reduce_by(lambda pair: pair[0], lambda a, b: a.extend(b) or a, value=lambda pair: pair[1])
    assert dict(joined.collect()) == {"a": [1, 2], "b": [1]}


def test_functions_and_items_are_captured_when_the_operator_is_called(mill):
    items = [[0]]
    data = mill.from_items(items)
    items[0].append(9)
    for number in (1, 2, 3):
        data = data.map(lambda it: [*it, number])  # noqa: B023
    assert data.collect() == [[0, 1, 2, 3]]


def test_all_parts_have_one_schema_that_holds_the_last_row_too(mill):
    rows = [{"id": number} for number in range(2000)] + [{"id": 2**63 + 1, "late": {"x": 1.5}}]
    mill.from_items(rows, parts=4).write_parquet("out")
    parts = sorted(Path("out").glob("part-*"))
    assert len(parts) == 4 and len({pyarrow.parquet.read_schema(part).to_string() for part in parts}) == 1
    assert pyarrow.parquet.read_table("out").to_pylist() == [{"late": None, **row} for row in rows]


@pytest.mark.parametrize("last", ["text", 0.5, True, object()])
def test_rows_that_no_schema_holds_fail_the_write(mill, last):
    with pytest.raises(cm.ChunkmillError, match="a object cannot be written" if type(last) is object else '"id"'):
        mill.from_items([{"id": 2**60 + 1}, {"id": last}]).write_parquet("out")
    assert not Path("out").exists()


def test_print_goes_to_the_log_and_not_into_the_output(mill):
    def noisy(number):
        print("noise", number)
        os.write(1, b"more noise\n")
        return number

    report = mill.from_items([1]).map(noisy).write_jsonl("out")
    assert Path("out/part-00000.jsonl").read_text() == "1\n"
    assert json.loads(mill._session.client.logs(report.job, None))[0]["text"] == "noise 1\nmore noise\n"


@pytest.mark.parametrize("cores", [1, 2])
def test_pools_of_threads_are_sized_to_the_task(mill, cores):
    def pools(_):
        import polars

        return pyarrow.cpu_count(), polars.thread_pool_size(), int(os.environ["OPENBLAS_NUM_THREADS"])

    assert mill.from_items([0]).map(pools, cores=cores).collect() == [(cores,) * 3]


def test_a_mill_fails_with_a_message_after_a_fork_and_a_new_one_works():
    program = """
import os, sys, chunkmill as cm
kept = cm.local().from_items([1]).map(str).persist()
if os.fork() == 0:
    try:
        kept.map(int).collect()
    except cm.ChunkmillError as error:
        print(error, cm.local().from_items([2]).map(str).collect(), flush=True)
    del kept
    sys.exit()
os.wait()
print(kept.map(int).collect())
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True, timeout=300
    )
    assert re.fullmatch(r".*forked.* \['2'\]\n\[1\]\n", printed.stdout)


def test_a_join_spills_a_hot_key_of_either_side(spilling):
    many = spilling.from_items([{"k": 1, "n": number, "pad": "x" * 500} for number in range(8000)])
    few = spilling.from_items([{"k": key, "pad": "y" * 500} for key in [1, 1, 1, *range(2, 500)]])
    for joined in (many.join(few, on="k"), few.join(many, on="k")):
        assert joined.aggregate((), rows=cm.count(), n=cm.sum("n")).collect() == [
            {"rows": 24000, "n": 3 * sum(range(8000))}
        ]


def test_a_side_is_broadcast_by_its_measured_size(spilling):
    def is_shuffled(side):
        report = (
            spilling.from_items([{"k": 1, "pad": "x" * 200_000}]).join(side, on="k").write_jsonl("out", overwrite=True)
        )
        return report.reduces > 0

    large = spilling.from_items([{"k": key, "pad": "y" * 500} for key in range(1000)])
    assert not is_shuffled(large.filter(lambda row: row["k"] < 3))
    assert is_shuffled(
        spilling.from_items([500]).flat_map(lambda n: [{"k": key, "pad": "y" * n} for key in range(1000)])
    )


def test_any_object_is_taken_as_it_is_when_it_is_emitted(mill):
    def wrapped(count):
        seen, buffer = [], numpy.zeros(2)
        for number in range(count):
            seen.append(number)
            buffer[0] = number
            yield types.SimpleNamespace(seen=seen), buffer[:1]

    taken = mill.from_items([2]).flat_map(wrapped).map_partitions(list).collect()
    assert [(it.seen, view.tolist()) for it, view in taken] == [([0], [0]), ([0, 1], [1])]
