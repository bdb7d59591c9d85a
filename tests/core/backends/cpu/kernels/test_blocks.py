"""The kernels that read block formats."""

import tracemalloc

import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.backends.cpu.runtime.threads import using_threads
from nd4py.core.blocks.gguf import FORMATS, Q4_0, Q8_0
from nd4py.runner.testing import assert_computes


def operands(format, m, n, blocks, dtype=np.float32):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((m, blocks * format.size)).astype(dtype)
    return x, format.random((n, blocks * format.nbytes), rng)


def require_right(format, x, packed):
    got = ops.matmul_blocks(x, packed, format=format.name)
    assert_computes(got, "matmul_blocks", x, packed, format=format.name, precision="strict")


@pytest.mark.parametrize("name", FORMATS)
def test_every_width(name):
    """`test_portability` runs this for other CPUs."""
    x, packed = operands(FORMATS[name], 1, 7, 3)
    require_right(FORMATS[name], x, packed)
    wanted = FORMATS[name].decode(packed).astype(np.float32)
    np.testing.assert_array_equal(ops.dequantize_blocks(packed, format=name), wanted)


@pytest.mark.parametrize("m", [2, 3, 11])
def test_ragged_tiles_of_tokens(m):
    require_right(Q4_0, *operands(Q4_0, m, 5, 3))


def test_bands_of_tokens_on_two_threads():
    with using_threads(2):
        require_right(Q4_0, *operands(Q4_0, 47, 30, 256))


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_dtypes_and_strides(dtype):
    x, packed = operands(Q8_0, 1, 6, 2, dtype)
    require_right(Q8_0, x[:, ::-1], packed[::-1])
    require_right(Q8_0, x, np.asfortranarray(packed))


def test_the_weights_are_not_expanded():
    x, packed = operands(Q4_0, 1, 1024, 64)
    ops.matmul_blocks(x, packed[:8], format="q4_0")
    tracemalloc.start()
    try:
        with using_threads(1):
            ops.matmul_blocks(x, packed, format="q4_0")
        assert tracemalloc.get_traced_memory()[1] < packed.nbytes / 4
    finally:
        tracemalloc.stop()
