"""The inputs, made once for each size and kept."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path

from install import Peers
from processes import Command, checksum, run, say, shell


class Data:
    def __init__(self, folder: Path, peers: Peers) -> None:
        self.folder, self.peers = folder, peers
        folder.mkdir(parents=True, exist_ok=True)

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        path, partial = self.folder / name, self.folder / "partial"
        if not path.exists():
            say(f"  making {name}")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            make(partial / name)
            (partial / name).rename(path)
        return path

    def generated(self, kind: str, size: int) -> Path:
        """See generate.py for the kinds."""
        script = Path(__file__).with_name("generate.py")
        return self.kept(f"{kind}-{size}", lambda path: run([self.peers.python("numpy"), script, kind, size, path]))

    def derived(self, prefix: str, source: Path, script: str) -> Path:
        """The script makes $2 from $1."""
        return self.kept(f"{prefix}-{source.name}", lambda path: run(shell(script, source, path)))

    def real_text(self) -> Path:
        return self.kept("gcide", lambda path: run(shell('zcat <"$1" >"$2"', self.peers.dictionary(), path)))

    def gzip_files(self, size: int) -> Path:
        script = """mkdir "$2" && split -d --number=l/16 --filter='gzip -1 >"$FILE.gz"' "$1" "$2/" """
        return self.derived("gzip", self.generated("text", size), script)

    def text_files(self, size: int, count: int) -> Path:
        def make(path: Path) -> None:
            whole = path.with_name("whole")
            run([self.peers.python("numpy"), Path(__file__).with_name("generate.py"), "text", size, whole])
            run(shell('mkdir "$2" && split -d -a 3 --number="l/$3" "$1" "$2/" && rm "$1"', whole, path, count))

        return self.kept(f"{count}-files-{size}", make)

    def expected(self, job: str, source: Path) -> str:
        """The checksum of a job's output, in byte order, as the standard tools compute it."""
        sort = "sort --buffer-size=2G"
        count = r"""tr -s ' \t\v\f\r' '\n' <"$1" | SORT | uniq -c | awk 'NF == 2 { print $2 "\t" $1 }' | SORT"""
        command: Command = shell({"sort": 'SORT "$1"', "wordcount": count}[job].replace("SORT", sort), source)
        return self.kept(f"{job}-of-{source.name}", lambda path: path.write_text(checksum(command))).read_text()
