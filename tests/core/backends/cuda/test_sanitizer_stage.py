"""How `benchmarks/gpu.py` reads compute-sanitizer, which a script plays here."""

import importlib

import pytest

from tests.support import ROOT

_CLEAN = "echo '========= ERROR SUMMARY: 0 errors'"
_FOUND = "echo '========= RACECHECK SUMMARY: 2 hazards displayed (2 errors, 0 warnings)'; exit 9"
_BROKEN = "echo '========= Target application terminated before first API call'; exit 255"


@pytest.mark.parametrize(
    ("on_planted", "on_suites", "is_met"),
    [
        (_FOUND, _CLEAN, True),
        (_FOUND, _FOUND, False),
        (_FOUND, f"{_CLEAN}; exit 1", False),
        (_FOUND, _BROKEN, None),
        (_CLEAN, _CLEAN, None),
        (_BROKEN, _BROKEN, None),
    ],
)
def test_only_a_tool_that_sees_faults_can_call_the_kernels_clean(
    tmp_path, monkeypatch, on_planted, on_suites, is_met
):
    program = tmp_path / "compute-sanitizer"
    program.write_text(f'#!/bin/sh\ncase "$*" in *.yaml*) {on_planted};; *) {on_suites};; esac\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    outcomes = importlib.import_module("gpu").sanitizer(tmp_path)
    assert [outcome.is_met for outcome in outcomes] == [is_met, is_met]
