"""This interpreter's installed distributions. `importlib.metadata` is too slow to ask in every program."""

import csv
import json
import os
import re
import sys
from dataclasses import astuple, dataclass

from chunkmill import _cache
from chunkmill._packages import Package, files_under

METADATA_FOLDERS = (".dist-info", ".egg-info")
# These say where and how it was installed.
LOCAL_METADATA = ("/INSTALLER", "/REQUESTED", "/direct_url.json", "/uv_cache.json")


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str
    # The folder of `sys.path` that it is in, and the name of its metadata's folder there.
    root: str
    metadata: str
    # The top-level modules that it has put there.
    modules: list[str]
    # Each has a name, the extras wanted of that, and the extra of this one that needs it or "".
    requirements: list[tuple[str, list[str], str]]
    # Where its modules are instead, if it is an editable install.
    project: str | None

    def package(self) -> Package:
        """An editable install has only its metadata here."""
        if self.project or not self.modules:
            files = files_under(os.path.join(self.root, self.metadata), self.metadata)
        else:
            files = {name: os.path.join(self.root, name) for name in _recorded(self.root, self.metadata)}
        return Package(self.name, {name: it for name, it in files.items() if not name.endswith(LOCAL_METADATA)}, True)


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed() -> dict[str, Distribution]:
    """By their normalised names. Of two with one name, the first on `sys.path` counts."""
    found: dict[str, Distribution] = {}
    for root in dict.fromkeys(map(os.path.abspath, sys.path)):
        for distribution in _installed_in(root):
            found.setdefault(distribution.name, distribution)
    return found


def _installed_in(root: str) -> list[Distribution]:
    try:
        folders = [entry for entry in os.scandir(root) if entry.name.endswith(METADATA_FOLDERS) and entry.is_dir()]
        key = ("distributions", root, sorted((entry.name, entry.stat().st_ctime_ns) for entry in folders))
    except OSError:
        return []
    if (known := _cache.load(key) if folders else []) is not None:
        return [Distribution(*fields) for fields in known]
    found = [_read(root, name) for name in sorted(entry.name for entry in folders)]
    _cache.save(key, [astuple(distribution) for distribution in found])
    return found


def _read(root: str, metadata: str) -> Distribution:
    from importlib.metadata import PathDistribution
    from pathlib import Path
    from urllib.parse import unquote, urlparse

    found = PathDistribution(Path(root, metadata))
    origin = json.loads(found.read_text("direct_url.json") or "{}")
    is_editable = origin.get("dir_info", {}).get("editable")
    project = os.path.realpath(unquote(urlparse(origin["url"]).path)) if is_editable else None
    tops = {
        name.split("/")[0].split(".")[0] for name in _recorded(root, metadata) if name.endswith((".py", ".pyc", ".so"))
    }
    name, _, version = metadata.rpartition(".")[0].partition("-")
    requirements = [requirement for text in found.requires or () for requirement in _parse(text)]
    return Distribution(
        normalised(name), version, root, metadata, [] if project else sorted(tops), requirements, project
    )


def _parse(requirement: str) -> list[tuple[str, list[str], str]]:
    """Other markers than extras are ignored, since what they exclude is seldom installed."""
    if not (match := re.match(r"\s*([\w.-]+)\s*(?:\[([^\]]*)\])?", requirement)):
        return []
    wanted = [normalised(extra) for extra in re.findall(r"[\w.-]+", match[2] or "")]
    extras = re.findall(r"""extra\s*==\s*['"]([^'"]*)""", requirement) or [""]
    return [(normalised(match[1]), wanted, normalised(extra)) for extra in extras]


def _recorded(root: str, metadata: str) -> list[str]:
    """Its files within the folder. System packages often have no list, and then count as the user's own modules."""
    try:
        with open(os.path.join(root, metadata, "RECORD"), encoding="utf-8", newline="") as record:
            names = [row[0] for row in csv.reader(record) if row]
    except OSError:
        return []
    return [name for name in names if not name.startswith(("../", "/")) and "__pycache__/" not in name]
