"""One cluster with two gateways on loopback, for all the tests. Clients get the settings that `chunkmill` prints."""

from __future__ import annotations

import atexit
import os
import subprocess
import tempfile
import unittest
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

HOME = Path.home()
CERTIFICATE = HOME / "certificate.pem"
MANUAL = (Path(__file__).resolve().parents[2] / "docs/s3.md").read_text()


def run(*command: str | Path, env: dict[str, str] | None = None, stdin: bytes = b"") -> bytes:
    ended = subprocess.run(command, env={**os.environ, **(env or {})}, input=stdin, capture_output=True, timeout=300)
    if ended.returncode:
        raise AssertionError(f"{command} exited with status {ended.returncode}:\n{ended.stderr.decode()[-3000:]}")
    return ended.stdout


@dataclass
class Gateway:
    url: str

    def settings(self, client: str) -> str:
        return run("chunkmill", "s3", "settings", client, "--endpoint", self.url).decode()

    def python(self, client: str, name: str) -> Any:  # noqa: ANN401
        """What the printed Python code leaves under `name`."""
        names: dict[str, Any] = {}
        exec(self.settings(client), names)
        return names[name]


def serve(*options: str | Path) -> Gateway:
    process = subprocess.Popen(["chunkmill", "s3", "--listen", "127.0.0.1:0", *options], stdout=subprocess.PIPE)
    atexit.register(process.communicate)
    atexit.register(process.terminate)
    assert process.stdout
    return Gateway(process.stdout.readline().decode().split()[-1])


@cache
def start() -> tuple[Gateway, Gateway]:
    """The gateway for HTTP and the one for HTTPS. The cluster is the default one of a throw-away home folder."""
    os.environ["CHUNKMILL_CLUSTER"] = tempfile.mkdtemp()
    atexit.register(run, "chunkmill", "local", "down", env={"CHUNKMILL_CLUSTER": os.environ["CHUNKMILL_CLUSTER"]})
    run("chunkmill", "local", "up", "--set", "chunk-size=4MiB", "--set", "replicas=2")
    key = HOME / "key.pem"
    subject = ["-subj", "/CN=gateway", "-addext", "subjectAltName=IP:127.0.0.1"]
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, "-keyout", key, "-out", CERTIFICATE)
    os.environ["AWS_CA_BUNDLE"] = str(CERTIFICATE)
    return serve(), serve("--tls-cert", CERTIFICATE, "--tls-key", key)


class Case(unittest.TestCase):
    """Each test has a bucket and a local folder of its own."""

    def setUp(self) -> None:
        self.http, self.https = start()
        self.bucket = self._testMethodName.replace("_", "-")[5:50].strip("-")
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        run("dfs", "mkdir", f"/{self.bucket}")

    def tree(self, files: dict[str, bytes]) -> Path:
        root = Path(tempfile.mkdtemp(dir=self.folder))
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        return root

    def assert_holds(self, root: Path, files: dict[str, bytes]) -> None:
        found = {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}
        self.assertEqual(sorted(found), sorted(files))
        self.assertEqual([name for name, path in found.items() if path.read_bytes() != files[name]], [])

    def assert_bucket_is_empty(self) -> None:
        self.assertEqual(run("dfs", "ls", "-R", f"/{self.bucket}"), b"")
