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

    names = sorted(name for name in os.listdir() if name.startswith(PACKAGE_PREFIX))
    # The folder above lasts as long as this process.
    modules, packages = (os.path.abspath(f"../{name}") for name in ("modules", "site-packages"))
    _merge([os.path.realpath(name) for name in names if name.endswith(".module")], modules)
    _merge([os.path.realpath(name) for name in names if not name.endswith(".module")], packages)
    # The user's own modules come before the standard library, as the script's folder does on the client.
    sys.path.insert(0, modules)
    site.addsitedir(packages)
    site.setquit()
    # For the interpreters that a function starts.
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [modules, packages, os.environ.get("PYTHONPATH")]))


def _main() -> None:
    if sys.flags.no_site:
        _install_packages()
    # A module that was shipped with files= can be imported too.
    sys.path.append(os.getcwd())
    from chunkmill._native import serve_tasks

    serve_tasks(sys.argv[-1])
    # A thread that a function has left behind must not keep the process alive.
    os._exit(0)


if __name__ == "__main__":
    _main()
