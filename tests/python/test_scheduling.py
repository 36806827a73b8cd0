"""GPUs and the other options that say where and when tasks run."""

import inspect
import os
import textwrap
import time
from pathlib import Path

import pytest

import chunkmill as cm
from chunkmill._progress import Progress
from clusters import running_cluster


class Model:
    """Fails if another process that is alive has loaded a model onto its GPU."""

    def __init__(self):
        self.gpu = os.environ["CUDA_VISIBLE_DEVICES"]
        owner = Path(os.environ["OWNERS"], self.gpu)
        assert not (owner.exists() and Path("/proc", owner.read_text()).exists())
        owner.write_text(str(os.getpid()))

    def __call__(self, batch):
        time.sleep(0.05)
        return [(self.gpu, os.getpid()) for _ in batch]


def test_a_gpu_has_one_process_at_a_time_which_keeps_its_model(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5")
    Path("lines").write_text("line\n" * 6)
    with cm.local(env={"OWNERS": str(tmp_path)}, split_size=5, max_attempts=1, require={"zone": "a"}) as mill:
        branches = [mill.read_text("lines").map_batches(Model, format="list", gpus=1) for _ in range(2)]
        seen = branches[0].union(branches[1]).collect()
    assert len(seen) == 12 and {gpu for gpu, _ in seen} == {"5"} and len(set(seen)) <= 2


def test_a_function_that_needs_more_gpus_than_there_are_fails(monkeypatch, mill):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(cm.JobFailed, match="with gpus=2 .*which has 1 GPU"):
        mill.from_items([1]).map(str, gpus=2).collect()
    with pytest.raises(TypeError, match="require: expected a dict"):
        cm.local(require="zone=a")
    with pytest.raises(TypeError, match="priority: expected a whole number"):
        cm.local(priority="high")


def test_the_progress_says_why_a_job_waits(monkeypatch, capsys):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    job = {"maps": 2, "maps_done": 0, "reduces": 0, "reduces_done": 0, "waiting_for": "a GPU"}
    Progress("embed").show(2.0, 0, [job])
    assert capsys.readouterr().err == "\rembed: 2 s, waiting for a GPU"


def test_a_cluster_gives_gpus_on_the_nodes_that_are_required(tmp_path):
    device = tmp_path / "gpu"
    device.touch()
    with running_cluster(tmp_path, "--nodes", "2", "--set", "replicas=1") as cluster:
        cluster.run("chunkmill", "local", "down")
        config = cluster.folder / "node-2/daemon.toml"
        config.write_text(config.read_text().replace("[node]", f"[node]\ngpus = ['{device}']\nlabels.zone = 'b'"))
        cluster.run("chunkmill", "local", "up")
        program = """
            import os
            def see(name): return os.environ[name]
            print(*mill.from_items(["CHUNKMILL_GPU_DEVICES"]).map(see, gpus=1))
            print(*set(cm.connect(require={"zone": "b"}, priority=-1).from_items(["CHUNKMILL_NODE"] * 4).map(see)))
        """
        assert cluster.python(program).split() == [str(device), "node-2"]

        # Two jobs alternate on the one GPU, so each ends the process that the other has kept.
        program = f"""
            import os, time
            from pathlib import Path
            mill = cm.connect(env={{"OWNERS": {str(tmp_path)!r}}}, split_size=5, max_attempts=1, requirements=[])
            branches = [mill.read_text("/lines").map_batches(Model, format="list", gpus=1) for _ in range(2)]
            print(branches[0].union(branches[1]).count())
        """
        cluster.run("dfs", "put", "-", "/lines", stdin="line\n" * 4)
        assert cluster.python(inspect.getsource(Model) + textwrap.dedent(program)) == "8"
