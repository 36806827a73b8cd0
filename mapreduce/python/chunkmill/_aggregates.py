"""What `Dataset.aggregate` can compute. Nulls are left out, as in SQL."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Aggregate:
    """An operator and the column that it applies to.

    >>> cm.sum("cents")
    sum('cents')
    """

    operator: str
    column: str | None

    def __post_init__(self) -> None:
        if not isinstance(self.column, str) and (self.operator, self.column) != ("count", None):
            raise TypeError(f"cm.{self.operator} takes the name of a column, not a {type(self.column).__qualname__}")

    def __repr__(self) -> str:
        return f"{self.operator}({'' if self.column is None else repr(self.column)})"


def count(column: str | None = None) -> Aggregate:
    """The number of rows, or of those in which a column is not null.

    >>> mill.from_items([{"x": 1}, {"x": None}]).aggregate((), rows=cm.count(), xs=cm.count("x")).collect()
    [{'rows': 2, 'xs': 1}]
    """
    return Aggregate("count", column)


def sum(column: str) -> Aggregate:
    """The sum, which is exact for integers and decimals. One of integers must fit 64 bits.

    >>> mill.from_items([{"x": 1}, {"x": 2}]).aggregate((), x=cm.sum("x")).collect()
    [{'x': 3}]
    """
    return Aggregate("sum", column)


def min(column: str) -> Aggregate:
    """The least value, in the order of `sort`.

    >>> mill.from_items([{"x": "b"}, {"x": "a"}]).aggregate((), x=cm.min("x")).collect()
    [{'x': 'a'}]
    """
    return Aggregate("min", column)


def max(column: str) -> Aggregate:
    """The greatest value, in the order of `sort`.

    >>> mill.from_items([{"x": 1}, {"x": 2.5}]).aggregate((), x=cm.max("x")).collect()
    [{'x': 2.5}]
    """
    return Aggregate("max", column)


def mean(column: str) -> Aggregate:
    """The mean, as a float.

    >>> mill.from_items([{"x": 1}, {"x": 2}, {"x": None}]).aggregate((), x=cm.mean("x")).collect()
    [{'x': 1.5}]
    """
    return Aggregate("mean", column)


def count_distinct(column: str) -> Aggregate:
    """The exact number of different values.

    >>> mill.from_items([{"x": 1}, {"x": 1.0}, {"x": 2}]).aggregate((), x=cm.count_distinct("x")).collect()
    [{'x': 2}]
    """
    return Aggregate("count_distinct", column)
