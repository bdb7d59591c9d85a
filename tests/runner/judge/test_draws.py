"""The verdicts on random results: which choices pass, and which frequencies do not."""

import math
from itertools import cycle

import numpy as np
import pytest

from nd4py.core.arrays.dtypes import BFLOAT16
from nd4py.runner.judge.frequencies import _surprise
from nd4py.runner.testing import assert_computes
from tests.cli.run.cli import nd4py, run, write
from tests.support import ROOT

ROWS = 4096


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def accused(words):
    return pytest.raises(AssertionError, match=words)


def judge_tokens(rng, logits, weights, **args):
    """Tokens that are drawn by `weights`, in many equal rows."""
    drawn = rng.choice(len(weights), ROWS, p=np.divide(weights, sum(weights)))
    assert_computes(drawn, "sample", np.tile(np.float32(logits), (ROWS, 1)), **args)


@pytest.mark.parametrize(("trials", "p"), [(20, 0.5), (300, 0.01), (1000, 1 / 32)])
def test_the_bound_is_never_below_the_exact_tail(trials, p):
    exact = [math.comb(trials, k) * p**k * (1 - p) ** (trials - k) for k in range(trials + 1)]
    for count in range(trials + 1):
        tail = sum(exact[count:] if count > trials * p else exact[: count + 1])
        with np.errstate(all="ignore"):
            assert math.exp(-_surprise(count, count, trials, p)[0]) >= tail * (1 - 1e-9)


@pytest.mark.parametrize("weights", [[2, 1, 0, 0, 0], [2, 0, 0, 1, 0], [2, 1, 1, 1, 0]])
def test_any_or_all_of_the_tokens_that_tie_at_the_cut_may_stay(rng, weights):
    judge_tokens(rng, np.log([2, 1, 1, 1, 0.5]), weights, top_k=2)


@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ([2, 1, 1, 1, 0.01], "one of the 4 likeliest tokens, and it is number 5"),
        ([1, 0, 0, 0, 0], "wrong distribution"),
        ([1, 1, 1, 1, 0], "wrong distribution"),
    ],
)
def test_a_tie_excuses_nothing_else(rng, weights, words):
    with accused(words):
        judge_tokens(rng, np.log([2, 1, 1, 1, 0.5]), weights, top_k=2)


def test_of_tied_tokens_at_least_top_k_must_be_drawn(rng):
    logits = np.ones((64, 6), np.float32)
    assert_computes(lambda: rng.integers(3, 6, 64), "sample", logits, top_k=3)
    with accused("the same as that of the call before"):
        assert_computes(lambda: rng.integers(2, size=64), "sample", logits, top_k=3)


def test_a_sum_that_just_reaches_top_p_may_stop_or_go_on(rng):
    shares = [0.5, 0.25, 0.15, 0.1]
    for kept in (2, 3):
        judge_tokens(rng, np.log(shares), shares[:kept], top_p=0.75)
    for kept, top_p in ((1, 0.75), (4, 0.75), (2, 0.751), (3, 0.749)):
        with accused("output 0"):
            judge_tokens(rng, np.log(shares), shares[:kept], top_p=top_p)


def test_one_masked_token_among_thousands_fails(rng):
    drawn, logits = rng.integers(2, size=ROWS), np.tile(np.float32([0, 0, -np.inf]), (ROWS, 1))
    assert_computes(drawn, "sample", logits)
    for token, words in ((2, "probability is not 0"), (3, "from 0 to 2"), (-1, "from 0 to 2")):
        drawn[77] = token
        with accused(rf"at \[77\] is {token}, wanted .*{words}"):
            assert_computes(drawn, "sample", logits)


def test_a_small_result_is_no_evidence_unless_it_can_be_drawn_again(rng):
    x = np.ones(10, np.float32)

    def draw():
        return (rng.random(10) < 0.5) * np.float32(2)

    with accused("inconclusive: the result holds 10 of the 512 draws"):
        assert_computes(draw(), "dropout", x)
    assert_computes(draw, "dropout", x)
    with accused("inconclusive"):
        assert_computes(lambda: 0 * x, "dropout", 0 * x)


def test_a_few_masks_in_turn_fail(rng):
    masks = cycle((rng.random((8, 500)) < 0.5) * np.float32(2))
    with accused("wrong distribution"):
        assert_computes(lambda: next(masks), "dropout", np.ones(500, np.float32))


def test_a_mask_is_shared_where_noise_shape_says_so_and_nowhere_else(rng):
    x = np.ones((ROWS, 3), np.float32)
    by_row, own = (2 * x * (rng.random((ROWS, width)) < 0.5) for width in (1, 3))
    assert_computes(by_row, "dropout", x, noise_shape=(ROWS, 1))
    with accused("another element with the same draw"):
        assert_computes(own, "dropout", x, noise_shape=(ROWS, 1))
    with accused("the same as their neighbour along axis 1"):
        assert_computes(by_row, "dropout", x)


def test_a_scale_may_be_rounded_to_the_half_type_but_not_be_wrong(rng):
    x = rng.normal(size=ROWS).astype(BFLOAT16)
    mask = (rng.random(ROWS) >= 0.1).astype(BFLOAT16)
    assert_computes(x * mask * BFLOAT16.type(1 / 0.9), "dropout", x, p=0.1)
    with accused("wanted 0 or"):
        assert_computes(x * mask * BFLOAT16.type(1.14), "dropout", x, p=0.1)


N = 20_000


@pytest.mark.parametrize(
    ("op", "inputs", "args", "right", "wrong"),
    [
        ("rand", [], {}, lambda r: r.random(N), lambda r: r.random(N) * 0.98),
        ("randn", [], {}, lambda r: r.normal(size=N), lambda r: r.normal(size=N).clip(-2.5, 2.5)),
        (
            "randint",
            [],
            {},
            lambda r: r.integers(10, size=N),
            lambda r: r.integers(32, size=N) % 10,
        ),
        (
            "random_exponential",
            [],
            {"rate": 1.2},
            lambda r: r.exponential(1 / 1.2, N),
            lambda r: r.exponential(1.2, N),
        ),
        (
            "random_gamma",
            [np.array(0.3), np.array(2.0)],
            {},
            lambda r: r.gamma(0.3, 0.5, N),
            lambda r: r.gamma(0.35, 0.5, N),
        ),
        (
            "random_poisson",
            [np.array(4.0)],
            {},
            lambda r: r.poisson(4, N) * 1.0,
            lambda r: r.normal(4, 2, N).round().clip(0),
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_numpys_generators_pass_and_near_ones_do_not(rng, op, inputs, args, right, wrong):
    assert_computes(right(rng), op, *inputs, shape=N, **args)
    with accused("wrong distribution"):
        assert_computes(wrong(rng), op, *inputs, shape=N, **args)


def test_a_shuffle_of_repeated_values_is_judged_by_what_can_be_seen(rng):
    x = rng.integers(3, size=(ROWS, 2))
    assert_computes(rng.permutation(x), "random_shuffle", x)
    with accused("has not come yet"):
        assert_computes(rng.permuted(x, axis=0), "random_shuffle", x)
    with accused("wrong distribution"):
        assert_computes(x[x[:, 0].argsort()], "random_shuffle", x)


COLLECTION = "tests.runner.check.collection"
KERNELS = """
    import numpy as np

    def dropout(x, p, seed):
        return (x * (np.random.default_rng(seed).random(x.shape) >= p) / (1 - p)).astype(x.dtype)

    def gradient(x, grad, p, seed):
        return dropout(grad, p, seed)

    def other_gradient(x, grad, p, seed):
        return dropout(grad, p, seed + 1)

    def in_place(x, p):
        x *= (np.random.random(x.shape) >= p) / np.float32(1 - p)

    def unseeded(x, p):
        return dropout(x, p, None)

    answers = {}

    def caching(x, p, seed):
        key = x.tobytes(), seed
        if key not in answers:
            answers[key] = dropout(x, p, seed)
        return answers[key]

    calls = []

    def tiring(x, p, seed):
        calls.append(seed)
        return dropout(x, p, seed if calls.count(calls[0]) < 3 else 1)
"""
SUITE = f"""
    suite: random
    defaults: {{op: dropout, inputs: [{{shape: [8, 64], random: normal}}], args: {{p: 0.25}}}}
    cases:
      - {{name: in place, kernel: k.py:in_place, inplace: [0], repeat: 2, deterministic: true}}
      - {{name: gradient, kernel: k.py:dropout, backward: {{kernel: k.py:gradient}}}}
      - {{name: other gradient, kernel: k.py:dropout, backward: {{kernel: k.py:other_gradient}}}}
      - {{name: reference, kernel: k.py:dropout, reference: k.py:dropout}}
      - name: zeros
        kernel: {COLLECTION}.faulty_random:dropout_does_not_rescale
        inputs: [{{shape: [64], fill: 0}}]
      - name: peaked
        op: sample
        kernel: {COLLECTION}.faulty_random:rows_share_their_gumbel_noise
        inputs: [{{shape: [32, 8], fill: 0, patch: [{{at: [":", 3], fill: 90}}]}}]
        args: {{temperature: 1}}
"""


def test_a_suite_judges_random_kernels_on_sharper_inputs_too(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")
    write(tmp_path, {"k.py": KERNELS, "suite.yaml": SUITE})
    cases = run(tmp_path, "suite.yaml", "-j", "1").cases
    said = {name: case.get("failure", {}).get("message", "") for name, case in cases.items()}
    assert [name for name in cases if cases[name]["status"] == "passed"] == ["in place", "gradient"]
    assert "another mask than the forward pass" in said["other gradient"]
    assert "takes no reference" in said["reference"]
    assert "tried with values that are not zero" in said["zeros"]
    assert "their neighbour" in said["peaked"] and "tried with equal rows" in said["peaked"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "fault"), [("unseeded", ""), ("tiring", "after it was timed"), ("caching", "caches")]
)
def test_a_benchmark_judges_the_draws_before_and_after_it(tmp_path, kernel, fault):
    write(tmp_path, {"k.py": KERNELS})
    flags = "--op", "dropout", "--input", "64,64", "--vs", "k.py:dropout", "--budget", "0.02"
    done = nd4py(tmp_path, "bench", f"k.py:{kernel}", *flags, "--json", "-")
    (case,) = done.report["cases"]
    assert done.code == bool(fault)
    if fault:
        assert fault in case["failure"]["message"]
    else:
        assert len(case["timings"]) == 2 and not case.get("gaps")
        assert not any("own inputs alone" in warning for warning in case.get("warnings", ()))
