"""The ggml target of the examples, on the real library."""

import os
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from tests.cli.plugins.test_entry_points import installed
from tests.cli.run.cli import nd4py, run, write
from tests.support import ROOT

EXAMPLE = ROOT / "examples/ggml"
LIBRARY = Path(os.environ.get("GGML_LIB", "absent"))
needs_ggml = pytest.mark.skipif(
    not (LIBRARY / "libggml-cpu.so").exists(), reason="GGML_LIB names no folder that holds ggml"
)


@pytest.fixture
def env(tmp_path):
    groups = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]
    write(tmp_path, installed("nd4py_ggml", groups))
    folders = [str(tmp_path), str(EXAMPLE), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


def test_without_the_library_it_says_where_to_point(tmp_path, env):
    done = nd4py(tmp_path, "ops", "--target", "ggml", env=env | {"GGML_LIB": str(tmp_path)})
    assert done.code == 2 and "set GGML_LIB" in done.err


@needs_ggml
@pytest.mark.slow
def test_every_mapping_computes_its_op(tmp_path, env):
    words = "check --all --target ggml --dtype float32 --calls 2 --budget 600 --known"
    done = nd4py(tmp_path, *words.split(), str(EXAMPLE / "known.yaml"), env=env)
    assert done.code == 0 and "skipped" not in done.out, done.out


@needs_ggml
@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_each_known_finding_also_shows_without_nd4py(tmp_path, env):
    cases = run(tmp_path, str(EXAMPLE / "known.yaml"), "--target", "ggml", env=env).report["cases"]
    assert {case["status"] for case in cases} == {"xfailed"}
    flags = [f"-I{LIBRARY.parent}/include", f"-L{LIBRARY}", f"-Wl,-rpath,{LIBRARY}"]
    flags += ["-lggml-cpu", "-lggml-base", "-lm", "-o", tmp_path / "faults"]
    subprocess.run(["cc", EXAMPLE / "faults.c", *flags], check=True)
    shown = subprocess.run(tmp_path / "faults", capture_output=True, text=True)
    ops = [line.partition(":")[0] for line in shown.stdout.splitlines()]
    assert set(ops) == {case["op"] for case in cases} and shown.returncode == len(ops)


@needs_ggml
@pytest.mark.slow
@pytest.mark.parametrize("op", ["matmul_blocks", "quantize_blocks", "dequantize_blocks"])
def test_its_kernels_on_blocks_pass_with_no_tolerance(tmp_path, env, op):
    words = f"check --op {op} --target ggml --max-size 1024 --calls 600 --budget 600 --json -"
    (case,) = nd4py(tmp_path, *words.split(), env=env).cases.values()
    assert case["status"] == "passed"
    assert case["coverage"]["hazards"]["arguments"] == ["format=q4_0|q8_0|q4_k|q6_k|mxfp4|nvfp4"]
