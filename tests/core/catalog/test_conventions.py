"""ND4J's calling convention: what its front adds to the named one."""

import numpy as np
import pytest

from nd4py.core import OpError, ops

INTEGERS = np.array([[3, -4], [7, 2**24 + 1]], np.int32)


@pytest.mark.parametrize("target", ["cpu", "reference"])
class TestIntegersForFloats:
    def test_they_are_computed_in_the_default_float(self, target):
        (norm,) = ops.execute("reduce_norm2", [INTEGERS[0]], target=target)
        assert (norm.dtype, norm) == (np.float32, 5)

    def test_they_follow_a_float_beside_them(self, target):
        (result,) = ops.execute("prelu", [INTEGERS, np.array([0.5, 0.25])], target=target)
        assert result.dtype == np.float64
        assert result.tolist() == [[3, -1], [7, 2**24 + 1]]

    def test_an_op_that_keeps_them_is_exact(self, target):
        (result,) = ops.execute("thresholdedrelu", [INTEGERS], targs=[3], target=target)
        assert result.dtype == np.int32
        assert result.tolist() == [[0, 0], [7, 2**24 + 1]]


@pytest.mark.parametrize("name", ["softmax", "encode_bitmap"])
def test_some_ops_take_floats_only(name):
    with pytest.raises(OpError, match="not int32") as refusal:
        ops.execute(name, [INTEGERS], targs=[1.0])
    assert refusal.value.status == 20


def test_the_named_convention_converts_no_integers():
    with pytest.raises(OpError, match="x must be a float, not int32"):
        ops.tanh(INTEGERS)


def test_a_binary_op_gives_the_dtype_of_its_first_input():
    halves = np.full(2, 1.5, np.float32)
    assert ops.execute("add", [INTEGERS, halves])[0].tolist() == [[4, -3], [8, 2**24 + 2]]
    assert ops.add(INTEGERS, halves).dtype == np.float64


def test_the_largest_axis_means_the_whole_array():
    assert ops.execute("reduce_min", [INTEGERS], iargs=[2**31 - 1])[0] == -4


def test_missing_arguments_are_named():
    with pytest.raises(OpError, match=r"iargs must be \(exclusive reverse \*axis\)") as refusal:
        ops.execute("cumsum", [INTEGERS], iargs=[0])
    assert refusal.value.status == 20


def test_the_order_of_a_reshape_is_storage_only():
    x = np.arange(6).reshape(2, 3)
    assert ops.execute("reshape", [x], iargs=[-102, 3, 2])[0].tolist() == [[0, 1], [2, 3], [4, 5]]
    assert ops.reshape(x, (3, 2), order="f").tolist() == [[0, 4], [3, 2], [1, 5]]


@pytest.mark.parametrize(
    ("inputs", "lists", "dtype"),
    [([], {"iargs": [7]}, "int32"), ([], {"targs": [7]}, "float32"), ([np.int8(7)], {}, "int8")],
)
def test_fill_takes_its_dtype_from_its_value(inputs, lists, dtype):
    (result,) = ops.execute("fill", [np.array([2]), *inputs], **lists)
    assert (result.dtype, result.tolist()) == (dtype, [7, 7])


def test_a_gradient_of_one_element_means_the_whole_array():
    (result,) = ops.execute("reduce_mean_bp", [np.ones((2, 2)), np.array(8.0)], iargs=[0])
    assert result.tolist() == [[2, 2], [2, 2]]
