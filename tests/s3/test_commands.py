"""The aws command and rclone."""

from __future__ import annotations

import json
import os
import random
import shlex
import ssl
import urllib.request
from pathlib import Path

from gateways import CERTIFICATE, Case, Gateway, run

# A walk of the tree would give these in another order than S3 does.
AWKWARD = {name: name.encode() for name in ["a-b", "a.txt", "a/x", "a0", "d/e f/+%=&.txt", "d/中文", "d/%41"]}


class Aws(Case):
    def aws(self, gateway: Gateway, *arguments: str | Path) -> str:
        variables = dict(word.split("=", 1) for word in shlex.split(gateway.settings("aws"), True) if "=" in word)
        # Releases before 2.13 pass over the variable, and would turn to Amazon.
        endpoint = ["--endpoint-url", variables["AWS_ENDPOINT_URL"]]
        return run("aws", *endpoint, "s3", *arguments, env=variables).decode()

    def copy_move_presign_and_remove(self, gateway: Gateway) -> None:
        files = {"empty": b"", "deep/large": random.randbytes(200_000_000), **AWKWARD}
        top = f"s3://{self.bucket}"
        self.aws(gateway, "cp", "--recursive", self.tree(files), f"{top}/first")
        self.aws(gateway, "mv", "--recursive", f"{top}/first", f"{top}/second")
        self.assertEqual(self.aws(gateway, "ls", top).split(), ["PRE", "second/"])
        self.aws(gateway, "cp", "--recursive", f"{top}/second", self.folder / "back")
        self.assert_holds(self.folder / "back", files)
        for name in ["empty", "deep/large", "d/e f/+%=&.txt"]:
            url = self.aws(gateway, "presign", f"{top}/second/{name}").strip()
            self.assertTrue(url.startswith(gateway.url))
            with urllib.request.urlopen(url, context=ssl.create_default_context(cafile=CERTIFICATE)) as response:
                self.assertTrue(response.read() == files[name], name)
        self.aws(gateway, "rm", "--recursive", top)
        self.assert_bucket_is_empty()

    def test_aws_over_http(self) -> None:
        self.copy_move_presign_and_remove(self.http)

    def test_aws_over_https(self) -> None:
        self.copy_move_presign_and_remove(self.https)

    def test_aws_syncs_once_and_a_job_reads_the_upload(self) -> None:
        source, top = self.tree(AWKWARD), f"s3://{self.bucket}/in"
        # S3 gives times in whole seconds, so a file that was written in the second of its upload would look newer.
        for name in AWKWARD:
            os.utime(source / name, (1e9, 1e9))
        run("dfs", "put", "-", f"/{self.bucket}/in/old/stale")
        self.assertIn("delete:", self.aws(self.http, "sync", "--delete", source, top))
        self.assertEqual(self.aws(self.http, "sync", "--delete", source, top), "")
        run("mapreduce", "run", "sort", "--input", f"/{self.bucket}/in", "--output", f"/{self.bucket}/out")
        self.assertEqual(run("dfs", "cat", f"/{self.bucket}/out/part-*").splitlines(), sorted(AWKWARD.values()))


class Rclone(Case):
    def rclone(self, *arguments: str | Path) -> str:
        """The remote `bare` has only what any S3 store needs, and so lists with version 1."""
        printed = self.https.settings("rclone")
        bare = self.http.settings("rclone").replace("[chunkmill]", "[bare]").split("list_version")[0]
        (self.folder / "rclone.conf").write_text(printed + bare)
        options = ["--config", self.folder / "rclone.conf", "--ca-cert", CERTIFICATE]
        once = ["--retries", "1", "--low-level-retries", "1"]
        return run("env", "-u", "AWS_CA_BUNDLE", "rclone", *map(str, options), *once, *arguments).decode()

    def test_rclone_copies_checks_and_imports(self) -> None:
        files = {"empty": b"", "large": random.randbytes(23_000_000), **AWKWARD}
        source, first, second = self.tree(files), f"bare:{self.bucket}/first", f"chunkmill:{self.bucket}/second"
        self.rclone("copy", "--s3-upload-cutoff", "10M", source, first)
        self.rclone("check", source, first)
        self.rclone("copy", first, second)
        self.rclone("check", "--download", source, second)
        self.rclone("copy", "--multi-thread-cutoff", "10M", second, self.folder / "back")
        self.assert_holds(self.folder / "back", files)

        self.rclone("touch", "--timestamp", "2020-02-03T04:05:06", f"{second}/a0")
        self.assertTrue(json.loads(self.rclone("lsjson", f"{second}/a0"))[0]["ModTime"].startswith("2020-02-03T04:05"))
        self.rclone("move", second, f"{second}-moved")
        self.assertEqual(self.rclone("lsf", f"bare:{self.bucket}").split(), ["first/", "second-moved/"])
        self.rclone("delete", f"chunkmill:{self.bucket}")
        self.assert_bucket_is_empty()

    def test_rclone_takes_no_native_tag_for_an_md5(self) -> None:
        source = self.tree(AWKWARD)
        run("dfs", "put", "-r", source, f"/{self.bucket}/native")
        self.rclone("check", source, f"chunkmill:{self.bucket}/native")
        self.rclone("copy", f"chunkmill:{self.bucket}/native", self.folder / "back")
        self.assert_holds(self.folder / "back", AWKWARD)
