"""Rarer calls that ND4J's definitions allow."""

import numpy as np
import pytest

from nd4py.core import OpError, ops

WHOLE_ARRAY = 2**31 - 1
X = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
NONE = np.zeros(0, np.int32)


@pytest.fixture(params=["cpu", "reference"])
def execute(request):
    def run(name, *inputs, outputs=None, **lists):
        arrays = list(map(np.asarray, inputs))
        results = ops.execute(name, arrays, outputs, target=request.param, **lists)
        return results[0] if len(results) == 1 else results

    return run


def test_an_axis_listed_twice_counts_once(execute):
    assert execute("reduce_sum", X, iargs=[1, -1]).tolist() == [6, 15]
    assert execute("reverse", X, [0, 0]).tolist() == [[4, 5, 6], [1, 2, 3]]
    with pytest.raises(OpError, match="axis -3 is out of range"):
        execute("reduce_sum", X, iargs=[-3, -1])
    with pytest.raises(OpError, match="twice"):
        ops.reduce_sum(X, axis=(1, -1))


def test_scans_and_clips_know_the_whole_array(execute):
    assert execute("cumsum", X, NONE, iargs=[0, 0]).tolist() == [[1, 3, 6], [10, 15, 21]]
    assert execute("cumprod", X, iargs=[0, 0, WHOLE_ARRAY])[1, 2] == 720
    clipped = execute("clipbynorm", [[6.0], [8.0]], targs=[5], iargs=[WHOLE_ARRAY])
    assert clipped.tolist() == [[3], [4]]


def test_some_lists_override_an_input(execute):
    x = np.ones((1, 2, 1))
    assert execute("squeeze", x, [0], iargs=[2]).shape == (1, 2)
    assert execute("expand_dims", X, 0, iargs=[2]).shape == (2, 3, 1)
    assert execute("onehot", 1, 2, iargs=[-1, 3]).tolist() == [0, 1, 0]
    assert execute("moments", X, NONE, iargs=[1])[0].tolist() == [2, 5]


def test_a_slice_reads_as_many_iargs_as_it_needs(execute):
    assert execute("slice", X[0], iargs=[1, 2, 0, 0]).tolist() == [2, 3]
    assert execute("slice", X[0], [1], [2], iargs=[0, 1]).tolist() == [2, 3]
    assert execute("slice", 7.0).tolist() == 7
    with pytest.raises(OpError, match="each of 2 axes"):
        execute("slice", X, iargs=[0, 0, 1])


def test_a_scalar_stays_one(execute):
    assert execute("squeeze", 7.0, iargs=[0]).tolist() == 7
    assert execute("select", [False], 1.0, 2.0).tolist() == 2


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("add", "int32"), ("divide", "int32"), ("less", "bool"), ("shift_bits", "int32")],
)
def test_the_shapeless_empty_fits_anything(execute, name, dtype):
    full = X.astype(np.int32)
    for result in (execute(name, NONE, full), execute(name, full, NONE)):
        assert (result.shape, result.dtype) == ((0,), dtype)
    assert execute(name, NONE, full[:, :1]).shape == (2, 0)


def test_a_mask_is_cast_like_any_second_operand(execute):
    assert execute("multiply", X, [True, False, True]).tolist() == [[1, 0, 3], [4, 0, 6]]
    assert execute("multiply", X, [False, True, False]).tolist() == [[0, 2, 0], [0, 5, 0]]
    assert execute("subtract", X, True).dtype == np.float32
    with pytest.raises(OpError, match="not bool"):
        execute("divide", X, True)


def test_integer_quotients_are_exact(execute):
    x, y = [2**62 + 1, -(2**62) - 3, -7, 7], [1, 2, 2, 0]
    quotients = [2**62 + 1, -(2**61) - 1, -3]
    assert execute("divide", x, y).tolist() == [*quotients, 2**63 - 1]
    assert execute("reversedivide", y, x).tolist() == [*quotients, 2**63 - 1]
    assert execute("divide_no_nan", x, y).tolist() == [*quotients, 0]
    assert execute("scatter_div", [49, 98], [0, 1], [49, 49]).tolist() == [1, 2]


def test_toggled_arrays_keep_their_own_dtypes(execute):
    small, large = execute("toggle_bits", np.int8(1), np.int32(300))
    assert (small.dtype, small, large.dtype, large) == (np.int8, -2, np.int32, -301)


def test_counting_takes_floats_and_bools(execute):
    assert execute("confusion_matrix", [0.0, 1.0], [1.0, 1.0]).tolist() == [[0, 1], [0, 1]]
    assert execute("zero_fraction", [True, False, False, False]) == 0.75


@pytest.mark.parametrize(
    ("name", "inputs", "iargs", "expected"),
    [
        ("rank", [X], [], np.int64(2)),
        ("shape_of", [X], [], np.int32([2, 3])),
        ("shapes_of", [X], [], np.int32([2, 3])),
        ("ones_as", [X[0]], [], np.int8([1, 1, 1])),
        ("onehot", [1], [0, 2], np.int32([0, 1])),
        ("sequence_mask", [1], [2], np.float64([1, 0])),
        ("confusion_matrix", [[0], [0], [0.5]], [], np.float32([[0.5]])),
        ("histogram_fixed_width", [X, [0, 10]], [2], np.int32([4, 2])),
    ],
)
def test_a_supplied_output_may_choose_its_dtype(execute, name, inputs, iargs, expected):
    out = np.full(expected.shape, 9, expected.dtype)
    execute(name, *inputs, outputs=[out], iargs=iargs)
    assert out.tolist() == expected.tolist()


def test_linear_is_the_activation(execute):
    assert execute("linear", X).tolist() == X.tolist()


@pytest.mark.parametrize("name", ["clipbynorm", "clipbyavgnorm"])
def test_clipping_to_nothing_and_to_no_limit(execute, name):
    x = [[0.0, 0.0], [3.0, 4.0]]
    assert execute(name, x, targs=[0], iargs=[1]).tolist() == [[0, 0], [0, 0]]
    assert execute(name, x, targs=[np.inf], iargs=[1]).tolist() == x


def test_the_gradient_of_a_segment_product_at_zeros(execute):
    x, ids, grad = [0.0, 2, 3, 0, 0, 4, 5], [0, 0, 0, 1, 1, 2, 2], [1.0, 1, 10]
    slopes = [6, 0, 0, 0, 0, 50, 40]
    assert execute("segment_prod_bp", x, ids, grad).tolist() == slopes
    assert execute("unsorted_segment_prod_bp", x, ids, grad, iargs=[3]).tolist() == slopes


def test_the_square_root_of_a_singular_matrix(execute):
    roots = np.array([[[1, 2], [2, 4]], [[0, 0], [0, 0]], [[2, 1], [0, 0]], [[1, 1], [0, 1]]])
    np.testing.assert_allclose(execute("sqrtm", 1.0 * roots @ roots), roots, atol=1e-7)


@pytest.mark.parametrize("a", [[[0.0, 1], [0, 0]], [[-1.0, 0], [0, 4]], [[np.nan, 0], [0, 1]]])
def test_some_matrices_have_no_real_square_root(execute, a):
    with pytest.raises(OpError, match="sqrtm"):
        execute("sqrtm", a)
