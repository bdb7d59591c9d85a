"""The public functions take whatever NumPy calls an array, and refuse before they write."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal

from nd4py.core import OpError, ops

X = np.arange(12, dtype=np.float32).reshape(3, 4) / 4


def _unaligned(values):
    array = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), 1)
    array[...] = values
    return array


def _field(values):
    """Its strides are no multiple of its elements' size."""
    records = np.zeros(values.shape, [("value", values.dtype), ("tag", "u1")])
    records["value"] = values
    return records["value"]


def _read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


def _swapped(values):
    return values.astype(values.dtype.newbyteorder())


class _Subclass(np.ndarray):
    pass


class _Foreign:
    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


_WRITABLE = [_unaligned, _field, _swapped, np.asfortranarray, lambda x: x.copy().view(_Subclass)]
_CALLS = {
    "add": (lambda x, **out: ops.add(x, x, **out), X + X),
    "sum": (lambda x, **out: ops.reduce_sum(x, axis=0, **out), X.sum(0)),
    "matmul": (lambda x, **out: ops.matmul(x, x, transpose_b=True, **out), X @ X.T),
    "reshape": (lambda x, **out: ops.reshape(x, shape=(4, 3), **out), X.reshape(4, 3)),
}


@pytest.mark.parametrize("name", _CALLS)
@pytest.mark.parametrize("form", [*_WRITABLE, _read_only, np.ndarray.tolist, _Foreign, memoryview])
def test_any_array_is_an_input(name, form):
    call, wanted = _CALLS[name]
    for _ in range(3):  # The third call may take a shortcut.
        assert_array_equal(call(form(X)), wanted, strict=True)


@pytest.mark.parametrize("name", _CALLS)
@pytest.mark.parametrize("form", _WRITABLE)
def test_any_writable_array_is_an_output(name, form):
    call, wanted = _CALLS[name]
    for _ in range(3):
        out = form(np.full_like(wanted, -1))
        assert call(X, out=out) is out
        assert_array_equal(out, wanted)


@pytest.mark.parametrize("form", _WRITABLE)
def test_an_output_that_is_read_too(form):
    out = form(np.ones((3, 3), np.float32))
    ops.matmul(X, X.T, beta=2, out=out)
    assert_array_equal(out, X @ X.T + 2)


@pytest.mark.parametrize("form", _WRITABLE)
def test_changes_reach_the_callers_own_array(form):
    x, y = form(X.copy()), form(X.copy())
    ops.execute("neg", [x], inplace=True)
    assert_array_equal(x, -X)
    if not y.dtype.isnative:
        with pytest.raises(OpError, match="byte-swapped"):
            ops.encode_threshold(y, threshold=2)
        return
    ops.encode_threshold(y, threshold=2)
    assert_array_equal(y, np.where(X >= 2, X - 2, X))


def test_a_list_cannot_be_changed_in_place():
    with pytest.raises(OpError, match="must be an array"):
        ops.execute("neg", [[1.0, 2.0]], inplace=True)


@pytest.mark.parametrize(
    ("given", "dtype", "wanted"),
    [
        ((np.ones(2, np.float16), 2.5), np.float16, [3.5, 3.5]),
        ((np.ones(2, np.int8), 2), np.int8, [3, 3]),
        ((np.ones(2, np.int8), 0.5), np.float64, [1.5, 1.5]),
        ((np.ones(2, np.float32), np.float64(2)), np.float64, [3, 3]),
        (([1, 2], [3, 4]), np.int64, [4, 6]),
        ((1.5, 2.0), np.float32, 3.5),
    ],
)
def test_python_numbers_take_the_dtype_beside_them(given, dtype, wanted):
    assert_array_equal(ops.add(*given), np.array(wanted, dtype), strict=True)


def test_a_python_list_beside_float64_keeps_its_digits():
    assert ops.add(np.zeros(1), [0.1]).tolist() == [0.1]


def test_a_python_number_follows_the_data_and_not_a_mask_or_an_index():
    x = np.zeros(2, np.float16)
    assert ops.select(np.array([True, False]), x, 0.5).dtype == np.float16
    assert ops.gather(np.arange(5000, dtype=np.float16) % 7, 4).tolist() == 4


@pytest.mark.parametrize(
    "bad",
    [
        "text",
        [[1], [2, 3]],
        [None],
        np.ones(2, complex),
        {"a": 1},
        300,
        np.ma.masked_equal([1, 2], 1),
    ],
    ids=repr,
)
def test_what_is_no_array_of_numbers_is_refused(bad):
    with pytest.raises(OpError, match="add: "):
        ops.add(np.ones(2, np.int8), bad)


@pytest.mark.parametrize("size", [40, 100_000])
def test_an_output_may_overlap_an_input(size):
    memory = np.arange(size + 1, dtype=np.float32)
    wanted = memory[:-1] * 2
    ops.add(memory[:-1], memory[:-1], out=memory[1:])
    assert_array_equal(memory[1:], wanted)
    ops.neg(memory[1:], out=memory[:0:-1])
    assert_array_equal(memory[:0:-1], -wanted)


def test_an_input_may_be_the_output():
    square = X[:, :3].copy()
    wanted = square @ square
    assert_array_equal(ops.matmul(square, square, out=square), wanted)
    assert_array_equal(ops.permute(square, out=square), wanted.T)
    assert_allclose(ops.softmax(square, out=square).sum(-1), 1, rtol=1e-6)
    x = X.copy()
    assert_array_equal(ops.subtract(x, x[0], out=x), X - X[0])


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (_read_only(np.zeros_like(X)), "read-only"),
        (as_strided(np.zeros(12, np.float32), (3, 4), (4, 4)), "share memory"),
        (as_strided(np.zeros(12, np.float32), (3, 4), (0, 4)), "share memory"),
        (np.zeros((4, 3), np.float32), r"shape \[3, 4\]"),
        (np.zeros((3, 4), np.int32), "must be float32"),
        (np.zeros((3, 4)).tolist(), "outputs"),
        (0.0, "must be an array"),
    ],
)
def test_a_bad_output_is_refused_and_left_alone(out, message):
    with pytest.raises(OpError, match=message):
        ops.exp(X, out=out)
    assert not np.any(out)


def test_a_refusal_of_the_last_output_or_index_writes_nothing():
    values, table = np.zeros((3, 2), np.float32), np.zeros((3, 4), np.float32)
    with pytest.raises(OpError, match="output 1"):
        ops.top_k(X, k=2, out=(values, np.zeros((3, 1), np.int64)))
    with pytest.raises(OpError, match="share memory"):
        ops.moments(X, axis=1, out=(values[:, 0], values[::-1, 0]))
    with pytest.raises(OpError):
        ops.gather(X, np.array([0, 1, 3]), axis=0, out=table)
    assert not values.any() and not table.any()


@pytest.mark.parametrize(
    "given",
    [
        {"inputs": X[:1]},
        {"inputs": [X], "outputs": X.copy()},
        {"inputs": [X], "targs": 0.5},
        {"inputs": [X], "dargs": "float32"},
    ],
)
def test_execute_refuses_one_value_in_place_of_a_list(given):
    with pytest.raises(OpError, match="are lists"):
        ops.execute("relu", **given)
