"""nd4py's kernels under its own hunt. `nd4py check --all` is the whole of this."""

import pytest

from nd4py.core.declare import all_ops
from nd4py.suites.load.loading import load_suites


def faults(ran):
    return [(case["id"], case.get("failure")) for case in ran.cases if case["status"] != "passed"]


@pytest.mark.slow
def test_a_seeded_sample_of_ops_and_dtypes_passes(command):
    ran = command("check --all --sample 8 --calls 150 --budget 600 -j 1")
    assert (len(ran.cases), faults(ran)) == (8, [])


def test_the_conformance_suite_has_every_op(command):
    assert {case.op for case in load_suites(["conformance"])} == {op.name for op in all_ops()}
    ran = command("run conformance --sample 15 --target reference -j 1")
    assert (len(ran.cases), faults(ran)) == (15, [])


@pytest.mark.exhaustive
def test_every_op_passes_in_every_dtype(command):
    assert faults(command("check --all")) == []
