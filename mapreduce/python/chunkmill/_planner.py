"""Cuts a program's graph into jobs. A job runs as soon as a later decision needs its result, such as its size."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from functools import partial, reduce
from itertools import islice
from typing import Any, Protocol

from chunkmill import _graph as graph
from chunkmill import _native
from chunkmill._functions import Function
from chunkmill._graph import Node, columns_in, count_uses, functions_in
from chunkmill._results import Result
from chunkmill._stage import Stage, Types

# Every task of a broadcast join holds the small side in a table, which takes several times its size.
MAX_BROADCAST_BYTES = 16 << 20
MAX_BROADCAST_FILES = 64
TASK_MEMORY_PER_BROADCAST_BYTE = 16
MAX_DEPTH_IN_THREAD = 40
CSV_TYPES = {"int64": "int", "uint64": "int", "float64": "float", "bool": "bool"}


class Runner(Protocol):
    """Runs the jobs, or only lists them."""

    options: dict[str, Any]

    def keep(self, stage: Stage, name: str, infer: bool, only_splits: range | None = None) -> tuple[Result, int]:
        """The stage's elements, and its number of maps. The same program asks by the same `name`."""

    def store(self, items: graph.Items) -> Result: ...

    def concatenate(self, results: Sequence[Result]) -> Result: ...

    def together(self, calls: Sequence[Callable[[], Any]]) -> list[Any]: ...


class Planner:
    def __init__(self, root: Node, runner: Runner) -> None:
        self._runner = runner
        self._uses = count_uses(root)
        self._uses_left = self._uses.copy()
        self._numbers = {node: number for number, node in enumerate(self._uses)}
        self._shared: dict[Node, Stage] = {}
        self._locks = {node: threading.Lock() for node in self._uses}
        self._threads = threading.local()
        self._skips = bool(runner.options.get("skip_bad_records"))

    def stage_of(self, node: Node) -> Stage:
        """The last job that the node needs, which has not run. All earlier ones have."""
        if self._uses[node] == 1:
            return self._plan(node)
        with self._locks[node]:
            if node not in self._shared:
                stage = self._plan(node)
                self._shared[node] = stage if stage.only_reads else self._restart(stage, node, "shared")
            # Its result may be freed as soon as the last of its users is done with it.
            self._uses_left[node] -= 1
            return self._shared[node] if self._uses_left[node] else self._shared.pop(node)

    def result_of(self, stage: Stage, node: Node, purpose: str, infer: bool = False) -> Result:
        """With `infer`, the result knows its columns."""
        source = stage.source
        if (
            stage.only_reads
            and isinstance(source, Result)
            and not (infer and source.exists and not source.parts.has_columns)
        ):
            return source
        return self._keep(stage, node, purpose, infer)

    def for_table(self, node: Node, stage: Stage) -> tuple[Stage, Result | None]:
        """A stage whose rows have a schema before it runs. If they take it from a result, that comes too."""
        if stage.types is Types.BEFORE_THE_JOB:
            return stage, None
        result = self.result_of(stage, node, "table", infer=True)
        return Stage.reading(result), result

    def in_parts(self, stage: Stage, node: Node, parts: int | None) -> Stage:
        """The last stage of a write."""
        if parts == 1 and not (stage.shuffle or self._skips or stage.types is Types.AFTER_THE_JOB):
            # All elements have one key, and so keep their order.
            return stage.shuffled(graph.Shuffle("repartition(1)", (), "gather", None, 1))
        return self._balanced(stage, node, "parts", parts) if parts else self._able_to_skip(stage, node, "sink")

    def first(self, node: Node, count: int) -> list[Any]:
        """Takes from each side of a union in turn, if only steps on single elements come after it."""
        steps, start = list[graph.Step](), node
        while isinstance(start, graph.Step) and start.operator in ("map", "flat_map", "filter", "select"):
            steps.append(start)
            start = start.parents[0]
        if not isinstance(start, graph.Union):
            return self._first_of(self.stage_of(node), count)
        taken: list[Any] = []
        for side in start.parents:
            if len(taken) < count:
                last = reduce(lambda parent, step: replace(step, parents=(parent,)), reversed(steps), side)
                taken += Planner(last, self._runner).first(last, count - len(taken))
        return taken

    def _first_of(self, stage: Stage, count: int) -> list[Any]:
        """Reads four times as many splits in each round, until there are enough elements."""
        if stage.only_reads and isinstance(stage.source, Result):
            return list(islice(stage.source, count))
        taken, splits = list[Any](), range(1)
        while len(taken) < count:
            limited = stage.then(graph.Step(f"take({count})", (), "limit", count - len(taken)))
            result, maps = self._runner.keep(limited, "take", False, None if stage.shuffle else splits)
            taken += islice(result, count - len(taken))
            if stage.shuffle or maps < len(splits):
                break
            splits = range(splits.stop, splits.stop + 4 * len(splits))
        return taken

    def _balanced(self, stage: Stage, node: Node, purpose: str, parts: int) -> Stage:
        result = self.result_of(stage, node, purpose)
        return Stage.reading(result).shuffled(
            graph.Shuffle(f"repartition({parts})", (), "balance", result.count, parts)
        )

    def _able_to_skip(self, stage: Stage, node: Node, purpose: str) -> Stage:
        """A reduce can skip only a whole key, which would lose that key's good elements too."""
        shares_keys = stage.shuffle is not None and stage.shuffle.operator != "balance"
        return self._restart(stage, node, purpose) if self._skips and shares_keys else stage

    def _keep(self, stage: Stage, node: Node, purpose: str, infer: bool = False) -> Result:
        infer = infer and stage.types is not Types.BEFORE_THE_JOB
        return self._runner.keep(stage, f"{purpose}-{self._numbers[node]}", infer)[0]

    def _restart(self, stage: Stage, node: Node, purpose: str) -> Stage:
        return Stage.reading(self.result_of(stage, node, purpose))

    def _plan(self, node: Node) -> Stage:
        # A program may chain more steps than Python lets a function recurse.
        steps: list[graph.Step] = []
        while isinstance(node, graph.Step) and (not steps or self._uses[node] == 1):
            steps.append(node)
            node = node.parents[0]
        stage = self.stage_of(node) if steps else self._with_stack_space(self._plan_other, node)
        for step in reversed(steps):
            if step.operator != "sample":
                stage = self._able_to_skip(stage, step, "step")
            # The types that one function returns reach the next only if nothing comes between.
            earlier = stage.reduce or stage.map
            if (
                step.operator == "map_batches"
                and stage.types is Types.AFTER_THE_JOB
                and earlier[-1].operator != step.operator
            ):
                stage = self._restart(stage, step, "types")
            stage = stage.then(step)
        return stage

    def _with_stack_space(self, plan: Callable[[Node], Stage], node: Node) -> Stage:
        """A loop may also chain more shuffles than Python lets one thread recurse."""
        depth = getattr(self._threads, "depth", 0)
        if depth == MAX_DEPTH_IN_THREAD:
            with ThreadPoolExecutor(1) as fresh:
                return fresh.submit(plan, node).result()
        self._threads.depth = depth + 1
        try:
            return plan(node)
        finally:
            self._threads.depth = depth

    def _plan_other(self, node: Node) -> Stage:
        match node:
            case graph.Files():
                return Stage.reading(self._with_inferred_types(node) if node.infers_types else node)
            case graph.Items():
                return Stage.reading(self._runner.store(node))
            case graph.Persisted():
                return Stage.reading(node.result)
            case graph.Shuffle():
                return self._shuffle(node)
            case graph.Balance():
                return self._balanced(self.stage_of(node.parents[0]), node, "balance", node.parts)
            case graph.Join():
                return self._join(node)
            case _:
                sides = [partial(self._side, node, index) for index in range(len(node.parents))]
                return Stage.reading(self._concatenate(self._runner.together(sides), node))

    def _with_inferred_types(self, node: graph.Files) -> graph.Files:
        looking = Stage.reading(node).then(graph.Step("infer types", (), "infer_from_text", None))
        found, types = self._keep(looking, node, "types"), dict[str, object]()
        for name, column_type in _native.types_of_text(list(found) if found.exists else []):
            if column_type.startswith("decimal"):
                types[name] = {"function": Function.capture(Decimal, "read_csv")}
            elif column_type in CSV_TYPES:
                types[name] = CSV_TYPES[column_type]
        return replace(node, format={"csv": {"types": types}})

    def _shuffle(self, node: graph.Shuffle) -> Stage:
        stage = self.stage_of(node.parents[0])
        # A sort maps a sample first, which must not cost the work of a model twice.
        functions = functions_in([step.arguments for step in stage.map])
        is_costly = any(it.is_class for it in functions) or any(it.operator.startswith("map_") for it in stage.map)
        if stage.shuffle or stage.types is Types.AFTER_THE_JOB or (node.operator == "sort" and is_costly):
            stage = self._restart(stage, node, "shuffle")
        if node.operator == "reduce":
            # A function that fails on a total would have the next good record blamed for it.
            node = replace(node, arguments=node.arguments | {"combines": not self._skips})
        return stage.shuffled(node)

    def _side(self, node: Node, index: int, infer: bool = False) -> Result:
        return self.result_of(self.stage_of(node.parents[index]), node, f"side{index}", infer)

    def _concatenate(self, results: list[Result], node: Node) -> Result:
        """A job reads each file once, so a result that comes again is copied."""
        seen: set[object] = set()
        for index, result in enumerate(results):
            if not seen.isdisjoint(result.folders):
                results[index] = self._keep(Stage.reading(result), node, f"copy{index}")
            seen.update(results[index].folders)
        return self._runner.concatenate(results)

    def _join(self, node: graph.Join) -> Stage:
        merges_rows = all(columns_in(key) is not None for key in node.keys)
        # The sides' columns say which names clash, and which are null where a row matches nothing.
        infer = merges_rows and node.how not in ("semi", "anti")

        def left_side() -> Stage:
            stage = self.stage_of(node.parents[0])
            has_all_columns = stage.types is Types.BEFORE_THE_JOB and isinstance(stage.source, graph.Files)
            needs_columns = infer and (node.how in ("right", "full") or not has_all_columns)
            is_costly = stage.shuffle is not None or stage.types is Types.AFTER_THE_JOB or needs_columns
            return Stage.reading(self.result_of(stage, node, "side0", infer)) if is_costly else stage

        stream, right = self._runner.together([left_side, partial(self._side, node, 1, infer)])
        if self._is_small(right) and node.how not in ("right", "full"):
            return self._broadcast(node, stream, right, "right")
        left = self.result_of(stream, node, "side0")
        if self._is_small(left) and node.how in ("inner", "right"):
            return self._broadcast(node, Stage.reading(right), left, "left")
        # A task tells the sides apart by their folders.
        sides = [left, right]
        for index, side in enumerate(sides):
            if len(side.folders) > 1 or (index == 1 and side.folders == sides[0].folders):
                sides[index] = self._keep(Stage.reading(side), node, f"whole{index}", infer)
        shuffle = graph.Shuffle(node.label, (), "join", _describe_join(node, sides))
        types = _joined_types(node, [side.known_schema is not None for side in sides])
        return Stage(self._runner.concatenate(sides), types, shuffle=shuffle)

    def _is_small(self, side: Result) -> bool:
        most = self._runner.options.get("task_memory_bytes", 256 << 20) // TASK_MEMORY_PER_BROADCAST_BYTE
        fits = side.size <= min(most, MAX_BROADCAST_BYTES) and len(side.paths) <= MAX_BROADCAST_FILES
        # A function may fail on an element of the small side, which no task could skip.
        return side.exists and fits and not self._skips

    def _broadcast(self, node: graph.Join, stream: Stage, small: Result, side: str) -> Stage:
        streamed = stream.source if stream.only_reads and isinstance(stream.source, Result) else None
        order = 1 if side == "right" else -1
        sides, are_typed = (
            [streamed, small][::order],
            [stream.types is Types.BEFORE_THE_JOB, bool(small.known_schema)][::order],
        )
        files = [shipped_name(len(stream.shipped), index) for index in range(len(small.paths))]
        arguments = {"join": _describe_join(node, sides), "side": side, "files": files}
        stage = stream.then(graph.Step(f"{node.label} with the {side} side broadcast", (), "broadcast", arguments))
        return replace(stage, types=_joined_types(node, are_typed), shipped=(*stream.shipped, small))


def shipped_name(side: int, file: int) -> str:
    return f"chunkmill-side-{side}-{file}"


def _describe_join(node: graph.Join, sides: Sequence[Result | None]) -> dict[str, object]:
    described: dict[str, object] = {"how": node.how}
    for name, key, side in zip(("left", "right"), node.keys, sides, strict=True):
        columns = (
            side.parts.column_names() if side and side.exists and columns_in(key) and side.parts.has_columns else []
        )
        described[name] = {"key": key, "columns": columns, "schema": side.known_schema if side else None}
    return described


def _joined_types(node: graph.Join, are_typed: list[bool]) -> Types:
    merges_typed_rows = all(are_typed) and all(columns_in(key) is not None for key in node.keys)
    is_typed = are_typed[0] if node.how in ("semi", "anti") else merges_typed_rows
    return Types.BEFORE_THE_JOB if is_typed else Types.NEVER
