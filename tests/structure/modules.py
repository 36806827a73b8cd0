"""Reads which modules of a Rust crate import which, from the text of its source."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# A module or an item, by its names below the crate's root.
RustPath = tuple[str, ...]

USE = re.compile(r"^ *(?:pub\S* )?use ([^;]+);", re.MULTILINE)
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
DEFINITION = re.compile(
    r"^(?:pub\S* )?(?:async |const |unsafe )*(?:struct|enum|trait|type|fn|const|static) (\w+)", re.M
)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\n(?:pub\S* )?mod \w+ \{")


@dataclass
class Module:
    defines: set[str]
    # Each name that a `use` brings in, with where it comes from. A glob has the name "*".
    imports: list[tuple[str, RustPath]]


def flatten(tree: str) -> Iterator[str]:
    """Turns `a::{b, c::{d, e}}` into `a::b`, `a::c::d` and `a::c::e`."""
    prefix, brace, rest = tree.strip().partition("{")
    if not brace:
        yield prefix.removesuffix("::self")
        return
    depth, branch = 0, ""
    for character in rest.removesuffix("}") + ",":
        if character == "," and depth == 0:
            if branch.strip():
                yield from (f"{prefix}{path}".removesuffix("::self") for path in flatten(branch))
            branch = ""
        else:
            depth += (character == "{") - (character == "}")
            branch += character


def parse(text: str, name: RustPath) -> Module:
    """Leaves out comments, unit tests and what comes from other crates."""
    code = re.sub(r"^ *//.*\n", "", TEST_MODULE.split(text)[0], flags=re.MULTILINE)
    children = re.findall(r"\bmod (\w+);", code)
    written = [path for tree in USE.findall(code) for path in flatten(tree)]
    imports = []
    for path in written + [f"{path} as _" for path in INLINE_PATH.findall(USE.sub("", code))]:
        path, _, alias = path.partition(" as ")
        names = path.split("::")
        if names[0] in ("crate", "super", "self", *children):
            start = () if names[0] == "crate" else name[: len(name) - names.count("super")]
            target = (*start, *(part for part in names if part not in ("crate", "super", "self", "*")))
            imports.append((alias or names[-1], target))
    return Module(set(DEFINITION.findall(code)), imports)


def read_crate(source: Path) -> dict[RustPath, Module]:
    modules = {}
    for file in source.rglob("*.rs"):
        name = tuple(part for part in file.relative_to(source).with_suffix("").parts if part not in ("lib", "mod"))
        if not {"tests", "fuzz", "bin"} & set(name):
            modules[name] = parse(file.read_text(), name)
    return modules


def defining_module(modules: dict[RustPath, Module], path: RustPath, *followed: RustPath) -> RustPath | None:
    """Follows re-exports to the module that defines an item. Gives nothing if that is not in this crate."""
    if path in followed:
        return None
    length = max(length for length in range(len(path) + 1) if path[:length] in modules)
    name, rest = path[:length], path[length:]
    if not rest or rest[0] in modules[name].defines:
        return name
    for imported, source in modules[name].imports:
        if imported == rest[0]:
            return defining_module(modules, source, path, *followed)
        is_child = len(source) > len(name) and source in modules
        if imported == "*" and is_child and (found := defining_module(modules, (*source, *rest), path, *followed)):
            return found
    return None


def sibling_imports(modules: dict[RustPath, Module]) -> dict[RustPath, set[RustPath]]:
    """For each module, the siblings that it uses. A module counts together with everything below it."""
    graph: dict[RustPath, set[RustPath]] = {}
    for user, module in modules.items():
        for used in filter(None, (defining_module(modules, path) for _, path in module.imports)):
            fork = next((depth for depth, (a, b) in enumerate(zip(user, used, strict=False)) if a != b), None)
            if fork is not None:
                graph.setdefault(user[: fork + 1], set()).add(used[: fork + 1])
    return graph
