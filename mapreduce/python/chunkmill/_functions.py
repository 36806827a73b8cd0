"""The user's functions: captured on the client, and loaded and called in tasks."""

import functools
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from chunkmill import _native
from chunkmill._function_pickles import pickled, unpickled

SHIPPED_NAME = "chunkmill-functions.pickle"


@dataclass(frozen=True)
class Function:
    """A function as it was when an operator was given it."""

    name: str
    pickle: bytes = field(repr=False)
    is_class: bool

    @classmethod
    def capture(cls, function: object, operator: str) -> "Function":
        if not callable(function):
            raise TypeError(f"{operator} takes a function, not a {type(function).__qualname__}")
        name = getattr(function, "__name__", type(function).__name__)
        try:
            return cls(name, pickled(function), _makes_functions(function))
        except Exception as error:
            raise TypeError(
                f"{operator} cannot send {name} to its tasks: {error}. "
                "Open files, connections and locks belong inside the function, or in a class with __call__"
            ) from error


def _makes_functions(function: object) -> bool:
    """A class whose instances cannot be called, such as `int`, is itself the function."""
    while isinstance(function, functools.partial):
        function = function.func
    return (
        isinstance(function, type) and function is not type and any("__call__" in vars(it) for it in function.__mro__)
    )


@functools.cache
def _shipped() -> list[bytes]:
    with open(SHIPPED_NAME, "rb") as file:
        return list(pickle.load(file))


@functools.cache
def load(index: int) -> Callable[..., Any]:
    """One of the job's functions. A class is made once in each process."""
    function = unpickled(_shipped()[index])
    loaded: Callable[..., Any] = function() if _makes_functions(function) else function
    return loaded


def count_event(name: str, n: int = 1) -> None:
    """Adds `n` to a counter, from inside a function. The report of a write has the totals.

    Each task counts once, however often it ran. Outside a task this does nothing.

    >>> def clean(line):
    ...     if not line:
    ...         cm.count_event("blank")
    ...     return line
    >>> mill.from_items(["a", "", ""]).map(clean).write_text("out").events
    {'blank': 2}
    """
    _native.count_event(name, n)
