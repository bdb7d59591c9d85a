"""Every faulty kernel is caught, with a case that fails again, and no sound one is accused.

| Tier | Kernels | Hunt |
| default | a sample | the whole of one, and the case that it saves |
| slow | all but one | up to the verdict, on one seed, in a worker that they share |
| exhaustive | all | the whole of one, on five seeds at the default budget |
"""

from math import inf

import pytest

from nd4py.runner.check.search.caller import Caller
from nd4py.runner.scheduling.session import Session
from nd4py.runner.settings import Settings
from nd4py.runner.testing import KernelFault, check_kernel
from tests.runner.check.collection.entries import collected
from tests.support import shuffled

FAULTY = [entry for entry in collected() if entry.kinds]
SOUND = [entry for entry in collected() if not entry.kinds]
SAMPLED_MODULES = ["faulty_rows", "faulty_elementwise", "faulty_dense", "faulty_memory",
                   "faulty_narrow", "sound_rows", "sound_elementwise", "sound_dense",
                   "sound_regrouped", "sound_loops", "faulty_fast_paths",
                   "sound_rounded"]  # fmt: skip
# No search comes near this budget, so its count of calls ends it, and load changes nothing.
COUNTED = {"seed": 0, "budget": 600}
CALLS_TO_CATCH = 3000
# Calls that PyTorch code judges are dear, and this bounds the time that a miss takes.
LIKE_CALLS_TO_CATCH = 700
CALLS_TO_PASS = 200
# A call that is judged by PyTorch code, or as one of these ops, costs ten or more of the others.
DEAR_CALLS_TO_PASS = 40
DEAR_OPS = ("attention", "lstm_sequence", "rnn_sequence")
# Such a budget would also admit calls that take many seconds to judge. Those of more flops
# and elements than this are made only where the first round demands them.
MOST_WORK = 2**23
# PyTorch code has no count of flops, so there the elements alone must say it.
MOST_ELEMENTS = 2**21
# Its calls take minutes when only their count limits them, so it is left to the exhaustive tier.
TOO_DEAR = "paged_decode_merges_splits_by_their_maxima"
# Shrinking may turn one of these kinds into another.
WRONG_VALUES = {"mismatch", "unwritten", "gradient"}


def runs(entries, sample, calls):
    """A sample that ends by its count of calls, then all on five seeds at the default budget."""
    pool = [one for one in entries if one.module in SAMPLED_MODULES and one.op not in DEAR_OPS]
    for entry in shuffled(pool, "collection")[:sample]:
        yield pytest.param(entry, {**COUNTED, "calls": calls}, id=f"{entry}-sample")
    for entry in entries:
        for seed in range(5):
            marks = pytest.mark.exhaustive
            yield pytest.param(entry, {"seed": seed}, id=f"{entry}-{seed}", marks=marks)


def test_the_collection_is_large_enough():
    assert len(FAULTY) >= 160
    assert len(SOUND) >= 130


@pytest.mark.parametrize(("entry", "limits"), list(runs(FAULTY, 3, calls=CALLS_TO_CATCH)))
def test_a_faulty_kernel_is_caught(entry, limits, command, tmp_path, modest_calls):
    (tmp_path / "elsewhere").mkdir()
    with pytest.raises(KernelFault) as caught:
        check_kernel(**entry.keywords, **limits, save="elsewhere/found.yaml", exit_first=True)
    assert caught.value.result.failure.kind in entry.kinds
    again = command("run elsewhere/found.yaml --seed 7")
    assert [case["status"] for case in again.cases] == ["failed"]


@pytest.mark.parametrize(("entry", "limits"), list(runs(SOUND, 3, calls=CALLS_TO_PASS)))
def test_a_sound_kernel_passes(entry, limits, modest_calls):
    assert check_kernel(**entry.keywords, **limits).coverage.calls >= 100


class Caught(Exception):
    """Ends a hunt at its first failure, whose shrinking and explaining would cost the most."""

    def __init__(self, failure):
        self.failure = failure


@pytest.fixture(scope="module")
def worker():
    with Session(Settings(seed=COUNTED["seed"])) as session:
        yield session.worker()


@pytest.fixture
def shared_worker(worker, monkeypatch):
    """The worker of `check_kernel`, which has imported Numba and PyTorch for earlier kernels."""
    monkeypatch.setattr(Session, "workers", lambda session, count: [worker])
    return worker


@pytest.fixture
def modest_calls(entry, monkeypatch, request):
    """A sample makes the same calls as the slow tier, so no seed can bring a surprise."""
    if request.node.get_closest_marker("exhaustive"):
        return
    fits = Caller.fits

    def fits_and_is_modest(caller, draft, example, seconds):
        most = MOST_ELEMENTS if "like" in entry.options else MOST_WORK
        is_modest = seconds == inf or (example.work if example else draft.elements) <= most
        return is_modest and fits(caller, draft, example, seconds)

    monkeypatch.setattr(Caller, "fits", fits_and_is_modest)


@pytest.mark.slow
@pytest.mark.parametrize("entry", [one for one in FAULTY if str(one) != TOO_DEAR], ids=str)
def test_the_verdict_on_a_faulty_kernel(entry, shared_worker, modest_calls, monkeypatch):
    account_for = Caller.account_for

    def until_a_failure(caller, outcome):
        # Only the whole hunt can tell a hang from a slow call.
        if outcome.failure and outcome.kind != "timeout":
            raise Caught(outcome.failure)
        return account_for(caller, outcome)

    monkeypatch.setattr(Caller, "account_for", until_a_failure)
    calls = LIKE_CALLS_TO_CATCH if "like" in entry.options else CALLS_TO_CATCH
    with pytest.raises((Caught, KernelFault)) as caught:
        check_kernel(**entry.keywords, **COUNTED, calls=calls, exit_first=True)
    failure = getattr(caught.value, "result", caught.value).failure
    if failure.kind not in WRONG_VALUES:
        shared_worker.close()  # The kernel may have damaged it.
    alike = WRONG_VALUES if failure.kind in WRONG_VALUES else {failure.kind}
    assert alike & set(entry.kinds), failure.account


@pytest.mark.slow
@pytest.mark.parametrize("entry", SOUND, ids=str)
def test_the_verdict_on_a_sound_kernel(entry, shared_worker, modest_calls):
    is_dear = "like" in entry.options or entry.op in DEAR_OPS or "random" in entry.module
    calls = DEAR_CALLS_TO_PASS if is_dear else CALLS_TO_PASS
    result = check_kernel(**entry.keywords, **COUNTED, calls=calls, exit_first=True)
    assert result.coverage.calls >= calls


@pytest.mark.exhaustive
@pytest.mark.parametrize("entry", [one for one in SOUND if "allow" in one.options], ids=str)
def test_a_sound_kernel_needs_its_allowance(entry):
    with pytest.raises(KernelFault) as caught:
        check_kernel(**entry.keywords | {"allow": None}, exit_first=True)
    assert caught.value.result.failure.kind == "mismatch"
