"""Whatever a `variable` step expects, it fails when that does not hold."""

import pytest

from nd4py.runner.execute.case import run_case
from nd4py.runner.settings import Settings
from tests.suites.loaded import one

MADE = "{variable: v, new: {name: alpha, id: 1, index: 2, array: [[1, 2]]}, write: bytes}"


@pytest.mark.parametrize(
    ("step", "kind"),
    [
        ("variable: v, expect: {name: alpha, id: 1, index: 2, array: [[1, 2]]}", None),
        ("variable: v, expect: {name: ''}", "mismatch"),
        ("variable: v, expect: {id: 0}", "mismatch"),
        ("variable: v, expect: {index: 1}", "mismatch"),
        ("variable: v, expect: {kind: constant}", "mismatch"),
        ("variable: v, expect: {has_array: false}", "mismatch"),
        ("variable: v, expect: {read_only: true}", "mismatch"),
        ("variable: v, expect: {shape: [2]}", "shape"),
        ("variable: v, fill: 3, expect: {array: [[1, 2]]}", "mismatch"),
        ("variable: w, cast: v, to: float64, expect: {dtype: float32}", "dtype"),
        ("variable: w, read: bytes, expect: {external: false}", "mismatch"),
        ("variable: w, read: bytes, raises: true", "not-raised"),
        ("variable: w, hex: ff, raises: another message", "exception"),
        ("variable: w, hex: ff, expect: {id: 0}", "exception"),
    ],
)
def test_verdict(step, kind):
    result = run_case(one(f"steps: [{MADE}, {{{step}}}]"), Settings(target="reference"))
    assert result.status == ("failed" if kind else "passed")
    assert (result.failure and result.failure.kind) == kind
