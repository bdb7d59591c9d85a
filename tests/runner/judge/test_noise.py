"""The second test sees what is small and everywhere, and passes every sound order of a sum."""

import numpy as np
import pytest

from nd4py.core.arrays.dtypes import BFLOAT16
from nd4py.runner.testing import assert_computes

F32 = np.float32


def normal(*shape, dtype=F32):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def passes(got, op, *inputs, **keys):
    try:
        assert_computes(np.asarray(got), op, *inputs, **keys)
    except AssertionError as error:
        assert "inconclusive" not in str(error)
        return False
    return True


def in_order(terms):
    return np.cumsum(terms, -1)[..., -1]


TERMS = {
    "normal": normal,
    "equal": lambda n: np.full(n, 0.7, F32),
    "positive": lambda n: abs(normal(n)),
    "sorted": lambda n: np.sort(normal(n)) + F32(0.1),
    "alternating": lambda n: np.resize(F32([1.1, -0.9]), n),
    "one large first": lambda n: np.concatenate([F32([1e8]), abs(normal(n - 1))]),
}


@pytest.mark.parametrize("terms", TERMS)
@pytest.mark.parametrize("length", [40, 3000, 100_000])
def test_a_sum_from_left_to_right_or_in_lanes_passes(terms, length):
    x = TERMS[terms](length)
    assert passes(in_order(x), "reduce_sum", x)
    assert passes(in_order(in_order(x.reshape(-1, 8).T)), "reduce_sum", x)
    factors = np.full((length, 1), 0.3, F32)
    assert passes(in_order(x * F32(0.3)).reshape(1, 1), "matmul", x[None], factors)


def test_zero_fails_for_a_long_sum_that_nearly_cancels():
    x = normal(100_000)
    assert passes(x.sum(), "reduce_sum", x)
    assert not passes(F32(0), "reduce_sum", x)


def test_a_long_variance_fails_when_one_percent_off():
    x = normal(200_000)
    assert passes(in_order(np.square(x - in_order(x) / x.size)) / x.size, "reduce_variance", x)
    assert not passes(x.var() * F32(1.01), "reduce_variance", x)


def test_a_long_product_fails_when_it_rounds_its_operands_unless_it_says_so():
    a, b = normal(8, 4096), normal(4096, 8)
    got = a.astype(np.float16).astype(F32) @ b.astype(np.float16).astype(F32)
    assert passes(in_order(a[:, None] * b.T), "matmul", a, b)
    assert not passes(got, "matmul", a, b)
    assert passes(got, "matmul", a, b, precision="float16")


def attention(q, k, v, scale, kept):
    scores = kept(kept(q) @ kept(k).mT) * F32(scale)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return kept(weights / weights.sum(-1, keepdims=True)) @ kept(v)


def as_bfloat16(x):
    return x.astype(BFLOAT16).astype(F32)


@pytest.mark.parametrize("is_stored", [False, True])
def test_an_attention_in_bfloat16_fails_when_its_scale_is_five_percent_off(is_stored):
    q, k, v = normal(3, 1, 2, 64, 64, dtype=BFLOAT16 if is_stored else F32)
    keys = {} if is_stored else {"precision": "bfloat16"}
    for scale, is_right in ((1 / 8, True), (1.05 / 8, False)):
        got = attention(q, k, v, scale, as_bfloat16).astype(q.dtype)
        assert passes(got, "attention", q, k, v, **keys) == is_right


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
def test_halves_may_round_each_step_unless_strict_but_not_their_sums(dtype):
    x, gain = normal(16, 2048, dtype=dtype), normal(2048, dtype=dtype)
    wide = x.astype(F32)

    def norm(squares):
        return (wide / np.sqrt(squares[:, None] / 2048 + F32(1e-5))).astype(dtype) * gain

    got = norm((wide * wide).sum(-1))
    assert passes(got, "rms_norm", x, gain)
    assert not passes(got, "rms_norm", x, gain, precision="strict")
    if dtype == BFLOAT16:
        assert not passes(norm(in_order(x * x).astype(F32)), "rms_norm", x, gain)
    assert not passes(in_order(abs(x)), "reduce_sum", abs(x), axis=-1)


def test_a_step_that_overflows_float16_fails():
    x, gain = normal(4, 64, dtype=np.float16) * np.float16(300), np.ones(64, np.float16)
    with np.errstate(all="ignore"):
        got = x / np.sqrt((x * x).astype(F32).mean(-1, keepdims=True)).astype(np.float16)
    assert not passes(got, "rms_norm", x, gain)


def test_one_step_in_a_half_type_must_round_and_not_truncate():
    x, y = normal(2, 500, dtype=BFLOAT16)
    product = x.astype(F32) * y.astype(F32)
    assert passes(product.astype(BFLOAT16), "multiply", x, y)
    cut = (product.view(np.uint32) >> 16).astype(np.uint16).view(BFLOAT16)
    assert not passes(cut, "multiply", x, y)


@pytest.mark.parametrize(
    ("allow", "too_little"),
    [
        ({"rtol": 2e-4}, {"rtol": 5e-5}),
        ({"ulps": 2000}, {"ulps": 500}),
        ({"atol": 1e-2}, {"atol": 1e-5}),
    ],
)
def test_an_allowance_adds_to_the_bound(allow, too_little):
    x = normal(300)
    got = np.exp(x) * F32(1.0001)
    assert passes(got, "exp", x, allow=allow)
    assert not passes(got, "exp", x, allow=too_little)


def test_flushing_is_allowed_for_subnormal_inputs_and_results_alone():
    x = F32([1e-40, 1e-20, 4])
    flushed = F32([0, 1e-20, 4])
    for op, inputs, got in (
        ("sqrt", [x], np.sqrt(flushed)),
        ("square", [x], F32([0, 0, 16])),
        ("greater", [x, 0 * x], flushed > 0),
    ):
        assert not passes(got, op, *inputs)
        assert passes(got, op, *inputs, allow={"ftz": True})
    assert not passes(F32([0, 0, 2]), "sqrt", x, allow={"ftz": True})


def test_inputs_on_which_anything_would_pass_are_inconclusive():
    x = F32([1e30, -1e30, 1])
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_computes(np.asarray(F32(1)), "reduce_sum", x)


def test_a_wrong_allowance_is_refused():
    with pytest.raises(ValueError, match="ulps, rtol, atol and overread"):
        assert_computes(F32([1]), "exp", F32([0]), allow={"ulp": 1})


def test_a_score_that_overflows_float16_fails_however_coarsely_it_may_be_rounded():
    q, k, v = normal(3, 1, 1, 4, 16, dtype=np.float16)
    q, k = q * np.float16(200), k * np.float16(200)
    with np.errstate(all="ignore"):
        got = attention(q, k, v, 1 / 4, lambda x: x.astype(np.float16).astype(F32))
    assert np.isnan(got).any()
    assert not passes(got.astype(np.float16), "attention", q, k, v)


@pytest.mark.parametrize("start", [0.04, 0.27, 0.64, 0.91])
@pytest.mark.parametrize("terms", [np.arange(3000.0), np.linspace(0, 1, 16385)], ids=len)
def test_a_left_to_right_sum_of_a_progression_passes(start, terms):
    x = (start + terms).astype(np.float32)
    assert_computes(np.cumsum(x), "cumsum", x)
    assert_computes(np.asarray(np.cumsum(x)[-1]), "reduce_sum", x)
    with pytest.raises(AssertionError, match="wanted"):
        assert_computes(np.cumsum(x) * np.float32(1.001), "cumsum", x)


@pytest.mark.parametrize("value", [0.053, 0.7, 19.1])
def test_equal_rows_may_be_centred_by_a_left_to_right_mean(value):
    x = np.full((240, 16), value, F32)
    gaps = x - np.cumsum(x, 0)[-1] / F32(240)
    got = gaps / np.sqrt((gaps * gaps).mean(0) + F32(1e-5))
    assert passes(got, "layer_norm", x, np.ones(240, F32), axis=0)
