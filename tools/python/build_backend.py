"""Builds the Python package: maturin, with the three programs added to the wheel.

One run of Cargo builds the module and the programs, so that the libraries that they share are compiled once. maturin is
then shown that run's results. `pip install -C cargo-args="..." .` replaces the arguments that choose what is built.
"""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

PROGRAMS = ("chunkmill", "dfs", "mapreduce")
CARGO_ARGUMENTS = "--release --package chunkmill --package chunkmill-python"
# maturin adds this folder to the wheel, and installers put its `scripts` on the PATH.
DATA_FOLDER = Path("chunkmill._native.data")

Settings = Mapping[str, Any] | None

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    return _build(maturin.build_wheel, wheel_directory, config_settings, metadata_directory)


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    return _build(maturin.build_editable, wheel_directory, config_settings, metadata_directory)


def _build(pack: Callable[..., str], wheel_directory: str, settings: Settings, metadata_directory: str | None) -> str:
    if not (cargo := shutil.which(os.environ.get("CARGO", "cargo"))):
        raise SystemExit("building Chunkmill needs Rust; install it from https://rustup.rs, or install a wheel")
    arguments = shlex.split((settings or {}).get("cargo-args", CARGO_ARGUMENTS))
    command = [cargo, "build", "--locked", "--lib", "--bins", "--message-format=json-render-diagnostics", *arguments]
    messages = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    with _programs_as_data(messages), _cargo_that_repeats(cargo, messages):
        return pack(wheel_directory, settings, metadata_directory)


@contextmanager
def _programs_as_data(messages: str) -> Iterator[None]:
    built = [json.loads(line).get("executable") for line in messages.splitlines()]
    paths = {Path(path).name: path for path in built if path}
    (scripts := DATA_FOLDER / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        for name in PROGRAMS:
            shutil.copy(paths[name], scripts)
        yield
    finally:
        shutil.rmtree(DATA_FOLDER)


@contextmanager
def _cargo_that_repeats(cargo: str, messages: str) -> Iterator[None]:
    """Answers maturin's `cargo rustc` with the messages of the build that is done, and passes other commands on."""
    with tempfile.TemporaryDirectory() as folder:
        answer, script = Path(folder, "messages"), Path(folder, "cargo")
        answer.write_text(messages)
        script.write_text(
            f'#!/bin/sh\n[ "$1" = rustc ] && exec cat {shlex.quote(str(answer))}\nexec {shlex.quote(cargo)} "$@"\n'
        )
        script.chmod(0o755)
        os.environ["CARGO"] = str(script)
        try:
            yield
        finally:
            os.environ["CARGO"] = cargo
