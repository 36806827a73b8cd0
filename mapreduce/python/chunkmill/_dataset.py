"""A dataset and its operators. Each operator only checks its arguments and adds a node to the program's graph."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, Literal, TypeVar, Unpack, get_args, overload

from chunkmill import _batches, _native
from chunkmill import _graph as graph
from chunkmill._action import Action
from chunkmill._aggregates import Aggregate
from chunkmill._explain import explain
from chunkmill._functions import Function
from chunkmill._options import Options, Resources, needs, whole_number
from chunkmill._planner import Planner
from chunkmill._report import Report
from chunkmill._results import Result
from chunkmill._session import Session
from chunkmill._writing import Write

T = TypeVar("T", covariant=True)
U = TypeVar("U")
Row = dict[str, Any]
StrPath = str | os.PathLike[str]
Names = str | Sequence[str]
Key = Callable[[T], object] | Names
JoinKind = Literal["inner", "left", "right", "full", "semi", "anti"]
# A class with __call__ stands for one of its instances.
FunctionClass = Callable[[], Callable[[T], U]]


class Dataset(Generic[T]):
    """Elements in an order. A dataset is lazy and never changes: an operator gives a new one, and only an action such
    as `collect` or a write runs jobs.

    A function is captured when its operator is called. Where it is a class with `__call__`, each process makes one
    instance and calls that. A key is a function, the name of a column, or a tuple of names.

    >>> mill.from_items(range(10)).filter(lambda n: n % 3 == 0).map(str)
    <Dataset from_items(10 elements).filter(<lambda>).map(str)>
    """

    def __init__(self, session: Session, node: graph.Node) -> None:
        self._session = session
        self._node = node

    @overload
    def map(self, f: Callable[[T], U], **resources: Unpack[Resources]) -> "Dataset[U]": ...

    @overload
    def map(self, f: FunctionClass[T, U], **resources: Unpack[Resources]) -> "Dataset[U]": ...

    def map(self, f: Callable[..., Any], **resources: Unpack[Resources]) -> "Dataset[Any]":
        """What `f` returns for each element. `cores`, `memory` and `gpus` are what each of its tasks needs.

        >>> class Scale:
        ...     def __init__(self):
        ...         self.factor = 10  # A model would be loaded here.
        ...     def __call__(self, number):
        ...         return number * self.factor
        >>> mill.from_items([1, 2]).map(Scale, memory="1GiB").collect()
        [10, 20]
        """
        return self._apply("map", f, resources)

    @overload
    def flat_map(self, f: Callable[[T], Iterable[U]], **resources: Unpack[Resources]) -> "Dataset[U]": ...

    @overload
    def flat_map(self, f: FunctionClass[T, Iterable[U]], **resources: Unpack[Resources]) -> "Dataset[U]": ...

    def flat_map(self, f: Callable[..., Any], **resources: Unpack[Resources]) -> "Dataset[Any]":
        """All that `f` yields, or returns in a list, for each element.

        >>> mill.from_items(["a b", "", "c"]).flat_map(str.split).collect()
        ['a', 'b', 'c']
        """
        return self._apply("flat_map", f, resources)

    def filter(
        self, f: Callable[[T], object] | FunctionClass[T, object], **resources: Unpack[Resources]
    ) -> "Dataset[T]":
        """The elements for which `f` is true. To change an element, use `map`.

        >>> mill.from_items(range(5)).filter(lambda n: n % 2).collect()
        [1, 3]
        """
        return self._apply("filter", f, resources)

    def select(self, *columns: str) -> "Dataset[Row]":
        """Rows with only these columns, in this order.

        >>> mill.from_items([{"a": 1, "b": 2, "c": 3}]).select("c", "a").collect()
        [{'c': 3, 'a': 1}]
        """
        if not columns or not all(isinstance(name, str) for name in columns) or len(set(columns)) < len(columns):
            raise ValueError(f"select takes the names of one or more different columns, not {columns!r}")
        return self._then(graph.Step(_label("select", *columns), (self._node,), "select", list(columns)))

    def sample(self, fraction: float, seed: int = 0) -> "Dataset[T]":
        """Each element with this probability. The same seed keeps the same ones.

        >>> 400 < mill.from_items(range(1000)).sample(0.5).count() < 600
        True
        """
        if not 0 <= fraction <= 1:
            raise ValueError(f"the fraction must be from 0 to 1, not {fraction}")
        arguments = {"fraction": float(fraction), "seed": _seed(seed)}
        return self._then(graph.Step(_label("sample", fraction), (self._node,), "sample", arguments))

    def union(self, *others: "Dataset[U]") -> "Dataset[T | U]":
        """This dataset's elements, and then those of the others. Duplicates stay.

        >>> mill.from_items([1, 2]).union(mill.from_items([2])).collect()
        [1, 2, 2]
        """
        sides = [self._node, *map(self._node_of, others)]
        # A loop that adds one dataset at a time gives one union.
        flat = [part for side in sides for part in (side.parents if isinstance(side, graph.Union) else [side])]
        return self._then(graph.Union("union(...)", tuple(flat))) if others else self

    @overload
    def map_partitions(
        self, f: Callable[[Iterator[T]], Iterable[U]], **resources: Unpack[Resources]
    ) -> "Dataset[U]": ...

    @overload
    def map_partitions(
        self, f: FunctionClass[Iterator[T], Iterable[U]], **resources: Unpack[Resources]
    ) -> "Dataset[U]": ...

    def map_partitions(self, f: Callable[..., Any], **resources: Unpack[Resources]) -> "Dataset[Any]":
        """What `f` yields for an iterator over all the elements of each task.

        >>> mill.from_items(range(6)).repartition(2).map_partitions(lambda numbers: [sum(numbers)]).collect()
        [3, 12]
        """
        return self._apply("map_partitions", f, resources)

    def map_batches(
        self,
        f: Callable[..., Any],
        rows: int = 4096,
        format: Literal["arrow", "pandas", "polars", "list"] = "arrow",
        **resources: Unpack[Resources],
    ) -> "Dataset[Any]":
        """The rows that `f` returns for each batch of at most `rows` rows.

        A batch is a `pyarrow.Table`, a data frame or a list. In place of a table, `f` may return a dict of columns.

        >>> import pyarrow.compute as pc
        >>> double = lambda table: table.append_column("twice", pc.multiply(table["n"], 2))
        >>> mill.from_items([{"n": 1}, {"n": 2}]).map_batches(double).collect()
        [{'n': 1, 'twice': 2}, {'n': 2, 'twice': 4}]
        """
        if format not in _batches.FORMATS:
            raise ValueError(f"format must be one of {', '.join(_batches.FORMATS)}, not {format!r}")
        return self._apply("map_batches", f, resources, rows=whole_number(rows, 1), format=format)

    def reduce_by(
        self, key: Key[T], f: Callable[[Any, Any], U], value: Key[T] | None = None
    ) -> "Dataset[tuple[Any, U]]":
        """A pair for each key: the key, and its values folded by `f` in their order. `f` must be associative.

        `value` takes the value from an element as `key` takes the key. By default it is the element itself.

        >>> sales = mill.from_items([{"shop": "a", "n": 1}, {"shop": "b", "n": 2}, {"shop": "a", "n": 3}])
        >>> sorted(sales.reduce_by("shop", lambda a, b: a + b, value="n"))
        [('a', 4), ('b', 2)]
        """
        arguments = {"key": graph.key(key, "reduce_by"), "value": graph.key(value, "reduce_by")}
        return self._shuffle(
            _label("reduce_by", key, f), "reduce", arguments | {"function": Function.capture(f, "reduce_by")}
        )

    def count_by(self, key: Key[T]) -> "Dataset[tuple[Any, int]]":
        """A pair for each key: the key, and the number of its elements.

        >>> sorted(mill.from_items(["a", "bb", "cc"]).count_by(len))
        [(1, 1), (2, 2)]
        """
        return self._shuffle(_label("count_by", key), "count", graph.key(key, "count_by"))

    def group_by(
        self, key: Key[T], f: Callable[[Any, Iterator[T]], Iterable[U]], sort_by: Key[T] | None = None
    ) -> "Dataset[U]":
        """What `f(key, elements)` yields for each key. A group may be larger than memory.

        The elements come in the order of `sort_by`, and otherwise in their own.

        >>> def span(user, hits):
        ...     times = [hit["time"] for hit in hits]
        ...     yield user, times[0], times[-1]
        >>> hits = mill.from_items([{"user": "a", "time": 9}, {"user": "a", "time": 4}])
        >>> hits.group_by("user", span, sort_by="time").collect()
        [('a', 4, 9)]
        """
        order = None if sort_by is None else graph.key(sort_by, "group_by")
        arguments = {"key": graph.key(key, "group_by"), "sort_by": order, "function": Function.capture(f, "group_by")}
        return self._shuffle(_label("group_by", key, f), "group", arguments)

    def distinct(self, key: Key[T] | None = None) -> "Dataset[T]":
        """The first element of each key. Without a key, whole elements are compared, rows and lists too.

        >>> sorted(mill.from_items(["a", "B", "A", "b"]).distinct(str.lower))
        ['B', 'a']
        """
        return self._shuffle(_label("distinct", key), "distinct", graph.key(key, "distinct"))

    def aggregate(self, key: Names, **named: Aggregate) -> "Dataset[Row]":
        """A row for each key, with its columns and the named aggregates. `()` as the key gives one row.

        >>> sales = mill.from_items([{"shop": "a", "cents": 1}, {"shop": "a", "cents": 3}])
        >>> sales.aggregate("shop", cents=cm.sum("cents"), n=cm.count()).collect()
        [{'shop': 'a', 'cents': 4, 'n': 2}]
        """
        keys = None if callable(key) else graph.columns_in(graph.key(key, "aggregate"))
        if keys is None:
            raise TypeError("aggregate takes the names of columns as its key; use map to add a column first")
        if wrong := [name for name, it in named.items() if not isinstance(it, Aggregate)]:
            raise TypeError(f"{wrong[0]} must be cm.count(), or cm.sum, min, max, mean or count_distinct of a column")
        if len({*keys, *named}) < len(keys) + len(named) or not (keys or named):
            raise ValueError("the keys and the aggregates must make one or more columns, all with different names")
        aggregates = [{"name": name, "operator": it.operator, "column": it.column} for name, it in named.items()]
        label = _label("aggregate", key, *named.values())
        return self._shuffle(label, "aggregate", {"keys": keys, "aggregates": aggregates}, None if keys else 1)

    def join(
        self, other: "Dataset[U]", on: Key[T], right_on: Key[U] | None = None, how: JoinKind = "inner"
    ) -> "Dataset[Any]":
        """Matches the elements of two datasets by key. `right_on` is the other's key, if it differs.

        On the names of columns the result has merged rows: a null matches nothing, a key column that both sides name
        alike comes once, and any other clashing column gains `_right`. On functions it has pairs, with `None` for a
        missing side. `semi` and `anti` give this dataset's elements that have a match, or have none.

        >>> users = mill.from_items([{"id": 1, "name": "a"}])
        >>> mill.from_items([{"id": 1}, {"id": 2}]).join(users, on="id", how="left").sort("id").collect()
        [{'id': 1, 'name': 'a'}, {'id': 2, 'name': None}]
        """
        if how not in get_args(JoinKind):
            raise ValueError(f"how must be inner, left, right, full, semi or anti, not {how!r}")
        left, right = graph.key(on, "join"), graph.key(on if right_on is None else right_on, "join")
        left_names, right_names = graph.columns_in(left), graph.columns_in(right)
        if left_names is not None and right_names is not None:
            if len(left_names) != len(right_names):
                raise ValueError("on and right_on must name the same number of columns")
            if len(left_names) == 1:
                left, right = {"column": left_names[0]}, {"column": right_names[0]}
        return self._then(graph.Join(_label("join", on, how), (self._node, self._node_of(other)), (left, right), how))

    def sort(self, key: Key[T] | None = None, descending: bool = False) -> "Dataset[T]":
        """The elements in the order of their keys. Equal ones keep their order. `None` is least, and NaN greatest.

        >>> mill.from_items([2.5, None, 10**30, True]).sort().collect()
        [None, True, 2.5, 1000000000000000000000000000000]
        """
        return self._shuffle(
            _label("sort", key), "sort", {"key": graph.key(key, "sort"), "descending": bool(descending)}
        )

    def shuffle(self, seed: int = 0) -> "Dataset[T]":
        """The elements in a random order, which is the same for the same seed.

        >>> shuffled = mill.from_items(range(100)).shuffle(seed=1).collect()
        >>> shuffled != sorted(shuffled) == list(range(100))
        True
        """
        return self._shuffle(_label("shuffle", seed), "random", _seed(seed))

    def repartition(self, parts: int, by: Key[T] | None = None) -> "Dataset[T]":
        """The elements in so many parts, each of which is one task for the next steps and one file of a write.

        Without `by`, the order stays and the parts' sizes differ by at most one. With it, equal keys share a part.

        >>> mill.from_items(range(7)).repartition(3).map_partitions(lambda part: [list(part)]).collect()
        [[0, 1, 2], [3, 4], [5, 6]]
        """
        parts, label = whole_number(parts, 1), _label("repartition", parts, by)
        if by is None:
            return self._then(graph.Balance(label, (self._node,), parts))
        return self._shuffle(label, "hash", graph.key(by, "repartition"), parts)

    def write_text(
        self,
        folder: StrPath,
        parts: int | None = None,
        compress: str | None = None,
        partition_by: Key[T] | None = None,
        overwrite: bool = False,
        **options: Unpack[Options],
    ) -> Report:
        r"""Writes each `str` or `bytes` as a line. The folder appears whole, or not at all.

        With `parts` there are that many files, in order, whose numbers of elements differ by at most one. `compress`
        is gzip, zstd, bzip2, xz or lz4. `partition_by` makes a folder for each value of a key.

        >>> _ = mill.from_items(["a", "b", "c"]).write_text("out", parts=2)
        >>> [(file.name, file.read_text()) for file in sorted(Path("out").glob("part-*"))]
        [('part-00000.txt', 'a\nb\n'), ('part-00001.txt', 'c\n')]
        """
        return Write("Text", folder, parts, compress, partition_by, overwrite).run(self._session, self._node, options)

    def write_jsonl(
        self,
        folder: StrPath,
        parts: int | None = None,
        compress: str | None = None,
        partition_by: Key[T] | None = None,
        overwrite: bool = False,
        **options: Unpack[Options],
    ) -> Report:
        """As `write_text`, with each element as JSON. Decimals, dates and times are strings, and bytes are base64.

        >>> _ = mill.from_items([{"a": (1, None)}]).write_jsonl("out", parts=1, compress="zstd")
        >>> mill.read_jsonl("out/part-00000.jsonl.zst").collect()
        [{'a': [1, None]}]
        """
        return Write("Jsonl", folder, parts, compress, partition_by, overwrite).run(self._session, self._node, options)

    def write_csv(
        self,
        folder: StrPath,
        parts: int | None = None,
        compress: str | None = None,
        partition_by: Key[T] | None = None,
        overwrite: bool = False,
        **options: Unpack[Options],
    ) -> Report:
        """As `write_text`, for rows. Each file has the same header, with every column of any row.

        >>> _ = mill.from_items([{"a": 1}, {"b": "x,y"}]).write_csv("out", parts=1)
        >>> Path("out/part-00000.csv").read_text().splitlines()
        ['a,b', '1,', ',"x,y"']
        """
        return Write("Csv", folder, parts, compress, partition_by, overwrite).run(self._session, self._node, options)

    def write_parquet(
        self,
        folder: StrPath,
        parts: int | None = None,
        compress: str | None = None,
        partition_by: Key[T] | None = None,
        overwrite: bool = False,
        *,
        schema: object = None,
        **options: Unpack[Options],
    ) -> Report:
        """As `write_text`, for rows. All files have one schema that holds every row exactly, or the write fails.

        `schema` is a `pyarrow.Schema` or a text such as `"id:int64,tags:list<string>"`. Without it, rows from Parquet
        or Arrow keep their types, and others get those that all rows need. Pages are compressed with Snappy by default.

        >>> _ = mill.from_items([{"n": 1}, {"n": 2.5, "tags": ["a"]}]).write_parquet("out")
        >>> mill.read_parquet("out").collect()
        [{'n': 1.0, 'tags': None}, {'n': 2.5, 'tags': ['a']}]
        """
        if not (schema is None or isinstance(schema, str) or hasattr(schema, "__arrow_c_schema__")):
            raise TypeError(f"schema must be a pyarrow.Schema or a text, not a {type(schema).__qualname__}")
        compress = None if compress == "snappy" else compress
        encoded = None if schema is None else _native.encode_schema(schema)
        write = Write("Parquet", folder, parts, compress, partition_by, overwrite, encoded)
        return write.run(self._session, self._node, options)

    def write_files(
        self: "Dataset[tuple[StrPath, bytes]]", folder: StrPath, overwrite: bool = False, **options: Unpack[Options]
    ) -> Report:
        """Writes one file for each pair of a name, relative to the folder, and bytes.

        >>> _ = mill.from_items([("a/b.txt", b"hello")]).write_files("out")
        >>> Path("out/a/b.txt").read_bytes()
        b'hello'
        """
        return Write(None, folder, overwrite=overwrite).run(self._session, self._node, options)

    def collect(self) -> list[T]:
        """All elements, in a list.

        >>> mill.from_items("ab").collect()
        ['a', 'b']
        """
        return list(self._compute("collect"))

    def __iter__(self) -> Iterator[T]:
        """Runs the jobs, and then reads their result a little at a time.

        >>> next(iter(mill.from_items("ab")))
        'a'
        """
        return iter(self._compute("iterate"))

    def take(self, n: int) -> list[T]:
        """The first `n` elements. Unless there is a shuffle, only the start of the input is read.

        >>> mill.from_items(range(1000)).map(str).take(2)
        ['0', '1']
        """
        count, action = whole_number(n), Action(self._session, "take", {})
        return action.perform(lambda: Planner(self._node, action).first(self._node, count)) if count else []

    def count(self) -> int:
        """The number of elements.

        >>> mill.from_items("abc").filter(lambda letter: letter != "b").count()
        2
        """
        action = Action(self._session, "count", {})

        def count() -> int:
            stage = Planner(self._node, action).stage_of(self._node)
            return stage.source.count if stage.only_reads and isinstance(stage.source, Result) else action.count(stage)

        return action.perform(count)

    def reduce(self, f: Callable[[T, T], T]) -> T:
        """All elements folded by `f`, in their order. `f` must be associative.

        >>> mill.from_items("abc").reduce(lambda a, b: a + b)
        'abc'
        """
        function, label = Function.capture(f, "reduce"), _label("reduce", f)
        totals = graph.Shuffle(label, (graph.Step(label, (self._node,), "fold", function),), "gather", None, 1)
        results: list[T] = list(self._then(graph.Step(label, (totals,), "fold", function))._compute("reduce"))
        if not results:
            raise ValueError("an empty dataset cannot be reduced")
        return results[0]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Runs the jobs and streams the rows, so that DuckDB, Polars and pyarrow take a dataset as it is.

        >>> import polars
        >>> polars.DataFrame(mill.from_items([{"n": 1}, {"n": 2}]))["n"].sum()
        3
        """
        return self._compute("to_arrow", infer=True).arrow_stream().__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> Any:
        """All rows as a `pyarrow.Table`, with the schema that `write_parquet` would give them.

        >>> mill.from_items([{"n": 1}]).to_arrow().schema
        n: int64
        """
        import pyarrow

        return pyarrow.table(self)

    def to_pandas(self) -> Any:
        """All rows as a `pandas.DataFrame`. Integers with nulls among them stay integers.

        >>> mill.from_items([{"n": 2**62 + 1}, {"n": None}]).to_pandas()["n"].tolist()
        [4611686018427387905, <NA>]
        """
        return _batches.to_pandas(self.to_arrow())

    def persist(self) -> "Dataset[T]":
        """Runs the jobs now, and gives a dataset over their kept result.

        The result is freed when nothing refers to it, when its mill is closed, or soon after the program dies.

        >>> numbers = mill.from_items([1])
        >>> for _ in range(3):
        ...     numbers = numbers.map(lambda n: 2 * n).persist()
        >>> numbers.collect()
        [8]
        """
        result = self._compute("persist")
        return self._then(graph.Persisted(f"persisted({result.count:,} elements)", (), result))

    def explain(self) -> str:
        """The jobs that `collect` would run. Nothing runs.

        >>> print(mill.read_parquet("/sales").aggregate("shop", n=cm.count()).map(str).explain())
        job 1
          read    read_parquet('/sales'); columns shop
          shuffle aggregate('shop', count())
          reduce  map(str)
        """
        return explain(self._node, self._session.options)

    def __repr__(self) -> str:
        labels, node = [self._node.label], self._node
        while node.parents and len(labels) < 10:
            node = node.parents[0]
            labels.append(node.label)
        return f"<Dataset {'...' if node.parents else ''}{'.'.join(reversed(labels))}>"

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a dataset cannot be used inside a function; join with it, or collect it first")

    def _then(self, node: graph.Node) -> "Dataset[Any]":
        return Dataset(self._session, node)

    def _node_of(self, other: "Dataset[Any]") -> graph.Node:
        if not isinstance(other, Dataset):
            raise TypeError(f"expected a dataset, not a {type(other).__qualname__}; use from_items")
        if other._session is not self._session:
            raise ValueError("the datasets belong to different mills")
        return other._node

    def _apply(self, operator: str, f: object, resources: Resources, **more: object) -> "Dataset[Any]":
        function = Function.capture(f, operator)
        arguments = {"function": function, **more} if more else function
        return self._then(graph.Step(_label(operator, f), (self._node,), operator, arguments, needs(resources)))

    def _shuffle(self, label: str, operator: str, arguments: object, reducers: int | None = None) -> "Dataset[Any]":
        return self._then(graph.Shuffle(label, (self._node,), operator, arguments, reducers))

    def _compute(self, verb: str, infer: bool = False) -> Result:
        action = Action(self._session, verb, {})

        def compute() -> Result:
            planner = Planner(self._node, action)
            return planner.result_of(planner.stage_of(self._node), self._node, verb, infer)

        return action.perform(compute)


def _label(operator: str, *arguments: object) -> str:
    shown = (
        getattr(it, "__name__", type(it).__name__) if callable(it) else repr(it) for it in arguments if it is not None
    )
    return f"{operator}({', '.join(shown)})"


def _seed(seed: int) -> int:
    return whole_number(seed, -(2**63)) % 2**64
