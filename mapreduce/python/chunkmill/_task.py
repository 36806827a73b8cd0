"""The script that a task's interpreter runs. On a node, nothing but the standard library can be imported at first."""

import os
import sys

# Starts the names of the packages in a task's folder.
PACKAGE_PREFIX = ".package-"


def _merge(folders: list[str], target: str) -> None:
    """Makes one folder of links to all that these hold. Several may have parts of one package, such as `google`."""
    os.mkdir(target)
    sources: dict[str, list[str]] = {}
    for folder in folders:
        for name in os.listdir(folder):
            sources.setdefault(name, []).append(f"{folder}/{name}")
    for name, paths in sources.items():
        if len(paths) > 1 and all(map(os.path.isdir, paths)):
            _merge(paths, f"{target}/{name}")
        else:
            os.symlink(paths[0], f"{target}/{name}")


def _install_packages() -> None:
    import site

    # The user's own modules come first, as the script's folder does on the client.
    names = sorted(
        (name for name in os.listdir() if name.startswith(PACKAGE_PREFIX)), key=lambda it: (".module" not in it, it)
    )
    # The folder above lasts as long as this process.
    folder = os.path.abspath("../site-packages")
    _merge([os.path.realpath(name) for name in names], folder)
    site.addsitedir(folder)
    site.setquit()
    # For the interpreters that a function starts.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))


def _defer_public_names() -> None:
    """Leaves the package's `__init__` until a function needs it. It would be a third of an interpreter's start."""
    import importlib.util

    spec = importlib.util.find_spec("chunkmill")
    assert spec
    package = sys.modules["chunkmill"] = importlib.util.module_from_spec(spec)

    def load(name: str) -> object:
        # The import system looks for a submodule once this has refused its name.
        if name in ("__all__", "__version__") or not name.startswith("_"):
            assert spec and spec.loader
            if "__all__" not in vars(package):
                spec.loader.exec_module(package)
            if name in vars(package):
                return vars(package)[name]
        raise AttributeError(f"module 'chunkmill' has no attribute {name!r}")

    vars(package)["__getattr__"] = load


def _main() -> None:
    if sys.flags.no_site:
        _install_packages()
    # A module that was shipped with files= can be imported too.
    sys.path.append(os.getcwd())
    _defer_public_names()
    from chunkmill._native import serve_tasks

    serve_tasks(sys.argv[-1])
    # A thread that a function has left behind must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    _main()
