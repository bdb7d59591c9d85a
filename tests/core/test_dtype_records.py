"""A dtype's record, and the poison that follows from it."""

import numpy as np
import pytest

from nd4py.core.arrays import dtypes
from nd4py.runner.arrays.poison import carries_mark, poison_bits


@pytest.mark.parametrize(
    ("name", "infinity", "payload"),
    [("float16", 0x7C00, 9), ("bf16", 0x7F80, 6), ("float32", 0x7F800000, 22), ("int8", None, 0)],
)
def test_a_record_knows_its_patterns(name, infinity, payload):
    record = dtypes.RECORDS[dtypes.as_dtype(name)]
    assert (record.infinity_bits, record.nan_payload_bits) == (infinity, payload)


@pytest.mark.parametrize(("name", "infinity"), [("float8_e4m3fn", None), ("float8_e5m2", 0x7C)])
def test_a_float_without_room_for_a_tag_is_poisoned_with_a_plain_nan(name, infinity):
    dtype = dtypes.as_dtype(name)
    poison = np.uint8(poison_bits(dtype, 3)).view(dtype)
    assert dtypes.RECORDS[dtype].infinity_bits == infinity
    assert np.isnan(poison) and not carries_mark(poison, 3)
    assert dtypes.in_plain_numpy(dtype) == np.float32
