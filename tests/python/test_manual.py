"""The Python in the manual runs, and prints what the manual shows."""

import re
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_page(page, capsys):
    blocks = re.findall(r"```python\n(.*?)```\n(?:```text\n(.*?)```)?", (REPOSITORY / page).read_text(), re.DOTALL)
    assert blocks
    names = {"__name__": "manual"}
    for code, printed in blocks:
        exec(code, names)
        assert capsys.readouterr().out == printed
