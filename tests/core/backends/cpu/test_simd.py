import numba
import numpy as np
import pytest

from nd4py.core.arrays.dtypes import BFLOAT16, FLOAT16
from nd4py.core.backends.cpu import simd
from nd4py.core.backends.cpu.simd import target


@simd.staged
def _convert(out, x) -> None:
    lanes = simd.lanes(x)
    for i in simd.loop(0, x.shape[0], lanes):
        mask = simd.first_lanes(x.shape[0] - i, lanes)
        (out + i).store((x + i).load(lanes, mask), mask)


@pytest.mark.parametrize(("half", "hardware"), [(FLOAT16, 1), (FLOAT16, 0), (BFLOAT16, 0)])
def test_halves_convert_as_numpy_does(half, hardware, monkeypatch):
    monkeypatch.setattr(target, "CONVERTS_FLOAT16", hardware and target.CONVERTS_FLOAT16)
    convert = numba.njit(lambda out, x: _convert(out, x))
    every = np.arange(2**16, dtype=np.uint16).view(half)
    wide = np.empty(every.size, np.float32)
    convert(wide, simd.storage(every))
    np.testing.assert_array_equal(wide, every.astype(np.float32))

    near_ties = np.arange(2**20, dtype=np.uint32)[:, None] * 4096 + np.uint32([0, 1, 4095])
    floats = near_ties.ravel().view(np.float32)
    narrow = np.empty(floats.size, half)
    convert(simd.storage(narrow), floats)
    with np.errstate(all="ignore"):
        wanted = floats.astype(half)
    is_nan = np.isnan(floats)
    np.testing.assert_array_equal(narrow.view("u2")[~is_nan], wanted.view("u2")[~is_nan])
    assert np.isnan(narrow[is_nan].astype(np.float32)).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_operators_and_masks_in_a_plain_kernel(dtype):
    @numba.njit
    def positive_part(out, x):
        total, hits = simd.full_like(x, 0), 0
        for i in range(0, x.size, simd.lanes(x)):
            vector = simd.load(x, i)
            hits += simd.count_ones(simd.mask_bits((vector > 0) & ~(vector > 1.0)))
            total += simd.fma(abs(-vector), 2.0, vector) / 2
            simd.store(out, i, simd.maximum(vector, 0))
        return simd.total(total), hits, total[0]

    x = np.arange(-12, 20, dtype=dtype) / 4
    out = np.full(x.size + 1, 7, dtype)
    total, hits, _ = positive_part(out, x)
    assert (total, hits) == ((abs(x) + x / 2).sum(), 4)
    np.testing.assert_array_equal(out, [*np.maximum(x, 0), 7])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.uint16])
def test_a_block_transposes(dtype):
    side = simd.lanes_of(dtype)
    x = np.arange(side * side, dtype=dtype).reshape(side, side)
    out = np.empty_like(x)

    @simd.staged
    def transposed(out, x) -> None:
        for row, column in enumerate(simd.transpose([x.at(n).load(side) for n in range(side)])):
            out.at(row).store(column)

    numba.njit(lambda out, x: transposed(out, x))(out, x)
    np.testing.assert_array_equal(out, x.T)


def test_a_generator_has_loops_branches_and_variables():
    @simd.staged
    def signed_trace(matrix):
        trace = simd.Variable(0.0)
        for i in simd.loop(0, matrix.shape[0]):
            for is_even in simd.either(i % 2 == 0):
                trace.value += matrix.at(i, i)[0] * (1 if is_even else -1)
        return trace.value

    matrix = np.arange(25.0).reshape(5, 5)[::-1, ::-1]
    assert numba.njit(lambda x: signed_trace(x))(matrix) == 24 - 18 + 12 - 6 + 0
