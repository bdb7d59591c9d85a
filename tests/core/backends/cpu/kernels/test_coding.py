"""The coding kernels against their references, bit for bit. The suites hold the written cases."""

import numpy as np
import pytest

from nd4py.core import OpError, ops
from nd4py.core.arrays import dtypes
from nd4py.core.declare import find_op
from nd4py.core.declare.call import bind

every_float = pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
SIZES = [0, 1, 2, 15, 16, 17, 31, 32, 33, 64, 97, 1000, 9001]


def gradients(size, density, dtype, seed=0):
    rng = np.random.default_rng([seed, size])
    edges = [0.3, -0.3, 0.15, -0.15, 7, -7, np.inf, -np.inf, np.nan, -0.0]
    large = np.where(rng.random(size) < 0.5, rng.choice(edges, size), rng.normal(0, 2, size))
    return np.where(rng.random(size) < density, large, rng.uniform(-0.1, 0.1, size)).astype(dtype)


def assert_same_bits(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def assert_codes_as_reference(code, x, **args):
    encode, decode = getattr(ops, f"encode_{code}"), getattr(ops, f"decode_{code}")
    wanted = encode(x.copy(), target="reference", **args)
    got = encode(x, **args)
    assert got[0] is x
    assert_same_bits(got, wanted)
    restored = decode(x, got[1], target="reference")
    assert_same_bits([decode(x, got[1]), x], [restored, wanted[0]])
    assert_same_bits([decode(x, got[1], out=x)], [restored])


@every_float
@pytest.mark.parametrize("code", ["threshold", "bitmap"])
def test_every_size_and_density(code, dtype):
    for size in SIZES:
        for density in (0, 0.02, 0.5, 1):
            assert_codes_as_reference(code, gradients(size, density, dtype), threshold=0.3)


@pytest.mark.parametrize("boundary", [0, 1, 2, 31, 32, 33, 63, 64, 65, 300, 10**12])
@pytest.mark.parametrize("density", [0.1, 1])
def test_the_lowest_positions_win_a_boundary(boundary, density):
    x = gradients(1000, density, np.float32)
    assert_codes_as_reference("threshold", x, threshold=0.1, boundary=boundary)


@pytest.mark.parametrize("boundary", [None, 16_384, 16_385, 50_001])
@pytest.mark.parametrize("densities", [(1, 1), (1, 0), (0.001, 0.9), (0.2, 0.001, 1)], ids=str)
def test_a_message_grows_however_its_hits_are_spread(densities, boundary):
    x = np.concatenate([gradients(100_003, density, np.float32) for density in densities])
    assert_codes_as_reference("threshold", x, threshold=0.1, boundary=boundary)


def test_a_short_message_does_not_keep_a_long_buffer():
    x = np.zeros(1_000_000, np.float32)
    x[:20_000] = 1
    _, message = ops.encode_threshold(x, threshold=1)
    assert message.base.nbytes <= 2 * message.nbytes


@pytest.mark.parametrize("hits", [[0], [999], [0, 999], [998, 999], [31, 32]])
def test_two_hits_are_found_anywhere(hits):
    x = np.zeros(1000, np.float32)
    x[hits] = 1
    _, message = ops.encode_threshold(x, threshold=1)
    assert message[4:].tolist() == [hit + 1 for hit in hits if len(hits) > 1]


@pytest.mark.parametrize("code", ["threshold", "bitmap"])
def test_a_view_is_coded_in_logical_order_and_its_gaps_survive(code):
    base = gradients(40 * 30, 0.5, np.float32).reshape(40, 30)
    gaps = base[1::2].copy()
    assert_codes_as_reference(code, base[::2, ::-1].T, threshold=0.3)
    assert_same_bits([base[1::2]], [gaps])


@every_float
def test_a_bitmap_step_too_small_to_halve(dtype):
    step = float(
        dtypes.finfo(np.dtype(np.float32) if dtype.itemsize == 8 else dtype).smallest_subnormal
    )
    x = (np.array([0.0, -0.0, 1, -1, 2, -2]) * step).astype(dtype)
    assert_codes_as_reference("bitmap", x, threshold=step)


def test_a_bitmap_is_split_over_threads():
    assert_codes_as_reference("bitmap", gradients(1_200_007, 0.5, np.float32), threshold=0.3)


@pytest.mark.parametrize("threshold", [1e-9, 1e5])
def test_a_threshold_must_be_a_step_in_the_dtype_of_the_data(threshold):
    with pytest.raises(OpError, match="finite and above 0 as float16"):
        ops.encode_threshold(np.ones(4, np.float16), threshold=threshold)


def test_another_output_gets_a_copy_of_the_residual():
    x, out = np.float32([2, -3]), np.zeros(2, np.float32)
    ops.execute("encode_threshold", [x], [out, np.zeros(6, np.int32)], targs=[1])
    assert x.tolist() == out.tolist() == [1, -2]


def test_a_bad_entry_is_named_and_nothing_is_written():
    x, message = np.float32([1, 2, 3]), np.int32([2, 3, 1065353216, 0, 1, -(2**31)])
    with pytest.raises(OpError, match="word 5 of the message must be a position from 1 to 3"):
        ops.decode_threshold(x, message, out=x)
    assert x.tolist() == [1, 2, 3]


def test_the_traffic_counts_only_what_is_touched():
    x = np.zeros(1000, np.float32)
    x[[10, 20, 30]] = 1

    def traffic(op, *inputs, **args):
        return bind(find_op(op), inputs, args).byte_count()

    assert traffic("encode_threshold", x, threshold=1) == 4 * (1000 + 3 + 7)
    assert traffic("encode_threshold", x, threshold=1, boundary=2) == 4 * (21 + 2 + 6)
    assert traffic("decode_threshold", x, ops.encode_threshold(x, threshold=1)[1]) == 4 * (6 + 7)
