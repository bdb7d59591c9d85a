"""`nd4py check` as it is typed."""

import shlex

import pytest
import yaml

SOFTMAX = """
def sound(x, axis=-1):
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return weights / weights.sum(axis, keepdims=True)

def drops_a_tail(x):
    weights = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    whole = x.shape[-1] // 16 * 16 if x.shape[-1] >= 64 else x.shape[-1]
    return weights / weights[..., :whole].sum(-1, keepdims=True)

def by_dim(x, dim=-1):
    return sound(x, -1 if dim == 0 else dim)

def backward(x, dy, axis=-1):
    y = sound(x, axis)
    return y * (dy - (y * dy).sum(axis, keepdims=True))

def backward_without_its_mean(x, dy):
    return sound(x) * dy
"""


def test_a_fault_is_shrunk_explained_and_saved(check, command, tmp_path, monkeypatch):
    suite = tmp_path / "found.yaml"
    earlier = "# mine\ncases:\n  - {name: kept, op: exp, inputs: [[0, 1]]}\n"
    suite.write_text(earlier)
    ran = check("my.py:drops_a_tail --op softmax --save found.yaml", SOFTMAX)
    assert ran.code == 1
    (finding,) = ran.findings
    assert "the last axis is at least 65 and not a multiple of 16; the same data at 64" in ran.text
    assert yaml.safe_load(finding["case"])[0]["inputs"] == [
        {"dtype": "float32", "shape": [65], "fill": 1}
    ]
    assert suite.read_text().startswith(earlier)
    assert command(shlex.split(finding["saved"])[1:]).code == 1
    assert command(shlex.split(ran.cases[0]["repro"])[1:]).findings[0]["case"] == finding["case"]
    monkeypatch.chdir(tmp_path.parent)
    statuses = [case["status"] for case in command(["run", str(suite)]).cases]
    assert statuses == ["passed", "failed"]


def test_a_pass_says_what_it_covered_and_left_out(check):
    ran = check("my.py:sound --op softmax --rank 2 --contiguous -v", SOFTMAX, calls=60)
    coverage = ran.cases[0]["coverage"]
    assert (ran.code, coverage["calls"]) == (0, 60)
    assert set(coverage["hazards"]["storage"]) <= {"C order", "misaligned start"}
    assert "axis=-1|0|1|-2" in ran.text
    assert "NaN at the end" in ran.text.partition("left out")[2]


def test_the_limits_hold_in_every_call(check):
    source = """
    def relu(x):
        assert x.ndim == 3 and x.flags.c_contiguous and np.isfinite(x).all()
        assert all(size % 8 == 0 and size <= 40 for size in x.shape) and x.dtype == np.float16
        return np.maximum(x, 0)
    """
    limits = "--rank 3 --contiguous --finite --multiple-of 8 --max-size 40 --dtype half"
    assert check(f"my.py:relu --op relu {limits}", source).code == 0


@pytest.mark.parametrize("limit", ["--rank 16", "--multiple-of 256"])
def test_limits_that_make_ordinary_sizes_vast_get_smaller_ones(check, limit):
    assert check(f"--op relu --target reference {limit}", calls=6).code == 0


def test_failures_outside_a_kernels_purpose_name_their_flags(check):
    source = """
    def relu(x):
        rows, columns = x.shape
        return np.maximum(np.frombuffer(x, x.dtype) if x.size else x, 0).reshape(rows, columns)
    """
    ran = check("my.py:relu --op relu", source)
    flags = ran.text.partition("say so with ")[2].split()[:3]
    assert sorted(flags) == ["--contiguous", "--rank", "2"]
    assert check(f"my.py:relu --op relu {' '.join(flags)}").code == 0


def test_distinct_faults_are_reported_once_each(check):
    source = """
    def relu(x):
        return np.where(x > 0, x, 0).ravel("K").reshape(x.shape)
    """
    ran = check("my.py:relu --op relu", source)
    reasons = sorted(finding["explanation"][0] for finding in ran.findings)
    assert len(reasons) == 2
    assert "NaN" in reasons[0]
    assert "not contiguous" in reasons[1]


def test_an_argument_is_varied_only_where_the_kernel_names_it(check):
    unbound = check("my.py:by_dim --op softmax", SOFTMAX, calls=60)
    assert unbound.code == 0
    assert "bind dim=axis" in unbound.text
    assert "axis=0" in check("my.py:by_dim --op softmax --bind dim=axis -x").why
    assert check("my.py:by_dim --op softmax --bind dim=axis --arg axis=1", calls=60).code == 0


def test_a_backward_kernel_is_held_to_the_true_gradient(check):
    assert check("my.py:sound --op softmax --grad my.py:backward", SOFTMAX, calls=150).code == 0
    ran = check("--op softmax --grad my.py:backward_without_its_mean -x")
    assert ran.cases[0]["failure"]["kind"] == "gradient"


def test_a_backward_kernel_may_lack_an_optional_input_and_a_declared_gradient(check):
    source = """
    def norm(x, gain, dy):
        gap = x - x.mean(-1, keepdims=True)
        scale = 1 / np.sqrt(np.square(gap).mean(-1, keepdims=True) + np.float32(1e-5))
        unit, scaled = gap * scale, dy * gain
        tilt = unit * (scaled * unit).mean(-1, keepdims=True)
        return (scaled - scaled.mean(-1, keepdims=True) - tilt) * scale, (dy * unit).sum(0)

    def sine(x, dy):
        return np.cos(x) * dy

    def wrong_sine(x, dy):
        return np.cos(abs(x) + 0.01) * dy
    """
    assert check("--op layer_norm --rank 2 --grad my.py:norm", source, calls=60).code == 0
    assert check("--op sin --grad my.py:sine", calls=200).code == 0
    assert check("--op sin --grad my.py:wrong_sine -x").code == 1


REFERENCE = """
def slow(a, x):
    return np.tanh(a @ x)

def fast(a, x, out):
    out[:] = np.tanh(np.cumsum(a * x, 1)[:, -1] if len(x) else 0)

def short(a, x):
    return np.tanh(a[:, :100] @ x[:100])
"""


def test_a_reference_of_the_users_needs_no_tolerance(check):
    inputs = "--reference my.py:slow --input m,k --input k"
    passed = check(f"my.py:fast {inputs}", REFERENCE)
    assert passed.code == 0
    assert passed.cases[0]["evidence"]["resolution"] < 1e-4
    assert "k is at least 101" in check(f"my.py:short {inputs} -x").why
    assert check(f"my.py:fast {inputs} --tolerance exact -x").code == 1


def test_bits_may_differ_between_repeats_only_by_the_order_of_a_sum(check):
    source = """
    rng = np.random.default_rng(0)

    def shuffled(x):
        return np.cumsum(rng.permutation(np.append(x, np.float32(0))))[-1]

    def jittery(x):
        by_exp2 = np.exp2(x * np.float32(1 / np.log(2)))
        return np.where(rng.random(x.shape) < 0.5, np.exp(x), by_exp2)
    """
    shuffled = check("my.py:shuffled --op reduce_sum", source)
    assert shuffled.code == 0
    assert "differ between repeats" in shuffled.text
    assert check("my.py:jittery --op exp -x").cases[0]["failure"]["kind"] == "nondeterministic"


def test_bits_that_seldom_differ_between_repeats_earn_the_note(check):
    source = """
    calls = iter(range(10**6))

    def seldom(x):
        total = np.float32(x.sum(dtype=np.float64))
        return np.nextafter(total, np.inf) if next(calls) % 25 == 24 else total
    """
    ran = check("my.py:seldom --op reduce_sum --finite", source, calls=5)
    assert ran.code == 0
    assert "differ between repeats" in ran.text


def test_a_count_of_calls_makes_the_same_calls_however_long_each_takes(check, tmp_path):
    source = """
    import time, zlib

    def relu(x):
        with open("calls.txt", "a") as log:
            print(x.shape, x.strides, zlib.crc32(x.tobytes()), file=log)
        time.sleep(0.01 if x.size % 5 == {slow} else 0)
        return np.maximum(x, 0)
    """
    log, seen = tmp_path / "calls.txt", []
    for slow in (1, 2):
        ran = check("my.py:relu --op relu --rank 1", source.format(slow=slow), calls=300)
        assert ran.code == 0
        seen.append(log.read_text().splitlines())
        log.unlink()
    assert len(seen[0]) > 300
    assert seen[0] == seen[1]


def test_a_kernel_that_supports_nothing_has_not_passed(check):
    source = """
    from nd4py.core import Unsupported

    def relu(x):
        raise Unsupported("not today")
    """
    ran = check("my.py:relu --op relu", source)
    assert ran.code == 5
    assert "not today" in ran.text


def test_a_domain_is_hunted_inside_a_suite(command, tmp_path):
    limits = "calls: 150, budget: 600"
    (tmp_path / "suite.yaml").write_text(f"""
    defaults: {{op: softmax}}
    cases:
      - {{name: sound, kernel: 'my.py:sound', domain: {{{limits}}}}}
      - {{name: faulty, kernel: 'my.py:drops_a_tail', domain: {{{limits}}}}}
      - {{name: known, kernel: 'my.py:drops_a_tail', domain: {{{limits}}}, xfail: a tail}}
      - {{name: limited, kernel: 'my.py:drops_a_tail', domain: {{{limits}, max_size: 64}}}}
      - {{name: impossible, domain: {{rank: 0}}}}
    """)
    statuses = [case["status"] for case in command("run suite.yaml", SOFTMAX).cases]
    assert statuses == ["passed", "failed", "xfailed", "passed", "error"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("my.py:sound", "--op, --like or --reference"),
        ("my.py:suond --op softmax", "'sound'"),
        ("my.py:sound --op softmax --dtype int8", "and not int8"),
        ("my.py:sound --op softmax --rank 0", "no valid call of softmax"),
        ("my.py:sound --op softmax --input 99999,99999", "small enough"),
        ("my.py:sound --op softmax --input 3x4", "SHAPE"),
        ("my.py:sound --reference my.py:sound", "give an --input"),
        ("my.py:sound --op softmax --save my.py", "my.py"),
        ("my.py:sound --op softmax --save no/found.yaml", "no folder"),
        ("my.py:sound --op softmax --shard 1/2", "needs --all"),
        ("my.py:sound --all", "own ops"),
        ("--op argmax --grad my.py:backward", "no gradient"),
        ("--op lin_space --grad my.py:backward", "no gradient"),
        ("--op sgd_updater --grad my.py:backward", "no gradient"),
    ],
)
def test_wrong_usage_is_named(check, words, message):
    ran = check(words, SOFTMAX)
    assert ran.code == 2
    assert message in ran.text


def test_a_slow_first_call_does_not_spend_the_budget(command):
    source = """
        import functools, time

        @functools.cache
        def build():
            time.sleep(3)

        def relu(x):
            build()
            return np.maximum(x, 0)
    """
    ran = command("check my.py:relu --op relu --budget 3 --calls 3", source)
    assert ran.cases[0]["coverage"]["calls"] == 3
