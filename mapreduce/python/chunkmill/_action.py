"""Runs the jobs of one action, such as a write: submits them, follows them, and kills them if it is interrupted."""

import json
import os
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from chunkmill._environment import Launch
from chunkmill._errors import JobFailed, exception_in
from chunkmill._graph import Items
from chunkmill._imports import names_in
from chunkmill._joins import shipped_name
from chunkmill._native import ChunkmillError, NewParts
from chunkmill._options import with_keywords
from chunkmill._progress import Progress
from chunkmill._report import Report
from chunkmill._results import Folder, Result
from chunkmill._session import Session
from chunkmill._stage import Keep, Stage

T = TypeVar("T")

POLL_SECONDS = 0.25
MAX_BRANCHES_AT_ONCE = 8
# Libraries size their pools of threads by these.
THREAD_VARIABLES = (
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
)


@dataclass(frozen=True)
class Output:
    """Where the last job writes, and how."""

    folder: str
    overwrite: bool = False
    format: str | None = None
    codec: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


class _Cancelled(Exception):
    """Ends a branch because another has failed, or the user has interrupted the action."""


class Action:
    def __init__(self, session: Session, verb: str, options: dict[str, Any], output: Output | None = None) -> None:
        self.options = session.options | options
        self._session = session
        self._call_site = _call_site()
        self._name: str = self.options.pop("name", None) or f"{Path(self._call_site).name} {verb}"
        self._output = output
        self._is_output_checked = False
        self._started = time.monotonic()
        self._lock = threading.Lock()
        self._running: dict[str, dict[str, Any] | None] = {}
        self._ended: list[dict[str, Any]] = []
        self._is_cancelled = False
        self._kept_folders: set[str] = set()

    def perform(self, work: Callable[[], T]) -> T:
        """Does the work in another thread, so that this one can show progress and take Ctrl-C."""
        self._session.check_open()
        progress, future = Progress(self._name), _start(work)
        try:
            while not wait([future], POLL_SECONDS).done:
                running = [report for report in list(self._running.values()) if report]
                progress.show(time.monotonic() - self._started, len(self._ended), running)
        except BaseException:
            self._cancel()
            wait([future])
            raise
        finally:
            progress.clear()
        if error := future.exception():
            # The planner's frames say nothing to the user, and would keep intermediate results alive.
            del future
            raise error.with_traceback(None) if isinstance(error, ChunkmillError) else error
        for warning in dict.fromkeys(warning for job in self._ended for warning in job["warnings"]):
            warnings.warn(with_keywords(warning), stacklevel=_depth_of_caller())
        return future.result()

    def report(self) -> Report:
        return Report(self._ended, time.monotonic() - self._started)

    def together(self, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        turns = threading.Semaphore(MAX_BRANCHES_AT_ONCE)

        def in_turn(call: Callable[[], Any]) -> Any:
            with turns:
                return call()

        futures = [_start(partial(in_turn, call)) for call in calls]
        if wait(futures, return_when=FIRST_EXCEPTION).not_done:
            self._cancel()
            wait(futures)
        errors = [error for future in futures if (error := future.exception())]
        if errors:
            raise min(errors, key=lambda error: isinstance(error, _Cancelled))
        return [future.result() for future in futures]

    def store(self, items: Items) -> Result:
        with self._session.storing:
            if not items.stored:
                items.stored.append(self._stored(items.elements, items.keeps_parts))
        return items.stored[0]

    def concatenate(self, results: Sequence[Result]) -> Result:
        return self._result(tuple(folder for result in results for folder in result.folders))

    def keep(self, stage: Stage, name: str, sink: Keep, only_splits: range | None = None) -> tuple[Result, int]:
        if kept := self._kept_folder():
            folder = Folder(f"{kept}/{name}")
            self._kept_folders.add(folder.path)
        else:
            folder = self._session.new_folder()
        splits = {"only_splits": {"start": only_splits.start, "end": only_splits.stop}} if only_splits else {}
        report = self._run(stage, sink.value, Output(folder.path, overwrite=bool(kept), options=splits))
        folder.modules = stage.modules(stage.encode(None, False)[1])
        result = self._result((folder,), stage.keeps_parts)
        folder.in_batches = sink is Keep.BATCHES and result.known_schema is not None
        # A later job needs a file to read, and a job without maps has written none.
        return result if result.files else self._stored(NewParts.of_items([], 1)), report["maps"]

    def count(self, stage: Stage) -> int:
        folder = self._session.new_folder()
        return int(self._run(stage, "count", Output(folder.path))["counters"]["task"].get("counted_records", 0))

    def write(self, stage: Stage, sink: object) -> Report:
        assert self._output is not None
        self._is_output_checked = True
        self._run(stage, sink, self._output)
        if self._kept_folders and (kept := self._kept_folder()):
            for path in set(self._session.client.list(kept)) - self._kept_folders:
                self._session.client.remove(path)
        return self.report()

    def _kept_folder(self) -> str | None:
        """An incremental write keeps its intermediate results in a hidden folder beside its output."""
        if not (self._output and self.options.get("incremental")) or "://" in self._output.folder:
            return None
        parent, _, name = self._output.folder.rstrip("/").rpartition("/")
        return f"{parent}/.{name}.steps"

    def _stored(self, elements: NewParts, keeps_parts: bool = False) -> Result:
        folder = self._session.new_folder()
        elements.visit_pickles(lambda packed: folder.modules.update(names_in(packed)))
        self._session.client.write_parts(folder.path, elements)
        return self._result((folder,), keeps_parts)

    def _result(self, folders: tuple[Folder, ...], keeps_parts: bool = False) -> Result:
        return Result(folders, self._session.client.parts([folder.path for folder in folders]), keeps_parts)

    def _job_options(self, stage: Stage, output: Output) -> dict[str, Any]:
        own = stage.options()
        options = {**self.options, **own, **output.options, "name": self._name}
        for resource in ("cores", "memory_limit_bytes", "gpus"):
            options[resource] = max(own.get(resource, 0), self.options.get(resource, 0)) or None
        if output is not self._output:
            options["replicas"] = None
        # The splits of an incremental run must not change as its input grows.
        if options.get("incremental"):
            options["spread"] = None
        options |= {"output": output.folder, "overwrite": output.overwrite}
        options["workflow"] = self._session.workflow.add(stage, output.folder, self._call_site)
        options["setup"]["output"] = {"compress": output.codec, "folders_by_key": False}
        options["table"]["output_format"] = output.format
        options["env"] = dict.fromkeys(THREAD_VARIABLES, str(options["cores"] or 1))
        return options

    def _run(self, stage: Stage, sink: object, output: Output) -> dict[str, Any]:
        (encoded, functions), options = (
            stage.encode(sink, bool(self.options.get("skip_bad_records"))),
            self._job_options(stage, output),
        )
        sides = [
            (path, shipped_name(side, file))
            for side, it in enumerate(stage.shipped)
            for file, path in enumerate(it.paths)
        ]
        with self._session.launch(
            functions, sides, stage.modules(functions), bool(options.get("incremental"))
        ) as launch:
            options["env"] |= launch.env
            try:
                job = self._submit(options, encoded, launch)
            except ChunkmillError as error:
                raise ChunkmillError(with_keywords(str(error))) from None
            report = self._follow(job)
            # The user can do nothing about how an intermediate file is split.
            report["warnings"] = [it for it in report["warnings"] if not any(own.path in it for own in stage.folders)]
            if report["state"] == "succeeded":
                return report
            if self._is_cancelled and report["state"] == "killed":
                raise _Cancelled
            if report["failed_task"]:
                self._session.keep_for_replay(stage.folders)
            raise self._failure(report)

    def _submit(self, options: dict[str, Any], stage: str, launch: Launch) -> str:
        client = self._session.client
        with self._lock:
            if self._is_cancelled:
                raise _Cancelled
            if self._output and not self._is_output_checked:
                # An output that cannot be written is refused before any work.
                last = {"output": self._output.folder, "overwrite": self._output.overwrite, "incremental": False}
                client.check(json.dumps(options | last), stage, launch.program)
                self._is_output_checked = True
            job = client.submit(json.dumps(options), stage, launch.program, launch.files, launch.packages)
            self._running[job] = None
        return job

    def _follow(self, job: str) -> dict[str, Any]:
        try:
            while (report := dict(json.loads(self._session.client.report(job, POLL_SECONDS))))["state"] == "running":
                self._running[job] = report
        finally:
            del self._running[job]
        self._ended.append(report)
        return report

    def _cancel(self) -> None:
        with self._lock:
            self._is_cancelled = True
            jobs = list(self._running)
        for job in jobs:
            self._session.client.kill(job)

    def _failure(self, report: dict[str, Any]) -> JobFailed:
        job, task = report["job"], report["failed_task"]
        message = f"{job} was {report['error']}" if report["state"] == "killed" else f"{job} failed: {report['error']}"
        # A traceback is the user's own text.
        failure = JobFailed(message if "Traceback" in message else with_keywords(message), self.report())
        if task:
            attempts = [
                it for it in json.loads(self._session.client.logs(job, task)) if it["outcome"].startswith("failed")
            ]
            failure.__cause__ = exception_in(attempts[-1]["text"]) if attempts else None
        return failure


def _start(work: Callable[[], T]) -> Future[T]:
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _depth_of_caller() -> int:
    """How many frames above the function that asks lies the first that is not of this package."""
    depth, own = 1, os.path.dirname(__file__)
    frame = sys._getframe(depth)
    while frame.f_back and os.path.dirname(frame.f_code.co_filename) == own:
        depth, frame = depth + 1, frame.f_back
    return depth


def _call_site() -> str:
    frame = sys._getframe(_depth_of_caller() - 1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
