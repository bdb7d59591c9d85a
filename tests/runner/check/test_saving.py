"""`--save` loses nothing: not beside another run, and not when the file cannot be written."""

import os
import subprocess
import sys

import numpy as np
import pytest

from nd4py.core.formats.array_files import read_array
from nd4py.runner.check.shrink.saving import require_savable
from nd4py.runner.errors import UsageError
from nd4py.suites.load.loading import load_suites
from tests.cli.run.cli import PATIENCE

SAVER = """
import sys
from pathlib import Path
import numpy as np
from nd4py.runner.check.shrink.saving import save
from nd4py.suites.model.arrays import ArraySpec
from nd4py.suites.model.case import Case

print("ready", flush=True)
sys.stdin.read()
for number in map(int, sys.argv[1:]):
    spec = ArraySpec(dtype="float32", shape=(3,), values=np.full(3, number, np.float32))
    save(Path("found.yaml"), Case(name=f"case {number}", op="exp", inputs=(spec,)))
"""


def test_processes_that_save_at_once_keep_every_case_with_its_own_array(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": tmp_path}
    savers = [
        subprocess.Popen([sys.executable, "-c", SAVER, *map(str, range(first, 24, 3))], **pipes)
        for first in range(3)
    ]
    for saver in savers:
        saver.stdout.readline()
    for saver in savers:
        saver.stdin.close()
    assert [saver.wait(PATIENCE) for saver in savers] == [0, 0, 0]
    saved = {case.name: case.inputs[0] for case in load_suites([tmp_path / "found.yaml"])}
    assert len(saved) == 24 and len(os.listdir(tmp_path)) == 25
    for number in range(24):
        spec = saved[f"case {number}"]
        np.testing.assert_array_equal(read_array(spec.file, spec.name), [number] * 3)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("open('out/found.yaml', 'w').write('cases: [')", "not valid YAML"),
        ("shutil.rmtree('out', ignore_errors=True)", "No such file or directory"),
    ],
)
def test_a_save_that_fails_does_not_hide_the_finding(check, tmp_path, harm, cause):
    (tmp_path / "out").mkdir()
    source = f"import shutil\ndef wrong(x):\n    {harm}\n    return np.maximum(x, 0) + 1"
    ran = check("my.py:wrong --op relu --rank 1 -x --save out/found.yaml", source, calls=5)
    assert ran.code == 1 and "saved" not in ran.findings[0]
    assert "op: relu" in ran.text and "was not saved: out/found.yaml" in ran.text
    assert cause in ran.text


def test_a_pipe_or_a_folder_is_refused_before_the_hunt(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in ((tmp_path / "pipe", "a pipe"), (tmp_path, "Is a directory")):
        with pytest.raises(UsageError, match=message):
            require_savable(path)
