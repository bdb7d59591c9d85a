"""No dtype holds both uint64 and int64, and a comparison must still be exact."""

import operator

import numpy as np
import pytest

from nd4py.core import ops

UNSIGNED = [0, 2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1]
SIGNED = [-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]


@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_uint64_is_compared_exactly_with_int64(name, target):
    ours, pythons = getattr(ops, name), getattr(operator, name)
    column, row = np.array(UNSIGNED, np.uint64)[:, None], np.array(SIGNED, np.int64)
    for _ in range(3):  # the third call is replayed
        assert ours(column, row, target=target).tolist() == [
            [pythons(u, s) for s in SIGNED] for u in UNSIGNED
        ]
        assert ours(row, column, target=target).tolist() == [
            [pythons(s, u) for s in SIGNED] for u in UNSIGNED
        ]
