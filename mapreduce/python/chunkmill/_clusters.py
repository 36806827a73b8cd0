"""Which cluster a program talks to."""

import functools
import os
import pwd
from contextlib import suppress

from chunkmill._native import ChunkmillError, Cluster

# The folder of the cluster that `cm.connect()` chose last, which `chunkmill://` then means.
latest: str | None = None


def choose(named: str | os.PathLike[str] | None) -> str:
    """The cluster's folder, chosen as the commands choose it."""
    if folder := named or os.environ.get("CHUNKMILL_CLUSTER"):
        return os.path.abspath(folder)
    data = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    joined = f"{_data_folder_behind_sudo() or data}/chunkmill/joined"
    for folder in (joined, f"{data}/chunkmill/local"):
        if os.path.exists(f"{folder}/cluster.toml"):
            return os.path.abspath(folder)
    raise ChunkmillError('there is no cluster; start one with "chunkmill local up", join one, or use cm.local()')


def _data_folder_behind_sudo() -> str | None:
    with suppress(KeyError):
        if os.geteuid() == 0 and (user := pwd.getpwnam(os.environ["SUDO_USER"])).pw_uid != 0:
            return f"{user.pw_dir}/.local/share"
    return None


def shared(folder: str) -> Cluster:
    """A connection that the whole process shares, until the folder is that of a new cluster."""
    try:
        version = os.stat(f"{folder}/cluster.toml").st_ctime_ns
    except OSError:
        version = 0
    return _connect(folder, os.getpid(), version)


@functools.lru_cache(maxsize=8)
def _connect(folder: str, _process: int, _version: int) -> Cluster:
    return Cluster(folder)
