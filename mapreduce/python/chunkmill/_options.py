"""The options of jobs, as keywords and as the engine takes them."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

CODECS = {
    **dict.fromkeys(("gzip", "gz"), "Gzip"),
    **dict.fromkeys(("zstd", "zst"), "Zstd"),
    **dict.fromkeys(("bzip2", "bz2"), "Bzip2"),
    "xz": "Xz",
    "lz4": "Lz4",
}


class Options(TypedDict, total=False):
    """A size is bytes or a text such as "2GiB", and a time is seconds."""

    name: str
    incremental: bool
    skip_bad_records: int
    skip_bad_files: int
    split_size: int | str
    reducers: int
    replicas: int
    cores: int
    memory: int | str
    gpus: int
    require: Mapping[str, str]
    priority: int
    task_memory: int | str
    timeout: float
    task_timeout: float
    max_attempts: int
    backup_tasks: bool


class Resources(TypedDict, total=False):
    """What each task of a function needs."""

    cores: int
    memory: int | str
    gpus: int


def size(value: int | str) -> int:
    if not isinstance(value, str):
        return whole_number(value)
    if not (match := re.fullmatch(r"([\d.]+) *(?:([kmgt])(i?b)?|b)?", value.strip().lower())):
        raise ValueError(f"{value!r} is not a size; give bytes, or a text such as '512MiB'")
    number, prefix, suffix = match.groups()
    return int(float(number) * (1000 if suffix == "b" else 1024) ** " kmgt".index(prefix or " "))


def whole_number(value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"expected a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"expected at least {least}, not {value}")
    return int(value)


def _positive(value: int) -> int:
    return whole_number(value, 1)


def _duration(seconds: float) -> dict[str, int]:
    if not seconds > 0:
        raise ValueError(f"expected a positive number of seconds, not {seconds}")
    return {"secs": int(seconds), "nanos": int(seconds % 1 * 1e9)}


def _priority(value: int) -> int:
    if (priority := whole_number(value, -(2**31))) >= 2**31:
        raise ValueError(f"expected less than {2**31}, not {value}")
    return priority


def _labels(labels: object) -> dict[str, str]:
    if not isinstance(labels, Mapping) or not all(isinstance(text, str) for pair in labels.items() for text in pair):
        raise TypeError(f"expected a dict of strings, such as {{'zone': 'a'}}, not {labels!r}")
    return dict(labels)


_FIELDS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "name": ("name", str),
    "incremental": ("incremental", bool),
    "skip_bad_records": ("skip_bad_records", whole_number),
    "skip_bad_files": ("skip_bad_files", whole_number),
    "split_size": ("split_bytes", size),
    "reducers": ("reducers", _positive),
    "replicas": ("replicas", _positive),
    "cores": ("cores", _positive),
    "memory": ("memory_limit_bytes", size),
    "gpus": ("gpus", whole_number),
    "require": ("require", _labels),
    "priority": ("priority", _priority),
    "task_memory": ("task_memory_bytes", size),
    "timeout": ("timeout", _duration),
    "task_timeout": ("task_timeout", _duration),
    "max_attempts": ("max_attempts", _positive),
    "backup_tasks": ("no_backup_tasks", lambda wanted: not wanted),
}


def for_engine(options: Mapping[str, object]) -> dict[str, Any]:
    """Checks keywords, and gives the fields of the engine's `SubmitOptions`."""
    fields = {}
    for name, value in options.items():
        if name not in _FIELDS:
            raise TypeError(f"there is no option {name}; the options are {', '.join(_FIELDS)}")
        if value is not None:
            field, convert = _FIELDS[name]
            try:
                fields[field] = convert(value)
            except (TypeError, ValueError) as error:
                raise type(error)(f"{name}: {error}") from None
    return fields


def needs(resources: Resources) -> dict[str, int]:
    if unknown := resources.keys() - Resources.__annotations__.keys():
        raise TypeError(f"a function takes cores, memory and gpus, but not {unknown.pop()}")
    return for_engine(resources)


def codec(compress: str | None) -> str | None:
    if compress is not None and compress not in CODECS:
        raise ValueError(f"compress={compress!r} is not known; use gzip, zstd, bzip2, xz or lz4")
    return compress and CODECS[compress]


def with_keywords(message: str) -> str:
    """Rewrites the flags that one of the engine's messages suggests."""
    keywords = {
        f"--{name.replace('_', '-')}": f"{name}=" for name in (*_FIELDS, "columns", "where", "schema", "encoding")
    }
    keywords |= {"--overwrite": "overwrite=True", "--csv-separator": "separator=", "--csv-skip-lines": "skip_lines="}

    def rewrite(found: re.Match[str]) -> str:
        keyword = keywords.get(found["flag"], found["flag"])
        return keyword if keyword.endswith("=") else keyword + (found["space"] or "")

    return re.sub(r"(?<= )(?P<flag>--[a-z-]+)(?P<space> (?=\d))?", rewrite, message)
