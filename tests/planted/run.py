#!/usr/bin/env python3
"""Plants bugs in a copy of the product's code, and requires a simulator to catch each.

SIMULATOR.toml, beside this file, has a table for each bug: in `file`, the text `old` becomes `new`. There, `BUG` is
true while that bug is switched on. So one build holds them all, and the product itself has no switch.
"""

import argparse
import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
COPY = TARGET / "planted"
# Those of the simulators' own tests.
SEEDS = 300
# It names `std` itself, since the state's crates are built without.
SWITCH = """core::convert::identity({ extern crate std; static IS_ON: std::sync::LazyLock<bool> = \
std::sync::LazyLock::new(|| std::env::var("CHUNKMILL_BUG").is_ok_and(|bug| bug == "NAME")); *IS_ON })"""


@dataclass(frozen=True)
class Bug:
    simulator: str
    name: str
    file: str
    old: str
    new: str


def load_bugs() -> list[Bug]:
    lists = sorted(path for path in HERE.glob("*.toml") if path.name != "pyproject.toml")
    return [Bug(path.stem, name, **bug) for path in lists for name, bug in tomllib.loads(path.read_text()).items()]


def plant(bugs: list[Bug]) -> None:
    """Brings the copy up to date. Files that stay the same keep their times, so the next build is short."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")
    files = {name: (ROOT / name).read_bytes() for name in names if (ROOT / name).is_file()}
    for bug in bugs:
        text = files.get(bug.file, b"").decode()
        if text.count(bug.old) != 1:
            sys.exit(f"{bug.name}: {bug.file} has its text {text.count(bug.old)} times; mend {bug.simulator}.toml")
        files[bug.file] = text.replace(bug.old, bug.new.replace("BUG", SWITCH.replace("NAME", bug.name))).encode()
    for path in list(COPY.rglob("*")):
        if path.is_file() and files.get(str(path.relative_to(COPY))) != path.read_bytes():
            path.unlink()
    for name, content in files.items():
        if not (COPY / name).exists():
            (COPY / name).parent.mkdir(parents=True, exist_ok=True)
            (COPY / name).write_bytes(content)


def build() -> Path:
    # The libraries of other projects are shared with the usual build. A wrapper makes cargo keep this workspace's own
    # crates under other names, so that none with bugs is ever taken for the real one.
    environment = os.environ | {"CARGO_TARGET_DIR": str(TARGET), "RUSTC_WORKSPACE_WRAPPER": "env"}
    command = ["cargo", "build", "--locked", "--workspace", "--example", "simulate"]
    if subprocess.run(command, cwd=COPY, env=environment, check=False).returncode != 0:
        sys.exit("the copy with the planted bugs does not build")
    return (TARGET / "debug/examples/simulate").replace(TARGET / "debug/simulate-planted")


def simulate(program: Path, simulator: str, bug_name: str, first: int, end: int) -> tuple[int, str] | None:
    """The first seed that fails, and why."""
    environment = os.environ | {"CHUNKMILL_BUG": bug_name, "RUST_BACKTRACE": "0"}
    command = [str(program), simulator, str(first), str(end)]
    ran = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return (int(ran.stdout.split()[-1]), " ".join(ran.stderr.split())[:160]) if ran.returncode != 0 else None


def is_caught(program: Path, bug: Bug) -> bool:
    failure = simulate(program, bug.simulator, bug.name, 0, SEEDS)
    if failure is None:
        print(f"MISSED {bug.name}: {SEEDS} seeds of the {bug.simulator} simulator pass", flush=True)
        return False
    seed, reason = failure
    if simulate(program, bug.simulator, "", seed, seed + 1):
        print(f"UNPROVEN {bug.name}: seed {seed} fails with no bug switched on too: {reason}", flush=True)
        return False
    print(f"caught {bug.name} with seed {seed}: {reason}", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="simulators or bugs; by default all")
    names = set(parser.parse_args().names)
    bugs = load_bugs()
    if unknown := names - {name for bug in bugs for name in (bug.simulator, bug.name)}:
        parser.error(f"no simulator or bug is called {', '.join(sorted(unknown))}")
    plant(bugs)
    program = build()
    chosen = [bug for bug in bugs if not names or names & {bug.simulator, bug.name}]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        caught = sum(pool.map(lambda bug: is_caught(program, bug), chosen))
    print(f"{caught} of {len(chosen)} planted bugs were caught")
    sys.exit(caught != len(chosen))


if __name__ == "__main__":
    main()
