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


def remote(bench: Bench, cluster: Cluster, name: str, *options: str | Path) -> str:
    """Starts a gateway on loopback, and returns the settings that `chunkmill` prints for it."""
    serve = [bench.programs / "chunkmill", "--cluster", cluster.folder, "s3", "--listen", "127.0.0.1:0", *options]
    gateway = bench.stack.enter_context(subprocess.Popen(serve, stdout=subprocess.PIPE, text=True))
    bench.stack.callback(gateway.terminate)
    assert gateway.stdout
    if not (announcement := gateway.stdout.readline()):
        raise Failure("the gateway did not start")
    settings = cluster.run("chunkmill", "s3", "settings", "rclone", "--endpoint", announcement.split()[-1])
    return settings.replace("[chunkmill]", f"[{name}]")


def rclone_for(bench: Bench, cluster: Cluster) -> Command:
    """An rclone with the remotes `HTTPS` and `HTTP`, and no other settings."""
    chain, key, config = (bench.scratch / name for name in ["chain.pem", "key.pem", "rclone.conf"])
    subject = ["-subj", "/CN=gateway", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", chain])
    secure = remote(bench, cluster, "HTTPS", "--tls-cert", chain, "--tls-key", key)
    config.write_text(secure + remote(bench, cluster, "HTTP"))
    alone = ["env", "--ignore-environment", f"HOME={bench.scratch}", "AWS_EC2_METADATA_DISABLED=true"]
    return [*alone, bench.peers.conda("rclone") / "bin/rclone", "--config", config, "--ca-cert", chain]


def s3(bench: Bench) -> Iterator[Figure]:
    """rclone through the S3 gateway, beside `dfs put` and `dfs get`."""
    source, cluster = bench.data.generated("records", bench.size), bench.cluster()
    rclone, expected = rclone_for(bench, cluster), [checksum(["cat", source])]
    cluster.run("dfs", "mkdir", "/bucket")

    def upload(scheme: str, *options: str) -> Side:
        return Side(
            f"rclone over {scheme}" + (f" with `{' '.join(options)}`" if options else ""),
            before=lambda: warm(source),
            work=lambda: run([*rclone, "copyto", *options, source, f"{scheme}:bucket/large"]),
            checksum=lambda: cluster.checksum("/bucket/large"),
            after=lambda: cluster.remove("/bucket/large", chunks_over=0),
        )

    # Over HTTP both ends take the SHA-256 of each part. Unless told not to, rclone first takes the whole file's MD5.
    sides = [upload("HTTP"), upload("HTTPS"), upload("HTTPS", "--s3-chunk-size", "64M", "--s3-disable-checksum")]
    *ours, native = in_turn([*sides, cluster.put("`dfs put`", source)], bench.rounds, expected * 4)
    yield from (Speed("S3 upload", times, native) for times in ours)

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
        download("rclone over HTTP", [*rclone, "copyto", "HTTP:bucket/stored"]),
        download("rclone over HTTPS", [*rclone, "copyto", "HTTPS:bucket/stored"]),
        download("`dfs get`", [bench.programs / "dfs", "get", "/bucket/stored"]),
    ]
    *ours, native = in_turn(sides, bench.rounds, expected * 3)
    yield from (Speed("S3 download", times, native) for times in ours)
