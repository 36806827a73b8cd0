"""How a program becomes jobs, and what happens when they fail."""

import ctypes
import gzip
import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import chunkmill as cm
from clusters import PROGRAMS


def lines_in(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def noting(path):
    """A function that returns its element, and adds it to a file."""
    path = os.path.abspath(path)

    def note(element):
        with open(path, "a") as file:
            file.write(f"{element}\n")
        return element

    return note


def test_steps_are_fused_into_the_tasks_around_a_shuffle(mill):
    counts = mill.from_items(["a b", "b"]).flat_map(str.split).map(str.upper).count_by(lambda word: word)
    report = counts.filter(lambda pair: pair[1] > 1).map(repr).write_text("out")
    assert len(report.jobs) == 1 and lines_in("out/part-00000.txt") == ["('B', 2)"]
    assert report.name.startswith("test_jobs.py:") and report.name.endswith(" write_text")


def test_a_chain_may_be_longer_than_python_can_recurse(mill):
    data = mill.from_items([0])
    for _ in range(1100):
        data = data.map(abs).map(lambda n: n + 1)
    assert data.collect() == [1100]


def test_a_dataset_that_is_used_twice_is_computed_once():
    with cm.local(backup_tasks=False) as mill:
        shared = mill.from_items([1, 2]).map(noting("calls"))
        assert shared.map(str).union(shared, shared.filter(bool)).collect() == ["1", "2", 1, 2, 1, 2]
    assert sorted(lines_in("calls")) == ["1", "2"]


def test_independent_branches_run_together(mill, tmp_path):
    def meet(names):
        own, other = (tmp_path / name for name in names)
        own.touch()
        deadline = time.monotonic() + 120
        while not other.exists() and time.monotonic() < deadline:
            time.sleep(0.01)
        return other.exists()

    assert mill.from_items(["ab"]).map(meet).union(mill.from_items(["ba"]).map(meet)).collect() == [True, True]


def test_a_failed_branch_kills_the_other(mill):
    with pytest.raises(cm.JobFailed, match="ZeroDivisionError"):
        mill.from_items([10**6]).map(time.sleep).union(mill.from_items([0]).map(lambda n: 1 / n)).collect()


def test_a_class_is_made_once_in_each_process(mill):
    class Model:
        def __init__(self):
            self.id = uuid.uuid4()

        def __call__(self, _):
            return os.getpid(), self.id

    calls = mill.from_items(range(24), parts=24).map(Model).collect()
    assert len(set(calls)) == len({pid for pid, _ in calls}) < 24


def test_intermediate_results_are_freed(mill):
    def stored():
        return sorted(path.parent.name for path in Path(mill._session._folder).rglob("part-*"))

    Path("in").write_text("b\na\n")
    data = mill.read_text("in").sort().distinct().map(str.upper)
    assert sorted(data.collect()) == ["A", "B"] and stored() == []
    kept = data.persist()
    assert len(stored()) == 1
    del kept
    assert stored() == []
    mill.close()
    assert not Path(mill._session._folder).exists()
    with pytest.raises(cm.ChunkmillError, match="closed"):
        data.collect()


def test_take_reads_no_more_than_it_needs():
    Path("in").write_text("".join(f"{number:09}\n" for number in range(10_000)))
    with cm.local(split_size=1000, backup_tasks=False) as mill:
        numbers = mill.read_text("in").map(int)
        assert numbers.map(noting("first")).take(3) == [0, 1, 2]
        assert numbers.map(noting("later")).filter(lambda n: n >= 250).take(2) == [250, 251]
        assert numbers.filter(lambda n: n > 9997).take(5) == [9998, 9999]
        assert numbers.sort(descending=True).take(2) == [9999, 9998]
    assert lines_in("first") == ["0", "1", "2"] and len(lines_in("later")) <= 500


def test_a_sample_and_a_shuffle_do_not_depend_on_the_jobs():
    Path("in").write_text("".join(f"{number} {number}\n" for number in range(2000)))
    results = []
    for options, between in [({}, lambda it: it), ({"split_size": 999, "reducers": 3}, cm.Dataset.persist)]:
        with cm.local(**options) as mill:
            words = between(mill.read_text("in").flat_map(str.split))
            results.append(words.sample(0.5).sample(0.5).shuffle().collect())
    assert results[0] == results[1] and 850 < len(results[0]) < 1150
    assert len(set(results[0])) > 0.8 * len(results[0])


@pytest.mark.parametrize("count", [0, 2, 1000])
def test_parts_differ_by_at_most_one_element(mill, count):
    mill.from_items(range(3 * count)).filter(lambda n: n < count).map(str).write_text("out", parts=7, compress="gzip")
    parts = [gzip.decompress(Path(f"out/part-0000{number}.txt.gz").read_bytes()).split() for number in range(7)]
    assert max(map(len, parts)) - min(map(len, parts)) <= 1
    assert [int(line) for part in parts for line in part] == list(range(count))


def test_a_group_and_a_sort_may_exceed_memory(spilling):
    rows = spilling.from_items([0], parts=1).flat_map(
        lambda _: ({"n": n * 7919 % 9001, "pad": "x" * 500} for n in range(9001))
    )
    in_order = rows.group_by(
        lambda _: 0, lambda _, group: [all(row["n"] == n for n, row in enumerate(group))], sort_by="n"
    )
    report = in_order.write_jsonl("out", parts=1)
    assert lines_in("out/part-00000.jsonl") == ["true"] and report.jobs[0]["counters"]["task"]["spilled_bytes"] > 0
    assert [row["n"] for row in rows.sort("n")] == list(range(9001))


def test_a_partition_can_be_read_from_another_thread(mill):
    def in_thread(numbers):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(list, numbers).result()

    assert mill.from_items(range(5), parts=1).map(str).map_partitions(in_thread).collect() == list("01234")


def test_a_group_cannot_be_read_after_its_function(mill):
    kept = []

    def keep(_, group):
        kept.append(group)
        return list(kept[0])

    with pytest.raises(cm.JobFailed, match="after its function has ended"):
        mill.from_items([1, 2]).group_by(int, keep).collect()


def test_a_failure_has_the_traceback_the_place_the_element_and_its_cause(mill):
    class Odd(Exception):
        pass

    def check(row):
        if row["n"] == 2:
            raise Odd("no twos", 2)

    Path("in.jsonl").write_text('{"n": 1}\n\n{"n": 2, "pad": "' + "x" * 9999 + '"}\n')
    with pytest.raises(cm.JobFailed) as caught:
        mill.read_jsonl("in.jsonl").map(check).collect()
    text = str(caught.value)
    for expected in ['raise Odd("no twos", 2)', "in check", "in.jsonl", "on line 3", "Element: {'n': 2, 'pad': 'xxx"]:
        assert expected in text
    assert len(text) < 2000 and "chunkmill-for-client" not in text
    assert type(caught.value.__cause__) is Odd and caught.value.__cause__.args == ("no twos", 2)
    assert caught.value.report.state == "failed"


def grow():
    hoard = []
    while len(hoard) < 100:
        hoard.append(b"x" * 20_000_000)
        time.sleep(0.02)
    threading.Event().wait()


@pytest.mark.parametrize("source", ["text", "items", "parquet"])
@pytest.mark.parametrize(("die", "cause"), [(lambda: ctypes.string_at(0), "SIGSEGV"), (grow, "memory")])
def test_a_task_that_dies_names_its_element(source, die, cause):
    words = ["fine", "also fine", "poison", "fine again"]
    with cm.local(max_attempts=1) as mill:
        mill.from_items(words).write_text("text", parts=1)
        mill.from_items([{"word": word} for word in words]).write_parquet("parquet", parts=1)
        data = mill.from_items(words, parts=1) if source == "items" else getattr(mill, f"read_{source}")(source)
        with pytest.raises(cm.JobFailed, match=f"(?s){cause}.*poison"):
            data.map(lambda it: "poison" in str(it) and die(), memory="500MB").collect()


def start_threads():
    for _ in range(1000):
        threading.Thread(target=time.sleep, args=(60,), daemon=True).start()
    time.sleep(60)


@pytest.mark.parametrize(("run_away", "cause"), [(grow, "killed for memory"), (start_threads, "processes and threads")])
def test_a_runaway_task_dies_with_no_option_and_names_its_element(monkeypatch, run_away, cause):
    monkeypatch.setenv("CHUNKMILL_MEMORY_LIMIT", "600MiB")
    monkeypatch.setenv("CHUNKMILL_PROCESS_LIMIT", "300")
    with cm.local() as mill:
        words = mill.from_items(["fine"] * 20 + ["poison"], parts=7)
        with pytest.raises(cm.JobFailed, match=f"(?s){cause}.*poison"):
            words.map(lambda word: word == "poison" and run_away()).collect()
        assert words.map(len).count() == 21


@pytest.mark.parametrize(
    "program",
    [
        lambda numbers: numbers.map(lambda n: 60 // n),
        lambda numbers: numbers.map_batches(lambda batch: [60 // n for n in batch], format="list"),
        lambda numbers: numbers.sort(lambda _: 1).map(lambda n: 60 // n),
    ],
)
def test_only_bad_records_are_skipped(mill, program):
    Path("in.jsonl").write_text("1\n2\nbroken\n0\n3\n")
    report = program(mill.read_jsonl("in.jsonl")).write_jsonl("out", skip_bad_records=2)
    assert mill.read_jsonl("out").collect() == [60, 30, 20] and len(report.skipped) == 2


def test_only_the_bad_row_of_a_parquet_file_is_skipped(mill):
    mill.from_items([{"n": n} for n in (1, 0, 3)]).write_parquet("in", parts=1)
    mill.read_parquet("in").map(lambda row: 60 // row["n"]).write_jsonl("out", skip_bad_records=1)
    assert mill.read_jsonl("out").collect() == [60, 20]


def test_an_existing_output_is_refused_before_any_work(mill):
    mill.from_items(["old"]).write_text("out")
    with pytest.raises(cm.ChunkmillError, match="overwrite=True"):
        mill.from_items([{"n": 1}]).map(noting("calls")).write_parquet("out")
    assert lines_in("calls") == []


def test_an_incremental_write_of_several_jobs_runs_functions_only_on_new_files():
    Path("in").mkdir()
    rows = {}
    for day in "abc":
        Path("in", day).write_text(f"{day}\n")
        rows[day] = {"day": day}
        with cm.local(backup_tasks=False) as mill:
            days = mill.read_text("in").map(noting("calls")).map(lambda line: {"day": line})
            report = days.write_parquet("out", incremental=True, overwrite=True)
            assert mill.read_parquet("out").collect() == list(rows.values())
    assert lines_in("calls") == ["a", "b", "c"] and report.maps_reused >= 2


def test_bad_arguments_are_refused_at_once(mill):
    data, lock = mill.from_items([1]), threading.Lock()
    for mistake, message in [
        (lambda: data.map(3), "takes a function"),
        (lambda: data.map(lambda _: lock), "cannot send <lambda>"),
        (lambda: data.map(lambda _: data), "cannot be used inside a function"),
        (lambda: data.map(str, core=2), "not core"),
        (lambda: data.sort(3), "a key of sort"),
        (lambda: data.write_text("out", parts=0), "at least 1"),
        (lambda: data.write_text("out", skip=1), "no option skip"),
        (lambda: data.union(cm.local().from_items([])), "different mills"),
        (lambda: data.aggregate("a", a=cm.count()), "different names"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mistake()


@pytest.mark.parametrize("parts", [None, 1, 2])
def test_what_a_sink_or_a_select_refuses_is_skipped_alone(mill, parts):
    rows = mill.from_items([{"k": 1, "v": "a"}, {"k": 1}, {"k": 1, "v": 3}, {"k": 1, "v": "b"}])
    lines = rows.sort("k").select("v").map(lambda row: row["v"]).sort(lambda _: 0)
    lines.write_text("out", parts=parts, skip_bad_records=1)
    assert mill.read_text("out").collect() == ["a", "b"]


def test_reduce_by_skips_a_whole_key_and_never_keeps_its_bad_value(mill):
    pairs = mill.from_items([("k", None), ("k", 1), ("k", 2), ("other", 3)], parts=1)
    totals = pairs.reduce_by(lambda it: it[0], lambda a, b: a + b, value=lambda it: it[1])
    totals.write_jsonl("out", skip_bad_records=5)
    assert mill.read_jsonl("out").collect() == [["other", 3]]


def test_take_leaves_the_later_sides_of_a_union_alone(mill):
    failing = mill.from_items([0]).map(lambda n: 1 / n)
    assert mill.from_items([1]).union(mill.from_items([2, 3]), failing).map(str).take(2) == ["1", "2"]


def test_a_loop_may_chain_many_shuffles(mill):
    data = mill.from_items([1])
    for _ in range(400):
        data = data.map(abs).distinct()
    assert data.explain().count("shuffle") == 400


def test_a_sample_after_batches_does_not_depend_on_the_splits(mill):
    def sampled(parts):
        rows = mill.from_items([{"n": n} for n in range(64)], parts=parts).map_batches(list, rows=5, format="list")
        return rows.map_batches(lambda table: table, rows=7).map_partitions(iter).sample(0.5).collect()

    assert sampled(1) == sampled(3) != []


@pytest.mark.parametrize(
    "before",
    [
        lambda paths: paths,
        lambda paths: paths.repartition(2),
        lambda paths: paths.shuffle(),
        lambda paths: paths.sort(str, descending=True),
        lambda paths: paths.map(lambda path: [Path("other"), path]).flat_map(iter),
    ],
)
def test_a_crash_names_the_element_wherever_it_comes_from(mill, before):
    paths = before(mill.from_items(map(Path, "abc")))
    with pytest.raises(cm.JobFailed, match=r"Element: PosixPath\('b'\)"):
        paths.map(lambda path: path.name == "b" and ctypes.string_at(0)).collect()


def test_the_last_fold_of_reduce_fails_as_any_other(mill):
    with pytest.raises(cm.JobFailed, match="ZeroDivisionError"):
        mill.from_items([1, 0], parts=2).reduce(lambda a, b: a / b)


def test_a_large_exception_is_rebuilt(mill):
    document = os.urandom(6000).hex() + "x"
    with pytest.raises(cm.JobFailed) as failure:
        mill.from_items([document]).map(json.loads).collect()
    assert failure.value.__cause__.doc == document
    assert len(str(failure.value)) < 3000


def test_a_failed_local_task_is_replayed_while_its_mill_is_open(mill):
    with pytest.raises(cm.JobFailed) as failure:
        mill.from_items([0]).map(lambda n: 1 / n).collect()
    job = failure.value.report.jobs[-1]["job"]
    replayed = subprocess.run([shutil.which("mapreduce", path=PROGRAMS), "replay", job], capture_output=True, text=True)
    assert "ZeroDivisionError" in replayed.stdout + replayed.stderr


def test_a_script_with_a_class_a_set_and_a_cache_reuses_its_work_in_the_next_run():
    Path("in.txt").write_text("the\nword\n")
    Path("program.py").write_text(
        textwrap.dedent("""
            import functools
            import chunkmill as cm

            STOP = {"the", "a", "an", "of", "to", "in"}

            @functools.cache
            def length(word):
                return 1 + length(word[1:]) if word else 0

            class Measure:
                def __call__(self, word):
                    return 0 if word in STOP or word in {"is", "was", None} else length(word)

            report = cm.local().read_text("in.txt").map(Measure).write_jsonl("out", incremental=True, overwrite=True)
            print(report.maps_reused, open("out/part-00000.jsonl").read().split())
        """)
    )
    printed = [subprocess.check_output([sys.executable, "program.py"], text=True) for _ in range(2)]
    assert printed == ["0 ['0', '4']\n", "1 ['0', '4']\n"]
