"""What the ops on blocks refuse, and which of other people's answers they admit."""

import numpy as np
import pytest

from nd4py.core import OpError, ops
from nd4py.core.blocks.gguf import FORMATS, MXFP4, Q4_0, Q4_K, Q8_0
from nd4py.runner.testing import assert_computes

F32 = np.float32
each_format = pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)


def passes(got, op, *inputs, format, **keys):
    try:
        assert_computes(got, op, *inputs, format=format.name, **keys)
    except AssertionError as error:
        assert "inconclusive" not in str(error)
        return False
    return True


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, F32)


def awkward_weights():
    """Rows on which a plain quantiser is lucky, or a scale is near its limits."""
    rng, x = np.random.default_rng(1), normal(16, 256)
    rows = (
        x,
        np.rint(x * 2),
        np.where(x > 1, 1, rng.random((16, 1))),
        x[:, :1] * 100 + x,
        x * (rng.random(x.shape) < 0.05),
        x * 10.0 ** rng.uniform(-6, 2, x.shape),
        x * 10.0 ** np.linspace(-44, 37, 16)[:, None],
    )
    return np.vstack(rows).astype(F32)


@np.errstate(all="ignore")
def quantized(format, x, stretch=1.0, rounded=lambda ideal: ideal):
    """By the reference's scales times `stretch`."""
    chosen = dict(format.quantizer(x.reshape(-1, format.size)))
    chosen[format.scales[0].name] *= stretch
    fields = (field for field in format.fields.values() if field.kind == "scale")
    patterns = {one.name: one.nearest(chosen[one.name].reshape(-1, one.count)) for one in fields}
    scale, code, offset = format.parts(format.pack(patterns))
    ideal = rounded((x.reshape(code.shape) - offset) / scale).reshape(-1, format.size)
    return format.pack(patterns | {"qs": format.code.nearest(ideal)}).reshape(len(x), -1)


@pytest.mark.parametrize(
    ("op", "inputs", "format", "message"),
    [
        (
            "quantize_blocks",
            [normal(2, 40)],
            "q4_0",
            "40 weights, which is no whole number of q4_0",
        ),
        ("quantize_blocks", [F32(1)], "q4_0", "must have an axis"),
        ("dequantize_blocks", [np.zeros(35, "u1")], "q8_0", "35 bytes, which is no whole number"),
        ("dequantize_blocks", [np.zeros(34, "i1")], "q8_0", "must be uint8"),
        ("dequantize_blocks", [np.zeros(34, "u1")], "q8_1", "unknown block format 'q8_1'"),
        ("matmul_blocks", [normal(1, 64), np.zeros((1, 18), "u1")], "q4_0", "hold 32 q4_0 weights"),
    ],
)
def test_refusals(op, inputs, format, message):
    with pytest.raises(OpError, match=message):
        getattr(ops, op)(*inputs, format=format)


@each_format
def test_quantisers_with_other_scales_pass(format):
    x = awkward_weights()
    for got in (ops.quantize_blocks(x, format=format.name), quantized(format, x, 8 / 7)):
        assert passes(got, "quantize_blocks", x, format=format)


def test_a_search_that_clips_for_a_smaller_error_passes():
    x = normal(200, 32)
    tried = np.array([quantized(Q4_0, x, stretch) for stretch in np.linspace(0.6, 1.3, 15)])
    best = np.square(Q4_0.decode(tried) - x).sum(-1).argmin(0)
    assert passes(tried[best, np.arange(200)], "quantize_blocks", x, format=Q4_0)


def test_a_fit_through_two_weights_passes():
    """As ggml's search may: a scale twice the plain one, and a minimum that none called for."""
    x = np.tile(F32([1.06, 1.225]), (1, 128))
    wanted = {"d": 0.164 / 63, "dmin": 1.242 / 63, "scales": 63, "mins": 55, "qs": [13, 14] * 128}
    got = Q4_K.pack(
        {name: Q4_K.fields[name].nearest(np.atleast_2d(one)) for name, one in wanted.items()}
    )
    assert passes(got[None], "quantize_blocks", x, format=Q4_K)


@each_format
@pytest.mark.parametrize(
    "fault", [{"stretch": 2}, {"stretch": 0.5}, {"rounded": np.trunc}, {"rounded": np.floor}]
)
def test_faulty_quantisers_fail(format, fault):
    x = normal(64, 256)
    assert not passes(quantized(format, x, **fault), "quantize_blocks", x, format=format)


def test_one_flushed_scale_fails():
    x = normal(50, 32)
    x[7] *= 1e-4
    got = Q8_0.encode(x)
    got[7, :2] = 0
    assert not passes(got, "quantize_blocks", x, format=Q8_0)


def test_weights_beyond_the_format_are_not_judged():
    x = normal(2, 32) * F32([[1], [1e9]])
    got = Q8_0.encode(x)
    got[1, :2] = np.float16([np.inf]).view(np.uint8)
    assert passes(got, "quantize_blocks", x, format=Q8_0)


def in_int8(x, block=32, largest=127, rounded=np.rint):
    blocks = x.reshape(len(x), -1, block)
    step = np.abs(blocks).max(-1, keepdims=True) / largest
    return (rounded(blocks / step) * step.astype(np.float16)).reshape(x.shape)


def apart(format, packed, x, summed):
    """Scales times sums of stored codes, and offsets times the sums of `summed`, in float32."""
    parts = (
        one.reshape(len(packed), -1, one.shape[-1]).astype(F32) for one in format.parts(packed)
    )
    (scale, code, offset), zero = parts, format.code.zero
    x, summed = (one.reshape(len(x), -1, format.group) for one in (x, summed))
    total = (np.einsum("mgi,ngi->mng", x, code + zero) * scale[..., 0]).sum(-1)
    return total + summed.sum(-1) @ (offset - zero * scale)[..., 0].T


@pytest.mark.parametrize("format", [Q4_0, Q4_K], ids=lambda format: format.name)
def test_offsets_may_be_summed_apart(format):
    """Most weights are zero, so nearly all that is summed cancels."""
    x, weights = normal(3, 512) + 50, normal(9, 512, seed=1)
    packed = format.encode(weights * (np.arange(512) % 16 == 0))
    got = apart(format, packed, x, x)
    assert passes(got, "matmul_blocks", x, packed, format=format)
    assert not passes(got * F32(1.002), "matmul_blocks", x, packed, format=format)


@each_format
@pytest.mark.parametrize(
    "x", [normal(4, 512), np.where(normal(4, 512) > 1, F32(1), F32(0.5))], ids=["normal", "ties"]
)
def test_int8_passes_only_if_it_is_declared(format, x):
    packed, rounded = format.encode(normal(30, 512, seed=1) + 0.5), in_int8(x, format.size)
    for got in (apart(format, packed, rounded, rounded), apart(format, packed, in_int8(x), x)):
        assert passes(got, "matmul_blocks", x, packed, format=format, precision="int8")
        assert not passes(got, "matmul_blocks", x, packed, format=format)


@pytest.mark.parametrize("format", [Q4_0, Q8_0, MXFP4], ids=lambda format: format.name)
@pytest.mark.parametrize(
    "fault",
    [
        lambda x: in_int8(x, largest=31),
        lambda x: in_int8(x, rounded=np.trunc),
        lambda x: in_int8(x) * F32(1.02),
        lambda x: in_int8(x) * (np.arange(512) > 0),
    ],
    ids=["6 bits", "truncated", "2% too large", "a lost weight"],
)
def test_int8_stays_sharp(format, fault):
    x, packed = normal(8, 512), format.encode(normal(100, 512, seed=1))
    got = fault(x) @ format.decode(packed).astype(F32).T
    assert not passes(got, "matmul_blocks", x, packed, format=format, precision="int8")


def test_an_int8_scale_may_underflow_float16():
    """The whole result is then lost. These weights are nearly minus their offsets."""
    x = normal(20, 32) * F32(1e-7)
    x[0] *= 1e7
    packed = Q4_0.pack({"d": Q4_0.fields["d"].nearest(np.ones((9, 1, 1))), "qs": [[15]]})
    for summed in (in_int8(x), x):
        got = apart(Q4_0, packed, in_int8(x), summed)
        assert passes(got, "matmul_blocks", x, packed, format=Q4_0, precision="int8")
