"""Runs SeaweedFS's S3 server on loopback, with the bucket `data`. Arguments: INSTALLED SCRATCH KEY_ID SECRET.

It prints its URL once it takes writes, and stops when standard input ends.
"""

from __future__ import annotations

import http.client
import json
import socket
import sys
from contextlib import ExitStack
from pathlib import Path

from stores import Store

HOST = "127.0.0.1"
SERVERS = ["master", "volume", "filer", "s3"]


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def takes_writes(filer_port: int) -> bool:
    """A new master has no volume for a while. The file lies outside every prefix that is used."""
    connection = http.client.HTTPConnection(HOST, filer_port, timeout=30)
    connection.request("PUT", "/buckets/data/probe", b"probe" * 1000)
    return connection.getresponse().status < 300


def main() -> None:
    installed, scratch, key_id, secret = sys.argv[1:]
    identity = {"name": "test", "credentials": [{"accessKey": key_id, "secretKey": secret}], "actions": ["Admin"]}
    config = Path(scratch) / "s3.json"
    config.write_text(json.dumps({"identities": [identity]}))
    names = [f"{server}.port{kind}" for server in SERVERS for kind in ["", ".grpc"]]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = [f"-ip={HOST}", f"-ip.bind={HOST}", "-master.peers=none", "-master.telemetry=false", "-volume.max=100"]
    flags += ["-volume.minFreeSpace=100MiB", "-master.volumeSizeLimitMB=1000", "-filer.localSocket=filer.sock"]
    flags += ["-s3", f"-s3.config={config}", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"]
    with ExitStack() as stack:
        store = Store(Path(installed), Path(scratch), stack)
        flags += [f"-dir={store.folder('data')}", *(f"-{name}={port}" for name, port in ports.items())]
        store.spawn("seaweedfs", store.installed / "bin/weed", "-logtostderr", "server", *flags)
        store.wait_for_port(HOST, ports["s3.port"])
        store.wait_until("a volume", lambda: takes_writes(ports["filer.port"]))
        print(f"http://{HOST}:{ports['s3.port']}", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    main()
