"""Pickles a function, with three things that cloudpickle lacks.

- Its file's name and its lines go along, so that a traceback on a node can show them.
- Its sets and classes give the same bytes in each run, so that an incremental write can reuse results.
- A function of the main script may be under `functools.cache`.
"""

import functools
import io
import linecache
import pickle
from collections import Counter
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle
from cloudpickle.cloudpickle import _DYNAMIC_CLASS_TRACKER_BY_CLASS, _lookup_class_or_track, _should_pickle_by_reference

CachedFunction = type(functools.cache(len))

PLAIN_TYPES = (str, bytes, int, float, bool, type(None))

_classes_named = Counter[str]()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._sets: dict[int, tuple[object, list[Any]]] = {}

    def persistent_id(self, value: object) -> list[Any] | None:
        """The order within a set of strings differs from process to process."""
        if type(value) in (set, frozenset) and id(value) not in self._sets:
            assert isinstance(value, set | frozenset)
            if all(map(_is_plain, value)):
                self._sets[id(value)] = value, [type(value), *sorted(value, key=repr)]
        return self._sets[id(value)][1] if id(value) in self._sets else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType) and value.co_filename:
            numbers = sorted({number for _, _, number in value.co_lines() if number})
            lines = {number: linecache.getline(value.co_filename, number) for number in numbers}
            return _with_source, (value.replace(co_filename=""), value.co_filename, lines)
        if isinstance(value, CachedFunction) and (
            value.__module__ == "__main__" or "<locals>" in repr(value.__wrapped__)
        ):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, type) and value not in _DYNAMIC_CLASS_TRACKER_BY_CLASS:
            _name_class(value)
        return super().reducer_override(value)


def _is_plain(value: object) -> bool:
    return all(map(_is_plain, value)) if type(value) is tuple else type(value) in PLAIN_TYPES


def _name_class(kind: type) -> None:
    """cloudpickle would know a class that it sends whole by a random number."""
    if not _should_pickle_by_reference(kind):
        name = f"{kind.__module__}.{kind.__qualname__}"
        _classes_named[name] += 1
        _lookup_class_or_track(f"{name}#{_classes_named[name]}", kind)


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._sets: dict[int, tuple[list[Any], object]] = {}

    def persistent_load(self, described: list[Any]) -> object:
        kind, *items = described
        return self._sets.setdefault(id(described), (described, kind(items)))[1]


def pickled(function: object) -> bytes:
    file = io.BytesIO()
    _Pickler(file).dump(function)
    return file.getvalue()


def unpickled(function_pickle: bytes) -> Any:
    return _Unpickler(io.BytesIO(function_pickle)).load()


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(function)


def _with_source(code: CodeType, filename: str, lines: dict[int, str]) -> CodeType:
    known = list(linecache.getlines(filename))
    known += ["\n"] * (max(lines, default=0) - len(known))
    for number, line in lines.items():
        known[number - 1] = line or "\n"
    # Without a time of change, the cache does not look for the file.
    linecache.cache[filename] = (0, None, known, filename)
    return code.replace(co_filename=filename)
