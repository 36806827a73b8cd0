"""Cuts a program's graph into jobs. A job runs as soon as a later decision needs its result, such as its size."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from functools import partial, reduce
from itertools import islice
from typing import Any

from chunkmill import _graph as graph
from chunkmill import _native
from chunkmill._columns import used_columns
from chunkmill._functions import Function
from chunkmill._graph import Node, count_uses, functions_in
from chunkmill._joins import JoinPlanner
from chunkmill._results import Result
from chunkmill._runner import Runner
from chunkmill._stage import Keep, Stage, Types

MAX_DEPTH_IN_THREAD = 40
CSV_TYPES = {"int64": "int", "uint64": "int", "float64": "float", "bool": "bool"}


class Planner:
    def __init__(self, root: Node, runner: Runner) -> None:
        self._runner = runner
        self._uses = count_uses(root)
        self._uses_left = self._uses.copy()
        self._used_columns = used_columns(root, self._uses)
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
        return stage.existing_result(infer) or self._keep(stage, node, purpose, infer)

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
            result, maps = self._runner.keep(limited, "take", Keep.ELEMENTS, None if stage.shuffle else splits)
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
        return self._runner.keep(stage, self._name(node, purpose), stage.sink_of_elements(infer))[0]

    def _name(self, node: Node, purpose: str) -> str:
        return f"{purpose}-{self._numbers[node]}"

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
            case graph.Files(format="parquet", columns=()) if used := self._used_columns[node]:
                return Stage.reading(replace(node, columns=tuple(sorted(used)), columns_are_optional=True))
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

    def _side(self, node: Node, index: int) -> Result:
        return self.result_of(self.stage_of(node.parents[index]), node, f"side{index}")

    def _concatenate(self, results: list[Result], node: Node) -> Result:
        """A job reads each file once, so a result that comes again is copied."""
        seen: set[object] = set()
        for index, result in enumerate(results):
            if not seen.isdisjoint(result.folders):
                results[index] = self._keep(Stage.reading(result), node, f"copy{index}")
            seen.update(results[index].folders)
        return self._runner.concatenate(results)

    def _join(self, node: graph.Join) -> Stage:
        stages = self._runner.together([partial(self.stage_of, parent) for parent in node.parents])
        return JoinPlanner(node, self._runner, partial(self._name, node)).plan(*stages)
