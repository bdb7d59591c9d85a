"""A user's NumPy reference, however it is written, passes its own code and sees a small fault."""

import math

import numpy as np
import pytest
from numpy import asarray as escaping

from nd4py.core.arrays.dtypes import BFLOAT16
from nd4py.core.oracle.noise.samplers import UserSampler
from nd4py.runner.errors import Failed
from nd4py.runner.judge.oracle import Oracle
from nd4py.runner.judge.values import judge_values, require_count
from nd4py.suites.model.case import Invocation

F32 = np.float32


def normal(*shape, seed=0, dtype=F32):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def judged(reference, inputs, *results):
    """The evidence of each result, or `None` if one fails."""
    oracle = Oracle(
        Invocation(),
        None,
        inputs,
        reference=lambda arrays, rounding: UserSampler(reference, arrays, rounding(None)),
    )
    results = list(map(np.asarray, results))
    try:
        require_count(oracle, results)
        return [judge_values(oracle, results, index) for index in range(len(results))]
    except Failed as problem:
        assert problem.failure.kind == "mismatch"
        return None


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def converts_first(x):
    x = np.asarray(x, dtype=np.float64)
    return (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)


def fills_a_buffer(x):
    out, state = np.zeros(x.shape), np.zeros(x.shape[1])
    for step, row in enumerate(x):
        state = 0.9 * state + row
        out[step] = state
    return out


def loops_over_elements(x):
    return np.array([[math.erf(value) for value in row] for row in x])


def accumulates_in_place(x):
    total = np.zeros(x.shape[1])
    for row in x:
        total += row * row
    return total


def scatters(x):
    out = np.zeros((4, x.shape[1]))
    np.add.at(out, np.arange(len(x)) % 4, x)
    return out


def checks_its_type(x):
    assert isinstance(x, np.ndarray)
    return np.tanh(x).sum(-1)


def uses_scipy(x):
    return pytest.importorskip("scipy.special").logsumexp(x, axis=-1)


STYLES = {
    "pointwise": lambda x: x * np.tanh(x),
    "softmax": softmax,
    "converts first": converts_first,
    "escapes": lambda x: softmax(escaping(x)),
    "fills a buffer": fills_a_buffer,
    "loops over elements": loops_over_elements,
    "accumulates in place": accumulates_in_place,
    "scatters": scatters,
    "checks its type": checks_its_type,
    "uses scipy": uses_scipy,
    "einsum": lambda x: np.einsum("ik,jk->ij", x, x),
    "norm": lambda x: x / np.linalg.norm(x, axis=-1, keepdims=True),
    "variance": lambda x: x.var(0, ddof=1),
    "fourier": lambda x: np.abs(np.fft.rfft(x)),
    "sorts": lambda x: np.sort(x * 3, -1)[:, -4:].cumsum(-1),
    "products": lambda x: (1 + x / 64).prod(-1),
    "masks": lambda x: softmax(np.where(np.tri(*x.shape, dtype=bool), x, -np.inf)),
    "outer": lambda x: np.subtract.outer(x[0], x[1]) ** 2,
}


@pytest.mark.parametrize("style", STYLES)
def test_any_style_passes_itself_and_fails_a_thousandth_off(style):
    reference, x = STYLES[style], normal(24, 200)
    right = np.asarray(reference(x)).astype(F32)
    (sight,) = judged(reference, [x], right)
    assert sight.telling and sight.resolution < 1e-3
    assert judged(reference, [x], right * F32(1.001)) is None


def test_the_reference_gets_its_numpy_back():
    judged(converts_first, [normal(2, 8)], normal(2, 8))
    assert converts_first.__globals__["np"] is __import__("numpy")


@pytest.mark.parametrize("reference", [lambda x: x.sum(), lambda x: escaping(x).sum()])
@pytest.mark.parametrize("values", ["normal", "equal", "positive", "sorted"])
def test_a_sum_from_left_to_right_passes(reference, values):
    x = normal(50_000)
    x = {"normal": x, "equal": np.full_like(x, 0.1), "positive": abs(x), "sorted": np.sort(x)}[
        values
    ]
    assert judged(reference, [x], np.cumsum(x)[-1])


@pytest.mark.parametrize("mask", [-1e30, np.finfo(F32).min, -np.inf])
@pytest.mark.parametrize("convert", [np.positive, escaping])
def test_a_mask_entry_excuses_nothing(mask, convert):
    def reference(x, added):
        return softmax(convert(x) + added)

    x, added = normal(4, 8), np.zeros((4, 8), F32)
    added[:, 7] = mask
    assert judged(reference, [x, added], reference(x, added))[0].telling >= 28
    assert judged(reference, [x, added], reference(x, added) * F32(1.01)) is None


@pytest.mark.parametrize("convert", [np.positive, lambda x: escaping(x, np.float64)])
def test_a_row_whose_squares_overflow_is_not_judged_and_the_others_are(convert):
    def reference(x):
        x = convert(x)
        return x / np.sqrt((x * x).mean(-1, keepdims=True))

    x = normal(2, 8) * F32([[1e30], [1]])
    with np.errstate(all="ignore"):
        got = x / np.sqrt((x * x).mean(-1, keepdims=True))
    assert judged(reference, [x], got)[0].telling == 8
    assert judged(reference, [x], got * F32(1.01)) is None


def test_a_reference_without_arithmetic_is_exact():
    x = normal(5, 7)
    assert judged(lambda x: x.T[::-1], [x], x.T[::-1])[0].resolution == 0
    assert judged(lambda x: x.T[::-1], [x], np.nextafter(x.T[::-1], 9)) is None


def test_a_table_that_the_reference_makes_may_be_made_in_float32():
    def rotated(x, dtype=np.float64):
        angles = np.arange(len(x), dtype=dtype)[:, None] * 1e4 ** -(np.arange(8, dtype=dtype) / 8)
        return x * np.cos(angles)

    x = normal(8192, 8)
    assert judged(rotated, [x], rotated(x, F32))
    halves = x.astype(BFLOAT16)
    assert judged(rotated, [halves], rotated(halves.astype(F32), F32).astype(BFLOAT16))
    positions = np.arange(len(x)).astype(BFLOAT16).astype(F32)[:, None]
    coarse = halves.astype(F32) * np.cos(positions * 1e4 ** -(np.arange(8, dtype=F32) / 8))
    assert judged(rotated, [halves], coarse.astype(BFLOAT16)) is None


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_halves_may_be_added_in_either_order(dtype):
    a = normal(5000, dtype=dtype)
    c = (normal(5000, seed=1) / 100).astype(dtype)
    for got in (a - a + c, a + (c - a)):
        assert judged(lambda a, b, c: a + b + c, [a, -a, c], got)
    b = normal(5000, seed=2, dtype=dtype)
    off = ((a + b + c).astype(F32) * 1.05).astype(dtype)
    assert judged(lambda a, b, c: a + b + c, [a, b, c], off) is None


def codes(x):
    return np.rint(x / abs(x).max(-1, keepdims=True) * 127).astype(np.int8)


def test_either_code_passes_at_a_rounding_boundary_and_no_other():
    x = F32([[127, 2.5, 3.5, 10.2]]) * F32(0.3)
    for right in ([127, 2, 4, 10], [127, 3, 3, 10]):
        assert judged(codes, [x], np.int8([right]))
    for wrong in ([127, 1, 4, 10], [127, 2, 5, 10], [127, 2, 4, 11]):
        assert judged(codes, [x], np.int8([wrong])) is None


def test_a_float_may_jump_one_step_at_a_boundary_and_not_two():
    def snapped(x):
        return np.floor(x * 0.1 * 10)

    x = np.arange(1, 200, dtype=F32)
    assert judged(snapped, [x], x) and judged(snapped, [x], x - 1)
    assert judged(snapped, [x], x - 3) is None
    assert judged(snapped, [x + 0.5], x - 1) is None


ROUTERS = {
    "first of negated": lambda x: np.argsort(-softmax(x), axis=-1, kind="stable")[:, :3],
    "last reversed": lambda x: np.argsort(x, -1)[:, ::-1][:, :3],
}


@pytest.mark.parametrize("router", ROUTERS.values(), ids=ROUTERS)
def test_any_order_of_a_tie_passes_and_no_other_member(router):
    x = np.zeros((1, 300), F32)
    x[0, 7], x[0, 9] = 2, -1
    for right in ([7, 0, 1], [7, 299, 123]):
        assert judged(router, [x], [right])
    for wrong in ([7, 0, 9], [0, 1, 2], [7, 5, 5], [7, 0, 300], [7, 0, -1]):
        assert judged(router, [x], [wrong]) is None


def test_any_maximum_of_a_tie_passes():
    x = F32([[1, 3, 3, 0], [2, 2, 2, 2]])
    assert judged(lambda x: x.argmax(-1), [x], [2, 3])
    assert judged(lambda x: x.argmax(-1), [x], [3, 3]) is None


def test_a_result_that_is_zero_by_construction_is_no_evidence():
    (sight,) = judged(lambda x: converts_first(x).mean(-1), [normal(4, 64)], np.zeros(4, F32))
    assert sight.is_blind


def test_another_formula_may_cancel_where_every_result_is_tiny():
    x = F32([-10, 12])
    assert judged(lambda x: np.cosh(x) ** -2, [x], 1 - np.tanh(x) ** 2)
    assert judged(lambda x: 1e-10 * np.sin(x), [x], np.zeros(2, F32)) is None


def test_a_sum_that_the_reference_takes_in_a_loop_may_not_be_kept_in_a_half_type():
    x = normal(300, 16, dtype=BFLOAT16)
    exact = accumulates_in_place(x.astype(F32)).astype(BFLOAT16)
    assert judged(accumulates_in_place, [x], exact)
    assert judged(accumulates_in_place, [x], np.cumsum(x * x, 0)[-1]) is None


def test_codes_with_a_zero_point_may_not_be_one_less():
    def shifted(x):
        return (np.rint(x * 20) + 128).astype(np.uint8)

    x = normal(300)
    assert judged(shifted, [x], shifted(x))
    assert judged(shifted, [x], shifted(x) - 1) is None
