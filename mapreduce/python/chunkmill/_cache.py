"""What the client remembers between programs. All of it is disposable, so a failure to save it stops nothing."""

import hashlib
import json
import os
import tempfile
from contextlib import suppress
from typing import Any

MAX_ENTRIES = 2000


def digest_of(key: object) -> str:
    return hashlib.blake2b(repr(key).encode(errors="backslashreplace"), digest_size=16).hexdigest()


def load(key: object) -> Any:
    """What was saved under the key, or `None`."""
    try:
        with open(os.path.join(_folder(), digest_of(key)), encoding="utf-8") as file:
            return json.load(file)
    except (OSError, ValueError):
        return None


def save(key: object, value: object) -> None:
    folder = _folder()
    with suppress(OSError):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=folder, delete=False) as file:
            json.dump(value, file)
        os.replace(file.name, os.path.join(folder, digest_of(key)))
        if len(entries := list(os.scandir(folder))) > MAX_ENTRIES:
            for entry in sorted(entries, key=lambda entry: entry.stat().st_atime)[: MAX_ENTRIES // 2]:
                os.remove(entry)


def _folder() -> str:
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache"), "chunkmill", "python")
