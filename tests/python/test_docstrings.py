import doctest
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import chunkmill as cm

MODULES = [cm, *(importlib.import_module(f"chunkmill.{it.name}") for it in pkgutil.iter_modules(cm.__path__))]
EXAMPLES = [test for module in MODULES for test in doctest.DocTestFinder().find(module) if test.examples]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example, mill):
    example.globs = {"cm": cm, "mill": mill, "Path": Path, "__name__": "example"}
    assert doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed == 0


def test_everything_public_has_an_example():
    public = [getattr(cm, name) for name in cm.__all__ if name != "ChunkmillError"]
    public += [it for kind in (cm.Dataset, cm.Mill, cm.File) for name, it in vars(kind).items() if name[0] != "_"]
    assert [it for it in public if ">>>" not in (inspect.getdoc(it) or "")] == []
