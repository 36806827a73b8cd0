"""Pickles a function with its file's name and its lines, so that a traceback on a node can show them.

The node has neither the user's script nor a notebook's cells, and cloudpickle leaves even their names out.
"""

import io
import linecache
from types import CodeType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if not (isinstance(value, CodeType) and value.co_filename):
            return super().reducer_override(value)
        numbers = sorted({number for _, _, number in value.co_lines() if number})
        lines = {number: linecache.getline(value.co_filename, number) for number in numbers}
        return _with_source, (value.replace(co_filename=""), value.co_filename, lines)


def pickled_with_source(function: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(function)
    return file.getvalue()


def _with_source(code: CodeType, filename: str, lines: dict[int, str]) -> CodeType:
    known = list(linecache.getlines(filename))
    known += ["\n"] * (max(lines, default=0) - len(known))
    for number, line in lines.items():
        known[number - 1] = line or "\n"
    # Without a time of change, the cache does not look for the file.
    linecache.cache[filename] = (0, None, known, filename)
    return code.replace(co_filename=filename)
