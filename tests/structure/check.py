#!/usr/bin/env python3
"""Checks the rules of the code's structure that CONTRIBUTING.md gives, and prints each breach."""

import graphlib
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path

from modules import RustPath, read_crate, sibling_imports

REPOSITORY = Path(__file__).resolve().parents[2]

SERVER_LIBRARIES = {"openraft", "sled"}
# What each crate must not need in order to be built.
FORBIDDEN = {
    "chunkmill-job": {"tokio", "quinn", "arrow-array", "parquet", "object_store"},
    "chunkmill-parquet": {"tokio", "quinn"},
    "chunkmill-dfs": SERVER_LIBRARIES | {"chunkmill-task", "object_store"},
    "chunkmill-mapreduce-server": {"object_store"},
    "chunkmill-mapreduce": SERVER_LIBRARIES,
    "chunkmill-pipeline": SERVER_LIBRARIES | {"clap"},
    "chunkmill-dfs-master": {"chunkmill-dfs-node", "chunkmill-task"},
    "chunkmill-dfs-node": {"chunkmill-dfs-master", "chunkmill-task"},
    "chunkmill-mapreduce-worker": {"chunkmill-mapreduce-master"},
    "chunkmill-s3": SERVER_LIBRARIES | {"chunkmill-mapreduce-master", "clap"},
}


def output_of(*command: str) -> str:
    return subprocess.run(command, cwd=REPOSITORY, check=True, stdout=subprocess.PIPE, text=True).stdout


def tracked(pattern: str) -> list[Path]:
    return [REPOSITORY / name for name in output_of("git", "ls-files", pattern).splitlines()]


def forbidden_dependencies() -> Iterator[str]:
    for crate, forbidden in FORBIDDEN.items():
        tree = output_of("cargo", "tree", "--locked", "--package", crate, "--edges", "normal", "--prefix", "none")
        for found in sorted(forbidden & {line.split()[0] for line in tree.splitlines()}):
            yield f"{crate} depends on {found}"


def find_circle(graph: dict[RustPath, set[RustPath]]) -> list[RustPath]:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return list(error.args[1])
    return []


def import_circles() -> Iterator[str]:
    for folder in tomllib.loads((REPOSITORY / "Cargo.toml").read_text())["workspace"]["members"]:
        graph = sibling_imports(read_crate(REPOSITORY / folder / "src"))
        while circle := find_circle(graph):
            yield f"{folder}: modules import each other: {' <- '.join('::'.join(name) for name in circle)}"
            graph[circle[1]].remove(circle[0])


def hidden_items() -> Iterator[str]:
    for file in tracked("*.rs"):
        if "doc(hidden)" in file.read_text():
            yield f"{file.relative_to(REPOSITORY)} has a doc(hidden) item; put it in an internal crate"


def missing_paths() -> Iterator[str]:
    """The targets of links, and the source paths that pages quote from the top of the repository."""
    for page in tracked("*.md"):
        text = page.read_text()
        linked = [page.parent / target for target in re.findall(r"\]\(([\w./-]+)[#)]", text)]
        quoted = [REPOSITORY / path for path in re.findall(r"`((?:common|dfs|mapreduce|tools|tests)/[\w./-]*)`", text)]
        for path in linked + (quoted if page.parent.name != "tests" else []):
            if not path.exists():
                yield f"{page.relative_to(REPOSITORY)} names {path.relative_to(REPOSITORY)}, which does not exist"


def main() -> int:
    breaches = [*forbidden_dependencies(), *import_circles(), *hidden_items(), *missing_paths()]
    for breach in breaches:
        print(breach, file=sys.stderr)
    return 1 if breaches else 0


if __name__ == "__main__":
    sys.exit(main())
