"""One line that shows how far an action's jobs have come, in a terminal or a notebook."""

import shutil
import sys
from typing import Any

QUIET_SECONDS = 1.0
BAR_WIDTH = 24


class Progress:
    def __init__(self, name: str) -> None:
        self._name = name
        self._width = 0
        self._is_watched = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)

    def show(self, seconds: float, ended: int, running: list[dict[str, Any]]) -> None:
        if not self._is_watched or seconds < QUIET_SECONDS or not running:
            return
        done = sum(job["maps_done"] + job["reduces_done"] for job in running)
        tasks = sum(job["maps"] + job["reduces"] for job in running)
        bar = "#" * (BAR_WIDTH * done // max(tasks, 1))
        line = f"{self._name}: job {ended + 1} [{bar:<{BAR_WIDTH}}] {done}/{tasks} tasks, {seconds:.0f} s"
        if all(job["waiting_for"] for job in running):
            line = f"{self._name}: {seconds:.0f} s, waiting for {running[0]['waiting_for']}"
        # A line that wraps could not be written over.
        self._write(line[: shutil.get_terminal_size().columns - 1] if sys.stderr.isatty() else line)

    def clear(self) -> None:
        if self._width:
            self._write("")
            print(end="\r", file=sys.stderr, flush=True)

    def _write(self, line: str) -> None:
        print(f"\r{line:<{self._width}}", end="", file=sys.stderr, flush=True)
        self._width = len(line)
