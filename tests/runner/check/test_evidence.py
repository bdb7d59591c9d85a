"""A search passes only on evidence, however slow, choosy or empty the calls are."""

import pytest

from nd4py.runner.testing import KernelFault, check_kernel

CHOOSY = """
from nd4py.core import Unsupported

def scaled(x, gain):
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + np.float32(1e-5)) * gain

def norm(x, gain):
    n = x.shape[-1]
    if not ({takes}):
        raise Unsupported({says!r})
    y = scaled(x, gain)
    return y * np.float32(1.5) if {wrong} else y
"""


def relu_after(body):
    return f"import time\n\ndef relu(x):\n    {body}\n    return np.maximum(x, 0)\n"


def test_the_first_round_runs_past_the_budget(command):
    source = relu_after("time.sleep(0.01)\n    x = x * (x.size < 1000)")
    ran = command("check my.py:relu --op relu --rank 1 --budget 0.5 -x", source)
    assert ran.cases[0]["failure"]["kind"] == "mismatch"


def test_a_slow_kernel_passes_once_it_has_met_every_hazard(command):
    ran = command(
        "check my.py:relu --op relu --rank 1 --budget 0.5", relu_after("time.sleep(0.01)")
    )
    (case,) = ran.cases
    assert ran.code == 0
    assert not [entry for entry in case["coverage"]["left_out"] if entry.startswith("values")]
    assert {"empty", "sliced"} <= {
        *case["coverage"]["hazards"]["shapes"],
        *case["coverage"]["hazards"]["storage"],
    }
    assert case["evidence"]["judged"] > 1000


def test_a_search_that_is_cut_short_is_inconclusive(command, tmp_path):
    ran = command("check my.py:relu --op relu --budget 0.005", relu_after("time.sleep(0.02)"))
    assert (ran.code, ran.cases[0]["status"]) == (1, "error")
    assert ran.cases[0]["failure"]["kind"] == "inconclusive"
    assert "raise --budget" in ran.text
    with pytest.raises(KernelFault, match="cut short"):
        check_kernel(f"{tmp_path}/my.py:relu", "relu", budget=0.005)
    assert command("check my.py:relu --op relu --budget 0.05 --calls 3").code == 0


def test_results_without_an_element_to_judge_are_no_evidence(command):
    ran = command("check --op relu --input 0,n --target reference --calls 5 --budget 1")
    assert ran.cases[0]["failure"]["kind"] == "inconclusive"
    assert "--input" in ran.cases[0]["failure"]["message"]


def test_empty_calls_do_not_count_as_calls(check, tmp_path):
    source = relu_after("print(x.size, file=open('sizes', 'a'))")
    ran = check("my.py:relu --op relu --rank 1", source, calls=12)
    sizes = (tmp_path / "sizes").read_text().split()
    assert "0" in sizes
    assert ran.cases[0]["coverage"]["calls"] == 12 <= len(sizes) - sizes.count("0")


@pytest.mark.parametrize(
    ("takes", "says", "wrong", "width"),
    [
        ("n % 4999 == 0", "needs blocks of 4999", "True", 4999),
        ("n == 3584", "no", "True", 3584),
        ("n & (n - 1) == 0 and n >= 32", "no", "n > 1024", 2048),
        ("n % 16 == 0 and x.ndim == 3", "no", "n % 64 and n > 256", 272),
        ("n < 4 or n == 7168", "no", "n > 4", 7168),
        ("n % 8 == 0 and n <= 1000", "at most 1000", "n == 1000", 1000),
    ],
)
def test_the_search_goes_where_the_kernel_takes_it(check, takes, says, wrong, width):
    source = CHOOSY.format(takes=takes, says=says, wrong=wrong)
    ran = check("my.py:norm --op rms_norm --finite --contiguous -x", source, calls=2000)
    assert ran.cases[0]["failure"]["kind"] == "mismatch"
    assert f"float32[{width}]" in ran.cases[0]["failure"]["call"]


def test_complaints_are_met_one_after_another(check):
    source = """
    from nd4py.core import Unsupported

    def product(a, b):
        for size, block in zip((*a.shape, b.shape[1]), (7, 24, 11)):
            if size % block:
                raise Unsupported(f"{size} is not a multiple of {block}")
        return a @ b * 2
    """
    ran = check("my.py:product --op matmul --rank 2 -x", source)
    assert "float32[7,24], float32[24,11]" in ran.cases[0]["failure"]["call"]


def test_a_sound_kernel_of_one_width_passes_there(command):
    source = CHOOSY.format(takes="n == 768", says="no", wrong="False")
    ran = command("check my.py:norm --op rms_norm --rank 2 --budget 1", source)
    assert ran.code == 0
    assert "took only calls where x[-1] is 768" in ran.text


@pytest.mark.parametrize("takes", ["x.size == 0", "n == 1"])
def test_a_kernel_that_takes_only_toys_is_inconclusive(command, takes):
    source = CHOOSY.format(takes=takes, says="no", wrong="False")
    ran = command("check my.py:norm --op rms_norm --input n --input n --budget 1", source)
    assert ran.cases[0]["failure"]["kind"] == "inconclusive"


def test_a_kernel_that_refuses_ordinary_values_is_tried_at_length_on_others(command):
    source = """
    from nd4py.core import Unsupported

    def root(x):
        if not (x >= 0).all():
            raise Unsupported("negative")
        return np.sqrt(x)
    """
    ran = command("check my.py:root --op sqrt --rank 1 --budget 0.5", source)
    assert ran.code == 0
    assert "a power of two" in ran.cases[0]["coverage"]["hazards"]["shapes"]


def test_a_wrong_value_in_the_closing_repeats_is_a_fault(check):
    source = """
    calls = iter(range(10**6))

    def relu(x):
        return np.maximum(x, 0) + (next(calls) % 12 == 11)
    """
    assert check("my.py:relu --op relu", source, calls=2).code == 1


def test_no_size_is_under_the_least(check):
    source = """
    def relu(x):
        assert min(x.shape) >= 6
        return np.maximum(x, 0) + (x.shape[-1] == {odd})
    """
    assert check("my.py:relu --op relu --min-size 6", source.format(odd=5), calls=250).code == 0
    ran = check("my.py:relu --op relu --min-size 6 -x", source.format(odd=13))
    assert ran.cases[0]["failure"]["call"].startswith("relu(float32[13],")
    assert "--min-size 6" in ran.cases[0]["repro"]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ("--min-size 9 --max-size 8", "--min-size 9 is above --max-size 8"),
        ("--min-size 9 --max-size 15 --multiple-of 8", "--multiple-of 8 leaves no size"),
        ("--max-size 4 --multiple-of 8", "--multiple-of 8 leaves no size"),
    ],
)
def test_limits_that_leave_no_size_are_refused(command, limits, message):
    ran = command(f"check --op relu {limits}")
    assert ran.code == 2
    assert message in ran.text


def test_a_suite_is_told_where_its_limits_conflict(command, tmp_path):
    suite = "cases:\n  - {name: a, op: relu, domain: {min_size: 9, max_size: 8}}\n"
    (tmp_path / "s.yaml").write_text(suite)
    ran = command("run s.yaml")
    assert ran.code == 2
    assert "s.yaml:2" in ran.text
    assert "min_size 9 is above max_size 8" in ran.text


def test_a_solver_is_tried_past_a_block(command):
    source = """
    def inverse(x):
        return np.linalg.inv(x) * np.float32(1 if x.shape[-1] <= 64 else 1.1)
    """
    ran = command("check my.py:inverse --op matrix_inverse --rank 2 --budget 2 -x", source)
    assert "float32[65,65]" in ran.cases[0]["failure"]["call"]


def test_sizes_that_must_be_equal_grow_together(command):
    source = """
    from nd4py.core import Unsupported

    def product(a, b):
        if len({*a.shape, *b.shape}) > 1:
            raise Unsupported("no")
        return a @ b * (1 + (len(a) > 40))
    """
    ran = command("check my.py:product --op matmul --rank 2 --contiguous --budget 3 -x", source)
    assert "float32[41,41], float32[41,41]" in ran.cases[0]["failure"]["call"]
