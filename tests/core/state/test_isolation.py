"""The settings of the process stay with the code that changed them."""

import os
import struct
import warnings

import numpy as np
import pytest

from nd4py.core import default_dtype, set_default_dtype
from nd4py.core.float_mode import departures
from nd4py.core.state.isolation import OwnState, clean_state
from nd4py.runner.testing import assert_close, assert_computes, check_kernel
from tests.core.state.modes import DOWNWARD, UPWARD, flush, is_flushing, rounding, set_rounding

CHANGES = {
    "flush-to-zero": (flush, is_flushing),
    "rounding upward": (lambda: set_rounding(UPWARD), rounding),
    "over=raise": (lambda: np.seterr(over="raise"), np.geterr),
    "precision=2": (lambda: np.set_printoptions(precision=2), lambda: str(np.array([1 / 3]))),
    "error for Warning": (lambda: warnings.simplefilter("error"), lambda: warnings.filters[:]),
    "float=float16": (lambda: set_default_dtype("float16"), default_dtype),
    "current folder": (lambda: os.chdir("/"), os.getcwd),
}


def assert_kept_apart(change, observe, words):
    before, state = observe(), OwnState()
    with state.entered():
        change()
        changed = observe()
    assert observe() == before != changed
    with OwnState().entered():
        assert observe() == before
    with state.entered():
        assert observe() == changed
    assert observe() == before
    assert any(words in warning for warning in state.warnings("k"))


@pytest.mark.parametrize("words", CHANGES)
def test_a_change_holds_for_its_maker_alone_and_is_named(words):
    assert_kept_apart(*CHANGES[words], words)


def test_pytorchs_settings_too():
    torch = pytest.importorskip("torch")
    one = torch.ones(1, 1, requires_grad=True)
    for change, observe, words in [
        (lambda: torch.set_default_dtype(torch.half), lambda: torch.ones(1).dtype, "float16"),
        (lambda: torch.set_default_device("meta"), lambda: torch.ones(1).device, "meta"),
        (lambda: torch.set_grad_enabled(False), lambda: (one * 2).requires_grad, "grad mode"),
        (lambda: torch.set_autocast_enabled("cpu", True), lambda: (one @ one).dtype, "autocast"),
        (lambda: torch.set_flush_denormal(True), is_flushing, "flush-to-zero"),
        (
            lambda: torch.set_float32_matmul_precision("medium"),
            lambda: (torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.allow_tf32),
            "medium",
        ),
        (
            lambda: setattr(torch.backends.cudnn, "allow_tf32", False),
            lambda: torch.backends.cudnn.allow_tf32,
            "allow_tf32=False",
        ),
    ]:
        assert_kept_apart(change, observe, words)


def test_what_is_put_back_or_harmless_is_not_reported():
    state = OwnState()
    with state.entered(), np.errstate(all="ignore"):
        np.float32(1) / np.float32(0)  # raises a sticky flag in the control register
        warnings.filterwarnings("ignore", message="a library's own")
    assert state.warnings("k") == []


def test_settings_come_back_after_an_exception():
    with pytest.raises(KeyError), OwnState().entered():
        flush()
        raise KeyError
    assert not is_flushing()


@pytest.mark.parametrize(
    ("machine", "is_mac", "environment", "wanted"),
    [
        ("x86_64", True, struct.pack("HHI8x", 0x37F, 0x20, 0x1FA0), ()),
        ("x86_64", True, struct.pack("HHI8x", 0x37F, 0, 0x1F80 | 0x8000), ("flush-to-zero",)),
        ("x86_64", False, struct.pack("H26xI", 0x37F, 0x1D80), ("traps",)),
        ("aarch64", False, struct.pack("II", 0, 0x9F), ()),
        ("aarch64", False, struct.pack("II", 0x1400000, 0), ("flush-to-zero", "rounding upward")),
        ("arm64", True, struct.pack("QQ", 0x10, 0x800200), ("rounding downward", "traps")),
    ],
)
def test_the_control_registers_of_each_platform_are_read(machine, is_mac, environment, wanted):
    assert departures(environment, machine, is_mac) == wanted


def test_clean_state_gives_the_callers_own_back():
    with OwnState().entered():
        flush()
        set_rounding(DOWNWARD)
        np.seterr(all="raise")
        with clean_state():
            assert (is_flushing(), rounding(), np.geterr()["under"]) == (False, 0, "ignore")
        assert (is_flushing(), rounding(), np.geterr()["under"]) == (True, DOWNWARD, "raise")


def test_the_helpers_judge_in_a_clean_state():
    tiny = np.full(4, 1e-40, np.float32)
    roots, zeros = np.sqrt(tiny), np.zeros_like(tiny)
    with OwnState().entered():
        flush()
        np.seterr(all="raise")
        warnings.simplefilter("error")
        assert_computes(roots, "sqrt", tiny)
        with pytest.raises(AssertionError):
            assert_computes(zeros, "sqrt", tiny)
        with pytest.raises(AssertionError):
            assert_close(zeros, tiny, exact=True)
        with pytest.raises(AssertionError, match="changed the floating-point mode"):
            check_kernel(flushing_sqrt, "sqrt", rank=1, exit_first=True)
        assert is_flushing()


def flushing_sqrt(x):
    flush()
    return np.sqrt(x)
