"""The conditions of `read_parquet`, as the texts that the engine's `--where` takes."""

import base64
from collections.abc import Iterable, Iterator
from datetime import date, time
from decimal import Decimal
from typing import Any

Condition = tuple[str, str, Any]

COMPARISONS = ("=", "==", "!=", "<", "<=", ">", ">=")


def texts(conditions: Iterable[Condition]) -> Iterator[str]:
    for condition in conditions:
        match condition:
            case [str(name), str(operator), value]:
                yield from _texts(_quoted(name), operator.lower(), value)
            case _:
                raise TypeError(f"where takes a list of (column, operator, value), and {condition!r} is not one")


def _texts(column: str, operator: str, value: Any) -> list[str]:
    if value is None and operator in ("=", "==", "is", "!=", "is not"):
        return [f"{column} is not null" if operator in ("!=", "is not") else f"{column} is null"]
    if operator in COMPARISONS:
        return [f"{column} {operator} {_literal(value)}"]
    if operator not in ("in", "not in"):
        raise ValueError(f"where has no operator {operator!r}; use {', '.join(COMPARISONS)}, in or not in")
    if isinstance(value, str | bytes):
        raise TypeError(f"{operator} takes a list of values, not {value!r}")
    if operator == "not in":
        return sorted(
            f"{column} is not null" if it is None else f"{column} is distinct from {_literal(it)}" for it in value
        )
    literals = sorted(map(_literal, value))
    return [f"{column} in ({', '.join(literals)})" if literals else f"{column} is null and {column} is not null"]


def _literal(value: object) -> str:
    match value:
        case None:
            raise ValueError("where can compare None only by = and !=")
        case bool():
            return str(value).lower()
        case bytes():
            return _quoted(base64.b64encode(value).decode())
        case date() | time():
            return _quoted(value.isoformat())
        case Decimal():
            return _quoted(f"{value:f}")
        case _:
            return _quoted(str(value))


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
