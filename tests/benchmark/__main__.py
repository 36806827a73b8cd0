"""Chunkmill's benchmark: installs the peers, makes the data, builds, runs the rows and prints their table."""

from __future__ import annotations

import argparse
import json
import re
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import figures
import report
from bench import Bench
from data import Data
from install import Peers
from processes import CORES, Failure, run, say
from rows import CHARTED_ROWS, ROWS, SECTIONS
from timing import busy_cores

REPOSITORY = Path(__file__).resolve().parents[2]


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+)([MG])B?", text.upper())
    if not match or int(match[1]) * (unit := {"M": 10**6, "G": 10**9}[match[2]]) < 10**7:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size of at least 10M, such as 250M or 1G")
    return int(match[1]) * unit


def options() -> argparse.Namespace:
    rows = "".join(f"\n  {name:20}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        "python3 tests/benchmark",
        description=__doc__,
        epilog=f"rows:{rows}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    home = Path.home() / ".cache/chunkmill-benchmark"
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--size", type=size, default="1G", help="of the input, in powers of ten (default: 1G)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side (default: 3)")
    parser.add_argument("--home", type=Path, default=home, help=f"keeps peers, data and results (default: {home})")
    parser.add_argument("--programs", type=Path, metavar="DIR", help="measure the programs in DIR, and build none")
    parser.add_argument("--write", action="store_true", help="put the kept results of this size in docs/performance.md")
    parser.add_argument("--kept", action="store_true", help="run nothing, and show the kept results of this size")
    parsed = parser.parse_args()
    if unknown := [row for row in parsed.rows if row not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    if parsed.rounds < 1:
        parser.error("--rounds must be at least 1")
    return parsed


def build() -> Path:
    say("building")
    command = ["cargo", "build", "--release", "--locked", "--workspace", "--lib", "--bins", "--example=wordcount"]
    messages = run([*command, "--message-format=json"], cwd=REPOSITORY).splitlines()
    built = [Path(path) for line in messages if (path := json.loads(line).get("executable"))]
    return next(path.parent for path in built if path.name == "mapreduce")


def conditions(size: int, rounds: int) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    machine = f"{CORES} cores" + (f" ({model[1]})" if model else "")
    busy = busy_cores()
    load = f", **on a machine that was busy** ({busy:.1f} cores)" if busy > 0.25 else ""
    return f"`--size {size // 10**6}M --rounds {rounds}`, {machine}{load}"


def write(results: dict[str, figures.Result]) -> None:
    for section, rows in SECTIONS.items():
        if lacking := [name for name in rows if name not in results]:
            say(f"the section {section!r} stays as it is, for want of {', '.join(lacking)}")
        else:
            page = REPOSITORY / "docs/performance.md"
            report.write_section(section, {name: results[name] for name in rows}, page, CHARTED_ROWS)


def main() -> int:
    chosen = options()
    home: Path = chosen.home.resolve()
    peers = Peers(home / "peers")
    data, kept = Data(home / "data", peers), home / f"figures-{chosen.size}.json"
    results, failed = figures.load(kept), []
    names = [name for name in ROWS if name in (chosen.rows or ROWS)]
    if not chosen.kept:
        programs = chosen.programs.resolve() if chosen.programs else build()
        for name in names:
            say(name)
            results.pop(name, None)
            try:
                with tempfile.TemporaryDirectory(prefix="run-", dir=home) as scratch, ExitStack() as stack:
                    bench = Bench(programs, peers, data, chosen.size, chosen.rounds, Path(scratch), stack)
                    results[name] = figures.Result(conditions(chosen.size, chosen.rounds), list(ROWS[name](bench)))
            except Failure as failure:
                say(f"{name} failed: {failure}")
                failed.append(name)
            figures.save(results, kept)
    print(report.tables({name: results[name] for name in names if name in results}))
    if chosen.write:
        write(results)
    if failed:
        say(f"these rows failed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    # Unwinding stops the clusters and the peers.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        sys.exit(main())
    except Failure as failure:
        sys.exit(str(failure))
