"""A program as a graph: what each dataset is made of.

Steps, keys and shuffles are written as the native code's `Stage` reads them, with a `Function` for each function.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from chunkmill._functions import Function
from chunkmill._native import NewParts
from chunkmill._results import Result

Key = str | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Node:
    """`label` is the call that made it, for people to read."""

    label: str
    parents: tuple["Node", ...]


@dataclass(frozen=True, eq=False)
class Files(Node):
    paths: tuple[str, ...]
    format: Key
    input_options: Mapping[str, Any]
    csv_options: Mapping[str, Any] = field(default_factory=dict)
    columns: tuple[str, ...] = ()
    columns_are_optional: bool = False
    filters: tuple[str, ...] = ()
    infers_types: bool = False


@dataclass(frozen=True, eq=False)
class Items(Node):
    elements: NewParts
    keeps_parts: bool
    # Filled by the first action that needs them.
    stored: list[Result] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Persisted(Node):
    result: Result


@dataclass(frozen=True, eq=False)
class Step(Node):
    operator: str
    arguments: object
    resources: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Shuffle(Node):
    operator: str
    arguments: Any
    reducers: int | None = None


@dataclass(frozen=True, eq=False)
class Balance(Node):
    parts: int


@dataclass(frozen=True, eq=False)
class Union(Node):
    pass


@dataclass(frozen=True, eq=False)
class Join(Node):
    keys: tuple[Key, Key]
    how: str


def key(given: object, operator: str) -> Key:
    """A function, the name of a column, or several names. `None` is the element itself."""
    if given is None:
        return "element"
    if isinstance(given, str):
        return {"column": given}
    if isinstance(given, tuple | list) and all(isinstance(name, str) for name in given):
        return {"columns": list(given)}
    if callable(given):
        return {"function": Function.capture(given, operator)}
    raise TypeError(f"a key of {operator} is a function, the name of a column or a tuple of names, not {given!r}")


def columns_in(given: Key) -> list[str] | None:
    if isinstance(given, str) or "function" in given:
        return None
    return [given["column"]] if "column" in given else list(given["columns"])


def functions_in(description: object) -> list[Function]:
    if isinstance(description, Mapping):
        return functions_in(list(description.values()))
    if isinstance(description, list | tuple):
        return [function for part in description for function in functions_in(part)]
    return [description] if isinstance(description, Function) else []


def count_uses(root: Node) -> Counter[Node]:
    """How many others use each node that the root is made of. The same program gives them in the same order."""
    uses, unvisited = Counter([root]), [root]
    while unvisited:
        for parent in unvisited.pop().parents:
            unvisited += [] if parent in uses else [parent]
            uses[parent] += 1
    return uses
