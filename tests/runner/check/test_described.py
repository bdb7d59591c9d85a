"""Arithmetic in `--input`, and arguments that are varied."""

import pytest

from nd4py.core.arrays import dtypes
from nd4py.runner.check.generate.example import EVERY, Recipe, build
from nd4py.runner.check.subject import Signature, subject_of
from nd4py.runner.check.varied import options_of, parse_varied
from nd4py.suites.model.case import Case, Domain

SCALED = """
    def reference(x, scale=1.0):
        return x * scale

    def unscaled(x, scale=1.0):
        return x.copy()

    def bare(x):
        return x.copy()
"""


@pytest.mark.parametrize("hazard", ["ordinary", "at the limits", "all negative"])
def test_sizes_and_ranges_follow_their_letters(hazard):
    limits = Domain(input=("n,k", "k/2,8*g", "int32:50:0..n-1"), size={"g": 3})
    subject = subject_of(Case(name="", reference="a:b"), limits, Signature(frozenset()))
    example = build(subject, Recipe(dtypes.FLOAT32, {"n": 4, "k": 7}, {EVERY: hazard}))
    table, packed, indices = example.data.values()
    assert (table.shape, packed.shape) == ((4, 8), (4, 24))
    assert set(indices.tolist()) <= {0, 1, 2, 3}
    assert build(subject, Recipe(dtypes.FLOAT32, {"n": 0})) is None


@pytest.mark.parametrize(
    ("over", "kind", "some"),
    [("0.5..2", float, {0.5, 1, 2}), ("1..n", int, {1, 2, 8, 9}), ("-3..-3", int, {-3})],
)
def test_an_interval_gives_its_ends_and_values_between(over, kind, some):
    options = options_of(parse_varied({"a": over})["a"], {"n": 9}.__getitem__)
    assert {type(one) for one in options} == {kind}
    assert some <= set(options)
    assert (options[0], max(options)) == (min(some), max(some))


def test_a_scale_that_is_ignored_is_found_once_it_is_varied(check, command):
    words = "my.py:unscaled --reference my.py:reference --input n"
    ran = check(f"{words} --arg scale~1.0..3 -x --save found.yaml", SCALED)
    assert "Fails with scale=3.0; the same data passes with 1.0" in ran.why
    assert command("run found.yaml").cases[0]["failure"]["kind"] == "mismatch"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("check my.py:bare --input n --arg scale~1,2", "both take it"),
        ("check my.py:unscaled --input n --arg scale~1..m", "no size 'm'"),
        ("check my.py:unscaled --input n --arg scale~2", "KEY~LOW..HIGH"),
        ("check my.py:unscaled --input n --make my.py:bare", "cannot go with --input"),
        ("bench my.py:unscaled --input 4 --arg scale~1,2", "cannot vary scale"),
        ("bench my.py:unscaled --input 2*n", "--size n=N"),
        ("bench my.py:unscaled --input n/2 --size n=3", "comes to 3/2"),
    ],
)
def test_wrong_usage_is_named(command, words, message):
    ran = command(f"{words} --reference my.py:reference", SCALED)
    assert ran.code == 2
    assert message in ran.text


@pytest.mark.parametrize(
    ("op", "inputs", "answers", "ends"),
    [
        ("embedding", ("v,2", "int32:n"), {}, (0, 299)),
        ("gather", ("2,v", "n"), {"axis": -1}, (0, 299)),
        ("take_along_axis", ("1,v", "1,n"), {}, (0, 299)),
        ("gather_nd", ("v,2", "n,1"), {}, (0, 299)),
        ("scatter_add", ("v,2", "n", "n,2"), {}, (0, 299)),
        ("scatter_nd_add", ("v,2", "n,1", "n,2"), {}, (0, 299)),
        ("cross_entropy", ("n,v", "int64:n"), {"share of targets ignored": 0.5}, (-100, 299)),
        ("cross_entropy", ("n,v", "int64:n:3..7"), {"share of targets ignored": 0.5}, (3, 7)),
        ("rope_positions", ("n,2", "int32:n"), {"first position": 40_001}, (40_001, 49_000)),
    ],
)
def test_indices_without_a_range_are_those_that_the_op_would_choose(op, inputs, answers, ends):
    signature = Signature(frozenset(answers) & {"axis"})
    subject = subject_of(Case(name="", op=op), Domain(input=inputs), signature)
    example = build(subject, Recipe(dtypes.FLOAT32, {"v": 300, "n": 9000, **answers}))
    indices = list(example.data.values())[1]
    assert (indices.min(), indices.max()) == ends
    assert indices.dtype == (dtypes.INT32 if "int32" in inputs[1] else dtypes.INT64)


def test_a_loss_that_counts_ignored_targets_is_found_on_described_inputs(check):
    source = """
        import numpy as np

        def loss(logits, target):
            logs = logits - np.logaddexp.reduce(logits, -1, keepdims=True)
            return -(logs[np.arange(len(target)), target.clip(0)] * (target >= 0)).mean()
    """
    ran = check("my.py:loss --op cross_entropy --input 8,v --input int64:8 --calls 12 -x", source)
    assert "share of targets ignored" in ran.why


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--op cross_entropy --arg label_smoothing=2", "label_smoothing must be at most 1"),
        ("--op attention --input n,d --input n,d --input n,d", "(batch, heads, length, width)"),
    ],
)
def test_limits_that_admit_no_call_get_the_ops_own_reason(command, words, cause):
    ran = command(f"check {words}")
    assert ran.code == 2 and cause in ran.text
