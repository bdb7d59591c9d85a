"""Python floats lose no digits to a default dtype that the call does not work in."""

import numpy as np
import pytest

from nd4py.core import OpError, ops

R = {"target": "reference"}


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (lambda: ops.cast([1e100, 0.1], dtype="float64"), np.array([1e100, 0.1])),
        (lambda: ops.cast(0.1, dtype="float64", **R), np.array(0.1)),
        (lambda: ops.cast([16777217.0], dtype="int64", **R), np.array([16777217])),
        # Through float32 this would first round onto the tie, and then to even.
        (lambda: ops.cast([2049.00001], dtype="float16", **R), np.array([2050], np.float16)),
        (lambda: ops.to_double((1e-100,), **R), np.array([1e-100])),
        (lambda: ops.execute("cast", [[1e100]], dargs=["float64"], **R)[0], np.array([1e100])),
        (lambda: ops.add(np.array([0]), [0.1], **R), np.array([0.1])),
        (lambda: ops.add([0], [0.1], **R), np.array([0.1])),
        (lambda: ops.add_n(np.zeros((), "f4"), np.zeros(()), 0.1, **R), np.array(0.1)),
        (lambda: ops.less([1e100], [2e100], **R), np.array([True])),
        (lambda: ops.argmax([1.0, 1.00000001], **R), np.array(1)),
        (lambda: ops.fill(shape=[1], value=1e100, dtype="float64", **R), np.array([1e100])),
        (lambda: ops.fill(shape=[1], value=2**63 + 1, dtype="uint64"), np.array([2**63 + 1], "u8")),
        (lambda: ops.lin_space(start=0.1, stop=1e100, num=2, dtype="float64"),
         np.array([0.1, 1e100])),
        # These do work in the default dtype.
        (lambda: ops.abs([0.1], **R), np.array([0.1], np.float32)),
        (lambda: ops.equals(np.array([0.1], np.float32), [0.1], **R), np.array([True])),
        (lambda: ops.bitcast([1.0], dtype="int32"), np.array([0x3F800000], np.int32)),
    ],
)  # fmt: skip
def test_a_list_is_narrowed_only_for_a_call_that_works_in_the_default_dtype(call, wanted):
    np.testing.assert_array_equal(call(), wanted, strict=True)


def test_a_number_that_the_default_dtype_cannot_hold_is_refused():
    with pytest.raises(OpError, match=r"sqrt: 1e\+100 does not fit float32"):
        ops.sqrt([4.0, 1e100])
