"""Runs Python functions over data, on all cores of this machine or on a Chunkmill cluster.

>>> import chunkmill as cm
>>> mill = cm.local()
>>> sorted(mill.from_items(["a b", "b c"]).flat_map(str.split).count_by(lambda word: word))
[('a', 1), ('b', 2), ('c', 1)]
"""

from chunkmill._aggregates import Aggregate, count, count_distinct, max, mean, min, sum
from chunkmill._dataset import Dataset
from chunkmill._errors import JobFailed
from chunkmill._file import File
from chunkmill._functions import count_event
from chunkmill._mill import Mill, connect, local
from chunkmill._native import VERSION, ChunkmillError
from chunkmill._report import Report

__version__: str = VERSION

__all__ = [
    "Aggregate",
    "ChunkmillError",
    "Dataset",
    "File",
    "JobFailed",
    "Mill",
    "Report",
    "connect",
    "count",
    "count_distinct",
    "count_event",
    "local",
    "max",
    "mean",
    "min",
    "sum",
]
