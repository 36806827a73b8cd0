"""Programs on real clusters."""

import os
import pickle
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import chunkmill as cm
from clusters import Cluster, running_cluster, wait_for


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = ["--nodes", "1", "--slots", "2", "--set", "replicas=1"]
    with running_cluster(tmp_path_factory.mktemp("cluster"), *options) as cluster:
        yield cluster


def files_of(folder):
    return {path: path.stat().st_ino for path in Path(folder).rglob("*") if path.name != "bytes"}


def test_modules_and_numpy_reach_a_bare_python_and_are_sent_once(cluster):
    venv.create("bare")
    python = os.path.abspath("bare/bin/python")
    assert subprocess.run([python, "-I", "-c", "import numpy"], capture_output=True).returncode
    Path("shapes.py").write_text("class Box:\n    def __init__(self, side): self.side = side")
    Path("measure.py").write_text("def volume(box):\n    import numpy\n    return numpy.full(3, box.side).cumprod()")
    program = f"""
        import sys, measure, shapes
        mill = cm.connect(env={{"CHUNKMILL_PYTHON": {python!r}}})
        # The second job names neither module, and reads NumPy's arrays.
        arrays = mill.from_items(map(shapes.Box, [2, 3])).map(measure.volume).persist()
        origin = lambda array: (int(array[-1]), sys.executable, sys.modules[type(array).__module__].__file__)
        print(*(field for row in arrays.map(origin) for field in row))
    """
    first = cluster.python(program).split()
    assert first[::3] == ["8", "27"] and set(first[1::3]) == {python}
    assert all(file.startswith(str(cluster.folder)) for file in first[2::3])

    unpacked = files_of(cluster.folder / "node-1/packages")
    no_sending = "cm._uploads.Uploads._pack_and_send = lambda _, package, *__: sys.exit(package.name)"
    # A file's digest is remembered only if it was not new at the time.
    wait_for(
        lambda: cluster.python("import os, time; print(time.time() - os.stat('measure.py').st_ctime > 2)") == "True"
    )
    cluster.python(program)
    assert cluster.python(program.replace("shapes\n", f"shapes; {no_sending}\n", 1)).split()[::3] == ["8", "27"]
    assert files_of(cluster.folder / "node-1/packages") == unpacked


def test_a_user_needs_no_grant_for_intermediate_results(cluster, tmp_path):
    if not os.path.exists(f"/usr/bin/python3.{sys.version_info.minor}") and not sys.base_prefix.startswith(
        ("/usr", "/opt")
    ):
        pytest.skip("confined tasks see no Python of this version")
    token = cluster.run("chunkmill", "invite", "--role", "user", "--name", "ada", "--write", "/home/ada").stdout.strip()
    ada = Cluster(tmp_path)
    del ada.env["CHUNKMILL_CLUSTER"]
    ada.env |= {"XDG_DATA_HOME": str(tmp_path / "data"), "SUDO_USER": ""}
    ada.run("chunkmill", "join", token)
    Path("offset.txt").write_text("100")
    printed = ada.python("""
        import os
        mill = cm.connect(files=["offset.txt"], env={"STEP": "2"})
        shift = lambda n: {"n": n, "m": n * int(os.environ["STEP"]) + int(open("offset.txt").read())}
        rows = mill.from_items(range(50)).map(shift).join(mill.from_items([{"n": 7}, {"n": 9}]), on="n")
        rows.sort("n", descending=True).write_jsonl("/home/ada/out")
        print([row["m"] for row in mill.read_jsonl("chunkmill:///home/ada/out")])
        print(mill.from_items([os.getcwd()]).map(os.path.exists).collect())
    """)
    assert printed.split("\n") == ["[118, 114]", "[False]"]


def test_a_helper_that_is_forked_lasts_and_holds_up_no_output(cluster):
    printed = cluster.python("""
        class Pooled:
            def __init__(self):
                import multiprocessing
                self.pool = multiprocessing.get_context("fork").Pool(1)

            def __call__(self, _):
                import os
                return self.pool.apply(os.getpid)

        helpers = mill.from_items(range(12), parts=12).map(Pooled).collect()
        print(len(helpers), len(set(helpers)) < 6)
    """)
    assert printed == "12 True"


def test_ctrl_c_kills_the_job_which_is_listed_under_its_file_and_line(cluster):
    # A shell that runs the tests in the background has them ignore the signal.
    program = cluster.start("""
        import signal, time; signal.signal(signal.SIGINT, signal.default_int_handler)
        mill.from_items([600]).map(time.sleep).write_text("/never")
    """)
    (job,) = wait_for(lambda: cluster.jobs("running"))
    assert job["name"] == "program.py:4 write_text"
    program.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in program.communicate()[1]
    assert cluster.jobs()[-1]["state"] == "killed"


def test_results_are_freed_and_jobs_end_when_the_program_is_killed(cluster):
    source = """
        import os, time
        kept = mill.from_items([0]).map(lambda _: os.urandom(5_000_000)).persist()
        print("kept", flush=True)
        kept.map(lambda _: time.sleep(600)).collect()
    """
    program = cluster.start(source)
    assert program.stdout.readline() == "kept\n"
    wait_for(lambda: cluster.jobs("running"))
    held = cluster.scratch_bytes()
    program.kill()
    program.communicate()
    wait_for(lambda: not cluster.jobs("running"))
    assert "has expired" in cluster.jobs()[-1]["error"]
    wait_for(lambda: cluster.scratch_bytes() <= held - 5_000_000)


def test_results_are_freed_when_the_mill_is_closed(cluster):
    with cm.connect(cluster.folder) as mill:
        before = cluster.scratch_bytes()
        kept = mill.from_items([bytes(1_000_000)])
        assert kept.persist().collect() and cluster.scratch_bytes() > before + 1_000_000
        held = cluster.scratch_bytes()
    assert cluster.scratch_bytes() <= held - 1_000_000


def test_a_failed_task_is_replayed_after_its_program_has_ended(cluster):
    Path("risky.py").write_text("def invert(number):\n    print('inverting', number)\n    return 1 / number")
    job = cluster.python("""
        import risky
        try:
            mill.from_items([2, 1]).map(lambda number: number - 1).persist().map(risky.invert).count()
        except cm.JobFailed as error:
            print(type(error.__cause__).__name__, str(error).split()[0])
    """).split()
    Path("risky.py").unlink()
    replayed = cluster.run("mapreduce", "replay", job[1], check=False)
    assert job[0] == "ZeroDivisionError" and replayed.returncode == 1
    assert "inverting 0" in replayed.stderr and "return 1 / number" in replayed.stderr


def test_an_incremental_run_sees_an_edit_to_a_module(cluster):
    cluster.run("dfs", "put", "-", "/line", stdin="line\n")
    program = """
        import edit
        report = mill.read_text("/line").map(edit.change).write_text("/edited", incremental=True, overwrite=True)
        print(*mill.read_text("/edited"), report.jobs[0]["maps_reused"])
    """
    runs = []
    for method in ("upper", "upper", "title"):
        Path("edit.py").write_text(f"def change(line): return line.{method}()")
        runs.append(cluster.python(program))
    assert runs == ["LINE 0", "LINE 1", "Line 0"]


def test_pandas_and_fsspec_use_the_files(cluster):
    import pandas

    with cm.connect(cluster.folder) as mill:
        fs = mill.fs
        frame = pandas.DataFrame({"n": [1, 2, 3]})
        frame.to_parquet("chunkmill:///fs/table/a.parquet")
        mill.read_parquet("/fs/table").write_parquet("/fs/copy")
    assert pandas.read_parquet("chunkmill:///fs/copy").equals(frame)

    fs.pipe("/fs/a/x.txt", b"0123456789")
    with fs.open("chunkmill://fs/a/x.txt", "a") as file:
        file.write("ab")
    assert [fs.cat_file("/fs/a/x.txt", *span) for span in [(), (2, 4), (-3,), (9, 2)]] == [
        b"0123456789ab",
        b"23",
        b"9ab",
        b"",
    ]
    with fs.open("/fs/a/x.txt") as file:
        fs.pipe("/fs/a/x.txt", b"new")
        assert (file.seek(10), file.read()) == (10, b"ab")
    with pytest.raises(KeyError), fs.open("/fs/a/half", "wb") as file:
        file.write(b"half")
        raise KeyError
    fs.cp("/fs/a", "/fs/b", recursive=True)
    fs.mv("/fs/b", "/fs/a")
    assert fs.find("/fs/a") == ["/fs/a/b/x.txt", "/fs/a/x.txt"] == fs.glob("/fs/**/*.txt")
    assert fs.ls("/fs/a", detail=False) == ["/fs/a/b", "/fs/a/x.txt"] and fs.du("/fs/a") == 6
    fs.get("/fs/a", "got", recursive=True)
    pickle.loads(pickle.dumps(fs)).put("got", "/fs/c", recursive=True)
    assert fs.cat("/fs/c/b/x.txt") == b"new"
    for error, call in [
        (FileNotFoundError, lambda: fs.cat("/fs/none")),
        (FileNotFoundError, lambda: fs.rm("/fs/none")),
        (FileExistsError, lambda: fs.mkdir("/fs/a")),
        (FileExistsError, lambda: fs.open("/fs/a/x.txt", "xb")),
        (IsADirectoryError, lambda: fs.rm("/fs/a")),
    ]:
        with pytest.raises(error):
            call()
    fs.rm("/fs/[ac]", recursive=True)
    assert fs.ls("/fs", detail=False) == ["/fs/copy", "/fs/table"]


def test_a_program_of_several_jobs_outlasts_a_node_and_the_leader(tmp_path):
    with running_cluster(tmp_path, "--nodes", "3", "--masters", "3", "--slots", "1") as cluster:
        program = cluster.start(f"""
            import os, time
            def at_the_gate(pair):
                open({str(tmp_path / "reached")!r}, "w").close()
                while not os.path.exists({str(tmp_path / "open")!r}):
                    time.sleep(0.1)
                return pair

            counts = mill.from_items(range(1000), parts=4).count_by(lambda number: number % 7).persist()
            totals = counts.map(at_the_gate).reduce_by(lambda it: it[1], lambda a, b: a + b, value=lambda it: it[0])
            print(totals.sort().collect())
        """)
        wait_for(lambda: (tmp_path / "reached").exists() or program.poll() is not None)
        for daemon in ("node-1", cluster.json("chunkmill", "status")["leader"]):
            os.kill(cluster.pid(daemon), signal.SIGKILL)
        (tmp_path / "open").touch()
        printed, errors = program.communicate()
        assert printed == "[(142, 6), (143, 15)]\n", errors
    with pytest.raises(cm.ChunkmillError, match="cluster"):
        cm.connect(cluster.folder)


def test_modules_are_found_as_on_the_client(cluster):
    Path("statistics.py").write_text("def mean(numbers): return 'mine'")
    Path("módulo.py").write_text("def double(n): return 2 * n")
    printed = cluster.python("""
        import statistics, módulo
        print(mill.from_items([1]).map(módulo.double).map(lambda n: statistics.mean([n]) * n).collect())
    """)
    assert printed == "['minemine']"


def test_an_iterator_fails_after_a_fork_and_does_not_hang(cluster):
    printed = cluster.python("""
        import os
        numbers = iter(mill.from_items(range(300_000), parts=2))
        next(numbers)
        if not os.fork():
            try:
                sum(numbers)
            except cm.ChunkmillError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert "forked" in printed
