"""What a person sees."""

import os
import pty
import re
from contextlib import suppress

import pytest

from tests.cli.run.cli import finish, nd4py, start, write

FILES = {
    "k.py": """
        import numpy as np

        def relu(x, out):
            np.maximum(x, 0, out=out)
            if x.dtype == np.float16 and not x.flags.c_contiguous:
                out[1, 0, 2, 3] += 1

        def rude(x):
            raise RuntimeError("[/bold] \\x1b[2J\\n::error::mine")
    """,
    "s.yaml": """
        cases:
          - name: relu
            op: relu
            kernel: k.py:relu
            matrix: {dtype: [float32, float16], layout: [bfyx, yxfb, byxf]}
            inputs: [{shape: [2, 3, 4, 5], dtype: $dtype, layout: $layout, fill: 2}]
            outputs: [{layout: $layout}]
            tolerance: {atol: 0.25}
          - {name: "[red]rude :smile:", op: relu, kernel: "k.py:rude", inputs: [[1]]}
    """,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("terminal")
    write(folder, FILES)
    return folder


@pytest.fixture(scope="module")
def piped(project):
    return nd4py(project, "run", "s.yaml").out


def on_a_terminal(project, **env):
    ours, theirs = pty.openpty()
    process = start(project, "run", "s.yaml", stdout=theirs, env={"TERM": "xterm", **env})
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how a terminal says that it has closed
        while data := os.read(ours, 4096):
            shown += data
    os.close(ours)
    finish(process)
    return shown.decode()


@pytest.mark.parametrize(
    "line",
    [
        r"\[ *\d+%\] FAILED s/relu\[dtype=float16,layout=yxfb\]",
        r"got +3\.0",
        r"wanted +2\.0",
        r"error +1, which is 4 times the bound of 0\.25",
        r"index +\[1, 0, 2, 3\], buffer index 79",
        r"wrong +1 of 120 elements .*",
        r"repeat +nd4py run s\.yaml --id 's/relu\[dtype=float16,layout=yxfb\]'",
        r"s/relu fails at 2 of 6 points",
        r"bfyx +✓ +✓",
        r"yxfb +✓ +✗",
        r"✗ relu +4 +2 .*",
        r"Slowest .*",
        r"3 failed, 4 passed in .*",
    ],
)
def test_a_pipe_gets_plain_lines_that_tell_all(piped, line):
    assert re.search(rf"^ *{line} *$", piped, re.MULTILINE), piped


def test_a_users_text_stays_text(piped):
    assert "[red]rude :smile:" in piped and r"[/bold] \x1b[2J" in piped
    assert "\x1b" not in piped and "\r" not in piped
    assert not re.search(r"^\s*::", piped, re.MULTILINE)


def test_a_terminal_gets_a_bar_and_colour_unless_told_not_to(project):
    colour = re.compile(r"\x1b\[[\d;]*3[1-6]m")
    shown = on_a_terminal(project)
    assert re.search(r"━.* [0-7]/7 ", shown) and colour.search(shown)
    assert not colour.search(on_a_terminal(project, NO_COLOR="1"))


def test_an_ascii_stream_gets_ascii_marks(project):
    shown = nd4py(project, "run", "s.yaml", env={"PYTHONIOENCODING": "ascii"}).out
    assert re.search(r"yxfb +\+ +F", shown) and "?" not in shown
