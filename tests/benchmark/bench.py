"""What a row has to work with: the options, the data, clusters, and the sides that run on this machine's files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from cluster import Cluster
from data import Data
from install import DRIVERS, Peers
from processes import CORES, Command, checksum, run, shell
from timing import Side, warm

QUERY_ENGINES = ["DuckDB", "chDB", "Polars"]


@dataclass
class Bench:
    programs: Path
    peers: Peers
    data: Data
    size: int
    rounds: int
    scratch: Path
    stack: ExitStack  # closed when the row ends

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def cluster(self, *options: str | int, env: Mapping[str, str] | None = None) -> Cluster:
        cluster = Cluster(self.programs, self.folder(), options, env or {})
        self.stack.callback(cluster.down)
        cluster.up()
        return cluster

    def ethernet_cluster(self) -> Cluster:
        """One whose packets have the size that an ordinary Ethernet allows."""
        return self.cluster(env={"CHUNKMILL_MAX_PACKET": "1452"})

    @property
    def output(self) -> Path:
        return self.scratch / "output"

    def command(self, name: str, command: Command, source: Path, ordered: bool) -> Side:
        """A command that reads `source` and writes `part-*` files into `self.output`."""
        return Side(
            name,
            before=lambda: warm(source),
            work=lambda: run(command, cwd=self.scratch),
            checksum=lambda: checksum(shell('cat "$1"/part-*', self.output), ordered),
            after=lambda: shutil.rmtree(self.output),
        )

    def local_command(self, job: Command, source: Path) -> Command:
        return [self.programs / "mapreduce", "run", "--local", *job, "--input", source, "--output", self.output]

    def local(self, job: Command, source: Path, ordered: bool, name: str = "--local") -> Side:
        return self.command(name, self.local_command(job, source), source, ordered)

    def peer_command(self, peer: str, job: str, source: Path, pattern: str = "", output: str = "") -> Command:
        driver: Command
        if peer in QUERY_ENGINES:
            driver = [self.peers.python(peer.lower()), DRIVERS / f"{peer.lower()}_jobs.py"]
        elif peer == "Spark":
            driver = [self.peers.python("pyspark"), DRIVERS / "spark_jobs.py"]
        elif peer == "Hadoop":
            logging = f"-Dlog4j2.configurationFile={DRIVERS / 'log4j2.properties'}"
            class_path = self.peers.hadoop_class_path()
            driver = ["java", "-Xmx4g", "-XX:+UseParallelGC", logging, "-cp", class_path, "HadoopJobs"]
        else:
            driver = ["bash", DRIVERS / "coreutils_jobs.sh"]
        return [*driver, job, source, output or self.output, pattern, self.folder(), CORES]

    def peer(self, peer: str, job: str, source: Path, pattern: str = "") -> Side:
        return self.command(peer, self.peer_command(peer, job, source, pattern), source, ordered=job == "sort")
