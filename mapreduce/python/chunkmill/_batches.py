"""Gives a function of `map_batches` a batch of the library that it asked for, and takes its result back."""

from collections.abc import Callable, Mapping
from typing import Any

from chunkmill._native import ArrowStream

FORMATS = ("arrow", "pandas", "polars", "list")


def apply(function: Callable[[Any], Any], stream: ArrowStream, batch_format: str) -> object:
    """Returns something that has `__arrow_c_stream__`."""
    if batch_format == "polars":
        import polars

        result = function(polars.DataFrame(stream))
        return importable(_checked(polars.DataFrame(result) if isinstance(result, Mapping) else result))
    import pyarrow

    table = pyarrow.table(stream)
    result = function(to_pandas(table) if batch_format == "pandas" else table)
    if isinstance(result, Mapping):
        return pyarrow.table(dict(result))
    if type(result).__name__ == "DataFrame" and type(result).__module__.startswith("pandas"):
        # An index with a name holds data, as after a groupby. Any other only numbers the rows.
        has_data = any(name is not None for name in result.index.names)
        return pyarrow.Table.from_pandas(result.reset_index() if has_data else result, preserve_index=False)
    return importable(_checked(result))


def importable(table: Any) -> Any:
    """Polars exports a column of the type Null with a buffer too many, which only pyarrow puts up with."""
    is_polars = type(table).__module__.startswith("polars") and hasattr(table, "schema")
    return table.to_arrow() if is_polars and "Null" in str(table.schema.dtypes()) else table


def to_pandas(table: Any) -> Any:
    """Integers among nulls stay integers, also in lists and structs. As floats, large ones would be rounded."""
    import pandas
    import pyarrow

    frame = table.to_pandas()
    for index, column in enumerate(table.columns):
        if pyarrow.types.is_integer(column.type) and column.null_count:
            nullable = pandas.api.types.pandas_dtype(str(column.type).replace("uint", "UInt").replace("int", "Int"))
            frame.isetitem(index, nullable.__from_arrow__(column))
        elif any(map(_has_null_integers, column.chunks)):
            frame.isetitem(index, pandas.Series(column.to_pylist(), index=frame.index, dtype=object))
    return frame


def _has_null_integers(array: Any) -> bool:
    import pyarrow

    if pyarrow.types.is_struct(array.type):
        return any(map(_has_null_integers, array.flatten()))
    if hasattr(array, "values"):
        return _has_null_integers(array.values)
    return bool(pyarrow.types.is_integer(array.type) and array.null_count)


def _checked(result: object) -> object:
    if not hasattr(result, "__arrow_c_stream__"):
        raise TypeError(f"the function must return a table or a dict of columns, not a {type(result).__qualname__}")
    return result
