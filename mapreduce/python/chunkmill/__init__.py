"""Runs Python functions over data, on all cores of this machine or on a Chunkmill cluster.

>>> import chunkmill as cm
>>> mill = cm.local()
>>> sorted(mill.from_items(["a b", "b c"]).flat_map(str.split).count_by(lambda word: word))
[('a', 1), ('b', 2), ('c', 1)]
"""

import importlib

from chunkmill._native import VERSION, ChunkmillError

# Type checkers take this to be true. Importing it from typing would slow down the start of every task.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from chunkmill._aggregates import Aggregate, count, count_distinct, max, mean, min, sum
    from chunkmill._dataset import Dataset
    from chunkmill._errors import JobFailed
    from chunkmill._file import File
    from chunkmill._functions import count_event
    from chunkmill._mill import Mill, connect, local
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

# A name's module is imported at its first use. Every task's interpreter imports this package, and needs few of them.
_MODULES = {
    **dict.fromkeys(["Aggregate", "count", "count_distinct", "max", "mean", "min", "sum"], "_aggregates"),
    **dict.fromkeys(["Mill", "connect", "local"], "_mill"),
    "Dataset": "_dataset",
    "File": "_file",
    "JobFailed": "_errors",
    "Report": "_report",
    "count_event": "_functions",
}

# A type checker would take any name for an attribute of a module that has __getattr__.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'chunkmill' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"chunkmill.{_MODULES[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
