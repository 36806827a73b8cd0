"""Lists the jobs that an action would run."""

from collections.abc import Callable, Sequence
from typing import Any

from chunkmill._graph import Files, Items, Node
from chunkmill._joins import MAX_BROADCAST_BYTES
from chunkmill._planner import Planner
from chunkmill._results import Folder, Result
from chunkmill._stage import Keep, Stage


class _Lister:
    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.lines: list[str] = []
        self._jobs = 0

    def keep(self, stage: Stage, name: str, sink: Keep, only_splits: range | None = None) -> tuple[Result, int]:
        self._jobs += 1
        self.lines.append(f"job {self._jobs}")
        rows = [("read", _source(stage.source)), *(("map", step.label) for step in stage.map)]
        if stage.shuffle:
            is_join = stage.shuffle.operator == "join"
            unless = f", unless a side has at most {MAX_BROADCAST_BYTES >> 20} MiB and is broadcast" if is_join else ""
            rows += [("shuffle", stage.shuffle.label + unless), *(("reduce", step.label) for step in stage.reduce)]
        self.lines += [f"  {phase:<8}{text}" for phase, text in rows]
        return Result((Folder(f"job {self._jobs}"),), None), 0

    def store(self, items: Items) -> Result:
        return Result((Folder(items.label),), None)

    def concatenate(self, results: Sequence[Result]) -> Result:
        return Result(tuple(folder for result in results for folder in result.folders), None)

    def together(self, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        return [call() for call in calls]


def _source(source: Files | Result) -> str:
    if isinstance(source, Result):
        return "a persisted result" if source.exists else " and ".join(folder.path for folder in source.folders)
    among = "among " if source.columns_are_optional else ""
    columns = [f"columns {among}{', '.join(source.columns)}"] if source.columns else []
    return "; ".join([source.label, *columns, *(f"where {text}" for text in source.filters)])


def explain(root: Node, options: dict[str, Any]) -> str:
    lister = _Lister(options)
    lister.keep(Planner(root, lister).stage_of(root), "last", Keep.ELEMENTS)
    return "\n".join(lister.lines)
