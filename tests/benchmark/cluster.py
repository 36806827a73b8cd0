"""A local cluster of the programs under test, driven as a user drives it."""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from processes import Command, Failure, checksum, run
from timing import Side, warm

SHARED_CHUNK_BYTES = 8 << 20


class Cluster:
    def __init__(self, programs: Path, folder: Path, options: Command, env: Mapping[str, str]) -> None:
        self.programs, self.folder, self.options = programs, folder, options
        self.env = {"CHUNKMILL_CLUSTER": str(folder), **env}
        self.inputs: set[Path] = set()
        self.report: dict[str, Any] = {}  # of the latest job

    def run(self, program: str, *arguments: str | int | Path, keep: bool = True) -> str:
        return run([self.programs / program, *arguments], env=self.env, keep=keep)

    def up(self) -> None:
        self.run("chunkmill", "local", "up", "--dir", self.folder, *self.options)

    def down(self) -> None:
        self.run("chunkmill", "local", "down", "--dir", self.folder)

    def pid(self, name: str) -> int:
        return int((self.folder / name / "pid").read_text().split()[0])

    def pids(self, role: str = "*") -> list[int]:
        return [self.pid(file.parent.name) for file in self.folder.glob(f"{role}-*/pid")]

    def kill(self, name: str) -> None:
        os.kill(self.pid(name), signal.SIGKILL)

    def input(self, source: Path) -> str:
        """Stores a file or folder once, and returns its path."""
        if source not in self.inputs:
            self.run("dfs", "put", "-r", source, f"/{source.name}")
            self.inputs.add(source)
        return f"/{source.name}"

    def warm(self) -> None:
        warm(*self.folder.glob("node-*/chunks"))

    def checksum(self, path: str, ordered: bool = True) -> str:
        variables = [f"{name}={value}" for name, value in self.env.items()]
        return checksum(["env", *variables, self.programs / "dfs", "cat", path], ordered)

    def remove(self, path: str, chunks_over: int = SHARED_CHUNK_BYTES) -> None:
        """Waits for the nodes to delete the replicas, which would otherwise slow the next side down."""
        left = len(self.replicas()) - self.replicas_of(path, chunks_over)
        self.run("dfs", "rm", "-r", "--skip-trash", path)
        deadline = time.monotonic() + 60
        while len(self.replicas()) > left:
            if time.monotonic() > deadline:
                raise Failure(f"the nodes still hold {path} a minute after its removal")
            time.sleep(0.05)

    def replicas(self) -> list[str]:
        folders = self.folder.glob("node-*/chunks")
        return [name for folder in folders for _, _, names in os.walk(folder) for name in names]

    def replicas_of(self, path: str, chunks_over: int) -> int:
        """Counts only chunks that are too large to be shared with another file."""
        entries = json.loads(self.run("dfs", "ls", "-R", "--json", path))
        files = [entry["path"] for entry in entries if entry["type"] == "file" and entry["size"] > chunks_over]
        chunks = [chunk for file in files for chunk in json.loads(self.run("dfs", "locate", "--json", file))]
        return sum(len(chunk["nodes"]) for chunk in chunks if chunk["length"] > chunks_over)

    def submit(self, job: Command, source: str, output: str) -> None:
        self.report = json.loads(self.run("mapreduce", "run", *job, "--input", source, "--output", output, "--json"))

    def job(self, name: str, job: Command, source: Path, ordered: bool) -> Side:
        path = self.input(source)
        self.warm()
        return Side(
            name,
            work=lambda: self.submit(job, path, "/output"),
            checksum=lambda: self.checksum("/output/part-*", ordered),
            after=lambda: self.remove("/output"),
        )

    def put(self, name: str, source: Path) -> Side:
        return Side(
            name,
            before=lambda: warm(source),
            work=lambda: self.run("dfs", "put", source, "/large"),
            checksum=lambda: self.checksum("/large"),
            after=lambda: self.remove("/large"),
        )

    def cat(self, name: str, source: Path) -> Side:
        path = self.input(source)
        self.warm()
        return Side(name, work=lambda: self.run("dfs", "cat", path, keep=False), checksum=lambda: self.checksum(path))
