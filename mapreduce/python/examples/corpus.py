"""Filters a corpus, drops exact and near duplicates, and writes it shuffled as Parquet shards.

Arguments: DOCUMENTS OUTPUT. A document is a line of JSON with an "id" and a "text".
"""

import sys
import zlib
from collections.abc import Iterator
from typing import Any

import numpy

import chunkmill as cm

Row = dict[str, Any]

# Two texts that share 80% of their runs of five words have a band in common with a chance of 95%.
BANDS, HASHES_PER_BAND, SHINGLE_WORDS = 16, 8, 5
FACTORS, OFFSETS = numpy.random.default_rng(0).integers(2**64, size=(2, BANDS * HASHES_PER_BAND, 1), dtype=numpy.uint64)


def minhash_bands(document: Row) -> Iterator[Row]:
    words = document["text"].lower().split()
    shingles = (" ".join(words[start : start + SHINGLE_WORDS]) for start in range(len(words) - SHINGLE_WORDS + 1))
    hashes = numpy.array([zlib.crc32(shingle.encode()) for shingle in shingles], dtype=numpy.uint64)
    signature = ((FACTORS * hashes + OFFSETS) >> 32).min(axis=1).reshape(BANDS, -1)
    return ({"band": (band, values.tobytes()), "id": document["id"]} for band, values in enumerate(signature))


def all_but_first(_band: object, documents: Iterator[Row]) -> Iterator[Row]:
    next(documents)
    return documents


source, output = sys.argv[1:]
documents = cm.local().read_jsonl(source).filter(lambda document: len(document["text"].split()) >= 20).distinct("text")
near_duplicates = documents.flat_map(minhash_bands).group_by("band", all_but_first, sort_by="id")
print(documents.join(near_duplicates, on="id", how="anti").shuffle(seed=1).write_parquet(output, parts=4))
