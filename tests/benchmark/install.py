"""Installs the pinned peers into one folder, each when a row first needs it. Nothing is installed system-wide."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from processes import run, say

DRIVERS = Path(__file__).resolve().parent / "peers"

VERSIONS = {
    "chdb": "4.6.0",
    "duckdb": "2.0.1",
    "pyspark": "4.3.0",
    "daft": "0.7.26",
    "dask[dataframe,distributed]": "2026.11.0",
    "ray[data]": "2.61.0",
    "polars": "2.2.0",
    "cloudpickle": "3.1.3",
    "packaging": "26.4",
    "fsspec": "2026.9.0",
    "numpy": "2.4.6",
    "seaweedfs": "4.18",
    "rclone": "1.73.3",
    "moosefs": "3.0.117-1",
}


class Peers:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def once(self, name: str, install: Callable[[], object]) -> None:
        mark = self.folder / f".{name}-{VERSIONS.get(name, 'installed')}"
        if not mark.exists():
            say(f"  installing {name}")
            install()
            mark.touch()

    def python(self, package: str) -> Path:
        """An interpreter that has the package."""
        python = self.folder / "venv/bin/python"
        self.once("venv", lambda: run([sys.executable, "-m", "venv", self.folder / "venv"]))
        self.once(package, lambda: run([python, "-m", "pip", "install", f"{package}=={VERSIONS[package]}"]))
        return python

    def hadoop_class_path(self) -> str:
        """The Hadoop client and its LocalJobRunner come with PySpark."""
        self.python("pyspark")
        jars = next(self.folder.glob("venv/lib/python3*/site-packages/pyspark/jars")) / "*"
        run(["javac", "-proc:none", "-cp", jars, "-d", self.folder / "classes", DRIVERS / "HadoopJobs.java"])
        return f"{self.folder / 'classes'}:{jars}"

    def conda(self, package: str) -> Path:
        prefix = self.folder / package
        create = ["micromamba", "create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]
        self.once(package, lambda: run([*create, prefix, f"{package}={VERSIONS[package]}"]))
        return prefix

    def moosefs(self) -> Path:
        names = ["moosefs-master", "moosefs-chunkserver", "moosefs-client", "libmfsio1"]
        return self.debian("moosefs", [f"{name}={VERSIONS['moosefs']}" for name in names])

    def gnu_parallel(self) -> Path:
        return self.debian("parallel", ["parallel"]) / "usr/bin/parallel"

    def dictionary(self) -> Path:
        """40 MB of real English, in gzip's format."""
        return self.debian("gcide", ["dict-gcide"]) / "usr/share/dictd/gcide.dict.dz"

    def debian(self, name: str, packages: list[str]) -> Path:
        def unpack() -> None:
            shutil.rmtree(self.folder / name, ignore_errors=True)
            with tempfile.TemporaryDirectory() as downloads:
                run(["apt-get", "download", *packages], cwd=Path(downloads))
                for package in Path(downloads).glob("*.deb"):
                    run(["dpkg", "--extract", package, self.folder / name])

        self.once(name, unpack)
        return self.folder / name
