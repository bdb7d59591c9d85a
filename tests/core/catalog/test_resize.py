"""Resizing agrees with ONNX and PyTorch, and a position on a boundary may go either way."""

import numpy as np
import pytest

from nd4py.core import OpError, ops
from nd4py.core.declare import find_op
from nd4py.core.declare.samples import sample_calls
from nd4py.core.oracle.reference import evaluate
from tests.core.catalog.verdict import passes
from tests.support import some

RNG = np.random.default_rng(0)
FLOOR = {"coordinates": "asymmetric", "nearest_mode": "floor"}
targets = pytest.mark.parametrize("target", ["cpu", "reference"])


def image(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def test_the_reference_agrees_with_that_of_onnx():
    onnx = pytest.importorskip("onnx")
    from onnx.reference import ReferenceEvaluator

    seen = set()
    for call in sample_calls(find_op("resize"), np.dtype("float64"), 400):
        (x,), args = call.inputs, call.args
        if args["mode"] not in ("nearest", "linear", "cubic") or "for_nn" in args["coordinates"]:
            continue
        given = {name: np.array(args[name]) for name in ("roi", "scales", "sizes") if args[name]}
        count = len(args["sizes"] or args["scales"])
        node = onnx.helper.make_node(
            "Resize",
            ["x", *(name if name in given else "" for name in ("roi", "scales", "sizes"))],
            ["y"],
            axes=args["axes"] or list(range(-count, 0)),
            mode=args["mode"],
            coordinate_transformation_mode=args["coordinates"],
            nearest_mode=args["nearest_mode"],
            cubic_coeff_a=args["cubic_coefficient"],
            antialias=int(args["antialias"]),
            exclude_outside=int(args["exclude_outside"]),
            extrapolation_value=args["fill"],
        )
        (theirs,) = ReferenceEvaluator(node).run(None, {"x": x, **given})
        if theirs.size and not np.allclose(evaluate(call)[0], theirs, rtol=0, atol=1e-5):
            assert args["mode"] == "nearest" or args["roi"], args  # Only these have boundaries.
            assert passes("resize", [x], [theirs], **args), args
        seen.add((args["mode"], args["coordinates"]))
    assert len(seen) == 18


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"mode": "nearest"}, FLOOR),
        ({"mode": "nearest-exact"}, {"nearest_mode": "round_prefer_ceil"}),
        ({"mode": "area"}, {"mode": "adaptive"}),
        ({"mode": "bilinear"}, {"mode": "linear"}),
        (
            {"mode": "bicubic", "align_corners": True},
            {"mode": "cubic", "coordinates": "align_corners"},
        ),
    ],
)
def test_pytorch_passes_on_a_long_axis(theirs, ours, dtype):
    torch = pytest.importorskip("torch")
    from nd4py.core.arrays.tensors import as_numpy

    x = torch.from_numpy(image(1, 1, 5, 1230)).to(getattr(torch, dtype))
    y = torch.nn.functional.interpolate(x, (3, 2870), **theirs)
    assert passes("resize", [as_numpy(x)], [as_numpy(y)], sizes=(3, 2870), **ours)
    assert not passes("resize", [as_numpy(x)], [as_numpy(y.roll(1, -1))], sizes=(3, 2870), **ours)


@targets
@pytest.mark.parametrize(
    ("mode", "weights"),
    [
        ("gaussian", np.exp([-2.0, 0, -2])),
        ("mitchell", [1, 16, 1]),
        ("lanczos3", [0, 1, 0]),
        ("lanczos5", [0, 1, 0]),
    ],
)
def test_a_filter_s_response_to_an_impulse(mode, weights, target):
    got = ops.resize(np.eye(7)[3], sizes=7, mode=mode, target=target)
    np.testing.assert_allclose(got[2:5], weights / np.sum(weights), atol=1e-15)


@pytest.mark.parametrize(
    "change",
    [
        {"coordinates": "align_corners"},
        {"coordinates": "asymmetric"},
        {"cubic_coefficient": -0.74},
        {"antialias": True},
        {"exclude_outside": True},
        {"scales": (0.6, 1.501)},
    ],
)
def test_a_kernel_of_another_mode_fails(change):
    x, args = image(2, 10, 6), {"sizes": (6, 9), "mode": "cubic"}
    assert passes("resize", [x], [ops.resize(x, **args, target="reference")], **args)
    assert not passes("resize", [x], [ops.resize(x, **args, **change, target="reference")], **args)


class TestBoundaries:
    """From 4 to 6, output 3 lies at exactly 2, and a rounded scale may put it just below."""

    x = np.array([10, 11, 12, 13], np.float32)

    @pytest.mark.parametrize(
        ("taken", "is_right"),
        [
            ([0, 0, 1, 2, 2, 3], True),
            ([0, 0, 1, 1, 2, 3], True),
            ([0, 0, 1, 3, 2, 3], False),
            ([0, 0, 0, 2, 2, 3], False),
            ([0, 1, 1, 2, 2, 3], False),
        ],
    )
    def test_either_neighbour_passes_and_no_other(self, taken, is_right):
        assert passes("resize", [self.x], [self.x[taken]], sizes=(6,), **FLOOR) == is_right
        grad = np.exp2(np.arange(6, dtype=np.float32))
        sums = np.bincount(taken, grad, 4).astype(np.float32)
        assert passes("resize_bp", [self.x, grad], [sums], sizes=(6,), **FLOOR) == is_right

    def test_a_blend_of_the_two_fails(self):
        blend = np.array([10, 10, 11, 11.5, 12, 13], np.float32)
        assert not passes("resize", [self.x], [blend], sizes=(6,), **FLOOR)

    def test_a_gradient_that_goes_to_both_neighbours_or_neither_fails(self):
        grad = np.exp2(np.arange(6, dtype=np.float32))
        for sums in ([3, 12, 24, 32], [3, 4, 16, 32]):
            assert not passes("resize_bp", [self.x, grad], [np.float32(sums)], sizes=(6,), **FLOOR)

    def test_a_power_of_two_leaves_no_choice(self):
        late = self.x[[0, 0, 0, 1, 1, 2, 2, 3]]
        assert not passes("resize", [self.x], [late], sizes=(8,), **FLOOR)
        assert not passes("resize", [self.x], [self.x[1::2]], sizes=(2,))

    def test_a_scale_that_keeps_the_length_may_be_dropped_but_not_in_part(self):
        args = {"scales": (1.2,), "mode": "linear"}
        scaled = ops.resize(self.x, **args, target="reference")
        assert passes("resize", [self.x], [self.x], **args)
        assert passes("resize", [self.x], [scaled], **args)
        assert not passes("resize", [self.x], [np.r_[self.x[:2], scaled[2:]]], **args)

    @pytest.mark.parametrize(
        ("row", "is_right"),
        [([10, 11, 12, 13], True), ([10, 11, 12, -1], True), ([-1, 11, 12, 13], False)],
    )
    def test_the_far_edge_of_a_crop_may_round_to_outside(self, row, is_right):
        inputs = [self.x.reshape(1, 1, 4, 1), np.float32([[0, 0, 1, 1]]), np.array([0])]
        answer = [np.float32(row).reshape(1, 1, 4, 1)]
        assert passes("crop_and_resize", inputs, answer, size=(1, 4), fill=-1.0) == is_right


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({}, "needs `sizes` or `scales`"),
        ({"sizes": (1, 2, 3)}, "cannot resize 3 axes"),
        ({"sizes": (2,), "axes": (0, 1)}, "axes must have 1 entries"),
        ({"scales": (-1,)}, "scales must be positive"),
        ({"scales": (np.nan,)}, "scales must be finite"),
        ({"sizes": (4,), "scales": (1e-9,)}, "leaves nothing"),
        ({"sizes": (2,), "roi": (0, 1)}, "go together"),
        ({"sizes": (2,), "mode": "area", "coordinates": "asymmetric"}, "takes half_pixel"),
    ],
)
def test_refusals(args, message):
    with pytest.raises(OpError, match=message):
        ops.resize(image(3, 4), **args)


def test_integers_are_not_blended():
    big = np.array([2**62 + 1, 5])
    assert ops.resize(big, scales=2).tolist() == [2**62 + 1, 2**62 + 1, 5, 5]
    with pytest.raises(OpError, match="must be a float for mode linear"):
        ops.resize(big, scales=2, mode="linear")


class TestNd4j:
    x = image(2, 5, 7, 3)

    def run(self, name, *inputs, **lists):
        return ops.execute(name, [self.x, *map(np.int32, inputs)], **lists)[0]

    def core(self, sizes=(8, 4), **args):
        return ops.resize(self.x, sizes=sizes, axes=(1, 2), **args, target="reference")

    def test_its_methods_are_numbered_as_there(self):
        modes = "linear nearest cubic area gaussian lanczos3 lanczos5 mitchell"
        usual = {"nearest_mode": "round_prefer_ceil", "cubic_coefficient": -0.5}
        for number, mode in some(enumerate(modes.split())):
            got = self.run("image_resize", [8, 4], iargs=[number], bargs=[False, True])
            wanted = self.core(mode=mode, antialias=True, exclude_outside=True, **usual)
            np.testing.assert_allclose(got, wanted, atol=1e-5)

    def test_bicubic_rounds_its_positions_to_a_table(self):
        """Output 1 of 3 lies at 5/3, and 2/3 is nearest to 683/1024."""
        t = 683 / 1024
        column = np.eye(5, dtype=np.float32)[1].reshape(5, 1, 1)
        got = ops.resize_bicubic(column, size=(3, 1))[1].item()
        assert got == pytest.approx(1.25 * t**3 - 2.25 * t**2 + 1, abs=1e-7)

    def test_the_size_and_the_method_come_as_inputs_or_integers(self):
        wanted = self.core(**FLOOR)
        np.testing.assert_array_equal(self.run("resize_images", iargs=[8, 4, 1]), wanted)
        np.testing.assert_array_equal(self.run("resize_images", [8, 4], iargs=[1]), wanted)
        np.testing.assert_array_equal(self.run("resize_images", [8, 4], 1), wanted)
        assert self.run("resize_images", [8, 4], bargs=[False, True]).shape == (2, 8, 12, 3)

    @pytest.mark.parametrize(
        ("name", "iargs", "given", "due"),
        [
            ("resize_bilinear", [], "float64", "float64"),
            ("resize_bilinear", [], "uint8", "float32"),
            ("resize_nearest_neighbor", [], "int64", "int64"),
            ("resize_bicubic", [], "float64", "float32"),
            ("resize_area", [], "float16", "float32"),
            ("resize_images", [1], "int32", "float32"),
            ("image_resize", [1], "int32", "int32"),
            ("image_resize", [0], "float64", "float32"),
        ],
    )
    def test_the_dtype_of_the_result(self, name, iargs, given, due):
        inputs = [np.full((3, 2, 1), 7, given), np.int32([4, 5])]
        (got,) = ops.execute(name, inputs, iargs=iargs, target="reference")
        assert (got.dtype, got.shape) == (due, (4, 5, 1))
        np.testing.assert_allclose(got, 7, rtol=1e-6)

    @pytest.mark.parametrize(
        ("name", "inputs", "lists", "message"),
        [
            ("resize_bilinear", [], {"iargs": [4]}, "needs a height and a width"),
            ("resize_bilinear", [[4]], {}, "needs a height and a width"),
            ("resize_bilinear", [[4, 4]], {"iargs": [4, 4]}, "entries to spare"),
            ("resize_nearest_neighbor", [[4, 4]], {"bargs": [True, True]}, "exclude each other"),
            ("resize_bicubic", [[3, 9]], {}, "at least 4 by 4"),
            ("resize_images", [[4, 4]], {"iargs": [4]}, "method must be one of"),
        ],
    )
    def test_refusals(self, name, inputs, lists, message):
        with pytest.raises(OpError, match=message):
            self.run(name, *inputs, **lists)

    @targets
    def test_a_crop_takes_its_own_image_and_fills_the_outside(self, target):
        boxes = np.float32([[0.25, 0, 0.75, 1 / 3], [1, 0.5, -1, 0.5]])
        inputs = [self.x, boxes, np.int32([1, 0]), np.int32([3, 3])]
        (got,) = ops.execute("crop_and_resize", inputs, targs=[9], target=target)
        np.testing.assert_allclose(got[0], self.x[1, 1:4, :3], atol=1e-6)
        np.testing.assert_array_equal(got[1, :, 0], [self.x[0, 4, 3], self.x[0, 0, 3], [9] * 3])
