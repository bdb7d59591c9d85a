"""The tuned paths are right at narrower vector widths, and compile for aarch64.

Each test runs other tests again, in a process for which Numba has been told of another CPU.
"""

import platform

import pytest

from nd4py.core.backends.cpu.simd import FEATURES
from tests.core.backends.cpu.processes import run

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or "avx2" not in FEATURES, reason="it needs a CPU with AVX2"
)

_CPUS = {
    "avx2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c,+bmi,+bmi2"},
    "baseline": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""},
    # Like NEON: vectors of 16 bytes, fused multiplies and float16 conversions.
    "like-arm": {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+avx,+fma,+f16c"},
}
_TUNED = """
    matmul conv2d conv2d_bp conv2d_winograd depthwise_conv2d maxpool2d avgpool2d attention softmax
    layer_norm rms_norm group_norm rope swiglu gelu exp tanh reduce_sum reduce_max argmax reorder
    cast quantize top_k cross_entropy encode_threshold decode_threshold encode_bitmap decode_bitmap
    skipgram cbow sort matmul_blocks
"""


_HERE = "tests/core/backends/cpu"


def _kernel_tests(*points):
    return [
        f"tests/core/catalog/test_kernels.py::test_kernel_is_within_the_bound[{p}]" for p in points
    ]


_SAMPLE = [
    *_kernel_tests("matmul-float16", "encode_threshold-float32"),
    f"{_HERE}/test_engines.py::test_reorders_between_the_layouts[(7, 19, 17, 18)]",
    f"{_HERE}/test_engines.py::test_softmax[sample]",
    f"{_HERE}/test_maths.py::test_a_function_is_within_a_few_ulps[exp-float32]",
    f"{_HERE}/test_maths.py::test_a_function_is_within_a_few_ulps[tanh-float32]",
    *(f"{_HERE}/kernels/test_blocks.py::test_every_width[{name}]" for name in ("q4_0", "mxfp4")),
    "--exhaustive",
]
_EVERYTHING = [
    *_kernel_tests(*(f"{op}-float32" for op in _TUNED.split()), "matmul-float16"),
    *(f"{_HERE}/test_{name}.py" for name in ("engines", "maths", "simd")),
    f"{_HERE}/kernels",
    *("--exhaustive", "-k", "not sweep and not every_float32"),
]
_selections = pytest.mark.parametrize(
    "tests",
    [
        pytest.param(_SAMPLE, id="sample", marks=pytest.mark.slow),
        pytest.param(_EVERYTHING, id="all", marks=pytest.mark.exhaustive),
    ],
)


@_selections
@pytest.mark.parametrize(("cpu", "width"), [("avx2", 32), ("baseline", 16)])
def test_other_vector_widths(cpu, width, tests):
    script = f"""
        import sys, pytest
        from nd4py.core.backends.cpu import simd

        assert simd.VECTOR_BYTES == {width}
        sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
    """
    assert "passed" in run(script, *tests, **_CPUS[cpu])


@pytest.mark.exhaustive
@pytest.mark.parametrize("cpu", ["avx2", "baseline"])
@pytest.mark.parametrize("op", _TUNED.split())
def test_check_finds_nothing_at_other_widths(cpu, op):
    script = "from nd4py.cli.main import main; main()"
    run(script, "check", "--op", op, "--calls", 200, "--budget", 600, **_CPUS[cpu])


@_selections
def test_every_module_compiles_for_aarch64(tests, tmp_path):
    """The code is generated as for ARM and runs here. Each module is compiled for ARM as well."""
    script = r"""
        import re, sys
        from unittest.mock import patch
        import numba, pytest
        from llvmlite import binding as llvm

        with patch("platform.machine", lambda: "aarch64"):
            from nd4py.core.backends.cpu import simd
        from nd4py.core.backends.cpu.runtime.cache import KernelCache
        from nd4py.core.backends.cpu.tiling.machine import Machine

        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine(opt=2)
        machines, compile_here = [], Machine.compile

        def compile_for_arm(text):
            # Numba links in its reference counting as built for the host. It becomes a plain call.
            text = text.replace("llvm.x86.atomic.", "host.atomic.").replace(" immarg", "")
            assert "llvm.x86" not in text
            module = llvm.parse_assembly(re.sub(r'"target-(cpu|features)"="[^"]*"', "", text))
            module.triple, module.data_layout = arm.triple, str(arm.target_data)
            machines.append(arm.emit_object(module)[18])

        def compile_for_both(machine, module, entry):
            code = compile_here(machine, module, entry)
            compile_for_arm(str(module))
            return code

        Machine.compile = compile_for_both
        KernelCache.save_overload = lambda _, __, made: compile_for_arm(made.library.get_llvm_str())
        status = pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]])
        assert (simd.VECTOR_BYTES, simd.REGISTERS) == (16, 32)
        assert len(machines) > 10 and set(machines) == {183}  # ELF's number for aarch64
        sys.exit(status)
    """
    assert "passed" in run(script, *tests, ND4PY_CACHE_DIR=tmp_path, **_CPUS["like-arm"])
