"""The packages that this user has sent to a cluster, in a hold that later programs find through the cache."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress

from chunkmill import _cache
from chunkmill._native import Cluster, package_digest
from chunkmill._packages import Package

LIFETIME_SECONDS = 7 * 86_400
RENEW_EVERY_SECONDS = 3600
MAX_VERSIONS = 8
BLOCK_BYTES = 8 << 20


class Uploads:
    def __init__(self, cluster: Cluster, cluster_folder: str) -> None:
        self._cluster = cluster
        self._key = ("uploads", cluster_folder)
        self._hold: str | None = None
        self._renewed = 0.0

    def send(self, packages: Sequence[Package]) -> list[tuple[str, str]]:
        """Sends those that the cluster lacks. Returns the path and the digest of each."""
        stored = self._stored()
        sent = []
        for package in packages:
            digest = package.recall("digest")
            if self._path(package, digest) not in stored:
                digest = self._pack_and_send(package, stored)
            sent.append((self._path(package, digest), str(digest)))
        return sent

    def _path(self, package: Package, digest: object) -> str:
        return f"{self._hold}/{package.name}@{digest}"

    def _stored(self) -> list[str]:
        """The paths in the hold, oldest first. A hold that has expired, or is another cluster's, is replaced."""
        if self._hold is None:
            self._hold, self._renewed = _cache.load(self._key) or (None, 0.0)
        if self._hold:
            with suppress(FileNotFoundError, PermissionError):
                entries = self._cluster.list(self._hold, False)
                if abs(time.time() - self._renewed) > RENEW_EVERY_SECONDS:
                    self._cluster.renew_hold(self._hold, LIFETIME_SECONDS)
                    self._note_renewal()
                return [path for path, _, _, _ in sorted(entries, key=lambda entry: entry[3])]
        self._hold = self._cluster.create_hold(LIFETIME_SECONDS)
        self._note_renewal()
        return []

    def _note_renewal(self) -> None:
        self._renewed = time.time()
        _cache.save(self._key, (self._hold, self._renewed))

    def _pack_and_send(self, package: Package, stored: list[str]) -> str:
        with tempfile.NamedTemporaryFile(prefix="chunkmill-") as archive:
            package.pack(archive)
            archive.flush()
            digest = package_digest(archive.name)
            package.remember("digest", digest)
            if self._path(package, digest) in stored:
                return digest
            writer = self._cluster.create(self._path(package, digest), "w")
            archive.seek(0)
            while block := archive.read(BLOCK_BYTES):
                writer.write(block)
            writer.finish()
        versions = [path for path in stored if path.startswith(self._path(package, ""))]
        for path in versions[: 1 - MAX_VERSIONS]:
            with suppress(FileNotFoundError):
                self._cluster.remove(path, False)
        return digest
