"""Every kernel compiles for sm_80 and sm_90, without float64 in float32 and without spills."""

import ast
import importlib
import pkgutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda

from nd4py.core import dispatch
from nd4py.core.arrays import dtypes
from nd4py.core.backends.cuda import kernels
from nd4py.core.backends.cuda.arguments import flatten
from nd4py.core.backends.cuda.device import Kernel
from nd4py.core.backends.cuda.engine import CudaEngine
from nd4py.core.backends.cuda.views import flat
from nd4py.core.declare.samples import sample_calls
from tests.core.backends.cuda.inspection import ARCHITECTURES, Launch, Recorder
from tests.core.backends.cuda.test_ops import OURS, SHUFFLED
from tests.core.backends.cuda.workloads import WORKLOADS, Bench
from tests.support import some

# The specification of word2vec takes its learning rate and a table's index in float64.
_WORD2VEC = {"word2vec_steps", "skipgram", "cbow"}
# These cancel too much for float32.
_GAMMA_FAMILY = {"betainc", "digamma", "igamma", "igammac", "lgamma", "polygamma", "zeta"}
# NVIDIA's own sinf, cosf and tanf reduce a huge angle in float64.
# Our RoPE takes its angles in float64 itself.
_ANGLES = {"rope_positions", "rope_positions_bp", "sin", "cos", "tan"}
# These compute from their arguments, which are float64.
_FROM_ARGUMENTS = {"fill", "histogram_fixed_width", "lin_space"}
# One rounding of a coordinate, an overlap or a limit would choose another pixel, box or element.
_CHOOSING = {op.name for op in OURS if "resize" in op.name or "suppression" in op.name}
_CHOOSING |= {"choose", "histogram"}
# A draw has 53 random bits, which its distribution's tails need.
_DRAWS = {"bernoulli", "multinomial", "sample_logits"}
_DRAWS |= {
    f"random_{kind}"
    for kind in ("exponential", "gamma", "multinomial", "normal", "poisson", "uniform")
}
_WIDE_ON_PURPOSE = _WORD2VEC | _GAMMA_FAMILY | _ANGLES | _FROM_ARGUMENTS | _CHOOSING | _DRAWS
_SLOW, _SWEEP = pytest.mark.slow, pytest.mark.exhaustive


@cache
def launches(dtype):
    """By workload, the kernels that no earlier one launched."""
    engine, found = CudaEngine(Recorder()), {}
    for name, workload in WORKLOADS.items():
        workload(Bench(engine, dtype))
        found[name] = engine.device.take()
    return found


def require_sound(launch, allows_float64):
    for capability in ARCHITECTURES:
        build = launch.build(capability)
        words = []
        flatten(launch.args, words)
        assert ".target sm_{}{}".format(*capability) in build.ptx
        assert build.cubin.startswith(b"\x7fELF")
        assert build.parameters == len(words), build.name
        assert build.spilled_bytes == 0, build.name
        assert build.registers * launch.kernel.threads <= 65536, build.name
        assert allows_float64 or not build.float64_instructions, build.name


@pytest.mark.parametrize(
    "dtype",
    [pytest.param(d, marks=_SLOW if d == np.float32 else _SWEEP, id=d.name) for d in dtypes.FLOATS],
)
@pytest.mark.parametrize("name", WORKLOADS)
def test_engine_kernels(name, dtype):
    for launch in some(launches(dtype)[name]):
        require_sound(launch, dtype == np.float64 or name in _WIDE_ON_PURPOSE)


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=_SLOW if op.name in SHUFFLED[:4] else _SWEEP, id=op.name)
        for op in OURS
        if dtypes.FLOAT32 in op.dtypes
    ],
)
def test_op_kernels(op, monkeypatch):
    engine = CudaEngine(Recorder())
    monkeypatch.setattr(dispatch, "load_engine", lambda target: engine)
    [call] = sample_calls(op, dtypes.FLOAT32, 1)
    dispatch.run(call, target="cuda")
    is_wide = any(array.dtype == np.float64 for array in (*call.arrays, *call.results))
    for launch in some(engine.device.take()):
        require_sound(launch, is_wide or op.name in _WIDE_ON_PURPOSE)


@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(d, marks=_SLOW if d == dtypes.E5M2 else _SWEEP, id=d.name)
        for d in dtypes.FLOAT8S
    ],
)
def test_float8_casts(dtype):
    engine = CudaEngine(Recorder())
    wide, narrow = engine.empty((4096,), dtypes.BFLOAT16), engine.empty((4096,), dtype)
    engine.copy(narrow, wide)
    engine.copy(wide, narrow)
    for launch in some(engine.device.take()):
        require_sound(launch, allows_float64=False)


def test_the_workloads_reach_every_kernel():
    launched = {
        one.kernel.function.__name__ for found in launches(dtypes.FLOAT32).values() for one in found
    }
    declared = set()
    for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
        tree = ast.parse(Path(importlib.import_module(module.name).__file__).read_text())
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        declared |= {call.args[0].id for call in calls if getattr(call.func, "id", "") == "Kernel"}
    assert set(some(declared)) <= launched


def test_aligned_arrays_are_read_sixteen_bytes_at_a_time():
    for launch in some(launches(dtypes.FLOAT32)["aligned_arrays_move_in_packs"]):
        assert "ld.global.v4" in launch.build(ARCHITECTURES[-1]).ptx


def _built(function, threads=1024, resident_blocks=None):
    array = CudaEngine(Recorder()).empty((256,), dtypes.FLOAT32)
    launch = Launch(Kernel(function, threads, resident_blocks), (flat(array),))
    return launch.build(ARCHITECTURES[-1])


def test_a_widened_literal_is_found():
    def widening(x):
        x[0] = x[0] * 0.1

    assert "mul.f64" in _built(widening).float64_instructions


def test_a_spill_is_found():
    def hoarding(x):
        held = cuda.local.array(48, np.float32)
        for place in range(48):
            held[place] = x[place + cuda.threadIdx.x]
        cuda.syncthreads()
        for place in range(48):
            x[place + cuda.threadIdx.x] = held[47 - place]

    assert _built(hoarding, resident_blocks=2).spilled_bytes > 0
