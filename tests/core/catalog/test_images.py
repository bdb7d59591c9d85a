"""Colour, drawing and suppression, held to the standard library and to cases worked on paper."""

import colorsys

import numpy as np
import pytest

from nd4py.core import OpError, ops
from tests.core.catalog.verdict import passes

targets = pytest.mark.parametrize("target", ["cpu", "reference"])
PIXELS = np.r_[np.random.default_rng(0).random((40, 3)), list(np.ndindex(2, 2, 2))][None]


def each_pixel(function):
    return np.array([[function(*pixel) for pixel in PIXELS[0]]])


def through_hsv(change):
    return each_pixel(lambda *rgb: colorsys.hsv_to_rgb(*change(*colorsys.rgb_to_hsv(*rgb))))


@targets
@pytest.mark.parametrize(
    ("name", "args", "wanted"),
    [
        ("rgb_to_hsv", {}, each_pixel(colorsys.rgb_to_hsv)),
        ("hsv_to_rgb", {}, each_pixel(colorsys.hsv_to_rgb)),
        ("adjust_hue", {"delta": -0.3}, through_hsv(lambda h, s, v: ((h - 0.3) % 1, s, v))),
        (
            "adjust_saturation",
            {"factor": 1.7},
            through_hsv(lambda h, s, v: (h, min(s * 1.7, 1), v)),
        ),
    ],
)
def test_hues_agree_with_colorsys(name, args, wanted, target):
    got = getattr(ops, name)(PIXELS.T, **args, axis=0, target=target)
    np.testing.assert_allclose(got.T, wanted, atol=1e-14)


@pytest.mark.parametrize("space", ["yiq", "yuv"])
def test_a_linear_space_leads_back(space):
    there, back = getattr(ops, f"rgb_to_{space}"), getattr(ops, f"{space}_to_rgb")
    np.testing.assert_allclose(back(there(PIXELS)), PIXELS, atol=1e-4)


def test_a_hue_that_rounds_to_one_may_be_zero():
    assert passes("rgb_to_hsv", [np.float32([1, 0, 1e-9])], [np.float32([0, 1, 1])])
    assert not passes("rgb_to_hsv", [np.float32([1, 0, 1e-3])], [np.float32([0, 1, 1])])


@targets
def test_contrast_is_about_the_mean_of_the_batch_or_of_each_image(target):
    x = np.array([0.0, 2, 4, 10]).reshape(2, 1, 2, 1)
    assert ops.adjust_contrast(x, factor=0, target=target).ravel().tolist() == [4] * 4
    assert ops.adjust_contrast_v2(x, factor=2, target=target).ravel().tolist() == [-1, 3, 1, 13]


@pytest.mark.parametrize(
    ("name", "shape", "lists", "message"),
    [
        ("rgb_to_grs", (3, 2), {}, "3 channels on axis -1, not 2"),
        ("rgb_to_yuv", (3,), {"iargs": [1]}, "axis 1 is out of range"),
        ("adjust_hue", (2, 3), {"targs": [0.5]}, "rank 3 or more"),
        ("adjust_hue", (1, 1, 3), {"targs": [1.5]}, "delta must be -1 to 1"),
        ("adjust_contrast", (1, 1, 3), {}, "needs the argument 'factor'"),
    ],
)
def test_refusals(name, shape, lists, message):
    with pytest.raises(OpError, match=message):
        ops.execute(name, [np.ones(shape)], **lists)


@pytest.mark.parametrize("name", ["adjust_contrast_v2", "adjust_hue", "hsv_to_rgb"])
def test_nd4j_asks_nothing_of_an_empty_image(name):
    assert ops.execute(name, [np.ones(0)])[0].shape == (0,)


@targets
def test_a_later_box_covers_an_earlier_one_and_an_overhanging_side_is_not_drawn(target):
    boxes = np.float32([[[0, 0, 0.5, 0.5], [0.25, 0.25, 1.5, 1], [1, 1, 0, 0]]])
    x, colors = np.zeros((1, 5, 5, 1), np.float32), np.float32([[1], [2]])
    drawn = ops.draw_bounding_boxes(x, boxes, colors, target=target)[0, :, :, 0].astype(int)
    assert ["".join(map(str, row)) for row in drawn] == [
        "11100",
        "12222",
        "12102",
        "02002",
        "02002",
    ]
    yellow = ops.draw_bounding_boxes(np.zeros((1, 5, 5, 3), np.float32), boxes, target=target)
    assert yellow[0, 0, 0].tolist() == [1, 1, 0]


class TestSuppression:
    # The second covers half of the first, and the third is flipped and apart.
    boxes = np.float32([[0, 0, 2, 2], [0, 0, 2, 1], [9, 9, 8, 8]])
    scores = np.float32([0.9, 0.8, 0.4])

    @targets
    @pytest.mark.parametrize(
        ("name", "targs", "kept"),
        [
            ("non_max_suppression", [0.5, 0.4], [0, 1, 2]),
            ("non_max_suppression", [0.49], [0, 2]),
            ("non_max_suppression_v3", [0.5, 0.4], [0]),
            ("non_max_suppression_v3", [0.51, 1.0], []),
        ],
    )
    def test_the_thresholds(self, name, targs, kept, target):
        (got,) = ops.execute(name, [self.boxes, self.scores], iargs=[5], targs=targs, target=target)
        assert (got.dtype, got.tolist()) == (np.int32, kept)

    @targets
    def test_overlaps_are_read_as_box_and_kept_box(self, target):
        overlaps = np.float32([[1, 0, 1], [1, 1, 0], [0, 0, 1]])
        got = ops.non_max_suppression_overlaps(overlaps, self.scores, max_output=3, target=target)
        assert got.tolist() == [0, 2]

    @pytest.mark.parametrize(
        ("kept", "is_right"),
        [([0, 2], True), ([1, 2], True), ([2, 0], False), ([0, 1], False), ([0, 7], False)],
    )
    def test_either_of_two_equal_scores_may_win(self, kept, is_right):
        inputs, args = [self.boxes, np.float32([1, 1, 0])], {"max_output": 3, "threshold": 0.3}
        assert passes("non_max_suppression", inputs, [np.int32(kept)], **args) == is_right
