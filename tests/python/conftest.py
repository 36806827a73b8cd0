import pytest

import chunkmill as cm


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def mill(in_own_folder):
    with cm.local() as mill:
        yield mill


@pytest.fixture
def spilling(in_own_folder):
    """A mill whose tasks have the least memory that there is, so that a few megabytes do not fit."""
    with cm.local(task_memory="1MiB", split_size="1MiB", reducers=2) as mill:
        yield mill
