"""The guide's examples that need PyTorch. `tests/docs` runs the others."""

import re
import shlex
from importlib.util import find_spec

import pytest

from tests.support import ROOT

GUIDE = (ROOT / "docs" / "check.md").read_text(encoding="utf-8")


@pytest.fixture
def typed(tmp_path):
    """Writes the guide's files, and gives its commands that hold some text."""
    for text, name in re.findall(r"```\w+\n(# (\w+\.\w+).*?)```", GUIDE, re.DOTALL):
        (tmp_path / name).write_text(text)
    lines = re.findall(r"^\$ (.*)", GUIDE, re.MULTILINE)
    return lambda text: [shlex.split(line, comments=True) for line in lines if text in line]


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_pytorch(typed, command):
    (words,) = typed("torch_variance.py")
    assert command([*words[1:], "-x"]).cases[0]["failure"]["kind"] == "mismatch"
