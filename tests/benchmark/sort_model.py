"""A model of a sort on a cluster: how long each resource is busy. rows/model.py measures its costs."""

from __future__ import annotations

import math
from dataclasses import dataclass

# As in the worker's merge policy, and a task's merge with the default memory.
LARGE_SEGMENT_BYTES = 512 << 10
MERGED_READ_BYTES = 4 << 20
MAX_MERGED_OUTPUTS = 128
MIN_MERGE_REDUCERS = 33
FAN_IN = 255


@dataclass(frozen=True)
class Costs:
    """CPU seconds for one of each."""

    byte: float  # sorted and stored once, on three nodes
    replica_byte: float  # stored once more
    task: float
    fetch: float  # one reducer asking one node
    segment: float
    connection: float  # from one node to another, kept alive for a second


@dataclass(frozen=True)
class Hardware:
    """Of the whole cluster."""

    cores: int
    disks: int
    disk_bytes_per_second: float  # of one disk
    seek_seconds: float
    spill_bytes_per_second: float  # of all the nodes' own folders
    network_bytes_per_second: float  # of all links, in one direction


@dataclass(frozen=True)
class Sort:
    bytes: int
    maps: int
    reducers: int
    nodes: int
    replicas: int
    may_merge: bool = True

    @property
    def segments(self) -> int:
        return self.maps * self.reducers

    @property
    def outputs_per_file(self) -> int:
        segment_bytes = self.bytes / self.segments
        if not self.may_merge or segment_bytes >= LARGE_SEGMENT_BYTES or self.reducers < MIN_MERGE_REDUCERS:
            return 1
        return min(MAX_MERGED_OUTPUTS, math.ceil(MERGED_READ_BYTES / segment_bytes))

    @property
    def reads(self) -> int:
        """Of map output, by all reducers."""
        return self.reducers * self.nodes * math.ceil(self.maps / self.nodes / self.outputs_per_file)

    @property
    def spill_passes(self) -> float:
        """How often a reduce rewrites its input. The first pass takes only as many runs as it must."""
        if self.maps <= FAN_IN:
            return 0
        full_passes = math.ceil(math.log(self.maps, FAN_IN)) - 2
        return float(full_passes + (self.maps - FAN_IN ** (full_passes + 1)) / self.maps)

    def cpu_seconds(self, costs: Costs) -> float:
        # A sort handles each byte in a map, a transfer and a reduce. A merge or a pass counts as one of those three.
        rewrites = self.spill_passes + (self.outputs_per_file > 1)
        per_byte = costs.byte * (1 + rewrites / 3) + costs.replica_byte * (self.replicas - 1)
        tasks, fetches = self.maps + self.reducers, self.reducers * self.nodes
        return self.bytes * per_byte + tasks * costs.task + fetches * costs.fetch + self.segments * costs.segment

    def seconds_on(self, cores: int, costs: Costs) -> float:
        """If only the CPU limits it. Each node stays connected to every other, and the work gets what that leaves."""
        return self.cpu_seconds(costs) / (cores - self.nodes * (self.nodes - 1) * costs.connection)

    def busy_seconds(self, costs: Costs, hardware: Hardware) -> dict[str, float]:
        """If nothing were cached. The sort takes the largest of these if they overlap fully, and at most their sum."""
        # The input is read; map output and fetched segments are each written and read; a merge reads and writes.
        disk_bytes = self.bytes * (5 + 2 * (self.outputs_per_file > 1) + self.replicas)
        # A read takes one seek for the file's index, and one for the segments.
        disk_seconds = disk_bytes / hardware.disk_bytes_per_second + 2 * self.reads * hardware.seek_seconds
        sent_bytes = self.bytes * ((self.nodes - 1) / self.nodes + self.replicas - 1)
        return {
            "CPU": self.seconds_on(hardware.cores, costs),
            "data disks": disk_seconds / hardware.disks,
            "own folders": 2 * self.spill_passes * self.bytes / hardware.spill_bytes_per_second,
            "network": sent_bytes / hardware.network_bytes_per_second,
        }
