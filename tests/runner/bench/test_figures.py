"""What a benchmark reports beside its times, and gates that had nothing to compare."""

import json
import math
from pathlib import Path

import pytest

KERNELS = """
import numpy as np

def exact(x):
    return -x

def rough(x):
    return x * np.float32(-1.001)

def other(x):
    return x

def raising(x):
    raise ValueError("out of order")
"""
FROZEN = Path(__file__).with_name("format-1.json")
NO_LIMIT = ["--fail-slower", "1e9"]


@pytest.fixture(scope="module")
def done(shared_project):
    def case(name, *peers, **keys):
        inputs = [{"shape": [64], "random": "normal"}]
        return {
            "name": name,
            "op": "neg",
            "kernel": "k.py:exact",
            "inputs": inputs,
            "vs": peers,
        } | keys

    cases = [
        case("heavy", "numpy", "k.py:rough", weight=24),
        case("light", "numpy"),
        case("only rough", "k.py:rough"),
        case("only other", "k.py:other"),
        case("only raising", "k.py:raising"),
        case("alone"),
        case("ours rough", "numpy", kernel="k.py:rough"),
    ]
    shared_project.write("k.py", KERNELS)
    shared_project.write("s.json", {"cases": cases})
    return shared_project.bench("s.json", *NO_LIMIT, "--html", "page.html")


def test_a_rough_peer_is_timed_marked_and_not_gated(done, shared_project):
    timings, ratios = done["heavy"]["timings"], done["heavy"]["ratios"]
    assert done["heavy"]["status"] == "passed"
    assert timings["k.py:exact"]["error"] == timings["numpy"]["error"] == 0
    assert timings["k.py:rough"]["error"] == pytest.approx(1e-3, rel=0.01)
    assert "wanted" in timings["k.py:rough"]["outside_bound"]
    assert "gate" in ratios["numpy"] and "gate" not in ratios["k.py:rough"]
    assert "*1e-3" in done.text and "*1e-3" in (shared_project.folder / "page.html").read_text()


def test_our_own_kernel_gets_no_such_leave(done):
    assert done["ours rough"]["failure"]["kind"] == "mismatch"
    assert "timings" not in done["ours rough"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("only rough", "outside the bound"),
        ("only other", "wrong (mismatch)"),
        ("only raising", "out of order"),
        ("alone", "no `vs`"),
    ],
)
def test_a_gate_that_compared_nothing_is_inconclusive(done, name, cause):
    assert (done[name]["status"], done[name]["failure"]["kind"]) == ("error", "inconclusive")
    assert cause in done[name]["failure"]["message"]


def test_the_mean_is_geometric_and_the_totals_are_weighted(done):
    ((name, overall),) = done.report["summary"]["peers"].items()
    heavy, light = done["heavy"], done["light"]
    assert (name, overall["cases"]) == ("numpy", 2)
    for field, end in {"mean": "value", "low": "low", "high": "high"}.items():
        product = heavy["ratios"][name][end] * light["ratios"][name][end]
        assert overall[field] == pytest.approx(math.sqrt(product))
    for field, who in {"our_seconds": "k.py:exact", "their_seconds": "numpy"}.items():
        total = 24 * heavy["timings"][who]["median"] + light["timings"][who]["median"]
        assert overall[field] == pytest.approx(total)
    assert "Total by weight" in " ".join(done.text.split())


def compared(project, before=None, after=None):
    for name, change in {"before.json": before, "after.json": after}.items():
        report = json.loads(FROZEN.read_text())
        report["cases"] = report["cases"][:3]
        if change:
            change(report)
        project.write(name, report)
    return project.run("compare", "before.json", "after.json", "--fail-slower", "5")


def cut(**fields):
    return lambda report: report.update(cases=report["cases"][:1], **fields)


@pytest.mark.parametrize(
    ("before", "after", "code", "words"),
    [
        (cut(), None, 0, "not gated, as it is new"),
        (cut(interrupted=True), None, 1, "stopped early"),
        (None, cut(interrupted=True), 130, "not whole"),
        (None, cut(not_run=2), 130, "not whole"),
        (lambda report: report.update(cases=[]), None, 2, "no case in common"),
        (cut(), lambda report: report["cases"].pop(0), 2, "no case in common"),
    ],
)
def test_only_a_new_case_passes_without_a_baseline(project, before, after, code, words):
    done = compared(project, before, after)
    assert (done.code, words in " ".join(done.text.split())) == (code, True), done.text


def slowed(factor, **fields):
    def change(report):
        for case in report["cases"]:
            timing = case["timings"]["cpu"]
            timing |= {key: timing[key] * factor for key in ("low", "median", "high")} | fields

    return change


def test_a_baseline_resolves_what_it_says(project):
    done = compared(project)
    assert "only a slowdown of over" in " ".join(done.text.split())
    least = done.report["cases"][0]["ratios"]["baseline"]["resolution"]
    for more, status in ((0.5, "failed"), (-0.5, "passed")):
        after = slowed(1 + (least + more) / 100)
        assert compared(project, after=after).report["cases"][0]["status"] == status


def test_a_huge_slowdown_fails_however_few_its_samples(project):
    done = compared(project, after=slowed(5000, samples=[1.0], bounded=False))
    assert done.report["summary"]["failed"] == 3


@pytest.mark.slow
def test_the_timeout_is_for_one_call(project):
    project.write("k.py", "import time\ndef neg(x):\n    time.sleep(0.15)\n    return -x")
    done = project.bench("k.py:neg", "--op", "neg", "--input", "9", "--timeout", "1", "--cold")
    assert done.code == 0, done.text


@pytest.mark.slow
def test_under_backward_the_torch_peer_makes_its_forward_pass_too(project):
    pytest.importorskip("torch")
    counting = """
        import torch

        passes, real = [], torch.autograd.grad

        def grad(outputs, *others, **keys):
            if torch.is_tensor(outputs):  # the peer's
                passes.append(outputs.grad_fn)
                print(len(passes), len(set(map(id, passes))), file=open("passes", "w"))
            return real(outputs, *others, **keys)

        torch.autograd.grad = grad
        exp = lambda x: x.exp()
        """
    project.write("k.py", counting)
    done = project.bench("k.py:exp", "--op", "exp", "--input", "9", "--backward", "--vs", "torch")
    assert "torch" in done["exp 9"]["ratios"]
    calls, graphs = map(int, (project.folder / "passes").read_text().split())
    assert calls == graphs > 3
