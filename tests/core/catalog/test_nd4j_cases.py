"""The cases of libnd4j's own tests, where they lie beside the checkout."""

import json
import subprocess
import sys

import pytest

from tests.support import SHARED, needs_shared

# libnd4j supplies a float32 output there. The case does not, and `size` allocates an int64.
_MISSES_ITS_OUTPUT = "nd4j-shape/DeclarableOpsTests16.test_size_dtype_1"


@pytest.mark.slow
@needs_shared
@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_they_pass(target):
    folders = [str(SHARED / "data" / name) for name in ("nd4j", "nd4j-next")]
    command = ["run", *folders, "--target", target, "--json", "-"]
    done = subprocess.run(
        [sys.executable, "-m", "nd4py.cli.main", *command], capture_output=True, check=False
    )
    cases = json.loads(done.stdout)["cases"]
    others = {case["id"]: case.get("failure") for case in cases if case["status"] != "passed"}
    assert len(cases) > 1250
    assert list(others) == [_MISSES_ITS_OUTPUT], others
