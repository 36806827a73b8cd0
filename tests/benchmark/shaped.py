"""A cluster on a simulated gigabit Ethernet. Its client and each daemon have a network namespace of their own."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench import Bench
from cluster import Cluster
from processes import Command, Failure, checksum, run, served, shell

LINK_BITS_PER_SECOND = 10**9
DELAY_MICROSECONDS = 500
SAMPLE_SECONDS = 0.01

# Moments, each with the bytes that a host had received by then.
Samples = list[tuple[float, int]]


class Host:
    """A network namespace, which lasts as long as the process that holds it."""

    def __init__(self, stack: ExitStack, command: Command, log: Path) -> None:
        self.ask = stack.enter_context(served(["unshare", "--net", *shell('echo $$ && exec "$@"', *command)], log))
        self.pid = int(self.ask(None))
        self.enter: Command = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def received_bytes(self) -> int:
        devices = Path(f"/proc/{self.pid}/net/dev").read_text()
        return int(devices.partition("eth0:")[2].split()[0])


class ShapedCluster(Cluster):
    def __init__(self, bench: Bench, nodes: int, *settings: str) -> None:
        """Starts it, and stops it when the row ends."""
        if os.geteuid():
            raise Failure("only root can make the network of this row")
        super().__init__(bench.programs, bench.folder(), [f"--set={setting}" for setting in settings], {})
        self.nodes = [f"node-{number + 1}" for number in range(nodes)]
        names, log = ["client", "master", *self.nodes], self.folder.with_suffix(".log")
        switch = Host(
            bench.stack, [self.programs / "switch", len(names), LINK_BITS_PER_SECOND, DELAY_MICROSECONDS], log
        )
        switch.ask(None)  # it says when its devices are there
        self.hosts = {name: Host(bench.stack, ["cat"], log) for name in names}
        self.addresses = {name: f"10.0.0.{number}" for number, name in enumerate(names, 1)}
        for number, (name, host) in enumerate(self.hosts.items(), 1):
            run([*switch.enter, "ip", "link", "set", f"port{number}", "netns", host.pid, "name", "eth0"])
            script = 'ip address add "$1/24" dev eth0 && ip link set eth0 up mtu 1500 && ip link set lo up'
            run([*host.enter, *shell(script, self.addresses[name])])
        bench.stack.callback(self.down)
        self.up()

    def run(self, program: str, *arguments: str | int | Path, keep: bool = True) -> str:
        return run([*self.hosts["client"].enter, self.programs / program, *arguments], env=self.env, keep=keep)

    def checksum(self, path: str, ordered: bool = True) -> str:
        client = [*self.hosts["client"].enter, self.programs / "dfs", "--cluster", self.folder]
        return checksum([*client, "cat", path], ordered)

    def up(self) -> None:
        def start(name: str, *arguments: str | int | Path) -> None:
            run([*self.hosts[name].enter, self.programs / "chunkmill", *arguments, "--listen", self.addresses[name]])

        start("master", "init", "--dir", self.folder, "--no-node", *self.options)
        for name in self.nodes:
            token = self.run("chunkmill", "invite", "--role", "node").strip()
            start(name, "join", token, "--name", name, "--dir", self.folder / name)

    def down(self) -> None:
        for name in [*self.nodes, "master"]:
            if (self.folder / name / "pid").exists():
                os.kill(self.pid(name), signal.SIGKILL)

    @contextmanager
    def watching_nodes(self) -> Iterator[list[Samples]]:
        """Samples what each node receives."""
        samples: list[Samples] = [[] for _ in self.nodes]
        ended = threading.Event()

        def sample() -> None:
            while not ended.wait(SAMPLE_SECONDS):
                for name, series in zip(self.nodes, samples, strict=True):
                    series.append((time.perf_counter(), self.hosts[name].received_bytes()))

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            yield samples
        finally:
            ended.set()
            sampler.join()
