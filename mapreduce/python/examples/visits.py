"""Cuts a log of page views into visits. Arguments: LOGS OUTPUT.

A line is a time, a user and a page, such as "2026-01-02T10:00:00 u17 /cart".
"""

import sys
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import chunkmill as cm

PAUSE = timedelta(minutes=30)
Row = dict[str, Any]


def parse(line: str) -> Row:
    time, user, page = line.split()
    return {"time": datetime.fromisoformat(time), "user": user, "page": page}


def visits(user: str, views: Iterator[Row]) -> Iterator[Row]:
    visit: Row = {}
    for view in views:
        if visit and view["time"] - visit["end"] > PAUSE:
            yield visit
            visit = {}
        visit = visit or {"user": user, "day": view["time"].date(), "start": view["time"], "pages": 0}
        visit |= {"end": view["time"], "pages": visit["pages"] + 1}
    yield visit


logs, output = sys.argv[1:]
views = cm.local().read_text(logs).map(parse)
print(views.group_by("user", visits, sort_by="time").write_parquet(output, partition_by="day"))
