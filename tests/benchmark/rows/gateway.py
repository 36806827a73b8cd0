"""Moving bytes through the S3 gateway."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bench import Bench
from cluster import Cluster
from figures import Figure, Speed
from install import DRIVERS
from processes import Command, Failure, checksum, run
from timing import Side, in_turn, warm

HALF_A_CHUNK_BYTES = 32 << 20


def remote(bench: Bench, cluster: Cluster, name: str, serve: Command) -> str:
    """Starts a server that prints its URL, and returns the settings that `chunkmill` prints for that URL."""
    server = bench.stack.enter_context(subprocess.Popen(list(map(str, serve)), stdout=subprocess.PIPE, text=True))
    bench.stack.callback(server.terminate)
    assert server.stdout
    if not (announcement := server.stdout.readline()):
        raise Failure(f"the server for {name} did not start")
    settings = cluster.run("chunkmill", "s3", "settings", "rclone", "--endpoint", announcement.split()[-1])
    return settings.replace("[chunkmill]", f"[{name}]")


def wait_for_full_chunks(cluster: Cluster, path: str) -> None:
    deadline = time.monotonic() + 600
    while time.monotonic() < deadline:
        *chunks, _last = json.loads(cluster.run("dfs", "locate", "--json", path))
        if all(chunk["length"] > HALF_A_CHUNK_BYTES for chunk in chunks):
            return
        time.sleep(0.2)
    raise Failure(f"the parts of {path} are not in full chunks after ten minutes")


def rclone_for(bench: Bench, cluster: Cluster) -> Command:
    """An rclone with the remotes `HTTPS`, `HTTP` and `discard`, and no other settings."""
    chain, key, config = (bench.scratch / name for name in ["chain.pem", "key.pem", "rclone.conf"])
    subject = ["-subj", "/CN=gateway", "-addext", "subjectAltName=IP:127.0.0.1"]
    run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", chain])
    gateway: Command = [bench.programs / "chunkmill", "--cluster", cluster.folder, "s3", "--listen", "127.0.0.1:0"]
    servers: dict[str, Command] = {
        "HTTP": gateway,
        "HTTPS": [*gateway, "--tls-cert", chain, "--tls-key", key],
        "discard": [sys.executable, DRIVERS / "discarding_s3.py"],
    }
    config.write_text("".join(remote(bench, cluster, name, serve) for name, serve in servers.items()))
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

    def upload_and_compact() -> None:
        upload("HTTP").work()
        wait_for_full_chunks(cluster, "/bucket/large")

    # What rclone takes by itself, which no server can better.
    discarded = replace(
        upload("discard"),
        name="rclone over HTTP to a server that discards the bytes",
        checksum=lambda: str(json.loads(run([*rclone, "lsjson", "--stat", "discard:bucket/large"]))["Size"]),
        after=lambda: run([*rclone, "deletefile", "discard:bucket/large"]),
    )
    compacted = replace(upload("HTTP"), name="rclone over HTTP, until it is in full chunks", work=upload_and_compact)
    # Over HTTP both ends take the SHA-256 of each part. Unless told not to, rclone first takes the whole file's MD5.
    sides = [upload("HTTP"), upload("HTTPS"), upload("HTTPS", "--s3-chunk-size", "64M", "--s3-disable-checksum")]
    sides += [compacted, discarded, cluster.put("`dfs put`", source)]
    *ours, native = in_turn(sides, bench.rounds, [*expected * 4, str(source.stat().st_size), *expected])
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
