"""`like` and `backward` through a suite: how both sides are called, and who is blamed."""

import json
import re
from pathlib import Path

import pytest

from tests.cli.run.cli import run

pytest.importorskip("torch")
CODE = Path(__file__).with_name("like_code.py")
STRIDED = {"backward": {"storage": "f"}}
UNSORTED = {"like": "routes_in_any_order", "backward": True}
TIED = {"backward": True, "inputs": [{"shape": [3, 200], "fill": 1.5}]}
BY_NUMPY = {"reference": "gated_in_numpy", "like": None}
# Each case's keys, then its verdict and some words of its message.
CASES = {
    "an autograd function": ({"kernel": "Gated", **STRIDED}, "passed"),
    "a library op": ({"kernel": "gated_op", "backward": True}, "passed"),
    "upstream as dense": ({"kernel": "ReadsItsUpstreamAsDense", **STRIDED}, "gradient"),
    "training": ({"kernel": "DiffersInTraining", "backward": True}, "mismatch .*require grad"),
    "an op, in training": (
        {"kernel": "DiffersInTraining", "op": "swiglu", "like": None, "backward": True},
        "mismatch .*require grad",
    ),
    "no gradient": ({"kernel": "GivesOneGradient", "backward": True}, "gradient of input 1"),
    "none needed": ({"kernel": "GivesOneGradient", "backward": {"optional": [1]}}, "passed"),
    "out": ({"kernel": "gated_into"}, "passed"),
    "in place": ({"kernel": "gated_in_place", "like": "gated_in_place", "inplace": [0]}, "passed"),
    "nested results": ({"kernel": "flat", "like": "named"}, "passed"),
    "renamed weights": ({"kernel": "Renamed", "like": "Model", "backward": True}, "passed"),
    "a gain of ones": ({"kernel": "WithoutItsGain", "like": "Model"}, "mismatch"),
    "a further buffer": ({"kernel": "WithABuffer", "like": "Model"}, "mismatch"),
    "folded when built": ({"kernel": "FoldsItsGain", "like": "Model"}, "passed"),
    "state": ({"kernel": "Remembers", "like": "Remembers"}, "error .*keeps state"),
    "keys in another order": ({"kernel": "reordered", "like": "named"}, "passed"),
    "a parameter": (
        {"kernel": "DetachesItsBias", "like": "Model", "backward": True},
        "gradient of linear.bias",
    ),
    "an op": ({"kernel": "Gated", "op": "swiglu", "like": None, **STRIDED}, "passed"),
    "an op, wrongly": (
        {"kernel": "ReadsItsUpstreamAsDense", "op": "swiglu", "like": None, **STRIDED},
        "gradient",
    ),
    "autograd and NumPy": ({"kernel": "Gated", "backward": True, **BY_NUMPY}, "passed"),
    "a backward kernel": ({"backward": {"kernel": "gated_backward"}, **BY_NUMPY}, "passed"),
    "a wrong one": (
        {"backward": {"kernel": "gated_backward_without_a_term"}, **BY_NUMPY},
        "gradient",
    ),
    "an unsorted top k": ({"kernel": "routes_by_rising_index", **UNSORTED}, "passed"),
    "its weights": ({"kernel": "routes_with_weights_in_another_order", **UNSORTED}, "mismatch"),
    "its members": ({"kernel": "routes_to_the_fifth", **UNSORTED}, "mismatch"),
    "a wide tie": ({"kernel": "takes_the_last_tie", "like": "shares_ties", **TIED}, "passed"),
    "shared": ({"kernel": "shares_ties", "like": "takes_the_first_tie", **TIED}, "passed"),
    "not shared": ({"kernel": "gives_each_tie_all", "like": "shares_ties", **TIED}, "add up"),
    "a constant": ({"kernel": "normalised_mean", "like": "normalised_mean"}, "passed"),
    "raises": ({"kernel": "gated", "like": "raises"}, "error .*reference .* raised KeyError"),
    "both raise": ({"kernel": "raises", "like": "raises"}, "error .*reference .* raised"),
    "dropout": ({"kernel": "gated", "like": "drops_out"}, r"error .*random numbers \(aten.bern"),
    "NumPy's generator": ({"kernel": "gated", "like": "draws_with_numpy"}, "error .*random"),
    "changes an input": ({"kernel": "gated", "like": "gated_in_place"}, "error .*--inplace 0"),
    "a number": ({"kernel": "gated", "like": "returns_a_number"}, "error .*returned float"),
    "tensors": ({"kernel": "gated_in_numpy", **BY_NUMPY, "reference": "for_tensors"}, "--like"),
    "hangs": ({"kernel": "gated", "like": "hangs", "timeout": 1}, "error .*the reference did not"),
}


def addressed(keys):
    return {
        key: f"{CODE}:{value}" if key in ("kernel", "like", "reference") else value
        for key, value in keys.items()
        if value is not None
    }


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder, inputs = tmp_path_factory.mktemp("like"), [{"shape": [5, 8], "random": "normal"}] * 2
    listed = [
        {"name": name, "inputs": inputs, **addressed({"like": "gated", **keys})}
        for name, (keys, _) in CASES.items()
    ]
    for case in listed:
        if isinstance(case.get("backward"), dict):
            case["backward"] = addressed(case["backward"])
    (folder / "like.json").write_text(json.dumps({"cases": listed}))
    return run(folder, "like.json", "-j", "1").cases


@pytest.mark.parametrize("name", CASES)
def test_each_case_gets_its_verdict(cases, name):
    failure = cases[name].get("failure", {})
    said = f"{cases[name]['status']} {failure.get('kind')} {failure.get('message')}"
    assert re.search(CASES[name][1], said), said


def test_only_a_result_that_hardly_depends_on_its_inputs_is_said_to(cases):
    warned = [name for name, case in cases.items() if "hardly" in str(case.get("warnings"))]
    assert warned == ["a constant"]


@pytest.mark.slow
def test_a_search_finds_the_upstream_strides_that_break_a_kernel_and_saves_them(check, command):
    words = f"{CODE}:ReadsItsUpstreamAsDense --like {CODE}:gated --input m,n --input m,n --backward"
    found = check(f"{words} -x --save found.yaml")
    assert "upstream gradient's storage" in found.why
    assert [case["status"] for case in command("run found.yaml --seed 3").cases] == ["failed"]


@pytest.mark.slow
def test_a_search_ends_at_a_reference_that_changes_only_some_inputs(check):
    found = check(f"{CODE}:gated --like {CODE}:changes_long_inputs --input n --input n")
    assert found.cases[0]["status"] == "error"
    assert "changed its input 0" in found.cases[0]["failure"]["message"]


def test_a_benchmark_times_the_code_beside_the_kernel(command):
    words = f"{CODE}:Renamed --like {CODE}:Model --input 4,8 --input 4,8 --backward --budget 0.05"
    (case,) = command(f"bench {words}").cases
    assert list(case["timings"]) == ["like_code.py:Renamed", "eager"]
