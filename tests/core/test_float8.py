"""Casts to and from the float8 dtypes, ops that move them, and `scaled_matmul`."""

import ml_dtypes
import numpy as np
import pytest

from nd4py.core import OpError, ops
from nd4py.core.arrays import dtypes
from tests.core.backends.cuda.devices import needs

every_float8 = pytest.mark.parametrize("dtype", dtypes.FLOAT8S, ids=str)
every_target = pytest.mark.parametrize(
    "target",
    ["reference", "cpu", *(pytest.param(one, marks=needs(one)) for one in ("cuda-sim", "cuda"))],
)
E4M3 = dtypes.E4M3FN


def every_value(dtype):
    return np.arange(2 ** (8 * dtype.itemsize)).astype(f"u{dtype.itemsize}").view(dtype)


def around_every_tie(dtype):
    """float32s at each value and each tie, a step to either side, and far out."""
    values = every_value(dtype).astype(np.float64)
    values = np.unique([0, *values[np.isfinite(values)]])
    ties = (values[1:] + values[:-1]) / 2
    edge = values[-1] + (values[-1] - values[-2]) / 2
    points = np.array([*values, *ties, edge, 1.5 * values[-1], 3e38, 1e-45, np.inf, np.nan], "f4")
    points = np.concatenate(
        [points, *(np.nextafter(points, np.float32(end)) for end in (0, np.inf))]
    )
    return np.unique(np.concatenate([points, -points]).view(np.uint32)).view(np.float32)


def sources(dtype, target):
    """The simulator is too slow for every half."""
    ties = around_every_tie(dtype)
    return [ties] if target == "cuda-sim" else [ties, *map(every_value, dtypes.HALVES)]


def assert_same(got, wanted):
    """Equal bits, but for those of a NaN."""
    assert got.dtype == wanted.dtype
    is_nan = np.isnan(wanted.astype(np.float32))
    np.testing.assert_array_equal(np.isnan(got.astype(np.float32)), is_nan)
    bits = f"u{got.itemsize}"
    np.testing.assert_array_equal(got.view(bits)[~is_nan], wanted.view(bits)[~is_nan])


@pytest.fixture(autouse=True)
def _quietly():
    with np.errstate(all="ignore"):
        yield


@every_target
@every_float8
def test_casts_agree_with_ml_dtypes_on_every_value(dtype, target):
    codes = every_value(dtype)
    assert_same(ops.cast(codes, dtype="float32", target=target), codes.astype(np.float32))
    limits = ml_dtypes.finfo(dtype)
    for x in sources(dtype, target):
        wide = x.astype(np.float32)
        assert_same(ops.cast(x, dtype=dtype, target=target), wide.astype(dtype))
        clipped = wide.clip(float(limits.min), float(limits.max)).astype(dtype)
        assert_same(ops.cast(x, dtype=dtype, saturate=True, target=target), clipped)


@every_float8
def test_casts_agree_with_pytorch_on_every_value(dtype):
    torch = pytest.importorskip("torch")
    from nd4py.core.arrays.tensors import as_numpy, as_tensor

    theirs, codes = getattr(torch, dtype.name), every_value(dtype)
    assert_same(ops.cast(codes, dtype="float32"), as_numpy(as_tensor(codes).float()))
    saturates = bool(torch.tensor(torch.inf).to(theirs).float().isfinite())
    for x in sources(dtype, "cpu"):
        # PyTorch drops the sign that e8m0 lacks, where ml_dtypes gives NaN.
        x = x[~(x.astype(np.float32) <= 0)] if dtype == dtypes.E8M0FNU else x
        wanted = as_numpy(as_tensor(x).to(theirs))
        assert_same(ops.cast(x, dtype=dtype, saturate=saturates), wanted)


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_float64_is_rounded_once(target):
    x = np.array([1.0625, 1.0625 + 2**-40, 1.1875 - 2**-40, 464, 464 + 2**-40, 2**-10 + 2**-60])
    got = ops.cast(x, dtype=E4M3, target=target).astype(np.float64)
    np.testing.assert_array_equal(got, [1, 1.125, 1.125, 448, np.nan, 2**-9])


def test_a_move_keeps_every_bit():
    codes = every_value(dtypes.E5M2).reshape(16, 16)
    rows = np.array([15, 7, 7])
    assert ops.transpose(codes).tobytes() == codes.T.tobytes()
    assert ops.gather(codes, rows, axis=0).tobytes() == codes[rows].tobytes()
    assert ops.concat([codes, codes], axis=0).tobytes() == 2 * codes.tobytes()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: ops.add(x, x), "a float8 is for storage, so `cast` it first$"),
        (lambda x: ops.exp(x), "must be a float, not float8_e4m3fn; a float8 is for storage"),
        (lambda x: ops.matmul(x, x), "or use `scaled_matmul`"),
        (lambda x: ops.concat([x, x.astype("f4")], axis=0), "have no common dtype"),
        (lambda x: ops.cast(x, dtype="float16", saturate=True), "saturate is for a float8"),
        (lambda x: dtypes.set_default_dtype(x.dtype), "cannot be a default dtype"),
        (
            lambda x: ops.scaled_matmul(x, x, np.ones((3, 1), "f4"), 1.0),
            r"a_scale of shape \[3, 1\] does not fit a of shape \[2, 2\]",
        ),
    ],
)
def test_what_makes_no_sense_is_refused(call, words):
    with pytest.raises(OpError, match=words):
        call(np.ones((2, 2), E4M3))


@every_target
@pytest.mark.parametrize(
    ("a_grid", "a_block", "b_grid", "b_block", "block"),
    [
        ((), (5, 12), (1,), (12, 7), None),
        ((5,), (1, 12), (7,), (12, 1), None),
        ((5, 2), (1, 6), (2, 2), (6, 4), None),  # Evenly where it can be, else by a power of two.
        ((5, 2), (1, 8), (2, 1), (8, 7), 8),
    ],
)
def test_each_scale_goes_with_its_block(a_grid, a_block, b_grid, b_block, block, target):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-4, 5, (5, 12)), rng.integers(-4, 5, (7, 12)).T
    a_scale, b_scale = (2.0 ** rng.integers(-3, 4, grid) for grid in (a_grid, b_grid))

    def scaled(x, scales, block):
        rows = -(-len(x) // block[0])
        return x * np.kron(np.reshape(scales, (rows, -1)), np.ones(block))[: len(x), : x.shape[1]]

    scales = np.asarray(a_scale, np.float32), np.asarray(b_scale).astype(dtypes.E8M0FNU)
    got = ops.scaled_matmul(
        a.astype(E4M3), b.astype(dtypes.E5M2), *scales, block=block, target=target
    )
    assert got.dtype == np.float32
    np.testing.assert_array_equal(got, scaled(a, a_scale, a_block) @ scaled(b, b_scale, b_block))
