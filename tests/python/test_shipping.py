"""Which code travels with a job, and how it is packed."""

import importlib
import io
import os
import py_compile
import subprocess
import sys
import tarfile
from pathlib import Path

import cloudpickle
import pytest

import chunkmill as cm
from chunkmill import _launcher
from chunkmill._imports import PackageFinder, names_in


def write(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def install(site, name, files, *requirements):
    metadata = f"{name}-1.0.dist-info"
    files[f"{metadata}/METADATA"] = f"Name: {name}\nVersion: 1.0\n" + "".join(
        f"Requires-Dist: {it}\n" for it in requirements
    )
    files[f"{metadata}/RECORD"] = (
        "".join(f"{it},,\n" for it in [*files, f"{metadata}/RECORD"]) + f"../../bin/a,{site},\n"
    )
    for file, text in files.items():
        write(f"{site}/{file}", text)


def found(modules, requirements=None):
    importlib.invalidate_caches()
    packages = PackageFinder(requirements).find(modules)
    return {it.name: it for it in packages if not it.name.startswith(("chunkmill", "cloudpickle"))}


@pytest.fixture
def site(monkeypatch, tmp_path):
    install(
        "site",
        "lamp",
        {"lamp/__init__.py": "", "lamp.libs/a.so": ""},
        "Wick>=1",
        "oil; extra == 'fuel'",
        "rag; extra == 'test'",
    )
    install("site", "wick", {"wick.py": ""}, "absent")
    for name in ("oil", "rag"):
        install("site", name, {f"{name}.py": ""})
    for folder in ("site", "own"):
        monkeypatch.syspath_prepend(tmp_path / folder)


def test_a_function_brings_what_it_imports_when_it_runs_and_what_that_needs(site):
    def function(_):
        import helpers.text

        return helpers.text

    write(
        "own/helpers/text.py",
        "import json, importlib\ndef f():\n    from kit import a\n    importlib.import_module('lamp')",
    )
    write("own/helpers/data.csv")
    write("own/kit/__init__.py")
    write("own/kit/words.txt")
    write("own/unused.py", "import rag")
    packages = found(names_in(cloudpickle.dumps(function)) - {__name__})
    assert list(packages) == ["helpers.module", "kit.module", "lamp", "oil", "wick"]
    assert list(packages["helpers.module"].files) == ["helpers/text.py"]
    assert list(packages["kit.module"].files) == ["kit/__init__.py", "kit/words.txt"]
    assert {"lamp.libs/a.so", "lamp-1.0.dist-info/METADATA"} < set(packages["lamp"].files)


def test_requirements_name_the_installed_packages_instead(site):
    write("own/mine.py", "import rag")
    assert list(found(["mine"], ["Lamp==1.0", "absent; os_name == 'nt'"])) == ["lamp", "mine.module", "wick"]
    assert list(found([], ["lamp[fuel]"])) == ["lamp", "oil", "wick"]
    with pytest.raises(cm.ChunkmillError, match=r"lamp>1 .* has version 1\.0"):
        cm.local(requirements=["lamp>1"])


def test_an_editable_install_brings_its_source_and_its_metadata(site, tmp_path):
    origin = f'{{"url": "{(tmp_path / "own").as_uri()}", "dir_info": {{"editable": true}}}}'
    install("site", "draft", {"draft.pth": "", "draft-1.0.dist-info/direct_url.json": origin}, "wick")
    write("own/draft/__init__.py")
    for packages in (found(["draft"]), found([], ["draft"])):
        assert list(packages) == ["draft", "draft.module", "wick"]
        assert list(packages["draft"].files) == ["draft-1.0.dist-info/METADATA", "draft-1.0.dist-info/RECORD"]


def test_equal_packages_give_equal_bytes_and_need_no_compiling(monkeypatch, tmp_path):
    archives = []
    for folder in ("compiled", "plain"):
        install(folder, "lamp", {"lamp.py": "def f(a):\n    return a in {'x', 'y'}, lambda: 'compiled'"})
        if folder == "compiled":
            py_compile.compile("compiled/lamp.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        monkeypatch.syspath_prepend(tmp_path / folder)
        found(["lamp"])["lamp"].pack(archive := io.BytesIO())
        archives.append(archive.getvalue())
    assert archives[0] == archives[1]
    with tarfile.open(fileobj=io.BytesIO(archives[0])) as tar:
        for member in tar:
            Path("node", member.name).parent.mkdir(parents=True, exist_ok=True)
            Path("node", member.name).write_bytes(b"" if member.name == "lamp.py" else tar.extractfile(member).read())
    assert (
        subprocess.check_output([sys.executable, "-c", "import lamp; print(lamp.f(0)[1]())"], cwd="node")
        == b"compiled\n"
    )


def test_a_node_with_another_python_names_both_versions_and_itself(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "abiflags", "x")
        write("launcher", _launcher.on_a_node("task.py"))
    done = subprocess.run(["sh", "launcher"], env={"CHUNKMILL_NODE": "node-7"}, capture_output=True, text=True)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    assert done.returncode and f"{version}x " in done.stderr and f"node-7 find cpython {version} " in done.stderr


def test_a_task_loads_the_public_names_only_if_a_function_uses_them(mill):
    def use(_):
        was_loaded = "chunkmill._mill" in sys.modules
        from chunkmill import count_event

        count_event("used")
        return f"{was_loaded} {cm.__version__} {hasattr(cm, 'absent')}"

    assert mill.from_items([0]).map(use).write_text("out").events == {"used": 1}
    assert Path("out/part-00000.txt").read_text() == f"False {cm.__version__} False\n"


def test_an_incremental_run_sees_an_edit_to_a_module_or_a_package(site, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    write("own/suffix.py", "import wick\ndef add(line): return line + wick.TEXT")
    write("site/wick.py", "TEXT = 'a'")
    write("in.txt", "line\n")
    importlib.invalidate_caches()
    function = importlib.import_module("suffix").add

    def run():
        with cm.local() as mill:
            report = mill.read_text("in.txt").map(function).write_text("out", incremental=True, overwrite=True)
        return Path("out/part-00000.txt").read_text(), report.jobs[0]["maps_reused"]

    assert run() == ("linea\n", 0)
    os.utime("own/suffix.py")
    assert run() == ("linea\n", 1)
    write("site/wick.py", "TEXT = 'bb'")
    assert run() == ("linebb\n", 0)
    write("own/suffix.py", "def add(line): return line.upper()")
    assert run() == ("LINE\n", 0)


def test_pyarrow_brings_the_libraries_that_it_converts_to():
    assert {"numpy", "pandas"} <= {package.name for package in PackageFinder(None).find(["pyarrow"])}
