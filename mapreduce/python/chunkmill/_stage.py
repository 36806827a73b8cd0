"""One job of a program: its source, its steps and maybe a shuffle."""

import json
import re
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from chunkmill._functions import Function
from chunkmill._graph import Files, Shuffle, Step, functions_in
from chunkmill._imports import names_in
from chunkmill._results import Folder, Result

# Steps and shuffles whose rows have the columns' types if their input has.
KEEP_TYPES = frozenset(
    {"filter", "select", "sample", "limit", "distinct", "aggregate", "sort", "random", "hash", "balance", "gather"}
)
# Shuffles that combine in their maps, and so do better with fewer and larger ones.
COMBINING = frozenset({"reduce", "count", "aggregate"})
# Over how many tasks a small input is spread, by whether its maps call functions and whether they combine.
SPREAD = {(True, False): 32, (True, True): 16, (False, False): 16, (False, True): 4}
# Intermediate files up to this size are not split, which saves a look at each.
MAX_WHOLE_FILE_BYTES = 64 << 20
SMALL_FILE_BYTES = 256 << 10
ENOUGH_FILES = 8
TABLE_OPTIONS = ("columns", "columns_are_optional", "filters")
BATCH_LIBRARIES = {"arrow": ["pyarrow"], "pandas": ["pandas", "pyarrow"], "polars": ["polars"]}


class Types(Enum):
    """When the types of the rows' columns are known."""

    NEVER = 0
    BEFORE_THE_JOB = 1
    # They are what a function of map_batches returns.
    AFTER_THE_JOB = 2


class Keep(Enum):
    """How a job leaves its elements for a later one. The values are the native code's sinks."""

    ELEMENTS = "elements"
    # The result knows the schema that its rows need.
    INFERRED_ROWS = "inferred_rows"
    BATCHES = "batches"


@dataclass(frozen=True)
class Stage:
    source: Files | Result
    types: Types
    map: tuple[Step, ...] = ()
    shuffle: Shuffle | None = None
    reduce: tuple[Step, ...] = ()
    # The small sides of joins, which are shipped to every task.
    shipped: tuple[Result, ...] = ()

    @classmethod
    def reading(cls, source: Files | Result) -> "Stage":
        is_typed = source.format == "parquet" if isinstance(source, Files) else source.known_schema is not None
        return cls(source, Types.BEFORE_THE_JOB if is_typed else Types.NEVER)

    @property
    def only_reads(self) -> bool:
        return not self.map and self.shuffle is None

    def existing_result(self, needs_columns: bool) -> Result | None:
        """The result that it only reads, if that will do in place of running it."""
        source = self.source
        if not (self.only_reads and isinstance(source, Result)):
            return None
        return None if needs_columns and source.exists and not source.parts.has_columns else source

    def sink_of_elements(self, needs_columns: bool) -> Keep:
        return Keep.INFERRED_ROWS if needs_columns and self.types is not Types.BEFORE_THE_JOB else Keep.ELEMENTS

    @property
    def keeps_parts(self) -> bool:
        """Whether the user has chosen how many files it writes."""
        if self.shuffle:
            return self.shuffle.reducers is not None
        return isinstance(self.source, Result) and self.source.keeps_parts

    def then(self, step: Step) -> "Stage":
        if step.operator == "select" and isinstance(step.arguments, list):
            narrowed = self.reading_only(step.arguments)
            if narrowed is not self:
                return narrowed
        returns_table = isinstance(step.arguments, dict) and step.arguments.get("format", "list") != "list"
        types = Types.AFTER_THE_JOB if returns_table else self.types if step.operator in KEEP_TYPES else Types.NEVER
        if self.shuffle is None:
            return replace(self, map=(*self.map, step), types=types)
        return replace(self, reduce=(*self.reduce, step), types=types)

    def shuffled(self, shuffle: Shuffle) -> "Stage":
        stage = self
        if shuffle.operator == "aggregate":
            used = [aggregate["column"] for aggregate in shuffle.arguments["aggregates"]]
            stage = self.reading_only(
                [name for name in dict.fromkeys(shuffle.arguments["keys"] + used) if name is not None]
            )
        return replace(stage, shuffle=shuffle, types=self.types if shuffle.operator in KEEP_TYPES else Types.NEVER)

    def reading_only(self, columns: list[str]) -> "Stage":
        """Leaves the choice of columns to the reader of Parquet, if nothing comes between."""
        source = self.source
        if not (columns and self.only_reads and isinstance(source, Files) and source.format == "parquet"):
            return self
        if source.columns and not set(columns) <= set(source.columns):
            return self
        return replace(self, source=replace(source, columns=tuple(columns), columns_are_optional=False))

    @property
    def calls_functions(self) -> bool:
        """Whether a map may call one of the user's functions."""
        keys = self.shuffle.arguments if self.shuffle else None
        return bool(functions_in([[step.arguments for step in self.map], keys]))

    @property
    def folders(self) -> list[Folder]:
        """The intermediate results that it reads."""
        return [folder for it in (self.source, *self.shipped) if isinstance(it, Result) for folder in it.folders]

    def modules(self, functions: list[Function]) -> set[str]:
        """The top-level modules that its functions, batches and elements may need, among other words."""
        formats = [
            step.arguments.get("format") for step in (*self.map, *self.reduce) if isinstance(step.arguments, dict)
        ]
        libraries = {library for it in formats for library in BATCH_LIBRARIES.get(str(it), ())}
        return libraries.union(*(names_in(it.pickle) for it in functions), *(folder.modules for folder in self.folders))

    def options(self) -> dict[str, Any]:
        """The fields of the engine's `SubmitOptions` that follow from the stage."""
        # What a function of batches gives may depend on the splits, so those must not depend on what follows it.
        takes_batches = any(step.operator.startswith("map_") for step in self.map)
        combines = self.shuffle is not None and self.shuffle.operator in COMBINING and not takes_batches
        options: dict[str, Any] = {"spread": SPREAD[self.calls_functions, combines], "table": {}}
        options["inputs"] = self.source.paths
        if isinstance(self.source, Files):
            options["csv"] = self.source.csv_options
            options["table"] = {name: getattr(self.source, name) for name in TABLE_OPTIONS}
        input_options = self.source.input_options if isinstance(self.source, Files) else {}
        options["setup"] = {"params": {}, "config": [], "input": {"csv_header": False, **input_options}}
        if self.shuffle is None or self.shuffle.reducers is not None:
            options["reducers"] = self.shuffle.reducers if self.shuffle else 0
        for step in (*self.map, *self.reduce):
            options |= {name: max(amount, options.get(name, 0)) for name, amount in step.resources.items()}
        return options

    def encode(self, sink: object, skips: bool = False) -> tuple[str, list[Function]]:
        """The JSON for the native code, and the functions that it refers to by their indexes."""
        functions: list[Function] = []

        def index_of(function: Function) -> int:
            functions.append(function)
            return len(functions) - 1

        def tagged(node: Step | Shuffle) -> object:
            return node.operator if node.arguments is None else {node.operator: node.arguments}

        stage = {
            "source": self._source(),
            "map": [tagged(step) for step in self.map],
            "shuffle": self.shuffle and tagged(self.shuffle),
            "reduce": [tagged(step) for step in self.reduce],
            "sink": sink,
            "map_calls_functions": self.calls_functions,
            "skips": skips,
        }
        return json.dumps(stage, default=index_of), functions

    def _source(self) -> object:
        source = self.source
        if isinstance(source, Files):
            roots = [re.sub(r"[^/]*[*?\[{].*", "", path).rstrip("/") for path in source.paths]
            return {"files": {"format": source.format, "roots": roots}}
        balances = self.shuffle is not None and self.shuffle.operator == "balance"
        starts: dict[str, dict[str, int]] = {folder.name: {} for folder in source.folders}
        start = 0
        for path, _, count in source.files if balances else []:
            *_, folder, name = path.split("/")
            starts[folder][name] = start
            start += count
        largest = max((size for _, size, _ in source.files), default=0)
        are_enough = len(source.paths) >= ENOUGH_FILES and largest <= MAX_WHOLE_FILE_BYTES
        whole_files = source.keeps_parts or balances or are_enough or largest <= SMALL_FILE_BYTES
        return {
            "parts": {
                "folders": [{"name": name, "starts": files} for name, files in starts.items()],
                "schema": source.known_schema,
                "columns": source.parts.known_columns,
                "is_union": len(source.folders) > 1 and not (self.shuffle and self.shuffle.operator == "join"),
                "in_batches": source.in_batches,
                "whole_files": whole_files,
                # The earlier job's tasks have shared the work out, and a function may take long on few bytes.
                "gathers": not (source.keeps_parts or (whole_files and self.calls_functions)),
            }
        }
