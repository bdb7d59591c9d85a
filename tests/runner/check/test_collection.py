"""Every faulty kernel is caught, with a case that fails again, and no sound one is accused."""

import random

import pytest

from nd4py.runner.testing import KernelFault, check_kernel
from tests.runner.check.collection.entries import collected

FAULTY = [entry for entry in collected() if entry.kinds]
SOUND = [entry for entry in collected() if not entry.kinds]
SAMPLED_MODULES = ["faulty_rows", "faulty_elementwise", "faulty_dense", "faulty_memory",
                   "faulty_narrow", "sound_rows", "sound_elementwise", "sound_dense",
                   "sound_regrouped", "sound_loops", "faulty_fast_paths",
                   "sound_rounded"]  # fmt: skip


def runs(entries, sample, calls):
    """A sample that ends by its count of calls, then all on five seeds at the default budget."""
    counted = {"calls": calls, "budget": 600}
    pool = [entry for module in SAMPLED_MODULES for entry in entries if entry.module == module]
    for seed, entry in enumerate(random.Random(0).sample(pool, sample)):
        yield pytest.param(entry, {"seed": seed, **counted}, id=f"{entry}-sample")
    for entry in entries:
        for seed in range(5):
            marks = pytest.mark.exhaustive
            yield pytest.param(entry, {"seed": seed}, id=f"{entry}-{seed}", marks=marks)


def test_the_collection_is_large_enough():
    assert len(FAULTY) >= 40
    assert len(SOUND) >= 20


@pytest.mark.parametrize(("entry", "limits"), list(runs(FAULTY, 6, calls=3000)))
def test_a_faulty_kernel_is_caught(entry, limits, command, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    with pytest.raises(KernelFault) as caught:
        check_kernel(**entry.keywords, **limits, save="elsewhere/found.yaml", exit_first=True)
    assert caught.value.result.failure.kind in entry.kinds
    again = command("run elsewhere/found.yaml --seed 7")
    assert [case["status"] for case in again.cases] == ["failed"]


@pytest.mark.parametrize(("entry", "limits"), list(runs(SOUND, 6, calls=400)))
def test_a_sound_kernel_passes(entry, limits):
    assert check_kernel(**entry.keywords, **limits).coverage.calls >= 100
