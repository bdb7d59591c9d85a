"""The built-in formats against the gguf package, which is ggml's own."""

import numpy as np
import pytest

from nd4py.core.blocks.gguf import FORMATS

gguf = pytest.importorskip("gguf")


def kind_of(name):
    return gguf.GGMLQuantizationType[name.upper()]


@pytest.mark.parametrize("name", FORMATS)
def test_random_bytes_decode_as_in_gguf(name):
    format = FORMATS[name]
    assert (format.size, format.nbytes) == gguf.GGML_QUANT_SIZES[kind_of(name)]
    packed = np.random.default_rng(0).integers(0, 256, (600, 3 * format.nbytes), np.uint8)
    with np.errstate(all="ignore"):
        theirs = gguf.dequantize(packed, kind_of(name))
        np.testing.assert_array_equal(format.decode(packed).astype(np.float32), theirs)


@pytest.mark.parametrize("name", ["q4_0", "q8_0", "mxfp4"])
def test_the_reference_quantiser_gives_the_bytes_of_gguf(name):
    x = np.random.default_rng(0).standard_normal((200, 256), np.float32)
    np.testing.assert_array_equal(FORMATS[name].encode(x), gguf.quantize(x, kind_of(name)))
