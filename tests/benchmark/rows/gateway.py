"""Moving bytes through the S3 gateway."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from pathlib import Path

from bench import Bench
from cluster import Cluster
from figures import Figure, Speed
from processes import Command, Failure, checksum, run
from timing import Side, in_turn, warm


def rclone_for(bench: Bench, cluster: Cluster) -> Command:
    """Starts a gateway on loopback. rclone gets the settings that `chunkmill` prints, and no others."""
    serve = [str(bench.programs / "chunkmill"), "--cluster", str(cluster.folder), "s3", "--listen", "127.0.0.1:0"]
    gateway = bench.stack.enter_context(subprocess.Popen(serve, stdout=subprocess.PIPE, text=True))
    bench.stack.callback(gateway.terminate)
    assert gateway.stdout
    if not (announcement := gateway.stdout.readline()):
        raise Failure("the gateway did not start")
    config = bench.scratch / "rclone.conf"
    config.write_text(cluster.run("chunkmill", "s3", "settings", "rclone", "--endpoint", announcement.split()[-1]))
    alone = ["env", "--ignore-environment", f"HOME={bench.scratch}", "AWS_EC2_METADATA_DISABLED=true"]
    return [*alone, bench.peers.conda("rclone") / "bin/rclone", "--config", config]


def s3(bench: Bench) -> Iterator[Figure]:
    """rclone through the S3 gateway, beside `dfs put` and `dfs get`."""
    source, cluster = bench.data.generated("records", bench.size), bench.cluster()
    rclone, expected = rclone_for(bench, cluster), [checksum(["cat", source])] * 2
    cluster.run("dfs", "mkdir", "/bucket")

    def upload(name: str, *options: str) -> Side:
        return Side(
            name,
            before=lambda: warm(source),
            work=lambda: run([*rclone, "copyto", *options, source, "chunkmill:bucket/large"]),
            checksum=lambda: cluster.checksum("/bucket/large"),
            after=lambda: cluster.remove("/bucket/large", chunks_over=0),
        )

    sides = [upload("rclone"), upload("rclone `--s3-chunk-size 64M`", "--s3-chunk-size", "64M")]
    *ours, native = in_turn([*sides, cluster.put("`dfs put`", source)], bench.rounds, expected[:1] * 3)
    yield from (Speed("S3 upload", times, native, 0.45) for times in ours)

    def download(name: str, command: Command, target: Path = bench.output) -> Side:
        return Side(
            name,
            work=lambda: run([*command, target], env=cluster.env),
            checksum=lambda: checksum(["cat", target]),
            after=target.unlink,
        )

    cluster.run("dfs", "put", source, "/bucket/stored")
    cluster.warm()
    sides = [
        download("rclone", [*rclone, "copyto", "chunkmill:bucket/stored"]),
        download("`dfs get`", [bench.programs / "dfs", "get", "/bucket/stored"]),
    ]
    through_gateway, native = in_turn(sides, bench.rounds, expected)
    yield Speed("S3 download", through_gateway, native, 0.45)
