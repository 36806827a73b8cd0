"""Plans a join: measures its sides, and then broadcasts a small one or shuffles both."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from chunkmill import _graph as graph
from chunkmill._graph import columns_in
from chunkmill._results import Result
from chunkmill._runner import Runner
from chunkmill._stage import Keep, Stage, Types

# Every task of a broadcast join holds the small side in a table, which takes several times its size.
MAX_BROADCAST_BYTES = 16 << 20
MAX_BROADCAST_FILES = 64
TASK_MEMORY_PER_BROADCAST_BYTE = 16
MIN_BYTES_PER_BROADCAST_VALUE = 16


def shipped_name(side: int, file: int) -> str:
    return f"chunkmill-side-{side}-{file}"


class JoinPlanner:
    def __init__(self, node: graph.Join, runner: Runner, name: Callable[[str], str]) -> None:
        self._node = node
        self._runner = runner
        self._name = name
        self._merges_rows = all(columns_in(key) is not None for key in node.keys)
        self._filters = node.how in ("semi", "anti")

    def plan(self, left: Stage, right: Stage) -> Stage:
        """Takes the last job of each side, which has not run."""
        node, of_tables = self._node, self._are_tables([left, right])
        # The sides' columns say which names clash, and which are null where a row matches nothing.
        needs_columns = self._merges_rows and not self._filters
        keep = partial(self._result_of, of_tables=of_tables, needs_columns=needs_columns)

        def left_side() -> Stage:
            has_all_columns = left.types is Types.BEFORE_THE_JOB and isinstance(left.source, graph.Files)
            lacks_columns = needs_columns and (node.how in ("right", "full") or not has_all_columns)
            is_costly = left.shuffle is not None or left.types is Types.AFTER_THE_JOB or lacks_columns
            return Stage.reading(keep(left, "side0")) if is_costly else left

        stream, right_rows = self._runner.together([left_side, partial(keep, right, "side1")])
        if self._is_small(right_rows) and node.how not in ("right", "full"):
            return self._broadcast(stream, right_rows, "right")
        left_rows = keep(stream, "side0")
        if self._is_small(left_rows) and node.how in ("inner", "right"):
            return self._broadcast(Stage.reading(right_rows), left_rows, "left")
        return self._shuffle([left_rows, right_rows], needs_columns)

    def _are_tables(self, sides: Sequence[Stage]) -> bool:
        return self._merges_rows and all(side.types is Types.BEFORE_THE_JOB for side in sides)

    def _result_of(self, stage: Stage, purpose: str, of_tables: bool, needs_columns: bool) -> Result:
        return stage.existing_result(needs_columns) or self._keep(stage, purpose, of_tables, needs_columns)

    def _keep(self, stage: Stage, purpose: str, of_tables: bool, needs_columns: bool) -> Result:
        sink = Keep.BATCHES if of_tables else stage.sink_of_elements(needs_columns)
        return self._runner.keep(stage, self._name(purpose), sink)[0]

    def _is_small(self, side: Result) -> bool:
        # A function may fail on an element of the small side, which no task could skip.
        if not side.exists or self._runner.options.get("skip_bad_records"):
            return False
        most = self._runner.options.get("task_memory_bytes", 256 << 20) // TASK_MEMORY_PER_BROADCAST_BYTE
        # Batches are dense, and a map may have to take them apart.
        values = side.count * (len(side.parts.column_names()) + 1) if side.in_batches else 0
        size = max(side.size, values * MIN_BYTES_PER_BROADCAST_VALUE)
        return bool(size <= min(most, MAX_BROADCAST_BYTES)) and len(side.paths) <= MAX_BROADCAST_FILES

    def _broadcast(self, stream: Stage, small: Result, side: str) -> Stage:
        streamed = stream.source if stream.only_reads and isinstance(stream.source, Result) else None
        order = 1 if side == "right" else -1
        stages = [stream, Stage.reading(small)][::order]
        files = [shipped_name(len(stream.shipped), index) for index in range(len(small.paths))]
        arguments = {"join": self._describe([streamed, small][::order], stages), "side": side, "files": files}
        step = graph.Step(f"{self._node.label} with the {side} side broadcast", (), "broadcast", arguments)
        return replace(stream.then(step), types=self._types(stages), shipped=(*stream.shipped, small))

    def _shuffle(self, sides: list[Result], needs_columns: bool) -> Stage:
        stages = [Stage.reading(side) for side in sides]
        of_tables = self._are_tables(stages)
        for index, side in enumerate(sides):
            # A task tells the sides apart by their folders.
            is_mixed_up = len(side.folders) > 1 or (index == 1 and side.folders == sides[0].folders)
            if is_mixed_up or (side.exists and side.in_batches != of_tables):
                sides[index] = self._keep(stages[index], f"whole{index}", of_tables, needs_columns)
        shuffle = graph.Shuffle(self._node.label, (), "join", self._describe(sides, stages))
        return Stage(self._runner.concatenate(sides), self._types(stages), shuffle=shuffle)

    def _describe(self, sides: Sequence[Result | None], stages: Sequence[Stage]) -> dict[str, object]:
        described: dict[str, object] = {"how": self._node.how, "of_tables": self._are_tables(stages)}
        for name, key, side in zip(("left", "right"), self._node.keys, sides, strict=True):
            is_known = side and side.exists and columns_in(key) and side.parts.has_columns
            columns = side.parts.column_names() if side and is_known else []
            described[name] = {"key": key, "columns": columns, "schema": side.known_schema if side else None}
        return described

    def _types(self, sides: Sequence[Stage]) -> Types:
        is_typed = sides[0].types is Types.BEFORE_THE_JOB if self._filters else self._are_tables(sides)
        return Types.BEFORE_THE_JOB if is_typed else Types.NEVER
