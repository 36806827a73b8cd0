"""What rows return, and how it is kept between runs."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from timing import Times


@dataclass
class Speed:
    """How many times faster Chunkmill is than a peer."""

    work: str
    ours: Times
    peer: Times

    @property
    def ratio(self) -> float:
        return self.peer.median / self.ours.median


@dataclass
class Cost:
    """How many times as long Chunkmill takes under some condition."""

    work: str
    case: Times
    normal: Times

    @property
    def ratio(self) -> float:
        return self.case.median / self.normal.median


@dataclass
class Amount:
    """One measured quantity. Those with the same subject share a table."""

    subject: str
    what: str
    value: float
    unit: str


Figure = Speed | Cost | Amount


def beside_fastest(work: str, ours: list[Times], theirs: list[Times]) -> Iterator[Figure]:
    fastest = min(theirs, key=lambda times: times.median)
    yield from (Speed(work, times, fastest) for times in ours)
    yield from (Amount("the slower peers", f"{work}, {it.name}", it.median, "s") for it in theirs if it is not fastest)


@dataclass
class Result:
    """The figures of one row, and the conditions under which they were taken."""

    conditions: str
    figures: list[Figure] = field(default_factory=list)


def save(results: dict[str, Result], path: Path) -> None:
    def plain(result: Result) -> object:
        return [result.conditions, [[type(figure).__name__, asdict(figure)] for figure in result.figures]]

    path.write_text(json.dumps({row: plain(result) for row, result in results.items()}, indent=1))


def load(path: Path) -> dict[str, Result]:
    results = {}
    for row, (conditions, figures) in (json.loads(path.read_text()) if path.exists() else {}).items():
        results[row] = Result(conditions)
        for kind, fields in figures:
            typed = {name: Times(**value) if isinstance(value, dict) else value for name, value in fields.items()}
            results[row].figures.append({"Speed": Speed, "Cost": Cost, "Amount": Amount}[kind](**typed))
    return results
