"""What a planner asks of whatever runs its jobs."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from chunkmill._graph import Items
from chunkmill._results import Result
from chunkmill._stage import Keep, Stage


class Runner(Protocol):
    """Runs the jobs, or only lists them."""

    options: dict[str, Any]

    def keep(self, stage: Stage, name: str, sink: Keep, only_splits: range | None = None) -> tuple[Result, int]:
        """The stage's elements, and its number of maps. The same program asks by the same `name`."""

    def store(self, items: Items) -> Result: ...

    def concatenate(self, results: Sequence[Result]) -> Result: ...

    def together(self, calls: Sequence[Callable[[], Any]]) -> list[Any]: ...
