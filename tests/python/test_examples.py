"""The programs in mapreduce/python/examples, run as a user would."""

import json
import os
import random
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import duckdb
import numpy
import pyarrow.parquet as pq
import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "mapreduce/python/examples"


def run(name, *arguments):
    return subprocess.run(
        [sys.executable, EXAMPLES / name, *arguments], stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def write_documents(texts):
    Path("in.jsonl").write_text("".join(json.dumps({"id": id, "text": text}) + "\n" for id, text in enumerate(texts)))


def test_visits():
    views = ["02T10:45 a", "02T10:00 a", "03T00:10 b", "02T10:14 a", "02T23:50 b"]
    Path("log").write_text("".join(f"2026-01-{view} /page\n" for view in views))
    run("visits.py", "log", "out")
    found = duckdb.sql("select user, day::text, strftime(start, '%H:%M'), pages from 'out/*/*.parquet' order by all")
    assert found.fetchall() == [
        ("a", "2026-01-02", "10:00", 2),
        ("a", "2026-01-02", "10:45", 1),
        ("b", "2026-01-02", "23:50", 2),
    ]


def test_corpus():
    chosen = random.Random(1)
    texts = [" ".join(f"w{chosen.randrange(5000)}" for _ in range(200)) for _ in range(40)]
    write_documents([*texts, "too short", texts[3], texts[5] + " and a footer", texts[7].upper()])
    run("corpus.py", "in.jsonl", "out")
    shards = [pq.read_table(part)["id"].to_pylist() for part in sorted(Path("out").glob("part-*"))]
    ids = [id for shard in shards for id in shard]
    assert list(map(len, shards)) == [10] * 4 and ids != sorted(ids) == list(range(40))


def test_pagerank():
    links = [(0, 1), (0, 2), (1, 2), (2, 0), (3, 2), (2, 4)]
    Path("links").write_text("".join(f"{source} {target}\n" for source, target in links))
    matrix, ranks = numpy.zeros((5, 5)), numpy.ones(5)
    for source, target in links:
        matrix[target, source] = 1 / sum(other == source for other, _ in links)
    for _ in range(4):
        ranks = 0.15 + 0.85 * matrix @ ranks
    printed = dict(line.split() for line in run("pagerank.py", "links", "4").splitlines())
    assert [float(printed[str(page)]) for page in range(5)] == pytest.approx(ranks, abs=1e-6)
    assert next(iter(printed)) == "2"


def test_embeddings():
    if not find_spec("onnxruntime") and not os.environ.get("CI"):
        pytest.skip("it downloads a model and needs more packages; run it with CI=true")
    write_documents(
        ["A cat sleeps on the sofa.", "The kitten naps on a couch.", "Interest rates rose.", *["filler " * 300] * 60]
    )
    printed = run("embeddings.py", "in.jsonl", "out")
    table = pq.read_table("out")
    cat, kitten, rates = numpy.array(table["embedding"].to_pylist()[:3])
    assert str(table.schema.field("embedding").type.value_type) == "float" and len(cat) == 384
    assert cat @ kitten > 0.5 > cat @ rates
    assert 1 <= int(re.search(r"models loaded=(\d+)", printed)[1]) <= len(os.sched_getaffinity(0))
