"""What `check` says of a fault is true of the kernel, whose real rule each test knows."""

import pytest

pytestmark = pytest.mark.slow

SPOILT = """
rng = np.random.default_rng(0)

def negate(x):
    n = x.shape[-1] if x.ndim else 1
    return -x + np.float32(bool({}))
"""
REFUSING = """
def negate(x):
    n = x.shape[-1]
    assert not ({})
    return -x
"""
PLAIN = "my.py:negate --op neg --contiguous --finite"


@pytest.mark.parametrize(
    ("when", "said"),
    [
        ("n > 40 and n % 8", "Fails when the last axis is at least 41 and not a multiple of 8;"),
        ("0 < n < 12", "Fails when the last axis is at most 11; the same data at 12 passes"),
        ("n & (n - 1)", "Fails when the last axis is not a power of two;"),
    ],
)
def test_a_size_rule_is_the_kernels_own(check, when, said):
    assert said in check(f"{PLAIN} --rank 1 -x", SPOILT.format(when)).why


@pytest.mark.parametrize("when", ["n % 16 or n % 3 == 0", "n % 16 or n > 600", "n * 7919 % 11 < 5"])
def test_a_rule_that_fits_only_the_first_sizes_is_not_told(check, when):
    why = check(f"{PLAIN} --rank 1 --min-size 1 -x", SPOILT.format(when)).why
    assert "No rule" in why
    assert "Fails when" not in why


def test_a_size_that_fails_in_another_way_is_not_told_as_passing(check):
    source = """
    def negate(x):
        assert len(x) != 16
        return -x + np.float32(len(x) % 16 > 0)
    """
    assert "multiple of 16" not in check(f"{PLAIN} --rank 1 -x", source).why


def test_a_rule_that_rests_on_the_other_sizes_says_so(check):
    why = check(f"{PLAIN} --rank 2 -x", SPOILT.format("x.size > 50")).why
    assert why.startswith("With the other sizes as they are here")


@pytest.mark.parametrize("chance", [0.3, 0.9])
def test_luck_is_given_no_cause(check, chance):
    ran = check("my.py:negate --op neg", SPOILT.format(f"x.size and rng.random() < {chance}"))
    assert len(ran.findings) == 1
    assert not any(claim in ran.why for claim in ("Fails", "fails", "Depends"))
    assert not ran.cases[0]["failure"].get("hints")


def test_a_place_that_moves_with_the_values_is_not_told(check):
    source = """
    def negate(x):
        return np.where(x == x.max(initial=0), x, -x) if x.size > 9 else -x
    """
    assert "Wrong in" not in check(f"{PLAIN} --rank 1 -x", source).why


def test_an_argument_that_passes_only_on_an_axis_of_one_is_no_cause(check):
    source = """
    def total(x, axis):
        return np.cumsum(x, axis) + np.float32(x.shape[axis] > 2 and x.size > 0)
    """
    ran = check("my.py:total --op cumsum --rank 2 --contiguous --finite", source)
    assert len(ran.findings) == 1
    assert "axis=" not in ran.why


def test_wrong_values_come_before_a_refusal_that_was_found_first(check):
    source = """
    def negate(x):
        x[0]
        return -x + np.float32(len(x) > 3000)
    """
    ran = check(f"{PLAIN} --rank 1", source)
    assert [one["failure"]["kind"] for one in ran.findings] == ["mismatch", "exception"]
    assert "meant for the inputs of fault 2? If not, say so with --min-size 1" in ran.text


@pytest.mark.parametrize(
    ("when", "flag"),
    [("n % 4", "--multiple-of 4"), ("n > 64", "--max-size 64"), ("0 < n < 16", "--min-size 16")],
)
def test_a_limit_is_offered_for_a_refusal_and_never_for_a_wrong_value(check, when, flag):
    refused = check(f"{PLAIN} --rank 1 -x", REFUSING.format(when))
    assert f"? If not, say so with {flag}" in refused.text
    assert check(f"{PLAIN} --rank 1 {flag}", calls=30).code == 0
    silent = check(f"{PLAIN} --rank 1 -x", SPOILT.format(when))
    assert silent.code == 1
    assert "say so" not in silent.text


def test_an_empty_axis_is_not_blamed_on_the_rank(check):
    source = """
    def negate(x):
        assert x.ndim < 2 or x.shape[1]
        return -x
    """
    ran = check(f"{PLAIN} -x", source)
    assert "rank" not in ran.why
    assert "say so with --min-size 1" in ran.text
