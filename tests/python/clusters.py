"""Real clusters for tests, and programs that run on them in interpreters of their own."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from pathlib import Path

DEADLINE_SECONDS = 600
BUILT = Path(__file__).resolve().parents[2] / "target/debug"
PROGRAMS = os.pathsep.join([os.environ.get("CHUNKMILL_PROGRAMS", str(BUILT)), os.environ["PATH"]])


def wait_for(probe):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


class Cluster:
    def __init__(self, home):
        self.home = home
        self.folder = home / "cluster"
        self.env = {"CHUNKMILL_CLUSTER": str(self.folder), "XDG_CACHE_HOME": str(home / "cache")}

    def run(self, program, *arguments, check=True, stdin=None):
        command = [shutil.which(program, path=PROGRAMS), *map(str, arguments)]
        done = subprocess.run(command, env=os.environ | self.env, input=stdin, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def json(self, *command):
        return json.loads(self.run(*command, "--json").stdout)

    def jobs(self, state=None):
        return [job for job in self.json("mapreduce", "list") if state in (None, job["state"])]

    def scratch_bytes(self):
        return self.json("dfs", "df")["scratch_bytes"]

    def pid(self, daemon):
        return int((self.folder / daemon / "pid").read_text())

    def start(self, source, python=sys.executable, **env):
        """Starts `program.py` in the working folder. It has `cm` and `mill`, and its own lines start at the third."""
        Path("program.py").write_text(
            f"import chunkmill as cm\nmill = cm.connect()\n{textwrap.dedent(source).strip()}\n"
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([python, "-B", "program.py"], env=os.environ | self.env | env, **pipes)

    def python(self, source, **options):
        """What such a program prints."""
        program = self.start(source, **options)
        printed, errors = program.communicate(timeout=DEADLINE_SECONDS)
        assert program.returncode == 0, errors
        return printed.strip()


@contextmanager
def running_cluster(home, *options):
    cluster = Cluster(home)
    try:
        cluster.run("chunkmill", "local", "up", *options)
        yield cluster
    finally:
        cluster.run("chunkmill", "local", "down", check=False)
        shutil.rmtree(cluster.folder, ignore_errors=True)
