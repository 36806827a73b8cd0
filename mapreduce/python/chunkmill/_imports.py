"""Finds the modules and packages that a job's code may import, without running any of it."""

import importlib.util
import os
import re
import sys
import warnings
from collections.abc import Iterable, Sequence

from chunkmill._distributions import Distribution, installed, normalised
from chunkmill._native import ChunkmillError
from chunkmill._packages import Package, files_under

# Starts a short string in a pickle, with its length. The names that a pickled function imports are among these.
PICKLED_STRING = re.compile(rb"\x8c([\x01-\xff])(?=[A-Za-z_\xc2-\xf4])")
MEMOIZE = b"\x94"
# These import the others if they are there, and do not say so in their metadata.
UNDECLARED_DEPENDENCIES = {"pyarrow": ["numpy", "pandas"]}
# Extras that serve those who work on a package, or that only gather other extras.
UNUSED_EXTRAS = re.compile(r"all|full|complete|.*(dev|test|doc|lint|typ|bench|check|cover|build|release|example).*")
STANDARD_LIBRARY = os.path.dirname(os.__file__)


def names_in(pickle: bytes) -> set[str]:
    """The top-level modules that a pickle may need, among other words."""
    spans = ((found.end(), found.end() + found[1][0]) for found in PICKLED_STRING.finditer(pickle))
    tops = {pickle[start:end].partition(b".")[0] for start, end in spans if pickle.startswith(MEMOIZE, end)}
    return {name for top in tops if (name := top.decode(errors="replace")).isidentifier()}


class PackageFinder:
    """With `requirements`, those and their dependencies are the only installed packages that it finds."""

    def __init__(self, requirements: Sequence[str] | None) -> None:
        self._requirements = None if requirements is None else [_checked(text) for text in requirements]
        # A package's files are looked at once, unless it is installed again.
        self._known: dict[tuple[str, str, int], Package] = {}

    def find(self, modules: Iterable[str]) -> list[Package]:
        search = _Search(installed(), self._requirements is None)
        # Its own source names libraries that only some jobs use.
        search.add_module("chunkmill", follow=False)
        search.add_module("cloudpickle", follow=False)
        for name, extras in self._requirements or ():
            search.add_distribution(name, extras)
            search.add_editable_modules(name)
        for module in modules:
            search.add_module(module)
        packages = [*search.own.values(), *map(self._package_of, search.distributions.values())]
        return sorted((package for package in packages if package.files), key=lambda package: package.name)

    def _package_of(self, distribution: Distribution) -> Package:
        key = (
            distribution.root,
            distribution.metadata,
            os.stat(f"{distribution.root}/{distribution.metadata}").st_ctime_ns,
        )
        if key not in self._known:
            self._known[key] = distribution.package()
        return self._known[key]


class _Search:
    def __init__(self, all_installed: dict[str, Distribution], takes_installed: bool) -> None:
        self.own: dict[str, Package] = {}
        self.distributions: dict[str, Distribution] = {}
        self._installed = all_installed
        self._takes_installed = takes_installed
        self._seen_modules: set[str] = set()
        self._seen_extras: set[tuple[str, str]] = set()

    def add_module(self, module: str, follow: bool = True) -> None:
        if module in self._seen_modules or module.startswith("__"):
            return
        self._seen_modules.add(module)
        own_files: dict[str, str] = {}
        for location in reversed(_locations(module)):
            root, real = os.path.dirname(location), os.path.realpath(location)
            owners = [it for it in self._installed.values() if it.root == root and module in it.modules]
            if not owners:
                is_folder, name = (
                    os.path.isdir(location),
                    module + "".join(os.path.basename(location).partition(".")[1:]),
                )
                own_files |= files_under(location, module, only_code=True) if is_folder else {name: location}
                owners = [it for it in self._installed.values() if it.project and real.startswith(it.project + "/")]
                owners = [it for it in owners if follow and own_files and _has_module(it, module)]
            for owner in owners:
                if not follow:
                    self.distributions[owner.name] = owner
                elif self._takes_installed:
                    # A library imports its optional dependencies if they are there, as pandas does pyarrow.
                    extras = {extra for _, _, extra in owner.requirements if not UNUSED_EXTRAS.fullmatch(extra)}
                    self.add_distribution(owner.name, extras)
                    for name in UNDECLARED_DEPENDENCIES.get(owner.name, ()):
                        self.add_distribution(name, ())
        if own_files:
            package = self.own[module] = Package(f"{module}.module", own_files, False)
            for imported in package.cached("imports", lambda: _imports_of(package)) if follow else ():
                self.add_module(imported)

    def add_distribution(self, name: str, extras: Iterable[str]) -> None:
        if name == "chunkmill" or not (distribution := self._installed.get(name)):
            return
        self.distributions[name] = distribution
        for extra in ("", *extras):
            if (name, extra) not in self._seen_extras:
                self._seen_extras.add((name, extra))
                for needed, its_extras, wanted_by in distribution.requirements:
                    if wanted_by == extra:
                        self.add_distribution(needed, its_extras)
                        self.add_editable_modules(needed)

    def add_editable_modules(self, name: str) -> None:
        """Adds the modules of a distribution that has no list of them."""
        if (distribution := self._installed.get(name)) and not distribution.modules:
            for module in _declared_modules(distribution):
                self.add_module(module)


def _declared_modules(distribution: Distribution) -> list[str]:
    try:
        with open(f"{distribution.root}/{distribution.metadata}/top_level.txt", encoding="utf-8") as file:
            return [name for name in file.read().split() if name.isidentifier()]
    except OSError:
        return [distribution.name.replace("-", "_")]


def _has_module(editable: Distribution, module: str) -> bool:
    """A script's helper may lie in the project's folder without being a part of the project."""
    has_list = os.path.exists(f"{editable.root}/{editable.metadata}/top_level.txt")
    return not has_list or module in _declared_modules(editable)


def _locations(module: str) -> list[str]:
    """The file or the folders of a top-level module, unless it is missing or comes with Python."""
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    found = list(spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else []))
    locations = [os.path.abspath(location) for location in found if os.path.exists(location)]
    standard = (STANDARD_LIBRARY, f"{STANDARD_LIBRARY}/lib-dynload")
    return [location for location in locations if os.path.dirname(location) not in standard]


def _imports_of(package: Package) -> list[str]:
    """The top-level modules that its source imports anywhere. Where it imports by name, any string may be one."""
    import ast

    names: set[str] = set()
    for path in (path for name, path in package.files.items() if name.endswith(".py")):
        with open(path, "rb") as file:
            source = file.read()
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError):
            continue
        imports_by_name = b"import_module" in source or b"__import__" in source
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.add(node.module)
            elif imports_by_name and isinstance(node, ast.Constant) and isinstance(node.value, str):
                names.add(node.value)
    return sorted({top for name in names if (top := name.partition(".")[0]).isidentifier()})


def _checked(text: str) -> tuple[str, list[str]]:
    """The name and the extras of a requirement that this interpreter meets. One for another platform has no name."""
    from packaging.requirements import Requirement

    requirement = Requirement(text)
    if requirement.marker and not requirement.marker.evaluate():
        return "", []
    found = installed().get(normalised(requirement.name))
    if not found or (found.version and not requirement.specifier.contains(found.version, prereleases=True)):
        has = f"has version {found.version}" if found else "does not have it"
        raise ChunkmillError(f"cannot send {text} to the nodes: {sys.executable} {has}; install it there")
    return found.name, [normalised(extra) for extra in requirement.extras]
