"""A mill, and the datasets that start on it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time
from typing import Any, Literal, Self, TypeVar, Unpack, overload

from chunkmill import _batches, _clusters, _where
from chunkmill import _graph as graph
from chunkmill._dataset import Dataset, Row, StrPath
from chunkmill._environment import Environment, Requirements
from chunkmill._file import File
from chunkmill._functions import Function
from chunkmill._native import Client, Cluster, NewParts
from chunkmill._options import Options, for_engine, whole_number
from chunkmill._session import ClusterSession, Session
from chunkmill._uploads import Uploads

T = TypeVar("T")
Paths = StrPath | Sequence[StrPath]

NATIVE_CSV_TYPES: dict[object, str] = {
    **dict.fromkeys((int, "int", "int64"), "int"),
    **dict.fromkeys((float, "float", "float64"), "float"),
    **dict.fromkeys((bool, "bool"), "bool"),
}
CSV_PARSERS: dict[object, object] = {kind: kind.fromisoformat for kind in (date, datetime, time)}


class Mill:
    """Where jobs run. `cm.local()` and `cm.connect()` make one.

    A path is a file, a folder or a pattern, and compressed files and archives are unpacked. Closing a mill frees its
    persisted results, and so does the end of the program.

    >>> with cm.local() as mill:
    ...     mill.from_items(range(4)).count()
    4
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    @overload
    def read_text(
        self, paths: Paths, with_path: Literal[False] = False, *, encoding: str | None = None
    ) -> Dataset[str]: ...

    @overload
    def read_text(
        self, paths: Paths, with_path: Literal[True], *, encoding: str | None = None
    ) -> Dataset[tuple[str, str]]: ...

    def read_text(self, paths: Paths, with_path: bool = False, *, encoding: str | None = None) -> Dataset[Any]:
        r"""Each line without its end, or with `with_path` the pair of its file's path and the line.

        >>> _ = Path("a.txt").write_bytes(b"one\r\ntwo\n")
        >>> mill.read_text("*.txt").collect()
        ['one', 'two']
        """
        return self._read(
            "read_text", paths, {"text": {"with_path": bool(with_path)}}, {"format": "Text", "encoding": encoding}
        )

    def read_jsonl(self, paths: Paths, *, encoding: str | None = None) -> Dataset[Any]:
        r"""What `json.loads` gives for each line that is not blank.

        >>> _ = Path("a.jsonl").write_text('{"id": 12345678901234567890}\n\n[1.5]\n')
        >>> mill.read_jsonl("a.jsonl").collect()
        [{'id': 12345678901234567890}, [1.5]]
        """
        return self._read("read_jsonl", paths, "jsonl", {"format": "Jsonl", "encoding": encoding})

    def read_csv(
        self,
        paths: Paths,
        separator: str | None = None,
        types: Mapping[str, Callable[[str], object] | str] | Literal["infer"] | None = None,
        *,
        encoding: str | None = None,
        skip_lines: int | None = None,
    ) -> Dataset[Row]:
        r"""The rows of files with a header. A value is a `str` unless `types` names its column.

        A type is `int`, `float`, `bool`, `date`, `time`, `datetime`, or any function of the text, such as `Decimal`.
        An empty field of such a column is `None`. `types="infer"` looks at every row first, and converts a column only
        if nothing is lost. The separator is a comma, unless one is given or the files plainly have another.

        >>> _ = Path("a.csv").write_text("agent,age\n007,37\n008,\n")
        >>> mill.read_csv("a.csv", types="infer").collect()
        [{'agent': '007', 'age': 37}, {'agent': '008', 'age': None}]
        """
        if separator is not None and len(separator.encode()) != 1:
            raise ValueError(f"the separator must be one ASCII character, not {separator!r}")
        if not (types is None or types == "infer" or isinstance(types, Mapping)):
            raise TypeError(f'types must be a dict of columns and their types, or "infer", not {types!r}')
        named = types.items() if isinstance(types, Mapping) else ()
        described = {name: _csv_type(it) for name, it in named if it not in (str, "str", "string")}
        stated = None if separator is None else ord(separator)
        options = {"format": "Csv", "encoding": encoding, "csv_header": True, "csv_separator": stated}
        more = {"csv_options": {"skip_lines": skip_lines}, "infers_types": types == "infer"}
        return self._read("read_csv", paths, {"csv": {"types": described}}, options, **more)

    def read_parquet(
        self, paths: Paths, columns: Sequence[str] | None = None, where: Iterable[_where.Condition] | None = None
    ) -> Dataset[Row]:
        """The rows of Parquet files, with a column for each `name=value` folder.

        Only `columns` are read, and `where` skips folders and row groups. Its conditions must all hold, and a null
        satisfies none but `(column, "=", None)` and "not in".

        >>> _ = mill.from_items([{"day": 1, "n": 5}, {"day": 2, "n": 7}]).write_parquet("t", partition_by="day")
        >>> mill.read_parquet("t", columns=["n"], where=[("day", ">", 1)]).collect()
        [{'n': 7}]
        """
        if isinstance(columns, str) or (columns is not None and not columns):
            raise ValueError(f"columns must be a list of one or more names, not {columns!r}")
        selection = {"columns": tuple(columns or ()), "filters": tuple(_where.texts(where or ()))}
        return self._read("read_parquet", paths, "parquet", {"format": "Parquet"}, **selection)

    def read_files(self, paths: Paths) -> Dataset[File]:
        """One `File` for each file, as it is stored.

        >>> _ = Path("a.bin").write_bytes(b"1234")
        >>> mill.read_files("*.bin").map(lambda file: (Path(file.path).name, file.size)).collect()
        [('a.bin', 4)]
        """
        return self._read("read_files", paths, "whole_files", {"format": "WholeFile"})

    def from_items(self, items: Iterable[T], *, parts: int | None = None) -> Dataset[T]:
        """The items as they are now, shared out between `parts` tasks if there are that many.

        >>> mill.from_items(range(3)).collect()
        [0, 1, 2]
        """
        return self._given("from_items", NewParts.of_items(items, parts and whole_number(parts, 1)), parts)

    def from_arrow(self, table: object, *, parts: int | None = None) -> Dataset[Row]:
        """The rows of anything with `__arrow_c_stream__`, such as a table of pyarrow, pandas, Polars or DuckDB.

        >>> import pyarrow
        >>> mill.from_arrow(pyarrow.table({"n": [1, 2]})).collect()
        [{'n': 1}, {'n': 2}]
        """
        if not hasattr(table, "__arrow_c_stream__"):
            raise TypeError(f"a {type(table).__qualname__} has no __arrow_c_stream__; use from_items")
        return self._given(
            "from_arrow", NewParts.of_arrow(_batches.importable(table), parts and whole_number(parts, 1)), parts
        )

    @property
    def fs(self) -> Any:
        """The mill's files, as an fsspec file system. For a cluster it is the one behind `chunkmill:///PATH`.

        >>> mill.fs.pipe("notes/a.txt", b"one")
        >>> mill.read_text("notes").collect()
        ['one']
        """
        return self._session.file_system()

    def close(self) -> None:
        """Frees the mill's persisted and intermediate results. Its datasets cannot be used afterwards.

        >>> mill.close()
        """
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a mill cannot be used inside a function")

    def __repr__(self) -> str:
        return f"<Mill on {self._session}>"

    def _given(self, verb: str, elements: NewParts, parts: int | None) -> Dataset[Any]:
        return Dataset(
            self._session, graph.Items(f"{verb}({len(elements):,} elements)", (), elements, parts is not None)
        )

    def _read(
        self, verb: str, paths: Paths, file_format: graph.Key, options: Mapping[str, Any], **more: Any
    ) -> Dataset[Any]:
        given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
        if not given:
            raise ValueError(f"{verb} needs at least one path")
        label = f"{verb}({os.fspath(given[0])!r}{f' and {len(given) - 1} more' if given[1:] else ''})"
        return Dataset(
            self._session, graph.Files(label, (), tuple(map(self._session.path, given)), file_format, options, **more)
        )


def _csv_type(given: Callable[[str], object] | str) -> object:
    if given in NATIVE_CSV_TYPES:
        return NATIVE_CSV_TYPES[given]
    parse = CSV_PARSERS.get(given, given)
    return {"function": Function.capture(parse, "a type of read_csv")}


def local(
    files: Sequence[StrPath] | None = None,
    env: Mapping[str, str] | None = None,
    *,
    requirements: Requirements | None = None,
    **options: Unpack[Options],
) -> Mill:
    """A mill that runs jobs on all cores of this machine, over local paths. It needs no cluster.

    `files` are put into each task's working folder, and `env` into its environment. `options` apply to every job.

    >>> import os
    >>> cm.local(env={"LEVEL": "3"}).from_items([1]).map(lambda _: os.environ["LEVEL"]).collect()
    ['3']
    """
    return Mill(Session(Client.local(), Environment(requirements, files, env), for_engine(options)))


def connect(
    cluster: StrPath | None = None,
    requirements: Requirements | None = None,
    files: Sequence[StrPath] | None = None,
    env: Mapping[str, str] | None = None,
    **options: Unpack[Options],
) -> Mill:
    """A mill that runs jobs on a cluster, over its files.

    `cluster` is the cluster's folder, by default the one that the commands use. The modules and installed packages that
    a job imports travel with it, each only once. `requirements` names the installed packages instead. `files`, `env`
    and `options` are as for `cm.local()`.

    >>> cm.connect(requirements=["numpy"]).read_text("/logs").count()  # doctest: +SKIP
    """
    folder = _clusters.choose(cluster)
    connection = Cluster(folder)
    environment = Environment(requirements, files, env, Uploads(connection, folder))
    mill = Mill(ClusterSession(connection, folder, environment, for_engine(options)))
    _clusters.latest = folder
    return mill
