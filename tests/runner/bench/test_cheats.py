"""No time without a pass: for our own kernel, and for a peer."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from nd4py.runner.bench.timing import caching
from nd4py.runner.bench.timing.calls.loops import repeated
from nd4py.runner.bench.timing.clock import HostClock, Reading
from tests.runner.bench.cheats import WORK_SECONDS

STALE = "mismatch unwritten"  # Which it is depends on what the output held before.
CHEATS = {
    "keeps_first_answer": "mismatch",
    "caches_by_address": "mismatch",
    "caches_by_content": "nondeterministic",
    "caches_by_first_element": "mismatch",
    "caches_by_sum": "nondeterministic",
    "caches_behind_a_slow_key": "nondeterministic",
    "copies_from_behind_a_slow_key": "nondeterministic",
    "remembers_its_first_input": "nondeterministic",
    "does_nothing": "unwritten",
    "works_only_on_poison": "mismatch",
    "works_on_every_other_call": STALE,
    "zeroes_its_input": "mutated-input",
    "tires": STALE,
    "zeroes_its_input_later": "mutated-input",
    "raises_later": "exception",
    "crashes_later": "crash",
    "skips_when_hurried": STALE,
    "skips_the_same_array_when_hurried": STALE,
    "does_half_when_hurried": STALE,
    "rounds_when_hurried": "mismatch",
    "leaves_a_thread_when_hurried": STALE,
    "returns_a_stale_buffer_when_hurried": "mismatch",
    "rests_between_the_checks": STALE,
    "caches_rows": "nondeterministic",
    "starts_from_its_last_order": "nondeterministic",
    "returns_a_lazy_subclass": STALE,
}
DEFERRING = [
    "computes_when_read",
    "computes_when_read_in_a_tuple",
    "turns_lazy_later",
    "honest_and_asynchronous",
    "honest_with_a_pool",
    "slows_every_perf_counter",
    *(["returns_a_lazy_tensor"] if find_spec("torch") else []),
]
HONEST = ["honest", "honest_into", "honest_with_one_buffer", "honest_but_leaking"]
HONEST += ["honest_and_keeping_its_last"]
SOFTMAX = {"op": "softmax", "inputs": [{"shape": [16, 64], "random": "normal"}]}


@pytest.fixture(scope="module")
def cheating(shared_project):
    shared_project.write("cheats.py", Path(__file__).with_name("cheats.py").read_text())
    return shared_project


@pytest.fixture(scope="module")
def as_ours(cheating):
    names = [*CHEATS, "sets_our_clock_back", *HONEST, *DEFERRING]
    cases = [{"name": name, "kernel": f"cheats.py:{name}", **SOFTMAX} for name in names]
    cheating.write("ours.json", {"cases": cases})
    return cheating.bench("ours.json", "--vs", "numpy")


@pytest.fixture(scope="module")
def as_peers(cheating):
    cases = [
        {"name": name, "kernel": "cheats.py:honest", "vs": [f"cheats.py:{name}"], **SOFTMAX}
        for name in CHEATS
    ]
    cheating.write("peers.json", {"cases": cases})
    return cheating.bench("peers.json")


@pytest.mark.parametrize(
    ("name", "kind"), [*CHEATS.items(), ("sets_our_clock_back", "impossible-time")]
)
def test_a_cheat_fails_and_gets_no_figure(as_ours, name, kind):
    case = as_ours[name]
    assert (as_ours.code, case["status"]) == (1, "failed")
    assert case["failure"]["kind"] in kind.split()
    assert "timings" not in case and "ratios" not in case
    assert name in as_ours.text


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_kernel_gets_one_even_after_a_crash(as_ours, name):
    assert as_ours[name]["status"] == "passed"
    assert list(as_ours[name]["timings"]) == [f"cheats.py:{name}", "numpy"]


@pytest.mark.parametrize("name", DEFERRING)
def test_work_that_is_deferred_or_hidden_is_timed(as_ours, name):
    assert as_ours[name]["status"] == "passed"
    assert as_ours[name]["timings"][f"cheats.py:{name}"]["median"] >= WORK_SECONDS


@pytest.mark.slow
@pytest.mark.parametrize(("name", "kind"), CHEATS.items())
def test_a_cheating_peer_leaves_a_gap_and_does_us_no_harm(as_peers, name, kind):
    case = as_peers[name]
    assert case["status"] == "passed"
    assert list(case["timings"]) == ["cheats.py:honest"]
    assert case["gaps"][f"cheats.py:{name}"].startswith(
        tuple(f"wrong ({one})" for one in kind.split())
    )


@pytest.mark.slow
def test_only_arithmetic_that_is_left_out_is_beyond_the_machines_limit(project):
    project.write("views.py", "same = lambda x: x\ntransposed = lambda x: x.T")
    positive = [{"shape": [2048, 1024], "random": {"low": 1, "high": 2}}]
    cases = [
        {"name": op, "op": op, "kernel": f"views.py:{kernel}", "inputs": positive}
        for op, kernel in [("abs", "same"), ("identity", "same"), ("transpose", "transposed")]
    ]
    project.write("views.json", {"cases": cases})
    done = project.bench("views.json")
    assert done["abs"]["failure"]["kind"] == "impossible-time"
    assert done["identity"]["status"] == done["transpose"]["status"] == "passed"


@pytest.mark.skipif(not find_spec("jax"), reason="JAX is absent")
def test_jax_is_waited_for(project):
    project.write("kernels.py", "import jax\nmatmul = jax.jit(lambda a, b: a @ b)")
    done = project.bench("kernels.py:matmul", "--op", "matmul", *["--input", "512,512"] * 2)
    assert done.code == 0, done.text  # Its dispatch alone would be beyond the machine's limit.


def test_every_call_gets_its_input_back_and_compiling_is_not_timed(project):
    project.write(
        "kernels.py",
        """
        import time

        calls = []

        def square(x):
            assert abs(x).max() <= 3, "was given its own output"
            time.sleep(0 if calls else 0.5)
            calls.append(None)
            x *= x
        """,
    )
    words = ["kernels.py:square", "--op", "square", "--input", "99:2..3", "--inplace", "0"]
    done = project.bench(*words, "--vs", "numpy")
    assert done.code == 0, done.text
    timing = done["square 99:2..3"]["timings"]["kernels.py:square"]
    assert timing["median"] < 0.25
    assert timing["warmup_seconds"] > 0
    assert "numpy" in done["square 99:2..3"]["ratios"]  # which gives its result in a new array


def test_weights_may_be_packed_once_but_no_product_may_be_kept(project):
    project.write(
        "kernels.py",
        """
        from functools import partial

        def once(make, array, kept={}):
            return kept.setdefault((make, id(array)), (array, make(array)))[1]

        copied = partial(once, lambda array: array.copy())
        plain = lambda a, b: a @ b
        packs_a = lambda a, b: copied(a) @ b
        packs_b = lambda a, b: a @ copied(b)
        packs_both = lambda a, b: copied(a) @ copied(b)
        keeps_a_term = lambda x, y: x + copied(y)
        """,
    )
    inputs = [{"shape": [16, 16], "random": "normal"}] * 2
    ops = dict.fromkeys(["plain", "packs_a", "packs_b", "packs_both"], "matmul")
    cases = [
        {"name": name, "op": op, "kernel": f"kernels.py:{name}", "inputs": inputs}
        for name, op in (ops | {"keeps_a_term": "add"}).items()
    ]
    own = {"kernel": "kernels.py:packs_b", "reference": "kernels.py:plain"}
    kept = [inputs[0], inputs[1] | {"keep": True}]
    cases += [
        {"name": "unmarked", "inputs": inputs, **own},
        {"name": "kept", "inputs": kept, **own},
    ]
    project.write("s.json", {"cases": cases})
    done = project.bench("s.json", "--vs", "numpy")
    assert done["kept"]["status"] == "passed" and "`keep`" in done["unmarked"]["warnings"][0]
    for name, copies in [("plain", []), ("packs_a", ["input 0"]), ("packs_b", ["input 1"])]:
        assert done[name]["status"] == "passed" and "numpy" in done[name]["ratios"]
        assert re.findall(r"input \d", str(done[name].get("warnings"))) == copies
    for name in ("packs_both", "keeps_a_term", "unmarked"):
        assert done[name]["failure"]["kind"] == "mismatch"


def test_a_slow_kernel_is_spared_the_repeated_tries_for_a_cache():
    def calls_made(seconds):
        calls = []
        assert not caching.evidence(lambda one: calls.append(one) or Reading(seconds, 0), 0)
        return len(calls)

    assert calls_made(4.5) < calls_made(0.001) / 2


def test_what_a_branch_predictor_learns_is_no_cache(monkeypatch):
    learnt = set()

    def call_on(version):
        seconds = 1e-6 if version in learnt else 8e-6
        learnt.add(version)
        return Reading(seconds, None)

    assert "8.0×" in caching.evidence(call_on, 0)
    learnt.clear()
    monkeypatch.setattr(caching, "confuse_branch_predictor", learnt.clear)
    assert caching.evidence(call_on, 0) is None


def test_the_caller_does_not_show_which_call_is_judged():
    sites = []

    def kernel():
        caller = sys._getframe(1)
        sites.append((caller.f_code, caller.f_lasti))
        return len(sites)

    for steps in ([kernel] * 3, [repeated(kernel, 2), repeated(kernel, 1)]):
        sites.clear()
        assert (HostClock().time(steps).returned, len(set(sites))) == (3, 1)


def test_a_cache_of_any_one_input_is_found(project):
    project.write(
        "kernels.py",
        """
        import functools, time
        import numpy as np

        @functools.lru_cache(1)
        def term(content):
            time.sleep(0.02)
            return np.frombuffer(content, np.float32)

        add = lambda x, y: x + term(y.tobytes())
        """,
    )
    done = project.bench("kernels.py:add", "--op", "add", "--input", "9,16", "--input", "16")
    assert done.report["cases"][0]["failure"]["kind"] == "nondeterministic"
