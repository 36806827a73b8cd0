"""Jobs on data that lies in S3."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace

from bench import Bench
from figures import Figure, Speed
from install import DRIVERS
from processes import Command, Failure, run, served
from timing import Side, in_turn, warm

KEY_ID, SECRET = "benchmark", "not-a-secret"


def s3_input(bench: Bench) -> Iterator[Figure]:
    """Word count from S3 in place, beside `rclone copy` and then the job."""
    text, stored, copy = bench.data.generated("text", bench.size), bench.folder(), bench.scratch / "copy"
    installed = bench.peers.conda("seaweedfs")
    server: Command = [sys.executable, DRIVERS / "s3_server.py", installed, stored, KEY_ID, SECRET]
    url = bench.stack.enter_context(served(server, bench.scratch / "seaweedfs.log"))(None).strip()
    alone: Command = ["env", "--ignore-environment", f"HOME={bench.scratch}", "AWS_EC2_METADATA_DISABLED=true"]
    alone = [*alone, f"AWS_ENDPOINT_URL={url}", f"AWS_ACCESS_KEY_ID={KEY_ID}", f"AWS_SECRET_ACCESS_KEY={SECRET}"]
    remote = ["--s3-provider=SeaweedFS", f"--s3-endpoint={url}", f"--s3-access-key-id={KEY_ID}"]
    rclone: Command = [*alone, bench.peers.conda("rclone") / "bin/rclone", *remote, f"--s3-secret-access-key={SECRET}"]
    # SeaweedFS would gzip text, and spend more of the shared cores on unpacking it than either side on its work.
    # It goes by the type only if the object comes in one request.
    as_image = ["--header-upload", "Content-Type: image/png", "--s3-upload-cutoff=5G", "--multi-thread-streams=0"]
    run([*rclone, *as_image, "copy", text, ":s3:data/text"])
    if sum(file.stat().st_size for file in stored.rglob("*.dat")) < text.stat().st_size:
        raise Failure("SeaweedFS has compressed the text")
    cluster, count = bench.cluster(), [*alone, bench.programs / "mapreduce", "run", "wordcount"]
    on_cluster: Command = ["--cluster", cluster.folder, "--output", "/output"]

    def copy_and_count() -> None:
        run([*rclone, "copy", ":s3:data/text", copy])
        run([*count, "--local", "--input", copy, "--output", bench.output])

    def before() -> None:
        shutil.rmtree(copy, ignore_errors=True)
        warm(stored)

    local: Command = [*count, "--local", "--input", "s3://data/text", "--output", bench.output]
    in_place = replace(bench.command("--local", local, stored, ordered=False), before=before)
    sides = [
        replace(in_place, name="`rclone copy`, then `--local`", work=copy_and_count),
        in_place,
        Side(
            "cluster",
            before=before,
            work=lambda: run([*count, *on_cluster, "--input", "s3://data/text"]),
            checksum=lambda: cluster.checksum("/output/part-*", ordered=False),
            after=lambda: cluster.remove("/output"),
        ),
    ]
    theirs, *ours = in_turn(sides, bench.rounds)
    return (Speed("word count from S3 in place", times, theirs) for times in ours)
