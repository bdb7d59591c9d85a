"""The formats against the gguf package, which is ggml's own."""

import numpy as np
import pytest

from nd4py.core import ops
from nd4py.core.blocks.gguf import FORMATS
from nd4py.runner.testing import assert_computes
from tests.core.blocks.others import GGML

gguf = pytest.importorskip("gguf")


def kind_of(name):
    return gguf.GGMLQuantizationType[name.upper()]


@pytest.mark.parametrize("format", [*FORMATS.values(), *GGML], ids=lambda format: format.name)
@np.errstate(all="ignore")
def test_random_bytes_decode_as_in_gguf(format):
    assert (format.size, format.nbytes) == gguf.GGML_QUANT_SIZES[kind_of(format.name)]
    packed = np.random.default_rng(0).integers(0, 256, (600, 3 * format.nbytes), np.uint8)
    theirs = gguf.dequantize(packed, kind_of(format.name))
    np.testing.assert_array_equal(format.decode(packed).astype(np.float32), theirs)
    if format.name in FORMATS:
        np.testing.assert_array_equal(ops.dequantize_blocks(packed, format=format.name), theirs)
        assert_computes(theirs, "dequantize_blocks", packed, format=format.name)


@pytest.mark.parametrize("name", ["q4_0", "q8_0", "mxfp4"])
def test_the_reference_quantiser_gives_the_bytes_of_gguf(name):
    x = np.random.default_rng(0).standard_normal((200, 256), np.float32)
    x[100:] = np.rint(x[100:] * 2)
    theirs = gguf.quantize(x, kind_of(name))
    np.testing.assert_array_equal(FORMATS[name].encode(x), theirs)
    if name != "mxfp4":
        np.testing.assert_array_equal(ops.quantize_blocks(x, format=name), theirs)
