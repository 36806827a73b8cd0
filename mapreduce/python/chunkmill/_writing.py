"""The jobs of a write, which depend on what its format must know of the rows beforehand."""

import os
from dataclasses import dataclass

from chunkmill import _graph as graph
from chunkmill._action import Action, Output
from chunkmill._errors import JobFailed
from chunkmill._native import ChunkmillError, encode_names
from chunkmill._options import Options, codec, for_engine, whole_number
from chunkmill._planner import Planner
from chunkmill._report import Report
from chunkmill._results import Result
from chunkmill._session import Session


@dataclass(frozen=True)
class Write:
    """`format` is the engine's name of a format, or `None` for one file for each element."""

    format: str | None
    folder: str | os.PathLike[str]
    parts: int | None = None
    compress: str | None = None
    partition_by: object = None
    overwrite: bool = False
    schema: str | None = None

    def run(self, session: Session, node: graph.Node, options: Options) -> Report:
        verb = f"write_{(self.format or 'files').lower()}"
        parts = None if self.parts is None else whole_number(self.parts, 1)
        folders = None if self.partition_by in (None, (), []) else graph.key(self.partition_by, verb)
        if self.format == "Text" and folders and graph.columns_in(folders):
            raise TypeError("lines have no columns, so write_text is partitioned by a function")
        output = Output(session.path(self.folder), bool(self.overwrite), self.format, codec(self.compress))
        action = Action(session, verb, for_engine(options), output)

        def write() -> Report:
            planner, schema = Planner(node, action), self.schema
            stage = planner.stage_of(node)
            if self.format in ("Csv", "Parquet") and schema is None:
                stage, rows = planner.for_table(node, stage)
                if rows:
                    schema = self._schema_of(rows, action)
            stage = planner.in_parts(stage, node, parts)
            sink = {"table": {"schema": schema, "partition_by": folders}} if self.format else "files"
            return action.write(stage, sink)

        return action.perform(write)

    def _schema_of(self, rows: Result, action: Action) -> str | None:
        try:
            return encode_names(rows.parts.column_names()) if self.format == "Csv" else rows.parts.schema()
        except ChunkmillError as error:
            raise JobFailed(str(error), action.report()) from None
